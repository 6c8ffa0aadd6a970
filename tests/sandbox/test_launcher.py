"""The launcher uses private C modules of Python, which must behave as the public ones do."""

import ctypes
import errno
import os
import signal
import socket
import stat
import struct
import subprocess
import sys

import pytest

from skillkit.sandbox import launcher


def test_call_libc_agrees_with_ctypes():
    libc = ctypes.CDLL(None)
    assert launcher.call_libc("getpid") == libc.getpid() == os.getpid()
    assert launcher.call_libc("strlen", b"four") == libc.strlen(b"four") == 4
    with pytest.raises(OSError, match="close") as error_info:
        launcher.call_libc("close", -1)
    assert error_info.value.errno == errno.EBADF


def test_private_modules_back_the_public_ones():
    assert launcher.struct.pack is struct.pack
    assert launcher.stat.S_ISDIR is stat.S_ISDIR
    assert issubclass(socket.socket, launcher.socket.socket)
    assert launcher.signal.valid_signals() == signal.valid_signals()


def test_launcher_imports_no_slow_module():
    code = "import sys, launcher; print(*sys.modules)"
    command = [sys.executable, "-S", "-E", "-c", code]
    modules = subprocess.check_output(command, cwd=os.path.dirname(launcher.__file__), text=True)
    assert not {"ctypes", "os", "enum", "typing"}.intersection(modules.split())
