"""Give each distinct skill a unique id, and count identical copies once."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from hashlib import file_digest, sha256
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from skillkit.cache import Cache, get_files_fingerprint
from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError
from skillkit.skill.files import list_files
from skillkit.skill.model import Skill, sanitize_name

# Most of a path's directories are the same for every skill.
_sanitize_name_cached = lru_cache(maxsize=1_024)(sanitize_name)


class _NameGroup(NamedTuple):
    """Skills that share a name: as they were loaded, and with their ids and without copies."""

    loaded: list[Skill]
    identified: list[Skill]


class IdAssigner:
    """Keeps the groups of the previous scan, most of which are still valid after an edit."""

    def __init__(self) -> None:
        self._groups: dict[str, _NameGroup] = {}

    def assign_ids(
        self, skills: list[Skill], relisted_names: set[str]
    ) -> tuple[list[Skill], list[Diagnostic]]:
        """Return the distinct `skills` sorted by id, and a warning for each shadowed one.

        `skills` are in their roots' order of precedence. The bundled files of those whose name is
        in `relisted_names` may have changed since the previous call.
        """
        name_counts = Counter(map(attrgetter("name"), skills))
        result: list[Skill] = []
        by_shared_name: dict[str, list[Skill]] = {}
        for skill in skills:
            if name_counts[skill.name] == 1:
                result.append(skill)
            else:
                by_shared_name.setdefault(skill.name, []).append(skill)
        groups = {
            name: group
            for name, group in self._groups.items()
            if name not in relisted_names
            and group.loaded == by_shared_name.get(name)
            and all(skill.id == name or skill.id not in name_counts for skill in group.identified)
        }
        used_ids = {*name_counts, *(s.id for group in groups.values() for s in group.identified)}
        changed = {name: loaded for name, loaded in by_shared_name.items() if name not in groups}
        copy_paths = _find_copies([skill for loaded in changed.values() for skill in loaded])
        for name, loaded in changed.items():
            distinct = [skill for skill in loaded if skill.path not in copy_paths]
            groups[name] = _NameGroup(loaded, _qualify_ids(distinct, used_ids))
        self._groups = groups
        problems = []
        for name in by_shared_name:
            identified = groups[name].identified
            result += identified
            problems += [_report_shadowed(s, identified[0]) for s in identified if s.shadowed]
        return sorted(result, key=attrgetter("id")), problems


def _find_copies(skills: list[Skill]) -> set[Path]:
    """Return the paths of the `skills` whose files all equal those of an earlier one."""
    counts = Counter((skill.name, skill.digest) for skill in skills)
    candidates = {str(s.path): s for s in skills if counts[s.name, s.digest] > 1}
    if not candidates:
        return set()
    relative_paths = {}
    for key, skill in candidates.items():
        with suppress(InputError):  # A skill that cannot be compared is served.
            relative_paths[key] = list_files(skill)
    fingerprints = {
        key: get_files_fingerprint(os.path.join(os.path.dirname(key), path) for path in paths)
        for key, paths in relative_paths.items()
    }
    # Skill managers copy whole libraries into each host's directory: too much to read every time.
    digests = Cache[str]("copies", "", str).get_or_compute(
        fingerprints,
        lambda keys: (_hash_files(candidates[key].folder, relative_paths[key]) for key in keys),
        is_reusable=bool,
    )
    seen_contents, copy_paths = set(), set()
    for key, digest in digests.items():
        skill = candidates[key]
        if digest and (skill.name, skill.digest, digest) in seen_contents:
            copy_paths.add(skill.path)
        seen_contents.add((skill.name, skill.digest, digest))
    return copy_paths


def _hash_files(directory: Path, relative_paths: Iterable[str]) -> str:
    """Return one digest of the files' paths and contents, or "" if one is unreadable."""
    digests = {}
    try:
        for path in relative_paths:
            with open(directory / path, "rb") as file:
                digests[path] = file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
    return sha256(ascii(digests).encode()).hexdigest()


def _qualify_ids(skills: list[Skill], used_ids: set[str]) -> list[Skill]:
    """Return same-named `skills` with ids that are not in `used_ids`, and add the ids to it."""
    primary_root = skills[0].root
    has_single_primary = sum(skill.root == primary_root for skill in skills) == 1
    identified = [skills[0]] if has_single_primary else []
    for skill in skills[len(identified) :]:
        shadowed = skill.root != primary_root
        parts = [_sanitize_name_cached(part) for part in skill.path.parts[1:-1]]
        parts += [] if parts[-1:] == [skill.name] else [skill.name]
        # Most roots are called `skills`, so their parent is needed to distinguish them.
        start = max(0, len(skill.root.parts) - 1 - 2 * shadowed)
        id = "/".join(parts[start:])
        while not id or id in used_ids:
            start -= 1
            id = "/".join(parts[start:]) if start >= 0 else f"{id}+{len(identified)}"
        used_ids.add(id)
        identified.append(replace(skill, id=id, shadowed=shadowed))
    return identified


def _report_shadowed(skill: Skill, primary_skill: Skill) -> Diagnostic:
    message = f"`{skill.name}` means {primary_skill.path}, so this one loads only as `{skill.id}`"
    help = "Rename one of them to have both in the catalog."
    return Diagnostic("name-shadowed", "warning", skill.path, message, help)
