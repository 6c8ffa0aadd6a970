"""`skillkit fit`: trim a request to its context window, or show where its tokens go."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from skillkit.cli.options import (
    TokenCountType,
    get_input_name,
    json_option,
    read_input,
    window_option,
)
from skillkit.cli.output import echo, echo_json, format_count, print_stderr, show_progress
from skillkit.errors import InputError
from skillkit.filesystem import parse_json
from skillkit.text import join_first_items

if TYPE_CHECKING:
    from skillkit.context.analysis import RequestAnalysis
    from skillkit.context.edits import Dropped
    from skillkit.context.pipeline import Fit

_MAX_LISTED_NAMES = 3


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--model", metavar="NAME", help="Count tokens as this model does.  [default: the request's]"
)
@window_option
@click.option(
    "--reserve",
    type=TokenCountType(),
    help="Tokens kept free for the reply.  [default: the request's output limit]",
)
@click.option(
    "--format",
    type=click.Choice(["chat", "responses", "anthropic", "gemini"]),
    help="The request's format.  [default: detected]",
)
@click.option(
    "--skill-share",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The window's share for loaded skills.  [default: 0.3, or 0.5 for the latest]",
)
@click.option("--breakpoints", is_flag=True, help="Add cache breakpoints.")
@click.option("--exact", is_flag=True, help="Send the request to the provider's count endpoint.")
@click.option("--explain", is_flag=True, help="Show where the tokens go, instead of trimming.")
@json_option
def command(
    file: str,
    model: str | None,
    window: int | None,
    reserve: int | None,
    format: str | None,
    skill_share: float | None,
    breakpoints: bool,
    exact: bool,
    explain: bool,
    as_json: bool,
) -> None:
    """Trim a request to fit its context window.

    FILE is an OpenAI Chat, OpenAI Responses, Anthropic Messages or Gemini body, or - for standard
    input. The fitted body goes to standard output and what was dropped to standard error; with
    --json, both are in one object. With --explain, FILE can also be a list of messages.
    """
    from skillkit.context.allocator import Allocator
    from skillkit.context.body import MAX_REQUEST_SIZE

    if explain and exact:
        raise click.UsageError("--explain counts locally, so it cannot be used with --exact.")
    allocator = Allocator(
        model, window, reserve, format=format, skill_share=skill_share, breakpoints=breakpoints
    )
    source = get_input_name(file)
    request = parse_json(read_input(file, MAX_REQUEST_SIZE), source)
    with show_progress() as set_status:
        set_status("Counting tokens")
        try:
            analysis = allocator.analyze_request(request) if explain else None
            fit = None if explain else allocator.fit(request, exact=exact)
        except InputError as error:
            raise InputError(f"{source}: {error.message}", error.hint) from error
    if analysis and as_json:
        echo_json(asdict(analysis))
    elif analysis:
        _print_analysis(analysis)
    elif fit and as_json:
        echo_json({key: value for key, value in asdict(fit).items() if key != "uncorrected_tokens"})
    elif fit:
        echo_json(fit.request)
        print_stderr(_format_total(fit))
        _print_dropped(fit)


def _format_total(result: Fit | RequestAnalysis) -> str:
    total = f"{'' if result.exact else 'about '}{result.tokens:,} of {result.limit:,} tokens"
    return f"{total} for {result.model} ({result.tokenizer})"


def _print_dropped(fit: Fit) -> None:
    # One line for each reason, because a long agent run clears hundreds of results.
    records_by_reason: dict[tuple[str, str], list[Dropped]] = {}
    for record in fit.dropped:
        records_by_reason.setdefault((record.kind, record.why), []).append(record)
    for (kind, why), records in records_by_reason.items():
        indexes = {index for record in records for index in record.messages}
        subject = format_count(len(indexes), "message")
        if kind != "messages":
            names = list(dict.fromkeys(record.what for record in records))
            subject = f"{join_first_items(names, _MAX_LISTED_NAMES)} in {subject}"
        tokens = format_count(sum(record.tokens for record in records), "token")
        print_stderr(f"dropped {subject}, {tokens}: {why}")


def _print_analysis(analysis: RequestAnalysis) -> None:
    from skillkit.budget.window import format_percent
    from skillkit.cli.tables import print_table, render_bar

    categories = [
        ("system text", analysis.system),
        ("tool definitions", analysis.tool_definitions),
        *((f"skill {name}", tokens) for name, tokens in analysis.skills.items()),
        *((f"results of {name}", tokens) for name, tokens in analysis.tool_results.items()),
        ("media", analysis.media),
        ("conversation", analysis.conversation),
    ]
    total = analysis.tokens or 1
    rows = (
        [name, tokens, format_percent(tokens / total), render_bar([tokens], total)]
        for name, tokens in categories
    )
    print_table(["Content", ">tokens", ">share", ""], rows)
    excess_tokens = analysis.tokens - analysis.limit
    echo(_format_total(analysis) + (f"; {excess_tokens:,} too many" if excess_tokens > 0 else ""))
