"""What the framework integrations share: skill suggestions, and fitting a framework's messages.

An integration converts each of its framework's messages to a Chat Completions message, so that
one conversion serves every provider. The allocator fits those, and `match_sources` relates the
result to the originals. Only a message that the allocator edited has to be converted back.
"""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from skillkit.context.allocator import Allocator
from skillkit.context.body import JsonObject
from skillkit.errors import InputError
from skillkit.library import Library
from skillkit.tools import Tools

# The allocator preserves unknown keys of a message and does not count them.
PINNED_KEY = "skillkit_is_pinned"
_SOURCE_INDEX_KEY = "skillkit_source_index"
_MAX_CACHED_SUGGESTIONS = 4_096


@dataclass(frozen=True)
class FittedMessage:
    """One message of a fitted request.

    `source_index` is the index of the message that it came from, or None if the allocator
    inserted it. `is_edited` is false if that original can be sent as it is.
    """

    message: JsonObject
    source_index: int | None
    is_edited: bool


class SkillIntegration:
    """The base of each integration.

    `library` is a `Library` or its `Tools`; by default, the skills in the default directories.
    `window` is the context window in tokens; by default, the model's. Pass `allocator` instead
    to set any other option of the allocator. `suggest` names matching skills after each prompt.

    Raises `InputError` if both `window` and `allocator` are given.
    """

    def __init__(
        self,
        library: Library | Tools | None = None,
        *,
        window: int | None = None,
        allocator: Allocator | None = None,
        suggest: bool = True,
    ) -> None:
        if window and allocator:
            raise InputError("both `window=` and `allocator=` are given", "Keep one of them.")
        self.skill_tools = library if isinstance(library, Tools) else Tools(library or Library())
        settings = self.skill_tools.library.settings
        self.allocator = copy.copy(allocator or Allocator(window=window, settings=settings))
        is_pinned_by_user = self.allocator.is_pinned or (lambda message: False)
        self.allocator.is_pinned = lambda message: (
            PINNED_KEY in message or is_pinned_by_user(message)
        )
        if summariser := self.allocator.summariser:
            self.allocator.summariser = lambda messages: summariser(
                [{k: v for k, v in m.items() if k != _SOURCE_INDEX_KEY} for m in messages]
            )
        self._is_suggesting = suggest
        # Besides saving time, this keeps earlier prompts unchanged when a skill is edited.
        self._get_suggestion = lru_cache(_MAX_CACHED_SUGGESTIONS)(self._compute_suggestion)

    def add_suggestions(self, messages: Sequence[JsonObject], text_type: str) -> list[JsonObject]:
        """Return `messages`, in Chat or Responses format, with suggestions after users' prompts.

        A skill that was loaded earlier is not suggested. `text_type` is the type of a text block.
        """
        if not self._is_suggesting:
            return list(messages)
        loaded_names: frozenset[str] = frozenset()
        results = []
        for message in messages:
            loaded_names = loaded_names.union(_list_loaded_names(message))
            if message.get("role") == "user":
                content = message["content"]
                if suggestion := self._get_suggestion(_join_text(content), loaded_names):
                    message = message | {"content": append_text(content, suggestion, text_type)}
            results.append(message)
        return results

    def build_chat_request(self, fields: JsonObject, messages: Sequence[JsonObject]) -> JsonObject:
        """Return the request to fit: `fields`, and `messages` with suggestions and indexes."""
        return fields | {
            "messages": [
                message | {_SOURCE_INDEX_KEY: index}
                for index, message in enumerate(self.add_suggestions(messages, "text"))
            ]
        }

    def _compute_suggestion(self, prompt: str, loaded_names: frozenset[str]) -> str:
        return self.skill_tools.suggest(prompt, exclude=loaded_names)


def match_sources(request: JsonObject, messages: Sequence[JsonObject]) -> Iterator[FittedMessage]:
    """Yield the messages of the fitted `request`, which was built from `messages`."""
    for fitted_message in request["messages"]:
        message = dict(fitted_message)
        index = message.pop(_SOURCE_INDEX_KEY, None)
        yield FittedMessage(message, index, index is None or message != messages[index])


def restore_items(
    fitted_blocks: Sequence[JsonObject], blocks: Sequence[JsonObject], items: Sequence[Any]
) -> list[Any]:
    """Return `fitted_blocks` with each unedited block replaced by the item that it came from.

    `blocks[i]` is the converted form of the framework's `items[i]`.
    """
    return [items[blocks.index(block)] if block in blocks else block for block in fitted_blocks]


def _join_text(content: str | list[JsonObject]) -> str:
    """Return the text of a message's `content`, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if isinstance(block.get("text"), str))


def append_text(content: str | Sequence[Any], text: str, text_type: str = "text") -> Any:
    """Return `content` followed by `text`, in the same form."""
    if isinstance(content, str):
        return f"{content}\n\n{text}" if content else text
    return [*content, {"type": text_type, "text": text}]


def build_tool_call(call_id: str, name: str, arguments_json: str) -> JsonObject:
    """Return one entry of a Chat message's `tool_calls`."""
    function = {"name": name, "arguments": arguments_json}
    return {"id": call_id, "type": "function", "function": function}


def _list_loaded_names(message: JsonObject) -> Iterator[str]:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    for call in [message] if message.get("type") == "function_call" else calls:
        if call["name"] == "load_skill":
            with suppress(ValueError, LookupError, TypeError):  # The model wrote the arguments.
                yield str(json.loads(call["arguments"])["name"])
