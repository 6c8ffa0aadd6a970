"""Receiving a script's system calls from a seccomp listener, reading them and responding."""

import errno
import fcntl
import os
import select
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from skillkit.sandbox.launcher import call_libc
from skillkit.sandbox.policy import MAX_PATH_BYTES, MAX_SYMLINKS, is_within
from skillkit.sandbox.seccomp import get_syscall_numbers

AT_FDCWD = -100

_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_CHECK_ID = 0xC0502100, 0xC0182101, 0x40082102
_IOCTL_ADD_DESCRIPTOR, _IOCTL_SET_FLAGS = 0x40182103, 0x40082104
_FLAG_CONTINUE = _FLAG_SYNCHRONOUS_WAKEUP = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # `struct seccomp_notif`
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # Portable builds of Python lack `os.pidfd_open`.


@dataclass
class SystemCall:
    """A system call that waits for a response."""

    listener: int
    id: int
    pid: int
    name: str
    arguments: list[int]
    is_answered: bool = False

    def respond(self, *, result: int = 0, error_number: int = 0, flags: int = 0) -> None:
        """Complete the call with `result` or `error_number`, unless it is already answered."""
        if not self.is_answered:
            self.is_answered = True
            response = struct.pack("QqiI", self.id, result, -error_number, flags)
            with suppress(FileNotFoundError):  # A signal interrupted the call.
                fcntl.ioctl(self.listener, _IOCTL_SEND, response)

    def resume(self) -> None:
        """Let the kernel run the call, subject to the sandbox."""
        self.respond(flags=_FLAG_CONTINUE)

    def wait_for_next(self, timeout_seconds: float) -> bool:
        """Return whether another call arrives, or the run ends, within `timeout_seconds`."""
        poller = select.poll()
        poller.register(self.listener, select.POLLIN)
        return bool(poller.poll(timeout_seconds * 1000))

    def return_descriptor(self, descriptor: int, flags: int) -> None:
        """Complete the call with a copy of `descriptor`. `flags` may contain `O_CLOEXEC`."""
        request = bytearray(struct.pack("QIIII", self.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        self.respond(result=fcntl.ioctl(self.listener, _IOCTL_ADD_DESCRIPTOR, request))

    def read_memory(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes at `address` in the caller's memory. Raises `OSError`."""
        descriptor = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            self._check_caller()
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)

    def read_string(self, address: int, max_size: int = MAX_PATH_BYTES) -> bytes:
        """Return the NUL-terminated string at `address`, which is empty for a null pointer."""
        return self.read_memory(address, max_size).partition(b"\0")[0] if address else b""

    def read_umask(self) -> int:
        """Return the caller's umask."""
        return int(self._read_status_field(b"Umask"), 8)

    @contextmanager
    def copy_descriptor(self, number: int) -> Iterator[int]:
        """Yield a duplicate of the caller's file descriptor `number`."""
        process_id = int(self._read_status_field(b"Tgid"))
        process_descriptor = call_libc("syscall", _PIDFD_OPEN, process_id, 0)
        try:
            self._check_caller()
            descriptor = call_libc("syscall", _PIDFD_GETFD, process_descriptor, to_int32(number), 0)
        finally:
            os.close(process_descriptor)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def resolve_path(self, directory_descriptor: int, address: int, *, follow: bool) -> str:
        """Return the real path, as the caller sees it, of the string at `address`.

        A null or empty string denotes `directory_descriptor` itself. `follow` applies to a symlink
        in the last component.
        """
        path = os.fsdecode(self.read_string(address))
        real_path = ""
        if not path.startswith("/"):
            number = to_int32(directory_descriptor)
            link = "cwd" if number == AT_FDCWD else f"fd/{number}"
            real_path = os.readlink(f"/proc/{self.pid}/{link}").removesuffix("/")
        pending_names, symlink_count = path.split("/")[::-1], 0
        while pending_names:
            name = pending_names.pop()
            if name == "..":
                real_path = real_path.rpartition("/")[0]
            elif name not in ("", "."):
                child_path = f"{real_path}/{name}"
                target = self._read_symlink(child_path) if follow or pending_names else None
                if target is None:
                    real_path = child_path
                    continue
                if (symlink_count := symlink_count + 1) > MAX_SYMLINKS:
                    raise OSError(errno.ELOOP, "too many symlinks")
                real_path = "" if target.startswith("/") else real_path
                pending_names += reversed(target.split("/"))
        return real_path or "/"

    def _check_caller(self) -> None:
        """Raise `OSError` if the caller has exited, so that `pid` may name another process."""
        fcntl.ioctl(self.listener, _IOCTL_CHECK_ID, struct.pack("Q", self.id))

    def _read_status_field(self, name: bytes) -> bytes:
        status = Path(f"/proc/{self.pid}/status").read_bytes()
        return status.partition(b"\n%s:" % name)[2].split()[0]

    def _read_symlink(self, path: str) -> str | None:
        try:
            if is_within(path, "/proc/self"):
                return os.readlink(f"/proc/{self.pid}{path.removeprefix('/proc/self')}")
            return os.readlink(f"/proc/{self.pid}/root{path}")
        except OSError:
            return None


def receive_calls(listener: int) -> Iterator[SystemCall]:
    """Yield the calls on `listener` until every process of the run has exited."""
    syscall_names = {number: name for name, number in get_syscall_numbers().items()}
    with suppress(OSError):  # It halves the latency of a call, and needs Linux 6.6.
        fcntl.ioctl(listener, _IOCTL_SET_FLAGS, _FLAG_SYNCHRONOUS_WAKEUP)
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(listener, _IOCTL_RECEIVE, notification)
        except FileNotFoundError, InterruptedError:
            continue
        call_id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        yield SystemCall(listener, call_id, pid, syscall_names[number], arguments)


def to_int32(register: int) -> int:
    """Return the C `int` in the low half of the 64-bit value `register`."""
    return (register + (1 << 31)) % (1 << 32) - (1 << 31)
