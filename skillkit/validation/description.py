"""Rules on whether a description gives a model a reason to choose the skill.

The rules that depend on grammar or vocabulary apply to English only.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from typing import Any

from skillkit.hosts import HOSTS
from skillkit.search.analyzer import COMMON_TERMS, STOP_WORDS, extract_terms
from skillkit.skill.scaffold import PLACEHOLDER_DESCRIPTION
from skillkit.validation.rules import Finding, SkillSource, format_quoted

# With more distinctive terms than this, a description names its use cases without a "Use when".
MAX_TERMS_WITHOUT_TRIGGER = 10
# A list is keyword stuffing if it reaches one of these item counts and shares of the description.
STUFFING_THRESHOLDS = ((7, 1.0), (10, 0.75), (20, 0.5))
# A description is unrelated if the body has at most this share of its distinctive terms, and none
# of them is among the body's most frequent words.
MAX_UNRELATED_SHARE = 1 / 3
FREQUENT_WORD_COUNT = 10

# Not "of", "for" or "to", which are also Dutch, Danish or Polish.
_FUNCTION_WORDS = frozenset(
    """
    the and with from this that these into when whenever your you using use used or it
    its are how what any about their them which help helps does stuff things
    """.split()  # noqa: SIM905
)
# Common in other languages that share the alphabet, and rare in English.
_FOREIGN_WORDS = frozenset(
    """
    de la el los las y para una un por que del en con cuando le les des et pour une du avec dans
    der die das und für mit von zu bei wenn ein eine il di che della com uma em não quando os het
    een van voor och att för og til av af med når się na dla jest ve bir için ile dan untuk yang
    """.split()  # noqa: SIM905
)
_COMMON_VERBS = frozenset(
    """
    add analyse analyze build check clean convert create debug deploy draft edit extract fill find
    fix format generate handle make manage merge parse process read review run search send split
    summarise summarize translate validate write
    """.split()  # noqa: SIM905
)
# Words that any description might contain, and that therefore name no task.
_GENERIC_WORDS = """
    use used using useful user users skill skills help helps helper helpful assist assistant
    assistance agent ask asks asked want wants need needs needed request requests mention mentions
    say says trigger triggers invoke whenever work works working task tasks thing things stuff
    various general generic purpose misc miscellaneous many multiple several different kind kinds
    related relevant appropriate necessary needed handle handles provide provides tool tools utility
    utilities support supports everything good great best better powerful comprehensive simple basic
    advanced expert specialist way ways make get like including include e g ie eg new one always
    description todo tbd placeholder replace insert here goes claude
    """
# These can distinguish two descriptions, but a description of only these matches any request.
_BROAD_WORDS = """
    amazing automate automation awesome code coding common content custom data developer development
    document easier efficient file guidance guide guideline improve life manage management operation
    practice process productive productivity project toolkit workflow
    """
# Section headings that occur in any body.
_SECTION_WORDS = """
    applicable checklist instructions limitations note output overview prerequisites reference scope
    section setup step summary usage
    """
TRIGGER_CLAUSE = re.compile(
    r"""(?ix) \b(?: when(?:ever)? | if | any\ ?time | trigger\w* | activat\w+ | invok\w+
    | (?:use|used|useful|load|loaded|apply|applies|run|call|consult|read)
      \ (?:(?:this|it|the|only|also|proactively|skill|especially|immediately)\ )*
      (?:for|to|on|in|at|as|with|across|before|after|during|while|once|whether|where|this
      |proactively)
    | (?:ideal|best|perfect|suitable|suited|designed|intended|good|great|applicable|relevant)
      \ (?:for|to)
    | for\ (?:\w+ing|tasks|requests|questions|users|anyone|any|teams)
    | (?:before|after|during|while)\ \w+ | users?\ (?:asks?|wants?|needs?|says?|mentions?)
    | ^use | use\ cases? | keywords?\: | not\ for )(?!\w)"""
)
_QUOTED_REQUEST = re.compile(r"""(?<!\w)["“'][^"“”']+ \w""")
_PLACEHOLDER = re.compile(r"\W*(?:(?:TODO|TBD|FIXME)\s*(?:[:\]-]|$)|(?i:lorem ipsum))")
_LIST_SEPARATORS = ("[,;|•·]", " - ", "/", "#")
# A package, module or file name, such as `@scope/name`, `azure-identity` or `System.Text.Json`.
_IDENTIFIER = re.compile(r"^[(`]*@|`|\w[-_.:]+\w")
# The last words before a list of product or package names, which a description may enumerate.
_NAME_LIST_INTRODUCTION = re.compile(
    r"(?i)\b(?:packages?|librar(?:y|ies)|import\w{0,3}|modules?|crates?|gems?|frameworks?|sdks?"
    r"|dependenc(?:y|ies)|depends|includ(?:es|ing)|such as|uses|using|with|covers|supports)\b"
)
_TRIGGER_FIELD = re.compile(
    r"(?i)(?:(?:auto|activation)[-_ ]?)?(?:triggers?(?:[-_ ]?\w+)?|keywords|activation"
    r"|(?:use|activate|invoke)s?[-_ ]?(?:when|for)|when(?:[-_ ]?to[-_ ]?use)?)"
)
# A value that says how the skill starts, and not for which requests.
_TRIGGER_MODE = re.compile(r"(?i)(?:explicit|implicit|manual|auto|on.demand|true|false)\w{0,7}")
_PHRASE_SEPARATOR = re.compile(r"[,;|\n，、]|[.?!](?: |$)| / ")
# The stemmer keeps the `s` of plurals such as "SLOs" and "APIs".
_ACRONYM_PLURAL = re.compile(r"(?<=[A-Z]{2})s\b")


def check_description(source: SkillSource) -> Iterator[Finding]:
    """Yield the findings on the description and the trigger fields of `source`."""
    document = source.document
    if document.get_flag("disable-model-invocation", False):
        return  # No model sees the description.
    description = document.description
    when_to_use = _flatten_value(document.fields.get("when_to_use", ""))
    english = is_english(description, document.body)

    def make_description_finding(code: str, cause: str, help: str) -> Finding:
        return source.make_value_finding("description", code, f"the description {cause}", help)

    if cause := _explain_vagueness(description, document.name, english):
        help = "Name the actions, the things acted on, and the requests that call for it."
        yield make_description_finding("description-vague", cause, help)
    elif cause := _explain_stuffing(description, english):
        help = "Write sentences: what it does, then when to use it. A model matches on meaning."
        yield make_description_finding("description-stuffed", cause, help)
    elif english and _lacks_trigger(description):
        cause = "says what the skill does, but not when to use it"
        help = 'Add "Use when ...", with the requests that call for it in a user\'s own words.'
        if when_to_use:
            help = "Move `when_to_use` into it; only Claude Code reads that field."
        finding = make_description_finding("description-no-trigger", cause, help)
        yield replace(finding, subject="description")
    if english and (topics := _find_unrelated_topics(description, document.name, document.body)):
        cause = "and the body are about different things"
        help = f"Describe what the body does. It is mostly about {format_quoted(topics)}."
        yield make_description_finding("description-unrelated", cause, help)
    listed_text = f"{description} {when_to_use}".strip()
    yield from _check_truncation(source, listed_text)
    yield from _check_trigger_fields(source, listed_text)


def is_english(text: str, body: str = "") -> bool:
    """Return whether `text` is English. A fragment is, if an English `body` has its words."""
    letters = "".join(filter(str.isalpha, text[:2_000]))
    if len(letters.encode("ascii", "ignore")) < 0.97 * len(letters):
        return False
    words = re.findall(r"[^\W\d_]+", text[:2_000].lower())
    if not words:
        return False
    foreign_count = sum(word in _FOREIGN_WORDS for word in words)
    starts_with_verb = not _COMMON_VERBS.isdisjoint((words[0], words[0][:-1], words[0][:-2]))
    if starts_with_verb + sum(word in _FUNCTION_WORDS for word in words) > 2 * foreign_count:
        return True
    if foreign_count:
        return False
    terms = extract_distinctive_terms(text)
    body_terms = extract_terms(body.replace(text, "")) if body and is_english(body) else []
    return len(terms.difference(body_terms)) <= len(terms) / 4


def extract_specific_terms(text: str) -> set[str]:
    """Return the terms of `text`, without those that any description might contain."""
    return set(extract_terms(text)) - _get_generic_terms()


def extract_distinctive_terms(text: str) -> set[str]:
    """Return the specific terms of `text` that could select a skill by themselves."""
    return set(extract_terms(text)) - _get_weak_terms()


def find_frequent_words(text: str, max_count: int, excluded_terms: Iterable[str] = ()) -> list[str]:
    """Return up to `max_count` frequent distinctive words of `text`, one for each term."""
    words, used_terms = [], {*excluded_terms, *extract_terms(_SECTION_WORDS)}
    for word, _ in Counter(re.findall(r"\b[^\W\d_]{3,20}\b", text.lower())).most_common():
        if terms := extract_distinctive_terms(word) - used_terms:
            words.append(word)
            used_terms |= terms
            if len(words) == max_count:
                break
    return words


@cache
def _get_generic_terms() -> frozenset[str]:
    return frozenset(extract_terms(_GENERIC_WORDS))


@cache
def _get_weak_terms() -> frozenset[str]:
    # "go" is also a programming language.
    return _get_generic_terms().union(COMMON_TERMS, extract_terms(_BROAD_WORDS)) - {"go"}


def _flatten_value(value: object) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    return ", ".join(map(_flatten_value, value)) if isinstance(value, list) else str(value)


def _lacks_trigger(description: str) -> bool:
    if TRIGGER_CLAUSE.search(description) or _QUOTED_REQUEST.search(description):
        return False
    return len(extract_distinctive_terms(description)) <= MAX_TERMS_WITHOUT_TRIGGER


def _explain_vagueness(description: str, name: str, english: bool) -> str:
    template_text = PLACEHOLDER_DESCRIPTION.format(name.replace("-", " "))
    if _PLACEHOLDER.match(description) or description == template_text:
        return "is a placeholder"
    terms = extract_distinctive_terms(description)
    if terms and terms <= set(extract_terms(name)):
        return "adds nothing to the name"
    if (english and len(terms) <= 1) or re.fullmatch(r"[A-Za-z]+\.?", description):
        return "is too vague to match a request"
    return ""


def _explain_stuffing(description: str, english: bool) -> str:
    letters = "".join(filter(str.isalpha, description))
    if len(letters.encode("ascii", "ignore")) < 0.9 * len(letters):
        return ""  # Other scripts separate words and list items differently.
    all_words = description.split()
    # An identifier becomes a function word, so that it is neither a keyword nor a repetition.
    words = [w if w.isalpha() or not _IDENTIFIER.search(w[:200]) else "a" for w in all_words]
    text = " ".join(words)
    for term, count in Counter(extract_terms(text)).most_common(1):
        if count >= 6 and count >= len(words) / 3:
            spellings = (word for word in re.findall(r"\w+", text) if term in extract_terms(word))
            return f"repeats {format_quoted([next(spellings, term)])} {count} times"
    for is_connective, group in groupby(words, _is_connective):
        if not is_connective and (count := len(list(group))) >= (10 if english else 15):
            return f"has a string of {count} keywords"
    for separator in _LIST_SEPARATORS:
        if count := _count_list_keywords(re.split(separator, text)):
            return f"is mostly a list of {count} keywords"
    return ""


def _is_connective(word: str) -> bool:
    """Return whether `word` shows grammar: a short word, a participle or punctuation."""
    return (
        len(word) <= 2
        or word.lower() in STOP_WORDS
        or word.endswith(("ing", "ed"))
        or not word.isalpha()
    )


def _count_list_keywords(items: list[str]) -> int:
    """Return the length of the longest run of short `items` if it is stuffing, else 0."""
    items = [item for item in items if item.strip()]
    word_counts = [len(item.split()) for item in items]
    groups = groupby(range(len(items)), lambda index: word_counts[index] <= 3)
    indexes = max((list(group) for is_short, group in groups if is_short), key=len, default=[])
    if not indexes:
        return 0
    introduction = items[max(indexes[0] - 1, 0)].rpartition(". ")[2]
    if _NAME_LIST_INTRODUCTION.search(introduction):
        return 0
    share = sum(word_counts[index] for index in indexes) / sum(word_counts)
    is_stuffing = any(
        len(indexes) >= min_count and share >= min_share
        for min_count, min_share in STUFFING_THRESHOLDS
    )
    return len(indexes) if is_stuffing else 0


def _find_unrelated_topics(description: str, name: str, body: str) -> list[str]:
    """Return the frequent words of `body` if `description` is about something else."""
    terms = extract_distinctive_terms(description)
    # Nearly every body opens with a word of both name and description, which is a cheap test.
    name_terms = extract_specific_terms(name).intersection(extract_terms(description))
    if len(terms) < 3 or any(name_terms.intersection(extract_terms(body[:n])) for n in (80, 1_000)):
        return []
    body_terms = extract_distinctive_terms(body)
    if len(body_terms) < 15 or len(terms & body_terms) > MAX_UNRELATED_SHARE * len(terms):
        return []
    proper_names = set(re.findall(r"(?<=[\w,] )[A-Z]\w*", description))
    if not is_english(body) or (proper_names and proper_names <= set(re.findall(r"\w+", body))):
        return []
    topics = find_frequent_words(body, FREQUENT_WORD_COUNT)
    return topics[:4] if terms.isdisjoint(extract_terms(" ".join(topics))) else []


def _check_truncation(source: SkillSource, listed_text: str) -> Iterator[Finding]:
    for host in HOSTS.values():
        limit = host.max_listing_entry_chars
        if not limit or len(listed_text) <= limit:
            continue
        index = listed_text.rfind(" ", 0, limit) + 1
        if phrases := _find_uncovered_phrases(listed_text[index:], listed_text[:index]):
            key = "when_to_use" if "when_to_use" in source.document.fields else "description"
            message = (
                f"{host.title} cuts the listing at {limit:,} characters, "
                f"losing {format_quoted(phrases, 4)}"
            )
            help = "Shorten it, and put the requests that call for the skill first."
            yield source.make_value_finding(key, "trigger-cut-off", message, help)


def _check_trigger_fields(source: SkillSource, listed_text: str) -> Iterator[Finding]:
    fields = {key: value for key, value in source.document.fields.items() if key != "when_to_use"}
    for key_path, text in islice(_find_trigger_fields(fields), 5):
        if _TRIGGER_MODE.fullmatch(text):
            continue
        phrases = _find_uncovered_phrases(text, f"{source.document.name} {listed_text}")
        # One omitted phrase among several is usually a synonym that a model infers.
        if len(phrases) >= 2 or (phrases and len(_split_phrases(text)) == 1):
            key = key_path[-1]
            message = (
                f"no host reads {format_quoted([key])}, "
                f"and the description lacks {format_quoted(phrases)}"
            )
            help = "Work the cases that matter into the description's sentences."
            line = source.find_nested_line(key_path[0], key)
            finding = source.make_key_finding(key, "trigger-unread", message, help, line)
            # Marketplaces index `keywords`, so its author may not expect a host to read it.
            severity = "note" if key.lower() == "keywords" else finding.severity
            yield replace(finding, severity=severity, subject=key)


def _find_trigger_fields(
    fields: dict[str, Any], *parent_keys: str
) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, value in fields.items():
        if _TRIGGER_FIELD.fullmatch(key):
            yield (*parent_keys, key), _flatten_value(value)
        elif isinstance(value, dict) and (parent_keys or key == "metadata"):
            yield from _find_trigger_fields(value, *parent_keys, key)


def _split_phrases(text: str) -> list[str]:
    phrases = (phrase.strip(" \t\"'") for phrase in _PHRASE_SEPARATOR.split(text))
    return [phrase for phrase in phrases if phrase and "*" not in phrase]  # Not file patterns.


def _find_uncovered_phrases(text: str, description: str) -> list[str]:
    """Return the phrases of `text` of which `description` lacks most distinctive terms."""
    known_terms = {
        *extract_terms(description),
        *extract_terms(_ACRONYM_PLURAL.sub("", description)),
    }
    phrases = []
    for phrase in _split_phrases(text):
        terms = extract_distinctive_terms(_ACRONYM_PLURAL.sub("", phrase))
        if len(terms - known_terms) > len(terms) / 2:
            phrases.append(phrase)
            known_terms |= terms
    return phrases
