"""How often `suggest_skills` names the right skill, and how often it names one needlessly.

    python benchmarks/suggestions.py CORPUS benchmarks/requests/held-out.txt [--queries QUERIES]

CORPUS has a directory of skills for each collection that the request file names. Each collection is
measured alone, as random subsets of 5 and 15 skills, and among other skills of the corpus. QUERIES,
in the format of ranking.py, adds a row for its requests, each against its own collection.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean

from ranking import get_relative_directory, print_table, read_queries

from skillkit import Library
from skillkit.search.index import SearchIndex

SUBSET_SIZES = (5, 5, 5, 15, 15)
DISTRACTOR_COUNT = 900


def read_requests(path):
    """Return lists of (prompt, acceptable skill names), by tuple of collections."""
    requests = defaultdict(list)
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            collections = tuple(line.strip("[]").split())
        elif line and not line.startswith("#"):
            names, _, prompt = line.partition("|")
            requests[collections].append((prompt.strip().replace("\\n", "\n"), set(names.split())))
    return requests


def generate_cases(corpus, requests, queries):
    """Yield (row label, skills, requests) for each library to measure."""
    rng = random.Random(0)
    no_skill_requests = requests.pop(())
    all_skill_requests = []
    for collections, own_requests in requests.items():
        skills = [skill for skill in corpus if skill.collection in collections]
        yield "One collection", skills, own_requests + no_skill_requests
        skill_requests = [request for request in own_requests if request[1]]
        all_skill_requests += skill_requests
        expected_names = {name for _, names in skill_requests for name in names}
        expected_skills = [skill for skill in skills if skill.name in expected_names]
        for size in SUBSET_SIZES:
            subset = rng.sample(expected_skills, min(size, len(expected_skills)))
            answerable = [r for r in skill_requests if r[1] & {skill.name for skill in subset}]
            yield f"{size} skills", subset, answerable + rng.sample(no_skill_requests, 35)
        mixed = list(dict.fromkeys(skills + rng.sample(corpus, min(DISTRACTOR_COUNT, len(corpus)))))
        yield "About 1,000 skills", mixed, skill_requests + rng.sample(no_skill_requests, 60)
    yield f"{len(corpus):,} skills", corpus, all_skill_requests + no_skill_requests

    names = {get_relative_directory(skill): skill.name for skill in corpus}
    by_collection = defaultdict(list)
    for query in queries:
        if expected_names := {names[path] for path in query["gold"] if path in names}:
            by_collection[query["gold"][0].split("/")[0]].append((query["query"], expected_names))
    for collection, own_requests in by_collection.items():
        skills = [skill for skill in corpus if skill.collection == collection]
        yield "Authors' requests, one collection", skills, own_requests + no_skill_requests


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("requests", type=Path)
    parser.add_argument("--queries", type=Path)
    parser.add_argument("--embedding-model", default="")
    arguments = parser.parse_args()
    corpus = list(Library([arguments.corpus]).discoverable_skills)
    queries = read_queries(arguments.queries) if arguments.queries else []
    results = defaultdict(lambda: defaultdict(list))
    for label, skills, requests in generate_cases(
        corpus, read_requests(arguments.requests), queries
    ):
        index = SearchIndex(None, arguments.embedding_model)
        for prompt, expected_names in requests:
            for purpose in ("suggest", "load"):
                matches = index.find_relevant(skills, prompt, 3, purpose=purpose)
                names = {match.skill.name for match in matches}
                outcome = names & expected_names if expected_names else names
                results[label][purpose, bool(expected_names)].append(bool(outcome))
    columns = [(purpose, needed) for purpose in ("suggest", "load") for needed in (True, False)]
    print_table(
        [
            "Library (requests with + without a skill)",
            *("Right skill named", "Needless suggestion", "Right skill loaded", "Needless load"),
        ],
        [
            [
                f"{label} ({len(row['load', True]):,} + {len(row['load', False]):,})",
                *(f"{mean(row[column]):.1%}" for column in columns),
            ]
            for label, row in results.items()
        ],
    )


if __name__ == "__main__":
    main()
