"""The OpenAI Chat Completions format, with the fields that gateways add for other providers."""

from functools import partial
from typing import Any

from skillkit.context.body import (
    JsonObject,
    get_optional,
    get_required,
    parse_object,
    parse_objects,
)
from skillkit.context.formats import anthropic
from skillkit.context.formats.blocks import (
    ASSUMED_TOOL_TOKENS,
    ROLES,
    add_function_tool,
    add_output_schemas,
    build_call_part,
    build_opaque_part,
    build_result_part,
    get_result_status,
    get_role,
    replace_content,
)
from skillkit.context.formats.responses import add_system_breakpoint
from skillkit.context.request import Attachment, Definitions, Message, Part, Request, RequestFormat
from skillkit.tokens.models import Model

# LiteLLM and OpenRouter return a provider's signed reasoning in these fields.
THINKING_LIST_KEYS = ("thinking_blocks", "reasoning_details")
_TEXT_KEYS = ("refusal", "reasoning", "reasoning_content", "thinking")
_UNCOMMON_KEYS = frozenset(
    ("function_call", "audio", "extra_content", *_TEXT_KEYS, *THINKING_LIST_KEYS)
)


class ChatFormat(RequestFormat):
    """Reads and writes OpenAI Chat Completions bodies."""

    name = "chat"
    messages_key = "messages"
    system_key = "messages"

    def reject_server_state(self, body: JsonObject) -> None:
        """Chat Completions stores no conversation."""

    def parse_messages(self, body: JsonObject) -> tuple[list[Any], list[Message]]:
        items = get_required(body, "messages", list)
        messages = parse_objects(body, "messages", _parse_message)
        anthropic.add_loaded_definitions(body, messages)
        return items, messages

    def parse_system(self, body: JsonObject) -> list[Part]:
        return []

    def parse_definitions(self, body: JsonObject) -> Definitions:
        definitions = Definitions()
        # Gateways pass Anthropic's tools through, and that parser also reads OpenAI's.
        parse_objects(body, "tools", partial(anthropic.add_tool, definitions))
        parse_objects(body, "functions", partial(add_function_tool, definitions))
        add_output_schemas(definitions, body)
        if body.get("web_search_options") is not None:
            definitions.hosted_tool_tokens += ASSUMED_TOOL_TOKENS
        return definitions

    def build_body(
        self, fields: JsonObject, system_text: str, tools: list[Any], items: list[Any]
    ) -> JsonObject:
        system_items = [self.build_message("system", system_text)] if system_text else []
        return super().build_body(fields, "", tools, system_items + items)

    def add_breakpoints(self, request: Request, model: Model) -> None:
        add_system_breakpoint(request, model, "text")


def _parse_message(item: JsonObject) -> Message:
    role, content = get_role(item, ROLES), item.get("content")
    if role == "tool":
        # A legacy function result is paired with its call by the function's name.
        call_id = get_optional(item, "name" if item["role"] == "function" else "tool_call_id", str)
        status = get_result_status(item) if len(item) > 3 else "unknown"
        return Message(role, [build_result_part(item, "content", call_id, status)])
    if type(content) is str and content:
        message = Message(role, [Part("text", content, item, replace_content)])
    elif role == "assistant" and content in (None, ""):
        message = Message(role, [])
    else:
        message = anthropic.build_block_message(role, item)
    if len(item) > 2 or not message.parts:  # It can have fields besides `role` and `content`.
        message.name = get_optional(item, "name", str) if "name" in item else ""
        if "images" in item:
            message.parts += map(_parse_image, get_optional(item, "images", list))
        if role == "assistant":
            _add_assistant_fields(message, item)
    return message


def _add_assistant_fields(message: Message, item: JsonObject) -> None:
    """Add the parts for the fields other than `content`."""
    if item.get("tool_calls"):
        # Some frameworks repeat each call as a `tool_use` block.
        for part in message.parts:
            if part.kind == "call":
                part.kind, part.call_id = "opaque", None
        for parts in parse_objects(item, "tool_calls", _parse_tool_call):
            message.parts += parts
    if _UNCOMMON_KEYS.isdisjoint(item):
        return
    if item.get("function_call"):
        message.parts.append(parse_object(item, "function_call", _parse_legacy_call))
    for key in _TEXT_KEYS:
        if type(item.get(key)) is str:
            message.parts.append(Part("opaque", item[key]))
    for key in THINKING_LIST_KEYS:
        if item.get(key):
            for parts in parse_objects(item, key, anthropic.parse_thinking_block):
                message.parts += parts
    if item.get("extra_content"):  # Gemini's thought signature for a reply without calls.
        message.parts.append(build_opaque_part(item["extra_content"], "reasoning"))
    if item.get("audio"):
        message.parts.append(Part("opaque", attachments=[Attachment("audio")]))


def _parse_image(image: object) -> Part:
    """Ollama lists images as base64 text, and OpenRouter returns generated ones as blocks."""
    if isinstance(image, dict):
        return build_opaque_part(image)
    return Part("opaque", attachments=[Attachment("image", image)])


def _parse_tool_call(call: JsonObject) -> list[Part]:
    key = "custom" if call.get("type") == "custom" else "function"
    # Gemini's Chat endpoint returns empty ids, and Ollama none. These are paired in order.
    call_id = get_optional(call, "id", str)
    parts = [parse_object(call, key, lambda function: build_call_part(function, call_id))]
    if call.get("extra_content"):  # Gemini's thought signature.
        parts.append(build_opaque_part(call["extra_content"], "reasoning"))
    return parts


def _parse_legacy_call(call: JsonObject) -> Part:
    return build_call_part(call, get_required(call, "name", str))
