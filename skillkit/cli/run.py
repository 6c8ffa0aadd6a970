"""`skillkit run`: run a skill's script, or the user's code, in the sandbox."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import click

from skillkit.cli.options import (
    complete_skill,
    json_option,
    open_skill,
    read_input,
    root_option,
    workspace_option,
)
from skillkit.cli.output import echo_json, print_stderr, show_progress
from skillkit.hosts import DEFAULT_PAGE_BYTES
from skillkit.scripts.runner import DEFAULT_TIMEOUT_SECONDS, run_script
from skillkit.scripts.script import MAX_CODE_BYTES
from skillkit.scripts.stored_output import get_stored_output_path


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            option = error.option_name
            raise click.UsageError(
                f"No such option {option!r}. If it is the script's, write: SCRIPT -- {option}", ctx
            ) from None


@click.command(cls=_RunCommand)
@click.argument("name", shell_complete=complete_skill)
@click.argument("script", required=False)
@click.argument("args", nargs=-1, metavar="[-- ARGS]...")
@click.option(
    "--code",
    metavar="TEXT",
    help="Run this code instead of a script, with the skill's packages but none of its other "
    "grants. '-' reads the code from stdin.",
)
@click.option(
    "--language",
    type=click.Choice(["python", "node", "bash"]),
    default="python",
    show_default=True,
    help="The language of --code.",
)
@click.option(
    "--with",
    "packages",
    multiple=True,
    metavar="PACKAGE",
    help="An extra package for this run, such as 'pypdf>=5' or npm:docx. Repeatable.",
)
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="Stop the script, and all that it started, after this long.",
)
@click.option("--full", is_flag=True, help="Print all the stored output, not one page.")
@workspace_option
@root_option
@json_option
def command(
    name: str,
    script: str | None,
    args: tuple[str, ...],
    code: str | None,
    language: str,
    packages: tuple[str, ...],
    timeout: float,
    full: bool,
    workspace: Path | None,
    roots: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Run one of a skill's scripts, or your own code with its packages, confined.

    The script starts in the workspace, reads it and its own skill, and writes only under
    outputs/. It has no network and a clean environment; `skillkit allow` widens that.
    Piped input goes to the script. The exit status is the script's, or 124 after a timeout.
    """
    library, skill = open_skill(name, roots, workspace)
    if code is not None and script is not None:  # Every positional argument is then the code's.
        args = (script, *args)
        script = None
    has_piped_input = code != "-" and sys.stdin and not sys.stdin.isatty()
    if code == "-":
        code = read_input("-", MAX_CODE_BYTES)
    with show_progress() as report_progress, _cancel_on_termination() as cancel:
        result = run_script(
            skill,
            script,
            args,
            code=code,
            language=language,
            stdin=_read_piped_input() if has_piped_input else None,
            packages=packages,
            timeout=timeout,
            workspace=library.workspace,
            settings=library.settings,
            page_bytes=sys.maxsize if full else DEFAULT_PAGE_BYTES,
            progress=report_progress,
            cancel=cancel,
        )
    if as_json:
        echo_json(result.to_json())
    else:
        click.echo(result.stdout, nl=False)
        click.echo(result.stderr, nl=False, err=True)
        for stream, handle in result.kept.items():
            print_stderr(
                f"More of {stream} is in {get_stored_output_path(skill, handle)}; --full prints it."
            )
        for line in result.list_footer_lines():
            print_stderr(line)
    sys.exit(result.exit_code)


@contextmanager
def _cancel_on_termination() -> Iterator[Event]:
    """Yield an event that SIGTERM sets, so that the script gets its grace period."""
    cancel = Event()
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: cancel.set())
    try:
        yield cancel
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _read_piped_input() -> Iterator[bytes]:
    # Unbuffered, because a thread left waiting on a buffered stream aborts the interpreter's exit.
    stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return iter(lambda: stream.read(1 << 16) or b"", b"")
