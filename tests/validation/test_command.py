import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from skillkit import Library
from skillkit.validation.rules import RULES
from tests.support import REPOSITORY_ROOT, SKILLKIT_COMMAND, run_cli
from tests.validation.support import get_command_findings, write_pdf_skill, write_skill_file


def test_full_format_shows_source_line():
    write_pdf_skill(name="pdf-tools")
    result = run_cli("validate")
    assert result.stdout == (
        "error[name-mismatch] `pdf-tools` differs from its directory's name, `pdf`\n"
        " --> skills/pdf/SKILL.md:2:7\n"
        "  |\n"
        "2 | name: pdf-tools\n"
        "  |       ^^^^^^^^^\n"
        "help: Set `name: pdf`, or rename the directory.\n\n"
    )
    assert result.stderr == "Checked 1 skill: 1 error.\n"


def test_long_line_is_truncated_around_span(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    write_pdf_skill(body="語" * 300 + " [a](missing.md) " + "x" * 300)
    source, marks = run_cli("validate").stdout.splitlines()[3:5]
    source = source.replace("語", "XX")
    assert len(source) <= 80
    assert (source.index("missing.md"), marks.count("^")) == (marks.index("^"), 10)


@pytest.mark.parametrize(
    ("extra", "exit_code", "strict_exit_code"),
    [("model: x", 0, 0), ("custom: x", 0, 1), ("license: [a]", 1, 1)],
)
def test_exit_code_follows_highest_severity(extra, exit_code, strict_exit_code):
    write_pdf_skill(extra=extra)
    assert (run_cli("validate").exit_code, run_cli("validate", "--strict").exit_code) == (
        exit_code,
        strict_exit_code,
    )


def test_annotation_has_repository_relative_path_and_escaped_message(project, monkeypatch):
    (project / ".git").mkdir()
    write_pdf_skill("skills/a,b/pdf", extra='"100%\\n::error::x": y')
    monkeypatch.chdir("skills")
    (line,) = run_cli("validate", "--format", "github").stdout.splitlines()
    assert line.startswith(
        "::warning title=skillkit (field-unknown),file=skills/a%2Cb/pdf/SKILL.md,"
    )
    assert "100%25%0A::error::x" in line
    assert len(run_cli("validate", "--format", "concise").stdout.splitlines()) == 1


def test_sarif_log_has_rules_and_regions():
    write_pdf_skill("skills/a b/pdf", extra="custom: x")
    (run,) = json.loads(run_cli("validate", "--format", "sarif").stdout)["runs"]
    (result,) = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [result["ruleId"]]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "skills/a%20b/pdf/SKILL.md"},
        "region": {"startLine": 4, "startColumn": 1, "endColumn": 7},
    }


def test_options_override_configured_rule_selection():
    write_pdf_skill(extra="custom: x\nmodel: x")
    write_pdf_skill("skills/old-one", "Helps with stuff.")
    Path("skillkit.toml").write_text(
        'version = 1\n[validate]\nignore = ["field-*"]\nstrict = true\n'
        '[validate.per-skill-ignores]\n"old-*" = ["description-vague"]\n'
    )
    assert get_command_findings() == []
    assert get_command_findings("--select", "field-unknown,name-*") == [("field-unknown", "pdf")]
    assert run_cli("validate", "--select", "field-unknown").exit_code == 1
    assert get_command_findings("--spec") == [("field-unknown", "pdf")] * 2


def test_unknown_rule_code_gets_suggestion():
    write_pdf_skill()
    Path("skillkit.toml").write_text('[validate]\nignore = ["link-brokn"]\n')
    result = run_cli("validate")
    assert result.exit_code == 2
    assert "`validate.ignore`" in result.stderr and "Did you mean: link-broken" in result.stderr


def test_terminal_output_is_limited_to_most_severe_findings():
    pty = pytest.importorskip("pty")
    write_pdf_skill(extra="\n".join(f"custom{n}: x" for n in range(60)) + "\nlicense: [a]")
    write_pdf_skill("skills/vague", "Helps with stuff.")
    controller_fd, terminal_fd = pty.openpty()
    command = [*SKILLKIT_COMMAND, "validate", "--format", "concise"]
    with (
        subprocess.Popen(command, stdout=terminal_fd, stderr=subprocess.DEVNULL),
        open(controller_fd, "rb") as tty,
    ):
        lines = [tty.readline().decode() for _ in range(42)]
    os.close(terminal_fd)
    assert "license-invalid" in lines[0]
    assert "description-vague" in lines[2]
    assert lines[40].split() == ["60", "warning", "field-unknown"]


def test_rules_option_supports_json():
    listed = json.loads(run_cli("validate", "--rules", "--json").stdout)["rules"]
    assert [rule["code"] for rule in listed] == list(RULES)


def test_named_pipe_does_not_block_other_skills():
    write_pdf_skill(name="other")
    Path("skills/pipe").mkdir()
    os.mkfifo("skills/pipe/SKILL.md")
    assert get_command_findings() == [("name-mismatch", "pdf"), ("file-unreadable", "pipe")]


def test_pre_commit_hook_detects_deleted_bundled_file():
    (hook,) = yaml.safe_load((REPOSITORY_ROOT / ".pre-commit-hooks.yaml").read_text())
    assert hook["always_run"] and not hook["pass_filenames"]
    arguments = [*shlex.split(hook["entry"])[1:], "--strict"]
    assert run_cli(*arguments).exit_code == 0
    write_skill_file("Invalid.", Path.home() / ".claude/skills/personal")
    write_skill_file("Invalid.", "tests/fixtures/invalid")
    directory = write_pdf_skill(body="Run `scripts/merge.py`.", files={"scripts/merge.py": ""})
    assert run_cli(*arguments).exit_code == 0
    (directory / "scripts/merge.py").unlink()
    assert run_cli(*arguments).exit_code == 1


@pytest.mark.parametrize(
    "settings",
    [
        "",
        'host = "claude-code"',
        'select = ["field-*"]',
        'ignore = "description-*"',
        'per-skill-ignores = {"queue-1*" = ["all"]}',
    ],
)
def test_library_and_command_agree_on_settings(settings, project, monkeypatch):
    for index in range(12):
        description = f"Handles queue {index}. " + "Use when the queue needs attention. " * 25
        write_pdf_skill(f"skills/queue-{index}", description.strip(), extra="tier: x")
    write_pdf_skill("plugins/data/skills/pdf", name="other")
    Path("skillkit.toml").write_text(f"[validate]\n{settings}\n")
    expected = json.loads(run_cli("validate", "--json").stdout)["problems"]
    assert ("listing-budget" in str(expected)) == settings.startswith("host")
    monkeypatch.chdir(Path.home())
    assert [f.to_json() for f in Library(workspace=project).validate()] == expected


def test_library_uses_model_settings_of_its_workspace():
    write_pdf_skill("other/skills/pdf")
    Path("other/skillkit.toml").write_text('[models."custom-model"]\nlike = "gpt-4o"\n')
    library = Library(workspace="other")
    assert "pdf" in library.catalog(model="custom-model")
    assert "pdf" in library.match("merge and split PDF files", model="custom-model")


@pytest.mark.parametrize("output_format", ["full", "concise"])
@pytest.mark.parametrize("text", ["::error::x", "a\n::error::x", "##[error]x"])
def test_text_output_has_no_workflow_command(output_format, text):
    write_pdf_skill(f"{text}/pdf", extra=f"{json.dumps(text)}: x")
    output = run_cli("validate", "--format", output_format).output
    assert "field-unknown" in output
    assert not re.search(r"(?m)^\s*::|##\[", output)


def test_rules_are_documented_and_cover_loader_issues():
    page = (REPOSITORY_ROOT / "docs/validation-rules.md").read_text(encoding="utf-8")
    assert [code for code in RULES if f"`{code}`" not in page] == []
    loader = "".join(
        f.read_text("utf-8") for f in (REPOSITORY_ROOT / "skillkit/skill").glob("*.py")
    )
    assert set(re.findall(r'ParseIssue\(\s*"([a-z-]+)"', loader)) <= set(RULES)
