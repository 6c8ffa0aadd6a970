"""The catalog (level 1): names and descriptions, shortened in steps until they fit a budget."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from skillkit.disclosure.pagination import paginate
from skillkit.errors import InputError
from skillkit.skill.model import Skill
from skillkit.text import escape_line, truncate_text

if TYPE_CHECKING:
    from skillkit.tokens.counters import TokenCounter

MAX_SUMMARY_TOKENS = 400
MAX_SEARCH_DESCRIPTION_LENGTH = 2_000
# Descriptions are truncated to each length in turn. Few steps keep the text stable across edits.
_DESCRIPTION_LENGTHS = (600, 400, 300, 220, 160, 120, 90, 60)
_COLLECTION_COUNTS = (40, 30, 20, 10, 5, 0)
_LOAD_INSTRUCTION = "When a task fits a skill, call load_skill with its name first."
_SEARCH_INSTRUCTION = "call search_skills with the task"
_HOST_LISTED_NOTE = (
    "Your own skill list is not repeated here ({:,} left out); these tools work on it too. "
)


@dataclass(frozen=True)
class Catalog:
    """A `header` of instructions, and the id and line of each listed skill in `entries`."""

    header: str = ""
    entries: tuple[tuple[str, str], ...] = ()
    # What it was reduced to: truncated descriptions, names, or counts by collection.
    reduction: Literal["", "descriptions", "names", "summary"] = ""

    @property
    def lines(self) -> list[str]:
        """The line of each listed skill."""
        return [line for _, line in self.entries]

    @property
    def text(self) -> str:
        """The catalog as a model receives it."""
        return "\n".join(filter(None, [self.header, format_catalog_block(self.lines)]))


def format_catalog_block(lines: Sequence[str]) -> str:
    """Return `lines` in their wrapper tag, or "" if there are none."""
    return "\n".join(["<available_skills>", *lines, "</available_skills>"]) if lines else ""


def format_catalog_entry(skill: Skill, max_length: int | None = None) -> str:
    """Return the line of `skill`, with at most `max_length` characters of its description."""
    if max_length == 0:
        return f"- {skill.id}"
    description = escape_line(skill.description)
    return f"- {skill.id}: {truncate_text(description, max_length) if max_length else description}"


def render_search_results(skills: Sequence[Skill], page_bytes: int) -> str:
    """Return the result of `search_skills` for `skills`, best first, in at most `page_bytes`."""
    if not skills:
        return "No skill matches. Try other words, or go on without a skill."
    lines = [format_catalog_entry(skill, MAX_SEARCH_DESCRIPTION_LENGTH) for skill in skills]
    text = "\n".join(["Best first. If one fits, call load_skill with its name.", *lines])
    page = paginate(text, page_bytes, markdown=False)[0]
    return page.text + ("(More matched than fit here.)" if page.page_count > 1 else "")


def build_catalog(
    skills: Sequence[Skill],
    budget: int,
    counter: TokenCounter,
    is_accepted: Callable[[Catalog], bool] = lambda catalog: True,
    host_listed_count: int = 0,
) -> Catalog:
    """Return the most detailed catalog of `skills` within `budget` tokens that `is_accepted`.

    `host_listed_count` is the number of other skills, which the host lists by itself. Raises
    `InputError` if no catalog fits.
    """
    note = _HOST_LISTED_NOTE.format(host_listed_count) if host_listed_count else ""
    if not skills:
        return Catalog(note.strip())

    def is_within_budget(catalog: Catalog) -> bool:
        return is_accepted(catalog) and bool(_filter_by_tokens([catalog.text], budget, counter))

    # A name takes at least two tokens, so a large library is never rendered as a list.
    if 2 * len(skills) <= budget and is_within_budget(names := _build_listing(skills, 0, note)):
        listings = (_build_listing(skills, n, note) for n in (None, *_DESCRIPTION_LENGTHS))
        return next(filter(is_within_budget, listings), names)
    if len(skills) <= 2 and is_within_budget(listing := _build_listing(skills, None, note)):
        return listing
    summaries = list(_build_summaries(skills, note))
    headers = _filter_by_tokens([s.header for s in summaries], MAX_SUMMARY_TOKENS, counter)
    for summary in summaries:
        if summary.header in headers and is_within_budget(summary):
            return summary
    raise InputError(f"no catalog fits in {budget:,} tokens", "Make `budget=` at least 100.")


def _filter_by_tokens(texts: list[str], max_tokens: int, counter: TokenCounter) -> set[str]:
    """Return those of `texts` that have at most `max_tokens`."""
    # The byte count and the word count bound the tokens, which often avoids loading a vocabulary.
    short_texts = {text for text in texts if counter.guard(len(text.encode())) <= max_tokens}
    undecided = [t for t in texts if t not in short_texts and len(t.split()) <= max_tokens]
    counts = zip(undecided, counter.count_many(undecided) if undecided else (), strict=True)
    return short_texts | {text for text, count in counts if counter.guard(count) <= max_tokens}


def _build_listing(skills: Sequence[Skill], max_length: int | None, note: str) -> Catalog:
    entries = tuple(
        (skill.id, format_catalog_entry(skill, None if skill.pinned else max_length))
        for skill in skills
    )
    header = note + _LOAD_INSTRUCTION
    if max_length is None:
        return Catalog(header, entries)
    if max_length == 0:
        header += f" Descriptions are left out: to choose, {_SEARCH_INSTRUCTION}."
        return Catalog(header, entries, "names")
    header += f" Descriptions ending in … are cut: if unsure, {_SEARCH_INSTRUCTION}."
    return Catalog(header, entries, "descriptions")


def _build_summaries(skills: Sequence[Skill], note: str) -> Iterator[Catalog]:
    """Yield catalogs that list only the pinned skills and count the others, longest first."""
    pinned_skills = [skill for skill in skills if skill.pinned]
    sizes = Counter(skill.collection for skill in skills if skill.collection)
    largest_first = sorted(sizes, key=lambda name: (-sizes[name], name))

    def build_summary(listed: list[Skill], max_length: int | None, max_collections: int) -> Catalog:
        header = (
            f"{note}{len(skills) - len(listed):,} skills are not listed here. Before any "
            f"specialised task, {_SEARCH_INSTRUCTION}, then load_skill with the best name."
        )
        if names := sorted(largest_first[:max_collections]):
            counts = ", ".join(f"{truncate_text(escape_line(n), 40)} ({sizes[n]})" for n in names)
            omitted_count = len(largest_first) - len(names)
            header += f"\nCollections: {counts}"
            header += f" and {omitted_count:,} more." if omitted_count else "."
        entries = tuple((skill.id, format_catalog_entry(skill, max_length)) for skill in listed)
        return Catalog(header, entries, "summary")

    for max_collections in _COLLECTION_COUNTS:
        yield build_summary(pinned_skills, None, max_collections)
    for max_length in (*_DESCRIPTION_LENGTHS, 0):
        yield build_summary(pinned_skills, max_length, 0)
    yield build_summary([], None, 0)
