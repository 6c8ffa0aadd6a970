"""Tracking the skill pages in a history, so that they outlive the messages that loaded them."""

from collections.abc import Callable
from dataclasses import dataclass

from skillkit.context.counting import JOIN_TOKENS
from skillkit.context.edits import Dropped, PartEdit, PartLocation, PendingEdits
from skillkit.context.groups import Group
from skillkit.context.request import Part
from skillkit.context.skill_pages import (
    PageKey,
    build_duplicate_notice,
    build_reload_notice,
    parse_page_key,
    split_pages,
)

MAX_RELOAD_NOTICES = 20


@dataclass(slots=True, eq=False)
class LoadedPage:
    """One page of a skill, at `segment_index` among the segments of a part's text."""

    key: PageKey
    text: str
    tokens: int
    location: PartLocation
    segment_index: int
    # Set when the page is unloaded.
    reload_notice: str = ""


class LoadedSkillTracker:
    """Decides which pages stay loaded, and carries those whose groups are dropped.

    `is_protected` tells whether the part at a location must currently stay as it is.
    """

    def __init__(
        self,
        edits: PendingEdits,
        count_text: Callable[[str], int],
        is_protected: Callable[[PartLocation], bool],
    ) -> None:
        self._edits, self._count_text, self._is_protected = edits, count_text, is_protected
        # Least recently loaded first. Pages in system text always stay and are not in here.
        self._loaded_pages: dict[PageKey, LoadedPage] = {}
        self._loaded_tokens = 0
        self._system_page_texts: set[str] = set()
        self._duplicates: list[LoadedPage] = []
        self._pages_by_group: dict[Group, list[LoadedPage]] = {}
        self._segments_by_part: dict[Part, list[str]] = {}
        # What the writer must insert in place of dropped groups, and its size.
        self._carried_pages: dict[PageKey, LoadedPage] = {}
        self._carried_notices: dict[PageKey, str] = {}
        self.carried_tokens = 0
        self.has_pages = False
        self.dropped: list[Dropped] = []

    def contains_pages(self, part: Part) -> bool:
        """Return whether `part` has skill pages that are being tracked."""
        return part in self._segments_by_part

    def get_page_tokens(self, group: Group) -> int:
        """Return the tokens of the pages in `group` that would be carried if it were dropped."""
        if group not in self._pages_by_group:
            return 0
        return sum(
            p.tokens + JOIN_TOKENS for p in self._pages_by_group[group] if self._is_loaded(p)
        )

    def list_carried_texts(self) -> list[str]:
        """Return the carried pages and notices, in an order that later loads do not change."""
        pages = sorted(self._carried_pages.values(), key=lambda page: page.location.message.index)
        return [page.text for page in pages] + list(self._carried_notices.values())

    def add_pages(self, location: PartLocation) -> None:
        """Register the pages in a part. Each one supersedes an earlier page with its key."""
        segments = split_pages(location.part, location.message.role)
        for index in range(1, len(segments), 2):
            text = segments[index]
            page = LoadedPage(parse_page_key(text), text, self._count_text(text), location, index)
            self._segments_by_part[location.part] = segments
            self._pages_by_group.setdefault(location.group, []).append(page)
            self._load_page(page)
            self.has_pages = True

    def replace_duplicates(self) -> None:
        """Replace each superseded page with a notice, once its message can be edited."""
        duplicates, self._duplicates = self._duplicates, []
        for page in duplicates:
            if page.location.part.kind == "text" and self._is_uneditable(page):
                self._duplicates.append(page)
            elif page.location.part.kind == "text" or not page.location.message.is_pinned:
                notice = build_duplicate_notice(page.key)
                self._replace_page(page, notice, "it was loaded more than once")

    def enforce_limit(self, max_tokens: int, max_latest_tokens: int) -> None:
        """Unload pages down to `max_tokens`, or `max_latest_tokens` for the latest skill alone."""
        if self._loaded_tokens <= max_tokens:
            return
        latest_name = next(reversed(self._loaded_pages)).skill_name
        pages = self._loaded_pages.values()
        latest_tokens = sum(page.tokens for page in pages if page.key.skill_name == latest_name)
        limit = max(max_tokens, min(latest_tokens, max_latest_tokens))
        reason = f"skills may hold {limit:,} tokens, and it was the least recently loaded"
        self.unload_pages(lambda: self._loaded_tokens > limit, reason)

    def unload_pages(self, is_over_limit: Callable[[], bool], reason: str) -> None:
        """Unload pages, least recently loaded first, while `is_over_limit()` is true."""
        for page in list(self._loaded_pages.values()):
            if not is_over_limit():
                return
            if not self._is_uneditable(page):
                self._unload_page(page)
                self._replace_page(page, page.reload_notice, reason)
                if page.location.group in self._edits.dropped_groups:
                    self._carry_notice(page)

    def discard_pages(self, location: PartLocation) -> None:
        """Stop tracking the pages of a part that has been truncated."""
        if self._segments_by_part.pop(location.part, None):
            for page in self._pages_by_group[location.group]:
                if page.location.part is location.part and self._is_loaded(page):
                    self._unload_page(page)

    def carry_pages(self, group: Group) -> int:
        """Carry the pages and reload notices of a dropped group. Return the pages' tokens."""
        if group not in self._pages_by_group:
            return 0
        for page in self._pages_by_group[group]:
            if self._is_loaded(page):
                self._carried_pages[page.key] = page
                self.carried_tokens += page.tokens + JOIN_TOKENS
            elif page.reload_notice and page.key not in self._loaded_pages:
                self._carry_notice(page)
        return self.get_page_tokens(group)

    def remove_obsolete_notices(self) -> None:
        """Remove the carried reload notices of pages that have been loaded again."""
        for key in [key for key in self._carried_notices if key in self._loaded_pages]:
            self._remove_notice(key)

    def remove_notices(self, is_over_limit: Callable[[], bool]) -> None:
        """Remove carried reload notices, oldest first, while `is_over_limit()` is true."""
        while self._carried_notices and is_over_limit():
            self._remove_notice(next(iter(self._carried_notices)))

    def _load_page(self, page: LoadedPage) -> None:
        is_system_page = page.location.group.role == "system"
        if not is_system_page and page.text in self._system_page_texts:
            self._duplicates.append(page)
            return
        if earlier_page := self._loaded_pages.get(page.key):
            self._remove_loaded_page(earlier_page)
            # A copy in a human message that cannot be edited serves as the loaded one.
            is_same_text = earlier_page.text == page.text and not is_system_page
            is_human_text = earlier_page.location.part.kind == "text"
            if is_same_text and is_human_text and self._is_uneditable(earlier_page):
                earlier_page, page = page, earlier_page
            self._duplicates.append(earlier_page)
        if is_system_page:
            self._system_page_texts.add(page.text)
        else:
            self._loaded_pages[page.key] = page
            self._loaded_tokens += page.tokens

    def _is_loaded(self, page: LoadedPage) -> bool:
        return self._loaded_pages.get(page.key) is page

    def _is_uneditable(self, page: LoadedPage) -> bool:
        """Return whether `page` is in a retained message that cannot be edited now."""
        location = page.location
        if location.group in self._edits.dropped_groups:
            return False
        return not location.part.rewrite or self._is_protected(location)

    def _unload_page(self, page: LoadedPage) -> None:
        self._remove_loaded_page(page)
        page.reload_notice = build_reload_notice(page.key, page.location.part.tool_name)

    def _remove_loaded_page(self, page: LoadedPage) -> None:
        del self._loaded_pages[page.key]
        self._loaded_tokens -= page.tokens
        if self._carried_pages.pop(page.key, None):
            self.carried_tokens -= page.tokens + JOIN_TOKENS

    def _replace_page(self, page: LoadedPage, notice: str, reason: str) -> None:
        group, message, part = page.location
        self.dropped.append(Dropped("skill", str(page.key), reason, page.tokens, (message.index,)))
        if group not in self._edits.dropped_groups and self.contains_pages(part):
            segments = self._segments_by_part[part]
            segments[page.segment_index] = notice
            change = self._count_text(notice) + JOIN_TOKENS - page.tokens
            edit = PartEdit(segments, self._edits.get_part_tokens(part) + change)
            self._edits.edit_part(page.location, edit)

    def _carry_notice(self, page: LoadedPage) -> None:
        if page.key in self._carried_notices:
            self._remove_notice(page.key)
        self._carried_notices[page.key] = page.reload_notice
        self.carried_tokens += self._count_text(page.reload_notice) + JOIN_TOKENS
        self.remove_notices(lambda: len(self._carried_notices) > MAX_RELOAD_NOTICES)

    def _remove_notice(self, key: PageKey) -> None:
        self.carried_tokens -= self._count_text(self._carried_notices.pop(key)) + JOIN_TOKENS
