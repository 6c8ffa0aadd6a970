"""The sandbox backends. Each translates the policy into a command and a plan for the launcher."""

import json
import os
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, override

from skillkit.errors import InputError, SkillkitError
from skillkit.sandbox.ipc import SHARED_MEMORY_PATH, TMP_PATH, IpcBroker
from skillkit.sandbox.launcher import get_landlock_abi
from skillkit.sandbox.policy import Policy, is_within, subtract_paths
from skillkit.sandbox.process import (
    LAUNCHER_DIRECTORY,
    Backend,
    FileGuard,
    build_launcher_command,
    find_program,
)
from skillkit.sandbox.seccomp import SIGNAL_ABI, build_filter, get_syscall_numbers
from skillkit.sandbox.supervisor import Supervisor, can_supervise

# Landlock's file system rights are bits. These ABI versions increased their number.
_RIGHT_COUNTS_BY_ABI = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIRECTORY = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _DEVICE_IOCTL = 1 << 14, 1 << 15
_READ = _EXECUTE | _READ_FILE | _READ_DIRECTORY
# Bit 16, connecting to a socket, is never granted, so a script reaches only its own sockets.
_WRITE = (1 << 16) - 1 & ~_READ & ~_MAKE_DEVICES
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL
_SCOPE_SOCKETS_AND_SIGNALS = 0b11
_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
# The rest of /proc would show other processes' command lines.
_PROC_PATHS = [f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "version", "self/.")]


def select_backends(policy: Policy, temp_directory: Path) -> list[Backend]:
    """Return the backends to try, strongest first.

    `SKILLKIT_SANDBOX` selects one, and may cap the Landlock ABI version after a colon.
    Raises `InputError` if its value is invalid.
    """
    value = os.environ.get("SKILLKIT_SANDBOX", "")
    match = re.fullmatch(r"(bubblewrap|landlock|seatbelt|)(?::([0-9]{1,3}))?", value)
    if not match:
        raise InputError(
            f"SKILLKIT_SANDBOX is {value!r}",
            "Set it to bubblewrap, landlock or seatbelt, or unset it.",
        )
    name, abi = match[1], min(get_landlock_abi(), int(match[2] or 999))
    if name == "seatbelt" or sys.platform == "darwin":
        return [Seatbelt(policy)]
    backends = [Bubblewrap(policy, abi, temp_directory), Landlock(policy, abi, temp_directory)]
    return [backend for backend in backends if name in ("", backend.name)]


class _LinuxBackend(Backend):
    has_namespaces = False

    def __init__(self, policy: Policy, abi: int, temp_directory: Path) -> None:
        self._policy, self._abi, self._temp_directory = policy, abi, temp_directory
        self._brokered_directories: list[str] = []
        # These are on disk, where they count toward the disk limit, and not in memory.
        self._private_directories = {
            path: temp_directory / os.path.basename(path)
            for path in (TMP_PATH, SHARED_MEMORY_PATH)
            if not policy.can_read(path)
        }
        for directory in self._private_directories.values():
            directory.mkdir(exist_ok=True)

    @override
    def supervise_calls(self, listener: int, guard: FileGuard) -> None:
        ipc_broker = IpcBroker(self._temp_directory, self._private_directories, self.has_namespaces)
        supervisor = Supervisor(self._policy, guard, ipc_broker, self._brokered_directories)
        supervisor.serve_calls(listener)

    def _build_seccomp_plan(self, launcher_pid: int | None) -> dict[str, Any]:
        abi, network = self._abi, self._policy.network
        listener_program = can_supervise() and build_filter(
            abi=abi,
            network=network,
            launcher_pid=launcher_pid,
            is_supervised=True,
            supervises_reads=bool(self._brokered_directories),
        )
        program = build_filter(abi=abi, network=network, launcher_pid=launcher_pid)
        return _build_seccomp_plan(program, listener_program or b"")

    def _build_landlock_plan(self, rules: Iterable[tuple[str, int]]) -> dict[str, Any]:
        right_count = max(n for abi, n in _RIGHT_COUNTS_BY_ABI.items() if abi <= self._abi)
        return {
            "handled_rights": (1 << right_count) - 1,
            "scopes": _SCOPE_SOCKETS_AND_SIGNALS if self._abi >= SIGNAL_ABI else 0,
            "file_rights": _FILE_RIGHTS,
            "rules": list(rules),
        }


class Landlock(_LinuxBackend):
    """Landlock and seccomp, which need neither a package nor a user namespace."""

    name = "landlock"

    @override
    def build_command(self) -> list[str]:
        if not self._abi:
            raise SkillkitError("the kernel lacks Landlock, or has it disabled")
        return build_launcher_command()

    @override
    def build_plan(self, launcher_pid: int) -> dict[str, Any]:
        policy = self._policy
        readable_paths, split_directories = subtract_paths(policy.read, policy.hidden)
        writable_paths, _ = subtract_paths(policy.write, policy.read_only)
        self._brokered_directories = list(filter(policy.can_write, split_directories))
        # A right applies to all descendants, so listing is not granted above the home directory.
        home = os.path.realpath(Path.home())
        if not policy.can_read(home):
            split_directories = [path for path in split_directories if not is_within(home, path)]
        rules = [(path, _READ) for path in readable_paths + _PROC_PATHS]
        rules += [(path, _READ_DIRECTORY) for path in split_directories]
        rules += [(path, _WRITE) for path in writable_paths]
        rules += [(path, _READ_FILE | _WRITE_FILE) for path in _DEVICES]
        return {
            "landlock": self._build_landlock_plan(rules),
            "seccomp": self._build_seccomp_plan(launcher_pid),
        }


class Bubblewrap(_LinuxBackend):
    """Namespaces through the system's `bwrap`, with Landlock and seccomp inside them."""

    name = "bubblewrap"
    has_namespaces = True

    @override
    def build_command(self) -> list[str]:
        if not (program := find_program("bwrap", self._policy.workspace)):
            raise SkillkitError("bwrap is not installed")
        command = [program, "--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
        if self._policy.network:
            command.append("--share-net")
        mounts = self._list_mounts()
        for path in sorted(mounts):  # A parent sorts before its children.
            command += [*mounts[path], path]
        # If left writable, these would accept a script's files and discard them without an error.
        for path in sorted(mounts):
            if mounts[path] in (["--tmpfs"], ["--dev"]):
                command += ["--remount-ro", path]
        if "/" not in mounts:
            command += ["--remount-ro", "/"]
        return [*command, "--chdir", self._policy.workspace, "--", *build_launcher_command()]

    @override
    def build_plan(self, launcher_pid: int) -> dict[str, Any]:
        plan = {"seccomp": self._build_seccomp_plan(None)}
        if self._abi > 1:  # Version 1 would forbid every rename between directories.
            # A read-only mount still lets a script use the sockets and named pipes in it.
            writable_paths = (*self._policy.write, *self._private_directories, "/dev")
            rules = [("/", _READ), *((path, _WRITE) for path in writable_paths)]
            plan["landlock"] = self._build_landlock_plan(rules)
        return plan

    def _list_mounts(self) -> dict[str, list[str]]:
        """Return the `bwrap` option for each mount point."""
        policy = self._policy
        mounts = {"/dev": ["--dev"], "/proc": ["--proc"]}
        for path, source in self._private_directories.items():
            mounts[path] = ["--bind", str(source)]
        for path in (*policy.read, os.path.realpath(LAUNCHER_DIRECTORY)):
            if not policy.can_read(os.path.dirname(path)) or path in policy.write or path == "/":
                mounts[path] = ["--bind" if policy.can_write(path) else "--ro-bind", path]
        for path in (*policy.read_only, *self._list_git_directories()):
            if policy.can_write(os.path.dirname(path)):
                # A mount point cannot be renamed, so mounting the parents keeps `path` in place.
                for parent in filter(policy.can_write, map(str, Path(path).parents)):
                    mounts[parent] = ["--bind", parent]
                mounts[path] = ["--ro-bind", path]
        for path in policy.hidden:
            if policy.can_read(os.path.dirname(path)):
                substitute = policy.substitutes.get(path, "/dev/null")
                mounts[path] = ["--tmpfs"] if os.path.isdir(path) else ["--ro-bind", substitute]
        for path, target in policy.symlinks.items():
            if not policy.can_read(path):
                mounts[path] = ["--symlink", target]
        if TMP_PATH in self._private_directories:
            for path in [path for path in mounts if path.startswith("/tmp/")]:
                mounts.setdefault("/".join(path.split("/")[:3]), ["--tmpfs"])
        return mounts

    def _list_git_directories(self) -> list[str]:
        """Git's hooks later run unconfined, so writing to `.git` takes a grant of its own."""
        paths = {os.path.join(path, ".git") for path in self._policy.write} - self._policy.write
        return [path for path in paths if os.path.exists(path) and not os.path.islink(path)]


class Seatbelt(Backend):
    """The macOS sandbox, through nono. On Linux nono uses Landlock, which lets this be tested."""

    name = "seatbelt"
    remedy = "reinstall skillkit on Python 3.14, for which nono-py has wheels"

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @override
    def build_command(self) -> list[str]:
        if not find_spec("nono_py"):
            raise SkillkitError("nono-py is not installed")
        return build_launcher_command(site_packages=True)

    @override
    def build_plan(self, launcher_pid: int) -> dict[str, Any]:
        policy = self._policy
        readable_paths, split_directories = subtract_paths(policy.read, policy.hidden)
        writable_paths, _ = subtract_paths(policy.write, policy.read_only)
        paths = [(path, "READ") for path in readable_paths]
        paths += [(path, "WRITE") for path in writable_paths]
        paths += [(path, "READ_WRITE") for path in _DEVICES]
        quoted_paths = (json.dumps(path, ensure_ascii=False) for path in split_directories)
        rules = [f"(allow file-read* (literal {path}))" for path in quoted_paths]
        rules.append('(allow file-read-data file-write-data (subpath "/dev/fd"))')
        rules.append("(allow file-read-metadata)")
        plan = {"seatbelt": {"paths": paths, "rules": rules, "network": policy.network}}
        if sys.platform == "linux":
            program = build_filter(abi=1, network=policy.network, launcher_pid=launcher_pid)
            plan["seccomp"] = _build_seccomp_plan(program, b"")
        return plan


def _build_seccomp_plan(program: bytes, listener_program: bytes) -> dict[str, Any]:
    return {
        "syscall_number": get_syscall_numbers()["seccomp"],
        "program": program,
        "listener_program": listener_program,
    }
