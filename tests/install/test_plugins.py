"""Plugins, whose skills share files, and the marketplaces that list them."""

import json
import os
import re
import shutil
from hashlib import sha256

import pytest

from skillkit import Library, Tools
from skillkit.scripts.grants import Grants, read_grants, update_grants
from tests.install.support import (
    STORE,
    QuietFileHandler,
    Repository,
    find_backups,
    list_skills,
    read_files,
    read_locked_skills,
    redirect_git_url,
    run_cli_failure,
    run_cli_success,
    serve_directory,
    write_plugin,
    write_zip,
)
from tests.support import run_cli, write_files, write_skill


@pytest.fixture
def plugin(project):
    return write_plugin(project / "vendor/ops")


def write_marketplace(directory, **sources):
    plugins = [{"name": name, "source": source} for name, source in sources.items()]
    write_files(directory, {".claude-plugin/marketplace.json": json.dumps({"plugins": plugins})})


@pytest.mark.parametrize("source", ["vendor", "vendor/ops", "vendor/ops/skills/deploy"])
def test_installed_skill_reads_runs_and_imports_shared_files(plugin, source):
    result = run_cli_success("install", source, "--skill", "deploy", "-y")
    assert "scripts/check.py" in result.stdout and "Removed" not in result.stdout
    shutil.rmtree("vendor")

    def call_tool(tool_name, **arguments):
        return Tools(Library()).call(tool_name, {"name": "deploy", **arguments}).text

    paths = dict(re.findall(r"(?m)^(Rules|Script): (.+)", call_tool("load_skill")))
    assert "Never on Fridays." in call_tool("read_skill_file", path=paths["Rules"])
    assert "checked" in call_tool("run_skill_script", script=paths["Script"])
    assert "imported" in call_tool("run_skill_script", script="scripts/plan.py")
    assert list(list_skills()) == ["deploy"]


def test_agent_plugins_manifest_marks_plugin_but_other_plugin_json_does_not(plugin):
    shutil.rmtree(plugin / ".claude-plugin")
    write_files(plugin, {"plugin.json": '{"name": "ops"}'})
    assert "(plugin)" not in run_cli_success("install", plugin, "--list").stdout
    schema = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
    write_files(plugin, {"plugin.json": json.dumps({"name": "ops", "$schema": schema})})
    run_cli_success("install", plugin, "-y")
    assert read_files(STORE / "ops") == read_files(plugin)


def test_preview_has_a_row_for_each_skill_and_for_shared_files(plugin):
    preview = json.loads(run_cli_success("install", plugin, "--list", "--json").stdout)
    rows = {row["id"]: (row["plugin"], row["scripts"]) for row in preview["skills"]}
    assert rows == {"deploy": ("ops", ["scripts/plan.py"]), "notes": ("ops", [])}
    assert preview["plugins"][0]["scripts"] == ["lib/common.py", "scripts/check.py"]


def test_changed_shared_file_is_previewed_and_suspends_grants(plugin):
    run_cli_success("install", plugin, "-y")
    directory = Library().get("deploy").real_directory
    update_grants(directory, lambda grants: Grants(network=True))
    write_files(plugin, {"lib/common.py": "VALUE = 'changed'\n"})
    assert run_cli("update", "--check").exit_code == 1
    result = run_cli_success("update", "--diff", "-y")
    assert "changed: lib/common.py" in result.stdout and "+VALUE = 'changed'" in result.stdout
    assert "skillkit allow deploy --confirm" in result.stderr
    assert not read_grants(directory).get_effective().network


def test_removing_one_skill_revokes_only_its_grants(plugin):
    run_cli_success("install", plugin, "-y")
    directories = [skill.real_directory for skill in Library().skills]
    for directory in directories:
        update_grants(directory, lambda grants: Grants(network=True))
    run_cli_success("remove", "deploy")
    assert list(map(read_grants, directories)) == [Grants(), Grants(network=True)]


def test_restore_verifies_shared_files(plugin):
    run_cli_success("install", plugin, "-y")
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert read_files(STORE / "ops") == read_files(plugin)
    shutil.rmtree(".skillkit")
    write_files(plugin, {"shared/rules.md": "Tampered."})
    assert "does not match" in run_cli_failure("install")


@pytest.mark.parametrize("command", ["install", "remove notes", "remove ops"])
def test_edited_shared_file_blocks_command_and_force_keeps_backup(plugin, command):
    run_cli_success("install", plugin, "-y")
    write_files(STORE, {"ops/shared/rules.md": "Mine."})
    assert list_skills()["deploy"]["modified"]
    assert "ops has local edits" in run_cli_failure(*command.split())
    run_cli_success(*command.split(), "--force")
    assert (find_backups("ops")[0] / "shared/rules.md").read_text() == "Mine."


def test_skills_of_plugin_are_added_and_removed_separately(plugin):
    run_cli_success("install", plugin, "--skill", "deploy", "--host", "claude-code", "-y")
    run_cli_success("install", plugin, "--skill", "notes", "--host", "claude-code", "-y")
    assert sorted(os.listdir(".claude/skills")) == list(list_skills()) == ["deploy", "notes"]
    assert "Removed deploy." in run_cli_success("remove", "deploy").stdout
    assert os.listdir(".claude/skills") == list(list_skills()) == ["notes"]
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    run_cli_success("update", "--check")
    run_cli_success("remove", "notes")
    assert (read_locked_skills(), os.listdir(STORE)) == ({}, [])


def test_renamed_plugin_skill_keeps_its_name_through_update(plugin):
    run_cli_success("install", plugin, "--rename", "deploy=ops-deploy", "-y")
    write_skill(plugin / "skills/deploy", body="Newer.")
    run_cli_success("update", "-y")
    assert list(list_skills()) == ["notes", "ops-deploy"]
    assert "Newer." in Library().load("ops-deploy")


def test_bad_link_in_one_skill_does_not_hide_other_skills_from_list(plugin, tmp_path):
    (plugin / "skills/notes/key").symlink_to(tmp_path / "key")
    result = run_cli_success("install", plugin, "--list")
    assert "ops:deploy" in result.stdout and "skipped skills/notes" in result.stderr
    run_cli_success("install", plugin, "--except", "notes", "-y")


def test_marketplace_plugin_without_manifest_is_installed_with_shared_files(plugin):
    shutil.rmtree(plugin / ".claude-plugin")
    write_marketplace("vendor", ops="./ops")
    run_cli_success("install", "vendor", "-y")
    assert "Fridays" in Library().read("deploy", "shared/rules.md")
    run_cli_success("update", "--check")


def test_marketplace_root_is_a_plugin_only_for_skills_that_refer_to_it(plugin):
    shutil.rmtree(plugin / ".claude-plugin")
    write_skill(plugin / "skills/xml")
    write_marketplace(plugin, all="./")
    run_cli_success("install", plugin, "-y")
    assert list(read_locked_skills()) == ["notes", "ops", "xml"]
    assert "Fridays" in Library().read("deploy", "shared/rules.md")
    run_cli_success("update", "--check")


def test_marketplace_installs_plugins_from_other_repositories(repository, tmp_path):
    ops = Repository(write_plugin(tmp_path / "ops"))
    shutil.rmtree(ops.path / ".claude-plugin")
    write_skill(ops.path / ".claude/skills/release-this-plugin")
    pinned_commit = ops.commit()
    write_files(ops.path, {"shared/rules.md": "Unapproved."})
    ops.commit()
    marketplace = Repository(tmp_path / "marketplace")
    write_marketplace(
        marketplace.path,
        ops={"source": "github", "repo": "acme/ops", "sha": pinned_commit},
        tables={"source": "git-subdir", "url": "https://git.test/tools", "path": "skills/csv"},
        tool={"source": "command", "command": "touch ran"},
        malformed={"source": "url", "url": "/\ud800"},
    )
    marketplace.commit()
    redirect_git_url("https://github.com/acme/ops.git", ops)
    redirect_git_url("https://git.test/tools", repository)

    result = run_cli_success("install", marketplace.url, "-y")

    assert "skipped tool: skillkit does not fetch sources of the type 'command'" in result.stderr
    assert list(list_skills()) == ["csv", "deploy", "notes"]
    shutil.rmtree(marketplace.path)
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    run_cli_success("update", "-y")
    assert "Fridays" in Library().read("deploy", "shared/rules.md")


def test_marketplace_fetches_only_the_named_plugin(repository):
    redirect_git_url("https://git.test/tools", repository)
    write_marketplace(
        "vendor",
        tools={"source": "url", "url": "https://git.test/tools"},
        private={"source": "url", "url": repository.url + "-missing"},
    )
    assert "skipped private" in run_cli_success("install", "vendor", "--list").stderr
    assert not run_cli_success("install", "vendor", "--skill", "tools", "-y").stderr
    assert list(list_skills()) == ["csv", "pdf"]


def test_marketplace_archive_is_verified_against_its_hash(tmp_path):
    archive = write_zip(tmp_path / "ops.zip", read_files(write_plugin(tmp_path / "ops")))
    with serve_directory(QuietFileHandler, tmp_path) as address:
        source = {"source": "archive", "url": f"http://{address}/ops.zip", "sha256": "0" * 64}
        write_marketplace("vendor", ops=source)
        assert "published digest" in run_cli_failure("install", "vendor", "-y")
        write_marketplace(
            "vendor", ops=source | {"sha256": sha256(archive.read_bytes()).hexdigest()}
        )
        run_cli_success("install", "vendor", "-y")
    assert read_files(STORE / "ops") == read_files(tmp_path / "ops")


def test_remote_marketplace_cannot_name_local_repository(repository, tmp_path):
    marketplace = Repository(tmp_path / "marketplace")
    write_marketplace(marketplace.path, tools={"source": "url", "url": repository.url})
    marketplace.commit()
    redirect_git_url("https://github.com/acme/market.git", marketplace)
    assert "not a remote repository" in run_cli_failure("install", "acme/market", "-y")
    assert not STORE.exists()


def test_marketplace_entry_name_selects_the_skills_that_it_lists():
    for path in ("skills/pdf", "skills/csv", "skills/xml", "single"):
        write_skill(f"vendor/{path}")
    plugins = [
        {"name": "documents", "source": "./", "skills": ["./skills/pdf", "./skills/csv"]},
        {"name": "standalone", "source": "./single"},
    ]
    write_files("vendor", {".claude-plugin/marketplace.json": json.dumps({"plugins": plugins})})
    run_cli_success("install", "vendor", "--skill", "documents", "--skill", "standalone", "-y")
    assert list(read_locked_skills()) == ["csv", "pdf", "single"]


def test_renamed_skill_separates_plugins_with_one_name(plugin):
    run_cli_success("install", plugin, "-y")
    shutil.copytree(plugin, "fork")
    write_files("fork", {"shared/rules.md": "Forked."})
    assert "--rename ops=NEW" in run_cli_failure("install", "fork", "-y")
    assert "another skill has" in run_cli_failure("install", "fork", "--rename", "deploy=notes")
    arguments = "--skill", "deploy", "--rename", "deploy=ship", "-y"
    assert "name-mismatch" not in run_cli_success("install", "fork", *arguments).output
    assert "name-mismatch" not in run_cli("validate", STORE, "--fix").output
    run_cli_success("install", "--check")
    run_cli_success("update", "--check")
    assert "Forked." in Library().read("ship", "shared/rules.md")
    assert "Fridays" in Library().read("deploy", "shared/rules.md")
