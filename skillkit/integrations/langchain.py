"""A LangChain middleware: `create_agent(model, middleware=[SkillsMiddleware(window=32_000)])`."""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any

from anyio import to_thread
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ToolStrategy
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from skillkit.context.body import JsonObject
from skillkit.context.formats.blocks import build_server_state_error
from skillkit.context.formats.chat import THINKING_LIST_KEYS
from skillkit.integrations.base import (
    SkillIntegration,
    append_text,
    build_tool_call,
    match_sources,
    restore_items,
)
from skillkit.providers.formats import ToolDefinition, ToolResult

# Chat models have no common attribute for these.
_MODEL_NAME_ATTRIBUTES = ("model_name", "model", "model_id")
_OUTPUT_LIMIT_ATTRIBUTES = ("max_tokens", "max_output_tokens", "num_predict")
_SERVER_STATE_SETTINGS = (
    *("use_previous_response_id", "previous_response_id", "conversation", "prompt"),
    "cached_content",
)
# Content blocks and `additional_kwargs` repeat what `tool_calls` and the text already hold.
_CALL_BLOCK_TYPES = ("tool_use", "tool_call", "function_call")
_ARGUMENT_KEYS = ("input", "args", "arguments", "partial_json")
_REPEATED_KEYS = ("tool_calls", "function_call", "parsed")


class SkillsMiddleware(SkillIntegration, AgentMiddleware[Any, Any]):
    """Adds the skill tools and suggestions to an agent, and fits each of its model requests.

    List it last, so that it counts what other middleware adds. The agent's state is not changed.
    See `SkillIntegration` for the parameters.
    """

    @cached_property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        return [self._create_tool(definition) for definition in self.skill_tools.offer.tools]

    def wrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], ModelResponse[Any]],
    ) -> ModelResponse[Any]:
        conversion = _RequestConversion(request, self)
        return handler(conversion.restore_request(self.allocator.fit(conversion.body).request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        conversion = await to_thread.run_sync(_RequestConversion, request, self)
        fit = await self.allocator.fit_async(conversion.body)
        return await handler(conversion.restore_request(fit.request))

    def _create_tool(self, definition: ToolDefinition) -> BaseTool:
        def call_tool(**arguments: Any) -> object:
            return _convert_result(self.skill_tools.call(definition.name, arguments))

        async def call_tool_async(**arguments: Any) -> object:
            return _convert_result(await self.skill_tools.acall(definition.name, arguments))

        return StructuredTool(
            name=definition.name,
            description=definition.description,
            args_schema=definition.schema,
            func=call_tool,
            coroutine=call_tool_async,
            handle_tool_error=True,
        )


def _convert_result(result: ToolResult) -> object:
    if result.is_error:
        raise ToolException(result.text)  # LangChain makes this a result with the status "error".
    if image := result.image:
        block = {"type": "image", "base64": image.encode_base64(), "mime_type": image.mime_type}
        return [{"type": "text", "text": result.text}, block]
    return result.text


class _RequestConversion:
    """A model request as the Chat `body` to fit, and the way back."""

    def __init__(self, request: ModelRequest[Any], integration: SkillIntegration) -> None:
        system_message = request.system_message or SystemMessage("")
        content = append_text(system_message.content, integration.skill_tools.offer.instructions)
        self._request = request
        self._system_message = system_message.model_copy(update={"content": content})
        self._sources: list[AnyMessage] = [self._system_message, *request.messages]
        answered_ids = {m.tool_call_id for m in request.messages if isinstance(m, ToolMessage)}
        self._messages = [_convert_message(source, answered_ids) for source in self._sources]
        fields = _build_fields(request, integration.allocator.window)
        self.body = integration.build_chat_request(fields, self._messages)

    def restore_request(self, fitted_body: JsonObject) -> ModelRequest[Any]:
        messages: list[Any] = []
        for fitted in match_sources(fitted_body, self._messages):
            if fitted.source_index is None:
                messages += convert_to_messages([fitted.message])
            elif fitted.source_index > 0:
                index = fitted.source_index
                is_edited, source = fitted.is_edited, self._sources[index]
                messages.append(self._apply_edits(index, fitted.message) if is_edited else source)
        return self._request.override(system_message=self._system_message, messages=messages)

    def _apply_edits(self, index: int, fitted_message: JsonObject) -> AnyMessage:
        source, message = self._sources[index], self._messages[index]
        content = fitted_message["content"] or ""
        if isinstance(content, list):
            content = restore_items(content, message["content"], source.content)
        removed_keys = message.keys() - fitted_message.keys()
        extras = {k: v for k, v in source.additional_kwargs.items() if k not in removed_keys}
        return source.model_copy(update={"content": content, "additional_kwargs": extras})


def _build_fields(request: ModelRequest[Any], window: int | None) -> JsonObject:
    settings = getattr(request.model, "model_kwargs", {}) | request.model_settings

    def find_setting(names: Sequence[str]) -> Any:
        values = (settings.get(name) or getattr(request.model, name, None) for name in names)
        return next(filter(None, values), None)

    for name in _SERVER_STATE_SETTINGS:
        if find_setting([name]):
            raise build_server_state_error(name, "Omit it; a checkpointer can store the history.")
    output_limit = find_setting(_OUTPUT_LIMIT_ATTRIBUTES)
    # `ChatAnthropic` defaults to the model's maximum, which can exceed a window that the user set.
    model_maximum = (getattr(request.model, "profile", None) or {}).get("max_output_tokens")
    if window and output_limit and output_limit == model_maximum and output_limit > window // 2:
        output_limit = None
    # A dictionary is already in a provider's format, which the allocator reads.
    tools = [
        tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools
    ]
    fields = {
        "model": find_setting(_MODEL_NAME_ATTRIBUTES),
        "max_completion_tokens": output_limit,
        "tools": tools,
    }
    if strategy := request.response_format:
        if isinstance(strategy, AutoStrategy):
            strategy = ToolStrategy(strategy.schema)
        specs = (
            strategy.schema_specs if isinstance(strategy, ToolStrategy) else [strategy.schema_spec]
        )
        fields["response_format"] = {"schemas": [spec.json_schema for spec in specs]}
    return fields


def _convert_message(source: AnyMessage, answered_ids: set[str]) -> JsonObject:
    content: Any = source.content
    if not isinstance(content, str):
        content = [_convert_block(block, source) for block in content]
    match source:
        case HumanMessage():
            return {"role": "user", "content": content}
        case ToolMessage():
            fields = {"tool_call_id": source.tool_call_id, "is_error": source.status == "error"}
            return {"role": "tool", "content": content, **fields}
        case AIMessage():
            calls = [
                build_tool_call(call["id"] or "", call["name"], json.dumps(call["args"]))
                for call in source.tool_calls
            ]
            calls += [
                build_tool_call(call["id"], call["name"] or "", call["args"] or "")
                for call in source.invalid_tool_calls
                if call["id"] and call["id"] in answered_ids
            ]
            # Some providers' reasoning is in these, and is sent back with the message.
            extras = {
                key: value
                for key, value in source.additional_kwargs.items()
                if value and key not in _REPEATED_KEYS
            }
            message = {key: extras.pop(key) for key in THINKING_LIST_KEYS if key in extras}
            message |= {"role": "assistant", "content": content, "extra_content": extras}
            return message | {"tool_calls": calls} if calls else message
    return {"role": getattr(source, "role", "system"), "content": content}


def _convert_block(block: str | JsonObject, source: AnyMessage) -> JsonObject:
    match block:
        case str():
            return {"type": "text", "text": block}
        case {"type": "reasoning", "extras": {"signature": _}} if (
            source.response_metadata.get("model_provider") == "anthropic"
        ):
            return block | {"type": "thinking"}  # From LangChain's standard form.
        case {"type": "text-plain"}:
            return block if "text" in block else block | {"type": "file"}
        case {"type": kind} if kind in _CALL_BLOCK_TYPES and getattr(source, "tool_calls", None):
            return block | dict.fromkeys(block.keys() & _ARGUMENT_KEYS, "")
    return block if "type" in block else block | {"type": "opaque"}
