"""The process that confines a command, starts it, and terminates all of its descendants.

It runs in its own interpreter, because forking a threaded server is unsafe. Every run waits for
its start, so it imports only C modules: `ctypes`, `os`, `signal` and `socket` would double that
time. `tests/sandbox/test_launcher.py` checks these private modules against the public ones.

Its one argument is the descriptor of a socket, which carries, in order:

1. to the launcher: the launch plan;
2. from the launcher: `CONFINED`, with the seccomp listener if there is one;
3. to the launcher: `START`;
4. to the launcher: optionally `INTERRUPT`; end of file kills all processes at once;
5. from the launcher: `BACKGROUND_TERMINATED`, if the command left processes running.
"""

import _ctypes
import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import _stat as stat
import _struct as struct
import errno
import marshal
import posix as os
import resource
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

CONFINED, START, INTERRUPT, BACKGROUND_TERMINATED = b"C", b"S", b"I", b"B"

_IS_LINUX = sys.platform == "linux"
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 36, 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_NEW_LISTENER, _SECCOMP_WAIT_KILLABLE_RECV = 1 << 3, 1 << 5
_C_INT_SIGN_BIT = 1 << 31
_CAPABILITY_VERSION = 0x20080522
# A process substitution such as `> >(tee log)`, or a helper process of `multiprocessing`, exits
# shortly after the command.
_NATURAL_EXIT_SECONDS = 0.5
_BACKGROUND_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.002


class _CLong(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _CFunction(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _CLong


_libc_functions: dict[str, _CFunction] = {}  # A large workspace needs thousands of calls.


def main() -> NoReturn:
    """Run the command of the plan that arrives on the socket `sys.argv[1]`; exit with its code."""
    channel = int(sys.argv[1])
    os.set_inheritable(channel, False)
    with open(channel, "rb", closefd=False) as stream:
        plan = marshal.loads(marshal.load(stream))
    if _IS_LINUX:
        call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # The command must not trace this process, which lacks its system call filter.
        call_libc("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    wakeup_reader, wakeup_writer = os.pipe()
    os.set_blocking(wakeup_writer, False)
    signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # Only the socket ends a run: a signal that killed this process would orphan the command.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    exec_reader, exec_writer = os.pipe()
    child_pid = os.fork()
    if child_pid == 0:
        _exec_sandboxed(plan, channel)
    os.close(exec_writer)
    os.read(exec_reader, 1)  # The child reads from the socket until `execve` closes this pipe.

    exit_code = _wait_for_command(child_pid, channel, wakeup_reader)
    if exit_code is None:
        exit_code = 128 + signal.SIGKILL
        if os.read(channel, 1) == INTERRUPT:
            _signal_descendants(child_pid, signal.SIGINT)
            _wait_for_descendants(child_pid, channel, plan["grace_seconds"])
    elif not _wait_for_descendants(child_pid, channel, _NATURAL_EXIT_SECONDS):
        # A shell starts background jobs with SIGINT ignored.
        _signal_descendants(child_pid, signal.SIGTERM)
        _wait_for_descendants(child_pid, channel, _BACKGROUND_GRACE_SECONDS)
        _kill_descendants(child_pid)
        os.write(channel, BACKGROUND_TERMINATED)
    _kill_descendants(child_pid)
    os._exit(exit_code)


def get_landlock_abi() -> int:
    """Return the kernel's Landlock ABI version, or 0 if it has no Landlock."""
    try:
        return call_libc("syscall", _LANDLOCK_CREATE_RULESET, 0, 0, 1) if _IS_LINUX else 0
    except OSError:
        return 0


def call_libc(function_name: str, *arguments: int | bytes) -> int:
    """Call a C library function and return its result. Raises `OSError` if that is negative."""
    if function_name not in _libc_functions:
        libc = _ctypes.dlopen(None)  # type: ignore[arg-type]
        _libc_functions[function_name] = _CFunction(_ctypes.dlsym(libc, function_name))
    c_arguments = [_CLong(value) if isinstance(value, int) else value for value in arguments]
    result: int = _libc_functions[function_name](*c_arguments)
    if result & _C_INT_SIGN_BIT:
        error_number = _ctypes.get_errno()
        message = f"{function_name}({arguments[0]!r}): {os.strerror(error_number)}"
        raise OSError(error_number, message)
    return result


def _exec_sandboxed(plan: dict[str, Any], channel: int) -> NoReturn:
    try:
        os.setsid()
        # Python ignores the first two, and skillkit may have been started with SIGINT ignored.
        for signal_number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _lower_rlimit(resource.RLIMIT_CORE, 0)
        if "max_file_bytes" in plan:
            _lower_rlimit(resource.RLIMIT_FSIZE, plan["max_file_bytes"])
        ancillary_data = []
        if "seatbelt" in plan:
            _apply_seatbelt(**plan["seatbelt"])
        if "seccomp" in plan:
            call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            if "landlock" in plan:
                _apply_landlock(**plan["landlock"])
            call_libc("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
            if (listener := _apply_seccomp(**plan["seccomp"])) is not None:
                ancillary_data = [
                    (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
                ]
        connection = socket.socket(fileno=channel)
        connection.sendmsg([CONFINED], ancillary_data)
        if connection.recv(1) == START:
            os.execve(plan["command"][0], plan["command"], plan["environment"])
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    os._exit(126)


def _lower_rlimit(resource_id: int, maximum: int) -> None:
    soft, hard = (
        maximum if old < 0 else min(old, maximum) for old in resource.getrlimit(resource_id)
    )
    resource.setrlimit(resource_id, (soft, hard))


def _apply_landlock(
    handled_rights: int, scopes: int, file_rights: int, rules: list[tuple[str, int]]
) -> None:
    attributes = struct.pack("QQQ", handled_rights, 0, scopes)
    ruleset = call_libc("syscall", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        try:
            # A rule on a symlink grants nothing, whereas following it would grant its target.
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        is_directory = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        if rights := rights & handled_rights & (-1 if is_directory else file_rights):
            rule = struct.pack("=Qi", rights, descriptor)
            call_libc("syscall", _LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
        os.close(descriptor)
    call_libc("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _apply_seccomp(syscall_number: int, program: bytes, listener_program: bytes) -> int | None:
    """Install `listener_program` and return its listener; failing that, install `program`."""

    def install_filter(program: bytes, flags: int) -> int:
        instructions = (_CLong * (len(program) // 8)).from_buffer_copy(program)
        header = struct.pack("HP", len(instructions), _ctypes.addressof(instructions))
        return call_libc("syscall", syscall_number, _SECCOMP_SET_MODE_FILTER, flags, header)

    if listener_program:
        for optional_flag in (_SECCOMP_WAIT_KILLABLE_RECV, 0):  # The flag needs Linux 5.19.
            try:
                return install_filter(listener_program, _SECCOMP_NEW_LISTENER | optional_flag)
            except OSError as error:
                # EBUSY: a process has at most one listener, and its container has taken that.
                if error.errno not in (errno.EINVAL, errno.EBUSY):
                    raise
    install_filter(program, 0)
    return None


def _apply_seatbelt(paths: list[tuple[str, str]], rules: list[str], network: bool) -> None:
    from os.path import exists, isdir, islink

    nono = __import__("nono_py")
    capabilities = nono.CapabilitySet()
    for path, access_mode in paths:
        if exists(path) and not islink(path):
            allow = capabilities.allow_path if isdir(path) else capabilities.allow_file
            allow(path, getattr(nono.AccessMode, access_mode))
    for rule in rules:
        capabilities.platform_rule(rule)
    if not network:
        capabilities.block_network()
    nono.apply(capabilities)


def _wait_for_command(child_pid: int, channel: int, wakeup_reader: int) -> int | None:
    """Return the command's exit code as a shell reports it, or None once `channel` is readable."""
    poller = select.poll()
    for descriptor in (channel, wakeup_reader):
        poller.register(descriptor, select.POLLIN)
    while channel not in dict(poller.poll()):
        os.read(wakeup_reader, 4096)
        while (exited := os.waitpid(-1, os.WNOHANG))[0]:
            if exited[0] == child_pid:
                exit_code = os.waitstatus_to_exitcode(exited[1])
                return exit_code if exit_code >= 0 else 128 - exit_code
    return None


def _wait_for_descendants(child_pid: int, channel: int, timeout_seconds: float) -> bool:
    """Return whether all descendants exit before the timeout and before `channel` is readable."""
    deadline = time.monotonic() + timeout_seconds
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    while _has_descendants(child_pid):
        if time.monotonic() >= deadline or poller.poll(_POLL_SECONDS * 1000):
            return False
    return True


def _has_descendants(child_pid: int) -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        # Only Linux reparents orphans to this process. Elsewhere the process group identifies them.
        return not _IS_LINUX and _send_signal(-child_pid, 0)
    return True


def _signal_descendants(child_pid: int, signal_number: int) -> None:
    """Send one signal to the process group of each descendant."""
    for group_id in {child_pid} | _find_process_groups():
        _send_signal(-group_id, signal_number)


def _kill_descendants(child_pid: int) -> None:
    _send_signal(-child_pid, signal.SIGKILL)
    # The kernel empties a PID namespace when its first process exits.
    while _IS_LINUX and os.getpid() != 1 and _has_descendants(child_pid):
        _signal_descendants(child_pid, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def _find_process_groups() -> set[int]:
    """Return the process groups of this process's descendants, or none without `/proc`."""
    children_by_parent: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if _IS_LINUX else []):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                _, parent_pid, group_id = file.read().rpartition(b")")[2].split()[:3]
        except OSError, ValueError:
            continue
        children_by_parent.setdefault(int(parent_pid), []).append((int(name), int(group_id)))
    group_ids, pending_pids = set(), [os.getpid()]
    while pending_pids:
        for pid, child_group_id in children_by_parent.pop(pending_pids.pop(), ()):
            group_ids.add(child_group_id)
            pending_pids.append(pid)
    # `kill` gives the values 0 and -1 other meanings than a process group.
    return group_ids - {0, 1, os.getpgrp()}


def _send_signal(target: int, signal_number: int) -> bool:
    try:
        os.kill(target, signal_number)
    except OSError:
        return False
    return True
