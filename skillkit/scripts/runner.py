"""Run a skill's script, or a caller's code in the skill's environment, and return the result."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import BoundedSemaphore, Event

from skillkit.config import Settings
from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import StrPath
from skillkit.hosts import DEFAULT_PAGE_BYTES
from skillkit.sandbox.process import check_cancelled
from skillkit.scripts.dependencies import SkillDependencies
from skillkit.scripts.environments import EnvironmentBuilder
from skillkit.scripts.execution import execute_launch
from skillkit.scripts.grants import Grants, read_grants
from skillkit.scripts.hints.completed_run import CompletedRun
from skillkit.scripts.hints.selection import select_hint
from skillkit.scripts.interpreters import build_launch
from skillkit.scripts.requirements import resolve_requirements
from skillkit.scripts.result import RunResult, truncate_result
from skillkit.scripts.script import find_script, get_source_root, write_code
from skillkit.scripts.workspace import create_temp_directory, resolve_workspace
from skillkit.skill.model import Skill

DEFAULT_TIMEOUT_SECONDS = 60.0
DEFAULT_MAX_TIMEOUT_SECONDS = 600.0
MAX_CONCURRENT_RUNS = 8
MAX_ARGUMENT_BYTES = 120_000  # Linux limits a single argument to 128 KiB.
MAX_ARGUMENTS = 10_000
_slots = BoundedSemaphore(MAX_CONCURRENT_RUNS)


def run_script(
    skill: Skill,
    script: str | None = None,
    args: Sequence[StrPath] = (),
    *,
    code: str | None = None,
    language: str = "python",
    stdin: str | bytes | Iterable[bytes] | None = None,
    packages: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    max_timeout: float | None = None,
    workspace: str | Path | None = None,
    settings: Settings | None = None,
    hidden_paths: Sequence[Path] = (),
    by_model: bool = False,
    page_bytes: int = DEFAULT_PAGE_BYTES,
    progress: Callable[[str], None] | None = None,
    cancel: Event | None = None,
) -> RunResult:
    """Run `script` of `skill`, or `code` in `language`, confined. Safe to call from any thread.

    `code` gets the skill's packages and import path, but none of its other grants. `timeout` is in
    seconds, and is reduced to `max_timeout`. `by_model` restricts `packages` to those that the
    skill or the user names, and addresses hints to a model. The result fits in `page_bytes`.
    `hidden_paths` are as for `build_policy`.

    A script that fails or times out still returns a result. Raises `SkillkitError` if it cannot be
    started, or if `cancel` is set.
    """
    _validate_run(skill, script, code, timeout)
    arguments = _validate_arguments(args)
    cancel, report_progress = cancel or Event(), progress or (lambda message: None)
    workspace = resolve_workspace(workspace)
    settings = settings or Settings.load(workspace)
    grants = read_grants(skill.real_directory).get_effective()
    dependencies = SkillDependencies(skill, grants.packages, include_plugin=True)

    with _acquire_slot(report_progress, cancel), create_temp_directory() as temp_directory:
        if code is None:
            entry = find_script(skill, script or "", workspace)
        else:
            entry = write_code(skill, code, language, temp_directory)
        if not entry.receives_grants:
            grants = Grants(packages=grants.packages, suspended=grants.suspended)
        requirements = resolve_requirements(
            dependencies, entry, packages, by_model=by_model, grants=grants
        )
        builder = EnvironmentBuilder(settings, workspace, temp_directory, report_progress, cancel)
        environment = builder.prepare_environment(requirements)
        launch = build_launch(
            entry, arguments, requirements, environment, grants, workspace, temp_directory
        )
        activity, start_time = f"Running {launch.name}", time.monotonic()
        report_progress(activity)
        timeout = min(timeout, max_timeout or timeout)
        execution = execute_launch(
            launch,
            settings=settings,
            hidden_paths=hidden_paths,
            timeout=timeout,
            cancel=cancel,
            stdin=_split_stdin(stdin),
            on_heartbeat=lambda: report_progress(
                f"{activity} ({time.monotonic() - start_time:.0f} s)"
            ),
        )
        run = CompletedRun(
            script=entry,
            arguments=arguments,
            packages=packages,
            dependencies=dependencies,
            environment=environment,
            launch=launch,
            execution=execution,
            settings=settings,
            timeout=timeout,
            max_timeout=max_timeout,
            by_model=by_model,
        )
        result, process = execution.result, execution.process
        result = replace(
            result,
            hint=result.hint or select_hint(run),
            notices=[*result.notices, *_describe_unset_variables(grants)],
            page_bytes=page_bytes,
        )
    dropped_bytes = {"stdout": process.stdout.dropped_bytes, "stderr": process.stderr.dropped_bytes}
    return truncate_result(result, skill, dropped_bytes=dropped_bytes, by_model=by_model)


def get_max_timeout(settings: Settings, default_timeout: float) -> float:
    """Return the longest timeout, in seconds, that a model may request.

    Unless `settings` give one, it is at least `default_timeout`. A project can only lower it.
    """
    configured = settings.user.values.scripts.max_timeout_seconds
    maximum = configured or max(DEFAULT_MAX_TIMEOUT_SECONDS, default_timeout)
    return min(maximum, settings.project.values.scripts.max_timeout_seconds or maximum)


def _validate_run(skill: Skill, script: str | None, code: str | None, timeout: float) -> None:
    if os.name != "posix":
        raise SkillkitError("scripts do not run on native Windows", "Use skillkit inside WSL2.")
    if (script is None) == (code is None):
        raise InputError(
            "exactly one of `script=` and `code=` is required",
            "Name one of the skill's scripts, or give source code to run with its packages.",
        )
    if not timeout > 0:
        raise InputError(f"`timeout=` is {timeout}", "Give a number of seconds above 0.")
    if Path.home().resolve().is_relative_to(get_source_root(skill)):
        raise InputError(
            f"the directory of {skill.id} contains the home directory, which a run could then read",
            "Move the skill into a directory of its own.",
        )


def _validate_arguments(args: Sequence[StrPath]) -> list[str]:
    if isinstance(args, str):
        raise InputError("`args=` is one string", 'Pass a list, such as ["-n", "3"].')
    arguments = [str(argument) for argument in args]
    try:
        data = os.fsencode("".join(arguments))
    except UnicodeError as error:
        raise InputError(f"an argument cannot be encoded: {error}", "Pass it on stdin.") from None
    if b"\0" in data:
        raise InputError("an argument has a NUL character", "Remove it, or pass it on stdin.")
    if len(data) > MAX_ARGUMENT_BYTES or len(arguments) > MAX_ARGUMENTS:
        raise InputError(
            f"the limit is {MAX_ARGUMENTS:,} arguments and {MAX_ARGUMENT_BYTES:,} bytes of them",
            "Pass long input on stdin or in a file.",
        )
    return arguments


def _split_stdin(stdin: str | bytes | Iterable[bytes] | None) -> Iterable[bytes] | None:
    data = stdin.encode(errors="replace") if isinstance(stdin, str) else stdin
    return [data] if isinstance(data, bytes) else data


def _describe_unset_variables(grants: Grants) -> Iterator[str]:
    """A script that lacks its key often prints an empty result and exits with 0."""
    if names := [name for name in grants.env if not os.environ.get(name)]:
        yield (
            f"Granted but not set: {', '.join(names[:10])}. The result may be incomplete. "
            "The user can set the value in the environment that skillkit starts in."
        )


@contextmanager
def _acquire_slot(report_progress: Callable[[str], None], cancel: Event) -> Iterator[None]:
    if not _slots.acquire(blocking=False):
        report_progress("Waiting for other scripts to finish")
        while not _slots.acquire(timeout=0.05):
            check_cancelled(cancel)
    try:
        yield
    finally:
        _slots.release()
