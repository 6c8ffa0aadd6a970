"""Print the results of trigger tests, for a terminal or as GitHub Actions annotations."""

import os
import shutil
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from skillkit.cli.findings import format_diff, print_lines
from skillkit.cli.output import echo, escape_log_line, format_count, print_stderr
from skillkit.diagnostics import Diagnostic
from skillkit.evals.report import CaseOutcome, EvalReport, SkillResult, count_passed
from skillkit.text import join_first_items, truncate_text
from skillkit.validation.reporters import format_annotations

if TYPE_CHECKING:
    from skillkit.evals.improve import Rewrite

MAX_DISPLAYED_SKILLS = 20
MAX_DISPLAYED_ITEMS = 10
MAX_DISPLAYED_QUERY_LENGTH = 200


def print_report(report: EvalReport, below_minimum_ids: Sequence[str], show_all: bool) -> None:
    """Print the results that most need attention, or with `show_all` every one, and a summary."""
    priority_ids = set(below_minimum_ids)
    results = sorted(
        report.results, key=lambda r: (r.skill.id not in priority_ids, _get_sort_key(r))
    )
    for result in results if show_all else results[:MAX_DISPLAYED_SKILLS]:
        _print_result(result, report.run_count, show_all)
    if not show_all and (omitted := results[MAX_DISPLAYED_SKILLS:]):
        echo(f"{format_count(len(omitted), 'more skill')} did no worse (see --all).")
    _print_problems(report.problems, show_all)
    _print_summary(report, below_minimum_ids)


def print_annotations(
    report: EvalReport, below_minimum_ids: Sequence[str], fail_on_regression: bool
) -> None:
    """Print an annotation for each problem and failed test; an error if it fails the command."""
    failures = _generate_diagnostics(report, set(below_minimum_ids), fail_on_regression)
    print_lines(format_annotations([*report.problems, *failures]))
    _print_summary(report, below_minimum_ids)


def print_rewrite(rewrite: Rewrite, show_all: bool) -> None:
    """Print the diff of `rewrite`, its scores, its token cost and its effect on other skills."""
    report = rewrite.report
    result, *neighbors = report.results
    print_lines(format_diff(rewrite.change))
    echo()
    _print_result(result, report.run_count, show_all)
    for title, held_out in (("Held-out tests", True), ("Training tests", False)):
        before, after, total = rewrite.count_passed(held_out=held_out)
        echo(f"{title}: {before:,} -> {after:,} of {total:,} passed")
    before, after = rewrite.token_counts
    echo(
        f"Description: {before:,} -> {after:,} tokens ({after - before:+,}, {rewrite.counter_name})"
    )
    broken_outcomes = [outcome for neighbor in neighbors for outcome in neighbor.broken_outcomes]
    if neighbors:
        test_count = sum(len(neighbor.scored_outcomes) for neighbor in neighbors)
        echo(
            f"Other skills: {len(broken_outcomes):,} of {format_count(test_count, 'test')} broke, "
            f"in {format_count(len(neighbors), 'skill')}"
        )
    else:
        echo("Other skills: none has tests, so the effect on them is unknown")
    harmed_outcomes = rewrite.harmed_outcomes
    for outcome in broken_outcomes:
        cause = "" if outcome in harmed_outcomes else " (unrelated to the rewrite)"
        label = f"{outcome.skill_id} now {_format_status(outcome, report.run_count)}{cause}"
        _print_outcome(label, outcome, show_all)
    if count := rewrite.unchecked_skill_count:
        echo(f"  The tests of {format_count(count, 'less similar skill')} were not run.")
    _print_problems(report.problems, show_all)
    _print_wrapped(f"{_format_judge(report)} {report.caveat}")


def _get_sort_key(result: SkillResult) -> tuple[int, ...]:
    return (
        -len(result.select_outcomes("error")),
        -len(result.broken_outcomes),
        -len(result.fixed_outcomes),
        count_passed(result.scored_outcomes) - len(result.scored_outcomes),
    )


def _list_failures(result: SkillResult, run_count: int) -> list[tuple[str, CaseOutcome]]:
    """Return each failed outcome with its label, starting with the regressions."""
    broken_cases = {outcome.case for outcome in result.broken_outcomes}
    return [(f"now {_format_status(o, run_count)}", o) for o in result.broken_outcomes] + [
        (_format_status(outcome, run_count), outcome)
        for outcome in result.scored_outcomes
        if outcome.status != "passed" and outcome.case not in broken_cases
    ]


def _print_result(result: SkillResult, run_count: int, show_all: bool) -> None:
    passed_count, total = count_passed(result.scored_outcomes), len(result.scored_outcomes)
    recall, precision = _format_percent(result.recall), _format_percent(result.precision)
    if result.before:
        recall = f"{_format_percent(result.before.recall)} -> {recall}"
        precision = f"{_format_percent(result.before.precision)} -> {precision}"
    source = "; recall is from the prompts of output tests" if result.scores_output_tests else ""
    heading = (
        f"{result.skill.id}: recall {recall}, precision {precision} "
        f"({passed_count:,} of {total:,} passed{source})"
    )
    echo(escape_log_line(heading), color="green" if passed_count == total else "yellow")
    rows = _list_failures(result, run_count) + [("fixed", o) for o in result.fixed_outcomes]
    for label, outcome in rows if show_all else rows[:MAX_DISPLAYED_ITEMS]:
        _print_outcome(label, outcome, show_all)
    if not show_all and (omitted := rows[MAX_DISPLAYED_ITEMS:]):
        echo(f"  and {len(omitted):,} more (see --all)")
    if (outcomes := result.output_outcomes) and not result.scores_output_tests:
        share = f"{count_passed(outcomes):,} of {format_count(len(outcomes), 'prompt')}"
        echo(f"  output tests: {share} would load it (not part of recall)")
        for outcome in outcomes:
            if outcome.status == "error" or (show_all and outcome.status == "lost"):
                _print_outcome(
                    f"output test {_format_status(outcome, run_count)}", outcome, show_all
                )
    for advice in result.advice:
        _print_wrapped(f"help: {advice}", "  ")
    if rows or result.advice:
        echo()


def _print_outcome(label: str, outcome: CaseOutcome, show_all: bool) -> None:
    query = outcome.case.query if show_all else _truncate_query(outcome)
    _print_wrapped(f'{label}: "{query}"', "  ")
    if outcome.verdict.error:
        _print_wrapped(outcome.verdict.error, "    ")


def _truncate_query(outcome: CaseOutcome) -> str:
    return truncate_text(" ".join(outcome.case.query.split()), MAX_DISPLAYED_QUERY_LENGTH)


def _format_status(outcome: CaseOutcome, run_count: int) -> str:
    if outcome.status != "lost":
        label = "no verdict" if outcome.status == "error" else "wrongly triggered"
    elif competitor_id := outcome.competitor_id:
        is_tied = outcome.verdict.load_rates[competitor_id] == outcome.trigger_rate
        label = f"{'tied with' if is_tied else 'lost to'} {competitor_id}"
    else:
        label = "lost, no skill chosen"
    if run_count > 1 and outcome.trigger_rate:
        return f"{label} (loaded in {round(outcome.trigger_rate * run_count)} of {run_count} runs)"
    return label


def _generate_diagnostics(
    report: EvalReport, below_minimum_ids: Collection[str], fail_on_regression: bool
) -> Iterator[Diagnostic]:
    for result in report.results:
        skill, broken_cases = result.skill, {outcome.case for outcome in result.broken_outcomes}
        if skill.id in below_minimum_ids:
            message = (
                f"{skill.id} is below the minimum: recall {_format_percent(result.recall)}, "
                f"precision {_format_percent(result.precision)}"
            )
            yield Diagnostic("below-minimum", "error", skill.path, message, " ".join(result.advice))
        for label, outcome in _list_failures(result, report.run_count):
            case, is_broken = outcome.case, outcome.case in broken_cases
            is_error = outcome.status == "error" or (is_broken and fail_on_regression)
            yield Diagnostic(
                "regression" if is_broken else outcome.status,
                "error" if is_error else "warning",
                case.path or skill.path,
                f'{skill.id}: {label}: "{_truncate_query(outcome)}"',
                outcome.verdict.error,
                case.line,
            )


def _print_problems(problems: Sequence[Diagnostic], show_all: bool) -> None:
    problems = sorted(problems, key=lambda problem: problem.severity != "error")
    for problem in problems if show_all else problems[:MAX_DISPLAYED_ITEMS]:
        message = escape_log_line(problem.message.replace(os.path.join(os.getcwd(), ""), ""))
        print_stderr(f"{problem.severity}: {message}\nhint: {escape_log_line(problem.help)}")
    if not show_all and (omitted := problems[MAX_DISPLAYED_ITEMS:]):
        print_stderr(f"{format_count(len(omitted), 'more problem')} (see --all).")


def _print_summary(report: EvalReport, below_minimum_ids: Sequence[str]) -> None:
    if not report.results:
        return
    outcomes = [outcome for result in report.results for outcome in result.outcomes]
    parts = []
    if tests := [outcome for outcome in outcomes if outcome.case.kind == "trigger"]:
        parts.append(
            f"{count_passed(tests):,} of {format_count(len(tests), 'trigger test')} passed"
        )
    if prompts := [outcome for outcome in outcomes if outcome.case.kind == "output"]:
        total = format_count(len(prompts), "output test")
        parts.append(f"{count_passed(prompts):,} of {total} would load the skill")
    text = f"{' and '.join(parts)}, in a library of {report.competitor_count:,}."
    if report.untested_paths:
        text += f" No tests were found for {format_count(len(report.untested_paths), 'skill')}."
    _print_wrapped(f"{text} {_format_judge(report)}")
    if report.caveat:
        _print_wrapped(report.caveat)
    if broken_count := sum(len(result.broken_outcomes) for result in report.results):
        _print_wrapped(f"The edit broke {format_count(broken_count, 'test')} that passed before.")
    if below_minimum_ids:
        names = join_first_items(below_minimum_ids, MAX_DISPLAYED_SKILLS)
        _print_wrapped(f"Below the minimum: {names}.")
    if count := report.missing_verdict_count:
        print_stderr(
            f"error: no verdict came for {format_count(count, 'request')}, which the figures leave "
            "out\nhint: Run it again. Only the failed calls are repeated."
        )


def _format_judge(report: EvalReport) -> str:
    if report.judge_name == "offline":
        return ""
    return f"Judged by {report.judge_name}, {format_count(report.run_count, 'run')} each."


def _format_percent(ratio: float | None) -> str:
    return "n/a" if ratio is None else f"{ratio:.0%}"


def _print_wrapped(text: str, indent: str = "") -> None:
    width = max(40, min(shutil.get_terminal_size().columns, 120))
    wrapper = textwrap.TextWrapper(width, indent, indent * 2, break_on_hyphens=False)
    echo("\n".join(map(escape_log_line, wrapper.wrap(" ".join(text.split())))))
