"""Substitute the placeholders in a skill's body: its directories and the user's arguments."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from skillkit.errors import InputError
from skillkit.skill.document import Document
from skillkit.skill.model import Skill

MAX_ARGUMENTS_LENGTH = 100_000
MAX_SUBSTITUTED_LENGTH = 16_000_000

_SKILL_DIRECTORY = re.compile(
    r"(?:\$\{(?:CLAUDE_)?SKILL_DIR(?::-[^{}\n]{0,200})?\}|\{baseDir\})(?=/(\w[\w./-]{0,200})|)"
)
_PLUGIN_DIRECTORY = re.compile(r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}|\$CLAUDE_PLUGIN_ROOT\b")
_NOT_A_PRICE = r"\b(?![.,\u2013-]\d|/[a-z]{2,5}\b(?![./])| per )"
_FIRST_ARGUMENT = re.compile(rf"\$0{_NOT_A_PRICE}", re.ASCII)
_ARGUMENT = re.compile(rf"(\\?)\$(ARGUMENTS\[\d+\]|\d+{_NOT_A_PRICE}|[A-Za-z_]\w*)", re.ASCII)
_QUOTED_TEXT = re.compile(r"'[^']*+'|" r'"[^"]*+"')
_SHELL_ARGUMENT = re.compile(rf"""(?:[^\s'"]++|{_QUOTED_TEXT.pattern})++""")


def substitute_directories(body: str, skill: Skill, *, local: bool) -> str:
    """Return `body` with the directories of `skill` and of its plugin filled in.

    They are absolute if `local`, and otherwise relative to the skill's directory.
    """
    # Few bodies have a placeholder, and a substring test is much faster than the patterns.
    if "PLUGIN_ROOT" in body and (plugin_root := skill.plugin_root):
        plugin_path = _format_plugin_root(plugin_root, skill, local)
        body = _substitute_bounded(_PLUGIN_DIRECTORY, lambda match: plugin_path, body)
    if "SKILL_DIR" in body or "{baseDir}" in body:
        plugin_root = skill.plugin_root

        def get_directory(match: re.Match[str]) -> str:
            # A plugin's skill may use this placeholder for a file that the plugin shares.
            name = match[1]
            if name and plugin_root and _is_only_in_plugin(name, skill, plugin_root):
                return _format_plugin_root(plugin_root, skill, local)
            return str(skill.folder) if local else "."

        body = _substitute_bounded(_SKILL_DIRECTORY, get_directory, body)
    return body


def _is_only_in_plugin(name: str, skill: Skill, plugin_root: Path) -> bool:
    return not os.path.exists(skill.folder / name) and os.path.exists(plugin_root / name)


def _format_plugin_root(plugin_root: Path, skill: Skill, local: bool) -> str:
    return str(plugin_root) if local else os.path.relpath(plugin_root, skill.real_directory)


def substitute_arguments(body: str, arguments: str, document: Document) -> str:
    """Return `body` with `arguments` in its placeholders, and at its end if any is left unused.

    Raises `InputError` past `MAX_ARGUMENTS_LENGTH` or `MAX_SUBSTITUTED_LENGTH`.
    """
    if len(arguments) > MAX_ARGUMENTS_LENGTH:
        raise InputError(
            f"`arguments=` has {len(arguments):,} characters; "
            f"the limit is {MAX_ARGUMENTS_LENGTH:,}",
            "Put the text in a file, and pass the file's path.",
        )
    argument_values = _split_arguments(arguments)
    indexes = {name: index for index, name in enumerate(document.argument_names)}
    if _uses_positional_arguments(body, document):
        indexes |= {str(index): index for index in range(len(argument_values))}
    indexes |= {f"ARGUMENTS[{index}]": index for index in range(len(argument_values))}
    used_keys = set()

    def get_replacement(match: re.Match[str]) -> str:
        backslash, key = match.groups()
        if key != "ARGUMENTS" and key not in indexes:
            return match[0]
        if backslash:
            return match[0][1:]
        used_keys.add(key)
        if key == "ARGUMENTS":
            return arguments
        return argument_values[indexes[key]] if indexes[key] < len(argument_values) else ""

    text = _substitute_bounded(_ARGUMENT, get_replacement, body)
    if "ARGUMENTS" in used_keys or {indexes[key] for key in used_keys} >= set(
        range(len(argument_values))
    ):
        return text
    return f"{text}\n\nARGUMENTS: {arguments}"


def _substitute_bounded(
    pattern: re.Pattern[str], get_replacement: Callable[[re.Match[str]], str], text: str
) -> str:
    """Like `pattern.sub`, but many placeholders cannot multiply a long value without bound."""
    total_length = 0

    def get_counted_replacement(match: re.Match[str]) -> str:
        nonlocal total_length
        replacement = get_replacement(match)
        total_length += len(replacement)
        if total_length > MAX_SUBSTITUTED_LENGTH:
            raise InputError(
                f"the skill's placeholders expand past {MAX_SUBSTITUTED_LENGTH:,} characters",
                "Use fewer placeholders or shorter arguments.",
            )
        return replacement

    return pattern.sub(get_counted_replacement, text)


def _split_arguments(arguments: str) -> list[str]:
    """Split as a shell does, except that a backslash may be part of a Windows path."""
    # `shlex` takes quadratic time in the length of an argument.
    argument_values = _SHELL_ARGUMENT.findall(arguments)
    if _SHELL_ARGUMENT.sub("", arguments).strip():  # An apostrophe in prose is an unclosed quote.
        return arguments.split()
    return [
        _QUOTED_TEXT.sub(lambda match: match[0][1:-1], argument) for argument in argument_values
    ]


def _uses_positional_arguments(body: str, document: Document) -> bool:
    """Return whether `$1` is an argument. In most real skills it is awk, SQL or a price."""
    if "$ARGUMENTS" in body or document.fields.keys() & {"arguments", "argument-hint"}:
        return True
    text_outside_code = body.split("`")[::2]
    return any(map(_FIRST_ARGUMENT.search, text_outside_code))
