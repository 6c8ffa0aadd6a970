"""The command group, `list` and `show`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from skillkit.cli import SUMMARIES
from tests.support import SKILLKIT_COMMAND, run_cli, write_files, write_skill


def test_list_reports_skills_and_problems(project):
    write_skill("skills/pdf", "Merges PDFs.")
    write_files("skills", {"broken/SKILL.md": "# No frontmatter"})
    result = run_cli("list", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert report["skills"][0].items() >= {
        ("id", "pdf"),
        ("name", "pdf"),
        ("description", "Merges PDFs."),
        ("path", str(project / "skills/pdf/SKILL.md")),
    }
    assert [(p["code"], p["severity"]) for p in report["problems"]] == [
        ("frontmatter-missing", "error")
    ]
    assert "did not load: the file has no frontmatter" in run_cli("show", "broken").stderr


def test_bundled_skills_are_fallback_with_note():
    result = run_cli("list")
    assert "triage-log" in result.stdout
    assert "bundled" in result.stderr


def test_show_prints_unpaginated_body_or_file():
    write_skill("skills/a", body="word " * 9_000, files={"notes.md": "Notes.\n"})
    assert run_cli("show", "a").stdout.count("word") == 9_000
    assert run_cli("show", "a", "notes.md").stdout == "Notes.\n"


@pytest.mark.parametrize("command", [["list"], ["show", "a"], ["search", "red"], ["budget"]])
def test_output_escapes_control_and_unencodable_characters(command):
    write_skill("skills/a", "Red \x1b]0;title\x07 字 [/bold]", "\x1b]0;title\x07 字")
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    result = subprocess.run([*SKILLKIT_COMMAND, *command], capture_output=True, env=environment)
    assert (result.returncode, result.stderr.count(b"Traceback")) == (0, 0)
    assert result.stdout
    assert b"\x1b" not in result.stdout


def test_closed_pipe_is_not_an_error():
    write_skill("skills/a", body="line\n" * 200_000)
    command = f"{' '.join(SKILLKIT_COMMAND)} show a | head -1"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ('<skill_content name="a">\n', "")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("[skills", "not valid TOML"),
        ("version = 2", "format version 2"),
        ("skills = 3", "`skills` is 3\nhint: Make it a table"),
        ("skills.disabled = [1]", "`skills.disabled[0]` is 1\nhint: Make it a string"),
        ("a = " + "[" * 5_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_bad_settings_name_file_and_cause(settings, cause):
    write_files(".", {"skillkit.toml": settings})
    result = run_cli("list")
    assert result.exit_code == 2
    assert "skillkit.toml" in result.stderr
    assert cause in result.stderr


def test_unknown_setting_gets_suggestion():
    write_files(".", {"skillkit.toml": "[skills]\ndisable = ['a']"})
    assert "Did you mean: skills.disabled" in run_cli("list").stderr


def test_missing_root_and_unknown_command_are_errors():
    assert run_cli("list", "--root", "absent").exit_code == 2
    assert "validate" in run_cli("valdate").stderr


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_command_has_help(name):
    assert run_cli(name, "--help").stdout.startswith(f"Usage: skillkit {name}")


def test_help_imports_no_slow_module():
    code = "import sys, skillkit.cli as c; c.main(['-h'], standalone_mode=0); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcp", "yaml", "rich", "tiktoken", "tantivy", "sqlite3"} & set(modules)


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("va", "validate"),
        ("show p", "pdf"),
        ("run p", "pdf"),
        ("connect cu", "cursor"),
        ("serve --host go", "goose"),
    ],
)
def test_shell_completes_commands_skills_and_hosts(prefix, expected):
    write_skill("skills/pdf")
    variables = {"COMP_WORDS": f"skillkit {prefix}", "COMP_CWORD": str(len(prefix.split()))}
    environment = os.environ | variables | {"_SKILLKIT_COMPLETE": "bash_complete"}
    program = Path(sys.executable).with_name("skillkit")
    assert subprocess.check_output([program], env=environment, text=True) == f"plain,{expected}\n"
