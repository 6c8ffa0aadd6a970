"""Requests that hold the SDKs' Python objects, compared on the wire with and without a fit."""

import json
from base64 import b64encode

import anthropic
import openai
import pytest
from anthropic.types.beta import BetaToolUseBlock
from google import genai
from google.genai import types as gemini_types
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel, Field, create_model

from skillkit import Allocator
from skillkit.errors import InputError
from tests.context.conversations import (
    Conversation,
    build_message,
    build_png_header,
    build_text,
    build_tool_result,
)
from tests.mock_provider import ToolCall, mock_provider
from tests.providers.test_token_count import provider

__all__ = ["provider"]

QUESTION = build_message("user", "Hi")
Invoice = create_model(
    "Invoice",
    **{f"field_{n}": (str, Field("", description=build_text(20, f"box{n}"))) for n in range(60)},
)


class ReadLog(BaseModel):
    """Read the last lines of the log."""

    line_count: int = 10


def read_log(line_count: int) -> str:
    """Read the last lines of the log."""
    return "ok" * line_count


def answer_request(request):
    is_call_expected = request.body.get("tools") and not request.results
    return ToolCall("ReadLog", {"line_count": 1}) if is_call_expected else "{}"


@pytest.fixture
def requests():
    with mock_provider(answer_request, key=None) as requests:
        yield requests


@pytest.fixture
def gemini_client(provider):
    provider.replies = [(200, {"candidates": []})] * 2
    with genai.Client(http_options={"base_url": provider.url}) as client:
        yield client


def assert_equal_on_wire(send, request, requests):
    """Return the reply to the fitted request, after asserting that its body is unchanged."""
    send(**request)
    reply = send(**Allocator().fit(request).request)
    assert requests[-1].body == requests[-2].body
    return reply


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
def test_output_class_is_counted_as_sent(format, requests):
    conversation = Conversation(format, model="gpt-4o" if format == "chat" else None)
    body = conversation.add_turns(60).add_user("Extract the invoice.").build_body()
    del body["x_unknown"]
    send, fields = {
        "chat": (openai.OpenAI().chat.completions.parse, {"response_format": Invoice}),
        "responses": (openai.OpenAI().responses.parse, {"text_format": Invoice}),
        "anthropic": (
            anthropic.Anthropic().messages.parse,
            {"output_format": Invoice, "max_tokens": 900},
        ),
    }[format]
    allocator = Allocator(window=9_000)
    fit = allocator.fit(body | fields)
    send(**fit.request)
    assert fit.dropped and "field_59" in requests[0].text
    assert allocator.count(requests[0].body) <= fit.tokens <= fit.limit
    assert allocator.count(requests[0].body) == pytest.approx(fit.tokens, rel=0.15)


def test_class_without_schema_is_rejected():
    with pytest.raises(InputError, match="has no JSON schema"):
        Allocator().fit({"messages": [QUESTION], "response_format": Conversation})


def test_parsed_chat_reply_and_pydantic_tool_are_sent_unchanged(requests):
    send = openai.OpenAI().chat.completions.parse
    tools = [openai.pydantic_function_tool(ReadLog)]
    request = {"model": "gpt-4o", "messages": [QUESTION], "tools": tools}
    message = assert_equal_on_wire(send, request, requests).choices[0].message
    [call] = message.tool_calls
    assert call.function.parsed_arguments == ReadLog(line_count=1)
    history = [QUESTION, message, build_message("tool", "ok", tool_call_id=call.id)]
    assert_equal_on_wire(send, request | {"messages": history}, requests)


def test_streamed_responses_items_are_sent_unchanged(requests):
    client = openai.OpenAI()
    request = {
        "model": "gpt-5",
        "input": [QUESTION],
        "tools": [openai.pydantic_function_tool(ReadLog)],
    }
    with client.responses.stream(**request) as stream:
        [call] = stream.get_final_response().output
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "ok"}
    request["input"] += [call, output]
    request["input"] += client.responses.parse(**request, text_format=ReadLog).output
    assert_equal_on_wire(client.responses.parse, request, requests)
    assert "parsed" not in requests[-1].text


def test_aliased_sdk_field_is_sent_unchanged(requests):
    fields = {"type": "function_call", "call_id": "c1", "name": "build", "arguments": "{}"}
    call = ResponseFunctionToolCall.model_validate(fields | {"async": True})
    output = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
    request = {"model": "gpt-5", "input": (QUESTION, call, output)}
    assert_equal_on_wire(openai.OpenAI().responses.create, request, requests)


def test_streamed_anthropic_blocks_and_file_paths_are_sent_unchanged(requests, project):
    messages = anthropic.Anthropic().beta.messages
    request = {"model": "claude-opus-5", "max_tokens": 100, "messages": [QUESTION]}
    with messages.stream(**request, output_format=ReadLog) as stream:
        content = stream.get_final_message().content
    content.append(BetaToolUseBlock(type="tool_use", id="c1", name="read_log", input={}))
    (project / "a.png").write_bytes(build_png_header(1_000, 1_000))
    source = {"type": "base64", "media_type": "image/png", "data": project / "a.png"}
    result = build_tool_result("c1", [{"type": "image", "source": source}])
    request["messages"] += [build_message("assistant", content), build_message("user", [result])]
    assert_equal_on_wire(messages.create, request, requests)
    assert Allocator().count(request) == Allocator().count(requests[-1].body) > 1_296


@pytest.mark.parametrize("field_name", ["tools", "max_tokens", "response_format"])
@pytest.mark.parametrize("sentinel", [openai.omit, openai.NOT_GIVEN], ids=["omit", "NOT_GIVEN"])
def test_openai_sentinel_is_treated_as_absent(field_name, sentinel, requests):
    request = {"model": "gpt-4o", "messages": [QUESTION], field_name: sentinel}
    assert_equal_on_wire(openai.OpenAI().chat.completions.create, request, requests)
    assert Allocator().fit(request).exact


def test_anthropic_sentinels_and_request_options_are_preserved(requests):
    request = {"model": "claude-opus-5", "max_tokens": 9, "messages": [QUESTION]}
    request |= {"system": anthropic.omit, "tools": anthropic.NOT_GIVEN}
    request |= {"timeout": anthropic.Timeout(5), "extra_body": {"x_unknown": 1}}
    assert_equal_on_wire(anthropic.Anthropic().messages.create, request, requests)


def test_tool_runner_function_is_counted_and_preserved():
    tool = anthropic.beta_tool(read_log)
    request = {"model": "claude-opus-5", "messages": [QUESTION]}
    fit = Allocator().fit(request | {"tools": [tool]})
    assert fit.request["tools"] == [tool]
    assert fit.tokens == Allocator().count(request | {"tools": [tool.to_dict()]})


def test_generator_of_messages_is_read_once():
    assert Allocator().fit({"messages": iter([QUESTION])}).request == {"messages": [QUESTION]}


def build_gemini_request():
    image = gemini_types.Part.from_bytes(data=build_png_header(900, 900), mime_type="image/png")
    call = gemini_types.FunctionCall(name="read_log", args={"line_count": 1})
    response = {"output": {"request": ReadLog(), "value": None}}
    return {
        "model": "gemini-3.5-flash",
        "contents": [
            "What is this?",
            image,
            gemini_types.File(uri="https://example.com/a.pdf", mime_type="application/pdf"),
            gemini_types.ModelContent(
                gemini_types.Part(function_call=call, thought_signature=b"\xff\xfe signed")
            ),
            gemini_types.Part.from_function_response(name="read_log", response=response),
        ],
        "config": gemini_types.GenerateContentConfig(
            system_instruction=["Be brief.", "Be kind."],
            tools=[read_log],
            response_schema=Invoice,
            response_mime_type="application/json",
            max_output_tokens=500,
        ),
    }


def test_gemini_sdk_objects_are_sent_unchanged(gemini_client, provider):
    request = build_gemini_request()
    fit = Allocator(window=20_000).fit(request)
    gemini_client.models.generate_content(**request)
    gemini_client.models.generate_content(**fit.request)
    direct_body, fitted_body = (body for _, _, body in provider.requests)
    assert fitted_body == direct_body
    assert fit.limit == 19_500
    assert Allocator().count(direct_body) == pytest.approx(fit.tokens, rel=0.1)


def test_exact_sends_gemini_sdk_objects_as_json(provider):
    provider.replies = [(200, {"totalTokens": 5_000})]
    assert Allocator().fit(build_gemini_request(), exact=True).tokens == 5_000
    body = provider.requests[0][2]["generateContentRequest"]
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}, {"text": "Be kind."}]}
    assert "field_59" in body["generationConfig"]["responseJsonSchema"]["properties"]
    assert [content["role"] for content in body["contents"]] == [*["user"] * 3, "model", "user"]
    assert b64encode(b"\xff\xfe signed").decode() in json.dumps(body["contents"][3])
    gemini_types.Tool.model_validate(body["tools"][0])


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        (
            {"model": "claude-opus-5", "messages": [QUESTION], "output_format": Invoice},
            "output_config",
        ),
        ({"model": "gpt-5", "input": "Hi", "text_format": Invoice}, "text"),
    ],
)
def test_exact_sends_output_class_as_schema(fields, key, provider):
    provider.replies = [(200, {"input_tokens": 2_000})]
    assert Allocator().fit(fields, exact=True).request == fields
    assert "field_59" in provider.requests[0][2][key]["format"]["schema"]["properties"]
