"""`skillkit enable`: enable or pin skills."""

from pathlib import Path

import click

from skillkit.cli.manage import format_names, get_display_path, user_option
from skillkit.cli.options import complete_skill, expand_paths, open_library, root_option
from skillkit.cli.output import echo, print_stderr
from skillkit.install.enablement import set_skills_enabled


@click.command()
@click.argument(
    "patterns", nargs=-1, required=True, metavar="PATTERN...", shell_complete=complete_skill
)
@click.option(
    "--pin/--unpin",
    default=None,
    help="Keep the whole description in the catalog, or stop doing so.",
)
@user_option
@root_option
def command(
    patterns: tuple[str, ...], pin: bool | None, user: bool, roots: tuple[Path, ...]
) -> None:
    """Enable skills, or pin them.

    A PATTERN is a name or a path, or has wildcards such as 'pdf*'. A skill is enabled only if
    neither your settings nor the project's disable it.
    """
    library = open_library(roots)
    result = set_skills_enabled(
        library, expand_paths(library, patterns), enabled=True, user=user, pinned=pin
    )
    if result.updated_ids or not (result.disabled_ids or result.pinned_ids):
        verb = {True: "Pinned", False: "Unpinned", None: "Enabled"}[pin]
        echo(f"{verb} {format_names(result.updated_ids)} in {get_display_path(result.path)}.")
    for verb, ids in (("disables", result.disabled_ids), ("pins", result.pinned_ids)):
        if ids:
            print_stderr(
                f"{get_display_path(result.other_path)} still {verb} {format_names(ids)}. "
                f"Run the command again {'without' if user else 'with'} --user."
            )
