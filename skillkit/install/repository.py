"""Git repositories as sources, fetched by the user's own git.

Files are read from the object store. Without a checkout, no hook, filter or attribute applies.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from skillkit.errors import InputError, NotFoundError, SkillkitError
from skillkit.git import Git, GitError
from skillkit.install.plan import Progress
from skillkit.install.sources import (
    CONTROL_PATTERN,
    Source,
    is_remote,
    join_path,
    parse_source,
    split_path,
)
from skillkit.install.tree import MAX_LINK_BYTES, File, LazyDirectory, Link, SourceTree

STALL_TIMEOUT_SECONDS = 60
MAX_SUBMODULES = 100

_COMMIT_PATTERN = re.compile(r"[0-9a-f]{7,64}")
_ADVICE_PREFIXES = ("fatal: Could not read from remote", "Please make sure", "and the repository")
_CREDENTIAL_HELPER = (
    r"!f() { printf 'username=%s\npassword=%s\n' "
    '"$SKILLKIT_GIT_USER" "$SKILLKIT_GIT_SECRET"; }; f'
)


@contextmanager
def open_repository(source: Source, progress: Progress) -> Iterator[SourceTree]:
    """Yield the files of `source` at its commit or ref. Submodules are fetched on first use.

    Raises `NotFoundError` for an unknown ref, and `SkillkitError` if git fails.
    """
    tree = SourceTree(source, re.split("[/:]", source.location)[-1].removesuffix(".git"))
    with ExitStack() as exit_stack:
        tree.commit = _add_repository(tree, "", source, exit_stack, progress)
        yield tree


def resolve_ambiguity(source: Source, progress: Progress) -> Source:
    """Return `source` with its `ambiguity` resolved against the repository's branches and tags."""
    if not source.ambiguity:
        return source
    with _open_remote(source, progress) as remote:
        listing = remote.run_git("ls-remote", "--heads", "--tags", "--", source.location)
    ref_names = set(re.findall(r"\trefs/\w+/(.+)", listing))
    resolved = replace(source, ambiguity="")
    if source.ambiguity == "ref_or_path":
        full_path = f"{source.ref}/{source.path}/"
        matches = (name for name in ref_names if full_path.startswith(f"{name}/"))
        ref = max(matches, key=len, default=source.ref)
        return replace(resolved, ref=ref, path=full_path[len(ref) :].strip("/"))
    is_revision = _COMMIT_PATTERN.fullmatch(source.ref) or re.match(r"HEAD\Z|refs/", source.ref)
    if is_revision or source.ref in ref_names:
        return resolved
    ref, _, skill = source.ref.rpartition("@")
    return replace(resolved, ref=ref, skill=skill)


def parse_linked_source(text: str, parent: Source) -> Source:
    """Return the repository that a file of `parent` names as `text`, which may be relative.

    Raises `InputError` if `text` is malformed, or if a remote `parent` names a local path.
    """
    if text.startswith(("./", "../")):
        # Git resolves such a URL as if the parent's URL were a directory.
        location = parent.location
        for part in split_path(text):
            if part == "..":
                location = re.sub(r"/[^/:]*\Z|(?<=:)[^/:]*\Z", "", location)
            else:
                location += part if location.endswith(":") else f"/{part}"
        text = location
    is_local_path = os.path.isabs(text) and not CONTROL_PATTERN.search(text)
    source = parse_source(Path(text).as_uri() if is_local_path else text)
    if source.kind != "git" or (is_remote(parent) and not is_remote(source)):
        raise InputError(f"{parent.location} names a source that is not a remote repository")
    is_same_origin = source.location.split("/")[:3] == parent.location.split("/")[:3]
    return replace(source, login=parent.login if is_same_origin else None, ambiguity="")


def _add_repository(
    tree: SourceTree, prefix: str, source: Source, exit_stack: ExitStack, progress: Progress
) -> str:
    """Add the files of `source` below `prefix`, and return their commit."""
    remote = exit_stack.enter_context(_open_remote(source, progress))
    commit = remote.fetch_commit()
    records = remote.run_git("ls-tree", "-r", "-z", "-l", commit).split("\0")[:-1]
    read_blob = exit_stack.enter_context(remote.git.open_blob_reader())
    submodule_commits = {}
    for record in records:
        attributes, path = record.split("\t", 1)
        mode, object_type, object_id, size = attributes.split()
        read = partial(_read_object, read_blob, object_id)
        if object_type == "commit":
            submodule_commits[path] = object_id
        elif mode == "120000" and int(size) <= MAX_LINK_BYTES:
            tree.add_node(join_path(prefix, path), Link(os.fsdecode(read())))
        else:
            tree.add_node(join_path(prefix, path), File(int(size), mode == "100755", read))
    urls = remote.read_submodule_urls(commit) if submodule_commits else {}

    def load_submodule(path: str) -> None:
        if path not in urls:
            return  # Git leaves such a submodule empty too.
        if len(tree.submodule_paths) > MAX_SUBMODULES:
            hint = "Clone it, and install from the directory."
            raise InputError(f"{tree.source} has more than {MAX_SUBMODULES} submodules", hint)
        submodule = replace(parse_linked_source(urls[path], source), commit=submodule_commits[path])
        _add_repository(tree, join_path(prefix, path), submodule, exit_stack, progress)

    for path in submodule_commits:
        tree.submodule_paths.add(split_path(join_path(prefix, path)))
        tree.add_node(join_path(prefix, path), LazyDirectory(partial(load_submodule, path)))
    return commit


def _read_object(read_blob: Callable[[str], bytes | None], object_id: str) -> bytes:
    if (content := read_blob(object_id)) is None:
        raise SkillkitError(f"git could not read the object {object_id}", "Try again.")
    return content


@contextmanager
def _open_remote(source: Source, progress: Progress) -> Iterator[_Remote]:
    # A commit id verifies the content, so a pinned commit is safe over plain HTTP.
    if source.location.startswith("http://") and len(source.commit) < 40:
        from skillkit.providers.client import is_loopback

        if not is_loopback(urlsplit(source.location).hostname or ""):
            raise InputError(f"{source.location} is not encrypted", "Use an https:// or SSH URL.")
    progress.report_connection(source.location)
    with TemporaryDirectory(prefix="skillkit-git-") as directory:
        yield _Remote(source, Path(directory, "repository"), progress)


class _Remote:
    """A temporary bare repository at `git_directory`, which fetches from `source`."""

    def __init__(self, source: Source, git_directory: Path, progress: Progress) -> None:
        self._source, self._git_directory, self._progress = source, git_directory, progress
        config = ["fetch.unpackLimit=1", "http.lowSpeedLimit=1"]
        config.append(f"http.lowSpeedTime={STALL_TIMEOUT_SECONDS}")
        environment = {}
        if source.login:
            # In the URL, a login would show in the process list, and a helper would store it.
            helper_key = f"credential.{'/'.join(source.location.split('/')[:3])}.helper"
            config += [f"{helper_key}=", f"{helper_key}={_CREDENTIAL_HELPER}"]
            environment["SKILLKIT_GIT_USER"], environment["SKILLKIT_GIT_SECRET"] = source.login
        self.git = Git(git_directory, config=config, environment=environment, allow_fetch=True)
        self._ref = source.commit or source.ref or "HEAD"
        self._initialize_repository("sha256" if re.fullmatch("[0-9a-f]{64}", self._ref) else "sha1")

    def fetch_commit(self) -> str:
        """Fetch the ref with as little history as the server allows, and return its commit."""
        location, ref = self._source.location, self._ref
        fetch = partial(self.run_git, "fetch", "--progress", "--no-tags", "--no-recurse-submodules")
        try:
            fetch("--depth=1", "--", location, ref)
            ref = "FETCH_HEAD"
        except SkillkitError as error:
            if "mismatched algorithms" in error.message and self._object_format == "sha1":
                self._initialize_repository("sha256")
                return self.fetch_commit()
            if _COMMIT_PATTERN.fullmatch(ref) and re.search(
                "remote ref|our ref|unadvert|dumb", error.message
            ):
                fetch("--", location, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
            elif "dumb http" in error.message:
                fetch("--", location, ref)
                ref = "FETCH_HEAD"
            elif "find remote ref" not in error.message:
                raise
        try:
            return self.git.run("rev-parse", "--verify", f"{ref}^{{commit}}").strip()
        except GitError:
            message = f"{location} has no branch, tag or commit {ref}"
            hint = "Check the ref. A rewritten history loses commits."
            raise NotFoundError(message, hint) from None

    def read_submodule_urls(self, commit: str) -> dict[str, str]:
        """Return the URL for each path in the `.gitmodules` of `commit`."""
        try:
            listing = self.git.run("config", "--null", "--list", f"--blob={commit}:.gitmodules")
        except GitError:
            return {}
        settings = dict(record.partition("\n")[::2] for record in listing.split("\0"))
        return {
            path: settings[url_key]
            for key, path in settings.items()
            if key.endswith(".path") and (url_key := f"{key.removesuffix('path')}url") in settings
        }

    def run_git(self, *arguments: str) -> str:
        """Return git's output. Raises `SkillkitError` with git's own message if it fails."""
        try:
            return self.git.run(*arguments, on_progress=self._progress.report_progress)
        except GitError as error:
            lines = (line for line in error.stderr_lines if not line.startswith(_ADVICE_PREFIXES))
            causes = "".join(f"\ncause: {line}" for line in lines)
        for secret in filter(None, self._source.login or ()):
            causes = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", causes)
        hint = "Check the URL, and that `git clone` can reach it with your credentials."
        raise SkillkitError(f"git could not fetch {self._source}{causes}", hint)

    def _initialize_repository(self, object_format: str) -> None:
        """Git's default object format depends on its release and settings, so it is explicit."""
        shutil.rmtree(self._git_directory, ignore_errors=True)
        self._object_format = object_format
        self.run_git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
