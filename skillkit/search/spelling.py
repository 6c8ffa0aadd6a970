"""Correct a mistyped word, using the words of skills' names and descriptions.

One typo leaves either the prefix or the suffix of a word intact. So the candidates are the words
that share a prefix or a suffix with the typed one.
"""

from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache, partial
from math import log

from skillkit.search.store import IndexStore

MIN_WORD_LENGTH = 4
_MIN_SIMILARITY = 0.8
# difflib counts a transposition as two edits, but it is the most frequent typo.
_TRANSPOSITION_SIMILARITY = 0.95


def correct_spelling(store: IndexStore, word: str) -> str | None:
    """Return the word in `store` most similar to `word`, or None if it has `word` or none near."""
    if not _is_correctable(word) or store.count_skills("word", word):
        return None
    similarities = _get_word_rater(store.vocabulary)(word)
    scored_words = [
        (similarity + 0.01 * log(skill_count), other)
        for other, similarity in similarities.items()
        if (skill_count := store.count_skills("word", other))
    ]
    return max(scored_words)[1] if scored_words else None


@lru_cache(maxsize=2)  # Each edit makes a new vocabulary, and a server must release the old ones.
def _get_word_rater(vocabulary: str) -> Callable[[str], Mapping[str, float]]:
    # The prompts of one project repeat the words that its skills lack.
    return lru_cache(maxsize=4_096)(partial(_rate_similar_words, vocabulary))


def _rate_similar_words(vocabulary: str, word: str) -> Mapping[str, float]:
    """Return the similarity to `word` of its transpositions and of near words in `vocabulary`."""
    affix_length = max(2, (len(word) - 1) // 3)
    words = {
        *_find_words(vocabulary, f" {word[:affix_length]}"),
        *_find_words(vocabulary, f"{word[-affix_length:]} "),
    }
    candidates = [
        other
        for other in words
        if abs(len(other) - len(word)) <= 1 + len(word) // 8 and _is_correctable(other)
    ]
    similarities = {
        other: SequenceMatcher(None, other, word).ratio()
        for other in get_close_matches(word, candidates, len(candidates) + 1, _MIN_SIMILARITY)
    }
    for index in range(len(word) - 1):
        transposed = word[:index] + word[index + 1] + word[index] + word[index + 2 :]
        similarities[transposed] = _TRANSPOSITION_SIMILARITY
    return similarities


def _find_words(vocabulary: str, affix: str) -> Iterator[str]:
    """Yield the words of `vocabulary` with `affix`, whose space marks the start or end of one."""
    index = 0
    while (index := vocabulary.find(affix, index) + 1) > 0:
        yield vocabulary[vocabulary.rfind(" ", 0, index) + 1 : vocabulary.find(" ", index)]


def _is_correctable(word: str) -> bool:
    return len(word) >= MIN_WORD_LENGTH and word.isalpha()
