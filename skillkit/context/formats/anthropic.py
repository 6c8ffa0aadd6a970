"""The Anthropic Messages format."""

from collections.abc import Iterator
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
    BlockParser,
    add_function_tool,
    add_hosted_tool,
    add_output_schemas,
    build_call_part,
    build_opaque_part,
    build_result_part,
    build_server_state_error,
    convert_to_blocks,
    count_breakpoints,
    get_result_status,
    get_role,
    is_function_tool,
    parse_content,
    parse_opaque_block,
)
from skillkit.context.notices import RESULT_PLACEHOLDERS
from skillkit.context.request import (
    Definitions,
    Dependencies,
    Message,
    Part,
    Request,
    RequestFormat,
    Role,
)
from skillkit.tokens.models import Model

HOSTED_TOOL_TOKENS = {
    # From Anthropic's pricing page, with every optional member of a toolset enabled.
    "browser_toolset": 7_550,
    "computer_toolset": 4_590,
    "computer": 1_234,
    "text_editor": 700,
    "bash": 325,
    **dict.fromkeys(
        (
            *("advisor", "code_execution", "memory", "wait", "web_fetch", "web_search"),
            *("tool_search_tool_bm25", "tool_search_tool_regex"),
        ),
        ASSUMED_TOOL_TOKENS,
    ),
    "mcp_toolset": ASSUMED_MCP_SERVER_TOKENS,
}

# The model sees a hosted skill's name and its description, which has at most 1,024 characters.
_CONTAINER_SKILL_TOKENS = 400
_COMPACTION_KEY = "compaction"
# Clearing a result leaves these blocks in it, because the API reads state from them.
PERSISTENT_RESULT_TYPES = ("tool_reference", "browser_state")
_CITABLE_TYPES = ("document", "search_result", "web_search_result")
_UNCACHEABLE_TYPES = ("thinking", "redacted_thinking", "fallback", "mcp_tool_listing")
_REQUIRED_ROLES = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
}


def _parse_tool_use(block: JsonObject) -> list[Part]:
    """A call stays with its result, and a programmatic call also with the code that made it."""
    part = build_call_part(block, get_required(block, "id", str))
    if block.get("caller"):
        part.dependencies = Dependencies(referenced_ids=_list_caller_ids(block))
    return [part]


def _parse_tool_result(block: JsonObject) -> list[Part]:
    """A result can be cleared, except for the tool references and browser state in it."""
    call_id, status = get_required(block, "tool_use_id", str), get_result_status(block)
    persistent_blocks = _list_persistent_blocks(block)
    if not persistent_blocks:
        return [build_result_part(block, "content", call_id, status)]
    content = [child for child in block["content"] if not _is_persistent(child)]
    part = build_result_part({"content": content}, "content", call_id, status)
    part.block, part.rewrite = block, _replace_clearable_content
    dependencies = Dependencies(loaded_tools=_list_referenced_tools(persistent_blocks))
    return [part, build_opaque_part(persistent_blocks, dependencies=dependencies)]


def parse_thinking_block(block: JsonObject) -> list[Part]:
    """Thinking is removed whole or not at all, because it is signed."""
    part = build_opaque_part(block, "thinking")
    part.block = block
    return [part]


def _parse_server_tool_use(block: JsonObject) -> list[Part]:
    """A call that the provider runs stays with its result, which can be in a later message."""
    dependencies = Dependencies(get_required(block, "id", str), _list_caller_ids(block))
    part = build_opaque_part(block, dependencies=dependencies)
    part.tool_name = get_optional(block, "name", str)
    return [part]


def _parse_server_tool_result(block: JsonObject) -> list[Part]:
    """The result has a fixed schema without a field for a placeholder, so it is not cleared."""
    dependencies = Dependencies(
        referenced_ids=[get_required(block, "tool_use_id", str), *_list_caller_ids(block)],
        loaded_tools=_list_referenced_tools(block),
    )
    return [build_opaque_part(block, "result", dependencies)]


def _parse_mcp_tool_result(block: JsonObject) -> list[Part]:
    """The result stays with its `mcp_tool_use`, and can be cleared."""
    part = build_result_part(block, "content", None, get_result_status(block))
    part.dependencies = Dependencies(referenced_ids=[get_required(block, "tool_use_id", str)])
    return [part]


def _parse_compaction(block: JsonObject) -> list[Part]:
    """A summary replaces all earlier messages and is retained. A failed one has no effect."""
    has_summary = block.get("content") or block.get("encrypted_content")
    dependencies = Dependencies(
        loaded_tools=_list_referenced_tools(block), state_key=_COMPACTION_KEY if has_summary else ""
    )
    return [build_opaque_part(block, dependencies=dependencies)]


def _parse_mcp_tool_listing(block: JsonObject) -> list[Part]:
    """The latest listing of each server is retained, or the API would fetch an uncounted one."""
    state_key = f"mcp_tool_listing {block.get('mcp_server_name')}"
    return [build_opaque_part(block, dependencies=Dependencies(state_key=state_key))]


def _parse_tool_addition(block: JsonObject) -> list[Part]:
    """The block is in a system message, which is retained. It can load a deferred tool."""
    dependencies = Dependencies(loaded_tools=_list_referenced_tools(block))
    return [build_opaque_part(block, dependencies=dependencies)]


ANTHROPIC_BLOCK_PARSERS: dict[str, BlockParser] = {
    "tool_use": _parse_tool_use,
    "tool_result": _parse_tool_result,
    "thinking": parse_thinking_block,
    "redacted_thinking": parse_thinking_block,
    "server_tool_use": _parse_server_tool_use,
    "mcp_tool_use": _parse_server_tool_use,
    "advisor_tool_result": _parse_server_tool_result,
    "bash_code_execution_tool_result": _parse_server_tool_result,
    "code_execution_tool_result": _parse_server_tool_result,
    "text_editor_code_execution_tool_result": _parse_server_tool_result,
    "tool_search_tool_result": _parse_server_tool_result,
    "web_fetch_tool_result": _parse_server_tool_result,
    "web_search_tool_result": _parse_server_tool_result,
    "mcp_tool_result": _parse_mcp_tool_result,
    "mcp_tool_listing": _parse_mcp_tool_listing,
    "compaction": _parse_compaction,
    "tool_addition": _parse_tool_addition,
    "tool_removal": parse_opaque_block,
    "container_upload": parse_opaque_block,
    "fallback": parse_opaque_block,
    "search_result": parse_opaque_block,
}
BLOCK_PARSERS = COMMON_BLOCK_PARSERS | ANTHROPIC_BLOCK_PARSERS


class AnthropicFormat(RequestFormat):
    """Reads and writes Anthropic Messages bodies."""

    name = "anthropic"
    messages_key = "messages"
    system_key = "system"
    restricts_system_position = True

    def reject_server_state(self, body: JsonObject) -> None:
        if get_optional(body, "thread", dict).get("type") not in (None, "create"):
            raise build_server_state_error("thread", "Omit it and pass the whole history.")
        if get_optional(body, "resumption", dict).get("token"):
            raise build_server_state_error("resumption.token", "Send this request without fitting.")

    def parse_messages(self, body: JsonObject) -> tuple[list[Any], list[Message]]:
        items = get_required(body, "messages", list)
        messages = parse_objects(body, "messages", _parse_message)
        _mark_ignored_messages(items, messages)
        add_loaded_definitions(body, messages)
        return items, messages

    def parse_system(self, body: JsonObject) -> list[Part]:
        return parse_content(body, "system", COMMON_BLOCK_PARSERS) if body.get("system") else []

    def parse_definitions(self, body: JsonObject) -> Definitions:
        definitions = Definitions()
        parse_objects(body, "tools", partial(add_tool, definitions))
        add_output_schemas(definitions, body)
        toolset_names = [tool.get("mcp_server_name") for tool in body.get("tools") or ()]
        # The first MCP beta has no toolsets, and offers every tool of each server.
        for name in parse_objects(body, "mcp_servers", lambda server: server.get("name")):
            if name not in toolset_names:
                definitions.hosted_tool_tokens += ASSUMED_MCP_SERVER_TOKENS
        match body.get("container"):
            case {"skills": list(skills)}:
                definitions.hosted_tool_tokens += len(skills) * _CONTAINER_SKILL_TOKENS
        if body.get("compaction"):  # It can hold instructions for the summary.
            definitions.json_values.append(body["compaction"])
        return definitions

    def merge_system_items(self, items: list[Any]) -> list[Any]:
        if len(items) < 2:
            return items
        content = [block for item in items for block in convert_to_blocks(dict(item), "content")]
        options = [item["output_config"] for item in items if item.get("output_config")]
        output_config = {key: value for option in options for key, value in option.items()}
        merged_item = {"role": "system", "content": content, "output_config": output_config}
        return [{key: value for key, value in merged_item.items() if value}]

    def repair_items(self, original_items: list[Any], fitted_items: list[Any]) -> list[Any]:
        # A citation names its source by an index over the whole request.
        has_citations = any(_has_citations(b) for item in fitted_items for b in _list_blocks(item))
        if has_citations and _count_sources(fitted_items) < _count_sources(original_items):
            return list(map(_remove_citations, fitted_items))
        return fitted_items

    def add_breakpoints(self, request: Request, model: Model) -> None:
        body = request.body
        # All text becomes blocks, so that a message keeps its form when a breakpoint moves on.
        prefix_blocks = [*(body.get("tools") or ()), *convert_to_blocks(body, "system")]
        segments = [prefix_blocks, *(convert_to_blocks(item, "content") for item in request.items)]
        marked_scopes = [*segments, [{"cache_control": body.get("cache_control")}]]
        # Breakpoints that last an hour must precede shorter ones, such as those added here.
        first_index = 0
        for index, blocks in enumerate(marked_scopes):
            if count_breakpoints(blocks, "cache_control", ttl="1h"):
                first_index = index + 1
        available_count = MAX_BREAKPOINTS - count_breakpoints(marked_scopes, "cache_control")
        for index in _rank_breakpoint_segments(request):
            blocks = [block for block in segments[index] if _is_cacheable(block)]
            is_allowed = available_count > 0 and index >= first_index
            if is_allowed and blocks and not blocks[-1].get("cache_control"):
                blocks[-1]["cache_control"] = {"type": "ephemeral"}
                available_count -= 1


def _parse_message(item: JsonObject) -> Message:
    role = get_role(item, ("user", "assistant", "system"))
    if role == "system" and item.get("output_config"):
        options = build_opaque_part(get_required(item, "output_config", dict))
        parts = parse_content(item, "content", BLOCK_PARSERS) if item.get("content") else []
        return Message(role, [*parts, options])
    return build_block_message(role, item)


def build_block_message(role: Role, item: JsonObject) -> Message:
    """Parse the content of `item`, and check that its calls and results are placed validly."""
    parts = parse_content(item, "content", BLOCK_PARSERS)
    if type(item["content"]) is str:
        return Message(role, parts)
    has_results = has_other_content = False
    for index, block in enumerate(item["content"]):
        required_role = _REQUIRED_ROLES.get(block["type"], role)
        if required_role != role:
            raise FieldError(f"content[{index}]", f"belongs in a message of role {required_role}")
        is_result = block["type"] == "tool_result"
        if is_result and has_other_content:
            cause = "is a tool_result that follows other content"
            raise FieldError(f"content[{index}]", cause, "Put the results first.")
        has_results |= is_result
        has_other_content |= not is_result
    return Message("tool" if has_results else role, parts)


def _mark_ignored_messages(items: list[Any], messages: list[Message]) -> None:
    """Mark the messages before a compaction block, and system messages that have expired."""
    precedes_compaction = precedes_user_message = False
    for item, message in zip(reversed(items), reversed(messages), strict=True):
        message.is_ignored = precedes_compaction or (
            precedes_user_message
            and item.get("clear_at") == "next_user_message"
            and all(part.kind == "text" for part in message.parts)
        )
        precedes_user_message |= item["role"] == "user"
        for part in message.parts:
            if part.dependencies and part.dependencies.state_key == _COMPACTION_KEY:
                precedes_compaction = True


def add_loaded_definitions(body: JsonObject, messages: list[Message]) -> None:
    """Add each deferred tool's definition to the messages whose references the API expands."""
    deferred_tools = {
        str(tool.get("name")): tool
        for tool in get_optional(body, "tools", list)
        if isinstance(tool, dict) and tool.get("defer_loading")
    }
    parts_by_name: dict[str, Part] = {}
    for message in messages if deferred_tools else ():
        dependencies = [part.dependencies for part in message.parts if part.dependencies]
        for name in [name for dependency in dependencies for name in dependency.loaded_tools]:
            if name in deferred_tools:
                if name not in parts_by_name:
                    parts_by_name[name] = Part("definition", serialize_json(deferred_tools[name]))
                message.parts.append(parts_by_name[name])


def add_tool(definitions: Definitions, tool: JsonObject) -> None:
    """Add `tool` to `definitions`. A deferred tool is counted where a reference loads it."""
    if tool.get("defer_loading"):
        return
    if is_function_tool(tool):
        add_function_tool(definitions, tool)
    elif tool["type"] == "mcp_toolset":
        _add_mcp_toolset(definitions, tool)
    else:
        add_hosted_tool(definitions, tool, HOSTED_TOOL_TOKENS)


def _add_mcp_toolset(definitions: Definitions, toolset: JsonObject) -> None:
    if toolset.get("tools") is None:
        add_hosted_tool(definitions, toolset, HOSTED_TOOL_TOKENS)
        return
    default_config = get_optional(toolset, "default_config", dict)
    configs = get_optional(toolset, "configs", dict)

    def add_member(tool: JsonObject) -> None:
        config = default_config | get_optional(configs, get_required(tool, "name", str), dict)
        if config.get("enabled", True) and not config.get("defer_loading"):
            add_function_tool(definitions, tool)

    parse_objects(toolset, "tools", add_member)


def _list_caller_ids(block: JsonObject) -> list[str]:
    caller_id = get_optional(block, "caller", dict).get("tool_id")
    return [str(caller_id)] if caller_id else []


def _is_persistent(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in PERSISTENT_RESULT_TYPES


def _list_persistent_blocks(result: JsonObject) -> list[JsonObject]:
    return list(filter(_is_persistent, _list_blocks(result)))


def _replace_clearable_content(result: JsonObject, text: str) -> JsonObject:
    return result | {"content": [{"type": "text", "text": text}, *_list_persistent_blocks(result)]}


def _list_blocks(parent: JsonObject) -> list[Any]:
    content = parent.get("content")
    return content if isinstance(content, list) else []


def _walk_objects(value: object) -> Iterator[JsonObject]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _walk_objects(child)


def _list_referenced_tools(value: object) -> list[str]:
    return [
        str(block.get("tool_name") or block.get("name"))
        for block in _walk_objects(value)
        if block.get("type") == "tool_reference"
    ]


def _has_citations(block: JsonObject) -> bool:
    return block.get("type") == "text" and bool(block.get("citations"))


def _remove_citations(item: JsonObject) -> JsonObject:
    blocks = [
        {k: v for k, v in block.items() if k != "citations"} if _has_citations(block) else block
        for block in _list_blocks(item)
    ]
    return item if blocks == _list_blocks(item) else item | {"content": blocks}


def _count_sources(items: list[Any]) -> int:
    return sum(block.get("type") in _CITABLE_TYPES for block in _walk_objects(items))


def _is_cacheable(block: JsonObject) -> bool:
    return not (
        block.get("type") in _UNCACHEABLE_TYPES
        or block.get("text") == ""
        or block.get("defer_loading")
    )


def _rank_breakpoint_segments(request: Request) -> list[int]:
    """Return segment indexes, most useful first: 0 is tools and system text, n is message n."""
    messages = request.messages
    indexes = [0] if request.body.get("cache_control") else [len(messages), 0]
    # The next clearing starts after the last cleared result, and leaves the prefix before it.
    results = [
        (message.index, part.text in RESULT_PLACEHOLDERS.values())
        for message in messages
        for part in message.parts
        if part.kind == "result"
    ]
    last_cleared_index = max((index for index, is_cleared in results if is_cleared), default=-1)
    indexes += [index for index, _ in results if index > last_cleared_index][:1]
    # The end of the previous request, because a breakpoint searches only 20 blocks back for it.
    return indexes + [message.index for message in messages if message.role == "assistant"][-1:]
