"""Letting the processes of one run communicate with each other, and with no other program.

Python's `multiprocessing` and LibreOffice need Unix sockets, which Landlock cannot restrict before
ABI version 9. They also create files in `/dev/shm` and `/tmp`, which all programs share unless
there is a mount namespace. So the supervisor performs these calls, in the run's temp directory.
"""

import errno
import os
import socket
import stat
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from skillkit.sandbox.launcher import call_libc
from skillkit.sandbox.policy import is_within, open_parent, open_real_path
from skillkit.sandbox.process import FileChange
from skillkit.sandbox.system_call import SystemCall, to_int32

SHARED_MEMORY_PATH, TMP_PATH = "/dev/shm", "/tmp"
# `struct sockaddr_un` has these two fields.
_FAMILY_FIELD, _PATH_FIELD_BYTES = struct.pack("H", socket.AF_UNIX), 108


@dataclass(frozen=True)
class IpcBroker:
    """Performs one run's calls on Unix sockets and shared memory.

    `private_directories` maps `TMP_PATH` and `SHARED_MEMORY_PATH` to their replacements in
    `temp_directory`. Unless those `are_mounted`, the script reaches them only through the broker.
    """

    temp_directory: Path
    private_directories: Mapping[str, Path]
    are_mounted: bool

    def bind_socket(self, call: SystemCall, number: int, address: int, size: int) -> None:
        """Bind the caller's socket `number` privately if the path at `address` is in `/tmp`."""
        path = _read_socket_path(call, address, size)
        if os.path.dirname(path) != TMP_PATH or TMP_PATH not in self.private_directories:
            return call.resume()
        with open_parent(self._get_private_path(path)) as private_path:
            _call_with_address(call, number, private_path)
        return call.respond()

    def connect_socket(self, call: SystemCall, number: int, address: int, size: int) -> None:
        """Connect the caller's socket `number`, if the path at `address` is a private socket."""
        path = _read_socket_path(call, address, size)
        with open_real_path(self._get_private_path(path)) as target:
            if not stat.S_ISSOCK(os.fstat(target).st_mode):
                raise OSError(errno.ECONNREFUSED, "the file is not a socket")
            _call_with_address(call, number, f"/proc/self/fd/{target}")
        call.respond()

    def listen_on_socket(self, call: SystemCall, number: int, backlog: int) -> None:
        """Listen on the caller's socket `number`, unless its name is abstract.

        An abstract name is not a file, so a script could take one that another program expects.
        """
        import ctypes

        # A `socket` object could change the blocking mode, which the script's descriptor shares.
        name = ctypes.create_string_buffer(len(_FAMILY_FIELD) + _PATH_FIELD_BYTES)
        size = ctypes.c_int(len(name))
        with call.copy_descriptor(number) as descriptor:
            call_libc("getsockname", descriptor, ctypes.addressof(name), ctypes.addressof(size))
            if not name.raw[len(_FAMILY_FIELD)]:
                raise OSError(errno.EPERM, "the socket has no path")
            call_libc("listen", descriptor, to_int32(backlog))
        call.respond()

    def is_redirected(self, path: str) -> bool:
        """Return whether the real path `path` denotes shared memory or a socket of this broker."""
        directory = os.path.dirname(path)
        if self.are_mounted or directory not in self.private_directories:
            return False
        return directory == SHARED_MEMORY_PATH or os.path.exists(self._get_private_path(path))

    def open_file(self, call: SystemCall, path: str, flags: int) -> None:
        """Answer `call` with a descriptor of the private file for the redirected `path`."""
        allowed_flags = flags & (os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC)
        with open_parent(self._get_private_path(path)) as private_path:
            descriptor = os.open(private_path, allowed_flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            call.return_descriptor(descriptor, flags)
        finally:
            os.close(descriptor)

    def change_file(self, call: SystemCall, change: FileChange) -> None:
        """Unlink a redirected path, or link it as `sem_open` does."""
        with open_parent(self._get_private_path(change.path)) as private_path:
            if call.name.startswith("unlink"):
                os.unlink(private_path)
            elif call.name.startswith("link") and self.is_redirected(change.source):
                with open_parent(self._get_private_path(change.source)) as source_path:
                    os.link(source_path, private_path, follow_symlinks=False)
            else:
                raise OSError(errno.EACCES, f"{call.name} is not supported for {change.path}")
        call.respond()

    def _get_private_path(self, path: str) -> str:
        if is_within(path, str(self.temp_directory)):
            return path
        for directory, private_directory in self.private_directories.items():
            if is_within(path, directory):
                return f"{private_directory}{path.removeprefix(directory)}"
        raise OSError(errno.EPERM, "the path is outside the run's temp directory")


def _read_socket_path(call: SystemCall, address: int, size: int) -> str:
    """Return the absolute path in a `struct sockaddr_un`, or "" for an abstract name."""
    path_size = min(to_int32(size) - len(_FAMILY_FIELD), _PATH_FIELD_BYTES)
    path = os.fsdecode(call.read_string(address + len(_FAMILY_FIELD), path_size))
    return path and os.path.abspath(os.path.join(os.readlink(f"/proc/{call.pid}/cwd"), path))


def _call_with_address(call: SystemCall, number: int, path: str) -> None:
    """Perform `call`, a `bind` or a `connect`, on the caller's socket `number` with `path`."""
    address = _FAMILY_FIELD + os.fsencode(path)
    with call.copy_descriptor(number) as descriptor:
        call_libc(call.name, descriptor, address, len(address))
