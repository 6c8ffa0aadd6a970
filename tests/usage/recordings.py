"""Transcripts recorded from the real hosts, and the usage that they must show.

`tests/hosts/test_real_hosts.py` holds the conversation. With SKILLKIT_RECORD_TRANSCRIPTS set, it
also replaces the recordings.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.connect.support import write_sample_skills
from tests.support import run_cli, write_files, write_skill

RECORDINGS_DIRECTORY = Path(__file__).with_name("transcripts")
RECORDED_BASE = "/home/user"  # Replaces the directory that contains the project and the home.
MAX_STRING_LENGTH = 400
PDF_PROMPT = "merge these two pdf files into one"
CHANGELOG_PROMPT = "write the release notes from the git history"
# Relative to the home directory.
INSTALLED_PATHS = {
    "codex": ".codex/sessions/2027/01/07/rollout-recorded.jsonl",
    "gemini-cli": ".gemini/tmp/project/chats/session-recorded.jsonl",
    "opencode": ".local/share/opencode/opencode.db",
}


def write_recorded_skills():
    write_sample_skills()
    write_skill(".agents/skills/lint", "Checks source code for style violations.")


def run_usage(*arguments):
    """Return the JSON of `skillkit usage`, which must succeed."""
    result = run_cli("usage", "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def get_load_counts(report):
    return {skill["id"]: skill["load_count"] for skill in report["skills"] if skill["load_count"]}


def get_misses(report):
    return [(miss["id"], miss["prompt"]) for miss in report["missed"]]


def assert_recorded_usage(report, host):
    assert report["transcript_counts"] == {host: 1}
    assert (report["unreadable"], report["skipped_record_count"]) == ([], 0)
    assert get_load_counts(report) == {"pdf": 1, "lint": 1}
    assert [skill["id"] for skill in report["skills"] if skill["native_load_count"]] == ["lint"]
    assert [miss["count"] for miss in report["missed"]] == [1]
    assert get_misses(report) == [("changelog", CHANGELOG_PROMPT)]
    assert (report["suggestion_count"], report["followed_count"]) == (2, 1)


def save_recording(host):
    """Store the transcript of `host`, without this machine's paths or the host's long prompts."""
    if host == "opencode":
        with closing(sqlite3.connect(Path.home() / INSTALLED_PATHS[host])) as database:
            tables = ("session", "message", "part")
            lines = [line for table in tables for line in database.iterdump(filter=table)]
    else:
        pattern = "rollout-*.jsonl" if host == "codex" else "session-*.jsonl"
        [path] = Path.home().rglob(pattern)
        records = map(json.loads, path.read_bytes().splitlines())
        lines = [json.dumps(shorten_strings(record), separators=(",", ":")) for record in records]
    text = "\n".join(lines).replace(str(Path.cwd().parent), RECORDED_BASE) + "\n"
    write_files(RECORDINGS_DIRECTORY, {get_recording_path(host).name: text})


def shorten_strings(value):
    if isinstance(value, dict):
        return {key: shorten_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(shorten_strings, value))
    is_long = isinstance(value, str) and len(value) > MAX_STRING_LENGTH
    return value[:20] + "..." if is_long else value


def get_recording_path(host):
    return RECORDINGS_DIRECTORY / f"{host}.{'sql' if host == 'opencode' else 'jsonl'}"


def install_recording(host, path=None):
    """Write the recording of `host` where the host keeps it for this project, or at `path`."""
    path = Path(path or Path.home() / INSTALLED_PATHS[host])
    path.parent.mkdir(parents=True, exist_ok=True)
    text = get_recording_path(host).read_text().replace(f"{RECORDED_BASE}/project", str(Path.cwd()))
    if host == "opencode":
        with closing(sqlite3.connect(path)) as database:
            database.executescript(f"PRAGMA journal_mode = WAL; {text}")
    else:
        path.write_text(text)
    if host == "gemini-cli":
        projects = json.dumps({"projects": {str(Path.cwd()): "project"}})
        write_files(Path.home(), {".gemini/projects.json": projects})
    return path
