"""Add skillkit's prompt hook to a host's hook file, or remove it, leaving other hooks unchanged."""

import json
import os
import shlex
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any
from zlib import crc32

from skillkit.connect.config_file import ConfigDocument, Table
from skillkit.connect.launch import LaunchCommand, decode_argument
from skillkit.errors import InputError
from skillkit.filesystem import decode_text
from skillkit.hosts import HookRegistration, Host

TIMEOUT_SECONDS = 5
# Exit status 2 blocks the prompt, as a missing program does in Gemini CLI. Unlike `|| true`, this
# suffix is valid in PowerShell too.
_COMMAND_SUFFIX = "; exit 0"
_PLUGIN_TEMPLATE = Path(__file__).with_name("opencode_plugin.js")


def add_hook(launch: LaunchCommand, hook: HookRegistration, path: Path, data: bytes) -> bytes:
    """Return `data`, the content of the hook file `path`, with a hook that runs `launch`.

    Raises `InputError` if the file is invalid or cannot be edited safely.
    """
    if hook.is_plugin:
        return _update_plugin(path, data, _render_plugin(launch))
    document = ConfigDocument.parse(path, data)
    groups_by_event = deepcopy(document.get_table("hooks"))
    handler: Table = {"type": "command", "command": _format_shell_command(launch)}
    if os.name == "nt" and hook.shell_key and not launch.is_portable:
        handler[hook.shell_key] = "powershell"
    for event, group in _list_events(hook):
        groups = groups_by_event.setdefault(event, [])
        if not isinstance(groups, list):
            raise InputError(f"{path}: `hooks.{event}` must be a list", "Correct it.")
        # Codex records trust by position, so update in place or append.
        if existing := next(_find_handlers(groups, launch.host), None):
            existing[1].update(handler)
        else:
            timeout = TIMEOUT_SECONDS * hook.timeout_units_per_second
            groups.append(group | {"hooks": [handler | {"timeout": timeout}]})
    return document.replace_values(document.values | {"hooks": groups_by_event}).data


def remove_hook(host: Host, hook: HookRegistration, path: Path, data: bytes) -> bytes:
    """Return `data` without skillkit's hook; b"" means that nothing else is left in the file.

    Raises `InputError` if the file has that hook but cannot be edited safely.
    """
    if hook.is_plugin:
        return _update_plugin(path, data, "")
    if _get_signature(host).encode() not in data:
        return data
    document = ConfigDocument.parse(path, data)
    for event, _ in _list_events(hook):
        while (values := _remove_first_handler(document, event, host)) is not None:
            document = document.replace_values(values)
    return b"" if document.text.strip() == "{}" else document.data


def _list_events(hook: HookRegistration) -> list[tuple[str, Table]]:
    """Return each event to register for, with the other keys of its handler group."""
    compaction = [("SessionStart", {"matcher": "compact|clear"})] if hook.signals_compaction else []
    return [(hook.prompt_event, {}), *compaction]


def _get_signature(host: Host) -> str:
    return f"skillkit hook {host.name}"


def _find_handlers(groups: Any, host: Host) -> Iterator[tuple[Table, Table]]:
    """Yield each handler in `groups` that `connect` wrote, after the group that contains it."""
    for group in groups if isinstance(groups, list) else []:
        handlers = group.get("hooks") if isinstance(group, dict) else None
        for handler in handlers if isinstance(handlers, list) else []:
            command = str(handler.get("command")) if isinstance(handler, dict) else ""
            if _get_signature(host) in command and command.endswith(_COMMAND_SUFFIX):
                yield group, handler


def _remove_first_handler(document: ConfigDocument, event: str, host: Host) -> Table | None:
    """Return `document.values` without one handler and any emptied container, or None."""
    groups_by_event = deepcopy(document.get_table("hooks"))
    if not (match := next(_find_handlers(groups_by_event.get(event), host), None)):
        return None
    group, handler = match
    group["hooks"].remove(handler)
    if not group["hooks"]:
        groups_by_event[event].remove(group)
    if not groups_by_event[event]:
        del groups_by_event[event]
    values = document.values | {"hooks": groups_by_event}
    if not groups_by_event:
        del values["hooks"]
    return values


def _format_shell_command(launch: LaunchCommand) -> str:
    variables = sorted(launch.environment.items())
    if os.name == "nt" and not launch.is_portable:
        arguments = [f"$env:{name}={_quote_powershell(value)};" for name, value in variables]
        arguments += ["&", *(_quote_powershell(argument) for argument in launch.hook_command)]
    else:
        arguments = [f"{name}={shlex.quote(value)}" for name, value in variables]
        arguments += map(shlex.quote, launch.hook_command)
    return decode_argument(" ".join(arguments)) + _COMMAND_SUFFIX


def _quote_powershell(argument: str) -> str:
    if argument.replace("-", "").isalpha():
        return argument
    # PowerShell treats typographic single quotes as quotes too.
    return "'" + "".join(char * 2 if char in "'‘’‚‛" else char for char in argument) + "'"


def _render_plugin(launch: LaunchCommand) -> str:
    variables = sorted(launch.environment.items())
    constants = {
        "COMMAND": list(map(decode_argument, launch.hook_command)),
        "ENVIRONMENT": {name: decode_argument(value) for name, value in variables},
        "TIMEOUT_MILLISECONDS": TIMEOUT_SECONDS * 1_000,
    }
    declarations = (f"const {name} = {json.dumps(value)}\n" for name, value in constants.items())
    body = f"{_PLUGIN_TEMPLATE.read_text(encoding='utf-8')}\n{''.join(declarations)}"
    return _format_plugin_header(body) + "\n" + body


def _format_plugin_header(body: str) -> str:
    # The checksum distinguishes the plugin of any skillkit version from one that a user edited.
    return f"// Generated by `skillkit connect opencode`. Checksum: {crc32(body.encode()):08x}"


def _update_plugin(path: Path, data: bytes, new_text: str) -> bytes:
    old_text = decode_text(data, path)
    header, _, body = old_text.partition("\n")
    if old_text and header != _format_plugin_header(body):
        hint = "Move it elsewhere or delete it, and run the command again."
        raise InputError(f"{path} was edited, or skillkit did not write it", hint)
    return data if old_text == new_text else new_text.encode()
