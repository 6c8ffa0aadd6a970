"""`skillkit allow`: grant, list or revoke what skills' scripts may do."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from skillkit.cli.options import (
    complete_skill,
    expand_paths,
    json_option,
    open_library,
    root_option,
)
from skillkit.cli.output import echo, echo_json, print_stderr, require_confirmation
from skillkit.errors import InputError
from skillkit.library import Library
from skillkit.scripts import authorization
from skillkit.scripts.grants import Grants, read_all_grants
from skillkit.skill.filters import has_wildcard
from skillkit.skill.model import Skill


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=complete_skill)
@click.option("--network", is_flag=True, help="Use the network.")
@click.option("--env", multiple=True, metavar="VARIABLE", help="Receive this variable's value.")
@click.option("--read", multiple=True, metavar="PATH", help="Read this file or directory.")
@click.option("--write", multiple=True, metavar="PATH", help="Change this file or directory.")
@click.option(
    "--create",
    is_flag=True,
    help="Create each missing --write path: a directory if it ends in /, else an empty file.",
)
@click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="PACKAGE",
    help="Get this package on every run, such as 'pypdf>=5' or npm:docx.",
)
@click.option("--unconfined", is_flag=True, help="Run with no sandbox, with all of your access.")
@click.option("--revoke", is_flag=True, help="Revoke the grants named, or all if none is.")
@click.option("--confirm", is_flag=True, help="Restore the grants that an update suspended.")
@click.option(
    "--requested", is_flag=True, help="Review the grants that the project's skillkit.toml requests."
)
@click.option("--yes", "-y", is_flag=True, help="With --requested, agree without being asked.")
@root_option
@json_option
def command(
    names: tuple[str, ...],
    create: bool,
    revoke: bool,
    confirm: bool,
    requested: bool,
    yes: bool,
    roots: tuple[Path, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Grant, list or revoke what skills' scripts may do.

    Each NAME is a skill, a quoted pattern such as 'cloud-*', or a directory that the list shows.
    With no option this lists those skills' grants, and with no NAME every skill's. Options that
    take a value are repeatable. Grants belong to a skill's directory, so another skill of the
    same name has none of them.
    """
    grants = authorization.resolve_grant_paths(Grants(**options), Path.cwd())
    if requested:
        if grants or revoke or confirm:
            raise click.UsageError("--requested cannot be combined with other grant options.")
        _print_grants(_review_requests(open_library(roots), names, yes), as_json)
        return
    if not names:
        if grants or revoke or confirm:
            raise InputError("no skill is named", "Write: skillkit allow NAME [OPTIONS]")
        _print_grants(list(read_all_grants()), as_json)
        return
    granted_directories, skills = read_all_grants(), []
    directories = [Path(name) for name in names if Path(name) in granted_directories]
    if skill_names := [name for name in names if Path(name) not in granted_directories]:
        skills = _select_skills(open_library(roots), skill_names)
        directories += [skill.real_directory for skill in skills]
    if revoke:
        authorization.remove_grants(directories, grants)
    elif grants:
        if create:
            authorization.create_write_paths(Grants(**options), Path.cwd())
        authorization.add_grants(dict.fromkeys(directories, grants), skills)
    if confirm:
        authorization.confirm_grants(directories)
    _print_grants(directories, as_json)


def _select_skills(library: Library, names: list[str]) -> list[Skill]:
    skills = []
    for name in expand_paths(library, names):
        if has_wildcard(name):
            skills += authorization.match_skill_ids(name, library.skills)
        else:
            skills.append(library.get(name))
    return skills


def _review_requests(library: Library, names: tuple[str, ...], yes: bool) -> list[Path]:
    skills = _select_skills(library, list(names)) if names else library.skills
    requests = authorization.find_grant_requests(library.settings, skills)
    path = library.settings.project.path
    for pattern in authorization.list_unmatched_requests(library.settings, library.all_skills):
        print_stderr(f"{path} requests grants for {pattern[:200]!r}, which matches no skill.")
    if not requests:
        print_stderr(f"{path} requests nothing that is not granted already.")
        return sorted(read_all_grants().keys() & {skill.real_directory for skill in skills})
    print_stderr(f"{path} requests these grants:")
    for request in requests:
        print_stderr(f"{request.skill.id} ({request.skill.real_directory})")
        for description in request.grants.list_descriptions():
            print_stderr(f"  {description}")
        if request.grants.unconfined:
            print_stderr("  An unconfined script has no sandbox and all of your access.")
    require_confirmation("Grant them?", yes)
    authorization.approve_requests(requests)
    return [request.skill.real_directory for request in requests]


def _print_grants(directories: list[Path], as_json: bool) -> None:
    stored_grants = read_all_grants()
    listed = {directory: stored_grants.get(directory, Grants()) for directory in directories}
    if as_json:
        entries = [{"folder": str(path), **asdict(grants)} for path, grants in listed.items()]
        echo_json({"grants": entries})
        return
    if not listed:
        echo("No skill has grants.")
    for directory, grants in listed.items():
        echo(f"{directory}{'' if os.path.isdir(directory) else ' (removed)'}")
        for description in grants.list_descriptions() or ["no grants"]:
            echo(f"  {description}")
        if grants.suspended:
            echo("  These are suspended, as the skill has changed. --confirm restores them.")
