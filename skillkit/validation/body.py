"""Rules on the text of a skill's body: its size, and placeholders from a template."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

from skillkit.skill.markdown import find_headings
from skillkit.skill.scaffold import PLACEHOLDER_INSTRUCTIONS
from skillkit.tokens.counters import counter_for
from skillkit.validation.code_samples import mask_code
from skillkit.validation.rules import (
    Finding,
    SkillSource,
    compute_positions,
    make_finding,
    memoize_by_text,
)

MAX_BODY_TOKENS = 5_000
MAX_BODY_LINES = 500
# Tokenizers differ by about this factor, so a smaller excess is only a note.
BODY_TOKEN_TOLERANCE = 1.1
MAX_SUGGESTED_SECTIONS = 4

_REFERENCE_HEADING = re.compile(
    r"(?i)example|reference|troubleshoot|template|appendix|faq|api|error"
)
_TEMPLATE_DIRECTORY = re.compile(r"_?(?:skill-)?(?:template|skeleton)(?:-skill)?|skill-name")
# The markers that other skill generators leave.
_TEMPLATE_MARKER = re.compile(r"(?m)^(?:#+ )?(?:\[TODO: |Insert instructions below$)")


class _Section(NamedTuple):
    line_index: int
    line_count: int
    title: str
    token_count: int


def check_body_size(source: SkillSource) -> Iterator[Finding]:
    """Yield a finding if the body exceeds the specification's advice on tokens or lines."""
    body, counter = source.document.body, counter_for(None)
    line_count = body.count("\n") + 1
    if line_count <= MAX_BODY_LINES and _estimate_max_tokens(body) <= MAX_BODY_TOKENS:
        return
    token_count = _count_tokens(body)
    if line_count <= MAX_BODY_LINES and token_count <= MAX_BODY_TOKENS:
        return
    message = (
        f"the body has {token_count:,} tokens ({counter.name}) in {line_count:,} lines; "
        f"the advice is at most {MAX_BODY_TOKENS:,} and {MAX_BODY_LINES}"
    )
    sections = _select_sections_to_move(body)
    titles = ", ".join(f'"{s.title[:60]}" ({s.token_count:,} tokens)' for s in sections)
    help = f"Move {titles or 'the details'} into files under references/, and link to them."
    line = source.document.body_line + (sections[0].line_index if sections else 0)
    # Tokens are the cost, so a body with many short lines is only a note.
    finding = make_finding("body-too-long", source.path, message, help, line)
    is_over_budget = token_count > BODY_TOKEN_TOLERANCE * MAX_BODY_TOKENS
    yield finding if is_over_budget else replace(finding, severity="note", subject="size")


def is_template_directory(directory: Path) -> bool:
    """Return whether the skill in `directory` is a collection's template for new skills."""
    return bool(_TEMPLATE_DIRECTORY.fullmatch(directory.name))


def check_template_text(source: SkillSource) -> Iterator[Finding]:
    """Yield a finding if the body still has the placeholder text of a skill generator."""
    body = source.document.body
    offsets = [offset for text in PLACEHOLDER_INSTRUCTIONS if (offset := body.find(text)) >= 0]
    may_have_marker = "[TODO: " in body or "Insert instr" in body  # Faster than the pattern.
    if may_have_marker and not is_template_directory(source.path.parent):
        offsets += [match.start() for match in _TEMPLATE_MARKER.finditer(body)]
    prose = mask_code(body) if offsets else ""
    offsets = sorted(offset for offset in offsets if prose[offset] != " ")
    for line, column in compute_positions(body, offsets[:1]):
        message = "the body still has the template's placeholder text"
        help = "Replace it with this skill's instructions, and write real trigger tests."
        line += source.document.body_line - 1
        yield make_finding("template-unedited", source.path, message, help, line, column)


def _estimate_max_tokens(text: str) -> float:
    """Return a high estimate, which spares most bodies the tokenizer, the slowest of all checks.

    A token has at least one byte. Even random lowercase letters average two to a token.
    """
    data = text.encode()
    return (len(data) + len(data.translate(None, ascii_lowercase.encode()))) / 2


@memoize_by_text
def _count_tokens(text: str) -> int:
    return counter_for(None).count(text)


@memoize_by_text
def _select_sections_to_move(body: str) -> list[_Section]:
    """Return the fewest sections whose removal brings `body` within the limits."""
    lines, headings = body.split("\n"), find_headings(body)
    levels = [heading.level for heading in headings]
    level = min((level for level in set(levels) if levels.count(level) > 1), default=0)
    starts = [(heading.line, heading.title) for heading in headings if heading.level <= level]
    sections = [
        _Section(start, end - start, title, counter_for(None).count("\n".join(lines[start:end])))
        for (start, title), (end, _) in pairwise([*starts, (len(lines), "")])
    ]
    # Reference material should move before the steps that every use needs.
    sections.sort(key=lambda s: -s.token_count * (3 if _REFERENCE_HEADING.search(s.title) else 1))
    selected, token_count, line_count = [], _count_tokens(body), len(lines)
    for section in sections[:MAX_SUGGESTED_SECTIONS]:
        if token_count > MAX_BODY_TOKENS or line_count > MAX_BODY_LINES:
            selected.append(section)
            token_count -= section.token_count
            line_count -= section.line_count
    return selected
