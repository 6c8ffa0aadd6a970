#!/usr/bin/env python3
"""Run the demo, the tests or the linters from a clone, setting up `.venv` first if need be."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": [["python", "examples/demo.py"]],
    "test": [["pytest", "--numprocesses=auto"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
}


def install_environment(with_tools: bool) -> None:
    import tomllib

    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    marker_path = ENVIRONMENT / ("installed-all" if with_tools else "installed")
    expected_marker = f"{ROOT}\n{sys.version}\n{project}"
    if marker_path.exists() and marker_path.read_text(encoding="utf-8") == expected_marker:
        return
    print("Installing into .venv, once...", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    metadata = tomllib.loads(project)
    extras = ",".join(metadata["project"]["optional-dependencies"])
    tools = [tool for group in metadata["dependency-groups"].values() for tool in group]
    requirements = [f".[{extras}]", *tools] if with_tools else ["."]
    run_command(["python", "-m", "pip", "install", "--quiet", "--editable", *requirements])
    marker_path.write_text(expected_marker, encoding="utf-8")


def run_command(command: list[str]) -> None:
    if status := subprocess.call([PROGRAMS / command[0], *command[1:]], cwd=ROOT):
        sys.exit(status)


def main() -> None:
    if sys.version_info < (3, 14):  # noqa: UP036
        sys.exit("skillkit needs Python 3.14 or later.")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument(
        "task_arguments", nargs=argparse.REMAINDER, help="passed on, to pytest for example"
    )
    arguments = parser.parse_args()
    install_environment(with_tools=arguments.task != "demo")
    for command in TASKS[arguments.task]:
        run_command([*command, *arguments.task_arguments])


if __name__ == "__main__":
    main()
