"""Token counters: exact where a model's tokenizer is public, labelled estimates elsewhere."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from skillkit.cache import Cache, get_code_version
from skillkit.errors import InputError
from skillkit.tokens.models import ESTIMATES, EstimateRatios, Model, find_model
from skillkit.tokens.vocabulary import VOCABULARIES, count_texts, encode_text, get_encoding

_BASE_VOCABULARY = "o200k_base"
# Higher ids are rarer tokens. In English and code, under a tenth of the tokens exceed this id.
_MAX_COMMON_TOKEN_ID = 50_000
# Claude encodes Gurmukhi, Kannada and Malayalam bytewise: the extra tokens for each letter.
_EXTRA_TOKENS_BY_SCRIPT = {r"[\u0a00-\u0a7f\u0c80-\u0cff]": 1.0, r"[\u0d00-\u0d7f]": 0.3}


class TokenCounter(ABC):
    """Counts text in one tokenizer's tokens."""

    name: str
    exact: bool = True

    @property
    def label(self) -> str:
        """The tokenizer's name, and whether its counts are exact."""
        return f"{self.name}, exact"

    @property
    def cache_key(self) -> str:
        """A value that is equal for counters that give equal counts."""
        return self.name

    @abstractmethod
    def count(self, text: str) -> int:
        """Return the number of tokens in `text`; for an estimate, the midpoint of its range."""

    @abstractmethod
    def split_tokens(self, text: str) -> list[str]:
        """Return each token of `text`. Raises `InputError` if the tokenizer is not public."""

    def guard(self, tokens: int) -> int:
        """Return the upper bound of the true count, given the count `tokens` from this counter."""
        return tokens

    def count_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> int | None:
        """Count OpenAI-style `messages` and `tools` in the chat template; None if there is none."""
        return None

    def count_many(self, texts: Iterable[str]) -> list[int]:
        """Return the count of each of `texts`. A cached count loads no vocabulary."""
        texts = list(texts)
        digests = [sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32] for text in texts]
        texts_by_digest = dict(zip(digests, texts, strict=True))
        counts = Cache[int]("counts", self.cache_key, int).get_or_compute(
            dict.fromkeys(digests, "constant"),
            lambda uncounted: self._count_batch([texts_by_digest[digest] for digest in uncounted]),
        )
        return [counts[digest] for digest in digests]

    def _count_batch(self, texts: Sequence[str]) -> list[int]:
        return list(map(self.count, texts))


@dataclass(frozen=True)
class OpenAICounter(TokenCounter):
    """Counts with one of the bundled OpenAI vocabularies."""

    name: str

    def count(self, text: str) -> int:
        return len(encode_text(self.name, text)) if text else 0

    def _count_batch(self, texts: Sequence[str]) -> list[int]:
        return count_texts(self.name, texts)

    def split_tokens(self, text: str) -> list[str]:
        tokens = get_encoding(self.name).decode_tokens_bytes(encode_text(self.name, text))
        # A token may hold part of a character.
        return [token.decode("utf-8", "backslashreplace") for token in tokens]


@dataclass(frozen=True)
class EstimatingCounter(TokenCounter):
    """Estimates an unpublished tokenizer's count as a multiple of the base vocabulary's."""

    name: str
    ratios: EstimateRatios
    exact: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}, estimated as {self.ratios.midpoint:.3g} x {_BASE_VOCABULARY}"

    @property
    def cache_key(self) -> str:
        return f"{self.name} {get_code_version('tokens')}"

    def count(self, text: str) -> int:
        token_ids = encode_text(_BASE_VOCABULARY, text) if text else []
        base_count, midpoint = len(token_ids), self.ratios.midpoint
        if (
            not self.ratios.varies_by_language
            or sum(map(_MAX_COMMON_TOKEN_ID.__lt__, token_ids)) <= base_count / 10
        ):
            return round(base_count * midpoint)
        # o200k is unusually efficient on other languages. cl100k, its equal on English, measures
        # how much this text benefits from that. benchmarks/counts.py checks the fitted curve.
        vocabulary_gap = (len(encode_text("cl100k_base", text)) - 1) / base_count - 1.03
        # Outside the Latin script, Claude's two tokenizers give similar counts.
        is_latin = len(text) - len(text.encode("ascii", "ignore")) < base_count / 2
        ratio = midpoint if is_latin else ESTIMATES["claude-3"].midpoint
        ratio += 0.95 * math.sqrt(min(max(vocabulary_gap, 0), 1.35))
        extra_tokens = sum(
            tokens_per_letter * len(re.findall(letter_pattern, text))
            for letter_pattern, tokens_per_letter in _EXTRA_TOKENS_BY_SCRIPT.items()
        )
        return round(base_count * max(ratio, midpoint) + extra_tokens)

    def guard(self, tokens: int) -> int:
        # Rounded first, or floating-point error would turn exactly 180 into 181.
        return math.ceil(round(tokens * self.ratios.upper_bound / self.ratios.midpoint, 6))

    def split_tokens(self, text: str) -> list[str]:
        raise InputError(
            f"the {self.name} tokenizer is not public, so its tokens cannot be shown",
            "Name an OpenAI or Hugging Face model.",
        )


def counter_for(model: Model | str | None = None) -> TokenCounter:
    """Return the counter for `model`, a `Model` or its name; by default, for `o200k_base`.

    No vocabulary is loaded until the first uncached count. Raises `NotFoundError` for an unknown
    name.
    """
    if isinstance(model, str):
        model = find_model(model)
    tokenizer = model.tokenizer if model else _BASE_VOCABULARY
    if tokenizer in VOCABULARIES:
        return OpenAICounter(tokenizer)
    if tokenizer in ESTIMATES:
        return EstimatingCounter(tokenizer, ESTIMATES[tokenizer])
    from skillkit.tokens.huggingface import open_counter

    return open_counter(tokenizer)
