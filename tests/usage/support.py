"""Builders for Claude Code's records, in the shapes that public samples show."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

from tests.support import write_files


def make_record(kind, content, *, age_days=0, **fields):
    time = datetime.now(UTC) - timedelta(days=age_days)
    return {
        "type": kind,
        "uuid": str(uuid4()),
        "sessionId": "s1",
        "cwd": os.getcwd(),
        "timestamp": time.isoformat(),
        "message": {"role": kind, "content": content},
        **fields,
    }


def make_prompt(text, **fields):
    return make_record("user", text, **fields)


def make_reply(**fields):
    return make_record("assistant", [{"type": "text", "text": "Done."}], **fields)


def make_call(tool_name, arguments, *, is_error=False, **fields):
    """Return the records of one tool call and its result."""
    id = f"toolu_{uuid4().hex}"
    call = {"type": "tool_use", "id": id, "name": tool_name, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": id, "content": "OK", "is_error": is_error}
    return [make_record("assistant", [call], **fields), make_record("user", [result], **fields)]


def make_load(name, **fields):
    return make_call("mcp__skillkit__load_skill", {"name": name}, **fields)


def write_transcript(records, name="s1.jsonl"):
    """Write `records` where Claude Code keeps transcripts, and return the path."""
    path = Path.home() / ".claude/projects/-project" / name
    write_files(path.parent, {path.name: "".join(json.dumps(item) + "\n" for item in records)})
    return path
