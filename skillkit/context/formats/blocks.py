"""Parsing that the Chat, Responses and Anthropic formats share: content blocks and tools."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from skillkit.context.body import (
    FieldError,
    JsonObject,
    get_optional,
    get_required,
    parse_object,
    parse_objects,
    serialize_json,
)
from skillkit.context.request import (
    Attachment,
    CallStatus,
    Definitions,
    Dependencies,
    FunctionDefinition,
    Part,
    PartKind,
    Role,
)

type BlockParser = Callable[[JsonObject], list[Part]]

MAX_BREAKPOINTS = 4
# The assumed cost of a hosted tool whose provider publishes no figure.
ASSUMED_TOOL_TOKENS = 500
# The assumed cost of the tools of a remote MCP server that the request does not list.
ASSUMED_MCP_SERVER_TOKENS = 2_000

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
MEDIA_KINDS: dict[str, Any] = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("document", "file", "input_file"), "file"),
}

_DATA_KEYS = ("data", "file_data", "base64", "url", "image_url", "audio_url", "video_url")
_ENCRYPTED_KEYS = ("encrypted_content", "encrypted_stdout", "signature", "thought_signature")
_ENCRYPTED_DATA_TYPES = ("redacted_thinking", "reasoning.encrypted")
# The model never sees these. Cache breakpoints also move from one request to the next.
_HIDDEN_KEYS = ("cache_control", "prompt_cache_breakpoint", "authorization", "headers")
_TOOL_VERSION_PATTERN = re.compile(r"_20\d\d_?\d\d_?\d\d\Z")


def get_role(item: JsonObject, allowed_roles: Collection[str]) -> Role:
    """Return the role of `item`, or raise `FieldError` if it is not in `allowed_roles`."""
    role = item.get("role")
    if type(role) is str and role in allowed_roles:
        return ROLES[role]
    cause = f"is {get_required(item, 'role', str)[:40]!r}"
    raise FieldError("role", cause, f"Use one of: {', '.join(allowed_roles)}.")


def build_server_state_error(path: str, hint: str) -> FieldError:
    """Return the error for a field that refers to content which is not in the request."""
    cause = "refers to content on the server, where it can be neither counted nor trimmed"
    return FieldError(path, cause, hint)


def replace_field(key: str, block: JsonObject, text: str) -> JsonObject:
    """Return a copy of `block` in which `key` has the value `text`."""
    return block | {key: text}


replace_content = partial(replace_field, "content")
_replace_text = partial(replace_field, "text")


def parse_content(
    parent: JsonObject, key: str, block_parsers: Mapping[str, BlockParser]
) -> list[Part]:
    """Return the parts of `parent[key]`, which is a string or a list of blocks."""
    content = parent.get(key)
    if type(content) is str:
        rewrite = replace_content if key == "content" else partial(replace_field, key)
        return [Part("text", content, parent, rewrite)]
    if type(content) is not list:
        cause = "must be a string or a list of blocks" if key in parent else "is missing"
        raise FieldError(key, cause, "Give it text.")

    def parse_block(block: JsonObject) -> list[Part]:
        return block_parsers.get(get_required(block, "type", str), parse_opaque_block)(block)

    return [part for parts in parse_objects(parent, key, parse_block) for part in parts]


def parse_text_block(block: JsonObject) -> list[Part]:
    """Text is counted with the tokenizer. Only the skill pages in it can be replaced."""
    parts = [Part("text", get_required(block, "text", str), block, _replace_text)]
    return [*parts, build_opaque_part(block["citations"])] if block.get("citations") else parts


def parse_media_block(block: JsonObject) -> list[Part]:
    """Media is counted by the provider's rule, and can be replaced with a text block."""
    part = build_opaque_part(block)
    if part.attachments:
        part.kind, part.block, part.rewrite = "media", block, _replace_with_text_block
    return [part]


def parse_opaque_block(block: JsonObject) -> list[Part]:
    """The block is counted as the text and media in it, and is never edited."""
    return [build_opaque_part(block)]


COMMON_BLOCK_PARSERS: dict[str, BlockParser] = {
    **dict.fromkeys(("text", "input_text", "output_text"), parse_text_block),
    **dict.fromkeys(MEDIA_KINDS, parse_media_block),
    "refusal": parse_opaque_block,
}


def build_call_part(call: JsonObject, call_id: str) -> Part:
    """Return the part for a call that has `name` and either `arguments` or `input`."""
    arguments = call["arguments"] if "arguments" in call else call.get("input", "")
    text = arguments if type(arguments) is str else serialize_json(arguments)
    return Part("call", text, None, None, (), get_required(call, "name", str), call_id)


def build_result_part(
    block: JsonObject, key: str, call_id: str | None, status: CallStatus = "unknown"
) -> Part:
    """Return the part for the result in `block[key]`. Clearing replaces it with a string."""
    rewrite = replace_content if key == "content" else partial(replace_field, key)
    content = block.get(key)
    if type(content) is str or content is None:
        return Part("result", content or "", block, rewrite, (), "", call_id, status)
    parts = parse_content(block, key, COMMON_BLOCK_PARSERS)
    text = "\n".join(part.text for part in parts if part.text)
    attachments = [attachment for part in parts for attachment in part.attachments]
    return Part("result", text, block, rewrite, attachments, call_id=call_id, status=status)


def get_result_status(result: JsonObject) -> CallStatus:
    """Return the outcome that a result's `status` or `is_error` field states."""
    if result.get("status") == "running":
        return "running"
    if result.get("is_error") or result.get("status") == "failed":
        return "failed"
    return "succeeded" if result.get("is_error") is False else "unknown"


def build_opaque_part(
    value: object, kind: PartKind = "opaque", dependencies: Dependencies | None = None
) -> Part:
    """Return a read-only part that holds all the text and attachments in a JSON value."""
    texts: list[str] = []
    attachments: list[Attachment] = []
    _collect_content(value, texts, attachments)
    return Part(kind, "\n".join(texts), attachments=attachments, dependencies=dependencies)


def _collect_content(value: object, texts: list[str], attachments: list[Attachment]) -> None:
    if isinstance(value, list):
        for child in value:
            _collect_content(child, texts, attachments)
    elif not isinstance(value, dict):
        texts.append(str(value))
    elif attachment := _parse_attachment(value):
        attachments.append(attachment)
        texts.extend(str(value[key]) for key in ("title", "context") if value.get(key))
    else:
        has_encrypted_data = value.get("type") in _ENCRYPTED_DATA_TYPES
        for key, child in value.items():
            is_encrypted = key in _ENCRYPTED_KEYS or (has_encrypted_data and key == "data")
            if is_encrypted and isinstance(child, str):
                attachments.append(Attachment("encrypted", child))
            elif child is not None and key not in _HIDDEN_KEYS:
                texts.append(str(key))
                _collect_content(child, texts, attachments)


def _parse_attachment(block: JsonObject) -> Attachment | None:
    match block:
        case {"source": {"type": "text" | "content"}}:
            return None
        case {"type": str(block_type)} if block_type in MEDIA_KINDS:
            detail = find_nested_field(block, "detail")
            data = find_nested_field(block, *_DATA_KEYS)
            return Attachment(MEDIA_KINDS[block_type], data, str(detail or ""))
        # The frames and the sound of a video interval have no type.
        case {"image_url": str(data), "timestamp_seconds": _}:
            return Attachment("image", data)
        case {"audio_url": str(data), "start_seconds": _}:
            return Attachment("audio", data)
    return None


def find_nested_field(value: object, *keys: str) -> Any:
    """Return the first scalar under one of `keys`, in the object `value` or one level down."""
    for parent in [value, *value.values()] if isinstance(value, dict) else []:
        for key in keys if isinstance(parent, dict) else ():
            if parent.get(key) and not isinstance(parent[key], dict | list):
                return parent[key]
    return None


def _replace_with_text_block(block: JsonObject, text: str) -> JsonObject:
    # Chat shares the type `input_audio` with Responses, and nests the data under that key.
    is_responses_block = block["type"].startswith("input_") and block["type"] not in block
    breakpoints = {key: block[key] for key in _HIDDEN_KEYS if key in block}
    return {"type": "input_text" if is_responses_block else "text", "text": text, **breakpoints}


def add_function_tool(definitions: Definitions, tool: JsonObject) -> None:
    """Add a tool that the caller defines, in the shape of any of the three formats."""
    for key in ("function", "custom"):
        if key in tool:
            return parse_object(tool, key, partial(add_function_tool, definitions))
    schema = get_optional(tool, "input_schema" if "input_schema" in tool else "parameters", dict)
    name, description = get_required(tool, "name", str), get_optional(tool, "description", str)
    definitions.tools.append(FunctionDefinition(name, description, schema))
    for key in ("input_examples", "output_schema", "format"):
        if tool.get(key):
            definitions.json_values.append(tool[key])
    return None


def add_hosted_tool(
    definitions: Definitions, tool: JsonObject, tokens_by_type: Mapping[str, int]
) -> None:
    """Add a tool that the provider defines. `tokens_by_type` has types without their versions."""
    tool_type = _TOOL_VERSION_PATTERN.sub("", get_required(tool, "type", str))
    definitions.hosted_tool_tokens += tokens_by_type.get(tool_type, ASSUMED_TOOL_TOKENS)
    definitions.json_values.append({k: v for k, v in tool.items() if k not in _HIDDEN_KEYS})


def is_function_tool(tool: JsonObject) -> bool:
    """Return whether the caller, not the provider, defines `tool`."""
    return tool.get("type") in (None, "function", "custom")


def add_output_schemas(definitions: Definitions, body: JsonObject) -> None:
    """Add the schema of the answer, from whichever field of `body` has one."""
    schemas = [body.get(key) for key in ("response_format", "output_format", "text_format")]
    for key in ("text", "output_config"):
        if type(body.get(key)) is dict:
            schemas.append(body[key].get("format"))
    definitions.json_values.extend(filter(None, schemas))


def convert_to_blocks(parent: JsonObject, key: str, text_type: str = "text") -> list[JsonObject]:
    """Convert a string in `parent[key]` to a list of one block, in place. Return the list."""
    content = parent.get(key)
    if content and isinstance(content, str):
        content = parent[key] = [{"type": text_type, "text": content}]
    return content if isinstance(content, list) else []


def count_breakpoints(value: object, key: str, ttl: str | None = None) -> int:
    """Return the number of `key` fields, with `ttl` if given, on blocks and their children."""
    if isinstance(value, list):
        return sum(count_breakpoints(child, key, ttl) for child in value)
    if not isinstance(value, dict):
        return 0
    marker = value.get(key)
    is_marked = isinstance(marker, dict) and ttl in (None, marker.get("ttl"))
    return is_marked + count_breakpoints([value.get("content"), value.get("output")], key, ttl)
