"""`Library.watch`, and files that an editor is still saving."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from skillkit import Library, SkillkitError
from skillkit.skill import model
from skillkit.skill.scanner import Scanner
from tests.support import wait_until, write_files, write_skill


@contextmanager
def watch_library(root="skills"):
    """Yield a function that waits until the library has exactly the given descriptions by id."""
    library = Library([root])

    def wait_for_skills(**expected):
        wait_until(lambda: {s.id: s.description for s in library.skills} == expected)

    with library.watch():
        yield wait_for_skills


def test_watcher_detects_each_kind_of_change():
    write_skill("skills/a", "1")
    with watch_library() as wait_for_skills:
        write_skill("skills/new/b", "2")
        wait_for_skills(a="1", b="2")
        write_skill("skills/a", "3")
        wait_for_skills(a="3", b="2")
        os.replace(write_skill("draft/b", "4") / "SKILL.md", "skills/new/b/SKILL.md")
        wait_for_skills(a="3", b="4")
        os.rename("skills/new", "moved-out")
        wait_for_skills(a="3")
        os.rename("moved-out", "skills/moved-in")
        wait_for_skills(a="3", b="4")
        write_skill("skills/moved-in/b", "5")
        wait_for_skills(a="3", b="5")
        shutil.rmtree("skills/a")
        wait_for_skills(b="5")


def test_watcher_follows_created_and_replaced_root():
    with watch_library("later/skills") as wait_for_skills:
        write_skill("later/skills/a", "1")
        wait_for_skills(a="1")
        shutil.rmtree("later/skills")
        write_skill("later/skills/b", "2")
        wait_for_skills(b="2")
        write_skill("next/skills/c", "3")
        os.rename("later", "old")
        os.rename("next", "later")
        wait_for_skills(c="3")
        # A new tree is scanned once more, so only a second edit proves that it is watched.
        for description in ("4", "5"):
            write_skill("later/skills/c", description)
            wait_for_skills(c=description)


def test_watcher_follows_created_and_retargeted_links():
    write_skill("store/v1/a", "1")
    write_skill("store/v2/a", "2")
    Path("store/current").symlink_to("v1")
    Path("skills/b").mkdir(parents=True)
    with watch_library() as wait_for_skills:
        Path("skills/a").symlink_to("../store/current/a")
        Path("skills/b/SKILL.md").symlink_to(write_skill("dotfiles/b", "x") / "SKILL.md")
        wait_for_skills(a="1", b="x")
        for description in ("y", "z"):
            write_skill("store/v1/a", description)
            write_skill("dotfiles/b", description)
            wait_for_skills(a=description, b=description)
        Path("store/next").symlink_to("v2")
        os.replace("store/next", "store/current")
        wait_for_skills(a="2", b="z")
        for description in ("3", "4"):
            write_skill("store/v2/a", description)
            wait_for_skills(a=description, b="z")


def test_watcher_polls_when_links_exceed_max_trees(caplog):
    Path("skills").mkdir()
    for index in range(70):
        Path(f"skills/s{index}").symlink_to(write_skill(f"tree{index}/s{index}", "1"))
    with watch_library() as wait_for_skills:
        write_skill("tree7/s7", "2")
        wait_for_skills(**{f"s{index}": "2" if index == 7 else "1" for index in range(70)})
    assert caplog.text.count("will be polled") == 1


def test_watcher_keeps_last_valid_settings():
    write_skill("skills/a", "1")
    write_skill("skills/b", "2")
    with watch_library() as wait_for_skills:
        write_files(".", {"skillkit.toml": "skills.disabled = ['a']"})
        wait_for_skills(b="2")
        write_files(".", {"skillkit.toml": "[broken"})
        write_skill("skills/b", "3")
        wait_for_skills(b="3")
        write_files(".", {"skillkit.toml": ""})
        wait_for_skills(a="1", b="3")


@pytest.fixture
def scans(monkeypatch):
    """Each snapshot that a scanner returns, whether or not the library publishes it."""
    snapshots, scan = [], Scanner.scan

    def record_scan(*arguments):
        snapshots.append(scan(*arguments))
        return snapshots[-1]

    monkeypatch.setattr(Scanner, "scan", record_scan)
    return snapshots


def test_unrelated_file_does_not_call_on_change(scans):
    write_skill("skills/a")
    library, descriptions = Library(["skills"]), []
    with library.watch(lambda: descriptions.append(library.get("a").description)):
        scans.clear()
        write_files("skills/a", {"notes.md": "x"})
        wait_until(lambda: scans)
        write_skill("skills/a", "New.")
        wait_until(lambda: descriptions)
    assert descriptions == ["New."]


@pytest.mark.parametrize(
    ("path", "truncate"),
    [("skills/a/SKILL.md", True), ("skills/a/SKILL.md", False), ("skillkit.toml", True)],
)
def test_watcher_does_not_publish_half_written_file(path, truncate, scans, monkeypatch):
    monkeypatch.setattr(model, "SAVE_TIMEOUT_SECONDS", 20)
    write_skill("skills/a")
    write_skill("skills/b")
    write_files(".", {"skillkit.toml": "skills.disabled = ['b']"})
    library, published_ids = Library(["skills"]), []
    content = Path(path).read_bytes()
    with library.watch(lambda: published_ids.append([skill.id for skill in library.skills])):
        Path(path).write_bytes(b"") if truncate else Path(path).unlink()
        wait_until(lambda: [skill.id for skill in scans[-1].skills] != ["a"])
        Path(path).write_bytes(content)
        write_skill("skills/c")
        wait_until(lambda: ["a", "c"] in published_ids)
    assert published_ids == [["a", "c"]]


def test_watcher_removes_skill_when_file_stays_empty():
    write_skill("skills/a", "1")
    with watch_library() as wait_for_skills:
        Path("skills/a/SKILL.md").write_bytes(b"")
        wait_for_skills()


def test_load_retries_until_save_completes(monkeypatch):
    path = write_skill("skills/a", body="The body.") / "SKILL.md"
    library, content = Library(["skills"]), path.read_bytes()
    path.write_bytes(b"")
    with pytest.raises(SkillkitError, match="the file is empty"):
        library.load("a")
    monkeypatch.setattr(model, "SAVE_TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(model.time, "sleep", lambda seconds: path.write_bytes(content))
    assert "The body." in library.load("a")


@pytest.mark.skipif(sys.platform != "linux", reason="counts inotify watches")
def test_pruned_directories_use_no_kernel_watches():
    def count_watches():
        paths = [Path("/proc/self/fdinfo", fd) for fd in os.listdir("/proc/self/fd")]
        return sum(path.read_text().count("inotify wd:") for path in paths if path.exists())

    trees = ("node_modules", "assets")
    write_skill("skills/a", "1", files={f"{t}/p{i}/f": "" for i in range(30) for t in trees})
    initial_count = count_watches()
    with watch_library() as wait_for_skills:
        write_skill("skills/b", "2", files={f"node_modules/p{i}/f": "" for i in range(30)})
        wait_for_skills(a="1", b="2")
        assert count_watches() - initial_count <= 3
