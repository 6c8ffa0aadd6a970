"""Time `install` against a clone plus `validate`, and `list` against importing click.

    python benchmarks/install.py COLLECTION SMALL_COLLECTION [--baseline PYTHON]

Every install, clone and validation starts with an empty cache. With `--baseline`, each command is
compared with the same command of the skillkit that is installed for that interpreter instead.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def measure_commands(directory, *commands):
    """Return the wall and CPU seconds of `commands`, run in `directory` with their own state."""
    directory.mkdir(exist_ok=True)
    environment = os.environ | {"HOME": f"{directory}.home", "SKILLKIT_HOME": f"{directory}.state"}
    start_time, cpu_seconds = time.perf_counter(), 0.0
    for command in commands:
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=directory, env=environment, **streams)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):  # Status 1 means findings.
            sys.exit(f"failed: {' '.join(command)}")
        cpu_seconds += usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start_time, cpu_seconds


def create_repository(collection, directory):
    shutil.copytree(collection, directory, ignore=shutil.ignore_patterns(".git"))
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in (["init", "-q"], ["add", "-Af"], ["commit", "-qm", "Skills"], ["gc", "-q"]):
        subprocess.run(["git", *identity, *arguments], cwd=directory, check=True)
    return directory.as_uri()


def make_command(python, *arguments):
    return [str(python), "-m", "skillkit", *map(str, arguments)]


def print_row(title, timing_pairs):
    """Print the best wall and CPU time of each side of `timing_pairs`, with their ratio."""
    measured, reference = (
        [min(seconds) for seconds in zip(*timings, strict=True)]
        for timings in zip(*timing_pairs, strict=True)
    )
    cells = (
        f"{a:.2f} s / {b:.2f} s = {a / b:.2f}" for a, b in zip(measured, reference, strict=True)
    )
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def compare_with_floor(root, url, small_collection, run_count):
    install_command = make_command(sys.executable, "install", url, "--yes")
    floor_commands = (
        ["git", "clone", url, "clone"],
        make_command(sys.executable, "validate", "clone"),
    )
    timing_pairs = [
        (
            measure_commands(root / f"install-{index}", install_command),
            measure_commands(root / f"floor-{index}", *floor_commands),
        )
        for index in range(run_count)
    ]
    print_row("`install` / clone and `validate`", timing_pairs)
    project = root / "small"
    measure_commands(project, make_command(sys.executable, "install", small_collection, "--yes"))
    commands = make_command(sys.executable, "list"), [sys.executable, "-c", "import click"]
    timing_pairs = [[measure_commands(project, c) for c in commands] for _ in range(5 * run_count)]
    print_row("`list` of installed skills / `import click`", timing_pairs)


def compare_with_baseline(root, url, small_collection, run_count, baseline_python):
    for title, project_name, arguments in (
        ("`install`", "large", ("install", url, "--yes")),
        ("`update --check`", "large", ("update", "--check")),
        ("`install`, nothing to restore", "large", ("install",)),
        ("`install`, small", "small", ("install", small_collection, "--yes")),
        ("`list`, small", "small", ("list",)),
    ):
        timing_pairs = [
            [
                measure_commands(
                    root / f"{project_name}-{side}-{index}", make_command(python, *arguments)
                )
                for side, python in enumerate((sys.executable, baseline_python))
            ]
            for index in range(run_count)
        ]
        print_row(f"{title} / baseline", timing_pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collection", type=Path)
    parser.add_argument("small_collection", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the best run counts")
    parser.add_argument("--baseline", type=Path, help="an interpreter with another skillkit")
    options = parser.parse_args()
    print("| | Wall | CPU |\n|---|---|---|")
    with TemporaryDirectory() as directory:
        root = Path(directory)
        url = create_repository(options.collection, root / "source")
        arguments = root, url, options.small_collection.resolve(), options.runs
        if options.baseline:
            compare_with_baseline(*arguments, options.baseline.absolute())
        else:
            compare_with_floor(*arguments)


if __name__ == "__main__":
    main()
