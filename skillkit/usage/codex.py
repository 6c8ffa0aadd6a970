"""Read Codex's transcripts, which it calls rollouts.

A rollout's `history_mode` is `paginated` or `legacy`. Codex keeps the mode when it resumes a
conversation, so both occur in recent files.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skillkit.usage.events import (
    Event,
    FailedLoad,
    Load,
    RawTime,
    Reply,
    Session,
    iterate_texts,
    parse_injected_text,
    parse_tool_call,
    parse_user_text,
)

_IGNORED_TYPES = frozenset(
    [
        *("event_msg", "response_item", "turn_context", "compacted", "token_usage_record"),
        *("world_state", "inter_agent_communication_metadata"),
    ]
)
_MENTIONED_SKILL = re.compile(r"<skill>\s*+<name>([^<]++)")
# The command line in a shell tool's arguments, which are JSON or part of a JavaScript program.
_COMMAND_ARGUMENT = re.compile(
    r"""\b(?:cmd|command)"?: *+(?:\["[^"]*+", *+"-l?c", *+)?("(?:[^"\\]++|\\.)*+")"""
)
_FAILED_COMMAND = re.compile(r"(?:.*+\n){0,2}?(?:Process exited with code|Exit code:) [1-9]")
_COMMAND_SEPARATOR = re.compile(r"[;&|\n]")
_READ_COMMAND = re.compile(r"\s*+(?:cat|head|nl|sed -n|Get-Content)\s[^>]*+\Z")
_SKILL_DIRECTORY = re.compile(r"""[/\\\s'"]([^/\\\s'"]++)[/\\]++SKILL\.md(?![\w.])""")


def find_files(directory: Path) -> Iterator[Path]:
    """Yield the current and the archived transcripts below Codex's home `directory`."""
    for name in ("sessions", "archived_sessions"):
        yield from (directory / name).rglob("rollout-*.jsonl*")


def parse_record(record: dict[str, Any]) -> list[Event] | None:
    """Return the events in `record`, or None if it is not a known record of Codex."""
    kind, payload, time = record.get("type"), record.get("payload"), record.get("timestamp")
    if not isinstance(kind, str) or not isinstance(payload, dict):
        return None
    if kind == "session_meta":
        source = payload.get("source")
        id = str(payload.get("session_id") or payload.get("id"))
        is_subagent = isinstance(source, dict) and "subagent" in source
        return [Session(id, str(payload.get("cwd", "")), is_subagent)]
    # These items also cover models that call tools from code and leave no `function_call`.
    if kind == "event_msg" and payload.get("type") == "item_completed":
        item = payload.get("item")
        return _parse_item(item, payload.get("turn_id"), time) if isinstance(item, dict) else None
    if kind == "response_item" and "role" in payload:
        return _parse_message(payload, time)
    if "ordinal" not in record and (events := _parse_legacy_payload(payload, time)):
        return events
    return [] if kind in _IGNORED_TYPES else None


def _parse_item(item: dict[str, Any], turn_id: object, time: RawTime) -> list[Event]:
    id = f"{turn_id} {item.get('id')}"
    match item:
        case {"type": "UserMessage", "content": content}:
            return parse_user_text(id, time, "\n".join(iterate_texts(content)))
        case {"type": "McpToolCall", "status": "completed", "server": server, "tool": tool}:
            return parse_tool_call(id, time, f"{server} {tool}", item.get("arguments"))
        case {"type": "CommandExecution", "status": "completed", "parsed_cmd": list(commands)}:
            names = (name for command in commands for name in _find_read_skills(command))
            return [Load(id, time, name, "file") for name in names]
    return []


def _parse_legacy_payload(payload: dict[str, Any], time: RawTime) -> list[Event]:
    id = str(payload.get("call_id"))
    match payload:
        case {"type": "user_message", "message": str(text)}:
            return parse_user_text(f"{time} {text}", time, text)
        case {
            "type": "mcp_tool_call_end",
            "invocation": dict(call),
            "result": {"Ok": dict(result)},
        }:
            name, arguments = f"{call.get('server')} {call.get('tool')}", call.get("arguments")
            return [] if result.get("isError") else parse_tool_call(id, time, name, arguments)
        case {"arguments": str(code)} | {"input": str(code), "name": "exec"} if "SKILL.md" in code:
            lines = map(_decode_string, _COMMAND_ARGUMENT.findall(code))
            names = (name for line in lines for name in _parse_command_line(line))
            return [Load(id, time, name, "file") for name in names]
        case {"type": "function_call_output", "output": str(text)} if _FAILED_COMMAND.match(text):
            return [FailedLoad(id)]
    return []


def _find_read_skills(command: object) -> Iterator[str]:
    """Yield the directory name of each skill file that the shell `command` reads."""
    match command:
        case {"type": "read", "path": str(path)}:
            directory, _, name = path.replace("\\", "/").rpartition("/")
            if name == "SKILL.md" and directory:
                yield directory.rpartition("/")[2]
        # Codex classifies no part of a command line if it does not know one of them.
        case {"type": "unknown", "cmd": str(line)} if "SKILL.md" in line:
            yield from _parse_command_line(line)


def _parse_command_line(line: str) -> Iterator[str]:
    """Yield the directory name of each skill file that a command in `line` prints."""
    for segment in filter(_READ_COMMAND.match, _COMMAND_SEPARATOR.split(line)):
        yield from _SKILL_DIRECTORY.findall(segment)


def _decode_string(literal: str) -> str:
    try:
        return str(json.loads(literal))
    except ValueError:  # JavaScript has escapes that JSON lacks.
        return literal[1:-1]


def _parse_message(message: dict[str, Any], time: RawTime) -> list[Event]:
    if message["role"] == "assistant":
        return [Reply()]
    text = "\n".join(iterate_texts(message.get("content")))
    if message["role"] == "developer":
        return parse_injected_text("", time, text)
    match = _MENTIONED_SKILL.match(text)
    return [Load(str(message.get("id")), time, match[1], "native")] if match else []
