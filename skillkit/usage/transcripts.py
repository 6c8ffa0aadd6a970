"""Find transcripts, and stream their records through the reader of the host that wrote them."""

import os
import re
import sqlite3
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import msgspec

from skillkit.cache import get_file_fingerprint
from skillkit.errors import InputError, NotFoundError
from skillkit.filesystem import MIB, make_absolute
from skillkit.hosts import HOSTS, resolve_host_path
from skillkit.usage import claude_code, codex, gemini_cli, opencode
from skillkit.usage.events import Event, RecordParser

MAX_RECORD_BYTES = 32 * MIB

_READERS = {
    "claude-code": claude_code,
    "codex": codex,
    "gemini-cli": gemini_cli,
    "opencode": opencode,
}
_PARSERS: dict[str, RecordParser] = {host: module.parse_record for host, module in _READERS.items()}
_SQLITE_HEADER = b"SQLite format 3\0"
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


class Transcript(NamedTuple):
    """One conversation: a file, or a session in a database."""

    path: str
    host: str  # Empty if only the records can tell.
    fingerprint: str  # Changes with the content; empty if that cannot be guaranteed.
    directory: str = ""  # The working directory, if it is stored outside the records.
    session_id: str = ""  # Selects the session in a database.


def find_transcripts(since_seconds: float) -> Iterator[Transcript]:
    """Yield every host's transcripts that changed at or after the Unix time `since_seconds`."""
    for host, module in _READERS.items():
        for path in map(str, module.find_files(get_transcripts_directory(host))):
            if module is opencode:
                yield from _list_database_transcripts(path, since_seconds)
            elif os.path.isfile(path) and os.path.getmtime(path) >= since_seconds:
                directory = gemini_cli.find_project_directory(path) if module is gemini_cli else ""
                yield Transcript(path, host, get_file_fingerprint(path), directory)


def get_transcripts_directory(host: str) -> Path:
    """Return the directory below which the host with the name `host` stores its transcripts."""
    return resolve_host_path(str(HOSTS[host].transcripts_directory))


def list_named_transcripts(paths: Iterable[Path]) -> Iterator[Transcript]:
    """Yield the transcripts in `paths`, which are files or directories.

    Raises `NotFoundError` for a path that is neither.
    """
    for path in map(make_absolute, paths):
        if path.is_dir():
            patterns = ("*.jsonl", "*.jsonl.zst", "opencode*.db")
            files = (file for pattern in patterns for file in path.rglob(pattern))
            yield from list_named_transcripts(filter(Path.is_file, files))
            continue
        if not path.is_file():
            raise NotFoundError(f"there is no file {path}", "Name a transcript or a directory.")
        with path.open("rb", buffering=0) as file:
            is_database = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
        if is_database:
            yield from _list_database_transcripts(str(path), 0)
        else:
            yield Transcript(str(path), "", get_file_fingerprint(path))


def _list_database_transcripts(path: str, since_seconds: float) -> list[Transcript]:
    try:
        sessions = opencode.list_sessions(path, since_seconds)
    except sqlite3.Error, UnicodeError:
        # Reading this transcript fails in the same way, and is reported like any other failure.
        return [Transcript(path, "opencode", "")]
    return [
        Transcript(path, "opencode", fingerprint, directory, id)
        for id, directory, fingerprint in sessions
    ]


def read_records(
    transcript: Transcript, positions: list[int] | None = None
) -> Iterator[tuple[int, bytes]]:
    """Yield the position and the JSON of each record of `transcript`, or of those at `positions`.

    A record above `MAX_RECORD_BYTES` is cut, so it is invalid JSON. Raises `InputError` if the
    transcript is unreadable.
    """
    try:
        if transcript.host == "opencode":
            if not transcript.session_id:
                opencode.list_sessions(transcript.path, 0)
            yield from opencode.read_records(transcript.path, transcript.session_id, positions)
            return
        with _open_file(transcript.path) as file:
            if positions is None:
                yield from _read_lines(file)
            for position in positions or []:
                file.seek(position)
                yield position, file.readline(MAX_RECORD_BYTES)
    except (OSError, EOFError, UnicodeError, sqlite3.Error) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from error


@contextmanager
def _open_file(path: str) -> Iterator[BufferedIOBase]:
    if not path.endswith(".zst"):
        with open(path, "rb") as file:
            yield file
        return
    from compression import zstd

    try:
        with zstd.ZstdFile(path) as compressed_file:
            yield compressed_file
    except zstd.ZstdError as error:
        raise OSError(str(error)) from error


def _read_lines(file: BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    position = 0
    while line := file.readline(MAX_RECORD_BYTES):
        if not line.isspace():
            yield position, line
        position += len(line)
        while len(line) == MAX_RECORD_BYTES and not line.endswith(b"\n"):
            line = file.readline(MAX_RECORD_BYTES)
            position += len(line)


def parse_record(data: bytes, host: str) -> tuple[str, list[Event] | None]:
    """Return the host that wrote the record `data` and its events, or None if it is unknown.

    Only the reader of `host` is tried, or all readers if `host` is empty.
    """
    try:
        record = _decode_json(data.removeprefix(BOM_UTF8))
    except ValueError, RecursionError:
        return host, None
    if isinstance(record, dict):
        for candidate in (host,) if host else _PARSERS:
            if (events := _PARSERS[candidate](record)) is not None:
                return candidate, events
    return host, None


def _decode_json(data: bytes) -> object:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # A JavaScript host that truncates text inside an emoji writes an unpaired surrogate.
        return msgspec.json.decode(_SURROGATE_ESCAPE.sub(rb"\\ufffd", data))
