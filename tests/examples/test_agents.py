"""Each example agent runs as a process, and takes a bundled skill through all three levels."""

import json
import re
import subprocess
import sys

import pytest

from tests.mock_provider import ToolCall, make_error_reply, mock_provider
from tests.support import REPOSITORY_ROOT, write_files

RUN_ARGUMENTS = {"name": "profile-csv", "script": "scripts/profile_csv.py", "args": ["sales.csv"]}


@pytest.fixture(autouse=True)
def sales_file(project):
    write_files(project, {"sales.csv": "city,amount\nOslo,10\nLima,32\n"})


def answer_with_skill(request):
    """Misspell a name, load the skill, run its script, and answer with the script's output."""
    calls = [
        ToolCall("load_skill", {"name": "profile-cvs"}),
        ToolCall("load_skill", {"name": "profile-csv"}),
        ToolCall("run_skill_script", RUN_ARGUMENTS),
    ]
    results = request.results
    return calls[len(results)] if len(results) < len(calls) else f"Found: {results[-1]}"


def run_example(file_name, *args, input=None):
    command = [sys.executable, REPOSITORY_ROOT / "examples" / file_name, *args]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=300)


def assert_levels_disclosed(process, requests):
    assert process.returncode == 0, process.stderr
    first, after_error, after_load, after_run = requests
    assert "- profile-csv: Profiles a" in first.tools["load_skill"]
    assert "Skills are tested instructions" in first.text
    assert "Did you mean: profile-csv" in after_error.results[-1]
    assert "<skill_content" not in after_error.text
    assert '<skill_content name="profile-csv">' in after_load.results[-1]
    assert "import argparse" not in after_run.text
    assert "amount: number, 10 to 32, mean 21, sum 42" in process.stdout


def test_chat_agent_uses_skill_and_prints_token_usage():
    with mock_provider(answer_with_skill) as requests:
        process = run_example("chat_agent.py", "qwen3", input="What is in sales.csv?\n")
    assert_levels_disclosed(process, requests)
    input_tokens = sum(len(request.text) // 4 for request in requests)
    assert f"[read {input_tokens:,} (384 cached), written 28; context " in process.stdout


def test_chat_agent_keeps_long_conversation_within_window():
    questions = "".join(f"Question {n}: {'tell me more about it ' * 60}\n" for n in range(20))
    with mock_provider(lambda request: "Gladly.") as requests:
        process = run_example("chat_agent.py", "qwen3", "--window", "4096", input=questions)
    assert process.returncode == 0, process.stderr
    assert max(len(request.text) // 4 for request in requests) <= 4096 - 512
    assert requests[-1].question.startswith("Question 19:")
    assert "Question 5:" not in requests[-1].text
    assert re.search(r"[1-9]\d* dropped\]\s*>\s*$", process.stdout)


def test_chat_agent_counts_with_tokenizer_option():
    # The chat template renders any request as three words, and each word is one token.
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    }
    config = {"chat_template": "one two three{% if tools %}{% endif %}"}
    files = {"tokenizer.json": json.dumps(tokenizer), "tokenizer_config.json": json.dumps(config)}
    write_files("words", files)
    with mock_provider(lambda request: "Gladly.") as requests:
        process = run_example("chat_agent.py", "qwen3", "--tokenizer", "./words", input="Hi\n")
    assert requests[0].body["model"] == "qwen3"
    assert "context 3 of 7,168" in process.stdout, process.stderr


def test_chat_agent_prints_provider_error():
    with mock_provider(lambda request: make_error_reply(404, "model 'qwen3' not found")):
        process = run_example("chat_agent.py", "qwen3", input="Hello\n")
    assert process.returncode == 1
    assert "model 'qwen3' not found" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("framework", ["pydantic_ai", "langchain", "openai_agents"])
def test_framework_agent_uses_skill(framework):
    with mock_provider(answer_with_skill) as requests:
        process = run_example(f"{framework}_agent.py", "qwen3", "What is in sales.csv?")
    assert_levels_disclosed(process, requests)
