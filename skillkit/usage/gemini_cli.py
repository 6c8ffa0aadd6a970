"""Read Gemini CLI's transcripts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from skillkit.errors import InputError
from skillkit.filesystem import MIB, parse_json, read_text
from skillkit.usage.events import (
    Event,
    ReplayedReply,
    Reply,
    Session,
    iterate_texts,
    parse_injected_text,
    parse_tool_call,
    parse_user_text,
)

# These rewrite the model's history, which does not undo what has happened.
_UPDATE_KEYS = frozenset(["$set", "$patch", "$rewindTo"])
_SUMMARY_REPLY = "Got it. Thanks for the additional context!"


def find_files(directory: Path) -> Iterator[Path]:
    """Yield the transcripts below `directory`, including those of subagents."""
    return directory.glob("*/chats/**/*.json*")


def find_project_directory(path: str) -> str:
    """Return the project directory of the transcript at `path`, or "" if it is not recorded."""
    return _read_project_directory(Path(path.rpartition(f"{os.sep}chats{os.sep}")[0]))


@lru_cache(maxsize=1)
def _read_project_directory(state_directory: Path) -> str:
    with suppress(InputError):
        return read_text(state_directory / ".project_root", MIB).strip()
    path = state_directory.parent.parent / "projects.json"
    with suppress(InputError):
        match parse_json(read_text(path, 16 * MIB), path):
            case {"projects": dict(slugs)}:
                return next(
                    (key for key, slug in slugs.items() if slug == state_directory.name), ""
                )
    return ""


def parse_record(record: dict[str, Any]) -> list[Event] | None:
    """Return the events in `record`, or None if it is not a known record of Gemini CLI."""
    time = record.get("timestamp")
    match record:
        case {"type": "gemini", "id": str(id)}:
            content, calls = record.get("content"), record.get("toolCalls")
            # Compression writes its summary and the retained turns as if they were new messages.
            is_copy = isinstance(content, list) and "model" not in record
            is_replayed = is_copy or _SUMMARY_REPLY in iterate_texts(content)
            events: list[Event] = [ReplayedReply() if is_replayed else Reply()]
            for call in calls if isinstance(calls, list) else []:
                if isinstance(call, dict) and call.get("status") == "success":
                    call_id, name = f"{id} {call.get('id')}", call.get("name")
                    events += parse_tool_call(
                        call_id, time, name, call.get("args"), "activate_skill"
                    )
            return events
        case {"type": "user", "id": str(id), "content": content}:
            # Later parts hold the files that the prompt refers to, and the hook's text.
            text, *other_texts = list(iterate_texts(content)) or [""]
            if not text or text.startswith("<session_context>"):
                return []
            if text.startswith("<hook_context>"):  # A hook at the session's start added this.
                text = text.partition("</hook_context>")[2].strip()
            hook_text = "\n".join(part for part in other_texts if part.startswith("<hook_context>"))
            return [*parse_user_text(id, time, text), *parse_injected_text(id, time, hook_text)]
        case {"type": "info" | "warning" | "error", "id": str()}:
            return []
        case {"sessionId": str(id), "projectHash": str()} if "messages" not in record:
            return [Session(id, "", record.get("kind") == "subagent")]
    return None if _UPDATE_KEYS.isdisjoint(record) else []
