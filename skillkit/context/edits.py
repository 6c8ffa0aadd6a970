"""The edits that eviction has decided on. The body is unchanged until `writer.py` applies them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from skillkit.context.groups import Group
from skillkit.context.request import Message, Part

type DroppedKind = Literal[
    "messages", "result", "media", "cut", "skill", "thinking", "summary", "section"
]


@dataclass(frozen=True)
class Dropped:
    """One thing that a fitted request lacks. `messages` are indexes into the caller's list."""

    kind: DroppedKind
    what: str
    why: str
    tokens: int
    messages: tuple[int, ...] = ()


class PartLocation(NamedTuple):
    """A part, with the message and the group that contain it."""

    group: Group
    message: Message
    part: Part


class PartEdit(NamedTuple):
    """The new content of a part, and its token count."""

    # The new text is the concatenation of `segments`. With no segments, the part is removed.
    segments: list[str]
    tokens: int


@dataclass(slots=True)
class Span:
    """The messages that one eviction dropped, and their tokens before any edit."""

    tokens: int = 0
    indexes: list[int] = field(default_factory=list)


class PendingEdits:
    """Records edits. Only this class changes `retained_tokens`, the size of what is left."""

    def __init__(self) -> None:
        self.retained_tokens = 0
        self.group_tokens: dict[Group, int] = {}
        self.part_edits: dict[Part, PartEdit] = {}
        self.dropped_groups: set[Group] = set()
        self.spans: list[Span] = []
        self._reports: dict[Part, tuple[DroppedKind, str, str, int]] = {}

    def add_group(self, group: Group) -> None:
        """Add the counted `group` to the retained content."""
        tokens = 0
        for message in group.messages:
            tokens += message.tokens
        self.group_tokens[group] = tokens
        self.retained_tokens += tokens

    def get_part_tokens(self, part: Part) -> int:
        """Return the tokens of `part` after its edit, if it has one."""
        edit = self.part_edits.get(part)
        return edit.tokens if edit else part.tokens

    def edit_part(self, location: PartLocation, edit: PartEdit) -> None:
        """Replace the content of a part in a group that is retained."""
        change = edit.tokens - self.get_part_tokens(location.part)
        self.part_edits[location.part] = edit
        self.group_tokens[location.group] += change
        self.retained_tokens += change

    def report_edit(self, location: PartLocation, kind: DroppedKind, what: str, why: str) -> None:
        """Describe a part's latest edit for `list_edited_parts`."""
        self._reports[location.part] = kind, what, why, location.message.index

    def drop_group(self, group: Group, carried_tokens: int) -> None:
        """Add `group` to the latest span. `carried_tokens` of it are skill pages that survive."""
        self.dropped_groups.add(group)
        self.retained_tokens -= self.group_tokens[group]
        span = self.spans[-1]
        span.tokens -= carried_tokens
        for message in group.messages:
            span.indexes.append(message.index)
            span.tokens += message.tokens

    def get_dropped_indexes(self) -> set[int]:
        """Return the indexes of the messages in all spans."""
        return {index for span in self.spans for index in span.indexes}

    def list_edited_parts(self) -> list[Dropped]:
        """Return a record for each reported edit whose message is retained."""
        dropped_indexes = self.get_dropped_indexes()
        return [
            Dropped(kind, what, why, part.tokens - self.get_part_tokens(part), (index,))
            for part, (kind, what, why, index) in self._reports.items()
            if index not in dropped_indexes
        ]
