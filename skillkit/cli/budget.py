"""`skillkit budget`: what the skills cost in tokens."""

import sys
from pathlib import Path

import click

from skillkit.budget.render import format_saving, render_budget_html
from skillkit.budget.report import Budget
from skillkit.cli.options import (
    TokenCountType,
    find_argument_path,
    host_option,
    json_option,
    model_option,
    open_library,
    paths_argument,
    root_option,
    window_option,
)
from skillkit.cli.output import (
    echo,
    echo_json,
    format_count,
    print_stderr,
    show_progress,
)
from skillkit.cli.tables import print_table, print_window, render_bar
from skillkit.filesystem import write_atomic
from skillkit.links import check_links

MAX_PRINTED_EXCESSES = 20


@click.command()
@paths_argument
@root_option
@model_option
@window_option
@host_option
@click.option("--load", multiple=True, metavar="NAME", help="Count this skill as loaded.")
@click.option(
    "--top",
    default=20,
    type=click.IntRange(0),
    metavar="N",
    help="Show the N skills that cost most to load; 0 for all.  [default: 20]",
)
@click.option(
    "--max-catalog", type=TokenCountType(), help="Exit 1 if the catalog, as served, is larger."
)
@click.option("--max-body", type=TokenCountType(), help="Exit 1 if any body is larger.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page with charts and a sortable table.",
)
@json_option
def command(
    paths: tuple[Path, ...],
    roots: tuple[Path, ...],
    model: str | None,
    window: int | None,
    host: str | None,
    load: tuple[str, ...],
    top: int,
    max_catalog: int | None,
    max_body: int | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Show what the skills cost: in every request, when loaded, and when their files are read.

    Each PATH is a skill's name or path, or a directory of skills. The default is all skills.
    """
    library = open_library(_resolve_roots(paths, roots) if paths else roots, host=host)
    with show_progress() as progress:
        budget = library.budget(model, window=window, skills=load, progress=progress)
    excesses = budget.find_excesses(max_catalog, max_body)
    if as_json:
        echo_json({**budget.to_json(), "excesses": excesses})
    else:
        _print_budget(budget, top or len(budget.skills))
    if error_count := sum(problem.severity == "error" for problem in library.problems):
        files = format_count(error_count, "file")
        print_stderr(f"Left out: {files} that did not load. See `skillkit list`.")
    if html:
        check_links(html)
        write_atomic(html, render_budget_html(budget).encode(errors="replace"))
        print_stderr(f"Wrote {html}.")
    for excess in excesses[:MAX_PRINTED_EXCESSES]:
        echo(f"too large: {excess}", err=True, color="red")
    if omitted_excesses := excesses[MAX_PRINTED_EXCESSES:]:
        print_stderr(f"And {len(omitted_excesses):,} more; --json lists them all.")
    if excesses:
        sys.exit(1)


def _resolve_roots(paths: tuple[Path, ...], roots: tuple[Path, ...]) -> list[Path]:
    """Return the directory that each of `paths` names, or that of the skill with this name."""
    library = open_library(roots, quiet=True)
    return [
        find_argument_path(library, str(path)) or library.get(str(path)).folder for path in paths
    ]


def _print_budget(budget: Budget, max_rows: int) -> None:
    echo(f"{format_count(len(budget.skills), 'skill')}, {budget.model} ({budget.counter.label})\n")
    print_window(budget.window)
    for note in budget.list_notes():
        echo(note)
    if not budget.skills:
        return
    echo()
    max_load_tokens = budget.skills[0].level2
    rows: list[list[object]] = [
        [
            skill.id,
            skill.level1,
            skill.level2,
            skill.level3,
            render_bar([skill.level2], max_load_tokens),
        ]
        for skill in budget.skills[:max_rows]
    ]
    rows.append([f"all {len(budget.skills):,}", *budget.level_totals, ""])
    print_table(["Skill", ">description", ">body", ">files", "cost of a load"], rows)
    if omitted_skills := budget.skills[max_rows:]:
        omitted = format_count(len(omitted_skills), "smaller skill")
        echo(f"Not shown: {omitted}. See --top and --html.")
    if uncounted_files := sum(skill.uncounted for skill in budget.skills):
        echo(f"Not counted: {format_count(uncounted_files, 'binary or unreadable file')}.")
    saving = format_saving(budget.request_tokens, budget.all_bodies)
    echo(f"\nEvery request includes {budget.request_tokens:,} tokens.")
    echo(f"Loading every body would take {budget.all_bodies:,}: {saving}.")
