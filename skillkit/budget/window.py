"""Dividing a context window among named parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from skillkit.errors import InputError
from skillkit.tokens.models import Model


@dataclass(frozen=True)
class WindowAllocation:
    """Token counts. `parts`, `reserve`, `margin` and `free` add up to `window`."""

    window: int
    parts: Mapping[str, int]
    reserve: int = 0  # For the answer.
    margin: int = 0  # The distance from the estimated counts to their upper bounds.

    @property
    def used(self) -> int:
        """The tokens of the parts and the reserve."""
        return sum(self.parts.values()) + self.reserve

    @property
    def free(self) -> int:
        """Negative if the parts do not fit."""
        return self.window - self.used - self.margin

    @property
    def fits(self) -> bool:
        """Whether the window contains the parts, the reserve and the margin."""
        return self.free >= 0

    def list_rows(self) -> list[tuple[str, int]]:
        """Return the label and the tokens of everything that uses the window, in order."""
        optional_rows = [("answer", self.reserve), ("margin for estimate", self.margin)]
        return [*self.parts.items(), *(row for row in optional_rows if row[1])]

    def format_summary(self) -> str:
        """Return how many tokens are left, or how many too many there are."""
        if not self.fits:
            return f"{-self.free:,} tokens over the window of {self.window:,}"
        percentage = format_percent(self.free / self.window)
        return f"{self.free:,} of {self.window:,} tokens left ({percentage})"

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {
            "window": self.window,
            "parts": dict(self.parts),
            "reserve": self.reserve,
            "margin": self.margin,
            "used": self.used,
            "free": self.free,
            "fits": self.fits,
        }


def format_percent(fraction: float) -> str:
    """Return `fraction` to one decimal place, never rounded up to 100%."""
    return f"{min(fraction, 0.999) if fraction < 1 else fraction:.1%}"


def allocate_window(
    model: Model,
    parts: Mapping[str, int],
    *,
    window: int | None = None,
    reserve: int = 0,
    margin: int = 0,
) -> WindowAllocation:
    """Return the allocation of `parts`, `reserve` and `margin` in `window`, or else in `model`'s.

    Raises `InputError` for a count that is negative or not an integer, or if no window is known.
    """
    for name, token_count in {**parts, "reserve": reserve}.items():
        if type(token_count) is not int or token_count < 0:
            hint = "Give a token count that is an integer, 0 or more."
            raise InputError(f"{name[:60]!r} is {token_count!r:.60}", hint)
    if window is None:
        if model.window is None:
            raise InputError(f"the window of {model.name} is not known", "Give it in `window=`.")
        # Only the answer can use the tokens beyond the input limit.
        window = min(model.window, (model.input_limit or model.window) + reserve)
    elif type(window) is not int or window < 1:
        raise InputError(f"the window is {window!r:.60}", "Give `window=` an integer above 0.")
    return WindowAllocation(window, dict(parts), reserve, margin)
