"""Validity and counts that are specific to Anthropic Messages bodies."""

import json

import pytest

from skillkit import Allocator, Section
from tests.context.conversations import (
    Conversation,
    build_message,
    build_text,
    build_tool_result,
    build_tool_use,
    build_user_request,
)
from tests.context.fitting import fit_conversation, fit_each_window
from tests.context.validity import join_strings, list_blocks

BUILD_TOOL = {"name": "build", "description": "Build it.", "input_schema": {"type": "object"}}
COMPACTION_BLOCK = {"type": "compaction", "content": "Summary.", "signature": "abc"}


def count_tool_tokens(*tools, **fields):
    return Allocator("claude-opus-5").count(build_user_request("Hi", tools=list(tools), **fields))


def build_thinking_conversation(model):
    conversation = Conversation("anthropic", model=model)
    for turn in range(30):
        conversation.add_user(f"question{turn}").add_reply(build_text(200), has_reasoning=True)
    return conversation.add_user("Now look it up.")


def list_fitted_blocks(fit, *block_types):
    return [b for message in fit.request["messages"] for b in list_blocks(message, *block_types)]


@pytest.mark.parametrize("system_message_count", [1, 20])
def test_system_messages_stay_between_user_and_assistant(system_message_count):
    conversation = Conversation("anthropic")
    for turn in range(20):
        conversation.add_user(build_text(100, f"question{turn}"))
        if turn < system_message_count:
            conversation.add_message("system", f"Reminder {turn}.")
        conversation.add_reply(build_text(300))
    fit = fit_conversation(conversation.add_user("Last."), 4_000)
    assert fit.dropped
    assert join_strings(fit.request).count("Reminder") == system_message_count


def test_system_message_without_content_keeps_its_options():
    message = {"role": "system", "output_config": {"effort": "low"}}
    conversation = Conversation("anthropic").add_turns(1).add_user("Go").add_items(message)
    conversation.add_reply("Ok").add_turns(30).add_user("Last.")
    assert Allocator().fit(conversation.build_body()).request == conversation.build_body()
    assert message in fit_conversation(conversation, 2_000).request["messages"]


def test_compaction_block_stays_in_first_message():
    conversation = Conversation("anthropic").add_message("assistant", [COMPACTION_BLOCK])
    fit = fit_conversation(conversation.add_turns(40).add_user("Last."), 4_000)
    assert fit.dropped
    assert fit.request["messages"][0] == conversation.items[0]


@pytest.mark.parametrize(("content", "is_counted"), [("Summary.", False), (None, True)])
def test_messages_before_successful_compaction_are_not_counted(content, is_counted):
    conversation = Conversation("anthropic").add_turns(50).add_user("Continue.")
    conversation.add_message("assistant", [{"type": "compaction", "content": content}])
    tokens = Allocator().count(conversation.add_user("Last.").build_body())
    assert tokens > 9_000 if is_counted else 0 < tokens < 100


def test_server_tool_result_in_later_message_stays_with_its_call():
    call = build_tool_use("s1", "web_search", input={"query": build_text(900)})
    result = build_tool_result("s1", []) | {"type": "web_search_tool_result"}
    conversation = Conversation("anthropic").add_user("Search.").add_calls("ok")
    conversation.items[1]["content"].insert(0, call | {"type": "server_tool_use"})
    conversation.add_calls(build_text(900)).add_calls(build_text(900))
    conversation.items[3]["content"].insert(0, result)
    fits = fit_each_window(conversation, [2_500, 3_000, 3_500, 20_000])
    block_types = ("server_tool_use", "web_search_tool_result")
    assert {len(list_fitted_blocks(fit, *block_types)) for fit in fits} == {0, 2}


def test_programmatic_calls_stay_with_their_source():
    conversation = Conversation("anthropic").add_user("Run the program.")
    for _ in range(25):
        conversation.add_calls("ok")
        caller = {"type": "code_execution_20260120", "tool_id": "s1"}
        conversation.items[-2]["content"][0]["caller"] = caller
    source = build_tool_use("s1", "code_execution", input={"code": build_text(1_500)})
    conversation.items[1]["content"].insert(0, source | {"type": "server_tool_use"})
    for fit in fit_each_window(conversation, [3_000, 4_000, 5_000, 20_000]):
        assert list_fitted_blocks(fit, "server_tool_use")


def test_running_call_is_retained_until_its_final_result():
    conversation = Conversation("anthropic").add_user("Build it.")
    conversation.add_message("assistant", [build_tool_use("async1")])
    conversation.add_message("user", [build_tool_result("async1", "started", status="running")])
    conversation.add_reply("Started.").add_turns(30).add_user("And now?")
    assert "async1" in join_strings(fit_conversation(conversation, 2_000).request)
    conversation.add_calls("ok", tool="wait")
    conversation.items[-1]["content"].append(build_tool_result("async1", status="completed"))
    assert Allocator().fit(conversation.build_body()).request == conversation.build_body()
    conversation.add_reply("Built.").add_turns(30).add_user("Last.")
    assert "async1" not in join_strings(fit_conversation(conversation, 2_000).request)


def test_tool_reference_is_retained_while_its_tool_is_called():
    conversation = Conversation("anthropic").add_user("Build it.")
    conversation.fields["tools"] = [BUILD_TOOL | {"defer_loading": True}]
    reference = {"type": "tool_reference", "tool_name": "build"}
    conversation.add_calls([{"type": "text", "text": build_text(300)}, reference], tool="find")
    for _ in range(40):
        conversation.add_calls(build_text(300), tool="build")
    first_result = list_fitted_blocks(fit_conversation(conversation, 4_000), "tool_result")[0]
    assert first_result["content"][1] == reference
    assert "removed" in first_result["content"][0]["text"]


def test_deferred_tool_is_counted_only_once_it_is_referenced():
    conversation = Conversation("anthropic").add_user("Build it.")
    tool = BUILD_TOOL | {"description": build_text(3_000), "defer_loading": True}
    conversation.fields["tools"] = [tool]
    assert Allocator().count(conversation.build_body()) < 500
    conversation.add_calls([{"type": "tool_reference", "tool_name": "build"}], tool="find")
    assert Allocator().count(conversation.build_body()) > 3_000


def test_input_examples_and_toolsets_are_counted():
    examples = [{"target": build_text(3_000)}]
    assert count_tool_tokens(BUILD_TOOL | {"input_examples": examples}) > 3_000
    assert count_tool_tokens({"type": "computer_toolset_20260801"}) > 4_000
    member = BUILD_TOOL | {"description": build_text(3_000)}
    toolset = {"type": "mcp_toolset", "mcp_server_name": "ci", "tools": [member]}
    assert count_tool_tokens(toolset) > 3_000
    assert count_tool_tokens(toolset | {"configs": {"build": {"enabled": False}}}) < 500


def test_hidden_tool_prompt_is_counted_once():
    counts = [count_tool_tokens(*[BUILD_TOOL] * tool_count) for tool_count in range(3)]
    assert (counts[1] - counts[0]) - (counts[2] - counts[1]) == 286
    assert count_tool_tokens(BUILD_TOOL, tool_choice={"type": "any"}) == counts[1] + 120


def test_citations_are_removed_when_a_source_is_dropped():
    document = {"type": "document", "source": {"type": "text", "data": build_text(3_000)}}
    answer = {"type": "text", "text": "Yes.", "citations": [{"document_index": 0}]}
    conversation = Conversation("anthropic").add_message("user", [document]).add_reply("Read.")
    conversation.add_user("Is it?").add_message("assistant", [answer]).add_user("Why?")
    messages = fit_conversation(conversation, 2_000).request["messages"]
    assert messages[-2]["content"] == [{"type": "text", "text": "Yes."}]


def test_binding_model_gets_no_thinking_after_trimming():
    conversation = build_thinking_conversation("claude-fable-5-1")
    fit = fit_conversation(conversation.add_calls("ok", has_reasoning=True), 3_000)
    assert list_fitted_blocks(fit, "thinking") == []
    assert "thinking" not in fit.request
    assert fit.dropped[-1].kind == "thinking"


def test_drop_block_option_retains_open_turn_thinking():
    conversation = build_thinking_conversation("claude-fable-5-1")
    binding = {"prefix_mismatch_behavior": "drop_block"}
    conversation.fields["thinking"] = {"type": "adaptive", "block_binding": binding}
    fit = fit_conversation(conversation.add_calls("ok", has_reasoning=True), 3_000)
    assert fit.request["messages"][-2] == conversation.items[-2]


@pytest.mark.parametrize("model", ["claude-opus-5", "claude-haiku-4-5-20251001"])
def test_earlier_models_retain_open_turn_thinking(model):
    conversation = build_thinking_conversation(model).add_calls("ok", has_reasoning=True)
    assert fit_conversation(conversation, 3_000).request["messages"][-2] == conversation.items[-2]


@pytest.mark.parametrize(("model", "expected"), [("claude-fable-5-1", 0), ("claude-opus-5", 30)])
def test_assemble_removes_bound_thinking_without_trimming(model, expected):
    history = Section("history", build_thinking_conversation(model).items)
    assert len(list_fitted_blocks(Allocator(model).assemble([history]), "thinking")) == expected


def test_calls_and_results_in_separate_messages_stay_paired():
    conversation = Conversation("anthropic").add_user("Go")
    for _ in range(40):
        conversation.add_calls(build_text(100), build_text(100))
    conversation.items = [
        build_message(message["role"], [block])
        for message in conversation.items
        for block in list_blocks(message)
    ]
    serialized_request = json.dumps(fit_conversation(conversation, 2_000).request)
    assert '"c80"' in serialized_request and '"c1"' not in serialized_request
