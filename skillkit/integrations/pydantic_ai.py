"""A Pydantic AI capability: `Agent(model, capabilities=[SkillsCapability(window=32_000)])`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from anyio import to_thread
from pydantic_ai import (
    BinaryContent,
    FilePart,
    FileUrl,
    FunctionToolset,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RunContext,
    TextContent,
    TextPart,
    ThinkingPart,
    Tool,
    ToolCallPart,
    ToolFailed,
    ToolReturnPart,
    UploadedFile,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_core import to_json, to_jsonable_python

from skillkit.context.body import JsonObject
from skillkit.context.formats.blocks import build_server_state_error
from skillkit.integrations.base import (
    PINNED_KEY,
    FittedMessage,
    SkillIntegration,
    build_tool_call,
    match_sources,
    restore_items,
)
from skillkit.providers.formats import ToolDefinition

# The values of each setting with which the provider reads only the history that was fitted.
# For "auto", Pydantic AI sends the whole history whenever it differs from the server's copy.
_SAFE_SERVER_STATE_SETTINGS = {
    "openai_previous_response_id": (None, "auto"),
    "openai_conversation_id": (None,),
    "google_cached_content": (None,),
    "xai_previous_response_id": (None,),
}


class SkillsCapability(SkillIntegration, AbstractCapability[Any]):
    """Adds the skill tools and suggestions to an agent, and fits each of its model requests.

    The run's message history is not changed. See `SkillIntegration` for the parameters.
    """

    def get_ordering(self) -> CapabilityOrdering:
        # Innermost, so that whatever other capabilities add to a request is counted.
        return CapabilityOrdering(position="innermost")

    def get_instructions(self) -> str:
        return self.skill_tools.offer.instructions

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([*map(self._create_tool, self.skill_tools.offer.tools)])

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        conversion = await to_thread.run_sync(_RequestConversion, request_context, self)
        fit = await self.allocator.fit_async(conversion.body)
        return replace(request_context, messages=conversion.restore_messages(fit.request))

    def _create_tool(self, definition: ToolDefinition) -> Tool[Any]:
        async def call_tool(**arguments: Any) -> object:
            result = await self.skill_tools.acall(definition.name, arguments)
            if result.is_error:
                raise ToolFailed(result.text)
            if image := result.image:
                return [result.text, BinaryContent(image.data, media_type=image.mime_type)]
            return result.text

        return Tool.from_schema(
            call_tool, definition.name, definition.description, definition.schema
        )


class _RequestConversion:
    """A model request as the Chat `body` to fit, and the way back.

    A response becomes one Chat message, and so does each part of a request.
    """

    def __init__(self, context: ModelRequestContext, integration: SkillIntegration) -> None:
        settings, parameters = context.model.prepare_request(
            context.model_settings, context.model_request_parameters
        )
        for name, safe_values in _SAFE_SERVER_STATE_SETTINGS.items():
            if (settings or {}).get(name) not in safe_values:
                raise build_server_state_error(name, "Omit it and pass `message_history`.")
        instructions = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        self._history = context.messages
        self._messages: list[JsonObject] = [{"role": "system", "content": instructions}]
        # For each Chat message: its index in the history, and the part or response itself.
        self._sources: list[tuple[int, Any]] = [(-1, None)]
        for index, message in enumerate(context.messages):
            for source, chat_message in _convert_message(message):
                self._sources.append((index, source))
                self._messages.append(chat_message)
        fields: JsonObject = {
            "model": context.model.model_name,
            "max_completion_tokens": (settings or {}).get("max_tokens"),
            "tools": [
                *(
                    {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.parameters_json_schema,
                    }
                    for tool in parameters.declared_tool_defs.values()
                ),
                *({"type": tool.kind} for tool in parameters.native_tools),
            ],
        }
        if parameters.output_mode == "native" and parameters.output_object:
            fields["response_format"] = parameters.output_object.json_schema
        self.body = integration.build_chat_request(fields, self._messages)

    def restore_messages(self, fitted_body: JsonObject) -> list[ModelMessage]:
        def get_history_index(fitted: FittedMessage) -> int | None:
            return None if fitted.source_index is None else self._sources[fitted.source_index][0]

        messages: list[ModelMessage] = []
        for index, group in groupby(match_sources(fitted_body, self._messages), get_history_index):
            if index is None:
                messages += [_build_inserted_message(fitted.message) for fitted in group]
            elif index >= 0:
                sources = [self._restore_source(fitted) for fitted in group]
                original = self._history[index]
                if isinstance(original, ModelRequest):
                    sources = [replace(original, parts=sources)]
                messages += sources
        return messages

    def _restore_source(self, fitted: FittedMessage) -> Any:
        assert fitted.source_index is not None
        source = self._sources[fitted.source_index][1]
        if not fitted.is_edited:
            return source
        content, original_content = (
            message["content"] for message in (fitted.message, self._messages[fitted.source_index])
        )
        if isinstance(source, ModelResponse):
            items = restore_items(content or (), original_content, _list_content_parts(source))
            parts = [TextPart(item["text"]) if isinstance(item, dict) else item for item in items]
            return replace(source, parts=[*parts, *source.tool_calls])
        if not isinstance(content, str):
            items = restore_items(content, original_content, source.content)
            content = [item["text"] if isinstance(item, dict) else item for item in items]
        return replace(source, content=content)


def _convert_message(message: ModelMessage) -> Iterator[tuple[Any, JsonObject]]:
    if isinstance(message, ModelResponse):
        yield message, _convert_response(message)
        return
    pairs = [(part, _convert_request_part(part)) for part in message.parts]
    # Chat requires the results to follow their calls directly.
    yield from sorted(pairs, key=lambda pair: pair[1]["role"] != "tool")


def _convert_response(response: ModelResponse) -> JsonObject:
    model_name = response.model_name or ""
    blocks = [_convert_response_part(part, model_name) for part in _list_content_parts(response)]
    message: JsonObject = {"role": "assistant", "content": blocks or None}
    # These hold Gemini's thought signatures and open models' raw reasoning.
    details = [getattr(part, "provider_details", None) for part in response.parts]
    if any(details):
        message["extra_content"] = _convert_to_json([*filter(None, details)])
    if calls := response.tool_calls:
        message["tool_calls"] = [
            build_tool_call(call.tool_call_id, call.tool_name, call.args_as_json_str())
            for call in calls
        ]
    if any(part.part_kind == "compaction" for part in response.parts):
        message[PINNED_KEY] = True
    return message


def _list_content_parts(response: ModelResponse) -> list[Any]:
    return [part for part in response.parts if not isinstance(part, ToolCallPart)]


def _convert_response_part(part: object, model_name: str) -> JsonObject:
    if isinstance(part, ThinkingPart):
        # Only "thinking" is removed. OpenAI rejects a message or call without its reasoning.
        block_type = "thinking" if "claude" in model_name else "reasoning"
        return {"type": block_type, block_type: part.content, "signature": part.signature}
    return _convert_item(part.content if isinstance(part, TextPart | FilePart) else part)


def _convert_request_part(part: Any) -> JsonObject:
    if isinstance(part, UserPromptPart):
        content = part.content
        return {
            "role": "user",
            "content": content if isinstance(content, str) else _convert_items(content),
        }
    if isinstance(part, ToolReturnPart):
        text = part.model_response_str(wrap_if_error=False)
        message: JsonObject = {
            "role": "tool",
            "tool_call_id": part.tool_call_id,
            "content": _convert_items([text, *part.files]) if part.files else text,
            "is_error": part.outcome != "success",
        }
        # The framework's own results, such as those of tool search, have a type and reveal tools.
        return message | {PINNED_KEY: True} if part.tool_kind else message
    if part.part_kind == "retry-prompt" and part.tool_name:
        fields = {"tool_call_id": part.tool_call_id, "is_error": True}
        return {"role": "tool", "content": part.model_response(), **fields}
    content = getattr(part, "content", part)
    text = content if isinstance(content, str) else to_json(content, fallback=str).decode()
    # The remaining kinds set instructions or tools for later turns, so they are retained.
    is_user_turn = part.part_kind in ("retry-prompt", "retry-feedback", "speech")
    return {"role": "user" if is_user_turn else "system", "content": text}


def _convert_items(items: Sequence[object]) -> list[JsonObject]:
    return [_convert_item(item) for item in items]


def _convert_item(item: object) -> JsonObject:
    """Return the content block for an item of a prompt or of a tool result."""
    match item:
        case str(text) | TextContent(content=text):
            return {"type": "text", "text": text}
        case BinaryContent():
            media_type, source = item.media_type, {"url": item.data_uri}
        case FileUrl():
            media_type, source = getattr(item, "kind", ""), {"url": item.url}
        case UploadedFile():
            media_type, source = item.media_type, {"file_id": item.file_id}
        case _:
            return {"type": "opaque", "json": _convert_to_json(item)}
    kinds = (kind for kind in ("image", "audio", "video") if media_type.startswith(kind))
    detail = (item.vendor_metadata or {}).get("detail")
    return {"type": next(kinds, "file"), "detail": detail, **source}


def _convert_to_json(value: object) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _build_inserted_message(message: JsonObject) -> ModelMessage:
    if message["role"] == "assistant":
        return ModelResponse([TextPart(message["content"])])
    return ModelRequest([UserPromptPart(message["content"])])
