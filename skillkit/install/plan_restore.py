"""Plan to make a store match its lock."""

from dataclasses import replace

from skillkit.install.builder import MAX_LISTED_NAMES, PlanBuilder
from skillkit.install.plan import Change, InstallPlan, SkillFilter
from skillkit.install.sources import split_path
from skillkit.text import join_first_items


def plan_restore(builder: PlanBuilder, skill_filter: SkillFilter) -> InstallPlan:
    """Plan to make the store match the lock. A dropped skill is removed unless it is edited."""
    present_keys = set(builder.store.list_keys())
    dropped_keys = sorted((builder.installed_versions.keys() - builder.entries) & present_keys)
    keys = [k for k in builder.select_keys(skill_filter, dropped_keys) if k in builder.entries]
    changes = {key: builder.make_change(key, builder.entries[key]) for key in keys}
    stale_keys = [key for key in keys if changes[key].prepared_directory]
    if stale_keys:
        changes |= _prepare_stale_keys(builder, stale_keys)
    builder.plan.changes += changes.values()
    for key in dropped_keys:
        change = builder.make_change(key, None)
        is_selected = not skill_filter.include and key not in skill_filter.exclude
        if is_selected and change.installed_version == builder.installed_versions[key]:
            builder.plan.changes.append(replace(change, conflict=""))
    return builder.plan


def _prepare_stale_keys(builder: PlanBuilder, stale_keys: list[str]) -> dict[str, Change]:
    """Fetch and verify `stale_keys`. Return the changes that their files show to be different."""
    # A restore usually has nothing to fetch, and these imports would be a fifth of its time.
    from skillkit.install.contents import list_entry_files
    from skillkit.install.plugins import find_plugin

    changes = {}
    incomplete_keys = []
    for tree, tree_keys in builder.open_trees(stale_keys, at_locked_commit=True):
        for key in tree_keys:
            entry = builder.entries[key]
            listing = list_entry_files(tree, entry)
            builder.verify_entry(key, listing, builder.prepare_files(key, entry, listing))
            if listing.secret_files:  # The store may lack only these, and so be up to date.
                changes[key] = builder.make_change(key, entry)
            if not entry.skills and find_plugin(tree, split_path(entry.path)):
                incomplete_keys.append(key)
        builder.record_source(tree.source)
    if incomplete_keys:
        names = join_first_items(incomplete_keys, MAX_LISTED_NAMES)
        builder.plan.notes.append(
            f"The lock omits the files that a plugin shares with {names}. "
            f"To add them, run: skillkit update{'' if builder.store.project_root else ' --user'}"
        )
    return changes
