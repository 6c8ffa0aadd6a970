import json
import os
from pathlib import Path

import pytest

from skillkit import Library
from tests.evals.support import PDF, PHOTO, get_report, make_load_call, write_tested_skill
from tests.mock_provider import make_error_reply, mock_provider
from tests.support import run_cli

STAPLE_QUERIES = [f"staple stack {letter}" for letter in "ABCDE"]
NEW_DESCRIPTION = 'Merges PDFs: use when pages need a "staple".'
OPTIONS = ("pdf", "--improve", "--judge", "gpt-6-luna", "--runs", 1)
SKILL_FILE = Path("skills/pdf/SKILL.md")


@pytest.fixture(autouse=True)
def original_content():
    write_tested_skill("photo", PHOTO, ["crop my photo"])
    write_tested_skill("pdf", PDF, [*STAPLE_QUERIES, "merge these"], ["hello"], body="THE BODY")
    return SKILL_FILE.read_bytes()


def make_model(reply=f"<description>{NEW_DESCRIPTION}</description>", gains=STAPLE_QUERIES):
    """Return a model that rewrites to `reply`, and then loads `pdf` for the queries in `gains`."""

    def answer_request(request):
        if not request.tools:
            return reply
        if request.question in gains and NEW_DESCRIPTION in request.tools["load_skill"]:
            return make_load_call("pdf")
        name = {"merge these": "pdf", "crop my photo": "photo"}.get(request.question)
        return make_load_call(name) if name else "Hi"

    return answer_request


@pytest.mark.parametrize("judge", ["gpt-6-luna", "claude-haiku-4-5", "ollama:qwen3"])
def test_better_rewrite_is_written_after_confirmation(judge, original_content):
    with mock_provider(make_model(), key=None):
        result = run_cli("eval", *OPTIONS, "--judge", judge, input="y\n")
    assert result.exit_code == 0, result.output
    assert f"+description: '{NEW_DESCRIPTION}'" in result.stdout
    assert "Held-out tests: 1 -> 3 of 3 passed" in result.stdout
    assert "Description: 18 -> 14 tokens (-4, o200k_base)" in result.stdout
    assert "Other skills: 0 of 1 test broke" in result.stdout
    skill = Library("skills").get("pdf")
    assert (skill.description, skill.read().body.strip()) == (NEW_DESCRIPTION, "THE BODY")
    [backup] = Path(os.environ["SKILLKIT_HOME"]).rglob("SKILL.md")
    assert backup.read_bytes() == original_content


@pytest.mark.parametrize(("options", "answer"), [([], "n\n"), ([], ""), (["--json"], "y\n")])
def test_nothing_is_written_without_consent(options, answer, original_content):
    with mock_provider(make_model()):
        result = run_cli("eval", *OPTIONS, *options, input=answer)
    assert "Merges PDFs: use when" in result.stdout
    assert SKILL_FILE.read_bytes() == original_content


def test_second_run_saves_the_reviewed_rewrite_without_new_calls():
    with mock_provider(make_model()) as requests:
        assert get_report(*OPTIONS)["rewrite"]["written"] is False
        requests.clear()
        assert get_report(*OPTIONS, "--yes")["rewrite"]["written"] is True
    assert requests == []


def test_model_sees_no_held_out_query_and_no_body():
    with mock_provider(make_model()) as requests:
        held_out_queries = get_report(*OPTIONS)["rewrite"]["held_out_queries"]
    [request] = [request for request in requests if not request.tools]
    training_queries = json.loads(request.question)["should_load_but_did_not"]
    assert sorted({*STAPLE_QUERIES} - {*held_out_queries}) == training_queries
    assert not any(text in request.text for text in [*held_out_queries, "THE BODY"])


def test_rewrite_that_fits_only_the_training_cases_is_rejected(original_content):
    gains = []
    model = make_model(gains=gains)

    def memorize_examples(request):
        if not request.tools:
            gains.extend(json.loads(request.question)["should_load_but_did_not"])
        return model(request)

    with mock_provider(memorize_examples):
        rewrite = get_report(*OPTIONS, "--yes", exit_code=1)["rewrite"]
    assert rewrite["training"] == {"before": 1, "after": 4, "total": 4}
    assert rewrite["reason"] == "it passes no more of the held-out tests"
    assert SKILL_FILE.read_bytes() == original_content


def test_rewrite_that_takes_a_neighbors_request_is_rejected(original_content):
    with mock_provider(make_model(gains=[*STAPLE_QUERIES, "crop my photo"])):
        result = run_cli("eval", *OPTIONS, "--yes")
    assert result.exit_code == 1
    assert 'photo now lost to pdf: "crop my photo"' in result.stdout
    assert SKILL_FILE.read_bytes() == original_content


def test_missing_verdict_prevents_writing(original_content):
    model = make_model()

    def fail_for_neighbor(request):
        is_new = NEW_DESCRIPTION in request.tools.get("load_skill", "")
        is_failure = is_new and request.question == "crop my photo"
        return make_error_reply(400, "Bad") if is_failure else model(request)

    with mock_provider(fail_for_neighbor):
        assert run_cli("eval", *OPTIONS, "--yes").exit_code == 2
    assert SKILL_FILE.read_bytes() == original_content


@pytest.mark.parametrize(
    "reply",
    [NEW_DESCRIPTION, f"<think>Hm.</think>Sure!\n<description>\n{NEW_DESCRIPTION}\n</description>"],
)
def test_description_is_extracted_from_reply(reply):
    with mock_provider(make_model(reply)):
        assert get_report(*OPTIONS)["rewrite"]["description"] == NEW_DESCRIPTION


@pytest.mark.parametrize("reply", ["<description></description>", "a" * 1_025, "a\x1b[2J", "<b>a"])
def test_invalid_description_is_an_error(reply, original_content):
    with mock_provider(make_model(reply)):
        result = run_cli("eval", *OPTIONS, "--yes")
    assert (result.exit_code, "the model's description" in result.stderr) == (2, True)
    assert SKILL_FILE.read_bytes() == original_content


@pytest.mark.parametrize(
    ("positives", "arguments", "exit_code", "message"),
    [
        (["merge these"], OPTIONS, 0, "nothing to improve"),
        (["staple"], OPTIONS, 2, "Add more requests"),
        (STAPLE_QUERIES, OPTIONS[1:], 2, "is for one skill"),
        (STAPLE_QUERIES, OPTIONS[:2], 2, "needs --judge"),
    ],
)
def test_no_rewrite_is_requested_without_its_inputs(positives, arguments, exit_code, message):
    write_tested_skill("pdf", PDF, positives)
    with mock_provider(make_model()) as requests:
        result = run_cli("eval", *arguments)
    assert (result.exit_code, message in result.stderr) == (exit_code, True)
    assert all(request.tools for request in requests)


def test_unreadable_tests_of_a_neighbor_are_reported():
    Path("skills/photo/evals/triggers.json").write_text("[")
    with mock_provider(make_model()):
        result = run_cli("eval", *OPTIONS, "--yes")
    assert result.exit_code == 0
    assert "warning: skills/photo/evals/triggers.json is not valid JSON" in result.stderr
