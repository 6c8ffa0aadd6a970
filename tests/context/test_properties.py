"""Invariants of every fitted request, over generated conversations in each format."""

import copy
import json
import re
import subprocess
from contextlib import suppress
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit import Allocator, DoesNotFitError, SkillkitError
from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import find_model
from tests.context.conversations import (
    DROPPED_MESSAGES_NOTICE,
    Conversation,
    build_skill_page,
    build_text,
    parametrize_formats,
)
from tests.context.strategies import generate_conversations
from tests.context.validity import assert_valid, is_human_message, join_strings
from tests.support import SKILLKIT_COMMAND

PAGE_PATTERN = re.compile(r'<skill_content name="(.*?)".*?</skill_content>', re.DOTALL)
INVALID_VALUES = [None, True, -1, 1.5, "", "user", [], {}, [[]], [{}], {"type": []}, [{"type": ""}]]


def assert_required_content_retained(conversation, body, fit):
    items, fitted_items = body[conversation.key], fit.request[conversation.key]
    assert all(fit.request[key] == value for key, value in conversation.fields.items())
    assert list(filter(is_human_message, items))[-1] in fitted_items
    reported_indexes = {index for record in fit.dropped for index in record.messages}
    text = join_strings(fitted_items)
    for index, item in enumerate(items):
        if item.get("role") in ("system", "developer"):
            assert item["content"] in text or "clear_at" in item or "compaction" in text
        else:
            assert index in reported_indexes or item in fitted_items, f"{index} changed silently"
    dropped_indexes = [i for r in fit.dropped if r.kind == "messages" for i in r.messages]
    assert len(items) - 1 not in dropped_indexes
    assert len(set(dropped_indexes)) == len(dropped_indexes)
    assert all(record.tokens > 0 and record.why for record in fit.dropped)


def assert_skills_loaded_or_reloadable(conversation, body, fit):
    text = join_strings(fit.request)
    question = join_strings(list(filter(is_human_message, body[conversation.key]))[-1])
    for match in PAGE_PATTERN.finditer(join_strings(body)):
        page, name = match[0], match[1]
        if page not in text:
            assert f'load_skill(name="{name}"' in text, f"{name} has no reload notice"
        elif "compaction" not in text:
            # Neither system text nor the question can be edited.
            assert text.count(page) <= (2 if page in question and name == "s0" else 1)


@parametrize_formats
@settings(max_examples=20)
@given(data=st.data(), window=st.sampled_from([6_000, 9_000]), has_summariser=st.booleans())
def test_fit_is_within_window_valid_and_reports_changes(format, data, window, has_summariser):
    conversation, history_lengths = data.draw(generate_conversations(format))
    summariser = (lambda messages: f"{len(messages)} messages " * 20) if has_summariser else None
    allocator = Allocator(window=window, reserve=0, summariser=summariser)
    get_upper_bound = counter_for(find_model(conversation.fields["model"], lenient=True)).guard
    for length in history_lengths:
        body = conversation.build_body(length)
        original_body = copy.deepcopy(body)
        fit = allocator.fit(body)
        assert body == original_body
        assert fit.tokens == allocator.count(fit.request)
        assert get_upper_bound(fit.tokens) <= window
        assert_valid(format, fit.request, body)
        is_unchanged = fit.request == body
        assert is_unchanged == (get_upper_bound(allocator.count(body)) <= window)
        assert is_unchanged == (not fit.dropped)
        assert_required_content_retained(conversation, body, fit)
        if fit.dropped:
            assert_skills_loaded_or_reloadable(conversation, body, fit)


@parametrize_formats
@settings(max_examples=25)
@given(data=st.data(), window=st.integers(50, 4_000), pinned_index=st.integers(0, 40))
def test_small_window_gives_valid_request_or_token_counts(format, data, window, pinned_index):
    conversation, history_lengths = data.draw(generate_conversations(format))
    body = conversation.build_body(history_lengths[-1])
    pinned_item = body[conversation.key][pinned_index % history_lengths[-1]]
    allocator = Allocator(window=window, reserve=0, is_pinned=lambda item: item is pinned_item)
    try:
        fit = allocator.fit(body)
    except DoesNotFitError as error:
        assert error.needed > error.limit == window
    else:
        assert fit.tokens <= window
        assert_valid(format, fit.request, body)
        assert pinned_item in fit.request[conversation.key] or re.search(
            "'thinking'|'system'", str(pinned_item)
        )


@parametrize_formats
@settings(max_examples=10)
@given(data=st.data())
def test_prefix_changes_only_when_more_is_dropped(format, data):
    conversation, history_lengths = data.draw(generate_conversations(format, False))
    allocator = Allocator(window=6_000, reserve=0)
    fits = [allocator.fit(conversation.build_body(length)) for length in history_lengths]
    for earlier_fit, later_fit in pairwise(fits):
        prefix = earlier_fit.request[conversation.key]
        has_dropped_messages = any(record.kind == "messages" for record in earlier_fit.dropped)
        assert join_strings(prefix).count(DROPPED_MESSAGES_NOTICE) == has_dropped_messages
        if earlier_fit.dropped == later_fit.dropped:
            later_prefix = later_fit.request[conversation.key][: len(prefix)]
            assert json.dumps(later_prefix) == json.dumps(prefix)


@parametrize_formats
@settings(max_examples=10)
@given(data=st.data(), rng=st.randoms(use_true_random=True))
def test_corrupted_request_raises_only_skillkit_errors(format, data, rng):
    conversation, history_lengths = data.draw(generate_conversations(format))
    serialized_body = json.dumps(conversation.build_body(history_lengths[2]))
    allocator = Allocator(window=3_000, breakpoints=True)
    for _ in range(20):
        parent = body = json.loads(serialized_body)
        key = rng.choice([*body, *[conversation.key] * 6])
        while parent[key] and isinstance(parent[key], dict | list) and rng.random() < 0.85:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(INVALID_VALUES)
        with suppress(SkillkitError):
            assert allocator.fit(body).tokens <= 3_000
        with suppress(SkillkitError):
            assert allocator.analyze_request(body).conversation >= 0


def test_new_process_gives_identical_json(project):
    conversation = Conversation("anthropic")
    allocator = Allocator(window=3_000, reserve=0)
    for turn in range(20):
        conversation.add_turns(1).add_user(f"question{turn}")
        conversation.add_calls(("load_skill", build_skill_page(f"s{turn % 7}")), build_text(300))
        fit = allocator.fit(conversation.build_body())
    (project / "request.json").write_text(json.dumps(conversation.build_body()))
    command = [*SKILLKIT_COMMAND, "fit", "request.json", "--window", "3000", "--reserve", "0"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    assert {record.kind for record in fit.dropped} >= {"skill", "messages"}
    assert json.dumps(json.loads(output)) == json.dumps(fit.request)
