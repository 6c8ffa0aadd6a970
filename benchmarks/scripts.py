"""Measure what confinement adds to a script's run, and the cost of a flood of output.

python benchmarks/scripts.py [--runs 30]
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from skillkit import Library, SkillkitError

SKILL_FILES = {
    "SKILL.md": "---\nname: demo\ndescription: Prints.\n---\n",
    "hello.py": "print('hello')\n",
    "write.py": "for n in range(1000): open(f'outputs/{n}', 'w').close()\n"
    "import os\nfor n in range(1000): os.remove(f'outputs/{n}')\n",
    "flood.sh": "yes 'a line of a very long log, over and over' | head -c 1000000000\n",
}
# File count, files in each directory, and nested .env files.
WORKSPACE_SHAPES = [(30, 30, 0), (3_000, 3_000, 0), (100_000, 100, 10), (100_000, 10, 10)]


def read_clocks():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_milliseconds(function, *args, **options):
    """Return the wall time and the CPU time of a call."""
    start_times = read_clocks()
    function(*args, **options)
    return [(end - start) * 1000 for start, end in zip(start_times, read_clocks(), strict=True)]


def measure_overhead(library, script_path, run_count):
    """Alternate bare and confined runs, so that both meet the same load."""
    (library.workspace / "outputs").mkdir(exist_ok=True)
    bare_command = [sys.executable, script_path]
    library.run("demo", script_path.name)
    rows = [
        measure_milliseconds(
            subprocess.run, bare_command, capture_output=True, cwd=library.workspace
        )
        + measure_milliseconds(library.run, "demo", script_path.name)
        for _ in range(run_count)
    ]
    bare, bare_cpu, confined, confined_cpu = map(statistics.median, zip(*rows, strict=True))
    return " | ".join(f"{ms:.0f} ms" for ms in (bare, confined - bare, confined_cpu - bare_cpu))


def create_workspace(root, file_count, files_per_directory, secret_count):
    directory_count = file_count // files_per_directory
    directories = [root / f"{n % 100}/{n}" for n in range(directory_count)]
    directories = directories if directory_count > 1 else [root]
    for directory in directories:
        directory.mkdir(parents=True)
        for number in range(files_per_directory):
            (directory / f"{number}.py").touch()
    for directory in (root, *directories[:secret_count]):
        (directory / ".env").touch()
    return root


def print_overhead_rows(label, library, script_path, run_count):
    for sandbox in ("bubblewrap", "landlock"):
        os.environ["SKILLKIT_SANDBOX"] = sandbox
        try:
            figures = measure_overhead(library, script_path, run_count)
        except SkillkitError as error:
            figures = error.message
        print(f"| {sandbox} | {label} | {figures} |", flush=True)
    del os.environ["SKILLKIT_SANDBOX"]


def get_peak_megabytes():
    scale = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / scale


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    run_count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as root:
        skill_directory = Path(root, "skills/demo")
        skill_directory.mkdir(parents=True)
        for name, text in SKILL_FILES.items():
            (skill_directory / name).write_text(text)
        os.environ["SKILLKIT_HOME"] = f"{root}/state"

        library = Library(
            [skill_directory.parent], workspace=create_workspace(Path(root, "a"), 1, 1, 0)
        )
        start_megabytes = get_peak_megabytes()
        seconds = measure_milliseconds(library.run, "demo", "flood.sh")[0] / 1000
        added_megabytes = get_peak_megabytes() - start_megabytes
        print(f"1 GB of output: {seconds:.1f} s, {added_megabytes:.0f} MB more memory\n")

        print("| Sandbox | Case | Bare | Added | Added CPU |\n|---|---|---|---|---|")
        label = "creating and deleting 1,000 outputs"
        print_overhead_rows(label, library, skill_directory / "write.py", 3)
        for index, shape in enumerate(WORKSPACE_SHAPES):
            workspace = create_workspace(Path(root, str(index)), *shape)
            library = Library([skill_directory.parent], workspace=workspace)
            label = "{:,} files, {:,} a directory, {} nested .env".format(*shape)
            print_overhead_rows(label, library, skill_directory / "hello.py", run_count)


if __name__ == "__main__":
    main()
