"""Cache breakpoints."""

import json

import pytest

from skillkit import Allocator
from tests.context.conversations import Conversation, build_text, build_user_request
from tests.context.validity import join_strings, list_blocks


def count_breakpoints(value):
    return json.dumps(value).count("cache_control")


def test_breakpoints_mark_system_text_cleared_prefix_and_last_messages():
    conversation = Conversation("anthropic").add_user("Go")
    for step in range(12):
        conversation.add_calls(build_text(400, f"result{step}"), has_reasoning=True)
    allocator = Allocator(window=6_000, reserve=0, breakpoints=True)
    request = allocator.fit(conversation.build_body()).request
    messages = request["messages"]
    first_uncleared_index = ["-end" in join_strings(m) for m in messages].index(True)
    marked_indexes = [index for index, message in enumerate(messages) if count_breakpoints(message)]
    assert marked_indexes == [first_uncleared_index - 1, len(messages) - 3, len(messages) - 1]
    assert count_breakpoints(request["system"]) == 1
    assert not any(count_breakpoints(list_blocks(message, "thinking")) for message in messages)


@pytest.mark.parametrize(
    ("existing_count", "ttl", "expected"), [(3, "5m", 4), (4, "5m", 4), (1, "1h", 3)]
)
def test_existing_breakpoints_count_towards_limit(existing_count, ttl, expected):
    conversation = Conversation("anthropic").add_turns(6).add_user("Hi")
    for message in conversation.items[: 2 * existing_count : 2]:
        cache_control = {"type": "ephemeral", "ttl": ttl}
        message["content"] = [{"type": "text", "text": "Hi", "cache_control": cache_control}]
    request = Allocator(breakpoints=True).fit(conversation.build_body()).request
    assert (count_breakpoints(request), count_breakpoints(request["system"])) == (expected, 0)


@pytest.mark.parametrize(("model", "expected"), [("gpt-6-sol", 1), ("gpt-5", 0), ("gpt-4o", 0)])
def test_openai_breakpoint_is_added_from_gpt_5_6(model, expected):
    body = Conversation("chat", model=model).add_user("Hi").build_body()
    message = Allocator(breakpoints=True).fit(body).request["messages"][0]
    assert json.dumps(message).count('"prompt_cache_breakpoint": {"mode": "explicit"}') == expected


def test_breakpoints_cost_no_tokens():
    allocator = Allocator("claude-opus-5", breakpoints=True)
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    body = build_user_request([{"type": "x_future"}], tools=tools)
    fit = allocator.fit(body)
    assert count_breakpoints(fit.request) == 2
    assert allocator.count(fit.request) == fit.tokens == allocator.count(body)
