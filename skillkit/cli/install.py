"""`skillkit install`: install skills, or restore those in the lock file."""

import sys

import click

from skillkit.cli.manage import (
    TerminalListener,
    all_option,
    except_option,
    force_option,
    format_names,
    get_display_path,
    print_effects,
    user_option,
)
from skillkit.cli.options import complete_host, json_option, model_option, yes_option
from skillkit.cli.output import echo, echo_json, format_count
from skillkit.hosts import find_host
from skillkit.install.installer import Installer, InstallReport
from skillkit.install.status import DIFFERENCE_DESCRIPTIONS
from skillkit.install.store import Store


def _parse_renames(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    pairs = [value.rpartition("=")[::2] for value in values]
    if not all(old_name and new_name for old_name, new_name in pairs):
        raise click.BadParameter("write OLD=NEW, such as deploy=team-deploy.")
    return dict(pairs)


@click.command()
@click.argument("source", required=False)
@click.option("--list", "is_listing", is_flag=True, help="Only show the skills in the source.")
@click.option(
    "--check", is_flag=True, help="Only compare the store with the lock. Exit 1 if they differ."
)
@click.option(
    "--skill",
    "skills",
    multiple=True,
    metavar="NAME",
    help="Only this skill or plugin: a name, a path in the source, or a pattern. Repeatable.",
)
@except_option
@click.option("--ref", default="", metavar="REF", help="A branch, tag or commit.")
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    callback=_parse_renames,
    help="Install the skill OLD under the name NEW. Repeatable.",
)
@user_option
@click.option(
    "--host",
    metavar="NAME",
    shell_complete=complete_host,
    help="Also link the skills into this assistant's own directory.",
)
@force_option
@yes_option
@all_option
@model_option
@json_option
def command(
    source: str | None,
    is_listing: bool,
    check: bool,
    skills: tuple[str, ...],
    exclude: tuple[str, ...],
    ref: str,
    rename: dict[str, str],
    user: bool,
    host: str | None,
    force: bool,
    yes: bool,
    show_all: bool,
    model: str | None,
    as_json: bool,
) -> None:
    """Install skills from SOURCE or, without one, restore those in skillkit.lock.

    \b
    SOURCE is one of:
      owner/repo[/path][#ref]       a repository on GitHub
      owner/repo@NAME               one skill of it
      URL[//path][#ref]             any git URL, or a link pasted from a browser
      https://example.com           a site's .well-known/agent-skills index
      URL                           a SKILL.md, or a zip or tar.gz archive
      PATH                          a directory, an archive or a skills-lock.json
      python:NAME, npm:NAME         an installed package
    """
    if check and (source or is_listing or skills or exclude or ref or rename or host or force):
        raise click.UsageError(
            "--check compares the whole store, and takes only --user and --json."
        )
    if source is None and (is_listing or ref or rename):
        raise click.UsageError("--list, --ref and --rename need a SOURCE.")
    listener = TerminalListener(
        user,
        question="Install into {store}?",
        yes=yes,
        model=model,
        show_all=show_all,
        as_json=as_json,
    )
    with listener.open_installer() as installer:
        if check:
            sys.exit(_check_store(installer, as_json))
        if source is not None and is_listing:
            listener.report_plan(
                installer.list_skills(
                    source, skills=skills, exclude=exclude, ref=ref, rename=rename
                )
            )
            return
        report = installer.install(
            source,
            skills=skills,
            exclude=exclude,
            ref=ref,
            rename=rename,
            host=host,
            force=force,
            preview=as_json,
        )
    print_effects(report.effects)
    echo(_format_summary(report, installer.store, host), err=as_json)
    sys.exit(1 if report.effects.link_errors else 0)


def _check_store(installer: Installer, as_json: bool) -> int:
    """Print the differences, and return the exit status."""
    differences, store = installer.check(), installer.store
    lock_path = get_display_path(store.lock_path)
    if as_json:
        echo_json({"differences": differences})
    elif differences:
        for key, kind in differences.items():
            echo(f"{format_names([key])}: {DIFFERENCE_DESCRIPTIONS[kind]}")
        force = " --force" if "modified" in differences.values() else ""
        echo(f"The store differs from {lock_path}. Run: {store.restore_command}{force}")
    else:
        echo(
            f"The store matches {lock_path}." if lock_path.exists() else f"There is no {lock_path}."
        )
    return 1 if differences else 0


def _format_summary(report: InstallReport, store: Store, host: str | None) -> str:
    lines = []
    if report.installed:
        count = format_count(len(report.installed), "skill")
        lines.append(f"Installed {count} in {get_display_path(store.directory)}.")
    if report.removed:
        lines.append(f"Removed {format_names(report.removed)}, which the lock no longer names.")
    if report.unchanged:
        lines.append(f"Already installed: {format_count(len(report.unchanged), 'skill')}.")
    if report.redirected:
        count = format_count(len(report.redirected), "skill")
        lines.append(f"The lock names the new source for {count}.")
    if not lines:
        lines.append(f"Nothing to restore from {get_display_path(store.lock_path)}.")
    elif host and report.effects.link_errors:
        lines.append(
            f"Some links are missing. To serve the skills instead: skillkit connect {host}"
        )
    elif host and report.host_directory:
        directory, title = get_display_path(report.host_directory), find_host(host).title
        lines.append(f"Linked into {directory}. {title} reads them there, even when disabled.")
    elif report.installed:
        lines.append("To give them to an assistant: skillkit connect HOST (such as claude-code)")
    return "\n".join(lines)
