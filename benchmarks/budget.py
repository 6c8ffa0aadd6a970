"""Time `skillkit budget`, first and second run, beside bare tiktoken on the same text.

    python benchmarks/budget.py SKILLS_DIRECTORY [--rounds N]

Each figure is a whole process. The first run starts with no cache at all, so it also finds and
parses the skills. Bare tiktoken gets the finished texts in one file and loads the vocabulary
with its own loader from a local copy.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from skillkit.disclosure.catalog import format_catalog_entry
from skillkit.disclosure.content import decode_text_content, list_model_files
from skillkit.library import Library
from skillkit.tokens import vocabulary

TIKTOKEN_SCRIPT = """
import json, sys, tiktoken, tiktoken.load
ranks = tiktoken.load.load_tiktoken_bpe(sys.argv[1])
encoding = tiktoken.Encoding("o200k", pat_str=sys.argv[2], mergeable_ranks=ranks, special_tokens={})
with open(sys.argv[3]) as file:
    print(sum(len(encoding.encode_ordinary(text)) for text in json.load(file)))
"""


def iterate_texts(library):
    directories = {skill.folder for skill in library.skills}
    for skill in library.skills:
        yield "" if skill.manual else format_catalog_entry(skill)
        yield library.load(skill.id)
        for name in list_model_files(skill, skill.read().body):
            path = skill.folder / name
            if next(parent for parent in path.parents if parent in directories) == skill.folder:
                yield decode_text_content(path.read_bytes()) or ""


def time_command(command, **environment):
    """Run `command`; return its wall seconds, CPU seconds and output."""
    before, start = os.times(), time.perf_counter()
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    wall, after = time.perf_counter() - start, os.times()
    return wall, sum(after[2:4]) - sum(before[2:4]), process.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    budget_command = [
        sys.executable,
        "-m",
        "skillkit",
        "budget",
        "--json",
        "--root",
        arguments.root,
    ]
    runs = {"bare tiktoken": [], "first budget": [], "second budget": []}
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["SKILLKIT_HOME"] = f"{temp_directory}/setup"
        library = Library(arguments.root)
        ranks, texts = Path(temp_directory, "ranks"), Path(temp_directory, "texts.json")
        compressed_path = Path(vocabulary.__file__).parent / "data" / "o200k_base.tiktoken.gz"
        ranks.write_bytes(gzip.decompress(compressed_path.read_bytes()))
        texts.write_text(json.dumps(list(iterate_texts(library))), encoding="ascii")
        tiktoken_command = [
            sys.executable,
            "-c",
            TIKTOKEN_SCRIPT,
            ranks,
            vocabulary.VOCABULARIES["o200k_base"][1],
            texts,
        ]
        # An installed package has its bytecode, whatever this checkout has.
        os.environ |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": f"{temp_directory}/bytecode",
        }
        time_command(budget_command, SKILLKIT_HOME=f"{temp_directory}/warm-up")
        for number in range(arguments.rounds):
            runs["bare tiktoken"].append(time_command(tiktoken_command, TIKTOKEN_CACHE_DIR=""))
            for name in ("first budget", "second budget"):
                runs[name].append(
                    time_command(budget_command, SKILLKIT_HOME=f"{temp_directory}/{number}")
                )
    report, tiktoken_count = (
        json.loads(runs["second budget"][0][2]),
        int(runs["bare tiktoken"][0][2]),
    )
    print(f"{len(library.skills):,} skills, {report['everything']:,} tokens")
    print(f"{tiktoken_count:,} tokens by bare tiktoken\n")
    print("| Run | Wall s | CPU s | Ratio to the row above, wall | CPU |\n|---|---|---|---|---|")
    previous_times = None
    for name, results in runs.items():
        wall, cpu = (median(result[column] for result in results) for column in (0, 1))
        ratios = (
            f"{wall / previous_times[0]:.2f} | {cpu / previous_times[1]:.2f}"
            if previous_times
            else " | "
        )
        print(f"| {name} | {wall:.2f} | {cpu:.2f} | {ratios} |")
        previous_times = wall, cpu


if __name__ == "__main__":
    main()
