"""`skillkit.lock`, which records the origin of each installed skill. Its content is untrusted."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from skillkit.config import MAX_STATE_BYTES, read_state
from skillkit.errors import InputError
from skillkit.filesystem import parse_toml, read_text, write_atomic
from skillkit.links import check_links
from skillkit.schema import convert

LOCK_VERSION = 2

_NAME = r"\w(?:[\w.-]{0,98}[\w-])?"
NAME_PATTERN = re.compile(_NAME)
# A directory of the store. Skills that share a name are in `@group` directories.
_KEY_PATTERN = re.compile(rf"(?:@{_NAME}/)?{_NAME}")
# One or more path components, none of which is empty, hidden or `..`.
_SKILL_PATH_PATTERN = re.compile(r"(?:[^/\\.\0-\x1f][^/\\\0-\x1f]*+(?:/(?=.)|\Z))++")
_TABLE_HEADER_PATTERN = re.compile(r"""\s*+\[++[\w\s"'@/.-]++\]++\s*+(?:#|$)""")
_SKILL_HEADER_PATTERN = re.compile(
    r"""\s*+\[++\s*+skills\s*+\.\s*+(?:"([^"]*+)"|'([^']*+)'|([\w-]++))"""
)
_VERSION_PATTERN = re.compile(r"""(?m)^([ \t]*+["']?version["']?[ \t]*+=[ \t]*+)["']?\d["']?""")
_NEW_LOCK_TEXT = "# Written by skillkit. `skillkit install` restores it.\nversion = 1\n"
_REPAIR_HINT = "Correct the file, or restore it from version control."


class LockEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The origin and content of one directory of the store: a skill, or a plugin with skills."""

    source: Annotated[str, Meta(min_length=1)]
    ref: str = ""  # What `update` follows; empty for the default branch.
    path: str = ""  # The directory in the source.
    commit: Annotated[str, Meta(pattern=r"\A(|[0-9a-f]{40}|[0-9a-f]{64})\Z")] = ""
    digest: Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
    # Separate from the digest, which must also match on systems without file modes.
    executable: list[str] = []
    # The fields below need format version 2.
    name: str = ""  # Replaces the name of a renamed skill.
    skills: dict[str, str] = {}  # A plugin's installed skills: the name for each relative path.
    submodules: bool = False  # Whether the digest covers files of submodules.
    package_version: str = ""

    @property
    def origin(self) -> str:
        """The source and its revision, for messages."""
        ref = f"#{self.ref}" if self.ref and not self.commit.startswith(self.ref) else ""
        revision = self.commit[:7] or self.package_version
        return self.source + ref + (f" at {revision}" if revision else "")

    def to_json(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields

    def get_skill_names(self, key: str) -> dict[str, str]:
        """Return the name of each skill by its path below `key`, which is "" outside a plugin."""
        return self.skills or {"": key.rpartition("/")[2]}


class _Lock(Struct):
    skills: dict[str, LockEntry] = {}


def read_lock(path: Path) -> dict[str, LockEntry]:
    """Return the entries of the lock at `path` by key, or {} if there is no such file.

    Format versions 1 and 2 are read. Raises `InputError` if the file is malformed.
    """
    check_links(path)
    data = read_state(path, LOCK_VERSION)
    try:
        entries = convert(data, _Lock, path).skills
    except InputError as error:
        raise InputError(error.message, f"{error.hint} {_REPAIR_HINT}") from None
    for key, entry in entries.items():
        if not _KEY_PATTERN.fullmatch(key):
            message = f"{path}: {key[:200]!r} cannot be a skill's directory in the store"
            raise InputError(message, _REPAIR_HINT)
        if not all(map(_SKILL_PATH_PATTERN.fullmatch, entry.skills)):
            message = f"{path}: the `skills` of {key} has a path that is not inside the plugin"
            raise InputError(message, _REPAIR_HINT)
    return entries


def write_lock(path: Path, changes: Mapping[str, LockEntry | None]) -> None:
    """Set the entries in `changes`, removing those that are None, and sort the tables.

    Comments and unknown keys stay with their skill. A version 1 lock is migrated only when an
    entry needs version 2, so that earlier releases can read it for as long as possible. Raises
    `InputError` if the file is malformed or has a skill that is not a table of its own.
    """
    # The file is edited as one block of text for each skill. As one tomlkit document, it would
    # take seconds for a thousand tables, and sorting would separate a table from its comment.
    old_text = read_text(path, MAX_STATE_BYTES) if path.exists() else _NEW_LOCK_TEXT
    expected_tables = parse_toml(old_text, path).get("skills", {})
    preamble, blocks = _split_blocks(old_text)
    for key, entry in changes.items():
        old_table = expected_tables.pop(key, {})
        if entry is None:
            blocks.pop(key, None)
            continue
        unknown_names = old_table.keys() - LockEntry.__struct_fields__
        expected_tables[key] = {name: old_table[name] for name in unknown_names} | entry.to_json()
        if key not in blocks:
            blocks[key] = _format_table(f"skills.{_format_value(key)}", entry.to_json())
        elif expected_tables[key] != old_table:
            blocks[key] = _edit_block(blocks[key], key, entry)
    if any(entry and _needs_version_2(entry) for entry in changes.values()):
        preamble, count = _VERSION_PATTERN.subn(rf"\g<1>{LOCK_VERSION}", preamble, 1)
        preamble = preamble if count else f"version = {LOCK_VERSION}\n{preamble}"
    parts = [preamble, *(blocks[key] for key in sorted(blocks))]
    text = "\n\n".join(part.strip("\n") for part in parts).lstrip("\n") + "\n"
    if parse_toml(text, path).get("skills", {}) != expected_tables:
        hint = "Give each skill one [skills.NAME] table of its own."
        raise InputError(f"{path} has a layout that skillkit cannot edit", hint)
    if text != old_text:
        write_atomic(path, text.encode())


def _needs_version_2(entry: LockEntry) -> bool:
    is_download_or_package = not entry.commit and re.match(r"[a-z]{2,}:", entry.source)
    return bool(entry.name or entry.skills or entry.submodules or is_download_or_package)


def _split_blocks(text: str) -> tuple[str, dict[str, str]]:
    """Return the text that belongs to no skill, and each skill's lines with the comments above."""
    preamble: list[str] = []
    blocks: dict[str, list[str]] = {}
    block = preamble
    for line in text.split("\n"):
        if _TABLE_HEADER_PATTERN.match(line):
            comment_index = len(block)
            while comment_index and block[comment_index - 1].lstrip().startswith("#"):
                comment_index -= 1
            comments, block[comment_index:] = block[comment_index:], []
            header = _SKILL_HEADER_PATTERN.match(line)
            block = blocks.setdefault("".join(header.groups("")), []) if header else preamble
            block += comments
        block.append(line)
    return "\n".join(preamble), {key: "\n".join(lines) for key, lines in blocks.items()}


def _edit_block(block: str, key: str, entry: LockEntry) -> str:
    import tomlkit

    document: Any = tomlkit.parse(block.rstrip("\n") + "\n")
    table, fields = document["skills"][key], entry.to_json()
    for name in LockEntry.__struct_fields__:
        if name not in fields:
            table.pop(name, None)
        elif table.get(name) != fields[name]:
            table[name] = fields[name]
    return tomlkit.dumps(document)


def _format_table(header: str, fields: Mapping[str, Any]) -> str:
    lines = [f"[{header}]"]
    lines += [f"{name} = {_format_value(v)}" for name, v in fields.items() if name != "skills"]
    if skills := fields.get("skills"):
        lines += ["", f"[{header}.skills]"]
        lines += [f"{_format_value(path)} = {_format_value(name)}" for path, name in skills.items()]
    return "\n".join(lines)


def _format_value(value: object) -> str:
    # For strings, lists and booleans, JSON is valid TOML, except that DEL must be escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
