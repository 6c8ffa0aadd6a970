"""`skillkit remove`: uninstall skills."""

import click

from skillkit.cli.manage import (
    TerminalListener,
    except_option,
    force_option,
    format_names,
    print_effects,
    user_option,
)
from skillkit.cli.options import complete_skill
from skillkit.cli.output import echo


@click.command()
@click.argument("skills", nargs=-1, required=True, metavar="NAME...", shell_complete=complete_skill)
@except_option
@user_option
@force_option
# The command never asks, but a script that passes --yes to every command should not fail here.
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def command(skills: tuple[str, ...], exclude: tuple[str, ...], user: bool, force: bool) -> None:
    """Uninstall skills, with their links and grants.

    A NAME is that of a skill or a plugin, and may have wildcards, such as 'pdf*'.
    """
    with TerminalListener(user).open_installer() as installer:
        report = installer.remove(skills, exclude=exclude, force=force)
    print_effects(report.effects)
    echo(f"Removed {format_names(report.removed)}.")
