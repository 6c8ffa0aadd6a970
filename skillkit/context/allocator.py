"""`Allocator`, the public interface for fitting and counting requests."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from skillkit.config import Settings
from skillkit.context.analysis import RequestAnalysis, build_analysis
from skillkit.context.body import JsonObject, copy_json, get_optional, normalize_request
from skillkit.context.constraints import FitConstraints, correct_count, resolve_limits
from skillkit.context.correction import Correction, compute_correction, read_input_tokens
from skillkit.context.counting import RequestTokenCounter
from skillkit.context.formats import FORMATS, detect_format, detect_messages_key
from skillkit.context.pipeline import Fit, FitOptions, fit_request
from skillkit.context.request import Request, RequestFormat
from skillkit.context.sections import Section, SectionAssembler
from skillkit.context.summaries import GetSummary, Summariser, SummaryCache
from skillkit.errors import InputError
from skillkit.tokens.models import find_model

MAX_WINDOW = 1 << 40
_UPPER_BOUND_SAMPLE_TOKENS = 10**6


class Allocator:
    """Fits requests to a context window, and evicts rarely so that prompt caches keep hitting.

    `model` defaults to the request's, `window` to the model's, and `reserve`, the tokens kept for
    the reply, to the request's output limit. `format` overrules detection. Loaded skills may hold
    `skill_share` of the input: by default 0.3, or 0.5 for the latest skill alone. A message for
    which `is_pinned` returns true is never dropped or cleared. `breakpoints` adds cache
    breakpoints. `summariser`, which may be async, receives each span of dropped messages once, and
    its results are stored in `summaries`. `correction` is another allocator's `correction`.
    `settings` supply custom models; by default they are those of the working directory.

    Raises `InputError` for an invalid argument and `NotFoundError` for an unknown `model`.
    """

    def __init__(
        self,
        model: str | None = None,
        window: int | None = None,
        reserve: int | None = None,
        *,
        format: str | None = None,
        skill_share: float | None = None,
        is_pinned: Callable[[Any], object] | None = None,
        breakpoints: bool = False,
        summariser: Summariser | None = None,
        summaries: MutableMapping[str, str] | None = None,
        correction: Correction | None = None,
        settings: Settings | None = None,
    ) -> None:
        for name, value, minimum in (("window", window, 1), ("reserve", reserve, 0)):
            if value is not None and not (type(value) is int and minimum <= value <= MAX_WINDOW):
                raise _build_argument_error(
                    name, value, f"an integer from {minimum} to {MAX_WINDOW}"
                )
        if not (isinstance(skill_share, int | float | None) and 0 <= (skill_share or 0) <= 1):
            raise _build_argument_error("skill_share", skill_share, "a number from 0 to 1")
        if format not in (None, *FORMATS):
            raise _build_argument_error("format", format, f"one of {', '.join(FORMATS)}")
        for name, function in (("is_pinned", is_pinned), ("summariser", summariser)):
            if function is not None and not callable(function):
                raise _build_argument_error(name, function, "a function")
        self.window, self.reserve, self.format = window, reserve, format
        self.skill_share, self.is_pinned, self.breakpoints = skill_share, is_pinned, breakpoints
        self.summariser = summariser
        self.summaries = {} if summaries is None else summaries
        self.correction = correction
        self._find_model = partial(find_model, lenient=bool(window), settings=settings)
        self._model_counter = RequestTokenCounter(self._find_model(model)) if model else None
        self._counters_by_name: dict[str | None, RequestTokenCounter] = {}

    def fit(self, request: Mapping[str, Any], *, exact: bool = False) -> Fit:
        """Return `request`, in its own format, within the window. Pass the whole history each turn.

        With `exact`, the fitted request is sent to the provider's count endpoint. Raises
        `InputError` for a malformed request and `DoesNotFitError` if what must stay is too large.
        """
        return self._summary_cache.run_operation(partial(self._fit_request, request, exact))

    async def fit_async(self, request: Mapping[str, Any], *, exact: bool = False) -> Fit:
        """Like `fit`, but awaits an async `summariser` and does not block the event loop."""
        return await self._summary_cache.run_operation_async(
            partial(self._fit_request, request, exact)
        )

    def assemble(self, sections: Sequence[Section], **fields: Any) -> Fit:
        """Return a request built from `sections`, with `fields` such as `max_tokens` added.

        Raises `InputError` for an invalid section and `DoesNotFitError` if the required ones are
        too large.
        """
        return self._summary_cache.run_operation(partial(self._assemble_request, sections, fields))

    async def assemble_async(self, sections: Sequence[Section], **fields: Any) -> Fit:
        """Like `assemble`, but awaits an async `summariser` and does not block the event loop."""
        return await self._summary_cache.run_operation_async(
            partial(self._assemble_request, sections, fields)
        )

    def count(self, request: Mapping[str, Any]) -> int:
        """Return the input tokens of `request` as it is. Raises `InputError` if it is malformed."""
        parsed_request = self._parse_request(normalize_request(request).body)
        counter = self._get_counter(parsed_request.body, parsed_request.format)
        count = counter.count_request(parsed_request)
        tokens, _, _ = correct_count(count, counter.tokenizer, self._get_correction(counter))
        return tokens

    def analyze_request(self, request: Mapping[str, Any] | Sequence[Any]) -> RequestAnalysis:
        """Return the input tokens of `request`, a body or a list of messages, by category.

        Nothing is trimmed. Raises `InputError` if `request` is malformed.
        """
        if isinstance(request, list | tuple):
            items = copy_json(request, "messages")
            key = FORMATS[self.format].messages_key if self.format else detect_messages_key(items)
            request = {key: items}
        parsed_request = self._parse_request(normalize_request(request).body)
        constraints = self._build_constraints(parsed_request.body, parsed_request.format)
        return build_analysis(parsed_request, constraints)

    def correct(self, fit: Fit, usage: object) -> None:
        """Update `correction` from the reply to `fit`.

        `usage` is the reply, its usage or its input tokens. Raises `InputError` if it has no count.
        """
        counter = self._get_counter({"model": fit.model})
        if correction := self._get_correction(counter):
            guard = correction.guard
        else:
            guard = counter.tokenizer.guard(_UPPER_BOUND_SAMPLE_TOKENS) / _UPPER_BOUND_SAMPLE_TOKENS
        reported_tokens = read_input_tokens(usage)
        self.correction = compute_correction(
            fit.model, fit.uncorrected_tokens, reported_tokens, guard
        )

    @property
    def _summary_cache(self) -> SummaryCache:
        return SummaryCache(self.summariser, self.summaries)

    def _fit_request(self, source: object, exact: bool, get_summary: GetSummary | None) -> Fit:
        normalized = normalize_request(source)
        request = self._parse_request(normalized.body)
        self._mark_pinned_messages(request, normalized.source[request.format.messages_key])
        constraints = self._build_constraints(request.body, request.format, exact)
        fit = fit_request(request, constraints, FitOptions(self.skill_share, get_summary))
        self._add_breakpoints(fit, request.format, constraints)
        return replace(fit, request=normalized.restore_fields(fit.request))

    def _assemble_request(
        self, sections: Sequence[Section], fields: JsonObject, get_summary: GetSummary | None
    ) -> Fit:
        normalized = normalize_request(fields)
        model = self._get_counter(normalized.body, FORMATS.get(self.format or "")).model
        default_format = "anthropic" if model.family == "anthropic" else "chat"
        if "max_output_tokens" in normalized.body:
            default_format = "responses"
        request_format = FORMATS[self.format or default_format]
        body = {"model": model.name} | normalized.body
        constraints = self._build_constraints(body, request_format)
        assembly = SectionAssembler(sections, body, request_format, constraints).assemble_sections()
        request = request_format.parse_request(assembly.body)
        self._mark_pinned_messages(request, None)
        options = FitOptions(self.skill_share, get_summary, assembly.budget, assembly.complete_body)
        fit = fit_request(request, constraints, options)
        self._add_breakpoints(fit, request_format, constraints)
        built_fields = {k: v for k, v in fit.request.items() if body.get(k) is not v}
        fields = {"model": model.name} | normalized.restore_fields(fit.request) | built_fields
        return replace(fit, request=fields, dropped=assembly.merge_dropped(fit.dropped))

    def _parse_request(self, body: JsonObject) -> Request:
        if self.format:
            return FORMATS[self.format].parse_request(body)
        return detect_format(body, lambda: self._get_counter(body).model.family).parse_request(body)

    def _mark_pinned_messages(self, request: Request, source_items: object) -> None:
        """Pass `is_pinned` the caller's own dictionaries, and the JSON form of other messages."""
        if not self.is_pinned:
            return
        for message, item in zip(request.messages, request.items, strict=True):
            if isinstance(source_items, list) and isinstance(source_items[message.index], dict):
                item = source_items[message.index]
            message.is_pinned = bool(self.is_pinned(item))

    def _add_breakpoints(
        self, fit: Fit, request_format: RequestFormat, constraints: FitConstraints
    ) -> None:
        if self.breakpoints:
            request = request_format.parse_request(fit.request)
            request_format.add_breakpoints(request, constraints.counter.model)

    def _build_constraints(
        self, body: JsonObject, request_format: RequestFormat, exact: bool = False
    ) -> FitConstraints:
        counter = self._get_counter(body, request_format)
        output_limit = request_format.get_output_limit(body) if self.reserve is None else None
        limits = resolve_limits(counter.model, self.window, self.reserve, output_limit)
        return FitConstraints(limits, counter, self._get_correction(counter), exact)

    def _get_counter(
        self, body: JsonObject, request_format: RequestFormat | None = None
    ) -> RequestTokenCounter:
        if self._model_counter:
            return self._model_counter
        default_name = request_format.default_model if request_format else None
        name = get_optional(body, "model", str) or default_name
        if name not in self._counters_by_name:
            # The request may be untrusted, so its model name opens no directory or connection.
            self._counters_by_name[name] = RequestTokenCounter(self._find_model(name, hub=False))
        return self._counters_by_name[name]

    def _get_correction(self, counter: RequestTokenCounter) -> Correction | None:
        is_applicable = self.correction and self.correction.model == counter.model.name
        return self.correction if is_applicable else None


def _build_argument_error(name: str, value: object, expected: str) -> InputError:
    return InputError(f"`{name}=` must be {expected}, got {value!r:.60}", "Correct that argument.")
