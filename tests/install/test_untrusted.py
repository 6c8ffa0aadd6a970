"""Untrusted archives, repositories and projects."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from skillkit.install import archive as archive_module
from skillkit.install import tree
from tests.install.support import (
    LOCK,
    SKILL_TEXT,
    STORE,
    Repository,
    clone_project,
    compute_directory_digest,
    read_files,
    read_locked_skills,
    run_cli_failure,
    run_cli_success,
    write_zip,
)
from tests.support import SKILLKIT_COMMAND, run_cli, write_files, write_skill

DIGEST = "sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("files", "links", "cause"),
    [
        ({"../evil": ""}, {}, "outside"),
        ({"../evil/": ""}, {}, "outside"),
        ({"pdf/../../evil": ""}, {}, "outside"),
        ({"pdf\\..\\..\\evil": ""}, {}, "outside"),
        ({"/evil": ""}, {}, "outside"),
        ({"C:/evil": ""}, {}, "outside"),
        ({"pdf/C:evil": ""}, {}, "not safe"),
        ({"pdf/.. /evil": ""}, {}, "not safe"),
        ({"pdf/./SKILL.md": ""}, {}, "another entry"),
        ({"pdf/" + "a/" * 40 + "x": ""}, {}, "deep"),
        ({"pdf/out/evil": ""}, {"pdf/out": ".."}, "another entry"),
        ({}, {"pdf/key": "/nowhere/key"}, "outside"),
        ({}, {"pdf/key": "../../key"}, "outside"),
        ({}, {"pdf/key": "../absent"}, "outside"),
        ({}, {"pdf/a": "b", "pdf/b": "a"}, "link"),
    ],
)
def test_unsafe_archive_entry_is_rejected_before_writing(tmp_path, files, links, cause):
    archive = write_zip(tmp_path / "a.zip", {"pdf/SKILL.md": SKILL_TEXT, **files}, links)
    assert cause in run_cli_failure("install", archive, "-y")
    assert (os.listdir(), os.listdir(tmp_path)) == ([], ["a.zip"])


@pytest.mark.parametrize("name", ["../evil", "/evil", "..", "a/../../b", "'..\\evil'", "C:/x"])
def test_skill_name_that_leaves_store_is_rejected(tmp_path, name):
    assert "cannot be a directory in the store" in run_cli_failure(
        "install", write_skill(tmp_path, name=name), "-y"
    )
    assert os.listdir() == []


def test_special_characters_in_name_are_replaced_in_key(tmp_path):
    run_cli_success("install", write_skill(tmp_path, name='".PDF tools: a/b"'), "-y")
    assert list(read_locked_skills()) == os.listdir(STORE) == ["PDF-tools-a-b"]


def test_link_that_leaves_source_is_rejected(repository, tmp_path):
    write_files(tmp_path, {"private": "secret"})
    (repository.path / "skills/pdf/key").symlink_to(tmp_path / "private")
    repository.commit()
    for source in (repository.url, repository.path):
        assert "outside the source" in run_cli_failure("install", source, "-y")
    run_cli_success("install", repository.url, "--skill", "csv", "-y")


def test_archive_over_a_limit_is_rejected(tmp_path, monkeypatch):
    def get_install_error(files, links=None, **options):
        archive = write_zip(
            tmp_path / "a.zip", {"pdf/SKILL.md": SKILL_TEXT, **files}, links, **options
        )
        return run_cli_failure("install", archive, "-y")

    assert "limit is 33,554,432" in get_install_error({"pdf/big": bytes(tree.MAX_FILE_BYTES + 1)})
    assert "other than deflate" in get_install_error({}, method=zipfile.ZIP_BZIP2)
    monkeypatch.setattr(tree, "MAX_ENTRIES", 100)
    monkeypatch.setattr(tree, "MAX_TOTAL_BYTES", 10_000)
    assert "100 files" in get_install_error({f"pdf/{n}": "" for n in range(100)})
    assert "10,000 bytes" in get_install_error({"pdf/big": bytes(10_000)})
    assert "10,000 bytes" in get_install_error(
        {"x": bytes(6_000)}, {"pdf/a": "../x", "pdf/b": "../x"}
    )
    doubling = {f"d{n}/{side}": f"../d{n + 1}" for n in range(25) for side in "ab"}
    assert "100 files" in get_install_error({"d25/x": ""}, {"pdf/start": "../d0", **doubling})
    monkeypatch.setattr(archive_module, "MAX_HEADER_BYTES", 1_000)
    assert "list of files" in get_install_error({f"pdf/{n}": "" for n in range(50)})
    assert os.listdir() == []


def test_skill_file_linked_to_source_root_is_skipped(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"pdf/SKILL.md": SKILL_TEXT}, {"csv/SKILL.md": ".."})
    assert "skipped csv" in run_cli_success("install", archive, "-y").stderr


def test_damaged_archive_is_rejected(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"pdf/SKILL.md": SKILL_TEXT}, method=zipfile.ZIP_STORED)
    data = archive.read_bytes()
    for damaged in (data[:-10], data.replace(b"the work", b"the fork")):
        archive.write_bytes(damaged)
        assert "as an archive" in run_cli_failure("install", archive, "-y")


@pytest.mark.parametrize(
    "link", [".skillkit", ".skillkit/skills", ".skillkit/.cache", ".skillkit/.Trash", ".claude"]
)
def test_install_does_not_write_through_project_link(source_directory, tmp_path, link):
    write_files(tmp_path, {"staged-x/keep": "x"})
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to(tmp_path)
    assert "is a link" in run_cli_failure(
        "install", source_directory, "--host", "claude-code", "-y", "--force"
    )
    assert read_files(tmp_path) == {"staged-x/keep": b"x"}


def test_linked_lock_and_settings_are_not_written(source_directory, tmp_path):
    LOCK.symlink_to(tmp_path / "a")
    Path("skillkit.toml").symlink_to(tmp_path / "b")
    assert "is a link" in run_cli_failure("install", source_directory, "-y")
    assert "is a link" in run_cli_failure("disable", "pdf", "--root", source_directory)
    assert os.listdir(tmp_path) == []


def write_lock(key="pdf", **values):
    lines = (f"{name} = '{value}'" for name, value in {"digest": DIGEST, **values}.items())
    LOCK.write_text("\n".join([f"[skills.'{key}']", *lines]))


def test_remove_does_not_follow_linked_group(tmp_path):
    write_skill(tmp_path / "pdf")
    STORE.mkdir(parents=True)
    (STORE / "@team").symlink_to(tmp_path)
    write_lock("@team/pdf", source="./x")
    assert "is a link" in run_cli_failure("remove", "pdf", "--force")
    assert (tmp_path / "pdf/SKILL.md").exists()


@pytest.mark.parametrize("key", ["..", "../../x", "/x", "a/b", "@a/..", ".git", ""])
def test_lock_key_that_leaves_store_is_rejected(key):
    write_lock(key, source="./x")
    assert "cannot be a skill's directory" in run_cli_failure("remove", "*", "--force")


@pytest.mark.parametrize(
    "values",
    [
        {"source": "--upload-pack=touch ran"},
        {"source": "ext::touch ran"},
        {"source": "ssh://-oProxyCommand=touch/x"},
        {"ref": "--upload-pack=touch ran"},
        {"commit": "--upload-pack=touch ran"},
        {"commit": "main"},
        {"path": "../.."},
    ],
)
def test_lock_cannot_pass_option_to_git(tmp_path, monkeypatch, values):
    write_lock(**{"source": tmp_path.as_uri(), "commit": "a" * 40, **values})
    monkeypatch.setenv("PATH", "")  # Reaching git would give another message.
    for command in ("install", "update"):
        assert "skillkit.lock" in run_cli_failure(command, "-y")


@pytest.mark.parametrize("through_link", [False, True])
def test_untrusted_lock_cannot_copy_private_skill(tmp_path, through_link):
    private = write_skill(tmp_path / "pdf", body="Secret.")
    Path("vendor").symlink_to(private)
    write_lock(source="./vendor" if through_link else private)
    for command in ("install -y", "update -y", "update --check --diff"):
        assert "does not match" in run_cli_failure(*command.split())
    assert not STORE.exists()


def test_update_verifies_untrusted_source_against_lock(repository, project, monkeypatch):
    run_cli_success("install", repository.url, "-y")
    write_skill(repository.path / "skills/pdf", body="Newer.")
    repository.commit()
    clone_project(project, monkeypatch)
    original_lock = LOCK.read_text()
    LOCK.write_text(original_lock.replace(read_locked_skills()["pdf"]["digest"], DIGEST))
    assert f"run: skillkit install {repository.url} --skill skills/pdf" in run_cli_failure(
        "update", "-y"
    )
    assert not STORE.exists()
    LOCK.write_text(original_lock)
    assert "Updated 2 skills" in run_cli_success("update", "-y").stdout


@pytest.mark.parametrize("kind", ["directory", "local repository", "remote repository"])
def test_restore_confirms_external_source_once(repository, project, monkeypatch, kind):
    """Anyone can copy a private skill's entry, including its digest, from a published lock."""
    rule = f'[url "{repository.url}"]\ninsteadOf = https://github.com/acme/private.git\n'
    write_files(Path.home(), {".gitconfig": rule})
    source = {"directory": repository.path, "local repository": repository.url}.get(
        kind, "acme/private"
    )
    run_cli_success("install", source, "-y")
    clone_project(project, monkeypatch)
    assert "not confirmed" in run_cli_failure("install")
    assert os.listdir() == [LOCK.name]
    output = run_cli_success("install", input="y\n").stdout
    assert f"From {read_locked_skills()['pdf']['source']}" in output
    assert "scripts/merge.py" in output
    shutil.rmtree(".skillkit")
    run_cli_success("install")


def test_update_without_prompt_does_not_trust_source(repository, project, monkeypatch):
    run_cli_success("install", repository.url, "-y")
    clone_project(project, monkeypatch, store=True)
    assert "Up to date" in run_cli_success("update").stdout
    shutil.rmtree(".skillkit")
    assert "not confirmed" in run_cli_failure("install")


@pytest.mark.parametrize("forged", ["[1]", "{", '{"pdf": ["x"], "../x": 1}', "locked"])
def test_forged_installed_versions_do_not_discard_edit(source_directory, forged):
    run_cli_success("install", source_directory, "-y")
    forged = (
        json.dumps({"pdf": compute_directory_digest(STORE / "pdf")})
        if forged == "locked"
        else forged
    )
    write_files(".skillkit", {".cache/installed.json": forged, "skills/pdf/notes.md": "Mine."})
    for command in ("install", "remove pdf"):
        assert "pdf has local edits" in run_cli_failure(*command.split())


def test_lock_cannot_declare_unhashable_file_unedited(source_directory):
    run_cli_success("install", source_directory, "-y")
    installed = read_locked_skills()["pdf"]["digest"]
    with open(STORE / "pdf/data.db", "wb") as file:
        file.truncate(tree.MAX_FILE_BYTES + 1)
    LOCK.write_text(LOCK.read_text().replace(installed, compute_directory_digest(STORE / "pdf")))
    process = subprocess.run([*SKILLKIT_COMMAND, "remove", "pdf"], capture_output=True, text=True)
    assert "pdf has local edits" in process.stderr


@pytest.mark.parametrize("name", ["installed.json", ".gitignore"])
def test_store_records_are_not_written_through_link(source_directory, tmp_path, name):
    Path(".skillkit/.cache").mkdir(parents=True)
    Path(".skillkit/.cache", name).symlink_to(tmp_path / "mine")
    assert "is a link" in run_cli_failure("install", source_directory, "-y")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", [".envrc", "prod.env", "a/b/.npmrc", "a/id_ed25519"])
@pytest.mark.parametrize("kind", ["directory", "repository", "archive"])
def test_secret_file_is_not_installed(repository, tmp_path, kind, name):
    directory = repository.path / "skills/pdf"
    write_files(directory, {name: "API_TOKEN=hunter2hunter2\n", ".env.example": "API_TOKEN=\n"})
    repository.commit()
    archive = write_zip(tmp_path / "pdf.zip", read_files(directory))
    source = {"directory": directory, "repository": repository.url, "archive": archive}[kind]
    assert f"without {name}" in run_cli_success("install", source, "-y").stderr
    assert ".env.example" in read_files(STORE / "pdf")
    assert b"hunter2" not in b"".join(read_files(".").values())


@pytest.mark.parametrize("command", ["--list", "--yes"])
@pytest.mark.parametrize("path", ["{}/SKILL.md", "pdf/{}.py", "{}/.claude-plugin/plugin.json"])
def test_newline_in_path_does_not_start_workflow_command(source_directory, path, command):
    name = "x\n::error::forged"
    write_files(source_directory, {path.format(name): SKILL_TEXT.replace("pdf", "xml")})
    write_skill(source_directory / name / "skills/json")
    output = run_cli("install", source_directory, command).output
    assert "forged" in output and not re.search(r"(?m)^\s*::", output)


def test_diff_context_does_not_start_workflow_command(source_directory):
    write_files(source_directory, {"pdf/notes.md": "::error::forged\nOne.\n"})
    run_cli_success("install", source_directory, "-y")
    write_files(source_directory, {"pdf/notes.md": "::error::forged\nTwo.\n"})
    output = run_cli_success("update", "--diff", "-y").output
    assert "forged" in output and not re.search(r"(?m)^\s*::", output)


def test_list_reports_conflict_and_bad_link_without_failing(source_directory, tmp_path):
    write_skill(STORE / "csv", body="Mine.")
    (source_directory / "pdf/key").symlink_to(tmp_path / "key")
    result = run_cli_success("install", source_directory, "--list")
    assert "conflict: the installed one is a directory that skillkit did not" in result.stdout
    assert "outside the source" in result.stderr and "--except NAME" in result.stderr


def test_source_behind_tracked_external_link_is_rejected(project, tmp_path):
    Path("vendor").symlink_to(write_skill(tmp_path / "pdf"))
    run_cli_success("install", "./vendor", "--list")
    Repository(project).commit()
    assert "link that git tracks" in run_cli_failure("install", "./vendor", "-y")


@pytest.mark.parametrize("source", ["//host.test/share/skills", r"\\host.test\share"])
def test_network_share_is_rejected(source):
    assert "network share" in run_cli_failure("install", source, "-y")
