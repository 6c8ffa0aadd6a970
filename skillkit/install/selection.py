"""Select the skills to install, from a typed source or from an imported lock file."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from skillkit.errors import InputError, NotFoundError, SkillkitError, format_suggestions
from skillkit.install.candidates import (
    Candidate,
    filter_candidates,
    find_candidates,
    matches_name,
    read_candidate,
)
from skillkit.install.fetch import Fetcher
from skillkit.install.npm_lock import ImportedSkill, compute_npm_hash, read_npm_lock
from skillkit.install.plan import EXCLUDE_HINT, InstallPlan, SkillFilter
from skillkit.install.plugins import read_marketplace
from skillkit.install.sources import Source, split_path
from skillkit.install.tree import SourceTree

# Each open repository holds a process and its pipes.
MAX_FETCHED_PLUGINS = 100


def select_from_source(
    source: Source,
    skill_filter: SkillFilter,
    fetcher: Fetcher,
    plan: InstallPlan,
    exit_stack: ExitStack,
) -> list[Candidate]:
    """Return the skills of `source`, and of its marketplace's plugins, that `skill_filter` selects.

    Their trees stay open in `exit_stack`, and `plan` receives what was skipped. Raises
    `NotFoundError` if there is no such skill.
    """
    if source.skill:
        skill_filter = replace(skill_filter, include=[source.skill, *skill_filter.include])
    tree = fetcher.open_typed_source(source, exit_stack)
    fetcher.progress.report_progress(f"Reading {source}")
    if source.path:
        read_marketplace(tree, "")  # It may declare the plugin around the path.
    plugin_sources, errors = read_marketplace(tree, source.path)
    patterns, paths = skill_filter.include, [source.path]
    is_whole_index = source.kind == "index" and not (source.path or skill_filter.exclude)
    if is_whole_index and patterns and (tree.get_directory("") or {}).keys() >= set(patterns):
        paths = list(dict.fromkeys(patterns))  # The other skills need no download.
    candidates = []
    if tree.submodule_paths and patterns and not skill_filter.exclude:
        # Submodules can be large, so they are not fetched if the named skills are elsewhere.
        candidates = find_candidates(tree, source.path, submodules=False)
        if not set(patterns) <= {name for c in candidates for name in (c.name, c.path)}:
            candidates = []
    candidates = candidates or [c for path in paths for c in find_candidates(tree, path)]
    plan.notes += tree.notes
    for name in _select_plugins(plugin_sources, candidates, skill_filter):
        try:
            plugin_tree = exit_stack.enter_context(fetcher.open_source(plugin_sources[name]))
        except SkillkitError as error:
            cause = " ".join(error.message.split())
            # A digest mismatch is an `InputError`, and a private repository is not.
            is_fatal = isinstance(error, InputError) or bool(patterns)
            candidates.append(Candidate(tree, "", name, None, name, cause, is_fatal))
            continue
        candidates += _find_plugin_candidates(plugin_tree, name)
    plan.skipped += [
        error for error in errors if not patterns or _matches_any(patterns, error.partition(":")[0])
    ]
    if not candidates:
        subject = f"{source.path} in {source}" if source.path else source
        causes = "".join(
            f"\ncause: {' '.join(cause.split())}" for cause in [*errors, *tree.notes][:3]
        )
        hint = "A skill is a directory with a SKILL.md. Check the subdirectory and the ref."
        raise NotFoundError(f"{subject} contains no skills{causes}", hint)
    # An excluded plugin was not fetched, so its name would match no candidate.
    exclude = [p for p in skill_filter.exclude if p not in plugin_sources]
    try:
        return filter_candidates(candidates, replace(skill_filter, exclude=exclude))
    except NotFoundError as error:
        causes = "".join(f"\ncause: {' '.join(cause.split())}" for cause in plan.skipped[:3])
        if source.skill and repr(source.skill) in error.message:
            causes = causes or ", and no branch, tag or commit of that name"
        raise NotFoundError(error.message + causes, error.hint) from None


def select_from_npm_lock(
    path: Path,
    skill_filter: SkillFilter,
    fetcher: Fetcher,
    plan: InstallPlan,
    exit_stack: ExitStack,
) -> dict[Candidate, str]:
    """Return the skills that the `skills-lock.json` at `path` names, each with its name there.

    The other parameters are those of `select_from_source`. Raises `InputError` if the file is
    malformed or a skill differs from its recorded hash.
    """
    skills = read_npm_lock(path, fetcher)
    for pattern in (*skill_filter.include, *skill_filter.exclude):
        if not any(matches_name(pattern, skill.name) for skill in skills):
            hint = format_suggestions(pattern, (skill.name for skill in skills)).strip()
            raise NotFoundError(f"{path} has no skill {pattern!r}", hint)
    trees: dict[Source, SourceTree] = {}
    find_cached_candidates = cache(find_candidates)
    names = {}
    for skill in skills:
        is_included = not skill_filter.include or _matches_any(skill_filter.include, skill.name)
        if not is_included or _matches_any(skill_filter.exclude, skill.name):
            continue
        if not skill.source:
            plan.skipped.append(f"{skill.name[:200]}: {skill.error}")
            continue
        if skill.source not in trees:
            trees[skill.source] = exit_stack.enter_context(fetcher.open_source(skill.source))
            read_marketplace(trees[skill.source], "")
        candidate = _find_imported_skill(skill, trees[skill.source], find_cached_candidates)
        if not skill.expected_hash:
            plan.notes.append(f"{path.name} has no hash to verify {skill.name[:200]} against.")
        elif not candidate.error and skill.expected_hash != compute_npm_hash(
            candidate, skill.hashes_skill_file_only
        ):
            message = f"{skill.name[:200]!r} in {skill.source} does not match its hash in {path}"
            raise InputError(message, f"{EXCLUDE_HINT} Then install it from its source.")
        names[candidate] = skill.name if skill.name != skill.source_name else ""
    if not names and not plan.skipped:
        raise NotFoundError(f"{path} names no skill to install", "Name a source instead.")
    plan.notes.append(
        f"{path.name} is imported once. The skills in the store take precedence over any copies "
        "in .agents/skills, which you can delete along with that file."
    )
    return names


def _find_imported_skill(
    skill: ImportedSkill,
    tree: SourceTree,
    find_in_tree: Callable[[SourceTree, str], list[Candidate]],
) -> Candidate:
    base_path = tree.source.path
    if skill.path is not None and (match := read_candidate(tree, skill.path or base_path)):
        return match
    if tree.source.kind == "index" and tree.get_directory(skill.source_name) is not None:
        base_path = skill.source_name
    candidates = find_in_tree(tree, base_path)
    exact_matches = (c for c in candidates if c.name == skill.source_name)
    slug_matches = (c for c in candidates if matches_name(skill.source_name, c.name))
    if match := next(exact_matches, None) or next(slug_matches, None):
        return match
    return Candidate(tree, "", skill.name, error=f"it is not in {tree.source}", is_fatal=True)


def _select_plugins(
    plugin_sources: Mapping[str, Source], candidates: list[Candidate], skill_filter: SkillFilter
) -> list[str]:
    """Return the plugins to fetch: all, unless each pattern names a plugin or a local skill."""
    names = [name for name in plugin_sources if name not in skill_filter.exclude]
    known_names = [*names, *(n for c in candidates for n in (c.name, c.path, *c.plugin_names))]
    patterns = [pattern.partition("/")[0] for pattern in skill_filter.include]
    if patterns and all(pattern in known_names for pattern in patterns):
        names = [name for name in names if name in patterns]
    if len(names) > MAX_FETCHED_PLUGINS:
        message = f"the marketplace has {len(names):,} plugins in other repositories"
        hint = f"Name the plugins to fetch with `skills=`, such as {names[0][:100]!r}."
        raise InputError(f"{message}; the limit is {MAX_FETCHED_PLUGINS}", hint)
    return names


def _find_plugin_candidates(tree: SourceTree, name: str) -> list[Candidate]:
    """Return the skills of the plugin that a marketplace lists as `name`, fetched as `tree`."""
    path = _find_plugin_path(tree)
    tree.declared_plugins[split_path(path)] = name
    tree.entry_names[split_path(path)] = [name]
    candidates = find_candidates(tree, path)
    # Skills in a directory such as `.claude` are for the plugin's own developers.
    return [c for c in candidates if "/." not in f"/{c.path.removeprefix(path)}"] or candidates


def _find_plugin_path(tree: SourceTree) -> str:
    """An archive often wraps its content in one directory."""
    root_names = list(tree.get_directory("") or ())
    is_wrapped = tree.source.kind == "download" and len(root_names) == 1
    if is_wrapped and root_names[0] != "skills" and tree.get_directory(root_names[0]):
        return root_names[0]
    return tree.source.path


def _matches_any(patterns: Sequence[str], name: str) -> bool:
    return any(matches_name(pattern, name) for pattern in patterns)
