import shutil
import socket

import pytest

from tests.install.support import Repository
from tests.support import write_skill


@pytest.fixture(autouse=True)
def block_remote_hosts(monkeypatch):
    """Send every request for another host to a loopback port that refuses connections."""
    with socket.socket() as proxy_socket:
        proxy_socket.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy_socket.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def isolate_git(monkeypatch):
    """Run git without the settings and identity of the user who runs the tests."""
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file:http")
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_COUNT", "GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.delenv(name, raising=False)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


@pytest.fixture
def repository(tmp_path):
    """A repository of two skills, one with a script."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    repository = Repository(tmp_path / "upstream.git")
    script = {"scripts/merge.py": '"""Merge PDF files."""\n', "old.md": "Old notes.\n"}
    write_skill(repository.path / "skills/pdf", files=script)
    write_skill(repository.path / "skills/csv")
    (repository.path / "skills/pdf/scripts/merge.py").chmod(0o755)
    repository.commit()
    return repository


@pytest.fixture
def source_directory(project):
    """A source of two skills inside the project."""
    for name in ("pdf", "csv"):
        write_skill(project / "vendor" / name, files={"notes.md": "First notes.\n"})
    return project / "vendor"
