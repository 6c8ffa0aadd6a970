"""Read and extend files of tests: JSON, JSON Lines and CSV, with the keys that authors use."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

from skillkit.errors import InputError
from skillkit.filesystem import MIB, parse_json, read_text, write_atomic
from skillkit.skill.model import MAX_SERVED_NAME_LENGTH, Skill
from skillkit.skill.scaffold import TRIGGER_FILE
from skillkit.validation.security import check_access, mask_keys

MAX_FILE_BYTES = 8 * MIB
MAX_QUERY_LENGTH = 100_000
MAX_ENTRIES = 50_000
MAX_SKILLS_PER_ENTRY = 100
MAX_LINES_BEFORE_HEADER = 20
MAX_NESTING_DEPTH = 8
TEST_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")

_CSV_SUFFIXES = (".csv", ".tsv")
_QUERY_KEYS = (
    *("query", "prompt", "question", "q", "user_prompt", "user_query", "user_message"),
    *("user_input", "user_request", "input", "request", "utterance", "task", "message", "text"),
)
_LABEL_KEY = re.compile(
    r"(?:skill_)?(?:should|expect|expects|expected)(?P<negation>_not)?(?:_skill)?"
    r"_(?:trigger|activate|activation|fire|load|invoke|match|use|select)(?:_skill)?|trigger_expected"
)
# These hold a label in some files, and a category or an expected answer in others.
_OPTIONAL_LABEL_KEYS = (
    *("trigger", "triggers", "triggered", "expect", "expected", "label"),
    *("type", "kind", "category"),
)
_EXPECTED_SKILL_KEYS = ("expected_skill", "expected_skills")
_OWNER_KEYS = ("skill", "skill_name", "skills")
_OUTPUT_KEY = re.compile(r"expected_(?:out|behavio|result|answer)|assert|expectations|rubric")
_LIST_KEYS = (
    *("evals", "queries", "cases", "tests", "test_cases", "eval_cases", "evaluations"),
    *("scenarios", "prompts", "examples", "triggers", "trigger_tests", "trigger_evals", "skills"),
)
_CLASS_LABELS = {
    **dict.fromkeys(("should_trigger", "trigger", "positive", "positives"), True),
    **dict.fromkeys(("should_not_trigger", "no_trigger", "not_trigger", "non_trigger"), False),
    **dict.fromkeys(("negative", "negatives", "near_miss", "near_misses"), False),
}
# As `_normalize_key` writes them. A data frame exports 1 as `1.0`.
_BOOLEAN_LABELS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1", "1_0"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0", "0_0"), False),
}
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_FORMAT_HINT = 'Write [{"query": "...", "should_trigger": true}, ...].'
_CSV_HINT = "Start with the row `query,should_trigger`, and quote a query that has a delimiter."

type CaseKind = Literal["trigger", "output"]


@dataclass(frozen=True)
class TriggerCase:
    """A request, and whether it should load the skill under test.

    An "output" case is the prompt of a test of the skill's results, which has no label of its own.
    """

    query: str
    should_trigger: bool
    kind: CaseKind = "trigger"
    path: Path | None = field(default=None, compare=False)
    line: int = field(default=1, compare=False)


@dataclass(frozen=True)
class CaseEntry:
    """A case as its file states it, before it is assigned to a skill."""

    case: TriggerCase
    skill_names: tuple[str, ...] = ()  # Empty if the file does not say whose case it is.
    is_exclusive: bool = False  # The request should load no skill other than `skill_names`.


def read_entries(path: Path) -> list[CaseEntry]:
    """Return the entries of the file at `path`, whose suffix selects the format; JSON by default.

    Raises `InputError`, with the entry or line, if the file is unreadable or invalid.
    """
    text, suffix = read_text(path, MAX_FILE_BYTES), path.suffix.lower()
    if suffix in _CSV_SUFFIXES:
        records = _parse_csv(text, path)
    elif suffix in (".jsonl", ".ndjson"):
        records = _parse_json_lines(text, path)
    else:
        return _parse_json_entries(text, path)
    return [
        _parse_entry(fields, path, f"line {line}", line)
        for line, fields in _collect_records(records, path)
    ]


def normalize_query(query: object, location: str) -> str:
    """Return `query` in a canonical form. Raises `InputError`, naming `location`, if invalid."""
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"{location}: `query` is missing, empty or not text", _FORMAT_HINT)
    if len(query) > MAX_QUERY_LENGTH:
        message = f"{location}: it has {len(query):,} characters; the limit is {MAX_QUERY_LENGTH:,}"
        raise InputError(message, "Keep the request, and leave out the pasted material.")
    return normalize("NFC", query.strip().encode(errors="replace").decode())


def append_trigger_queries(
    skill: Skill, queries: Iterable[str], *, should_trigger: bool = True
) -> list[str]:
    """Add `queries`, with their keys masked, to the trigger file of `skill`. Return those added.

    The file is created if necessary, and a query that it already has is skipped. Raises
    `InputError` for an invalid file or query, and for a tracked link that leaves the project.
    """
    path = skill.path.parent / TRIGGER_FILE
    check_access(path)
    text = read_text(path, MAX_FILE_BYTES) if os.path.lexists(path) else "[]"
    existing_queries = {entry.case.query for entry in _parse_json_entries(text, path)}
    unique_queries = dict.fromkeys(normalize_query(mask_keys(q), "`queries=`") for q in queries)
    new_queries = [query for query in unique_queries if query not in existing_queries]
    if not new_queries:
        return []
    entries = [{"query": query, "should_trigger": should_trigger} for query in new_queries]
    data = parse_json(text, path)
    if isinstance(data, list):
        # Appending text keeps the author's formatting of the other entries.
        head = text.rstrip()[:-1].rstrip() + ("," if data else "")
        lines = ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in entries)
        text = f"{head}\n{lines}\n]\n"
    else:
        lists = {_normalize_key(k): value for k, value in data.items() if isinstance(value, list)}
        keys = [k for k in lists if k in _LIST_KEYS or _CLASS_LABELS.get(k) == should_trigger]
        if keys and keys[0] != "skills":
            lists[keys[0]] += new_queries if keys[0] in _CLASS_LABELS else entries
        else:
            data = [data, *entries]
        text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    if not {entry.case.query for entry in _parse_json_entries(text, path)}.issuperset(new_queries):
        raise InputError(f"{path} has no list that can take more requests", _FORMAT_HINT)
    write_atomic(path, text.encode(errors="backslashreplace"))
    return new_queries


def _collect_records[T](records: Iterator[T], path: Path) -> list[T]:
    collected = list(islice(records, MAX_ENTRIES + 1))
    if len(collected) > MAX_ENTRIES:
        raise InputError(f"{path} has more than {MAX_ENTRIES:,} entries", "Split it into files.")
    return collected


def _parse_json_entries(text: str, path: Path) -> list[CaseEntry]:
    records = _collect_records(_flatten_groups(parse_json(text, path), path, {}, 0), path)
    # The JSON parser gives no positions, so a query's line is that of its string literal.
    lines_by_literal: dict[str, int] = {}
    for line, line_text in enumerate(text.split("\n"), 1):
        for literal in _JSON_STRING.findall(line_text):
            lines_by_literal.setdefault(literal, line)
    entries = []
    for number, fields in enumerate(records, 1):
        query = str(fields.get(_find_query_key(fields)))
        literals = (json.dumps(query, ensure_ascii=is_ascii) for is_ascii in (False, True))
        line = next(filter(None, map(lines_by_literal.get, literals)), 1)
        entries.append(_parse_entry(fields, path, f"entry {number}", line))
    return entries


def _flatten_groups(
    value: object, path: Path, inherited_fields: dict[str, Any], depth: int
) -> Iterator[dict[str, Any]]:
    """Yield the fields of each entry in `value`, with the skill and label that its group gives."""
    if depth > MAX_NESTING_DEPTH:
        raise InputError(f"{path} is nested too deeply", _FORMAT_HINT)
    if isinstance(value, list):
        for item in value:
            yield from _flatten_groups(item, path, inherited_fields, depth + 1)
        return
    fields = _normalize_fields(value) if isinstance(value, dict) else {"query": value}
    groups = {
        key: item
        for key, item in fields.items()
        if (key in _LIST_KEYS or key in _CLASS_LABELS) and isinstance(item, list | dict)
    }
    if "skills" in groups and _parse_names(groups["skills"]):
        del groups["skills"]
    # At the top level, `task` or `text` beside a list of entries is a title.
    query_keys = _QUERY_KEYS[:4] if groups and not depth else _QUERY_KEYS
    if any(isinstance(fields.get(key), str) for key in query_keys) or (depth and not groups):
        yield inherited_fields | fields
        return
    if not groups:
        raise InputError(f"{path} holds no list of requests", _FORMAT_HINT)
    owner_names = [name for key in _OWNER_KEYS for name in _parse_names(fields.get(key))]
    owner = {"group_skill": owner_names} if owner_names else {}
    for key, group in groups.items():
        label = {"should_trigger": _CLASS_LABELS[key]} if key in _CLASS_LABELS else {}
        if key == "skills" and isinstance(group, dict):
            group = [{"skill": name, "cases": cases} for name, cases in group.items()]
        yield from _flatten_groups(group, path, inherited_fields | owner | label, depth + 1)


def _parse_json_lines(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, line_text in enumerate(text.split("\n"), 1):
        if line_text.strip():
            value = parse_json(line_text, f"{path}, line {line}")
            yield from ((line, fields) for fields in _flatten_groups(value, path, {}, 1))


def _parse_csv(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    stream = StringIO(text)
    header_line, delimiter, columns = _read_csv_header(stream, path)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(columns) :]):
                raise InputError(f"{path}, line {line} has more cells than the header", _CSV_HINT)
            is_header = list(map(_normalize_key, cells[: len(columns)])) == columns
            # A table that was copied from a chat may end with its code fence.
            if any(cells) and not is_header and cells != ["```"]:
                cells += [""] * (len(columns) - len(cells))
                yield line, dict(zip(columns, cells, strict=False))
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line} is not valid CSV: {error}", _CSV_HINT) from error


def _read_csv_header(stream: StringIO, path: Path) -> tuple[int, str, list[str]]:
    """Consume `stream` up to its header row. Return that row's line, delimiter and columns."""
    for line in range(1, MAX_LINES_BEFORE_HEADER + 2):
        text = stream.readline()[:2_000]
        delimiter = max(",;\t|", key=text.count)
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        columns = list(map(_normalize_key, cells))
        if not set(columns).isdisjoint(_QUERY_KEYS):
            if repeated := [name for name in columns if name and columns.count(name) > 1]:
                raise InputError(f"{path} has two columns named {repeated[0]!r}", "Rename one.")
            return line, delimiter, columns
    raise InputError(f"{path} has no header row with a `query` column", _CSV_HINT)


def _parse_entry(fields: dict[str, Any], path: Path, position: str, line: int) -> CaseEntry:
    location, query_key = f"{path}, {position}", _find_query_key(fields)
    query = normalize_query(fields.get(query_key), location)
    owner_names = (_parse_names(fields.get(key)) for key in (*_OWNER_KEYS, "group_skill"))
    skill_names = next(filter(None, owner_names), ())
    expected_key = next((key for key in _EXPECTED_SKILL_KEYS if key in fields), None)
    expected_names = _parse_names(fields[expected_key]) if expected_key else ()
    label = _parse_label(fields, location)
    if label is None and expected_key:
        label = bool(expected_names)
    if label is not None:
        case = TriggerCase(query, label, "trigger", path, line)
        is_exclusive = label and bool(expected_names)
        return CaseEntry(case, expected_names if is_exclusive else skill_names, is_exclusive)
    # An entry without a label is an output test, unless it seems to have a label that is not read.
    has_output_key = any(map(_OUTPUT_KEY.match, fields))
    is_task = query_key != "query" or has_output_key or not fields.keys().isdisjoint(_OWNER_KEYS)
    expects_label = any(map(_LABEL_KEY.fullmatch, fields)) or (
        path.suffix.lower() in _CSV_SUFFIXES and not skill_names
    )
    has_unread_label = any("trig" in k for k in fields) or (expects_label and not has_output_key)
    if is_task and not has_unread_label:
        return CaseEntry(TriggerCase(query, True, "output", path, line), skill_names)
    raise InputError(f"{location}: `should_trigger` must be true or false", _FORMAT_HINT)


def _parse_label(fields: dict[str, Any], location: str) -> bool | None:
    """Return whether `fields` say that the request should trigger, or None if they do not say."""
    # Beside `should_trigger`, a key such as `should_not_trigger` may list other skills.
    for key in sorted(fields, key=lambda key: key != "should_trigger"):
        if match := _LABEL_KEY.fullmatch(key):
            value = _normalize_key(str(fields[key])[:40])
            if (label := (_BOOLEAN_LABELS | _CLASS_LABELS).get(value)) is not None:
                return label != bool(match["negation"])
            if "trigger" in key:  # Under `should_use`, a test of the output may list tools.
                raise InputError(f"{location}: `{key}` must be true or false", _FORMAT_HINT)
    for key in _OPTIONAL_LABEL_KEYS:
        value = _normalize_key(str(fields.get(key))[:40])
        if value in _CLASS_LABELS:
            return _CLASS_LABELS[value]
        if value in _BOOLEAN_LABELS and key not in ("type", "kind", "category"):
            return _BOOLEAN_LABELS[value]
    return None


def _find_query_key(fields: dict[str, Any]) -> str:
    return next((key for key in _QUERY_KEYS if isinstance(fields.get(key), str)), "query")


def _parse_names(value: object) -> tuple[str, ...]:
    """Return the skill names in `value`, which is one name or a list."""
    items = value[:MAX_SKILLS_PER_ENTRY] if isinstance(value, list) else [value]
    names = (item[:MAX_SERVED_NAME_LENGTH].strip() for item in items if isinstance(item, str))
    return tuple(name for name in names if name.lower() not in ("", "none", "null"))


def _normalize_fields(value: dict[str, Any]) -> dict[str, Any]:
    fields = {_normalize_key(key): item for key, item in value.items()}
    # A conversation, as in a chat API. Its request is the last message from the user.
    if isinstance(messages := fields.get("messages", fields.get("input")), list):
        for message in messages:
            if isinstance(message, dict) and message.get("role") == "user":
                fields["user_message"] = _join_text_parts(message.get("content"))
    return fields


def _join_text_parts(content: object) -> object:
    """Return the text of a message's `content` if that is a list of parts, else `content`."""
    if not isinstance(content, list):
        return content
    texts = (part.get("text") for part in content if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str))


def _normalize_key(key: str) -> str:
    """Return `should_trigger` for `shouldTrigger`, `should-trigger` or `Should trigger?`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()))
