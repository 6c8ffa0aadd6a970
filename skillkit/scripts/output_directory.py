"""Create a workspace's `outputs/`, and list the files that a run wrote there."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from skillkit.sandbox.limits import get_disk_bytes, walk_files
from skillkit.scripts.workspace import lock_shared, open_directory, try_lock

MAX_OUTPUT_ENTRIES = 50_000
_OPEN_ATTEMPTS = 5


@contextmanager
def open_output_directory(workspace: Path) -> Iterator[Path | None]:
    """Yield `outputs/`, which is created on demand and removed if it stays empty.

    Yields None if it is a symlink or a file, or cannot be created. Each run holds a shared lock on
    it, so that one run does not remove it during another.
    """
    path = workspace / "outputs"
    for _ in range(_OPEN_ATTEMPTS):  # Another run may remove it between any two of these steps.
        with ExitStack() as exit_stack:
            is_new = not os.path.lexists(path)
            try:
                path.mkdir(exist_ok=True)
                descriptor = exit_stack.enter_context(open_directory(path))
                if is_new or not try_lock(descriptor):
                    exit_stack.callback(_remove_if_unused, path, descriptor)
                lock_shared(descriptor)
                if not os.path.samestat(os.fstat(descriptor), path.lstat()):
                    continue
            except OSError:
                continue
            yield path
            return
    yield None


def _remove_if_unused(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        if try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), path.lstat()):
            path.rmdir()


@dataclass(frozen=True)
class OutputListing:
    """The size and ctime of each file in `outputs/`, by path relative to the workspace."""

    files: dict[str, tuple[int, int]]
    disk_bytes: int | None  # None if there are more than `MAX_OUTPUT_ENTRIES`.

    def find_written_files(self, earlier: OutputListing) -> dict[str, int]:
        """Return the size of each file that is new or has changed since `earlier`."""
        changes = sorted(self.files.items() - earlier.files.items())
        return {path: size for path, (size, _) in changes}


def scan_outputs(output_directory: Path | None) -> OutputListing:
    """List up to `MAX_OUTPUT_ENTRIES` entries of `output_directory`, following no symlink."""
    if output_directory is None:
        return OutputListing({}, 0)
    entries = list(islice(walk_files(str(output_directory)), MAX_OUTPUT_ENTRIES))
    prefix = os.path.join(output_directory.parent, "")
    files = {
        path.removeprefix(prefix): (status.st_size, status.st_ctime_ns)
        for path, status in entries
        if not stat.S_ISDIR(status.st_mode)
    }
    is_complete = len(entries) < MAX_OUTPUT_ENTRIES
    return OutputListing(files, sum(get_disk_bytes(s) for _, s in entries) if is_complete else None)
