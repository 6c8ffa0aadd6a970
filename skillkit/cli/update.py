"""`skillkit update`: update installed skills."""

import sys

import click

from skillkit.cli.manage import (
    TerminalListener,
    all_option,
    except_option,
    force_option,
    get_display_path,
    print_effects,
    user_option,
)
from skillkit.cli.options import complete_skill, json_option, model_option, yes_option
from skillkit.cli.output import echo, format_count


@click.command()
@click.argument("skills", nargs=-1, metavar="[NAME]...", shell_complete=complete_skill)
@click.option("--check", is_flag=True, help="Only report. Exit 1 if there is an update.")
@click.option("--diff", is_flag=True, help="Also show the changed lines.")
@except_option
@user_option
@force_option
@yes_option
@all_option
@model_option
@json_option
def command(
    skills: tuple[str, ...],
    check: bool,
    diff: bool,
    exclude: tuple[str, ...],
    user: bool,
    force: bool,
    yes: bool,
    show_all: bool,
    model: str | None,
    as_json: bool,
) -> None:
    """Update all installed skills, or those named.

    Each skill follows the branch or tag that it was installed from.
    """
    listener = TerminalListener(
        user, question="Update {count}?", yes=yes, model=model, show_all=show_all, as_json=as_json
    )
    with listener.open_installer() as installer:
        report = installer.update(skills, exclude=exclude, check=check, diff=diff, force=force)
    print_effects(report.effects)
    if report.installed:
        count = format_count(len(report.installed), "skill")
        echo(f"{count} can be updated." if check else f"Updated {count}.", err=as_json)
    elif report.unchanged or report.skipped or exclude:
        echo(f"Up to date: {format_count(len(report.unchanged), 'skill')}.", err=as_json)
    else:
        echo(f"Nothing is installed in {get_display_path(installer.store.directory)}.", err=as_json)
    sys.exit(1 if check and report.installed else 0)
