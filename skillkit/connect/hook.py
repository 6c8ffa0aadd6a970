"""Answer a host's prompt hook with a statement that names the skills that fit the prompt.

This runs before every prompt, so it imports the search only when it has a prompt to search for.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from skillkit.cache import get_cache_directory
from skillkit.config import resolve_project_path
from skillkit.errors import InputError
from skillkit.filesystem import MIB, decode_text, parse_json
from skillkit.hosts import HOSTS, Host

MAX_INPUT_BYTES = 16 * MIB
# A slash command or a loaded skill has already selected its instructions, and the tags open
# messages that a host writes itself.
_NOT_A_REQUEST = re.compile(
    r"\s*+(?:/[\w:.-]++(?!\S)|<(?:skill_content|command-|local-command-|bash-|system-reminder"
    r"|task-notification|teammate-message|subagent_notification|state_snapshot))"
)


def is_user_request(prompt: str) -> bool:
    """Return whether `prompt` is a request that a person typed, for which a skill may be named."""
    return bool(prompt.strip()) and not _NOT_A_REQUEST.match(prompt)


def answer_hook(
    host: Host, payload: bytes, roots: Sequence[Path] = (), workspace: Path | None = None
) -> str:
    """Return the JSON to print for the hook input `payload`, or "" if there is nothing to add.

    `roots` and `workspace` are those of the server. Raises `InputError` if `host` has no hook or
    `payload` is malformed.
    """
    if not (hook := host.hook):
        names = ", ".join(name for name, host in HOSTS.items() if host.hook)
        raise InputError(f"{host.title} has no prompt hook", f"The hosts that do are {names}.")
    fields = _parse_payload(payload)
    event, session_id = fields.get("hook_event_name", hook.prompt_event), fields.get("session_id")
    conversation_key = ascii([host.name, session_id])
    # Codex gives a subagent its parent's session id, so its compaction must not reset that state.
    if fields.get("agent_id"):
        return ""
    if event == "SessionStart" and fields.get("source") in ("compact", "clear"):
        _reset_conversation(conversation_key)
    prompt = fields.get("prompt", "")
    if event != hook.prompt_event or not is_user_request(prompt):
        return ""

    from skillkit.connect.suggest import find_suggestions
    from skillkit.disclosure.suggestions import format_suggestion_statement

    workspace = workspace or Path(
        os.environ.get(hook.workspace_variable) or fields.get("cwd") or os.getcwd()
    )
    resolved_roots = [resolve_project_path(root, workspace) for root in roots]
    skill_ids = find_suggestions(prompt, resolved_roots or None, workspace=workspace)
    if session_id:
        skill_ids = [id for id in skill_ids if _record_first_mention(conversation_key, id)]
    if not skill_ids:
        return ""
    statement = format_suggestion_statement(skill_ids, hook.load_tool_name)
    return json.dumps(
        {"hookSpecificOutput": {"hookEventName": event, "additionalContext": statement}}
    )


def _parse_payload(payload: bytes) -> dict[str, str]:
    """Return the fields of `payload` that are strings."""
    source = "the hook's input"
    if len(payload) > MAX_INPUT_BYTES:
        raise InputError(f"{source} exceeds the limit of {MAX_INPUT_BYTES:,} bytes")
    data = parse_json(decode_text(payload, source), source)
    if not isinstance(data, dict):
        raise InputError(f"{source} must be a JSON object")
    return {key: value for key, value in data.items() if isinstance(value, str)}


def _record_first_mention(conversation_key: str, skill_id: str) -> bool:
    """Record that `skill_id` was named in the conversation. Return False if it was before."""
    name = sha256(ascii(skill_id).encode()).hexdigest()[:24]
    # Exclusive creation also decides between a user's hook and a project's, which run in parallel.
    try:
        (get_cache_directory("conversations", conversation_key) / name).touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def _reset_conversation(conversation_key: str) -> None:
    with suppress(OSError):
        for path in get_cache_directory("conversations", conversation_key).iterdir():
            path.unlink(missing_ok=True)
