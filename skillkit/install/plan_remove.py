"""Plan to remove skills, or some of a plugin's skills."""

from contextlib import ExitStack
from dataclasses import replace
from unicodedata import normalize

from msgspec import structs

from skillkit.errors import SkillkitError
from skillkit.install.builder import PlanBuilder
from skillkit.install.contents import list_entry_files
from skillkit.install.digest import compute_digest, find_cache_files, walk_directory
from skillkit.install.directory import make_disk_file
from skillkit.install.matching import match_installed_skills
from skillkit.install.plan import InstallPlan, SkillFilter
from skillkit.install.sources import Source
from skillkit.install.store import read_content_record
from skillkit.install.tree import SourceTree, hash_source_files


def plan_remove(builder: PlanBuilder, skill_filter: SkillFilter) -> InstallPlan:
    """Plan to remove skills. A plugin is removed with its last skill."""
    present_keys = builder.store.list_keys()
    selected = match_installed_skills(
        skill_filter.include, builder.store, builder.entries, present_keys
    )
    selected -= match_installed_skills(
        skill_filter.exclude, builder.store, builder.entries, present_keys
    )
    for key in sorted({key for key, _ in selected}):
        skills = builder.entries[key].skills if key in builder.entries else {}
        if remaining := {p: name for p, name in skills.items() if (key, p) not in selected}:
            _reduce_plugin(builder, key, remaining)
        else:
            builder.plan.changes.append(builder.make_change(key, None))
    return builder.plan


def _reduce_plugin(builder: PlanBuilder, key: str, remaining_skills: dict[str, str]) -> None:
    """Plan the plugin at `key` with only `remaining_skills`, offline if it is unedited."""
    entry = builder.entries[key]
    with ExitStack() as exit_stack:
        if is_installed := builder.make_change(key, entry).prepared_directory is None:
            tree = _read_installed_tree(builder, key)
            tree_entry = structs.replace(entry, path="")
        else:
            source = builder.fetcher.parse_locked_source(key, entry)
            if builder.fetcher.find_untrusted_id(source):
                message = f"the plugin {key} differs from the lock"
                raise SkillkitError(message, f"First run: {builder.store.restore_command}")
            source = replace(source, commit=entry.commit)
            tree, tree_entry = (
                exit_stack.enter_context(builder.fetcher.open_source(source)),
                entry,
            )
        listing = list_entry_files(tree, tree_entry)
        builder.verify_entry(key, listing, hash_source_files(listing.files))
        listing = list_entry_files(tree, structs.replace(tree_entry, skills=remaining_skills))
        names = {normalize("NFC", name) for name in listing.files}
        entry = structs.replace(
            entry,
            skills=remaining_skills,
            executable=[name for name in entry.executable if name in names],
            digest=compute_digest(builder.prepare_files(key, entry, listing)),
        )
    change = builder.make_change(key, entry)
    builder.plan.changes.append(replace(change, only_removes=is_installed))


def _read_installed_tree(builder: PlanBuilder, key: str) -> SourceTree:
    """Return the files of the unedited `key`, without the caches that scripts added."""
    directory = builder.store.get_path(key)
    tree = SourceTree(Source("local", str(directory)), key)
    names = {name for name, _ in walk_directory(directory)}
    source_cache_files = read_content_record(builder.entries[key].digest).cache_files
    for name in names - find_cache_files(names).difference(source_cache_files):
        tree.add_node(name, make_disk_file(directory / name))
    return tree
