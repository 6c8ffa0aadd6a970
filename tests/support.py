"""Shared test helpers: skills on disk, the command line, and the real server."""

import json
import os
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from skillkit.cli import main

REPOSITORY_ROOT = Path(__file__).parent.parent
SKILLKIT_COMMAND = [sys.executable, "-m", "skillkit"]


def write_files(directory, files):
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_skill(
    directory, description=None, body="Do the work.", *, name=None, extra="", files=None
):
    """Write a skill at `directory` and return that directory. `extra` is more frontmatter."""
    directory = Path(directory).absolute()
    name = name or directory.name
    description = json.dumps(description or f"Handles {name} work.", ensure_ascii=False)
    frontmatter = "\n".join(filter(None, [f"name: {name}", f"description: {description}", extra]))
    write_files(directory, {"SKILL.md": f"---\n{frontmatter}\n---\n\n{body}\n", **(files or {})})
    return directory


def run_cli(*args, input=None):
    """Run a command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    arguments = [str(arg) for arg in args]
    return CliRunner().invoke(main, arguments, input, catch_exceptions=False, prog_name="skillkit")


def create_stdio_client(*args, **options):
    """An MCP client of `skillkit serve ARGS`, run as a subprocess. Use with `async with`."""
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(
        command=SKILLKIT_COMMAND[0],
        args=[*SKILLKIT_COMMAND[1:], "serve", *map(str, args)],
        env=dict(os.environ),
    )
    return Client(server, **options)


def wait_until(condition, timeout_seconds=20):
    """Poll `condition` and return its first true result. The timeout only ends a hang."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was still false at the timeout"
        time.sleep(0.02)
    return result
