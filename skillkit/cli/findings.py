"""Format findings and diffs for a terminal. Each line is escaped before it is coloured."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import unified_diff
from functools import lru_cache
from heapq import nsmallest
from itertools import count
from pathlib import Path

import click
from rich.cells import cell_len, set_cell_size

from skillkit.cli.output import escape_log_line, format_count
from skillkit.validation.fixes import FileChange
from skillkit.validation.rules import RULES, Finding
from skillkit.validation.security import mask_keys, read_quotable_line

SEVERITY_COLORS = {"error": "red", "warning": "yellow", "note": "cyan"}
# Fixes change only the frontmatter, so comparing the rest of a long file would be wasted.
MAX_DIFF_LINES = 2_000


def format_path(path: Path) -> str:
    """Return `path` on one line, relative to the working directory if it is below it."""
    return escape_log_line(str(path).removeprefix(os.getcwd().rstrip(os.sep) + os.sep))


def format_concise(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield one line for each of `findings`."""
    for finding in findings:
        yield f"{_format_location(finding)}: {_format_heading(finding)}"


def format_full(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield each of `findings` with its source line and its help."""
    width = max(shutil.get_terminal_size((100, 24)).columns, 40)
    for finding in findings:
        margin = " " * len(str(finding.line))
        yield _format_heading(finding)
        yield f"{margin}--> {_format_location(finding)}"
        if excerpt := _format_excerpt(finding, width - len(margin) - 4):
            yield f"{margin} |\n{finding.line} | {escape_log_line(excerpt[0])}"
            yield f"{margin} | {_colorize(excerpt[1], finding.severity)}"
        yield f"help: {escape_log_line(finding.help)}\n"


def select_most_severe(findings: Sequence[Finding], max_count: int) -> list[Finding]:
    """Return `max_count` findings. Rules alternate, so that a frequent one hides no other."""
    counters = {code: count() for code in RULES}
    severities = list(SEVERITY_COLORS)
    return nsmallest(
        max_count, findings, lambda f: (severities.index(f.severity), next(counters[f.code]))
    )


def format_summary(findings: Sequence[Finding], skill_count: int) -> str:
    """Return the closing line, with the count for each severity."""
    counts: Counter[str] = Counter(finding.severity for finding in findings)
    parts = [format_count(counts[name], name) for name in SEVERITY_COLORS if counts[name]]
    summary = f"Checked {format_count(skill_count, 'skill')}: {', '.join(parts) or 'no problems'}."
    fixable_count = sum(finding.fixable for finding in findings)
    return summary + (f" [*] {fixable_count:,} can be fixed with --fix." if fixable_count else "")


def format_statistics(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield the count for each rule, highest first."""
    for (code, severity), total in Counter((f.code, f.severity) for f in findings).most_common():
        yield f"{total:7,}  {severity:7}  {code}"


def format_diff(change: FileChange) -> Iterator[str]:
    """Yield the lines of a unified diff of `change`."""
    name = format_path(change.path)
    old_lines, new_lines = (
        mask_keys(content.decode()).split("\n")
        for content in (change.old_content, change.new_content)
    )
    tail_length = max(min(len(old_lines), len(new_lines)) - MAX_DIFF_LINES, 0)
    if tail_length and old_lines[-tail_length:] == new_lines[-tail_length:]:
        del old_lines[-tail_length:], new_lines[-tail_length:]
    # Context lines could contain a secret of a kind that is not recognised.
    for line in unified_diff(old_lines, new_lines, name, name, n=0, lineterm=""):
        yield escape_log_line(line.removesuffix("\r")).replace("\ufeff", "\\ufeff")


def print_lines(lines: Iterable[str]) -> None:
    """Print formatted `lines`. `echo` would escape their colours and annotations."""
    if text := "\n".join(lines):
        click.echo(text)


def _format_location(finding: Finding) -> str:
    return f"{format_path(finding.path)}:{finding.line}:{finding.column}"


def _format_heading(finding: Finding) -> str:
    label = _colorize(f"{finding.severity}[{finding.code}]", finding.severity)
    return f"{label}{' [*]' if finding.fixable else ''} {escape_log_line(finding.message)}"


@lru_cache(maxsize=512)
def _colorize(text: str, severity: str) -> str:
    return click.style(text, fg=SEVERITY_COLORS[severity], bold=True)


def _format_excerpt(finding: Finding, width: int) -> tuple[str, str] | None:
    """Return the finding's line, cut to `width` cells around its span, and the carets below it."""
    line, start = read_quotable_line(finding).rstrip(), finding.column - 1
    if len(line) <= start or line == "---":
        return None
    end = start + finding.length if finding.length else len(line)
    before = _escape_unprintable(line[max(start - width, 0) : start])
    span = _escape_unprintable(line[start:end][:width])
    if cell_len(before + span) > width and cell_len(before) > width // 3:
        before = "..." + set_cell_size(before[::-1], width // 3)[::-1]
    text = before + span + _escape_unprintable(line[end : end + width])
    if cell_len(text) > width:
        text = set_cell_size(text, width - 3) + "..."
    return text, " " * cell_len(before) + "^" * min(cell_len(span), width - cell_len(before))


def _escape_unprintable(text: str) -> str:
    text = text.replace("\t", "    ")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
