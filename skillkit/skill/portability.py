"""Predict whether a strict host accepts frontmatter that skillkit loads.

The reference is the MCP skills extension, which types scalars by the YAML 1.2 core schema.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import yaml

from skillkit.skill.document import Document
from skillkit.skill.frontmatter import MAX_NESTING

SPEC_FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
MAX_PORTABLE_FRONTMATTER_LENGTH = 65_536

_NON_FINITE_NUMBER = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_EXPONENTIAL_NUMBER = re.compile(r"[-+]?[0-9]++(?:\.[0-9]*)?[eE]\+?[0-9]+")
_SCALAR_TYPES = {
    "null": re.compile(r"|~|null|Null|NULL"),
    "a boolean": re.compile(r"true|True|TRUE|false|False|FALSE"),
    "a number": re.compile(
        r"0o[0-7]+|0x[0-9a-fA-F]+|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
    ),
}


class PortabilityProblem(NamedTuple):
    """One reason that a strict host refuses a skill. `line` and `column` count from 1."""

    kind: Literal["typed", "duplicate", "alias", "block"]
    message: str
    help: str
    line: int = 1
    column: int = 1
    length: int = 0  # Of a typed scalar.
    keys: tuple[str, ...] = ()  # The path to the value. A list item has its index as its key.


class _Node(NamedTuple):
    keys: tuple[str, ...]
    event: yaml.NodeEvent
    line: int
    column: int
    is_duplicate: bool


def find_portability_problems(document: Document, data: bytes) -> list[PortabilityProblem]:
    """Return the problems of `document`, parsed from `data`, beyond those in its `repairs`."""
    if any(issue.code == "yaml-invalid" for issue in document.repairs):
        return []
    problems = [_check_block(document, data), *map(_check_node, _iterate_nodes(document))]
    return [problem for problem in problems if problem]


def _check_block(document: Document, data: bytes) -> PortabilityProblem | None:
    frontmatter = document.frontmatter
    header_lines = data.splitlines(keepends=True)[: document.body_line - 1] if b"\r" in data else []
    text_lines = document.text.split("\n", document.body_line)[: document.body_line]
    delimiters = [line for line in text_lines if line.startswith("---")][:2]
    if len(frontmatter) > MAX_PORTABLE_FRONTMATTER_LENGTH - len("---\n"):
        message = f"the frontmatter has {len(frontmatter):,} characters"
        help = "Move the bulk of it into the body or a bundled file."
    elif match := re.search("[\x85\u2028\u2029\ufeff]", frontmatter):
        message, help = f"the frontmatter contains U+{ord(match[0]):04X}", "Remove that character."
    elif any(line.endswith(b"\r") for line in header_lines):
        message = "a line ends in a bare carriage return"
        help = "Save the file with LF or CRLF line endings."
    elif any(line.rstrip(" \t") != "---" for line in delimiters):
        message = "the frontmatter is not between two plain `---` lines"
        help = "Write just three dashes."
    else:
        return None
    return PortabilityProblem("block", message, help)


def _check_node(node: _Node) -> PortabilityProblem | None:
    key_path, position = f"`{'.'.join(node.keys):.200}`", (node.line, node.column)
    if type_name := _find_non_string_type(node):
        length = len(getattr(node.event, "value", ""))
        message = f"YAML reads {key_path} as {type_name}"
        help = "Put the value in quotes." if length else "Give it a value, or remove it."
        return PortabilityProblem("typed", message, help, *position, length, node.keys)
    if node.is_duplicate and len(node.keys) > 1:
        message = f"{key_path} is given twice"
        return PortabilityProblem("duplicate", message, "Keep one.", *position, 0, node.keys)
    if isinstance(node.event, yaml.AliasEvent) or getattr(node.event, "tag", None):
        message, help = "this is a YAML alias or tag", "Write the value out."
        return PortabilityProblem("alias", message, help, *position, 0, node.keys)
    return None


def _find_non_string_type(node: _Node) -> str:
    """Return the type that YAML gives a value that has to be a string or JSON, or ""."""
    event = node.event
    if not isinstance(event, yaml.ScalarEvent) or event.style or event.tag:
        return ""
    # A commit hash such as 123e4567 overflows.
    overflows = _EXPONENTIAL_NUMBER.fullmatch(event.value) and math.isinf(float(event.value))
    if overflows or _NON_FINITE_NUMBER.fullmatch(event.value):
        return "a number that JSON lacks"
    if node.keys[0] in SPEC_FIELDS and len(node.keys) <= 1 + (node.keys[0] == "metadata"):
        return next(
            (name for name, form in _SCALAR_TYPES.items() if form.fullmatch(event.value)), ""
        )
    return ""


def _iterate_nodes(document: Document) -> Iterator[_Node]:
    """Yield the values of the frontmatter, as far as it is valid YAML."""
    first_line = document.text.partition(f"\n{document.frontmatter}")[0].count("\n") + 2
    events = yaml.parse(document.frontmatter, yaml.CBaseLoader)

    def iterate_children(keys: tuple[str, ...], is_mapping: bool) -> Iterator[_Node]:
        seen_keys: set[str] = set()
        while isinstance(event := next(events), yaml.NodeEvent) and len(keys) <= MAX_NESTING:
            key = str(len(seen_keys))
            if is_mapping:
                key, event = getattr(event, "value", ""), next(events)
            if not isinstance(event, yaml.NodeEvent) or not (mark := event.start_mark):
                return
            yield _Node(
                (*keys, key), event, first_line + mark.line, mark.column + 1, key in seen_keys
            )
            seen_keys.add(key)
            if isinstance(event, yaml.CollectionStartEvent):
                yield from iterate_children((*keys, key), isinstance(event, yaml.MappingStartEvent))

    with suppress(yaml.YAMLError):
        if any(isinstance(event, yaml.MappingStartEvent) for event in events):
            yield from iterate_children((), is_mapping=True)
