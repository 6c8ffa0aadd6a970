"""Select the skills that are relevant to a prompt. For most prompts there are none.

A search score only orders the skills for one query. The evidence computed here is comparable
between prompts and libraries, so one threshold serves them all. `benchmarks/suggestions.py`
measures the thresholds.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import fsum, log, sqrt
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from skillkit.search.analyzer import COMMON_TERMS, is_bigram
from skillkit.search.profile import SkillProfile
from skillkit.search.query import BIGRAM_WEIGHT, ParsedQuery, compute_idf, parse_query
from skillkit.search.ranking import rank_skills
from skillkit.search.store import IndexStore
from skillkit.search.vocabulary import GENERIC_TERMS, SYNONYMS, TECHNICAL_TERMS

if TYPE_CHECKING:
    from skillkit.search.embeddings import SkillEmbeddings


class Threshold(NamedTuple):
    """The evidence that the best skill needs, and the fraction of it that the others need."""

    min_evidence: float
    min_ratio: float


class _Variant(NamedTuple):
    """An indexed term that can stand for a word of the prompt."""

    term: str
    weight: float
    summary_idf: float
    body_idf: float


# A needless suggestion costs a line, but a needless load costs a whole body and can mislead.
THRESHOLDS = {
    "suggest": Threshold(min_evidence=0.58, min_ratio=0.4),
    "load": Threshold(min_evidence=0.8, min_ratio=0.75),
}

CANDIDATE_COUNT = 12
MAX_WHOLE_PROMPT_LENGTH = 4_000
EXCERPT_LENGTH = 300

# How much a word says about the subject of a prompt, relative to an ordinary word.
COMMON_TERM_WEIGHT = 0.25
GENERIC_TERM_WEIGHT = 0.4
SYNONYM_WEIGHT = 0.85
CORRECTION_WEIGHT = 0.5  # A small library lacks many words that are spelled correctly.
SHORT_BODY_TERM_COUNT = 100
# A prompt whose words weigh more than this in total also matches more of them by chance.
SHORT_PROMPT_WEIGHT = 4.5
LENGTH_PENALTY = 0.75  # For each factor of e above that weight.
# In a prompt this many times as heavy, a frequent word in a skill's body is no evidence at all.
MAX_RELATIVE_LENGTH_FOR_FREQUENT_TERMS = 1.25
EXCERPT_PENALTY = 0.3  # Each excerpt is one more chance of a match.
# One shared word may be meant in another sense, so the strongest word is discounted.
STRONGEST_WORD_DISCOUNT = 0.3
NAME_COVERAGE_WEIGHT = 0.55
NAME_MENTION_EVIDENCE = 1.0
# Distinctive words that are in no description show a subject that the library lacks.
UNKNOWN_WORD_PENALTY = 0.5
SIMILARITY_WEIGHT = 1.6
SIMILARITY_PENALTY = 0.3  # What similarity adds by chance to a short prompt.
SIMILARITY_LENGTH_EXPONENT = 0.75  # How that grows with the prompt's relative length.
SIZE_PENALTY = 0.08  # For each factor of e in the number of skills.
OWN_WORK_BONUS = 0.2
QUESTION_PENALTY = 0.55

_FREQUENT_TERMS = COMMON_TERMS | GENERIC_TERMS | TECHNICAL_TERMS
_SENTENCE_BOUNDARY = re.compile(r"\n|(?<=[.:?!])\s")
_SOURCE_CODE = re.compile(r"^[\s#]|[={};]|\w[(\[]")
_GENERAL_QUESTION = re.compile(
    r"\W*+(?:what|whats|who|when|where|which|is|are|explain|define|tell me"
    r"|how (?:many|much|far|long|old|often|do you|does)|why (?:is|are|do|does))\b"
)
_OWN_WORK = re.compile(r"\b(?:my|our|we|us|this|these|should)\b")
_ERROR_OUTPUT = re.compile(
    r"Traceback \(most recent|(?:Error|Exception|error|ERROR|fatal|panic)(?:\[\w++\]| TS\d++)?: \w"
    r"|Exception in thread|ERR!|panicked at|[Ss]egmentation fault"
)


def select_relevant_skills(
    store: IndexStore,
    prompt: str,
    limit: int,
    threshold: Threshold,
    embeddings: SkillEmbeddings | None,
) -> list[tuple[int, float]]:
    """Return the keys and evidence of up to `limit` skills that pass `threshold`, best first."""
    evidence: dict[int, float] = {}
    for text in _list_excerpts(prompt):
        penalty = 0 if text == prompt.strip() else EXCERPT_PENALTY
        for key, value in _compute_evidence(store, text, limit, embeddings).items():
            evidence[key] = max(round(value - penalty, 4), evidence.get(key, 0))
    best = max(evidence.values(), default=0)
    if best < threshold.min_evidence:
        return []
    selected = [item for item in evidence.items() if item[1] >= threshold.min_ratio * best]
    return sorted(selected, key=lambda item: (-item[1], store.skills[item[0]].id))[: max(limit, 0)]


def _list_excerpts(prompt: str) -> set[str]:
    """Return the texts that may state the request in `prompt`, which pasted text would dilute."""
    prompt = prompt.strip()
    excerpts = {prompt} if len(prompt) <= MAX_WHOLE_PROMPT_LENGTH else set()
    if len(prompt) > EXCERPT_LENGTH:
        for part, step in (prompt[:EXCERPT_LENGTH], 1), (prompt[-EXCERPT_LENGTH:], -1):
            sentences = _SENTENCE_BOUNDARY.split(part)[::step]
            sentence = next((text for text in sentences if len(text.split()) > 2), "")
            if not _SOURCE_CODE.search(sentence):
                excerpts.add(sentence)
    # The words of an error message describe the failing program, not the task.
    if _ERROR_OUTPUT.search(prompt, 0, MAX_WHOLE_PROMPT_LENGTH):
        excerpts.add("debug this error")
    return excerpts


def _compute_evidence(
    store: IndexStore, text: str, limit: int, embeddings: SkillEmbeddings | None
) -> dict[int, float]:
    """Return the evidence, by key, that each of the skills that rank best fits `text`."""
    query = parse_query(store, text)
    similarities = embeddings.compute_similarities(text) if embeddings else {}
    # Pairs take a third of the ranking's time, and were measured to add nothing to the evidence.
    ranked = rank_skills(store, replace(query, pairs={}), max(limit, CANDIDATE_COUNT), similarities)
    if not ranked:
        return {}
    total_weight = sum(map(_get_subject_weight, set(query.terms)))
    relative_length = max(1, total_weight / SHORT_PROMPT_WEIGHT)
    length_factor = 1 / sqrt(relative_length)
    frequent_term_factor = max(
        0, 1 - (relative_length - 1) / (MAX_RELATIVE_LENGTH_FOR_FREQUENT_TERMS - 1)
    )
    words = [_list_variants(store, query, term, frequent_term_factor) for term in query.variants]
    term_weights = {v.term: v.weight for v in sorted(chain(*words), key=attrgetter("weight"))}
    offset = _rate_phrasing(text, is_short=relative_length == 1)
    offset -= SIZE_PENALTY * log(len(store.skills)) + LENGTH_PENALTY * log(relative_length)
    if embeddings:  # The model knows words that no description has.
        offset -= SIMILARITY_PENALTY * relative_length**SIMILARITY_LENGTH_EXPONENT
    else:
        unknown_share = _count_unknown_words(store, query) / (total_weight + 1)
        # A few descriptions lack most words, whatever the subject.
        offset -= UNKNOWN_WORD_PENALTY * unknown_share * min(1, len(store.skills) / 15)
    evidence = {}
    for key, _ in ranked:
        profile = store.get_profile(key)
        scores = [_score_word(variants, profile) for variants in words]
        name_weights = [term_weights.get(term, 0) for term in profile.name_terms]
        is_named = bool(profile.keywords & (query.exact_keywords | query.name_keywords))
        evidence[key] = (
            length_factor * (sum(scores) - STRONGEST_WORD_DISCOUNT * max(scores, default=0))
            + NAME_COVERAGE_WEIGHT * fsum(name_weights) / (len(name_weights) or 1)
            + NAME_MENTION_EVIDENCE * is_named
            + SIMILARITY_WEIGHT * similarities.get(key, 0)
            + offset
        )
    return evidence


def _get_subject_weight(term: str) -> float:
    if term in COMMON_TERMS or term.isdigit():
        return COMMON_TERM_WEIGHT
    if term in GENERIC_TERMS or len(term) == 1:
        return GENERIC_TERM_WEIGHT
    return BIGRAM_WEIGHT if is_bigram(term) else 1


def _count_unknown_words(store: IndexStore, query: ParsedQuery) -> int:
    return sum(
        not any(store.count_skills("summary", variant) for variant in query.variants.get(term, ()))
        for term in set(query.terms)
        if _get_subject_weight(term) == 1
    )


def _rate_phrasing(text: str, *, is_short: bool) -> float:
    """A request about the user's own work often needs a skill; a general question seldom does."""
    if len(text) > EXCERPT_LENGTH:
        return 0
    if _OWN_WORK.search(text.lower()):
        return OWN_WORK_BONUS if is_short else 0  # Nearly every long prompt has such a word.
    return -QUESTION_PENALTY if _GENERAL_QUESTION.match(text.lower()) else 0


def _list_variants(
    store: IndexStore, query: ParsedQuery, term: str, frequent_term_factor: float
) -> list[_Variant]:
    """Return the variants of `term`. `frequent_term_factor` scales a frequent word in a body."""
    factors = dict.fromkeys(SYNONYMS.get(term, ()), SYNONYM_WEIGHT) | {term: 1}
    return [
        _Variant(
            variant,
            _get_subject_weight(term) * factors.get(variant, CORRECTION_WEIGHT),
            compute_idf(store.count_skills("summary", variant), len(store.skills)),
            compute_idf(store.count_skills("text", variant), len(store.skills))
            * (frequent_term_factor if variant in _FREQUENT_TERMS else 1),
        )
        for variant in query.variants[term]
    ]


def _score_word(variants: Sequence[_Variant], profile: SkillProfile) -> float:
    # A body of a few lines cannot confirm the description, and must not count against it.
    imputed_share = 0.8 * max(0, 1 - profile.body_term_count / SHORT_BODY_TERM_COUNT)
    best = 0.0
    for term, weight, summary_idf, body_idf in variants:
        if total := profile.weights.get(term):
            summary = profile.summary_weights.get(term, 0)
            body = max(total - summary, imputed_share * summary)
            best = max(best, weight * (summary * summary_idf + body * body_idf))
    return best
