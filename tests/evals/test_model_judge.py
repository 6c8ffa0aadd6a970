import threading
from itertools import count

import pytest

from skillkit import Library, Tools
from skillkit.errors import SkillkitError
from skillkit.evals.model_judge import ModelJudge
from skillkit.providers.chat import find_chat_endpoint
from tests.evals.support import (
    PDF,
    PHOTO,
    get_only_result,
    get_report,
    get_unwrapped_output,
    list_values,
    make_load_call,
    write_tested_skill,
)
from tests.mock_provider import KEY, RawReply, ToolCall, make_error_reply, mock_provider
from tests.support import run_cli, write_files, write_skill

parametrize_formats = pytest.mark.parametrize("judge", ["gpt-4o", "gpt-6-luna", "claude-haiku-4-5"])
REFUSAL = {"type": "refusal", "refusal": "No."}
GPT = ("--judge", "gpt-4o")


@pytest.fixture(autouse=True)
def skills():
    write_skill("skills/photo", PHOTO)
    write_tested_skill("pdf", PDF, ["staple these", "shrink my scan"], ["hello"], body="THE BODY")


def choose_skill(request):
    return {"staple these": make_load_call("pdf"), "shrink my scan": make_load_call("photo")}.get(
        request.question, "Hi"
    )


@parametrize_formats
def test_model_receives_served_catalog_three_times(judge):
    with mock_provider(choose_skill) as requests:
        skill = get_only_result("--judge", judge)
    assert list_values(skill, "trigger_rate") == [1, 0, 0]
    assert list_values(skill, "taken_by") == [None, "photo", None]
    assert len(requests) == 9
    served = Tools(Library("skills")).offer.tools[0].description
    assert {request.tools["load_skill"] for request in requests} == {served}
    assert not any("THE BODY" in request.text for request in requests)


@pytest.mark.parametrize(("loads", "status"), [(1, "lost"), (2, "passed")])
def test_majority_of_runs_decides(loads, status):
    runs = count()

    def load_in_some_runs(request):
        return (
            make_load_call("pdf")
            if request.question == "staple these" and next(runs) < loads
            else "Hi"
        )

    with mock_provider(load_in_some_runs):
        first = get_only_result(*GPT)["queries"][0]
    assert (first["trigger_rate"], first["status"]) == (loads / 3, status)


def test_calls_are_concurrent_and_report_progress():
    barrier, messages = threading.Barrier(3, timeout=30), []
    with mock_provider(lambda request: f"Number {barrier.wait()}"):
        ModelJudge("gpt-4o", progress=messages.append).judge_queries(Library("skills"), ["hello"])
    assert messages[-1] == "Asking gpt-4o: 3 of 3"


def test_replies_are_cached_until_catalog_changes():
    with mock_provider(choose_skill) as requests:
        assert get_report(*GPT) == get_report(*GPT)
        assert len(requests) == 9
        get_report(*GPT, "--no-cache")
        assert len(requests) == 18
        skill = get_only_result("skills/pdf", *GPT, "--description", "Staples scans.")
    assert len(requests) == 27
    assert all("- pdf: Staples scans." in r.tools["load_skill"] for r in requests[18:])
    assert skill["before"]["recall"] == 0.5


@parametrize_formats
def test_model_can_search_when_catalog_is_truncated(judge):
    for number in range(60):
        write_skill(f"skills/other-{number}")
    write_files(".", {"skillkit.toml": "[catalog]\nbudget = 100\n"})

    def search_then_load(request):
        if not request.results:
            return ToolCall("search_skills", {"query": "merge documents"})
        return make_load_call("pdf") if f"- pdf: {PDF}" in request.results[0] else "Nothing fits."

    with mock_provider(search_then_load) as requests:
        report = get_report("--judge", judge, "--runs", 1)
    assert PDF not in requests[0].text
    assert report["skills"][0]["recall"] == 1
    assert "shortened to fit 100 tokens" in report["caveat"]


@pytest.mark.parametrize(
    "invalid_call", [make_load_call("pfd"), ToolCall("load_skill", "{name"), ToolCall("bash", {})]
)
def test_model_can_retry_after_invalid_call(invalid_call):
    with mock_provider(lambda request: make_load_call("pdf") if request.results else invalid_call):
        assert get_only_result(*GPT, "--runs", 1)["recall"] == 1


def test_parallel_loads_trigger_both_skills():
    with mock_provider(lambda request: [make_load_call("photo"), make_load_call("pdf")]):
        assert get_only_result(*GPT)["recall"] == 1


@pytest.mark.parametrize("status", [429, 500, 529])
def test_transient_failure_is_retried(status):
    calls = count()
    with mock_provider(
        lambda r: make_error_reply(status, "Busy") if next(calls) < 3 else choose_skill(r)
    ):
        assert list_values(get_only_result(*GPT), "status") == ["passed", "lost", "passed"]


def make_stopped_reply(reason, content=None):
    return RawReply({"choices": [{"message": {"content": content}, "finish_reason": reason}]})


@pytest.mark.parametrize(
    ("judge", "bad_reply"),
    [
        ("gpt-4o", make_error_reply(500, "The server had an error")),
        ("gpt-4o", make_error_reply(400, "The context length was exceeded")),
        ("gpt-4o", RawReply(b"<html>Please sign in</html>")),
        ("gpt-4o", RawReply({"error": {"message": "Upstream failed"}})),
        ("gpt-4o", make_stopped_reply("length")),
        ("gpt-4o", make_stopped_reply("length", "<think>Let me see")),
        ("gpt-4o", make_stopped_reply("content_filter", "I")),
        ("gpt-6-luna", RawReply({"output": [{"type": "reasoning"}], "status": "incomplete"})),
        ("gpt-6-luna", RawReply({"output": [{"type": "message", "content": [REFUSAL]}]})),
        ("claude-haiku-4-5", RawReply({"content": [], "stop_reason": "refusal"})),
    ],
)
def test_failed_call_is_an_uncached_error(judge, bad_reply):
    replies_by_query = {"shrink my scan": bad_reply}
    with mock_provider(lambda r: replies_by_query.get(r.question) or choose_skill(r)) as requests:
        skill = get_only_result("--judge", judge, exit_code=2)
        assert list_values(skill, "status") == ["passed", "error", "passed"]
        assert skill["recall"] == 1
        assert "no verdict came for 1 request" in get_unwrapped_output("--judge", judge)
        replies_by_query.clear()
        requests.clear()
        assert get_only_result("--judge", judge)["recall"] == 0.5
    assert [request.question for request in requests] == ["shrink my scan"] * 3


@parametrize_formats
def test_wrong_key_stops_run_and_is_not_printed(judge):
    write_tested_skill("pdf", PDF, [f"request {number}" for number in range(200)])
    with mock_provider(choose_skill, key="another") as requests:
        result = run_cli("eval", "--judge", judge)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Check the API key" in result.stderr
    assert KEY not in result.stderr
    assert len(requests) < 300


def test_ollama_receives_model_name_and_no_key():
    with mock_provider(choose_skill, key=None) as requests:
        assert "Judged by ollama:qwen3:8b, 3 runs each" in get_unwrapped_output(
            "--judge", "ollama:qwen3:8b"
        )
    assert requests[0].body["model"] == "qwen3:8b"
    assert KEY not in str(requests[0].headers)


@pytest.mark.parametrize(
    ("host", "base"),
    [
        ("", "http://127.0.0.1:11434"),
        ("localhost", "http://localhost:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("[::1]", "http://[::1]:11434"),
        ("https://localhost/v1/", "https://localhost"),
    ],
)
def test_ollama_host_accepts_short_forms(monkeypatch, host, base):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert find_chat_endpoint("ollama:qwen3").url == f"{base}/v1/chat/completions"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("qwen3", "ollama:qwen3"), ("gpt-4o", "OPENAI_API_KEY"), ("claude-x", "ANTHROPIC_API_KEY")],
)
def test_missing_endpoint_or_key_names_remedy(monkeypatch, name, remedy):
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
    with pytest.raises(SkillkitError, match=remedy):
        find_chat_endpoint(name)


@pytest.mark.parametrize(
    ("judge", "expected_format"),
    [
        *((name, "responses") for name in ("gpt-5.6-sol", "openai:gpt-6-luna", "o4-mini")),
        *((name, "chat") for name in ("gpt-4o", "gpt-oss-20b", "qwen3", "openai-chat:gpt-6-luna")),
        ("openai-responses:my-deployment", "responses"),
        ("claude-haiku-4-5", "anthropic"),
    ],
)
def test_model_name_selects_api(judge, expected_format):
    with mock_provider(choose_skill) as requests:
        assert get_only_result("--judge", judge, "--runs", 1)["recall"] == 0.5
    assert {request.format for request in requests} == {expected_format}


def test_responses_request_repeats_reasoning_and_stores_nothing():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}
    call = {"type": "function_call", "call_id": "c1", "name": "search_skills"}
    first_reply = RawReply({"output": [reasoning, call | {"arguments": '{"query": "pdf"}'}]})
    with mock_provider(lambda r: make_load_call("pdf") if r.results else first_reply) as requests:
        get_report("--judge", "gpt-6-luna", "--runs", 1, "--jobs", 1)
    assert requests[1].messages[1] == reasoning
    assert requests[1].body["store"] is False


@pytest.mark.parametrize("query", ["zeppelin", "thumbnial"], ids=["body-word", "typo"])
def test_search_result_equals_the_servers(query):
    write_skill("skills/airship", "Plans flights.", body="Moor the zeppelin.")
    call = ToolCall("search_skills", {"query": query})
    expected_text = Tools(Library("skills")).call(call.tool, call.arguments).text
    assert expected_text.startswith("Best first")
    with mock_provider(lambda request: "Hi" if request.results else call) as requests:
        get_report(*GPT, "--runs", 1)
    assert {text for request in requests for text in request.results} == {expected_text}


def test_search_uses_the_description_under_test():
    def search_then_load(request):
        if not request.results:
            return ToolCall("search_skills", {"query": "stapler"})
        return make_load_call("pdf") if "- pdf: A stapler." in request.results[0] else "Hi"

    with mock_provider(search_then_load):
        result = get_only_result("pdf", *GPT, "--runs", 1, "--description", "A stapler.")
    assert (result["before"]["recall"], result["recall"]) == (0, 1)
    assert Library("skills").search("stapler") == []
