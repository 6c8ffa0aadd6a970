"""Measure `skillkit validate`.

    python benchmarks/validate.py speed PYTHON_WITH_SKILLS_REF DIRECTORY... [--rounds N]
    python benchmarks/validate.py agreement PYTHON_WITH_SKILLS_REF DIRECTORY
    python benchmarks/validate.py sample COLLECTION... [--select CODES] [--count N] [--seed N]
        [--notes]
    python benchmarks/validate.py swapped DIRECTORY [--seed N]
    python benchmarks/validate.py queries DIRECTORY QUERIES.jsonl[.xz]

`speed` times whole processes beside skills-ref, looped in one process. `agreement` compares the
verdicts of `--spec` and skills-ref. `sample` validates each collection alone and prints a uniform
sample of the errors and warnings, or of the notes, for labelling. `swapped` gives English skills
each other's descriptions, and counts `description-unrelated`. `queries` measures whether skills
with findings are matched less often; a request is
{"query", "gold": [the path of a skill's directory below DIRECTORY]}.
"""

import argparse
import json
import lzma
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import mean, median, stdev

from skillkit import Library
from skillkit.cli.findings import format_full, format_statistics, print_lines
from skillkit.evals.judges import DescriptionRanker
from skillkit.validation.description import check_description, is_english
from skillkit.validation.rules import SkillSource
from skillkit.validation.scope import find_scope

REFERENCE_PROGRAM = """
import json, pathlib, sys, skills_ref
print(json.dumps([skills_ref.validate(pathlib.Path(file).parent) for file in json.load(sys.stdin)]))
"""
SWAP_COUNT = 1_000


def list_skill_files(directory):
    return [str(path) for path in find_scope(None, [directory]).files]


def run_process(command, stdin=""):
    """Return the CPU seconds and the stdout of `command`."""
    start_times = os.times()
    process = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if process.returncode > 1 or not process.stdout:
        sys.exit(process.stderr)
    return sum(os.times()[2:4]) - sum(start_times[2:4]), process.stdout


def measure_speed(arguments):
    seconds = defaultdict(list)
    files = json.dumps(list_skill_files(arguments.directories[0]))
    for _ in range(arguments.rounds):
        reference_command = [arguments.python, "-c", REFERENCE_PROGRAM]
        seconds["skills-ref"].append(run_process(reference_command, files)[0])
        for directory in arguments.directories:
            command = [sys.executable, "-m", "skillkit", "validate", "--root", directory]
            with tempfile.TemporaryDirectory() as os.environ["SKILLKIT_HOME"]:
                for title in ("--spec", "first run", "second run"):
                    options = ["--spec"] * (title == "--spec")
                    seconds[f"{directory.name}, {title}"].append(run_process(command + options)[0])
    print("| Run | CPU seconds, median | Against skills-ref on the first directory |")
    print("|---|---|---|")
    for title, samples in seconds.items():
        ratio = median(samples) / median(seconds["skills-ref"])
        print(f"| {title} | {median(samples):.2f} | {ratio:.2f} |")


def measure_agreement(arguments):
    files = list_skill_files(arguments.directory)
    _, output = run_process([arguments.python, "-c", REFERENCE_PROGRAM], json.dumps(files))
    codes_by_file = defaultdict(set)
    for finding in Library([arguments.directory]).validate(spec=True):
        codes_by_file[str(finding.path)].add(finding.code)
    files_by_outcome = defaultdict(list)
    for file, reference_errors in zip(files, json.loads(output), strict=True):
        if bool(reference_errors) == bool(codes_by_file[file]):
            outcome = "agree: invalid" if reference_errors else "agree: valid"
        elif reference_errors:
            outcome = "only skills-ref: " + " ".join(reference_errors[0].split())[:160]
        else:
            outcome = "only skillkit: " + ", ".join(sorted(codes_by_file[file]))
        files_by_outcome[outcome].append(file)
    for outcome, group in sorted(files_by_outcome.items()):
        print(f"{len(group):6,}  {outcome}\n        such as {group[0]}")


def sample_findings(arguments):
    findings = [
        finding
        for directory in arguments.directories
        for finding in Library([directory]).validate(select=arguments.select)
        if (finding.severity == "note") == arguments.notes
    ]
    print_lines(format_statistics(findings))
    sample = random.Random(arguments.seed).sample(findings, min(arguments.count, len(findings)))
    print(f"\nA sample of {len(sample)}: {dict(Counter(f.code for f in sample))}\n")
    for number, finding in enumerate(sorted(sample, key=lambda f: (f.code, f.path)), 1):
        print_lines([f"# {number}", *format_full([finding])])


def measure_swapped_descriptions(arguments):
    skills = [s for s in Library([arguments.directory]).skills if not s.manual]
    skills = [s for s in skills if is_english(s.description) and is_english(s.read().body)]
    generator, detected_count = random.Random(arguments.seed), 0
    for skill, other in (generator.sample(skills, 2) for _ in range(SWAP_COUNT)):
        source = SkillSource(skill.path, replace(skill.read(), description=other.description))
        detected_count += any(f.code == "description-unrelated" for f in check_description(source))
    print(f"{detected_count:,} of {SWAP_COUNT:,} swapped descriptions were detected.")


def measure_match_rates(arguments):
    library = Library([arguments.directory])
    skills_by_path = {s.path.parent.relative_to(s.root).as_posix(): s for s in library.skills}
    paths_by_code = defaultdict(set)
    for finding in library.validate(select=["description-*", "trigger-*", "name-duplicate"]):
        paths_by_code[finding.code].add(finding.path)
    ranker, hits = DescriptionRanker(library.skills), defaultdict(list)
    open_file = lzma.open if arguments.queries.suffix == ".xz" else open
    with open_file(arguments.queries, "rt", encoding="utf-8") as file:
        for row in map(json.loads, file):
            if expected_skills := [skills_by_path[p] for p in row["gold"] if p in skills_by_path]:
                top_skills = [skill for skill, _ in ranker.rank_skills(row["query"], 5)]
                for skill in expected_skills:
                    hits[skill].append(skill in top_skills)
    groups = {code: [s for s in hits if s.path in paths] for code, paths in paths_by_code.items()}
    reported_paths = set().union(*paths_by_code.values())
    groups["none"] = [skill for skill in hits if skill.path not in reported_paths]
    print("| Finding | Skills | Requests | In the top 5, mean over skills |\n|---|---|---|---|")
    for code, group in sorted(groups.items()):
        rates = [mean(hits[skill]) for skill in group]
        cell = f"{mean(rates):.0%}" if rates else "no data"
        cell += f" ± {2 * stdev(rates) / len(rates) ** 0.5:.0%}" if len(rates) > 4 else ""
        print(f"| {code} | {len(group)} | {sum(len(hits[s]) for s in group):,} | {cell} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    subparsers = parser.add_subparsers(required=True)

    def add_command(name, function, *positionals):
        subparser = subparsers.add_parser(name)
        subparser.set_defaults(function=function)
        for positional in positionals:
            count = "+" if positional == "directories" else None
            subparser.add_argument(positional, type=Path, nargs=count)
        return subparser

    speed = add_command("speed", measure_speed, "python", "directories")
    speed.add_argument("--rounds", type=int, default=3)
    add_command("agreement", measure_agreement, "python", "directory")
    sample = add_command("sample", sample_findings, "directories")
    sample.add_argument("--select", action="append", default=[])
    sample.add_argument("--count", type=int, default=60)
    sample.add_argument("--notes", action="store_true")
    swapped = add_command("swapped", measure_swapped_descriptions, "directory")
    for subparser in (sample, swapped):
        subparser.add_argument("--seed", type=int, default=1)
    add_command("queries", measure_match_rates, "directory", "queries")
    arguments = parser.parse_args()
    arguments.function(arguments)


if __name__ == "__main__":
    main()
