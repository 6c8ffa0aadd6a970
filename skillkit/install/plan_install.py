"""Plan to install skills from a source that the user names."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from skillkit.errors import InputError, SkillkitError
from skillkit.install.builder import PlanBuilder
from skillkit.install.bundles import Bundle, Bundler
from skillkit.install.candidates import Candidate, make_directory_name, remove_duplicates
from skillkit.install.contents import list_entry_files
from skillkit.install.digest import compute_digest
from skillkit.install.lock import LockEntry
from skillkit.install.plan import EXCLUDE_HINT, InstallPlan, SkillFilter
from skillkit.install.selection import select_from_npm_lock, select_from_source
from skillkit.install.sources import Source
from skillkit.install.tree import SourceTree


def plan_install(
    builder: PlanBuilder,
    source: Source | Path,
    skill_filter: SkillFilter,
    renames: Mapping[str, str],
    *,
    is_listing: bool = False,
) -> InstallPlan:
    """Plan to install from `source`, or to import the `skills-lock.json` at that path.

    With `is_listing`, every skill is prepared, and an error in one only skips that skill.
    """
    bundler = Bundler(builder.entries)
    with ExitStack() as exit_stack:
        arguments = skill_filter, builder.fetcher, builder.plan, exit_stack
        if isinstance(source, Path):
            new_names = select_from_npm_lock(source, *arguments)
        else:
            new_names = dict.fromkeys(select_from_source(source, *arguments), "")
        candidates = [c for c in new_names if _is_installable(builder, c, is_listing)]
        if not candidates and not is_listing:
            cause = " ".join(builder.plan.skipped[0].split())
            hint = "`skillkit validate` gives details. For a link, give its target."
            raise InputError(f"no skill in {source} would load\ncause: {cause}", hint)
        previous_keys = {c: key for c in candidates if (key := bundler.find_installed_key(c))}
        candidates = remove_duplicates(candidates, previous_keys)
        bundles = bundler.create_bundles({c: previous_keys.get(c, "") for c in candidates})
        bundler.rename_bundles(bundles, candidates, new_names, renames)
        trees = {bundle.tree.source.location: bundle.tree for bundle in bundles}
        # A key of another source is a conflict, and one of this source gets a group instead.
        reserved_keys = [
            key
            for key, entry in builder.entries.items()
            if entry.source in trees and _has_path(trees[entry.source], entry.path)
        ]
        bundler.assign_keys(bundles, reserved_keys)
        for bundle in bundles:
            try:
                _add_bundle(builder, bundle, is_listing)
            except SkillkitError as error:
                if not is_listing:
                    raise
                builder.plan.skipped.append(f"{bundle.key}: {error.message}")
        builder.remove_replaced_keys([] if is_listing else bundles)
    _note_shared_names(builder)
    return builder.plan


def _is_installable(builder: PlanBuilder, candidate: Candidate, is_listing: bool) -> bool:
    error = candidate.error
    if is_listing and not error:
        # In a plugin, one skill's error would otherwise hide the others.
        try:
            make_directory_name(candidate.name)
            entry = LockEntry(source="", path=candidate.path, digest="")
            list_entry_files(candidate.tree, entry)
        except SkillkitError as caught:
            error = caught.message
    if candidate.is_fatal and not is_listing:
        raise InputError(f"cannot install {candidate.label!r}: {error}", EXCLUDE_HINT)
    if error:
        is_fatal = candidate.is_fatal or not candidate.error
        hint = ". To install the others, omit it with `exclude=` NAME." if is_fatal else ""
        builder.plan.skipped.append(f"{candidate.label}: {error}{hint}")
    return not error


def _add_bundle(builder: PlanBuilder, bundle: Bundle, is_listing: bool) -> None:
    entry, listing = builder.build_entry(bundle)
    digest = compute_digest(builder.prepare_files(bundle.key, entry, listing))
    change = builder.make_change(bundle.key, structs.replace(entry, digest=digest))
    if is_listing:
        directory = builder.plan.temp_directory / bundle.key
        change = replace(change, installed_version=None, prepared_directory=directory)
    builder.plan.changes.append(change)
    builder.record_source(bundle.tree.source)


def _note_shared_names(builder: PlanBuilder) -> None:
    """A skill in a plugin can share its name with another source's skill without a conflict."""
    changed_keys = {change.key for change in builder.plan.changes}
    entries_by_name = {
        name: entry
        for key, entry in builder.entries.items()
        if key not in changed_keys
        for name in entry.get_skill_names(key).values()
    }
    for change in builder.plan.incoming:
        assert change.new_entry
        for name in change.new_entry.get_skill_names(change.key).values():
            if (other := entries_by_name.get(name)) and other.source != change.new_entry.source:
                builder.plan.notes.append(
                    f"A skill named {name} is already installed from {other.source}, so both "
                    "get qualified ids. To avoid that, pass `rename=` OLD=NEW."
                )


def _has_path(tree: SourceTree, path: str) -> bool:
    # An index has a directory for each skill, and looking into one would download it.
    if tree.source.kind == "index":
        return path in (tree.get_directory("") or {})
    return tree.get_directory(path) is not None
