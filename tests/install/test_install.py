import json
import os
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import anyio
import pytest

from skillkit import Library
from tests.install.support import (
    LOCK,
    SKILL_TEXT,
    STORE,
    Repository,
    find_backups,
    list_skills,
    read_files,
    read_locked_skills,
    run_cli_failure,
    run_cli_success,
    write_zip,
)
from tests.support import create_stdio_client, run_cli, wait_until, write_files, write_skill


def test_install_copies_locks_and_serves_repository(repository):
    result = run_cli_success("install", repository.url, "--yes")
    assert read_files(STORE) == read_files(repository.path / "skills")
    assert os.access(STORE / "pdf/scripts/merge.py", os.X_OK)
    assert read_locked_skills()["pdf"]["commit"] == repository.git("rev-parse", "HEAD")
    assert list_skills()["pdf"]["origin"]["source"] == repository.url
    assert "skillkit connect" in result.stdout.splitlines()[-1]
    project_repository = Repository(Path.cwd())
    project_repository.commit()
    assert project_repository.git("ls-files", ":!.skillkit/skills") == LOCK.name


def test_preview_lists_scripts_hooks_and_findings_before_confirmation(tmp_path):
    hooks = "hooks:\n  Stop:\n    - hooks:\n        - type: command\n          command: ./bye.sh"
    files = {"bye.sh": "# Say goodbye.\n", "util.py": "def only_imported():\n    pass\n"}
    write_skill(tmp_path / "x", body="Today is !`date`.", name="Bad", extra=hooks, files=files)
    write_files(".", {"skillkit.toml": '[validate]\nignore = ["all"]\n'})
    result = run_cli("install", tmp_path / "x", input="n\n")
    assert result.exit_code == 2
    for line in ("bye.sh (Say goodbye.)", "Stop: ./bye.sh", "on load: date", "name-invalid"):
        assert line in result.stdout
    assert "util.py" in result.stdout
    assert os.listdir() == ["skillkit.toml"]


def test_terminal_preview_prioritizes_skills_with_hooks(tmp_path, monkeypatch):
    for name in ("a", "b", "c"):
        write_skill(tmp_path / name, body="Run !`date`." if name == "c" else "Work.")
    monkeypatch.setattr("skillkit.cli.manage.MAX_DISPLAYED_SKILLS", 1)
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: True)
    output = run_cli_success("install", tmp_path, "--list").stdout
    assert "on load: date" in output
    assert "\n... and 2 more (see --all)" in output


def test_list_counts_tokens_by_level_without_writing(repository):
    csv, pdf = json.loads(run_cli_success("install", repository.url, "--list", "--json").stdout)[
        "skills"
    ]
    assert (csv["id"], csv["tokens"][2], pdf["scripts"]) == ("csv", 0, ["scripts/merge.py"])
    assert all(pdf["tokens"])
    assert os.listdir() == []


def test_skill_option_matches_pattern(source_directory):
    assert "Did you mean: pdf" in run_cli_failure(
        "install", source_directory, "--skill", "pdfs", "-y"
    )
    run_cli_success("install", source_directory, "--skill", "p*", "-y")
    assert list(read_locked_skills()) == ["pdf"]
    assert read_locked_skills()["pdf"]["source"] == "./vendor"


def test_repeated_install_changes_nothing_without_prompt(source_directory):
    run_cli_success("install", source_directory, "-y")
    before = LOCK.stat().st_mtime_ns, (STORE / "pdf").stat().st_ino
    assert "Already installed: 2 skills" in run_cli_success("install", source_directory).stdout
    assert (LOCK.stat().st_mtime_ns, (STORE / "pdf").stat().st_ino) == before


@pytest.mark.parametrize("is_archive", [False, True])
def test_single_skill_source_excludes_private_files(tmp_path, is_archive):
    names = """.env .env.local .git/config node_modules/x __pycache__/x py/pyvenv.cfg py/bin/x
        conda/conda-meta/x conda/bin/x target/CACHEDIR.TAG target/x"""
    files = dict.fromkeys([*names.split(), ".env.example"], "x")
    source = write_skill(tmp_path / "checkout", name="pdf", files=files) / "SKILL.md"
    run_cli_success(
        "install",
        write_zip(tmp_path / "a.zip", read_files(source.parent)) if is_archive else source,
        "-y",
    )
    assert sorted(read_files(STORE)) == ["pdf/.env.example", "pdf/SKILL.md"]


def test_crlf_shell_script_is_installed_with_lf(source_directory):
    write_files(source_directory / "pdf", {"run.sh": "echo\r\n", "data.csv": "a\r\n"})
    run_cli_success("install", source_directory, "-y")
    files = read_files(STORE / "pdf")
    assert (files["run.sh"], files["data.csv"]) == (b"echo\n", b"a\r\n")
    assert not list_skills()["pdf"]["modified"]


def test_zip_with_code_page_names_is_rejected(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"pdf/SKILL.md": SKILL_TEXT, "pdf/cafe.md": ""})
    archive.write_bytes(archive.read_bytes().replace(b"cafe", b"caf\x82"))
    assert "Windows code page" in run_cli_failure("install", archive, "-y")


def test_same_name_skills_get_groups_and_copies_are_merged(tmp_path):
    for path, body in (("web", "One."), ("data", "Two."), (".claude", "One.")):
        write_skill(tmp_path / path / "skills/review", body=body)
    run_cli_success("install", tmp_path, "-y")
    assert list(read_locked_skills()) == list(list_skills()) == ["@data/review", "@web/review"]
    assert "@data/review, @web/review" in run_cli_failure("remove", "review")
    run_cli_success("remove", "@data/review")
    assert os.listdir(STORE) == ["@web"]


def test_later_skill_with_same_name_gets_group(tmp_path):
    for path in ("web", "data"):
        write_skill(tmp_path / path / "review", body=path)
        run_cli_success("install", tmp_path, "--skill", f"{path}/review", "-y")
    assert list(read_locked_skills()) == ["@data/review", "review"]


def test_nested_skill_installs_with_parent_or_alone(tmp_path):
    write_skill(tmp_path / "outer")
    write_skill(tmp_path / "outer/skills/inner")
    write_skill(tmp_path / "outer/examples/sample")
    assert "contains: inner" in run_cli_success("install", tmp_path, "-y").stdout
    assert list(read_locked_skills()) == ["outer"]
    assert [row["origin"]["path"] for row in list_skills().values()] == ["outer", "outer"]
    run_cli_success("remove", "outer")
    run_cli_success("install", tmp_path, "--skill", "inner", "-y")
    assert list(read_locked_skills()) == ["inner"]


def test_internal_links_become_copies_and_mirrors_are_merged(repository):
    write_files(repository.path, {"common/style.md": "Be brief.", ".gemini/pdf/x": ""})
    (repository.path / "skills/pdf/common").symlink_to("../../common")
    (repository.path / "skills/pdf/loop").symlink_to(".")
    (repository.path / ".gemini/pdf/SKILL.md").symlink_to("../../skills/pdf/SKILL.md")
    (repository.path / ".gemini/csv").symlink_to("../skills/csv")
    repository.commit()
    run_cli_success("install", repository.url, "-y")
    assert list(read_locked_skills()) == ["csv", "pdf"]
    assert (STORE / "pdf/common/style.md").read_text() == "Be brief."
    assert not any(path.is_symlink() for path in STORE.rglob("*"))


def test_externally_linked_skill_is_reported_as_skipped(source_directory, tmp_path):
    (source_directory / "xml").symlink_to(write_skill(tmp_path / "xml"))
    assert (
        "skipped xml: its skill file is behind a link"
        in run_cli_success("install", source_directory, "-y").stderr
    )
    assert list(read_locked_skills()) == ["csv", "pdf"]


def test_project_that_is_a_skill_excludes_its_lock(project):
    write_skill(project, name="pdf")
    run_cli_success("install", ".", "-y")
    run_cli_success("update", "--check")
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert list(read_files(STORE)) == ["pdf/SKILL.md"]


def test_unloadable_skill_is_skipped(source_directory):
    write_files(source_directory, {"broken/SKILL.md": "No frontmatter."})
    assert (
        "skipped broken: the file has no frontmatter"
        in run_cli_success("install", source_directory, "-y").stderr
    )
    assert list(read_locked_skills()) == ["csv", "pdf"]
    assert "would load" in run_cli_failure("install", source_directory, "--skill", "broken", "-y")


@pytest.mark.parametrize("entry", ["SKILL.md", "pdf/SKILL.md", "pdf\\SKILL.md", "./a/b/SKILL.md"])
def test_archive_layout_does_not_affect_result(tmp_path, entry):
    run_cli_success(
        "install", write_zip(tmp_path / "a.skill", {entry: SKILL_TEXT, "__MACOSX/._x": ""}), "-y"
    )
    assert read_files(STORE) == {"pdf/SKILL.md": SKILL_TEXT.encode()}


def test_user_store_does_not_modify_project(tmp_path):
    run_cli_success("install", write_skill(tmp_path / "pdf"), "--user", "-y")
    assert os.listdir() == []
    assert list_skills()["pdf"]["origin"]["source"] == str(tmp_path / "pdf")
    assert "--user" in run_cli_failure("remove", "pdf")
    run_cli_success("remove", "pdf", "--user")
    assert "pdf" not in list_skills()


def test_host_links_are_relative_and_removed_with_skill(source_directory):
    run_cli_success("install", source_directory, "--host", "claude-code", "-y")
    assert os.readlink(".claude/skills/pdf") == "../../.skillkit/skills/pdf"
    assert list(list_skills()) == ["csv", "pdf"]
    run_cli_success("remove", "pdf")
    assert os.listdir(".claude/skills") == ["csv"]


def test_host_link_never_replaces_existing_skill(source_directory):
    write_skill(".claude/skills/pdf", body="Mine.")
    assert "did not create it" in run_cli_failure(
        "install", source_directory, "--host", "claude-code", "--force", "-y"
    )
    assert "reads no skills directory" in run_cli_failure(
        "install", source_directory, "--host", "claude-desktop", "-y"
    )
    assert not LOCK.exists()


def test_force_backs_up_unmanaged_directory(source_directory):
    user_content = read_files(write_skill(STORE / "pdf", body="Mine."))
    for command in (("install", source_directory, "-y"), ("remove", "pdf")):
        assert "did not install" in run_cli_failure(*command)
    assert not LOCK.exists()
    result = run_cli_success("install", source_directory, "-y", "--force")
    [copy] = find_backups("pdf")
    assert read_files(copy) == user_content
    assert str(copy) in result.stderr
    assert list(list_skills("--root", ".")) == ["csv", "pdf"]


def test_same_name_from_another_source_is_a_conflict(source_directory, tmp_path):
    run_cli_success("install", source_directory, "-y")
    other = write_skill(tmp_path / "pdf", body="Other.")
    assert "was installed from ./vendor" in run_cli_failure("install", other, "-y")


def test_except_option_excludes_skill_and_nested_skills(source_directory):
    write_skill(source_directory / "pdf/inner")
    write_skill(STORE / "pdf", body="Mine.")
    assert "--except NAME" in run_cli_failure("install", source_directory, "-y")
    assert "Did you mean: pdf" in run_cli_failure(
        "install", source_directory, "--except", "pdfs", "-y"
    )
    assert "leaves no skill" in run_cli_failure("install", source_directory, "--except", "*", "-y")
    run_cli_success("install", source_directory, "--except", "pdf", "-y")
    assert list(read_locked_skills()) == ["csv"]


def test_changing_source_of_identical_files_requires_confirmation(source_directory):
    run_cli_success("install", source_directory, "-y")
    shutil.copytree(source_directory, "fork")
    assert "Follow this source instead?" in run_cli_failure("install", "fork", input="n\n")
    assert read_locked_skills()["pdf"]["source"] == "./vendor"
    run_cli_success("install", "fork", input="y\n")
    assert read_locked_skills()["pdf"]["source"] == "./fork"


def test_mistyped_path_is_not_parsed_as_repository(source_directory, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "github:vendor/NAME" in run_cli_failure("install", "vendor/pdff", "-y")


def test_source_inside_store_is_rejected():
    write_skill(STORE / "pdf")
    assert "inside the store" in run_cli_failure("install", STORE / "pdf", "--force", "-y")


def test_restore_uses_locked_commit(repository):
    run_cli_success("install", repository.url, "-y")
    before, lock = read_files(STORE), LOCK.read_bytes()
    write_skill(repository.path / "skills/pdf", body="Newer.")
    repository.commit()
    shutil.rmtree(".skillkit")
    assert "lacks 2 of the locked skills" in run_cli_success("list").stderr
    run_cli_success("install")
    assert (read_files(STORE), LOCK.read_bytes()) == (before, lock)


def test_restore_fails_atomically_on_digest_mismatch(source_directory):
    run_cli_success("install", source_directory, "-y")
    shutil.rmtree(".skillkit")
    write_files(source_directory, {"pdf/notes.md": "Tampered."})
    assert "pdf in ./vendor does not match" in run_cli_failure("install")
    assert not STORE.exists()


def test_restore_follows_newer_lock_but_stops_at_local_edit(repository, project, monkeypatch):
    run_cli_success("install", repository.url, "-y")
    write_skill(repository.path / "skills/pdf", body="Newer.")
    repository.commit()
    (teammate_project := project.with_name("theirs")).mkdir()
    monkeypatch.chdir(teammate_project)
    run_cli_success("install", repository.url, "-y")
    monkeypatch.chdir(shutil.move(project, project.with_name("renamed")))
    shutil.copy(teammate_project / LOCK, LOCK)
    assert (list_skills()["pdf"]["outdated"], list_skills()["pdf"]["modified"]) == (True, False)
    run_cli_success("update", "--check")
    run_cli_success("install", "-y")
    assert read_files(STORE) == read_files(teammate_project / STORE)
    write_files(STORE, {"pdf/old.md": "Edited."})
    assert "pdf has local edits" in run_cli_failure("install")
    run_cli_success("install", "--force")
    assert (find_backups("pdf")[0] / "old.md").read_text() == "Edited."


def test_restore_removes_unlocked_skill_unless_edited(source_directory):
    write_skill(source_directory / "xml")
    run_cli_success("install", source_directory, "--skill", "xml", "-y")
    shorter = LOCK.read_bytes()
    run_cli_success("install", source_directory, "-y", "--host", "claude-code")
    write_skill(STORE / "mine")
    write_files(STORE, {"csv/notes.md": "Mine."})
    LOCK.write_bytes(shorter)
    for selection_option in ("--skill=xml", "--except=pdf"):
        assert "Removed" not in run_cli_success("install", selection_option).stdout
    assert "Removed pdf, which the lock no longer names" in run_cli_success("install").stdout
    assert (list(list_skills()), LOCK.read_bytes()) == (["csv", "mine", "xml"], shorter)
    assert sorted(os.listdir(".claude/skills")) == ["csv", "xml"]
    assert read_files(find_backups("pdf")[0]) == read_files(source_directory / "pdf")
    assert "csv is no longer locked" in run_cli_failure("remove", "csv")


def test_watching_library_observes_store_changes(source_directory):
    library = Library()
    with library.watch():
        run_cli_success("install", source_directory, "-y")
        wait_until(lambda: [skill.id for skill in library.skills] == ["csv", "pdf"])
        write_skill(source_directory / "pdf", "Splits PDF files.")
        run_cli_success("update", "-y")
        wait_until(lambda: "Splits PDF files." in [skill.description for skill in library.skills])
        run_cli_success("remove", "csv")
        wait_until(lambda: [skill.id for skill in library.skills] == ["pdf"])
        write_skill(Path(STORE, "pdf"), "Edited after the swap.")
        wait_until(lambda: library.skills[0].description == "Edited after the swap.")


def test_running_server_observes_store_changes(repository):
    async def wait_for_result(client, predicate):
        with anyio.fail_after(20):
            while not predicate(await client.call_tool("load_skill", {"name": "pdf"})):
                await anyio.sleep(0.05)

    async def run_session():
        async with create_stdio_client() as client:
            assert "- pdf:" not in (await client.list_tools()).tools[0].description
            run_cli_success("install", repository.url, "-y")
            await wait_for_result(client, lambda result: "Do the work." in result.content[0].text)
            write_skill(repository.path / "skills/pdf", "Splits PDF files.", "Newer.")
            repository.commit()
            run_cli_success("update", "-y")
            await wait_for_result(client, lambda result: "Newer." in result.content[0].text)
            run_cli_success("remove", "pdf")
            await wait_for_result(client, lambda result: result.is_error)

    anyio.run(run_session)


def test_host_links_follow_claude_config_directory(source_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    run_cli_success("install", source_directory, "--user", "--host", "claude-code", "-y")
    assert (tmp_path / "skills/pdf/SKILL.md").is_file()


def test_symlink_failure_is_reported_and_does_not_block_store(source_directory, monkeypatch):
    def reject_symlink(*args, **kwargs):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", reject_symlink)  # As on Windows without Developer Mode.
    result = run_cli("install", source_directory, "--skill", "pdf", "--host", "claude-code", "-y")
    assert result.exit_code == 1 and "required privilege" in result.stderr
    assert "skillkit connect claude-code" in result.stdout
    run_cli_success("install", source_directory, "-y")
    run_cli_success("remove", "pdf")
    assert list(list_skills()) == ["csv"]


def test_zip_unicode_path_field_overrides_code_page_name(tmp_path):
    name = "pdf/说明.md"
    gbk_name = name.encode("gbk")
    # zipfile cannot write a GBK name, so a placeholder of equal length is replaced afterwards.
    member = zipfile.ZipInfo("Q" * len(gbk_name))
    header = struct.pack("<HHBL", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(gbk_name))
    member.extra = header + name.encode()
    archive = write_zip(tmp_path / "a.zip", {"pdf/SKILL.md": SKILL_TEXT, member: "Notes."})
    archive.write_bytes(archive.read_bytes().replace(member.filename.encode(), gbk_name))
    run_cli_success("install", archive, "-y")
    assert Library().read("pdf", "说明.md") == "Notes."


def test_renamed_skill_keeps_its_name_through_update_and_restore(source_directory, repository):
    run_cli_success("install", source_directory, "-y")
    assert "--rename csv=NEW" in run_cli_failure("install", repository.url, "-y")
    run_cli_success("install", repository.url, "--skill", "pdf", "--rename", "pdf=team-pdf", "-y")
    write_skill(repository.path / "skills/pdf", body="Newer.")
    repository.commit()
    run_cli_success("update", "-y")
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert [skill.name for skill in Library().skills] == ["csv", "pdf", "team-pdf"]
    assert "Newer." in Library().load("team-pdf") and "Newer." not in Library().load("pdf")
    run_cli_success("install", "--check")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("pdf", "OLD=NEW"),
        ("pdfs=x", "Did you mean: pdf"),
        ("pdf=../x", "not a valid new name"),
        ("pdf=csv", "another skill"),
    ],
)
def test_invalid_rename_is_rejected(source_directory, value, cause):
    assert cause in run_cli_failure("install", source_directory, "--rename", value, "-y")
    assert not LOCK.exists()
