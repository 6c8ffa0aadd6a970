"""How often search finds the right skill, and how often a request that needs none gets one.

    python benchmarks/ranking.py SKILLS_DIRECTORY QUERIES [--set NAME]... [--skip NAME]...

QUERIES has a JSON object on each line, and may be compressed with xz:

    {"set": "office", "query": "join these PDFs", "gold": ["docs/pdf"], "not": []}

`gold` lists the expected skills' directories, relative to SKILLS_DIRECTORY, and `not` those that
must not rank first. When both are empty, the request needs no skill.
"""

import argparse
import json
import lzma
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean, quantiles

from skillkit import Library
from skillkit.search.index import SearchIndex


def read_queries(path):
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def get_relative_directory(skill):
    return skill.path.parent.relative_to(skill.root).as_posix()


def list_directories(matches):
    return [get_relative_directory(match.skill) for match in matches]


def compute_metrics(directories, gold):
    """Return Hit@1, Recall@5, Recall@10 and MRR@10."""
    ranks = [rank for rank, directory in enumerate(directories, 1) if directory in gold]
    recalls = [sum(rank <= depth for rank in ranks) / len(gold) for depth in (5, 10)]
    return [1 in ranks, *recalls, 1 / ranks[0] if ranks else 0]


def compute_column_means(rows):
    return [mean(column) for column in zip(*rows, strict=True)]


def print_table(header, rows):
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")


def report_ranking(search, queries):
    metrics, near_miss_failures, durations = defaultdict(list), [], []
    for query in queries:
        start = time.process_time()
        matches = search(query["query"], 10)
        durations.append(time.process_time() - start)
        directories = list_directories(matches)
        if query["gold"]:
            metrics[query["set"]].append(compute_metrics(directories, query["gold"]))
        if query["not"]:
            near_miss_failures.append(bool(directories) and directories[0] in query["not"])
    means = {
        f"{name} ({len(rows)})": compute_column_means(rows)
        for name, rows in sorted(metrics.items())
    }
    means["Mean of the sets"] = compute_column_means(means.values())
    print_table(
        ["Set (requests)", "Hit@1", "Recall@5", "Recall@10", "MRR@10"],
        [[name, *(f"{100 * value:.1f}" for value in row)] for name, row in means.items()],
    )
    median, p95 = (1000 * quantiles(durations, n=20)[index] for index in (9, 18))
    print(f"\nCPU time of a search: median {median:.1f} ms, p95 {p95:.1f} ms")
    if near_miss_failures:
        rate = mean(near_miss_failures)
        print(f"A `not` skill ranks first: {rate:.1%} of {len(near_miss_failures)}")


def report_relevance(find_relevant, queries):
    positives = [query for query in queries if query["gold"]]
    negatives = [query for query in queries if not query["gold"] and not query["not"]]
    if not negatives:
        return

    def measure_purpose(purpose):
        def select(query):
            return set(list_directories(find_relevant(query["query"], 3, purpose=purpose)))

        recall = mean(bool(select(query) & set(query["gold"])) for query in positives)
        false_positive_rate = mean(bool(select(query)) for query in negatives)
        return [purpose, f"{recall:.1%}", f"{false_positive_rate:.1%}"]

    print_table(
        [
            "Purpose",
            f"Right skill, of {len(positives)} requests that need one",
            f"Any skill, of {len(negatives)} that need none",
        ],
        map(measure_purpose, ("suggest", "load")),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("skills", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--set", action="append", default=[], help="use only this set")
    parser.add_argument("--skip", action="append", default=[], help="leave this set out")
    parser.add_argument("--embedding-model", default="")
    arguments = parser.parse_args()
    queries = [
        query
        for query in read_queries(arguments.queries)
        if query["set"] not in arguments.skip
        and (not arguments.set or query["set"] in arguments.set)
    ]
    if sum(bool(query["gold"]) for query in queries) < 2:
        parser.error("fewer than two of the selected queries have a gold skill")

    skills = Library([arguments.skills]).discoverable_skills
    index = SearchIndex(f"benchmark {arguments.skills.resolve()}", arguments.embedding_model)
    start, cpu_start = time.perf_counter(), time.process_time()
    index.sync(skills)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{len(skills):,} skills, indexed in {seconds:.1f} s ({cpu_seconds:.1f} s of CPU time)")
    report_ranking(partial(index.search, skills), queries)
    report_relevance(partial(index.find_relevant, skills), queries)


if __name__ == "__main__":
    main()
