"""Find the blocks and headings of a Markdown text."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_HEADING_OR_FENCE = re.compile(
    r"\n(?=[-*+ \t\d.)]*+[#`~])"  # Rejects most lines faster than the alternatives would.
    r"(?: {0,3}(#{1,6})[ \t](.*)|([ \t]*+(?:[-*+] ++|\d++[.)] ++)?)(`{3,}+(?!.*`)|~{3,})(.*))"
)
_CLOSING_MARKS = re.compile(r"\s#+$")


@dataclass(frozen=True, slots=True)
class Heading:
    """A `#` heading."""

    line: int  # Counted from 0.
    level: int
    title: str
    offset: int = field(default=0, compare=False)  # The index of its line's first character.


def parse_blocks(text: str) -> list[Token]:
    """Return the block tokens of `text`. Skipping inline markup is several times faster."""
    return _create_parser().parse(text)


def find_headings(text: str) -> list[Heading]:
    """Return the `#` headings of `text` that are outside code blocks.

    Every long result is split at these, and `parse_blocks` would take nine tenths of the call.
    """
    text = f"\n{text}"
    headings = []
    fence, indent, line, offset = "", 0, 0, 0
    for match in _HEADING_OR_FENCE.finditer(text):
        level, title, prefix, fence_marker, suffix = match.groups()
        if fence_marker and not fence:
            # Outside a list, four spaces make a line part of an indented sample.
            if len(prefix) < 4 or prefix.strip():
                fence, indent = fence_marker, len(prefix) if prefix.strip() else 0
        elif fence_marker:
            if (
                fence_marker.startswith(fence)
                and not (prefix + suffix).strip()
                and len(prefix) < indent + 4
            ):
                fence = ""
        elif not fence:
            line += text.count("\n", offset, match.start())
            offset, title = match.start(), _CLOSING_MARKS.sub("", title.strip()).strip()
            headings.append(Heading(line, len(level), title, offset))
    return headings


@cache
def _create_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt().disable("inline")
