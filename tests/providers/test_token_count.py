import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from skillkit.errors import InputError, SkillkitError
from skillkit.providers.client import ProviderError, post_json
from skillkit.providers.credentials import get_endpoint
from skillkit.providers.token_count import (
    ANTHROPIC_BETA_FIELDS,
    ANTHROPIC_FIELDS,
    OPENAI_FIELDS,
    count_request,
)
from tests.support import run_cli

KEY = "test-key-0123456789"
MESSAGES = [{"role": "user", "content": "hi"}]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        status, reply = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def provider(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("ANTHROPIC", "OPENAI", "GOOGLE_GEMINI"):
            monkeypatch.setenv(f"{name}_BASE_URL", f"{server.url}/")
        for name in ("ANTHROPIC", "OPENAI", "GOOGLE"):
            monkeypatch.setenv(f"{name}_API_KEY", KEY)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_anthropic_count_omits_response_fields(provider):
    provider.replies = [(200, {"input_tokens": 14})]
    request = {"model": "x", "max_tokens": 9, "stream": True, "system": "s", "messages": MESSAGES}
    assert count_request("claude-opus-5", request) == 14
    [(path, headers, body)] = provider.requests
    assert (path, headers["x-api-key"]) == ("/v1/messages/count_tokens", KEY)
    assert body == {"model": "claude-opus-5", "system": "s", "messages": MESSAGES}


def test_anthropic_count_sends_beta_fields_and_headers(provider):
    provider.replies = [(200, {"input_tokens": 14})]
    beta_fields = {"context_management": {"edits": []}, "mcp_servers": []}
    request = {"messages": MESSAGES, "betas": ["compact-2026-01-12"], **beta_fields}
    count_request("claude-opus-5", request | {"extra_headers": {"Anthropic-Beta": "extra"}})
    [(_, headers, body)] = provider.requests
    assert headers["anthropic-beta"] == "compact-2026-01-12,extra,token-counting-2024-11-01"
    assert body == {"model": "claude-opus-5", "messages": MESSAGES, **beta_fields}


def test_count_fields_match_sdk_parameters():
    from anthropic.types.beta import MessageCountTokensParams
    from openai.types.responses import InputTokenCountParams

    anthropic_headers = {"betas", "user_profile_id", "workspace_id"}
    anthropic_fields = {"model", *ANTHROPIC_FIELDS, *ANTHROPIC_BETA_FIELDS, *anthropic_headers}
    assert anthropic_fields == MessageCountTokensParams.__annotations__.keys()
    assert {"model", *OPENAI_FIELDS} == InputTokenCountParams.__annotations__.keys()


def test_gemini_count_includes_system_instruction_and_tools(provider):
    provider.replies = [(200, {"totalTokens": 2})] * 2
    contents = [{"role": "user", "parts": [{"text": "hi"}]}]
    tools = [{"function_declarations": [{"name": "search"}]}]
    instruction = {"parts": [{"text": "Be brief."}]}
    config = {"system_instruction": "Be brief.", "tools": tools, "temperature": 0}
    count_request("gemini-4-argon", {"contents": contents, "config": config})
    rest_fields = {"contents": contents, "systemInstruction": instruction, "tools": tools}
    count_request("gemini-4-argon", rest_fields)
    expected = {"generateContentRequest": {"model": "models/gemini-4-argon", **rest_fields}}
    assert [body for _, _, body in provider.requests] == [expected, expected]


def test_plain_messages_are_converted_for_openai_and_gemini(provider):
    provider.replies = [(200, {"input_tokens": 8}), (200, {"totalTokens": 2})]
    assert count_request("gpt-6-sol", {"messages": MESSAGES}) == 8
    assert count_request("gemini-3.5-flash", {"messages": MESSAGES}) == 2
    openai, gemini = provider.requests
    assert (openai[0], openai[1]["Authorization"]) == ("/responses/input_tokens", f"Bearer {KEY}")
    assert openai[2] == {"model": "gpt-6-sol", "input": MESSAGES}
    assert gemini[0] == "/v1beta/models/gemini-3.5-flash:countTokens"
    assert gemini[2] == {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}


def test_uncountable_request_is_rejected_before_sending(provider):
    with pytest.raises(InputError, match="Responses body"):
        count_request("gpt-4o", {"messages": MESSAGES, "tools": [{"type": "function"}]})
    with pytest.raises(InputError, match="no provider"):
        count_request("unknown-model", {"messages": MESSAGES})
    assert provider.requests == []


def test_api_key_is_optional_only_with_custom_base_url(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1/")
    assert get_endpoint("openai", "exact") == ("http://127.0.0.1:8000/v1", {})
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(SkillkitError, match="Set OPENAI_API_KEY, or leave out `exact=`"):
        get_endpoint("openai", "exact")


def test_transient_failures_are_retried_up_to_limit(provider):
    provider.replies = [(429, {}), (529, b""), (200, {"ok": 1}), *[(500, b"<html>")] * 3]
    assert post_json(provider.url, {}) == {"ok": 1}
    with pytest.raises(ProviderError, match="answered 500"):
        post_json(provider.url, {})
    assert len(provider.requests) == 6


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, {"error": {"message": f"bad key {KEY}"}}), "401: bad key"),
        ((302, b""), "answered 302"),
        ((200, b"<html>"), "is not JSON"),
        ((200, {"input_tokens": "many"}), "has no `input_tokens`"),
    ],
)
def test_invalid_reply_is_reported_without_retry_or_key(provider, reply, message):
    provider.replies = [reply]
    with pytest.raises(ProviderError, match=message) as error_info:
        count_request("claude-opus-5", {"messages": MESSAGES})
    assert KEY not in str(error_info.value)
    assert len(provider.requests) == 1


def test_malformed_url_or_key_is_rejected_before_sending(provider):
    with pytest.raises(InputError, match="not a plain HTTP address"):
        post_json(provider.url.removeprefix("http://"), {})
    with pytest.raises(InputError, match="line break"):
        post_json(provider.url, {}, {"x-api-key": "two\nlines"})
    assert provider.requests == []


def test_tokens_calls_provider_only_with_exact(provider):
    arguments = ["tokens", "--model", "claude-opus-5", "--json"]
    assert json.loads(run_cli(*arguments, input="some text").stdout)["exact"] is False
    assert provider.requests == []
    provider.replies = [(200, {"input_tokens": 10}), (200, {"input_tokens": 7})]
    result = json.loads(run_cli(*arguments, "--exact", input="some text").stdout)
    assert (result["exact"], result["tokens"]) == (True, 4)
