"""The server's background work: watching the roots, indexing, and notifying clients of changes."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types as types
from mcp.server import ServerRequestContext, subscriptions
from mcp.server.session import ServerSession

from skillkit.errors import SkillkitError
from skillkit.library import Library

# Background work competes for the interpreter, so it starts after the first catalog is sent.
MAX_START_DELAY_SECONDS = 0.5
CATALOG_WRITE_SECONDS = 0.02
MAX_PRELOADED_SKILLS = 50

type Event = subscriptions.ServerEvent

logger = logging.getLogger(__name__)


class ChangeNotifier:
    """Watches `library`, and sends each event of `list_getters` when its function's result changes.

    Each function returns the list that a client would receive now.
    """

    def __init__(self, library: Library, list_getters: Mapping[Event, Callable[[], object]]):
        self._library, self._list_getters = library, list_getters
        self._bus = subscriptions.InMemorySubscriptionBus()
        self.on_listen = subscriptions.ListenHandler(self._bus)
        self.catalog_sent_event = threading.Event()
        self._legacy_session: ServerSession | None = None
        self._current_lists: dict[Event, object] = {}
        self._index_stale_event = threading.Event()
        self._is_stopping = False

    async def on_initialized(
        self, context: ServerRequestContext[Any], params: types.NotificationParams
    ) -> None:
        """Record the stdio session, through which a 2025-11-25 client is notified."""
        self._legacy_session = context.session

    @asynccontextmanager
    async def run_in_background(self, server: object) -> AsyncIterator[None]:
        """Watch and index until the context exits. This is the server's lifespan."""
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._run, args=[loop], name="skillkit-index", daemon=True).start()
        try:
            yield
        finally:
            self._is_stopping = True
            self._index_stale_event.set()

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        def on_change() -> None:
            self._index_stale_event.set()
            for event in self._update_lists():
                if not self._is_stopping:
                    asyncio.run_coroutine_threadsafe(self._notify_clients(event), loop)

        self.catalog_sent_event.wait(MAX_START_DELAY_SECONDS)
        time.sleep(CATALOG_WRITE_SECONDS)
        self._update_lists()
        # The watcher would slow the first search, and its first scan finds any change since now.
        self._update_index()
        with self._library.watch(on_change):
            self._warm_caches()
            while not self._is_stopping:
                self._index_stale_event.clear()
                self._update_index()
                self._index_stale_event.wait()

    def _update_index(self) -> None:
        try:
            self._library.prepare_search()
        except (SkillkitError, OSError) as error:
            logger.warning("the search index is not ready: %s", error)

    def _warm_caches(self) -> None:
        """Load each skill of a small library once, to cache the analysis of its scripts."""
        skills = self._library.discoverable_skills
        for skill in skills if len(skills) <= MAX_PRELOADED_SKILLS else skills[:1]:
            if not self._is_stopping:
                with suppress(SkillkitError, OSError):
                    self._library.load(skill.id)

    def _update_lists(self) -> list[Event]:
        """Return the event of each list that differs from its value at the previous call."""
        previous_lists = self._current_lists
        self._current_lists = {event: get_list() for event, get_list in self._list_getters.items()}
        return [e for e in previous_lists if previous_lists[e] != self._current_lists[e]]

    async def _notify_clients(self, event: Event) -> None:
        await self._bus.publish(event)
        if session := self._legacy_session:
            send_notification = {
                subscriptions.ToolsListChanged: session.send_tool_list_changed,
                subscriptions.PromptsListChanged: session.send_prompt_list_changed,
                subscriptions.ResourcesListChanged: session.send_resource_list_changed,
            }[type(event)]
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                await send_notification()
