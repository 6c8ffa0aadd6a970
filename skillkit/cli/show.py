"""`skillkit show`: a skill's instructions, or one of its files."""

from pathlib import Path

import click

from skillkit.cli.options import complete_skill, open_skill, root_option
from skillkit.cli.output import echo


@click.command()
@click.argument("name", shell_complete=complete_skill)
@click.argument("file", required=False)
@click.option("--arguments", metavar="TEXT", help="Fill the body's $ARGUMENTS with this.")
@root_option
def command(name: str, file: str | None, arguments: str | None, roots: tuple[Path, ...]) -> None:
    """Print a skill's instructions as a model gets them, or one of its files.

    NAME is a skill's name or path. FILE is a path in the skill's directory; '.' lists the files.
    """
    library, skill = open_skill(name, roots)
    text = library.load(skill.id, arguments) if file is None else library.read(skill.id, file)
    echo(text.removesuffix("\n"))
