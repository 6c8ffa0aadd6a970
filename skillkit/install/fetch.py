"""Resolve a typed or locked source, and open its files.

The readers are imported on first use, because a restore usually opens no source.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from skillkit.errors import InputError, NotFoundError, SkillkitError
from skillkit.install.lock import LockEntry
from skillkit.install.plan import Progress
from skillkit.install.sources import (
    Source,
    as_download,
    find_web_alternatives,
    normalize_path,
    parse_source,
    reject_network_path,
    validate_ref,
)
from skillkit.install.store import Store
from skillkit.install.tree import SourceTree
from skillkit.links import check_links
from skillkit.skill.plugins import find_plugin_root, read_plugin_name


@dataclass(frozen=True)
class Fetcher:
    """Opens sources for `store`. A typed relative path starts at `workspace`."""

    store: Store
    workspace: Path
    progress: Progress

    def resolve_source(self, text: str, ref: str = "") -> Source:
        """Return the source that the user means by `text`, in the form that the lock records.

        `ref` replaces the ref in `text`. Raises `InputError` or `NotFoundError` for a bad source.
        """
        reject_network_path(text)
        if "\0" not in text:
            check_links(self.workspace / text)
        is_path = bool(text) and os.path.exists(self.workspace / text)
        source = Source("local", text) if is_path else parse_source(text)
        if source.kind == "local":
            return self._resolve_local_source(source.location, ref)
        if source.kind != "git":
            if ref:
                raise InputError("`ref=` applies only to a repository", "Omit it.")
            return source
        # A typo in `skills/pdf` must not install a third-party repository of that name.
        if (owner := text.partition("/")[0]) != text and os.path.isdir(self.workspace / owner):
            hint = f"Check the path. For the repository, write github:{owner}/NAME."
            raise NotFoundError(f"the directory {owner} contains nothing of that name", hint)
        from skillkit.install.repository import resolve_ambiguity

        source = resolve_ambiguity(source, self.progress)
        return replace(source, ref=validate_ref(ref), commit="") if ref else source

    def parse_locked_source(self, key: str, entry: LockEntry) -> Source:
        """Return the source of `entry`. Raises `InputError` unless it could have been typed."""
        try:
            source = parse_source(entry.source)
            source = source if entry.commit else as_download(source)
            normalize_path(entry.path)
            if (source.kind == "git") != bool(entry.commit):
                raise InputError("a repository needs a `commit`, and no other source has one")
            if source.login or source.private_query or source.ref or source.path or source.skill:
                raise InputError("`source` contains more than a location")
            return replace(source, ref=validate_ref(entry.ref))
        except InputError as error:
            hint = f"Correct the file, or run: skillkit remove {key}"
            raise InputError(f"{self.store.lock_path}, {key}: {error.message}", hint) from None

    def find_untrusted_id(self, source: Source) -> str | None:
        """Return the id of `source` if the user must agree to it for this store, else None.

        A project's lock is untrusted, and may name a source that only the user can read.
        """
        path, project_root = self._find_local_path(source), self.store.project_root
        # A repository inside the project can still direct git to one outside.
        if not project_root or (
            path and source.kind == "local" and path.is_relative_to(project_root)
        ):
            return None
        source_id = str(path) if path else source.location
        return None if self.store.is_trusted(source_id) else source_id

    @contextmanager
    def open_source(self, source: Source) -> Iterator[SourceTree]:
        """Yield the files of `source`. Raises `SkillkitError` if they cannot be fetched."""
        from skillkit.install.directory import read_directory, read_npm_package, read_python_package
        from skillkit.install.repository import open_repository

        path = self._find_local_path(source)
        if path and path.is_relative_to(os.path.realpath(self.store.directory)):
            hint = "Move it out of the store first, or leave it there: it is served as it is."
            raise InputError(f"{source} is inside the store that it would be installed to", hint)
        package_directory = self.store.project_root or self.workspace
        with ExitStack() as exit_stack:
            match source.kind:
                case "git":
                    tree = exit_stack.enter_context(open_repository(source, self.progress))
                case "python":
                    tree = read_python_package(source, package_directory)
                case "npm":
                    tree = read_npm_package(source, package_directory)
                case "download" | "index":
                    from skillkit.install.web import open_download, open_index

                    open_url = open_index if source.kind == "index" else open_download
                    tree = exit_stack.enter_context(open_url(source, self.progress))
                case _ if path and path.is_dir():
                    tree = read_directory(path, source)
                case _ if path and path.is_file():
                    from skillkit.install.archive import open_archive

                    tree = exit_stack.enter_context(open_archive(path, source))
                case _:
                    message = f"there is no directory or archive {source}"
                    raise NotFoundError(message, "Check the path.")
            yield tree

    def open_typed_source(self, source: Source, exit_stack: ExitStack) -> SourceTree:
        """Open `source` in `exit_stack`. A URL that git cannot fetch may be a site or a file."""
        try:
            return exit_stack.enter_context(self.open_source(source))
        except SkillkitError as git_error:
            if not (alternatives := find_web_alternatives(source)):
                raise
            message = git_error.message
            for label, alternative in zip(("a site", "a file"), alternatives, strict=True):
                try:
                    return exit_stack.enter_context(self.open_source(alternative))
                except SkillkitError as error:
                    message += f"\nas {label}: {error.message}"
            raise SkillkitError(message, git_error.hint) from None

    def _resolve_local_source(self, text: str, ref: str) -> Source:
        from skillkit.install.plugins import MARKETPLACE_PATHS
        from skillkit.skill.discovery import is_skill_file

        typed_path = self.workspace / os.path.expanduser(text)
        if is_skill_file(typed_path.name):
            typed_path = typed_path.parent
        elif typed_path.as_posix().endswith(tuple(f"/{name}" for name in MARKETPLACE_PATHS)):
            typed_path = typed_path.parents[1 if typed_path.parent.name[0] == "." else 2]
        root = path = Path(os.path.realpath(typed_path))
        if ref or ((path / "HEAD").is_file() and (path / "objects").is_dir()):
            return Source("git", path.as_uri(), validate_ref(ref))
        # A directory inside a plugin is read from the plugin's root, which has the shared files.
        plugin_root = find_plugin_root(path) if path.is_dir() else None
        if plugin_root and read_plugin_name(plugin_root) is not None:
            root = plugin_root
        location, project_root = root.as_posix(), self.store.project_root
        is_relative = not os.path.isabs(os.path.expanduser(text))
        if project_root and (is_relative or root.is_relative_to(project_root)):
            location = Path(os.path.relpath(root, project_root)).as_posix()
            location = location if location.split("/")[0] in (".", "..") else f"./{location}"
        subdirectory = normalize_path(path.relative_to(root).as_posix())
        return replace(parse_source(location), path=subdirectory)

    def _find_local_path(self, source: Source) -> Path | None:
        if source.kind == "local":
            path = self.store.lock_path.parent / os.path.expanduser(source.location)
        elif source.location.startswith("file://"):
            # Git does not decode `%00`.
            encoded_path = source.location.split("/", 3)[3].replace("%00", "%2500")
            path = Path("/", unquote(encoded_path, errors="surrogateescape"))
        else:
            return None
        check_links(path)
        return Path(os.path.realpath(path))
