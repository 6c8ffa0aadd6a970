"""A loopback model provider for OpenAI Chat Completions, OpenAI Responses and Anthropic Messages.

A test supplies the model: a function from a `Request` to text, a `ToolCall`, a list of calls, a
`ReasonedAnswer` or a `RawReply`. Like the real services, it rejects a wrong key and a tool call
without a result.
"""

import json
import os
import threading
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

KEY = "mock-key-0123456789"
OUTPUT_TOKENS = 7
_FORMATS_BY_PATH = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "anthropic",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class ToolCall:
    tool: str
    arguments: dict | str

    @property
    def arguments_json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class ReasonedAnswer:
    """`answer`, after `reasoning` in the form in which each API returns it."""

    reasoning: str
    answer: str | ToolCall | list[ToolCall]


@dataclass(frozen=True)
class RawReply:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def make_error_reply(status, message):
    """Both providers put the cause in `error.message`."""
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return RawReply({"type": "error", "error": error}, status, {"Retry-After": "0"})


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def format(self):
        return _FORMATS_BY_PATH.get(self.path.partition("?")[0])

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def messages(self):
        """The messages, or the input items of a Responses request."""
        messages = self.body["input" if self.format == "responses" else "messages"]
        return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages

    @property
    def tools(self):
        """Each tool's description, by name."""
        tools = (tool.get("function", tool) for tool in self.body.get("tools", []))
        return {tool["name"]: tool["description"] for tool in tools}

    @property
    def question(self):
        return [text for role, text in self._iterate_texts() if role == "user"][-1]

    @property
    def results(self):
        """The tool results since the last user message."""
        results = []
        for role, text in self._iterate_texts():
            results = [*results, text] if role == "tool" else []
        return results

    def _iterate_texts(self):
        for message in self.messages:
            if blocks := _select_blocks(message, "tool_result"):
                yield from (("tool", _join_text(block["content"])) for block in blocks)
            elif message.get("type") == "function_call_output":
                yield "tool", _join_text(message["output"])
            elif message.get("role") in ("user", "tool"):
                yield message["role"], _join_text(message["content"])


def _join_text(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _select_blocks(message, block_type):
    content = message.get("content")
    return [b for b in content if b["type"] == block_type] if type(content) is list else []


def _validate_request(request, key):
    """Return the error reply for `request`, or None if it is valid."""
    is_anthropic = request.format == "anthropic"
    credential = request.headers.get("authorization", "")
    if is_anthropic and "x-api-key" in request.headers:
        credential = f"Bearer {request.headers['x-api-key']}"
    if not request.format:
        return make_error_reply(404, "Not found")
    if key and credential != f"Bearer {key}":
        given_key = credential.removeprefix("Bearer ")
        return make_error_reply(401, f"Incorrect API key provided: {given_key}")
    if is_anthropic and not (
        "max_tokens" in request.body and "anthropic-version" in request.headers
    ):
        return make_error_reply(400, "max_tokens and anthropic-version are required")
    call_ids, result_ids = [], []
    for message in request.messages:
        calls = message.get("tool_calls") or _select_blocks(message, "tool_use")
        call_ids += [call["id"] for call in calls]
        result_ids += [block["tool_use_id"] for block in _select_blocks(message, "tool_result")]
        if message.get("role") == "tool":
            result_ids.append(message["tool_call_id"])
        elif message.get("type") in ("function_call", "function_call_output"):
            (result_ids if "output" in message else call_ids).append(message["call_id"])
    if sorted(call_ids) != sorted(result_ids):
        return make_error_reply(400, "each tool call must be followed by its result")
    return None


def _build_chat_reply(text, calls_by_id, input_tokens, cached_tokens):
    message = {"role": "assistant", "content": text}
    for call_id, call in calls_by_id.items():
        function = {"name": call.tool, "arguments": call.arguments_json}
        message.setdefault("tool_calls", []).append(
            {"id": call_id, "type": "function", "function": function}
        )
    finish_reason = "tool_calls" if calls_by_id else "stop"
    return {
        "object": "chat.completion",
        "created": 1_700_000_000,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": input_tokens + OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        },
    }


def _stream_chat_reply(reply):
    [choice] = reply["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": i, **call} for i, call in enumerate(delta["tool_calls"])]
    chunk = {"index": 0, "delta": delta, "finish_reason": choice["finish_reason"]}
    yield reply | {"object": "chat.completion.chunk", "choices": [chunk]}


def _build_responses_reply(text, calls_by_id, input_tokens, cached_tokens):
    output = [
        {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "name": call.tool,
            "arguments": call.arguments_json,
            "status": "completed",
        }
        for call_id, call in calls_by_id.items()
    ]
    message = {
        "type": "message",
        "id": f"msg_{os.urandom(6).hex()}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    return {
        "object": "response",
        "created_at": 1_700_000_000,
        "status": "completed",
        "output": output or [message],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": cached_tokens, "cache_write_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + OUTPUT_TOKENS,
        },
    }


def _stream_responses_reply(reply):
    yield {"type": "response.created", "response": reply | {"output": [], "status": "in_progress"}}
    for index, item in enumerate(reply["output"]):
        for event in _stream_output_item(item):
            yield event | {"output_index": index, "item_id": item["id"]}
    yield {"type": "response.completed", "response": reply}


def _stream_output_item(item):
    empty_fields = {"message": {"content": []}, "function_call": {"arguments": ""}}
    yield {"type": "response.output_item.added", "item": item | empty_fields.get(item["type"], {})}
    if item["type"] == "message":
        [part] = item["content"]
        fields = {"content_index": 0, "logprobs": []}
        yield {"type": "response.content_part.added", "part": part | {"text": ""}, **fields}
        yield {"type": "response.output_text.delta", "delta": part["text"], **fields}
        yield {"type": "response.output_text.done", "text": part["text"], **fields}
        yield {"type": "response.content_part.done", "part": part, **fields}
    elif item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    yield {"type": "response.output_item.done", "item": item}


def _build_anthropic_reply(text, calls_by_id, input_tokens, cached_tokens):
    blocks = [
        {"type": "tool_use", "id": call_id, "name": call.tool, "input": call.arguments}
        for call_id, call in calls_by_id.items()
    ]
    return {
        "type": "message",
        "role": "assistant",
        "content": blocks or [{"type": "text", "text": text}],
        "stop_reason": "tool_use" if blocks else "end_turn",
        "usage": {"input_tokens": input_tokens, "output_tokens": OUTPUT_TOKENS},
    }


def _stream_anthropic_reply(reply):
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty_block, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "thinking":
            empty_block = block | {"signature": ""}
            delta = {"type": "signature_delta", "signature": block["signature"]}
        else:
            empty_block = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty_block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": reply["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": reply["usage"]}
    yield {"type": "message_stop"}


_ENCODERS_BY_FORMAT = {
    "chat": (_build_chat_reply, _stream_chat_reply),
    "responses": (_build_responses_reply, _stream_responses_reply),
    "anthropic": (_build_anthropic_reply, _stream_anthropic_reply),
}


def _add_reasoning(reply, request_format, text):
    encrypted_text = b64encode(text.encode()).decode()
    if request_format == "chat":
        reply["choices"][0]["message"]["reasoning_content"] = text
    elif request_format == "responses":
        item = {"type": "reasoning", "id": f"rs_{reply['id']}", "summary": []}
        reply["output"].insert(0, item | {"encrypted_content": encrypted_text})
    else:
        block = {"type": "thinking", "thinking": text, "signature": encrypted_text}
        reply["content"].insert(0, block)


def _encode_answer(request, answer, request_number):
    reasoning = None
    if isinstance(answer, ReasonedAnswer):
        reasoning, answer = answer.reasoning, answer.answer
    text = answer if isinstance(answer, str) else None
    calls = [] if text is not None else answer if isinstance(answer, list) else [answer]
    calls_by_id = {f"call_{request_number}_{index}": call for index, call in enumerate(calls)}
    build_reply, stream_reply = _ENCODERS_BY_FORMAT[request.format]
    reply = {"id": f"reply_{request_number}", "model": request.body["model"]}
    reply |= build_reply(text, calls_by_id, len(request.text) // 4, 128 * (request_number > 1))
    if reasoning:
        _add_reasoning(reply, request.format, reasoning)
    if not request.body.get("stream"):
        return RawReply(reply)
    stream = "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in stream_reply(reply)
    )
    stream += "data: [DONE]\n\n" * (request.format == "chat")
    return RawReply(stream.encode(), headers={"Content-Type": "text/event-stream"})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        with server.lock:
            server.requests.append(request)
            request_number = len(server.requests)
        reply = _validate_request(request, server.key) or server.model(request)
        if not isinstance(reply, RawReply):
            reply = _encode_answer(request, reply, request_number)
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@contextmanager
def mock_provider(model, key=KEY):
    """Serve `model` with every provider's variables pointing at it. Yield the list of requests."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.model, server.key, server.requests, server.lock = model, key, [], threading.Lock()
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    address = f"127.0.0.1:{server.server_port}"
    with server, pytest.MonkeyPatch.context() as patch:
        # The developer's proxy and tracing service must not take part.
        for name in list(os.environ):
            if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_")) or "proxy" in name.lower():
                patch.delenv(name)
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        patch.setenv("ANTHROPIC_BASE_URL", f"http://{address}")
        patch.setenv("OLLAMA_HOST", address)
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("ANTHROPIC_API_KEY", KEY)
        try:
            yield server.requests
        finally:
            server.shutdown()
