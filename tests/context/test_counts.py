"""Counting text, tools and chat templates. Expected values are the providers' published ones."""

import json
from dataclasses import asdict

import pytest

from skillkit import Allocator
from skillkit.context.correction import Correction
from skillkit.errors import InputError
from tests.context.conversations import (
    Conversation,
    build_message,
    build_text,
    build_user_request,
)
from tests.tokens.test_huggingface import create_local_counter, hub_model

__all__ = ["hub_model"]

WEATHER_FUNCTION = {
    "name": "get_current_weather",
    "description": "Get the current weather in a given location",
    "parameters": {
        "type": "object",
        "properties": {
            "location": {
                "type": "string",
                "description": "The city and state, e.g. San Francisco, CA",
            },
            "unit": {
                "type": "string",
                "description": "The unit of temperature to return",
                "enum": ["celsius", "fahrenheit"],
            },
        },
        "required": ["location"],
    },
}


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4"])
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (build_message("system", "You are a bot."), 12),
        (build_message("user", "Hello, how are you?"), 13),
        (build_message("user", "Hello, how are you?", name="example"), 15),
    ],
)
def test_single_message_has_published_count(model, message, expected):
    assert Allocator(model).count({"messages": [message]}) == expected


@pytest.mark.parametrize(("model", "expected"), [("gpt-4o", 101), ("gpt-4", 105)])
def test_request_with_tool_has_published_count(model, expected):
    system = "You are a helpful assistant that can answer to questions about the weather."
    conversation = Conversation("chat", system)
    body = conversation.add_user("What's the weather like in San Francisco?").build_body()
    body["tools"] = [{"type": "function", "function": WEATHER_FUNCTION}]
    allocator = Allocator(model)
    fit = allocator.fit(body)
    assert (fit.tokens, fit.exact) == (expected, True)
    assert allocator.count(body | {"tool_choice": "none"}) == expected + 1
    tool_choice = {"type": "function", "function": {"name": "get_current_weather"}}
    assert allocator.count(body | {"tool_choice": tool_choice}) == expected + 7 + 3


def test_unpublished_overhead_is_not_exact():
    assert not Allocator("gpt-5").fit(build_user_request("Hi")).exact
    assert not Allocator("gpt-4o").fit({"input": "Hi"}).exact
    body = Conversation("chat").add_user("Hi").add_calls("x").build_body()
    assert not Allocator("gpt-4o").fit(body).exact


def test_output_schema_is_counted():
    allocator, schema = Allocator(), WEATHER_FUNCTION["parameters"]
    chat_tokens = allocator.count(build_user_request("Hi", response_format=schema))
    assert chat_tokens == allocator.count({"input": "Hi", "text": {"format": schema}}) > 50
    assert allocator.count(build_user_request("Hi", text="an unknown field")) == 8


def test_encrypted_reasoning_is_counted_by_length():
    item = {"type": "reasoning", "encrypted_content": "x7Q" * 5_000}
    assert Allocator().count({"input": [item]}) - Allocator().count({"input": ""}) == 3_000


def test_hub_model_is_counted_with_its_template(hub_model):
    allocator = Allocator(hub_model.name)
    assert allocator.count(build_user_request("Hello, how are you?")) == 36
    conversation = Conversation("chat", "You are a bot.").add_user("Hello, how are you?")
    assert allocator.count(conversation.build_body()) == 25
    conversation.add_calls("x").add_reply("Fine.").add_turns(100).add_user("Hi")
    fit = allocator.fit(conversation.build_body())
    assert fit.exact
    assert 4_000 < fit.tokens <= fit.limit == 8_192 - 1_024


def test_fit_verifies_total_with_template():
    # Later messages cost more than the first three, from which the overhead is estimated.
    template = "{% for m in messages %}{{ 'f ' * loop.index }}{{ m.content }} {% endfor %}"
    create_local_counter(template + "{{ 't ' * 7 if tools }}")
    allocator = Allocator("./words", window=300, reserve=0)
    assert allocator.count(build_user_request("a a a")) == 4
    tools = [{"function": WEATHER_FUNCTION}]
    assert allocator.count(build_user_request("a a a", tools=tools)) == 11
    fit = allocator.fit(Conversation("chat").add_turns(30, 4).add_user("Hi").build_body())
    messages = fit.request["messages"]
    expected = sum(index + len(m["content"].split()) for index, m in enumerate(messages, 1))
    assert (fit.tokens, fit.exact) == (expected, True)
    assert expected <= 300
    assert len(messages) > 6


@pytest.mark.parametrize(
    "usage",
    [
        2_000,
        {"input_tokens": 100, "cache_read_input_tokens": 1_500, "cache_creation_input_tokens": 400},
        {"usage": {"prompt_tokens": 2_000, "prompt_tokens_details": {"cached_tokens": 1_024}}},
        {"input_tokens": 2_000, "input_tokens_details": {"cached_tokens": 1_024}},
        {"usageMetadata": {"promptTokenCount": 2_000}},
        {"usage_metadata": {"prompt_token_count": 2_000}},
        {"prompt_eval_count": 2_000},
    ],
)
def test_reported_usage_corrects_estimate(usage):
    allocator, body = Allocator("claude-opus-5"), build_user_request(build_text(1_000))
    allocator.correct(allocator.fit(body), usage)
    assert allocator.fit(body).tokens == allocator.count(body) == 2_000
    correction = Correction(**json.loads(json.dumps(asdict(allocator.correction))))
    assert Allocator("claude-opus-5", correction=correction).count(body) == 2_000


@pytest.mark.parametrize("ratio", [0.7, 1.5])
def test_correcting_every_turn_tracks_provider_with_stable_prefix(ratio):
    conversation = Conversation("anthropic", build_text(700))
    allocator, uncorrected_allocator = Allocator(window=8_000, reserve=0), Allocator()
    reported_counts, prefixes = [], set()
    for turn in range(100):
        fit = allocator.fit(conversation.add_user(f"question{turn}").build_body())
        tokens = uncorrected_allocator.count(fit.request)
        reported_counts.append(round(tokens * (ratio + turn % 3 / 100)))
        allocator.correct(fit, reported_counts[-1])
        prefixes.add(json.dumps(fit.request["messages"][:3]))
        conversation.add_reply(build_text(100, f"answer{turn}"))
    assert 7_000 < max(reported_counts) <= 8_000
    assert len(prefixes) < 16


def test_hidden_text_in_small_request_does_not_scale_estimate():
    allocator = Allocator("claude-opus-5", window=10_000, reserve=0)
    allocator.correct(allocator.fit(build_user_request("Hi")), 400)
    assert not allocator.fit(build_user_request(build_text(2_500))).dropped


@pytest.mark.parametrize("usage", [None, {}, {"output_tokens": 3}, -1, "12", {"input_tokens": "1"}])
def test_usage_without_input_tokens_is_rejected(usage):
    allocator = Allocator()
    with pytest.raises(InputError, match="usage"):
        allocator.correct(allocator.fit(build_user_request("Hi")), usage)


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("anthropic", {"mcp_servers": [{"type": "url", "name": "docs"}]}),
        ("anthropic", {"container": {"skills": [{"type": "anthropic", "skill_id": "pdf"}]}}),
        ("anthropic", {"compaction": {"type": "summarize", "instructions": build_text(400)}}),
        ("chat", {"web_search_options": {}}),
        ("gemini", {"generationConfig": {"responseFormat": {"schema": build_text(400)}}}),
    ],
)
def test_field_that_adds_to_prompt_is_counted(format, fields):
    body = Conversation(format).add_user("Hi").build_body()
    assert Allocator().count(body | fields) >= Allocator().count(body) + 400
