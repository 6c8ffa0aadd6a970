import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillkit.cli.eval_output import print_annotations, print_report, print_rewrite
from skillkit.cli.findings import format_path
from skillkit.cli.options import json_option, paths_argument, root_option, yes_option
from skillkit.cli.output import echo_json, print_stderr, require_confirmation, show_progress
from skillkit.errors import InputError
from skillkit.evals.cases import TEST_FILE_SUFFIXES
from skillkit.evals.report import EvalReport
from skillkit.evals.run import evaluate
from skillkit.library import Library
from skillkit.validation.fixes import write_changes
from skillkit.validation.scope import is_inside_skill, resolve_scope

if TYPE_CHECKING:
    from skillkit.evals.improve import Rewrite

_RATIO = click.FloatRange(0, 1)


@click.command()
@paths_argument
@click.option(
    "--queries",
    multiple=True,
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    help="Use the tests in this JSON, JSON Lines or CSV file. Repeatable.",
)
@click.option("--min-recall", type=_RATIO, default=0, help="Exit 1 if a skill's recall is lower.")
@click.option("--min-precision", type=_RATIO, default=0, help="The same for precision.")
@click.option("--compare", metavar="OLD", help="Compare with a git revision or an old SKILL.md.")
@click.option("--description", metavar="TEXT", help="Try this description against the present one.")
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="With --compare or --description, exit 1 if a test that passed now fails.",
)
@click.option(
    "--judge",
    "model",
    metavar="MODEL",
    help="Ask a model, such as claude-haiku-4-5, gpt-6-luna or ollama:qwen3. It is sent the "
    "requests and the library's names and descriptions.  [default: offline]",
)
@click.option(
    "--improve",
    is_flag=True,
    help="Have the judging model rewrite one skill's description, and offer to save it if it "
    "scores better on held-out tests.",
)
@click.option(
    "--runs",
    "run_count",
    type=click.IntRange(1, 99),
    default=3,
    help="A model's runs of each request.  [default: 3]",
)
@click.option(
    "--jobs",
    "job_count",
    type=click.IntRange(1, 64),
    default=4,
    help="Calls at once.  [default: 4]",
)
@click.option("--no-cache", is_flag=True, help="Ask the model again.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "github", "json"]),
    default="text",
    show_default=True,
    help="How to print the results.",
)
@click.option("--all", "show_all", is_flag=True, help="Show every skill and failed request.")
@yes_option
@root_option
@json_option
def command(
    paths: tuple[Path, ...],
    queries: tuple[Path, ...],
    min_recall: float,
    min_precision: float,
    compare: str | None,
    description: str | None,
    fail_on_regression: bool,
    model: str | None,
    improve: bool,
    run_count: int,
    job_count: int,
    no_cache: bool,
    output_format: str,
    show_all: bool,
    yes: bool,
    roots: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Run skills' trigger tests.

    A PATH is a skill's directory or name, a directory of skills or a file of tests. Each request
    competes against the whole library, on names and descriptions. Tests are found in the evals/
    directory of each skill and of its plugin:

    \b
        [{"query": "join these two scans", "should_trigger": true}, ...]
    """
    output_format = "json" if as_json else output_format
    model = None if model == "offline" else model
    is_comparison = compare is not None or description is not None
    if fail_on_regression and not is_comparison:
        raise click.UsageError("--fail-on-regression needs --compare or --description.")
    if improve and not model:
        raise click.UsageError("--improve needs --judge MODEL, the model that rewrites and scores.")
    if improve and (is_comparison or min_recall or min_precision or output_format == "github"):
        raise click.UsageError(
            "--improve cannot be combined with --compare, --description, a minimum or "
            "--format github."
        )
    test_files = [p for p in paths if p.suffix.lower() in TEST_FILE_SUFFIXES and not p.is_dir()]
    queries, judge, rewrite = (*queries, *test_files), None, None
    with show_progress() as progress:
        progress("Reading skills")
        skill_paths = [path for path in paths if path not in test_files]
        scope = resolve_scope(skill_paths or list(filter(is_inside_skill, test_files)), roots)
        library = Library(scope.roots)
        if model:
            from skillkit.evals.model_judge import ModelJudge

            judge = ModelJudge(
                model, run_count, job_count, use_cache=not no_cache, progress=progress
            )
        if judge and improve:
            from skillkit.evals.improve import improve_description

            file = _get_only_file(scope.files)
            report, rewrite = improve_description(library, file, judge, queries=queries)
        else:
            report = evaluate(
                library,
                scope.files,
                judge=judge,
                queries=queries,
                compare=compare,
                description=description,
            )
    if rewrite:
        sys.exit(_offer_rewrite(rewrite, output_format, show_all, yes))
    below_minimum_ids = [
        result.skill.id
        for result in report.results
        if result.is_below_minimum(min_recall, min_precision)
    ]
    regressed_ids = [result.skill.id for result in report.results if result.broken_outcomes]
    if output_format == "json":
        verdicts = {"below_minimum": below_minimum_ids, "regressed": regressed_ids}
        echo_json(report.to_json() | verdicts | ({"rewrite": None} if improve else {}))
    elif output_format == "github":
        print_annotations(report, below_minimum_ids, fail_on_regression)
    else:
        print_report(report, below_minimum_ids, show_all)
    if not _has_all_results(report):
        sys.exit(2)
    if improve:
        print_stderr("No test fails, so there is nothing to improve.")
    sys.exit(1 if below_minimum_ids or (fail_on_regression and regressed_ids) else 0)


def _get_only_file(files: Sequence[Path]) -> Path:
    if len(files) != 1:
        raise InputError(
            f"--improve is for one skill, but {len(files):,} are selected", "Name one."
        )
    return files[0]


def _has_all_results(report: EvalReport) -> bool:
    return report.is_complete and bool(report.results)


def _offer_rewrite(rewrite: Rewrite, output_format: str, show_all: bool, yes: bool) -> int:
    """Print `rewrite`, write it if it is better and the user agrees, and return the exit status."""
    is_json, backup_directory = output_format == "json", None
    if not is_json:
        print_rewrite(rewrite, show_all)
    path = format_path(rewrite.change.path)
    if rewrite.rejection_reason:
        print_stderr(f"The rewrite was not saved, because {rewrite.rejection_reason}.")
    elif yes or not is_json:  # A person cannot agree to JSON that is not printed yet.
        require_confirmation(f"Save this description in {path}?", yes)
        backup_directory = write_changes([rewrite.change])
        print_stderr(f"Saved {path}. The original is in {backup_directory}")
    if is_json:
        details = rewrite.to_json() | {"written": bool(backup_directory)}
        echo_json(rewrite.report.to_json() | {"rewrite": details})
    return 2 if not _has_all_results(rewrite.report) else 1 if rewrite.rejection_reason else 0
