"""The disposable cache. A missing, corrupt or read-only cache costs time but changes no result."""

import json
import marshal
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from skillkit.config import get_state_directory
from skillkit.filesystem import MIB

MAX_DIRECTORIES_PER_KIND = 32
MAX_UNUSED_SECONDS = 30 * 24 * 3600
MAX_TABLE_BYTES = 512 * MIB


@cache
def get_code_version(*packages: str) -> str:
    """Return a digest of the source of `packages`, so that new code ignores old code's results."""
    root = Path(__file__).parent
    paths = (path for package in packages for path in sorted((root / package).glob("*.py")))
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def get_file_fingerprint(path: str | Path) -> str:
    """Return a value that changes whenever `path` does, or "" if no value is reliable yet."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    mtime_ns, ctime_ns = status.st_mtime_ns, status.st_ctime_ns
    if is_recent_timestamp(ctime_ns if ctime_ns > mtime_ns else mtime_ns):
        return ""
    # A scan takes one for each file and directory. The hash of integers is equal in every process.
    return hex(hash((status.st_ino, status.st_size, mtime_ns, ctime_ns)))


def is_recent_timestamp(timestamp_ns: int) -> bool:
    """Return whether a file that changed now could get the same `timestamp_ns` again."""
    resolution_ns = 100_000_000 if timestamp_ns % 1_000_000_000 else 2_100_000_000
    return -resolution_ns < time.time_ns() - timestamp_ns < resolution_ns


def get_files_fingerprint(paths: Iterable[str | Path]) -> str:
    """Return one fingerprint for the names and states of `paths`, or "" if any has none."""
    fingerprints = {str(path): get_file_fingerprint(path) for path in paths}
    return sha256(ascii(fingerprints).encode()).hexdigest() if all(fingerprints.values()) else ""


def memoize_by_fingerprint[*Arguments, T](
    max_entries: int,
) -> Callable[[Callable[[str, *Arguments], T]], Callable[[str, *Arguments], T]]:
    """Return a decorator that keeps up to `max_entries` results in memory.

    The function's first argument is the fingerprint of the files that it reads, and serves only as
    part of the key. A call with an empty fingerprint is never memoized.
    """

    def decorate_function(
        function: Callable[[str, *Arguments], T],
    ) -> Callable[[str, *Arguments], T]:
        memoized: Callable[..., T] = lru_cache(max_entries)(function)

        @wraps(function)
        def call_function(fingerprint: str, /, *arguments: *Arguments) -> T:
            return (memoized if fingerprint else function)(fingerprint, *arguments)

        return call_function

    return decorate_function


def get_cache_directory(kind: str, key: str) -> Path:
    """Return the directory for `key` among those of `kind`, creating it if possible.

    Creating one evicts the least recently used directories of the same kind.
    """
    directory = get_state_directory("cache") / kind / sha256(os.fsencode(key)).hexdigest()[:24]
    with suppress(OSError):
        if directory.is_dir():
            os.utime(directory)
        else:
            directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(exist_ok=True)
            _evict_directories(directory.parent)
    return directory


def _evict_directories(parent: Path) -> None:
    from shutil import rmtree

    newest_first = sorted(((path.stat().st_mtime, path) for path in parent.iterdir()), reverse=True)
    for index, (last_used, directory) in enumerate(newest_first):
        if index >= MAX_DIRECTORIES_PER_KIND or time.time() - last_used > MAX_UNUSED_SECONDS:
            rmtree(directory, ignore_errors=True)


class Cache[T = Any]:
    """A table of `value_type` values by string key, safe to share between threads and processes.

    `kind` and `key` select the table; see `get_cache_directory`. `value_type` is anything that
    msgspec converts, such as a dataclass, and may contain `Path` objects.
    """

    def __init__(self, kind: str, key: str, value_type: type[T] | Any = Any) -> None:
        self._kind, self._key, self._value_type = kind, key, value_type

    def get_or_compute(
        self,
        fingerprints: Mapping[str, str],
        compute: Callable[[list[str]], Iterable[T]],
        *,
        is_reusable: Callable[[T], bool] = lambda value: True,
        prune: bool = False,
    ) -> dict[str, T]:
        """Return a value for each key of `fingerprints`, in the same order.

        A stored value is used if its fingerprint is unchanged and `is_reusable` accepts it. An
        empty fingerprint never matches. `compute` receives the other keys and returns their
        values in order. `prune` deletes the entries whose keys are not in `fingerprints`.
        """
        entries = self._read_entries(None if prune else fingerprints)
        values = {
            key: value
            for key, (fingerprint, value) in entries.items()
            if fingerprint == fingerprints.get(key) and is_reusable(value)
        }
        stale_keys = [key for key in fingerprints if key not in values]
        computed = dict(zip(stale_keys, compute(stale_keys), strict=True)) if stale_keys else {}
        self._write_entries(
            {
                key: (fingerprints[key], value)
                for key, value in computed.items()
                if fingerprints[key] and is_reusable(value)
            },
            deleted_keys=entries.keys() - fingerprints.keys(),
        )
        values |= computed
        return {key: values[key] for key in fingerprints}

    def get(self, keys: Iterable[str] | None = None) -> dict[str, T]:
        """Return the stored values of `keys`, or all of them. For keys that are content digests."""
        return {key: value for key, (_, value) in self._read_entries(keys).items()}

    def put(self, values: Mapping[str, T]) -> None:
        """Store `values` for `get`."""
        self._write_entries({key: ("", value) for key, value in values.items()}, deleted_keys=())

    def _read_entries(self, keys: Iterable[str] | None) -> dict[str, tuple[str, T]]:
        rows: list[tuple[bytes, int]] = []
        with self._open_database() as database:
            query = "SELECT entry, crc FROM entries"
            if keys is None:
                rows = database.execute(query).fetchall()
            else:
                query += " WHERE key IN (SELECT value FROM json_each(?))"
                rows = database.execute(query, [json.dumps([*map(ascii, keys)])]).fetchall()
        # SQLite detects corruption of its own structure, but not of the bytes inside a row.
        valid = (entry for entry, crc in rows if isinstance(entry, bytes) and crc32(entry) == crc)
        # Unlike msgspec's decoder, json accepts the lone surrogates of undecodable file names.
        entries = json.loads(b"[%b]" % b",".join(valid))
        entry_type = list[tuple[str, str, self._value_type]]  # type: ignore[name-defined]
        typed = msgspec.convert(entries, entry_type, dec_hook=lambda type_, text: type_(text))
        return {key: (fingerprint, value) for key, fingerprint, value in typed}

    def _write_entries(
        self, entries: Mapping[str, tuple[str, T]], deleted_keys: Iterable[str]
    ) -> None:
        deletions = [(ascii(key),) for key in deleted_keys]
        if not entries and not deletions:
            return
        rows = []
        for key, (fingerprint, value) in entries.items():
            entry = json.dumps([key, fingerprint, msgspec.to_builtins(value, enc_hook=os.fspath)])
            rows.append((ascii(key), entry.encode(), crc32(entry.encode())))
        with self._open_database() as database, database:
            database.executemany("DELETE FROM entries WHERE key = ?", deletions)
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        path = get_cache_directory(self._kind, self._key) / "entries.sqlite"
        try:
            if path.exists() and path.stat().st_size > MAX_TABLE_BYTES:
                path.unlink()
            database = _connect_database(path)
        except (sqlite3.Error, OSError) as error:
            _delete_if_corrupt(path, error)
            database = _connect_database(":memory:")
        with closing(database):
            try:
                yield database
            except (sqlite3.Error, UnicodeError) as error:
                _delete_if_corrupt(path, error)


def _connect_database(path: str | Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=1)
    try:
        database.executescript(
            "PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, entry BLOB, crc INTEGER)"
        )
    except sqlite3.Error:
        database.close()
        raise
    return database


def _delete_if_corrupt(path: Path, error: Exception) -> None:
    # A busy, full or read-only database raises a subclass, and those conditions are transient.
    if type(error) is sqlite3.DatabaseError:
        with suppress(OSError):
            path.unlink()


def get_blob_path(kind: str, key: str) -> Path:
    """Return the file in which `write_blob` stores the value for `kind` and `key`."""
    return get_cache_directory(kind, key) / "value.bin"


def read_blob(kind: str, key: str) -> Any:
    """Return the value that `write_blob` stored for `kind` and `key`, or None.

    For a large value that is always read whole, this is several times faster than a `Cache`.
    """
    with suppress(OSError, ValueError, EOFError):
        data = memoryview(get_blob_path(kind, key).read_bytes())
        if crc32(data[4:]).to_bytes(4) == data[:4]:
            return marshal.loads(data[4:])
    return None


def write_blob(kind: str, key: str, value: Any) -> None:
    """Store `value`, which consists of built-in types only, if the cache is writable."""
    data = marshal.dumps(value)
    path = get_blob_path(kind, key)
    temp_path = path.with_suffix(f".{os.urandom(4).hex()}")
    # Unlike `write_atomic`, this does not wait for the disk; the checksum detects a partial write.
    with suppress(OSError):
        try:
            temp_path.write_bytes(crc32(data).to_bytes(4) + data)
            temp_path.replace(path)
        finally:
            temp_path.unlink(missing_ok=True)
