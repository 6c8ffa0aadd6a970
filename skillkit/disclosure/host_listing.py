"""Predict which skills a host lists for its model by itself, so that none is listed twice.

A skill that is omitted by mistake would be listed nowhere, so any doubt keeps it in the catalog.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skillkit.cache import Cache, get_code_version, get_file_fingerprint
from skillkit.config import list_project_directories
from skillkit.errors import InputError
from skillkit.filesystem import MIB, read_bytes, read_text
from skillkit.hosts import Host, HostListing, get_user_skill_directories, resolve_host_path
from skillkit.links import check_links, find_external_link
from skillkit.skill.discovery import SKILL_FILE, Walker
from skillkit.skill.model import check_skill_file
from skillkit.skill.plugin_cache import list_enabled_plugins

_MAX_SETTINGS_BYTES = 4 * MIB
_VALID_NAME = re.compile(r"[a-z0-9-]{1,64}")


@dataclass(frozen=True)
class _HostEntry:
    """A skill file as a host sees it. The defaults describe one that skillkit cannot load."""

    name: str
    length: int = 500  # Characters of its name and description.
    digest: str = ""
    is_portable: bool = False
    has_paths: bool = False  # The `paths` field hides it until a matching file is in use.


def find_host_listed_digests(host: Host) -> frozenset[str]:
    """Return the digests of the skill files whose complete descriptions `host` certainly lists.

    A host starts the server in its own working directory, which need not be the workspace.
    """
    listing, project_directories = host.listing, list_project_directories()
    if not listing or _may_be_disabled(listing, project_directories):
        return frozenset()
    searched = project_directories if listing.searches_parents else project_directories[:1]
    roots = [base / name / "skills" for base in searched for name in host.project_directories]
    roots += get_user_skill_directories(host)
    roots += [plugin / "skills" for plugin in list_enabled_plugins(host, project_directories[-1])]
    roots = list(dict.fromkeys(roots))
    paths = list(_list_nested_files(roots) if listing.searches_nested else _list_flat_files(roots))
    # The other half is reserved for the host's built-in skills, which are not on disk.
    max_length = host.max_listing_chars // 2 if host.max_listing_chars else None
    overhead = len(paths) * listing.entry_overhead_chars
    if not paths or (max_length and overhead > max_length):
        return frozenset()
    cache_key = ascii([get_code_version("disclosure", "skill"), *map(str, roots)])
    entries = Cache[_HostEntry]("host-listing", cache_key, _HostEntry).get_or_compute(
        {path: get_file_fingerprint(path) for path in paths},
        lambda stale_paths: map(_read_entry, stale_paths),
        is_reusable=lambda entry: bool(entry.digest),
        prune=True,
    )
    if max_length and overhead + sum(entry.length for entry in entries.values()) > max_length:
        return frozenset()  # Which descriptions the host then drops depends on their past use.

    digests_by_name: dict[str, set[str]] = defaultdict(set)
    for path, entry in entries.items():
        for name in (entry.name, _get_directory_name(path)):
            digests_by_name[name].add(entry.digest)

    def is_listed(entry: _HostEntry, directory_name: str) -> bool:
        # Of two skills with one name, a host lists one, and not always the same one.
        is_unique = len(digests_by_name[entry.name]) == len(digests_by_name[directory_name]) == 1
        has_strict_name = entry.name == directory_name and _VALID_NAME.fullmatch(entry.name)
        return (
            entry.is_portable
            and is_unique
            and bool(has_strict_name or not listing.requires_strict_names)
            and entry.length <= (host.max_listing_entry_chars or entry.length)
            and not (entry.has_paths and listing.honors_paths)
        )

    return frozenset(
        entry.digest
        for path, entry in entries.items()
        if is_listed(entry, _get_directory_name(path))
    )


def _may_be_disabled(listing: HostListing, project_directories: list[Path]) -> bool:
    """Return whether a setting or variable may make the host list fewer skills."""
    templates = listing.settings_files
    for path in {resolve_host_path(t, base) for t in templates for base in project_directories}:
        try:
            check_links(path)
            if os.path.exists(path) and re.search(
                listing.disabling_pattern, read_text(path, _MAX_SETTINGS_BYTES)
            ):
                return True
        except InputError:
            return True
    return any(os.environ.get(name) for name in listing.disabling_variables)


def _list_flat_files(roots: list[Path]) -> Iterator[str]:
    for root in roots:
        with suppress(OSError):
            names = [] if find_external_link(root) else os.listdir(root)
            paths = (os.path.join(root, name, SKILL_FILE) for name in names if name[0] != ".")
            yield from filter(os.path.isfile, paths)


def _list_nested_files(roots: list[Path]) -> Iterator[str]:
    for directory, root, listing in Walker().walk(roots).locations:
        if SKILL_FILE in listing.skill_files and f"{os.sep}." not in directory[len(str(root)) :]:
            yield os.path.join(directory, SKILL_FILE)


def _get_directory_name(path: str) -> str:
    return os.path.basename(os.path.dirname(path))


def _read_entry(path: str) -> _HostEntry:
    # The YAML parser is not imported while the cache has every entry.
    from skillkit.skill.document import MAX_SKILL_BYTES, parse_document
    from skillkit.skill.portability import find_portability_problems

    try:
        check_skill_file(Path(path))
        data = read_bytes(path, MAX_SKILL_BYTES)
        document = parse_document(data, _get_directory_name(path))
    except InputError:
        return _HostEntry(_get_directory_name(path))
    # A host's own list needs only the name and the description to be strings.
    is_portable = not document.repairs and all(
        problem.kind == "typed" and problem.keys[0] not in ("name", "description")
        for problem in find_portability_problems(document, data)
    )
    fields = document.fields
    length = len(f"{document.name}{document.description}{fields.get('when_to_use', '')}")
    return _HostEntry(document.name, length, document.digest, is_portable, "paths" in fields)
