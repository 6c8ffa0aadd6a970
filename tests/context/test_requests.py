"""Parsing requests: what is accepted, and what is rejected with the field and the cause."""

import json
import re

import pytest

from skillkit import Allocator
from skillkit.context.body import MAX_REQUEST_DEPTH, MAX_REQUEST_SIZE, MAX_REQUEST_VALUES
from skillkit.errors import InputError
from tests.context.conversations import (
    Conversation,
    build_message,
    build_tool_result,
    build_tool_use,
)
from tests.context.fitting import fit_conversation

QUESTION = build_message("user", "Hi")
CALL = {"id": "c1", "function": {"name": "f", "arguments": "{}"}}
CALL_MESSAGE = {"role": "assistant", "tool_calls": [CALL]}
RESULT_MESSAGE = build_message("tool", "ok", tool_call_id="c1")
TEXT_BLOCK = {"type": "text", "text": "Hi"}


def build_request(*messages, **fields):
    return {"messages": list(messages), **fields}


REQUESTS_BY_ERROR = {
    "the request must be an object, not a string": "Hi",
    "has no `messages`, `input` or `contents`": {"prompt": "Hi"},
    "messages must be a list, not a string": {"messages": "Hi"},
    "messages is empty": build_request(),
    "messages[1] must be an object, not null": build_request(QUESTION, None),
    "messages[0].role is missing": build_request({"content": "Hi"}),
    "messages[0].role is 'human'": build_request(build_message("human", "Hi")),
    "messages[0].content is missing": build_request({"role": "user"}),
    "messages[0].content must be a string or a list": build_request(build_message("user", 7)),
    "messages[0].content[0].text is missing": build_request(
        build_message("user", [{"type": "text"}])
    ),
    "messages[0].tool_calls[0].function is missing": build_request(
        CALL_MESSAGE | {"tool_calls": [{"id": "c"}]}
    ),
    "messages[1] makes the call 'c1', which gets no result": build_request(
        QUESTION, CALL_MESSAGE, QUESTION, RESULT_MESSAGE
    ),
    "messages[0] makes the call 'c1'": build_request(CALL_MESSAGE),
    "messages[1] answers the call 'c1', which is not open": build_request(QUESTION, RESULT_MESSAGE),
    "messages[2] answers the call 'c1'": build_request(CALL_MESSAGE, *[RESULT_MESSAGE] * 2),
    "messages[0] repeats the call id 'c1'": build_request(
        CALL_MESSAGE | {"tool_calls": [CALL, CALL]}
    ),
    "messages[0].content[0] belongs in a message of role assistant": build_request(
        build_message("user", [build_tool_use("c1")])
    ),
    "messages[1].content[1] is a tool_result that follows": build_request(
        build_message("assistant", [build_tool_use("c1")]),
        build_message("user", [TEXT_BLOCK, build_tool_result("c1")]),
    ),
    "messages[0] makes the call 'c2'": build_request(
        build_message("assistant", [build_tool_use("c1"), build_tool_use("c2")]),
        build_message("user", [build_tool_result("c1"), TEXT_BLOCK]),
        build_message("user", [build_tool_result("c2")]),
    ),
    "input[0].call_id is missing": {"input": [{"type": "function_call", "name": "f"}]},
    "contents[0].role is 'assistant'": {"contents": [{"role": "assistant", "parts": []}]},
    "contents[1] answers the call 'f'": {"contents": ["Hi", {"functionResponse": {"name": "f"}}]},
    "system must be a string or a list": build_request(QUESTION, system=5),
    "tools[0].function.name is missing": build_request(QUESTION, tools=[{"function": {}}]),
    "max_tokens must be an integer, not a string": build_request(QUESTION, max_tokens="100"),
    "model must be a string": build_request(QUESTION, model=4),
    "extra_body.messages cannot be fitted": build_request(QUESTION, extra_body={"messages": []}),
}


@pytest.mark.parametrize("message", REQUESTS_BY_ERROR)
def test_malformed_request_error_names_field_and_cause(message):
    with pytest.raises(InputError, match=re.escape(message)):
        Allocator().fit(REQUESTS_BY_ERROR[message])


@pytest.mark.parametrize(
    ("format", "field_name", "value"),
    [
        ("anthropic", "thread", {"type": "continue", "previous_message_id": "msg_1"}),
        ("anthropic", "resumption", {"type": "enabled", "token": "abc"}),
        ("responses", "prompt", {"id": "pmpt_1"}),
        ("responses", "previous_response_id", "resp_1"),
        ("responses", "conversation", "conv_1"),
        ("gemini", "cachedContent", "cachedContents/1"),
        ("gemini", "continuationToken", "abc"),
    ],
)
def test_server_side_content_is_rejected(format, field_name, value):
    body = Conversation(format).add_user("Hi").build_body()
    for fields in ({field_name: value}, {"extra_body": {field_name: value}}):
        with pytest.raises(InputError, match=f"{field_name}.* refers to content on the server"):
            Allocator().fit(body | fields)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"prompt": {"id": "pmpt_1"}}, "prompt refers to content on the server"),
        ({"input": "Hi", "previous_interaction_id": "v1"}, "previous_interaction_id belongs to"),
        ({"input": "Hi", "system_instruction": "Be brief."}, "system_instruction belongs to"),
    ],
)
def test_request_that_cannot_be_counted_is_rejected(body, message):
    with pytest.raises(InputError, match=message):
        Allocator().fit(body)


@pytest.mark.parametrize(
    ("field_name", "value"), [("thread", {"type": "continue"}), ("resumption", {"token": "abc"})]
)
def test_server_side_content_is_rejected_without_anthropic_model(field_name, value):
    with pytest.raises(InputError, match=field_name):
        Allocator(window=8_000).fit(build_request(QUESTION, model="proxy", **{field_name: value}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("window", 0), ("window", "8k"), ("reserve", -1)),
        *(("skill_share", 30), ("format", "x"), ("is_pinned", [0])),
    ],
)
def test_invalid_argument_error_names_parameter(name, value):
    with pytest.raises(InputError, match=f"^`{name}=` must be"):
        Allocator(**{name: value})


def test_nesting_is_accepted_up_to_limit():
    def build_nested_request(depth):
        schema = json.loads('{"properties":{"a":' * (depth // 2) + "0" + "}}" * (depth // 2))
        return build_request(QUESTION, tools=[{"function": {"name": "f", "parameters": schema}}])

    request = build_nested_request(MAX_REQUEST_DEPTH - 4)
    assert Allocator().fit(request).request == request
    with pytest.raises(InputError, match=r"tools\[0\].function.parameters.* more than 100 levels"):
        Allocator().fit(build_nested_request(MAX_REQUEST_DEPTH - 2))


def test_circular_request_is_rejected():
    body = build_request(QUESTION)
    body["metadata"] = body
    with pytest.raises(InputError, match="levels deep"):
        Allocator().fit(body)


def test_request_over_size_limit_is_rejected_before_counting():
    message = build_message("user", "x" * (MAX_REQUEST_SIZE // 256))
    with pytest.raises(InputError, match="characters"):
        Allocator().fit(build_request(*[message] * 257))
    with pytest.raises(InputError, match="values"):
        Allocator().fit(build_request(QUESTION, metadata=[None] * MAX_REQUEST_VALUES))


def test_unknown_fields_and_blocks_are_preserved_after_trimming():
    conversation = Conversation("anthropic").add_user("Go")
    conversation.add_calls(" x" * 900).add_calls(" y" * 900)
    conversation.items[2] |= {"x_index": 2}
    conversation.items[2]["content"][0] |= {"is_error": True, "x_unknown": 1}
    conversation.items[3]["content"].insert(0, {"type": "x_future", "payload": [1]})
    messages = fit_conversation(conversation, 2_500).request["messages"]
    [result] = messages[2]["content"]
    assert "removed" in result["content"]
    assert (result["is_error"], result["x_unknown"], messages[2]["x_index"]) == (True, 1, 2)
    assert messages[3] == conversation.items[3]


@pytest.mark.parametrize(
    "text", ["<|endoftext|>", "a\ud800b", '<skill_content name="a">' * 5_000], ids=range(3)
)
def test_special_text_is_treated_as_plain_text(text):
    body = build_request(build_message("user", text))
    assert Allocator().fit(body).request == body
