"""Read files under the workspace's `outputs/` for a model, which has no other way to see them."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from skillkit.errors import InputError, NotFoundError
from skillkit.skill.files import MAX_DEPTH, MAX_FILE_BYTES, MAX_FILES


def find_output_path(workspace: Path, path: str) -> Path | None:
    """Return `path` relative to `workspace` if it is `outputs/` or inside it, else None."""
    absolute_path = Path(os.path.normpath(workspace / path.replace("\\", "/")))
    if not absolute_path.is_relative_to(workspace / "outputs"):
        return None
    return absolute_path.relative_to(workspace)


def read_output(workspace: Path, relative_path: Path) -> bytes | list[str]:
    """Return the content of the file at `relative_path`, or the files below that directory.

    This process is not confined, and a running script can replace any entry with a symlink, so
    each component is opened relative to its parent and no symlink is followed. Raises
    `NotFoundError` for a path that is missing or not served, and `InputError` past the size limit.
    """
    from skillkit.secret_files import is_secret_file  # Loading a skill does not need it.

    name = f"{str(relative_path)[:200]!r}"
    refusal = NotFoundError(
        f"{name} does not exist, or is not served",
        'Read the path "outputs" for a list. Symlinks and credential files are not served.',
    )
    path = Path()
    with ExitStack() as descriptors:
        try:
            descriptor = os.open(workspace, os.O_RDONLY)
            descriptors.callback(os.close, descriptor)
            for part in relative_path.parts:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                path /= _match_case(descriptor, part)
                descriptor = os.open(path.name, flags, dir_fd=descriptor)
                descriptors.callback(os.close, descriptor)
        except OSError, ValueError:
            raise refusal from None
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            return sorted(islice(_iterate_files(descriptor, path), MAX_FILES))
        if not stat.S_ISREG(status.st_mode) or is_secret_file(workspace / path):
            raise refusal
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{name} has {status.st_size:,} bytes; the limit is {MAX_FILE_BYTES:,}",
                "Run code that prints the part that you need.",
            )
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(MAX_FILE_BYTES)


def _match_case(descriptor: int, name: str) -> str:
    """Return the directory's one entry that equals `name` but for case, else `name`."""
    matches = [entry for entry in os.listdir(descriptor) if entry.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else name


def _iterate_files(descriptor: int, relative_path: Path) -> Iterator[str]:
    for parent, directory_names, file_names, _ in os.fwalk(dir_fd=descriptor):
        if parent.count("/") >= MAX_DEPTH:
            directory_names.clear()
        yield from (str(relative_path / parent / name) for name in file_names)
