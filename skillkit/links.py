"""Detect symlinks that came with a repository and lead out of it.

A cloned repository is untrusted, so a link that git tracks is followed only within its work tree.
Links that users create themselves are untracked, and always followed. A path without a link costs
one `lstat` for each component; git runs only for a link that leaves a work tree.
"""

import os
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from skillkit.errors import InputError, SkillkitError

# No operating system opens a path past these limits.
MAX_LINK_HOPS = 64
MAX_PATH_CHARACTERS = 32_767


class ExternalLink(NamedTuple):
    """A tracked symlink at `path` whose resolved `target` is outside `work_tree`."""

    path: Path
    target: Path
    work_tree: Path


class ExternalLinkError(InputError):
    """A path resolves through `link`, which git tracks and which leaves its repository."""

    def __init__(self, link: ExternalLink) -> None:
        super().__init__(
            f"{link.path} is a link that git tracks, and it leaves the project for {link.target}",
            "skillkit does not read or write through such a link. If you trust it, untrack it "
            "with `git rm --cached`, or name its target directly.",
        )
        self.link = link


def check_links(path: str | Path, allowed_roots: Collection[str | Path] = ()) -> None:
    """Raise `ExternalLinkError` if `find_external_link` finds one. Call it before any I/O."""
    if link := find_external_link(path, allowed_roots):
        raise ExternalLinkError(link)


def find_external_link(
    path: str | Path, allowed_roots: Collection[str | Path] = ()
) -> ExternalLink | None:
    """Return the first tracked link on the way to `path` that leaves its work tree, or None.

    Linked parent directories and chains of links count, `path` need not exist, and `.git` counts
    as outside. A link into one of `allowed_roots`, which the user named, is accepted.
    """
    absolute_path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    for link_path, target in _list_links(absolute_path):
        work_tree = find_work_tree(link_path.parent)
        if work_tree is None or _is_project_file(target, work_tree):
            continue
        if any(target.is_relative_to(os.path.realpath(root)) for root in allowed_roots):
            continue
        if _is_tracked(link_path, work_tree):
            return ExternalLink(link_path, target, work_tree)
    return None


def find_work_tree(directory: Path) -> Path | None:
    """Return the nearest of `directory` and its parents that contains `.git`, or None."""
    candidates = (directory, *directory.parents)
    return next((path for path in candidates if os.path.exists(f"{path}/.git")), None)


def is_network_path(path: str | Path) -> bool:
    """Return whether `path` has the form `//host/share`, with slashes or backslashes.

    On Windows, even resolving such a path sends the user's credentials to the host.
    """
    return os.fspath(path)[:4].replace("\\", "/").startswith(("//", "/??/"))


def _list_links(path: str | Path) -> list[tuple[Path, Path]]:
    """Return each link met while resolving `path`, with the real path that it resolves to."""
    links: list[tuple[Path, Path]] = []
    hop_count = 0

    def follow_links(directory: str, relative_path: str) -> str:
        nonlocal hop_count
        drive, root, tail = os.path.splitroot(relative_path)
        current = (drive or os.path.splitdrive(directory)[0]) + root if root else directory
        for name in _split_components(tail):
            if name == os.pardir:
                current = os.path.dirname(current)
                continue
            parent, current = current, os.path.join(current, name)
            if len(current) > MAX_PATH_CHARACTERS:
                break
            if hop_count < MAX_LINK_HOPS and os.path.islink(current):
                hop_count += 1
                link_path, target = Path(current), os.readlink(current)
                is_remote = os.name == "nt" and _is_share(target)
                current = target if is_remote else follow_links(parent, target)
                links.append((link_path, Path(current)))
                if is_remote:
                    hop_count = MAX_LINK_HOPS  # Nothing below a share may be examined.
        return current

    follow_links("", os.fspath(path))
    return links


def _split_components(path: str) -> Iterator[str]:
    names = path.replace(os.altsep or os.sep, os.sep).split(os.sep)
    return (name for name in names if name not in ("", os.curdir))


def _is_share(target: str) -> bool:
    # Windows reports an absolute link to a local drive as `\\?\C:\...`.
    return is_network_path(target) and target[5:6] != ":"


def _is_project_file(target: Path, work_tree: Path) -> bool:
    if not target.is_relative_to(work_tree):
        return False
    return ".git" not in map(str.casefold, target.parts[len(work_tree.parts) :])


def _is_tracked(link_path: Path, work_tree: Path) -> bool:
    git_path = work_tree / ".git"
    try:
        status = os.stat(_find_index(git_path))
        tracked_links = _list_tracked_links(git_path, (status.st_ino, status.st_mtime_ns))
    except FileNotFoundError:
        return False  # Without an index, git tracks nothing.
    except OSError, SkillkitError:
        return True  # Git cannot confirm that the user made the link.
    return _normalize_name(link_path.relative_to(work_tree).as_posix()) in tracked_links


def _find_index(git_path: Path) -> Path:
    if not git_path.is_file():
        return git_path / "index"
    # In a submodule or a linked work tree, `.git` is a file that names the directory.
    with open(git_path, "rb") as file:
        git_directory = os.fsdecode(file.readline(4_096)).removeprefix("gitdir:").strip()
    if "\0" in git_directory or is_network_path(git_directory):
        raise InputError(f"{git_path} does not name a local directory")
    return git_path.parent / git_directory / "index"


@lru_cache(maxsize=32)
def _list_tracked_links(git_path: Path, index_fingerprint: tuple[int, int]) -> frozenset[str]:
    """`index_fingerprint` is only part of the cache key."""
    from skillkit.git import Git

    records = Git(git_path).run("ls-files", "--stage", "-z").split("\0")
    paths = (record.partition("\t")[2] for record in records if record.startswith("120000 "))
    return frozenset(map(_normalize_name, paths))


def _normalize_name(path: str) -> str:
    """macOS and Windows open a file by a name in another case or Unicode form."""
    return normalize("NFC", path).casefold()
