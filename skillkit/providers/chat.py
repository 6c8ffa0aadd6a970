"""One turn with a model that may call tools, in Chat Completions, Responses or Messages format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from skillkit.errors import InputError
from skillkit.providers.client import ProviderError, make_reply_error
from skillkit.providers.credentials import get_endpoint, read_variable
from skillkit.providers.formats import (
    Json,
    ToolDefinition,
    ToolResult,
    format_anthropic_tools,
    format_chat_tools,
    format_responses_tools,
)

# Reasoning tokens count towards this limit.
MAX_REPLY_TOKENS = 4_096

type ApiFormat = Literal["chat", "ollama", "responses", "anthropic"]

_PREFIXED_MODEL = re.compile(
    r"(ollama(?=[:/])|(?:openai|openai-chat|openai-responses|anthropic)(?=:)).(.+)"
)
_OPENAI_MODEL = re.compile(r"gpt-(?!oss)|chatgpt-|o\d|ft:")
# On Chat Completions, current models refuse tools unless their reasoning is turned off.
_RESPONSES_MODEL = re.compile(r"(?:ft:)?(?:gpt-(?![34]|oss)|o\d)")
_PATHS_BY_FORMAT = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/v1/messages",
}
_TRUNCATION_REASONS = ("length", "max_tokens", "max_output_tokens")
_FAILURE_REASONS = ("refusal", "content_filter", "error", "failed")


@dataclass(frozen=True)
class ToolCall:
    """A model's call of the tool `name`. `arguments` is an unchecked object, or its JSON text."""

    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class ModelTurn:
    """A model's reply. `messages` is the form in which the next request must repeat it."""

    messages: list[Json]
    calls: list[ToolCall]
    text: str
    stop_reason: object

    @property
    def is_truncated(self) -> bool:
        """Whether the reply reached `MAX_REPLY_TOKENS`."""
        return self.stop_reason in _TRUNCATION_REASONS


@dataclass(frozen=True)
class ChatEndpoint:
    """The address and the wire format of one model."""

    model: str
    url: str
    headers: dict[str, str] = field(repr=False)
    api_format: ApiFormat

    def build_request(
        self, system: str, messages: list[Json], tools: Sequence[ToolDefinition] = ()
    ) -> Json:
        """Return the request body for the `system` text, the `messages` and the `tools`."""
        if self.api_format == "anthropic":
            # The breakpoint caches the tools too, and so the catalog, which precedes it.
            block = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
            body: Json = {"max_tokens": MAX_REPLY_TOKENS, "system": [block], "messages": messages}
            format_tools = format_anthropic_tools
        elif self.api_format == "responses":
            body = {
                "max_output_tokens": MAX_REPLY_TOKENS,
                "instructions": system,
                "input": messages,
                # The provider stores nothing, so the next request has to carry the reasoning.
                "store": False,
                "include": ["reasoning.encrypted_content"],
            }
            format_tools = format_responses_tools
        else:
            limit_key = "max_tokens" if self.api_format == "ollama" else "max_completion_tokens"
            messages = [{"role": "system", "content": system}, *messages]
            body = {limit_key: MAX_REPLY_TOKENS, "messages": messages}
            format_tools = format_chat_tools
        return {"model": self.model, **body, **({"tools": format_tools(tools)} if tools else {})}

    def parse_reply(self, reply: Any) -> ModelTurn:
        """Return the turn in `reply`. Raises `ProviderError` if it has no answer and no call."""
        parsers = {"anthropic": _parse_anthropic_reply, "responses": _parse_responses_reply}
        try:
            turn = parsers.get(self.api_format, _parse_chat_reply)(reply)
        except LookupError, TypeError, AttributeError:
            raise make_reply_error(f"this is not a chat reply: {str(reply)[:200]}") from None
        is_undecided = turn.is_truncated and (turn.calls or "<think>" in turn.text)
        if turn.stop_reason in _FAILURE_REASONS or is_undecided or not (turn.text or turn.calls):
            message = f"{self.model} gave no answer (its stop reason is {turn.stop_reason})"
            hint = "Run it again, reword the request, or use another model."
            raise ProviderError(message, hint, 200)
        return turn

    def format_results(self, results: Sequence[tuple[ToolCall, ToolResult]]) -> list[Json]:
        """Return the messages that give the model the result of each of its calls."""
        if self.api_format == "anthropic":
            blocks = [result.anthropic(call.id) for call, result in results]
            return [{"role": "user", "content": blocks}]
        if self.api_format == "responses":
            return [result.responses(call.id) for call, result in results]
        return [result.openai(call.id) for call, result in results]


def find_chat_endpoint(name: str) -> ChatEndpoint:
    """Return the endpoint of `name`, which is `[PROVIDER:]MODEL`.

    The address and the key come from environment variables only. Raises `InputError` if `name`
    implies no provider, and `SkillkitError` if the provider's key is not set.
    """
    if match := _PREFIXED_MODEL.fullmatch(name):
        provider, model = match.groups()
    elif name.startswith("claude"):
        provider, model = "anthropic", name
    elif read_variable("OPENAI_BASE_URL") or _OPENAI_MODEL.match(name):
        provider, model = "openai", name
    else:
        # A default provider would send the skills of someone who meant a local model elsewhere.
        raise InputError(
            f"cannot tell where the model {name!r} runs",
            f"Write ollama:{name}, or set OPENAI_BASE_URL to an OpenAI-compatible endpoint.",
        )
    if provider == "ollama":
        return ChatEndpoint(model, f"{_get_ollama_url()}/v1/chat/completions", {}, "ollama")
    api_format: ApiFormat = "anthropic" if provider == "anthropic" else "chat"
    if provider == "openai-responses" or (provider == "openai" and _RESPONSES_MODEL.match(model)):
        api_format = "responses"
    base_url, headers = get_endpoint(provider.partition("-")[0], "judge")
    return ChatEndpoint(model, base_url + _PATHS_BY_FORMAT[api_format], headers, api_format)


def _parse_chat_reply(reply: Any) -> ModelTurn:
    choice = reply["choices"][0]
    message = choice["message"]
    calls = [
        ToolCall(call.get("id", ""), call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or []
    ]
    text = str(message.get("content") or "")
    return ModelTurn([message], calls, text, choice.get("finish_reason"))


def _parse_responses_reply(reply: Any) -> ModelTurn:
    items = reply["output"]
    calls = [
        ToolCall(item["call_id"], item["name"], item["arguments"])
        for item in items
        if item["type"] == "function_call"
    ]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    stop_reason = (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")
    is_refusal = any(part["type"] == "refusal" for part in parts)
    return ModelTurn(items, calls, text, "refusal" if is_refusal else stop_reason)


def _parse_anthropic_reply(reply: Any) -> ModelTurn:
    blocks = reply["content"]
    calls = [ToolCall(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    message = {"role": "assistant", "content": blocks}
    return ModelTurn([message], calls, text, reply.get("stop_reason"))


def _get_ollama_url() -> str:
    """Return `OLLAMA_HOST` as Ollama reads it: the scheme and the port are optional."""
    host = read_variable("OLLAMA_HOST").rstrip("/").removesuffix("/v1")
    if "://" in host:
        return host
    name, port = re.split(r":(?=\d+$)", host) if re.search(r":\d+$", host) else (host, "11434")
    return f"http://{name or '127.0.0.1'}:{port}"
