import os
import subprocess
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.evals.run import evaluate
from tests.evals.support import (
    PDF,
    PHOTO,
    format_triggers,
    get_only_result,
    get_report,
    get_unwrapped_output,
    list_values,
    write_tested_skill,
)
from tests.support import run_cli, write_files, write_skill


@pytest.fixture
def pdf():
    write_skill("skills/photo", PHOTO)
    positives = ["merge these PDFs", "crop the photos in this scan", "staple my invoices together"]
    return write_tested_skill("pdf", PDF, positives, ["what does PDF stand for", "book a flight"])


def test_each_case_gets_status_and_competitor(pdf):
    skill = get_only_result(pdf)
    assert list_values(skill, "status") == ["passed", "lost", "lost", "false-trigger", "passed"]
    assert list_values(skill, "taken_by") == [None, "photo", None, None, None]
    assert (skill["recall"], skill["precision"]) == (1 / 3, 1 / 2)


def test_text_output_names_competitor_and_caveat(pdf):
    text = get_unwrapped_output(pdf)
    assert "pdf: recall 33%, precision 50% (2 of 5 passed)" in text
    assert 'lost to photo: "crop the photos in this scan"' in text
    assert "lexical stand-in" in text


@pytest.mark.parametrize(
    ("options", "exit_code"),
    [([], 0), (["--min-recall", 0.3], 0), (["--min-recall", 0.4], 1), (["--min-precision", 1], 1)],
)
def test_lost_request_fails_command_only_below_minimum(pdf, options, exit_code):
    assert get_report(*options, exit_code=exit_code)["below_minimum"] == ["pdf"] * exit_code


def test_single_skill_does_not_match_unrelated_requests():
    write_tested_skill("pdf", PDF, ["split this PDF"], ["help the user with a poem", "?", "你好"])
    assert set(list_values(get_only_result(), "status")) == {"passed"}


def test_body_does_not_affect_verdict():
    write_tested_skill("helper", "Helps.", ["merge these PDFs"], body="Merge PDFs. " * 50)
    assert get_only_result()["recall"] == 0


def test_end_of_long_description_is_scored():
    description = f"{'Handles office paperwork. ' * 30}Also redacts passports."
    write_tested_skill("office", description, ["redact passports"])
    assert get_only_result()["recall"] == 1


def test_equal_descriptions_tie():
    for name in ("alpha", "omega"):
        write_tested_skill(name, PDF, ["merge these PDFs"])
    assert [skill["recall"] for skill in get_report()["skills"]] == [0, 0]
    assert "tied with omega" in get_unwrapped_output()


def test_chinese_requests_are_judged():
    write_skill("skills/photo", "调整照片大小并裁剪图片。")
    write_tested_skill("pdf", "合并和拆分文档。", ["请帮我合并这两个文档"], ["请裁剪图片"])
    assert set(list_values(get_only_result(), "status")) == {"passed"}


def test_skill_in_user_directory_competes(pdf):
    write_skill(Path.home() / ".agents/skills/stapler", "Staples invoices together.")
    assert list_values(get_only_result(pdf), "taken_by")[2] == "stapler"


def test_manual_only_skill_is_skipped(pdf):
    manual = "disable-model-invocation: true"
    write_tested_skill("stapler", "Staples invoices together.", ["staple"], extra=manual)
    report = get_report()
    assert list_values(report["skills"][0], "taken_by")[2] is None
    assert [problem["code"] for problem in report["problems"]] == ["manual-only"]


def test_shadowed_skill_replaces_its_namesake():
    write_skill(".agents/skills/pdf", "Merges PDFs, merges PDFs and merges PDFs.")
    assert get_only_result(write_tested_skill("pdf", PDF, ["merge these PDFs"]))["recall"] == 1


def test_advice_names_shared_topic():
    positives = [
        "fill in this tax form",
        "my visa form needs a signature",
        "complete the form by Friday",
    ]
    write_tested_skill("pdf", PDF, positives, ["book a flight"])
    (advice,) = get_only_result()["advice"]
    assert '"form" (3 of 3)' in advice
    assert advice.count('"') <= 4
    assert "do not paste in keywords" in advice


def test_long_output_is_truncated_and_escaped():
    for number in range(25):
        write_tested_skill(f"s{number}", PDF, [f"\x1b[2J request {n}" for n in range(12)])
    text = get_unwrapped_output()
    assert "5 more skills" in text
    assert "and 2 more (see --all)" in text
    assert "\x1b" not in text
    assert "--all" not in get_unwrapped_output("--all")


def test_evaluate_matches_command(pdf):
    (result,) = evaluate(Library("skills")).results
    assert (result.recall, result.rivals) == (1 / 3, [("photo", 1)])


@pytest.fixture
def edited_skill():
    """A skill whose committed description was poor."""
    tests = ["combine these documents", "file my paperwork"], ["book a flight"]
    write_tested_skill("binder", "Helps file paperwork.", *tests)
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add"]):
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        subprocess.run(git, check=True, capture_output=True, env=environment)
    write_files(".", {"old.md": Path("skills/binder/SKILL.md").read_text()})
    return write_tested_skill("binder", PDF, *tests)


@pytest.mark.parametrize("old", ["HEAD", "old.md"])
def test_compare_lists_fixed_and_broken_cases(edited_skill, old):
    skill = get_only_result(edited_skill, "--compare", old)
    assert skill["before"]["description"] == "Helps file paperwork."
    assert (skill["fixed"], skill["broken"]) == (["combine these documents"], ["file my paperwork"])
    assert 'now lost, no skill chosen: "file my paperwork"' in get_unwrapped_output(
        edited_skill, "--compare", old
    )


def test_compare_accepts_new_skill(edited_skill):
    write_tested_skill("photo", PHOTO, ["crop photos"])
    binder, photo = get_report("--compare", "HEAD")["skills"]
    assert (len(binder["fixed"]), photo["fixed"], photo["recall"]) == (1, [], 1)


def test_description_option_does_not_edit_file(edited_skill):
    original_content = (edited_skill / "SKILL.md").read_bytes()
    text = get_unwrapped_output(
        edited_skill, "--description", "Combines documents and files paperwork."
    )
    assert "recall 50% -> 100%" in text
    assert (edited_skill / "SKILL.md").read_bytes() == original_content


@pytest.mark.parametrize("old", ["no-such-branch", "--output=x", "HEAD\nHEAD", ""])
def test_unknown_revision_is_refused(edited_skill, old):
    result = run_cli("eval", f"--compare={old}")
    assert result.exit_code == 2
    assert "neither a skill file nor a git revision" in result.stderr


def test_queries_option_replaces_own_tests(pdf):
    write_files(".", {"more.json": format_triggers(["split a PDF"])})
    assert list_values(get_only_result(pdf, "--queries", "more.json"), "query") == ["split a PDF"]
    assert list_values(get_only_result(pdf, "more.json"), "query") == ["split a PDF"]
    assert "is for one skill, but 2 are selected" in get_unwrapped_output("--queries", "more.json")


def test_missing_tests_exit_with_error():
    write_skill("skills/pdf", PDF)
    result = run_cli("eval", "--min-recall", 0.9)
    assert result.exit_code == 2
    assert "evals/triggers.json" in result.stderr


def test_invalid_skill_file_exits_with_error(pdf):
    write_files(
        "skills/bad_reply",
        {"SKILL.md": "No header.", "evals/triggers.json": format_triggers(["x"])},
    )
    report = get_report(exit_code=2)
    assert [problem["code"] for problem in report["problems"]] == ["not-loaded"]
    assert [skill["id"] for skill in report["skills"]] == ["pdf"]


@pytest.mark.parametrize(
    ("options", "exit_code"),
    [
        (["--compare", "HEAD"], 0),
        (["--compare", "HEAD", "--fail-on-regression"], 1),
        (["--description", f"{PDF} Files paperwork.", "--fail-on-regression"], 0),
    ],
)
def test_regression_fails_command_on_request(edited_skill, options, exit_code):
    report = get_report(edited_skill, *options, exit_code=exit_code)
    assert report["regressed"] == ["binder"] * ("--compare" in options)


def test_github_format_annotates_the_line_of_a_regression(edited_skill):
    result = run_cli("eval", "--compare", "HEAD", "--fail-on-regression", "--format", "github")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[0] == (
        "::error title=skillkit (regression),file=skills/binder/evals/triggers.json,line=7,col=1"
        '::binder: now lost, no skill chosen: "file my paperwork"'
    )


@pytest.mark.parametrize("output_format", ["text", "github"])
def test_request_cannot_forge_workflow_command(output_format):
    queries = [f"{'x' * length}\n::add-mask::a ##[error]b" for length in range(30, 120, 5)]
    write_tested_skill("pdf", PDF, queries)
    output = run_cli("eval", "--all", "--format", output_format).output
    lines = [line.strip() for line in output.splitlines() if not line.startswith("::warning t")]
    assert "add-mask" in output
    assert [line for line in lines if line.startswith("::") or "##[" in line] == []


def test_output_tests_are_reported_apart_from_trigger_tests():
    directory = write_tested_skill("pdf", PDF, ["merge these PDFs"], ["book a flight"])
    write_files(directory, {"evals/evals.json": '[{"prompt": "do the task in input.txt"}]'})
    result = get_only_result("--min-recall", 1)
    assert list_values(result, "kind") == ["output", "trigger", "trigger"]
    assert result["output_tests"] == {"count": 1, "triggered": 0, "in_recall": False}
    assert (result["recall"], result["advice"]) == (1, [])
    assert "2 of 2 trigger tests passed and 0 of 1 output test" in get_unwrapped_output()


def test_output_tests_give_recall_if_there_are_no_others():
    write_skill("skills/pdf", PDF, files={"evals/evals.json": '[{"prompt": "do the task"}]'})
    assert get_only_result("--min-recall", 1, exit_code=1)["recall"] == 0
    assert "recall is from the prompts of output tests" in get_unwrapped_output()


@pytest.mark.parametrize(
    "code",
    [
        "\n```python\nwidget gadget\n```",
        "\n~~~\nwidget gadget",
        " `widget gadget`",
        "\n\ndef widget(gadget):\n    return gadget",
        "\nconst widget = gadget;",
        ": widget(gadget)",
        ' {"widget": "gadget"}',
        " src/widget.py widget_gadget --widget https://widget.example/gadget",
    ],
)
def test_advice_ignores_pasted_code(code):
    write_tested_skill("pdf", PDF, [f"invoice{code}", f"my invoice{code}"], ["hello"])
    [advice] = get_only_result()["advice"]
    assert advice.startswith('Lost requests ask about "invoice" (2 of 2), which')
