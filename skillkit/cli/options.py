"""The options and arguments that have the same meaning in every command."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from skillkit.cli.output import print_stderr
from skillkit.errors import InputError, NotFoundError, SkillkitError
from skillkit.filesystem import decode_text, make_absolute, read_text

if TYPE_CHECKING:
    from skillkit.library import Library
    from skillkit.skill.model import Skill


def complete_skill(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the skill ids that start with `prefix`, for shell completion."""
    from skillkit.library import Library

    try:
        skills = Library(context.params.get("roots") or None).all_skills
    except SkillkitError:
        return []
    return [skill.id for skill in skills if skill.id.startswith(prefix)]


def complete_host(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the host names that start with `prefix`, for shell completion."""
    from skillkit.hosts import HOSTS

    return [name for name in HOSTS if name.startswith(prefix)]


def _complete_path_or_skill(
    context: click.Context, parameter: click.Parameter, prefix: str
) -> list[CompletionItem]:
    # A shell offers either its own file names or these values, so paths take precedence.
    if glob.glob(glob.escape(os.path.expanduser(prefix)) + "*"):
        return [CompletionItem(prefix, type="file")]
    return [CompletionItem(id) for id in complete_skill(context, parameter, prefix)]


class TokenCountType(click.ParamType[int]):
    """An integer of at least `minimum`, which may be pasted from a report with its commas."""

    name = "tokens"

    def __init__(self, minimum: int = 0) -> None:
        self.minimum = minimum

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        # "128k" is refused, because it is 128,000 to providers and 131,072 to local servers.
        match = re.fullmatch(r"\d{1,12}|\d{1,3}([,_]\d{3}){1,3}", str(value))
        token_count = int(re.sub("[,_]", "", match[0])) if match else -1
        if token_count < self.minimum:
            self.fail(
                f"{value!r:.40}: give a whole number of {self.minimum} or more, such as 32000."
            )
        return token_count


root_option = click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    type=click.Path(path_type=Path, readable=False),
    help="Look for skills here instead of the default roots. Repeatable; or set SKILLKIT_PATH.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option(
    "--model", metavar="NAME", help="Count tokens as this model does.  [default: gpt-5.6-sol]"
)
window_option = click.option(
    "--window", type=TokenCountType(1), help="The context window.  [default: the model's]"
)
host_option = click.option(
    "--host",
    metavar="NAME",
    shell_complete=complete_host,
    help="The assistant whose limits apply, such as claude-code or codex.",
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
workspace_option = click.option(
    "--workspace",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The project directory, where scripts start.  [default: the working directory]",
)
paths_argument = click.argument(
    "paths",
    nargs=-1,
    metavar="[PATH]...",
    type=click.Path(readable=False, path_type=Path),
    shell_complete=_complete_path_or_skill,
)


def open_library(
    roots: Sequence[Path],
    workspace: Path | None = None,
    host: str | None = None,
    *,
    quiet: bool = False,
) -> Library:
    """Return the library for a command's `--root`, `--workspace` and `--host` options.

    Unless `quiet`, a note says when it has the bundled skills. Raises `NotFoundError` if a root
    does not exist, and otherwise as `Library` does.
    """
    from skillkit.library import Library

    for root in roots:
        if not os.path.exists(make_absolute(root)):
            raise NotFoundError(f"there is no directory {root}", "Check the path given to --root.")
    library = Library(roots or None, workspace=workspace, host=host)
    if library.uses_bundled and not quiet:
        print_stderr("No skills were found, so these are the bundled ones. See --root.")
    return library


def find_argument_path(library: Library, argument: str) -> Path | None:
    """Return the directory that `argument` names, or None if it is a skill's name or no path.

    A skill file stands for its directory.
    """
    from skillkit.skill.discovery import is_skill_file

    path = make_absolute(argument)
    directory = path.parent if is_skill_file(path.name) and os.path.isfile(path) else path
    if not argument or not os.path.isdir(directory):
        return None
    return None if any(argument in (s.id, s.name) for s in library.all_skills) else directory


def expand_paths(library: Library, arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with each path replaced by the ids of the library's skills below it."""
    expanded_arguments = []
    for argument in arguments:
        directory = find_argument_path(library, argument)
        ids = [s.id for s in library.all_skills if directory and s.path.is_relative_to(directory)]
        expanded_arguments += ids or [argument]
    return expanded_arguments


def open_skill(
    argument: str, roots: Sequence[Path], workspace: Path | None = None
) -> tuple[Library, Skill]:
    """Return the skill with the name or path `argument`, and a library that contains it.

    Raises `NotFoundError` if there is none, and otherwise as `open_library` does.
    """
    library = open_library(roots, workspace, quiet=os.path.exists(argument))
    if directory := find_argument_path(library, argument):
        if all(skill.folder != directory for skill in library.all_skills):
            library = open_library([directory], workspace)
        if ids := [skill.id for skill in library.all_skills if skill.folder == directory]:
            return library, library.get(ids[0])
        for problem in library.problems:
            if directory in (problem.path, problem.path.parent):
                raise NotFoundError(f"{argument} did not load: {problem.message}", problem.help)
        if library.all_skills:
            hint = f"Name one of the skills in it, such as {library.all_skills[0].folder}"
            raise NotFoundError(f"{argument} is a directory of skills, not one skill", hint)
        library = open_library(roots, workspace, quiet=True)
    return library, library.get(argument)


def get_input_name(path: str) -> str:
    """Return the name of the input `path` for messages, where `-` is standard input."""
    return "standard input" if path == "-" else path


def read_input(path: str, max_bytes: int) -> str:
    """Return the text of the file `path`, or of standard input for `-`.

    Raises `InputError` if it is unreadable, not UTF-8, or larger than `max_bytes`.
    """
    # Any other pipe is refused: reading one that a wildcard happened to match would never end.
    if path not in ("-", "/dev/stdin") and not path.startswith(("/dev/fd/", "/proc/self/fd/")):
        return read_text(path, max_bytes)
    name = get_input_name(path)
    try:
        with click.open_file(path, "rb") as stream:
            data = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}", "Name a file.") from error
    if len(data) > max_bytes:
        raise InputError(f"{name} has more than {max_bytes:,} bytes", "Give less at a time.")
    return decode_text(data, name)
