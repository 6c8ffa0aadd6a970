"""Running one command under the launcher: its input, its output, its timeout and its limits."""

import marshal
import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread
from typing import Any, Literal, NamedTuple

from skillkit.errors import SkillkitError
from skillkit.filesystem import MIB
from skillkit.sandbox.capture import StreamCapture
from skillkit.sandbox.limits import LimitMonitor, LimitName, ResourceLimits

LAUNCHER_DIRECTORY = os.path.dirname(__file__)
TIMEOUT_EXIT_CODE = 124
GRACE_SECONDS = 2.0  # From the interrupt to the kill.
_START_TIMEOUT_SECONDS, _EXIT_TIMEOUT_SECONDS, _POLL_SECONDS = 30, 5, 0.02
_FILE_SIZE_ERROR = re.compile("File size limit exceeded|[Ff]ile too large")

type ChangeKind = Literal["append", "modify", "truncate", "remove"]


class NoSandboxError(SkillkitError):
    """No backend started, so the command never ran."""


@dataclass(frozen=True)
class FileChange:
    """A change that a script is about to make to the file at the real path `path`.

    `append` preserves any content, `modify` may alter it, `truncate` discards it, and `remove`
    unlinks the file. In a rename or a link, `source` is the file that takes the name `path`.
    """

    kind: ChangeKind
    path: str
    may_create: bool = False
    source: str = ""


class SuspendedCall(NamedTuple):
    """The system call that makes a `FileChange`.

    `resume` lets it run, and returns before it has. `wait_for_next` takes a timeout in seconds, and
    returns whether the command has made another call or has exited.
    """

    resume: Callable[[], None]
    wait_for_next: Callable[[float], bool]


class FileGuard:
    """Protects existing files from a command. This base class protects none."""

    def guard_change(self, change: FileChange, call: SuspendedCall) -> None:
        """Resume `call` to let `change` happen, or raise `OSError` to make it fail."""
        call.resume()

    def guard_unsupervised_run(self) -> None:
        """Called before the command starts if the backend cannot report each change."""


class Backend:
    """How to start the launcher, and what it is to apply. This base class confines nothing."""

    name = "unconfined"
    remedy = "install bubblewrap"  # What the user can do if it does not start.

    def build_command(self) -> list[str]:
        """Return the launcher's command line. Raises `SkillkitError` if it is unavailable."""
        return build_launcher_command()

    def build_plan(self, launcher_pid: int) -> dict[str, Any]:
        """Return the restrictions for the launcher to apply."""
        return {}

    def supervise_calls(self, listener: int, guard: FileGuard) -> None:
        """Serve and close the seccomp listener that the plan asked for."""
        raise NotImplementedError


@dataclass(frozen=True)
class ProcessSpec:
    """A command to run. `initial_disk_bytes` is as for `LimitMonitor`."""

    command: Sequence[str]
    working_directory: str
    environment: dict[str, str]
    timeout: float
    cancel: Event
    stdin: Iterable[bytes] | None = None
    on_heartbeat: Callable[[], None] = lambda: None  # Called about once a second during the run.
    limits: ResourceLimits | None = None
    initial_disk_bytes: Mapping[str, int | None] = field(default_factory=dict)
    file_guard: FileGuard = field(default_factory=FileGuard)


@dataclass
class ProcessResult:
    """How a command ended. `sandbox` is the name of the backend."""

    sandbox: str
    exit_code: int = 0
    timed_out: bool = False
    exceeded_limit: LimitName | None = None
    had_background_processes: bool = False
    seconds: float = 0.0
    stdout: StreamCapture = field(default_factory=StreamCapture)
    stderr: StreamCapture = field(default_factory=StreamCapture)


class _StartError(SkillkitError):
    """One backend did not start the command."""


def run_process(spec: ProcessSpec, backends: Iterable[Backend]) -> ProcessResult:
    """Run `spec` in the first of `backends` that starts, and wait for all of its processes.

    Raises `NoSandboxError` if none starts, and `SkillkitError` if `spec.cancel` is set.
    """
    failures = []
    for backend in backends:
        check_cancelled(spec.cancel)
        try:
            result = _run_in_backend(spec, backend)
        except _StartError as error:
            failures.append(f"{backend.name}: {error.message}")
        else:
            check_cancelled(spec.cancel)
            return result
    raise NoSandboxError("; ".join(failures))


def check_cancelled(cancel: Event) -> None:
    """Raise `SkillkitError` if `cancel` is set."""
    if cancel.is_set():
        raise SkillkitError("the run was cancelled")


def find_program(name: str, workspace: str, search_path: Sequence[str] = ()) -> str | None:
    """Return the path of a program on `search_path`, by default PATH, but not in `workspace`."""
    for directory in filter(os.path.isabs, search_path or os.get_exec_path()):
        program = shutil.which(name, path=directory)
        if program and not any(
            Path(path).resolve().is_relative_to(workspace) for path in (directory, program)
        ):
            return program
    return None


def build_launcher_command(*, site_packages: bool = False) -> list[str]:
    """Return the command that starts the launcher, which can import `site_packages` if set."""
    # Importing the launcher, rather than running its file, uses its cached bytecode.
    directory = os.path.realpath(LAUNCHER_DIRECTORY)
    code = f"import sys; sys.path.append({directory!a}); import launcher; launcher.main()"
    return [sys.executable, "-I" if site_packages else "-IS", "-c", code]


def _run_in_backend(spec: ProcessSpec, backend: Backend) -> ProcessResult:
    from skillkit.sandbox import launcher  # It cannot be imported on Windows.

    start_seconds = time.monotonic()
    result = ProcessResult(backend.name)
    with ExitStack() as exit_stack:
        channel, launcher_channel = map(exit_stack.enter_context, socket.socketpair())
        try:
            process = exit_stack.enter_context(_start_launcher(spec, backend, launcher_channel))
            exit_stack.callback(_stop_launcher, process, channel)
            plan = backend.build_plan(process.pid)
        except SkillkitError as error:
            raise _StartError(error.message) from error
        except OSError as error:
            raise _StartError(str(error)) from error
        message, listeners = _send_launch_plan(spec, plan, channel)
        if message != launcher.CONFINED:
            _stop_launcher(process, channel)
            assert process.stderr
            reason = os.fsdecode(process.stderr.read()).strip().rpartition("\n")[2]
            raise _StartError(reason or f"it exited with code {process.returncode}")
        if listeners:
            arguments = (listeners[0], spec.file_guard)
            Thread(target=backend.supervise_calls, args=arguments, daemon=True).start()
        else:
            spec.file_guard.guard_unsupervised_run()
        _send_message(channel, launcher.START)
        if process.stdin and spec.stdin is not None:
            descriptor = os.dup(process.stdin.fileno())
            Thread(target=_write_stdin, args=(spec.stdin, descriptor), daemon=True).start()
            process.stdin.close()
        _wait_for_process(spec, process, channel, result)
        with suppress(OSError):
            result.had_background_processes = channel.recv(1) == launcher.BACKGROUND_TERMINATED
    result.seconds = time.monotonic() - start_seconds
    return result


def _start_launcher(
    spec: ProcessSpec, backend: Backend, channel: socket.socket
) -> subprocess.Popen[bytes]:
    with channel:
        return subprocess.Popen(
            [*backend.build_command(), str(channel.fileno())],
            bufsize=0,
            stdin=subprocess.DEVNULL if spec.stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=spec.working_directory,
            env={"LANG": os.environ.get("LANG", "C"), "LC_ALL": os.environ.get("LC_ALL", "")},
            pass_fds=[channel.fileno()],
            start_new_session=True,
        )


def _send_launch_plan(
    spec: ProcessSpec, plan: dict[str, Any], channel: socket.socket
) -> tuple[bytes, list[int]]:
    """Send the launcher its plan; return its reply and any descriptors that came with it."""
    plan |= {
        "command": list(map(os.fsencode, spec.command)),
        "environment": {os.fsencode(k): os.fsencode(v) for k, v in spec.environment.items()},
        "grace_seconds": GRACE_SECONDS,
    }
    if spec.limits:
        plan["max_file_bytes"] = spec.limits.max_disk_mb * MIB
    channel.settimeout(_START_TIMEOUT_SECONDS)
    try:
        channel.sendall(marshal.dumps(marshal.dumps(plan)))  # The outer layer adds a length.
        message, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    except OSError:
        return b"", []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return message, descriptors


def _write_stdin(chunks: Iterable[bytes], descriptor: int) -> None:
    with suppress(OSError), open(descriptor, "wb") as pipe:  # A script need not read it all.
        for chunk in chunks:
            pipe.write(chunk)
            pipe.flush()


def _wait_for_process(
    spec: ProcessSpec,
    process: subprocess.Popen[bytes],
    channel: socket.socket,
    result: ProcessResult,
) -> None:
    """Fill in `result`, interrupting the command on a timeout, a cancellation or a limit."""
    from skillkit.sandbox.launcher import INTERRUPT

    monitor = LimitMonitor(process.pid, spec.limits or ResourceLimits(), spec.initial_disk_bytes)
    last_heartbeat = time.monotonic()
    deadline, is_interrupted = last_heartbeat + spec.timeout, False
    with ExitStack() as exit_stack:
        if spec.limits:
            exit_stack.enter_context(monitor.run_in_background())
        selector = exit_stack.enter_context(selectors.DefaultSelector())
        for pipe, capture in ((process.stdout, result.stdout), (process.stderr, result.stderr)):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, capture)
        try:
            while selector.get_map():
                now = time.monotonic()
                if is_interrupted and now >= deadline:
                    break
                if not is_interrupted and (
                    now >= deadline or spec.cancel.is_set() or monitor.exceeded_limit
                ):
                    result.timed_out = not monitor.exceeded_limit
                    _send_message(channel, INTERRUPT)
                    deadline, is_interrupted = now + GRACE_SECONDS + _EXIT_TIMEOUT_SECONDS, True
                if monitor.must_kill:
                    _close_channel(channel)
                if now >= last_heartbeat + 1:
                    last_heartbeat = now
                    spec.on_heartbeat()
                _read_streams(selector)
        except KeyboardInterrupt:  # The script is in its own session, and did not receive this.
            _send_message(channel, INTERRUPT)
            deadline = time.monotonic() + GRACE_SECONDS + _EXIT_TIMEOUT_SECONDS
            while selector.get_map() and time.monotonic() < deadline:
                _read_streams(selector)
            raise
        _stop_launcher(process, channel)
        # RLIMIT_FSIZE can end a write between two polls, and a script may ignore that failure.
        has_failure = process.returncode or _FILE_SIZE_ERROR.search(result.stderr.get_text())
        if spec.limits and has_failure and not is_interrupted:
            monitor.check_disk_use()
    if not result.timed_out and (is_interrupted or has_failure):
        result.exceeded_limit = monitor.exceeded_limit
    exit_code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    result.exit_code = TIMEOUT_EXIT_CODE if result.timed_out else exit_code


def _read_streams(selector: selectors.BaseSelector) -> None:
    for key, _ in selector.select(_POLL_SECONDS):
        if chunk := os.read(key.fd, 1 << 16):
            key.data.append_chunk(chunk)
        else:
            selector.unregister(key.fileobj)


def _send_message(channel: socket.socket, message: bytes) -> None:
    with suppress(OSError):  # The launcher has exited.
        channel.sendall(message)


def _close_channel(channel: socket.socket) -> None:
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)


def _stop_launcher(process: subprocess.Popen[bytes], channel: socket.socket) -> None:
    _close_channel(channel)
    try:
        process.wait(_EXIT_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
