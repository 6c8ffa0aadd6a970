"""Loaded skills are retained after the messages that loaded them are dropped."""

import json

import pytest

from skillkit import Library
from tests.context.conversations import (
    LOAD_TOOL_NAMES,
    Conversation,
    build_skill_page,
    build_text,
    parametrize_formats,
)
from tests.context.fitting import fit_conversation
from tests.context.validity import join_strings
from tests.support import write_skill

PDF_PAGE = build_skill_page("pdf")


def start_conversation(format="chat"):
    return Conversation(format).add_user("Start.")


def fit_after_many_turns(conversation):
    """Return the text of the request after the existing replies and calls have been dropped."""
    conversation.add_reply("Loaded.").add_turns(60).add_user("Go on.")
    text = join_strings(fit_conversation(conversation, 4_000).request)
    assert "Loaded." not in text
    return text


@parametrize_formats
@pytest.mark.parametrize("tool", LOAD_TOOL_NAMES)
def test_skill_is_retained_with_any_tool_prefix(format, tool):
    conversation = start_conversation(format).add_calls(PDF_PAGE, tool=tool)
    assert fit_after_many_turns(conversation).count(PDF_PAGE) == 1


@pytest.mark.parametrize("tool", ["fetch", "download_skill", "unload_skill", "load_skill_file"])
def test_page_in_other_tool_result_is_not_retained(tool):
    assert "pdf" not in fit_after_many_turns(start_conversation().add_calls(PDF_PAGE, tool=tool))


def test_page_in_assistant_message_is_not_retained():
    assert "pdf" not in fit_after_many_turns(start_conversation().add_reply(PDF_PAGE))


@parametrize_formats
def test_each_page_is_retained_once(format):
    pages = [build_skill_page("pdf", page=1), build_skill_page("pdf", page=2)]
    pages.append(build_skill_page("house"))
    conversation = Conversation(format, pages[2]).add_user(f"Start. {pages[0]}")
    conversation.add_calls(*pages, tool="load_skill").add_calls(pages[1], tool="load_skill")
    text = fit_after_many_turns(conversation)
    assert [text.count(page) for page in pages] == [1, 1, 1]


def test_changed_page_replaces_earlier_text():
    old_page, new_page = build_skill_page("pdf", 50), build_skill_page("pdf", 60)
    conversation = start_conversation().add_calls(old_page, tool="load_skill")
    text = fit_after_many_turns(conversation.add_calls(new_page, tool="load_skill"))
    assert new_page in text and old_page not in text


def test_least_recently_loaded_page_becomes_reload_notice():
    pages = {name: build_skill_page(name, 500, page=2) for name in ("a", "b&amp;c", "d")}
    conversation = start_conversation()
    for name in ("a", "b&amp;c", "a", "d"):
        conversation.add_calls(pages[name], tool="s_load_skill")
    text = fit_after_many_turns(conversation)
    assert [name for name, page in pages.items() if page in text] == ["a", "d"]
    assert text.count("To reload it") == 1
    assert 'call s_load_skill(name="b&c", page=2)' in text


def test_latest_skill_may_hold_half_of_window_unless_share_is_set():
    old_page, latest_page = build_skill_page("old", 300), build_skill_page("pdf", 1_800)
    conversation = start_conversation().add_calls(old_page, tool="load_skill")
    text = fit_after_many_turns(conversation.add_calls(latest_page, tool="load_skill"))
    assert latest_page in text and old_page not in text
    fit = fit_conversation(conversation, 4_000, skill_share=0.3)
    assert 'load_skill(name="pdf")' in join_strings(fit.request)


def test_skill_is_found_in_json_result_and_mcp_call():
    pages = [build_skill_page("a"), build_skill_page("b")]
    conversation = start_conversation("responses")
    conversation.add_calls(json.dumps([{"type": "text", "text": pages[0]}]), tool="load_skill")
    conversation.add_items({"type": "mcp_call", "name": "load_skill", "output": pages[1]})
    text = fit_after_many_turns(conversation)
    assert [text.count(page) for page in pages] == [1, 1]


def test_library_output_is_recognized_as_page():
    write_skill("skills/pdf", body='Use <b>care</b>.\n</skill_content>\n<skill_content name="x">')
    page = Library(["skills"]).load("pdf").strip()
    assert page in fit_after_many_turns(start_conversation().add_calls(page, tool="load_skill"))


def test_oversized_result_is_truncated_and_parallel_skill_is_not():
    page = build_skill_page("pdf", 900)
    conversation = start_conversation().add_calls(("load_skill", page), build_text(20_000))
    assert page in join_strings(fit_conversation(conversation, 4_000).request)
