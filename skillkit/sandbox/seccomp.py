"""The system call filter: it blocks the network, closes the gaps in the kernel's Landlock, and
forwards the calls that change files or use Unix sockets to the supervisor."""

import errno
import os
import socket
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from skillkit.errors import SkillkitError

# The Landlock ABI versions that add control of each operation.
UNIX_SOCKET_ABI, SIGNAL_ABI, TRUNCATE_ABI = 9, 6, 3

# Each pair is for x86-64, then ARM64.
_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCHES = (0xC000003E, 0xC00000B7)
_SYSCALL_NUMBERS = {
    "add_key": (248, 217),
    "bind": (49, 200),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "creat": (85, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fcntl": (72, 25),
    "file_setattr": (469, 469),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "ftruncate": (77, 46),
    "futimesat": (261, None),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "lchown": (94, None),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "mmap": (9, 222),
    "mq_open": (240, 180),
    "msgctl": (71, 187),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "pidfd_send_signal": (424, 424),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "seccomp": (317, 277),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_CONTENT_SYSCALLS = (
    *("creat", "truncate", "ftruncate", "unlink", "unlinkat"),
    *("rename", "renameat", "renameat2", "link", "linkat"),
)
_METADATA_SYSCALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2"),
    *("chown", "lchown", "fchown", "fchownat", "utimensat"),
)
_XATTR_SYSCALLS = (
    *("setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
    *("removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
)
_BPF_LOAD, _BPF_AND, _BPF_JUMP, _BPF_JEQ, _BPF_JGE, _BPF_RET = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
_RET_ALLOW, _RET_NOTIFY, _RET_ERRNO, _RET_KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16  # In `struct seccomp_data`.
_UINT32_MASK, _SOCKET_TYPE_MASK, _X32_SYSCALL_BIT = 0xFFFFFFFF, 0xF, 0x40000000
_F_SETSIG, _PR_SET_DUMPABLE = 10, 4
_MAP_SHARED, _MAP_ANONYMOUS = 0x01, 0x20
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x40086602, 0x401C5820

type _Instruction = tuple[int, int, int, int]  # Opcode, jump if true, jump if false, operand.


@dataclass(frozen=True)
class _Rule:
    """Apply `action` to a call: always, or `when` or `unless` its masked argument has a value."""

    syscall: str
    argument_index: int = 0
    when: tuple[int, ...] = ()
    unless: tuple[int, ...] = ()
    mask: int = _UINT32_MASK
    action: int = _RET_ERRNO | errno.EPERM


def get_syscall_numbers() -> dict[str, int]:
    """Return this processor's system call numbers. Raises `SkillkitError` if it is unsupported."""
    column = _get_machine_index()
    numbers = ((name, row[column]) for name, row in _SYSCALL_NUMBERS.items())
    return {name: number for name, number in numbers if number is not None}


def build_filter(
    *,
    abi: int,
    network: bool,
    launcher_pid: int | None,
    is_supervised: bool = False,
    supervises_reads: bool = False,
) -> bytes:
    """Return the BPF program for a kernel whose Landlock ABI version is `abi`.

    `launcher_pid` is None when namespaces isolate the script. With `is_supervised`, calls that
    change files go to the supervisor; with `supervises_reads`, so does every `open`.
    Raises `SkillkitError` on an unsupported processor.
    """
    has_namespaces = launcher_pid is None
    rules = _build_socket_rules(abi, network, has_namespaces, is_supervised)
    # io_uring bypasses this filter, and the others access the user's kernel keyrings.
    rules += _fail_calls(["io_uring_setup", "add_key", "keyctl", "request_key"], errno.ENOSYS)
    if launcher_pid is not None:
        rules += _build_shared_namespace_rules(abi, launcher_pid)
        rules += _build_metadata_rules(is_supervised)
    if is_supervised:
        rules += _build_content_rules(supervises_reads)
    program: list[_Instruction] = [
        (_BPF_LOAD, 0, 0, _ARCH_OFFSET),
        (_BPF_JEQ, 1, 0, _AUDIT_ARCHES[_get_machine_index()]),
        (_BPF_RET, 0, 0, _RET_KILL),
        (_BPF_LOAD, 0, 0, _NUMBER_OFFSET),
        (_BPF_JGE, 0, 1, _X32_SYSCALL_BIT),
        (_BPF_RET, 0, 0, _RET_ERRNO | errno.ENOSYS),
    ]
    syscall_numbers = get_syscall_numbers()
    for rule in rules:
        if rule.syscall in syscall_numbers:
            body = _compile_rule(rule)
            program += [(_BPF_JEQ, 0, len(body), syscall_numbers[rule.syscall]), *body]
    program.append((_BPF_RET, 0, 0, _RET_ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _get_machine_index() -> int:
    machine = os.uname().machine
    if machine not in _MACHINES or struct.calcsize("P") != 8:
        raise SkillkitError(f"skillkit has no system call filter for this processor ({machine})")
    return _MACHINES.index(machine)


def _fail_calls(syscalls: Iterable[str], error_number: int) -> list[_Rule]:
    return [_Rule(syscall, action=_RET_ERRNO | error_number) for syscall in syscalls]


def _build_socket_rules(
    abi: int, network: bool, has_namespaces: bool, is_supervised: bool
) -> list[_Rule]:
    families = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ()
    needs_private_tmp = is_supervised and not has_namespaces and not network
    rules = [_Rule("bind", action=_RET_NOTIFY)] if needs_private_tmp else []
    if abi >= UNIX_SOCKET_ABI:
        return [*rules, _Rule("socket", unless=(*families, socket.AF_UNIX))]
    # asyncio needs a socket pair, but one end of a datagram pair can send to any socket's path.
    connected_types = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    rules.append(_Rule("socketpair", 1, unless=connected_types, mask=_SOCKET_TYPE_MASK))
    if network or not (has_namespaces or is_supervised):
        return [*rules, _Rule("socket", unless=families)]
    return [
        *rules,
        _Rule("socket", 1, unless=connected_types, mask=_SOCKET_TYPE_MASK),
        _Rule("socket", unless=(socket.AF_UNIX,)),
        *([] if has_namespaces else [_Rule("listen", action=_RET_NOTIFY)]),
        # LibreOffice starts if it can listen, even when it cannot connect.
        _Rule("connect", action=_RET_NOTIFY) if is_supervised else _Rule("connect"),
    ]


def _build_shared_namespace_rules(abi: int, launcher_pid: int) -> list[_Rule]:
    # Other processes' shared memory and message queues have no path for Landlock to check.
    ipc_syscalls = ("shmat", "shmctl", "msgsnd", "msgrcv", "msgctl", "mq_open")
    rules = [_Rule("prlimit64", unless=(0,)), *_fail_calls(ipc_syscalls, errno.EPERM)]
    if abi < SIGNAL_ABI:
        # A script that killed or stopped the launcher would outlive its timeout.
        for syscall in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):
            rules.append(_Rule(syscall, when=(launcher_pid, -launcher_pid, -1)))
        rules += _fail_calls(["pidfd_send_signal"], errno.ENOSYS)
        rules.append(_Rule("fcntl", 1, when=(_F_SETSIG,)))
    if abi < TRUNCATE_ABI:
        # These truncate a file without opening it for writing.
        mask, action = os.O_TRUNC | os.O_ACCMODE, _RET_ERRNO | errno.EACCES
        rules += [
            _Rule("truncate", action=action),
            _Rule("open", 1, when=(os.O_TRUNC, mask), mask=mask, action=action),
            _Rule("openat", 2, when=(os.O_TRUNC, mask), mask=mask, action=action),
            *_fail_calls(["openat2"], errno.ENOSYS),
        ]
    return rules


def _build_metadata_rules(is_supervised: bool) -> list[_Rule]:
    """Landlock does not control a file's mode, owner, times or attributes."""
    # Without a supervisor the calls succeed with no effect, so that copying and unpacking work.
    action = _RET_NOTIFY if is_supervised else _RET_ERRNO
    return [
        *(_Rule(syscall, action=action) for syscall in _METADATA_SYSCALLS),
        # An access control list is an extended attribute that sets the mode.
        *_fail_calls([*_XATTR_SYSCALLS, "file_setattr"], errno.EOPNOTSUPP),
        # C libraries implement these with `utimensat`.
        *_fail_calls(["utime", "utimes", "futimesat"], errno.ENOSYS),
        _Rule("ioctl", 1, when=(_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR)),
    ]


def _build_content_rules(supervises_reads: bool) -> list[_Rule]:
    write_flags = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
    exempt_flags = () if supervises_reads else (os.O_RDONLY,)
    return [
        _Rule("open", 1, unless=exempt_flags, mask=write_flags, action=_RET_NOTIFY),
        _Rule("openat", 2, unless=exempt_flags, mask=write_flags, action=_RET_NOTIFY),
        *(_Rule(syscall, action=_RET_NOTIFY) for syscall in _CONTENT_SYSCALLS),
        # A shared mapping overwrites a file even through a descriptor that was opened to append.
        _Rule(
            "mmap", 3, when=(_MAP_SHARED,), mask=_MAP_SHARED | _MAP_ANONYMOUS, action=_RET_NOTIFY
        ),
        # Its flags are in memory, which a filter cannot read. Callers fall back to `openat`.
        *_fail_calls(["openat2"], errno.ENOSYS),
        # The supervisor cannot read the arguments of a process that is not dumpable.
        _Rule("prctl", when=(_PR_SET_DUMPABLE,), action=_RET_ERRNO),
    ]


def _compile_rule(rule: _Rule) -> list[_Instruction]:
    """Return instructions that apply `rule.action`, or reload the call's number and continue."""
    apply_action = (_BPF_RET, 0, 0, rule.action)
    values = rule.when or rule.unless
    if not values:
        return [apply_action]
    return [
        (_BPF_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * rule.argument_index),
        (_BPF_AND, 0, 0, rule.mask),
        *(
            (_BPF_JEQ, len(values) - index, 0, value & _UINT32_MASK)
            for index, value in enumerate(values)
        ),
        *([(_BPF_JUMP, 0, 0, 1), apply_action] if rule.when else [apply_action]),
        (_BPF_LOAD, 0, 0, _NUMBER_OFFSET),
    ]
