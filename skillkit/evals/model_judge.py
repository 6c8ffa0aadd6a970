"""The judge that gives a real model the server's tools and records which skill it loads."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from hashlib import sha256

from skillkit.cache import Cache
from skillkit.disclosure.arguments import LoadSkillArguments, parse_arguments
from skillkit.errors import SkillkitError
from skillkit.evals.judges import Verdict
from skillkit.library import Library
from skillkit.providers.chat import ModelTurn, ToolCall, find_chat_endpoint
from skillkit.providers.client import ProviderError, post_json
from skillkit.providers.formats import Json, ToolResult
from skillkit.tools import Tools

MAX_TURNS = 4
MAX_FAILED_CALLS = 6
MAX_ATTEMPTS = 5
TIMEOUT_SECONDS = 300

_OFFERED_TOOLS = ("load_skill", "search_skills")


class ModelJudge:
    """Sends each request to the model `name` `run_count` times, with `job_count` calls at once.

    Replies are cached, and `use_cache=False` replaces them. `progress` receives status messages.
    The model is never sent a skill's body. Raises as `find_chat_endpoint` does.
    """

    def __init__(
        self,
        name: str,
        run_count: int = 3,
        job_count: int = 4,
        *,
        use_cache: bool = True,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.name, self.run_count = name, run_count
        self._job_count, self._use_cache, self._progress = job_count, use_cache, progress
        self._endpoint = find_chat_endpoint(name)
        self._cache = Cache("judge", self._endpoint.url)

    def get_caveat(self, library: Library) -> str:
        if not library.get_manifest(local=False).catalog.reduction:
            return ""
        budget = library.settings.values.catalog.budget
        return (
            f"The catalog was shortened to fit {budget:,} tokens, as it is when served, so "
            "the model saw whole descriptions only by searching. See `catalog.budget`."
        )

    def judge_queries(self, library: Library, queries: Sequence[str]) -> list[Verdict]:
        """Raises `ProviderError` if the provider fails, and not only some of the requests."""
        tools = Tools(library, local=False)
        library.get_manifest(local=False)  # Built once here, and not by each thread.
        load_counts: list[Counter[str]] = [Counter() for _ in queries]
        errors: dict[int, ProviderError] = {}
        failed_call_count = 0
        pool = ThreadPoolExecutor(self._job_count)
        try:
            indexes_by_future = {
                pool.submit(self._find_loaded_ids, tools, query, run_index): index
                for index, query in enumerate(queries)
                for run_index in range(self.run_count)
            }
            total = len(indexes_by_future)
            self._progress(f"Asking {self.name}: 0 of {total:,}")
            for done_count, future in enumerate(as_completed(indexes_by_future), 1):
                self._progress(f"Asking {self.name}: {done_count:,} of {total:,}")
                try:
                    load_counts[indexes_by_future[future]].update(future.result())
                except ProviderError as error:
                    errors[indexes_by_future[future]] = error
                    failed_call_count += error.status != 200
                    if failed_call_count >= MAX_FAILED_CALLS or error.status in (401, 403, 404):
                        raise
        finally:
            pool.shutdown(cancel_futures=True)
        if errors and len(errors) == len(queries):
            raise errors[0]
        return [
            Verdict(error=errors[index].message)
            if index in errors
            else Verdict({id: count / self.run_count for id, count in sorted(counts.items())})
            for index, counts in enumerate(load_counts)
        ]

    def complete_prompt[T](self, system: str, prompt: str, parse: Callable[[ModelTurn], T]) -> T:
        """Return what `parse` makes of the reply to `prompt`. Raises `ProviderError` on failure."""
        self._progress(f"Asking {self.name}")
        request = self._endpoint.build_request(system, [{"role": "user", "content": prompt}])
        return self._send_request(request, 0, parse)

    def _find_loaded_ids(self, tools: Tools, query: str, run_index: int) -> set[str]:
        """Answer the model's calls until it loads a skill or replies with text."""
        manifest = tools.library.get_manifest(local=False)
        definitions = [tool for tool in manifest.tools if tool.name in _OFFERED_TOOLS]
        messages: list[Json] = [{"role": "user", "content": query}]
        for _ in range(MAX_TURNS):
            request = self._endpoint.build_request(manifest.instructions, messages, definitions)
            turn = self._send_request(request, run_index, lambda turn: turn)
            loaded_ids = {id for call in turn.calls if (id := _resolve_load_call(tools, call))}
            if loaded_ids or not turn.calls:
                return loaded_ids
            results = [(call, _answer_call(tools, call)) for call in turn.calls]
            messages += [*turn.messages, *self._endpoint.format_results(results)]
        return set()

    def _send_request[T](self, request: Json, run_index: int, parse: Callable[[ModelTurn], T]) -> T:
        endpoint = self._endpoint
        key = sha256(json.dumps([request, run_index], sort_keys=True).encode()).hexdigest()
        if self._use_cache and (cached_replies := self._cache.get([key])):
            return parse(endpoint.parse_reply(cached_replies[key]))
        reply = post_json(
            endpoint.url, request, endpoint.headers, timeout=TIMEOUT_SECONDS, attempts=MAX_ATTEMPTS
        )
        result = parse(endpoint.parse_reply(reply))  # First, so that a bad reply is not cached.
        self._cache.put({key: reply})
        return result


def _resolve_load_call(tools: Tools, call: ToolCall) -> str | None:
    """Return the id of the skill that the server would load for `call`, or None."""
    if call.name == "load_skill":
        with suppress(SkillkitError):
            arguments = parse_arguments(call.arguments, LoadSkillArguments, call.name)
            return tools.get_skill(arguments.name).id
    return None


def _answer_call(tools: Tools, call: ToolCall) -> ToolResult:
    """Return the server's result for a search or a failed load. No other tool is run."""
    if call.name in _OFFERED_TOOLS:
        return tools.call(call.name, call.arguments)
    return ToolResult(f"There is no such tool. Use {' or '.join(_OFFERED_TOOLS)}.", is_error=True)
