"""Helpers for the tests of `connect`."""

import os
import sys
from pathlib import Path

# The MCP client binds sys.stderr on import, which must not happen while `run_cli` replaces it.
import mcp.client.stdio  # noqa: F401

from tests.support import run_cli, write_skill

SAMPLE_DESCRIPTIONS = {
    "pdf": "Merges, splits and fills PDF files. Use when the user works with a PDF document.",
    "changelog": "Writes a changelog from git history. Use when the user asks for release notes.",
    "profile-csv": "Profiles the columns of a CSV file. Use to inspect a CSV dataset.",
    "deploy": "Deploys a service to Kubernetes. Use when the user asks for a rollout.",
    "translate": "Translates locale strings. Use when the user adds a language to an app.",
}


def write_sample_skills():
    for name, description in SAMPLE_DESCRIPTIONS.items():
        write_skill(f"skills/{name}", description)


def install_on_path(directory, monkeypatch):
    """Put `skillkit` on PATH through a link in `directory`, as a tool installer does."""
    directory.mkdir(exist_ok=True)
    (directory / "skillkit").symlink_to(Path(sys.executable).with_name("skillkit"))
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    return directory


def run_connect(*arguments):
    """Run `skillkit connect`, which must succeed."""
    result = run_cli("connect", *arguments)
    assert result.exit_code == 0, result.stderr
    return result


def read_tree(directory):
    """Return the text of each file below `directory`, except git's, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if ".git" not in path.parts)
    return {
        path.relative_to(directory).as_posix(): path.read_text() for path in paths if path.is_file()
    }
