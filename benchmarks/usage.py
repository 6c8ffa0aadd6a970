"""Time `skillkit usage`, first run and rerun, beside a bare `json.loads` loop on the same files.

    python benchmarks/usage.py SKILLS_DIRECTORY QUERIES.jsonl [--megabytes N] [--skills N]

The transcripts are generated in Claude Code's format. A turn has one prompt from the `query`
fields of QUERIES.jsonl, no two alike, and 20 tool calls whose results are pieces of skill files,
which makes about 170 kB. One turn in five loads a skill. Each figure is a whole process.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from skillkit.library import Library

CALLS_PER_TURN = 20
JSON_LOOP_SCRIPT = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with open(path, "rb") as file:
        for line in file:
            json.loads(line)
"""


def generate_turn(prompt, texts, skill_name, generator):
    """Yield the type and the content of each record of one turn."""
    yield "user", prompt
    for index in range(CALLS_PER_TURN):
        call = {"type": "tool_use", "id": uuid4().hex, "name": "Bash", "input": {"command": "ls"}}
        if skill_name and not index:
            call |= {"name": "mcp__skillkit__load_skill", "input": {"name": skill_name}}
        text = generator.choice(texts)
        yield "assistant", [{"type": "text", "text": text[:500]}]
        yield "assistant", [call]
        yield "user", [{"type": "tool_result", "tool_use_id": call["id"], "content": text}]


def write_transcripts(directory, project, skills, prompts, total_bytes, turns_per_file):
    """Write at least `total_bytes` of transcripts into `directory`. Return the number of turns."""
    generator = random.Random(0)
    texts = [skill.path.read_text(encoding="utf-8")[:10_000] for skill in skills]
    envelope = {"cwd": str(project), "timestamp": datetime.now(UTC).isoformat()}
    usage = {"input_tokens": 3, "cache_read_input_tokens": 50_000, "output_tokens": 200}
    turn_index = 0
    while total_bytes > 0:
        session_id = str(turn_index // turns_per_file)
        skill_name = generator.choice(skills).id if turn_index % 5 == 0 else None
        prompt = f"{generator.choice(prompts)} ({turn_index})"
        with open(directory / f"{session_id}.jsonl", "a", encoding="utf-8") as file:
            for kind, content in generate_turn(prompt, texts, skill_name, generator):
                message = {"role": kind, "content": content, "usage": usage}
                record = {"type": kind, "uuid": str(uuid4()), "sessionId": session_id, **envelope}
                total_bytes -= file.write(json.dumps(record | {"message": message}) + "\n")
        turn_index += 1
    return turn_index


def measure_process(arguments, **options):
    """Return the wall-clock seconds, CPU seconds and peak megabytes of a Python process."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, **options)
    _, status, resources = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    cpu_seconds = resources.ru_utime + resources.ru_stime
    return time.perf_counter() - start_time, cpu_seconds, resources.ru_maxrss / 1_024


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("skills_directory")
    parser.add_argument("queries", type=Path)
    parser.add_argument("--megabytes", type=int, default=1_000)
    parser.add_argument("--skills", type=int, default=100)
    parser.add_argument("--turns-per-file", type=int, default=6)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installation has compiled modules.
    prompts = [json.loads(line)["query"] for line in arguments.queries.read_bytes().splitlines()]
    with tempfile.TemporaryDirectory() as temp_directory:
        home = Path(temp_directory)
        os.environ.update(HOME=str(home), SKILLKIT_HOME=str(home / "state"))
        project, directory = home / "project", home / ".claude/projects/project"
        directory.mkdir(parents=True)
        all_skills = Library(arguments.skills_directory).discoverable_skills
        for index, skill in enumerate(random.Random(0).sample(all_skills, arguments.skills)):
            (project / f"skills/{index}").mkdir(parents=True)
            shutil.copy(skill.path, project / f"skills/{index}/SKILL.md")
        library = Library(workspace=project)
        library.prepare_search()
        total_bytes = arguments.megabytes * 1_000_000
        turn_count = write_transcripts(
            directory, project, library.skills, prompts, total_bytes, arguments.turns_per_file
        )
        print(f"{arguments.megabytes:,} MB, {turn_count:,} prompts, {arguments.skills:,} skills")
        commands = {
            "json.loads loop": ["-c", JSON_LOOP_SCRIPT, directory],
            "first run": ["-m", "skillkit", "usage"],
            "rerun": ["-m", "skillkit", "usage"],
            "rerun, --json": ["-m", "skillkit", "usage", "--json"],
        }
        results = {
            name: measure_process(command, cwd=project) for name, command in commands.items()
        }
    for name, (seconds, cpu_seconds, megabytes) in results.items():
        ratio = cpu_seconds / results["json.loads loop"][1]
        print(
            f"{name:16} {seconds:.2f} s, CPU {cpu_seconds:.2f} s ({ratio:.2f}x), {megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main()
