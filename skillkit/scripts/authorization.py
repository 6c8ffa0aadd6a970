"""Validate and apply the grants that a user gives, and read those that a project requests."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from skillkit.config import Settings
from skillkit.errors import InputError, NotFoundError, format_suggestions
from skillkit.sandbox.policy import is_skillkit_path
from skillkit.schema import convert
from skillkit.scripts.dependencies import SkillDependencies
from skillkit.scripts.grants import Grants, GrantsTable, read_all_grants, update_grants
from skillkit.scripts.packages import NPM_PREFIX, parse_package
from skillkit.skill.model import Skill


class _RequestTable(GrantsTable, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True)
class GrantRequest:
    """The grants that a project requests for `skill` and that the user has not given."""

    skill: Skill
    grants: Grants


def match_skill_ids(pattern: str, skills: Sequence[Skill]) -> list[Skill]:
    """Return the `skills` whose id matches the shell-style `pattern`. Raises `NotFoundError`."""
    if matches := [skill for skill in skills if fnmatchcase(skill.id, pattern)]:
        return matches
    hint = format_suggestions(pattern.strip("*?"), (skill.id for skill in skills)).strip()
    raise NotFoundError(f"no skill matches {pattern[:200]!r}", hint or "Run: skillkit list")


def resolve_grant_paths(grants: Grants, base_directory: Path) -> Grants:
    """Return `grants` with real paths, resolving relative ones against `base_directory`.

    A stored grant must mean the same from any directory, whatever later happens to a symlink.
    Raises `InputError` for an empty or invalid path.
    """

    def resolve_paths(paths: Iterable[str]) -> tuple[str, ...]:
        for path in paths:
            # An empty path is usually an unset shell variable, and would grant the whole project.
            if not path or not path.isprintable():
                raise InputError(
                    f"the path {path[:200]!r} is empty or has a control character",
                    "Write . for the working directory.",
                )
        return tuple(os.path.realpath(base_directory / os.path.expanduser(p)) for p in paths)

    return replace(grants, read=resolve_paths(grants.read), write=resolve_paths(grants.write))


def validate_grants(grants: Grants) -> None:
    """Raise `InputError` if one of `grants`, which have real paths, is malformed or forbidden."""
    for name in grants.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            # The text after an equals sign is probably a secret, so the message omits it.
            raise InputError(
                f"`env=` takes only a variable's name, at {name.partition('=')[0][:200]!r}",
                "Set the value in the environment that skillkit starts in.",
            )
    for path in filter(is_skillkit_path, grants.write):
        raise InputError(
            f"{path} is part of skillkit's own state, code or Python",
            "Scripts may never write there. Choose another directory.",
        )
    for package in grants.packages:
        parse_package(package, "`packages=`")


def create_write_paths(grants: Grants, base_directory: Path) -> None:
    """Create each missing path in `grants.write`, because a sandbox can only grant what exists.

    The paths are as the user wrote them. One that ends in a slash becomes a directory, and any
    other an empty file. Raises `InputError` as `validate_grants` does.
    """
    resolved_grants = resolve_grant_paths(grants, base_directory)
    validate_grants(resolved_grants)
    for text, path in zip(grants.write, map(Path, resolved_grants.write), strict=True):
        if not path.exists():
            (path if text.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            path.touch()


def add_grants(grants_by_directory: Mapping[Path, Grants], skills: Iterable[Skill] = ()) -> None:
    """Add the grants, which have real paths, to those stored for each real skill directory.

    For a directory of one of `skills`, a package that only its Node scripts import gets the `npm:`
    prefix. Raises `InputError`, without storing any, if one is invalid or names a missing path.
    """
    for grants in grants_by_directory.values():
        validate_grants(grants)
        for path in grants.read + grants.write:
            if not os.path.exists(path):
                hint = "Create it first. `create=` creates a path that is granted for writing."
                raise InputError(f"there is no file or directory {path}", hint)
    skills_by_directory = {skill.real_directory: skill for skill in skills}
    for directory, grants in grants_by_directory.items():
        skill = skills_by_directory.get(directory)
        _add_to_stored(directory, _qualify_packages(skill, grants) if skill else grants)


def remove_grants(directories: Sequence[Path], grants: Grants) -> None:
    """Revoke `grants`, or all if it is empty, from the skills in the real `directories`.

    Raises `NotFoundError`, without revoking any, if none of the skills has one of `grants`.
    """
    stored_grants, absent_grants = read_all_grants(), grants
    for directory in directories:
        absent_grants -= stored_grants.get(directory, Grants())
    if absent_grants:
        descriptions = "; ".join(absent_grants.list_descriptions())
        raise NotFoundError(
            f"nothing was revoked, as this is not granted: {descriptions}",
            "List the grants by leaving out the options.",
        )
    for directory in stored_grants.keys() & directories:
        update_grants(directory, lambda stored: stored - grants if grants else Grants())


def confirm_grants(directories: Iterable[Path]) -> None:
    """Restore the suspended grants of the skills in the real `directories`."""
    for directory in directories:
        update_grants(directory, lambda grants: replace(grants, suspended=False))


def find_grant_requests(settings: Settings, skills: Sequence[Skill]) -> list[GrantRequest]:
    """Return what the project's `[grants]` table requests for `skills` beyond their grants.

    Raises `InputError` if the table is malformed.
    """
    project = settings.project
    tables = convert(project.values.grants, dict[str, _RequestTable], project.path, "grants")
    requested: dict[Skill, Grants] = {}
    for pattern, table in tables.items():
        try:
            grants = resolve_grant_paths(table.to_grants(), project.path.parent)
            validate_grants(grants)
        except InputError as error:
            message = re.sub(r"`(\w+)=`", r"`\1`", error.message)
            raise InputError(f"{project.path}: grants.{pattern}: {message}", error.hint) from None
        for skill in skills:
            if fnmatchcase(skill.id, pattern):
                requested[skill] = requested.get(skill, Grants()) | grants
    stored_grants = read_all_grants() if requested else {}
    requests = (
        GrantRequest(
            skill,
            _qualify_packages(skill, grants) - stored_grants.get(skill.real_directory, Grants()),
        )
        for skill, grants in requested.items()
    )
    return [request for request in requests if request.grants]


def list_unmatched_requests(settings: Settings, skills: Sequence[Skill]) -> list[str]:
    """Return the names and patterns in the project's `[grants]` table that match no skill."""
    patterns = settings.project.values.grants
    return [p for p in patterns if not any(fnmatchcase(skill.id, p) for skill in skills)]


def approve_requests(requests: Sequence[GrantRequest]) -> None:
    """Store the grants of `requests`, creating each missing path to write as a directory.

    Raises `InputError` as `add_grants` does.
    """
    for request in requests:
        create_write_paths(Grants(write=tuple(f"{path}/" for path in request.grants.write)), Path())
    add_grants({request.skill.real_directory: request.grants for request in requests})


def _add_to_stored(directory: Path, grants: Grants) -> None:
    update_grants(directory, lambda stored: stored | grants)


def _qualify_packages(skill: Skill, grants: Grants) -> Grants:
    """Add the `npm:` prefix to each name that only the Node scripts of `skill` import."""
    if not grants.packages:
        return grants
    imports = SkillDependencies(skill).script_imports
    npm_names = {module for ecosystem, module in imports if ecosystem == "node"}
    npm_names -= {module for ecosystem, module in imports if ecosystem == "python"}
    packages = (NPM_PREFIX + text if text in npm_names else text for text in grants.packages)
    return replace(grants, packages=tuple(packages))
