"""`skillkit disable`: disable skills."""

from pathlib import Path

import click

from skillkit.cli.manage import format_names, get_display_path, user_option
from skillkit.cli.options import complete_skill, expand_paths, open_library, root_option
from skillkit.cli.output import echo
from skillkit.install.enablement import set_skills_enabled


@click.command()
@click.argument(
    "patterns", nargs=-1, required=True, metavar="PATTERN...", shell_complete=complete_skill
)
@user_option
@root_option
def command(patterns: tuple[str, ...], user: bool, roots: tuple[Path, ...]) -> None:
    """Disable skills. Their files stay, so an assistant still finds those in its own directories.

    A PATTERN is a name or a path, or has wildcards such as 'pdf*'.
    """
    library = open_library(roots)
    result = set_skills_enabled(library, expand_paths(library, patterns), enabled=False, user=user)
    echo(f"Disabled {format_names(result.updated_ids)} in {get_display_path(result.path)}.")
