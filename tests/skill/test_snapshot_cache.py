"""A restored snapshot equals the result of a scan, whatever changed after it was saved."""

import shutil
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.cache import get_file_fingerprint
from skillkit.config import get_state_directory
from skillkit.skill import scanner
from skillkit.skill.discovery import Walker
from tests.support import wait_until, write_files, write_skill


def read_library():
    library = Library(["skills", "later"])
    return library.skills, library.disabled_skills, library.problems


@pytest.fixture(autouse=True)
def saved_state(project, monkeypatch):
    monkeypatch.setattr(scanner, "MIN_CACHED_DIRECTORIES", 0)
    for directory in ("a", "b", "group/c", "x/copy", "y/copy"):
        write_skill(project / "skills" / directory, extra="arguments: [first]")
    write_files(
        project,
        {
            "skills/a/agents/openai.yaml": "policy: {}",
            "skills/broken/SKILL.md": "No frontmatter.",
            "skills/x/copy/references/note.md": "Equal.",
            "skills/y/copy/references/note.md": "Equal.",
            "skillkit.toml": "skills.disabled = ['b']",
        },
    )
    Path("skills/link").symlink_to(project / "target")
    paths = [path for path in project.rglob("*") if path.exists()]
    wait_until(lambda: all(map(get_file_fingerprint, paths)))
    return read_library()


def test_unchanged_library_is_restored_without_walking(saved_state, monkeypatch):
    monkeypatch.delattr(Walker, "walk")
    assert read_library() == saved_state


@pytest.mark.parametrize(
    "change",
    [
        lambda: write_skill("skills/a", "Edited in place."),
        lambda: write_skill("skills/group/new"),
        lambda: write_skill("later/new"),
        lambda: write_skill("target"),
        lambda: shutil.rmtree("skills/group/c"),
        lambda: Path("skillkit.toml").write_text(""),
        lambda: Path("skills/y/copy/references/note.md").write_text("Different."),
        lambda: Path("skills/y/copy/references/more.md").touch(),
        lambda: Path("skills/a/agents/openai.yaml").write_text(
            "policy:\n  allow_implicit_invocation: false"
        ),
    ],
)
def test_change_invalidates_snapshot(saved_state, change):
    change()
    state = read_library()
    shutil.rmtree(get_state_directory("cache"))
    assert state == read_library() != saved_state
