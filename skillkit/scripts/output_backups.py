"""Back up each file in `outputs/` that a run replaces or deletes.

On Linux the sandbox reports each change before it happens, so only the affected file is backed up,
usually by a hard link. Elsewhere the directory is cloned before the run, and runs are serialized.
"""

import filecmp
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event, Lock
from typing import Self, override
from zlib import crc32

from skillkit.config import get_state_directory
from skillkit.errors import SkillkitError
from skillkit.sandbox.limits import walk_files
from skillkit.sandbox.policy import is_within, list_ancestors, open_parent
from skillkit.sandbox.process import FileChange, FileGuard, SuspendedCall, check_cancelled
from skillkit.scripts.workspace import try_lock

BACKUP_RETENTION_DAYS = 30
_CHANGE_TIMEOUT_SECONDS = 0.25
_CLONE_OPTIONS = ["-cRPp"] if sys.platform == "darwin" else ["-a", "--reflink=auto"]


class OutputGuard(FileGuard):
    """Backs up each file in `output_directory` that one run changes but did not create.

    Use it as a context manager. Afterwards `backups` maps each such file's path, relative to the
    workspace, to its copy below `backup_directory`, and `moves` maps the old path of each such
    file or directory that was renamed within `output_directory` to its new path.
    """

    def __init__(self, output_directory: Path, cancel: Event) -> None:
        self.backups: dict[str, str] = {}
        self.moves: dict[str, str] = {}
        self.backup_directory: Path | None = None
        self.backup_error = ""  # Why a change was refused for lack of a backup.
        self._output_directory, self._cancel = str(output_directory), cancel
        self._workspace = output_directory.parent
        self._start_ns = time.time_ns() - 2 * 10**9  # Allows for coarse file timestamps.
        self._own_file_ids: set[tuple[int, int]] = set()
        self._rename_attempts: dict[str, tuple[str, tuple[int, int]]] = {}
        self._changed_paths: set[str] = set()
        self._is_supervised = True
        self._exit_stack = ExitStack()
        self._change_lock = Lock()  # A backup may be in progress when the script is killed.
        lock_name = f"outputs-{crc32(os.fsencode(output_directory)):08x}"
        self._lock_path = get_state_directory("data") / "locks" / lock_name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._exit_stack, self._change_lock:
            self._discard_redundant_backups()
            self.moves = {
                old_path: new_path
                for old_path, (new_path, file_id) in self._rename_attempts.items()
                if self._has_file_id(new_path, file_id) and not self._has_file_id(old_path, file_id)
            }

    @override
    def guard_change(self, change: FileChange, call: SuspendedCall) -> None:
        is_source_inside = self._is_output_path(change.source)
        with self._change_lock:
            if not self._is_output_path(change.path):
                # Once it has a name elsewhere, a file can be changed or deleted without notice.
                for path, _ in walk_files(change.source) if is_source_inside else ():
                    with open_parent(path) as stable_path:
                        self._preserve_file(stable_path, FileChange("modify", path))
                return call.resume()
            self._changed_paths.add(change.path)
            if change.source and (status := _get_file_status(change.source)):
                if not is_source_inside:
                    self._own_file_ids.add(_get_file_id(status))
                elif self._existed_before(change.source):
                    self._record_rename(change, _get_file_id(status))
            # The lock is held until the kernel has made the change. Otherwise another run could
            # write the file in between, and its version would have no backup.
            with self._lock_outputs(), open_parent(change.path) as stable_path:
                self._preserve_file(stable_path, change)
                earlier_state = _get_file_state(stable_path)
                call.resume()
                if earlier_state is None and change.may_create:
                    return self._record_creation(stable_path)
                if change.source or change.kind in ("truncate", "remove"):
                    _wait_for_change(stable_path, earlier_state, call)
                return None

    @override
    def guard_unsupervised_run(self) -> None:
        self._is_supervised = False
        self._exit_stack.enter_context(self._lock_outputs())
        check_cancelled(self._cancel)
        if not os.listdir(self._output_directory):
            return
        try:
            directory = self._create_backup_directory()
            command = ["/bin/cp", *_CLONE_OPTIONS, self._output_directory, str(directory)]
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise SkillkitError(
                f"cannot back up {self._output_directory}, so the script was not run",
                f"Check its permissions, and the free space in {_get_backup_root()}.",
            ) from error
        for path, status in walk_files(str(directory)):
            if not stat.S_ISDIR(status.st_mode):
                self.backups[os.path.relpath(path, directory)] = path

    def may_have_written(self, relative_path: str) -> bool:
        """Return False if only another run or program can have changed the file."""
        path = f"{self._workspace}/{relative_path}"
        # A renamed directory changes every path below it, and a new symlink is not reported.
        is_reported = not self._changed_paths.isdisjoint([path, *list_ancestors([path])])
        return is_reported or not self._is_supervised or os.path.islink(path)

    def _is_output_path(self, path: str) -> bool:
        return path != self._output_directory and is_within(path, self._output_directory)

    def _existed_before(self, path: str) -> bool:
        """Return whether `path` is or contains a file that this run did not create."""
        return any(
            _get_file_id(status) not in self._own_file_ids
            for _, status in walk_files(path)
            # The sandbox does not report the creation of a symlink.
            if stat.S_ISREG(status.st_mode)
            or (stat.S_ISLNK(status.st_mode) and status.st_mtime_ns < self._start_ns)
        )

    def _record_rename(self, change: FileChange, file_id: tuple[int, int]) -> None:
        old_path, new_path = (
            os.path.relpath(p, self._workspace) for p in (change.source, change.path)
        )
        self._rename_attempts[old_path] = new_path, file_id

    def _has_file_id(self, relative_path: str, file_id: tuple[int, int]) -> bool:
        with suppress(OSError):
            return _get_file_id((self._workspace / relative_path).lstat()) == file_id
        return False

    def _preserve_file(self, path: str, change: FileChange) -> None:
        """Back up the file that `path` opens, if `change` would lose content of someone else's."""
        if not (status := _get_file_status(path)):
            return
        is_regular = stat.S_ISREG(status.st_mode)
        if _get_file_id(status) in self._own_file_ids:
            if change.kind == "remove" and status.st_nlink == 1:
                self._own_file_ids.remove(_get_file_id(status))  # Inode numbers are reused.
        elif change.kind == "remove":
            if is_regular or stat.S_ISLNK(status.st_mode):
                self._back_up_file(path, change.path, link=True)
        elif change.kind != "append" and is_regular:
            if change.kind == "truncate" and status.st_mode & stat.S_IWUSR:
                # With a new inode, an overlapping run goes on writing to its own file.
                self._back_up_file(path, change.path, link=True)
                os.unlink(path)
                status = _create_empty_file(path, stat.S_IMODE(status.st_mode) & 0o777)
            else:
                self._back_up_file(path, change.path, link=False)
            self._own_file_ids.add(_get_file_id(status))

    def _record_creation(self, path: str) -> None:
        """Wait for the script to create `path`, and record the file as this run's own."""
        deadline = time.monotonic() + _CHANGE_TIMEOUT_SECONDS
        while not (status := _get_file_status(path)) and time.monotonic() < deadline:
            time.sleep(0.00005)
        if status:
            self._own_file_ids.add(_get_file_id(status))

    def _back_up_file(self, path: str, real_path: str, *, link: bool) -> None:
        relative_path = os.path.relpath(real_path, self._workspace)
        names = (f"{relative_path}.~{n}~" if n else relative_path for n in count())
        name = next(name for name in names if name not in self.backups)
        try:
            backup_path = self._create_backup_directory() / name
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            if not (link and _try_hard_link(path, backup_path)):
                shutil.copy2(path, backup_path, follow_symlinks=False)
        except OSError as error:
            self.backup_error = f"{relative_path!r} to {_get_backup_root()}: {error.strerror}"
            raise
        self.backups[name] = str(backup_path)

    def _create_backup_directory(self) -> Path:
        if self.backup_directory is None:
            root = _get_backup_root()
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            _delete_expired_backups(root)
            prefix = time.strftime("%Y%m%d-%H%M%S-")
            self.backup_directory = Path(tempfile.mkdtemp(prefix=prefix, dir=root))
        return self.backup_directory

    def _discard_redundant_backups(self) -> None:
        for name, backup_path in list(self.backups.items()):
            with suppress(OSError):
                if self._has_same_content(self._workspace / name, Path(backup_path)):
                    os.unlink(backup_path)
                    del self.backups[name]
        if self.backup_directory:
            for directory, _, _ in self.backup_directory.walk(top_down=False):
                with suppress(OSError):
                    directory.rmdir()

    def _has_same_content(self, path: Path, backup_path: Path) -> bool:
        if path.is_symlink() or backup_path.is_symlink():
            return path.readlink() == backup_path.readlink()
        # An archive can restore a size and an mtime, but not a ctime.
        is_untouched = path.stat().st_ctime_ns < self._start_ns
        return is_untouched or filecmp.cmp(path, backup_path, shallow=False)

    @contextmanager
    def _lock_outputs(self) -> Iterator[None]:
        """Exclude the guards of other runs. The lock file is out of any script's reach."""
        with ExitStack() as exit_stack:
            with suppress(OSError):  # The data directory is read-only.
                self._lock_path.parent.mkdir(exist_ok=True)
                lock_file = exit_stack.enter_context(open(self._lock_path, "ab", buffering=0))
                while not try_lock(lock_file.fileno()):
                    if self._cancel.wait(0.001):
                        break
            yield


def _get_backup_root() -> Path:
    return get_state_directory("data") / "output-backups"


def _delete_expired_backups(root: Path) -> None:
    for directory in root.iterdir():
        with suppress(OSError):  # Another run is deleting it too.
            if time.time() - directory.stat().st_mtime > BACKUP_RETENTION_DAYS * 24 * 3600:
                shutil.rmtree(directory)


def _get_file_id(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _get_file_state(path: str) -> tuple[int, int, int] | None:
    status = _get_file_status(path)
    return status and (status.st_ino, status.st_size, status.st_ctime_ns)


def _wait_for_change(path: str, earlier_state: object, call: SuspendedCall) -> None:
    """A call that fails changes nothing, so the script's next call also ends the wait."""
    deadline = time.monotonic() + _CHANGE_TIMEOUT_SECONDS
    while _get_file_state(path) == earlier_state and time.monotonic() < deadline:
        if call.wait_for_next(0.001):
            break


def _get_file_status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _create_empty_file(path: str, mode: int) -> os.stat_result:
    with open(path, "xb") as file:
        os.chmod(file.fileno(), mode)
        return os.stat(file.fileno())


def _try_hard_link(path: str, link_path: Path) -> bool:
    try:
        os.link(path, link_path, follow_symlinks=False)
    except OSError:  # The data directory is on another file system.
        return False
    return True
