"""Applying an eviction plan to a request, so that the result is still valid for its provider."""

from collections.abc import Sequence
from typing import Any

from skillkit.context.body import JsonObject
from skillkit.context.eviction import EvictionPlan
from skillkit.context.notices import ACKNOWLEDGEMENT, DROPPED_MESSAGES_NOTICE
from skillkit.context.request import Message, Part, Request, Role
from skillkit.tokens.models import Model

# An edited message that has none of these fields, or only empty ones, is removed.
_CONTENT_KEYS = ("content", "tool_calls", "function_call")


def write_body(
    request: Request, plan: EvictionPlan, summaries: Sequence[str], model: Model
) -> JsonObject:
    """Return the body of `request` with `plan` applied. `request` is not changed."""
    if not plan.edits.spans and not plan.edits.part_edits:
        return request.body
    dropped_indexes = plan.edits.get_dropped_indexes()
    notice_texts = [DROPPED_MESSAGES_NOTICE, *summaries, *plan.carried_texts]
    notice_index = _find_notice_index(request.messages, dropped_indexes)
    writer = _ItemWriter(request, model)
    for message, item in zip(request.messages, request.items, strict=True):
        if message.index == notice_index and plan.includes_notice:
            writer.add_notice("\n\n".join(notice_texts))
        edited_item = None if message.index in dropped_indexes else _edit_item(item, message, plan)
        if edited_item is None:
            writer.skip_message()
        else:
            writer.add_message(message, edited_item)
    items = request.format.repair_items(request.items, writer.finish_items())
    return request.body | {request.format.messages_key: items}


def _find_notice_index(messages: list[Message], dropped_indexes: set[int]) -> int | None:
    """Return the index of the message before which the notice of dropped messages belongs."""
    if not dropped_indexes:
        return None
    first_index = min(dropped_indexes)
    for message in messages[first_index:]:
        if message.index not in dropped_indexes and message.role != "system":
            if message.role == "user":
                return first_index
            break
    # A user message between two steps would end the turn, so it goes after the turn's first.
    for message in reversed(messages[:first_index]):
        if message.role != "system" and message.is_ignored:
            break
        if message.role == "user":
            return message.index + 1
    return first_index


class _ItemWriter:
    """Builds the message list, and restores a valid order of roles across each removed run."""

    def __init__(self, request: Request, model: Model) -> None:
        self._format = request.format
        # Many open models' chat templates reject two consecutive messages with the same role.
        self._requires_alternation = model.family not in ("openai", "anthropic")
        self._items: list[Any] = []
        self._previous_role: Role | None = None
        self._follows_removal = False
        # System messages are held until it is known which of their neighbours remain.
        self._pending_system_items: list[tuple[Message, Any]] = []

    def skip_message(self) -> None:
        self._follows_removal = True

    def add_notice(self, text: str) -> None:
        if self._requires_alternation and self._previous_role in ("user", "tool"):
            self._add_text("assistant", ACKNOWLEDGEMENT)
        self._add_text("user", text)
        self._follows_removal = True

    def add_message(self, message: Message, item: Any) -> None:
        if message.role != "system":
            if self._follows_removal or self._pending_system_items:
                self._write_transition(message.role)
            self._items.append(item)
            self._previous_role = message.role
        elif self._format.restricts_system_position:
            self._pending_system_items.append((message, item))
        else:
            self._items.append(item)

    def finish_items(self) -> list[Any]:
        self._write_transition(None)
        return self._items

    def _write_transition(self, next_role: Role | None) -> None:
        """Write what must come between the previous message and one that has `next_role`."""
        pending_items, self._pending_system_items = self._pending_system_items, []
        if not self._follows_removal:
            self._items += [item for _, item in pending_items]
            return
        self._follows_removal = False
        system_items = [item for message, item in pending_items if not message.is_ignored]
        follows_user = self._previous_role in ("user", "tool")
        if not follows_user and (system_items or next_role == "assistant"):
            self._add_text("user", DROPPED_MESSAGES_NOTICE)
            follows_user = True
        self._items += self._format.merge_system_items(system_items)
        requires_assistant = system_items or (follows_user and self._requires_alternation)
        if requires_assistant and next_role in ("user", "tool"):
            self._add_text("assistant", ACKNOWLEDGEMENT)

    def _add_text(self, role: Role, text: str) -> None:
        self._items.append(self._format.build_message(role, text))
        self._previous_role = role


def _edit_item(item: Any, message: Message, plan: EvictionPlan) -> Any:
    """Return `item` with the edits to its parts, or None if no content is left."""
    edits = plan.edits.part_edits
    if edits.keys().isdisjoint(message.parts):
        return item
    # Blocks are matched by identity, which is unique because the body is a private copy.
    edits_by_block = {id(p.block): (p, edits[p].segments) for p in message.parts if p in edits}
    if id(item) in edits_by_block and not edits_by_block[id(item)][1]:
        return None
    edited_item = _edit_value(item, edits_by_block)
    if all(segments for _, segments in edits_by_block.values()):
        return edited_item
    if not any(edited_item.get(key) for key in _CONTENT_KEYS):
        return None
    # Chat rejects an empty list where it accepts an absent field or null content.
    for key in [key for key, value in edited_item.items() if value == [] and item[key]]:
        edited_item[key] = None
        if key != "content":
            del edited_item[key]
    return edited_item


def _edit_value(value: Any, edits_by_block: dict[int, tuple[Part, list[str]]]) -> Any:
    if isinstance(value, list):
        return [
            _edit_value(child, edits_by_block)
            for child in value
            if id(child) not in edits_by_block or edits_by_block[id(child)][1]
        ]
    if not isinstance(value, dict):
        return value
    if id(value) in edits_by_block:
        part, segments = edits_by_block[id(value)]
        assert part.rewrite, "only a part that has a rewriter is given new text"
        return part.rewrite(value, "".join(segments))
    return {key: _edit_value(child, edits_by_block) for key, child in value.items()}
