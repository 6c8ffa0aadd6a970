"""Apply a plan so that a kill or a full disk leaves either the old state or the new one.

New directories are staged on the store's file system. A journal then commits the change, and each
step after that is idempotent, so the next command that finds the journal completes the work.
"""

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import or_
from pathlib import Path

import msgspec
from msgspec import Struct

from skillkit.config import lock_path
from skillkit.errors import SkillkitError
from skillkit.filesystem import MIB, parse_json, read_text, write_atomic
from skillkit.hosts import Host, find_host
from skillkit.install.host_links import sync_host_links
from skillkit.install.lock import LockEntry, write_lock
from skillkit.install.plan import Change, InstallPlan, Progress
from skillkit.install.store import Store, create_ignored_directory
from skillkit.schema import convert
from skillkit.scripts.grants import read_all_grants, revoke_grants, suspend_grants, update_grants

MAX_JOURNAL_BYTES = 256 * MIB
_STAGING_PREFIX = "staged-"


@dataclass
class ApplyResult:
    """The side effects of a change. The grant lists contain real skill directories."""

    backups: list[Path] = field(default_factory=list)  # Copies of replaced files.
    suspended_grants: list[Path] = field(default_factory=list)
    revoked_grants: list[Path] = field(default_factory=list)
    link_errors: list[str] = field(default_factory=list)


class _Step(Struct):
    key: str
    entry: LockEntry | None
    moves_files: bool
    disposable: str | None  # The version at which the old directory needs no backup.
    same_source: bool
    only_removes: bool = False


class _Journal(Struct):
    id: str
    host: str
    steps: list[_Step]
    moved_skills: dict[str, str] = {}


@contextmanager
def lock_store(store: Store) -> Iterator[ApplyResult | None]:
    """Lock `store` and replay any pending journal. Yield the replay's result, or None."""
    store.reject_links()
    with lock_path(store.directory):
        result = None
        if (path := _get_journal_path(store)).exists():
            journal = convert(parse_json(read_text(path, MAX_JOURNAL_BYTES), path), _Journal, path)
            # A journal without staged directories belongs to a project that has been replaced.
            if _get_work_directory(store, journal).is_dir():
                write_lock(store.lock_path, _get_entries(journal.steps))
                result = _complete_journal(store, journal)
        _discard_journal(store)
        yield result


def apply_plan(
    store: Store, plan: InstallPlan, host: Host | None, progress: Progress
) -> ApplyResult:
    """Apply `plan` inside `lock_store`, and link its skills into the directory of `host`.

    A directory with a conflict is replaced, and a copy kept. Raises `SkillkitError` on failure.
    """
    changes = [c for c in plan.changes if host or c.moves_files or c.new_entry != c.old_entry]
    for source_id in plan.untrusted_sources:
        store.trust_source(source_id)
    if not changes:
        return ApplyResult()
    journal_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    journal = _Journal(
        journal_id, host.name if host else "", list(map(_make_step, changes)), plan.moved_skills
    )
    try:
        _stage_changes(store, _get_work_directory(store, journal), changes, progress)
        write_atomic(_get_journal_path(store), json.dumps(msgspec.to_builtins(journal)).encode())
        write_lock(store.lock_path, _get_entries(journal.steps))
    except (OSError, SkillkitError) as error:
        _discard_journal(store)
        if isinstance(error, SkillkitError):
            raise
        message = f"cannot write to {store.directory}: {_format_cause(error)}"
        hint = "Nothing was changed. Check the directory's permissions and free space."
        raise SkillkitError(message, hint) from error
    return _complete_journal(store, journal)


def _make_step(change: Change) -> _Step:
    # A directory that no lock names could not be restored, so it gets a backup too.
    is_disposable = change.old_entry and not change.conflict
    return _Step(
        change.key,
        change.new_entry,
        change.moves_files,
        change.installed_version if is_disposable else None,
        bool(change.old_entry and change.new_entry and not change.changes_source),
        change.only_removes,
    )


def _stage_changes(
    store: Store, work_directory: Path, changes: list[Change], progress: Progress
) -> None:
    create_ignored_directory(store.staging_directory)
    work_directory.mkdir()
    installed_versions = store.read_installed_versions()
    for index, change in enumerate(changes):
        locked_version = store.get_locked_version(change.old_entry) if change.old_entry else None
        known_versions = locked_version, installed_versions.get(change.key)
        if change.moves_files and (
            store.compute_version(change.key, known_versions) != change.installed_version
        ):
            message = f"{change.key} was edited just now, so nothing was changed"
            raise SkillkitError(message, "Run the command again.")
        if change.prepared_directory:
            progress.report_progress(f"Staging {change.key}")
            shutil.move(change.prepared_directory, work_directory / f"new-{index}")


def _get_entries(steps: Iterable[_Step]) -> dict[str, LockEntry | None]:
    return {step.key: step.entry for step in steps}


def _complete_journal(store: Store, journal: _Journal) -> ApplyResult:
    try:
        result = _swap_directories(store, journal)
    except (OSError, SkillkitError) as error:
        message = f"the change to {store.directory} is unfinished: {_format_cause(error)}"
        hint = "Nothing is lost. Correct that; the next install, update or remove finishes it."
        raise SkillkitError(message, hint) from error
    _discard_journal(store)
    return result


def _swap_directories(store: Store, journal: _Journal) -> ApplyResult:
    work_directory, result = _get_work_directory(store, journal), ApplyResult()
    backup_root = store.backup_directory / journal.id
    real_store = store.directory.resolve()
    moved_directories = {
        real_store / old: real_store / new for old, new in journal.moved_skills.items()
    }
    result.suspended_grants += _move_grants(moved_directories)
    granted_directories = sorted(read_all_grants().keys() - moved_directories.values())
    for index, step in enumerate(journal.steps):
        directory, staged = store.get_path(step.key), work_directory / f"new-{index}"
        backup = backup_root / step.key
        if not step.entry or staged.exists():
            # Grants change first, so that new content never has the grants of the old content.
            real_directory = real_store / step.key
            for path in (p for p in granted_directories if p.is_relative_to(real_directory)):
                if not (step.same_source and (staged / path.relative_to(real_directory)).exists()):
                    result.revoked_grants += [path] if revoke_grants(path) else []
                elif not step.only_removes:
                    result.suspended_grants += [path] if suspend_grants(path) else []
            # The journal may be days old, so every file is hashed again, caches included.
            if (version := store.compute_version(step.key)) and version != step.disposable:
                create_ignored_directory(backup_root)
                _move_directory(directory, backup)
            elif version:
                _move_directory(directory, work_directory / f"old-{index}")
            if step.entry:
                _move_directory(staged, directory)
            elif "/" in step.key:
                with suppress(OSError):
                    directory.parent.rmdir()
        if step.moves_files and os.path.lexists(backup):
            result.backups.append(backup)
    store.write_installed_versions(_get_entries(s for s in journal.steps if s.moves_files))
    host = find_host(journal.host) if journal.host else None
    result.link_errors = sync_host_links(store, _get_entries(journal.steps), host)
    return result


def _move_grants(moved_directories: dict[Path, Path]) -> Iterator[Path]:
    """Move grants to the skills' new directories, suspended. Yield those that have any."""
    all_grants = read_all_grants()
    for old_directory, new_directory in moved_directories.items():
        if grants := all_grants.get(old_directory) or all_grants.get(new_directory):
            # Any grants that an earlier skill left at `new_directory` must not be merged in.
            revoke_grants(new_directory)
            update_grants(new_directory, partial(or_, replace(grants, suspended=True)))
            revoke_grants(old_directory)
            yield new_directory


def _move_directory(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _discard_journal(store: Store) -> None:
    """The journal goes first: while it exists, a missing staged directory counts as swapped in."""
    _get_journal_path(store).unlink(missing_ok=True)
    for work_directory in store.staging_directory.glob(f"{_STAGING_PREFIX}*"):
        shutil.rmtree(work_directory, ignore_errors=True)


def _get_journal_path(store: Store) -> Path:
    return store.state_directory / "journal.json"


def _get_work_directory(store: Store, journal: _Journal) -> Path:
    return store.staging_directory / (_STAGING_PREFIX + journal.id)


def _format_cause(error: OSError | SkillkitError) -> str:
    # Copying a directory fails with a list of the errors of all its files.
    if isinstance(error, shutil.Error):
        return str(error.args[0][0][2])
    return error.message if isinstance(error, SkillkitError) else str(error)
