"""Read Claude Code's transcripts. Its format is undocumented, so this follows public samples."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skillkit.usage.events import (
    Event,
    FailedLoad,
    Load,
    Prompt,
    Reply,
    Session,
    iterate_texts,
    parse_injected_text,
    parse_tool_call,
    parse_user_text,
)

_IGNORED_TYPES = frozenset(
    [
        *("system", "summary", "progress", "queue-operation", "file-history-snapshot", "mode"),
        *("last-prompt", "custom-title", "ai-title", "agent-name", "permission-mode", "pr-link"),
        *("worktree-state", "relocated", "frame-link", "bridge-session", "atis-latch"),
    ]
)
_COMMAND_NAME = re.compile(r"<command-name>/?([^<\s]++)")
_SKILL_BODY = re.compile(r"Base directory for this skill: .*[/\\](.++)")
# An editor extension puts the open file or the selection before the typed text.
_CONTEXT_PREFIX = re.compile(
    r"\A(?:\s*+<(ide_opened_file|ide_selection|system-reminder)>.*?(?:</\1>|\Z))++", re.DOTALL
)


def find_files(directory: Path) -> Iterator[Path]:
    """Yield the transcripts below `directory`, including those of subagents."""
    yield from directory.glob("*/*.jsonl")
    yield from directory.glob("*/*/subagents/**/agent-*.jsonl")


def parse_record(record: dict[str, Any]) -> list[Event] | None:
    """Return the events in `record`, or None if it is not a known record of Claude Code."""
    time = record.get("timestamp")
    kind, message = record.get("type"), record.get("message")
    # Nearly all records take one of these two branches, which a `match` statement would slow down.
    content = message.get("content") if isinstance(message, dict) else None
    if kind == "assistant" and isinstance(content, (list, str)):
        events: list[Event] = [Reply()]
        for block in _select_blocks(content, "tool_use"):
            id, name, arguments = str(block.get("id")), block.get("name"), block.get("input")
            events += parse_tool_call(id, time, name, arguments, "Skill")
        return events
    if kind == "user" and isinstance(content, (list, str)):
        is_subagent = record.get("isSidechain") is True
        session = Session(str(record.get("sessionId")), str(record.get("cwd", "")), is_subagent)
        if results := _select_blocks(content, "tool_result"):
            errors = (FailedLoad(str(b.get("tool_use_id"))) for b in results if b.get("is_error"))
            # A transcript can start during a turn, and then has no other message from the user.
            return [session, Prompt("", time, "", is_generated=True), *errors]
        return [session, *_parse_user_message(record, content)]
    match record:
        case {"type": "attachment", "attachment": {"type": "hook_additional_context"} as context}:
            return parse_injected_text("", time, "\n".join(iterate_texts(context.get("content"))))
        case {"type": str(kind)} if kind == "attachment" or kind in _IGNORED_TYPES:
            return []
    return None


def _select_blocks(content: list[Any] | str, kind: str) -> list[dict[str, Any]]:
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def _parse_user_message(record: dict[str, Any], content: list[Any] | str) -> list[Event]:
    time = record.get("timestamp")
    id = f"{record.get('uuid')} {time}"
    text = _CONTEXT_PREFIX.sub("", "\n".join(iterate_texts(content))).strip()
    # No tool call precedes a slash command's skill, or those that a subagent starts with.
    if "sourceToolUseID" not in record and (match := _SKILL_BODY.match(text)):
        return [Load(id, time, match[1], "file")]
    if record.get("isMeta") or text.startswith("[Request interrupted"):
        return parse_injected_text(id, time, text)
    if (
        record.get("isCompactSummary")
        or record.get("isSidechain")
        or record.get("promptSource") == "system"
        or text.startswith("<task-notification>")
    ):
        return [Prompt(id, time, text, is_generated=True)]
    events = parse_user_text(id, time, text)
    if text.startswith("<command-") and (match := _COMMAND_NAME.search(text)):
        events.append(Load(id, time, match[1], "command"))
    return events
