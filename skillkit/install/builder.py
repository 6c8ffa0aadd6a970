"""`PlanBuilder`: the steps that every plan shares. New files are prepared outside the project."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

from msgspec import structs

from skillkit.errors import InputError, SkillkitError
from skillkit.install.digest import compute_digest, find_cache_files
from skillkit.install.fetch import Fetcher
from skillkit.install.lock import LockEntry
from skillkit.install.matching import match_installed_skills
from skillkit.install.plan import EXCLUDE_HINT, Change, InstallPlan, SkillFilter
from skillkit.install.sources import CONTROL_PATTERN, Source, join_path
from skillkit.install.store import ContentRecord, write_content_record
from skillkit.install.tree import FileListing, SourceTree, hash_source_files, write_files
from skillkit.text import join_first_items

if TYPE_CHECKING:
    from skillkit.install.bundles import Bundle

MAX_LISTED_NAMES = 3
_LFS_POINTER_PREFIX = b"version https://git-lfs"
_LFS_POINTER_SIZES = range(120, 140)


class PlanBuilder:
    """Accumulates one `plan` for `fetcher.store`, whose lock has `entries`."""

    def __init__(self, fetcher: Fetcher, entries: Mapping[str, LockEntry], temp_directory: Path):
        self.fetcher, self.store, self.entries = fetcher, fetcher.store, entries
        self.installed_versions = self.store.read_installed_versions()
        self.plan = InstallPlan(temp_directory)
        self._recorded_sources: set[Source] = set()

    def make_change(self, key: str, new_entry: LockEntry | None) -> Change:
        """Return the change of `key` to `new_entry`, or its removal if that is None."""
        store, old_entry = self.store, self.entries.get(key)
        locked_version = store.get_locked_version(old_entry) if old_entry else None
        unedited_versions = locked_version, self.installed_versions.get(key)
        version = store.compute_version(key, unedited_versions)
        change = Change(key, old_entry, new_entry, version)
        has_new_files = new_entry is not None and store.get_locked_version(new_entry) != version
        conflict = ""
        if version and not old_entry:
            conflict = "is a directory that skillkit did not install"
            conflict = "is no longer locked" if key in self.installed_versions else conflict
        elif old_entry and (has_new_files or not new_entry):
            if version and version not in unedited_versions:
                is_mode_edit = version.startswith(old_entry.digest)
                conflict = "has local edits" + (" (to file modes)" if is_mode_edit else "")
            elif change.changes_source:
                conflict = f"was installed from {' '.join(old_entry.source.split())}"
        needs_files = new_entry and (has_new_files or conflict)
        directory = self.plan.temp_directory / key if needs_files else None
        return replace(change, conflict=conflict, prepared_directory=directory)

    def build_entry(self, bundle: Bundle) -> tuple[LockEntry, FileListing]:
        """Return the lock entry of `bundle`, still without a digest, and its files."""
        from skillkit.install.contents import list_entry_files

        tree = bundle.tree
        entry = LockEntry(
            source=tree.source.location,
            ref=tree.source.ref,
            path=bundle.path,
            commit=tree.commit,
            digest="",
            name="" if bundle.is_plugin else bundle.skill_names[""],
            skills=dict(sorted(bundle.skill_names.items())) if bundle.is_plugin else {},
            submodules=True,
            package_version=tree.package_version,
        )
        try:
            listing = list_entry_files(tree, entry)
        except SkillkitError as error:
            # A submodule is often private and unrelated. One that is installed must not vanish.
            old_entry = self.entries.get(bundle.key)
            if isinstance(error, InputError) or (old_entry and old_entry.submodules):
                raise
            entry = structs.replace(entry, submodules=False)
            listing = list_entry_files(tree, entry)
        modes = {normalize("NFC", name): file.is_executable for name, file in listing.files.items()}
        if not tree.has_file_modes:
            locked_names = self.entries[bundle.key].executable if bundle.key in self.entries else []
            modes = {name: name in modes for name in locked_names}
        names = sorted(name for name in modes if modes[name] and not CONTROL_PATTERN.search(name))
        return structs.replace(
            entry, executable=names, submodules=entry.submodules and listing.has_submodules
        ), listing

    def prepare_files(self, key: str, entry: LockEntry, listing: FileListing) -> dict[str, str]:
        """Write the new directory of `key`, and return the hashes of its files."""
        self.fetcher.progress.report_progress(f"Preparing {key}")
        lfs_pointers = [
            name
            for name, file in listing.files.items()
            if file.size in _LFS_POINTER_SIZES and file.read().startswith(_LFS_POINTER_PREFIX)
        ]
        for names, template in (
            (
                listing.skipped_submodules + lfs_pointers,
                "{key} lacks the content of {names} (a submodule or Git LFS). To get it, "
                "clone the repository and install from the directory.",
            ),
            (list(listing.secret_files), "{key} is installed without {names} (secret files)."),
            (list(listing.rejected), "{key} lacks {names} (oversized, unsafe or linked outside)."),
        ):
            if names:
                listed_names = join_first_items(names, MAX_LISTED_NAMES)
                self.plan.notes.append(template.format(key=key, names=listed_names))
        try:
            hashes = write_files(listing.files, entry.executable, self.plan.temp_directory / key)
        except FileExistsError as error:
            message = f"{key} has file names that differ only in case: {error.filename!r}"
            raise InputError(message, EXCLUDE_HINT) from error
        except OSError as error:
            hint = "Nothing was changed. If the disk is full, free some space or set TMPDIR."
            raise SkillkitError(f"cannot prepare {key}: {error}", hint) from error
        if cache_files := find_cache_files(hashes):
            write_content_record(compute_digest(hashes), ContentRecord(sorted(cache_files)))
        return hashes

    def verify_entry(self, key: str, listing: FileListing, hashes: dict[str, str]) -> None:
        """Raise `SkillkitError` unless `listing`, whose files have `hashes`, is what is locked."""
        entry, digest = self.entries[key], compute_digest(hashes)
        # Anyone can compute the digest of no files.
        if hashes and digest == entry.digest:
            return
        if matches_with_secrets(entry, listing, hashes):
            cache_files = sorted(find_cache_files(hashes))
            write_content_record(
                entry.digest, ContentRecord(cache_files, list(listing.secret_files), digest)
            )
            return
        arguments = ["skillkit", "install", entry.source]
        for path in entry.get_skill_names(key):
            arguments += ["--skill", join_path(entry.path, path) or "*"]
        arguments += ["--ref", entry.ref] if entry.ref else []
        arguments += [] if self.store.project_root else ["--user"]
        origin = " ".join(entry.origin.split())
        raise SkillkitError(
            f"{key} in {origin} does not match its digest in {self.store.lock_path}",
            f"Nothing was changed. To install it as it is now, run: {shlex.join(arguments)}",
        )

    def open_trees(
        self, keys: list[str], at_locked_commit: bool
    ) -> Iterator[tuple[SourceTree, list[str]]]:
        """Yield each source of `keys` once, with the keys that come from it."""
        keys_by_source: dict[Source, list[str]] = {}
        for key in keys:
            source = self.fetcher.parse_locked_source(key, self.entries[key])
            if at_locked_commit:
                source = replace(source, commit=self.entries[key].commit)
            keys_by_source.setdefault(source, []).append(key)
        for source, source_keys in keys_by_source.items():
            with self.fetcher.open_source(source) as tree:
                yield tree, source_keys

    def select_keys(
        self, skill_filter: SkillFilter, unlocked_keys: Sequence[str] = ()
    ) -> list[str]:
        """Return the keys with a selected skill. A plugin is selected or excluded as a whole."""
        include = skill_filter.include or (["*"] if self.entries else [])
        keys = {
            key
            for key, _ in match_installed_skills(include, self.store, self.entries, unlocked_keys)
        }
        excluded = match_installed_skills(
            skill_filter.exclude, self.store, self.entries, unlocked_keys
        )
        return sorted(keys - {key for key, _ in excluded})

    def record_source(self, source: Source) -> None:
        """Add `source` to the plan's untrusted sources, unless the user already trusts it."""
        if source in self._recorded_sources:
            return
        self._recorded_sources.add(source)
        source_id = self.fetcher.find_untrusted_id(source)
        if source_id and source_id not in self.plan.untrusted_sources:
            self.plan.untrusted_sources.append(source_id)

    def remove_replaced_keys(self, bundles: list[Bundle]) -> None:
        """Remove the keys whose skills now have another key, by a rename or inside a plugin."""
        replaced_keys = {key for bundle in bundles for key in bundle.previous_keys}
        for bundle in bundles:
            for path, old_location in bundle.previous_locations.items():
                if (new_location := join_path(bundle.key, path)) != old_location:
                    self.plan.moved_skills[old_location] = new_location
        removed_keys = sorted(replaced_keys - {bundle.key for bundle in bundles})
        # Removals come first, since a case-insensitive file system may have one directory for two.
        self.plan.changes[:0] = [self.make_change(key, None) for key in removed_keys]


def matches_with_secrets(entry: LockEntry, listing: FileListing, hashes: dict[str, str]) -> bool:
    """Return whether the digest of `entry` covers secret files too, as in a version 1 lock."""
    if not (hashes and listing.secret_files):
        return False
    return compute_digest(hashes | hash_source_files(listing.secret_files)) == entry.digest
