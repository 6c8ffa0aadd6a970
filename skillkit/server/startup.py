"""Make the server start quickly. This module does not import `mcp`, which is slow to load."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from skillkit.filesystem import make_absolute
from skillkit.links import find_external_link
from skillkit.skill.discovery import select_roots
from skillkit.skill.scanner import Scanner

MIN_PRESCANNED_DIRECTORIES = 1_000

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_PRESCAN_CODE = """
import gc, os, sys
gc.disable()
from skillkit.library import Library
Library(sys.argv[2:] or None, workspace=sys.argv[1])
os._exit(0)
"""


@contextmanager
def prescan_library(roots: Sequence[Path], workspace: Path | None) -> Iterator[None]:
    """Fill the cache for `roots` in a child process, and wait for it when the context exits.

    The first scan of a large library can then overlap with imports. A small or cached library
    needs no child. The child only writes the cache, so its failure changes no result.
    """
    workspace = make_absolute(workspace or ".")
    scanned_roots, _ = select_roots(roots or None, workspace)
    # A root may be a tracked link to a network share, which must not be opened.
    local_roots = (root for root in scanned_roots if not find_external_link(root))
    directories = (directory for root in local_roots for directory in os.walk(root))
    if Scanner(scanned_roots).has_cache() or not any(
        islice(directories, MIN_PRESCANNED_DIRECTORIES, None)
    ):
        yield
        return
    # -P keeps the working directory, which may be an untrusted project, out of the import path.
    command = [sys.executable, "-P", "-c", _PRESCAN_CODE, str(workspace), *map(str, roots)]
    null = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=null, stdout=null, stderr=null) as child:
        yield
        if child.poll() is None:
            from skillkit.tokens.counters import counter_for

            counter_for().count("Load the vocabulary now, since the catalog needs it.")


@contextmanager
def tune_startup_memory() -> Iterator[None]:
    """Exempt the objects created in the context from garbage collection, and use one C heap."""
    # tantivy indexes each edit on new threads, and glibc would retain 15 MB for every one.
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has no arenas.
            mallopt(_M_ARENA_MAX, 1)
    # Starting creates many objects and no garbage, so collecting would only cost time.
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
