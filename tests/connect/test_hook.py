"""`skillkit hook`, and the hook configuration that `connect` writes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.connect.hook_config import add_hook, remove_hook
from skillkit.connect.launch import build_local_launch, build_portable_launch
from skillkit.disclosure.suggestions import parse_suggestion_statement
from skillkit.errors import InputError
from skillkit.hosts import HOSTS
from tests.connect.support import read_tree, run_connect, write_sample_skills
from tests.support import run_cli, write_files, write_skill

PROMPT = "merge these two pdf files into one"
JSON_HOSTS = ["claude-code", "codex", "gemini-cli"]


@pytest.fixture(autouse=True)
def index_sample_skills():
    write_sample_skills()
    Library().prepare_search()


def format_payload(host="codex", **fields):
    event = HOSTS[host].hook.prompt_event
    defaults = {"session_id": "s1", "cwd": os.getcwd(), "hook_event_name": event, "prompt": PROMPT}
    return json.dumps(defaults | fields)


def parse_answer(stdout):
    return stdout and parse_suggestion_statement(
        json.loads(stdout)["hookSpecificOutput"]["additionalContext"]
    )


def run_hook(host="codex", **fields):
    """Return the skills that the hook names, or "" if it prints nothing."""
    result = run_cli("hook", host, input=format_payload(host, **fields))
    assert (result.exit_code, result.stderr) == (0, "")
    return parse_answer(result.stdout)


def render_hook(host_name, data=b"", launch=None):
    host = HOSTS[host_name]
    launch = launch or build_portable_launch(host, [], Path.cwd())
    return add_hook(launch, host.hook, Path(host.hook.project_file), data)


def get_hook_command(host, data):
    return json.loads(data)["hooks"][HOSTS[host].hook.prompt_event][-1]["hooks"][0]["command"]


@pytest.mark.parametrize(
    ("host", "event", "tool_name"),
    [
        ("claude-code", "UserPromptSubmit", "mcp__skillkit__load_skill"),
        ("codex", "UserPromptSubmit", "mcp__skillkit__load_skill"),
        ("gemini-cli", "BeforeAgent", "mcp_skillkit_load_skill"),
        ("opencode", "UserPromptSubmit", "skillkit_load_skill"),
    ],
)
def test_answer_names_skill_and_tool_in_host_format(host, event, tool_name):
    answer = json.loads(run_cli("hook", host, input=format_payload(host)).stdout)
    text = answer["hookSpecificOutput"]["additionalContext"]
    # Codex rejects any other key.
    assert answer == {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}
    assert (parse_suggestion_statement(text), tool_name in text) == (["pdf"], True)


def test_skill_is_named_once_per_conversation_and_again_after_compaction():
    assert [run_hook(), run_hook(), run_hook(session_id="s2")] == [["pdf"], "", ["pdf"]]
    assert run_hook(hook_event_name="SessionStart", source="resume") == ""
    assert run_hook() == ""
    assert run_hook(hook_event_name="SessionStart", source="compact") == ""
    assert [run_hook(), run_hook(session_id="s2")] == [["pdf"], ""]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "yes go ahead"},
        {"agent_id": "a1", "agent_type": "worker"},
        {"prompt": f"/review {PROMPT}"},
        {"prompt": f"<task-notification>{PROMPT}</task-notification>"},
        {"hook_event_name": "Stop"},
    ],
)
def test_idle_subagent_and_generated_prompts_get_no_suggestion(fields):
    assert run_hook(**fields) == ""
    assert run_hook(prompt=f"/tmp/a.pdf: {PROMPT}") == ["pdf"]


@pytest.mark.parametrize("is_disabled", [True, False])
def test_disabled_and_manual_only_skills_are_not_named(is_disabled):
    assert run_hook(session_id="before") == ["pdf"]
    if is_disabled:
        run_cli("disable", "pdf")
    else:
        description = Library().get("pdf").description
        write_skill("skills/pdf", description, extra="disable-model-invocation: true")
    assert "pdf" not in list(run_hook())


def test_claude_code_uses_project_directory_after_working_directory_changes(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    monkeypatch.chdir(Path.home())
    assert run_hook("claude-code") == ["pdf"]


def test_prompt_is_not_stored_and_session_id_is_not_a_path(project):
    assert run_hook(prompt=f"{PROMPT} zqxsecret", session_id="../../../../zqxescape") == ["pdf"]
    for path in project.parent.rglob("*"):
        assert "zqx" not in path.name
        assert path.is_dir() or b"zqx" not in path.read_bytes()


@pytest.mark.parametrize(
    "payload",
    [b"", b"{", b"[]", b"\xff\xfe", b'{"prompt": 5}', b"[" * 1_000_000, b" " * (17 << 20)],
    ids=lambda payload: repr(payload[:15]),
)
def test_malformed_input_exits_0_without_output(payload):
    result = run_cli("hook", "codex", input=payload)
    assert (result.exit_code, result.stdout) == (0, "")


@pytest.mark.parametrize("arguments", [[], ["nope"], ["cursor"], ["codex", "--future-option"]])
def test_invalid_arguments_never_exit_with_blocking_status(arguments):
    result = run_cli("hook", *arguments, input=format_payload())
    assert (result.exit_code in (0, 1), result.stdout) == (True, "")
    assert result.stderr


def test_connect_installs_hook_that_sees_server_roots_from_any_directory(project, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    root = project.parent / "it's a library"
    shutil.move("skills", root)
    run_connect("codex", "--root", root)
    process = subprocess.run(
        ["sh", "-c", get_hook_command("codex", Path(".codex/hooks.json").read_bytes())],
        input=format_payload(cwd="/"),
        env={"HOME": str(Path.home())},
        cwd="/",
        capture_output=True,
        text=True,
    )
    assert parse_answer(process.stdout) == ["pdf"], process.stderr
    assert "Removed the prompt hook" in run_connect("codex", "--no-hooks").stdout
    assert list(read_tree(project)) == [".codex/config.toml"]


@pytest.mark.parametrize("host", JSON_HOSTS)
def test_hook_command_succeeds_when_skillkit_is_not_installed(host, tmp_path):
    command = ["/bin/sh", "-c", get_hook_command(host, render_hook(host))]
    process = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True)
    assert (process.returncode, process.stdout) == (0, b"")


@pytest.mark.parametrize("host_name", JSON_HOSTS)
def test_other_hooks_keep_their_text_and_position(host_name):
    host = HOSTS[host_name]
    event = host.hook.prompt_event
    original = f"""\
{{
  "hooks": {{
    "{event}": [
      {{"hooks": [{{"type": "command", "command": "audit"}}]}} // Required by policy.
    ],
    "Stop": []
  }}
}}
""".encode()
    added = render_hook(host_name, original, build_local_launch(host, [], None))
    portable = render_hook(host_name, added)
    groups = json.loads(portable.replace(b"// Required by policy.", b""))["hooks"][event]
    commands = [group["hooks"][0]["command"] for group in groups]
    assert commands == ["audit", f"skillkit hook {host_name}; exit 0"]
    assert render_hook(host_name, portable) == portable
    assert remove_hook(host, host.hook, Path("hooks.json"), portable) == original


def test_invalid_hook_file_stops_connect_before_any_write(project):
    write_files(".codex", {"hooks.json": '{"hooks": {"UserPromptSubmit": 5}}'})
    files = read_tree(project)
    result = run_cli("connect", "codex")
    assert (result.exit_code, "--no-hooks" in result.stderr) == (2, True)
    assert read_tree(project) == files


def test_edited_plugin_is_neither_replaced_nor_deleted():
    host, plugin = HOSTS["opencode"], render_hook("opencode")
    checked_out_on_windows = plugin.replace(b"\n", b"\r\n")
    assert render_hook("opencode", checked_out_on_windows) == checked_out_on_windows
    assert remove_hook(host, host.hook, Path("skillkit.js"), plugin) == b""
    with pytest.raises(InputError, match="was edited"):
        render_hook("opencode", plugin + b"// Mine.\n")
    with pytest.raises(InputError, match="was edited"):
        remove_hook(host, host.hook, Path("skillkit.js"), plugin + b"// Mine.\n")
