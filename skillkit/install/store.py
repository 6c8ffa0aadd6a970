"""The directory of installed skills, and this machine's records of what was installed there."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from glob import glob
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from skillkit.config import (
    LOCK_FILE,
    MAX_STATE_BYTES,
    PROJECT_STORE,
    find_project_root,
    get_state_directory,
    get_user_store_directory,
)
from skillkit.errors import InputError
from skillkit.filesystem import parse_json, read_text, write_atomic
from skillkit.install.digest import (
    compute_digest,
    find_cache_files,
    format_version,
    hash_files,
    is_executable,
    walk_directory,
)
from skillkit.install.lock import LockEntry
from skillkit.schema import convert


class ContentRecord(Struct, frozen=True):
    """What a digest alone does not tell about the files that it covers."""

    # Files that look like a script's cache but came from the source, so a change is an edit.
    cache_files: list[str] = []
    # A version 1 lock may cover secret files. They are verified but not installed.
    omitted_files: list[str] = []
    installed_digest: str = ""  # The digest without `omitted_files`.


@dataclass(frozen=True)
class Store:
    """A store and its lock. A key is the path of a skill or plugin below `directory`.

    A version is a string from `format_version`, which identifies a key's content and file modes.
    """

    directory: Path
    lock_path: Path
    project_root: Path | None  # None for the user's own store.

    @classmethod
    def find(cls, workspace: Path | None = None, *, user: bool = False) -> Self:
        """Return the `user`'s store, or else that of the project around `workspace`."""
        if user:
            directory = get_user_store_directory()
            return cls(directory, directory.with_name(LOCK_FILE), None)
        root = find_project_root(workspace).resolve()
        return cls(root / PROJECT_STORE, root / LOCK_FILE, root)

    # Discovery prunes both names, so their content is not served even under `--root .`.
    @property
    def staging_directory(self) -> Path:
        """The directory that contains new files until they replace the installed ones."""
        return self._work_parent / ".cache"

    @property
    def backup_directory(self) -> Path:
        """The directory that contains copies of replaced files."""
        return self._work_parent / ".Trash"

    @property
    def _work_parent(self) -> Path:
        """A directory on the store's file system, since a rename is atomic only there."""
        return self.directory if self.directory.is_symlink() else self.directory.parent

    @property
    def state_directory(self) -> Path:
        """Part of the user's state, where no project can forge a record."""
        name = _hash_name(os.path.realpath(self.directory))
        return get_state_directory("data") / "stores" / name

    @property
    def restore_command(self) -> str:
        """The command that makes this store match its lock."""
        return "skillkit install" + ("" if self.project_root else " --user")

    @property
    def has_file_modes(self) -> bool:
        """Windows has none, and on its drives even the lock appears executable from Linux."""
        return os.name != "nt" and not is_executable(self.lock_path)

    def reject_links(self) -> None:
        """Raise `InputError` if a path that a project's store reads or writes is a symlink."""
        if self.project_root:
            work_paths = self.staging_directory, self.backup_directory, self._history_path
            for path in (self.directory.parent, self.directory, self.lock_path, *work_paths):
                reject_link(path)

    def get_path(self, key: str) -> Path:
        """Return the directory of `key`. Raises `InputError` if its group is a symlink."""
        path = self.directory / key
        if "/" in key:
            reject_link(path.parent)
        return path

    def list_keys(self) -> list[str]:
        """Return the key of everything in the store, locked or not."""
        paths = (
            p for pattern in ("[!.@]*", "@*/*") for p in glob(pattern, root_dir=self.directory)
        )
        return [path.replace(os.sep, "/") for path in paths]

    def get_locked_version(self, entry: LockEntry) -> str:
        """Return the version of an unedited copy of `entry`."""
        return format_version(entry.digest, entry.executable if self.has_file_modes else [])

    def compute_version(self, key: str, known_versions: Iterable[str | None] = ()) -> str | None:
        """Return the version of the files at `key`, or None if nothing is there.

        A directory has one of `known_versions` also if scripts have added caches to it, or if it
        lacks only the secret files that the version's digest covers.
        """
        if not os.path.lexists(path := self.get_path(key)):
            return None
        files = dict(walk_directory(path))
        known_versions = set(known_versions)
        if not any(known_versions):
            return self._hash_version(path, files)
        cache_files = find_cache_files(files)
        if not cache_files and (version := self._hash_version(path, files)) in known_versions:
            return version  # This is the usual case, which needs no record.
        aliases, source_cache_files = {}, set[str]()
        for version in sorted(filter(None, known_versions)):
            digest, *executable_names = version.split("\0")
            record = read_content_record(digest)
            source_cache_files.update(record.cache_files)
            installed_names = set(executable_names).difference(record.omitted_files)
            aliases[format_version(record.installed_digest, installed_names)] = version
            aliases[version] = version
        cache_files -= source_cache_files
        version = self._hash_version(path, {n: files[n] for n in files.keys() - cache_files})
        if cache_files and version not in aliases:
            # Without a record, as in a committed store, the caches may be the source's own.
            return aliases.get(self._hash_version(path, files), version)
        return aliases.get(version, version)

    def _hash_version(self, path: Path, files: Mapping[str, bool]) -> str:
        names = (name for name, is_regular in files.items() if is_regular)
        executable_names = [name for name in names if is_executable(f"{path}/{name}")]
        digest = compute_digest(hash_files(path, files.items()))
        return format_version(digest, executable_names if self.has_file_modes else [])

    @property
    def _history_path(self) -> Path:
        """Beside the skills, so it moves with them. Forging it gains no more than a forged lock."""
        return self.staging_directory / "installed.json"

    def read_installed_versions(self) -> dict[str, str]:
        """Return the version that was last installed at each key.

        When a teammate's commit advances the lock, this distinguishes an old version from an edit.
        """
        return _read_record(self._history_path, dict[str, str]) or {}

    def write_installed_versions(self, entries: Mapping[str, LockEntry | None]) -> None:
        """Record `entries` as installed, and forget the keys whose entry is None."""
        versions = {k: v for k, v in self.read_installed_versions().items() if k not in entries}
        versions |= {key: self.get_locked_version(e) for key, e in entries.items() if e}
        write_atomic(self._history_path, json.dumps(versions).encode())

    def is_trusted(self, source_id: str) -> bool:
        """Return whether the user has agreed to install from `source_id` into this store."""
        return (self.state_directory / f"source-{_hash_name(source_id)}").exists()

    def trust_source(self, source_id: str) -> None:
        """Record the user's agreement to install from `source_id` into this store."""
        write_atomic(self.state_directory / f"source-{_hash_name(source_id)}", b"")


def read_content_record(digest: str) -> ContentRecord:
    """Return the record for `digest`, which is empty unless `write_content_record` stored one."""
    return _read_record(_get_content_record_path(digest), ContentRecord) or ContentRecord()


def write_content_record(digest: str, record: ContentRecord) -> None:
    """Store `record` for `digest` in the user's state."""
    data = json.dumps(msgspec.to_builtins(record)).encode()
    write_atomic(_get_content_record_path(digest), data)


def get_store_key(path: Path, store_directory: Path) -> str:
    """Return the key that contains `path`, or "" if `path` is not below `store_directory`."""
    depth, parts = len(store_directory.parts), path.parts
    if len(parts) <= depth or parts[:depth] != store_directory.parts:
        return ""
    return "/".join(parts[depth : depth + 1 + parts[depth].startswith("@")])


def create_ignored_directory(directory: Path) -> None:
    """Create `directory` with a `.gitignore` that excludes all of it."""
    directory.mkdir(parents=True, exist_ok=True)
    reject_link(directory / ".gitignore")
    (directory / ".gitignore").write_bytes(b"*\n")


def reject_link(path: Path) -> None:
    """Raise `InputError` if `path` is a symlink.

    This is stricter than `check_links`: a link within the project could redirect a write too.
    """
    if path.is_symlink():
        hint = "Replace it with a regular file or directory."
        raise InputError(f"{path} is a link, and skillkit does not write through one", hint)


def _get_content_record_path(digest: str) -> Path:
    return get_state_directory("data") / f"contents/{_hash_name(digest)}.json"


def _read_record[T](path: Path, record_type: type[T]) -> T | None:
    """A missing or damaged record makes a skill count as edited, which loses nothing."""
    if not os.path.exists(path):
        return None
    try:
        return convert(parse_json(read_text(path, MAX_STATE_BYTES), path), record_type, path)
    except InputError:
        return None


def _hash_name(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
