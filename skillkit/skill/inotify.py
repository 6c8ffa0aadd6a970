"""An inotify observer that watches only the directories that discovery visits.

watchdog cannot prune, so one `node_modules` would exhaust the user's kernel watches. This uses its
private interface, so its version is pinned and a test counts the kernel's watches.
"""

import os

from watchdog.observers.api import BaseObserver
from watchdog.observers.inotify import InotifyEmitter, InotifyObserver, InotifyWatchGroup

from skillkit.skill.discovery import PRUNED_DIRECTORIES, list_directory


class _PruningWatchGroup(InotifyWatchGroup):
    def _add_all_callbacks(self, path: bytes) -> None:
        if path != self.path and os.fsdecode(os.path.basename(path)) in PRUNED_DIRECTORIES:
            return
        pending = [os.fsdecode(path)]
        while pending:
            directory = pending.pop()
            self._add_callback(os.fsencode(directory))
            listing = list_directory(directory)
            if not listing.generated or os.fsencode(directory) == self.path:
                pending += [directory + os.sep + name for name in listing.directories]


class _PruningEmitter(InotifyEmitter):
    def on_thread_start(self) -> None:
        path, mask = os.fsencode(self.watch.path), self.get_event_mask_from_filter()
        self._inotify = _PruningWatchGroup(
            self._inotify_fd, path, event_mask=mask, is_recursive=True
        )


def create_pruning_observer() -> BaseObserver:
    """Return an observer that skips dependency trees, caches and the sample directories."""
    observer = InotifyObserver()
    observer._emitter_class = _PruningEmitter
    return observer
