"""Find the skills that a hook names for a prompt, without ever waiting for a large index.

Run as a module, it builds the index that a hook found missing.
"""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from skillkit.cache import get_cache_directory
from skillkit.config import Settings
from skillkit.filesystem import make_absolute
from skillkit.search.index import IndexNotReadyError, SearchIndex
from skillkit.skill.discovery import ScanLimitError, select_roots
from skillkit.skill.model import Skill
from skillkit.skill.scanner import Scanner

MAX_SUGGESTION_COUNT = 3
# Parsing and indexing this many skills takes about a third of a second.
MAX_SKILLS_INDEXED_IN_HOOK = 256
# A build that has not ended after this long is presumed to have failed.
BUILD_TIMEOUT_SECONDS = 120


def find_suggestions(prompt: str, roots: Sequence[Path] | None, *, workspace: Path) -> list[str]:
    """Return the ids that `Library(roots, workspace=workspace)` suggests for `prompt`.

    If the index lacks many skills, the result is empty and a background process builds the index.
    No model is downloaded. Raises `InputError` for invalid settings.
    """
    workspace = make_absolute(workspace)
    try:
        skills, index = _open_index(roots, workspace, MAX_SKILLS_INDEXED_IN_HOOK)
        if is_small_library := len(skills) <= MAX_SKILLS_INDEXED_IN_HOOK:
            index.save(skills)
        matches = index.find_relevant(skills, prompt, MAX_SUGGESTION_COUNT, wait=False)
        needs_build = not (is_small_library or index.is_saved)
    except ScanLimitError, IndexNotReadyError:
        matches, needs_build = [], True
    if needs_build:
        _start_build(roots, workspace)
    return [match.skill.id for match in matches]


def _open_index(
    roots: Sequence[Path] | None, workspace: Path, max_parsed_count: float = inf
) -> tuple[Sequence[Skill], SearchIndex]:
    roots, is_default = select_roots(roots, workspace)
    settings = Settings.load(workspace)
    scanner = Scanner(roots, default_roots=is_default, max_parsed_count=max_parsed_count)
    skills = scanner.scan(settings).discoverable_skills
    return skills, SearchIndex.for_roots(roots, settings, download=False)


def _start_build(roots: Sequence[Path] | None, workspace: Path) -> None:
    """Start a process that outlives the hook, unless one is running or the cache is read-only."""
    import subprocess

    arguments = [str(make_absolute(path)) for path in (workspace, *(roots or ()))]
    marker = _get_build_marker(arguments)
    with suppress(OSError):
        if time.time() - marker.stat().st_mtime > BUILD_TIMEOUT_SECONDS:
            marker.unlink()
    with suppress(OSError):
        marker.touch(exist_ok=False)
        # -P keeps the project's own modules out of the import path. A host waits until the hook's
        # pipes close, and may end its process group.
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _get_build_marker(arguments: Sequence[str]) -> Path:
    return get_cache_directory("index-builds", os.pathsep.join(arguments)) / "running"


def _build_index(arguments: Sequence[str]) -> None:
    workspace, *roots = map(Path, arguments)
    skills, index = _open_index(roots or None, workspace)
    index.save(skills)
    # After a failure the marker stays, so that the next prompts do not each start a build.
    if index.is_saved:
        _get_build_marker(arguments).unlink(missing_ok=True)


if __name__ == "__main__":
    _build_index(sys.argv[1:])
