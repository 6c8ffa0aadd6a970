"""Tell the user and the model when the served skills are not those in `skillkit.lock`."""

import logging
import os

from skillkit.cache import get_file_fingerprint
from skillkit.install.status import format_lock_notice
from skillkit.install.store import Store
from skillkit.library import Library

logger = logging.getLogger(__name__)


class LockMonitor:
    """Compares each store that `library` serves with its lock, again whenever either changes."""

    def __init__(self, library: Library) -> None:
        self._library = library
        real_roots = set(map(os.path.realpath, library.roots))
        stores = Store.find(library.workspace), Store.find(user=True)
        self._stores = [s for s in stores if os.path.realpath(s.directory) in real_roots]
        self._cached: tuple[object, list[Store]] = None, []
        self._descriptions: dict[Store, str] = {}

    def get_notice(self) -> str:
        """Return a sentence for the model, or "" if the stores match. Logs each new difference."""
        stores = [store for store in self._stores if os.path.lexists(store.lock_path)]
        if not stores:
            return ""
        paths = [p for s in stores for p in (s.lock_path, s.directory, s.state_directory)]
        fingerprints = [get_file_fingerprint(path) for path in paths if os.path.exists(path)]
        key = fingerprints, self._library.all_skills
        cached_key, stale_stores = self._cached
        if key != cached_key:
            stale_stores = list(filter(self._check_store, stores))
            self._cached = key if all(fingerprints) else None, stale_stores
        if not stale_stores:
            return ""
        commands = " and ".join(f"`{store.restore_command}`" for store in stale_stores)
        return f"The installed skills differ from skillkit.lock. Tell the user to run {commands}."

    def _check_store(self, store: Store) -> bool:
        """Return whether `store` differs from its lock."""
        description = format_lock_notice(store, self._library.all_skills)
        if description and description != self._descriptions.get(store):
            logger.warning("%s", description)
        self._descriptions[store] = description
        return bool(description)
