"""Selecting backends, and probing what a script can access."""

import json
import os
import shutil
import subprocess

import pytest

from tests.scripts.support import run_source

MAIN_BACKENDS = ["bubblewrap", "landlock"]
ACCESS_PROBE_SCRIPT = """
    import json, os, socket, sys
    from socket import AF_INET, AF_UNIX, SOCK_DGRAM
    def read(path): return open(path).read()
    def write(path): open(path, "w").write("changed")
    successes = []
    for expression in sys.argv[1:]:
        try:
            eval(expression)
            successes.append(expression)
        except OSError:
            pass
    print(json.dumps(successes))
"""


def on_backends(*names):
    return pytest.mark.parametrize("sandbox", names, indirect=True)


# The number after a colon caps the Landlock ABI, at each version where the filter changes.
on_all_backends = on_backends(
    *MAIN_BACKENDS,
    *("bubblewrap:0", "bubblewrap:4", "seatbelt"),
    *(f"landlock:{abi}" for abi in (1, 2, 3, 4, 6)),
)


def is_runnable(*command):
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


def assert_access(*, allowed=(), denied=(), **options):
    """Evaluate each Python expression in a script; exactly the `denied` ones raise `OSError`."""
    result = run_source(ACCESS_PROBE_SCRIPT, *denied, *allowed, **options)
    assert result.exit_code == 0, result.stderr
    assert result.sandbox == os.environ["SKILLKIT_SANDBOX"].partition(":")[0]
    assert json.loads(result.stdout) == list(allowed)


def run_shell(source, *arguments, **options):
    return run_source(source, *arguments, name="scripts/main.sh", **options)


def run_git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)
