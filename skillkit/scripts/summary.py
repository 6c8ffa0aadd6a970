"""Summarize, for `load_skill`, which packages a skill's runs get and what is granted to them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from skillkit.cache import Cache, get_code_version, get_files_fingerprint, memoize_by_fingerprint
from skillkit.errors import InputError
from skillkit.scripts.grants import Grants, read_all_grants
from skillkit.scripts.mentions import find_command_packages
from skillkit.skill.model import Skill
from skillkit.skill.script_metadata import detect_language
from skillkit.text import escape_line, truncate_text

MAX_LISTED_PACKAGES = 30
_MANIFEST_NAMES = ("requirements.txt", "pyproject.toml", "package.json")
# Besides code, these are the files in which `SkillDependencies` looks for packages.
_PACKAGE_FILE_SUFFIXES = (".md", ".markdown", ".txt", *_MANIFEST_NAMES)


def describe_run_environment(
    skill: Skill, body: str, paths: Sequence[str], *, local: bool
) -> list[str]:
    """Return the lines about packages and grants for `skill`, which has `body` and files `paths`.

    Unless `local`, a granted path is shown by its last component only.
    """
    try:
        stored_grants = read_all_grants()
    except InputError:  # A run reports the malformed file; the instructions are still useful.
        return []
    # Resolving the directory takes a system call for each of its components.
    grants = stored_grants.get(skill.real_directory, Grants()) if stored_grants else Grants()
    granted_packages = grants.get_effective().packages
    directory = str(skill.folder)
    code_paths = [path for path in paths if detect_language(f"{directory}/{path}")]
    if code_paths or granted_packages or any(path.endswith(_MANIFEST_NAMES) for path in paths):
        text_paths = [path for path in paths if path.lower().endswith(_PACKAGE_FILE_SUFFIXES)]
        fingerprint = get_files_fingerprint(
            f"{directory}/{path}" for path in (skill.path.name, *code_paths, *text_paths)
        )
        packages = _list_packages(fingerprint, skill, granted_packages)
    else:  # Most skills have only Markdown.
        packages = _list_command_packages(body)
    lines = []
    if names := ", ".join(packages[:MAX_LISTED_PACKAGES]):
        lines.append(f"Packages that run_skill_script installs as needed: {names}")
    if code_paths or grants:
        lines.append(f"Granted to its scripts: {_format_grants(grants, local)}")
    return lines


@memoize_by_fingerprint(1_024)  # Otherwise this would be most of the time of loading a skill.
def _list_packages(fingerprint: str, skill: Skill, granted_packages: tuple[str, ...]) -> list[str]:
    def compute_names(keys: list[str]) -> list[list[str]]:
        from skillkit.scripts.dependencies import SkillDependencies

        return [list(map(str, SkillDependencies(skill, granted_packages).list_available()))]

    cache: Cache[list[str]] = Cache("packages", get_code_version("scripts"), list[str])
    key = " ".join([str(skill.path), *granted_packages])
    return cache.get_or_compute({key: fingerprint}, compute_names)[key]


@lru_cache(maxsize=1_024)
def _list_command_packages(body: str) -> list[str]:
    return list(map(str, sorted({package.unversioned for package in find_command_packages(body)})))


def _format_grants(grants: Grants, local: bool) -> str:
    if grants.suspended:
        return "nothing, until the user confirms a change to them."
    if not local:
        grants = replace(
            grants,
            read=tuple(map(os.path.basename, grants.read)),
            write=tuple(map(os.path.basename, grants.write)),
        )
    descriptions = "; ".join(replace(grants, packages=()).list_descriptions())
    return truncate_text(escape_line(descriptions), 500) or "nothing extra"
