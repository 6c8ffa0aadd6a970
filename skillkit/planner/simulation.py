"""Simulate a plan's traffic turn by turn: the tokens sent, those cached, and the cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from skillkit.context.eviction import EVICTION_TARGET_RATIO
from skillkit.planner.plan import Plan, PromptSection
from skillkit.planner.pricing import PriceFunction, Usage, count_cached_tokens


@dataclass(frozen=True)
class TurnUsage:
    """The tokens and cost of one turn, in a conversation whose shared prefix is already cached."""

    turn: int
    input: int
    cached: int
    history: int
    cost: float | None


@dataclass(frozen=True)
class TrafficTotals:
    """The tokens and cost of all the traffic, with the sections in one order."""

    order: tuple[str, ...]
    stable: int  # The leading tokens that every request shares.
    input: int
    cached: int
    cached_share: float
    output: int
    cost: float | None
    turns: tuple[TurnUsage, ...]


class _RequestSize(NamedTuple):
    input_tokens: int
    history_tokens: int
    repeated_prefix_tokens: int  # The prefix that an earlier request also had.


def find_cache_breaker(sections: Sequence[PromptSection]) -> PromptSection | None:
    """Return the first of `sections` that precedes a more stable one, which it keeps uncached."""
    sections = [section for section in sections if not section.is_empty]
    for index, section in enumerate(sections):
        if any(later.volatility < section.volatility for later in sections[index + 1 :]):
            return section
    return None


def simulate_traffic(
    plan: Plan, free_tokens: int, compute_price: PriceFunction | None
) -> TrafficTotals:
    """Return the totals of sending `plan`'s traffic to a cache that starts empty and never expires.

    The history may grow by `free_tokens`. Without `compute_price`, costs are None.
    """
    sections = [section for section in plan.sections if not section.is_empty]
    stable_sections = takewhile(lambda section: section.changes == "never", sections)
    stable_tokens = sum(section.tokens for section in stable_sections)
    requests = list(_generate_requests(plan, sections, stable_tokens, free_tokens))
    # The prefix that the next turn will read. The last turn has nothing new worth caching.
    next_prefixes = [request.repeated_prefix_tokens for request in [*requests[1:], requests[-1]]]
    usages = [
        _compute_usage(plan, request.input_tokens, request.repeated_prefix_tokens, next_prefix)
        for request, next_prefix in zip(requests, next_prefixes, strict=True)
    ]
    turns = tuple(
        TurnUsage(
            turn=number,
            input=usage.input,
            cached=usage.cached,
            history=request.history_tokens,
            cost=compute_price(usage) if compute_price else None,
        )
        for number, (usage, request) in enumerate(zip(usages, requests, strict=True), 1)
    )
    # All conversations are identical, except that the very first request finds the cache empty.
    cold_usage = _compute_usage(plan, usages[0].input, 0, next_prefixes[0])
    input_tokens = plan.conversations * sum(turn.input for turn in turns)
    cached_tokens = plan.conversations * sum(turn.cached for turn in turns) - turns[0].cached
    cost = None
    if compute_price:
        cost = plan.conversations * sum(turn.cost or 0 for turn in turns)
        cost += compute_price(cold_usage) - compute_price(usages[0])
    return TrafficTotals(
        order=tuple(section.name for section in plan.sections),
        stable=stable_tokens,
        input=input_tokens,
        cached=cached_tokens,
        cached_share=cached_tokens / input_tokens if input_tokens else 0.0,
        output=plan.conversations * plan.turns * plan.answer,
        cost=cost,
        turns=turns,
    )


def _generate_requests(
    plan: Plan, sections: list[PromptSection], stable_tokens: int, free_tokens: int
) -> Iterator[_RequestSize]:
    history_tokens = plan.history.tokens if plan.history else 0
    growth = plan.history.growth_per_turn if plan.history else 0
    fixed_tokens = sum(section.tokens for section in sections) - history_tokens
    leading_sections = list(
        takewhile(lambda section: section.changes in ("never", "conversation"), sections)
    )
    leading_tokens = sum(section.tokens for section in leading_sections)
    remaining_sections = sections[len(leading_sections) :]
    is_history_cached = remaining_sections[:1] == [plan.history]
    # A single message after the history is the start of what the next turn appends to it.
    appended_tokens = (
        min(remaining_sections[1].tokens, growth) if len(remaining_sections) == 2 else 0
    )
    max_history_tokens = history_tokens + max(free_tokens, 0)
    yield _RequestSize(fixed_tokens + history_tokens, history_tokens, stable_tokens)
    for _ in range(plan.turns - 1):
        prefix_tokens = leading_tokens
        if history_tokens + growth > max_history_tokens:
            # One large eviction, as the allocator does.
            target_tokens = int(max_history_tokens * EVICTION_TARGET_RATIO)
            history_tokens = min(max_history_tokens, max(target_tokens, growth))
        else:
            prefix_tokens += history_tokens + appended_tokens if is_history_cached else 0
            history_tokens += growth
        yield _RequestSize(fixed_tokens + history_tokens, history_tokens, prefix_tokens)


def _compute_usage(
    plan: Plan, input_tokens: int, prefix_tokens: int, next_prefix_tokens: int
) -> Usage:
    cached = count_cached_tokens(plan.model, prefix_tokens)
    stored = input_tokens
    if not plan.caches_all_input:
        stored = count_cached_tokens(plan.model, min(input_tokens, next_prefix_tokens))
    written = max(0, stored - cached) if count_cached_tokens(plan.model, stored) else 0
    return Usage(input_tokens, cached, written, plan.answer)
