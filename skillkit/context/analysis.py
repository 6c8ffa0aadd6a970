"""Breaking a request's tokens down by what they are spent on."""

from collections import Counter
from dataclasses import dataclass

from skillkit.context.constraints import FitConstraints, correct_count
from skillkit.context.counting import RequestTokenCounter
from skillkit.context.groups import group_messages
from skillkit.context.request import Definitions, Message, Request
from skillkit.context.skill_pages import parse_page_key, split_pages

# A field of `RequestAnalysis`, and the name of a skill or tool for the fields that have one.
type _Category = tuple[str, str]


@dataclass(frozen=True)
class RequestAnalysis:
    """Where a request's input tokens go. The six categories add up to `tokens`.

    `skills` and `tool_results` map names to tokens, largest first. `conversation` is everything
    else: human and model messages, calls, reasoning and overhead. The other fields are as in `Fit`.
    """

    system: int
    tool_definitions: int
    skills: dict[str, int]
    tool_results: dict[str, int]
    media: int
    conversation: int
    tokens: int
    limit: int
    model: str
    tokenizer: str
    exact: bool


def build_analysis(request: Request, constraints: FitConstraints) -> RequestAnalysis:
    """Return the breakdown of `request` as it is, without trimming."""
    counter = constraints.counter
    # A saved history can end with a call that has no result yet.
    group_messages(request, validate=False)
    count = counter.count_request(request)
    tokens, is_exact, label = correct_count(count, counter.tokenizer, constraints.correction)

    totals: Counter[_Category] = Counter()
    has_definitions = request.definitions != Definitions()
    totals["tool_definitions" if has_definitions else "conversation", ""] = count.overhead_tokens
    for message in request.all_messages:
        if not message.is_ignored:
            totals.update(_categorize_message(message, counter))
    # A correction or a chat template changes the total, so the categories are scaled to it.
    summed_tokens = max(1, totals.total())
    scaled = {key: value * tokens // summed_tokens for key, value in totals.most_common()}
    scaled.pop(("conversation", ""), None)

    def select_named(field: str) -> dict[str, int]:
        return {name: value for (key, name), value in scaled.items() if key == field}

    return RequestAnalysis(
        system=scaled.get(("system", ""), 0),
        tool_definitions=scaled.get(("tool_definitions", ""), 0),
        skills=select_named("skills"),
        tool_results=select_named("tool_results"),
        media=scaled.get(("media", ""), 0),
        conversation=tokens - sum(scaled.values()),
        tokens=tokens,
        limit=constraints.limits.input_limit,
        model=counter.model.name,
        tokenizer=label,
        exact=is_exact,
    )


def _categorize_message(message: Message, counter: RequestTokenCounter) -> Counter[_Category]:
    totals: Counter[_Category] = Counter()
    for part in message.parts:
        media_tokens = min(part.tokens, counter.count_attachments(part, include_encrypted=False))
        totals["media", ""] += media_tokens
        remaining_tokens = part.tokens - media_tokens
        for page_text in split_pages(part, message.role)[1::2]:
            page_tokens = min(remaining_tokens, counter.count_text(page_text))
            totals["skills", parse_page_key(page_text).skill_name] += page_tokens
            remaining_tokens -= page_tokens
        if part.kind == "result" and remaining_tokens:
            totals["tool_results", part.tool_name or "unnamed tool"] += remaining_tokens
        elif part.kind == "definition":
            totals["tool_definitions", ""] += remaining_tokens
    category = "system" if message.role == "system" else "conversation"
    totals[category, ""] += message.tokens - totals.total()
    return totals
