"""Watch the roots for changes. An event only triggers a scan; the scan decides what changed."""

import logging
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

from skillkit.errors import SkillkitError
from skillkit.skill import model
from skillkit.skill.discovery import is_skill_file
from skillkit.skill.snapshot import Snapshot

DEBOUNCE_SECONDS = 0.05
CHECK_INTERVAL_SECONDS = 0.3
MIN_POLL_SECONDS = 0.7
DEPENDENCIES_PER_CHECK = 200
MAX_TREES = 64  # Each watched tree needs a thread.

# Read events are excluded: a scan reads files, and would trigger itself.
_EVENT_TYPES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileAttribEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirAttribEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]
_ANY_PATH = ""  # In a set of changed paths, this requests a complete scan.

type FileIdentity = tuple[int, ...]
type Rescan = Callable[[Iterable[str] | None, Callable[[Snapshot], bool]], Snapshot]

logger = logging.getLogger(__name__)


class Watcher(events.FileSystemEventHandler):
    """Calls `rescan` on a thread when the skills in `roots` may differ from `snapshot`.

    `rescan` receives the changed real paths, or None if they are unknown, and a predicate that the
    new snapshot must satisfy to be published. It returns the published snapshot.

    Events cover the watched trees. A periodic `stat` covers the rest: a root that appears or is
    replaced, a link whose target changes, and the settings files. Once the constructor returns, no
    change is missed.
    """

    def __init__(self, roots: Sequence[Path], snapshot: Snapshot, rescan: Rescan) -> None:
        settings = snapshot.settings
        self._polled_paths = [*map(str, (*roots, settings.user.path, settings.project.path))]
        self._snapshot, self._rescan = snapshot, rescan
        self._changed_paths: SimpleQueue[str] = SimpleQueue()
        self._identities: dict[str, FileIdentity] = {}
        self._unchecked_dependencies: list[str] = []
        self._watches: dict[tuple[str, FileIdentity], ObservedWatch] = {}
        self._watched_trees: tuple[str, ...] | None = None
        self._is_polling = False
        self._observer = _create_observer()
        self._stop_event = threading.Event()
        self._observer.start()
        self._find_replaced([*self._polled_paths, *snapshot.dependencies])
        self._update_watches()
        # Nothing was observing between the first scan and now.
        self._apply_changes(self._drain_changed_paths() | {_ANY_PATH})
        self._thread = threading.Thread(target=self._run_loop, name="skillkit-watch", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Stop watching, and wait for the thread to end."""
        self._stop_event.set()
        self._changed_paths.put(_ANY_PATH)
        self._thread.join()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Queue the paths of `event` if they can affect a scan."""
        paths = [os.fsdecode(path) for path in (event.src_path, event.dest_path) if path]
        if isinstance(event, events.EventsLostEvent):
            paths = [_ANY_PATH]
        elif isinstance(event, events.FileModifiedEvent | events.FileAttribEvent):
            names = ((path, os.path.basename(path)) for path in paths)
            paths = [path for path, name in names if is_skill_file(name) or name == "openai.yaml"]
        for path in paths:
            self._changed_paths.put(path)

    def _run_loop(self) -> None:
        timeout = CHECK_INTERVAL_SECONDS
        while (changed_paths := self._wait_for_changes(timeout)) is not None:
            if changed_paths:
                start_time = time.monotonic()
                self._apply_changes(changed_paths)
                if self._is_polling:  # Use at most a fifth of a core, however large the library.
                    timeout = max(MIN_POLL_SECONDS, 4 * (time.monotonic() - start_time))
        self._observer.stop()
        self._observer.join()

    def _apply_changes(self, changed_paths: set[str]) -> None:
        deadline = time.monotonic() + model.SAVE_TIMEOUT_SECONDS
        is_stable = False

        def should_publish(snapshot: Snapshot) -> bool:
            nonlocal is_stable
            is_stable = scan_time >= deadline or not _may_be_mid_save(self._snapshot, snapshot)
            return is_stable

        try:
            while not is_stable and not self._stop_event.is_set():
                scan_time = time.monotonic()
                paths = None if _ANY_PATH in changed_paths else changed_paths
                snapshot = self._rescan(paths, should_publish)
                if is_stable:
                    self._snapshot = snapshot
                else:
                    self._stop_event.wait(DEBOUNCE_SECONDS)
                    changed_paths |= self._drain_changed_paths()
        except (SkillkitError, OSError) as error:
            logger.warning("the scan failed, so the previous skills are served: %s", error)
        if _ANY_PATH in changed_paths or self._snapshot.trees != self._watched_trees:
            self._update_watches()

    def _wait_for_changes(self, timeout: float) -> set[str] | None:
        """Return the paths that changed within `timeout` seconds, or None after `stop`."""
        changed_paths = set()
        with suppress(Empty):
            changed_paths.add(self._changed_paths.get(timeout=timeout))
            self._stop_event.wait(DEBOUNCE_SECONDS)
        if self._stop_event.is_set():
            return None
        changed_paths = self._drain_changed_paths(changed_paths)
        if self._find_replaced(self._polled_paths) or self._is_polling:
            changed_paths.add(_ANY_PATH)
        return changed_paths | self._check_dependencies()

    def _drain_changed_paths(self, received_paths: Iterable[str] = ()) -> set[str]:
        queue = self._changed_paths
        changed_paths = {*received_paths, *(queue.get_nowait() for _ in range(queue.qsize()))}
        # A deleted tree sends no more events, even if a new directory reuses its inode.
        for key in [key for key in self._watches if key[0] in changed_paths]:
            self._remove_watch(key)
            changed_paths.add(_ANY_PATH)
        return changed_paths

    def _check_dependencies(self) -> set[str]:
        paths = self._unchecked_dependencies or list(self._snapshot.dependencies)
        self._unchecked_dependencies = paths[DEPENDENCIES_PER_CHECK:]
        replaced_paths = self._find_replaced(paths[:DEPENDENCIES_PER_CHECK])
        if replaced_paths:
            self._watched_trees = None
        return {*replaced_paths, *map(os.path.realpath, replaced_paths)}

    def _find_replaced(self, paths: Iterable[str]) -> list[str]:
        """Return those of `paths` whose identity differs from that at the previous call."""
        identities = {path: _get_identity(path) for path in paths}
        replaced = [path for path in identities if identities[path] != self._identities.get(path)]
        self._identities |= identities
        return replaced

    def _update_watches(self) -> None:
        if self._is_polling:
            return
        self._watched_trees = self._snapshot.trees
        required = {(tree, _get_identity(tree)) for tree in _merge_trees(self._watched_trees)}
        for key in self._watches.keys() - required:
            self._remove_watch(key)
        try:
            if len(required) > MAX_TREES:
                raise OSError(f"links lead to more than {MAX_TREES} separate trees")
            for key in required - self._watches.keys():
                with suppress(FileNotFoundError, PermissionError):
                    self._watches[key] = self._observer.schedule(
                        self, key[0], recursive=True, event_filter=_EVENT_TYPES
                    )
                    self._changed_paths.put(_ANY_PATH)
        except OSError as error:
            logger.warning("cannot watch the skill directories (%s); they will be polled", error)
            self._is_polling = True
            for key in list(self._watches):
                self._remove_watch(key)

    def _remove_watch(self, key: tuple[str, FileIdentity]) -> None:
        with suppress(KeyError):
            self._observer.unschedule(self._watches.pop(key))


def _may_be_mid_save(previous: Snapshot, current: Snapshot) -> bool:
    """Return whether `current` looks as if an editor had deleted or truncated a file to save it."""
    if previous.settings != current.settings:
        return True
    return not {s.path for s in previous.all_skills} <= {s.path for s in current.all_skills}


def _create_observer() -> BaseObserver:
    if sys.platform == "linux":
        from skillkit.skill.inotify import create_pruning_observer

        return create_pruning_observer()
    return Observer()


def _get_identity(path: str) -> FileIdentity:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    change_time = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
    return status.st_dev, status.st_ino, change_time


def _merge_trees(trees: Iterable[str]) -> set[str]:
    """Return `trees`, with many linked skills in one directory replaced by that directory."""
    by_parent: dict[str, list[str]] = {}
    for tree in trees:
        by_parent.setdefault(os.path.dirname(tree), []).append(tree)
    merged: set[str] = set()
    for parent, children in by_parent.items():
        merged.update([parent] if len(children) > 8 else children)
    if len(merged) > MAX_TREES:
        return {tree for tree in merged if merged.isdisjoint(map(str, Path(tree).parents))}
    return merged
