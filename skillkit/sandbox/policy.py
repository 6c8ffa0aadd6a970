"""The one policy that every backend translates: what a script may read, write and connect to."""

import errno
import os
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from skillkit.config import (
    get_grants_path,
    get_state_directory,
    get_token_path,
    get_user_config_path,
)
from skillkit.errors import InputError
from skillkit.filesystem import read_bytes
from skillkit.sandbox.secret_scan import find_secret_paths
from skillkit.secret_files import SECRET_DIRECTORY_NAMES, may_be_secret_file

MAX_SYMLINKS, MAX_PATH_BYTES = 40, 4_096  # Linux's limits for one path.

_SYSTEM_PATHS = [
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt/homebrew", "/nix/store"),
    *("/var/cache/fontconfig", "/var/lib/libreoffice", "/var/spool/libreoffice"),
    "/sys/devices/system/cpu",
]
if sys.platform == "darwin":
    _SYSTEM_PATHS += ["/System/Library", "/System/Volumes/Preboot", "/Library/Developer"]
    _SYSTEM_PATHS += ["/Library/Fonts", "/Library/Frameworks", "/Applications", "/var/select"]
    _SYSTEM_PATHS += ["/var/db/timezone", "/var/db/dyld"]
# Directories that are no one's project, and so are not searched for secret files when granted.
_UNSEARCHED_PATHS = [*_SYSTEM_PATHS, "/proc", "/sys", "/dev", "/dev/shm", "/tmp", "/private/tmp"]
# A script that root starts has no capabilities, but it still owns these files in /etc.
_ROOT_SECRET_NAMES = ["shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private"]
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


@dataclass(frozen=True)
class Policy:
    """What a script may access. All paths are real, and the nearest listed ancestor decides."""

    workspace: str
    read: frozenset[str]
    write: frozenset[str]  # Each is in `read` too.
    hidden: frozenset[str]  # Exceptions to `read`.
    read_only: frozenset[str]  # Exceptions to `write`.
    secret_files: tuple[str, ...]  # The members of `hidden` that git must not print.
    symlinks: dict[str, str]  # The target of each symlink that leads to a path in `read`.
    network: bool
    # For a hidden file, a harmless file to show instead, where the backend can.
    substitutes: dict[str, str] = field(default_factory=dict)

    def can_read(self, path: str) -> bool:
        """Return whether a script may read the real path `path`."""
        return _is_covered(path, self.read, self.hidden)

    def can_write(self, path: str) -> bool:
        """Return whether a script may write the real path `path`."""
        return _is_covered(path, self.write, self.read_only)


def build_policy(
    workspace: Path,
    *,
    skill_paths: Sequence[Path],
    runtime_paths: Sequence[Path],
    write_paths: Sequence[Path],
    hidden_paths: Sequence[Path] = (),
    granted_read: Iterable[str] = (),
    granted_write: Iterable[str] = (),
    network: bool = False,
) -> Policy:
    """Return the policy of a run in `workspace`.

    The script reads `workspace`, `skill_paths` and granted directories, except for their secret
    files, and all of `runtime_paths`. A secret file is readable only if a grant names it, and
    `hidden_paths` are treated as secret files.
    Raises `InputError` if the script could replace a symlink to skillkit's own files.
    """
    state_paths, interpreter_paths = _list_state_paths(), _list_interpreter_paths()
    skillkit_paths = [*state_paths, _PACKAGE_DIRECTORY, *interpreter_paths]
    read_only = _resolve_existing(skillkit_paths)
    granted_write = [path for path in _drop_moved(granted_write) if not is_skillkit_path(path)]
    granted_paths = _drop_moved(granted_read) + granted_write
    writable = (_resolve_existing(write_paths) - read_only).union(granted_write)
    project_paths = [workspace, *skill_paths, *filter(None, [find_main_git_directory(workspace)])]
    required_paths: list[str | Path] = [
        *_SYSTEM_PATHS,
        *interpreter_paths,
        *project_paths,
        *runtime_paths,
    ]
    if network:
        required_paths.append("/etc/resolv.conf")  # Often a symlink into /run.
    readable = _resolve_existing(required_paths).union(granted_paths, writable)

    hidden = set(_resolve_existing(state_paths))
    secret_files = _find_secret_files(_resolve_existing(project_paths), granted_paths, hidden)
    secret_files = (secret_files | _resolve_existing(hidden_paths)) - readable
    home = os.path.realpath(Path.home())
    if not any(is_within(home, path) for path in granted_paths):
        hidden.add(home)
    if os.getuid() == 0:
        hidden |= _resolve_existing(f"/etc/{name}" for name in _ROOT_SECRET_NAMES)
    policy = Policy(
        workspace=str(workspace),
        read=readable,
        write=writable,
        hidden=frozenset((hidden | secret_files) - readable),
        read_only=read_only,
        secret_files=tuple(sorted(secret_files)),
        symlinks=dict(link for path in required_paths for link in _list_symlinks(str(path))),
        network=network,
    )
    for link_path, _ in (link for path in skillkit_paths for link in _list_symlinks(path)):
        if policy.can_write(link_path):
            raise InputError(
                f"a script could replace the link {link_path}, which leads to skillkit's own files",
                "Set SKILLKIT_HOME to the real directory, or grant writing to a narrower one.",
            )
    return policy


def find_main_git_directory(work_tree: Path) -> Path | None:
    """Return the `.git` directory that `work_tree` shares, if `git worktree add` created it."""

    def read_path(file: Path) -> Path:
        text = os.fsdecode(read_bytes(file, MAX_PATH_BYTES)).removeprefix("gitdir: ")
        return (file.parent / text.strip()).resolve()

    with suppress(OSError, InputError, ValueError):
        directory = read_path(work_tree / ".git")
        main_directory = directory.parent.parent
        # A `.git` file from an archive could name any repository, so both must name each other.
        is_linked = (
            directory.parent.name == "worktrees"
            and not directory.is_relative_to(work_tree)
            and read_path(directory / "gitdir") == work_tree / ".git"
        )
        # A token in the config is hidden only if the directory has a conventional name.
        if is_linked and may_be_secret_file(f"{main_directory}/config"):
            return main_directory
    return None


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or lies below it."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_skillkit_path(path: str) -> bool:
    """Return whether the real path `path` is part of skillkit's state, code or interpreter."""
    if is_within(path, os.path.realpath(get_state_directory("data") / "workspace")):
        return False
    # A prefix such as /usr also contains what is not Python's, such as a project in /usr/src.
    prefixes = _resolve_existing([sys.prefix, sys.base_prefix])
    names = ("bin", "lib", "lib64", "pyvenv.cfg")
    python_paths = [sys.executable, *(f"{prefix}/{name}" for prefix in prefixes for name in names)]
    own_paths = map(os.path.realpath, [*_list_state_paths(), _PACKAGE_DIRECTORY, *python_paths])
    return path in prefixes or any(is_within(path, own_path) for own_path in own_paths)


def subtract_paths(
    granted_paths: frozenset[str], excluded_paths: frozenset[str]
) -> tuple[list[str], list[str]]:
    """Express `granted_paths` less `excluded_paths` for a backend that has no deny rules.

    Returns the subtrees to grant, and the directories that had to be split into their entries.
    """
    ancestors = list_ancestors(excluded_paths)
    subtrees: list[str] = []
    split_directories: list[str] = []
    pending_paths = list(granted_paths - excluded_paths)
    while pending_paths:
        path = pending_paths.pop()
        if path not in ancestors:
            subtrees.append(path)
            continue
        split_directories.append(path)
        with suppress(OSError), os.scandir(path) as entries:
            child_paths = {entry.path for entry in entries if not entry.is_symlink()}
            pending_paths += child_paths - excluded_paths - granted_paths
    return subtrees, split_directories


def list_ancestors(paths: Iterable[str]) -> set[str]:
    """Return every directory above any of the absolute `paths`."""
    ancestors: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) not in ancestors:
            ancestors.add(path)
    return ancestors


@contextmanager
def open_real_path(path: str, descriptor_link: str | None = None) -> Iterator[int]:
    """Yield an `O_PATH` descriptor of `path`, whose last component may be a symlink. Linux only.

    `descriptor_link` is a link in `/proc/PID/fd` to open instead. Raises `OSError` if the opened
    file is not at `path`, as when a script has replaced a parent directory with a symlink.
    """
    descriptor = os.open(
        descriptor_link or path, os.O_PATH | (0 if descriptor_link else os.O_NOFOLLOW)
    )
    try:
        if os.readlink(f"/proc/self/fd/{descriptor}") != path:
            raise OSError(errno.EACCES, "the path has changed", path)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_parent(path: str) -> Iterator[str]:
    """Yield the real path `path` in a form whose parent no symlink can replace. Linux only."""
    directory, name = os.path.split(path)
    with open_real_path(directory) as descriptor:
        yield f"/proc/self/fd/{descriptor}/{name}"


def _find_secret_files(
    project_paths: Iterable[str], granted_paths: Iterable[str], state_paths: set[str]
) -> set[str]:
    excluded_directories = state_paths.union(_UNSEARCHED_PATHS)
    roots = set(project_paths).union(
        path
        for path in granted_paths
        # A grant of `~/.aws` itself can only mean its credentials.
        if path not in _UNSEARCHED_PATHS and SECRET_DIRECTORY_NAMES.isdisjoint(path.split("/"))
    )
    secret_files: set[str] = set()
    for root in filter(os.path.isdir, roots):
        if not _is_covered(root, roots - {root}, excluded_directories):
            secret_files.update(find_secret_paths(root, excluded_directories))
    return secret_files


def _is_covered(path: str, granted_paths: Container[str], excluded_paths: Container[str]) -> bool:
    """Return whether the nearest listed path at or above `path` is one of `granted_paths`."""
    while path not in excluded_paths:
        if path in granted_paths:
            return True
        if path == "/":
            break
        path = path.rpartition("/")[0] or "/"
    return False


def _list_state_paths() -> list[str]:
    directories = {get_state_directory(kind) for kind in ("config", "data", "cache")}
    for directory in directories:
        with suppress(OSError):  # No backend can protect a path that does not exist yet.
            directory.mkdir(parents=True, exist_ok=True)
    # Each of these may be a symlink, or lie in a workspace that is the state directory.
    files = [get_user_config_path(), get_grants_path(), get_token_path()]
    return [str(path) for path in (*directories, *files)]


def _list_interpreter_paths() -> list[str]:
    paths, user_prefix = [sys.executable], os.path.realpath(Path.home()) + "/.local"
    for prefix in {sys.prefix, sys.base_prefix}:
        # A Python installed directly in ~ or ~/.local shares its prefix with private files.
        is_shared = is_within(user_prefix, os.path.realpath(prefix))
        paths += [f"{prefix}/lib", f"{prefix}/pyvenv.cfg"] if is_shared else [prefix]
    return paths


def _resolve_existing(paths: Iterable[str | Path]) -> frozenset[str]:
    return frozenset(os.path.realpath(path) for path in paths if os.path.exists(path))


def _drop_moved(granted_paths: Iterable[str]) -> list[str]:
    """A granted path that has since become a symlink no longer names what the user granted."""
    return [path for path in granted_paths if path in _resolve_existing([path])]


def _list_symlinks(path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the real location and the target of each symlink followed in resolving `path`."""
    while depth < MAX_SYMLINKS and path != (parent := os.path.dirname(path)):
        if os.path.islink(path):
            directory, target = os.path.realpath(parent), os.readlink(path)
            yield os.path.join(directory, os.path.basename(path)), target
            yield from _list_symlinks(os.path.join(directory, target), depth + 1)
        path = parent
