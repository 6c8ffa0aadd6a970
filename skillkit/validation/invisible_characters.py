"""The rule `invisible-character`: text that a model reads and a reviewer cannot see."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from skillkit.validation.rules import (
    Finding,
    compute_positions,
    make_finding,
    memoize_by_text,
)

MAX_FINDINGS_PER_FILE = 20

_INVISIBLE_SEQUENCE = re.compile(
    "[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069"
    "\u3164\ufe00-\ufe0f\ufeff\U000e0000-\U000e007f\U000e0100-\U000e01ef]+"
)
# A joiner or a selector shapes emoji and many scripts; a mark orders right-to-left text.
_SHAPING_SEQUENCE = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]?[\u180e\u200c-\u200f]?")
_FLAG_EMOJI = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")
_THAI_TO_KHMER = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")


def check_invisible_characters(path: Path, text: str) -> Iterator[Finding]:
    """Yield findings for the characters in `text` that a model reads and a reviewer cannot see."""
    sequences = _find_invisible_sequences(text)
    positions = compute_positions(text, sequences)
    help = "Remove it. Hidden text can carry instructions, and breaks commands when copied."
    for sequence, position in zip(sequences.values(), positions, strict=True):
        name = unicodedata.name(sequence[0], "control character").lower()
        prefix = f"{len(sequence):,} invisible characters, from" if sequence[1:] else "invisible"
        message = f"{prefix} U+{ord(sequence[0]):04X} {name}"
        yield make_finding("invisible-character", path, message, help, *position, len(sequence))


@memoize_by_text
def _find_invisible_sequences(text: str) -> dict[int, str]:
    """Return the first suspicious sequence on each line, by offset."""
    sequences, line_end = {}, -1
    for match in _INVISIBLE_SEQUENCE.finditer(text):
        if match.start() > line_end and not _is_typographic(text, match):
            sequences[match.start()] = match[0]
            line_end = text.find("\n", match.end())
            if line_end < 0 or len(sequences) == MAX_FINDINGS_PER_FILE:
                break
    return sequences


def _is_typographic(text: str, match: re.Match[str]) -> bool:
    """Return whether the adjacent emoji or writing system needs the matched sequence."""
    sequence, (start, end) = match[0], match.span()
    adjacent = text[max(start - 1, 0) : start] + text[end : end + 1]
    if sequence in ("\ufe0e", "\ufe0f"):
        return True
    if _SHAPING_SEQUENCE.fullmatch(sequence) and not adjacent.isascii():
        return True
    if sequence in ("\u200b", "\u200e") and "`" in adjacent:  # It escapes a Markdown fence.
        return True
    if sequence == "\u200b" and adjacent in ("\n\n", "[]"):  # A heading's anchor in a copied page.
        return True
    if sequence == "\u200b":  # It separates words in these scripts.
        return bool(_THAI_TO_KHMER.search(adjacent))
    if len(sequence) == 1 and sequence in "\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069":
        return bool(_RIGHT_TO_LEFT.search(text, max(start - 80, 0), end + 80))
    return bool(_FLAG_EMOJI.fullmatch(text, max(start - 1, 0), end))
