"""Build cached package environments with uv and npm, without running any package's code."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from skillkit.cache import get_cache_directory
from skillkit.config import Settings
from skillkit.errors import InputError, SkillkitError
from skillkit.sandbox.process import (
    Backend,
    ProcessResult,
    ProcessSpec,
    check_cancelled,
    find_program,
    run_process,
)
from skillkit.scripts.declarations import Declaration
from skillkit.scripts.packages import Ecosystem, Package
from skillkit.scripts.requirements import Requirements
from skillkit.text import join_first_items

INSTALL_TIMEOUT_SECONDS = 900
_MAX_ERROR_CHARACTERS = 1_200
_MAX_LISTED_PACKAGES = 8
_NPM_OPTIONS = [
    "--ignore-scripts",
    # A transitive dependency could otherwise name a local path, a URL or a git repository, whose
    # build would run.
    *("--allow-git=none", "--allow-remote=none", "--allow-file=none", "--allow-directory=none"),
    *("--global=false", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"),
    *("--fetch-retries=1", "--fetch-retry-mintimeout=500"),
]


class InstallError(SkillkitError):
    """Packages could not be installed. `output` is the installer's error text."""

    def __init__(self, message: str, hint: str, output: str = "") -> None:
        super().__init__(message, hint)
        self.output = output


@dataclass
class Environment:
    """The interpreter and the installed packages of a run."""

    base_python: str  # The real path of the interpreter, outside any virtual environment.
    venv: Path | None = None
    npm_prefix: Path | None = None  # The directory that contains `node_modules`.
    packages: set[Package] = field(default_factory=set)
    install_error: InstallError | None = None  # Why an inferred package is not installed.

    def has_python_module(self, module: str) -> bool:
        """Return whether an installed package provides the top-level `module`."""
        if not self.venv:
            return False
        names = os.listdir(_get_site_packages(self.venv))
        return any(name.partition(".")[0] == module for name in names)


@dataclass(frozen=True)
class EnvironmentBuilder:
    """Installs packages for one run. `temp_directory` is used if the cache is not writable."""

    settings: Settings
    workspace: Path
    temp_directory: Path
    progress: Callable[[str], None]
    cancel: Event

    def prepare_environment(self, requirements: Requirements) -> Environment:
        """Return an environment with `requirements`, from the cache if possible.

        Raises `SkillkitError` if a required package or Python version is unavailable, or if
        `cancel` is set.
        """
        environment = Environment(self._select_python(requirements.python_declaration))
        environment.venv = self._install_available("python", requirements, environment)
        environment.npm_prefix = self._install_available("node", requirements, environment)
        return environment

    def _select_python(self, declaration: Declaration) -> str:
        """Return skillkit's Python if `declaration` accepts it, else an installed one that fits."""
        if not declaration.requires_python:
            return _get_own_python()
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            specifier = SpecifierSet(declaration.requires_python)
        except InvalidSpecifier:
            message = (
                f"{declaration.source}: `requires-python` is {declaration.requires_python!r:.60}"
            )
            raise InputError(message, 'Write a version range, such as ">=3.12".') from None
        own_version = ".".join(map(str, sys.version_info[:3]))
        if own_version in specifier:
            return _get_own_python()
        command = [*_get_uv_command(), "python", "find", "--system", "--no-project"]
        search = self._run_installer([*command, "--", str(specifier)], "Looking for Python")
        if search.exit_code:
            raise SkillkitError(
                f"{declaration.source} requires Python {specifier}, but skillkit runs on "
                f"{own_version} and no installed Python fits",
                f"The user can install one, for example with: uv python install '{specifier}'",
            )
        return os.path.realpath(search.stdout.get_text().strip())

    def _install_available(
        self, ecosystem: Ecosystem, requirements: Requirements, environment: Environment
    ) -> Path | None:
        """Install the required packages, and as many of the inferred ones as are available."""
        required = {package for package in requirements.required if package.ecosystem == ecosystem}
        inferred = {package for package in requirements.inferred if package.ecosystem == ecosystem}
        for attempts_left in reversed(range(3)):
            if not inferred:
                break
            try:
                return self._install_packages(ecosystem, required | inferred, environment)
            except InstallError as error:
                environment.install_error = environment.install_error or error
                named = set(re.findall(r"@[\w.-]+/[\w.-]*\w|\w[\w.-]*\w", error.output))
                remaining = {package for package in inferred if package.name not in named}
                inferred = remaining if attempts_left and remaining != inferred else set()
        if required or (ecosystem == "python" and environment.base_python != _get_own_python()):
            return self._install_packages(ecosystem, required, environment)
        return None

    def _install_packages(
        self, ecosystem: Ecosystem, packages: Set[Package], environment: Environment
    ) -> Path:
        python = environment.base_python
        specifications = sorted(map(str, packages))
        runtime = [python, sys.version] if ecosystem == "python" else [os.uname().machine]
        cache_directory = get_cache_directory("environments", "\n".join(runtime + specifications))
        directory = cache_directory / ecosystem
        if not _is_complete(directory):
            from filelock import FileLock, Timeout

            if packages:
                self._check_installs_enabled(_format_names(packages))
            if not os.access(cache_directory, os.W_OK):
                directory = self.temp_directory / ecosystem
            self.progress(f"Installing {_format_names(packages)}")
            while not _is_complete(directory):
                check_cancelled(self.cancel)
                with suppress(Timeout), FileLock(directory.parent / "lock", timeout=0.1):
                    if not _is_complete(directory):
                        self._build_environment(ecosystem, directory, packages, python)
                        break
        environment.packages |= packages
        return directory

    def _check_installs_enabled(self, names: str) -> None:
        for file in (self.settings.user, self.settings.project):  # Either file can disable them.
            if not file.values.scripts.install:
                raise InstallError(
                    f"the script needs {names}, but installs are switched off",
                    f"The user can remove `install = false` under [scripts] in {file.path.name}.",
                )

    def _build_environment(
        self, ecosystem: Ecosystem, directory: Path, packages: Set[Package], python: str
    ) -> None:
        # uv starts the environment's Python to inspect it, so nothing may be installed there yet.
        shutil.rmtree(directory, ignore_errors=True)
        try:
            if ecosystem == "python":
                self._build_venv(directory, packages, python)
            else:
                self._build_npm_prefix(directory, packages)
        except InstallError:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        (directory / "contents").write_bytes(_list_contents(directory))

    def _build_venv(self, venv: Path, packages: Set[Package], python: str) -> None:
        hint = (
            "Check the names and the network. Only wheels are installed, from uv's index "
            "(the user can set UV_DEFAULT_INDEX)."
        )
        uv = [*_get_uv_command(), "--quiet"]
        self._run_step([*uv, "venv", "--no-project", "--python", python, str(venv)], packages, hint)
        if not packages:
            return
        command = [*uv, "pip", "install", "--python", str(venv / "bin/python"), "--no-build"]
        # uv's compiler would run a wheel's .pth files, and its hard links would share the files.
        command += ["--no-compile-bytecode", "--link-mode", "copy"]
        self._run_step([*command, "--", *sorted(map(str, packages))], packages, hint)
        # Bytecode halves the start time of every later run. This Python only parses the files.
        command = [python, "-IS", "-m", "compileall", "-qq", "-j0", "-x", "site-packages/.*/tests/"]
        activity = f"Compiling {_format_names(packages)}"
        self._run_installer([*command, str(_get_site_packages(venv))], activity)

    def _build_npm_prefix(self, prefix: Path, packages: Set[Package]) -> None:
        if not (npm := find_program("npm", str(self.workspace))):
            raise InstallError(
                f"cannot install {_format_names(packages)}: `npm` is not on PATH",
                "The user can install Node.js 26, then start skillkit again.",
            )
        # With two ranges for one name, the longer specification is the user's or the skill's.
        ranges = {package.name: package.specifier or "*" for package in sorted(packages)}
        prefix.mkdir()
        manifest = json.dumps({"private": True, "dependencies": ranges})
        (prefix / "package.json").write_text(manifest, encoding="utf-8")
        download_directory = _get_download_directory() or self.temp_directory
        command = [npm, "install", "--prefix", str(prefix), "--cache", f"{download_directory}/npm"]
        hint = "Check the names and the network. npm uses the registry in the user's ~/.npmrc."
        self._run_step([*command, *_NPM_OPTIONS], packages, hint)

    def _run_step(self, command: list[str], packages: Set[Package], hint: str) -> None:
        names = _format_names(packages)
        result = self._run_installer(command, f"Installing {names}")
        if result.exit_code:
            output = re.sub(r"(?m)^(?:npm )?error:? ?", "", result.stderr.get_text()).strip()
            cause = "the installation timed out" if result.timed_out else output
            message = f"cannot install {names}: {cause[:_MAX_ERROR_CHARACTERS]}"
            raise InstallError(message, hint, output)

    def _run_installer(self, command: list[str], activity: str) -> ProcessResult:
        """Run `command` unconfined, with the user's settings and nothing from the workspace."""
        start_time = time.monotonic()
        variables = {**os.environ, "PATH": os.pathsep.join(self._iterate_trusted_path())}
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
            variables.pop(name, None)
        # In the root directory an installer finds the user's own settings, but no project's.
        spec = ProcessSpec(
            command,
            "/",
            variables,
            INSTALL_TIMEOUT_SECONDS,
            self.cancel,
            on_heartbeat=lambda: self.progress(
                f"{activity} ({time.monotonic() - start_time:.0f} s)"
            ),
        )
        return run_process(spec, [Backend()])

    def _iterate_trusted_path(self) -> Iterator[str]:
        for directory in filter(os.path.isabs, os.get_exec_path()):
            if not Path(directory).resolve().is_relative_to(self.workspace):
                yield directory


def _get_own_python() -> str:
    return os.path.realpath(sys.executable)


def _get_download_directory() -> Path | None:
    # No grant reaches the cache. One directory for each month lets it evict old downloads.
    directory = get_cache_directory("downloads", time.strftime("%Y-%m"))
    return directory if os.access(directory, os.W_OK) else None


def _get_uv_command() -> list[str]:
    from uv import find_uv_bin

    directory = _get_download_directory()
    cache_options = ["--cache-dir", str(directory)] if directory else ["--no-cache"]
    return [find_uv_bin(), "--no-python-downloads", *cache_options]


def _format_names(packages: Set[Package]) -> str:
    names = sorted(map(str, packages))
    return join_first_items(names, _MAX_LISTED_PACKAGES) or "a virtual environment"


def _is_complete(directory: Path) -> bool:
    """The `contents` file is written last, so an interrupted installation never has it."""
    try:
        return (directory / "contents").read_bytes() == _list_contents(directory)
    except OSError:
        return False


def _list_contents(directory: Path) -> bytes:
    patterns = ["bin/*", "lib/*/site-packages/*", "node_modules/*"]
    names = (path.name for pattern in patterns for path in sorted(directory.glob(pattern)))
    return os.fsencode("\n".join(name for name in names if name != "__pycache__"))


def _get_site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))
