"""Advice on a description, from its failed tests.

The advice names at most a few topics, in the requests' words. A list of the missing words would be
pasted into the description, which passes these tests and helps no other request.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from skillkit.evals.report import SkillResult
from skillkit.search.analyzer import COMMON_TERMS, extract_terms
from skillkit.text import truncate_text

MAX_TOPICS = 2
MAX_PHRASE_WORDS = 3

# Requests to any skill contain these.
_GENERIC_TERMS = COMMON_TERMS.union(
    extract_terms("add check code create file fix run set skill task write")
)
_FENCE = re.compile(r"`{3,}+|~{3,}+")
_CODE_SPAN = re.compile(r"`[^`\n]*+`")
# An indented line, a shell prompt, a traceback, or a line with the syntax of a statement.
_CODE_LINE = re.compile(
    r"^(?:\s{2}|\t|[$>@<{}\[\]#]|//|Traceback\b|\w*(?:Error|Exception):"
    r"|(?:def|class|import|from|func|function|const|let|var|return|package|SELECT|FROM|WHERE) )"
    r"|[;{}]$|\):$"
)
_CODE_START = re.compile(r"(?<![\w.])[\w.]++(?:\((?!s\))| ?:?=)|[{]")
# A path, a URL, a file name, an option or an identifier.
_CODE_WORD = re.compile(r"[_\\=<>@$]|://|^--?\w|^[.~]?/|\w\.[a-z]|/.*/|^[a-z]+[A-Z][a-z]")
_WORD_OR_PUNCTUATION = re.compile(r"\w+(?:[-.'’/]\w+)*|[^\w\s]")


def generate_advice(result: SkillResult) -> Iterator[str]:
    """Yield sentences on what would improve `result`. Raises `InputError` as `Skill.read` does."""
    lost_count = len(result.select_outcomes("lost"))
    if lost_count and (topics := _find_topics(result)):
        listing = " and ".join(f'"{phrase}" ({count} of {lost_count})' for phrase, count in topics)
        yield (
            f"Lost requests ask about {listing}, which the description does not mention. If that "
            "is this skill's job, describe the situation in a sentence; do not paste in keywords."
        )
    for competitor_id, count in result.rivals[:1]:
        yield (
            f"{competitor_id} took {count} of {lost_count} lost. Say what sets this skill apart "
            "from it, such as its input or its result; if nothing does, keep only one of them."
        )
    if result.select_outcomes("false-trigger"):
        yield "It triggers on requests that are not its job. Name the narrow job, not the field."
    labels = {outcome.case.should_trigger for outcome in result.scored_outcomes}
    if True not in labels:
        yield "Add requests that should trigger it. Without them, recall is unknown."
    if False not in labels:
        yield "Add near misses that should not trigger it. Without them, precision says nothing."


def _remove_code(query: str) -> str:
    """Return the prose of `query`. A comma replaces each piece of code, and so ends a phrase."""
    prose = " ,\n".join(_FENCE.split(query)[::2])
    lines = []
    for index, line in enumerate(_CODE_SPAN.sub(",", prose).split("\n")):
        # Code that is pasted after a sentence continues to the end of its line.
        text = _CODE_START.split(line, maxsplit=1)[0]
        if index == 0 or not _CODE_LINE.search(line.rstrip()[:200]):
            lines.append(" ".join("," if _CODE_WORD.search(w[:200]) else w for w in text.split()))
    return " , ".join(lines)


def _find_topics(result: SkillResult) -> list[tuple[str, int]]:
    """Return phrases that the description lacks, with the number of lost requests about each."""
    skill = result.skill
    queries = [_remove_code(outcome.case.query) for outcome in result.select_outcomes("lost")]
    # A word that the near misses also use would attract them too.
    near_misses = [o.case.query for o in result.scored_outcomes if not o.case.should_trigger]
    excluded_terms = _GENERIC_TERMS.union(
        extract_terms(" ".join([skill.name, skill.description, *near_misses]))
    )
    term_sets = [set(extract_terms(query)) - excluded_terms for query in queries]
    query_counts = Counter(term for terms in term_sets for term in terms)
    body_counts = Counter(extract_terms(skill.read().body))

    def list_new_terms(phrase: str) -> list[str]:
        return [term for term in extract_terms(phrase) if term in query_counts]

    def score_phrase(phrase: str) -> float:
        # A term that is in several requests and in the body is probably part of the skill's task.
        weights = sorted(
            query_counts[term] + body_counts[term] / (body_counts[term] + 1)
            for term in list_new_terms(phrase)
        )
        return sum(weights[-1:]) + sum(weights[-MAX_PHRASE_WORDS:-1]) / 4

    def count_queries(phrase: str) -> int:
        phrase_terms = list_new_terms(phrase)
        return sum(terms.issuperset(phrase_terms) for terms in term_sets)

    phrases = dict.fromkeys(p for query in queries for p in _extract_phrases(query, query_counts))
    topics: list[tuple[str, int]] = []
    used_terms: set[str] = set()
    for phrase in sorted(phrases, key=score_phrase, reverse=True):
        if used_terms.isdisjoint(terms := list_new_terms(phrase)):
            # The topic of "tax form" and "visa form" is "form".
            word = max(phrase.split(), key=count_queries)
            topic = word if count_queries(phrase) == 1 < count_queries(word) else phrase
            topics.append((truncate_text(topic, 50), count_queries(topic)))
            used_terms.update(terms)
            if len(topics) == MAX_TOPICS:
                break
    return topics


def _extract_phrases(query: str, new_terms: Counter[str]) -> Iterator[str]:
    """Yield the sequences of adjacent words in `query` that have one of `new_terms`."""

    def is_new_word(word: str) -> bool:
        return any(term in new_terms and not term.isdigit() for term in extract_terms(word))

    for is_new, words in groupby(_WORD_OR_PUNCTUATION.findall(query), is_new_word):
        if is_new:
            yield " ".join(list(words)[-MAX_PHRASE_WORDS:])  # English ends a phrase with its noun.
