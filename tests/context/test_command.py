"""`skillkit fit`."""

import json
import re

import pytest

from tests.context.conversations import Conversation, build_skill_page, build_text
from tests.providers.test_token_count import provider
from tests.support import run_cli

__all__ = ["provider"]


def serialize_tool_loop():
    conversation = Conversation("chat").add_user("Go")
    for _ in range(200):
        conversation.add_calls(build_text(200))
    return json.dumps(conversation.build_body())


def test_request_goes_to_stdout_and_report_to_stderr():
    result = run_cli("fit", "-", "--window", 4_000, "--reserve", 500, input=serialize_tool_loop())
    assert json.loads(result.stdout)["messages"][1] == {"role": "user", "content": "Go"}
    total_line, *dropped_lines = result.stderr.splitlines()
    assert "of 3,500 tokens for gpt-4o" in total_line
    assert [line.split()[0] for line in dropped_lines] == ["dropped", "dropped"]


def test_records_with_same_reason_share_one_line():
    conversation = Conversation("chat").add_user("Go")
    for step in range(30):
        conversation.add_calls(build_skill_page(f"s{step}", 300), tool="load_skill")
    body = conversation.add_calls(build_text(9_000)).build_body()
    result = run_cli("fit", "-", "--window", 4_000, input=json.dumps(body))
    assert 'skill "s0", skill "s1", skill "s2" and 24 more in 27 messages' in result.stderr
    assert "dropped the middle of the result of look_up" in result.stderr


@pytest.mark.parametrize("window", ["32000", "32,000", "32_000"])
def test_token_count_accepts_separators(window):
    result = run_cli("fit", "-", "--window", window, "--reserve", "1,000", input='{"input": "Hi"}')
    assert "of 31,000 tokens" in result.stderr


@pytest.mark.parametrize("window", ["32k", "32.000", "3,2", "0", "-1", "9" * 5_000], ids=range(6))
def test_ambiguous_token_count_is_rejected_with_example(window):
    result = run_cli("fit", "-", "--window", window, input='{"input": "Hi"}')
    assert result.exit_code == 2
    assert "'--window'" in result.stderr and "such as 32000" in result.stderr


def test_json_output_has_request_and_dropped_records(project):
    (project / "request.json").write_bytes(b"\xef\xbb\xbf" + serialize_tool_loop().encode())
    report = json.loads(run_cli("fit", "request.json", "--window", 4_000, "--json").stdout)
    assert list(report) == ["request", "tokens", "dropped", "limit", "model", "tokenizer", "exact"]
    assert report["tokens"] <= report["limit"] == 3_500
    assert report["request"]["x_unknown"] == {"retained": [1]}
    assert report["dropped"][0].keys() == {"kind", "what", "why", "tokens", "messages"}


def test_explain_draws_bar_for_each_category():
    conversation = Conversation("chat").add_user("Go").add_calls(build_text(3_000), tool="read")
    conversation.add_calls(build_skill_page("pdf", 1_000), tool="load_skill")
    arguments = ["fit", "-", "--explain", "--window", 4_000]
    output = run_cli(*arguments, input=json.dumps(conversation.items)).stdout
    skill_bar, result_bar = (
        re.search(rf"{label} +[\d,]+ +[\d.]+% +(\S+)", output)[1].count("█")
        for label in ("skill pdf", "results of read")
    )
    assert result_bar == pytest.approx(3 * skill_bar, abs=2) and skill_bar
    assert re.search(r"of 3,500 tokens .*; \d+ too many", output)
    report = json.loads(run_cli(*arguments, "--json", input=json.dumps(conversation.items)).stdout)
    assert report["tool_results"].keys() == {"read"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "request.json is not valid JSON"),
        ("[" * 100_000, "request.json is nested too deeply"),
        ('{"messages": [{}]}', "request.json: messages[0].role is missing"),
        ('[{"role": "user", "content": "Hi"}]', '{"messages": [...]}'),
        ('{"input": "Hi", "max_output_tokens": 2000000}', "Lower --reserve"),
        ('{"input": "Hi", "model": "gpt-4oo"}', "Did you mean: gpt-4o"),
    ],
    ids=["syntax", "depth", "field", "list", "reserve", "model"],
)
def test_invalid_input_exits_2_with_cause(project, text, message):
    (project / "request.json").write_text(text)
    result = run_cli("fit", "request.json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr.replace("`", "")


def test_exact_trims_further_when_provider_counts_more(provider):
    provider.replies = [(200, {"input_tokens": 6_000}), (200, {"input_tokens": 3_500})]
    body = json.dumps(Conversation("anthropic").add_turns(40).add_user("Hi").build_body())
    result = run_cli("fit", "-", "--window", 4_000, "--reserve", 0, "--exact", "--json", input=body)
    report = json.loads(result.stdout)
    first_messages, second_messages = (body["messages"] for _, _, body in provider.requests)
    assert (report["tokens"], report["exact"]) == (3_500, True)
    assert report["request"]["messages"] == second_messages
    assert len(second_messages) < len(first_messages) * 2 / 3
