"""Convert text to search terms, in the same way for skills and for queries."""

import re
import unicodedata
from functools import cache, lru_cache
from operator import add

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

_MAX_WORD_BYTES = 64
_MAX_CACHED_RUN_LENGTH = 8
# Unicode normalization takes quadratic time on a run of combining marks.
_NORMALIZATION_CHUNK_LENGTH = 200

STOP_WORDS = frozenset(
    """
    a about after again all also am an and any anyone anything are aren as at be because been
    before being both but by can cannot could couldn d did didn do does doesn doing don each either
    else etc for from had has hasn have haven having he hello her here hey hi him his how i if in
    into is isn it its itself just let ll m may me might mine must my myself no nor not of on only
    onto or other our ours please re s shall she should shouldn so some someone something such t
    than thank thanks that the their them then there these they this those to too us ve very via
    was wasn we were what when where whether which while who whom whose why will with won would
    wouldn you your yours
    """.split()  # noqa: SIM905
)

# Unlike the form with `+`, this one lets the regex engine skip ASCII text quickly.
_NON_ASCII_TEXT = re.compile(r"[^\0-\x7f][^\0-\x7f]*")
_ASCII_BYTES = bytes(range(128))
_FOLDED_CHARACTER = re.compile(r"[\w\u00ad\u200c\u200d\u0300-\u036f]")
_CAMEL_CASE_WORD = re.compile(r"\b(?=\w+?[A-Z])\w++")
_CAMEL_CASE_BOUNDARY = re.compile(
    r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
)
# The stemmer does not reduce plurals without a vowel: PDFs, LLMs.
_ACRONYM_PLURAL = re.compile(r"s (?<= [b-df-hj-np-tv-xz]{2}[b-df-hj-np-rt-xz]s )")
_PUNCTUATION_TO_SPACE = bytes(b if b > 127 or chr(b).isalnum() else 32 for b in range(256))


def _build_analyzer(*filters: Filter) -> TextAnalyzer:
    builder = TextAnalyzerBuilder(Tokenizer.whitespace())
    for token_filter in filters:
        builder = builder.filter(token_filter)
    return builder.build()


# These read the output of `normalize_text`. tantivy's indexing threads run them without the GIL.
_WORD_FILTERS = Filter.remove_long(_MAX_WORD_BYTES + 1), Filter.custom_stopword(list(STOP_WORDS))
TERM_ANALYZER = _build_analyzer(*_WORD_FILTERS, Filter.ascii_fold(), Filter.stemmer("english"))
WORD_ANALYZER = _build_analyzer(*_WORD_FILTERS)


def extract_terms(text: str) -> list[str]:
    """Return the stems of the words of `text`, in order and without stop words.

    Case and accents are folded, `camelCase` yields itself and its parts, and scripts that are
    written without spaces yield overlapping character bigrams.
    """
    return TERM_ANALYZER.analyze(normalize_text(text))


def extract_words(text: str) -> list[str]:
    """Return the words that `extract_terms` finds in `text`, without stemming them."""
    return WORD_ANALYZER.analyze(normalize_text(text))


def normalize_text(text: str, *, split_camel_case: bool = True) -> str:
    """Return the words of `text`, folded and with spaces around each.

    `split_camel_case` is several times slower than the rest, so a long text can go without it.
    """
    # In most texts the only non-ASCII characters are punctuation, which needs no folding.
    non_ascii = text.encode(errors="replace").translate(None, _ASCII_BYTES).decode()
    if _FOLDED_CHARACTER.search(non_ascii):
        data = _NON_ASCII_TEXT.sub(lambda match: _fold_run(match[0]), text).encode()
    else:
        data = text.encode("ascii", errors="replace")
    text = data.translate(_PUNCTUATION_TO_SPACE).decode()
    if split_camel_case:
        text = _CAMEL_CASE_WORD.sub(_append_camel_case_parts, text)
    return _ACRONYM_PLURAL.sub(" ", f" {text.casefold()} ")


def is_bigram(term: str) -> bool:
    """Return whether `term` is a character bigram of a script that is written without spaces."""
    return not term.isascii() and bool(_compile_unsegmented_pattern().match(term))


def _append_camel_case_parts(match: re.Match[str]) -> str:
    parts = _CAMEL_CASE_BOUNDARY.split(match[0])
    return " ".join([match[0], *parts]) if len(parts) > 1 else match[0]


def _fold_run(text: str) -> str:
    # Most runs are a dash, an arrow or an accented letter, and recur.
    return _fold_short_run(text) if len(text) <= _MAX_CACHED_RUN_LENGTH else _fold_non_ascii(text)


def _fold_non_ascii(text: str) -> str:
    """Return `text` without accents or punctuation, and with unsegmented scripts as bigrams."""
    text = "".join(map(_fold_character, text))
    if text.isascii():
        return text
    size = _NORMALIZATION_CHUNK_LENGTH
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    text = "".join(unicodedata.normalize("NFC", chunk) for chunk in chunks)
    return _compile_unsegmented_pattern().sub(_format_bigrams, text)


_fold_short_run = lru_cache(maxsize=4_096)(_fold_non_ascii)


@lru_cache(maxsize=16_384)
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf":  # Soft hyphens and joiners occur inside words.
        return ""
    if category[0] not in "LMN" or "\ufe00" <= character <= "\ufe0f":
        return " "
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", character))


def _format_bigrams(match: re.Match[str]) -> str:
    text = match[0]
    return f" {' '.join(map(add, text, text[1:], strict=False)) or text} "


@cache  # Compiling takes milliseconds, which a hook should not spend on an English prompt.
def _compile_unsegmented_pattern() -> re.Pattern[str]:
    """Match Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not delimit words."""
    return re.compile(
        "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff"
        "\uac00-\ud7af\U00020000-\U0003ffff]+"
    )


# English words that occur in requests on any subject. Document frequency shows which words are
# common among skills, but not which are common in speech.
COMMON_TERMS = frozenset(
    extract_terms(
        """
        able above across actually ago ahead almost along already although always among another
        anymore anyway appreciate around ask assist assistance available away back bad basically
        begin behind below best better between big bit bring came certain come completely
        comprehensive consider couple current currently curious day definitely detail detailed
        different done down during early easy eight enough entire especially even ever every
        everyone everything exactly example explain far feel few find fine first five four full gave
        get getting give given go going gone good got great guess happen happy help helpful honestly
        hope however idea important include including information instead interested keep kind
        kindly knew know large last lately later least less like likely little long look lot love
        made main make many maybe mean more most much need never new next nice nine nobody none
        nothing now off often ok okay old once one ones out over own part particular people per
        perfect perhaps place possible pretty probably properly provide put quick quickly quite
        rather ready real really recent recently regarding related right said same say see seem
        seven several show simple simply since six small somehow sometimes soon sorry specific
        specifically start still stuff suggest suggestion sure take talk tell ten thing think though
        thought three through today together told tomorrow took toward tried try two under
        understand until up upon use useful usually various walk want way week well went whatever
        whole wish within without wonder work yes yesterday yet
        """
    )
)
