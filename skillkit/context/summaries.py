"""Summaries of dropped messages, from the caller's summariser."""

import inspect
import re
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from skillkit.context.body import check_type, copy_json, serialize_json
from skillkit.context.counting import RequestTokenCounter
from skillkit.context.edits import Dropped, Span
from skillkit.errors import InputError

type Summariser = Callable[[list[Any]], str | Awaitable[str]]
type GetSummary = Callable[[list[Any]], str]

_TAG_PATTERN = re.compile(r"<(?=/?(?:skill_content|summary))")


@dataclass(frozen=True)
class SummaryCache:
    """Calls `summariser` once for each span, and stores its results in `summaries` by digest."""

    summariser: Summariser | None
    summaries: MutableMapping[str, str]

    def run_operation[T](self, operation: Callable[[GetSummary | None], T]) -> T:
        """Call `operation` with a function that summarises messages, or None if there is none."""
        return operation(self._get_summary if self.summariser else None)

    async def run_operation_async[T](self, operation: Callable[[GetSummary | None], T]) -> T:
        """Call `operation` in a worker thread, and await `summariser` in this event loop."""
        import asyncio  # Importing it takes longer than a synchronous fit.

        from anyio import CapacityLimiter, to_thread

        loop = asyncio.get_running_loop()
        futures = []

        def get_summary(items: list[Any]) -> str:
            futures.append(asyncio.run_coroutine_threadsafe(self._get_summary_async(items), loop))
            return futures[-1].result()

        if not self.summariser:
            return await asyncio.to_thread(operation, None)
        try:
            # The thread waits for the summariser, so it must not occupy a pool that this needs.
            return await to_thread.run_sync(
                operation, get_summary, abandon_on_cancel=True, limiter=CapacityLimiter(1)
            )
        finally:
            for future in futures:
                future.cancel()

    def _get_summary(self, items: list[Any]) -> str:
        key = _compute_digest(items)
        if key not in self.summaries:
            result = self._call_summariser(items)
            self._store_summary(
                key, _run_to_completion(result) if inspect.isawaitable(result) else result
            )
        return self.summaries[key]

    async def _get_summary_async(self, items: list[Any]) -> str:
        import asyncio

        key = _compute_digest(items)
        if key not in self.summaries:
            # A synchronous summariser usually waits for a model, which would block the event loop.
            result = await asyncio.to_thread(self._call_summariser, items)
            self._store_summary(key, await result if inspect.isawaitable(result) else result)
        return self.summaries[key]

    def _call_summariser(self, items: list[Any]) -> str | Awaitable[str]:
        assert self.summariser
        return self.summariser(copy_json(items, "messages"))

    def _store_summary(self, key: str, summary: object) -> None:
        self.summaries[key] = check_type(summary, str, "what the summariser returns")


def select_summaries(
    summaries: Sequence[tuple[Span, str]], max_tokens: int, counter: RequestTokenCounter
) -> tuple[list[str], list[Dropped]]:
    """Return the latest summaries that fit `max_tokens`, oldest first, and what was left out."""
    selected_texts: list[str] = []
    dropped = []
    reason = f"summaries may hold {max_tokens:,} tokens"
    wrapper_tokens = counter.count_text(_wrap_summary("")) + 2
    available_tokens = max_tokens
    for span, summary in reversed(summaries):
        # A summary can repeat tool output, which must not be recognized as a skill page.
        text = _TAG_PATTERN.sub("&lt;", summary)
        original_tokens = counter.count_text(text)
        if not selected_texts:
            text = counter.truncate_middle(text, available_tokens - wrapper_tokens)
        retained_tokens = counter.count_text(text)
        available_tokens -= retained_tokens + wrapper_tokens
        if available_tokens < 0:
            retained_tokens = 0
        elif text.strip():
            selected_texts.append(_wrap_summary(text))
        if retained_tokens < original_tokens:
            subject = "the middle of a summary" if retained_tokens else "a summary"
            removed_tokens = original_tokens - retained_tokens
            dropped.append(Dropped("summary", subject, reason, removed_tokens, tuple(span.indexes)))
    return selected_texts[::-1], dropped


def _wrap_summary(text: str) -> str:
    return f"<summary>\n{text}\n</summary>"


def _compute_digest(items: list[Any]) -> str:
    return sha256(serialize_json(items).encode("utf-8", "surrogatepass")).hexdigest()


def _run_to_completion(awaitable: Awaitable[str]) -> str:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        hint = "Call `await allocator.fit_async(request)` instead."
        raise InputError("`fit` cannot await `summariser=` inside a running event loop", hint)
    return asyncio.run(awaitable)
