"""Time the whole `skillkit hook` process beside `python -c "import click"`.

    python benchmarks/hook.py SKILLS_DIRECTORY [--sizes N...] [--rounds N]

Each library is a sample of the skill files in SKILLS_DIRECTORY, repeated under new names if there
are too few. The hook runs as `connect` wrote it, with a new conversation for each prompt. The
commands alternate, and each figure is a median.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PROMPTS = {
    "request": "merge these two pdf files into one and add page numbers",
    "idle prompt": "yes go ahead",
    "50 kB paste": "why does this fail?\n"
    + "".join(f'  File "app/module{n}.py", line {n}, in handle_request\n' for n in range(900)),
}


def write_library(directory, source_paths, skill_count):
    paths = random.Random(0).sample(source_paths, len(source_paths))
    for index in range(skill_count):
        copy_index, path_index = divmod(index, len(paths))
        data = paths[path_index].read_bytes()
        if copy_index:
            data = re.sub(rb"(?m)^(name: *\W?)", rb"\1copy%d-" % copy_index, data, count=1)
        (directory / f"skill-{index}").mkdir(parents=True)
        (directory / f"skill-{index}/SKILL.md").write_bytes(data)


def measure_process(command, stdin):
    """Return the wall-clock seconds, the CPU seconds and the output of `command`."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(stdin.encode())
        process.stdin.close()
        output = process.stdout.read()
        _, _, resources = os.wait4(process.pid, 0)
    return time.perf_counter() - start_time, resources.ru_utime + resources.ru_stime, output


def compare_commands(hook_command, round_count):
    commands = {"import click": [sys.executable, "-c", "import click"]}
    commands |= dict.fromkeys(PROMPTS, hook_command)
    samples = {name: [] for name in commands}
    for round_index in range(round_count + 1):
        for name, command in commands.items():
            payload = {"session_id": f"{name} {round_index}", "prompt": PROMPTS.get(name)}
            samples[name].append(measure_process(command, json.dumps(payload) * (name in PROMPTS)))
    # The first round only warms the caches.
    medians = {
        name: [median(sample[column] for sample in values[1:]) for column in (0, 1)]
        for name, values in samples.items()
    }
    base_seconds, base_cpu_seconds = medians["import click"]
    for name, (seconds, cpu_seconds) in medians.items():
        answer_count = sum(bool(output) for _, _, output in samples[name][1:])
        print(
            f"  {name:14} {seconds * 1_000:4.0f} ms ({seconds / base_seconds:.1f}x), "
            f"CPU {cpu_seconds * 1_000:4.0f} ms ({cpu_seconds / base_cpu_seconds:.1f}x), "
            f"{answer_count} of {round_count} with a suggestion"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("skills_directory", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installation has compiled modules.
    source_paths = sorted(arguments.skills_directory.absolute().rglob("SKILL.md"))
    for skill_count in arguments.sizes:
        with tempfile.TemporaryDirectory() as temp_directory:
            home = Path(temp_directory)
            os.environ.update(HOME=str(home), SKILLKIT_HOME=str(home / "state"))
            write_library(home / "project/skills", source_paths, skill_count)
            os.chdir(home / "project")
            connect_command = [sys.executable, "-m", "skillkit", "connect", "codex", "--json"]
            connection = json.loads(subprocess.check_output(connect_command))
            print(f"{skill_count:,} skills")
            compare_commands(connection["hook_command"], arguments.rounds)
            os.chdir(home.parent)


if __name__ == "__main__":
    main()
