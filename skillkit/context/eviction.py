"""Deciding what to remove from a history that exceeds its token budget.

No state survives a call. The history is replayed from its start, one group at a time, and content
is evicted wherever the request at that point would have overflowed. A longer history repeats the
same decisions before it makes new ones, so the request's prefix is stable across turns and
processes. For that reason a decision must not depend on later groups, except for validity.
"""

from collections import deque
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from skillkit.context.counting import RequestTokenCounter
from skillkit.context.edits import Dropped, PartEdit, PartLocation, PendingEdits, Span
from skillkit.context.groups import Group
from skillkit.context.loaded_skills import LoadedSkillTracker
from skillkit.context.notices import TRUNCATED_MEDIA_NOTICE, build_placeholder

# These two are shares of the budget that is left after the content that cannot be evicted.
# An eviction frees tokens down to the target, so that many turns pass before the next one.
EVICTION_TARGET_RATIO = 0.64
# Clearing results preserves the prefix before them, so groups are dropped only above this.
DROP_THRESHOLD_RATIO = 0.93

# These are shares of the whole budget.
SUMMARY_SHARE = 0.1
SKILL_SHARE = 0.3
LATEST_SKILL_SHARE = 0.5  # In a small window, SKILL_SHARE would not hold the skill in use.
FIRST_MESSAGE_SHARE = 0.15
MIN_RESULT_SHARE = 0.1

# The notice of dropped messages, and the messages that keep the roles around it valid.
_NOTICE_TOKENS = 60
_CLEARING_REASON = "old results and media are cleared before messages are dropped"


@dataclass(frozen=True)
class EvictionOptions:
    """The inputs of `plan_eviction` other than the history."""

    # The maximum tokens of the whole request, and the tokens of its part outside the messages.
    budget: int
    overhead_tokens: int
    skill_share: float | None
    has_summariser: bool
    # Whether a thinking block is valid only after the exact prefix that produced it.
    binds_thinking: bool
    # Whether the prefix differs from that of earlier requests even if nothing is evicted.
    has_changed_prefix: bool


@dataclass(frozen=True)
class EvictionPlan:
    """The result of eviction, which the writer applies."""

    edits: PendingEdits
    # Skill pages and reload notices from dropped messages.
    carried_texts: list[str]
    summary_budget: int
    includes_notice: bool
    dropped: list[Dropped]
    total_tokens: int


@dataclass(slots=True)
class _CurrentTurn:
    """The groups of the latest turn that are retained."""

    human_message: Group | None = None
    # The latest group with a human's content, which can accompany tool results.
    latest_human_content: Group | None = None
    # Anthropic requires an open turn to start with its original thinking.
    first_thinking: Group | None = None
    latest_results: Group | None = None
    latest_group: Group | None = None


def plan_eviction(
    groups: list[Group], counter: RequestTokenCounter, options: EvictionOptions
) -> EvictionPlan:
    """Return the edits that fit the counted `groups` into `options.budget`, if any can."""
    evictor = _Evictor(counter, options)
    for group in groups:
        evictor.add_group(group)
    evictor.evict_retained_content()
    return evictor.build_plan()


class _Evictor:
    def __init__(self, counter: RequestTokenCounter, options: EvictionOptions) -> None:
        self._counter, self._options, self._budget = counter, options, options.budget
        self._edits = PendingEdits()
        self._skills = LoadedSkillTracker(self._edits, counter.count_text, self._is_protected)
        share = options.skill_share
        self._skill_limit = int(self._budget * (SKILL_SHARE if share is None else share))
        self._latest_skill_limit = int(
            self._budget * (LATEST_SKILL_SHARE if share is None else share)
        )
        self._min_result_tokens = int(self._budget * MIN_RESULT_SHARE)
        # Summaries get a fixed budget, so that their wording never changes a later decision.
        self._summary_budget = int(self._budget * SUMMARY_SHARE) * options.has_summariser
        self._notice_tokens = _NOTICE_TOKENS
        self._has_overflowed = False
        self._placeholder_edits: dict[str, PartEdit] = {}

        # What is retained for now.
        self._turn = _CurrentTurn()
        self._first_human_message: Group | None = None
        self._latest_by_state_key: dict[str, Group] = {}
        # What can be evicted, oldest first. Linked groups are represented by the last of them.
        self._droppable_groups: list[Group] = []
        self._clearable_parts: list[PartLocation] = []
        self._thinking_parts: deque[PartLocation] = deque()

    @property
    def total_tokens(self) -> int:
        """The size of the request that the edits so far would produce."""
        tokens = self._options.overhead_tokens + self._edits.retained_tokens
        if self._edits.spans:
            tokens += self._notice_tokens + self._summary_budget + self._skills.carried_tokens
        return tokens

    def add_group(self, group: Group) -> None:
        """Append `group` to the history, and evict if the request would then overflow."""
        self._edits.add_group(group)
        if group.role != "system":
            self._register_group(group)
        self._register_parts(group)
        # Until the first overflow, the request is not edited.
        self._has_overflowed = self._has_overflowed or self.total_tokens > self._budget
        options = self._options
        if options.binds_thinking and (self._has_overflowed or options.has_changed_prefix):
            # The replay cannot know what was really sent, so any block may now be invalid.
            self._remove_thinking(
                group.turn + 1, "the model refuses it once its prefix has changed"
            )
            self._turn.first_thinking = None
        if self._has_overflowed:
            if self._skills.has_pages:
                self._skills.replace_duplicates()
                self._skills.enforce_limit(self._skill_limit, self._latest_skill_limit)
            if self.total_tokens > self._budget:
                self._evict_to_target()

    def evict_retained_content(self) -> None:
        """Evict what is normally retained, if the whole history is still over budget.

        This is not part of the replay, because a later request may have tokens for that content.
        """
        if not self._is_over_budget():
            return
        if self._edits.spans:
            self._summary_budget -= min(self._summary_budget, self._get_excess_tokens())
        # The latest results shrink before skills are unloaded, but not to nothing.
        truncatable_tokens = self._sum_tokens(self._list_latest_results()) - self._min_result_tokens
        self._truncate_latest_results(min(truncatable_tokens, self._get_excess_tokens()))
        self._skills.unload_pages(
            self._is_over_budget, "the required content leaves too few tokens for it"
        )
        if self._is_over_budget():
            self._first_human_message, self._summary_budget = None, 0
            self._evict_to_target(truncate=False)
        self._truncate_latest_results(self._get_excess_tokens())
        self._skills.remove_notices(self._is_over_budget)
        self._truncate_latest_results(self._get_excess_tokens(), include_skills=True)
        if self._is_over_budget() and not self._skills.carried_tokens:
            self._notice_tokens = 0

    def build_plan(self) -> EvictionPlan:
        reason = "the window was full and they were the oldest"
        if self._options.has_summariser:
            reason += "; they went to the summariser"
        dropped = [*self._skills.dropped, *self._edits.list_edited_parts()]
        for span in self._edits.spans:
            span.indexes.sort()
            subject = f"{len(span.indexes):,} message{'s' * (len(span.indexes) > 1)}"
            dropped.append(Dropped("messages", subject, reason, span.tokens, tuple(span.indexes)))
        return EvictionPlan(
            edits=self._edits,
            carried_texts=self._skills.list_carried_texts(),
            summary_budget=self._summary_budget,
            includes_notice=bool(self._notice_tokens),
            dropped=dropped,
            total_tokens=self.total_tokens,
        )

    def _is_over_budget(self) -> bool:
        return self.total_tokens > self._budget

    def _get_excess_tokens(self) -> int:
        return self.total_tokens - self._budget

    def _register_group(self, group: Group) -> None:
        if group.role == "user":
            self._turn = _CurrentTurn(human_message=group)
        turn = self._turn
        turn.latest_group = group
        if group.has_human_content:
            turn.latest_human_content = group
        if group.has_results:
            turn.latest_results = group
        if group.messages[-1].is_ignored:
            return
        if not self._first_human_message and group.role == "user":
            self._first_human_message = group
        for key in group.state_keys:
            self._latest_by_state_key[key] = group
        if not group.is_permanent and (not group.linked_groups or group is group.linked_groups[-1]):
            self._droppable_groups.append(group)

    def _register_parts(self, group: Group) -> None:
        for message in group.messages:
            is_editable = not message.is_pinned and group.role != "system"
            for part in () if message.is_ignored else message.parts:
                if part.kind == "thinking":
                    self._thinking_parts.append(PartLocation(group, message, part))
                    self._turn.first_thinking = self._turn.first_thinking or group
                elif part.kind in ("result", "media") and part.rewrite and is_editable:
                    self._clearable_parts.append(PartLocation(group, message, part))
                # A search for one character is far quicker, and rules out most texts.
                if "<" in part.text and "<skill_content" in part.text:
                    self._skills.add_pages(PartLocation(group, message, part))

    def _is_protected(self, location: PartLocation) -> bool:
        """Return whether a part is pinned, or is among the latest results or human content."""
        group, message, part = location
        if part.kind == "result":
            return message.is_pinned or group is self._turn.latest_results
        return message.is_pinned or group in (
            self._turn.human_message,
            self._turn.latest_human_content,
        )

    def _evict_to_target(self, *, truncate: bool = True) -> None:
        """Remove old thinking, then clear old results and media, then drop the oldest groups."""
        current_turn = self._turn.latest_group.turn if self._turn.latest_group else 0
        self._remove_thinking(current_turn, "its turn is over and the history has been trimmed")
        groups, parts = self._list_droppable_groups(), self._list_clearable_parts()
        evictable_tokens = self._count_evictable_tokens(groups, parts)
        if truncate and self.total_tokens - evictable_tokens > self._budget:
            self._truncate_oversized_results(evictable_tokens)
        required_tokens = min(self._budget, self.total_tokens - evictable_tokens)
        target = required_tokens + EVICTION_TARGET_RATIO * (self._budget - required_tokens)
        self._clear_parts(parts, target)
        if self.total_tokens > required_tokens + DROP_THRESHOLD_RATIO * (
            self._budget - required_tokens
        ):
            self._drop_groups(target)

    def _list_droppable_groups(self) -> list[Group]:
        turn = self._turn
        retained_groups = {
            *(turn.human_message, turn.latest_human_content, turn.first_thinking),
            *(turn.latest_results, turn.latest_group, self._get_small_first_message()),
            *self._latest_by_state_key.values(),
        }
        retained_groups |= {g.linked_groups[-1] for g in retained_groups if g and g.linked_groups}
        return [
            group
            for group in self._droppable_groups
            if group not in retained_groups
            and not (group.dependent_groups and self._has_retained_dependents(group))
        ]

    def _get_small_first_message(self) -> Group | None:
        """The first human message usually states the task, so it is retained unless it is large."""
        if group := self._first_human_message:
            tokens = self._edits.group_tokens[group] - self._skills.get_page_tokens(group)
            if tokens <= self._budget * FIRST_MESSAGE_SHARE:
                return group
        return None

    def _has_retained_dependents(self, group: Group) -> bool:
        return not self._edits.dropped_groups.issuperset(reversed(group.dependent_groups or ()))

    def _list_clearable_parts(self) -> list[PartLocation]:
        first_message = self._get_small_first_message()
        return [
            location
            for location in self._clearable_parts
            if location.group is not first_message
            and not self._is_protected(location)
            and not self._skills.contains_pages(location.part)
        ]

    def _count_evictable_tokens(self, groups: list[Group], parts: list[PartLocation]) -> int:
        """Return the tokens that dropping `groups` and clearing the other `parts` would free."""
        members = {*groups, *(m for g in groups if g.linked_groups for m in g.linked_groups)}
        tokens = sum(map(self._edits.group_tokens.__getitem__, members))
        if self._skills.has_pages:
            tokens -= sum(map(self._skills.get_page_tokens, members))
        for location in parts:
            if location.group not in members:
                edit = self._build_placeholder_edit(location)
                tokens += max(0, self._edits.get_part_tokens(location.part) - edit.tokens)
        return tokens

    def _build_placeholder_edit(self, location: PartLocation) -> PartEdit:
        text = build_placeholder(location.part)
        if text not in self._placeholder_edits:
            self._placeholder_edits[text] = PartEdit([text], self._counter.count_text(text))
        return self._placeholder_edits[text]

    def _clear_parts(self, parts: list[PartLocation], target: float) -> None:
        """Replace results and media with placeholders, oldest first, down to `target` tokens."""
        visited_parts = set()
        for location in parts:
            if self.total_tokens <= target:
                break
            part, edit = location.part, self._build_placeholder_edit(location)
            visited_parts.add(part)
            if edit.tokens >= self._edits.get_part_tokens(part):
                continue
            self._edits.edit_part(location, edit)
            if part.kind == "media":
                subject = f"the {part.attachments[0].kind} attachment"
                self._edits.report_edit(location, "media", subject, _CLEARING_REASON)
            else:
                subject = f"the result of {part.tool_name}"
                self._edits.report_edit(location, "result", subject, _CLEARING_REASON)
        self._clearable_parts = [p for p in self._clearable_parts if p.part not in visited_parts]

    def _drop_groups(self, target: float) -> None:
        """Drop the oldest groups down to `target` tokens, as one span."""
        if not (groups := self._list_droppable_groups()):
            return
        self._edits.spans.append(Span())
        self._skills.remove_obsolete_notices()
        dropped_groups = self._edits.dropped_groups
        while groups and self.total_tokens > target:
            self._drop_oldest_turns(groups, target)
            self._droppable_groups = [g for g in self._droppable_groups if g not in dropped_groups]
            # A group that loaded a tool becomes droppable when the calls to that tool are dropped.
            groups = self._list_droppable_groups() if self.total_tokens > target else []
        self._clearable_parts = [p for p in self._clearable_parts if p.group not in dropped_groups]
        if not self._edits.spans[-1].indexes:
            self._edits.spans.pop()

    def _drop_oldest_turns(self, groups: list[Group], target: float) -> None:
        """In each turn, drop the tool calls one at a time and then the rest all at once."""
        for _, members in groupby(groups, attrgetter("turn")):
            remaining_groups = []
            for group in members:
                if self.total_tokens <= target:
                    return
                if group.has_results:
                    self._drop_linked_groups(group)
                else:
                    remaining_groups.append(group)
            for group in remaining_groups if self.total_tokens > target else ():
                self._drop_linked_groups(group)

    def _drop_linked_groups(self, group: Group) -> None:
        for member in group.linked_groups or (group,):
            self._edits.drop_group(member, self._skills.carry_pages(member))

    def _remove_thinking(self, end_turn: int, reason: str) -> None:
        """Remove thinking before `end_turn`. Anthropic permits that only from the start."""
        while self._thinking_parts and self._thinking_parts[0].group.turn < end_turn:
            location = self._thinking_parts.popleft()
            if location.group not in self._edits.dropped_groups:
                self._edits.edit_part(location, PartEdit([], 0))
                self._edits.report_edit(location, "thinking", "a thinking block", reason)

    def _list_latest_results(self, *, include_skills: bool = False) -> list[PartLocation]:
        """Return the latest results. Without `include_skills`, omit skills within their limit."""
        group = self._turn.latest_results
        return [
            PartLocation(group, message, part)
            for message in (group.messages if group else ())
            for part in message.parts
            if group and part.kind == "result" and part.rewrite and not message.is_pinned
            if include_skills
            or not self._skills.contains_pages(part)
            or self._edits.get_part_tokens(part) > self._latest_skill_limit
        ]

    def _sum_tokens(self, locations: list[PartLocation]) -> int:
        return sum(self._edits.get_part_tokens(location.part) for location in locations)

    def _truncate_oversized_results(self, evictable_tokens: int) -> None:
        """Truncate results that cannot fit whole, leaving the history up to half of the space."""
        result_tokens = self._sum_tokens(self._list_latest_results())
        available_tokens = result_tokens + evictable_tokens - self._get_excess_tokens()
        history_tokens = min(available_tokens // 2, available_tokens // 5 + evictable_tokens)
        allowed_tokens = max(available_tokens - history_tokens, self._min_result_tokens)
        self._truncate_latest_results(result_tokens - allowed_tokens)

    def _truncate_latest_results(self, excess_tokens: int, *, include_skills: bool = False) -> None:
        """Remove `excess_tokens`. Small results stay whole, and the rest get equal shares."""
        if excess_tokens <= 0:
            return
        results = self._list_latest_results(include_skills=include_skills)
        results.sort(key=lambda location: self._edits.get_part_tokens(location.part))
        available_tokens = self._sum_tokens(results) - excess_tokens
        for index, location in enumerate(results):
            self._truncate_result(location, max(0, available_tokens // (len(results) - index)))
            available_tokens -= self._edits.get_part_tokens(location.part)

    def _truncate_result(self, location: PartLocation, max_tokens: int) -> None:
        part, count_text = location.part, self._counter.count_text
        if self._edits.get_part_tokens(part) <= max_tokens:
            return
        suffix = TRUNCATED_MEDIA_NOTICE if part.attachments else ""
        text = self._counter.truncate_middle(part.text, max_tokens - count_text(suffix)) + suffix
        if count_text(text) < self._edits.get_part_tokens(part):
            self._edits.edit_part(location, PartEdit([text], count_text(text)))
            subject = f"the middle of the result of {part.tool_name}"
            self._edits.report_edit(location, "cut", subject, "it is too large for the window")
            self._skills.discard_pages(location)
