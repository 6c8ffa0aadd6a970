"""Building a request from named sections: stable text, then history, then this turn's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from skillkit.context.body import FieldError, JsonObject, check_type, copy_json
from skillkit.context.constraints import FitConstraints
from skillkit.context.counting import JOIN_TOKENS
from skillkit.context.edits import Dropped
from skillkit.context.request import Part, RequestFormat
from skillkit.context.skill_pages import split_pages

type Stability = Literal["fixed", "session", "turn"]

_STABILITIES = ("fixed", "session", "turn")
# The default priority and stability of each standard section, in the order of the request.
_DEFAULTS: dict[str, tuple[int, Stability]] = {
    "system": (100, "fixed"),
    "tools": (100, "fixed"),
    "catalog": (70, "fixed"),
    "memory": (60, "session"),
    "skills": (80, "session"),
    "history": (40, "session"),
    "documents": (50, "turn"),
    "question": (100, "turn"),
}
_CUSTOM_SECTION_DEFAULTS: tuple[int, Stability] = (50, "session")
_REQUIRED_NAMES = ("system", "tools", "question")
# Cacheable sections get their tokens in steps, so that small changes elsewhere do not resize them.
_BUDGET_STEP_COUNT = 20
_TAG_PATTERN = re.compile(r"<(?=/?(?:document|skill_content))")


@dataclass(frozen=True)
class Section:
    """Text, or a list of texts with the best first; for `tools` and `history`, the provider's list.

    Tokens go first to each section's `minimum`, then up to its `maximum`, in order of descending
    `priority`. `stability` says how often it changes. The standard names have defaults for both.
    """

    name: str
    content: str | Sequence[Any]
    priority: int | None = None
    minimum: int = 0
    maximum: int | None = None
    stability: Stability | None = None


@dataclass(frozen=True)
class Assembly:
    """A `body` to fit to `budget`. It lacks `turn_texts`, which no later request will contain."""

    format: RequestFormat
    body: JsonObject
    budget: int
    turn_texts: list[str]
    question_texts: list[str]
    # The index in the body's message list at which the history section starts.
    history_offset: int
    dropped: list[Dropped]

    def complete_body(self, body: JsonObject) -> JsonObject:
        """Return the fitted `body` with this turn's texts placed before the question."""
        if not self.turn_texts:
            return body
        items = body[self.format.messages_key]
        message = self.format.build_message(
            "user", "\n\n".join(self.turn_texts + self.question_texts)
        )
        history_items = items[: len(items) - len(self.question_texts)]
        return body | {self.format.messages_key: [*history_items, message]}

    def merge_dropped(self, history_dropped: Sequence[Dropped]) -> tuple[Dropped, ...]:
        """Return all dropped content, with message indexes relative to the history section."""
        shifted = (
            replace(record, messages=tuple(i - self.history_offset for i in record.messages))
            for record in history_dropped
        )
        return *self.dropped, *shifted


class SectionAssembler:
    """Divides a token budget among sections. Raises `FieldError` for an invalid section."""

    def __init__(
        self,
        sections: Sequence[Section],
        fields: JsonObject,
        request_format: RequestFormat,
        constraints: FitConstraints,
    ) -> None:
        self._fields, self._format, self._constraints = fields, request_format, constraints
        self._counter = constraints.counter
        for key in {request_format.messages_key, request_format.system_key} & fields.keys():
            raise FieldError(key, "is built from the sections", "Pass it as a section.")
        self._sections: dict[str, Section] = {}
        for section in map(_normalize_section, sections):
            if self._sections.setdefault(section.name, section) is not section:
                raise FieldError(f"the section {section.name}", "is given twice", "Merge them.")
        self._tools = list(self._sections.pop("tools", Section("tools", [])).content)
        self._question_texts = list(self._sections.pop("question", Section("question", [])).content)
        self._question_items = [
            request_format.build_message("user", t) for t in self._question_texts
        ]
        self._history = self._sections.get("history", Section("history", []))
        if not self._question_items and not self._history.content:
            raise FieldError("the request", "has no question and no history", "Add that section.")
        self._sizes = {name: self._count_section(s) for name, s in self._sections.items()}
        self._selected_texts: dict[str, list[str]] = {}
        self._dropped: list[Dropped] = []

    def assemble_sections(self) -> Assembly:
        """Select each section's content. Raises `DoesNotFitError` if the required ones overflow."""
        budget = self._constraints.compute_budget()
        overhead_tokens = self._count_overhead()
        question_tokens = self._count_items(self._question_items)
        system_tokens = self._sizes.get("system", 0)
        required_tokens = overhead_tokens + system_tokens + question_tokens
        if required_tokens > budget:
            breakdown = {
                "tools and overhead": overhead_tokens,
                "system": system_tokens,
                "question": question_tokens,
            }
            needed_tokens = self._constraints.get_upper_bound(required_tokens)
            raise self._constraints.build_overflow_error(needed_tokens, breakdown)
        available_tokens = budget - required_tokens
        step_tokens = max(1, budget // _BUDGET_STEP_COUNT)
        if self._history.content and sum(self._sizes.values()) - system_tokens > available_tokens:
            # The question is rounded up to a step, so that its length rarely resizes the history.
            padding_tokens = min(available_tokens, -question_tokens % step_tokens)
            question_tokens += padding_tokens
            available_tokens -= padding_tokens
        history_tokens = self._allocate_tokens(available_tokens, step_tokens)

        # The history's maximum includes the question, so that its budget is the same every turn.
        conversation_tokens = history_tokens + question_tokens
        if self._history.maximum is not None and history_tokens >= self._history.maximum:
            conversation_tokens = max(history_tokens, question_tokens)
        system_texts = self._order_texts("fixed") + self._order_texts("session")
        items = [*self._history.content, *self._question_items]
        body = self._format.build_body(self._fields, "\n\n".join(system_texts), self._tools, items)
        return Assembly(
            format=self._format,
            body=body,
            budget=overhead_tokens + self._count_texts(system_texts) + conversation_tokens,
            turn_texts=self._order_texts("turn"),
            question_texts=self._question_texts,
            history_offset=len(body[self._format.messages_key]) - len(items),
            dropped=self._dropped,
        )

    def _allocate_tokens(self, available_tokens: int, step_tokens: int) -> int:
        """Select the texts of each section, and return the tokens allocated to the history."""
        sections = [section for name, section in self._sections.items() if name != "system"]
        sections.sort(key=lambda section: -(section.priority or 0))
        if "system" in self._sections:
            self._selected_texts["system"] = list(self._sections["system"].content)
        minimums = {}
        for section in sections:
            if (minimum := min(section.minimum, self._sizes[section.name])) <= available_tokens:
                minimums[section.name] = minimum
                available_tokens -= minimum
        history_tokens = 0
        for section in sections:
            size, minimum = self._sizes[section.name], minimums.get(section.name, 0)
            available_tokens += minimum
            limit = min(size, available_tokens if section.maximum is None else section.maximum)
            reason = f"its maximum is {limit:,} tokens"
            if section.name not in minimums:
                limit, reason = 0, f"its minimum of {section.minimum:,} tokens does not fit"
            elif available_tokens <= limit and available_tokens < size:
                limit = available_tokens
                if section.stability != "turn":
                    limit = max(minimum, limit - limit % step_tokens)
                reason = f"sections of higher priority leave it {limit:,} tokens"
            if section.name == "history":
                history_tokens = limit
                available_tokens -= limit
            else:
                texts = self._selected_texts[section.name] = self._select_texts(
                    section, limit, reason
                )
                available_tokens -= self._count_texts(texts)
        return history_tokens

    def _select_texts(self, section: Section, available_tokens: int, reason: str) -> list[str]:
        """Return the best texts that fit whole. A single text is truncated unless it is a skill."""
        selected_texts = []
        is_single = len(section.content) == 1
        for rank, text in enumerate(section.content):
            original_tokens = self._count_texts([text])
            if original_tokens > available_tokens and is_single and not _split_skills(text):
                text = self._counter.truncate_middle(text, available_tokens - JOIN_TOKENS)
            retained_tokens = self._count_texts([text])
            if retained_tokens <= available_tokens:
                selected_texts.append(text)
                available_tokens -= retained_tokens
            else:
                retained_tokens = 0
            if retained_tokens < original_tokens:
                subject = section.name if is_single else f"{section.name}[{rank}]"
                subject = f"the middle of {subject}" if retained_tokens else subject
                self._dropped.append(
                    Dropped("section", subject, reason, original_tokens - retained_tokens)
                )
        return selected_texts

    def _order_texts(self, stability: Stability) -> list[str]:
        positions = {name: index for index, name in enumerate(_DEFAULTS)}
        names = [name for name, section in self._sections.items() if section.stability == stability]
        ordered_texts = []
        for name in sorted(names, key=lambda name: positions.get(name, positions["history"])):
            texts = self._selected_texts.get(name, [])
            # Models attend best to the start and the end of a long sequence of documents.
            ordered_texts += texts[::2] + texts[1::2][::-1] if name == "documents" else texts
        return ordered_texts

    def _count_overhead(self) -> int:
        """Return the tokens of the tools and of the messages that will hold the sections' text."""
        items = [self._format.build_message("user", "")]
        body = self._format.build_body(self._fields, "", self._tools, items)
        count = self._counter.count_request(self._format.parse_request(body), use_template=False)
        message_count = 1 if self._question_items else 2
        return count.overhead_tokens + self._counter.message_overhead * message_count

    def _count_section(self, section: Section) -> int:
        count_content = self._count_items if section.name == "history" else self._count_texts
        return count_content(section.content)

    def _count_items(self, items: Sequence[Any]) -> int:
        if not items:
            return 0
        body = self._format.build_body({}, "", self._tools, list(items))
        return self._counter.count_messages(self._format.parse_request(body).messages)

    def _count_texts(self, texts: Sequence[str]) -> int:
        return sum(self._counter.count_text(text) + JOIN_TOKENS for text in texts)


def _normalize_section(section: Section) -> Section:
    """Validate `section`, and return it with its defaults applied and its content as a list."""
    if not isinstance(section, Section):
        raise FieldError("sections", f"holds a {type(section).__name__}", "Pass Section objects.")
    name = check_type(section.name, str, "a section's name")
    priority, stability = _DEFAULTS.get(name, _CUSTOM_SECTION_DEFAULTS)
    if section.priority is not None:
        priority = check_type(section.priority, int, f"{name}.priority")
    if section.stability not in (None, *_STABILITIES):
        hint = f"Use one of: {', '.join(_STABILITIES)}."
        raise FieldError(f"{name}.stability", f"is {section.stability!r}", hint)
    if check_type(section.minimum, int, f"{name}.minimum") < 0:
        raise FieldError(f"{name}.minimum", "is negative")
    if section.maximum is not None:
        if name in _REQUIRED_NAMES:
            raise FieldError(f"{name}.maximum", "cannot apply: it is never cut", "Omit it.")
        if check_type(section.maximum, int, f"{name}.maximum") < section.minimum:
            raise FieldError(f"{name}.maximum", "is below its minimum")
    content = _normalize_content(name, copy_json(section.content, name))
    stability = section.stability or stability
    return replace(section, content=content, priority=priority, stability=stability)


def _normalize_content(name: str, content: object) -> list[Any]:
    if name in ("tools", "history"):
        return check_type(content, list, name)
    if name == "question" or isinstance(content, str):
        text = check_type(content, str, name)
        # Several skills in one text are selected individually.
        segments = _split_skills(text) if name == "skills" else []
        content = [segment.strip() for segment in segments] or [text]
    values = check_type(content, list, name)
    texts = [check_type(value, str, f"{name}[{index}]") for index, value in enumerate(values)]
    if name == "documents":
        return [f"<document>\n{_TAG_PATTERN.sub('&lt;', text)}\n</document>" for text in texts]
    return [text for text in texts if text.strip()]


def _split_skills(text: str) -> list[str]:
    return split_pages(Part("text", text), "user")
