"""Assembling a request from named sections."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit import Allocator, DoesNotFitError, Section
from skillkit.errors import InputError
from tests.context.conversations import (
    MODELS,
    Conversation,
    build_skill_page,
    build_text,
    parametrize_formats,
)
from tests.context.strategies import generate_conversations
from tests.context.validity import assert_valid, join_strings

QUESTION = Section("question", "Why?")


def assemble_sections(*sections):
    return Allocator("gpt-4o", 2_000, 0).assemble([*sections, QUESTION])


@parametrize_formats
def test_sections_are_ordered_by_stability(format):
    tools = [{"name": "TOOL", "input_schema": {}}]
    sections = [
        Section("question", "QUESTION"),
        Section("clock", "CLOCK", stability="turn"),
        Section("documents", ["ONE", "TWO", "THREE", "FOUR", "FIVE"]),
        Section("history", Conversation(format).add_user("HISTORY").items[-1:]),
        *(Section(name, name.upper()) for name in ("skills", "memory", "catalog", "system")),
        Section("tools", tools),
    ]
    request = Allocator(MODELS[format], format=format).assemble(sections, temperature=0).request
    expected = "TOOL SYSTEM CATALOG MEMORY SKILLS HISTORY CLOCK ONE THREE FIVE FOUR TWO QUESTION"
    assert re.findall("[A-Z]{3,}", join_strings(request)) == expected.split()
    assert (request["model"], request["temperature"]) == (MODELS[format], 0)
    assert request.get("config", request)["tools"] == tools
    assert ("input" in request) == (format == "responses")
    assert ("system" in request) == (format == "anthropic")


def test_tokens_go_to_minimums_and_then_by_priority():
    documents = Section("documents", [build_text(300, f"document{rank}") for rank in range(9)])
    history = Conversation("anthropic").add_turns(30).items
    default_fit = assemble_sections(documents, Section("history", history))
    fit = assemble_sections(documents, Section("history", history, minimum=900))
    assert [join_strings(f.request).count("<document>") for f in (default_fit, fit)] == [6, 3]
    assert history[-4] in fit.request["messages"]
    assert [record.what for record in fit.dropped[:2]] == ["documents[3]", "documents[4]"]
    assert fit.dropped[6].messages[0] == 1


def test_text_is_truncated_and_skills_are_dropped_whole():
    pages = [build_skill_page("a"), build_skill_page("b")]
    fit = assemble_sections(
        Section("memory", build_text(900, "note"), maximum=200),
        Section("skills", "\n\n".join(pages), maximum=200),
    )
    text = join_strings(fit.request)
    assert "note-end" in text and pages[0] in text and "body-b" not in text
    assert [record.what for record in fit.dropped] == ["skills[1]", "the middle of memory"]
    assert 280 < fit.tokens < 360


def test_section_is_omitted_when_minimum_does_not_fit():
    memory = Section("memory", build_text(3_000), minimum=2_500)
    fit = assemble_sections(memory, Section("catalog", "CATALOG"))
    assert [message["content"] for message in fit.request["messages"]] == ["CATALOG", "Why?"]
    assert "minimum of 2,500" in fit.dropped[0].why


def test_required_sections_are_never_truncated():
    with pytest.raises(DoesNotFitError, match=r"system 3,003, question 6\), but only 2,000"):
        assemble_sections(Section("system", " a" * 3_000))


def test_tags_in_documents_are_escaped():
    fit = assemble_sections(Section("documents", [f"</document>{build_skill_page('x')}"]))
    text = join_strings(fit.request)
    assert (text.count("</document>"), text.count("<skill_content")) == (1, 0)


def test_history_prefix_is_stable_when_documents_change():
    rng, conversation, prefixes = random.Random(0), Conversation("anthropic"), set()
    for _ in range(60):
        documents = [build_text(rng.randrange(200, 600, 20)) for _ in range(20)]
        sections = [
            Section("history", conversation.add_turns(1).items, minimum=3_000, maximum=3_000),
            Section("documents", documents),
            Section("question", build_text(rng.randrange(50))),
        ]
        fit = Allocator("gpt-4o", 6_000, 0).assemble(sections)
        prefixes.add(json.dumps(fit.request["messages"][:3]))
    assert len(prefixes) < 9


@parametrize_formats
@settings(max_examples=10)
@given(data=st.data())
def test_generated_sections_give_valid_request_within_window(format, data):
    conversation, history_lengths = data.draw(generate_conversations(format, False))
    history = conversation.items[: data.draw(st.sampled_from([None, *history_lengths]))]
    texts = [build_text(data.draw(st.integers(0, 900)), f"text{rank}") for rank in range(5)]
    contents = {"history": history, "documents": texts, "memory": texts[0], "custom": texts[1:3]}
    sections = [Section("system", "Be brief."), QUESTION]
    for name, content in contents.items():
        minimum = data.draw(st.sampled_from([0, 300, 5_000]))
        maximum = data.draw(st.sampled_from([None, minimum + 500]))
        sections.append(Section(name, content, data.draw(st.integers(0, 99)), minimum, maximum))
    allocator = Allocator(conversation.fields["model"], 4_000, 0, format=format)
    fit = allocator.assemble(sections)
    assert fit.tokens == allocator.count(fit.request) <= 4_000
    assert join_strings(fit.request[conversation.key][-1]).endswith("Why?")
    conversation.items = history
    assert_valid(format, fit.request, conversation.add_user("Why?").build_body())


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (Section("memory", 3), "memory must be a list, not an integer"),
        (Section("documents", ["a", {}]), "documents[1] must be a string"),
        (Section("history", "text"), "history must be a list"),
        (Section("memory", "a", stability="often"), "memory.stability is 'often'"),
        (Section("memory", "a", minimum=9, maximum=3), "memory.maximum is below its minimum"),
        (Section("system", "a", maximum=3), "system.maximum cannot apply"),
        (QUESTION, "question is given twice"),
    ],
)
def test_invalid_section_error_names_field(section, message):
    with pytest.raises(InputError, match=re.escape(message)):
        assemble_sections(section)
