"""Kills and full disks are injected before each call that changes the file system."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from skillkit.config import get_state_directory
from skillkit.install.store import Store
from skillkit.install.transaction import lock_store
from skillkit.scripts.grants import Grants, read_grants, update_grants
from tests.install.support import (
    LOCK,
    STORE,
    compute_directory_digest,
    find_backups,
    read_files,
    read_locked_skills,
    run_cli_success,
)
from tests.support import REPOSITORY_ROOT, SKILLKIT_COMMAND, run_cli, write_files, write_skill

WRITE_EVENTS = ("os.rename", "os.mkdir", "os.symlink", "os.remove", "os.rmdir", "open")


def run_with_fault(number, fault, arguments):
    """Run a command in a fork, with a fault at the project's or state's `number`th change."""
    base, calls = str(Path.cwd().parent), count(1)
    reader, writer = os.pipe()

    def inject_fault(event, args):
        if event not in WRITE_EVENTS or (
            event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            return
        paths = [str(path) for path in args[:2] if str(path).startswith(base)]
        if not paths or "/cache/" in paths[0] or "/locks" in paths[0]:
            return
        if event == "os.mkdir" and os.path.isdir(paths[0]):
            return  # The call changes nothing, so a fault here equals one at the next call.
        if next(calls) >= number:
            os.write(writer, b"!")
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if event not in ("os.remove", "os.rmdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), paths[0])

    if not (child := os.fork()):
        try:
            sys.addaudithook(inject_fault)
            os._exit(run_cli(*arguments).exit_code)
        finally:
            os._exit(99)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(writer)
    with open(reader, "rb") as fault_pipe:
        assert status in (0, 2, -signal.SIGKILL)
        return bool(fault_pipe.read())


def read_store_state():
    return (
        read_files(STORE),
        read_locked_skills(),
        sorted(map(str, Path().glob(".claude/skills/*"))),
    )


def check_every_fault(fault, arguments):
    """Runs in a process of its own, since forking is not safe beside a test runner's threads."""
    base, snapshot_directory = Path.cwd().parent, Path(os.environ["TMPDIR"], "spare")
    real_directory = (STORE / "pdf").resolve()
    old, edited = read_store_state(), read_files(real_directory)

    def copy_state(source, target):
        for name in ("project/.skillkit", "project/.claude", "state/stores"):
            shutil.rmtree(target / name, ignore_errors=True)
            shutil.copytree(source / name, target / name, symlinks=True)
        for name in (f"project/{LOCK}", "state/grants.toml"):
            shutil.copy(source / name, target / name)

    copy_state(base, snapshot_directory)
    run_cli_success(*arguments)
    new, outcomes = read_store_state(), []
    for number in count(1):
        copy_state(snapshot_directory, base)
        if not run_with_fault(number, fault, arguments):
            break
        assert (
            read_files(real_directory) in (edited, {})
            or not read_grants(real_directory).get_effective().network
        )
        with lock_store(Store.find()):
            assert read_store_state() in (old, new), number
        assert Store.find().read_installed_versions() == {
            key: entry["digest"] for key, entry in read_locked_skills().items()
        }
        assert edited in [read_files(path) for path in (real_directory, *find_backups("pdf"))]
        assert not list(Path(".skillkit").glob(".cache/staged-*"))
        outcomes.append(read_store_state() == new)
    assert outcomes == sorted(outcomes) and set(outcomes) == {False, True}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="faults are injected in a fork")
@pytest.mark.parametrize(
    ("fault", "command"),
    [
        ("kill", "install vendor -y --force --host claude-code"),
        ("full", "update -y --force"),
        ("kill", "remove * --force"),
    ],
)
def test_fault_at_any_write_leaves_old_or_new_state(source_directory, tmp_path, fault, command):
    run_cli_success("install", source_directory, "-y", "--host", "claude-code")
    update_grants((STORE / "pdf").resolve(), lambda grants: Grants(network=True))
    write_files(STORE, {"pdf/notes.md": "Mine."})
    write_files(source_directory, {"pdf/notes.md": "Second.", "csv/notes.md": "Second."})
    write_skill(source_directory / "xml")
    code = f"import {__name__} as t; t.check_every_fault({fault!r}, {command.split()!r})"
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY_ROOT), "TMPDIR": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()


def interrupt_update(source_directory, monkeypatch):
    run_cli_success("install", source_directory, "-y")
    write_files(source_directory, {"pdf/notes.md": "Second."})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", lambda *paths: os.kill(os.getpid(), signal.SIGINT))
        assert run_cli("update", "-y").exit_code == 1


def test_edit_after_interruption_survives_recovery(source_directory, monkeypatch):
    interrupt_update(source_directory, monkeypatch)
    write_files(STORE, {"pdf/notes.md": "Mine."})
    assert "Finished an earlier change" in run_cli_success("install").stderr
    assert (find_backups("pdf")[0] / "notes.md").read_text() == "Mine."
    assert (STORE / "pdf/notes.md").read_text() == "Second."


def test_journal_of_replaced_project_is_discarded(source_directory, monkeypatch):
    interrupt_update(source_directory, monkeypatch)
    shutil.rmtree(".skillkit")
    LOCK.unlink()
    run_cli_success("update")
    assert not LOCK.exists()
    assert not list(get_state_directory("data").rglob("journal.json"))


def test_concurrent_installs_all_take_effect(source_directory):
    commands = [
        [*SKILLKIT_COMMAND, "install", "vendor", "-y", "--skill", n] for n in ("pdf", "csv", "pdf")
    ]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [run.wait() for run in runs] == [0, 0, 0]
    digests = {key: entry["digest"] for key, entry in read_locked_skills().items()}
    assert digests == {name: compute_directory_digest(STORE / name) for name in ("csv", "pdf")}
