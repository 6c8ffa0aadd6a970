"""`skillkit new`: create a skill from the template."""

import os
import shlex
from pathlib import Path

import click

from skillkit.cli.findings import format_path
from skillkit.cli.output import echo, print_stderr
from skillkit.skill.scaffold import create_skill, find_default_parent


@click.command()
@click.argument("name")
@click.option("--description", metavar="TEXT", help="What the skill does, and when to use it.")
@click.option(
    "--root",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory to put it in.  [default: the project's skills directory]",
)
def command(name: str, description: str | None, root: Path | None) -> None:
    """Start a skill, with its trigger tests.

    NAME is a name such as release-notes, or the path of the directory to create.
    """
    if not root and os.path.dirname(name.rstrip("/")):
        directory = Path(name).expanduser()
    else:
        directory = (root.expanduser() if root else find_default_parent()) / name
    for path in create_skill(directory, description):
        echo(format_path(path))
    argument = shlex.quote(format_path(directory))
    print_stderr(
        "\nReplace the placeholders: about ten real requests and ten near misses in the\n"
        "tests, then the description and the steps. Check them with:\n"
        f"  skillkit validate --strict {argument}\n  skillkit eval {argument}"
    )
