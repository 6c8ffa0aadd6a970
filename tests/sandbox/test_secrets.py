"""Secret files are hidden from scripts at any depth, and git still works."""

import os
from pathlib import Path

import pytest

from skillkit.errors import InputError
from skillkit.sandbox import secret_scan
from skillkit.sandbox.secret_scan import find_secret_paths
from tests.sandbox.support import MAIN_BACKENDS, assert_access, on_backends, run_git, run_shell
from tests.scripts.support import make_skill, run_allow
from tests.support import wait_until, write_files

SECRET_PATHS = [
    ".env",
    "backend/.env",
    "apps/web/.env.local",
    ".npmrc",
    ".netrc",
    ".mcp.json",
    ".aws/credentials",
    ".streamlit/secrets.toml",
    "deploy/id_ed25519",
    "certs/server.key",
    "certs/tls.pem",
    "terraform.tfstate",
    "node_modules/a/.env",
    "outputs/.env",
]
on_three_backends = on_backends(*MAIN_BACKENDS, "seatbelt")


@on_three_backends
def test_script_reads_no_secret_at_any_depth(sandbox, project):
    write_files(project, dict.fromkeys(SECRET_PATHS, "-----BEGIN PRIVATE KEY-----\n"))
    public_paths = ["backend/.env.example", "backend/notes.txt", "certs/ca.pem"]
    write_files(project, dict.fromkeys(public_paths, ""))
    skill = make_skill({".env": ""})
    assert_access(
        allowed=[f"read('{path}')" for path in public_paths],
        denied=[f"read('{path}')" for path in [*SECRET_PATHS, skill.real_directory / ".env"]],
    )


def test_read_grant_opens_a_named_secret_but_not_those_in_a_directory(sandbox, project):
    home = Path.home()
    write_files(project, {"api/.env": "", "web/.env": ""})
    write_files(home, {"other/.env": "", "other/notes": "", ".aws/credentials": ""})
    run_allow("--read", "api/.env", "--read", "web", "--read", "~/other", "--read", "~/.aws")
    readable_paths = ["api/.env", home / "other/notes", home / ".aws/credentials"]
    assert_access(
        allowed=[f"read('{path}')" for path in readable_paths],
        denied=["read('web/.env')", f"read('{home}/other/.env')"],
    )


def test_write_grant_cannot_rename_or_replace_a_secret(sandbox, project):
    write_files(project, {"api/.env": "secret", ".kube/config": "secret"})
    run_allow("--write", ".")
    assert_access(
        allowed=["write('api/new'), read('api/new')", "os.mkdir('d'), open('d/new', 'x+')"],
        denied=[
            *("write('api/.env')", "os.remove('api/.env')", "os.chmod('api/.env', 0o777)"),
            *("os.rename('api/.env', 'api/a')", "os.link('api/.env', 'api/b')"),
            *("os.rename('.kube', 'c')", "os.symlink('.env', 'api/e'), read('api/e')"),
        ],
    )
    assert (project / "api/.env").read_text() == "secret"


@on_three_backends
def test_git_works_with_a_token_in_its_config_and_tracked_secrets(sandbox, project):
    write_files(project, {"src/a.txt": "one\n", "src/.npmrc": "old\n", ".env": "MARKER\n"})
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "First")
    run_git("remote", "add", "origin", "https://user:MARKER@example.invalid/a.git")
    run_git("config", "http.extraheader", "Authorization: basic MARKER")
    write_files(project, {"src/a.txt": "edited\n", "src/.npmrc": "MARKER\n"})
    result = run_shell(
        """set -e
        git log --format=%s; git -C src status --short -uno; git diff --numstat
        git remote get-url origin
        cat .git/config 2>/dev/null || true
        git init -q "$HOME/new" && cd "$HOME/new" && git remote -v && git status --short"""
    )
    assert (result.exit_code, result.stderr) == (0, "")
    expected_lines = ["First", " M a.txt", "1\t1\tsrc/a.txt", "https://example.invalid/a.git"]
    assert result.stdout.splitlines()[:4] == expected_lines
    assert "MARKER" not in result.stdout


def test_git_prints_no_line_of_a_committed_secret(sandbox, project):
    deleted_paths = ["api/.env.local", "secrets.prod.yaml", ".aws/config"]
    secrets = dict.fromkeys([*deleted_paths, ".npmrc", "my [certs]/a.pem"], "password=MARKER\n")
    write_files(project, secrets | {".env.example": "sample\n", "main.py": "code\n"})
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "First")
    run_git("rm", *deleted_paths)
    result = run_shell(
        """git log -p --text; git diff --cached; git grep password HEAD
        git blame HEAD -- .npmrc; git archive HEAD | tar -xO"""
    )
    assert ("+sample" in result.stdout, "+code" in result.stdout, result.stderr) == (True, True, "")
    assert "MARKER" not in result.stdout


def test_git_refuses_a_committed_secret_by_name_unless_it_is_granted(sandbox, project):
    write_files(project, {"api/.env": "MARKER\n", "api/a.py": "code\n", ".npmrc": "granted\n"})
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "First")
    (project / "api/.env").unlink()
    run_allow("--read", ".npmrc")
    result = run_shell(
        """git show HEAD:api/.env; git -C api cat-file -p :./.env
        git show HEAD:api/a.py HEAD:.npmrc"""
    )
    assert result.stdout == "code\ngranted\n"
    assert result.stderr.count("skillkit hides this secret file") == 2


@on_backends("landlock")
def test_git_works_when_the_first_one_on_path_is_unreadable(sandbox, monkeypatch):
    run_git("init")
    write_files(Path.home(), {"bin/git": "#!/bin/sh\n"})
    (Path.home() / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.home()}/bin", prepend=os.pathsep)
    assert run_shell("git rev-parse --git-dir").stdout == ".git\n"


def test_git_works_in_a_linked_work_tree_but_not_in_a_forged_one(sandbox, project):
    main = Path.home() / "main"
    write_files(main, {"a.txt": "one\n"})
    for arguments in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "First"],
        ["remote", "add", "origin", "https://user:MARKER@example.invalid/a.git"],
        ["worktree", "add", project / "linked"],
    ):
        run_git("-C", main, *arguments)
    write_files(
        project, {"linked/a.txt": "edited\n", "forged/.git": Path("linked/.git").read_text()}
    )
    source = f"git log --format=%s; git status --short; grep -rs -e MARKER -e ^one$ {main}"
    assert run_shell(source, workspace="linked").stdout == "First\n M a.txt\n"
    assert run_shell(source, workspace="forged").stdout == ""


def test_cached_scan_lists_only_changed_directories_and_follows_every_change(project, monkeypatch):
    write_files(project, {f"d{n % 20}/deep/{n}": "" for n in range(600)} | {"d1/a.pem": ""})
    listed_paths, list_directory = [], secret_scan._list_directory
    monkeypatch.setattr(
        secret_scan,
        "_list_directory",
        lambda path: listed_paths.append(path) or list_directory(path),
    )

    def scan_project():
        listed_paths.clear()
        return sorted(map(os.path.relpath, find_secret_paths(str(project), ())))

    wait_until(lambda: scan_project() == [] and len(listed_paths) < 41)
    write_files(project, {"d3/deep/.env": "", "d4/new/more/.netrc": ""})
    (project / "d1/a.pem").write_text("-----BEGIN PRIVATE KEY-----")
    assert scan_project() == ["d1/a.pem", "d3/deep/.env", "d4/new/more/.netrc"]
    (project / "d3").rename(project / "moved")
    (project / "d5").rename(project / "d3")
    (project / "d4/new/more/.netrc").unlink()
    assert scan_project() == ["d1/a.pem", "moved/deep/.env"]


def test_scan_rejects_a_tree_with_too_many_directories(project, monkeypatch):
    monkeypatch.setattr(secret_scan, "MAX_DIRECTORIES", 2)
    write_files(project, {"a/b/c/file": ""})
    with pytest.raises(InputError, match="more than 2 directories"):
        find_secret_paths(str(project), ())
