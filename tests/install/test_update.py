import json
import os
import shutil

import pytest

from skillkit.scripts.grants import Grants, read_grants, update_grants
from tests.install.support import (
    LOCK,
    STORE,
    find_backups,
    list_skills,
    read_files,
    read_locked_skills,
    run_cli_failure,
    run_cli_success,
)
from tests.support import run_cli, write_files, write_skill


def grant_network(key):
    real_directory = (STORE / key).resolve()
    update_grants(real_directory, lambda grants: Grants(network=True))
    return real_directory


def test_update_previews_changes_and_replaces_directory(repository):
    run_cli_success("install", repository.url, "-y")
    run_cli_success("update", "--check")
    write_skill(
        repository.path / "skills/pdf", body="Do the work. " * 50, files={"new.md": "Fresh."}
    )
    (repository.path / "skills/pdf/old.md").unlink()
    commit, before = repository.commit(), read_files(".")

    result = run_cli("update", "--check", "--json")
    [pdf] = json.loads(result.stdout)["skills"]
    assert pdf["files"] == {"SKILL.md": "changed", "new.md": "added", "old.md": "removed"}
    assert pdf["tokens"][1] - pdf["tokens_before"][1] > 150
    assert (result.exit_code, read_files(".")) == (1, before)

    output = run_cli_success("update", "--diff", input="y\n").stdout
    assert "\n+Fresh.\n" in output
    assert "script: " not in output
    assert read_files(STORE) == read_files(repository.path / "skills")
    assert {entry["commit"] for entry in read_locked_skills().values()} == {commit}


def test_file_mode_change_is_an_update(repository):
    run_cli_success("install", repository.url, "-y")
    assert read_locked_skills()["pdf"]["executable"] == ["scripts/merge.py"]
    (repository.path / "skills/pdf/scripts/merge.py").chmod(0o644)
    repository.commit()
    assert "no longer executable: scripts/merge.py" in run_cli_success("update", "-y").stdout
    assert "executable" not in read_locked_skills()["pdf"]
    assert not os.access(STORE / "pdf/scripts/merge.py", os.X_OK)


def test_file_system_without_modes_causes_no_update(source_directory, project):
    (source_directory / "pdf/notes.md").chmod(0o755)
    run_cli_success("install", source_directory, "-y")
    before = LOCK.read_bytes()
    for path in project.rglob("*"):
        path.chmod(0o755)
    assert "Up to date" in run_cli_success("update").stdout
    assert (LOCK.read_bytes(), list_skills()["pdf"]["modified"]) == (before, False)


def test_tag_pins_skill_version(repository):
    repository.git("tag", "-a", "v1", "-m", "One")
    run_cli_success("install", f"{repository.url}#v1", "-y")
    write_skill(repository.path / "skills/pdf", body="Newer.")
    repository.commit()
    assert "Up to date" in run_cli_success("update").stdout


EDITS = {
    "changed": lambda pdf: write_files(pdf, {"notes.md": "Mine."}),
    "deleted": lambda pdf: (pdf / "notes.md").unlink(),
    "dotfile": lambda pdf: write_files(pdf, {".env": "KEY=1"}),
    "repository": lambda pdf: write_files(pdf, {".git/HEAD": "x"}),
    "mode": lambda pdf: (pdf / "notes.md").chmod(0o755),
    "link": lambda pdf: (pdf / "data").symlink_to("nowhere"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("command", ["update -y", "install vendor -y", "remove pdf"])
def test_local_edit_blocks_command_and_force_keeps_backup(source_directory, command, edit):
    run_cli_success("install", source_directory, "-y")
    EDITS[edit](STORE / "pdf")
    write_files(source_directory, {"pdf/notes.md": "Second notes."})
    before, edited = read_files("."), read_files(STORE / "pdf")
    assert list_skills()["pdf"]["modified"]
    assert "pdf has local edits" in run_cli_failure(*command.split())
    assert read_files(".") == before
    result = run_cli_success(*command.split(), "--force")
    [copy] = find_backups("pdf")
    assert read_files(copy) == edited
    assert str(copy) in result.stderr


def test_edit_during_confirmation_aborts_update(source_directory, monkeypatch):
    run_cli_success("install", source_directory, "-y")
    write_files(source_directory, {"pdf/notes.md": "Second notes."})
    monkeypatch.setattr("click.confirm", lambda *a, **k: not EDITS["changed"](STORE / "pdf"))
    assert "edited just now" in run_cli_failure("update")
    assert (STORE / "pdf/notes.md").read_text() == "Mine."


def test_edit_is_preserved_when_only_other_skills_update(source_directory):
    run_cli_success("install", source_directory, "-y")
    EDITS["changed"](STORE / "pdf")
    write_files(source_directory, {"csv/notes.md": "Second notes."})
    assert "Updated 1 skill" in run_cli_success("update", "-y").stdout
    assert (STORE / "pdf/notes.md").read_text() == "Mine."
    assert "[modified]" in run_cli_success("list", "pdf").stdout


@pytest.mark.parametrize("command", ["update -y", "install", "remove *"])
def test_except_option_skips_edited_skill(source_directory, command):
    run_cli_success("install", source_directory, "-y")
    EDITS["changed"](STORE / "pdf")
    shutil.rmtree(STORE / "csv")
    write_files(source_directory, {"pdf/notes.md": "Second notes."})
    run_cli_success(*command.split(), "--except", "p*")
    assert (STORE / "pdf/notes.md").read_text() == "Mine."
    assert (STORE / "csv").exists() == ("csv" in read_locked_skills()) == (command != "remove *")


def test_line_endings_and_ignored_files_are_not_edits(source_directory):
    run_cli_success("install", source_directory, "-y")
    ignored_files = {"__pycache__/a.pyc": "x", ".DS_Store": "x", "._notes.md": "x", "Icon\r": ""}
    write_files(STORE / "pdf", {"notes.md": "First notes.\r\n", **ignored_files})
    run_cli_success("remove", "pdf")
    assert (list(read_locked_skills()), find_backups("pdf")) == (["csv"], [])


def test_remove_of_linked_directory_preserves_target(source_directory):
    run_cli_success("install", source_directory, "-y")
    shutil.rmtree(STORE / "pdf")
    (STORE / "pdf").symlink_to(source_directory / "pdf")
    run_cli_failure("remove", "pdf")
    run_cli_success("remove", "pdf", "--force")
    assert (source_directory / "pdf/SKILL.md").exists()


def test_update_follows_moved_skill_and_keeps_deleted_or_broken_one(source_directory):
    write_skill(source_directory / "xml")
    run_cli_success("install", source_directory, "-y")
    shutil.move(source_directory / "pdf", source_directory / "documents")
    shutil.rmtree(source_directory / "csv")
    write_files(source_directory, {"xml/SKILL.md": "Broken."})
    before = read_files(STORE)
    result = run_cli_success("update", "-y")
    assert "csv: it is no longer in" in result.stderr
    assert "xml: the new version would not load" in result.stderr
    assert (read_locked_skills()["pdf"]["path"], read_files(STORE)) == ("documents", before)


def test_update_suspends_grants_of_changed_and_nested_skills(source_directory):
    write_skill(source_directory / "pdf/inner")
    run_cli_success("install", source_directory, "-y")
    pdf, inner, csv = map(grant_network, ("pdf", "pdf/inner", "csv"))
    write_files(source_directory, {"pdf/notes.md": "Second notes."})
    assert "skillkit allow pdf --confirm" in run_cli_success("update", "-y").stderr
    assert [read_grants(f).get_effective().network for f in (pdf, inner, csv)] == [
        False,
        False,
        True,
    ]
    run_cli_success("allow", "pdf", "--confirm")
    assert read_grants(pdf).get_effective().network


@pytest.mark.parametrize("removal_method", ["remove", "force", "delete"])
def test_replacement_skill_inherits_no_grants(source_directory, tmp_path, removal_method):
    run_cli_success("install", source_directory, "-y")
    real_directory = grant_network("pdf")
    if removal_method == "remove":
        run_cli_success("remove", "pdf")
    elif removal_method == "delete":
        shutil.rmtree(".skillkit")
        LOCK.unlink()
    run_cli_success("install", write_skill(tmp_path / "pdf", body="Other."), "-y", "--force")
    assert read_grants(real_directory) == Grants()


@pytest.mark.parametrize(
    "name", ["scripts/.cache/index", "cache/a.json", "node_modules/a/index.js", "api_cache.json"]
)
def test_script_cache_is_not_a_local_edit(source_directory, name):
    run_cli_success("install", source_directory, "-y")
    write_files(STORE / "pdf", {name: "entry"})
    assert not list_skills()["pdf"]["modified"]
    run_cli_success("install", "--check")
    assert "Already installed: 2" in run_cli_success("install").stdout
    write_files(source_directory, {"pdf/notes.md": "Second notes."})
    run_cli_success("update", "-y")
    assert (find_backups("pdf")[0] / name).read_text() == "entry"


def test_change_to_cache_file_from_source_is_a_local_edit(source_directory):
    write_files(source_directory, {"pdf/cache/rates.json": "{}"})
    run_cli_success("install", source_directory, "-y")
    assert not list_skills()["pdf"]["modified"]
    write_files(STORE, {"pdf/cache/rates.json": "[]"})
    assert "pdf has local edits" in run_cli_failure("remove", "pdf")
