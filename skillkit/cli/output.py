"""Print text safely: a skill is untrusted, so its text must not control the terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from skillkit.errors import SkillkitError

if TYPE_CHECKING:
    from rich.console import Console

PIPE_WIDTH = 10_000  # The line width when stdout is not a terminal, so that no line wraps.

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: object) -> str:
    """Return `text` with each control character, except newline and tab, as an escape."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def escape_log_line(text: str) -> str:
    """Return `text` as one line, without controls, that no CI runner reads as a command."""
    if text.isprintable() and "::" not in text and "##[" not in text:
        return text
    line = escape_controls(text.replace("\n", "\\n"))
    return re.sub(r"\A(\s*+:):", r"\1\\x3a", line).replace("##[", "##\\[")


def echo(text: object = "", *, err: bool = False, color: str | None = None) -> None:
    """Print `text` with its control characters escaped, in `color`, to stderr if `err`."""
    click.secho(escape_controls(text), err=err, fg=color)


def echo_json(value: object) -> None:
    """Print `value` as indented JSON."""
    click.echo(json.dumps(value, indent=2, default=str))


def print_stderr(text: object) -> None:
    """Print `text` for the user, and not for a program that reads stdout."""
    echo(text, err=True)


def print_error(error: SkillkitError | OSError) -> None:
    """Print `error` and its hint, naming options instead of Python parameters."""
    print_stderr(f"error: {replace_parameter_names(str(error))}")


def replace_parameter_names(message: str) -> str:
    """Replace each Python parameter in `message`, such as `window=`, with the command's option."""
    context = click.get_current_context(silent=True)
    if not context:
        return message
    command = context.command
    if isinstance(command, click.Group):
        command = command.get_command(context, context.invoked_subcommand or "") or command
    for option in command.params:
        if isinstance(option, click.Option):
            flag = max(option.opts, key=len)
            for name in (option.name, flag.lstrip("-").replace("-", "_")):
                message = message.replace(f"`{name}=`", flag)
    return message


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by the singular or plural of `noun`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def create_console(*, err: bool = False) -> Console:
    """Return a console for tables and bars. Pass untrusted text through `escape_controls` first."""
    from rich.console import Console

    return Console(stderr=err, markup=False, emoji=False, highlight=False)


@contextmanager
def show_progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that updates a temporary status line, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    from rich.text import Text

    with create_console(err=True).status("", spinner="line") as status:
        yield lambda message: status.update(Text(escape_controls(message)))


def require_confirmation(question: str, yes: bool) -> None:
    """Ask `question` unless `yes` is set. Raises `SkillkitError` if the user declines."""
    if yes:
        return
    try:
        is_confirmed = click.confirm(escape_controls(question), err=True)
    except click.Abort:
        print_stderr("")
        is_confirmed = False
    if not is_confirmed:
        raise SkillkitError("not confirmed, so nothing was changed", "Pass --yes to go ahead.")
