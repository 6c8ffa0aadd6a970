"""The policy, against every Linux sandbox. Scripts touch only these tests' files and listeners."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from skillkit.config import get_grants_path
from skillkit.errors import SkillkitError
from skillkit.library import Library
from skillkit.scripts.runner import run_script
from tests.sandbox.support import (
    ACCESS_PROBE_SCRIPT,
    assert_access,
    is_runnable,
    on_all_backends,
    on_backends,
)
from tests.scripts.support import (
    find_process_ids,
    get_skills_root,
    make_skill,
    run_allow,
    run_source,
)
from tests.support import REPOSITORY_ROOT, SKILLKIT_COMMAND, wait_until, write_files

pytestmark = pytest.mark.usefixtures("sandbox")

DETACHING_SCRIPT = """
    import os, signal, sys, time
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            if sys.argv[2] == "hang":
                signal.signal(signal.SIGINT, signal.SIG_IGN)
            open("outputs/started", "w").close()
            time.sleep(60)
        os._exit(0)
    while not os.path.exists("outputs/started"):
        time.sleep(0.005)
    print("detached")
    if sys.argv[2] == "hang":
        for number in (signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):
            try:
                os.kill(os.getppid(), number)  # Its own launcher.
            except OSError:
                pass
        time.sleep(60)
"""


@on_all_backends
def test_script_reads_only_its_skill_and_workspace(project):
    home = Path.home()
    write_files(home, {"marker": "private"})
    hidden = [".env", ".env.local", ".envrc", "prod.env", "config/real", "../beside"]
    readable = ["data.csv", ".env.example", "src/deep/file"]
    write_files(project, dict.fromkeys(hidden + readable, "text"))
    (project / ".env.linked").symlink_to("config/real")
    (project / "to-home").symlink_to(home)
    (project / "to-env").symlink_to(".env")
    (project / "to-data").symlink_to("data.csv")
    hidden += [home / "marker", "to-home/marker", "to-env", ".env.linked"]
    readable += ["to-data", get_skills_root() / "demo/SKILL.md"]
    assert_access(
        allowed=[*(f"read('{path}')" for path in readable)],
        denied=[
            *(f"read('{path}')" for path in hidden),
            f"os.listdir('{home}')",
            f"read('/proc/{os.getpid()}/environ')",
            "os.link('.env', 'outputs/copy')",
        ],
    )


@on_all_backends
def test_script_writes_only_to_outputs_and_temp_directory(project):
    existing = [
        project / "data",
        Path.home() / "marker",
        get_skills_root() / "demo/notes",
        project / ".git/HEAD",
    ]
    write_files("/", dict.fromkeys(existing, "original"))
    new_paths = [path.parent / "new" for path in existing] + [project.parent / "new"]
    assert_access(
        allowed=["write('outputs/a')", "write(os.environ['TMPDIR'] + '/a')", "write('/dev/null')"],
        denied=[
            *(f"write('{path}')" for path in existing + new_paths),
            *(f"os.truncate('{path}', 0)" for path in existing),
            *(f"os.open('{path}', os.O_RDONLY | os.O_TRUNC)" for path in existing),
            *(f"os.remove('{path}')" for path in existing),
            "os.mkdir('directory')",
            "open(f'/proc/{os.getppid()}/mem', 'r+b')",  # Its launcher, which is not confined.
            "os.rename('data', 'outputs/moved')",
            "os.link('data', 'outputs/hard')",
            "os.symlink('../data', 'outputs/soft'), write('outputs/soft')",
        ],
    )
    assert {path.read_text() for path in existing} == {"original"}
    assert not any(path.exists() for path in new_paths)


@pytest.fixture(name="connect_expressions")
def create_listeners(project):
    """For each kind of socket, an attempt on a listener of this test's own."""
    abstract = f"\0skillkit-test-{os.urandom(6).hex()}"
    with ExitStack() as stack:

        def create_listener(family, kind, address):
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            return repr(listener.getsockname())

        tcp = create_listener(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
        udp = create_listener(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
        path = create_listener(socket.AF_UNIX, socket.SOCK_STREAM, "stream.sock")
        name = create_listener(socket.AF_UNIX, socket.SOCK_STREAM, abstract)
        datagram = create_listener(socket.AF_UNIX, socket.SOCK_DGRAM, "datagram.sock")
        yield [
            f"socket.socket().connect({tcp})",
            f"socket.socket(AF_INET, SOCK_DGRAM).sendto(b'x', {udp})",
            f"socket.socket(AF_UNIX).connect({path})",
            f"socket.socket(AF_UNIX).connect({name})",
            f"socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {datagram})",
            f"socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', {datagram})",
        ]


@on_all_backends
def test_connections_fail_without_network_grant(connect_expressions):
    assert_access(allowed=["socket.socketpair()"], denied=connect_expressions)
    run_allow("--network")
    assert_access(allowed=connect_expressions[:2], denied=connect_expressions[2:])


def test_unconfined_script_connects_to_every_listener(connect_expressions):
    run_allow("--unconfined")
    result = run_source(ACCESS_PROBE_SCRIPT, *connect_expressions)
    assert (result.sandbox, json.loads(result.stdout)) == ("unconfined", connect_expressions)


def test_script_inherits_no_environment_variable(monkeypatch):
    for name in ("SOME_TOKEN", "NODE_OPTIONS", "PYTHONPATH", "TMPDIR"):
        monkeypatch.setenv(name, "marker-value")
    environment = run_source("import os; print(os.environ)").stdout
    assert "'HOME'" in environment
    assert "marker-value" not in environment


@on_all_backends
def test_timeout_terminates_detached_processes(project):
    result = run_source(DETACHING_SCRIPT, project, "hang", timeout=0.5)
    assert (result.timed_out, result.exit_code) == (True, 124)
    assert not find_process_ids(get_skills_root())


@on_all_backends
def test_background_processes_are_terminated_and_reported(project):
    result = run_source(DETACHING_SCRIPT, project, "exit")
    assert (result.exit_code, result.stdout, result.timed_out) == (0, "detached\n", False)
    assert "background processes" in result.to_text()
    assert not find_process_ids(get_skills_root())


@on_all_backends
def test_cancellation_terminates_script_that_signals_its_launcher(project):
    cancel = threading.Event()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(run_source, DETACHING_SCRIPT, project, "hang", cancel=cancel)
        wait_until((project / "outputs/started").exists)
        threading.Timer(0.05, cancel.set).start()
        with pytest.raises(SkillkitError, match="cancelled"):
            run.result()
    assert not find_process_ids(get_skills_root())


def test_killed_skillkit_leaves_no_process_or_temp_directory(project, tmp_path, monkeypatch):
    make_skill({"main.py": DETACHING_SCRIPT})
    command = [
        *SKILLKIT_COMMAND,
        "run",
        "--root",
        get_skills_root(),
        "demo",
        "main.py",
        "-",
        "hang",
    ]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as process:
        wait_until((project / "outputs/started").exists)
        process.send_signal(signal.SIGKILL)
    assert wait_until(lambda: not find_process_ids(get_skills_root()))
    assert len(os.listdir(tmp_path)) == 1
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run_source("")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("target", ["../home", "."])
def test_symlinked_outputs_is_not_writable(project, target):
    (project / "outputs").symlink_to(target)
    result = run_source("open('outputs/file', 'w')")
    assert "link" in result.hint
    assert not (project / target / "file").exists()


@pytest.mark.parametrize("directory", ["~", "~/..", "/"])
def test_workspace_containing_home_is_replaced(directory):
    write_files(Path.home(), {"marker": "private"})
    assert_access(
        allowed=["write('outputs/a')"],
        denied=[f"read('{Path.home()}/marker')"],
        workspace=directory,
    )
    assert Path(os.environ["SKILLKIT_HOME"], "workspace/outputs/a").exists()


def test_path_grants_apply_only_to_named_paths_and_access(project):
    home = Path.home()
    write_files(home, {"notes/a": "", "drop/a": "", "one": "", "other": ""})
    write_files(project, {".env": "", "src/a": ""})
    run_allow("--read", "~/notes", "--read", "~/one", "--write", "~/drop", "--write", ".")
    assert_access(
        allowed=[
            *(f"read('{home / path}')" for path in ("notes/a", "one", "drop/a")),
            *(f"write('{path}')" for path in (home / "drop/b", "src/a", "new")),
        ],
        denied=[f"write('{home}/notes/a')", f"read('{home}/other')", "read('.env')"],
    )
    run_allow("--read", ".env")
    assert_access(allowed=["read('.env')"])


def test_granted_path_replaced_by_symlink_grants_nothing(project):
    (project / "build").mkdir()
    run_allow("--write", "build")
    (project / "build").rmdir()
    (project / "build").symlink_to(Path.home())
    assert_access(denied=["write('build/new')"])


@pytest.mark.parametrize("state_path", ["tools/state", "outputs/state"])
def test_write_grant_excludes_state_directory_in_workspace(project, monkeypatch, state_path):
    monkeypatch.setenv("SKILLKIT_HOME", str(project / state_path))
    write_files(project, {"src/a": "", f"{state_path}/token": "secret"})
    run_allow("--write", ".")
    before = get_grants_path().read_bytes()
    assert_access(
        allowed=["write('src/a')"],
        denied=[
            *(
                f"write('{state_path}/{name}')"
                for name in ("grants.toml", "config.toml", "cache/a")
            ),
            f"read('{state_path}/token')",
            f"os.rename('{state_path}', 'src/moved')",
            f"os.rename('{os.path.dirname(state_path)}', 'moved')",
        ],
    )
    assert get_grants_path().read_bytes() == before


def test_state_files_stay_hidden_when_workspace_is_state_directory(project, monkeypatch):
    monkeypatch.setenv("SKILLKIT_HOME", str(project))
    write_files(project, {"data": "", "token": "secret"})
    assert_access(
        allowed=["read('data')", "write('outputs/a')"],
        denied=["read('token')", "write('grants.toml')"],
    )


def test_writable_symlink_to_state_directory_is_rejected(project, monkeypatch):
    (project.parent / "real").mkdir()
    (project / "state").symlink_to("../real")
    monkeypatch.setenv("SKILLKIT_HOME", str(project / "state"))
    run_allow("--write", ".")
    with pytest.raises(SkillkitError, match="could replace the link"):
        run_source("")


def test_write_grant_excludes_interpreter_in_workspace(project, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    monkeypatch.setattr(sys, "prefix", str(project / ".venv"))
    monkeypatch.setattr(sys, "executable", str(project / ".venv/bin/python"))
    write_files(project, {"src/a": ""})
    run_allow("--write", ".")
    assert_access(
        allowed=["write('src/a')"],
        denied=["write('.venv/pyvenv.cfg')", "write('.venv/lib/a.pth')", "os.rename('.venv', 'b')"],
    )


def test_symlinked_skill_reads_its_files(project):
    make_skill({"main.sh": 'cat "$1/data" > /dev/stdout', "data": "found"})
    (project.parent / "linked").symlink_to(get_skills_root())
    skill = Library([project.parent / "linked"]).get("demo")
    assert run_script(skill, "main.sh", [skill.folder]).stdout == "found"


@on_backends("bubblewrap")
def test_bubblewrap_has_read_only_git_and_private_tmp_and_shm(project):
    write_files(project, {".git/config": ""})
    run_allow("--write", ".")
    assert_access(allowed=["__import__('multiprocessing').Lock()"], denied=["write('.git/config')"])
    temp_path = f"/tmp/skillkit-test-{os.urandom(6).hex()}"
    result = run_source("import sys; open(sys.argv[1], 'w')", temp_path)
    assert "write under outputs/" in result.hint
    assert not os.path.exists(temp_path)


@on_backends("landlock")
def test_landlock_is_used_when_bwrap_fails_or_is_in_workspace(project, tmp_path, monkeypatch):
    for directory in (project, tmp_path):
        write_files(
            directory, {"bwrap": f"#!/bin/sh\n: > {directory}/ran\necho denied >&2; exit 1"}
        )
        (directory / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f".:{project}:{tmp_path}")
    monkeypatch.delenv("SKILLKIT_SANDBOX")
    result = run_source("print(input())", stdin="hello")
    assert (result.sandbox, result.stdout) == ("landlock", "hello\n")
    assert ((project / "ran").exists(), (tmp_path / "ran").exists()) == (False, True)


@on_backends("landlock")
def test_script_without_sandbox_requires_unconfined_grant(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SKILLKIT_SANDBOX", ":0")
    with pytest.raises(SkillkitError, match="no sandbox works") as error_info:
        run_source("open('ran', 'w')")
    assert "skillkit allow demo --unconfined" in error_info.value.hint
    assert not (project / "ran").exists()
    run_allow("--unconfined")
    assert run_source("open('ran', 'w')").exit_code == 0


def test_missing_nono_error_names_python_version(project, monkeypatch):
    monkeypatch.setenv("SKILLKIT_SANDBOX", "seatbelt")
    monkeypatch.setitem(sys.modules, "nono_py", None)
    with pytest.raises(SkillkitError, match="nono-py is not installed") as error_info:
        run_source("open('ran', 'w')")
    assert "Python 3.14" in error_info.value.hint
    assert not (project / "ran").exists()


def test_confinement_holds_for_unprivileged_user(sandbox, tmp_path):
    """A user namespace gives root an id without privileges that can still read this checkout."""
    unshare_command = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if os.getuid() != 0:
        pytest.skip("this is an ordinary user already")
    if not is_runnable(*unshare_command, "true"):
        pytest.skip("user namespaces are not available")
    # The colon omits the masked ABI versions.
    selection = f"{sandbox} and not {sandbox}: and (_only_ or connections or timeout)"
    tests = [__file__, "-q", "-k", selection, "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"]
    command = [*unshare_command, sys.executable, "-m", "pytest", *tests]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
