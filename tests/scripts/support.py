"""A skill outside the workspace, and ways to run code as its script."""

import shlex
import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from skillkit.library import Library
from skillkit.scripts.runner import run_script
from skillkit.tools import Tools
from tests.support import run_cli, write_skill

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sandboxes")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")


def get_skills_root():
    return Path.home().parent / "library"


def make_skill(files=None, body="Do the work."):
    files = {name: dedent(c) if isinstance(c, str) else c for name, c in (files or {}).items()}
    write_skill(get_skills_root() / "demo", body=body, files=files)
    return Library([get_skills_root()]).get("demo")


def run_source(source, *args, name="scripts/main.py", **options):
    """Write `source` as the script `name` of the skill `demo`, and run it."""
    return run_script(make_skill({name: source}), name, args, **options)


def run_allow(*options):
    make_skill()
    result = run_cli("allow", "demo", *options, "--root", get_skills_root())
    assert result.exit_code == 0, result.stderr
    return result


def find_process_ids(marker):
    """Return the ids of the processes that have `marker` in their command line."""
    process_ids = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if str(marker).encode() in (entry / "cmdline").read_bytes():
                process_ids.append(int(entry.name))
        except OSError:
            continue
    return process_ids


def follow_hint(hint):
    """Run the `skillkit allow` command in `hint`."""
    command = hint[hint.index("skillkit allow") :].split("\n")[0]
    result = run_cli(*shlex.split(command)[1:])
    assert result.exit_code == 0, result.stderr


def call_tool(tool_name, **arguments):
    """Call a tool for the skill `demo`, as a model does."""
    return Tools(Library([get_skills_root()])).call(tool_name, {"name": "demo", **arguments})
