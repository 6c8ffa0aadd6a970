"""The providers' rules for a request, checked on its JSON. Imports nothing from skillkit."""

import re
from collections import Counter
from itertools import groupby, pairwise

_BINDING_MODEL_PATTERN = re.compile(r"claude-\w+-5[-.][1-9]")


def assert_valid(format, fitted_body, original_body):
    """Assert that `fitted_body` is valid for its provider, given that `original_body` was."""
    _ASSERTIONS_BY_FORMAT[format](fitted_body, original_body)


def list_blocks(message, *block_types):
    """Return the content blocks of `message`; if `block_types` are given, only those."""
    content = message.get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if not block_types or block["type"] in block_types]


def join_strings(value):
    """Return every string in a JSON value, joined by newlines."""
    if isinstance(value, dict | list):
        return "\n".join(map(join_strings, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def is_human_message(item):
    """Return whether `item` has the user role and no tool result."""
    has_responses = any("functionResponse" in part for part in item.get("parts", ()))
    return item.get("role") == "user" and not has_responses and not list_blocks(item, "tool_result")


def _assert_valid_chat(fitted_body, original_body):
    open_ids = []
    for message in fitted_body["messages"]:
        if message["role"] == "tool":
            open_ids.remove(message["tool_call_id"])
        else:
            assert not open_ids, f"calls without results: {open_ids}"
            open_ids = [call["id"] for call in message.get("tool_calls", [])]
            assert open_ids or message["content"]
            assert message["content"] != []
    assert not open_ids
    _assert_paired_blocks(fitted_body["messages"])
    _assert_valid_thinking(fitted_body, original_body)


def _assert_valid_responses(fitted_body, original_body):
    items, original_items = fitted_body["input"], original_body["input"]

    def get_link_id(item):
        is_linked_by_id = item.get("type") in ("mcp_approval_request", "local_shell_call_output")
        return (
            item["id"] if is_linked_by_id else item.get("approval_request_id", item.get("call_id"))
        )

    counts, original_counts = (Counter(map(get_link_id, i)) for i in (items, original_items))
    for link_id in counts.keys() - {None}:
        assert counts[link_id] == original_counts[link_id], f"an item of {link_id} was dropped"
    for item in items:
        assert (item.get("caller") or {}).get("caller_id") in (None, *counts)
    retained_pairs = list(pairwise(items))
    for pair in pairwise(original_items):
        if pair[0].get("type") == "reasoning" and any(item in items for item in pair):
            assert pair in retained_pairs, "reasoning was separated from the item that follows it"
    _assert_deferred_tools_loaded(fitted_body, items)
    _assert_latest_compaction_retained(items, original_items)
    if original_items[-1].get("type") == "compaction_trigger":
        assert items[-1] == original_items[-1]


def _assert_valid_anthropic(fitted_body, original_body):
    messages = fitted_body["messages"]
    assert messages[0]["role"] == "user" or list_blocks(messages[0], "compaction")
    roles = [None, *(message["role"] for message in messages), "assistant"]
    for index, message in enumerate(messages):
        assert message.get("content") or message["output_config"]
        if message["role"] == "system":
            assert (roles[index], roles[index + 2]) == ("user", "assistant"), roles
    blocks, original_blocks = (
        [block for message in body["messages"] for block in list_blocks(message)]
        for body in (fitted_body, original_body)
    )
    _assert_paired_blocks(messages)
    _assert_paired_server_blocks(blocks, original_blocks)
    _assert_deferred_tools_loaded(fitted_body, blocks)
    _assert_latest_compaction_retained(blocks, original_blocks)
    _assert_valid_thinking(fitted_body, original_body)


def _assert_valid_gemini(fitted_body, original_body):
    contents = fitted_body["contents"]
    assert contents[0]["role"] == "user"
    open_calls = []
    for previous_content, content in pairwise([None, *contents]):
        assert content["parts"]
        calls, responses = (
            [(part[key].get("id"), part[key]["name"]) for part in content["parts"] if key in part]
            for key in ("functionCall", "functionResponse")
        )
        assert responses == open_calls
        assert not calls or previous_content["role"] == "user"
        open_calls = calls
        if any(part.keys() & {"thoughtSignature", "functionCall"} for part in content["parts"]):
            assert content in original_body["contents"], "a signed content was changed"
    assert not open_calls


def _assert_paired_blocks(messages):
    """Each `tool_use` is answered in the next message, and again later while it is running."""
    open_ids, running_ids = set(), set()
    for _, same_role_messages in groupby(messages, lambda message: message["role"]):
        blocks = [block for message in same_role_messages for block in list_blocks(message)]
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert blocks[: len(results)] == results, "results must come first"
        for result in results:
            call_id = result["tool_use_id"]
            assert call_id in open_ids | running_ids, f"{call_id} has no call"
            open_ids.discard(call_id)
            running_ids.discard(call_id)
            if result.get("status") == "running":
                running_ids.add(call_id)
        assert not open_ids, f"calls without results: {open_ids}"
        open_ids = {block["id"] for block in blocks if block["type"] == "tool_use"}
    assert not open_ids


def _assert_paired_server_blocks(blocks, original_blocks):
    def get_link_id(block):
        return block.get("tool_use_id", block.get("id"))

    counts, original_counts = (Counter(map(get_link_id, b)) for b in (blocks, original_blocks))
    for link_id in counts.keys() - {None}:
        assert counts[link_id] == original_counts[link_id], f"a block of {link_id} was dropped"
    for block in blocks:
        assert block.get("caller", {}).get("tool_id") in (None, *counts)


def _assert_deferred_tools_loaded(body, values):
    deferred_names = {tool["name"] for tool in body.get("tools", ()) if tool.get("defer_loading")}
    for value in values:
        if value.get("type") in ("tool_use", "function_call"):
            assert value["name"] not in deferred_names, f"{value['name']} is called but not loaded"
        elif value.get("type") in ("tool_result", "tool_search_tool_result", "tool_search_output"):
            deferred_names -= set(join_strings(value).splitlines())


def _assert_latest_compaction_retained(values, original_values):
    for compaction in [value for value in original_values if value.get("type") == "compaction"][
        -1:
    ]:
        assert compaction in values


def _assert_valid_thinking(fitted_body, original_body):
    messages, original_messages = fitted_body["messages"], original_body["messages"]
    allows_stale_blocks = "block_binding" in fitted_body.get("thinking", {})
    if _BINDING_MODEL_PATTERN.search(fitted_body.get("model", "")) and not allows_stale_blocks:
        # These models bind a thinking block to everything that precedes it.
        matches = [a == b for a, b in zip(messages, original_messages, strict=False)]
        changed_messages = messages[[*matches, False].index(False) :]
        assert not any(list_blocks(message, "thinking") for message in changed_messages)
        return
    responses, original_responses = map(_list_open_turn_responses, (messages, original_messages))
    for response in responses:
        is_unchanged = response in original_responses
        assert is_unchanged or not list_blocks(response, "thinking"), "signed content was changed"
    if original_responses and list_blocks(original_responses[0], "thinking"):
        assert responses[0] == original_responses[0], "the open turn lost its first thinking block"


def _list_open_turn_responses(messages):
    start = max((i for i, message in enumerate(messages) if is_human_message(message)), default=0)
    return [message for message in messages[start:] if message["role"] == "assistant"]


_ASSERTIONS_BY_FORMAT = {
    "chat": _assert_valid_chat,
    "responses": _assert_valid_responses,
    "anthropic": _assert_valid_anthropic,
    "gemini": _assert_valid_gemini,
}
