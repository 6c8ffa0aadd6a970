"""Build the command, import path and readable runtime files that start a script."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote  # `Path.as_uri` would import all of `urllib.request`.

from skillkit.errors import SkillkitError
from skillkit.sandbox.process import find_program
from skillkit.scripts.environments import Environment
from skillkit.scripts.execution import Launch
from skillkit.scripts.grants import Grants, format_allow_command
from skillkit.scripts.requirements import Requirements
from skillkit.scripts.script import Script, list_import_roots

SHIM_TIMEOUT_SECONDS = 10
_PRINT_EXECUTABLE_OPTIONS = {
    "python3": ("-IS", "-c", "import sys; print(sys.executable)"),
    "node": ("-p", "process.execPath"),
}
_NODE_HOOKS_PATH = Path(__file__).resolve().with_name("node_hooks.mjs")


def build_launch(
    script: Script,
    arguments: Sequence[str],
    requirements: Requirements,
    environment: Environment,
    grants: Grants,
    workspace: Path,
    temp_directory: Path,
) -> Launch:
    """Return the launch of `script` with `arguments`, in `environment` and under `grants`.

    Raises `SkillkitError` if the script's interpreter is not installed.
    """
    skill, source_root = script.skill, script.source_root
    python = str(environment.venv / "bin/python") if environment.venv else sys.executable
    # A script with no packages of its own gets the user's `python3`, for the project's tools.
    has_python_packages = environment.venv or requirements.uses_bundled_packages
    path_prefix = [os.path.dirname(python)] if has_python_packages else []
    path_suffix = [os.path.dirname(python)]
    runtime_paths = [*filter(None, [environment.venv, environment.npm_prefix]), _NODE_HOOKS_PATH]
    if environment.venv:
        runtime_paths += _list_installation_paths(Path(environment.base_python))
    elif user_python := _find_user_python(script, workspace):
        runtime_paths += _list_user_python_paths(user_python)
        if os.path.dirname(user_python) not in os.get_exec_path():  # It is a shim's target.
            path_prefix.append(os.path.dirname(user_python))
    if environment.npm_prefix:
        path_prefix.append(f"{environment.npm_prefix}/node_modules/.bin")
    for name in ("bash", "node"):
        if program := _find_interpreter(name, script, workspace):
            runtime_paths += _list_installation_paths(Path(program))
            path_suffix.append(os.path.dirname(program))
    if script.is_code:
        runtime_paths.append(script.path.parent)

    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, _list_python_path(script))),
        "NODE_OPTIONS": f"--import=file://{quote(os.fsencode(_NODE_HOOKS_PATH))}",
        "SKILLKIT_NODE_HOOKS": _serialize_node_hook_options(script, environment, workspace),
        "SKILL_DIR": str(skill.real_directory),
    }
    if source_root != skill.real_directory:
        variables["CLAUDE_PLUGIN_ROOT"] = variables["PLUGIN_ROOT"] = str(source_root)
    option = "--confirm" if grants.suspended else "--unconfined"
    return Launch(
        name=script.name,
        command=[*_build_command(script, python, workspace), *arguments],
        workspace=workspace,
        temp_directory=temp_directory,
        grants=grants,
        format_unconfined_command=partial(format_allow_command, skill, option)
        if script.receives_grants
        else None,
        skill_directories=list(dict.fromkeys([skill.path.parent.absolute(), source_root])),
        runtime_paths=runtime_paths,
        path_prefix=path_prefix,
        path_suffix=path_suffix,
        environment=variables,
    )


def _build_command(script: Script, python: str, workspace: Path) -> list[str]:
    """The script is passed by its absolute path, so it cannot be mistaken for an option."""
    if script.language == "python":
        if module := _get_module_name(script):
            return [python, "-P", "-m", module]  # -P excludes the workspace's modules.
        return [python, str(script.path)]
    if not (program := _find_interpreter(script.language, script, workspace)):
        raise SkillkitError(
            f"{script.name} needs the program `{script.language}`, which is not on PATH",
            f"The user can install {script.language}, then start skillkit again.",
        )
    return [program, str(script.path)]


def _get_module_name(script: Script) -> str | None:
    """Return the dotted name of a script that has relative imports, and so must run with `-m`."""
    if script.is_code or not re.search(r"(?m)^from \.", script.source):
        return None
    is_own = script.path.is_relative_to(script.skill.real_directory)
    root = script.skill.real_directory if is_own else script.source_root
    parts = os.path.relpath(script.path, root).removesuffix(".py").split("/")
    return None if any("." in part for part in parts) else ".".join(parts)


def _list_code_roots(script: Script) -> list[Path]:
    return list_import_roots(script.skill.real_directory, script.source_root)


def _list_python_path(script: Script) -> list[Path]:
    """A root serves `import scripts.x`. Code and modules also need the scripts' own directory."""
    if script.is_code:
        return _list_code_roots(script)
    roots = [script.skill.real_directory, script.source_root]
    if _get_module_name(script):
        roots.append(script.path.parent)
    return list(dict.fromkeys(roots))


def _serialize_node_hook_options(script: Script, environment: Environment, workspace: Path) -> str:
    options = {
        "sourceRoot": script.source_root,
        "npmPrefix": environment.npm_prefix,
        "codePath": script.path if script.is_code else None,
        "codeImportRoots": [*_list_code_roots(script), workspace],
    }
    return json.dumps(options, default=str)


def _list_installation_paths(program: Path) -> list[Path]:
    """Return the real `program` with its libraries, which version managers keep under home."""
    return [program, *([program.parent.parent / "lib"] if program.parent.name == "bin" else [])]


def _find_interpreter(name: str, script: Script, workspace: Path) -> str | None:
    """Return the real path of `bash` or `node` on the user's PATH, outside `workspace`."""
    if not (program := find_program(name, str(workspace))):
        return None
    if name == "node" and (script.language == "node" or re.search(r"node|np[mx]", script.source)):
        program = _resolve_shim(program)
    return os.path.realpath(program)


def _find_user_python(script: Script, workspace: Path) -> str | None:
    """Return the first `python3` on the user's PATH, which may be in `workspace`."""
    search_path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    program = shutil.which("python3", path=search_path)
    may_call_python = script.language == "bash" or re.search(r"""["']python""", script.source)
    if program and may_call_python and program == find_program("python3", str(workspace)):
        return _resolve_shim(program)
    return program


@cache
def _resolve_shim(program: str) -> str:
    """Return the interpreter that a version manager's shim selects; a shim cannot run confined."""
    path = Path(program)
    if path.parent.name != "shims" and path.resolve().name != "volta-shim":
        return program
    # In the root directory a version manager reads the user's settings, but no project's.
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            [program, *_PRINT_EXECUTABLE_OPTIONS[path.name]],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=SHIM_TIMEOUT_SECONDS,
        ).strip()
    return program


def _list_user_python_paths(program: str) -> Iterator[Path]:
    """Yield the files of the user's Python `program`, and of its virtual environment."""
    real_program, prefix = Path(program).resolve(), Path(program).parent.parent
    # A project's symlink could point anywhere.
    if real_program.parent.name == "bin" and re.fullmatch(r"python[\d.]*t?", real_program.name):
        yield Path(program)
        yield from _list_installation_paths(real_program)
        if (prefix / "pyvenv.cfg").is_file():
            yield from (
                prefix / name
                for name in ("pyvenv.cfg", "bin", "lib")
                if not (prefix / name).is_symlink()
            )
