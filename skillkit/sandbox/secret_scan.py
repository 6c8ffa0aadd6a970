"""Finding the secret files in a directory tree, at the cost of one `stat` for each directory.

Adding, removing or renaming an entry changes its directory's ctime. So a cached index lists each
directory's ctime and its possibly secret names, and only changed directories are listed again.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from skillkit import secret_files
from skillkit.cache import Cache, get_file_fingerprint, is_recent_timestamp
from skillkit.errors import InputError
from skillkit.secret_files import is_secret_file, may_be_secret_file

MAX_DIRECTORIES = 500_000
# A smaller tree is listed as quickly as its index is read.
_MIN_CACHED_ENTRIES = 500
_STALE_FINGERPRINT = 0


@dataclass
class _Index:
    """Each key is a directory's path relative to the root, such as `.` or `./src`."""

    fingerprints: dict[str, int] = field(default_factory=dict)
    candidate_names: dict[str, list[str]] = field(default_factory=dict)
    # For a large directory, a digest of its file names, which spares classifying them again.
    name_digests: dict[str, str] = field(default_factory=dict)


def find_secret_paths(root: str, excluded_directories: Collection[str]) -> list[str]:
    """Return the real paths of the secret files below the real path `root`.

    The result includes the target of a symlink with a secret name, and any directory that cannot
    be listed. `excluded_directories` and symlinked directories are not searched.
    Raises `InputError` if `root` has more than `MAX_DIRECTORIES` directories.
    """
    list_version = get_file_fingerprint(Path(secret_files.__file__))
    cache = Cache("secrets", ascii([list_version, sorted(excluded_directories)]), _Index)
    cached_index = cache.get([root]).get(root)
    index = cached_index or _Index({".": _STALE_FINGERPRINT})
    stale_directories = _find_stale_directories(root, index)
    entry_count = _update_index(root, index, stale_directories, excluded_directories)
    if entry_count >= _MIN_CACHED_ENTRIES:
        cache.put({root: index})
    secret_paths = []
    for directory, names in index.candidate_names.items():
        for name in names:
            path = os.path.normpath(f"{root}/{directory}/{name}")
            if name == os.curdir or (os.path.isfile(path) and is_secret_file(path)):
                secret_paths.append(os.path.realpath(path))
    return secret_paths


def _find_stale_directories(root: str, index: _Index) -> list[str]:
    stale_directories = []
    root_descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for directory, fingerprint in index.fingerprints.items():
            try:
                status = os.lstat(directory, dir_fd=root_descriptor)
                if status.st_ctime_ns + status.st_ino == fingerprint:
                    continue
            except OSError:
                pass
            stale_directories.append(directory)
    finally:
        os.close(root_descriptor)
    return stale_directories


def _update_index(
    root: str, index: _Index, pending_directories: list[str], excluded_directories: Collection[str]
) -> int:
    """List `pending_directories` and their new subdirectories; return the number of entries."""
    entry_count = 0
    while pending_directories:
        directory = pending_directories.pop()
        path = root.removesuffix("/") + directory[1:] or "/"
        try:
            fingerprint = _get_directory_fingerprint(path)
            file_names, directory_names = _list_directory(path)
        except FileNotFoundError, NotADirectoryError:
            for table in (index.fingerprints, index.candidate_names, index.name_digests):
                table.pop(directory, None)
            entry_count += 1
            continue
        except OSError:
            # A script could still open its files by name, so the whole directory is secret.
            index.fingerprints[directory] = _STALE_FINGERPRINT
            index.candidate_names[directory] = [os.curdir]
            index.name_digests.pop(directory, None)
            continue
        index.fingerprints[directory] = fingerprint
        entry_count += len(file_names) + len(directory_names)
        _classify_names(index, directory, path, file_names)
        for name in directory_names:
            child = f"{directory}/{name}"
            if (
                child not in index.fingerprints
                and os.path.join(path, name) not in excluded_directories
            ):
                index.fingerprints[child] = _STALE_FINGERPRINT
                pending_directories.append(child)
        if len(index.fingerprints) > MAX_DIRECTORIES:
            raise InputError(
                f"{root} has more than {MAX_DIRECTORIES:,} directories to search for secret files",
                "Use a smaller workspace, or grant a narrower path.",
            )
    return entry_count


def _get_directory_fingerprint(path: str) -> int:
    status = os.lstat(path)
    if os.path.islink(path):
        raise NotADirectoryError(path)
    is_recent = is_recent_timestamp(status.st_ctime_ns)
    return _STALE_FINGERPRINT if is_recent else status.st_ctime_ns + status.st_ino


def _list_directory(path: str) -> tuple[list[str], list[str]]:
    file_names: list[str] = []
    directory_names: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            (directory_names if entry.is_dir(follow_symlinks=False) else file_names).append(
                entry.name
            )
    return file_names, directory_names


def _classify_names(index: _Index, directory: str, path: str, file_names: list[str]) -> None:
    if len(file_names) >= _MIN_CACHED_ENTRIES:
        digest = sha256(os.fsencode("/".join(file_names))).hexdigest()
        if index.name_digests.get(directory) == digest:
            return
        index.name_digests[directory] = digest
    else:
        index.name_digests.pop(directory, None)
    if names := [name for name in file_names if may_be_secret_file(f"{path}/{name}")]:
        index.candidate_names[directory] = names
    else:
        index.candidate_names.pop(directory, None)
