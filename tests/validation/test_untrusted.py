"""Skills from a cloned repository: tracked links, credentials files and pathological text."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.evals.run import evaluate
from tests.support import run_cli, write_files
from tests.validation.support import (
    DESCRIPTION,
    generate_secret,
    get_codes,
    get_command_findings,
    get_findings,
    write_pdf_skill,
)

PRIVATE_NOTE = "---\nname: pdf\ndescription: MARKER: private\n---\n[a](MARKER.md)\n"


def run_git(*arguments):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *arguments], check=True, capture_output=True, env=environment)


def track_link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(target)
    run_git("init")
    run_git("add", path)


@pytest.mark.parametrize("arguments", [[], ["."], ["skills"], ["skills/pdf"], ["--root", "skills"]])
@pytest.mark.parametrize("link", ["skills/pdf/SKILL.md", "skills/pdf", "skills"])
def test_tracked_external_link_is_not_read_or_fixed(link, arguments):
    write_files(Path.home() / "notes", {"skills/pdf/SKILL.md": PRIVATE_NOTE})
    track_link(link, Path.home() / "notes" / link)
    result = run_cli("validate", "--fix", *arguments)
    assert (result.exit_code, result.stdout.count("error[link-external]")) == (1, 1)
    assert "MARKER" not in result.output + run_cli("validate", "--diff", *arguments).output
    assert Path("skills/pdf/SKILL.md").read_text() == PRIVATE_NOTE


@pytest.mark.parametrize("target", ["project/.env", "home/.git-credentials"])
def test_tracked_link_to_credentials_does_not_hide_other_findings(target, project):
    write_files(project.parent, {target: "https://user:MARKER@example.invalid\n"})
    write_files(".", {"skills/regular/SKILL.md": "No frontmatter.\n"})
    track_link("skills/linked/SKILL.md", project.parent / target)
    output = run_cli("validate").output
    assert ("frontmatter-missing" in output, "MARKER" in output) == (True, False)


def test_eval_does_not_read_tests_through_tracked_external_link():
    write_files(Path.home(), {"notes/triggers.json": '[{"prompt": "MARKER"}]'})
    write_pdf_skill()
    track_link("skills/pdf/evals", Path.home() / "notes")
    result = run_cli("eval", "skills/pdf")
    assert (result.exit_code, "leaves the project" in result.stderr) == (2, True)
    assert "MARKER" not in result.output


def test_untracked_link_and_link_into_named_root_are_followed():
    write_files(Path.home() / "notes", {"pdf/SKILL.md": PRIVATE_NOTE})
    Path("skills/pdf").mkdir(parents=True)
    Path("skills/pdf/SKILL.md").symlink_to(Path.home() / "notes/pdf/SKILL.md")
    run_git("init")
    assert "MARKER" in run_cli("validate").stdout
    run_git("add", ".")
    assert "MARKER" in run_cli("validate", "skills", "--root", Path.home() / "notes").stdout


@pytest.mark.parametrize("name", ["references/a.md", ".env", "skill.md"])
def test_bundled_external_link_is_reported_and_not_read(name):
    write_files(Path.home(), {"note.md": f"MARKER\x1b ghp_{generate_secret(36)}"})
    write_pdf_skill()
    track_link(f"skills/pdf/{name}", Path.home() / "note.md")
    result = run_cli("validate")
    assert result.exit_code == 1
    assert "MARKER" not in result.output and "committed-key" not in result.output


@pytest.mark.parametrize("name", ["SKILL.md", "references/a.md"])
def test_link_to_credentials_file_is_not_quoted(name):
    write_files("skills/pdf", {"prod.env": PRIVATE_NOTE.replace("private", "\x1b")})
    if name != "SKILL.md":
        write_pdf_skill(body=f"Read {name}.")
    track_link(f"skills/pdf/{name}", Path("skills/pdf/prod.env").absolute())
    result = run_cli("validate", "--strict", "--fix")
    assert result.exit_code == 1
    assert "MARKER" not in result.output


@pytest.mark.parametrize("name", [".envrc", "config/.npmrc", "a/b/.aws/config", "secrets.txt"])
def test_credentials_file_is_reported_unless_ignored_and_never_quoted(name):
    run_git("init")
    write_pdf_skill(files={name: "password=MARKER\u200b\n"})
    assert [(f.code, f.path.name) for f in get_findings()] == [("secret-file", Path(name).name)]
    assert "MARKER" not in run_cli("validate").output
    Path(".gitignore").write_text(Path(name).name)
    assert get_command_findings() == []
    write_pdf_skill(files={name: f"TOKEN=ghp_{generate_secret(36)}\n"})
    assert [finding.code for finding in get_findings()] == ["committed-key"]


def test_new_does_not_write_through_tracked_external_link():
    track_link("skills", Path.home())
    result = run_cli("new", "release-notes")
    assert result.exit_code == 2 and "leaves the project" in result.stderr
    assert not (Path.home() / "release-notes").exists()


@pytest.mark.parametrize("options", [[], ["--spec"]])
def test_key_in_a_quoted_field_is_masked(options):
    secret = generate_secret(36)
    write_pdf_skill(name=f"ghp_{secret}")
    output = run_cli("validate", *options).output
    assert "name-invalid" in output
    assert secret.lower() not in output.lower()


REPEATED_UNITS = [
    *" \t/.`[<#*'a-",
    *("a/", "a ", "A", "aB", "](", "]:", "]: '", "<!--", "[a]: <\n", "[a\n", "> ", "- ", "\u200b"),
    *("scripts/a.py ", "`references/a.md` ", "sk-", "use it ", "# a\n", "a, ", "[TODO: \n"),
]


@pytest.mark.parametrize("unit", REPEATED_UNITS, ids=ascii)
def test_time_is_linear_in_text_length(unit):
    """A quadratic pattern takes 64 times as long on 8 times the text."""

    def measure_cpu_seconds(length):
        text = unit * (length // len(unit))
        body = f"[a](missing.md) Read `references/b.md`.\n\n{text}!"
        triggers = [{"query": f"{text}!", "should_trigger": True}]
        files = {"evals/triggers.json": json.dumps(triggers), "README.md": body}
        extra = f"triggers: {json.dumps(text[: length // 8])}"
        write_pdf_skill(
            f"{length}/pdf", f"{DESCRIPTION} {text[: length // 8]}!", body, extra=extra, files=files
        )
        start_time = time.process_time()
        library = Library(str(length))
        assert library.validate() and evaluate(library).results
        return time.process_time() - start_time

    assert measure_cpu_seconds(4_000) * 24 + 0.1 > measure_cpu_seconds(32_000)


@pytest.mark.parametrize(
    ("name", "content", "expected_codes"),
    [
        ("mcp.json", '{"mcpServers": {"a": {"command": "a"}}}', []),
        ("mcp.json", '{"mcpServers": {"a": {"env": {"API_KEY": "MARKER"}}}}', ["secret-file"]),
        ("secrets.enc.yaml", "password: ENC[AES256_GCM,data:abc,type:str]", []),
    ],
)
def test_configuration_without_plain_credentials_may_be_committed(name, content, expected_codes):
    run_git("init")
    write_pdf_skill(files={name: content})
    assert get_codes() == expected_codes
