"""Correcting an estimated count with the usage that a provider reports."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from skillkit.context.body import FieldError, copy_json, get_optional

# A reported count outside these multiples of the local count indicates hidden text, not another
# tokenizer.
_MIN_RATIO, _MAX_RATIO = 0.5, 2.0
# `guard` is set to the ratio times the first, and is kept while it is between the other two.
_GUARD_MARGIN, _MIN_GUARD_MARGIN, _MAX_GUARD_MARGIN = 1.08, 1.03, 1.2
_MIN_SAMPLE_TOKENS = 1_000
_OFFSET_STEP_TOKENS = 256
_MAX_REPORTED_TOKENS = 1 << 40
_TOTAL_KEYS = ("prompt_tokens", "promptTokenCount", "prompt_token_count", "prompt_eval_count")
# Anthropic reports cached tokens in addition to `input_tokens`; the others include them.
_ADDITIVE_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass(frozen=True)
class Correction:
    """How the provider's count for `model` relates to the local count.

    The estimate is the local count times `ratio`, plus `offset`. `guard` is the multiplier for the
    upper bound.
    """

    model: str
    ratio: float
    offset: int
    guard: float

    def get_estimate(self, tokens: int) -> int:
        """Return the provider's probable count for the local count `tokens`."""
        return max(0, round(tokens * self.ratio) + self.offset)

    def get_upper_bound(self, tokens: int) -> int:
        """Return the provider's highest plausible count for the local count `tokens`."""
        offset_steps = ceil(max(0, self.offset) / _OFFSET_STEP_TOKENS)
        return ceil(tokens * self.guard) + offset_steps * _OFFSET_STEP_TOKENS


def compute_correction(
    model: str, counted_tokens: int, reported_tokens: int, guard: float
) -> Correction:
    """Return the correction for one observation, given the current `guard`.

    A new upper bound changes every eviction and invalidates the provider's cache, so `guard`
    changes only when the ratio has drifted, and the offset is rounded to a step.
    """
    ratio = min(max(reported_tokens / counted_tokens, _MIN_RATIO), _MAX_RATIO)
    is_too_high = guard > ratio * _MAX_GUARD_MARGIN and counted_tokens >= _MIN_SAMPLE_TOKENS
    if reported_tokens != counted_tokens and (is_too_high or guard < ratio * _MIN_GUARD_MARGIN):
        guard = ratio * _GUARD_MARGIN
    return Correction(model, ratio, reported_tokens - round(counted_tokens * ratio), guard)


def read_input_tokens(usage: object) -> int:
    """Return the input tokens, including cached ones, in a reply, its usage or an integer."""
    value: Any = copy_json(usage, "usage")
    if isinstance(value, dict):
        try:
            for key in ("usage", "usageMetadata", "usage_metadata"):
                value = get_optional(value, key, dict) or value
            totals = [get_optional(value, key, int) for key in _TOTAL_KEYS]
            value = max(*totals, sum(get_optional(value, key, int) for key in _ADDITIVE_KEYS))
        except FieldError as error:
            raise error.prefix_path("usage") from None
    if type(value) is not int or not 0 < value < _MAX_REPORTED_TOKENS:
        hint = "Pass the reply, its `usage`, or the number of input tokens."
        raise FieldError("usage", "holds no count of input tokens", hint)
    return value
