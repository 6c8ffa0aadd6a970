"""Rules that compare a skill with its library: equal names, similar descriptions, listing size."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from skillkit.cache import Cache
from skillkit.errors import InputError
from skillkit.hosts import Host
from skillkit.search.analyzer import extract_terms, is_bigram
from skillkit.skill.discovery import SAMPLE_DIRECTORIES
from skillkit.skill.model import Skill
from skillkit.validation.description import (
    TRIGGER_CLAUSE,
    extract_specific_terms,
    find_frequent_words,
)
from skillkit.validation.rules import format_quoted, get_rules_version
from skillkit.validation.security import mask_keys

# Jaccard similarities of two sets of terms.
MIN_SIMILARITY = 0.5
HIGH_SIMILARITY = 0.75
# Descriptions from one template share even their rarest terms. These caps keep the search linear.
MAX_POSTINGS_PER_TERM = 128
MAX_CANDIDATES = 32
MAX_HELP_WORDS = 4
MAX_BODY_CHARACTERS = 20_000  # A body has named its subject by then.

_PROPER_NAME = re.compile(r"(?<=[\w,] )[A-Z][\w+#]*|\b\w*[a-z][A-Z]\w*|\b[A-Z]{2}\w*|\b\w*\d\w*")
_EXCLUSION_CLAUSE = re.compile(r"(?i)\b(?:not for|(?:do not|don't|never) use|instead)\b")
_NON_PROSE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|https?://\S+|\]\([^)\n]*|\.md\b", re.DOTALL)
_MERGE_HELP = "Their bodies cover the same ground too. Keep one, or merge them."


class CrossSkillFinding(NamedTuple):
    """A finding on the field `key` of the skill file at `path`, whose line is not yet known."""

    path: Path
    key: str
    code: str
    message: str
    help: str
    subject: str = ""  # As in `Finding`.


class Overlap(NamedTuple):
    """The description that is most similar to another."""

    competitor_index: int
    similarity: float
    additional_count: int  # Of further descriptions that are too similar.


class _Profile(NamedTuple):
    name: str
    terms: frozenset[str]
    text: str
    subject_terms: frozenset[str]  # Those that are also in the name, or are proper names.


def check_duplicate_names(
    selected: Mapping[Path, Skill], skills: Sequence[Skill]
) -> Iterator[CrossSkillFinding]:
    """Yield a finding for each of `selected` whose name a different one of `skills` has."""
    skills_by_name: dict[str, list[Skill]] = {}
    for skill in skills:
        skills_by_name.setdefault(skill.name, []).append(skill)
    for path, skill in selected.items():
        namesakes = skills_by_name.get(skill.name, [])
        if other := next((s for s in namesakes[:MAX_CANDIDATES] if _conflicts(skill, s)), None):
            suffix = f" and {len(namesakes) - 2:,} more" if len(namesakes) > 2 else ""
            message = f"{format_quoted([skill.name])} is also the name of {other.path}{suffix}"
            help = "Rename or remove one. Hosts differ in which of them they load."
            # A collection may keep a translation, or a variant for each host, of all its skills.
            subject = str(sorted({path.parent.parent, other.path.parent.parent}))
            yield CrossSkillFinding(path, "name", "name-duplicate", message, help, subject)


def check_overlaps(
    selected: Mapping[Path, Skill], discoverable_skills: Sequence[Skill]
) -> Iterator[CrossSkillFinding]:
    """Yield a finding for each of `selected` that a model could confuse with another skill."""
    by_id = {s.id: s for s in (*discoverable_skills, *selected.values()) if not s.manual}
    skills = list(by_id.values())
    descriptions = [(skill.name, skill.description) for skill in skills]
    key = sha256(ascii([list(by_id), descriptions]).encode()).hexdigest()
    overlaps_by_id = (
        Cache[dict[str, Overlap]]("overlaps", get_rules_version(), dict[str, Overlap])
    ).get_or_compute(
        {key: key},
        lambda _: [{skills[i].id: overlap for i, overlap in find_overlaps(descriptions).items()}],
    )[key]
    pairs = {
        str(path): (skill, skills[overlaps_by_id[skill.id].competitor_index])
        for path, skill in selected.items()
        if skill.id in overlaps_by_id
    }
    pairs = {path: pair for path, pair in pairs.items() if not _is_router_pair(*pair)}
    help_texts = Cache[str]("overlap-help", get_rules_version(), str).get_or_compute(
        {path: skill.digest + other.digest for path, (skill, other) in pairs.items()},
        lambda paths: [_suggest_distinction(*pairs[path]) for path in paths],
    )
    for path, (skill, other) in pairs.items():
        _, similarity, additional_count = overlaps_by_id[skill.id]
        relation = f"descriptions that share {similarity:.0%} of their terms"
        if skill.description.split() == other.description.split():
            relation = "the same description"
        message = f"{format_quoted([skill.id])} and {format_quoted([other.id])} have {relation}"
        if additional_count:
            message += f", as {'do' if additional_count > 1 else 'does'} {additional_count:,} more"
        help = help_texts[path]
        yield CrossSkillFinding(Path(path), "description", "description-overlap", message, help)


def check_listing_budget(
    selected: Mapping[Path, Skill], discoverable_skills: Sequence[Skill], host: Host
) -> Iterator[CrossSkillFinding]:
    """Yield findings for the `selected` descriptions that the listing of `host` cuts or drops."""
    required_length, retained_lengths = _fit_listing(discoverable_skills, host)
    budget_help = (
        f"The {len(discoverable_skills):,} skills need {required_length:,} characters. Shorten "
        "descriptions, make rarely used skills manual-only, or serve them through "
        "`skillkit connect`."
    )
    for path, skill in selected.items():
        if (length := retained_lengths.get(skill.id)) is None:
            continue
        effect = f"keeps only {length} characters of" if length else "can lose"
        listing = f"{host.title}'s listing of {host.max_listing_chars:,} characters"
        message = f"{format_quoted([skill.id])} {effect} its description in {listing}"
        yield CrossSkillFinding(path, "description", "listing-budget", message, budget_help)
        clause = TRIGGER_CLAUSE.search(skill.description)
        if length and clause and clause.end() > length:
            message = f"{host.title} cuts the description before it says when to use the skill"
            help = "Say when to use it first."
            yield CrossSkillFinding(path, "description", "trigger-cut-off", message, help)


def find_overlaps(descriptions: Sequence[tuple[str, str]]) -> dict[int, Overlap]:
    """Return, by index into the (name, description) pairs, each one's closest competitor."""
    profiles = [_build_profile(name, description) for name, description in descriptions]
    indexes_by_terms: dict[object, list[int]] = {}
    for index, profile in enumerate(profiles):
        indexes_by_terms.setdefault(profile.terms or profile.text, []).append(index)
    groups = list(indexes_by_terms.values())
    neighbors: dict[int, list[tuple[float, int]]] = {}
    for first, second, similarity in find_similar_pairs([profiles[g[0]].terms for g in groups]):
        neighbors.setdefault(first, []).append((similarity, second))
        neighbors.setdefault(second, []).append((similarity, first))
    overlaps = {}
    for group_index, group in enumerate(groups):
        closest = sorted(neighbors.get(group_index, []), reverse=True)[:MAX_CANDIDATES]
        for index in group:
            matches, competitor_count = [], 0
            for similarity, other_index in [(1.0, group_index), *closest]:
                for candidate in groups[other_index][:MAX_CANDIDATES]:
                    if _is_confusable(profiles[index], profiles[candidate], similarity):
                        matches.append((candidate, similarity))
                        competitor_count += len(groups[other_index]) - (other_index == group_index)
                        break
            if matches:
                overlaps[index] = Overlap(*matches[0], competitor_count - 1)
    return overlaps


def find_similar_pairs(term_sets: Sequence[frozenset[str]]) -> Iterator[tuple[int, int, float]]:
    """Yield the indexes and the similarity of each pair that reaches `MIN_SIMILARITY`.

    This is prefix filtering: such a pair must share some of its rarest terms.
    """
    frequencies = Counter(chain.from_iterable(term_sets))
    rarest_first = sorted(frequencies, key=lambda term: (frequencies[term], term))
    ranks = {term: rank for rank, term in enumerate(rarest_first)}
    postings_by_term: dict[str, list[int]] = {}
    for index, terms in enumerate(term_sets):
        min_shared_count = math.ceil(MIN_SIMILARITY * len(terms) - 1e-9)
        prefix = sorted(terms, key=ranks.__getitem__)[: len(terms) - min_shared_count + 3]
        posting_lists = [postings_by_term.setdefault(term, []) for term in prefix]
        hits = Counter(chain.from_iterable(p[-MAX_POSTINGS_PER_TERM:] for p in posting_lists))
        min_hit_count = min(min_shared_count, 3)
        for other_index in [other for other, count in hits.items() if count >= min_hit_count]:
            shared_count = len(terms & term_sets[other_index])
            similarity = shared_count / (len(terms) + len(term_sets[other_index]) - shared_count)
            if similarity >= MIN_SIMILARITY:
                yield other_index, index, similarity
        for postings in posting_lists:
            postings.append(index)


def _conflicts(skill: Skill, other: Skill) -> bool:
    if skill is other or os.path.realpath(skill.path) == os.path.realpath(other.path):
        return False
    # A sample project's skills are never installed beside those of the repository around it.
    if not SAMPLE_DIRECTORIES.isdisjoint(set(skill.path.parts[:-2]) ^ set(other.path.parts[:-2])):
        return False
    # Hosts qualify a plugin's skills with its name, so two plugins may each have a `status`.
    plugin_roots = {skill.plugin_root, other.plugin_root}
    return None in plugin_roots or len(plugin_roots) == 1


def _is_router_pair(skill: Skill, other: Skill) -> bool:
    """Return whether one skill contains the other, and so repeats its terms to route to it."""
    if skill.description == other.description:
        return False
    return skill.folder.is_relative_to(other.folder) or other.folder.is_relative_to(skill.folder)


def _build_profile(name: str, description: str) -> _Profile:
    terms = frozenset(extract_specific_terms(description))
    name_terms = extract_terms(" ".join([name, *_PROPER_NAME.findall(description)]))
    text = " ".join(description.casefold().split())
    return _Profile(name, terms, text, terms.intersection(name_terms))


def _is_confusable(first: _Profile, second: _Profile, similarity: float) -> bool:
    if first.name == second.name:
        return False  # `name-duplicate` covers this.
    if first.text == second.text:
        return True
    # "Automates Jira" and "Automates Slack" may share every other word and still be clear.
    distinct_subject_count = bool(first.subject_terms - second.terms) + bool(
        second.subject_terms - first.terms
    )
    if similarity < HIGH_SIMILARITY:
        # Character bigrams, which stand for words in some scripts, are weaker evidence.
        shared_word_count = sum(not is_bigram(term) for term in first.terms & second.terms)
        if distinct_subject_count or shared_word_count < 4:
            return False
    elif distinct_subject_count == 2:
        return False
    # Descriptions that exclude each other's cases share terms for that very reason.
    if _EXCLUSION_CLAUSE.search(first.text) and _EXCLUSION_CLAUSE.search(second.text):
        return False
    if _is_variant(first, second) or _is_variant(second, first):
        return False
    return not (_emphasizes_name(first, second) and _emphasizes_name(second, first))


def _is_variant(profile: _Profile, other: _Profile) -> bool:
    """Return whether its name and description share a word that `other` lacks: "reply all"."""
    name_words, description_words, other_words = (
        re.findall(r"[^\W_]+", text.casefold())
        for text in (profile.name, profile.text, f"{other.name} {other.text}")
    )
    # The first word is usually a verb, for which `other` may have a synonym.
    words = set(name_words).intersection(description_words[1:]).difference(other_words)
    return any(other.terms.isdisjoint(extract_terms(word)) for word in words)


def _emphasizes_name(profile: _Profile, other: _Profile) -> bool:
    """Return whether a term of only its name is more frequent in its text than in `other`."""
    counts, other_counts = Counter(extract_terms(profile.text)), Counter(extract_terms(other.text))
    terms = set(extract_terms(profile.name)).difference(extract_terms(other.name))
    return any(counts[term] > other_counts[term] for term in terms)


def _suggest_distinction(skill: Skill, other: Skill) -> str:
    texts = [_read_prose(skill), _read_prose(other)]
    terms, other_terms = (set(extract_terms(text)) for text in texts)
    if len(terms & other_terms) >= HIGH_SIMILARITY * max(len(terms), len(other_terms)):
        return _MERGE_HELP
    described_terms = set(extract_terms(f"{skill.description} {other.description}"))
    clauses = [
        f"only {format_quoted([name])} is about {format_quoted(words)}"
        for name, text, excluded_terms in (
            (skill.name, texts[0], other_terms),
            (other.name, texts[1], terms),
        )
        if (words := find_frequent_words(text, MAX_HELP_WORDS, described_terms | excluded_terms))
    ]
    if not clauses:
        return _MERGE_HELP
    return f"Say in each when to prefer it. Going by their bodies, {'; '.join(clauses)}."


@lru_cache(maxsize=256)
def _read_prose(skill: Skill) -> str:
    """Return the prose of the body, with its headings repeated for weight."""
    with suppress(InputError):
        prose = _NON_PROSE.sub(" ", mask_keys(skill.read().body)[:MAX_BODY_CHARACTERS])
        return " ".join([prose, *re.findall(r"(?m)^#+ (.*)", prose) * 2])
    return ""


def _fit_listing(skills: Sequence[Skill], host: Host) -> tuple[int, dict[str, int]]:
    """Return the length of the full listing, and by id what remains of each cut description."""
    lengths = {s.id: len(s.description[: host.max_listing_entry_chars]) for s in skills}
    markup_length = host.listing.entry_overhead_chars if host.listing else len("- : \n")
    name_lengths = {skill.id: len(skill.name) + markup_length for skill in skills}
    required_length = sum(lengths.values()) + sum(name_lengths.values())
    available_length = host.max_listing_chars
    if available_length is None or required_length <= available_length:
        return required_length, {}
    if host.listing_reserves_names:
        available_length -= sum(name_lengths.values())
    else:
        lengths = {id: length + name_lengths[id] for id, length in lengths.items()}
    if host.listing_overflow == "shorten":
        limit = _compute_fair_share(sorted(lengths.values()), max(available_length, 0))
        return required_length, {id: limit for id, length in lengths.items() if length > limit}
    retained_lengths = {}
    for id, length in lengths.items():
        available_length -= length
        if available_length < 0:
            retained_lengths[id] = 0
    return required_length, retained_lengths


def _compute_fair_share(ascending_lengths: list[int], available_length: int) -> int:
    """Return the largest limit on one length at which all fit in `available_length`."""
    for index, length in enumerate(ascending_lengths):
        if length > (share := available_length // (len(ascending_lengths) - index)):
            return share
        available_length -= length
    return max(ascending_lengths, default=0)
