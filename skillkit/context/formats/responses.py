"""The OpenAI Responses format."""

from collections.abc import Callable
from functools import partial
from typing import Any

from skillkit.context.body import (
    FieldError,
    JsonObject,
    get_optional,
    get_required,
    parse_objects,
    serialize_json,
)
from skillkit.context.formats.blocks import (
    ASSUMED_MCP_SERVER_TOKENS,
    ASSUMED_TOOL_TOKENS,
    COMMON_BLOCK_PARSERS,
    MAX_BREAKPOINTS,
    add_function_tool,
    add_hosted_tool,
    add_output_schemas,
    build_call_part,
    build_opaque_part,
    build_result_part,
    build_server_state_error,
    convert_to_blocks,
    count_breakpoints,
    get_role,
    is_function_tool,
    parse_content,
    parse_opaque_block,
    replace_field,
)
from skillkit.context.request import (
    Attachment,
    CallStatus,
    Definitions,
    Dependencies,
    Message,
    Part,
    Request,
    RequestFormat,
)
from skillkit.tokens.models import Model

# OpenAI publishes no cost for any of these.
HOSTED_TOOL_TOKENS = {
    **dict.fromkeys(
        (
            *("apply_patch", "clock", "code_interpreter", "computer", "computer_use_preview"),
            *("file_search", "image_generation", "local_shell", "programmatic_tool_calling"),
            *("shell", "tool_search", "video_read", "web_search", "web_search_preview"),
        ),
        ASSUMED_TOOL_TOKENS,
    ),
    "mcp": ASSUMED_MCP_SERVER_TOKENS,
}
# A video reference costs only its text, because the model reads the video through a tool.
BLOCK_PARSERS = COMMON_BLOCK_PARSERS | {"input_video_reference": parse_opaque_block}

# That API also has an `input` field.
_GEMINI_INTERACTIONS_KEYS = ("previous_interaction_id", "system_instruction", "generation_config")
_HOSTED_OUTPUT_TYPES = (
    *("clock_call_output", "multi_agent_call_output", "program_output", "tool_search_output"),
)
# A computer call's output must be an image, so a cleared screenshot becomes one blank pixel.
_BLANK_SCREENSHOT_URL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FA"
    "AAAABJRU5ErkJggg=="
)


def _parse_message(item: JsonObject) -> Message:
    if "role" not in item and "id" in item and "content" not in item:
        return _reject_item_reference(item)  # A reference may omit its type.
    role = get_role(item, ("user", "assistant", "system", "developer"))
    return Message(role, parse_content(item, "content", BLOCK_PARSERS))


def _reject_item_reference(item: JsonObject) -> Message:
    raise build_server_state_error("", "Pass the item itself.")


def _parse_function_call(item: JsonObject) -> Message:
    """A call stays with its output. An asynchronous call can be answered in any later step."""
    part = build_call_part(item, get_required(item, "call_id", str))
    if item.get("async"):
        part.status = "running"
    if caller_ids := _list_caller_ids(item):
        part.dependencies = Dependencies(referenced_ids=caller_ids)
    return Message("assistant", [part])


def _parse_function_output(item: JsonObject) -> Message:
    """An output can be cleared. One without `call_id` is a notification and answers no call."""
    call_id = None if item.get("call_id") is None else get_required(item, "call_id", str)
    part = build_result_part(item, "output", call_id, _get_status(item))
    part.tool_name = get_optional(item, "name", str)
    return Message("tool", [part])


def _parse_reasoning(item: JsonObject) -> Message:
    """Reasoning stays with the items that follow it in the same response."""
    return Message("assistant", [build_opaque_part(item, "reasoning")])


def _parse_model_item(item: JsonObject) -> Message:
    """The item stays with the rest of its response, and with any output that references it."""
    defined_id = str(item.get("call_id") or item.get("id") or "")
    part = build_opaque_part(item, dependencies=Dependencies(defined_id, _list_caller_ids(item)))
    return Message("assistant", [part])


def _parse_hosted_call(item: JsonObject) -> Message:
    """One item holds a call that OpenAI ran and its result, which has no field to clear."""
    if item["type"] == "image_generation_call":
        part = build_opaque_part(item | {"result": None}, "result")
        part.attachments = [Attachment("image", item.get("result"))]
    else:
        part = build_opaque_part(item, "result")
    part.tool_name = item["type"].removesuffix("_call")
    return Message("assistant", [part])


def _parse_mcp_call(item: JsonObject) -> Message:
    """One item holds a call and its output, which can be cleared. It stays with its approval."""
    result = build_result_part(item, "output", None, _get_status(item, default="succeeded"))
    result.tool_name = get_required(item, "name", str)
    dependencies = Dependencies(referenced_ids=[str(item.get("approval_request_id"))])
    call = build_opaque_part(item | {"output": None}, dependencies=dependencies)
    return Message("assistant", [call, result])


def _build_output_message(item: JsonObject, parts: list[Part]) -> Message:
    """Link the output of one of OpenAI's own tools to its call."""
    call_id = item.get("call_id") or item.get("approval_request_id") or item.get("id")
    for part in parts:
        part.tool_name = item["type"].removesuffix("_output").removesuffix("_call")
    link = Part("opaque", dependencies=Dependencies(referenced_ids=[str(call_id)]))
    return Message("tool", [*parts, link])


def _parse_text_output(item: JsonObject) -> Message:
    """The output stays with its call, and can be cleared."""
    status = _get_status(item)
    if item["type"] == "apply_patch_call_output" and status == "unknown":
        status = "succeeded"
    return _build_output_message(item, [build_result_part(item, "output", None, status)])


def _parse_shell_output(item: JsonObject) -> Message:
    """The output stays with its call. Each command's streams can be cleared."""

    def parse_command(command: JsonObject) -> Part:
        streams = [get_optional(command, key, str) for key in ("stdout", "stderr")]
        exit_code = get_optional(command, "outcome", dict).get("exit_code")
        status: CallStatus = "succeeded" if exit_code == 0 else "failed"
        text = "\n".join(filter(None, streams))
        return Part("result", text, command, _replace_streams, status=status)

    return _build_output_message(item, parse_objects(item, "output", parse_command))


def _parse_computer_output(item: JsonObject) -> Message:
    """The screenshot stays with its call, and can be replaced with a blank image."""
    part = build_opaque_part(item.get("output"), "result")
    part.block, part.rewrite = item, _replace_screenshot
    return _build_output_message(item, [part])


def _parse_video_output(item: JsonObject) -> Message:
    """Frames that the caller read can be cleared. Those that OpenAI read must be unchanged."""
    if item.get("execution") == "server":
        return _parse_read_only_output(item)
    part = build_opaque_part(item.get("output"), "result")
    part.block, part.rewrite = item, partial(replace_field, "output")
    return _build_output_message(item, [part])


def _parse_read_only_output(item: JsonObject) -> Message:
    """The output stays with its call, and is never edited."""
    return _build_output_message(item, [build_opaque_part(item, "result")])


def _parse_tool_search_output(item: JsonObject) -> Message:
    """The output loads deferred tools, so it is retained while later calls use them."""
    tools = get_optional(item, "tools", list)
    dependencies = Dependencies(loaded_tools=_list_tool_names(tools))
    definitions = Part("definition", serialize_json(tools), dependencies=dependencies)
    return _build_output_message(item, [Part("result"), definitions])


def _parse_superseding_item(item: JsonObject) -> Message:
    """The item supersedes earlier ones of its type, so only the latest is always retained."""
    dependencies = Dependencies(state_key=item["type"])
    return Message("assistant", [build_opaque_part(item, dependencies=dependencies)])


def _parse_persistent_item(item: JsonObject) -> Message:
    """The item affects everything after it, so it is retained like system text."""
    if "tools" in item:
        return Message("system", [Part("definition", serialize_json(item))])
    return Message("system", [build_opaque_part(item)])


def _parse_unknown_item(item: JsonObject) -> Message:
    is_output = item["type"].endswith(("_output", "_response"))
    return _parse_read_only_output(item) if is_output else _parse_model_item(item)


ITEM_PARSERS: dict[str, Callable[[JsonObject], Message]] = {
    "message": _parse_message,
    "item_reference": _reject_item_reference,
    "reasoning": _parse_reasoning,
    "function_call": _parse_function_call,
    "custom_tool_call": _parse_function_call,
    "function_call_output": _parse_function_output,
    "custom_tool_call_output": _parse_function_output,
    "code_interpreter_call": _parse_hosted_call,
    "file_search_call": _parse_hosted_call,
    "image_generation_call": _parse_hosted_call,
    "web_search_call": _parse_hosted_call,
    "mcp_call": _parse_mcp_call,
    "agent_message": _parse_model_item,
    "apply_patch_call": _parse_model_item,
    "clock_call": _parse_model_item,
    "computer_call": _parse_model_item,
    "current_time_reminder": _parse_model_item,
    "local_shell_call": _parse_model_item,
    "mcp_approval_request": _parse_model_item,
    "multi_agent_call": _parse_model_item,
    "program": _parse_model_item,
    "shell_call": _parse_model_item,
    "tool_search_call": _parse_model_item,
    "video_metadata_call": _parse_model_item,
    "video_read_call": _parse_model_item,
    "apply_patch_call_output": _parse_text_output,
    "local_shell_call_output": _parse_text_output,
    "shell_call_output": _parse_shell_output,
    "computer_call_output": _parse_computer_output,
    "video_read_call_output": _parse_video_output,
    "tool_search_output": _parse_tool_search_output,
    "clock_call_output": _parse_read_only_output,
    "mcp_approval_response": _parse_read_only_output,
    "multi_agent_call_output": _parse_read_only_output,
    "program_output": _parse_read_only_output,
    "video_metadata_call_output": _parse_read_only_output,
    "compaction": _parse_superseding_item,
    "reasoning_deadline": _parse_superseding_item,
    "additional_tools": _parse_persistent_item,
    "compaction_trigger": _parse_persistent_item,
    "configuration_update": _parse_persistent_item,
    "mcp_list_tools": _parse_persistent_item,
}


class ResponsesFormat(RequestFormat):
    """Reads and writes OpenAI Responses bodies."""

    name = "responses"
    messages_key = "input"
    system_key = "instructions"
    allows_interleaved_results = True

    def reject_server_state(self, body: JsonObject) -> None:
        for key in ("previous_response_id", "conversation", "prompt"):
            if body.get(key):
                hint = "Omit it and pass the whole content in `instructions` and `input`."
                raise build_server_state_error(key, hint)
        for key in _GEMINI_INTERACTIONS_KEYS:
            if body.get(key):
                cause = "belongs to Gemini's Interactions API, which the allocator does not read"
                raise FieldError(key, cause, "Pass a `generateContent` request, with `contents`.")

    def parse_messages(self, body: JsonObject) -> tuple[list[Any], list[Message]]:
        if type(body.get("input")) is str:
            body = {"input": [self.build_message("user", body["input"])]}
        items = get_required(body, "input", list)
        messages = parse_objects(body, "input", _parse_item)
        _attach_items_to_reasoning(items, messages)
        if "claude" in str(body.get("model")):
            _mark_thinking_items(items, messages)
        return items, messages

    def parse_system(self, body: JsonObject) -> list[Part]:
        return (
            parse_content(body, "instructions", BLOCK_PARSERS) if body.get("instructions") else []
        )

    def parse_definitions(self, body: JsonObject) -> Definitions:
        definitions = Definitions()
        parse_objects(body, "tools", partial(_add_tool, definitions))
        add_output_schemas(definitions, body)
        return definitions

    def add_breakpoints(self, request: Request, model: Model) -> None:
        add_system_breakpoint(request, model, "input_text")


def add_system_breakpoint(request: Request, model: Model, text_type: str) -> None:
    """Mark the leading system message. From GPT-5.6, OpenAI marks only the last message itself."""
    if model.family != "openai" or model.version < (5, 6):
        return
    key = "prompt_cache_breakpoint"
    system_count = next((m.index for m in request.messages if m.role != "system"), 0)
    if system_count and count_breakpoints(request.items, key) < MAX_BREAKPOINTS - 1:
        for block in convert_to_blocks(request.items[system_count - 1], "content", text_type)[-1:]:
            block.setdefault(key, {"mode": "explicit"})


def _parse_item(item: JsonObject) -> Message:
    item_type = get_optional(item, "type", str) or "message"
    return ITEM_PARSERS.get(item_type, _parse_unknown_item)(item)


def _attach_items_to_reasoning(items: list[Any], messages: list[Message]) -> None:
    """Keep a response with its reasoning item across the outputs of tools that OpenAI ran."""
    follows_reasoning = False
    for item, message in zip(items, messages, strict=True):
        if item.get("type") == "reasoning":
            follows_reasoning = True
        elif follows_reasoning and message.role == "assistant":
            message.continues_previous = True
        elif follows_reasoning and message.role != "system":
            default_execution = "server" if item.get("type") in _HOSTED_OUTPUT_TYPES else "client"
            follows_reasoning = (item.get("execution") or default_execution) == "server"


def _mark_thinking_items(items: list[Any], messages: list[Message]) -> None:
    """A gateway converts reasoning items to Claude's thinking blocks, so their rules apply."""
    for item, message in zip(items, messages, strict=True):
        if item.get("type") == "reasoning":
            message.parts[0].kind, message.parts[0].block = "thinking", item


def _add_tool(definitions: Definitions, tool: JsonObject) -> None:
    if is_function_tool(tool):
        # The model sees a deferred function's name and description, but not its parameters.
        summary = {key: tool.get(key) for key in ("name", "description")}
        add_function_tool(definitions, summary if tool.get("defer_loading") else tool)
    elif tool["type"] == "namespace":
        add_function_tool(definitions, tool)

        def add_member(member: JsonObject) -> None:
            if not member.get("defer_loading"):
                add_function_tool(definitions, member)

        parse_objects(tool, "tools", add_member)
    else:
        add_hosted_tool(definitions, tool, HOSTED_TOOL_TOKENS)


def _list_tool_names(tools: object) -> list[str]:
    names = []
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            names += [str(tool.get("name")), *_list_tool_names(tool.get("tools"))]
    return names


def _list_caller_ids(item: JsonObject) -> list[str]:
    if not item.get("caller"):
        return []
    caller_id = get_required(item, "caller", dict).get("caller_id")
    return [str(caller_id)] if caller_id else []


def _get_status(item: JsonObject, default: CallStatus = "unknown") -> CallStatus:
    # "completed" describes the item's delivery, not the outcome of the tool.
    has_failed = item.get("error") or item.get("status") in ("failed", "incomplete")
    return "failed" if has_failed else default


def _replace_streams(command: JsonObject, text: str) -> JsonObject:
    return command | {"stdout": text, "stderr": ""}


def _replace_screenshot(item: JsonObject, text: str) -> JsonObject:
    return item | {"output": {"type": "computer_screenshot", "image_url": _BLANK_SCREENSHOT_URL}}
