"""The skills in a source: find them, select among them, and assign their keys in the store."""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath
from unicodedata import normalize

from skillkit.errors import InputError, NotFoundError, SkillkitError, format_suggestions
from skillkit.install.digest import compute_digest
from skillkit.install.plan import EXCLUDE_HINT, SkillFilter
from skillkit.install.plugins import MARKETPLACE_PATHS, find_plugin
from skillkit.install.sources import CONTROL_PATTERN, split_path
from skillkit.install.tree import Directory, File, PathParts, SourceTree, hash_source_files
from skillkit.skill.discovery import (
    PRUNED_DIRECTORIES,
    SAMPLE_DIRECTORIES,
    SKILL_FILE,
    is_skill_file,
)
from skillkit.skill.document import MAX_SKILL_BYTES, parse_document
from skillkit.skill.files import MAX_DEPTH
from skillkit.skill.frontmatter import LoadError

MAX_SUGGESTED_NAMES = 10
# With a group's number appended, a slug must still be a valid key of the lock.
_MAX_SLUG_BYTES = 80
_BROKEN_LINK_ERROR = "its skill file is behind a link that is broken or leaves the source"


@dataclass(frozen=True)
class Candidate:
    """A skill in `tree`. `path` is its directory, with links resolved."""

    tree: SourceTree
    path: str
    name: str
    plugin_path: str | None = None
    plugin_name: str = ""
    error: str = ""  # Why it cannot be installed.
    is_fatal: bool = False  # Whether `error` stops an install that selects it.

    @property
    def label(self) -> str:
        """The text that identifies it in messages."""
        return self.path or self.name

    @property
    def plugin_names(self) -> list[str]:
        """The names that select it: its plugin's own, and those of marketplace entries."""
        parts, entry_names = split_path(self.path), self.tree.entry_names
        names = [n for depth in range(len(parts) + 1) for n in entry_names.get(parts[:depth], ())]
        return [self.plugin_name, *names] if self.plugin_name else names


def find_candidates(tree: SourceTree, path: str = "", submodules: bool = True) -> list[Candidate]:
    """Return the skills that discovery would find at `path`, the least nested first.

    `submodules` also fetches and searches the submodules below `path`.
    """
    candidates, file_names = [], {}
    pending_paths, visited_paths = deque([split_path(path)]), set()
    while pending_paths:
        parts = pending_paths.popleft()
        try:
            parts, directory = tree.resolve_path(parts)
        except SkillkitError as error:
            # A submodule is often private and unrelated, while an index lists only skills.
            cause, is_fatal = " ".join(error.message.split()), parts not in tree.submodule_paths
            candidates.append(
                Candidate(tree, "/".join(parts), parts[-1], error=cause, is_fatal=is_fatal)
            )
            continue
        if not isinstance(directory, dict) or parts in visited_paths or len(parts) > MAX_DEPTH:
            continue
        visited_paths.add(parts)
        if file_name := find_skill_file(directory):
            file_names[parts] = file_name
        pending_paths += [
            (*parts, name)
            for name, node in directory.items()
            if not isinstance(node, File)
            and name not in PRUNED_DIRECTORIES
            and (submodules or (*parts, name) not in tree.submodule_paths)
            and not (file_name and name in SAMPLE_DIRECTORIES)
        ]
    for parts, file_name in file_names.items():
        real_parts, file = tree.resolve_path((*parts, file_name))
        # Collections mirror their skill files into each host's directory with links.
        is_skill_file_target = (file_names.get(real_parts[:-1]),) == real_parts[-1:]
        if real_parts[:-1] == parts or not is_skill_file_target:
            candidates.append(_read_candidate(tree, parts, file))
    # Such a link breaks when the skill moves, although no skill is missing.
    valid_names = {candidate.name for candidate in candidates if not candidate.error}
    return sorted(
        (c for c in candidates if c.error != _BROKEN_LINK_ERROR or c.name not in valid_names),
        key=lambda c: (c.path.startswith("."), len(split_path(c.path)), c.path),
    )


def read_candidate(tree: SourceTree, path: str, parse: bool = True) -> Candidate | None:
    """Return the skill whose directory is `path`, or None if there is none.

    Without `parse`, which is slow, a skill outside a plugin is named after its directory and is
    assumed to load.
    """
    parts, directory = tree.resolve_path(split_path(path))
    if not isinstance(directory, dict) or not (file_name := find_skill_file(directory)):
        return None
    return _read_candidate(tree, parts, tree.resolve_path((*parts, file_name))[1], parse)


def find_skill_file(directory: Directory) -> str | None:
    """Return the name of the skill file in `directory`, or None."""
    names = [n for n in directory if is_skill_file(n) and not isinstance(directory[n], dict)]
    return SKILL_FILE if SKILL_FILE in names else min(names, default=None)


def _read_candidate(
    tree: SourceTree, parts: PathParts, file: object, parse: bool = True
) -> Candidate:
    path, name = "/".join(parts), parts[-1] if parts else tree.name
    if CONTROL_PATTERN.search(path):
        error = "its path contains a control character or is not UTF-8"
        return Candidate(tree, ascii(path)[1:-1], ascii(name)[1:-1], error=error)
    if not isinstance(file, File):
        return Candidate(tree, path, name, error=_BROKEN_LINK_ERROR)
    if file.size > MAX_SKILL_BYTES:
        return Candidate(
            tree, path, name, error=f"its skill file exceeds {MAX_SKILL_BYTES:,} bytes"
        )
    content, plugin = file.read(), find_plugin(tree, parts)
    if not plugin and parts and b"PLUGIN_ROOT}" in content and not re.search(r"(\A|/)\.", path):
        # A marketplace's root can be a plugin without a manifest, and this skill relies on it.
        has_marketplace = any(tree.resolve_path(split_path(p))[1] for p in MARKETPLACE_PATHS)
        plugin = ("", tree.name) if has_marketplace else None
    try:
        name = parse_document(content, name).name if parse or plugin else name
    except LoadError as error:
        return Candidate(tree, path, name, error=" ".join(error.message.split()))
    return Candidate(tree, path, name, *(plugin or (None, "")))


def filter_candidates(candidates: list[Candidate], skill_filter: SkillFilter) -> list[Candidate]:
    """Return the `candidates` that `skill_filter` selects, without those inside an excluded one.

    Raises `NotFoundError` if a pattern matches nothing, or if nothing remains.
    """
    include = skill_filter.include
    included = match_candidates(candidates, include) if include else set(candidates)
    excluded = match_candidates(candidates, skill_filter.exclude)
    excluded_paths = {(c.tree, c.path) for c in excluded if c.path}
    included -= excluded
    selected = [c for c in candidates if c in included and not _is_nested(c, excluded_paths)]
    if not selected:
        raise NotFoundError("`exclude=` leaves no skill to install", "Exclude fewer skills.")
    return selected


def match_candidates(candidates: Sequence[Candidate], patterns: Iterable[str]) -> set[Candidate]:
    """Return the `candidates` that a pattern matches by name, else by path or plugin.

    Raises `NotFoundError` if a pattern matches none.
    """
    matches: set[Candidate] = set()
    for pattern in patterns:
        matched = {c for c in candidates if matches_name(pattern, c.name)} or {
            c
            for c in candidates
            if matches_name(pattern, c.path, c.path.rpartition("/")[2])
            or any(matches_name(pattern, name, f"{name}/{c.name}") for name in c.plugin_names)
        }
        if not matched:
            names = [make_slug(candidate.name) for candidate in candidates]
            examples = f"Its skills include: {', '.join(names[:MAX_SUGGESTED_NAMES])}."
            hint = format_suggestions(pattern, names).strip() or examples
            raise NotFoundError(f"the source has no skill {pattern!r}", hint)
        matches |= matched
    return matches


def matches_name(pattern: str, *names: str) -> bool:
    """Return whether `pattern`, which may have wildcards, matches one of `names` or its slug."""
    pattern = pattern.removeprefix("./").rstrip("/")
    return any(
        name == pattern or fnmatchcase(name, pattern) or fnmatchcase(make_slug(name), pattern)
        for name in names
        if name or pattern == "*"
    )


def remove_duplicates(
    candidates: list[Candidate], installed: Collection[Candidate]
) -> list[Candidate]:
    """Return `candidates` without those inside another one, and with one of each set of copies.

    Among copies, one of `installed` is preferred, and then one that has a plugin's shared files.
    """
    paths = {(candidate.tree, candidate.path) for candidate in candidates}
    outermost = [candidate for candidate in candidates if not _is_nested(candidate, paths)]
    name_counts = Counter(candidate.name for candidate in outermost)
    originals: dict[tuple[str, str], Candidate] = {}
    for candidate in sorted(outermost, key=lambda c: (c not in installed, c.plugin_path is None)):
        digest = ""
        if name_counts[candidate.name] > 1:
            listing = candidate.tree.list_files(candidate.path, submodules=False)
            digest = compute_digest(hash_source_files(listing.files))
        originals.setdefault((candidate.name, digest), candidate)
    retained = set(originals.values())
    return [candidate for candidate in outermost if candidate in retained]


def _is_nested(candidate: Candidate, paths: Collection[tuple[SourceTree, str]]) -> bool:
    parts = split_path(candidate.path)
    return any((candidate.tree, "/".join(parts[:depth])) in paths for depth in range(len(parts)))


def generate_keys(name: str, path: str, is_unique: bool) -> Iterator[str]:
    """Yield possible keys for the skill or plugin `name` at `path`, in order of preference."""
    directory_name = make_directory_name(name)
    if is_unique:
        yield directory_name
    distinctive_parts = [part for part in split_path(path) if part not in (name, "skills")]
    group = make_slug("-".join(distinctive_parts[-2:])) or "skills"
    yield f"@{group}/{directory_name}"
    number = 1
    while number := number + 1:
        yield f"@{group}-{number}/{directory_name}"


def make_directory_name(name: str) -> str:
    """Return `name` in a form that every file system accepts. Raises `InputError` for a path."""
    path = PureWindowsPath(name)
    if path.root or ".." in path.parts or not (slug := make_slug(name)):
        message = f"the name {name[:200]!r} cannot be a directory in the store"
        raise InputError(message, EXCLUDE_HINT)
    return slug


def make_slug(text: str) -> str:
    """Return `text` with only word characters, dots and hyphens, of a bounded length."""
    encoded = normalize("NFC", text[: 4 * _MAX_SLUG_BYTES]).encode(errors="ignore")
    return re.sub(r"[^\w.-]+", "-", encoded[:_MAX_SLUG_BYTES].decode(errors="ignore")).strip(".-")
