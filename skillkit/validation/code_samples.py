"""Tell the prose of a Markdown text from its code samples, which the rules must not judge."""

import re
from functools import lru_cache

from skillkit.skill.markdown import parse_blocks

_CODE_SPAN_OR_COMMENT = re.compile(
    r"(?<!`)(`{1,9})(?!`).{1,2000}?(?<!`)\1(?!`)|<!--(?:(?!<!--).){0,2000}?-->", re.DOTALL
)


# Parsing is the slowest step, and several rules parse the same text in turn.
parse_blocks_cached = lru_cache(maxsize=1)(parse_blocks)


def mask_code(text: str, *, blocks_only: bool = False) -> str:
    """Return `text` with spaces in place of code blocks, code spans and comments."""
    lines = text.split("\n")
    for token in parse_blocks_cached(text):
        start, end = token.map or (0, 0)
        if token.type in ("fence", "code_block"):
            lines[start:end] = [" " * len(line) for line in lines[start:end]]
        elif token.type in ("inline", "html_block") and end and not blocks_only:
            block = "\n".join(lines[start:end])
            masked = _CODE_SPAN_OR_COMMENT.sub(lambda m: re.sub(r"[^\n]", " ", m[0]), block)
            lines[start:end] = masked.split("\n")
    return "\n".join(lines)
