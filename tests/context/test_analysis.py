"""`Allocator.analyze_request`."""

import pytest

from skillkit import Allocator
from tests.context.conversations import (
    Conversation,
    build_skill_page,
    build_text,
    parametrize_formats,
)


def build_conversation(format):
    conversation = Conversation(format, build_text(300) + build_skill_page("house", 200))
    tool = {"name": "search", "description": build_text(400)}
    conversation.fields["tools"] = [
        {"functionDeclarations": [tool]} if format == "gemini" else tool
    ]
    conversation.add_user(build_text(100), has_image=True)
    conversation.add_calls(("load_skill", build_skill_page("pdf", 900)), ("read", build_text(500)))
    return conversation.add_calls(build_text(700), build_text(700), tool="search")


def sum_categories(analysis):
    named_tokens = sum(analysis.skills.values()) + sum(analysis.tool_results.values())
    other_tokens = analysis.system + analysis.tool_definitions + analysis.conversation
    return named_tokens + other_tokens + analysis.media


@parametrize_formats
def test_categories_have_expected_sizes_and_sum_to_count(format):
    allocator, body = Allocator("gpt-4o", window=1_000), build_conversation(format).build_body()
    analysis = allocator.analyze_request(body)
    assert sum_categories(analysis) == analysis.tokens == allocator.count(body) > analysis.limit
    assert analysis.skills == pytest.approx({"pdf": 900, "house": 200}, abs=30)
    assert analysis.tool_results == pytest.approx({"search": 1_400, "read": 500}, abs=30)
    assert list(analysis.tool_results) == ["search", "read"]
    assert (analysis.system, analysis.tool_definitions) == pytest.approx((300, 400), abs=40)
    assert analysis.media == 765
    assert 100 < analysis.conversation < 300


@parametrize_formats
def test_message_list_with_unanswered_call_is_accepted(format):
    messages = build_conversation(format).items[:-1]
    analysis = Allocator("gpt-4o").analyze_request(messages)
    assert {"read"} <= analysis.tool_results.keys()
    assert "pdf" in analysis.skills
    assert analysis.tool_definitions == 0


def test_categories_sum_to_corrected_count():
    allocator, body = Allocator(), build_conversation("anthropic").build_body()
    allocator.correct(allocator.fit(body), 9_001)
    assert sum_categories(allocator.analyze_request(body)) == 9_001
