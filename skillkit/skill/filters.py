"""Apply the settings that disable, enable and pin skills."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import translate

from skillkit.config import ConfigFile, Settings
from skillkit.schema import to_list
from skillkit.skill.model import Skill, sanitize_name

_WILDCARD = re.compile(r"[*?\[]")


def has_wildcard(pattern: str) -> bool:
    """Return whether `pattern` contains a shell wildcard, and so is not a literal name."""
    return bool(_WILDCARD.search(pattern))


def match_skills(skills: Iterable[Skill], patterns: Sequence[str]) -> list[Skill]:
    """Return the `skills` whose id or name matches any of `patterns`, which may have wildcards."""
    literals = {*patterns, *map(sanitize_name, patterns)}
    expression = "|".join(map(translate, filter(has_wildcard, patterns)))
    match_wildcards = re.compile(expression).match
    return [
        skill
        for skill in skills
        if skill.id in literals
        or skill.name in literals
        or (expression and (match_wildcards(skill.id) or match_wildcards(skill.name)))
    ]


def apply_filters(skills: Sequence[Skill], settings: Settings) -> tuple[list[Skill], list[Skill]]:
    """Return the enabled and the disabled `skills`, with `pinned` set as `settings` say.

    A skill that either file disables is disabled, so a project cannot undo the user's choice.
    """
    files = (settings.user, settings.project)
    disabled_ids = _find_user_disabled_ids(skills, settings.user)
    disabled_ids |= _find_disabled_ids(skills, settings.project)
    if patterns := [pattern for file in files for pattern in to_list(file.values.skills.pinned)]:
        pinned = {skill.id: replace(skill, pinned=True) for skill in match_skills(skills, patterns)}
        skills = [pinned.get(skill.id, skill) for skill in skills]
    if not disabled_ids:
        return list(skills), []
    enabled = [skill for skill in skills if skill.id not in disabled_ids]
    return enabled, [skill for skill in skills if skill.id in disabled_ids]


def is_disabled_by_user(skill: Skill, settings: Settings) -> bool:
    """Return whether the user's own settings disable `skill`."""
    return bool(_find_user_disabled_ids([skill], settings.user))


def _find_user_disabled_ids(skills: Sequence[Skill], file: ConfigFile) -> set[str]:
    disabled_ids = _find_disabled_ids(skills, file)
    if not file.values.skills.disabled:
        return disabled_ids
    # A project that adds a skill of the same name shadows the user's skill, which prepends the
    # root's last two directories to its id. A rule written for the original id must still apply.
    shadowed_skills = [skill for skill in skills if skill.shadowed]
    original_ids = {skill.id: skill.id.split("/", 2)[-1] for skill in shadowed_skills}
    originals = [replace(skill, id=original_ids[skill.id]) for skill in shadowed_skills]
    disabled_original_ids = _find_disabled_ids(originals, file)
    return disabled_ids | {id for id in original_ids if original_ids[id] in disabled_original_ids}


def _find_disabled_ids(skills: Sequence[Skill], file: ConfigFile) -> set[str]:
    """Apply one file's rules. A name overrides a wildcard, and then `enabled` overrides."""
    values = file.values.skills
    disabled_ids: set[str] = set()
    if not values.disabled:
        return disabled_ids
    for is_wildcard_pass in (True, False):
        for rules, update in (
            (values.disabled, disabled_ids.update),
            (values.enabled, disabled_ids.difference_update),
        ):
            patterns = [p for p in to_list(rules) if has_wildcard(p) == is_wildcard_pass]
            if patterns:
                update(skill.id for skill in match_skills(skills, patterns))
    return disabled_ids
