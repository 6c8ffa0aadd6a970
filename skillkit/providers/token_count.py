"""Ask a provider for its own token count. This transmits the text, so it runs only on request."""

import json
from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO
from os import PathLike, fspath
from typing import Any
from urllib.parse import quote

from skillkit.errors import InputError
from skillkit.filesystem import MIB, read_bytes
from skillkit.providers.client import make_reply_error, post_json
from skillkit.providers.credentials import get_endpoint
from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import Model, find_model, strip_router_prefix

# The count endpoints reject the fields that only affect the response, such as `max_tokens`.
ANTHROPIC_FIELDS = (
    *("messages", "system", "tools", "tool_choice", "thinking", "output_config"),
    *("cache_control", "speed"),
)
ANTHROPIC_BETA_FIELDS = (
    *("billing_policy", "compaction", "context_management", "mcp_servers", "resumption"),
)
OPENAI_FIELDS = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning"),
    *("text", "conversation", "previous_response_id", "personality", "truncation"),
    "access_programs",
)
_GEMINI_FIELDS = {
    "systemInstruction": "system_instruction",
    "tools": "tools",
    "toolConfig": "tool_config",
    "generationConfig": "generation_config",
}
_GEMINI_GENERATION_FIELDS = {
    "mediaResolution": "media_resolution",
    "responseJsonSchema": "response_json_schema",
    "responseMimeType": "response_mime_type",
    "responseSchema": "response_schema",
}
_MAX_FILE_SIZE = 32 * MIB  # The most that Anthropic's count endpoint accepts.
_ANTHROPIC_COUNT_BETA = "token-counting-2024-11-01"
# Arguments of Anthropic's SDK that it sends as headers.
_ANTHROPIC_HEADERS = {
    "user_profile_id": "anthropic-user-profile-id",
    "workspace_id": "anthropic-workspace-id",
}


def count_request(model: Model | str, request: Mapping[str, Any]) -> int:
    """Return the input tokens of `request`, from the count endpoint of `model`'s provider.

    Anthropic takes a Messages body, OpenAI a Responses body and Gemini a body with `contents`.
    The last two also take plain-text `messages` without tools. Raises `InputError` for any other
    request, and `ProviderError` if the provider refuses it.
    """
    if isinstance(model, str):
        model = find_model(model, lenient=True)
    name = strip_router_prefix(model.name) if not model.name.startswith("ft:") else model.name
    extra_headers: dict[str, str] = {}
    if model.family == "anthropic":
        path, count_field = "/v1/messages/count_tokens", "input_tokens"
        body = {"model": name, **_select_fields(request, ANTHROPIC_FIELDS + ANTHROPIC_BETA_FIELDS)}
        if output_format := request.get("output_format"):
            schema = (_get_class_schema(output_format) or output_format).get("schema")
            _set_output_format(body, "output_config", {"schema": schema})
        extra_headers = _build_anthropic_headers(request)
    elif model.family == "openai":
        path, count_field = "/responses/input_tokens", "input_tokens"
        if "messages" in request:
            request = {"input": _get_plain_messages(request, "OpenAI", "a Responses body")}
        body = {"model": name, **_select_fields(request, OPENAI_FIELDS)}
        if class_schema := _get_class_schema(request.get("text_format")):
            _set_output_format(body, "text", class_schema)
    elif model.family == "gemini":
        path, count_field = f"/v1beta/models/{quote(name, safe='')}:countTokens", "totalTokens"
        body = _build_gemini_body(name, request)
    else:
        raise InputError(
            f"{model.name} has no provider with a count endpoint",
            "Anthropic, OpenAI and Gemini have one. Leave out `exact=`.",
        )
    base_url, headers = get_endpoint(model.family, "exact")
    body = json.loads(json.dumps(body, default=_encode_binary))
    reply = post_json(base_url + path, body, headers | extra_headers)
    token_count = reply.get(count_field) if isinstance(reply, dict) else None
    if type(token_count) is not int or token_count < 0:
        raise make_reply_error(f"the count endpoint's reply has no `{count_field}`")
    return token_count


def count_text(model: Model, text: str) -> int:
    """Return the count of `text` from `model`'s provider, without the message overhead."""
    if not text.strip():
        return counter_for(model).count(text)  # Providers reject a blank message.

    def count_message(content: str) -> int:
        return count_request(model, {"messages": [{"role": "user", "content": content}]})

    message_tokens = count_message(text)
    overhead_tokens = count_message("a") - 1
    return message_tokens - overhead_tokens


def _select_fields(request: Mapping[str, Any], fields: tuple[str, ...]) -> dict[str, Any]:
    return {field: request[field] for field in fields if field in request}


def _build_anthropic_headers(request: Mapping[str, Any]) -> dict[str, str]:
    headers = {header: request[key] for key, header in _ANTHROPIC_HEADERS.items() if key in request}
    headers |= {name.lower(): value for name, value in (request.get("extra_headers") or {}).items()}
    betas = [*(request.get("betas") or ()), *filter(None, [headers.get("anthropic-beta")])]
    if betas or request.keys() & ANTHROPIC_BETA_FIELDS:
        headers["anthropic-beta"] = ",".join(map(str, [*betas, _ANTHROPIC_COUNT_BETA]))
    return {name: str(value) for name, value in headers.items()}


def _get_plain_messages(
    request: Mapping[str, Any], provider: str, alternative: str
) -> list[dict[str, str]]:
    messages = request.get("messages")
    # Anything else would need translation, and the count would be that of a different request.
    if (
        any(request.get(key) for key in ("tools", "functions", "system", "response_format"))
        or not isinstance(messages, list)
        or not all(map(_is_plain_message, messages))
    ):
        raise InputError(
            f"{provider}'s count endpoint cannot take this request's tools, calls or images",
            f"Give {alternative}, or leave out `exact=`.",
        )
    return messages


def _is_plain_message(message: object) -> bool:
    return (
        isinstance(message, dict)
        and message.keys() == {"role", "content"}
        and isinstance(message["content"], str)
    )


def _build_gemini_body(name: str, request: Mapping[str, Any]) -> dict[str, Any]:
    if "contents" not in request:
        return {
            "contents": [
                {
                    "role": "model" if message["role"] == "assistant" else "user",
                    "parts": [{"text": message["content"]}],
                }
                for message in _get_plain_messages(request, "Gemini", "plain text messages")
            ]
        }
    # The SDK's arguments nest these fields in `config`, and allow parts in place of a content.
    fields = {**request, **(request.get("config") or {})}
    body = _select_gemini_fields(fields, _GEMINI_FIELDS)
    if "systemInstruction" in body:
        body["systemInstruction"] = {"parts": _build_content(body["systemInstruction"])["parts"]}
    if options := _select_gemini_fields(fields, _GEMINI_GENERATION_FIELDS):
        if schema := _get_class_schema(options.get("responseSchema")):
            del options["responseSchema"]
            options["responseJsonSchema"] = schema["schema"]
        body["generationConfig"] = options
    items = request["contents"] if isinstance(request["contents"], list) else [request["contents"]]
    body |= {"model": f"models/{name}", "contents": list(map(_build_content, items))}
    return {"generateContentRequest": body}


def _select_gemini_fields(fields: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {
        rest_name: value
        for rest_name, sdk_name in names.items()
        if (value := fields.get(rest_name) or fields.get(sdk_name))
    }


def _build_content(item: Any) -> dict[str, Any]:
    """Return the Gemini content for a content, a part, a text or a list of parts and texts."""
    if isinstance(item, dict) and "parts" in item:
        return item
    values = item if isinstance(item, list) else [item]
    parts = [{"text": value} if isinstance(value, str) else value for value in values]
    is_call = isinstance(item, dict) and item.keys() & {"function_call", "functionCall"}
    return {"role": "model" if is_call else "user", "parts": parts}


def _get_class_schema(value: object) -> dict[str, Any] | None:
    """Return the name and schema of an output class, which the allocator passes in Chat's form."""
    return value.get("json_schema") if isinstance(value, dict) else None


def _set_output_format(body: dict[str, Any], key: str, output_format: dict[str, Any]) -> None:
    body[key] = (body.get(key) or {}) | {"format": {"type": "json_schema", **output_format}}


def _encode_binary(value: object) -> str:
    """Return the base64 text that an SDK sends for bytes, a path or an in-memory file."""
    match value:
        case bytes() | bytearray():
            return b64encode(value).decode()
        case BytesIO():
            return _encode_binary(value.getvalue())
        case PathLike():
            return _encode_binary(read_bytes(fspath(value), _MAX_FILE_SIZE))
    raise InputError(
        f"the request holds a {type(value).__name__}, which cannot be sent to a count endpoint",
        "Pass its content as bytes, or leave out `exact=`.",
    )
