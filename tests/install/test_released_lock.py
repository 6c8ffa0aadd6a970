"""A format version 1 lock, exactly as release 0.1.0 wrote it for the sources below."""

from pathlib import Path

import pytest

from skillkit import Library
from skillkit.scripts.grants import Grants, read_all_grants
from tests.install.support import (
    LOCK,
    STORE,
    Repository,
    list_skills,
    read_files,
    read_locked_skills,
    redirect_git_url,
    run_cli_failure,
    run_cli_success,
    write_plugin,
    write_zip,
)
from tests.support import write_files, write_skill

RELEASED_LOCK = """\
# Written by skillkit. `skillkit install` restores it.
version = 1

[skills."@data/review"]
source = "./vendor"
path = "data/review"
digest = "sha256:16a16048b12b76d7d2defe7133ad8410c063a7250cdf3279168ae4c3fceec23f"

[skills."@web/review"]
source = "./vendor"
path = "web/review"
digest = "sha256:b3b6e067b1b1376d0c5fd7db807ac5a1d11910c65ac6ffacd826c2bc44d7430f"

[skills."deploy"]
source = "./vendor"
path = "ops/skills/deploy"
digest = "sha256:7ea543b0ff1d5317d4c1d1e21bff7157c80bf78e20a48d41bbdafdc598c0e9bd"

[skills."deploy-keys"]
source = "./vendor"
path = "deploy-keys"
digest = "sha256:fb975827b3f726032e38dda9b8334893805c694c5f3a4f7b93e9cb475eb9af1f"
executable = [".envrc"]

[skills."notes"]
source = "./vendor"
path = "ops/skills/notes"
digest = "sha256:81e7a11af26830731bb105d3e1d984be09dd76dd938ec301b44a4db50305d3ba"

[skills."pdf"]
source = "https://github.com/acme/tools.git"
path = "pdf"
commit = "2422ae2672ad84bf374d8bfaacf4289d1d95e114"
digest = "sha256:1bf76b5e8e916c72c294637843fc458cf6607c6b16f050c8f48c1176aed719c6"

[skills."xml"]
source = "./xml.zip"
digest = "sha256:bd3ff481b3876b2b5a6c6ee99fc8eac302041fc537d693999a9e087ecfada2ce"
"""


def write_sources(repository_directory):
    secret_files = {".envrc": "export TOKEN=hunter2\n", "config/prod.env": "TOKEN=hunter2\n"}
    write_skill("vendor/deploy-keys", files=secret_files)
    Path("vendor/deploy-keys/.envrc").chmod(0o755)
    for group in ("web", "data"):
        write_skill(f"vendor/{group}/review", body=group)
    write_plugin(Path("vendor/ops"))
    write_zip("xml.zip", read_files(write_skill("unpacked/xml", files={"cache/a.json": "{}"})))
    repository = Repository(repository_directory)
    write_skill(repository.path / "pdf", files={".env": "TOKEN=hunter2\n", "run.sh": "echo\r\n"})
    repository.git("add", "-A")
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},pdf/lib")
    repository.git("commit", "-qm", "Add")
    redirect_git_url("https://github.com/acme/tools.git", repository)


@pytest.fixture(autouse=True)
def create_project(tmp_path):
    write_sources(tmp_path / "tools")
    LOCK.write_text(RELEASED_LOCK)


def test_released_lock_restores_unchanged_without_secret_files():
    result = run_cli_success("install", "-y")
    assert list(list_skills()) == list(read_locked_skills())
    assert LOCK.read_text() == RELEASED_LOCK
    assert b"hunter2" not in b"".join(read_files(STORE).values())
    assert "without .envrc, config/prod.env" in result.stderr
    assert "shares with deploy, notes. To add them, run: skillkit update" in result.stderr
    run_cli_success("install", "--check")
    assert "Already installed: 7" in run_cli_success("install").stdout
    run_cli_success("update", "--check", "deploy-keys", "pdf", "xml")


def test_released_digest_still_verifies_secret_files():
    write_files("vendor/deploy-keys", {".envrc": "Tampered."})
    assert "deploy-keys in ./vendor does not match" in run_cli_failure("install", "-y")


def test_update_adds_shared_files_and_migrates_lock():
    run_cli_success("install", "-y")
    expected_ids, old_entries = list(list_skills()), read_locked_skills()
    run_cli_success("allow", "deploy", "--network")
    assert "allow deploy --confirm" in run_cli_success("update", "deploy", "-y").stderr
    assert read_all_grants() == {
        Library().get("deploy").real_directory: Grants(network=True, suspended=True)
    }
    assert "Fridays" in Library().read("deploy", "shared/rules.md")
    run_cli_success("update", "-y")
    assert "version = 2" in LOCK.read_text()
    assert list(list_skills()) == expected_ids
    new_entries = read_locked_skills()
    assert new_entries.pop("ops")["skills"] == {"skills/deploy": "deploy", "skills/notes": "notes"}
    assert new_entries == {k: e for k, e in old_entries.items() if k not in ("deploy", "notes")}
    run_cli_success("install", "--check")
