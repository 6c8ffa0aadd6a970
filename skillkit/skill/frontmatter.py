"""Parse frontmatter leniently: with a YAML parser first, and with repairs where that fails."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent
from typing import Any

import yaml

from skillkit.errors import InputError

MAX_NESTING = 32
MAX_EXPANDED_LENGTH = 1_000_000  # Characters, with every alias expanded.
_EXPANSION_ERROR = f"its aliases expand past {MAX_EXPANDED_LENGTH:,} characters"

# These decide what is served and to whom, so no mistake in case or spacing may lose them.
_ESSENTIAL_KEYS = "description|allowed-tools|argument-hint|disable-model-invocation|user-invocable"
_KNOWN_KEY = re.compile(rf"name|license|compatibility|metadata|{_ESSENTIAL_KEYS}", re.IGNORECASE)
_INVISIBLE_CHARACTERS = "\u200b\ufeff\xa0"  # Common in text that is pasted from a web page.
# In valid YAML, a key is whatever precedes the colon.
_ANY_KEY = re.compile(r"""["']?([^ \t#].{0,200}?)["']?[ \t]*+:(?=[ \t]|$)""")
# In invalid YAML it must look like one: a word, a known key with any spacing, or two words.
_LIKELY_KEY = re.compile(
    rf"""[{_INVISIBLE_CHARACTERS}]*["']?([\w$@][\w./-]*|<<)["']?[ \t]*:(?=\s|$)"""
    rf"|[{_INVISIBLE_CHARACTERS}]*((?i:{_KNOWN_KEY.pattern}))[ \t]*[:：]"
    r"|([a-z][a-z_-]+):(?!//)|(?!use )([a-z]+ [a-z]+):(?=\s|$)"
)
_INDENTED_KEY = re.compile(rf"\s+({_ESSENTIAL_KEYS}|(?:name|license)(?=: \S+$)):(?=\s|$)")
_MARKDOWN_HEADING = re.compile(r"\n\n#+ .*\n\n")
_CONFLICT_MARKER = re.compile(r"(<{7}|={7}|>{7}|\|{7})(\s|$)")
_BLOCK_INDICATOR = re.compile(r"[|>][-+0-9]{0,2}(?:[ \t]+#.*)?[ \t]*(?:\n|\Z)")
_COMMENT = re.compile(r"#+(?:\s|$)")
# The start of a Windows path, or an escape for a character that no description would contain.
_UNINTENDED_ESCAPE = re.compile(
    r"(?:\b[C-Hc-h]:|%[A-Z]+%|(?<![^\s\"])(?:\.\.?|~))\\[a-z]{2}|\\[0abefvLNP]|\\r(?!\\n)|\\t[a-z]"
)
_EMPTY_VALUES = ("", "~", "null", "Null", "NULL", "[]", "{}")

type Pairs = list[tuple[str, Any]]


@dataclass(frozen=True)
class ParseIssue:
    """A defect in a skill file. `key` is the field that it concerns, if any."""

    code: str
    message: str
    help: str
    line: int = 1
    key: str = ""


class LoadError(InputError):
    """The skill file at `path` cannot be served, because of `issue`."""

    def __init__(self, issue: ParseIssue, path: str | Path | None = None) -> None:
        location = f"{path}:{issue.line}: " if path else ""
        super().__init__(location + issue.message, issue.help)
        self.issue = issue


@dataclass
class Frontmatter:
    """The fields, the first and last line number of each, and what had to be repaired."""

    fields: dict[str, Any] = field(default_factory=dict)
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    repairs: list[ParseIssue] = field(default_factory=list)


@dataclass(slots=True)
class _Entry:
    """The source lines of one top-level field."""

    key: str
    line: int
    lines: list[str]  # The first contains only what follows the colon.
    indicator: str  # The first character of the value on the key's line, if any.

    @property
    def raw_value(self) -> str:
        return "\n".join(self.lines)

    @property
    def last_line(self) -> int:
        index = len(self.lines) - 1
        while index and (not self.lines[index].strip() or self.lines[index][0] == "#"):
            index -= 1
        return self.line + index


def parse_flag(value: object, default: bool) -> bool:
    """Return the Boolean that `value` spells, such as `yes` or `0`, or else `default`."""
    word = str(value).strip().lower()
    return word in ("true", "yes", "on", "1") or (
        default and word not in ("false", "no", "off", "0")
    )


def parse_frontmatter(text: str, first_line: int) -> Frontmatter:
    """Return the fields in `text`, which starts at line `first_line` of its file.

    Raises `LoadError` if there are no fields or their meaning is ambiguous.
    """
    result = Frontmatter()
    try:
        pairs, yaml_error = parse_yaml_pairs(text), ""
    except ValueError as error:
        pairs, yaml_error = [], str(error)
    keys = None if yaml_error else {key for key, _ in pairs}
    entries = _split_entries(text, first_line, keys, result.repairs)
    if yaml_error:
        pairs = [(entry.key, _parse_entry(entry, result.repairs)) for entry in entries]
        if not pairs:
            help = "Write `name: ...` and `description: ...`, each on a line of its own."
            message = f"the frontmatter has no fields: {yaml_error}"
            raise LoadError(ParseIssue("frontmatter-invalid", message, help, first_line))
    _collect_fields(pairs, entries, result, first_line, "" if yaml_error else text)
    if yaml_error == _EXPANSION_ERROR:
        # Parsed separately, each entry could only report that its anchor is missing.
        other_repairs = [issue for issue in result.repairs if issue.code != "yaml-invalid"]
        message = f"the frontmatter was read without its aliases: {yaml_error}"
        issue = ParseIssue("yaml-invalid", message, "Use fewer aliases.", first_line)
        result.repairs = [issue, *other_repairs]
    elif yaml_error and not result.repairs:
        help = "Start each field at the line's beginning, with a colon and a space after its key."
        message = f"the frontmatter is not valid YAML: {yaml_error}"
        result.repairs.append(ParseIssue("yaml-invalid", message, help, first_line))
    return result


def parse_yaml_pairs(text: str) -> Pairs:
    """Return the entries of the YAML mapping `text` in order, with every scalar as a string.

    Repeated keys are included. Raises `ValueError` with the cause if `text` is not a mapping, or
    exceeds `MAX_NESTING` or `MAX_EXPANDED_LENGTH`.
    """
    try:
        # This reads events, because the C composer recurses without a limit and can crash.
        events: Iterator[yaml.Event] = iter(yaml.CBaseLoader(text).get_event, None)
        for event in events:
            if isinstance(event, yaml.MappingStartEvent):
                pairs = _ValueBuilder(events).build_pairs(depth=1)
                if any(isinstance(event, yaml.NodeEvent) for event in events):
                    raise ValueError("it contains a second document")
                return pairs
            if isinstance(event, yaml.NodeEvent):
                raise ValueError("it is not a set of `key: value` lines")
    except yaml.YAMLError as error:
        raise ValueError(getattr(error, "problem", None) or "it has a control character") from error
    return []


class _ValueBuilder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str | None, tuple[Any, int]] = {}  # Each value and its length.
        self._expanded_length = 0

    def build_pairs(self, depth: int) -> Pairs:
        items = self._build_items(depth)
        keys = list(map(str, items[::2]))
        pairs = list(zip(keys, items[1::2], strict=True))
        if "<<" not in keys:
            return pairs
        own_keys = set(keys)
        bases = [value for key, value in pairs if key == "<<" and isinstance(value, dict)]
        merged = [pair for base in bases for pair in base.items() if pair[0] not in own_keys]
        return merged + [pair for pair in pairs if not (bases and pair[0] == "<<")]

    def _build_items(self, depth: int) -> list[Any]:
        if depth > MAX_NESTING:
            raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
        items = []
        while isinstance(event := next(self._events), yaml.NodeEvent):
            items.append(self._build_value(event, depth))
        return items

    def _build_value(self, event: yaml.NodeEvent, depth: int) -> Any:
        start_length = self._expanded_length
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
            self._expanded_length += len(value) + 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError("a leading `*` refers to an undefined anchor")
            value, length = self._anchors[event.anchor]
            self._expanded_length += length + 1
            if self._expanded_length > MAX_EXPANDED_LENGTH:
                raise ValueError(_EXPANSION_ERROR)
            return value
        else:
            self._expanded_length += 1  # Aliases of empty collections can multiply too.
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            value = (
                dict(self.build_pairs(depth + 1)) if is_mapping else self._build_items(depth + 1)
            )
        if event.anchor:
            self._anchors[event.anchor] = value, self._expanded_length - start_length
        return value


def _split_entries(
    text: str, first_line: int, keys: set[str] | None, repairs: list[ParseIssue]
) -> list[_Entry]:
    """Split `text` at the `keys` of valid YAML or, without them, at lines that look like keys."""
    entries: list[_Entry] = []
    entry = conflict = None
    follows_blank_line = False
    # If the closing dashes are missing, a horizontal rule in the body is mistaken for them.
    may_include_body = keys is None and (text.endswith("\n\n") or _MARKDOWN_HEADING.search(text))
    is_indented = not text.lstrip("\n")[:1].isalpha()
    for number, line in enumerate((dedent(text) if is_indented else text).split("\n"), first_line):
        if match := _match_key(line, entry, keys):
            value = line[match.end() :]
            entry = _Entry(match[match.lastindex or 1], number, [value], value.lstrip()[:1])
            entries.append(entry)
            conflict = None
        elif _CONFLICT_MARKER.match(line):
            message = "the frontmatter has a merge conflict"
            help = "Resolve the conflict and remove its markers."
            conflict = ParseIssue("merge-conflict", message, help, number)
            if line.startswith("<"):
                repairs.append(conflict)
        elif entry:
            if conflict and line.strip() and entry.key.lower() == "description":
                raise LoadError(conflict)
            starts_paragraph = follows_blank_line and line[:1] not in " \t#"
            if may_include_body and starts_paragraph and not _continues_entry(entry, line):
                message = "the frontmatter has no closing `---` before this text"
                help = "Add a line of three dashes after the last field."
                raise LoadError(ParseIssue("frontmatter-unclosed", message, help, number))
            entry.lines.append(line)
        if may_include_body:
            follows_blank_line = not line.strip() or (follows_blank_line and line.startswith("#"))
    return entries


def _match_key(line: str, previous: _Entry | None, keys: set[str] | None) -> re.Match[str] | None:
    if keys is not None:
        match = _ANY_KEY.match(line)
        return match if match and match[1] in keys else None
    may_be_child = previous and previous.indicator in ("", "|", ">", "#")
    return _LIKELY_KEY.match(line) or (None if may_be_child else _INDENTED_KEY.match(line))


def _continues_entry(entry: _Entry, line: str) -> bool:
    """Return whether the unindented `line`, which follows a blank line, belongs to `entry`."""
    if entry.indicator in ("'", '"'):
        first_line = entry.lines[0].strip()
        return len(first_line) == 1 or first_line[-1] != entry.indicator
    return not entry.indicator and line.startswith("- ")


def _parse_entry(entry: _Entry, repairs: list[ParseIssue]) -> Any:
    """Parse one entry of an invalid block separately, so that its error affects no other."""
    source = f"key: {entry.raw_value}"
    cause = ""
    for attempt in (source, re.sub(r"(?m)^[ \t]+", lambda match: match[0].expandtabs(2), source)):
        try:
            (_, value), *other_pairs = parse_yaml_pairs(attempt)
            if other_pairs:
                raise ValueError("a wrapped line is not indented")
            break
        except ValueError as error:
            cause = cause or str(error)
    else:
        value = _parse_raw_scalar(entry.raw_value)
    if cause:
        help = "Put the value in quotes, and indent its further lines with spaces."
        message = f"`{entry.key}` is not valid YAML ({cause}), so it was read as typed"
        repairs.append(ParseIssue("yaml-invalid", message, help, entry.line, entry.key.lower()))
    return value


def _collect_fields(
    pairs: Pairs, entries: list[_Entry], result: Frontmatter, first_line: int, valid_yaml: str
) -> None:
    entries_by_key: dict[str, list[_Entry]] = {}
    for item in reversed(entries):
        entries_by_key.setdefault(item.key, []).append(item)
    for raw_key, value in pairs:
        known_key = _KNOWN_KEY.fullmatch(raw_key.strip(_INVISIBLE_CHARACTERS))
        key = known_key[0].lower() if known_key else raw_key
        entry = entries_by_key[raw_key].pop() if entries_by_key.get(raw_key) else None
        line = entry.line if entry else first_line
        if key != raw_key:
            message = f"`{raw_key}` was read as `{key}`"
            result.repairs.append(ParseIssue("key-case", message, f"Write `{key}`.", line, key))
        if entry and key == "description":
            value = _recover_description(entry, value, result.repairs, valid_yaml)
        elif entry and key in ("name", "argument-hint") and not isinstance(value, str):
            value = _parse_raw_scalar(entry.raw_value)
        if key in result.fields:
            issue = ParseIssue("duplicate-key", f"`{key}` is given twice", "Keep one.", line, key)
            if key == "description" and value and result.fields[key] not in ("", value):
                raise LoadError(issue)
            result.repairs.append(issue)
            value = value or result.fields[key]
        result.fields[key] = value
        result.spans[key] = (line, entry.last_line if entry else line)


def _recover_description(
    entry: _Entry, parsed: Any, repairs: list[ParseIssue], valid_yaml: str
) -> str:
    """Valid YAML can still lose words: those after ` #`, or a first one with `!`, `&` or `[`."""
    raw_value = entry.raw_value.strip()
    if isinstance(parsed, str):
        if raw_value == parsed and raw_value not in _EMPTY_VALUES:
            return parsed
        value = re.sub(r"\A(?:#.*\n\s*)+", "", raw_value) if raw_value[:1] == "#" else raw_value
        if value.startswith('"'):
            is_intended = not _has_unintended_escape(raw_value)
        elif anchor := re.match(r"[&*]([\w-]+)", value):
            is_intended = all(sigil + anchor[1] in valid_yaml for sigil in "&*")
        else:
            is_intended = value.startswith(("'", "!!str ")) or bool(_BLOCK_INDICATOR.match(value))
        if is_intended:
            return parsed.strip()
    text = _parse_raw_scalar(entry.raw_value)
    if text in _EMPTY_VALUES:
        return ""
    if text != parsed:
        message = "YAML does not read `description` as the text that was typed"
        help = "Put it in single quotes, so that every host reads all of it."
        repairs.append(ParseIssue("yaml-misread", message, help, entry.line, "description"))
    return text.strip()


def _parse_raw_scalar(raw_value: str) -> str:
    """Return the text that the author meant by `raw_value`, which follows a key's colon."""
    if indicator := _BLOCK_INDICATOR.match(raw_value.lstrip()):
        lines = [line.strip() for line in raw_value.lstrip()[indicator.end() :].split("\n")]
        return "\n".join(lines).strip() if indicator[0][0] == "|" else _fold_lines(lines)
    # `# note` on a line of its own is a comment, while an indented `#general` is a wrapped word.
    lines = [s.strip() for s in raw_value.split("\n") if not s.startswith(("#", "// ", "<!--"))]
    return _remove_quotes(_fold_lines([line for line in lines if not _COMMENT.match(line)]))


def _has_unintended_escape(raw_value: str) -> bool:
    """Return whether YAML takes a backslash, as in `C:\\temp` or `\\begin`, for an escape."""
    return "\\" in raw_value and bool(_UNINTENDED_ESCAPE.search(raw_value.replace("\\\\", "/")))


def _fold_lines(lines: list[str]) -> str:
    """Join wrapped lines as YAML does: with a space, or a line break for each blank line."""
    return re.sub(r"\n+", lambda match: match[0][1:] or " ", "\n".join(lines).strip())


def _remove_quotes(text: str) -> str:
    quote = text[:1]
    if quote not in ("'", '"'):
        return text
    inner, closing_quote, suffix = text[1:].rpartition(quote)
    if not closing_quote or (suffix not in ("", ",") and not _COMMENT.match(suffix.lstrip())):
        return text
    # In `"Undo" or "redo"` the outer quotes belong to two phrases, not to the whole value.
    first, last = inner.find(quote), inner.rfind(quote)
    if 0 < first < last and inner[first - 1] not in " (\\" and inner[last - 1] in " (":
        return inner if inner[first + 1].isalpha() else text
    if quote == "'":
        return inner.replace("''", "'").replace("\\'", "'")
    # JSON writers escape an emoji as a surrogate pair, which the C loader rejects.
    with suppress(ValueError):
        decoded: str = json.loads(f'"{inner}"')
        if not _has_unintended_escape(inner):
            return decoded.encode().decode()
    return re.sub(r"""\\(["'])""", r"\1", inner)
