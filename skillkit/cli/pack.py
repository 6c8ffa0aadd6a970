"""`skillkit pack`: build an archive of a skill."""

import sys
from pathlib import Path

import click

from skillkit.cli.manage import print_lines
from skillkit.cli.options import complete_skill, open_skill, root_option
from skillkit.cli.output import echo, format_count, print_stderr
from skillkit.install.packing import find_skill_at, pack_skill


@click.command()
@click.argument("name", shell_complete=complete_skill)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(),
    default="./",
    help="A file or a directory.  [default: NAME.zip]",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE",
    help="Skip this validation rule, such as metadata-invalid. Repeatable.",
)
@root_option
def command(name: str, output: str, ignore: tuple[str, ...], roots: tuple[Path, ...]) -> None:
    """Build an archive of a valid skill, to upload to an assistant or to share.

    NAME is a skill's name or its directory. The same files always give the same bytes.
    """
    skill = find_skill_at(Path(name)) or open_skill(name, roots)[1]
    result = pack_skill(skill, output, ignore)
    findings = (*result.errors, *result.warnings)
    print_lines(
        [line for finding in findings for line in (str(finding), f"  help: {finding.help}")]
    )
    print_lines([f"note: {note}" for note in result.notes])
    if result.errors:
        count = format_count(len(result.errors), "finding")
        print_stderr(f"{skill.id} was not packed, because of {count}.")
        print_stderr(f"hint: To accept one, pass --ignore {result.errors[0].code}.")
        sys.exit(1)
    count = format_count(len(result.file_names), "file")
    echo(f"Wrote {result.path}: {count}, {result.path.stat().st_size:,} bytes.")
