"""The errors that skillkit raises deliberately. Each names the cause and the remedy.

A message names a Python parameter as `window=`, with the backticks and the equals sign. The
command line replaces that with the corresponding option, so each interface uses its own terms.
"""

from collections.abc import Iterable

_MAX_COMPARED_LENGTH = 200
_MAX_COMPARED_CANDIDATES = 100


class SkillkitError(Exception):
    """An operation failed. `message` names the cause and `hint` the remedy."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InputError(SkillkitError, ValueError):
    """A file, argument or request is malformed, or exceeds a documented limit."""


class NotFoundError(SkillkitError, LookupError):
    """No skill, file, model or host has the given name."""


def find_close_matches(name: str, candidates: Iterable[str], limit: int = 5) -> list[str]:
    """Return up to `limit` of `candidates` that resemble or contain `name`, most similar first."""
    from difflib import SequenceMatcher, get_close_matches
    from heapq import nlargest

    name = name[:_MAX_COMPARED_LENGTH].casefold()
    matcher = SequenceMatcher(b=name)

    def estimate_similarity(candidate: str) -> float:
        matcher.set_seq1(candidate)
        return matcher.quick_ratio()

    originals = {candidate.casefold(): candidate for candidate in candidates}
    # An exact comparison takes quadratic time, so only the closest candidates by estimate get one.
    closest_candidates = nlargest(_MAX_COMPARED_CANDIDATES, originals, key=estimate_similarity)
    similar = get_close_matches(name, closest_candidates, limit, cutoff=0.7)
    containing = sorted((folded for folded in originals if name and name in folded), key=len)
    return [originals[folded] for folded in dict.fromkeys(similar + containing)][:limit]


def format_suggestions(name: str, candidates: Iterable[str]) -> str:
    """Return "Did you mean: ...? " for the `candidates` that resemble `name`, or "" if none do."""
    matches = find_close_matches(name, filter(str.isprintable, candidates))
    return f"Did you mean: {', '.join(matches)}? " if matches else ""
