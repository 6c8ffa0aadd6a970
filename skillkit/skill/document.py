"""Split a skill file into its frontmatter fields and its body."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from frontmatter.default_handlers import YAMLHandler

from skillkit.filesystem import MIB, EncodingError, decode_text, read_bytes
from skillkit.skill.frontmatter import LoadError, ParseIssue, parse_flag, parse_frontmatter

MAX_SKILL_BYTES = 4 * MIB
MAX_FRONTMATTER_LENGTH = 128 * 1024

_HANDLER = YAMLHandler(fm_boundary=re.compile(r"^-{3,}+[^\S\n]*+$", re.MULTILINE))
# Blank lines, comments and a title may precede the opening dashes; prose or a code fence may not.
_COMMENTS = r"(?:[\s\ufeff\u200b]++|<!--.*?-->|(?:#|//|\[//\]:)[^\n]*+)*+"
_PREAMBLE = re.compile(
    rf"{_COMMENTS}(?:(?!---|```|~~~)[^\n:]{{1,120}}\n(?:=+\n)?{_COMMENTS})?", re.DOTALL
)
_BLANK_LINES = re.compile(r"\s*\n")
# Most commands read a skill again just after the scan has parsed it.
_parse_frontmatter_cached = lru_cache(maxsize=2_048)(parse_frontmatter)


@dataclass(frozen=True)
class Document:
    """A parsed skill file."""

    name: str
    description: str
    fields: dict[str, Any]  # Every scalar is a `str`, exactly as it was written.
    spans: dict[str, tuple[int, int]]  # The first and last line number of each field.
    frontmatter: str  # The text between the two lines of dashes.
    body: str
    body_line: int
    text: str  # The whole file, with `\n` line endings.
    digest: str
    repairs: tuple[ParseIssue, ...]  # What the parser corrected. Strict hosts reject such a file.

    @property
    def argument_names(self) -> list[str]:
        """The names in the `arguments` field."""
        declared = self.fields.get("arguments", [])
        names = declared.replace(",", " ").split() if isinstance(declared, str) else declared
        return [name for name in names if isinstance(name, str)]

    def get_flag(self, key: str, default: bool) -> bool:
        """Return the Boolean field `key`, or `default` if it is absent or not a Boolean."""
        return parse_flag(self.fields[key], default) if key in self.fields else default


def read_document(path: str | Path) -> Document:
    """Return the skill file at `path`.

    Raises `LoadError` if it cannot be served, and `InputError` if it cannot be read.
    """
    data = read_bytes(path, MAX_SKILL_BYTES)
    try:
        return parse_document(data, os.path.basename(os.path.dirname(path)))
    except LoadError as error:
        raise LoadError(error.issue, path) from None


def parse_document(data: bytes, directory_name: str) -> Document:
    """Return the skill file with content `data`; `directory_name` replaces a missing name.

    Raises `LoadError` if it cannot be served.
    """
    try:
        text = decode_text(data, "the file")
    except EncodingError as error:
        issue = ParseIssue("encoding", f"wrong encoding: {error.message}", error.hint)
        raise LoadError(issue) from None
    preamble, frontmatter_text, remainder = split_document(text)
    opening_line = preamble.count("\n") + 1
    frontmatter = _parse_frontmatter_cached(frontmatter_text, opening_line)
    repairs = []
    if data.startswith(b"\xef\xbb\xbf"):
        message = "the file starts with a byte-order mark"
        repairs.append(ParseIssue("byte-order-mark", message, "Save it as UTF-8 without one."))
    if preamble:
        message = "the frontmatter is not at the very start of the file"
        repairs.append(ParseIssue("frontmatter-late", message, "Make `---` the first line."))

    description = frontmatter.fields.get("description")
    if not isinstance(description, str) or not description.strip():
        line = frontmatter.spans.get("description", (opening_line,))[0]
        message = f"`description` is {'missing' if description is None else 'empty'}"
        help = "Add `description:`, saying what the skill does and when to use it."
        raise LoadError(ParseIssue("description-missing", message, help, line, "description"))
    name = frontmatter.fields.get("name")
    name = " ".join(name.split()) if isinstance(name, str) else ""
    if not name:
        name = directory_name.encode(errors="replace").decode()
        message = "`name` is missing, so the directory's name is used"
        help = f"Add `name: {name}`."
        repairs.append(ParseIssue("name-missing", message, help, opening_line, "name"))

    # Only whole blank lines are removed: the first line's indent may make it a code block.
    body_start = _match_length(_BLANK_LINES, remainder)
    lines_before_body = frontmatter_text.count("\n") + remainder.count("\n", 0, body_start)
    return Document(
        name=name,
        description=description.strip(),
        fields=dict(frontmatter.fields),
        spans=frontmatter.spans,
        frontmatter=frontmatter_text[1:],
        body=remainder[body_start:].rstrip(),
        body_line=opening_line + lines_before_body,
        text=text,
        digest=sha256(data).hexdigest(),
        repairs=(*repairs, *frontmatter.repairs),
    )


def split_document(text: str) -> tuple[str, str, str]:
    """Return the text before, between and after the two lines of dashes, without parsing YAML.

    Raises `LoadError` if the frontmatter is missing, unclosed or too large.
    """
    start = _match_length(_PREAMBLE, text)
    if not _HANDLER.detect(text[start:]):
        message = "the file has no frontmatter" if text.strip() else "the file is empty"
        help = "Start it with `---`, then `name:` and `description:` lines, then `---`."
        raise LoadError(ParseIssue("frontmatter-missing", message, help))
    try:
        frontmatter, remainder = _HANDLER.split(text[start:])
    except ValueError:
        message = "the frontmatter has no closing `---`"
        help = "Add an unindented line of three dashes after the last field."
        raise LoadError(ParseIssue("frontmatter-unclosed", message, help)) from None
    if len(frontmatter) > MAX_FRONTMATTER_LENGTH:
        size = f"{len(frontmatter):,} characters; the limit is {MAX_FRONTMATTER_LENGTH:,}"
        help = "Move the bulk of it into the body or a bundled file."
        raise LoadError(ParseIssue("frontmatter-too-large", f"the frontmatter has {size}", help))
    return text[:start], frontmatter, remainder


def _match_length(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0
