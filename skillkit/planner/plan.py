"""A plan: the sections of a prompt in order, the model, and the traffic."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, get_args

from skillkit.planner.serving import LocalModel
from skillkit.tokens.models import Model

# How often a section's text changes, from the most stable. A history changes only at its end.
ChangeFrequency = Literal["never", "conversation", "grows", "turn"]


@dataclass(frozen=True)
class PromptSection:
    """One part of the prompt, such as the system text or the history."""

    name: str
    tokens: int  # For a history, its size at the first turn.
    changes: ChangeFrequency = "turn"
    growth_per_turn: int = 0  # Tokens that each turn adds to a history.
    margin: int = 0  # How far the true size of an estimated count may exceed `tokens`.

    @property
    def volatility(self) -> int:
        """0 for a section that never changes, and higher the more often it does."""
        return get_args(ChangeFrequency).index(self.changes)

    @property
    def is_empty(self) -> bool:
        """Whether it has no tokens at any turn."""
        return not (self.tokens or self.growth_per_turn)


@dataclass(frozen=True)
class Plan:
    """The content of a plan file, with its files and skills counted."""

    model: Model
    sections: tuple[PromptSection, ...]
    window: int | None = None  # None means the model's.
    answer: int = 0  # Output tokens per turn.
    reserve: int = 0  # Tokens reserved for the answer.
    conversations: int = 1
    turns: int = 1
    # Automatic caching writes all input; an explicit breakpoint only what will be read again.
    caches_all_input: bool = True
    price_date: date | None = None
    local: LocalModel | None = None

    @property
    def history(self) -> PromptSection | None:
        """The section that grows with each turn, if there is one."""
        return next((section for section in self.sections if section.changes == "grows"), None)
