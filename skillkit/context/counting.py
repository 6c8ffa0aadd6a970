"""Counting a parsed request: its text, attachments, message overhead and tool definitions."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache

from skillkit.context.body import JsonObject, serialize_json
from skillkit.context.formats.blocks import find_nested_field
from skillkit.context.media import count_media_tokens
from skillkit.context.notices import build_truncation_notice
from skillkit.context.request import Attachment, FunctionDefinition, Message, Part, Request
from skillkit.context.tool_listing import has_flat_schema, render_tool_listing
from skillkit.tokens.counters import TokenCounter, counter_for
from skillkit.tokens.models import Model, normalize_model_name

MAX_CACHED_COUNTS = 500_000
_MAX_CACHED_MODELS = 32
JOIN_TOKENS = 3  # The most that concatenating two texts adds to the sum of their counts.

# The overhead of a message (including its role), of a call and of a result. Only OpenAI's first
# figure is published. The others are high, so that an error makes the request smaller.
_OVERHEAD_TOKENS = {"openai": (4, 12, 8), "anthropic": (5, 40, 30)}
_DEFAULT_OVERHEAD_TOKENS = (6, 24, 16)
_REPLY_PRIMER_TOKENS = 3
# The models for which OpenAI has published the overhead.
_EXACT_MODEL_PREFIXES = ("gpt-3.5", "gpt-4", "chatgpt-4o")
# Encrypted reasoning is base64 of text that has about four characters per token.
_ENCRYPTED_CHARACTERS_PER_TOKEN = 5


@dataclass(frozen=True)
class RequestCount:
    """A request's input tokens. `overhead_tokens` is the part that is outside its messages."""

    total_tokens: int
    overhead_tokens: int
    is_exact: bool


class RequestTokenCounter:
    """Counts requests for one model. Counts from an estimating tokenizer are central estimates."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tokenizer = counter_for(model)
        self.count_text = _get_text_counter(self.tokenizer)
        self._count_media = _get_media_counter(model)
        overhead_tokens = _OVERHEAD_TOKENS.get(model.family, _DEFAULT_OVERHEAD_TOKENS)
        self.message_overhead, self._call_overhead, self._result_overhead = overhead_tokens
        single_turn_tokens = self.tokenizer.count_chat([_build_turn("user")], None)
        self._has_template = single_turn_tokens is not None
        if single_turn_tokens is not None:
            turns = [_build_turn(role) for role in ("user", "assistant", "user")]
            added_tokens = self._count_template(turns, []) - single_turn_tokens
            self.message_overhead = max(1, (added_tokens + 1) // 2)

    def count_request(self, request: Request, *, use_template: bool = True) -> RequestCount:
        """Count `request`, and assign `tokens` on each of its messages and parts.

        The total is the sum of the messages and the overhead. If the model has a chat template
        and `use_template` is true, it is the count of the rendered template instead.
        """
        messages, definitions = request.all_messages, request.definitions
        unlisted_tokens = definitions.hosted_tool_tokens + sum(
            self.count_text(serialize_json(value)) for value in definitions.json_values
        )
        overhead_tokens = self._count_tools(request) + unlisted_tokens
        total_tokens = self.count_messages(messages) + overhead_tokens
        if self._has_template and use_template:
            media_tokens = sum(self.count_attachments(p) for m in messages for p in m.parts)
            turns = [turn for message in messages for turn in _build_template_turns(message)]
            rendered_tokens = self._count_template(turns, definitions.tools)
            estimated_tokens = media_tokens + unlisted_tokens
            is_exact = not estimated_tokens
            return RequestCount(rendered_tokens + estimated_tokens, overhead_tokens, is_exact)
        is_exact = not unlisted_tokens and self._has_published_overhead(request)
        return RequestCount(total_tokens, overhead_tokens, is_exact)

    def count_messages(self, messages: Sequence[Message]) -> int:
        """Assign `tokens` on each message and part, and return the sum over `messages`."""
        count_text, total_tokens = self.count_text, 0
        for message in messages:
            if message.is_ignored:
                continue
            tokens = self.message_overhead + (count_text(message.name) + 1 if message.name else 0)
            for part in message.parts:
                part.tokens = count_text(part.text) if part.text else 0
                if part.attachments:
                    # Encrypted reasoning contains everything that its visible summary describes.
                    combine = max if part.kind in ("thinking", "reasoning") else sum
                    part.tokens = combine((part.tokens, self.count_attachments(part)))
                tokens += part.tokens
                if part.kind == "call":
                    tokens += self._call_overhead + count_text(part.tool_name)
                elif part.kind == "result":
                    tokens += self._result_overhead
            message.tokens = tokens
            total_tokens += tokens
        return total_tokens

    def count_attachments(self, part: Part, *, include_encrypted: bool = True) -> int:
        """Return the tokens of the attachments of `part`."""
        tokens = 0
        for attachment in part.attachments:
            if attachment.kind == "encrypted":
                length = len(attachment.data) if isinstance(attachment.data, str | bytes) else 0
                tokens += include_encrypted * length // _ENCRYPTED_CHARACTERS_PER_TOKEN
            elif isinstance(attachment.data, str | bytes):
                tokens += self._count_media(attachment)
            else:  # A file or a stream can change between calls, so it is not memoized.
                tokens += count_media_tokens(attachment, self.model, self.count_text)
        return tokens

    def truncate_middle(self, text: str, max_tokens: int) -> str:
        """Return the head and tail of `text` within `max_tokens`, around a notice of the cut."""
        truncated_text, tokens, retained_length = text, self.count_text(text), len(text)
        while tokens > max_tokens and retained_length:
            # 2% under the proportional length, so that the loop usually runs once.
            retained_length = max(0, retained_length * max_tokens * 49 // (tokens * 50))
            tail_length = retained_length // 3
            head, tail = text[: retained_length - tail_length], text[len(text) - tail_length :]
            truncated_text = head + build_truncation_notice(len(text) - retained_length) + tail
            tokens = self.count_text(truncated_text)
        return truncated_text

    def _count_tools(self, request: Request) -> int:
        """Return the tokens of the tool definitions and of the start of the reply."""
        tools, tool_choice = request.definitions.tools, request.body.get("tool_choice")
        if self._has_template:
            return self._count_template([_build_turn("user")], tools) - self.message_overhead
        tokens = _REPLY_PRIMER_TOKENS
        if tools and self.model.family == "openai":
            # The listing joins the system message if there is one, and shares its overhead.
            has_system_message = request.all_messages[0].role == "system"
            tokens += self.count_text(render_tool_listing(tools)) + 9 - 4 * has_system_message
            if forced_name := find_nested_field(tool_choice, "name"):
                tokens += 7 + self.count_text(str(forced_name))
            return tokens + (tool_choice == "none")
        if self.model.family == "anthropic" and request.body.get("tools"):
            choice_type = find_nested_field(tool_choice, "type") or tool_choice
            tokens += self.model.tool_prompt[choice_type in ("required", "any", "tool", "function")]
        return tokens + sum(self.count_text(serialize_json(_build_function(t))) for t in tools)

    def _count_template(self, turns: list[JsonObject], tools: list[FunctionDefinition]) -> int:
        functions = [{"type": "function", "function": _build_function(tool)} for tool in tools]
        return self.tokenizer.count_chat(turns, functions or None) or 0

    def _has_published_overhead(self, request: Request) -> bool:
        return (
            self.tokenizer.exact
            and request.format.name == "chat"
            and normalize_model_name(self.model.name).startswith(_EXACT_MODEL_PREFIXES)
            and all(part.kind == "text" for message in request.messages for part in message.parts)
            and all(map(has_flat_schema, request.definitions.tools))
        )


def _memoize_counts[T: (str, Attachment)](count: Callable[[T], int]) -> Callable[[T], int]:
    """Return `count` with a cache, because the whole history is counted again on every turn."""
    # Keyed by hash, because the content itself would keep finished conversations in memory.
    get_cache_entry: Callable[[int], list[int]] = lru_cache(MAX_CACHED_COUNTS)(lambda _: [])

    def get_count(content: T) -> int:
        entry = get_cache_entry(hash(content))
        if not entry:
            entry.append(count(content))
        return entry[0]

    return get_count


@cache
def _get_text_counter(tokenizer: TokenCounter) -> Callable[[str], int]:
    return _memoize_counts(tokenizer.count)


@lru_cache(_MAX_CACHED_MODELS)
def _get_media_counter(model: Model) -> Callable[[Attachment], int]:
    def count_media(attachment: Attachment) -> int:
        return count_media_tokens(attachment, model, counter_for(model).count)

    return _memoize_counts(count_media)


def _build_function(tool: FunctionDefinition) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def _build_turn(role: str, content: str = "") -> JsonObject:
    return {"role": role, "content": content}


def _build_template_turns(message: Message) -> list[JsonObject]:
    """Return `message` in the form in which a model server passes it to a chat template."""
    turns, calls, texts = [], [], []
    for part in message.parts:
        if part.kind == "result":
            turns.append(_build_turn("tool", part.text) | {"tool_call_id": part.call_id})
        elif part.kind == "call":
            function: JsonObject = {"name": part.tool_name, "arguments": part.text}
            with suppress(ValueError, RecursionError):
                function["arguments"] = json.loads(part.text)
            calls.append({"id": part.call_id, "type": "function", "function": function})
        elif part.text:
            texts.append(part.text)
    if texts or not turns:
        turn = _build_turn("user" if message.role == "tool" else message.role, "\n".join(texts))
        turns.append(turn | {"tool_calls": calls} if calls else turn)
    return turns
