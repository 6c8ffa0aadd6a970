"""The Gemini `generateContent` format, as a REST body or as the arguments of Google's SDK.

Both camelCase and snake_case field names are valid. The SDK puts system text, tools and
generation options under `config`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from skillkit.context.body import (
    FieldError,
    JsonObject,
    check_type,
    get_optional,
    get_required,
    parse_object,
    parse_objects,
    serialize_json,
)
from skillkit.context.formats.blocks import (
    ASSUMED_MCP_SERVER_TOKENS,
    ASSUMED_TOOL_TOKENS,
    build_opaque_part,
    build_server_state_error,
    replace_field,
)
from skillkit.context.request import (
    Attachment,
    Definitions,
    Dependencies,
    FunctionDefinition,
    Message,
    Part,
    Request,
    RequestFormat,
    Role,
)
from skillkit.tokens.models import Model

# Google publishes no cost for any of these.
HOSTED_TOOL_TOKENS = {
    **dict.fromkeys(
        (
            *("code_execution", "computer_use", "enterprise_web_search", "exa_ai_search"),
            *("file_search", "google_maps", "google_search", "google_search_retrieval"),
            *("parallel_ai_search", "retrieval", "url_context"),
        ),
        ASSUMED_TOOL_TOKENS,
    ),
    "mcp_servers": ASSUMED_MCP_SERVER_TOKENS,
}
# Fields of a part that configure its content and are not shown to the model.
PART_OPTION_FIELDS = (
    *("audio_metadata", "document_metadata", "image_metadata", "spreadsheet_metadata"),
    *("video_metadata", "media_processing", "media_resolution", "part_metadata", "thought"),
)

_SERVER_STATE_FIELDS = {
    "cached_content": "cachedContent",
    "continuation_token": "continuationToken",
}
_ROLES: dict[str, Role] = {"user": "user", "model": "assistant", "function": "user", "tool": "user"}
_MEDIA_KINDS: dict[str, Any] = {"image": "image", "audio": "audio", "video": "video"}
_UPPERCASE_PATTERN = re.compile("[A-Z]")
_OFFSET_PATTERN = re.compile(r"(\d{1,9}(?:\.\d+)?)s")
_MAX_FRAMES_PER_SECOND = 24
_MAX_CACHED_NAMES = 1_000


def _parse_text(block: JsonObject, key: str) -> Part:
    """Text is editable unless it is a thought or is signed."""
    text = get_required(block, key, str)
    if block.get("thought"):
        return Part("opaque", text)
    is_signed = "thought_signature" in _normalize_keys(block)
    return Part("text", text, block, None if is_signed else partial(replace_field, key))


def _parse_thought_signature(block: JsonObject, key: str) -> Part:
    """A signature is never removed from its part: Gemini rejects a call that has lost one."""
    return Part("reasoning", attachments=[Attachment("encrypted", block[key])])


def _parse_media(block: JsonObject, key: str) -> Part:
    """Media is counted by Google's rule, and can be replaced with text unless it is signed."""
    is_signed = "thought_signature" in _normalize_keys(block)
    rewrite = None if is_signed else _replace_with_text
    return Part("media", "", block, rewrite, [_parse_attachment(block, key)])


def _parse_function_call(block: JsonObject, key: str) -> Part:
    """A call stays with its response. Ids are optional, so the two are paired in order."""

    def parse_call(call: JsonObject) -> Part:
        name = get_required(call, "name", str)
        return Part("call", serialize_json(call.get("args") or {}), tool_name=name, call_id="")

    return parse_object(block, key, parse_call)


def _parse_function_response(block: JsonObject, key: str) -> Part:
    """A response can be cleared, together with the media in it."""

    def parse_response(response: JsonObject) -> Part:
        name, payload = (
            get_required(response, "name", str),
            get_optional(response, "response", dict),
        )
        part = Part("result", serialize_json(payload), response, _replace_response, call_id="")
        match list(payload.values()):
            case [str(text)]:
                part.text = text
        part.tool_name, part.status = name, "failed" if payload.get("error") else "unknown"
        media_parts = parse_objects(response, "parts", _parse_part)
        part.attachments = [a for parts in media_parts for p in parts for a in p.attachments]
        return part

    return parse_object(block, key, parse_response)


def _parse_server_call(block: JsonObject, key: str) -> Part:
    """A call that Google ran stays with its result."""
    defined_id = str(get_required(block, key, dict).get("id") or "")
    return build_opaque_part(block[key], dependencies=Dependencies(defined_id))


def _parse_server_result(block: JsonObject, key: str) -> Part:
    """The result of a call that Google ran is returned unchanged."""
    result = _normalize_keys(get_required(block, key, dict))
    dependencies = Dependencies(referenced_ids=[str(result.get("id"))])
    part = build_opaque_part(result, "result", dependencies)
    part.tool_name = str(result.get("tool_type") or "code_execution").lower()
    return part


def _parse_opaque_field(block: JsonObject, key: str) -> Part:
    """The field is counted as the text in it, and is never edited."""
    return build_opaque_part(block[key])


PART_PARSERS: dict[str, Callable[[JsonObject, str], Part]] = {
    "text": _parse_text,
    "thought_signature": _parse_thought_signature,
    "inline_data": _parse_media,
    "file_data": _parse_media,
    "function_call": _parse_function_call,
    "function_response": _parse_function_response,
    "executable_code": _parse_server_call,
    "tool_call": _parse_server_call,
    "code_execution_result": _parse_server_result,
    "tool_response": _parse_server_result,
    "audio_transcription": _parse_opaque_field,
    "speech_metadata": _parse_opaque_field,
}


class GeminiFormat(RequestFormat):
    """Reads and writes Gemini `generateContent` bodies."""

    name = "gemini"
    messages_key = "contents"
    system_key = "system_instruction"
    default_model = "gemini-3.5-flash"

    def reject_server_state(self, body: JsonObject) -> None:
        options = _merge_options(body)
        for name, rest_name in _SERVER_STATE_FIELDS.items():
            if options.get(name):
                hint = "Omit it and pass the whole content in `contents`."
                raise build_server_state_error(f"{name} ({rest_name})", hint)

    def parse_messages(self, body: JsonObject) -> tuple[list[Any], list[Message]]:
        if body.get("contents") is None:
            raise FieldError("contents", "is missing", "Add it, as a list.")
        items = body["contents"] if type(body["contents"]) is list else [body["contents"]]
        messages: list[Message] = []
        for index, item in enumerate(items):
            try:
                message = _parse_content(item)
            except FieldError as error:
                raise error.prefix_path(f"contents[{index}]") from None
            # The SDK merges consecutive parts that are outside a content object.
            if index and _is_bare_part(item) and _is_bare_part(items[index - 1]):
                message.continues_previous = message.role == messages[-1].role
            messages.append(message)
        if resolution := _merge_options(body).get("media_resolution"):
            _apply_default_resolution(messages, str(resolution))
        return items, messages

    def parse_system(self, body: JsonObject) -> list[Part]:
        instruction = _merge_options(body).get("system_instruction")
        match instruction:
            case None | "":
                return []
            case {"parts": parts}:
                instruction = parts  # The API ignores the role.
        try:
            return _parse_content(instruction).parts
        except FieldError as error:
            raise error.prefix_path("system_instruction") from None

    def parse_definitions(self, body: JsonObject) -> Definitions:
        options, definitions = _merge_options(body), Definitions()
        if isinstance(options.get("tools"), dict):
            options["tools"] = [options["tools"]]
        parse_objects(options, "tools", partial(_add_tool, definitions))
        schemas = map(options.get, ("response_schema", "response_json_schema", "response_format"))
        definitions.json_values.extend(filter(None, schemas))
        return definitions

    def get_output_limit(self, body: JsonObject) -> int | None:
        return super().get_output_limit(_merge_options(body))

    def build_message(self, role: Role, text: str) -> JsonObject:
        return {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}

    def build_body(
        self, fields: JsonObject, system_text: str, tools: list[Any], items: list[Any]
    ) -> JsonObject:
        options = {"tools": tools, "system_instruction": system_text}
        config = get_optional(fields, "config", dict) | {k: v for k, v in options.items() if v}
        return fields | {"config": config, "contents": items}

    def add_breakpoints(self, request: Request, model: Model) -> None:
        """Gemini caches a prefix without breakpoints."""


def _parse_content(item: object) -> Message:
    if isinstance(item, list):
        return _build_message("user", [part for child in item for part in _parse_bare_part(child)])
    if _is_bare_part(item):
        parts = _parse_bare_part(item)
        return _build_message(
            "assistant" if any(p.kind == "call" for p in parts) else "user", parts
        )
    content = check_type(item, dict)
    role = get_optional(content, "role", str) or "user"
    if role not in _ROLES:
        raise FieldError("role", f"is {role[:40]!r}", "Use one of: user, model.")
    get_required(content, "parts", list)
    parts = [part for parts in parse_objects(content, "parts", _parse_part) for part in parts]
    return _build_message(_ROLES[role], parts)


def _build_message(role: Role, parts: list[Part]) -> Message:
    has_responses = any(part.kind == "result" and part.call_id is not None for part in parts)
    return Message("tool" if has_responses else role, parts)


def _is_bare_part(item: object) -> bool:
    return not isinstance(item, list) and not (
        isinstance(item, dict) and ("parts" in item or "role" in item)
    )


def _parse_bare_part(item: Any) -> list[Part]:
    if isinstance(item, str):
        return [Part("text", item)]
    if hasattr(item, "getbands"):  # A Pillow image.
        return [Part("media", attachments=[Attachment("image", item)])]
    block = check_type(item, dict)
    if "file_uri" in _normalize_keys(block):
        return [Part("media", attachments=[_parse_attachment({"file_data": block}, "file_data")])]
    return _parse_part(block)


def _parse_part(block: JsonObject) -> list[Part]:
    return [
        PART_PARSERS.get(name, _parse_opaque_field)(block, key)
        for key, value in block.items()
        if value is not None and (name := _to_snake_case(key)) not in PART_OPTION_FIELDS
    ]


def _parse_attachment(block: JsonObject, key: str) -> Attachment:
    source, options = _normalize_keys(get_required(block, key, dict)), _normalize_keys(block)
    # Only a YouTube address needs no media type.
    media_type = str(source.get("mime_type", "video" if "file_uri" in source else ""))
    kind = _MEDIA_KINDS.get(media_type.partition("/")[0], "file")
    resolution = get_optional(options, "media_resolution", dict).get("level")
    video = _normalize_keys(get_optional(options, "video_metadata", dict))
    frame_rate = video.get("fps")
    if not (isinstance(frame_rate, int | float) and 1 < frame_rate <= _MAX_FRAMES_PER_SECOND):
        frame_rate = 1
    clip = video or _normalize_keys(get_optional(options, "audio_metadata", dict))
    duration = _parse_offset(clip.get("end_offset")) - _parse_offset(clip.get("start_offset"))
    match _normalize_keys(get_optional(options, "document_metadata", dict)):
        case {"end_page": int(end_page)} as pages:
            page_count = end_page + 1 - (get_optional(pages, "start_page", int) or 1)
        case _:
            page_count = 0
    detail = str(resolution or "")
    return Attachment(
        kind, source.get("data"), detail, frame_rate, max(0, duration), max(0, page_count)
    )


def _parse_offset(offset: object) -> float:
    """Return the seconds in an offset such as "90.5s", or 0 if it has another form."""
    match = _OFFSET_PATTERN.fullmatch(str(offset))
    return float(match[1]) if match else 0


def _apply_default_resolution(messages: list[Message], resolution: str) -> None:
    for message in messages:
        for part in message.parts:
            part.attachments = [replace(a, detail=a.detail or resolution) for a in part.attachments]


def _add_tool(definitions: Definitions, tool: JsonObject) -> None:
    def add_declaration(declaration: JsonObject) -> None:
        fields = _normalize_keys(declaration)
        key = "parameters_json_schema" if "parameters_json_schema" in fields else "parameters"
        name, description = (
            get_required(fields, "name", str),
            get_optional(fields, "description", str),
        )
        definitions.tools.append(
            FunctionDefinition(name, description, get_optional(fields, key, dict))
        )
        schemas = [fields.get("response"), fields.get("response_json_schema")]
        definitions.json_values.extend(filter(None, schemas))

    fields = _normalize_keys(tool)
    if "input_schema" in fields:  # The SDK also accepts an MCP tool.
        add_declaration(fields | {"parameters": fields["input_schema"]})
        return
    parse_objects(fields, "function_declarations", add_declaration)
    for name in fields.keys() - {"function_declarations"}:
        definitions.hosted_tool_tokens += HOSTED_TOOL_TOKENS.get(name, ASSUMED_TOOL_TOKENS)


def _replace_with_text(block: JsonObject, text: str) -> JsonObject:
    return {"text": text}


def _replace_response(response: JsonObject, text: str) -> JsonObject:
    payload = response.get("response") or {}
    match list(payload.items()):
        case [(key, str())]:
            pass
        case _:
            key = "error" if payload.get("error") else "output"
    return {k: v for k, v in response.items() if k != "parts"} | {"response": {key: text}}


def _merge_options(body: JsonObject) -> JsonObject:
    """Return the options of the REST shape and the SDK shape in one object, in snake_case."""
    options = _normalize_keys(body)
    for key in ("generation_config", "config"):
        options |= _normalize_keys(get_optional(options, key, dict))
    return options


def _normalize_keys(fields: JsonObject) -> JsonObject:
    return {_to_snake_case(key): value for key, value in fields.items() if value is not None}


@lru_cache(_MAX_CACHED_NAMES)
def _to_snake_case(name: object) -> str:
    return _UPPERCASE_PATTERN.sub(r"_\g<0>", str(name)).lower()
