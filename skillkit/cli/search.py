"""`skillkit search`: find the skills that fit a task, or load them."""

import shutil
import sys
import textwrap
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillkit.cli.options import json_option, model_option, open_library, root_option
from skillkit.cli.output import echo, echo_json, format_count, print_stderr

if TYPE_CHECKING:
    from skillkit.library import Library
    from skillkit.search.index import Match

DEFAULT_BUDGET = 6_000
STATUS_DELAY_SECONDS = 0.7


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="QUERY")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print at most N skills.  [default: 5, or 3 with --load]",
)
@click.option("--load", is_flag=True, help="Print the instructions of the skills that fit well.")
@click.option(
    "--budget",
    type=click.IntRange(min=1),
    metavar="TOKENS",
    help=f"Load at most this many tokens. Implies --load.  [default: {DEFAULT_BUDGET}]",
)
@model_option
@root_option
@json_option
def command(
    words: tuple[str, ...],
    limit: int | None,
    load: bool,
    budget: int | None,
    model: str | None,
    roots: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Find the skills that fit a task.

    QUERY is the task in plain words, or a skill's name. It needs no quotes.
    """
    query = " ".join(words)
    library = open_library(roots)
    skill_count_text = format_count(len(library.discoverable_skills), "skill")
    _prepare_search(library, f"Indexing {skill_count_text}. Only the first search waits for this.")
    if load or budget:
        _print_instructions(library, query, limit or 3, budget or DEFAULT_BUDGET, model, as_json)
        return
    matches = library.search(query, limit or 5)
    if as_json:
        echo_json({"matches": [_format_json_row(match) for match in matches]})
    elif matches:
        echo("\n".join(map(_format_entry, matches)))
    else:
        print_stderr(f"No match among {skill_count_text}. Try other words, or `skillkit list`.")


def _prepare_search(library: Library, status: str) -> None:
    """Update the index of `library`. If that takes long, print `status` to a terminal."""
    # A spinner would cost every search an import, and would overwrite a download's progress bar.
    timer = threading.Timer(STATUS_DELAY_SECONDS, print_stderr, [status])
    if sys.stderr.isatty():
        timer.start()
    try:
        library.prepare_search()
    finally:
        timer.cancel()


def _print_instructions(
    library: Library, query: str, limit: int, budget: int, model: str | None, as_json: bool
) -> None:
    text = library.match(query, budget, limit=limit, model=model)
    if as_json:
        echo_json({"text": text})
    elif text:
        echo(text)
    elif closest := library.search(query, 1):
        print_stderr(
            f"No skill both fits well and takes at most {format_count(budget, 'token')}.\n"
            f"hint: The closest is {closest[0].skill.id}. Use `skillkit show`, or raise --budget."
        )
    else:
        print_stderr("No skill matches, so nothing was loaded.")


def _format_json_row(match: Match) -> dict[str, object]:
    skill = match.skill
    return {
        "id": skill.id,
        "name": skill.name,
        "description": skill.description,
        "path": str(skill.path),
        "score": match.score,
    }


def _format_entry(match: Match) -> str:
    description = " ".join(match.skill.description.split())
    if not sys.stdout.isatty():
        return f"{match.skill.id}  {description}"
    width = min(100, max(40, shutil.get_terminal_size().columns))
    lines = textwrap.wrap(description, width - 2, max_lines=3, placeholder=" ...")
    return "\n  ".join([match.skill.id, *lines])
