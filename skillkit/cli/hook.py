"""`skillkit hook`: answer an assistant's prompt hook."""

import sys
from pathlib import Path

import click

from skillkit.cli.options import complete_host, root_option
from skillkit.cli.output import print_stderr


class HookCommand(click.Command):
    """A command whose usage errors exit with status 1, because 2 makes a host block the prompt."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.ClickException(error.format_message()) from error


@click.command(cls=HookCommand)
@click.argument("host_name", metavar="HOST", shell_complete=complete_host)
@root_option
@click.option(
    "--workspace",
    metavar="DIR",
    type=click.Path(path_type=Path, readable=False),
    help="The project directory.  [default: the one that the assistant names]",
)
def command(host_name: str, roots: tuple[Path, ...], workspace: Path | None) -> None:
    """Name the skills that fit a prompt. `skillkit connect` makes an assistant run this.

    Reads the assistant's JSON from stdin and prints JSON, or nothing. A failure is reported on
    stderr with exit status 0, so that the prompt proceeds.
    """
    try:
        from skillkit.connect.hook import MAX_INPUT_BYTES, answer_hook
        from skillkit.hosts import find_host

        host = find_host(host_name)
        payload = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
        if answer := answer_hook(host, payload, roots, workspace):
            click.echo(answer)
    except Exception as error:  # Not even a defect in skillkit may fail the user's prompt.
        print_stderr(f"skillkit: no skill was suggested: {error}")
