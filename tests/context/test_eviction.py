"""What eviction removes and retains, in every format."""

import re
from itertools import pairwise

import pytest

from skillkit import Allocator, DoesNotFitError
from skillkit.errors import NotFoundError
from tests.context.conversations import (
    DROPPED_MESSAGES_NOTICE,
    Conversation,
    build_text,
    parametrize_formats,
)
from tests.context.fitting import fit_conversation
from tests.context.validity import join_strings


@parametrize_formats
def test_request_within_window_is_returned_as_equal_copy(format):
    body = Conversation(format).add_user("Hi").add_calls("ok", has_reasoning=True).build_body()
    fit = Allocator().fit(body)
    assert (fit.request, fit.dropped) == (body, ())
    fit.request["x_unknown"]["retained"].clear()
    assert body["x_unknown"] == {"retained": [1]}


@parametrize_formats
@pytest.mark.parametrize("window", [3_000, 32_000])
def test_long_tool_loop_retains_question_and_latest_result(format, window):
    conversation = Conversation(format).add_user("Fix the build.")
    for step in range(200):
        conversation.add_calls(build_text(500, f"result{step}"), has_reasoning=step == 0)
    text = join_strings(fit_conversation(conversation, window).request)
    assert "Fix the build." in text
    assert build_text(500, "result199") in text
    assert "result0 " not in text


@parametrize_formats
def test_first_human_message_is_retained_before_one_notice(format):
    conversation = Conversation(format).add_user("The task.").add_reply("Ok").add_turns(60)
    text = join_strings(fit_conversation(conversation.add_user("Go on."), 3_000).request)
    assert text.count(DROPPED_MESSAGES_NOTICE) == 1
    assert text.index("The task.") < text.index(DROPPED_MESSAGES_NOTICE) < text.index("question")


def test_large_first_message_is_dropped():
    conversation = Conversation("chat").add_user(build_text(9_000)).add_reply("Too long.")
    messages = fit_conversation(conversation.add_user("Sorry."), 500).request["messages"]
    assert [m["content"] for m in messages] == ["Be brief.", DROPPED_MESSAGES_NOTICE, "Sorry."]


@parametrize_formats
def test_pinned_messages_are_neither_dropped_nor_cleared(format):
    conversation = Conversation(format).add_turns(5).add_user("PIN: use metric units.")
    conversation.add_calls(build_text(200, "PIN")).add_calls("ok").add_reply("Ok").add_turns(60)
    fit = fit_conversation(
        conversation.add_user("Go on."), 3_000, is_pinned=lambda message: "PIN" in str(message)
    )
    assert "PIN: use metric units." in join_strings(fit.request)
    assert build_text(200, "PIN") in join_strings(fit.request)


def test_pinned_messages_over_window_raise_error():
    conversation = Conversation("chat").add_turns(60).add_user("Go on.")
    with pytest.raises(DoesNotFitError, match="pinned messages"):
        fit_conversation(conversation, 3_000, is_pinned=lambda message: True)


@parametrize_formats
def test_old_results_are_cleared_before_turns_are_dropped(format):
    conversation = Conversation(format)
    for turn in range(8):
        conversation.add_user(f"question{turn}.").add_calls(build_text(900)).add_reply("Ok")
    fit = fit_conversation(conversation.add_user("And now?"), 5_000)
    assert {record.kind for record in fit.dropped} == {"result"}
    assert all(f"question{turn}." in join_strings(fit.request) for turn in range(8))


@parametrize_formats
def test_old_images_are_cleared_before_turns_are_dropped(format):
    conversation = Conversation(format)
    for turn in range(12):
        conversation.add_user(f"question{turn}.", has_image=True).add_reply("Ok")
    fit = fit_conversation(conversation.add_user("And this?", has_image=True), 5_000)
    assert {record.kind for record in fit.dropped} == {"media"}
    assert all(f"question{turn}." in join_strings(fit.request) for turn in range(12))
    assert fit.request[conversation.key][-1] == conversation.items[-1]


@pytest.mark.parametrize(
    ("format", "prefix", "fields", "expected"),
    [
        ("anthropic", "", {"is_error": True}, "failed"),
        ("anthropic", "", {"status": "failed"}, "failed"),
        ("anthropic", "Error log: ", {"is_error": False}, "succeeded"),
        ("chat", "", {"is_error": True}, "failed"),
        ("chat", "", {"is_error": False}, "succeeded"),
        ("chat", "", {}, "apparently succeeded"),
        ("chat", "Error: card declined. ", {}, "failed"),
        ("responses", '{"success": false} ', {}, "failed"),
        ("responses", "Exit code 1. ", {}, "failed"),
        ("responses", "Exit code 0. ", {}, "apparently succeeded"),
    ],
)
def test_cleared_result_states_outcome_without_inviting_retry(format, prefix, fields, expected):
    conversation = Conversation(format).add_user("Refund both orders.")
    conversation.add_calls(prefix + build_text(2_000), tool="issue_refund")
    item = conversation.items[-1]
    (item["content"][0] if format == "anthropic" else item).update(fields)
    conversation.add_calls(build_text(400), tool="issue_refund")
    text = join_strings(fit_conversation(conversation, 2_000).request)
    assert f"The call was made and {expected}." in text
    assert not re.search(r"again|retry|repeat", text)


@parametrize_formats
def test_oversized_result_is_truncated_to_head_and_tail(format):
    conversation = Conversation(format).add_turns(3).add_user("Read it.")
    fit = fit_conversation(conversation.add_calls("small", build_text(20_000, "log")), 4_000)
    assert [record.kind for record in fit.dropped] == ["cut"]
    assert re.search(r"(?s)small.*log .*cut to fit.*log-end", join_strings(fit.request))
    assert fit.tokens > 2_500


def test_result_that_fits_alone_is_not_truncated():
    conversation = Conversation("chat").add_turns(20).add_user("Read it.")
    fit = fit_conversation(conversation.add_calls(build_text(3_500)), 4_000)
    assert build_text(3_500) in join_strings(fit.request)


@pytest.mark.parametrize(
    "text", ["🧠" * 9_000, "語" * 9_000, "a b " * 9_000 + "🧠" * 2_000], ids=range(3)
)
def test_truncation_does_not_split_characters(text):
    fit = fit_conversation(Conversation("chat").add_user("Go").add_calls(text), 500)
    head, _, tail = fit.request["messages"][-1]["content"].split("\n")
    assert head and text.startswith(head)
    assert tail and text.endswith(tail)


def test_calls_of_finished_turn_are_dropped_before_its_text():
    conversation = Conversation("chat").add_turns(1).add_user("The second task.")
    for _ in range(300):
        conversation.add_calls("ok")
    conversation.add_reply("Done.").add_turns(8).add_user("Next.")
    assert "The second task." in join_strings(fit_conversation(conversation, 3_000).request)


def test_required_content_over_limit_raises_error_with_counts():
    body = Conversation("chat", " a" * 600).add_turns(2).add_user(" b" * 500).build_body()
    with pytest.raises(DoesNotFitError) as raised:
        Allocator(window=1_200, reserve=200).fit(body)
    assert (raised.value.needed, raised.value.limit) == (1_111, 1_000)
    assert "system text 604, the last human message 504" in raised.value.message


@pytest.mark.parametrize(
    ("options", "fields", "expected"),
    [
        ({}, {"max_tokens": 4_000}, 124_000),
        ({}, {"max_completion_tokens": 3_000, "max_tokens": None}, 125_000),
        ({"reserve": 10}, {"max_tokens": 4_000}, 127_990),
        ({}, {"max_tokens": 4_000.0}, 124_000),
        ({}, {}, 126_976),
        ({"window": 800}, {"max_tokens": -1}, 700),
        ({"model": "gpt-5"}, {"max_tokens": 1_000}, 272_000),
        ({"model": "gpt-4", "window": 32_000}, {"max_tokens": 1_000}, 31_000),
    ],
)
def test_limit_is_window_minus_reserve(options, fields, expected):
    body = Conversation("chat").add_user("Hi").build_body() | fields
    assert Allocator(**options).fit(body).limit == expected


def test_unknown_model_requires_window_and_is_estimated():
    conversation = Conversation("chat", model="llama3.2:3b").add_turns(40).add_user("Hi")
    with pytest.raises(NotFoundError, match="`window=`"):
        Allocator().fit(conversation.build_body())
    fit = fit_conversation(conversation, 2_000)
    assert (fit.model, fit.exact) == ("llama3.2:3b", False)
    assert "estimated" in fit.tokenizer


@pytest.mark.parametrize(("has_calls", "min_prefix_share"), [(False, 0.93), (True, 0.90)])
def test_full_window_keeps_stable_prefix_and_high_utilization(has_calls, min_prefix_share):
    conversation, histories = Conversation("chat", build_text(2_000)), []
    allocator = Allocator(window=32_000, reserve=0)
    for turn in range(200):
        conversation.add_user(build_text(96, f"question{turn}"))
        if has_calls:
            conversation.add_calls(build_text(496, f"result{turn}"))
        if (fit := allocator.fit(conversation.build_body())).dropped:
            histories.append([message["content"] or "" for message in fit.request["messages"]])
        conversation.add_reply(build_text(396, f"answer{turn}"))

    def count_words(texts):
        return sum(text.count(" ") for text in texts)

    def count_prefix_words(previous_texts, texts):
        matches = [a == b for a, b in zip(previous_texts, texts, strict=False)]
        return count_words(texts[: [*matches, False].index(False)])

    word_count = sum(map(count_words, histories[1:]))
    assert sum(count_prefix_words(*p) for p in pairwise(histories)) >= min_prefix_share * word_count
    assert word_count / len(histories[1:]) >= 0.78 * 32_000  # Words are fewer than tokens.
