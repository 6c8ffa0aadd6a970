"""Split long text into pages that a host delivers whole, preferably at Markdown headings."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise

from skillkit.errors import InputError
from skillkit.skill.markdown import find_headings
from skillkit.text import escape_line, truncate_text

MAX_LINES = 1_900  # OpenCode truncates a result at 2,000 lines, however short they are.
_FOOTER_BYTES = 480
_MAX_FOOTER_HEADINGS = 30
_MAX_MARKDOWN_BYTES = 5 << 20


@dataclass(frozen=True)
class Page:
    """One page of a text. `number` counts from 1."""

    text: str
    number: int = 1
    page_count: int = 1
    later_headings: tuple[str, ...] = ()

    def format_footer(self, tool: str) -> str:
        """Return what remains and how to request it from `tool`, or "" for a single page."""
        if self.page_count == 1:
            return ""
        position = f"\n[Page {self.number} of {self.page_count}"
        if self.number == self.page_count:
            return f"{position}: the end.]"
        titles = escape_line("; ".join(self.later_headings)).encode()[:300].decode(errors="ignore")
        contents = f" Still to come: {truncate_text(titles, 240)}." if titles else ""
        return f"{position}. Call {tool} again with page={self.number + 1} for the rest.{contents}]"


def paginate(text: str, page_bytes: int, *, markdown: bool = True) -> list[Page]:
    """Return pages of at most `page_bytes`, footer included, whose texts concatenate to `text`.

    If `text` is `markdown`, pages start at headings where possible.
    """
    data = text.encode(errors="replace")
    if len(data) <= page_bytes and data.count(b"\n") < MAX_LINES:
        return [Page(data.decode())]
    headings = find_headings(text) if markdown and len(data) <= _MAX_MARKDOWN_BYTES else []
    sections = (text[start:end] for start, end in pairwise([0, *(h.offset for h in headings)]))
    heading_offsets = list(accumulate(len(part.encode(errors="replace")) for part in sections))
    max_bytes = max(page_bytes - _FOOTER_BYTES, 16)
    boundaries = [0]
    while boundaries[-1] < len(data):
        boundaries.append(_find_page_end(data, boundaries[-1], max_bytes, heading_offsets))
    pages = []
    for number, end in enumerate(boundaries[1:], 1):
        next_index = bisect_right(heading_offsets, end - 1)
        later_headings = headings[next_index : next_index + _MAX_FOOTER_HEADINGS]
        titles = tuple(heading.title for heading in later_headings)
        page_text = data[boundaries[number - 1] : end].decode()
        pages.append(Page(page_text, number, len(boundaries) - 1, titles))
    return pages


def select_page(pages: list[Page], number: int) -> Page:
    """Return page `number` of `pages`. Raises `InputError` if it is out of range."""
    if not 1 <= number <= len(pages):
        valid = f"a page from 1 to {len(pages)}" if len(pages) > 1 else "page 1, the only one"
        raise InputError(f"there is no page {number}", f"Ask for {valid}.")
    return pages[number - 1]


def _find_page_end(data: bytes, start: int, max_bytes: int, heading_offsets: list[int]) -> int:
    while data.count(b"\n", start, start + max_bytes) >= MAX_LINES:
        max_bytes = max_bytes * 3 // 4
    end = start + max_bytes
    if end >= len(data):
        return len(data)
    # A page of less than a quarter of the limit would not justify its tool call.
    earliest_end = start + max_bytes // 4
    heading_count = bisect_right(heading_offsets, end)
    if heading_count and heading_offsets[heading_count - 1] > earliest_end:
        return heading_offsets[heading_count - 1]
    for separator in (b"\n\n", b"\n", b" "):
        if (position := data.rfind(separator, earliest_end, end)) > 0:
            return position + len(separator)
    while data[end] & 0xC0 == 0x80:  # A UTF-8 continuation byte.
        end -= 1
    return end
