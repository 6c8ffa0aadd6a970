import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from skillkit import __version__
from skillkit.cli.findings import (
    format_concise,
    format_diff,
    format_full,
    format_path,
    format_statistics,
    format_summary,
    print_lines,
    select_most_severe,
)
from skillkit.cli.options import host_option, json_option, paths_argument, root_option
from skillkit.cli.output import echo, echo_json, format_count, print_stderr, show_progress
from skillkit.config import Settings
from skillkit.hosts import find_host
from skillkit.validation.fixes import write_changes
from skillkit.validation.reporters import build_sarif_log, format_annotations
from skillkit.validation.rules import RULES, Finding, select_rules
from skillkit.validation.runner import compute_fixes, validate
from skillkit.validation.scope import resolve_scope

MAX_TERMINAL_FINDINGS = 40


@click.command()
@paths_argument
@click.option("--project", is_flag=True, help="Check this project's skills, and not the user's.")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option("--spec", is_flag=True, help="Apply only the specification's rules.")
@click.option("--select", multiple=True, metavar="CODES", help="Run only these rules; `*` works.")
@click.option("--ignore", multiple=True, metavar="CODES", help="Leave out these rules.")
@click.option("--fix", is_flag=True, help="Apply the safe fixes, keeping a copy of each file.")
@click.option("--diff", is_flag=True, help="Show those fixes instead. Exit 1 if there are any.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["full", "concise", "github", "json", "sarif"]),
    default="full",
    show_default=True,
    help="How to print the findings.",
)
@click.option("--all", "show_all", is_flag=True, help="Show every finding, also on a terminal.")
@click.option("--rules", "list_rules", is_flag=True, help="List the rules and stop.")
@host_option
@root_option
@json_option
def command(
    paths: tuple[Path, ...],
    project: bool,
    strict: bool,
    spec: bool,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    fix: bool,
    diff: bool,
    output_format: str,
    show_all: bool,
    list_rules: bool,
    host: str | None,
    roots: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Check that skills will load, be seen and be chosen.

    A PATH is a skill file, a skill's directory or name, or a directory of skills. It selects what
    is reported; the skills beside it and in the default directories still compete with it. Without
    a PATH, the library and every skill in the project are checked.
    """
    output_format = "json" if as_json else output_format
    if list_rules:
        _print_rules(output_format)
        return
    settings = Settings.load()
    selection = select_rules(settings, select, ignore, spec, find_host(host) if host else None)
    scope = resolve_scope(paths, roots, project_only=project)
    if diff:
        changes = compute_fixes(scope, selection)
        print_lines(line for change in changes for line in format_diff(change))
        print_stderr(f"--fix would change {format_count(len(changes), 'file')}.")
        sys.exit(1 if changes else 0)
    if fix:
        changes = compute_fixes(scope, selection)
        backup_directory = write_changes(changes)
        backup = (
            f" The originals are in {format_path(backup_directory)}" if backup_directory else ""
        )
        print_stderr(f"Fixed {format_count(len(changes), 'file')}.{backup}")
    if selection.host and not selection.host.max_listing_chars:
        print_stderr(f"No listing budget is known for {selection.host.title}.")
    with show_progress() as progress:
        findings = validate(scope, selection, progress)
    _print_findings(findings, output_format, show_all, len(scope.files))
    if fixtures := scope.skipped_fixtures:
        print_stderr(
            f"Skipped {format_count(len(fixtures), 'skill')} in test or example directories, such "
            f"as {format_path(fixtures[0].parent)}. Name a path to check it."
        )
    is_strict = strict or settings.values.validate.strict
    failing_severities = ("error", "warning") if is_strict else ("error",)
    sys.exit(1 if any(finding.severity in failing_severities for finding in findings) else 0)


def _print_rules(output_format: str) -> None:
    if output_format == "json":
        echo_json({"rules": [asdict(rule) for rule in RULES.values()]})
    else:
        echo("\n".join(f"{r.code:23}{r.severity:8}{r.summary}" for r in RULES.values()))


def _print_findings(
    findings: Sequence[Finding], output_format: str, show_all: bool, skill_count: int
) -> None:
    if output_format == "json":
        echo_json({"checked": skill_count, "problems": [f.to_json() for f in findings]})
        return
    if output_format == "sarif":
        echo_json(build_sarif_log(findings, __version__))
        return
    format_findings = format_full if output_format == "full" else format_concise
    omitted_count = len(findings) - MAX_TERMINAL_FINDINGS
    if output_format == "github":
        print_lines(format_annotations(findings))
    elif show_all or omitted_count <= 0 or not sys.stdout.isatty():
        print_lines(format_findings(findings))
    else:
        print_lines(format_findings(select_most_severe(findings, MAX_TERMINAL_FINDINGS)))
        print_stderr(f"{omitted_count:,} more are not shown (see --all, --select). In all:")
        print_lines(format_statistics(findings))
    print_stderr(format_summary(findings, skill_count))
