"""How much each term says about one skill.

This is BM25's saturating frequency, taken over the description and over the body. Lengths are
relative to a typical skill's, not to the library's average, so a profile depends on its skill only.
"""

from collections import Counter
from sys import intern

from skillkit.search.analyzer import TERM_ANALYZER
from skillkit.search.fields import SkillText, format_id_term, format_name_term
from skillkit.skill.model import Skill

MAX_SCORED_LENGTH = 100_000
_MAX_CACHED_WORDS = 60_000
_TYPICAL_DESCRIPTION_TERM_COUNT, _TYPICAL_BODY_TERM_COUNT = 35, 900


class _StemCache(dict[str, str]):
    """The stem of each word, or "" for a stop word. A lookup takes half the stemmer's time."""

    def analyze_text(self, text: str) -> list[str]:
        if len(self) > _MAX_CACHED_WORDS:
            self.clear()
        return list(filter(None, map(self.__getitem__, text[:MAX_SCORED_LENGTH].split())))

    def __missing__(self, word: str) -> str:
        stem = self[word] = intern("".join(TERM_ANALYZER.analyze(word)))
        return stem


_STEM_CACHE = _StemCache()


class SkillProfile:
    """The weighted terms of `skill`, whose normalized parts are `text`.

    In `weights`, a term earns up to 1 from the description, up to 1 from the body, and up to a
    quarter from the name. `summary_weights` leaves the body out.
    """

    def __init__(self, skill: Skill, text: SkillText) -> None:
        name, description, metadata, triggers, body = map(_STEM_CACHE.analyze_text, text)
        self.keywords = {format_name_term(skill.name), format_id_term(skill.id)}
        self.name_terms, self.body_term_count = set(name), len(body)
        # Searching these strings costs less than building a set of all pairs.
        self._summary_sequence = " ".join(["", *name, "", *description, ""])
        self._body_sequence = " ".join(["", *body, *metadata, *metadata, *triggers, ""])

        half_count = 0.35 * (1 + len(description) / _TYPICAL_DESCRIPTION_TERM_COUNT)
        self.summary_weights = _saturate_counts(description, half_count)
        for term in self.name_terms:
            self.summary_weights[term] = self.summary_weights.get(term, 0) + 1 / (3 + len(name))

        half_count = 1.2 * (0.2 + 0.8 * len(body) / _TYPICAL_BODY_TERM_COUNT)
        self.weights = _saturate_counts(body + 2 * metadata + 3 * triggers, half_count)
        for term, weight in self.summary_weights.items():
            self.weights[term] = self.weights.get(term, 0) + weight

    def get_pair_weight(self, first: str, second: str) -> float:
        """Return 0 if `first` never precedes `second`, else from 1 to 2.33 by where it does."""
        text = f" {first} {second} "
        count, is_in_summary = self._body_sequence.count(text), text in self._summary_sequence
        return 1 + (count > 1) / 3 + is_in_summary if count or is_in_summary else 0


def _saturate_counts(terms: list[str], half_count: float) -> dict[str, float]:
    """Return a weight for each of `terms` that nears 1 as its count grows past `half_count`."""
    counts = Counter(terms)
    weights = {count: count / (count + half_count) for count in set(counts.values())}
    return dict(zip(counts, map(weights.__getitem__, counts.values()), strict=True))
