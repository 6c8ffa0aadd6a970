"""Editors that change one value in JSON, TOML or YAML text and preserve all other text."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, Protocol

import tomlkit
import yaml
from tomlkit.items import InlineTable

from skillkit.errors import InputError
from skillkit.filesystem import MIB, parse_json, parse_toml
from skillkit.skill.frontmatter import parse_yaml_pairs

# The keys that lead to a value. An integer is an array index, which only JSON supports.
type KeyPath = tuple[str | int, ...]


class Editor(Protocol):
    """An editor for one file format. Its edits may be wrong in rare layouts, so verify them."""

    max_bytes: int
    comment_markers: tuple[str, ...]

    def parse_text(self, text: str, source: Path) -> Any:
        """Return the value in `text`. Raises `InputError`, naming `source`, if it is invalid."""

    def set_value(self, text: str, keys: KeyPath, value: Any) -> str:
        """Return `text` with `value` at `keys`, all but the last of which must exist."""

    def delete_value(self, text: str, keys: KeyPath) -> str:
        """Return `text` without the value at `keys`, which must exist."""


def select_editor(path: Path) -> Editor:
    """Return the editor for the extension of `path`; the default is JSON."""
    editors: dict[str, Editor] = {".toml": TomlEditor(), ".yaml": YamlEditor()}
    return editors.get(path.suffix, JsonEditor())


# These patterns consume everything else in large steps, and capture only their subject.
_JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_JSON_COMMENT = re.compile(rf'(?:[^"/]++|{_JSON_STRING})++|(//[^\n]*+|/\*.*?\*/)|/\*.*', re.DOTALL)
_JSON_TRAILING_COMMA = re.compile(rf'(?:[^",]++|{_JSON_STRING}|,(?!\s*+[\]}}]))++|(,)')
_JSON_SEPARATORS = re.compile(r"[\s,:]*+")
_JSON_LINE_END = re.compile(r"[ \t]*+,?[ \t]*+\n")
_JSON_INDENT = re.compile(r'^([ \t]++)"', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class _JsonMember:
    """The offsets of an object's member or an array's element."""

    key: str | int
    start: int
    value_start: int
    end: int


class JsonEditor:
    """JSON, with comments and trailing commas."""

    max_bytes = 128 * MIB  # Claude Code keeps its history in the same file.
    comment_markers: tuple[str, ...] = ("//", "/*")

    def parse_text(self, text: str, source: Path) -> Any:
        strict_text = _blank_matches(_JSON_TRAILING_COMMA, _blank_matches(_JSON_COMMENT, text))
        return parse_json(strict_text, source) if strict_text.strip() else {}

    def set_value(self, text: str, keys: KeyPath, value: Any) -> str:
        code = _blank_matches(_JSON_COMMENT, text)
        if not code.strip():
            return self.set_value(f"{text.rstrip()}\n{{}}\n".lstrip(), keys, value)
        opening, members, closing = _scan_container(code, keys[:-1])
        indent_match = _JSON_INDENT.search(code)
        indent_unit = indent_match[1] if indent_match else "  "
        if member := _find_member(members, keys[-1]):
            serialized = _format_json(value, _get_indent(text, member.start), indent_unit)
            return text[: member.value_start] + serialized + text[member.end :]
        label = f"{json.dumps(keys[-1])}: " if isinstance(keys[-1], str) else ""
        last = members[-1] if members else None
        if last and "\n" not in code[opening:closing]:
            return f"{text[: last.end]}, {label}{json.dumps(value)}{text[last.end :]}"
        outer_indent = _get_indent(text, opening)
        member_indent = _get_indent(text, last.start) if last else outer_indent + indent_unit
        # Comments at the end of the container describe the existing members, so insert after them.
        offset = len(text[:closing].rstrip())
        inserted = f"\n{member_indent}{label}{_format_json(value, member_indent, indent_unit)}"
        has_line_break = "\n" in text[offset:closing]
        suffix = text[offset:] if has_line_break else f"\n{outer_indent}{text[closing:]}"
        if last and "," not in code[last.end : closing]:
            return f"{text[: last.end]},{text[last.end : offset]}{inserted}{suffix}"
        return f"{text[:offset]}{inserted}{',' if last else ''}{suffix}"

    def delete_value(self, text: str, keys: KeyPath) -> str:
        code = _blank_matches(_JSON_COMMENT, text)
        opening, members, closing = _scan_container(code, keys[:-1])
        member = _find_member(members, keys[-1])
        assert member
        start = len(text[: member.start].rstrip(" \t"))
        if text[start - 1] == "\n" and _JSON_LINE_END.match(text, member.end):
            start -= 1
        comma = code.find(",", member.end, closing)
        if comma >= 0:
            text = text[:start] + text[member.end : comma] + text[comma + 1 :]
        elif len(members) > 1:
            comma = code.index(",", members[-2].end)
            text = text[:comma] + text[comma + 1 : start] + text[member.end :]
        else:
            text = text[:start] + text[member.end :]
        return text[:opening] + re.sub(r"\A([{\[])\s++([}\]])", r"\1\2", text[opening:])


def _blank_matches(pattern: re.Pattern[str], text: str) -> str:
    """Replace the group of each match of `pattern` with spaces, so that no offset changes."""
    return pattern.sub(lambda match: re.sub(".", " ", match[1]) if match[1] else match[0], text)


def _scan_container(code: str, keys: KeyPath) -> tuple[int, list[_JsonMember], int]:
    """Return the opening offset, members and closing offset of the object or array at `keys`."""
    strict_text, decoder = _blank_matches(_JSON_TRAILING_COMMA, code), json.JSONDecoder()

    def skip_separators(offset: int) -> int:
        match = _JSON_SEPARATORS.match(strict_text, offset)
        return match.end() if match else offset

    opening = skip_separators(0)
    for inner_key in (*keys, None):
        members: list[_JsonMember] = []
        start = skip_separators(opening + 1)
        while strict_text[start] not in "}]":
            is_object = strict_text[opening] == "{"
            key, end = (
                decoder.raw_decode(strict_text, start) if is_object else (len(members), start)
            )
            value_start = skip_separators(end)
            end = decoder.raw_decode(strict_text, value_start)[1]
            members.append(_JsonMember(key, start, value_start, end))
            start = skip_separators(end)
        if inner := _find_member(members, inner_key):
            opening = inner.value_start
    return opening, members, start


def _find_member(members: list[_JsonMember], key: str | int | None) -> _JsonMember | None:
    # Of a repeated key, hosts read the last.
    return next((member for member in reversed(members) if member.key == key), None)


def _get_indent(text: str, offset: int) -> str:
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _format_json(value: Any, outer_indent: str, indent_unit: str) -> str:
    """Return `value` as JSON with one member on each line, except in an array of scalars."""
    if value and isinstance(value, dict):
        brackets, items = "{}", [(f"{json.dumps(key)}: ", item) for key, item in value.items()]
    elif value and isinstance(value, list) and isinstance(value[0], dict):
        brackets, items = "[]", [("", item) for item in value]
    else:
        return json.dumps(value, ensure_ascii=False)
    inner_indent = outer_indent + indent_unit
    lines = (
        f"{inner_indent}{label}{_format_json(item, inner_indent, indent_unit)}"
        for label, item in items
    )
    return f"{brackets[0]}\n" + ",\n".join(lines) + f"\n{outer_indent}{brackets[1]}"


class TomlEditor:
    """TOML, through tomlkit."""

    max_bytes = 2 * MIB
    comment_markers: tuple[str, ...] = ("#",)

    def parse_text(self, text: str, source: Path) -> Any:
        return parse_toml(text, source)

    def set_value(self, text: str, keys: KeyPath, value: Any) -> str:
        document = tomlkit.parse(text)
        parent = get_nested_value(document, keys[:-1])
        if isinstance(value, dict) and not isinstance(parent, InlineTable):
            # Only at the end of the file can a new table not separate a comment from its table.
            for key in reversed(keys):
                value = {key: value}
            separator = "\n" * (2 - text.endswith("\n")) if text else ""
            return text + separator + tomlkit.dumps(value)
        parent[keys[-1]] = _make_inline_table(value) if isinstance(value, dict) else value
        return tomlkit.dumps(document)

    def delete_value(self, text: str, keys: KeyPath) -> str:
        name = r"\s*+\.\s*+".join(f"""["']?{re.escape(str(key))}["']?""" for key in keys)
        # tomlkit would also delete the comments after a table's last value, which describe the
        # next table.
        section = (
            rf"(?:^\n)?^[ \t]*+\[\s*+{name}\s*+[\].].*+\n?"
            r"(?:(?:[ \t]*+(?:#.*+)?\n)*+[ \t]*+[^\s\[#].*+\n?)*+"
        )
        document = tomlkit.parse(re.sub(section, "", text, flags=re.MULTILINE))
        with suppress(KeyError):  # What remains is a scalar, an inline table or dotted keys.
            del get_nested_value(document, keys[:-1])[keys[-1]]
        return tomlkit.dumps(document)


def get_nested_value(container: Any, keys: KeyPath) -> Any:
    """Return the value at `keys` in `container`. Raises `LookupError` if there is none."""
    return get_nested_value(container[keys[0]], keys[1:]) if keys else container


def _make_inline_table(values: dict[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    for key, value in values.items():
        table[key] = _make_inline_table(value) if isinstance(value, dict) else value
    return table


class YamlEditor:
    """YAML, edited at the positions that PyYAML reports."""

    max_bytes = 2 * MIB
    comment_markers: tuple[str, ...] = ("#",)

    def parse_text(self, text: str, source: Path) -> Any:
        # PyYAML's own messages quote the file, which may contain secrets.
        message, hint = f"{source} is not valid YAML", "Fix the syntax there."
        try:
            parse_yaml_pairs(text)  # Limits nesting and aliases, which the loader does not.
        except ValueError as error:
            mark = getattr(error.__cause__, "problem_mark", None)
            location = f" (line {mark.line + 1})" if mark else ""
            raise InputError(f"{message}: {error}{location}", hint) from None
        try:
            return yaml.load(text, yaml.CSafeLoader) or {}
        except Exception:  # A tag's constructor can raise any exception.
            raise InputError(f"{message}: a value does not fit its type", hint) from None

    def set_value(self, text: str, keys: KeyPath, value: Any) -> str:
        if pair := _find_yaml_pair(text, keys):
            key_node, value_node = pair
            start, end = _get_offset(text, key_node.end_mark), _find_value_end(text, value_node)
            if value and isinstance(value, dict):
                column = key_node.start_mark.column + 2
                return _insert_block(f"{text[:start]}:{text[end:]}", key_node, value, column)
            return f"{text[:start]}: {_format_flow(value)}{text[end:]}"
        mapping = {keys[-1]: value}
        parent = _find_yaml_pair(text, keys[:-1])
        if not parent:
            return text + "\n" * (text[-1:] not in "\n") + _format_block(mapping)
        key_node, value_node = parent
        if not value_node.value:
            return self.set_value(text, keys[:-1], mapping)
        if value_node.flow_style:
            offset = _get_offset(text, value_node.start_mark) + 1
            return f"{text[:offset]}{keys[-1]}: {_format_flow(value)}, {text[offset:]}"
        return _insert_block(text, key_node, mapping, value_node.value[0][0].start_mark.column)

    def delete_value(self, text: str, keys: KeyPath) -> str:
        pair, parent = _find_yaml_pair(text, keys), _find_yaml_pair(text, keys[:-1])
        assert pair
        start = text.rfind("\n", 0, _get_offset(text, pair[0].start_mark)) + 1
        text = text[:start] + text[_find_value_end(text, pair[1]) :].partition("\n")[2]
        if parent and len(parent[1].value) == 1:  # A key without a value would mean null.
            offset = text.index(":", _get_offset(text, parent[0].end_mark)) + 1
            return f"{text[:offset]} {{}}{text[offset:]}"
        return text


def _find_yaml_pair(text: str, keys: KeyPath) -> tuple[Any, Any] | None:
    """Return the key node and the value node at `keys`, or None."""
    pair, node = None, yaml.compose(text, yaml.CSafeLoader)
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        if not (pair := next((pair for pair in reversed(pairs) if pair[0].value == key), None)):
            return None
        node = pair[1]
    return pair


def _get_offset(text: str, mark: Any) -> int:
    return sum(len(line) + 1 for line in text.split("\n")[: mark.line]) + int(mark.column)


def _find_value_end(text: str, node: Any) -> int:
    # The end mark of a block lies after the comments that follow it, so use its last scalar's.
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return len(text[: _get_offset(text, node.end_mark)].rstrip("\n"))


def _insert_block(text: str, key_node: Any, mapping: dict[Any, Any], column: int) -> str:
    lines = text.split("\n")
    block = indent(_format_block(mapping), " " * column).rstrip("\n")
    lines.insert(key_node.start_mark.line + 1, block)
    return "\n".join(lines)


def _format_block(mapping: dict[Any, Any]) -> str:
    return "".join(
        f"{key}:\n{indent(_format_block(value), '  ')}"
        if value and isinstance(value, dict)
        else f"{key}: {_format_flow(value)}\n"
        for key, value in mapping.items()
    )


def _format_flow(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
