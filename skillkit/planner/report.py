"""Compute a plan's report."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from skillkit.budget.window import WindowAllocation, allocate_window
from skillkit.planner.plan import Plan
from skillkit.planner.pricing import get_price_function
from skillkit.planner.serving import ServingEstimate
from skillkit.planner.simulation import TrafficTotals, find_cache_breaker, simulate_traffic
from skillkit.tokens.counters import counter_for


@dataclass(frozen=True)
class HistoryGrowth:
    """The effect of a growing history on one conversation. The fields are `--json` keys."""

    resent: int  # Tokens of history sent over all the turns.
    rule_of_thumb: int  # The same, approximated as turns squared over two, with no eviction.
    falls_out_at: int  # The first turn with an eviction, which may be after the plan's last.


@dataclass(frozen=True)
class PlanReport:
    """The figures of a plan, for its sections as ordered and in the order that caches most."""

    plan: Plan
    allocation: WindowAllocation  # At the first turn.
    this_order: TrafficTotals
    best_order: TrafficTotals
    breaks_cache: str | None
    cost_uncached: float | None
    history: HistoryGrowth | None
    serving: tuple[ServingEstimate, ...]

    def to_json(self) -> dict[str, Any]:
        """Return the report as `plan --json` prints it."""
        counter, local = counter_for(self.plan.model), self.plan.local
        return {
            "model": self.plan.model.name,
            "tokenizer": counter.name,
            "exact": counter.exact,
            "allocation": self.allocation.to_json(),
            "requests": self.plan.conversations * self.plan.turns,
            "this_order": asdict(self.this_order),
            "best_order": asdict(self.best_order),
            "breaks_cache": self.breaks_cache,
            "cost_uncached": self.cost_uncached,
            "history": self.history and asdict(self.history),
            "local": local
            and {
                "kv_bytes_per_token": local.shape.bytes_per_token,
                "weight_bytes": local.weight_bytes,
                "decode_floor_seconds": local.min_decode_seconds,
                "contexts": [asdict(serving) for serving in self.serving],
            },
        }


def work_out(plan: Plan) -> PlanReport:
    """Return the window allocation, cache use, cost and GPU figures of `plan`."""
    allocation = allocate_window(
        plan.model,
        {section.name: section.tokens for section in plan.sections},
        window=plan.window,
        reserve=plan.reserve,
        margin=sum(section.margin for section in plan.sections),
    )
    compute_price = get_price_function(plan.model, plan.price_date) if plan.sections else None
    totals = best_totals = simulate_traffic(plan, allocation.free, compute_price)
    if cache_breaker := find_cache_breaker(plan.sections):
        best_order = tuple(sorted(plan.sections, key=lambda section: section.volatility))
        reordered_plan = replace(plan, sections=best_order)
        best_totals = simulate_traffic(reordered_plan, allocation.free, compute_price)
    is_improvable = best_totals.cached > totals.cached
    uncached_plan = replace(plan, model=replace(plan.model, caches=False))
    return PlanReport(
        plan,
        allocation,
        this_order=totals,
        best_order=best_totals if is_improvable else totals,
        breaks_cache=cache_breaker.name if cache_breaker and is_improvable else None,
        cost_uncached=simulate_traffic(uncached_plan, allocation.free, compute_price).cost,
        history=_compute_history_growth(plan, allocation, totals),
        serving=_estimate_serving(plan, allocation, totals),
    )


def _compute_history_growth(
    plan: Plan, allocation: WindowAllocation, totals: TrafficTotals
) -> HistoryGrowth | None:
    if not (history := plan.history):
        return None
    return HistoryGrowth(
        resent=sum(turn.history for turn in totals.turns),
        rule_of_thumb=plan.turns * history.tokens + history.growth_per_turn * plan.turns**2 // 2,
        falls_out_at=allocation.free // history.growth_per_turn + 2 if allocation.fits else 1,
    )


def _estimate_serving(
    plan: Plan, allocation: WindowAllocation, totals: TrafficTotals
) -> tuple[ServingEstimate, ...]:
    if not plan.local:
        return ()
    longest_turn = max(turn.input for turn in totals.turns) + plan.answer
    lengths = plan.local.context_lengths or sorted({longest_turn, allocation.window} - {0})
    return tuple(map(plan.local.estimate_serving, lengths))
