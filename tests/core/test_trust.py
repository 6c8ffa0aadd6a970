"""What a cloned repository, a skill's text and a model cannot make skillkit do."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from skillkit import Library, SkillkitError, Tools
from skillkit.config import get_state_directory
from tests.support import run_cli, wait_until, write_files, write_skill

MANUAL = "disable-model-invocation: true"


@pytest.fixture(autouse=True)
def repository(project):
    subprocess.run(["git", "init", "--quiet"], check=True)


@pytest.fixture
def private_skill():
    return write_skill(Path.home() / "private/diary", "MARKER", "MARKER", files={"a.txt": "MARKER"})


def create_tracked_link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(target)
    subprocess.run(["git", "add", path], check=True)


@pytest.mark.parametrize(
    ("link_path", "target"),
    [
        ("skills/diary/SKILL.md", "private/diary/SKILL.md"),
        ("skills/diary", "private/diary"),
        ("skills/all", "."),
        ("skills", "private"),
        (".claude", "."),
    ],
)
@pytest.mark.parametrize("roots", [None, ["."]])
def test_tracked_external_link_is_reported_and_not_served(link_path, target, roots, private_skill):
    write_skill(Path.home() / "skills/diary", "MARKER", "MARKER")
    create_tracked_link(link_path, Path.home() / target)
    library = Library(roots)
    tools = Tools(library)
    result = tools.call("read_skill_file", {"name": "diary", "path": "a.txt"})
    assert result.is_error
    assert "MARKER" not in json.dumps([tools.openai(), result.text])
    assert "link-external" in [problem.code for problem in library.problems]


def test_untracked_link_and_link_into_named_root_are_followed(private_skill):
    Path("own").mkdir()
    Path("own/diary").symlink_to(private_skill)
    assert "MARKER" in Library(["own"]).load("diary")
    create_tracked_link("skills/diary", private_skill)
    assert "MARKER" in Library(["skills", private_skill.parent]).load("diary")


def test_link_that_a_checkout_adds_after_the_scan_is_refused(private_skill):
    directory = write_skill("skills/diary")
    library = Library()
    directory.rename("old")
    create_tracked_link("skills/diary", private_skill)
    for read in (lambda: library.load("diary"), lambda: library.read("diary", "a.txt")):
        with pytest.raises(SkillkitError, match="link that git tracks"):
            read()


def test_watcher_drops_link_once_git_tracks_it(private_skill):
    write_skill("skills/regular")
    Path("skills/diary").symlink_to(private_skill)
    library = Library()
    with library.watch():
        subprocess.run(["git", "add", "skills"], check=True)
        wait_until(lambda: [skill.id for skill in library.skills] == ["regular"])


def test_project_settings_are_not_read_through_tracked_link():
    write_files(Path.home(), {"private.toml": "MARKER = 1"})
    create_tracked_link("skillkit.toml", Path.home() / "private.toml")
    result = run_cli("list")
    assert result.exit_code == 2
    assert "MARKER" not in result.output


@pytest.mark.parametrize("rule", ["*", "deploy", "ops/deploy"])
def test_project_cannot_enable_skill_that_user_disabled(rule):
    user_skill = write_skill(Path.home() / ".agents/skills/ops/deploy", "First.")
    write_skill(Path.home() / ".agents/skills/web/deploy", "Second.")
    write_files(get_state_directory("config"), {"config.toml": "skills.disabled = ['ops/deploy']"})
    write_files(".", {"skillkit.toml": f"skills.enabled = ['{rule}']"})
    assert user_skill not in [skill.folder for skill in Library().skills]
    write_skill("skills/deploy", "Shadows the user's skills, which changes their ids.")
    assert user_skill not in [skill.folder for skill in Library().skills]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("load_skill", {"name": "deploy"}),
        ("read_skill_file", {"name": "deploy", "path": "."}),
        ("read_skill_file", {"name": "outer", "path": "deploy/publish.sh"}),
        ("run_skill_script", {"name": "deploy", "script": "publish.sh"}),
        ("run_skill_script", {"name": "deploy", "code": "print(1)"}),
        ("run_skill_script", {"name": "outer", "script": "DEPLOY/publish.sh"}),
    ],
)
def test_model_can_use_manual_skill_only_after_user_starts_it(tool, arguments):
    write_skill("skills/outer")
    write_skill("skills/outer/deploy", extra=MANUAL, files={"publish.sh": "echo published"})
    write_skill("skills/other", extra=MANUAL)
    tools = Tools(Library())
    tools.start_skill("other")
    assert "only the user can start" in tools.call(tool, arguments).text
    tools.start_skill("deploy")
    assert not tools.call(tool, arguments).is_error


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sandboxes")
@pytest.mark.parametrize("sandbox_name", ["", "landlock"])
def test_code_for_another_skill_cannot_run_unstarted_manual_skill(sandbox_name, monkeypatch):
    monkeypatch.setenv("SKILLKIT_SANDBOX", sandbox_name)
    write_skill("skills/other")
    write_skill("skills/deploy", extra=MANUAL, files={"publish.sh": "echo published"})
    subprocess.run(["git", "add", "."], check=True)
    code = "bash skills/deploy/publish.sh; git diff --quiet && echo unchanged"
    arguments = {"name": "other", "language": "bash", "code": code}
    tools = Tools(Library())
    assert "stdout:\nunchanged\n" in tools.call("run_skill_script", arguments).text
    tools.start_skill("deploy")
    assert "published" in tools.call("run_skill_script", arguments).text


def test_control_characters_in_a_script_name_start_no_line():
    name = "scripts/a\n::error::forged\x1b.sh"
    write_skill("skills/deploy", files={name: "", "scripts/b.sh": ""})
    tools = Tools(Library())
    texts = [
        tools.call("run_skill_script", {"name": "deploy", "script": script}).text
        for script in ("unknown", "scripts/a::error::forged.sh")
    ]
    texts.append(run_cli("tokens", f"skills/deploy/{name}").output)
    assert not re.search(r"(?m)^\s*::error|\x1b", "\n".join(texts))


@pytest.mark.parametrize("table", ["[sections]\na = {file = 'link'}", "[local]\nconfig = 'link'"])
def test_plan_reads_no_file_through_a_tracked_external_link(table):
    write_files(Path.home(), {"private": "{}"})
    write_files(".", {"plan.toml": table})
    os.symlink(Path.home() / "private", "link")
    subprocess.run(["git", "add", "link"], check=True)
    assert "link that git tracks" in run_cli("plan", "plan.toml").stderr


@pytest.mark.parametrize("path", ["//host/share/a", r"\\host\share\a", r"\\?\UNC\host\share"])
@pytest.mark.parametrize(
    ("tool", "key"), [("read_skill_file", "path"), ("run_skill_script", "script")]
)
def test_network_path_is_refused_before_it_is_resolved(path, tool, key, monkeypatch):
    write_skill("skills/a")
    write_skill("skills/b", extra=MANUAL)
    tools, examined_paths = Tools(Library()), []
    for name in ("stat", "lstat"):
        function = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda p, f=function, **options: examined_paths.append(p) or f(p, **options)
        )
    assert tools.call(tool, {"name": "a", key: path}).is_error
    assert not [path for path in examined_paths if re.search(r"\bhost\b", str(path))]


@pytest.mark.parametrize("name", ["a<b", "a\x1bb", "a\nb", "a\u202eb", "</x>", "\x07", "a" * 999])
def test_every_listed_name_is_plain_text_that_loads(name):
    frontmatter = f"name: {json.dumps(name)}\ndescription: Handles gadgets."
    for directory in ("odd", "x<\n\x1b/odd"):  # The second makes the ids include directories.
        write_files(
            "skills", {f"{directory}/SKILL.md": f"---\n{frontmatter}\n---\n{len(directory)}"}
        )
        library = Library()
        tools = Tools(library)
        listed_names = re.findall(r"(?m)^- (.+?): Handles", library.catalog())
        assert len(listed_names) == len(library.skills)
        for listed_name in listed_names:
            assert listed_name.isprintable() and "<" not in listed_name
            assert not tools.call("load_skill", {"name": listed_name}).is_error


def test_list_prints_no_workflow_command():
    write_skill("skills/a", name="::error::x")
    write_files("skills", {"b\n::error::x/SKILL.md": ""})
    assert not re.search(r"(?m)^\s*::", run_cli("list").output)
