"""The request formats, one module each, and the detection of a body's format.

Each module maps every type of block, item and tool that its API defines to a parser. The parts
that a parser returns determine how the type is counted, what it must stay with, and whether it
can be cleared. A type that is not in a table is counted as text and never edited.
"""

from collections.abc import Callable
from typing import Any

from skillkit.context.body import FieldError, JsonObject, get_optional, get_required
from skillkit.context.formats.anthropic import ANTHROPIC_BLOCK_PARSERS, AnthropicFormat
from skillkit.context.formats.chat import ChatFormat
from skillkit.context.formats.gemini import GeminiFormat
from skillkit.context.formats.responses import ResponsesFormat
from skillkit.context.request import RequestFormat

FORMATS: dict[str, RequestFormat] = {
    request_format.name: request_format
    for request_format in (ChatFormat(), ResponsesFormat(), AnthropicFormat(), GeminiFormat())
}

_ANTHROPIC_BLOCK_TYPES = (*ANTHROPIC_BLOCK_PARSERS, "image", "document")
_CHAT_ROLES = ("tool", "function", "developer")


def detect_format(body: JsonObject, get_model_family: Callable[[], str]) -> RequestFormat:
    """Return the format of `body`, or raise `FieldError` if it has no message list.

    Plain text messages are valid in two formats, so for those `get_model_family` decides.
    """
    if "messages" in body:
        name = _detect_messages_format(body)
        return FORMATS[name or ("anthropic" if get_model_family() == "anthropic" else "chat")]
    for request_format in FORMATS.values():
        if request_format.messages_key in body:
            return request_format
    if isinstance(body.get("prompt"), dict):  # A stored prompt needs no `input`.
        return FORMATS["responses"]
    hint = "Pass a whole OpenAI Chat, OpenAI Responses, Anthropic Messages or Gemini body."
    raise FieldError("the request", "has no `messages`, `input` or `contents`", hint)


def detect_messages_key(items: list[Any]) -> str:
    """Return the field of a request body in which the saved message list `items` belongs."""
    for item in items:
        match item:
            case {"parts": _}:
                return "contents"
            case {"type": str()} if "role" not in item:
                return "input"
    return "messages"


def _detect_messages_format(body: JsonObject) -> str | None:
    match body:
        case {"system": _} | {"thread": {"type": _}} | {"resumption": {"token": _}}:
            return "anthropic"
        case {"max_completion_tokens": _} | {"messages": [{"role": "system"}, *_]}:
            return "chat"
    for tool in get_optional(body, "tools", list):
        if type(tool) is dict and ("input_schema" in tool or "function" in tool):
            return "chat" if "function" in tool else "anthropic"
    detected_name = None
    for item in get_required(body, "messages", list):
        if type(item) is not dict:
            break
        role, content = item.get("role"), item.get("content")
        if "tool_calls" in item or role in _CHAT_ROLES:
            return "chat"
        # Gateways accept Anthropic's blocks in a Chat body, so a later message can overrule this.
        if type(content) is list and any(
            type(block) is dict and block.get("type") in _ANTHROPIC_BLOCK_TYPES for block in content
        ):
            detected_name = "anthropic"
    return detected_name
