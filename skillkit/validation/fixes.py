"""Edits to a skill file's frontmatter. Each is verified by parsing the result before it is used."""

import json
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from skillkit.config import get_state_directory
from skillkit.errors import InputError
from skillkit.filesystem import read_bytes, write_atomic
from skillkit.skill.document import MAX_SKILL_BYTES, Document, parse_document
from skillkit.skill.frontmatter import LoadError, ParseIssue
from skillkit.skill.portability import PortabilityProblem, find_portability_problems
from skillkit.validation.frontmatter import check_spec, is_installer_flag
from skillkit.validation.rules import SkillSource

FIXABLE_CODES = frozenset(
    [
        *("byte-order-mark", "frontmatter-late", "key-case", "name-missing"),
        *("yaml-invalid", "yaml-misread", "yaml-typed"),
        *("allowed-tools-invalid", "compatibility-invalid", "license-invalid", "metadata-invalid"),
    ]
)
MAX_EDITS_PER_PASS = 64  # Each edit costs a parse.

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_TEXT_FIELDS = ("name", "description", "license", "compatibility", "argument-hint", "when_to_use")
_OPTIONAL_FIELDS = ("license", "compatibility", "metadata", "allowed-tools")
# `allowed-tools` is split on spaces, so an item may contain them only inside its parentheses.
_TOOL_PATTERN = re.compile(r"[^\s(),]+(?:\(.*\))?")


class _Edit(NamedTuple):
    code: str
    line: int  # Of the finding.
    replacements: dict[int, bytes]  # By line index, so that no edit shifts another's lines.
    changed_fields: Mapping[str, str | None] = {}  # None removes the field.


@dataclass(frozen=True)
class FileChange:
    """The content of `path` before and after an edit that has not been written yet."""

    path: Path
    old_content: bytes
    new_content: bytes
    fixed_findings: frozenset[tuple[str, int]] = frozenset()  # The code and line of each.


def compute_fix(
    path: Path, content: bytes, codes: Collection[str], source: SkillSource | None = None
) -> FileChange:
    """Return the change to `content`, from `path`, that fixes what it can of the rules `codes`.

    `source` is the parsed `content`, if the caller has it.
    """
    new_content, fixed_findings = content, set[tuple[str, int]]()
    with suppress(LoadError):
        source = source or SkillSource(path, parse_document(content, path.parent.name))
        # One edit can reveal another finding, and a second run must have nothing left to do.
        while result := _run_fix_pass(source, new_content, codes, fixed_findings):
            source, new_content = result
    return FileChange(path, content, new_content, frozenset(fixed_findings))


def compute_description_change(path: Path, description: str) -> FileChange:
    """Return the change that replaces the description in the skill file at `path`.

    Raises `InputError` if the file is unreadable, or if the edit would change anything else.
    """
    content = read_bytes(path, MAX_SKILL_BYTES)
    lines = content.splitlines(keepends=True)
    document = parse_document(content, path.parent.name)
    replacements = _replace_value(document, lines, "description", description)
    new_content = b"".join(replacements.get(index, line) for index, line in enumerate(lines))
    expected = _get_served_values(document, {"description": description})
    with suppress(LoadError):
        if _get_served_values(parse_document(new_content, path.parent.name)) == expected:
            return FileChange(path, content, new_content)
    message = f"the description in {path} cannot be replaced without losing other text"
    raise InputError(message, "Move any comment out of the description's lines.")


def write_changes(changes: Collection[FileChange]) -> Path | None:
    """Write `changes`. Return the directory with a copy of each original, or None without changes.

    Raises `InputError` if a file no longer has its `old_content`, and `SkillkitError` if a write
    fails.
    """
    if not changes:
        return None
    parent = get_state_directory("data") / "backups"
    parent.mkdir(parents=True, exist_ok=True)
    backup_directory = Path(mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    # Several paths can be links to one file.
    changes_by_path = {Path(os.path.realpath(change.path)): change for change in changes}
    common_directory = os.path.commonpath([path.parent.parent for path in changes_by_path])
    for path, change in changes_by_path.items():
        if read_bytes(path, MAX_SKILL_BYTES) != change.old_content:
            raise InputError(
                f"{change.path} was modified during this run", "Run the command again."
            )
        write_atomic(backup_directory / path.relative_to(common_directory), change.old_content)
        write_atomic(path, change.new_content)
    return backup_directory


def _run_fix_pass(
    source: SkillSource,
    content: bytes,
    codes: Collection[str],
    fixed_findings: set[tuple[str, int]],
) -> tuple[SkillSource, bytes] | None:
    """Return the edited source and content, or None without an edit. Extend `fixed_findings`."""
    lines = content.splitlines(keepends=True)
    edits = [edit for edit in _propose_edits(source, lines, codes) if edit.code in codes]
    applied: dict[int, bytes] = {}
    for edit in edits if len(edits) <= MAX_EDITS_PER_PASS else ():
        if edit.replacements.items() <= applied.items():  # Two findings can share one edit.
            fixed_findings.add((edit.code, edit.line))
        elif applied.keys().isdisjoint(edit.replacements):
            new_lines = [edit.replacements.get(index, line) for index, line in enumerate(lines)]
            if new_source := _verify_edit(source, edit, b"".join(new_lines)):
                lines, source = new_lines, new_source
                applied |= edit.replacements
                fixed_findings.add((edit.code, edit.line))
    return (source, b"".join(lines)) if applied else None


def _verify_edit(source: SkillSource, edit: _Edit, new_content: bytes) -> SkillSource | None:
    """Return the edited source if it changes only what `edit` declares and removes a finding."""
    try:
        new_source = SkillSource(source.path, parse_document(new_content, source.path.parent.name))
    except LoadError:
        return None
    expected = _get_served_values(source.document, edit.changed_fields)
    if _get_served_values(new_source.document) != expected:
        return None
    is_fixed = _count_findings(new_source, edit.code) < _count_findings(source, edit.code)
    return new_source if is_fixed else None


def _get_served_values(document: Document, changed_fields: Mapping[str, str | None] = {}) -> object:
    fields = {**document.fields, "name": document.name, **changed_fields}
    return document.body, {key: value for key, value in fields.items() if value is not None}


def _count_findings(source: SkillSource, code: str) -> int:
    if code == "yaml-typed":
        return len(_find_typed_scalars(source.document))
    # A value that is invalid YAML may be reported as misread too.
    codes = ("yaml-invalid", "yaml-misread") if code.startswith("yaml") else (code,)
    return sum(finding.code in codes for finding in check_spec(source))


def _propose_edits(
    source: SkillSource, lines: list[bytes], codes: Collection[str]
) -> Iterator[_Edit]:
    document = source.document
    for issue in document.repairs:
        if replacements := _repair_parse_issue(issue, document, lines):
            yield _Edit(issue.code, issue.line, replacements)
    for key in _OPTIONAL_FIELDS:
        if key in document.fields:
            yield from _propose_field_edits(document, lines, key)
    scalars = _find_typed_scalars(document) if "yaml-typed" in codes else []  # This costs a parse.
    for scalar in scalars[: MAX_EDITS_PER_PASS + 1]:
        if scalar.length or len(scalar.keys) > 1:
            text, start = lines[scalar.line - 1].decode(), scalar.column - 1
            end = start + scalar.length
            quoted = f'"{text[start:end]}"' if scalar.length else ' ""'
            new_line = (text[:start] + quoted + text[end:]).encode()
            yield _Edit("yaml-typed", scalar.line, {scalar.line - 1: new_line})


def _find_typed_scalars(document: Document) -> list[PortabilityProblem]:
    problems = find_portability_problems(document, document.text.encode())
    return [
        problem
        for problem in problems
        if problem.kind == "typed" and not is_installer_flag(problem)
    ]


def _propose_field_edits(document: Document, lines: list[bytes], key: str) -> Iterator[_Edit]:
    """Yield the edits that remove an empty optional field, or join a list into one string."""
    value, (first_line, last_line) = document.fields[key], document.spans[key]
    if not (value.strip() if isinstance(value, str) else value):
        replacements = {
            index: b"" for index in range(first_line - 1, last_line) if _is_data(lines[index])
        }
        if comment := lines[first_line - 1].partition(b"#")[2]:
            replacements[first_line - 1] = b"#" + comment
        for code in (f"{key}-invalid", "yaml-typed"):
            yield _Edit(code, first_line, replacements, {key: None})
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        if key == "allowed-tools" and all(map(_TOOL_PATTERN.fullmatch, value)):
            text = " ".join(value)
        elif key == "compatibility" or (key == "license" and len(value) == 1):
            text = ", ".join(value)
        else:
            return
        if replacements := _replace_value(document, lines, key, text):
            yield _Edit(f"{key}-invalid", first_line, replacements, {key: text})


def _repair_parse_issue(
    issue: ParseIssue, document: Document, lines: list[bytes]
) -> dict[int, bytes]:
    index = issue.line - 1
    if issue.code == "byte-order-mark":
        return {0: lines[0].removeprefix(_BYTE_ORDER_MARK)}
    if issue.code == "frontmatter-late":
        blank_lines = list(takewhile(lambda line: not line.strip(), lines))
        return dict.fromkeys(range(len(blank_lines)), b"")
    if issue.code == "key-case":
        key = issue.key.encode()
        return {index: re.sub(re.escape(key), key, lines[index], count=1, flags=re.IGNORECASE)}
    if issue.code == "name-missing" and "name" not in document.fields:
        is_plain = re.fullmatch(r"[a-z][a-z0-9-]*", document.name)
        name = document.name if is_plain else _quote_string(document.name)
        return {index: lines[index] + f"name: {name}".encode() + _get_line_ending(lines[index])}
    if issue.code in ("yaml-invalid", "yaml-misread") and issue.key in _TEXT_FIELDS:
        value = document.fields.get(issue.key)
        if isinstance(value, str) and document.spans[issue.key][0] == issue.line:
            return _replace_value(document, lines, issue.key, value)
    return {}


def _replace_value(document: Document, lines: list[bytes], key: str, text: str) -> dict[int, bytes]:
    """Return the replacements that set `key` to `text`, or {} if they would drop a comment."""
    first_line, last_line = document.spans[key]
    prefix = re.match(rb"[ \t]*[\w-]+[ \t]*:", lines[first_line - 1])
    # Comments are not parsed, so verifying the edit would not detect the loss of one.
    source_text = b"".join(lines[first_line - 1 : last_line])
    if not prefix or source_text.count(b"#") != str(document.fields[key]).count("#"):
        return {}
    line = b"%b %b%b" % (prefix[0], _quote_string(text).encode(), _get_line_ending(source_text))
    return {first_line - 1: line, **dict.fromkeys(range(first_line, last_line), b"")}


def _is_data(line: bytes) -> bool:
    return line.strip()[:1] not in (b"", b"#")


def _quote_string(text: str) -> str:
    if text.isprintable() and ('"' in text or "\\" in text):
        return "'" + text.replace("'", "''") + "'"
    return json.dumps(text, ensure_ascii=False)


def _get_line_ending(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]
