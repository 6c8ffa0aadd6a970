"""The limit that one request must meet, and how local token counts relate to the provider's."""

from bisect import bisect_right
from dataclasses import dataclass

from skillkit.context.correction import Correction
from skillkit.context.counting import RequestCount, RequestTokenCounter
from skillkit.errors import InputError, SkillkitError
from skillkit.tokens.counters import TokenCounter
from skillkit.tokens.models import Model

DEFAULT_RESERVE = 1_024


class DoesNotFitError(SkillkitError):
    """The content that must stay takes `needed` tokens, and only `limit` are available."""

    def __init__(self, message: str, hint: str = "", needed: int = 0, limit: int = 0) -> None:
        super().__init__(message, hint)
        self.needed, self.limit = needed, limit


@dataclass(frozen=True)
class WindowLimits:
    """The tokens of the context window, and those that are reserved for the reply."""

    window: int
    reserve: int
    # The maximum number of input tokens, as the provider counts them.
    input_limit: int


@dataclass(frozen=True)
class FitConstraints:
    """The limits of one request, and the means to count it in the provider's tokens."""

    limits: WindowLimits
    counter: RequestTokenCounter
    correction: Correction | None
    uses_count_endpoint: bool = False

    def compute_budget(self) -> int:
        """Return the largest local count whose upper bound is within the input limit."""
        limit = self.limits.input_limit
        return bisect_right(range(1, 2 * limit + 1), limit, key=self.get_upper_bound)

    def get_upper_bound(self, tokens: int) -> int:
        """Return the provider's highest plausible count for the local count `tokens`."""
        if self.uses_count_endpoint:
            return tokens  # No margin is needed, because the provider checks the result.
        if self.correction:
            return self.correction.get_upper_bound(tokens)
        return self.counter.tokenizer.guard(tokens)

    def build_overflow_error(
        self, needed_tokens: int, breakdown: dict[str, int]
    ) -> DoesNotFitError:
        """Return the error for required content whose parts have the sizes in `breakdown`."""
        limits = self.limits
        qualifier = "" if self.get_upper_bound(1_000) == 1_000 else " at most"
        sizes = ", ".join(f"{name} {tokens:,}" for name, tokens in breakdown.items())
        return DoesNotFitError(
            f"what must stay takes {needed_tokens:,} tokens{qualifier} ({sizes}), but only "
            f"{limits.input_limit:,} are free in a window of {limits.window:,} with "
            f"{limits.reserve:,} reserved",
            "Shorten the largest of these, lower `reserve=` or raise `window=`.",
            needed_tokens,
            limits.input_limit,
        )


def resolve_limits(
    model: Model, window: int | None, reserve: int | None, output_limit: int | None
) -> WindowLimits:
    """Apply the defaults of `window` and `reserve`. `output_limit` is the request's own.

    Raises `InputError` if the window is unknown, and `DoesNotFitError` if the reserve fills it.
    """
    window = window or model.window or model.input_limit
    if not window:
        raise InputError(f"the context window of {model.name} is unknown", "Pass `window=`.")
    if reserve is None:
        # Local servers accept -1 for no limit, and the reply still needs some tokens.
        is_stated = output_limit is not None and output_limit >= 0
        reserve = (output_limit or 0) if is_stated else min(DEFAULT_RESERVE, window // 8)
    input_limit = window - reserve
    if input_limit <= 0:
        raise DoesNotFitError(
            f"the reserve of {reserve:,} tokens leaves nothing of the window of {window:,}",
            "Lower `reserve=`, which defaults to the request's output limit.",
        )
    # A window larger than the table's means that the caller has newer information.
    if model.input_limit and window <= (model.window or 0):
        input_limit = min(input_limit, model.input_limit)
    return WindowLimits(window, reserve, input_limit)


def correct_count(
    count: RequestCount, tokenizer: TokenCounter, correction: Correction | None
) -> tuple[int, bool, str]:
    """Return the total after `correction`, whether it is exact, and a label for its source."""
    if correction and (correction.ratio != 1 or correction.offset):
        label = f"{tokenizer.name}, estimated and corrected by reported usage"
        return correction.get_estimate(count.total_tokens), False, label
    has_estimated_overhead = tokenizer.exact and not count.is_exact
    label = f"{tokenizer.name}, framing estimated" if has_estimated_overhead else tokenizer.label
    return count.total_tokens, count.is_exact, label
