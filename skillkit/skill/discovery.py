"""Find the roots, and walk them for skill files."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from skillkit.cache import get_file_fingerprint
from skillkit.config import PROJECT_STORE, get_user_store_directory, list_project_directories
from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import StrPath, make_absolute
from skillkit.hosts import HOSTS, get_user_skill_directories
from skillkit.links import ExternalLinkError, check_links, find_work_tree
from skillkit.skill.files import GENERATED_DIRECTORIES, MAX_DEPTH
from skillkit.skill.model import check_skill_file
from skillkit.skill.plugin_cache import PLUGIN_CACHE_PATH, PluginCacheFilter, get_plugin_cache_roots

SKILL_FILE = "SKILL.md"
MAX_DIRECTORIES = 1_000_000
# Inside a skill, a skill file below one of these directories is a sample, not another skill.
SAMPLE_DIRECTORIES = frozenset(
    {"references", "assets", "templates", "examples", "tests", "fixtures", "evals"}
)
PRUNED_DIRECTORIES = (
    GENERATED_DIRECTORIES
    | {".git", ".hg", ".svn", ".venv", ".tox", ".nox", ".Trash"}
    | {".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_PRUNED_IN_SKILL = PRUNED_DIRECTORIES | SAMPLE_DIRECTORIES
# Codex writes the last one beside its built-in skills, which need Codex's own tools.
_GENERATED_DIRECTORY_MARKERS = frozenset(
    {"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta", ".codex-system-skills.marker"}
)


def get_environment_roots() -> list[Path]:
    """Return the roots in `SKILLKIT_PATH`."""
    return [Path(part) for part in os.environ.get("SKILLKIT_PATH", "").split(os.pathsep) if part]


def get_default_roots(workspace: Path) -> list[Path]:
    """Return the default roots for `workspace` in order of precedence, existing or not."""
    hosts = HOSTS.values()
    host_paths = [f"{name}/skills" for host in hosts for name in host.project_directories]
    roots = [
        directory / relative_path
        for directory in list_project_directories(workspace)
        for relative_path in (PROJECT_STORE, ".agents/skills", *host_paths, "skills")
    ]
    roots += [get_user_store_directory(), Path.home() / ".agents/skills"]
    roots += [path for host in hosts for path in get_user_skill_directories(host)]
    return list(dict.fromkeys([*roots, *get_plugin_cache_roots()]))


def select_roots(roots: Iterable[StrPath] | None, workspace: Path) -> tuple[tuple[Path, ...], bool]:
    """Return the absolute roots to scan, and whether they are the default roots of `workspace`.

    They are `roots` unless that is None, else those in `SKILLKIT_PATH`, else the default ones.
    """
    uses_default_roots = roots is None and not get_environment_roots()
    if roots is None:
        roots = get_environment_roots() or get_default_roots(workspace)
    return tuple(dict.fromkeys(map(make_absolute, roots))), uses_default_roots


def get_bundled_root() -> Path:
    """Return the directory of the bundled skills: in the installed package, or in a checkout."""
    package = Path(__file__).parent.parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent / "skills"


def is_skill_file(name: str) -> bool:
    """Return whether the file name `name` is `SKILL.md`, in any case."""
    return len(name) == 8 and name.lower() == "skill.md"


class DirectoryListing(NamedTuple):
    """The entries of one real directory that matter to discovery."""

    skill_files: tuple[str, ...] = ()  # The preferred spelling comes first.
    directories: tuple[str, ...] = ()
    link_names: tuple[str, ...] = ()
    generated: bool = False
    error: str = ""
    fingerprint: str = ""  # Of the directory itself, taken before it was listed.


class SkillLocation(NamedTuple):
    """A directory that contains a skill file."""

    directory: str  # As discovered, with links unresolved.
    root: Path
    listing: DirectoryListing


@dataclass
class WalkResult:
    """What a walk found, and what must be watched to notice a change in it."""

    locations: list[SkillLocation] = field(default_factory=list)
    problems: list[Diagnostic] = field(default_factory=list)
    trees: list[str] = field(default_factory=list)  # The real directory of each root and link.
    # Links and files outside `trees` that the result depends on.
    dependencies: list[str] = field(default_factory=list)


def list_directory(real_path: str, fingerprint: str = "") -> DirectoryListing:
    """Return the listing of the directory `real_path`, which is empty if there is none."""
    skill_files, directories, link_names = [], [], []
    generated = False
    try:
        with os.scandir(real_path) as entries:
            for entry in entries:
                name = entry.name
                generated = generated or name in _GENERATED_DIRECTORY_MARKERS
                if entry.is_dir(follow_symlinks=False):
                    directories.append(name)
                    continue
                if is_skill_file(name):
                    skill_files.append(name)
                if entry.is_symlink():
                    link_names.append(name)
    except FileNotFoundError:
        return DirectoryListing()  # A dangling link, or deleted after its parent was listed.
    except OSError as error:
        return DirectoryListing(error=str(error.strerror))
    if len(skill_files) > 1:
        skill_files.sort(key=lambda name: (name != SKILL_FILE, name))
    pruned_names = _PRUNED_IN_SKILL if skill_files else PRUNED_DIRECTORIES
    return DirectoryListing(
        tuple(skill_files),
        # Reversed, because the walk takes them from a stack.
        tuple(sorted([name for name in directories if name not in pruned_names], reverse=True)),
        tuple(sorted([name for name in link_names if name not in pruned_names])),
        generated and not skill_files,
        fingerprint=fingerprint,
    )


class ScanLimitError(SkillkitError):
    """More directories or skill files are new or changed than the caller allows reading."""


class Walker:
    """Walks roots, keeping the listings so that after an edit only one directory is listed again.

    `cached_listings` are another process's `listings`. Each is used if its directory is unchanged.
    A walk raises `ScanLimitError` instead of listing more than `max_listed_count` directories.
    """

    def __init__(
        self,
        cached_listings: Mapping[str, tuple[Any, ...]] | None = None,
        max_listed_count: float = inf,
    ) -> None:
        self._max_listed_count = max_listed_count
        self.listings: dict[str, DirectoryListing] = {}
        self.listed_count = 0  # The directories that were read from disk.
        self._cached_listings = cached_listings or {}

    def invalidate_listings(self, changed_paths: Iterable[str] | None = None) -> None:
        """Discard the listings that the real paths `changed_paths` affect, or all of them."""
        if changed_paths is None:
            self.listings = {}
            return
        pending = list(changed_paths)
        parents = {os.path.dirname(path) for path in pending}
        # A skill's `agents/openai.yaml` can make it manual-only.
        parents |= {os.path.dirname(p) for p in parents if os.path.basename(p) == "agents"}
        while pending:
            path = pending.pop()
            if listing := self.listings.pop(path, None):
                pending += [path + os.sep + name for name in listing.directories]
        for parent in parents:
            self.listings.pop(parent, None)

    def walk(
        self,
        roots: Sequence[Path],
        allowed_roots: Collection[Path] = (),
        project: Path | None = None,
    ) -> WalkResult:
        """Visit each real directory once, under the earliest of `roots` that reaches it.

        A tracked link that leaves its repository is reported and not followed, unless it leads
        into `allowed_roots`. `project` selects the enabled plugins in a host's plugin cache.
        """
        traversal = _Traversal(self, allowed_roots, PluginCacheFilter(project))
        for root in roots:
            if traversal.check_link(str(root)) and os.path.lexists(root):
                traversal.visit_root(root)
        traversal.result.dependencies += traversal.plugin_filter.files_read
        self.listings, self._cached_listings = traversal.visited, {}
        return traversal.result

    def get_listing(self, real_path: str) -> DirectoryListing:
        """Return the current listing of the directory `real_path`."""
        if listing := self.listings.get(real_path):
            return listing
        fingerprint = get_file_fingerprint(real_path)
        if fingerprint and (cached := self._cached_listings.get(real_path)):
            listing = DirectoryListing._make(cached)
            if listing.fingerprint == fingerprint:
                return listing
        if self.listed_count >= self._max_listed_count:
            raise ScanLimitError("too many directories are new or changed")
        self.listed_count += 1
        return list_directory(real_path, fingerprint)


@dataclass
class _Traversal:
    """The state of one walk."""

    walker: Walker
    allowed_roots: Collection[Path]
    plugin_filter: PluginCacheFilter
    result: WalkResult = field(default_factory=WalkResult)
    visited: dict[str, DirectoryListing] = field(default_factory=dict)
    # Each link still to follow: its path as discovered, its path in a real directory, its depth.
    pending_links: deque[tuple[str, str, int]] = field(default_factory=deque)

    def visit_root(self, root: Path) -> None:
        real_root = os.path.realpath(root)
        dependency_count = len(self.result.dependencies)
        self.visit_tree(root, str(root), real_root, 0)
        # Links are followed last, so that a skill is found under its own path if it has one.
        while self.pending_links:
            directory, link_path, depth = self.pending_links.popleft()
            if self.leads_to_visited(link_path) or not self.check_link(link_path):
                self.result.dependencies.append(link_path)
            elif not os.path.isfile(link_path):
                self.result.dependencies.append(link_path)
                target = os.path.realpath(link_path)
                # A link to an ancestor of the root is a loop, and could include the whole disk.
                if not (real_root + os.sep).startswith(target.rstrip(os.sep) + os.sep):
                    self.visit_tree(root, directory, target, depth)
        has_links = len(self.result.dependencies) > dependency_count or real_root != str(root)
        if has_links and (work_tree := find_work_tree(root.parent)):
            # A checkout creates a link first, and records it as tracked afterwards.
            self.result.dependencies.append(f"{work_tree}/.git/index")

    def visit_tree(self, root: Path, directory: str, real_path: str, depth: int) -> None:
        if real_path not in self.visited and os.path.isdir(real_path):
            self.result.trees.append(real_path)
        pending = [(directory, real_path, depth)]
        visited, separator = self.visited, os.sep
        while pending:
            directory, real_path, depth = pending.pop()
            if real_path in visited:
                continue
            if depth > MAX_DEPTH or len(visited) >= MAX_DIRECTORIES:
                limits = f"{MAX_DEPTH} levels or {MAX_DIRECTORIES:,} directories"
                self.report_unsearched(directory, f"the search stops at {limits}")
                if depth > MAX_DEPTH:
                    continue
                self.pending_links.clear()
                return
            listing = visited[real_path] = self.walker.get_listing(real_path)
            skill_files, names, link_names, generated, error, _ = listing
            if error:
                self.report_unsearched(directory, error)
            if generated and depth:
                continue
            if skill_files and (not link_names or self.check_skill_link(directory, listing)):
                self.result.locations.append(SkillLocation(directory, root, listing))
            if names and PLUGIN_CACHE_PATH in real_path:
                names = self.plugin_filter.select_directories(real_path, names)
            for name in names:
                suffix = separator + name
                pending.append((directory + suffix, real_path + suffix, depth + 1))
            for name in link_names:
                suffix = separator + name
                if name in skill_files:
                    self.result.dependencies.append(real_path + suffix)
                else:
                    self.pending_links.append((directory + suffix, real_path + suffix, depth + 1))

    def leads_to_visited(self, link_path: str) -> bool:
        """Skill managers link whole libraries into each host's directory; this is a fast path."""
        try:
            target = os.path.join(os.path.dirname(link_path), os.readlink(link_path))
        except OSError:
            return False
        return os.path.normpath(target) in self.visited

    def check_link(self, path: str) -> bool:
        try:
            check_links(path, self.allowed_roots)
        except ExternalLinkError as error:
            self.report_link(error.link.path, error)
            return False
        return True

    def check_skill_link(self, directory: str, listing: DirectoryListing) -> bool:
        path = Path(directory, listing.skill_files[0])
        try:
            check_skill_file(path, self.allowed_roots)
        except InputError as error:
            self.report_link(path, error)
            return False
        return True

    def report_link(self, path: Path, error: InputError) -> None:
        self.result.problems.append(
            Diagnostic("link-external", "error", path, error.message, error.hint)
        )

    def report_unsearched(self, directory: str, cause: str) -> None:
        message = f"any skills in this directory are missing: {cause}"
        help = "Check that it is a directory that you may read, or choose a smaller root."
        self.result.problems.append(
            Diagnostic("folder-unsearched", "warning", Path(directory), message, help)
        )
