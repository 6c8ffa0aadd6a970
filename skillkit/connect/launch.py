"""The command with which a host starts skillkit, and its form as a server entry."""

import filecmp
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import files as list_distribution_files
from pathlib import Path

from skillkit.connect.config_file import ConfigDocument, Table
from skillkit.errors import InputError
from skillkit.filesystem import make_absolute
from skillkit.hosts import DIRECTORY_VARIABLES, SERVER_NAME, Host, Registration
from skillkit.skill.discovery import get_environment_roots

PORTABLE_PROGRAM = ("skillkit",)
# Without -P, a project's own `click.py` or `skillkit/` would be imported instead of ours.
LOCAL_PROGRAM = (sys.executable, "-P", "-m", "skillkit")

_PATH_VARIABLES = (
    "SKILLKIT_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
    *DIRECTORY_VARIABLES,
)
# These select the skills and the user's state. None is a secret or causes code to run.
VARIABLES = ("SKILLKIT_PATH", "SKILLKIT_SANDBOX", *_PATH_VARIABLES)
# The options of `serve` that each run of `connect` sets anew.
_MANAGED_OPTIONS = ("--host", "--root", "--workspace")
_RENAME_HINT = "Rename that directory, or use a symlink to it that has a simpler name."


@dataclass(frozen=True)
class LaunchCommand:
    """What the server and the hook of `host` have in common, so that both see the same skills."""

    host: Host
    program: tuple[str, ...]
    roots: tuple[str, ...] = ()
    workspace: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    server_options: tuple[str, ...] = ()  # The options of `serve` that the user added.

    @property
    def is_portable(self) -> bool:
        """Whether the command works in any clone of the project, on any machine."""
        return self.program == PORTABLE_PROGRAM

    @property
    def server_command(self) -> tuple[str, ...]:
        options = (*self._list_scope_options(), *self.server_options)
        return (*self.program, "serve", "--host", self.host.name, *options)

    @property
    def hook_command(self) -> tuple[str, ...]:
        return (*self.program, "hook", self.host.name, *self._list_scope_options())

    def build_entry(self) -> Table:
        """Return the server entry in the host's format. Raises `InputError` for invalid text."""
        registration = self.host.registration
        command = list(map(decode_argument, self.server_command))
        entry: Table = {registration.command_key: command}
        if registration.arguments_key:
            entry = {registration.command_key: command[0], registration.arguments_key: command[1:]}
        if self.environment:
            entry[registration.environment_key] = {
                name: decode_argument(value) for name, value in self.environment.items()
            }
        if registration.forwarded_variables_key:
            entry[registration.forwarded_variables_key] = list(VARIABLES)
        return entry | registration.settings

    def _list_scope_options(self) -> list[str]:
        options = [argument for root in self.roots for argument in ("--root", root)]
        return [*options, "--workspace", self.workspace] if self.workspace else options


@dataclass(frozen=True)
class MergedEntry:
    entry: Table  # It may contain the user's secrets, so it is never printed.
    launch: LaunchCommand
    notes: tuple[str, ...] = ()


def build_local_launch(host: Host, roots: Sequence[Path], workspace: Path | None) -> LaunchCommand:
    """Return a command for this installation that needs no PATH, variable or working directory.

    Raises `InputError` if `host` would substitute part of a path.
    """
    variables = {name: value for name in VARIABLES if (value := os.environ.get(name))}
    environment = {
        name: str(make_absolute(value)) if name in _PATH_VARIABLES else value
        for name, value in variables.items()
        if name != "SKILLKIT_PATH"
    }
    if not roots and (environment_roots := get_environment_roots()):
        paths = (str(make_absolute(root)) for root in environment_roots)
        environment["SKILLKIT_PATH"] = os.pathsep.join(paths)
    launch = LaunchCommand(
        host,
        LOCAL_PROGRAM,
        tuple(dict.fromkeys(str(make_absolute(root)) for root in roots)),
        str(make_absolute(workspace)) if workspace else None,
        environment,
    )
    _check_no_placeholder(host, *launch.server_command, *environment.values())
    return launch


def build_portable_launch(host: Host, roots: Sequence[Path], project: Path) -> LaunchCommand | None:
    """Return a command without any path of this machine, or None if a root is outside `project`.

    Raises `InputError` if `host` would substitute part of a path.
    """
    paths = dict.fromkeys(map(make_absolute, roots))
    if not all(path.is_relative_to(project) for path in paths):
        return None
    relative_roots = tuple(path.relative_to(project).as_posix() for path in paths)
    _check_no_placeholder(host, *relative_roots)
    workspace = host.registration.workspace_placeholder
    return LaunchCommand(host, PORTABLE_PROGRAM, relative_roots, workspace)


def is_installed_on_path() -> bool:
    """Return whether `skillkit` on PATH is this installation, with no environment activated."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    activated = {Path(prefix, name).resolve() for prefix in prefixes for name in ("bin", "Scripts")}
    # With a directory in its argument, `which` does not search the working directory on Windows.
    programs = (
        shutil.which(os.path.join(directory, "skillkit"))
        for directory in os.get_exec_path()
        if os.path.isabs(directory) and Path(directory).resolve() not in activated
    )
    program = next(filter(None, programs), None)
    installed_files = list_distribution_files("skillkit-mcp") or []
    scripts = (file for file in installed_files if file.name in ("skillkit", "skillkit.exe"))
    # Tool installers link or copy the script, whose content names the installation's interpreter.
    return program is not None and any(
        filecmp.cmp(program, str(script.locate()), shallow=False) for script in scripts
    )


def get_entry(document: ConfigDocument, registration: Registration) -> Table:
    """Return skillkit's entry in `document`, or {}. Raises `InputError` if it is malformed."""
    return document.get_table(registration.table_key, SERVER_NAME)


def parse_entry(host: Host, document: ConfigDocument) -> LaunchCommand | None:
    """Return the command of skillkit's entry in `document`, or None if there is no entry.

    Its environment has only `VARIABLES`. Raises `InputError` if the entry is another server's.
    """
    registration = host.registration
    if not (entry := get_entry(document, registration)):
        return None
    command = entry.get(registration.arguments_key or registration.command_key)
    if not isinstance(command, list) or "serve" not in command or "--http" in command:
        raise InputError(
            f"{document.path} has a server called `{SERVER_NAME}` that is not a local "
            "`skillkit serve`",
            "Rename or delete that entry.",
        )
    if registration.arguments_key:
        command = [entry.get(registration.command_key), *command]
    serve_index = command.index("serve")
    managed: dict[str, list[str]] = {option: [] for option in _MANAGED_OPTIONS}
    server_options = []
    arguments = map(str, command[serve_index + 1 :])
    for argument in arguments:
        option, separator, value = argument.partition("=")
        if option in managed:
            managed[option].append(value if separator else next(arguments, ""))
        else:
            server_options.append(argument)
    variables = document.get_table(
        registration.table_key, SERVER_NAME, registration.environment_key
    )
    return LaunchCommand(
        host,
        tuple(map(str, command[:serve_index])),
        tuple(managed["--root"]),
        next(reversed(managed["--workspace"]), None),
        {name: str(variables[name]) for name in VARIABLES if name in variables},
        tuple(server_options),
    )


def merge_entry(launch: LaunchCommand, document: ConfigDocument) -> MergedEntry:
    """Return the entry for `launch`, with whatever the user added to the one in `document`.

    Raises `InputError` as `parse_entry` does.
    """
    registration = launch.host.registration
    environment_key = registration.environment_key
    old_entry, old_launch = get_entry(document, registration), parse_entry(launch.host, document)
    is_new = registration.notice and registration.settings.keys() - old_entry.keys()
    notes = [registration.notice] if is_new else []
    if not old_launch:
        return MergedEntry(launch.build_entry(), launch, tuple(notes))

    becomes_portable = launch.is_portable and not old_launch.is_portable
    removed_variables = old_launch.environment if becomes_portable else {}
    environment = _omit_keys(old_launch.environment, removed_variables) | launch.environment
    merged = replace(launch, environment=environment, server_options=old_launch.server_options)
    new_entry = merged.build_entry()
    user_keys = {*registration.settings, registration.forwarded_variables_key}
    entry = old_entry | new_entry | {key: old_entry[key] for key in old_entry.keys() & user_keys}
    retained_variables = _omit_keys(old_entry.get(environment_key) or {}, removed_variables)
    if retained_variables or launch.environment:
        entry[environment_key] = retained_variables | launch.build_entry().get(environment_key, {})
    elif removed_variables:
        del entry[environment_key]
    # Version 0.1.0 set `required`, with which Codex cannot start unless skillkit is installed.
    if registration.top_level_line and registration.forwarded_variables_key not in old_entry:
        entry.pop("required", None)

    retained = [key for key in entry if key != environment_key and entry[key] != new_entry.get(key)]
    retained += [name for name in retained_variables if name not in launch.environment]
    retained += [text.partition("=")[0] for text in merged.server_options if text.startswith("--")]
    if retained:
        notes.append(f"Kept from the existing entry: {', '.join(map(str, retained))}.")
    removed = [
        f"--root {shlex.quote(root)}" for root in old_launch.roots if root not in launch.roots
    ]
    if old_launch.workspace not in (None, launch.workspace):
        removed.append(f"--workspace {shlex.quote(str(old_launch.workspace))}")
    if removed := [*removed, *removed_variables]:
        notes.append(f"No longer passed: {' '.join(removed)}")
    if old_entry.get("enabled") is False or old_entry.get("disabled") is True:
        notes.append("The entry is disabled, so the assistant will not start the server.")
    return MergedEntry(entry, merged, tuple(notes))


def decode_argument(argument: str) -> str:
    """Return `argument` as valid text, which in the C locale a path is not. Raises `InputError`."""
    try:
        return argument.encode(errors="surrogateescape").decode()
    except UnicodeError:
        message = f"a config file cannot contain {argument!r}, which is not UTF-8"
        raise InputError(message, _RENAME_HINT) from None


def _omit_keys(table: Table, omitted: Table) -> Table:
    return {key: value for key, value in table.items() if key not in omitted}


def _check_no_placeholder(host: Host, *arguments: str) -> None:
    pattern = host.registration.placeholder_pattern
    for argument in arguments:
        if pattern and (match := re.search(pattern, argument)):
            message = f"{host.title} would take `{match[0]}` in {argument} for a variable"
            raise InputError(message, _RENAME_HINT)
