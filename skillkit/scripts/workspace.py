"""The directories of a run: the workspace and a private temp directory."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from skillkit.config import get_state_directory
from skillkit.errors import InputError
from skillkit.links import check_links

_TEMP_PREFIX = "skillkit-run-"


def resolve_workspace(directory: str | Path | None = None) -> Path:
    """Return the real directory where scripts start, which never contains the home directory.

    Raises `InputError` if `directory` is not a directory, or is behind a tracked symlink that
    leaves its repository.
    """
    path = os.path.expanduser(directory or os.curdir)
    check_links(path)
    workspace = Path(os.path.realpath(path))
    if not workspace.is_dir():
        raise InputError(f"the workspace {directory} is not a directory", "Check `workspace=`.")
    if Path.home().resolve().is_relative_to(workspace):
        workspace = get_state_directory("data") / "workspace"
        workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    return workspace.resolve()


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a new private directory and remove it afterwards.

    The directory stays locked while it is in use. An unlocked one was left by a skillkit process
    that was killed, and is removed first.
    """
    _remove_stale_temp_directories()
    while True:
        directory = Path(tempfile.mkdtemp(prefix=_TEMP_PREFIX)).resolve()
        with ExitStack() as exit_stack:
            try:
                lock_shared(exit_stack.enter_context(open_directory(directory)))
                directory.lstat()
            except FileNotFoundError:  # Another process found it before it was locked.
                continue
            exit_stack.callback(_remove_tree, directory)
            yield directory
            return


@contextmanager
def open_directory(path: Path) -> Iterator[int]:
    """Yield a descriptor of the directory `path`. Raises `OSError` if `path` is a symlink."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def lock_shared(descriptor: int) -> None:
    """Take a shared lock on `descriptor`, unless its file system has no locks."""
    import fcntl  # Windows lacks it.

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def try_lock(descriptor: int, *, if_unsupported: bool = True) -> bool:
    """Return whether an exclusive lock was taken, or `if_unsupported` if there are no locks."""
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return if_unsupported
    return True


def _remove_stale_temp_directories() -> None:
    for directory in Path(tempfile.gettempdir()).glob(f"{_TEMP_PREFIX}*"):
        with suppress(OSError), open_directory(directory) as descriptor:
            is_own = os.fstat(descriptor).st_uid == os.geteuid()
            if is_own and try_lock(descriptor, if_unsupported=False):
                _remove_tree(directory)


def _remove_tree(directory: Path) -> None:
    try:
        shutil.rmtree(directory)
    except OSError, RecursionError:
        # A script may leave unreadable or very deep directories. Neither program follows symlinks.
        for command in (["/bin/chmod", "-R", "u+rwx"], ["/bin/rm", "-rf"]):
            subprocess.run([*command, directory], capture_output=True, check=False)
