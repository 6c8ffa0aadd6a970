"""`skillkit usage`: which skills were loaded, never loaded, or probably missed."""

from collections import Counter
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

import click

from skillkit.cli.options import json_option, model_option, open_library, root_option
from skillkit.cli.output import (
    echo,
    echo_json,
    escape_controls,
    format_count,
    print_stderr,
    replace_parameter_names,
    show_progress,
)
from skillkit.errors import InputError
from skillkit.filesystem import write_atomic
from skillkit.links import check_links
from skillkit.text import truncate_text

if TYPE_CHECKING:
    from skillkit.library import Library
    from skillkit.usage.report import UsageReport

DEFAULT_PERIOD = timedelta(days=30)
MAX_PRINTED_PROBLEMS = 3
MAX_COMMAND_CHARACTERS = 2_000
PREVIEW_CHARACTERS = 70


@click.command()
@click.argument(
    "paths", nargs=-1, metavar="[TRANSCRIPT]...", type=click.Path(readable=False, path_type=Path)
)
@click.option("--user", is_flag=True, help="Read the transcripts of all of your projects.")
@click.option(
    "--since",
    metavar="DATE",
    type=click.DateTime(),
    help="Start at this date, such as 2027-01-31.  [default: 30 days ago; none for named files]",
)
@root_option
@model_option
@click.option(
    "--top",
    default=15,
    type=click.IntRange(0),
    metavar="N",
    help="Show N rows of each list; 0 for all.  [default: 15]",
)
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page with charts. It contains the missed prompts.",
)
@click.option(
    "--export-tests", is_flag=True, help="Offer to add each missed prompt to the trigger tests."
)
@json_option
def command(
    paths: tuple[Path, ...],
    user: bool,
    since: datetime | None,
    roots: tuple[Path, ...],
    model: str | None,
    top: int,
    html: Path | None,
    export_tests: bool,
    as_json: bool,
) -> None:
    """Show which skills your assistants loaded, never loaded, or probably missed.

    Reads this project's transcripts from Claude Code, Codex, Gemini CLI and OpenCode, or each
    TRANSCRIPT, which is a file or a directory. Nothing leaves this machine.
    """
    from skillkit.usage.aggregation import build_usage_report

    if not since and not paths:
        since = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0) - DEFAULT_PERIOD
    if since and since.year <= 1970:
        raise click.BadParameter("the year must be after 1970", param_hint="--since")
    library = open_library(roots)
    with show_progress() as progress:
        report = build_usage_report(
            library,
            paths,
            user=user,
            since=since.astimezone() if since else None,
            model=model,
            progress=progress,
        )
    root_options = [argument for root in roots for argument in ("--root", str(root))]
    disable_command = report.format_disable_command([*(["--user"] if user else []), *root_options])
    if as_json:
        echo_json({**report.to_json(), "disable_command": disable_command or None})
    elif report.transcript_counts:
        _print_report(report, disable_command, top or None)
    _print_coverage_warnings(report, is_project_scope=not (user or paths))
    if html:
        from skillkit.budget.render import render_page
        from skillkit.usage.report import PAGE_TEMPLATE

        check_links(html)
        page = render_page(PAGE_TEMPLATE, report=report, disable_command=disable_command)
        write_atomic(html, page.encode(errors="replace"), private=True)
        print_stderr(f"Wrote {html}. It quotes your prompts, so check it before you share it.")
    if export_tests:
        _export_tests(library, report)


def _print_report(report: UsageReport, disable_command: str, max_rows: int | None) -> None:
    from skillkit.cli.tables import print_table, render_bar

    echo(f"Read {report.format_sources()}.\n")
    if loaded := report.loaded_skills:
        rows = [
            [
                skill.id if skill.in_library else f"{skill.id} *",
                skill.load_count,
                skill.native_load_count,
                f"{skill.last_used.astimezone():%Y-%m-%d}" if skill.last_used else "",
                render_bar(
                    [skill.load_count - skill.native_load_count, skill.native_load_count],
                    loaded[0].load_count,
                ),
            ]
            for skill in loaded[:max_rows]
        ]
        print_table(["Loaded", ">loads", ">native", "last use", ""], rows, fold=False)
        _print_omitted_count(len(loaded), max_rows)
        if not all(skill.in_library for skill in loaded[:max_rows]):
            echo("* Not among the skills that skillkit serves here.")
    else:
        echo("No skill was loaded in them.")
    if unused := report.unused_skills:
        echo()
        rows = [
            [
                skill.id,
                skill.description_tokens,
                skill.missed_count or "",
                render_bar([skill.description_tokens], unused[0].description_tokens),
            ]
            for skill in unused[:max_rows]
        ]
        heading = "No load found" if report.unreadable else "Never loaded"
        print_table([heading, ">tokens", ">misses", ""], rows, fold=False)
        _print_omitted_count(len(unused), max_rows)
        echo(report.format_unused_cost())
        if max_rows and len(disable_command) > MAX_COMMAND_CHARACTERS:
            echo("Pass --top 0 for the `skillkit disable` command that lists them.")
        elif disable_command:
            echo(f"To disable those that fit no missed prompt, run:\n  {disable_command}")
    _print_misses(report, max_rows)
    echo(f"\n{report.format_hook_summary()}")


def _print_misses(report: UsageReport, max_rows: int | None) -> None:
    if not report.missed:
        echo("\nNo probable misses (an estimate).")
        return
    echo("\nProbable misses (estimates): the skill fits the prompt, but did not load")
    for miss in report.missed[:max_rows]:
        preview = truncate_text(" ".join(miss.prompt.split()), PREVIEW_CHARACTERS)
        echo(f"  {miss.id}: {preview}" + (f" ({miss.count:,} times)" if miss.count > 1 else ""))
    _print_omitted_count(len(report.missed), max_rows)
    echo("Pass --export-tests to turn them into trigger tests for `skillkit eval`.")


def _print_omitted_count(row_count: int, max_rows: int | None) -> None:
    if max_rows and row_count > max_rows:
        echo(f"Not shown: {row_count - max_rows:,} more. See --top.")


def _print_coverage_warnings(report: UsageReport, is_project_scope: bool) -> None:
    """Report on stderr whatever the counts do not cover."""
    if not report.transcript_counts:
        scope = " for this project" if is_project_scope else ""
        period = f" since {report.since:%Y-%m-%d}" if report.since else ""
        print_stderr(f"No conversations were found{scope}{period}, so there is nothing to count.")
        print_stderr("Try --user, an earlier --since, or the path of a transcript.")
    if report.skipped_record_count:
        records = format_count(report.skipped_record_count, "unknown or incomplete record")
        print_stderr(f"Skipped {records}.")
    if not report.unreadable:
        return
    transcripts = format_count(len(report.unreadable), "transcript")
    print_stderr(f"warning: {transcripts} could not be read, so the counts may be too low:")
    path_counts = Counter((item.host, item.cause) for item in report.unreadable)
    examples = {(item.host, item.cause): item.path for item in report.unreadable}
    for (host, cause), path_count in path_counts.most_common(MAX_PRINTED_PROBLEMS):
        others = f" (and {path_count - 1:,} more)" if path_count > 1 else ""
        print_stderr(f"  {examples[host, cause]}{others}: {cause}")


def _export_tests(library: Library, report: UsageReport) -> None:
    from skillkit.evals.cases import append_trigger_queries
    from skillkit.usage.export import get_trigger_path, select_untested_prompts

    added_count = 0
    if report.missed:
        print_stderr("\nTrigger tests get committed, so check each prompt for private text.")
    for skill_id, misses in groupby(sorted(report.missed, key=attrgetter("id")), attrgetter("id")):
        try:
            skill = library.get(skill_id)
            path = get_trigger_path(skill)
            for prompt in select_untested_prompts(path, (miss.prompt for miss in misses)):
                print_stderr(f"\nThis prompt did not load {skill_id}:\n{indent(prompt, '  | ')}")
                if click.confirm(escape_controls(f"Add it to {path}?"), err=True):
                    added_count += len(append_trigger_queries(skill, [prompt]))
        except InputError as error:
            print_stderr(f"\nSkipped {skill_id}: {replace_parameter_names(str(error))}")
        except click.Abort:
            break
    next_step = " Run `skillkit eval --judge MODEL` to check them." if added_count else ""
    print_stderr(f"\nAdded {format_count(added_count, 'trigger test')}.{next_step}")
