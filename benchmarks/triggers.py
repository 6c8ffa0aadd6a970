"""Measure the offline judge of `skillkit eval` on labelled requests.

    python benchmarks/triggers.py QUERIES.jsonl[.xz] DIRECTORY_OF_COLLECTIONS...

A request is {"query", "gold": [skill], "not": [skill]}, where a skill is the path of its directory
below one of the arguments, and starts with its collection. Precision and recall are those that
`eval` reports, pooled over all skills. "Right when it chooses" also counts a wrong skill's win.
"""

import argparse
import json
import lzma
import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from skillkit import Library
from skillkit.evals.cases import TriggerCase
from skillkit.evals.judges import LexicalJudge
from skillkit.evals.report import CaseOutcome


class Request(NamedTuple):
    query: str
    positive_ids: list[str]
    negative_ids: list[str]


def list_statuses(request, verdict, should_trigger):
    case = TriggerCase(request.query, should_trigger)
    ids = request.positive_ids if should_trigger else request.negative_ids
    return [CaseOutcome(case, verdict, id).status for id in ids]


def measure_judge(library, trials):
    """Return a table row for `trials`, which are pairs of competing skills and their requests."""
    counts = Counter()
    for skills, requests in trials:
        queries = [request.query for request in requests]
        verdicts = LexicalJudge().judge_queries(library.with_skills(skills), queries)
        for request, verdict in zip(requests, verdicts, strict=True):
            counts.update(
                positives=bool(request.positive_ids),
                negatives=bool(request.negative_ids),
                choices=bool(request.positive_ids and verdict.load_rates),
                hits=int("passed" in list_statuses(request, verdict, True)),
                false_triggers=int("false-trigger" in list_statuses(request, verdict, False)),
            )
    fractions = [
        (counts["hits"], counts["positives"]),
        (counts["hits"], counts["positives"] and counts["hits"] + counts["false_triggers"]),
        (counts["hits"], counts["choices"]),
        (counts["false_triggers"], counts["negatives"]),
    ]
    cells = [f"{count / total:.0%}" if total else "n/a" for count, total in fractions]
    return [f"{counts['positives']:,} + {counts['negatives']:,}", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("directories", type=Path, nargs="+")
    arguments = parser.parse_args()
    library = Library(arguments.directories)
    skills_by_path = {s.path.parent.relative_to(s.root).as_posix(): s for s in library.skills}
    collections = defaultdict(list)
    for path, skill in skills_by_path.items():
        collections[path.split("/")[0]].append(skill)
    open_file = lzma.open if arguments.queries.suffix == ".xz" else open
    with open_file(arguments.queries, "rt", encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if row["gold"] or row["not"]]

    by_collection, by_skill, by_unrelated_skill = (defaultdict(list) for _ in range(3))
    choose = random.Random(0).choice
    for row in rows:
        query, collection = row["query"], (row["gold"] + row["not"])[0].split("/")[0]
        positives, negatives = ([skills_by_path[p].id for p in row[key]] for key in ("gold", "not"))
        by_collection[collection].append(Request(query, positives, negatives))
        for id in positives[:1]:
            by_skill[id].append(Request(query, [id], []))
        for id in negatives[:1]:
            by_skill[id].append(Request(query, [], [id]))
        id = choose(collections[choose([name for name in collections if name != collection])]).id
        by_unrelated_skill[id].append(Request(query, [], [id]))

    all_requests = [request for requests in by_collection.values() for request in requests]
    trials_by_title = {
        "The skill alone": [([library.get(id)], r) for id, r in by_skill.items()],
        "Its own collection": [(collections[name], r) for name, r in by_collection.items()],
        f"All {len(library.skills):,} skills": [(library.skills, all_requests)],
        "An unrelated skill alone": [
            ([library.get(id)], requests) for id, requests in by_unrelated_skill.items()
        ],
    }
    print(
        "| Library | Requests: should + should not | Recall | Precision | Right when it chooses "
        "| False triggers |\n|---|---|---|---|---|---|"
    )
    for title, trials in trials_by_title.items():
        print(f"| {' | '.join([title, *measure_judge(library, trials)])} |")


if __name__ == "__main__":
    main()
