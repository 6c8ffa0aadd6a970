"""Bounded, paginated lists. A cursor encodes the last id, so any replica can continue from it."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter

from mcp import MCPError
from mcp_types import INVALID_PARAMS

from skillkit.skill.model import Skill

ENTRIES_PER_PAGE = 100
_CURSOR_PREFIX = "after:"


def select_listed_skills(skills: Iterable[Skill], max_count: int) -> list[Skill]:
    """Return up to `max_count` skills sorted by id, selecting pinned and manual-only ones first."""
    selected = sorted(skills, key=lambda skill: not (skill.pinned or skill.manual))[:max_count]
    return sorted(selected, key=attrgetter("id"))


def encode_cursor(last_id: str) -> str:
    """Return the cursor of the page that follows the skill `last_id`."""
    return urlsafe_b64encode(f"{_CURSOR_PREFIX}{last_id}".encode()).decode()


def decode_cursor(cursor: str | None) -> str:
    """Return the id in `cursor`, or "" without one. Raises `MCPError` if it is malformed."""
    if not cursor:
        return ""
    with suppress(ValueError):
        if (text := urlsafe_b64decode(cursor).decode()).startswith(_CURSOR_PREFIX):
            return text.removeprefix(_CURSOR_PREFIX)
    raise MCPError(INVALID_PARAMS, "Not a cursor of this server. List again without one.")


def get_page(skills: Sequence[Skill], cursor: str | None) -> tuple[list[Skill], str | None]:
    """Return the page of the sorted `skills` at `cursor`, and the next page's cursor or None."""
    last_id = decode_cursor(cursor)
    remaining_skills = [skill for skill in skills if skill.id > last_id]
    page = remaining_skills[:ENTRIES_PER_PAGE]
    return page, encode_cursor(page[-1].id) if len(remaining_skills) > len(page) else None
