"""Small libraries to search, and large ones generated from a seed."""

import random

from skillkit import Library
from tests.support import write_skill

OFFICE_DESCRIPTIONS = {
    "pdf-tools": "Merge, split and rotate PDF documents. Use when the user has PDF files.",
    "spreadsheet": "Build Excel workbooks with formulas and charts. Use for tabular data.",
    "cluster-deploy": "Deploy containers to Kubernetes with Helm. Use to roll out a release.",
    "resume-writer": "Write a résumé and a cover letter. Use when applying for a job.",
    "git-history": "Rebase branches and squash commits. Use to tidy a repository's history.",
}
RANDOM_WORDS = [a + b + c for a in ("zu", "qo", "xi") for b in "bdgkmn" for c in ("ak", "op", "uv")]


def write_office_skills(root, names=OFFICE_DESCRIPTIONS):
    for name in names:
        write_skill(root / name, OFFICE_DESCRIPTIONS[name])


def generate_text(rng, word_count):
    return " ".join(rng.choices(RANDOM_WORDS, range(1, len(RANDOM_WORDS) + 1), k=word_count))


def write_random_skills(root, count, seed=0):
    rng = random.Random(seed)
    for number in range(count):
        write_skill(
            root / f"n{number}", generate_text(rng, 6), generate_text(rng, rng.randint(1, 80))
        )


def scan_skills(root):
    return Library([root]).skills


def list_ids(matches):
    return [match.skill.id for match in matches]


def run_sample_queries(index, skills):
    """Return the ids and scores for a fixed set of queries, some of them mistyped."""
    rng = random.Random(1)
    queries = [generate_text(rng, rng.randint(1, 6)) for _ in range(8)] + ["zubakk xinopp", "n3"]
    return [[(m.skill.id, m.score) for m in index.search(skills, q, 8)] for q in queries]
