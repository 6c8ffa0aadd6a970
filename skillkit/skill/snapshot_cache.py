"""Save a snapshot, and restore it while no file that it depends on has changed.

For a large library this takes half the time of a scan that finds every file in its own cache.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path

from skillkit.cache import get_file_fingerprint, read_blob, write_blob
from skillkit.config import Settings
from skillkit.diagnostics import Diagnostic
from skillkit.skill.model import Skill
from skillkit.skill.snapshot import Snapshot

# A row has these fields of a `Skill`, with its path and the index of its root between them.
_get_leading_fields = attrgetter("id", "name", "description")
_get_trailing_fields = attrgetter(*(field.name for field in fields(Skill)[5:-1]))


def save_snapshot(
    key: str,
    snapshot: Snapshot,
    roots: Sequence[Path],
    fingerprints: Mapping[str, str],
    other_paths: Iterable[str],
) -> None:
    """Save `snapshot`, which a scan of `roots` made, under `key`.

    `fingerprints` has the paths that the scan read, each with its fingerprint from before the
    read. The snapshot also depends on `other_paths`, which need not exist. Nothing is saved if a
    file changed too recently to have a fingerprint.
    """
    other_fingerprints = {path: get_file_fingerprint(path) for path in other_paths}
    missing_paths = {path for path in other_fingerprints if not os.path.exists(path)}
    existing = {p: value for p, value in other_fingerprints.items() if p not in missing_paths}
    fingerprints = {**existing, **fingerprints}
    if not all(fingerprints.values()):
        return
    root_indices = {root: index for index, root in enumerate(roots)}
    skill_rows = [
        [
            (_get_leading_fields(s), str(s.path), root_indices[s.root], _get_trailing_fields(s))
            for s in skills
        ]
        for skills in (snapshot.skills, snapshot.disabled)
    ]
    problem_rows = [
        (p.code, p.severity, str(p.path), p.message, p.help, p.line, p.column)
        for p in snapshot.problems
    ]
    state = [*fingerprints], [*fingerprints.values()], missing_paths
    content = skill_rows, problem_rows, snapshot.trees, snapshot.dependencies
    write_blob("snapshots", key + _format_settings(snapshot.settings), (*state, *content))


def restore_snapshot(
    key: str, settings: Settings, roots: Sequence[Path], allowed_roots: tuple[Path, ...]
) -> Snapshot | None:
    """Return the snapshot saved under `key`, or None if a scan might now give another."""
    if not (saved := read_blob("snapshots", key + _format_settings(settings))):
        return None
    paths, fingerprints, missing_paths, *content = saved
    if any(map(os.path.exists, missing_paths)) or any(
        map(str.__ne__, map(get_file_fingerprint, paths), fingerprints, strict=True)
    ):
        return None
    skill_rows, problem_rows, trees, dependencies = content
    enabled, disabled = (
        tuple(
            Skill(*leading, Path(path), roots[root_index], *trailing, allowed_roots)  # type: ignore[call-arg]
            for leading, path, root_index, trailing in rows
        )
        for rows in skill_rows
    )
    problems = tuple(
        Diagnostic(code, severity, Path(path), *rest)
        for code, severity, path, *rest in problem_rows
    )
    return Snapshot(enabled, disabled, problems, settings, False, trees, dependencies)


def _format_settings(settings: Settings) -> str:
    """Projects that share roots have a snapshot each, so that they do not replace each other's."""
    return ascii([(str(file.path), file.data) for file in (settings.user, settings.project)])
