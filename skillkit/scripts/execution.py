"""Executing a prepared command under the sandbox policy, and collecting what it did."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from skillkit.config import Settings
from skillkit.errors import SkillkitError
from skillkit.sandbox.capture import mask_secrets
from skillkit.sandbox.git_overlay import add_git_overlay, write_git_attributes
from skillkit.sandbox.limits import ResourceLimits
from skillkit.sandbox.policy import Policy, build_policy, is_within
from skillkit.sandbox.process import (
    Backend,
    FileGuard,
    NoSandboxError,
    ProcessResult,
    ProcessSpec,
    run_process,
)
from skillkit.scripts.grants import Grants
from skillkit.scripts.output_backups import BACKUP_RETENTION_DAYS, OutputGuard
from skillkit.scripts.output_directory import OutputListing, open_output_directory, scan_outputs
from skillkit.scripts.result import RunResult, remove_source_lines
from skillkit.text import join_first_items, truncate_text

_MAX_LISTED_PATHS = 3
_SYSTEM_PATH = ["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin"]
_LIMIT_DESCRIPTIONS = {
    "max_memory_mb": "memory limit of {:,} MB",
    "max_processes": "limit of {:,} processes",
    "max_disk_mb": "disk limit of {:,} MB",
}


@dataclass(frozen=True)
class Launch:
    """A command that is ready to run, and what it needs from the sandbox."""

    name: str  # For messages, such as `scripts/report.py`.
    command: Sequence[str]
    workspace: Path  # From `resolve_workspace`.
    temp_directory: Path  # From `create_temp_directory`.
    grants: Grants
    format_unconfined_command: Callable[[], str] | None  # The remedy if no sandbox works.
    skill_directories: Sequence[Path]  # Readable except for secret files; their code is not quoted.
    runtime_paths: Sequence[Path] = ()  # Interpreters and packages, which are wholly readable.
    path_prefix: Sequence[str] = ()  # Directories that precede the user's on PATH.
    path_suffix: Sequence[str] = ()  # Directories that follow the system's.
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Execution:
    """A finished launch. `result` is complete except for a hint from the script's own errors."""

    policy: Policy
    process: ProcessResult
    result: RunResult


def execute_launch(
    launch: Launch,
    *,
    settings: Settings,
    timeout: float,
    cancel: Event,
    hidden_paths: Sequence[Path] = (),
    stdin: Iterable[bytes] | None = None,
    on_heartbeat: Callable[[], None] = lambda: None,
) -> Execution:
    """Run `launch` confined, within the limits in `settings`, and wait for it.

    `timeout` is in seconds, and `on_heartbeat` is called about once a second. Raises
    `SkillkitError` if the command cannot be started, or if `cancel` is set.
    """
    grants, limits = launch.grants, ResourceLimits.from_settings(settings)
    secrets = {name: os.environ[name] for name in grants.env if name in os.environ}
    with open_output_directory(launch.workspace) as output_directory:
        policy = _build_launch_policy(launch, output_directory, hidden_paths)
        outputs_before = scan_outputs(output_directory)
        guard = OutputGuard(launch.workspace / "outputs", cancel)
        spec = ProcessSpec(
            command=launch.command,
            working_directory=policy.workspace,
            environment=_build_environment(launch, policy) | secrets,
            timeout=timeout,
            cancel=cancel,
            stdin=stdin,
            on_heartbeat=on_heartbeat,
            limits=limits,
            initial_disk_bytes=_get_initial_disk_bytes(launch, policy, outputs_before),
            # An unconfined script may write anywhere, so its changes are not backed up.
            file_guard=guard if output_directory and not grants.unconfined else FileGuard(),
        )
        try:
            with guard:
                process = _run_confined(launch, policy, spec)
        except SkillkitError as error:
            if guard.backups:
                raise SkillkitError(error.message, _describe_backups(guard)) from error
            raise
        written_files = scan_outputs(output_directory).find_written_files(outputs_before)

    stdout, stderr = process.stdout.get_text(secrets), process.stderr.get_text(secrets)
    for directory in launch.skill_directories:
        stdout, stderr = (
            remove_source_lines(text, directory.resolve()) for text in (stdout, stderr)
        )
    result = RunResult(
        exit_code=process.exit_code,
        stdout=stdout,
        stderr=stderr,
        timed_out=process.timed_out,
        sandbox=process.sandbox,
        seconds=process.seconds,
        files={
            mask_secrets(path, secrets): size
            for path, size in written_files.items()
            if grants.unconfined or guard.may_have_written(path)
        },
        hint=_describe_limit(process, limits, settings),
        truncated=bool(process.stdout.dropped_bytes or process.stderr.dropped_bytes),
        notices=[mask_secrets(notice, secrets) for notice in _list_notices(grants, process, guard)],
        backups={
            mask_secrets(path, secrets): mask_secrets(copy, secrets)
            for path, copy in guard.backups.items()
        },
    )
    return Execution(policy, process, result)


def _build_launch_policy(
    launch: Launch, output_directory: Path | None, hidden_paths: Sequence[Path]
) -> Policy:
    home_directory = launch.temp_directory / "home"
    home_directory.mkdir(exist_ok=True)
    policy = build_policy(
        launch.workspace,
        skill_paths=launch.skill_directories,
        runtime_paths=launch.runtime_paths,
        write_paths=[home_directory, *filter(None, [output_directory])],
        hidden_paths=hidden_paths,
        granted_read=launch.grants.read,
        granted_write=launch.grants.write,
        network=launch.grants.network,
    )
    if launch.grants.unconfined:
        return policy
    write_git_attributes(policy, home_directory)
    return add_git_overlay(policy, launch.temp_directory / "git")


def _build_environment(launch: Launch, policy: Policy) -> dict[str, str]:
    """Start from nothing. Of the caller's PATH, keep only what the script may read."""
    is_unconfined, home_directory = launch.grants.unconfined, launch.temp_directory / "home"
    program_directories = {os.path.dirname(path) for path in policy.read if os.path.isfile(path)}
    user_path = [
        directory
        for directory in filter(os.path.isabs, os.get_exec_path())
        if is_unconfined or directory in program_directories or policy.can_read(directory)
    ]
    git_path = filter(policy.can_read, filter(os.path.isdir, [f"{launch.temp_directory}/git/bin"]))
    path = [*git_path, *launch.path_prefix, *user_path, *_SYSTEM_PATH, *launch.path_suffix]
    return {
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        "HOME": str(Path.home() if is_unconfined else home_directory),
        "TMPDIR": str(home_directory),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",  # Otherwise a killed script's last output would be lost.
        **launch.environment,
    }


def _get_initial_disk_bytes(
    launch: Launch, policy: Policy, outputs: OutputListing
) -> dict[str, int | None]:
    """Return the outermost writable directories, with their sizes where those are known."""
    sizes = {str(launch.temp_directory): 0, str(launch.workspace / "outputs"): outputs.disk_bytes}
    # Other programs write to these too, and their files must not count toward the limit.
    granted_paths = policy.write.intersection(launch.grants.write) - {"/", "/tmp", "/dev/shm"}
    sizes = dict.fromkeys(granted_paths) | sizes
    return {
        path: size
        for path, size in sizes.items()
        if not any(is_within(path, other) for other in sizes if other != path)
    }


def _run_confined(launch: Launch, policy: Policy, spec: ProcessSpec) -> ProcessResult:
    from skillkit.sandbox.backends import select_backends  # It cannot be imported on Windows.

    is_unconfined = launch.grants.unconfined
    backends = [Backend()] if is_unconfined else select_backends(policy, launch.temp_directory)
    try:
        return run_process(spec, backends)
    except NoSandboxError as error:
        hint = f"The user can {backends[0].remedy}."
        if launch.format_unconfined_command:
            command = launch.format_unconfined_command()
            hint += f" To trust the skill with all their files instead: {command}"
        message = f"no sandbox works here, so {launch.name} was not run ({error.message})"
        raise SkillkitError(message, hint) from error


def _describe_limit(process: ProcessResult, limits: ResourceLimits, settings: Settings) -> str:
    if (name := process.exceeded_limit) is None:
        return ""
    limit = getattr(limits, name)
    user_limit = getattr(settings.user.values.scripts, name) or getattr(ResourceLimits(), name)
    file = settings.project if limit < user_limit else settings.user
    outcome = " and was stopped" if process.exit_code else ", so a file may be incomplete"
    return (
        f"The script reached its {_LIMIT_DESCRIPTIONS[name].format(limit)}{outcome}. "
        f"If it needs more, the user can raise `{name}` under [scripts] in {file.path}."
    )


def _list_notices(grants: Grants, process: ProcessResult, guard: OutputGuard) -> Iterator[str]:
    if (process.timed_out or process.exceeded_limit) and (grants.write or grants.unconfined):
        paths = (
            "all of the user's files"
            if grants.unconfined
            else ", ".join(map(repr, grants.write[:5]))
        )
        yield (
            f"The script was interrupted while a write grant was active for {paths}. "
            "Check for partly edited files."
        )
    if process.had_background_processes:
        yield (
            "The script left background processes running, and they were terminated. "
            "A server that it started is no longer available."
        )
    if guard.backups:
        yield _describe_backups(guard)
    if guard.moves:
        moves = [f"{_format_path(old)} to {_format_path(new)}" for old, new in guard.moves.items()]
        yield f"The script moved {join_first_items(moves, _MAX_LISTED_PATHS)}."
    if guard.backup_error:
        yield f"A change was refused, because skillkit could not back up {guard.backup_error}."


def _describe_backups(guard: OutputGuard) -> str:
    names = join_first_items([*map(_format_path, sorted(guard.backups))], _MAX_LISTED_PATHS)
    return (
        f"The script replaced or deleted {names}. The earlier versions are kept for "
        f"{BACKUP_RETENTION_DAYS} days in {guard.backup_directory}"
    )


def _format_path(path: str) -> str:
    return truncate_text(path if path.isprintable() else ascii(path), 80)
