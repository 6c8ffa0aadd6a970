"""Dividing a history into groups: the messages that are retained or dropped together."""

from dataclasses import dataclass, field

from skillkit.context.body import FieldError
from skillkit.context.request import Dependencies, Message, Part, Request, Role


@dataclass(slots=True, eq=False)
class Group:
    """System text, a human message, or one model response with the results of its calls."""

    role: Role
    # The number of human messages up to and including this group.
    turn: int
    messages: list[Message]
    # A human's text can also be in the message that carries results.
    has_human_content: bool = False
    has_results: bool = False
    # It is never dropped: it is pinned, or an asynchronous call in it awaits its final result.
    is_permanent: bool = False
    state_keys: tuple[str, ...] = ()
    # Groups that reference each other share this list, in history order, and are dropped together.
    linked_groups: list[Group] | None = None
    # Later groups that call a tool which this group loaded. It is retained while any of them is.
    dependent_groups: list[Group] | None = None


@dataclass(slots=True)
class _LocatedPart:
    part: Part
    message: Message
    group: Group


def group_messages(request: Request, *, validate: bool = True) -> list[Group]:
    """Return the groups of `request` in order, and assign each result its tool's name.

    If `validate` is true, raises `FieldError` where calls and results are not paired validly.
    """
    builder = _GroupBuilder(request, validate)
    for message in request.all_messages:
        builder.add_message(message)
    return builder.finish_groups()


@dataclass
class _GroupBuilder:
    request: Request
    validate: bool
    groups: list[Group] = field(default_factory=list)
    # The latest group that is not system text, and the role of its latest message.
    current_group: Group | None = None
    previous_role: Role | None = None
    turn: int = 0
    # Calls that the next results must answer. Calls with an empty id are answered in order.
    open_calls: dict[str, list[_LocatedPart]] = field(default_factory=dict)
    async_calls: dict[str, _LocatedPart] = field(default_factory=dict)
    pending_async_calls: dict[str, _LocatedPart] = field(default_factory=dict)
    definitions_by_id: dict[str, _LocatedPart] = field(default_factory=dict)
    loaders_by_tool_name: dict[str, Group] = field(default_factory=dict)

    def add_message(self, message: Message) -> None:
        role = message.role
        continues_response = role == self.previous_role == "assistant"
        if self.open_calls and role != "tool" and not continues_response:
            self._check_interleaving()
        if role == "system":
            self.groups.append(Group(role, self.turn, [message]))
            return
        group = self.current_group
        if group and (
            continues_response
            or self.open_calls
            or message.continues_previous
            or (role == "tool" and group.role != "user")
        ):
            group.messages.append(message)
        else:
            self.turn += role == "user"
            group = self.current_group = Group(role, self.turn, [message])
            self.groups.append(group)
        self.previous_role = role
        if message.is_pinned:
            group.is_permanent = True
        for part in message.parts:
            if part.kind == "call":
                self._add_call(_LocatedPart(part, message, group))
            elif part.kind == "result":
                self._add_result(part, message, group)
            elif role == "tool" and part.kind in ("text", "media"):
                group.has_human_content = True
            if part.dependencies:
                self._add_dependencies(part.dependencies, _LocatedPart(part, message, group))
        if role == "user":
            group.has_human_content = True
        elif self.open_calls and group.has_human_content:
            self._check_interleaving()

    def finish_groups(self) -> list[Group]:
        self._reject_open_calls()
        for call in self.pending_async_calls.values():
            call.group.is_permanent = True
        linked_lists = {
            id(g.linked_groups): g.linked_groups for g in self.groups if g.linked_groups
        }
        for linked_groups in linked_lists.values():
            _merge_linked_groups(linked_groups)
        return self.groups

    def _add_call(self, call: _LocatedPart) -> None:
        call_id = call.part.call_id or ""
        if call.part.status == "running":
            self.async_calls[call_id] = self.pending_async_calls[call_id] = call
        elif call_id and call_id in self.open_calls:
            cause = f"repeats the call id {call_id[:80]!r}"
            self._reject_message(call.message, cause, "Give each call its own id.")
        else:
            self.open_calls.setdefault(call_id, []).append(call)
        loader = self.loaders_by_tool_name.get(call.part.tool_name)
        if loader and loader is not call.group:
            loader.dependent_groups = loader.dependent_groups or []
            loader.dependent_groups.append(call.group)

    def _add_result(self, part: Part, message: Message, group: Group) -> None:
        group.has_results = True
        if (call_id := part.call_id) is None:
            return
        if calls := self.open_calls.get(call_id):
            call = calls.pop(0)
            if not calls:
                del self.open_calls[call_id]
        elif call_id in self.async_calls:
            call = self.async_calls[call_id]
            self.pending_async_calls.pop(call_id, None)
            _link_groups(call.group, group)
        else:
            cause = f"answers the call {(call_id or part.tool_name)[:80]!r}, which is not open"
            hint = "Pass the whole history, with one result directly after each call."
            self._reject_message(message, f"{cause} at that point", hint)
            return
        part.tool_name = part.tool_name or call.part.tool_name
        if part.status == "running":
            self.async_calls[call_id] = self.pending_async_calls[call_id] = call

    def _add_dependencies(self, dependencies: Dependencies, owner: _LocatedPart) -> None:
        for referenced_id in dependencies.referenced_ids:
            if definition := self.definitions_by_id.get(referenced_id):
                _link_groups(definition.group, owner.group)
                owner.part.tool_name = owner.part.tool_name or definition.part.tool_name
        if dependencies.defined_id:
            self.definitions_by_id[dependencies.defined_id] = owner
        for tool_name in dependencies.loaded_tools:
            self.loaders_by_tool_name[tool_name] = owner.group
        if dependencies.state_key:
            owner.group.state_keys += (dependencies.state_key,)

    def _check_interleaving(self) -> None:
        if not self.request.format.allows_interleaved_results:
            self._reject_open_calls()

    def _reject_open_calls(self) -> None:
        for call_id, calls in self.open_calls.items():
            name = call_id or calls[0].part.tool_name
            cause = f"makes the call {name[:80]!r}, which gets no result"
            self._reject_message(calls[0].message, cause, "Put its result directly after it.")
        self.open_calls.clear()

    def _reject_message(self, message: Message, cause: str, hint: str) -> None:
        if self.validate:
            raise FieldError(f"{self.request.format.messages_key}[{message.index}]", cause, hint)


def _link_groups(first: Group, second: Group) -> None:
    if first is second or (first.linked_groups and first.linked_groups is second.linked_groups):
        return
    # Merging the shorter list into the longer one keeps the total time near linear.
    shorter, longer = sorted((g.linked_groups or [g] for g in (first, second)), key=len)
    longer += shorter
    for group in (*shorter, first, second):
        group.linked_groups = longer


def _merge_linked_groups(groups: list[Group]) -> None:
    """Sort linked groups, and give the last one, which represents them, their constraints."""
    groups.sort(key=lambda group: group.messages[0].index)
    groups[-1].is_permanent = any(g.is_permanent or g.messages[-1].is_ignored for g in groups)
    groups[-1].dependent_groups = [
        dependent
        for group in groups
        for dependent in group.dependent_groups or ()
        if dependent.linked_groups is not groups
    ]
