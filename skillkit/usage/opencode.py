"""Read OpenCode's database, in which each session is one transcript."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from skillkit.usage.events import (
    Event,
    Reply,
    Session,
    parse_injected_text,
    parse_tool_call,
    parse_user_text,
)

_IGNORED_TYPES = frozenset(
    [
        *("text", "tool", "reasoning", "step-start", "step-finish", "snapshot", "patch"),
        *("file", "agent", "retry", "compaction", "subtask"),
    ]
)
_SESSIONS_QUERY = """
    SELECT id, directory, time_updated, (SELECT count(*) FROM part WHERE session_id = session.id)
    FROM session WHERE time_updated >= ?
"""
_SESSION_QUERY = """
    SELECT 0, CAST(json_object(
        'session', coalesce(parent_id, id), 'directory', directory, 'parent', parent_id
    ) AS BLOB) FROM session WHERE id = ?
"""
_MESSAGE_TABLES_QUERY = (
    "SELECT name FROM sqlite_schema WHERE name IN ('message', 'session_message')"
)
# Each row becomes one JSON record, as in the other hosts' files.
_PARTS_QUERY = """
    SELECT part.rowid, CAST('{"part":' || part.data || ',"message":' || json_object(
        'id', message.id,
        'time', part.time_created,
        'role', CASE WHEN json_valid(message.data) THEN json_extract(message.data, '$.role') END
    ) || '}' AS BLOB) FROM part JOIN message ON message.id = part.message_id
"""


def find_files(directory: Path) -> Iterator[Path]:
    """Yield the databases in OpenCode's data `directory`, or the one that `OPENCODE_DB` names."""
    if name := os.environ.get("OPENCODE_DB"):
        return filter(Path.is_file, [directory / name])
    return directory.glob("opencode*.db")


def list_sessions(path: str, since_seconds: float) -> list[tuple[str, str, str]]:
    """Return the id, directory and fingerprint of each session changed since `since_seconds`.

    Raises `sqlite3.Error` if `path` is not a database with the expected tables.
    """
    with closing(_connect_database(path)) as database:
        rows = database.execute(_SESSIONS_QUERY, [since_seconds * 1_000]).fetchall()
    return [(str(id), str(directory), f"{time} {count}") for id, directory, time, count in rows]


def read_records(
    path: str, session_id: str, row_ids: list[int] | None
) -> Iterator[tuple[int, bytes]]:
    """Yield the row id and the JSON of each record of a session, or of those in `row_ids`.

    Raises `sqlite3.Error` as `list_sessions` does.
    """
    with closing(_connect_database(path)) as database:
        if row_ids is None:
            yield from database.execute(_SESSION_QUERY, [session_id])
            # OpenCode has a second, unused layout. Messages without parts reveal a change to it.
            for (table,) in database.execute(_MESSAGE_TABLES_QUERY).fetchall():
                query = f"SELECT 1 FROM {table} WHERE session_id = ?"
                if database.execute(query, [session_id]).fetchone():
                    yield 0, b'{"has_messages": true}'
            query = f"{_PARTS_QUERY} WHERE part.session_id = ? ORDER BY part.rowid"
            yield from database.execute(query, [session_id])
        for row_id in row_ids or []:
            yield from database.execute(f"{_PARTS_QUERY} WHERE part.rowid = ?", [row_id])


def _connect_database(path: str) -> sqlite3.Connection:
    # Even a read-only connection would create a write-ahead log where there is none.
    option = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    return sqlite3.connect(f"{Path(path).as_uri()}?{option}", uri=True)


def parse_record(record: dict[str, Any]) -> list[Event] | None:
    """Return the events in a record from `read_records`, or None if it is not a known one."""
    match record:
        case {"session": str(id), "directory": str(directory), "parent": parent_id}:
            return [Session(id, directory, parent_id is not None)]
        case {"has_messages": True}:
            return [Reply()]
        case {"part": dict(part), "message": {"id": id, "time": time, "role": role}}:
            return _parse_part(part, str(id), time, role)
    return None


def _parse_part(part: dict[str, Any], id: str, time: int, role: object) -> list[Event] | None:
    match part:
        case {"type": "text", "text": str(text)} if role == "user":
            if part.get("synthetic"):
                return parse_injected_text(id, time, text)
            # `opencode run` quotes an argument that has a space.
            if text[:1] == text[-1:] == '"' and '"' not in text[1:-1].replace('\\"', ""):
                text = text[1:-1].replace('\\"', '"')
            return parse_user_text(id, time, text)
        case {"type": "tool", "tool": name, "state": {"status": "completed", "input": arguments}}:
            return parse_tool_call(f"{id} {part.get('callID')}", time, name, arguments, "skill")
        case {"type": str(kind)} if kind in _IGNORED_TYPES:
            return []
    return None
