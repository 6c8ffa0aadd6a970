"""Validity and counts that are specific to Gemini bodies."""

from base64 import b64encode

import pytest
from google.genai import types

from skillkit import Allocator
from tests.context.conversations import Conversation, build_png_header, build_text
from tests.context.fitting import fit_conversation

TOOL = {"name": "build", "description": build_text(500), "parameters": {"type": "OBJECT"}}


def test_rest_and_sdk_shapes_have_equal_counts_and_limits():
    rest_body = {
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
        "systemInstruction": {"parts": [{"text": build_text(300)}]},
        "tools": [{"functionDeclarations": [TOOL]}],
        "generationConfig": {"maxOutputTokens": 1_500},
    }
    config = {
        "system_instruction": build_text(300),
        "tools": [{"function_declarations": [TOOL]}],
        "max_output_tokens": 1_500,
    }
    allocator = Allocator(window=10_000)
    rest_fit, sdk_fit = map(allocator.fit, [rest_body, {"contents": "Hi", "config": config}])
    assert rest_fit.tokens == sdk_fit.tokens > 800
    assert rest_fit.limit == sdk_fit.limit == 8_500
    assert rest_fit.model.startswith("gemini")


def test_trimmed_tool_loop_keeps_thought_signatures():
    conversation = Conversation("gemini").add_user("Fix the build.")
    for _ in range(100):
        conversation.add_calls(build_text(200), "ok", has_reasoning=True)
    fit = fit_conversation(conversation, 4_000)
    contents = list(map(types.Content.model_validate, fit.request["contents"]))
    calling_contents = [content for content in contents if content.parts[-1].function_call]
    assert 1 < len(calling_contents) < 100
    assert all(content.parts[1].thought_signature for content in calling_contents)
    assert {record.kind for record in fit.dropped} == {"messages", "result"}


def test_video_tokens_scale_with_frame_rate():
    def count_video_tokens(**fields):
        part = {"fileData": {"fileUri": "https://www.youtube.com/watch?v=a"}, **fields}
        return Allocator().analyze_request({"contents": [{"parts": [part]}]}).media

    assert count_video_tokens(videoMetadata={"fps": 5}) == 5 * count_video_tokens() == 90_000


def test_cleared_error_stays_under_error_key():
    conversation = Conversation("gemini").add_user("Go")
    conversation.add_calls("").add_calls(build_text(900))
    response = conversation.items[2]["parts"][0]["functionResponse"]
    response["response"] = {"error": {"message": build_text(900)}}
    part = fit_conversation(conversation, 2_000).request["contents"][2]["parts"][0]
    assert "failed" in part["functionResponse"]["response"]["error"]


@pytest.mark.parametrize(
    ("model", "size", "resolution", "expected"),
    [
        ("gemini-2.5-flash", (384, 384), None, 258),
        ("gemini-2.5-flash", (960, 540), None, 6 * 258),
        ("gemini-3.5-flash", (960, 540), None, 1_120),
        ("gemini-3.5-flash", (960, 540), "MEDIA_RESOLUTION_LOW", 280),
    ],
)
def test_image_tokens_follow_model_and_resolution(model, size, resolution, expected):
    data = b64encode(build_png_header(*size)).decode()
    body = {
        "contents": [{"parts": [{"inlineData": {"mimeType": "image/png", "data": data}}]}],
        "generationConfig": {"mediaResolution": resolution},
    }
    assert Allocator(model).analyze_request(body).media == expected


@pytest.mark.parametrize(("kind", "tokens_per_second"), [("video", 300), ("audio", 32)])
def test_clip_of_remote_recording_is_counted_by_its_offsets(kind, tokens_per_second):
    part = {
        "fileData": {"fileUri": "files/1", "mimeType": f"{kind}/mp4"},
        f"{kind}Metadata": {"startOffset": "30s", "endOffset": "1830s"},
    }
    tokens = Allocator().count({"contents": [{"parts": [part]}]})
    assert tokens == pytest.approx(1_800 * tokens_per_second, abs=20)


def test_remote_document_is_counted_by_its_page_range():
    part = {
        "fileData": {"fileUri": "files/1", "mimeType": "application/pdf"},
        "documentMetadata": {"startPage": 11, "endPage": 30},
    }
    assert Allocator().count({"contents": [{"parts": [part]}]}) == pytest.approx(30_000, abs=20)
