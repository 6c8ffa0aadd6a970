"""`skillkit plan`: a prompt layout's tokens, cost and memory."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from skillkit.cli.options import json_option, root_option, window_option
from skillkit.cli.output import echo, echo_json, format_count
from skillkit.cli.tables import print_table, print_window
from skillkit.planner.read import read_plan
from skillkit.planner.report import HistoryGrowth, PlanReport, work_out
from skillkit.planner.serving import GB, LocalModel, ServingEstimate
from skillkit.tokens.counters import counter_for

DISPLAYED_TURN_COUNT = 5


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--model", metavar="NAME", help="Plan for this model instead of the plan's.")
@window_option
@root_option
@json_option
def command(
    file: Path, model: str | None, window: int | None, roots: tuple[Path, ...], as_json: bool
) -> None:
    """Compute the tokens, cost and memory of the prompt that FILE describes.

    Exits 1 if the first turn does not fit. A short plan:

    \b
      model = "gpt-5.6-sol"
      answer = 300
      [sections]
      system = { file = "prompt.md" }
      history = { grows = 500 }
      question = 200
      [traffic]
      conversations = 1000
      turns = 10
    """
    report = work_out(read_plan(file, model=model, window=window, roots=roots))
    if as_json:
        echo_json(report.to_json())
    else:
        _print_report(report)
    if not report.allocation.fits:
        sys.exit(1)


def _print_report(report: PlanReport) -> None:
    plan = report.plan
    if plan.sections:
        echo(f"{plan.model.name} ({counter_for(plan.model).label})\n")
        changes = {
            section.name: f"+{section.growth_per_turn:,} a turn"
            if section.growth_per_turn
            else section.changes
            for section in plan.sections
        }
        print_window(report.allocation, changes)
        if not report.allocation.fits:
            return  # No such request can be sent, so it has no cost.
        _print_orders(report)
    if plan.turns > 1:
        _print_turns(report)
    if report.history:
        _print_growth(report.history, plan.turns)
    if plan.local:
        if plan.sections:
            echo()
        _print_local_model(plan.local, report.serving)


def _print_orders(report: PlanReport) -> None:
    plan, totals, best_totals = report.plan, report.this_order, report.best_order
    totals_by_order = {"this order": totals} | (
        {"best order": best_totals} if report.breaks_cache else {}
    )
    rows: list[list[object]] = [
        [
            name,
            row.stable,
            row.input,
            row.cached,
            f"{row.cached_share:.1%}",
            _format_dollars(row.cost),
        ]
        for name, row in totals_by_order.items()
    ]
    rows.append(["no cache", "", totals.input, 0, "", _format_dollars(report.cost_uncached)])
    echo()
    requests = format_count(plan.conversations * plan.turns, "request")
    print_table([requests, ">stable", ">input", ">cached", ">share", ">cost"], rows)
    if report.breaks_cache:
        echo(f"`{report.breaks_cache}` breaks the cache: more stable sections come after it.")
        echo(f"Best order: {', '.join(best_totals.order)}.")
    elif not plan.model.caches:
        echo(f"{plan.model.name} has no prompt cache.")
    elif not totals.stable:
        echo('No section is shared between conversations. Mark those with changes = "never".')
    elif totals.stable < plan.model.cache_minimum:
        echo(f"A prefix under {plan.model.cache_minimum:,} tokens is not cached.")
    else:
        echo("No other order caches more.")
    if totals.cost is None:
        echo(f"No prices are known for {plan.model.name}. State them under [prices].")


def _print_turns(report: PlanReport) -> None:
    turns = report.this_order.turns
    displayed_turns = {
        1 + (len(turns) - 1) * step // (DISPLAYED_TURN_COUNT - 1)
        for step in range(DISPLAYED_TURN_COUNT)
    }
    if report.history:
        displayed_turns |= {report.history.falls_out_at - 1, report.history.falls_out_at}
    rows: list[list[object]] = []
    total_cost = 0.0
    for turn in turns:
        total_cost += turn.cost or 0
        if turn.turn in displayed_turns:
            formatted_total = _format_dollars(None if turn.cost is None else total_cost)
            rows.append(
                [turn.turn, turn.input, turn.cached, _format_dollars(turn.cost), formatted_total]
            )
    echo()
    print_table(["Turn", ">input", ">cached", ">cost", ">cumulative"], rows)


def _print_growth(history: HistoryGrowth, turn_count: int) -> None:
    if turn_count > 1:
        token_count = history.resent
        echo(f"One conversation sends {token_count:,} tokens of history in {turn_count:,} turns.")
    suffix = ", after this plan's last turn" if history.falls_out_at > turn_count else ""
    echo(f"The oldest history is first evicted at turn {history.falls_out_at:,}{suffix}.")


def _print_local_model(local: LocalModel, estimates: tuple[ServingEstimate, ...]) -> None:
    weights = f"; weights {_format_bytes(local.weight_bytes)}" if local.weight_bytes else ""
    echo(f"KV cache: {local.shape.bytes_per_token:,.0f} bytes a token{weights}.")
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "kv_bytes": (">KV cache", _format_bytes),
        "sequences": (">sequences", "{:,.1f}".format),
        "prefill_seconds": (">prefill", "{:,.2f} s".format),
        "attention_share": (">attention", "{:.0%}".format),
        "decode_seconds": (">decode", lambda seconds: f"{seconds * 1000:,.1f} ms"),
    }
    available_columns = {
        key: column for key, column in columns.items() if getattr(estimates[0], key) is not None
    }
    print_table(
        ["Context", *(heading for heading, _ in available_columns.values())],
        (
            [
                estimate.tokens,
                *(
                    format_value(getattr(estimate, key))
                    for key, (_, format_value) in available_columns.items()
                ),
            ]
            for estimate in estimates
        ),
    )
    if local.min_decode_seconds:
        echo(f"Reading the weights alone takes {local.min_decode_seconds * 1000:,.1f} ms a token.")
    if len(available_columns) < len(columns):
        echo("For all figures, give `parameters`, and [gpu] memory_gb, tflops, bandwidth_gb_s.")


def _format_dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.{4 if amount >= 1e-4 else 6}f}"


def _format_bytes(size: float) -> str:
    if size < GB / 2:
        return f"{size / 1e6:,.1f} MB ({size / 2**20:,.1f} MiB)"
    return f"{size / GB:,.2f} GB ({size / 2**30:,.2f} GiB)"
