"""Validity and counts that are specific to Chat Completions bodies, including gateways' fields."""

import json

import pytest

from skillkit import Allocator
from tests.context.conversations import (
    Conversation,
    build_message,
    build_skill_page,
    build_text,
)
from tests.context.fitting import fit_conversation, fit_each_window

CLAUDE_MODEL = "anthropic/claude-sonnet-5.6"
REASONING_FIELDS = {
    "reasoning_content": build_text(500),
    "reasoning_details": [{"type": "reasoning.text", "text": build_text(500), "signature": "a"}],
    "thinking_blocks": [{"type": "thinking", "thinking": build_text(500), "signature": "a"}],
}


@pytest.mark.parametrize("field_name", REASONING_FIELDS)
def test_reasoning_field_is_counted(field_name):
    conversation = Conversation("chat", model=CLAUDE_MODEL).add_user("Go").add_calls("ok")
    conversation.items[-2][field_name] = REASONING_FIELDS[field_name]
    assert Allocator().count(conversation.build_body()) > 500


@pytest.mark.parametrize("field_name", ["content", "reasoning_details", "thinking_blocks"])
def test_signed_thinking_is_removed_after_trimming(field_name):
    conversation = Conversation("chat", model=CLAUDE_MODEL)
    blocks = REASONING_FIELDS.get(field_name, REASONING_FIELDS["thinking_blocks"])
    for _ in range(20):
        conversation.add_user(build_text(200)).add_calls("ok")
        conversation.items[-2][field_name] = blocks
    assert "signature" not in json.dumps(fit_conversation(conversation, 4_000).request)


def test_anthropic_tool_blocks_stay_paired():
    source = Conversation("anthropic")
    for _ in range(15):
        source.add_user(build_text(50)).add_calls(build_text(300)).add_reply(build_text(100))
    conversation = Conversation("chat", model="claude-sonnet-4-6").add_items(*source.items)
    fits = fit_each_window(conversation.add_user("And now?"), range(1_500, 6_000, 500))
    assert all(fit.dropped for fit in fits)


def test_empty_call_ids_are_paired_in_order():
    conversation = Conversation("chat", model="gemini-2.5-flash").add_user("Go")
    for _ in range(20):
        conversation.add_calls(("first", build_text(100)), ("second", build_text(100)))
        message, *results = conversation.items[-3:]
        for call, result in zip(message["tool_calls"], results, strict=True):
            call["id"] = result["tool_call_id"] = ""
    assert Allocator().fit(conversation.build_body()).request == conversation.build_body()
    subjects = [record.what for record in fit_conversation(conversation, 5_000).dropped]
    assert subjects[:2] == ["the result of first", "the result of second"]


def test_legacy_function_calls_stay_with_their_results():
    pair = [
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}},
        {"role": "function", "name": "f", "content": "ok"},
    ]
    body = {"messages": [build_message("user", "Hi"), *pair * 50]}
    messages = Allocator(window=400).fit(body).request["messages"][2:]
    assert 2 <= len(messages) < 30
    assert messages == pair * (len(messages) // 2)


def test_roles_alternate_for_open_models():
    conversation = Conversation("chat", model="mistral:7b").add_user("Go").add_reply("Ok")
    conversation.add_user(build_skill_page("pdf")).add_reply("Loaded.").add_turns(60)
    messages = fit_conversation(conversation.add_user("Go on."), 4_000).request["messages"][1:]
    assert build_skill_page("pdf") in messages[2]["content"]
    assert [m["role"] for m in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]


@pytest.mark.parametrize(
    ("leading_messages", "fields"),
    [([build_message("system", "Be brief.")], {}), ([], {"max_completion_tokens": None})],
)
def test_chat_only_fields_overrule_anthropic_tools(leading_messages, fields):
    messages = Conversation("chat").add_user("Go").add_calls("ok").items[1:]
    tools = [{"name": "look_up", "input_schema": {}}]
    body = {"model": CLAUDE_MODEL, "messages": leading_messages + messages, "tools": tools}
    assert Allocator().fit(body | fields).request == body | fields


@pytest.mark.parametrize("id_fields", [{}, {"id": None}])
def test_calls_without_ids_stay_with_their_results(id_fields):
    call = {"function": {"name": "build", "arguments": {}}, **id_fields}
    step = [build_message("assistant", "", tool_calls=[call]), build_message("tool", "ok")]
    body = {"model": "qwen3", "messages": [build_message("user", "Build it."), *step * 100]}
    messages = Allocator(window=2_000).fit(body).request["messages"]
    step_count = messages.count(step[0])
    assert 0 < step_count < 100
    assert messages[-2 * step_count :] == step * step_count


def test_thought_signature_of_reply_without_calls_is_counted():
    reply = build_message("assistant", "Hi", extra_content={"thought_signature": "c2ln" * 1_000})
    assert Allocator().count({"messages": [reply]}) > 800
