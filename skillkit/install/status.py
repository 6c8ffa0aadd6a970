"""Compare a store with its lock, without fetching anything."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from skillkit.cache import Cache, get_files_fingerprint
from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError
from skillkit.install.digest import walk_directory
from skillkit.install.lock import LockEntry, read_lock
from skillkit.install.store import Store, get_store_key, read_content_record
from skillkit.links import check_links
from skillkit.skill.model import Skill
from skillkit.text import join_first_items

MAX_NAMED_KEYS = 5

# "outdated" is unedited while the lock has advanced; "unlocked" was installed, then dropped.
type Difference = Literal["missing", "outdated", "modified", "unlocked"]

DIFFERENCE_DESCRIPTIONS: dict[Difference, str] = {
    "missing": "not installed",
    "outdated": "not the locked version",
    "modified": "edited locally",
    "unlocked": "no longer in the lock",
}


@dataclass(frozen=True)
class InstallStatus:
    """An installed skill's lock entry, and how its files differ from that entry."""

    entry: LockEntry
    modified: bool
    outdated: bool


def find_differences(
    store: Store,
    entries: Mapping[str, LockEntry],
    hashed_keys: Collection[str] | None = None,
) -> dict[str, Difference]:
    """Return how each key of `store` differs from the lock's `entries`, omitting equal keys.

    If `hashed_keys` is given, another key is not searched for edits when its record of the
    installed version matches the lock. Raises `InputError` for a store behind an unsafe link.
    """
    check_links(store.directory)
    installed_versions = store.read_installed_versions()
    present_keys = set(store.list_keys())
    differences: dict[str, Difference] = dict.fromkeys(entries.keys() - present_keys, "missing")
    for key in (installed_versions.keys() - entries.keys()) & present_keys:
        differences[key] = "unlocked"
    known_versions = {}
    for key in entries.keys() & present_keys:
        versions = store.get_locked_version(entries[key]), installed_versions.get(key)
        if hashed_keys is None or key in hashed_keys or versions[0] != versions[1]:
            known_versions[key] = versions
    for key, version in _compute_versions(store, known_versions).items():
        locked_version, installed_version = known_versions[key]
        if version != locked_version:
            differences[key] = "outdated" if version == installed_version else "modified"
    return dict(sorted(differences.items()))


def get_install_statuses(
    skills: Sequence[Skill], stores: Iterable[Store]
) -> tuple[dict[str, InstallStatus], list[Diagnostic]]:
    """Return the status of each installed one of `skills` by id, and warnings about `stores`."""
    statuses: dict[str, InstallStatus] = {}
    problems = []
    for store in stores:
        try:
            entries = read_lock(store.lock_path)
            keys = {s.id: get_store_key(s.path, store.directory) for s in skills} if entries else {}
            differences = find_differences(store, entries, set(keys.values()))
        except InputError as error:
            problems.append(
                Diagnostic("lock-invalid", "warning", store.lock_path, error.message, error.hint)
            )
            continue
        if missing := [key for key, kind in differences.items() if kind == "missing"]:
            message = f"the store lacks {len(missing):,} of the locked skills, such as {missing[0]}"
            hint = f"Run: {store.restore_command}"
            problems.append(
                Diagnostic("lock-unrestored", "warning", store.lock_path, message, hint)
            )
        for skill_id, key in keys.items():
            if key in entries:
                kind = differences.get(key)
                statuses[skill_id] = InstallStatus(
                    entries[key], kind == "modified", kind == "outdated"
                )
    return statuses, problems


def format_lock_notice(store: Store, skills: Iterable[Skill] = ()) -> str:
    """Return a notice of how `store` differs from its lock, or "" if it matches or has no lock.

    Only `skills` are searched for local edits. The notice contains keys but no other text from
    the project, so it is safe to give to a model.
    """
    if not os.path.lexists(store.lock_path):
        return ""
    subject = f"{'This project' if store.project_root else 'The user'}'s skillkit.lock"
    hashed_keys = {get_store_key(skill.path, store.directory) for skill in skills}
    try:
        differences = find_differences(store, read_lock(store.lock_path), hashed_keys)
    except InputError:
        return f"{subject} cannot be read. Run `{store.restore_command}` to see the cause."
    clauses = []
    for kind, description in DIFFERENCE_DESCRIPTIONS.items():
        if keys := [key for key in differences if differences[key] == kind]:
            clauses.append(f"{description}: {join_first_items(keys, MAX_NAMED_KEYS)}")
    if not clauses:
        return ""
    return (
        f"{subject} does not match the installed skills ({'; '.join(clauses)}). "
        f"Run `{store.restore_command}`."
    )


def _compute_versions(
    store: Store, known_versions: Mapping[str, tuple[str, str | None]]
) -> dict[str, str | None]:
    """Use cached versions. A command that changes the store hashes every file again instead."""
    if not known_versions:
        return {}
    fingerprints = {}
    for key, versions in known_versions.items():
        path = store.get_path(key)
        files = dict(walk_directory(path))
        # A link has no fingerprint of its own, and an empty fingerprint is never cached.
        fingerprint = all(files.values()) and get_files_fingerprint(f"{path}/{n}" for n in files)
        record = read_content_record(versions[0].partition("\0")[0])
        fingerprints[key] = ascii((fingerprint, versions, record)) if fingerprint else ""
    cache = Cache[str | None]("installed", f"{store.directory} {store.has_file_modes}", str | None)
    return cache.get_or_compute(
        fingerprints, lambda keys: [store.compute_version(key, known_versions[key]) for key in keys]
    )
