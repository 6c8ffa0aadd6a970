"""What each host's reader extracts, and how it treats damaged or changed transcripts."""

import json
import re
import sqlite3
import time
from compression import zstd
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit.disclosure.suggestions import format_suggestion_statement
from skillkit.usage import codex, opencode, transcripts
from skillkit.usage.summary import SummaryOptions, summarize_transcript
from skillkit.usage.transcripts import Transcript, parse_record
from tests.support import run_cli
from tests.usage.recordings import (
    CHANGELOG_PROMPT,
    INSTALLED_PATHS,
    PDF_PROMPT,
    assert_recorded_usage,
    get_load_counts,
    get_misses,
    get_recording_path,
    install_recording,
    run_usage,
    write_recorded_skills,
)
from tests.usage.support import (
    make_call,
    make_load,
    make_prompt,
    make_record,
    make_reply,
    write_transcript,
)

ALL_TIME = ("--since", "2020-01-01")
JSON_LINES_HOSTS = ["codex", "gemini-cli"]


@pytest.fixture(autouse=True)
def write_skills():
    write_recorded_skills()


@pytest.mark.parametrize("host", INSTALLED_PATHS)
def test_recording_is_found_for_its_project_and_left_unchanged(host, tmp_path, monkeypatch):
    path = install_recording(host)
    content = path.read_bytes()
    assert_recorded_usage(run_usage(*ALL_TIME), host)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], content)

    monkeypatch.chdir(tmp_path)
    assert run_usage(*ALL_TIME)["transcript_counts"] == {}
    assert get_load_counts(run_usage(*ALL_TIME, "--user")) == {"pdf": 1, "lint": 1}


@pytest.mark.parametrize("host", INSTALLED_PATHS)
def test_host_of_named_file_is_detected_from_content(host):
    assert_recorded_usage(run_usage(install_recording(host, "a copy #1?")), host)


@pytest.mark.parametrize(
    ("host", "variable", "value", "path"),
    [
        ("codex", "CODEX_HOME", "moved", "moved/archived_sessions/rollout-1.jsonl"),
        ("gemini-cli", "GEMINI_CLI_HOME", "moved", "moved/.gemini/tmp/p/chats/session-1.jsonl"),
        ("opencode", "XDG_DATA_HOME", "moved", "moved/opencode/opencode.db"),
        ("opencode", "OPENCODE_DB", "moved/other.db", "moved/other.db"),
    ],
)
def test_variable_relocates_transcripts(host, variable, value, path, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / value))
    install_recording(host, tmp_path / path)
    assert run_usage(*ALL_TIME, "--user")["transcript_counts"] == {host: 1}


def test_compressed_rollout_is_read_and_corrupt_one_is_reported():
    path = install_recording("codex")
    data = zstd.compress(path.read_bytes())
    path = path.rename(f"{path}.zst")
    path.write_bytes(data)
    assert_recorded_usage(run_usage(*ALL_TIME), "codex")
    for corrupt_data in (data[:-50], b"not compressed"):
        path.write_bytes(corrupt_data)
        assert "unreadable" in run_cli("usage").stderr


def test_open_database_is_read_with_its_write_ahead_log():
    path = install_recording("opencode")
    assert "pdf" in get_load_counts(run_usage(*ALL_TIME))
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        database.execute("DELETE FROM part WHERE data LIKE '%\"skillkit_load_skill\"%'")
        assert get_load_counts(run_usage(*ALL_TIME)) == {"lint": 1}


@pytest.mark.parametrize("host", JSON_LINES_HOSTS)
def test_unknown_oversized_and_incomplete_records_are_skipped_and_counted(host, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_RECORD_BYTES", 100_000)
    path = install_recording(host)
    header, *lines = path.read_bytes().splitlines()
    invalid_lines = [b'{"type":"novel"}', b"[" * 50_000, b"\xff", b'"%b"' % (b"x" * 250_000)]
    lines = [b"\xef\xbb\xbf" + header, *invalid_lines, b"", *lines, lines[-1][:20]]
    path.write_bytes(b"\r\n".join(lines))
    report = run_usage(path)
    assert report["skipped_record_count"] == 5
    assert_recorded_usage(report | {"skipped_record_count": 0}, host)
    assert "Skipped 5 unknown or incomplete records" in run_cli("usage", path).stderr


def test_record_with_unpaired_surrogate_is_read():
    path = write_transcript([make_prompt(f"{CHANGELOG_PROMPT} \ud83d"), make_reply()])
    assert get_misses(run_usage(path)) == [("changelog", f"{CHANGELOG_PROMPT} \ufffd")]


@pytest.mark.parametrize(
    ("host", "old", "new"),
    [
        ("codex", '"payload"', '"body"'),
        ("codex", "item_completed", "item_done"),
        ("codex", "McpToolCall|CommandExecution", "ToolCall"),
        ("gemini-cli", '"type"', '"role"'),
        ("gemini-cli", '"toolCalls"', '"calls"'),
    ],
)
def test_changed_format_is_an_error_and_not_zero_loads(host, old, new):
    path = install_recording(host)
    path.write_text(re.sub(old, new, path.read_text()))
    for arguments in (ALL_TIME, [path]):
        result = run_cli("usage", "--json", *arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert path.name in result.stderr
        assert "format" in result.stderr


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE part RENAME TO fragment",
        "ALTER TABLE session RENAME COLUMN directory TO cwd",
        "UPDATE part SET data = replace(data, '\"type\"', '\"kind\"')",
        "DELETE FROM part",
    ],
)
def test_changed_database_withholds_advice_to_disable_skills(statement):
    with closing(sqlite3.connect(install_recording("opencode"), autocommit=True)) as database:
        database.execute(statement)
    write_transcript([make_prompt("hello"), make_reply()])
    report, result = run_usage(*ALL_TIME), run_cli("usage", *ALL_TIME)
    assert [item["host"] for item in report["unreadable"]] == ["opencode"]
    assert (report["unused"], report["disable_command"]) == (None, None)
    assert "counts may be too low" in result.stderr
    assert not re.search("Never loaded|skillkit disable", result.stdout)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("read", "C:\\skills\\pdf\\SKILL.md", ["pdf"]),
        ("read", "skills/pdf/reference.md", []),
        ("search", "skills/pdf/SKILL.md", []),
        ("unknown", "pwd && sed -n '1,90p' 'a/pdf/SKILL.md'; cat lint/SKILL.md", ["pdf", "lint"]),
        ("unknown", "cat > skills/pdf/SKILL.md", []),
        ("unknown", "git add skills/pdf/SKILL.md", []),
    ],
)
def test_codex_shell_read_of_skill_file_is_a_load(kind, text, expected):
    commands = [{"type": kind, "path": text, "cmd": text}]
    item = {"type": "CommandExecution", "status": "completed", "parsed_cmd": commands}
    payload = {"type": "item_completed", "item": item}
    events = codex.parse_record({"type": "event_msg", "payload": payload})
    assert [event.name for event in events] == expected


def test_codex_legacy_rollout_counts_successful_calls_and_reads():
    def make_mcp_call(name, is_error):
        invocation = {"server": "skillkit", "tool": "load_skill", "arguments": {"name": name}}
        result = {"Ok": {"isError": is_error}}
        return {"type": "mcp_tool_call_end", "invocation": invocation, "result": result}

    def make_shell_call(call_id, **arguments):
        return {"type": "function_call", "call_id": call_id, "arguments": json.dumps(arguments)}

    failure = "Chunk ID: 1\nWall time: 0 seconds\nProcess exited with code 1\n"
    code = 'await tools.exec_command({cmd: "pwd\\ncat a/deploy/SKILL.md"})'
    payloads = [
        {"type": "user_message", "message": PDF_PROMPT},
        make_mcp_call("pdf", False),
        make_mcp_call("translate", True),
        make_shell_call("c1", cmd='sed -n 1,90p "a/lint/SKILL.md"'),
        make_shell_call("c2", command=["bash", "-lc", "cat a/profile-csv/SKILL.md"]),
        make_shell_call("c3", cmd="cat a/absent/SKILL.md b/missing/SKILL.md"),
        {"type": "function_call_output", "call_id": "c3", "output": failure},
        {"type": "custom_tool_call", "name": "exec", "input": code},
        {"type": "user_message", "message": CHANGELOG_PROMPT},
    ]
    kinds = {"user_message": "event_msg", "mcp_tool_call_end": "event_msg"}
    records = [{"type": kinds.get(p["type"], "response_item"), "payload": p} for p in payloads]
    report = run_usage(write_transcript(records))
    assert get_load_counts(report) == {"pdf": 1, "lint": 1, "profile-csv": 1, "deploy": 1}
    assert get_misses(report) == [("changelog", CHANGELOG_PROMPT)]


def test_codex_mention_and_read_of_same_skill_are_one_load():
    path = install_recording("codex")
    lines = path.read_text().splitlines()
    index = next(index for index, line in enumerate(lines) if '"CommandExecution"' in line)
    for name in ("lint", "deploy"):
        content = [{"type": "input_text", "text": f"<skill>\n<name>{name}</name>\n</skill>"}]
        message = {"type": "message", "role": "user", "content": content}
        lines.insert(index, json.dumps({"type": "response_item", "payload": message}))
    path.write_text("\n".join(lines))
    assert get_load_counts(run_usage(path)) == {"pdf": 1, "lint": 1, "deploy": 1}


@pytest.mark.parametrize(
    ("text", "expected"), [('"say \\"hi\\""', 'say "hi"'), ('"a" or "b"', '"a" or "b"')]
)
def test_opencode_quotation_marks_around_whole_prompt_are_removed(text, expected):
    message = {"id": "m1", "time": 1, "role": "user"}
    [prompt] = opencode.parse_record({"part": {"type": "text", "text": text}, "message": message})
    assert prompt.text == expected


def test_claude_code_counts_tool_calls_and_commands_that_load_a_skill():
    call, result = make_call("Skill", {"skill": "tools:pdf"})
    write_transcript(
        [
            {"type": "file-history-snapshot"},
            make_prompt("hello"),
            *(call, call, result),
            make_prompt("Base directory for this skill: /skills/pdf", isMeta=True),
            *make_load("pdf"),
            *make_load("translate", is_error=True),
            *make_call("mcp__skillkit__load_skill", {"name": "pdf", "page": 2}),
            *make_call("mcp__other__load_skill", {"name": "translate"}),
            *make_call("Read", {"file_path": "skills/translate/SKILL.md"}),
            make_prompt("<command-message>d</command-message><command-name>/deploy</command-name>"),
            make_prompt("<command-name>/clear</command-name>"),
            make_prompt("<command-name>/mcp__skillkit__lint</command-name>"),
            make_prompt('<skill_content name="lint">\nLint.\n</skill_content>', isMeta=True),
            make_prompt("Base directory for this skill: /skills/changelog\n\nA/B", isMeta=True),
            *make_call("Skill", {"skill": "from-elsewhere"}),
            *make_call("Skill", {"skill": "kit:plan"}),
            make_prompt("Base directory for this skill: /kit/skills/plan", isMeta=True),
            make_prompt("<command-name>/kit:plan</command-name>"),
            make_prompt("Base directory for this skill: /kit/skills/plan", isMeta=True),
        ]
    )
    skills = [skill for skill in run_usage()["skills"] if skill["load_count"]]
    keys = ("load_count", "native_load_count", "in_library")
    assert {skill["id"]: [skill[key] for key in keys] for skill in skills} == {
        "pdf": [2, 1, True],
        "changelog": [1, 1, True],
        "deploy": [1, 1, True],
        "lint": [1, 0, True],
        "from-elsewhere": [1, 1, False],
        "kit:plan": [2, 2, False],
    }


def test_claude_code_transcript_that_starts_during_a_turn_is_counted():
    write_transcript([*make_call("Bash", {"command": "ls"}), make_reply()])
    report = run_usage()
    assert (report["transcript_counts"], report["unreadable"]) == ({"claude-code": 1}, [])


@pytest.mark.parametrize("old", ['"assistant"', '"user"', '"skill"'])
def test_claude_code_changed_format_is_an_error(old):
    path = write_transcript(
        [make_prompt("hi"), *make_call("Skill", {"skill": "pdf"}), make_reply()]
    )
    text = path.read_text().replace('"OK"', '"Launching skill: pdf"').replace(old, '"other"')
    path.write_text(text)
    result = run_cli("usage")
    assert (result.exit_code, result.stdout) == (2, "")


def test_claude_code_searches_only_typed_text_for_misses():
    statement = format_suggestion_statement(["changelog"], "mcp__skillkit__load_skill")
    context = {"type": "hook_additional_context", "content": [statement]}
    selection = f"<ide_selection>{PDF_PROMPT}</ide_selection>"
    write_transcript(
        [
            make_prompt(PDF_PROMPT, isMeta=True),
            make_prompt(PDF_PROMPT, isCompactSummary=True),
            make_prompt(PDF_PROMPT, promptSource="system"),
            make_prompt(f"<local-command-stdout>{PDF_PROMPT}</local-command-stdout>"),
            make_record("user", [{"type": "tool_result", "content": PDF_PROMPT}]),
            make_prompt([{"type": "text", "text": text} for text in (selection, CHANGELOG_PROMPT)]),
            {"type": "attachment", "attachment": context},
            make_reply(),
        ]
    )
    report = run_usage()
    assert get_misses(report) == [("changelog", CHANGELOG_PROMPT)]
    assert (report["suggestion_count"], report["followed_count"]) == (1, 0)


@pytest.mark.parametrize(
    "unit", [" ", "<ide_selection>", "<command-name>", "cat a/SKILL.m", '"', 'cmd:["', r"cmd:\""]
)
def test_long_repetitive_text_is_parsed_in_linear_time(unit):
    text = unit * 200_000 + "SKILL.md"
    item = {"type": "CommandExecution", "status": "completed"}
    item["parsed_cmd"] = [{"type": "unknown", "cmd": f"cat {text}"}]
    records = [
        make_prompt(text),
        {"type": "event_msg", "payload": {"type": "item_completed", "item": item}},
        {"type": "response_item", "payload": {"arguments": f'cmd:"{text}'}},
    ]
    start_time = time.process_time()
    hosts = [parse_record(json.dumps(record).encode(), "")[0] for record in records]
    assert hosts == ["claude-code", "codex", "codex"]
    assert time.process_time() - start_time < 5  # Quadratic time would take minutes.


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.text(max_size=2), values),
    max_leaves=3,
)


def load_sample_records(host):
    if host == "claude-code":
        return [make_prompt(PDF_PROMPT), *make_load("pdf"), make_reply()]
    if host == "opencode":
        path = str(install_recording(host, Path("sample.db").absolute()))
        [(session_id, _, _)] = opencode.list_sessions(path, 0)
        return [json.loads(data) for _, data in opencode.read_records(path, session_id, None)]
    return list(map(json.loads, get_recording_path(host).read_text().splitlines()))


def list_slots(value):
    """Return each container in `value` with each of its keys."""
    if not isinstance(value, dict | list):
        return []
    keys = list(value) if isinstance(value, dict) else range(len(value))
    return [slot for key in keys for slot in [(value, key), *list_slots(value[key])]]


@pytest.mark.parametrize("host", ["claude-code", *INSTALLED_PATHS])
def test_no_value_in_any_field_raises_an_exception(host, project):
    serialized_records = json.dumps(load_sample_records(host))
    options = SummaryOptions(project, lambda name: None, lambda prompt, directory: ["pdf"])

    @settings(max_examples=30)
    @given(st.lists(st.tuples(st.integers(0, 10_000), JSON_VALUES), max_size=30))
    def summarize_mutated_records(mutations):
        records = json.loads(serialized_records)
        slots = list_slots(records)
        for index, value in mutations:
            container, key = slots[index % len(slots)]
            container[key] = value
        path = write_transcript(records)
        summary = summarize_transcript(Transcript(str(path), "", ""), options)
        assert summary.skipped_count < len(records)

    summarize_mutated_records()
