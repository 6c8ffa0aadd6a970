"""Parse a query into weighted terms, with their synonyms and spelling corrections."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from math import log, log1p

from skillkit.search.analyzer import COMMON_TERMS, extract_terms, extract_words, is_bigram
from skillkit.search.fields import format_id_term, format_name_term
from skillkit.search.spelling import correct_spelling
from skillkit.search.store import IndexStore
from skillkit.search.vocabulary import GENERIC_TERMS, SYNONYMS, expand_idioms

MAX_QUERY_LENGTH = 20_000
MAX_TERM_COUNT = 128
MAX_CORRECTION_COUNT = 16

# Weights relative to an ordinary word.
COMMON_TERM_WEIGHT = 0.4
BIGRAM_WEIGHT = 0.6  # Bigrams overlap, so a word of three characters counts twice.
SYNONYM_WEIGHT = 0.7
CORRECTION_WEIGHT = 0.7
# A query of more terms than this has words enough of its own, so its synonyms weigh less.
SHORT_QUERY_TERM_COUNT = 5
IDF_EXPONENT = 0.7

_HYPHENATED_WORD = re.compile(r"\b\w++(?:-\w++)+")


@dataclass(frozen=True)
class ParsedQuery:
    """A query with the statistics of one library applied."""

    terms: list[str]  # In order, with those that no skill has.
    # For each term that a skill may match, the weights of the indexed terms that can stand for it:
    # itself, its synonyms and its correction. A skill scores for the best one.
    variants: dict[str, dict[str, float]]
    pairs: dict[tuple[str, str], float]  # The weight of each two adjacent terms.
    exact_keywords: set[str]  # The whole query, as a name and as an id.
    name_keywords: set[str]  # Each hyphenated word, as a name.


def parse_query(store: IndexStore, query: str) -> ParsedQuery:
    """Parse the first `MAX_QUERY_LENGTH` characters of `query`, for the skills in `store`."""
    query = query[:MAX_QUERY_LENGTH]
    text = expand_idioms(query)
    terms = extract_terms(text)
    corrections = _find_corrections(store, dict(zip(terms, extract_words(text), strict=True)))
    occurrence_counts = Counter(terms)
    synonym_weight = SYNONYM_WEIGHT * min(1, SHORT_QUERY_TERM_COUNT / (len(occurrence_counts) or 1))

    variants: dict[str, dict[str, float]] = {}
    for position, term in enumerate(terms):
        if term in variants:
            continue
        factors = dict.fromkeys(SYNONYMS.get(term, ()), synonym_weight) | {term: 1}
        if term in corrections:
            factors[corrections[term]] = CORRECTION_WEIGHT
        # A repeated word counts less each time.
        weight = 3 * occurrence_counts[term] / (occurrence_counts[term] + 2)
        weight *= _get_position_weight(position, term)
        weight *= COMMON_TERM_WEIGHT if term in COMMON_TERMS or term.isdigit() else 1
        variants[term] = {
            variant: weight * factor * compute_idf(skill_count, len(store.skills))
            for variant, factor in factors.items()
            if (skill_count := store.count_skills("text", variant))
        }
    heaviest = sorted(filter(variants.get, variants), key=lambda t: -max(variants[t].values()))
    variants = {term: variants[term] for term in heaviest[:MAX_TERM_COUNT]}

    pairs: dict[tuple[str, str], float] = {}
    for position, (first, second) in enumerate(pairwise(terms), 1):
        if first in variants and second in variants and len(pairs) < MAX_TERM_COUNT:
            pairs.setdefault((first, second), _get_position_weight(position, second))
    return ParsedQuery(
        terms,
        variants,
        pairs,
        {format_name_term(query), format_id_term(query)},
        set(map(format_name_term, _HYPHENATED_WORD.findall(query)[:MAX_TERM_COUNT])),
    )


def compute_idf(skill_count: float, library_size: int) -> float:
    """Return BM25's inverse document frequency of a term that `skill_count` skills have.

    It is scaled to be 1 for a term of a single skill, at any `library_size`.
    """
    size = library_size + 10  # Smoothing keeps the result meaningful in a library of one skill.
    skill_count = min(max(skill_count, 1), library_size)
    return float((log(size / (skill_count + 0.5)) / log(size / 1.5)) ** IDF_EXPONENT)


def _get_position_weight(position: int, term: str) -> float:
    # Requests state the task first and the details later.
    return (BIGRAM_WEIGHT if is_bigram(term) else 1) / (1 + 0.15 * log1p(position / 5))


def _find_corrections(store: IndexStore, words: dict[str, str]) -> dict[str, str]:
    """Return a corrected term for each of `words`, given by term, that seems to be mistyped."""
    # In a large library, a few authors have made the same typo.
    max_typo_count = len(store.skills) // 2000
    suspects = [
        term
        for term in words
        if not (term in COMMON_TERMS or term in GENERIC_TERMS or term in SYNONYMS)
        and store.count_skills("text", term) <= max_typo_count
    ]
    corrections = {}
    for term in suspects[:MAX_CORRECTION_COUNT]:
        for correction in extract_terms(correct_spelling(store, words[term]) or ""):
            if store.count_skills("text", correction) > 20 * store.count_skills("text", term):
                corrections[term] = correction
    return corrections
