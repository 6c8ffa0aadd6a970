"""Repositories over `file://`, over a loopback server, and behind GitHub's addresses."""

import os
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from skillkit import Library
from tests.install.support import (
    SKILL_TEXT,
    STORE,
    QuietFileHandler,
    Repository,
    configure_git,
    read_files,
    read_locked_skills,
    redirect_git_url,
    run_cli_failure,
    run_cli_success,
    serve_directory,
)
from tests.support import write_files, write_skill

SECRET = "s3cr@t/pass"


class GitBackendHandler(QuietFileHandler):
    """Git's own HTTP backend, behind a password."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != f"Basic {b64encode(f'me:{SECRET}'.encode()).decode()}":
            self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
            return
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        reply = subprocess.check_output(
            ["git", "http-backend"], input=body, env=os.environ | request
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET


def test_typed_password_is_used_but_never_stored_or_printed(repository, project):
    configure_git("[credential]\nhelper = store\n")
    with serve_directory(GitBackendHandler, repository.path.parent) as address:
        failure_output = run_cli_failure(
            "install", f"http://me:s3cr-wrong@{address}/upstream.git", "-y"
        )
        success_result = run_cli_success(
            "install", f"http://me:s3cr%40t%2Fpass@{address}/upstream.git", "-y"
        )
    assert "Authentication failed" in failure_output
    assert "s3cr" not in failure_output + success_result.output
    assert read_locked_skills()["pdf"]["source"] == f"http://{address}/upstream.git"
    assert not [name for name, data in read_files(project.parent).items() if b"s3cr" in data]


def test_credential_helper_is_used_for_install_and_restore(repository):
    configure_git("[credential]\nhelper = store\n")
    with serve_directory(GitBackendHandler, repository.path.parent) as address:
        write_files(Path.home(), {".git-credentials": f"http://me:s3cr%40t%2Fpass@{address}\n"})
        run_cli_success("install", f"http://{address}/upstream.git", "-y")
        shutil.rmtree(STORE)
        run_cli_success("install")
    assert read_files(STORE) == read_files(repository.path / "skills")


def test_dumb_http_server_supports_install_and_restore(repository):
    repository.git("update-server-info")
    with serve_directory(QuietFileHandler, repository.path) as address:
        run_cli_success("install", f"http://{address}/.git", "-y")
        shutil.rmtree(STORE)
        run_cli_success("install")
    assert read_files(STORE) == read_files(repository.path / "skills")


@pytest.mark.parametrize(
    ("source", "ref"),
    [
        ("acme/upstream/skills/pdf", None),
        ("acme/upstream/skills/pdf@fix/typo", "fix/typo"),
        ("https://github.com/acme/upstream/tree/fix/typo/skills/pdf", "fix/typo"),
        ("https://github.com/acme/upstream/blob/main/skills/pdf/SKILL.md?plain=1#L3", "main"),
    ],
)
def test_github_source_selects_ref_and_subdirectory(repository, source, ref):
    repository.git("branch", "fix/typo")
    configure_git(
        f'[url "{repository.path.parent.as_uri()}/"]\ninsteadOf = https://github.com/acme/\n'
    )
    run_cli_success("install", source, "-y")
    [entry] = read_locked_skills().values()
    assert (entry["source"], entry["path"]) == (
        "https://github.com/acme/upstream.git",
        "skills/pdf",
    )
    assert entry.get("ref") == ref


def test_short_commit_resolves_and_unknown_ref_or_path_fails(repository):
    first = repository.git("rev-parse", "HEAD")
    write_skill(repository.path / "skills/xml")
    repository.commit()
    assert "no branch, tag or commit v9" in run_cli_failure("install", f"{repository.url}#v9", "-y")
    assert "contains no skills" in run_cli_failure("install", f"{repository.url}//docs", "-y")
    run_cli_success("install", repository.path, "--ref", first[:8], "-y")
    assert [entry["commit"] for entry in read_locked_skills().values()] == [first, first]


def test_sha256_repository_installs_and_restores(tmp_path):
    repository = Repository(tmp_path / "new", "--object-format=sha256")
    write_skill(repository.path / "pdf")
    commit = repository.commit()
    run_cli_success("install", repository.url, "-y")
    assert (read_locked_skills()["pdf"]["commit"], len(commit)) == (commit, 64)
    shutil.rmtree(STORE)
    run_cli_success("install")
    assert read_files(STORE / "pdf") == read_files(repository.path / "pdf")


def test_git_filters_and_settings_do_not_affect_content(repository, tmp_path, monkeypatch):
    write_files(repository.path, {".gitattributes": "* filter=mark eol=crlf\n"})
    repository.commit()
    configure_git(f'[core]\nautocrlf = true\n[filter "mark"]\nsmudge = touch {tmp_path}/ran\n')
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "objects"))  # As in a git hook.
    run_cli_success("install", repository.url, "-y")
    assert read_files(STORE) == read_files(repository.path / "skills")
    assert os.listdir(tmp_path) == ["upstream.git"]


def test_missing_submodule_and_lfs_content_is_reported(repository):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    write_files(repository.path, {"skills/pdf/font.ttf": pointer})
    repository.git("add", "-A")
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},skills/pdf/lib")
    repository.git("commit", "-qm", "Add")
    assert (
        "pdf lacks the content of lib, font.ttf"
        in run_cli_success("install", repository.url, "-y").stderr
    )


@pytest.mark.parametrize(
    ("suffix", "expected_ref"), [("@pdf", None), ("#v1@pdf", "v1"), ("@v1@pdf", "v1")]
)
def test_at_sign_selects_skill_unless_it_names_a_ref(repository, suffix, expected_ref):
    repository.git("tag", "v1")
    redirect_git_url("https://github.com/acme/tools.git", repository)
    assert "2 skills" in run_cli_success("install", "acme/tools@main", "--list").stdout
    assert "no branch, tag or commit" in run_cli_failure("install", "acme/tools@xml", "-y")
    run_cli_success("install", f"acme/tools{suffix}", "-y")
    assert {key: e.get("ref") for key, e in read_locked_skills().items()} == {"pdf": expected_ref}


@pytest.mark.parametrize(
    ("clone_url", "link"),
    [
        ("https://azure.test/o/p/_git/r", "{}?path=/skills/pdf&version=GBrelease/2"),
        (
            "https://azure.test/o/p/_git/r",
            "{}?version=GBrelease%2F2&path=%2Fskills%2Fpdf%2FSKILL.md",
        ),
        ("https://bitbucket.org/o/r", "{}/src/release/2/skills/pdf/"),
        ("https://gitea.test/o/r", "{}/src/branch/release/2/skills/pdf"),
        ("https://lab.test/o/r", "{}/-/tree/release/2/skills/pdf?ref_type=heads"),
        (
            "https://stash.test/scm/o/r.git",
            "https://stash.test/projects/O/repos/r/browse/skills/pdf?at=refs%2Fheads%2Frelease%2F2",
        ),
        (
            "https://github.com/o/r.git",
            "https://raw.githubusercontent.com/o/r/refs/heads/release/2/skills/pdf/SKILL.md",
        ),
    ],
)
def test_pasted_link_selects_branch_and_subdirectory(repository, clone_url, link):
    repository.git("switch", "-c", "release/2")
    write_skill(repository.path / "skills/pdf", body="Steps from release/2.")
    repository.commit()
    repository.git("switch", "main")
    redirect_git_url(clone_url, repository)
    run_cli_success("install", link.format(clone_url), "-y")
    assert {key: e["ref"] for key, e in read_locked_skills().items()} == {"pdf": "release/2"}
    assert "Steps from release/2." in Library().load("pdf")


def add_submodule(repository, path, files):
    submodule = Repository(repository.path.with_name("team"))
    write_files(submodule.path, files)
    submodule.commit()
    repository.git("submodule", "add", "../team", path)
    repository.commit()
    return submodule


def test_submodule_skill_installs_and_restores_at_pinned_commit(repository):
    submodule = add_submodule(
        repository, "skills/team", {"x/SKILL.md": SKILL_TEXT.replace("pdf", "xml")}
    )
    run_cli_success("install", repository.url, "-y")
    assert list(read_locked_skills()) == ["csv", "pdf", "xml"]
    expected_files = read_files(STORE)
    write_files(submodule.path, {"x/new.md": "Newer."})
    submodule.commit()
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert read_files(STORE) == expected_files


def test_submodule_inside_skill_is_installed_and_never_dropped_by_update(repository):
    submodule = add_submodule(repository, "skills/pdf/lib", {"util.py": "VALUE = 1\n"})
    run_cli_success("install", repository.url, "-y")
    shutil.rmtree(submodule.path)
    assert "could not fetch" in run_cli_failure("update", "-y")
    assert (STORE / "pdf/lib/util.py").read_text() == "VALUE = 1\n"


def test_unreachable_submodule_is_reported_and_other_files_restore(repository):
    shutil.rmtree(add_submodule(repository, "skills/pdf/lib", {"util.py": ""}).path)
    assert not run_cli_success("install", repository.url, "--skill", "csv", "-y").stderr
    assert "pdf lacks the content of lib" in run_cli_success("install", repository.url, "-y").stderr
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert (STORE / "pdf/old.md").exists()


def test_remote_repository_cannot_use_local_submodule(repository):
    submodule = add_submodule(
        repository, "skills/team", {"SKILL.md": SKILL_TEXT.replace("pdf", "xml")}
    )
    repository.git("config", "-f", ".gitmodules", "submodule.skills/team.url", submodule.url)
    repository.commit()
    redirect_git_url("https://github.com/acme/tools.git", repository)
    assert "not a remote repository" in run_cli_success("install", "acme/tools", "-y").stderr
    assert list(read_locked_skills()) == ["csv", "pdf"]


def test_plain_http_repository_is_rejected_unless_on_loopback(repository):
    redirect_git_url("http://git.test/tools.git", repository)
    assert "not encrypted" in run_cli_failure("install", "http://git.test/tools.git", "-y")


def test_empty_submodule_of_a_local_clone_is_reported(source_directory):
    write_files(source_directory, {".gitmodules": '[submodule "team"]\n\tpath = skills/team\n'})
    assert "skills/team is empty" in run_cli_success("install", source_directory, "-y").stderr
