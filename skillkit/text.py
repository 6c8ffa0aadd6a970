"""Escape a skill's text so that it cannot alter the prompt around it, and truncate long text."""

import re
from collections.abc import Sequence

_TAG_START = re.compile(r"<(?=\s*+[/!?|]|[^\W\d])")
# Possessive, since backtracking over a long run of whitespace would take quadratic time.
_WRAPPER_TAG_START = re.compile(r"<(?=\s*+/?\s*+skill_(?:content|resources))", re.IGNORECASE)
# Controls, lone surrogates, and characters that a model reads and a person cannot see.
_INVISIBLE_CHARACTER = re.compile(
    r"[\0-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
)


def escape_line(text: str) -> str:
    """Return `text` on one line, without invisible characters and unable to open or close a tag."""
    return _TAG_START.sub("&lt;", _INVISIBLE_CHARACTER.sub("", " ".join(text.split())))


def escape_wrapper_tags(text: str) -> str:
    """Return `text` unchanged, except that it cannot close or forge a skill's wrapper tag."""
    return _WRAPPER_TAG_START.sub("&lt;", text)


def truncate_text(text: str, max_length: int) -> str:
    """Return at most `max_length` characters of `text`, cut at a word boundary if possible."""
    if len(text) <= max_length:
        return text
    space_index = text.rfind(" ", max_length * 2 // 3, max_length)
    return text[: space_index if space_index > 0 else max_length - 1].rstrip(" ,;:") + "…"


def join_first_items(items: Sequence[str], max_count: int) -> str:
    """Return the first `max_count` of `items` separated by commas, and the count of the others."""
    omitted_count = len(items) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:max_count]) + suffix
