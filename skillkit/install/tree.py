"""The files of a source of any kind. Links are resolved here and never written to disk."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from unicodedata import normalize

from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import MIB
from skillkit.install.digest import IGNORED_FILE_PATTERN, hash_content
from skillkit.install.sources import Source, split_path
from skillkit.secret_files import is_secret_file
from skillkit.skill.files import MAX_DEPTH, MAX_FILE_BYTES

MAX_ENTRIES = 200_000
MAX_TOTAL_BYTES = 1024 * MIB
MAX_LINK_BYTES = 4096
MAX_LINK_HOPS = 40

PathParts = tuple[str, ...]
_OUTSIDE: PathParts = ("..",)
# Windows parses a backslash as a separator and `C:` as a drive, and drops trailing dots.
_UNSAFE_NAME_PATTERN = re.compile(r"[\\\0-\x1f]|\A[A-Za-z]:|\A[. ]+\Z")
_GIT_DIRECTORY_PATTERN = re.compile(r"(?i)(\.git|git~1)[. ]*")


@dataclass(frozen=True, slots=True)
class File:
    """A regular file of `size` bytes. `read` returns its content on demand."""

    size: int
    is_executable: bool
    read: Callable[[], bytes]

    @classmethod
    def from_bytes(cls, content: bytes, is_executable: bool = False) -> Self:
        """Return a file whose `content` is in memory."""
        return cls(len(content), is_executable, lambda: content)


@dataclass(frozen=True, slots=True)
class Link:
    """A symlink. A relative `target` starts at the link's directory."""

    target: str


@dataclass(slots=True)
class LazyDirectory:
    """A directory that is fetched on first use. `load` adds its entries to the tree."""

    load: Callable[[], None]
    error: SkillkitError | None = None


Directory = dict[str, "File | Link | LazyDirectory | Directory"]


@dataclass
class FileListing:
    """The files below one directory of a tree, by relative path."""

    files: dict[str, File] = field(default_factory=dict)
    secret_files: dict[str, File] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)  # The cause for each path.
    skipped_submodules: list[str] = field(default_factory=list)
    has_submodules: bool = False


class SourceTree:
    """The files of `source`. `name` is the default name of a skill or plugin at its root."""

    def __init__(self, source: Source, name: str) -> None:
        self.source = source
        self.name = name
        self.commit = ""
        self.package_version = ""
        self.has_file_modes = True
        self.submodule_paths: set[PathParts] = set()
        # Directories that a marketplace or a lock declares as plugins, with their names.
        self.declared_plugins: dict[PathParts, str] = {}
        # The names of the marketplace entries that list each directory, for selecting by them.
        self.entry_names: dict[PathParts, list[str]] = {}
        self.manifest_names: dict[str, str | None] = {}  # A cache, by directory.
        self.notes: list[str] = []
        self._root: Directory = {}
        self._added_count = self._visited_count = self._listed_bytes = 0

    def add_node(self, path: str, node: File | Link | LazyDirectory) -> None:
        """Add `node`. Raises `InputError` if `path` is unsafe or the tree exceeds a limit."""
        parts = split_path(path)
        self._added_count += 1
        self.check_size(self._added_count, 0)
        self.check_path(path)
        if any(
            IGNORED_FILE_PATTERN.fullmatch(part) or _GIT_DIRECTORY_PATTERN.fullmatch(part)
            for part in parts
        ):
            return
        parent: object = self._root
        for part in parts[:-1]:
            parent = parent.setdefault(part, {}) if isinstance(parent, dict) else parent
        if not isinstance(parent, dict) or not parts or parts[-1] in parent:
            raise self._make_entry_error(path, "is at or below another entry")
        parent[parts[-1]] = node

    def check_path(self, path: str) -> None:
        """Raise `InputError` if the entry `path` is absolute or contains `..`."""
        if ".." in path.split("/") or re.match(r"/|[A-Za-z]:/", path):
            raise self._make_entry_error(path, "would be written outside its directory")

    def check_size(self, entry_count: int, byte_count: int) -> None:
        """Raise `InputError` if `entry_count` or `byte_count` exceeds the limit of a source."""
        if entry_count > MAX_ENTRIES:
            limit = f"{MAX_ENTRIES:,} files"
        elif byte_count > MAX_TOTAL_BYTES:
            limit = f"{MAX_TOTAL_BYTES:,} bytes"
        else:
            return
        hint = "Nothing was written. Install from a smaller source."
        raise InputError(f"{self.source} exceeds the limit of {limit}", hint)

    def resolve_path(self, parts: PathParts) -> tuple[PathParts, File | Directory | None]:
        """Return the real path of `parts`, which is `("..",)` outside the tree, and its node.

        Raises `SkillkitError` if a lazy directory on the way cannot be fetched.
        """
        real_parts: list[str] = []
        pending_parts, directories, hop_count = list(reversed(parts)), [self._root], 0
        while pending_parts:
            part = pending_parts.pop()
            if part == "..":
                if not real_parts:
                    return _OUTSIDE, None
                del real_parts[-1], directories[-1]
                continue
            node = directories[-1].get(part)
            if isinstance(node, LazyDirectory):
                node = _load_directory(directories[-1], part, node)
            if isinstance(node, Link):
                hop_count += 1
                if hop_count > MAX_LINK_HOPS or re.match(r"[/\\]|[A-Za-z]:", node.target):
                    return _OUTSIDE, None
                pending_parts += reversed(split_path(node.target))
            elif isinstance(node, dict):
                real_parts.append(part)
                directories.append(node)
            elif pending_parts:
                return _OUTSIDE if ".." in pending_parts else (*real_parts, part), None
            else:
                return (*real_parts, part), node
        return tuple(real_parts), directories[-1]

    def get_directory(self, path: str) -> Directory | None:
        """Return the directory at `path`, or None if there is none."""
        node = self.resolve_path(split_path(path))[1]
        return node if isinstance(node, dict) else None

    def read_file(self, path: str, max_bytes: int) -> bytes | None:
        """Return the file at `path`, or None. Raises `InputError` if it exceeds `max_bytes`."""
        node = self.resolve_path(split_path(path))[1]
        if isinstance(node, File) and node.size > max_bytes:
            message = f"{path!r} in {self.source} has {node.size:,} bytes"
            raise InputError(f"{message}; the limit is {max_bytes:,}")
        return node.read() if isinstance(node, File) else None

    def list_files(
        self,
        path: str,
        *,
        submodules: bool = True,
        is_excluded: Callable[[str, Directory], bool] = lambda name, directory: False,
    ) -> FileListing:
        """Return the files below `path`, in which a link stands for a copy of its target.

        `submodules` includes the files of submodules, and `is_excluded` omits a directory, given
        its relative path and entries. Raises `InputError` if the tree exceeds a limit.
        """
        root_parts, root = self.resolve_path(split_path(path))
        listing = FileListing()
        listing.has_submodules = any(root_parts[: len(s)] == s for s in self.submodule_paths)

        def visit_directory(
            directory: Directory, prefix: str, ancestors: tuple[PathParts, ...]
        ) -> None:
            # Links can multiply a few entries into billions, so the limit applies to visits.
            self._visited_count += len(directory)
            self.check_size(self._visited_count, 0)
            for part, entry in list(directory.items()):
                name, parts = prefix + part, (*ancestors[-1], part)
                if _UNSAFE_NAME_PATTERN.search(part):
                    listing.rejected[name] = "has a name that is not safe on every system"
                elif len(ancestors) > MAX_DEPTH:
                    listing.rejected[name] = f"is more than {MAX_DEPTH} directories deep"
                elif parts in self.submodule_paths and not submodules:
                    listing.skipped_submodules.append(name)
                else:
                    is_plain = isinstance(entry, File | dict)
                    real_parts, node = (parts, entry) if is_plain else self.resolve_path(parts)
                    if isinstance(node, File):
                        add_file(name, "/".join(real_parts), node)
                    elif not isinstance(node, dict):
                        if real_parts[: len(root_parts)] != root_parts or real_parts == _OUTSIDE:
                            listing.rejected[name] = "is a link to something outside the source"
                    elif not is_excluded(name, node) and not any(
                        ancestor[: len(real_parts)] == real_parts for ancestor in ancestors
                    ):
                        if parts in self.submodule_paths:
                            listing.has_submodules |= bool(node)
                            listing.skipped_submodules += [] if node else [name]
                        visit_directory(node, f"{name}/", (*ancestors, real_parts))

        def add_file(name: str, real_path: str, file: File) -> None:
            if file.size > MAX_FILE_BYTES:
                listing.rejected[name] = f"has {file.size:,} bytes; the limit is {MAX_FILE_BYTES:,}"
                return
            self._listed_bytes += file.size
            self.check_size(0, self._listed_bytes)
            is_secret = is_secret_file(real_path, file.read) or (
                not real_path.endswith(name) and is_secret_file(name, file.read)
            )
            (listing.secret_files if is_secret else listing.files)[name] = file

        if isinstance(root, dict):
            visit_directory(root, "", (root_parts,))
        return listing

    def _make_entry_error(self, path: str, cause: str) -> InputError:
        hint = "Nothing was written. The source is damaged or hostile; ask its author for another."
        return InputError(f"{self.source}: the entry {path[:200]!r} {cause}", hint)


def _load_directory(parent: Directory, name: str, node: LazyDirectory) -> Directory:
    if node.error:
        raise node.error
    directory = parent[name] = {}
    try:
        node.load()
    except SkillkitError as error:
        parent[name], node.error = node, error
        raise
    return directory


def hash_source_files(files: Mapping[str, File]) -> dict[str, str]:
    """Return the hash of each of `files`."""
    return {name: hash_content(file.read()) for name, file in files.items()}


def write_files(
    files: Mapping[str, File], executable_names: Iterable[str], directory: Path
) -> dict[str, str]:
    """Copy `files` into the new `directory`, and return the hashes of what was written."""
    for parent in sorted({os.path.dirname(name) for name in files}):
        os.makedirs(f"{directory}/{parent}", exist_ok=True)
    hashes, executable_set = {}, set(executable_names)
    for name, file in files.items():
        content = file.read()
        hashes[name] = hash_content(content)
        opener = _open_executable if normalize("NFC", name) in executable_set else None
        with open(f"{directory}/{name}", "xb", opener=opener) as output:
            output.write(_normalize_script(name, content))
    return hashes


def _normalize_script(name: str, content: bytes) -> bytes:
    """CRLF breaks a shell script, and correcting it in the source would not change the digest."""
    if content.startswith(b"#!") or name.endswith(".sh"):
        normalized = content.replace(b"\r\n", b"\n")
        if normalized != content and hash_content(normalized) == hash_content(content):
            return normalized
    return content


def _open_executable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o777)
