"""The events that every host's reader extracts from the records of a transcript.

A reader is a function from one decoded record to a list of events, or to None if it does not know
the record. It keeps no state, so a record can be read again later without those before it.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from skillkit.disclosure.suggestions import parse_suggestion_statement
from skillkit.hosts import SERVER_NAME

# A `command` comes from a slash command, so it may name no skill. A `file` is a read of SKILL.md.
type LoadMethod = Literal["skillkit", "native", "file", "command"]
# A host stores a time as ISO 8601 text, or as milliseconds since the epoch.
type RawTime = Any

# Gemini CLI stores the text of an MCP prompt as a JSON string.
_STARTED_SKILL = re.compile(r'\s*+"?<skill_content name=\\?"([^"\\]++)')


class Session(NamedTuple):
    """The conversation that a transcript belongs to. A subagent has its parent's `id`."""

    id: str
    directory: str
    is_subagent: bool = False


class Prompt(NamedTuple):
    """A message in the user's role. It starts a turn, unless the host generated it during one."""

    id: str
    time: RawTime
    text: str
    is_generated: bool = False


class Reply(NamedTuple):
    """A message from the model. A transcript that has one must also have a `Prompt`."""


class Suggestion(NamedTuple):
    """The skills that skillkit's hook named for the current prompt."""

    skill_ids: list[str]


class Load(NamedTuple):
    """A skill's instructions reached the model. `id` is that of the call or the message."""

    id: str
    time: RawTime
    name: str
    method: LoadMethod


class FailedLoad(NamedTuple):
    """The tool call `id` failed, so a `Load` with that id does not count."""

    id: str


class ReplayedReply(NamedTuple):
    """A reply that the host wrote itself, so the `Prompt` before it was not newly typed."""


type Event = Session | Prompt | Reply | Suggestion | Load | FailedLoad | ReplayedReply
type RecordParser = Callable[[dict[str, Any]], list[Event] | None]


def parse_tool_call(
    id: str, time: RawTime, tool_name: object, arguments: object, native_tool_name: str = ""
) -> list[Event]:
    """Return the `Load` that a call of `tool_name` with `arguments` performs, if any.

    `native_tool_name` is the host's own tool for loading a skill.
    """
    if not isinstance(tool_name, str) or not isinstance(arguments, dict):
        return []
    name = arguments.get("name") or arguments.get("skill") or arguments.get("command")
    if not isinstance(name, str):
        return []
    if tool_name == native_tool_name:
        return [Load(id, time, name, "native")]
    # The later pages of a long skill are part of the same load.
    is_first_page = arguments.get("page") in (None, 1, "1")
    if SERVER_NAME in tool_name and tool_name.endswith("load_skill") and is_first_page:
        return [Load(id, time, name, "skillkit")]
    return []


def parse_injected_text(id: str, time: RawTime, text: str) -> list[Event]:
    """Return the events in `text` that skillkit added: a started skill or a suggestion."""
    if match := _STARTED_SKILL.match(text):
        return [Load(id, time, match[1], "skillkit")]
    skill_ids = parse_suggestion_statement(text)
    return [Suggestion(skill_ids)] if skill_ids else []


def parse_user_text(id: str, time: RawTime, text: str) -> list[Event]:
    """Return a `Prompt` for `text`, and a `Load` if `text` is a skill that the user started."""
    if _STARTED_SKILL.match(text):
        return [Prompt(id, time, ""), *parse_injected_text(id, time, text)]
    return [Prompt(id, time, text)]


def iterate_texts(content: object) -> Iterator[str]:
    """Yield each text in `content`, which is a string or a list of strings and text parts."""
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if isinstance(text, str):
            yield text
