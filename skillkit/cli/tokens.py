"""`skillkit tokens`: count files or standard input."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from skillkit.cli.options import json_option, read_input, window_option
from skillkit.cli.output import (
    echo,
    echo_json,
    escape_controls,
    escape_log_line,
    print_error,
    show_progress,
)
from skillkit.cli.tables import print_table
from skillkit.errors import InputError
from skillkit.filesystem import MIB
from skillkit.providers.totals import TokenTotals
from skillkit.tokens.models import DEFAULT_MODEL, find_model

MAX_INPUT_BYTES = 64 * MIB
COMPARED_MODELS = (
    DEFAULT_MODEL,
    "gpt-4",
    "claude-sonnet-5-6",
    "claude-sonnet-4-6",
    "gemini-3.5-flash",
)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--model",
    "model_names",
    multiple=True,
    metavar="NAME",
    help=f"Count tokens as this model does. Repeat it to compare.  [default: {DEFAULT_MODEL}]",
)
@click.option("--compare", is_flag=True, help="Add one model for each common tokenizer.")
@click.option("--pieces", is_flag=True, help="Show the text split into its tokens.")
@click.option("--exact", is_flag=True, help="Send the text to the provider for an exact count.")
@window_option
@json_option
def command(
    files: tuple[str, ...],
    model_names: tuple[str, ...],
    compare: bool,
    pieces: bool,
    exact: bool,
    window: int | None,
    as_json: bool,
) -> None:
    """Count the tokens in FILES, or in standard input."""
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file, or pipe text in.")
    unique_names = dict.fromkeys([*model_names, *(COMPARED_MODELS if compare else ())]) or [None]
    model_totals = [
        TokenTotals(find_model(name, lenient=bool(window)), exact, pieces) for name in unique_names
    ]
    failures: list[InputError] = []
    with show_progress() as report_progress:
        for path, text in _read_inputs(files or ("-",), failures):
            report_progress(f"Counting {path}")
            for totals in model_totals:
                totals.add_file(path, text)
    results = [totals.to_json(window) for totals in model_totals]
    if as_json:
        echo_json({**results[0], "models": results})
    elif model_totals[0].files:
        _print_pieces(results)
        if len(results) == 1:
            _print_files(results[0])
        else:
            _print_comparison(results)
    for failure in failures:
        print_error(failure)
    if failures:
        sys.exit(2)


def _read_inputs(paths: Sequence[str], failures: list[InputError]) -> Iterator[tuple[str, str]]:
    for path in paths:
        try:
            yield path, read_input(path, MAX_INPUT_BYTES)
        except InputError as error:
            failures.append(error)


def _format_cells(counts: dict[str, Any]) -> list[object]:
    return [counts["tokens"], counts["characters"], f"{counts['characters_per_token']:.2f}"]


def _print_files(result: dict[str, Any]) -> None:
    rows = [[escape_log_line(file["path"]), *_format_cells(file)] for file in result["files"]]
    if len(rows) > 1:
        rows.append(["total", *_format_cells(result)])
    print_table(["File", ">tokens", ">characters", ">per token"], rows, fold=False)
    echo(f"{result['model']}: {result['label']}.")
    if not result["exact"]:
        echo(f"The upper bound is {result['at_most']:,}. Use --exact to ask the provider.")
    if window := result["window"]:
        echo(f"{result['tokens'] / window:.1%} of a window of {window:,}.")


def _print_comparison(results: list[dict[str, Any]]) -> None:
    baseline_tokens = results[0]["tokens"] or 1
    print_table(
        ["Model", ">tokens", ">characters", ">per token", ">ratio", ""],
        (
            [
                result["model"],
                *_format_cells(result),
                f"{result['tokens'] / baseline_tokens:.2f}",
                _format_accuracy(result["exact"]),
            ]
            for result in results
        ),
    )


def _format_accuracy(exact: bool) -> str:
    return "exact" if exact else "estimate"


def _print_pieces(results: list[dict[str, Any]]) -> None:
    separator = click.style("|", fg="cyan")
    for result in results:
        for file in (file for file in result["files"] if "pieces" in file):
            echo(f"{escape_log_line(file['path'])} in {result['tokenizer']}:")
            escaped_pieces = (
                escape_controls(piece).replace("\n", "\\n") for piece in file["pieces"]
            )
            lines = (piece + separator + "\n" * piece.endswith("\\n") for piece in escaped_pieces)
            click.echo("".join(lines).removesuffix("\n") + "\n")
