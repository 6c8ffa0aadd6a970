"""Tables with bars, for the commands that show where tokens go."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence

import click
from rich.table import Table
from rich.text import Text

from skillkit.budget.window import WindowAllocation, format_percent
from skillkit.cli.output import PIPE_WIDTH, create_console, escape_controls

BAR_WIDTH = 20
# They differ in shade as well as colour, so a stacked bar reads in a pipe or a log.
_UNICODE_BLOCKS, _ASCII_BLOCKS = "█▓░", "#=-"
_COLORS = ("cyan", "blue", "bright_black")


def render_bar(values: Sequence[float], total: float, width: int = BAR_WIDTH) -> Text:
    """Return a stacked bar of up to three `values`, scaled so that `total` fills `width` cells."""
    text, cumulative_value = Text(), 0.0
    for level, value in enumerate(values):
        cumulative_value += value
        end = min(width, round(width * cumulative_value / total)) if total else 0
        text.append_text(render_swatch(level, end - len(text)))
    return text if text or not cumulative_value else Text("|", _COLORS[0])


def render_swatch(level: int, width: int = 1) -> Text:
    """Return `width` cells in the style of a stacked bar's segment at index `level`."""
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    blocks = _UNICODE_BLOCKS if is_unicode else _ASCII_BLOCKS
    return Text(blocks[level] * width, _COLORS[level])


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, fold: bool = True
) -> None:
    """Print `rows` under `columns`. A heading that starts with `>` marks a numeric column.

    Without `fold`, a pipe gets each row on one line, so that grep finds a long name.
    """
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for index, heading in enumerate(columns):
        is_numeric = heading.startswith(">")
        table.add_column(
            Text(escape_controls(heading.removeprefix(">"))),
            justify="right" if is_numeric else "left",
            overflow="fold",
            no_wrap=index > 0,
        )
    for row in rows:
        table.add_row(*map(_format_cell, row))
    console = create_console()
    if not (fold or sys.stdout.isatty() or "COLUMNS" in os.environ):
        console.width = PIPE_WIDTH
    console.print(table)


def print_window(allocation: WindowAllocation, changes: Mapping[str, str] | None = None) -> None:
    """Print the parts of `allocation` as bars. `changes` says how often each part changes."""
    rows = [*allocation.list_rows(), ("free", max(allocation.free, 0))]
    window = allocation.window

    def create_cells(name: str, tokens: int) -> list[object]:
        note = [changes.get(name, "")] if changes else []
        return [name, *note, tokens, format_percent(tokens / window), render_bar([tokens], window)]

    headings = ["Window", *(["changes"] if changes else []), ">tokens", ">share", ""]
    print_table(headings, (create_cells(*row) for row in rows))
    click.secho(f"{allocation.format_summary()}.", fg=None if allocation.fits else "red")


def _format_cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text(f"{value:,}" if isinstance(value, int) else escape_controls(value))
