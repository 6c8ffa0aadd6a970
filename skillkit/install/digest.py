"""The digest of a skill's files, which is the same on every platform.

Released locks contain these digests, so neither the hashing nor `IGNORED_FILE_PATTERN` may change.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from unicodedata import normalize

from skillkit.errors import InputError
from skillkit.filesystem import read_bytes
from skillkit.skill.files import MAX_FILE_BYTES

# Files that tools create implicitly. They are never installed, and never count as an edit.
IGNORED_FILE_PATTERN = re.compile(
    r"__pycache__|\.(mypy|pytest|ruff)_cache"
    r"|__MACOSX|\.DS_Store|\._.*|Icon\r|Thumbs\.db|[Dd]esktop\.ini"
)
# Each of these names marks its parent directory as an environment or a cache.
CACHE_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
# The hash of a link, a pipe, or an oversized or unreadable file, none of which skillkit installs.
# It is random, so that no lock can declare a directory with such an entry unedited.
_UNHASHABLE = os.urandom(16).hex()
_CACHE_NAME_PATTERN = re.compile(
    r"(?i)(?:.*[._-])?caches?(?:\.(?:json|db|sqlite3?|pkl|pickle))?|\.cache.*"
    r"|node_modules|\.venv|\.hypothesis|.*\.(?:pyc|egg-info)"
)


def hash_content(data: bytes) -> str:
    """Return the SHA-256 of `data`, ignoring the line endings of text, which git may rewrite."""
    return sha256(data if b"\0" in data else data.replace(b"\r\n", b"\n")).hexdigest()


def compute_digest(hashes: Mapping[str, str]) -> str:
    """Return one digest for the file `hashes`, keyed by path in either Unicode form."""
    pairs = sorted((normalize("NFC", path), value) for path, value in hashes.items())
    listing = "".join(f"{value} {path}\0" for path, value in pairs)
    return "sha256:" + sha256(listing.encode(errors="surrogateescape")).hexdigest()


def format_version(digest: str, executable_names: Iterable[str]) -> str:
    """Return a string that is equal for equal content with equal file modes."""
    return "\0".join([digest, *sorted(normalize("NFC", name) for name in executable_names)])


def is_executable(path: str | Path) -> bool:
    """Return whether the owner may execute `path`."""
    try:
        return bool(os.stat(path).st_mode & stat.S_IXUSR)
    except OSError:
        return False


def walk_directory(directory: Path) -> Iterator[tuple[str, bool]]:
    """Yield each path below `directory` and whether it is a regular file, following no link."""
    if directory.is_symlink():
        yield "", False
        return
    pending_prefixes = [""]
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        try:
            with os.scandir(f"{directory}/{prefix}") as listing:
                entries = [e for e in listing if not IGNORED_FILE_PATTERN.fullmatch(e.name)]
        except OSError:
            yield prefix, False
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                pending_prefixes.append(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry.is_file(follow_symlinks=False)


def hash_files(directory: Path, files: Iterable[tuple[str, bool]] | None = None) -> dict[str, str]:
    """Return the hash of each of `files`, as `walk_directory` yields them, or of all files."""
    return {
        name: _hash_file(f"{directory}/{name}") if is_regular else _UNHASHABLE
        for name, is_regular in (walk_directory(directory) if files is None else files)
    }


def find_cache_files(names: Iterable[str]) -> set[str]:
    """Return those of the relative paths `names` that look like a cache that a script wrote."""
    parts_by_name = {name: name.split("/") for name in names}
    marked_prefixes = tuple(
        "/".join(parts[: parts.index(marker)]) + "/"
        for parts in parts_by_name.values()
        for marker in CACHE_MARKERS
        if marker in parts
    )
    return {
        name
        for name, parts in parts_by_name.items()
        if (name.startswith(marked_prefixes) or any(map(_CACHE_NAME_PATTERN.fullmatch, parts)))
        # An added skill file would be served, so it is always an edit.
        and (parts[-1].lower() != "skill.md" or "node_modules" in parts or ".venv" in parts)
    }


def _hash_file(path: str) -> str:
    try:
        return hash_content(read_bytes(path, MAX_FILE_BYTES))
    except InputError:
        return _UNHASHABLE
