"""Validity and counts that are specific to OpenAI Responses bodies."""

import pytest

from skillkit import Allocator
from tests.context.conversations import Conversation, build_text
from tests.context.fitting import fit_conversation
from tests.context.validity import join_strings

ASYNC_CALL = {
    "type": "function_call",
    "call_id": "async1",
    "name": "build",
    "arguments": "{}",
    "async": True,
}


def test_async_call_is_retained_until_its_output():
    conversation = Conversation("responses").add_user("Build it.").add_items(ASYNC_CALL)
    conversation.add_reply("It is running.").add_turns(30).add_user("And now?")
    assert ASYNC_CALL in fit_conversation(conversation, 1_000).request["input"]
    conversation.add_items({"type": "function_call_output", "call_id": "async1", "output": "ok"})
    assert ASYNC_CALL in fit_conversation(conversation, 1_000).request["input"]
    conversation.add_calls("ok").add_reply("Built.").add_turns(30).add_user("Last.")
    assert ASYNC_CALL not in fit_conversation(conversation, 1_000).request["input"]


def test_output_without_call_id_is_accepted():
    notification = {"type": "function_call_output", "name": "notify", "output": "done"}
    body = Conversation("responses").add_user("Build it.").add_items(notification).build_body()
    assert Allocator().fit(body).request == body


def test_deferred_function_is_counted_without_its_parameters():
    schema = {"properties": {"target": {"type": "string", "description": build_text(3_000)}}}
    tool = {"type": "function", "name": "build", "description": "Build it.", "parameters": schema}
    assert Allocator().count({"input": "Hi", "tools": [tool]}) > 3_000
    assert Allocator().count({"input": "Hi", "tools": [tool | {"defer_loading": True}]}) < 100


def test_program_stays_with_its_output_across_other_calls():
    conversation = Conversation("responses").add_user("Go")
    for step in range(30):
        conversation.add_items({"type": "program", "call_id": f"p{step}", "code": build_text(50)})
        conversation.add_calls("one").add_calls("two")
        conversation.add_items({"type": "program_output", "call_id": f"p{step}", "result": "ok"})
    types = [item.get("type") for item in fit_conversation(conversation, 1_000).request["input"]]
    assert 0 < types.count("program") == types.count("program_output") < 30


def test_only_latest_compaction_item_is_retained():
    conversation = Conversation("responses")
    for step in range(20):
        conversation.add_items({"type": "compaction", "encrypted_content": f"{step}e" * 500})
        conversation.add_turns(2)
    items = fit_conversation(conversation.add_turns(20).add_user("Last."), 1_000).request["input"]
    assert [item["encrypted_content"][:3] for item in items if "role" not in item] == ["19e"]


def test_oversized_mcp_output_is_truncated():
    call = {"type": "mcp_call", "name": "read", "output": build_text(9_000)}
    fit = fit_conversation(Conversation("responses").add_user("Go").add_items(call), 1_000)
    assert [record.kind for record in fit.dropped] == ["cut"]


@pytest.mark.parametrize("tool", ["shell", "local_shell", "apply_patch"])
def test_built_in_tool_output_keeps_its_shape_when_edited(tool):
    conversation = Conversation("responses").add_user("Go")
    for step, token_count in enumerate([400, 9_000]):
        text = build_text(token_count, f"result{step}")
        output = [{"stdout": text, "stderr": "", "outcome": {}}] if tool == "shell" else text
        id_key = "id" if tool == "local_shell" else "call_id"
        conversation.add_items(
            {"type": f"{tool}_call", "call_id": f"c{step}"},
            {"type": f"{tool}_call_output", id_key: f"c{step}", "output": output},
        )
    fit = fit_conversation(conversation, 800)
    assert [record.kind for record in fit.dropped] == ["result", "cut"]
    assert type(fit.request["input"][-1]["output"]) is type(output)
    assert "result1-end" in join_strings(fit.request)


def test_unknown_item_types_stay_paired_and_unchanged():
    conversation = Conversation("responses").add_user("Go")
    for step in range(30):
        conversation.add_items(
            {"type": "x_future_call", "call_id": f"c{step}"},
            {"type": "x_future_call_output", "call_id": f"c{step}", "output": build_text(100)},
        )
    items = fit_conversation(conversation, 1_000).request["input"][2:]
    assert 2 < len(items) < 20
    assert items == conversation.items[-len(items) :]


@pytest.mark.parametrize(
    ("model", "retains_reasoning"),
    [("anthropic/claude-sonnet-5.6", False), ("anthropic/claude-sonnet-4.6", True)],
)
def test_reasoning_items_follow_claude_thinking_rules(model, retains_reasoning):
    conversation = Conversation("responses", model=model).add_user("Build it.")
    for _ in range(20):
        conversation.add_calls(build_text(300), has_reasoning=True)
    fit = Allocator(window=5_000).fit(conversation.build_body())
    assert fit.dropped
    assert fit.request["input"][-2:] == conversation.items[-2:]
    assert ("reasoning" in [item.get("type") for item in fit.request["input"]]) == retains_reasoning
