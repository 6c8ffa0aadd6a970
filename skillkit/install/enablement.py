"""Write the settings that enable, disable and pin skills."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from skillkit.config import ConfigFile, Settings, edit_state, read_state
from skillkit.errors import NotFoundError, format_suggestions
from skillkit.install.store import reject_link
from skillkit.library import Library
from skillkit.schema import to_list
from skillkit.skill.filters import apply_filters, match_skills
from skillkit.skill.model import Skill

_RULE_LISTS = ("disabled", "enabled", "pinned")


@dataclass(frozen=True)
class EnablementResult:
    """The edited file at `path`, and the ids of the matched skills by their resulting state."""

    path: Path
    updated_ids: list[str]
    # The other settings file, at `other_path`, still disables or pins these.
    disabled_ids: list[str]
    pinned_ids: list[str]
    other_path: Path


def set_skills_enabled(
    library: Library,
    patterns: Sequence[str],
    *,
    enabled: bool,
    user: bool,
    pinned: bool | None = None,
) -> EnablementResult:
    """Set the skills that match `patterns` to `enabled` and, unless it is None, to `pinned`.

    The `user`'s settings are edited, or else the project's. A skill that either file disables
    stays disabled. Raises `NotFoundError`, changing nothing, if a pattern matches no skill or rule.
    """
    settings, all_skills = library.settings, library.all_skills
    path, other_path = settings.project.path, settings.user.path
    if user:
        path, other_path = other_path, path
    else:
        reject_link(path)
    empty_file = ConfigFile.from_data(other_path, {})

    def apply_rules(skills: list[Skill], base: Settings) -> tuple[list[Skill], list[Skill]]:
        file = ConfigFile.from_data(path, {"skills": rules})
        return apply_filters(
            skills, replace(base, user=file) if user else replace(base, project=file)
        )

    def find_unchanged(skills: list[Skill]) -> list[Skill]:
        return apply_rules(skills, Settings(empty_file, empty_file))[1 if enabled else 0]

    matched_skills: dict[str, Skill] = {}
    with edit_state(path) as document:
        values = ConfigFile.from_data(path, read_state(path)).values.skills
        rules = {name: to_list(getattr(values, name)) for name in _RULE_LISTS}
        target, opposite = ("enabled", "disabled") if enabled else ("disabled", "enabled")
        for pattern in patterns:
            matches = match_skills(all_skills, [pattern])
            if not matches and not any(pattern in rule_list for rule_list in rules.values()):
                suggestions = format_suggestions(pattern, (skill.id for skill in all_skills))
                raise NotFoundError(
                    f"no skill matches {pattern!r}", f"{suggestions}See `skillkit list`."
                )
            matched_skills |= {skill.id: replace(skill, pinned=False) for skill in matches}
            rules[opposite] = _subtract_pattern(rules[opposite], pattern, matches, all_skills)
            if not enabled or find_unchanged(matches):
                rules[target].append(pattern)
            # A rule in the opposite list can still override a pattern, but never an id.
            rules[target] += [skill.id for skill in find_unchanged(matches)]
            if pinned:
                rules["pinned"].append(pattern)
            elif pinned is False:
                rules["pinned"] = _subtract_pattern(
                    rules["pinned"], pattern, matches, all_skills, expand_wildcards=True
                )
        for name, rule_list in rules.items():
            _write_rules(document, name, list(dict.fromkeys(rule_list)))
    enabled_skills, disabled_skills = apply_rules(list(matched_skills.values()), settings)
    disabled_ids = [skill.id for skill in disabled_skills if enabled]
    pinned_ids = [skill.id for skill in enabled_skills if skill.pinned and pinned is False]
    overridden_ids = {*disabled_ids, *pinned_ids}
    updated_ids = [skill_id for skill_id in matched_skills if skill_id not in overridden_ids]
    return EnablementResult(path, updated_ids, disabled_ids, pinned_ids, other_path)


def _subtract_pattern(
    rules: list[str],
    pattern: str,
    matches: list[Skill],
    all_skills: Sequence[Skill],
    expand_wildcards: bool = False,
) -> list[str]:
    """Return `rules` without those that `pattern` covers. A partly covered rule becomes ids.

    A wider wildcard remains, since an id in another list overrides it, unless `expand_wildcards`.
    """
    remaining_rules, matched_ids = [], {skill.id for skill in matches}
    matched_names = matched_ids | {skill.name for skill in matches}
    other_skills = [skill for skill in all_skills if skill.id not in matched_ids]
    for rule in rules:
        if rule in matched_names or (expand_wildcards and match_skills(matches, [rule])):
            remaining_rules += [skill.id for skill in match_skills(other_skills, [rule])]
        elif rule != pattern and (
            not fnmatchcase(rule, pattern) or match_skills(other_skills, [rule])
        ):
            remaining_rules.append(rule)
    return remaining_rules


def _write_rules(document: Any, name: str, rules: list[str]) -> None:
    """Edit the list item by item, which preserves the comments inside it."""
    if not rules and name not in document.get("skills", {}):
        return
    table = document.setdefault("skills", {})
    if not isinstance(table.get(name), list):
        table[name] = rules
        return
    items = table[name]
    for index in reversed(range(len(items))):
        if items[index] not in rules:
            del items[index]
    items.extend([rule for rule in rules if rule not in items])
