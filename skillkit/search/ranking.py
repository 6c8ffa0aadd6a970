"""Rank skills for a query: retrieve candidates from the index, then score their profiles.

The unit of a score is about what a word earns when one skill alone has it, in its description. It
is the same for every query and library size.
"""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest

from tantivy import Query

from skillkit.search.profile import SkillProfile
from skillkit.search.query import ParsedQuery, compute_idf
from skillkit.search.shard import build_sum_query, build_term_query
from skillkit.search.store import IndexStore

CANDIDATE_COUNT = 32
SEMANTIC_CANDIDATE_COUNT = 10

EXACT_NAME_SCORE = 1_000  # More than the words of any query can earn.
NAME_MENTION_SCORE = 0.2
NAME_COVERAGE_BONUS = 0.1
PAIR_WEIGHT = 0.3
REVERSED_PAIR_WEIGHT = 0.12
SIMILARITY_WEIGHT = 2.5

# Retrieval approximates a term's weight in a profile by the fields that have the term.
_FIELD_WEIGHTS = {"text": 0.5, "introduction": 0.3, "summary": 0.7, "name": 0.2}
# The index adds integers, so that a sum does not depend on the order of its terms.
_INDEX_SCORE_SCALE = 256


def rank_skills(
    store: IndexStore, query: ParsedQuery, limit: int, similarities: Mapping[int, float]
) -> list[tuple[int, float]]:
    """Return the keys and scores of the top `limit` skills for `query`, with ties in id order.

    `similarities` has the embedding similarity, by key, of the skills that are near the query.
    """
    if len(store.skills) <= CANDIDATE_COUNT:
        retrieved = list(store.skills)
    else:
        retrieved = store.retrieve_keys(_build_retrieval_query(query), max(limit, CANDIDATE_COUNT))
    nearest = nlargest(SEMANTIC_CANDIDATE_COUNT, similarities, key=similarities.__getitem__)
    candidates = dict.fromkeys(retrieved[:CANDIDATE_COUNT] + nearest)
    ranked = _rank_candidates(store, query, list(candidates), similarities)
    # Further skills rank below the candidates, so that `limit` does not change the first results.
    if ranked and (others := [key for key in retrieved if key not in candidates]):
        tail = _rank_candidates(store, query, others, similarities)
        ranked += [(key, min(score, ranked[-1][1])) for key, score in tail]
    return ranked[: max(limit, 0)]


def _build_retrieval_query(query: ParsedQuery) -> Query:
    scores = {
        (field, term): field_weight * weight
        for variants in reversed(query.variants.values())
        for term, weight in variants.items()
        for field, field_weight in _FIELD_WEIGHTS.items()
    }
    scores |= {("keyword", keyword): 1 for keyword in query.name_keywords}
    scores |= {("keyword", keyword): EXACT_NAME_SCORE for keyword in query.exact_keywords}
    return build_sum_query(
        build_term_query(field, term, max(1, round(_INDEX_SCORE_SCALE * score)))
        for (field, term), score in scores.items()
    )


def _rank_candidates(
    store: IndexStore, query: ParsedQuery, keys: Sequence[int], similarities: Mapping[int, float]
) -> list[tuple[int, float]]:
    """Return those of `keys` that match `query` at all, with their scores, best first."""
    profiles = list(map(store.get_profile, keys))
    # Each column has what one word or pair of the query earns in each profile.
    columns = [_score_variants(variants, profiles) for variants in query.variants.values()]
    for pair, weight in query.pairs.items():
        columns += _score_pair(store, pair, weight, profiles)
    ranked = []
    for key, profile, *parts in zip(keys, profiles, *columns, strict=True):
        score = sum(parts) + NAME_MENTION_SCORE * len(query.name_keywords & profile.keywords)
        if matched_terms := profile.name_terms & query.variants.keys():
            score *= 1 + NAME_COVERAGE_BONUS * (len(matched_terms) / len(profile.name_terms)) ** 2
        score += SIMILARITY_WEIGHT * similarities.get(key, 0)
        score += EXACT_NAME_SCORE * len(query.exact_keywords & profile.keywords)
        if score:
            ranked.append((key, round(score, 4)))
    return sorted(ranked, key=lambda item: (-item[1], store.skills[item[0]].id))


def _score_variants(variants: dict[str, float], profiles: Sequence[SkillProfile]) -> list[float]:
    columns = [
        [weight * profile.weights.get(term, 0) for profile in profiles]
        for term, weight in variants.items()
    ]
    return columns[0] if len(columns) == 1 else list(map(max, *columns, strict=True))


def _score_pair(
    store: IndexStore, pair: tuple[str, str], weight: float, profiles: Sequence[SkillProfile]
) -> Iterator[list[float]]:
    """Yield a column for `pair` and one for its reverse, if a profile has the terms adjacent."""
    first, second = pair
    indices = [i for i, p in enumerate(profiles) if first in p.weights and second in p.weights]
    for terms, order_weight in (pair, PAIR_WEIGHT), ((second, first), REVERSED_PAIR_WEIGHT):
        hits = {i: value for i in indices if (value := profiles[i].get_pair_weight(*terms))}
        if hits:
            idf = _estimate_pair_idf(store, pair, len(hits), len(indices))
            column = [0.0] * len(profiles)
            for index, value in hits.items():
                column[index] = weight * order_weight * idf * value
            yield column


def _estimate_pair_idf(
    store: IndexStore, pair: tuple[str, str], adjacent_count: int, both_count: int
) -> float:
    """Return how much the adjacency of `pair` says, beyond what its two terms say.

    `both_count` candidates have both terms, and `adjacent_count` of those have them adjacent. The
    index has no positions, so the number in the whole library is extrapolated from these.
    """
    size = len(store.skills)
    first_count, second_count = (store.count_skills("text", term) for term in pair)
    other_count = first_count * second_count / size * max(0, 1 - CANDIDATE_COUNT / size)
    # The candidates were chosen to fit the query, so the other skills have the pair less often.
    idf = compute_idf(adjacent_count * (1 + 0.15 * other_count / both_count), size)
    return max(0, idf - 0.2 * (compute_idf(first_count, size) + compute_idf(second_count, size)))
