"""Match the names and patterns that a user gives against the installed skills."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from skillkit.errors import NotFoundError, format_suggestions
from skillkit.install.lock import NAME_PATTERN, LockEntry
from skillkit.install.store import Store
from skillkit.skill.filters import has_wildcard

MAX_SUGGESTED_KEYS = 20


def match_installed_skills(
    patterns: Sequence[str],
    store: Store,
    entries: Mapping[str, LockEntry],
    unlocked_keys: Sequence[str],
) -> set[tuple[str, str]]:
    """Return the key and relative path of each installed skill that a pattern matches.

    One of `unlocked_keys` matches only its exact name. Raises `NotFoundError` if a pattern matches
    no skill, or if a name matches several.
    """
    names = {
        (key, path): name
        for key, entry in entries.items()
        for path, name in entry.get_skill_names(key).items()
    }
    ids = {skill: f"{skill[0]}/{name}" if skill[1] else skill[0] for skill, name in names.items()}
    matches: set[tuple[str, str]] = set()
    for pattern in patterns:
        if has_wildcard(pattern):
            matched = [
                skill
                for skill in names
                if any(fnmatchcase(n, pattern) for n in (skill[0], ids[skill]))
                or (skill[1] and fnmatchcase(names[skill], pattern))
            ]
        else:
            matched = [skill for skill in ids if ids[skill] == pattern]
            if not matched and pattern in unlocked_keys and pattern not in entries:
                matched = [(pattern, "")]
            matched = matched or [skill for skill in names if names[skill] == pattern]
            if len(matched) > 1:
                choices = ", ".join(ids[skill] for skill in matched[:MAX_SUGGESTED_KEYS])
                message = f"{len(matched)} installed skills are called {pattern!r}"
                raise NotFoundError(message, f"Use one of: {' '.join(choices.split())}")
            matched = matched or [skill for skill in names if skill[0] == pattern]
        if not matched:
            valid_names = filter(NAME_PATTERN.fullmatch, names.values())
            hint = format_suggestions(pattern, [*entries, *valid_names])
            hint += (
                "Pass `user=` for your own store."
                if store.project_root
                else "Omit `user=` for the project's store."
            )
            raise NotFoundError(f"{pattern!r} is not installed in {store.directory}", hint)
        matches.update(matched)
    return matches
