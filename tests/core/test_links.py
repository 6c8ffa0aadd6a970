"""Tracked symlinks that leave a repository, and the git runner that detects them."""

import subprocess
from pathlib import Path

import pytest

from skillkit.errors import SkillkitError
from skillkit.git import Git, GitError, find_git
from skillkit.links import ExternalLinkError, check_links, find_external_link, is_network_path
from tests.support import write_files


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def create_link(name, target, *, is_tracked=True):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).symlink_to(target)
    if is_tracked:
        run_git("add", name)


@pytest.fixture(autouse=True)
def repository(project):
    write_files(project, {"docs/a.md": "Inside."})
    write_files(project.parent, {"outside/a.md": "Outside."})
    run_git("init", "--template=")
    run_git("add", "docs")


@pytest.mark.parametrize("target", ["../outside", "docs/../../outside", "../missing", ".git"])
def test_tracked_link_out_of_work_tree_is_rejected(project, target):
    create_link("link", target)
    for path in ("link", "link/a.md", "docs/../link/new/file"):
        assert find_external_link(path).path == project / "link"
    with pytest.raises(ExternalLinkError, match="leaves the project"):
        check_links("link/a.md")


def test_internal_untracked_and_allowed_links_are_accepted(project):
    create_link("internal", "docs")
    create_link("docs/own", "../../outside", is_tracked=False)
    create_link("allowed", "../outside")
    create_link("loop", "loop")
    for path in ("docs/a.md", "internal/a.md", "internal/own/a.md", "loop/a"):
        assert find_external_link(path) is None
    assert find_external_link("allowed/a.md", [project.parent / "outside"]) is None


def test_tracked_link_is_found_at_either_end_of_chain(project):
    create_link("tracked", "../outside")
    create_link("own", "tracked", is_tracked=False)
    create_link("data", "../outside", is_tracked=False)
    create_link("indirect", "data")
    assert find_external_link("own/a.md").path == project / "tracked"
    assert find_external_link("indirect/a.md").path == project / "indirect"


def test_result_follows_index_changes():
    create_link("link", "../outside")
    assert find_external_link("link")
    run_git("rm", "--cached", "link")
    assert find_external_link("link") is None


def test_link_in_linked_work_tree_is_rejected(tmp_path):
    create_link("link", "../outside")
    run_git("commit", "-m", "Add")
    run_git("worktree", "add", tmp_path / "second")
    assert find_external_link(tmp_path / "second/link").work_tree == tmp_path / "second"


def test_link_is_rejected_when_git_is_missing(monkeypatch):
    create_link("link", "../outside", is_tracked=False)
    monkeypatch.setenv("PATH", "")
    assert find_external_link("link")
    assert find_external_link("docs/a.md") is None


def test_repository_config_starts_no_program(project):
    create_link("link", "../outside")
    command = f"touch {project}/executed; false"
    for name, value in {
        "core.fsmonitor": command,
        "core.repositoryFormatVersion": "1",
        "extensions.partialClone": "origin",
        "remote.origin.url": str(project),
        "remote.origin.uploadpack": command,
    }.items():
        run_git("config", name, value)
    assert find_external_link("link")
    git = Git(project / ".git", environment={"GIT_NO_LAZY_FETCH": "0"})
    with pytest.raises(GitError):
        git.run("cat-file", "blob", "1" * 40)
    assert not (project / "executed").exists()


def test_blob_reader_returns_none_for_other_objects(project):
    run_git("commit", "-m", "Add")
    with Git(project / ".git").open_blob_reader() as read_blob:
        names = ["HEAD:docs", "HEAD:missing", "HEAD:a\nHEAD:docs/a.md", "HEAD:docs/a.md"]
        assert [read_blob(name) for name in names] == [None, None, None, b"Inside."]


def test_git_is_not_found_in_working_directory(project, monkeypatch):
    write_files(project, {"git": "#!/bin/sh\n"})
    (project / "git").chmod(0o755)
    monkeypatch.setenv("PATH", ".::")
    with pytest.raises(SkillkitError, match="git is not installed"):
        find_git()


@pytest.mark.parametrize("path", ["//host/share", r"\\host\share", r"/\host/a", r"\??\UNC\host"])
def test_network_path_is_recognized(path):
    assert is_network_path(path)
    assert not is_network_path("/srv//host/share")
