"""Fitting one parsed request: group, count, evict, write, and verify the result."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from skillkit.context.body import JsonObject
from skillkit.context.constraints import FitConstraints, correct_count
from skillkit.context.counting import RequestCount
from skillkit.context.edits import Dropped
from skillkit.context.eviction import EvictionOptions, EvictionPlan, plan_eviction
from skillkit.context.groups import group_messages
from skillkit.context.request import Request
from skillkit.context.summaries import GetSummary, select_summaries
from skillkit.context.writer import write_body

# The budget shrinks in fixed steps, so that the next turn is likely to reach the same budget.
_BUDGET_STEP_RATIO = 0.95


@dataclass(frozen=True)
class Fit:
    """A request that fits its window.

    `request` is what to send, `tokens` its input tokens, and `limit` the most it was allowed.
    `dropped` lists what it lacks. `model`, `tokenizer` and `exact` describe the count.
    """

    request: JsonObject
    tokens: int
    dropped: tuple[Dropped, ...]
    limit: int
    model: str
    tokenizer: str
    exact: bool
    # The local count before any correction, to which `Allocator.correct` compares a reply's usage.
    uncorrected_tokens: int = field(default=0, repr=False)


@dataclass(frozen=True)
class FitOptions:
    """The caller's options for `fit_request`. `skill_share` is as for `Allocator`."""

    skill_share: float | None
    get_summary: GetSummary | None
    # Set by `assemble`: a lower budget, and a function that adds the text which is not history.
    budget: int | None = None
    complete_body: Callable[[JsonObject], JsonObject] | None = None


@dataclass(frozen=True)
class ProviderCount:
    """The best available count in the provider's tokens."""

    tokens: int
    upper_bound: int
    is_exact: bool
    label: str


def fit_request(request: Request, constraints: FitConstraints, options: FitOptions) -> Fit:
    """Return `request` within `constraints`, or raise `DoesNotFitError`."""
    counter, limit = constraints.counter, constraints.limits.input_limit
    groups = group_messages(request)
    input_count = counter.count_request(request, use_template=False)
    budget = constraints.compute_budget() if options.budget is None else options.budget
    # Eviction adds up the parts. A chat template or a count endpoint can give a higher total, in
    # which case the loop repeats with a lower budget.
    while True:
        eviction_options = EvictionOptions(
            budget=budget,
            overhead_tokens=input_count.overhead_tokens,
            skill_share=options.skill_share,
            has_summariser=bool(options.get_summary),
            binds_thinking=_binds_thinking(request, constraints),
            has_changed_prefix=bool(options.complete_body),
        )
        plan = plan_eviction(groups, counter, eviction_options)
        summaries, dropped_summaries = _build_summaries(request, plan, constraints, options)
        body = write_body(request, plan, summaries, counter.model)
        body = options.complete_body(body) if options.complete_body else body
        fitted_request = request if body is request.body else _parse_fitted_body(request, body)
        local_count = counter.count_request(fitted_request)
        count = _get_provider_count(body, local_count, constraints)
        if count.upper_bound <= limit:
            break
        if plan.total_tokens > budget:
            breakdown = _describe_required_content(fitted_request, local_count)
            raise constraints.build_overflow_error(count.upper_bound, breakdown)
        while budget > 0 and budget * count.upper_bound > plan.total_tokens * limit:
            budget = int(budget * _BUDGET_STEP_RATIO)
    dropped = sorted(dropped_summaries + plan.dropped, key=lambda record: record.messages[0])
    return Fit(
        request=body,
        tokens=count.tokens,
        dropped=tuple(dropped),
        limit=limit,
        model=counter.model.name,
        tokenizer=count.label,
        exact=count.is_exact,
        uncorrected_tokens=local_count.total_tokens,
    )


def _binds_thinking(request: Request, constraints: FitConstraints) -> bool:
    """From version 5.1, Claude rejects thinking after a changed prefix, unless told to drop it."""
    match request.body.get("thinking"):
        case {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}:
            return False
    model = constraints.counter.model
    return model.family == "anthropic" and not (0,) < model.version < (5, 1)


def _build_summaries(
    request: Request, plan: EvictionPlan, constraints: FitConstraints, options: FitOptions
) -> tuple[list[str], list[Dropped]]:
    if not options.get_summary:
        return [], []
    summaries = [
        (span, options.get_summary([request.items[index] for index in span.indexes]))
        for span in plan.edits.spans
    ]
    return select_summaries(summaries, plan.summary_budget, constraints.counter)


def _get_provider_count(
    body: JsonObject, local_count: RequestCount, constraints: FitConstraints
) -> ProviderCount:
    counter = constraints.counter
    if constraints.uses_count_endpoint:
        from skillkit.providers.token_count import count_request

        tokens = count_request(counter.model, body)
        return ProviderCount(tokens, tokens, True, f"{counter.model.family}'s count endpoint")
    tokens, is_exact, label = correct_count(local_count, counter.tokenizer, constraints.correction)
    upper_bound = constraints.get_upper_bound(local_count.total_tokens)
    return ProviderCount(tokens, upper_bound, is_exact, label)


def _parse_fitted_body(request: Request, body: JsonObject) -> Request:
    """Parse only the items of `body` that the writer has edited or inserted."""
    key = request.format.messages_key
    messages_by_id = dict(zip(map(id, request.items), request.messages, strict=True))
    new_items = [item for item in body[key] if id(item) not in messages_by_id]
    _, new_messages = request.format.parse_messages(body | {key: new_items})
    messages_by_id.update(zip(map(id, new_items), new_messages, strict=True))
    messages = [messages_by_id[id(item)] for item in body[key]]
    return replace(request, body=body, items=body[key], messages=messages)


def _describe_required_content(request: Request, count: RequestCount) -> dict[str, int]:
    names = {"system": "system text", "user": "the last human message"}
    breakdown = Counter({"tools and overhead": count.overhead_tokens})
    for message in request.all_messages:
        name = names.get(message.role, "calls and replies")
        breakdown["pinned messages" if message.is_pinned else name] += message.tokens
    return breakdown
