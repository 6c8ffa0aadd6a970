"""The interface of a judge, which says what skills a request would load, and the offline judge."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from math import isclose, log
from typing import Protocol

from skillkit.library import Library
from skillkit.search.analyzer import COMMON_TERMS, extract_terms, is_bigram
from skillkit.skill.model import Skill

# One distinctive word of a two-word request reaches this score. A longer request needs more.
MIN_TRIGGER_SCORE = 0.85
MAX_TIED_SKILLS = 10

# Half of all descriptions say "use this skill when the user...".
_COMMON_TERMS = COMMON_TERMS.union(extract_terms("skill user"))
_AVERAGE_DESCRIPTION_TERMS = 35
# Added to the skill count, so that inverse document frequency is defined for a single skill.
_SMOOTHING_SKILL_COUNT = 11


@dataclass(frozen=True)
class Verdict:
    """A judge's answer for one request."""

    load_rates: Mapping[str, float] = field(default_factory=dict)  # The share of runs, by skill id.
    error: str = ""  # Why the judge gave no answer. This never counts as a miss.


class Judge(Protocol):
    """Decides which skills a request would load."""

    @property
    def name(self) -> str: ...

    @property
    def run_count(self) -> int: ...

    def get_caveat(self, library: Library) -> str:
        """Return what a reader must know to interpret the verdicts on `library`, or ""."""

    def judge_queries(self, library: Library, queries: Sequence[str]) -> list[Verdict]:
        """Return a verdict for each of `queries`, for which the skills in `library` compete."""


class LexicalJudge:
    """The offline judge. It compares a request's words with names and descriptions."""

    name = "offline"
    run_count = 1

    def get_caveat(self, library: Library) -> str:
        return (
            "The offline judge is a lexical stand-in for a model: it matches words, not meaning. "
            "Confirm with --judge MODEL."
        )

    def judge_queries(self, library: Library, queries: Sequence[str]) -> list[Verdict]:
        ranker = DescriptionRanker(library.discoverable_skills)
        return [_make_verdict(ranker.rank_skills(query, MAX_TIED_SKILLS)) for query in queries]


class DescriptionRanker:
    """BM25 over the catalog's text. A word that occurs once, in one description, scores about 1.

    The search index is no substitute: it also reads bodies, which a model does not see.
    """

    def __init__(self, skills: Sequence[Skill]) -> None:
        self._skills = skills
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        for index, skill in enumerate(skills):
            counts = Counter(extract_terms(skill.description))
            saturation = 0.7 * (0.25 + 0.75 * counts.total() / _AVERAGE_DESCRIPTION_TERMS)
            weights = {term: 1.7 * count / (count + saturation) for term, count in counts.items()}
            for term in set(extract_terms(skill.name)):
                weights[term] = weights.get(term, 0) + 1
            for term, weight in weights.items():
                self._postings[term][index] = weight

    def rank_skills(self, query: str, limit: int) -> list[tuple[Skill, float]]:
        """Return up to `limit` skills with their scores for `query`, highest first."""
        query_weights = {term: _get_query_weight(term) for term in extract_terms(query)}
        # A long request shares some word with any description by chance.
        length_norm = sum(query_weights.values()) ** 0.25
        skill_count = len(self._skills) + _SMOOTHING_SKILL_COUNT
        scores: dict[int, float] = defaultdict(float)
        for term, query_weight in query_weights.items():
            postings = self._postings.get(term, {})
            idf = log(skill_count / (len(postings) + 0.5)) / log(skill_count / 1.5)
            term_weight = query_weight * idf / length_norm
            for index, weight in postings.items():
                scores[index] += term_weight * weight
        return [(self._skills[i], scores[i]) for i in nlargest(limit, scores, scores.__getitem__)]


def _get_query_weight(term: str) -> float:
    if term in _COMMON_TERMS or term.isdigit():
        return 0.4
    return 0.6 if is_bigram(term) else 1  # Adjacent bigrams share a character.


def _make_verdict(ranked: list[tuple[Skill, float]]) -> Verdict:
    # Skills with equal scores share the request, so that neither passes by its sort order.
    tied_skills = [
        skill
        for skill, score in ranked
        if score >= MIN_TRIGGER_SCORE and isclose(score, ranked[0][1])
    ]
    return Verdict({skill.id: 1 / len(tied_skills) for skill in tied_skills})
