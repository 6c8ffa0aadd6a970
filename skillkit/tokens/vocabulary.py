"""OpenAI's two vocabularies, built from package data so that counting needs no network."""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence, Set
from functools import cache
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from skillkit.errors import SkillkitError

if TYPE_CHECKING:
    from tiktoken import Encoding

_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# Each vocabulary's SHA-256, and the pattern that splits text into words before merging.
VOCABULARIES = {
    "o200k_base": (
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}"
        rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    "cl100k_base": (
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    ),
}
# Whitespace as Rust defines it, without line endings.
_BLANK = r"[^\S\r\n\x1c-\x1f]"
_MIN_LONG_RUN_LENGTH = 500_000
_LONG_BLANK_RUN = rf"(?<!{_BLANK}){_BLANK}{{{_MIN_LONG_RUN_LENGTH},}}+(?![\r\n])"
_MAX_PARTIAL_TEXT_LENGTH = 10_000
_build_lock = Lock()
_used_vocabularies: set[str] = set()


def encode_text(name: str, text: str) -> list[int]:
    """Return the token ids of `text` in the vocabulary `name`; special tokens are ordinary text."""
    # The pattern overflows its stack on a million blanks, and panics. The run is one word, except
    # that its last blank starts the next word, so encoding it separately gives the true ids.
    if len(text) < _MIN_LONG_RUN_LENGTH or not (run := re.search(_LONG_BLANK_RUN, text)):
        return get_encoding(name).encode_ordinary(text)
    end = run.end() - (run.end() < len(text))
    run_ids = get_encoding(name, r"\s+").encode_ordinary(text[run.start() : end])
    return encode_text(name, text[: run.start()]) + run_ids + encode_text(name, text[end:])


def count_texts(name: str, texts: Sequence[str]) -> list[int]:
    """Return the token count of each of `texts` in the vocabulary `name`.

    A server's start needs one short count, so the first such call in a process loads only the
    tokens that `texts` can contain, in a quarter of the time.
    """
    if not (joined_text := "".join(texts)):
        return [0] * len(texts)
    is_short = len(joined_text) <= _MAX_PARTIAL_TEXT_LENGTH
    # tiktoken replaces surrogates, and so encodes bytes that are not in the text.
    if name in _used_vocabularies or not is_short or re.search(r"[\ud800-\udfff]", joined_text):
        return [len(encode_text(name, text)) for text in texts]
    _used_vocabularies.add(name)
    data = joined_text.encode()
    # The first four Base64 characters of a token encode its first three bytes.
    prefixes = {
        b2a_base64(data[i : i + n], newline=False) for i in range(len(data)) for n in (1, 2, 3)
    }
    encoding = _build_encoding(name, VOCABULARIES[name][1], prefixes)
    return [len(encoding.encode_ordinary(text)) for text in texts]


def get_encoding(name: str, pattern: str = "") -> Encoding:
    """Return the vocabulary `name`, splitting words by `pattern` instead of its own if given."""
    with _build_lock:  # Concurrent threads must not each build 80 MB of tables.
        _used_vocabularies.add(name)
        return _build_encoding_cached(name, pattern or VOCABULARIES[name][1])


def _build_encoding(name: str, pattern: str, prefixes: Set[bytes] | None = None) -> Encoding:
    import gzip

    from tiktoken import Encoding

    path = Path(__file__).parent / "data" / f"{name}.tiktoken.gz"
    data = gzip.decompress(path.read_bytes())
    if sha256(data).hexdigest() != VOCABULARIES[name][0]:
        raise SkillkitError(f"{path} is corrupt", "Install skillkit again.")
    # Each line is a token in base64 and its rank, which equals the line's index.
    ranks = {
        a2b_base64(token): rank
        for rank, token in enumerate(data.split()[::2])
        if prefixes is None or token[:4] in prefixes
    }
    # tiktoken tries the alternatives of a pattern with a lookahead one by one. Grouping those
    # before the lookahead lets it try them as one, which finds the same words faster.
    prefix, lookahead, suffix = pattern.partition(r"|\s+(?!\S)")
    grouped_pattern = f"(?:{prefix}){lookahead}{suffix}"
    return Encoding(name, pat_str=grouped_pattern, mergeable_ranks=ranks, special_tokens={})


_build_encoding_cached = cache(_build_encoding)
