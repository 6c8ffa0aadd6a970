"""The `skillkit` command. Each subcommand is a module here, imported only when it runs."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click

from skillkit import __version__
from skillkit.errors import SkillkitError, format_suggestions

SECTIONS = {
    "Use": {
        "list": "List the skills found, and the files that did not load.",
        "show": "Print a skill's instructions, or one of its files.",
        "search": "Find the skills that fit a task.",
        "run": "Run one of a skill's scripts, confined.",
        "allow": "Grant, list or revoke what a skill's scripts may do.",
    },
    "Serve": {
        "serve": "Start the MCP server.",
        "connect": "Register the server and its prompt hook with an assistant.",
        "hook": "Answer an assistant's prompt hook; `connect` sets this up.",
    },
    "Write": {
        "new": "Start a skill, with its trigger tests.",
        "validate": "Check that skills will load, be seen and be chosen.",
        "eval": "Run skills' trigger tests.",
        "usage": "Show which skills your assistants load, never load, or miss.",
        "pack": "Build an archive of a skill.",
    },
    "Budget": {
        "budget": "Show what the skills cost in tokens.",
        "tokens": "Count the tokens in files.",
        "plan": "Work out a prompt layout's tokens, cost and memory.",
        "fit": "Trim a request to fit its context window.",
    },
    "Manage": {
        "install": "Install skills, or restore those in the lock file.",
        "update": "Bring installed skills up to date.",
        "remove": "Uninstall skills.",
        "enable": "Switch skills on, or pin them.",
        "disable": "Switch skills off.",
    },
}
SUMMARIES = {name: text for section in SECTIONS.values() for name, text in section.items()}


class LazyCommandGroup(click.Group):
    """Imports a command on demand, and prints expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = import_module(f"skillkit.cli.{cmd_name}").command
        command.short_help = SUMMARIES[cmd_name]
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in SUMMARIES and not ctx.resilient_parsing:
            ctx.fail(
                f"No such command {args[0]!r}. {format_suggestions(args[0], SUMMARIES)}".strip()
            )
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:8}", text) for name, text in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits quietly when the reader, such as `head`, closes the pipe.
        except (SkillkitError, OSError) as error:
            from skillkit.cli.output import print_error

            print_error(error)
            ctx.exit(2)


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="skillkit")
def main() -> None:
    """Serve, validate and budget Agent Skills.

    Exit status: 0 for success, 1 for findings, 2 for an error.
    """
    # A large library is many long-lived objects, which frequent collections would only traverse.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # The interpreter would traverse them once more as it exits.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # A terminal that lacks a character should show an escape, not a traceback.
            stream.reconfigure(errors="backslashreplace")
