"""Plan to move installed skills to the latest version of their sources."""

from dataclasses import replace

from msgspec import structs

from skillkit.install.builder import PlanBuilder, matches_with_secrets
from skillkit.install.bundles import Bundle, Bundler
from skillkit.install.candidates import Candidate, find_candidates, matches_name, read_candidate
from skillkit.install.contents import list_entry_files
from skillkit.install.digest import compute_digest
from skillkit.install.plan import InstallPlan, SkillFilter
from skillkit.install.plugins import read_marketplace
from skillkit.install.sources import join_path, split_path
from skillkit.install.tree import SourceTree, hash_source_files


def plan_update(
    builder: PlanBuilder, skill_filter: SkillFilter, *, is_check: bool = False
) -> InstallPlan:
    """Plan to follow each skill's ref. With `is_check`, only changes to the lock count."""
    keys, bundler = builder.select_keys(skill_filter), Bundler(builder.entries)
    _verify_untrusted_sources(builder, keys)
    for tree, tree_keys in builder.open_trees(keys, at_locked_commit=False):
        read_marketplace(tree, "")
        previous_keys: dict[Candidate, str] = {}
        new_names: dict[Candidate, str] = {}
        moved_candidates: list[Candidate] = []
        for key in tree_keys:
            names = _locate_skills(builder, key, tree, moved_candidates)
            previous_keys |= dict.fromkeys(names, key)
            new_names |= names
        bundles = bundler.create_bundles(previous_keys, new_names)
        bundler.assign_keys(bundles, builder.entries)
        incoming_count = len(builder.plan.incoming)
        for bundle in bundles:
            _update_bundle(builder, bundle, is_check)
        builder.remove_replaced_keys(bundles)
        # The user is asked only about new files, so only those imply consent to the source.
        if len(builder.plan.incoming) > incoming_count:
            builder.record_source(tree.source)
    return builder.plan


def _verify_untrusted_sources(builder: PlanBuilder, keys: list[str]) -> None:
    """Prevent a lock from making an update copy a source that its author cannot read."""
    sources = {key: builder.fetcher.parse_locked_source(key, builder.entries[key]) for key in keys}
    untrusted_sources = set(filter(builder.fetcher.find_untrusted_id, set(sources.values())))
    untrusted_keys = [key for key in keys if sources[key] in untrusted_sources]
    for tree, tree_keys in builder.open_trees(untrusted_keys, at_locked_commit=True):
        for key in tree_keys:
            listing = list_entry_files(tree, builder.entries[key])
            builder.verify_entry(key, listing, hash_source_files(listing.files))


def _locate_skills(
    builder: PlanBuilder, key: str, tree: SourceTree, moved_candidates: list[Candidate]
) -> dict[Candidate, str]:
    """Return the skills of `key` in the newer `tree` with their locked names, or skip `key`.

    `moved_candidates` caches the skills of `tree` that the lock does not name.
    """
    entry, names = builder.entries[key], {}
    for relative_path, name in entry.get_skill_names(key).items():
        path = join_path(entry.path, relative_path)
        if not (candidate := read_candidate(tree, path, parse=bool(entry.skills or entry.name))):
            moved_candidates[:] = moved_candidates or _find_unlocked_candidates(builder, tree)
            old_names = name, *split_path(path)[-1:]
            matches = [
                c for c in moved_candidates if any(matches_name(n, c.name) for n in old_names)
            ]
            candidate = matches[0] if len(matches) == 1 else None
        hint = f". To update the rest of {key}, remove it first." if entry.skills else ""
        label = name if entry.skills else key
        if not candidate:
            builder.plan.skipped.append(f"{label}: it is no longer in {tree.source}{hint}")
            return {}
        if candidate.error:
            cause = f"the new version would not load ({candidate.error})"
            builder.plan.skipped.append(f"{label}: {cause}{hint}")
            return {}
        is_inside = not entry.path or candidate.path.startswith(f"{entry.path}/")
        if entry.skills and candidate.path and candidate.plugin_path is None and is_inside:
            # The marketplace that declared this plugin may be in another repository.
            candidate = replace(candidate, plugin_path=entry.path, plugin_name=key)
        names[candidate] = name if entry.skills else entry.name
    return names


def _find_unlocked_candidates(builder: PlanBuilder, tree: SourceTree) -> list[Candidate]:
    locked_paths = {
        join_path(entry.path, path)
        for key, entry in builder.entries.items()
        if entry.source == tree.source.location
        for path in entry.get_skill_names(key)
    }
    return [c for c in find_candidates(tree) if c.path not in locked_paths]


def _update_bundle(builder: PlanBuilder, bundle: Bundle, is_check: bool) -> None:
    key, get_version = bundle.key, builder.store.get_locked_version
    entry, listing = builder.build_entry(bundle)
    hashes, old_entry = hash_source_files(listing.files), builder.entries.get(key)
    entry = structs.replace(entry, digest=compute_digest(hashes))
    new_entry = entry
    if old_entry and matches_with_secrets(old_entry, listing, hashes):
        # That skillkit now omits these files is not a change in the source.
        secret_names = [name for name in old_entry.executable if name in listing.secret_files]
        executable = sorted([*entry.executable, *secret_names])
        new_entry = structs.replace(entry, digest=old_entry.digest, executable=executable)
    is_unchanged = old_entry and get_version(old_entry) == get_version(new_entry)
    if not (is_unchanged or bundle.is_plugin):
        candidate = read_candidate(bundle.tree, bundle.path)
        if candidate and candidate.error:
            builder.plan.skipped.append(
                f"{key}: the new version would not load ({candidate.error})"
            )
            return
    change = builder.make_change(key, new_entry)
    is_unedited = change.installed_version in (None, builder.installed_versions.get(key))
    if is_unchanged and (is_check or not is_unedited):
        # Nothing is new, so any local edit stays.
        change = replace(change, conflict="", prepared_directory=None)
    elif change.prepared_directory:
        # A local source may have changed since it was hashed.
        digest = compute_digest(builder.prepare_files(key, entry, listing))
        change = replace(change, new_entry=structs.replace(entry, digest=digest))
    builder.plan.changes.append(change)
