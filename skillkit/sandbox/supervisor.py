"""Handling the system calls that the seccomp filter forwards from a script.

The supervisor is a thread in skillkit's own process. While a call waits, it does one of these:

- It tells a `FileGuard` that a file is about to change, then lets the kernel run the call.
- It performs a metadata change such as `chmod` itself, because Landlock cannot restrict those.
- It opens a file that is newer than the Landlock rules of its directory.
- It passes a call on a Unix socket or on shared memory to an `IpcBroker`.

A script can change a call's arguments after they were read. So the last three, which grant access,
act on a descriptor whose path was verified, and never let the kernel read the arguments again.
"""

import errno
import os
import stat
import struct
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from skillkit.sandbox.ipc import IpcBroker
from skillkit.sandbox.policy import Policy, list_ancestors, open_parent, open_real_path
from skillkit.sandbox.process import ChangeKind, FileChange, FileGuard, SuspendedCall
from skillkit.sandbox.system_call import AT_FDCWD, SystemCall, receive_calls, to_int32

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = 0x100, 0x400
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_PROT_WRITE = 2


def can_supervise() -> bool:
    """Return whether the kernel lets a process read the memory of its descendants."""
    with suppress(FileNotFoundError):
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_bytes()) < 2
    return True


class Supervisor:
    """Answers the calls of one run.

    Below `brokered_directories` it opens files for the script: Landlock has a read rule for each
    entry of a directory that contains a secret, and so none for an entry that the script creates.
    """

    def __init__(
        self,
        policy: Policy,
        guard: FileGuard,
        ipc_broker: IpcBroker,
        brokered_directories: Collection[str],
    ) -> None:
        self._policy, self._guard, self._ipc_broker = policy, guard, ipc_broker
        self._brokered_prefixes = tuple(f"{path.rstrip('/')}/" for path in brokered_directories)
        self._protected_paths = policy.hidden | list_ancestors(policy.hidden)
        self._hidden_file_ids: set[tuple[int, int]] = set()
        for path in policy.hidden if brokered_directories else ():
            with suppress(OSError):
                status = os.stat(path)
                self._hidden_file_ids.add((status.st_dev, status.st_ino))

    def serve_calls(self, listener: int) -> None:
        """Answer calls until every process of the run has exited, then close `listener`."""
        try:
            for call in receive_calls(listener):
                try:
                    self._dispatch_call(call)
                except OSError as error:
                    call.respond(error_number=error.errno or errno.EIO)
                except OverflowError, ValueError, struct.error:
                    call.respond(error_number=errno.EINVAL)
        finally:
            os.close(listener)

    def _dispatch_call(self, call: SystemCall) -> None:
        """Express each call as its most general variant, which takes a directory descriptor."""
        cwd, syscall = AT_FDCWD, call.name
        match syscall, call.arguments:
            case "connect", [descriptor, address, size, *_]:
                self._ipc_broker.connect_socket(call, descriptor, address, size)
            case "listen", [descriptor, backlog, *_]:
                self._ipc_broker.listen_on_socket(call, descriptor, backlog)
            case "bind", [descriptor, address, size, *_]:
                self._ipc_broker.bind_socket(call, descriptor, address, size)
            case "open", [path, flags, mode, *_]:
                self._open_file(call, cwd, path, flags, mode)
            case "openat", [directory, path, flags, mode, *_]:
                self._open_file(call, directory, path, flags, mode)
            case "creat", [path, mode, *_]:
                self._open_file(call, cwd, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
            case "truncate", [path, *_]:
                self._change_file(
                    call, FileChange("modify", call.resolve_path(cwd, path, follow=True))
                )
            case "mmap", [_, _, protection, *_] if not protection & _PROT_WRITE:
                call.resume()
            case ("ftruncate", [descriptor, *_]) | ("mmap", [_, _, _, _, descriptor, _]):
                self._change_file(
                    call, FileChange("modify", call.resolve_path(descriptor, 0, follow=True))
                )
            case "unlink", [path, *_]:
                self._change_file(
                    call, FileChange("remove", call.resolve_path(cwd, path, follow=False))
                )
            case "unlinkat", [directory, path, *_]:
                self._change_file(
                    call, FileChange("remove", call.resolve_path(directory, path, follow=False))
                )
            case "rename", [source, target, *_]:
                self._move_file(call, (cwd, source), (cwd, target), may_replace=True)
            case "renameat" | "renameat2", [source_directory, source, directory, target, flags, _]:
                flags = flags if syscall == "renameat2" else 0
                if flags & _RENAME_EXCHANGE:  # As on a file system without it.
                    raise OSError(errno.EINVAL, "RENAME_EXCHANGE is not supported")
                may_replace = not flags & _RENAME_NOREPLACE
                self._move_file(
                    call, (source_directory, source), (directory, target), may_replace=may_replace
                )
            case "link", [source, target, *_]:
                self._move_file(call, (cwd, source), (cwd, target))
            case "linkat", [source_directory, source, directory, target, flags, _]:
                follow = bool(flags & _AT_SYMLINK_FOLLOW)
                self._move_file(
                    call, (source_directory, source), (directory, target), follow=follow
                )
            case "chmod", [path, mode, *_]:
                self._set_mode(call, cwd, path, mode, 0)
            case "fchmod", [descriptor, mode, *_]:
                self._set_mode(call, descriptor, 0, mode, 0)
            case "fchmodat" | "fchmodat2", [directory, path, mode, flags, *_]:
                self._set_mode(call, directory, path, mode, flags if syscall == "fchmodat2" else 0)
            case "chown" | "lchown", [path, user_id, group_id, *_]:
                flags = _AT_SYMLINK_NOFOLLOW if syscall == "lchown" else 0
                self._set_owner(call, cwd, path, user_id, group_id, flags)
            case "fchown", [descriptor, user_id, group_id, *_]:
                self._set_owner(call, descriptor, 0, user_id, group_id, 0)
            case "fchownat", [directory, path, user_id, group_id, flags, _]:
                self._set_owner(call, directory, path, user_id, group_id, flags)
            case "utimensat", [directory, path, times, flags, *_]:
                self._set_times(call, directory, path, times, flags)

    def _open_file(
        self, call: SystemCall, directory: int, address: int, flags: int, mode: int
    ) -> None:
        if flags & (os.O_PATH | os.O_DIRECTORY):
            return call.resume()
        is_exclusive = flags & (os.O_CREAT | os.O_EXCL) == os.O_CREAT | os.O_EXCL
        follow = not (flags & os.O_NOFOLLOW or is_exclusive)
        path = call.resolve_path(directory, address, follow=follow)
        if self._ipc_broker.is_redirected(path) and not self._policy.can_read(path):
            return self._ipc_broker.open_file(call, path, flags)
        resume = call.resume
        if path.startswith(self._brokered_prefixes) and flags & os.O_ACCMODE != os.O_WRONLY:
            resume = partial(self._broker_file, call, path, flags, mode)
        kind: ChangeKind
        if is_exclusive:
            kind = "append"
        elif flags & os.O_TRUNC:
            # `/dev/stdout` and `/dev/fd/N` reopen an inode, even after its name is replaced.
            reopens_inode = call.read_string(address).startswith((b"/dev/", b"/proc/"))
            kind = "modify" if reopens_inode else "truncate"
        elif flags & os.O_APPEND or not flags & os.O_ACCMODE:
            if not flags & (os.O_ACCMODE | os.O_CREAT):
                return resume()
            kind = "append"
        else:
            kind = "modify"
        change = FileChange(kind, path, may_create=bool(flags & os.O_CREAT))
        return self._change_file(call, change, resume)

    def _move_file(
        self,
        call: SystemCall,
        source: tuple[int, int],
        target: tuple[int, int],
        *,
        may_replace: bool = False,
        follow: bool = False,
    ) -> None:
        """Handle a rename or a link. Each path is a directory descriptor and an address."""
        change = FileChange(
            "remove" if may_replace else "append",
            call.resolve_path(*target, follow=False),
            source=call.resolve_path(*source, follow=follow),
        )
        self._change_file(call, change)

    def _change_file(
        self, call: SystemCall, change: FileChange, resume: Callable[[], None] | None = None
    ) -> None:
        if self._ipc_broker.is_redirected(change.path) and not self._policy.can_read(change.path):
            return self._ipc_broker.change_file(call, change)
        # Under another name, a secret would be readable in the next run.
        if change.source in self._protected_paths or change.path in self._policy.hidden:
            raise OSError(errno.EACCES, "the file is secret")
        return self._guard.guard_change(
            change, SuspendedCall(resume or call.resume, call.wait_for_next)
        )

    def _broker_file(self, call: SystemCall, path: str, flags: int, mode: int) -> None:
        """Open a regular file that the policy allows. Leave every other case to the kernel."""
        if self._policy.can_read(path) and self._policy.can_write(path):
            with suppress(OSError), open_parent(path) as stable_path:
                creation_flags = flags & ~os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
                mode &= 0o777 & ~call.read_umask() if flags & os.O_CREAT else 0
                descriptor = os.open(stable_path, creation_flags, mode)
                try:
                    status = os.fstat(descriptor)
                    if (
                        stat.S_ISREG(status.st_mode)
                        and status.st_uid == os.geteuid()
                        and (status.st_dev, status.st_ino) not in self._hidden_file_ids
                    ):
                        if flags & os.O_TRUNC:
                            os.ftruncate(descriptor, 0)
                        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
                        call.return_descriptor(descriptor, flags)
                finally:
                    os.close(descriptor)
        call.resume()

    def _set_mode(
        self, call: SystemCall, directory: int, address: int, mode: int, flags: int
    ) -> None:
        with self._open_for_metadata_change(call, directory, address, flags) as target:
            os.chmod(target, stat.S_IMODE(mode & 0xFFFF))

    def _set_owner(
        self,
        call: SystemCall,
        directory: int,
        address: int,
        user_id: int,
        group_id: int,
        flags: int,
    ) -> None:
        user_id, group_id = to_int32(user_id), to_int32(group_id)
        with self._open_for_metadata_change(call, directory, address, flags) as target:
            # skillkit may run as root, and the script has none of root's capabilities.
            if user_id not in (-1, os.geteuid()) or group_id not in (
                -1,
                os.getegid(),
                *os.getgroups(),
            ):
                raise OSError(errno.EPERM, "the owner is another user")
            os.chown(target, user_id, group_id)

    def _set_times(
        self, call: SystemCall, directory: int, address: int, times_address: int, flags: int
    ) -> None:
        with self._open_for_metadata_change(call, directory, address, flags) as target:
            fields = (0, _UTIME_NOW) * 2
            if times_address:
                fields = struct.unpack("4q", call.read_memory(times_address, 32))
            status = os.stat(target)
            access_time = _to_nanoseconds(fields[0], fields[1], status.st_atime_ns)
            modification_time = _to_nanoseconds(fields[2], fields[3], status.st_mtime_ns)
            os.utime(target, ns=(access_time, modification_time))

    @contextmanager
    def _open_for_metadata_change(
        self, call: SystemCall, directory: int, address: int, flags: int
    ) -> Iterator[str]:
        """Yield a path that cannot be redirected from the call's file; then report success."""
        path = call.resolve_path(directory, address, follow=not flags & _AT_SYMLINK_NOFOLLOW)
        if not (self._policy.can_read(path) and self._policy.can_write(path)):
            raise OSError(errno.EACCES if os.path.lexists(path) else errno.ENOENT, path)
        # An open file may have no name, and then its path ends with " (deleted)".
        opened_file = open_real_path(
            path, f"/proc/{call.pid}/fd/{to_int32(directory)}" if not address else None
        )
        with opened_file as descriptor:
            if os.fstat(descriptor).st_uid != os.geteuid():
                raise OSError(errno.EPERM, "the owner is another user")
            yield f"/proc/self/fd/{descriptor}"
        call.respond()


def _to_nanoseconds(seconds: int, nanoseconds: int, current_value: int) -> int:
    if nanoseconds == _UTIME_OMIT:
        return current_value
    return time.time_ns() if nanoseconds == _UTIME_NOW else seconds * 10**9 + nanoseconds
