"""The counts, misses, cache, output and export of `skillkit usage`."""

import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.cache import get_file_fingerprint
from skillkit.config import get_state_directory
from skillkit.disclosure.catalog import format_catalog_entry
from skillkit.usage import summary
from skillkit.usage.masking import MASK, mask_secrets
from tests.connect.support import write_sample_skills
from tests.support import run_cli, wait_until, write_files, write_skill
from tests.usage.recordings import (
    CHANGELOG_PROMPT,
    PDF_PROMPT,
    get_load_counts,
    get_misses,
    run_usage,
)
from tests.usage.support import make_load, make_prompt, make_reply, write_transcript

TOKEN = "ghp_" + "Zq8vK2mW" * 5
TRIGGER_PATH = Path("skills/pdf/evals/triggers.json")


@pytest.fixture(autouse=True)
def write_skills():
    write_sample_skills()


def test_since_selects_events_and_named_files_have_no_default_period():
    old = [make_prompt(CHANGELOG_PROMPT, age_days=40), *make_load("deploy", age_days=40)]
    recent = [make_prompt("hello"), *make_load("pdf")]
    path = write_transcript([*old, *recent])
    report = run_usage()
    assert (get_load_counts(report), report["missed"]) == ({"pdf": 1}, [])
    assert report["skills"][0]["last_used"] == recent[1]["timestamp"][:19] + "Z"
    for arguments in (["--since", "2020-01-01"], [path], [path.parent.parent]):
        report = run_usage(*arguments)
        assert get_load_counts(report) == {"pdf": 1, "deploy": 1}
        assert get_misses(report) == [("changelog", CHANGELOG_PROMPT)]


def test_other_projects_count_only_with_user_and_cannot_miss_project_skills(project):
    write_transcript([make_prompt("hi", cwd=f"{project}/src"), *make_load("deploy")])
    elsewhere = [make_prompt(PDF_PROMPT, cwd=f"{project}-2"), *make_load("translate")]
    write_transcript(elsewhere, "s2.jsonl")
    assert get_load_counts(run_usage()) == {"deploy": 1}
    report = run_usage("--user")
    assert (get_load_counts(report), report["missed"]) == ({"deploy": 1, "translate": 1}, [])


def test_forked_conversation_counts_copied_records_once():
    records = [make_prompt(PDF_PROMPT), *make_load("deploy")]
    write_transcript(records)
    copies = [record | {"sessionId": "s2"} for record in records]
    write_transcript([*copies, make_prompt("again"), *make_load("deploy")], "s2.jsonl")
    report = run_usage()
    assert get_load_counts(report) == {"deploy": 2}
    assert [miss["count"] for miss in report["missed"]] == [1]


@pytest.mark.parametrize(
    ("steps", "miss_count"),
    [
        ("prompt reply", 1),
        ("prompt reply prompt reply", 2),
        ("prompt load", 0),
        ("prompt failure", 1),
        ("prompt load prompt reply", 0),
        ("prompt reply reminder load", 1),
        ("prompt reply compaction load", 0),
    ],
)
def test_prompt_is_missed_unless_skill_loads_in_its_turn_or_earlier(steps, miss_count):
    builders = {
        "prompt": lambda: [make_prompt(PDF_PROMPT)],
        "reminder": lambda: [make_prompt("use the skill")],
        "compaction": lambda: [make_prompt("Summary.", isCompactSummary=True)],
        "reply": lambda: [make_reply()],
        "load": lambda: make_load("pdf"),
        "failure": lambda: make_load("pdf", is_error=True),
    }
    write_transcript([record for step in steps.split() for record in builders[step]()])
    assert sum(miss["count"] for miss in run_usage()["missed"]) == miss_count


def test_subagent_load_counts_and_its_prompt_is_no_miss():
    write_transcript([make_prompt(PDF_PROMPT), make_reply()])
    records = [make_prompt(CHANGELOG_PROMPT, isSidechain=True), *make_load("pdf", isSidechain=True)]
    write_transcript(records, "s1/subagents/agent-1.jsonl")
    report = run_usage()
    assert (get_load_counts(report), report["missed"]) == ({"pdf": 1}, [])


def test_printed_command_disables_unused_skills_that_were_not_missed():
    write_skill("skills/manual", extra="disable-model-invocation: true")
    write_skill("skills/odd", name="-d*")
    write_transcript([make_prompt(PDF_PROMPT), *make_load("deploy")])
    library, report, stdout = Library(), run_usage(), run_cli("usage").stdout
    assert sorted(report["unused"]) == ["-d*", "changelog", "pdf", "profile-csv", "translate"]
    entries = [format_catalog_entry(library.get(id)) for id in report["unused"]]
    assert f"add {sum(library.get_counter().count_many(entries))} tokens" in stdout
    for expected in ("█", "estimates", PDF_PROMPT, report["disable_command"]):
        assert expected in stdout

    assert run_cli(*shlex.split(report["disable_command"])[1:]).exit_code == 0
    assert [skill.id for skill in Library().skills] == ["deploy", "manual", "pdf"]


def test_without_transcripts_no_skill_is_called_unused():
    write_transcript([])
    result = run_cli("usage")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "No conversations were found" in result.stderr
    assert run_usage()["unused"] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["nope.jsonl"], "there is no file"), (["skills/pdf/SKILL.md"], "unknown format")],
)
def test_path_that_is_no_transcript_is_explained(arguments, expected):
    result = run_cli("usage", *arguments)
    assert (result.exit_code, expected in result.stderr) == (2, True)


def test_cache_stores_no_prompt_and_follows_transcripts_and_skills(monkeypatch):
    records = [make_prompt(f"{PDF_PROMPT} zqx"), make_reply()]
    path = write_transcript(records)
    wait_until(lambda: get_file_fingerprint(path))
    report = run_usage()
    with monkeypatch.context() as patch:
        patch.delattr(summary, "read_records")
        assert run_usage() == report
    assert get_misses(report) == [("pdf", f"{PDF_PROMPT} zqx")]
    for stored_path in get_state_directory("data").rglob("*"):
        assert stored_path.is_dir() or b"zqx" not in stored_path.read_bytes()

    run_cli("disable", "pdf")
    assert "pdf" not in dict(get_misses(run_usage()))
    write_transcript([*records, *make_load("deploy")])
    assert get_load_counts(run_usage()) == {"deploy": 1}


def test_page_and_terminal_show_prompts_as_masked_text():
    prompt = f"{PDF_PROMPT} <script>\x1b[2J {TOKEN}"
    write_transcript([make_prompt(prompt), *make_load("<img src=x>")])
    stdout = run_cli("usage", "--html", "usage.html").stdout
    page = Path("usage.html").read_text()
    assert f"{PDF_PROMPT} &lt;script&gt;" in page
    assert [text for text in ("<script>", "<img", TOKEN) if text in page] == []
    assert "\x1b" not in stdout
    assert Path("usage.html").stat().st_mode & 0o077 == 0


def test_export_adds_only_confirmed_prompts_masked_and_once():
    existing = {"query": "split a pdf", "should_trigger": True}
    write_files(".", {TRIGGER_PATH: json.dumps([existing])})
    write_transcript([make_prompt(f"{PDF_PROMPT} {TOKEN}"), make_prompt(CHANGELOG_PROMPT)])
    for answers in ("", "n\nn\n", "\n\n"):
        assert "Added 0" in run_cli("usage", "--export-tests", input=answers).stderr

    result = run_cli("usage", "--export-tests", input="n\ny\n")

    added = {"query": f"{PDF_PROMPT} {MASK}", "should_trigger": True}
    assert added["query"] in result.stderr
    assert json.loads(TRIGGER_PATH.read_text()) == [existing, added]
    assert not Path("skills/changelog/evals").exists()
    assert PDF_PROMPT not in run_cli("usage", "--export-tests", input="n\n").stderr


def test_export_edits_no_installed_copy_and_follows_no_tracked_link(tmp_path):
    Path("skills/changelog").rename(tmp_path / "changelog")
    run_cli("install", tmp_path / "changelog", "--yes")
    Path("skills/pdf/evals").symlink_to(tmp_path)
    subprocess.run("git init -q && git add skills", shell=True, check=True)
    write_transcript([make_prompt(PDF_PROMPT), make_prompt(CHANGELOG_PROMPT)])
    result = run_cli("usage", "--export-tests", input="y\ny\n")
    for expected in ("installed copy", "link that git tracks", "Added 0"):
        assert expected in result.stderr


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("use {} now", TOKEN),
        ("use {}.", "sk-ant-api03-" + "A" * 40),
        ("id {}", "AKIAIOSFODNN7EXAMPLE"),
        ("with {} here", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("in {}", "0123456789abcdef" * 2),
        ("slack {}", "xoxb-1234567890-abcdefghij"),
        ("maps?k={}&x=1", "AIzaSy_bcdefgh-ijklmnop_qrstuvw-xyzABCD"),
        ("https://hooks.slack.{}", "com/services/T0000000/B0000000/abcdefghijklmnopqrstuvwx"),
        ("export DB_PASSWORD={}", "hunter2"),
        ('{{"api_key": {}}}', '"two words"'),
        ("my password is {}", "Tr0ub4dor"),
        ("postgres://admin:{}@localhost/db", "p@ss"),
        ("Authorization: Bearer {}", "abc.def-123"),
        ("jwt {}", "eyJhbGciOiJub25lIn0.eyJhIjoxfQ."),
        ("key {} end", "-----BEGIN RSA PRIVATE KEY-----\nMIIE\nab\n-----END RSA PRIVATE KEY-----"),
    ],
)
def test_secret_is_masked(template, secret):
    assert mask_secrets(template.format(secret)) == template.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "fix src/components/settings/UserProfileCard2/index.tsx",
        "the bearer authentication token is invalid, see https://example.com:8080/a@b",
        "rename quarterly-report-2027-final-v2.pdf and useInternationalization",
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert mask_secrets(text) == text


@pytest.mark.parametrize(
    "unit", [" ", "a", "a-", "aA/", "://a:", "token ", "eyJ", "bearer ", "secret='", "-----BEGIN "]
)
def test_masking_takes_linear_time(unit):
    start_time = time.process_time()
    assert mask_secrets("key" + unit * 50_000)
    assert time.process_time() - start_time < 5  # Quadratic time would take minutes.
