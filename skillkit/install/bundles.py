"""Group selected skills into the directories of a store, and give each directory its key."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from skillkit.errors import InputError, NotFoundError, format_suggestions
from skillkit.install.candidates import Candidate, generate_keys, make_slug, read_candidate
from skillkit.install.lock import NAME_PATTERN, LockEntry
from skillkit.install.sources import join_path
from skillkit.install.tree import SourceTree


@dataclass
class Bundle:
    """A skill, or a plugin with its selected skills, that becomes one key of the store."""

    tree: SourceTree
    path: str
    name: str
    is_plugin: bool
    # The name of each skill by its path below `path`. Outside a plugin, only a new name is set.
    skill_names: dict[str, str] = field(default_factory=dict)
    previous_keys: list[str] = field(default_factory=list)  # The lock entries that it replaces.
    # Where each installed skill is now, relative to the store, by its path below `path`.
    previous_locations: dict[str, str] = field(default_factory=dict)
    key: str = ""
    is_renamed: bool = False
    has_renamed_skill: bool = False


class Bundler:
    """Creates the bundles of one plan, for a store whose lock has `entries`."""

    def __init__(self, entries: Mapping[str, LockEntry]) -> None:
        self._entries = entries
        self._assigned_keys: set[str] = set()  # Case-folded.
        self._keys_by_path = {(e.source, e.path, bool(e.skills)): k for k, e in entries.items()}

    def find_installed_key(self, candidate: Candidate) -> str | None:
        """Return the key under which `candidate` is locked, or None."""
        location, plugin_path = candidate.tree.source.location, candidate.plugin_path
        if key := self._keys_by_path.get((location, candidate.path, False)):
            return key
        if plugin_path is not None and (
            key := self._keys_by_path.get((location, plugin_path, True))
        ):
            return key if _get_relative_path(candidate) in self._entries[key].skills else None
        return None

    def create_bundles(
        self, previous_keys: Mapping[Candidate, str], names: Mapping[Candidate, str] | None = None
    ) -> list[Bundle]:
        """Group the candidates in `previous_keys` by plugin. Each keeps its name in the lock.

        An update passes `names`, the locked name of every skill that remains in those keys.
        """
        bundles: dict[tuple[SourceTree, str, bool], Bundle] = {}
        updated_keys = set(previous_keys.values() if names else ())
        for candidate, previous_key in previous_keys.items():
            tree, relative_path = candidate.tree, _get_relative_path(candidate)
            is_plugin = candidate.plugin_path is not None
            path = candidate.path if candidate.plugin_path is None else candidate.plugin_path
            if (tree, path, is_plugin) not in bundles:
                name = candidate.plugin_name if is_plugin else candidate.name
                bundles[tree, path, is_plugin] = bundle = Bundle(tree, path, name, is_plugin)
                self._inherit_plugin_skills(bundle, updated_keys)
            bundle = bundles[tree, path, is_plugin]
            name = (names or {}).get(candidate, "")
            if previous := self._entries.get(previous_key):
                name = name or previous.skills.get(relative_path, previous.name)
                previous_path = relative_path if previous.skills else ""
                bundle.previous_locations[relative_path] = join_path(previous_key, previous_path)
                if previous_key not in bundle.previous_keys:
                    bundle.previous_keys.append(previous_key)
                if bool(previous.skills) == is_plugin:
                    bundle.key = bundle.key or previous_key
            bundle.skill_names[relative_path] = name or (candidate.name if is_plugin else "")
        return list(bundles.values())

    def _inherit_plugin_skills(self, bundle: Bundle, updated_keys: set[str]) -> None:
        """Keep the installed skills of a plugin that gains another one."""
        key = self._keys_by_path.get((bundle.tree.source.location, bundle.path, True))
        if not (bundle.is_plugin and key) or key.casefold() in self._assigned_keys:
            return
        bundle.key, bundle.previous_keys = key, [key]
        if key not in updated_keys:
            for path, name in self._entries[key].skills.items():
                candidate = read_candidate(bundle.tree, join_path(bundle.path, path))
                if not candidate or candidate.error:
                    message = f"{bundle.tree.source} no longer has the installed skill {name!r}"
                    raise InputError(message, f"First run: skillkit remove {shlex.quote(name)}")
                bundle.skill_names[path] = name

    def rename_bundles(
        self,
        bundles: list[Bundle],
        candidates: list[Candidate],
        imported_names: Mapping[Candidate, str],
        renames: Mapping[str, str],
    ) -> None:
        """Apply the `imported_names` of `candidates`, and then `renames`, to `bundles`.

        Raises `InputError` for an invalid or ambiguous name, and `NotFoundError` for another.
        """
        new_names = {c: imported_names[c] for c in candidates if imported_names[c]}
        for new_name in (*new_names.values(), *renames.values()):
            if not NAME_PATTERN.fullmatch(new_name) or make_slug(new_name) != new_name:
                hint = "Use letters, digits and hyphens, such as team-deploy."
                raise InputError(f"{new_name[:200]!r} is not a valid new name", hint)
        for old_name, new_name in renames.items():
            skills = [c for c in candidates if old_name in (c.name, make_slug(c.name), c.path)]
            plugins = [b for b in bundles if b.is_plugin and b.name == old_name]
            if len(skills) > 1:
                hint = f"Give one of their paths: {', '.join(c.path for c in skills[:10])}"
                raise InputError(f"`rename=` matches {len(skills)} skills as {old_name!r}", hint)
            if not skills and not plugins:
                hint = format_suggestions(old_name, (make_slug(c.name) for c in candidates))
                raise NotFoundError(
                    f"`rename=` names no selected skill: {old_name!r}", hint.strip()
                )
            new_names |= dict.fromkeys(skills, new_name)
            for bundle in plugins:
                bundle.name, bundle.key, bundle.is_renamed = new_name, "", True
        bundles_by_path = {(b.tree, b.path, b.is_plugin): b for b in bundles}
        for candidate, new_name in new_names.items():
            if candidate.plugin_path is None:
                bundle = bundles_by_path[candidate.tree, candidate.path, False]
                bundle.name, bundle.key, bundle.is_renamed = new_name, "", True
                bundle.skill_names[""] = new_name if new_name != candidate.name else ""
            else:
                bundle = bundles_by_path[candidate.tree, candidate.plugin_path, True]
                bundle.skill_names[_get_relative_path(candidate)] = new_name
                bundle.has_renamed_skill = True
        for bundle in (bundle for bundle in bundles if bundle.has_renamed_skill):
            name_counts = Counter(bundle.skill_names.values())
            if duplicates := [name for name in new_names.values() if name_counts[name] > 1]:
                raise _make_duplicate_error(duplicates[0])

    def assign_keys(self, bundles: list[Bundle], reserved_keys: Iterable[str]) -> None:
        """Give each of `bundles` without a key one that is unused and not in `reserved_keys`."""
        replaced_keys = {key for bundle in bundles for key in bundle.previous_keys}
        reserved = {key.casefold() for key in reserved_keys if key not in replaced_keys}
        self._assigned_keys |= {bundle.key.casefold() for bundle in bundles if bundle.key}
        name_counts = Counter(make_slug(bundle.name).casefold() for bundle in bundles)
        for bundle in (bundle for bundle in bundles if not bundle.key):
            is_unique = name_counts[make_slug(bundle.name).casefold()] == 1
            bundle.key = next(
                key
                for key in generate_keys(bundle.name, bundle.path, is_unique)
                if key.casefold() not in reserved
                and key.casefold() not in self._assigned_keys
                # A rename asks to keep both sources, whose plugins may share a name too.
                and not (bundle.has_renamed_skill and key in self._entries)
            )
            if bundle.is_renamed and bundle.key != bundle.name:
                raise _make_duplicate_error(bundle.name)
            self._assigned_keys.add(bundle.key.casefold())


def _make_duplicate_error(name: str) -> InputError:
    message = f"`rename=` gives the name {name}, which another skill has"
    return InputError(message, "Choose another name.")


def _get_relative_path(candidate: Candidate) -> str:
    """Return the path of `candidate` in its plugin, or "" if it has none."""
    if candidate.plugin_path is None:
        return ""
    return candidate.path[len(candidate.plugin_path) :].lstrip("/")
