"""Rendering a budget: as one page of text for a model, and as a self-contained HTML page."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from skillkit.budget.report import Budget
from skillkit.budget.window import format_percent
from skillkit.skill.model import Skill
from skillkit.text import escape_line, truncate_text

MAX_SAMPLE_SIZE = 200  # Counting all of a larger library would stall the conversation.
_MAX_WINDOW_ROWS = 15
_FOOTER_BYTES = 100
_BODY_SIZE_BOUNDARIES = (500, 1_000, 2_000, 3_000, 5_000, 10_000, 20_000)


def sample_skills(skills: Sequence[Skill]) -> list[Skill]:
    """Return up to `MAX_SAMPLE_SIZE` of `skills`, evenly spaced."""
    sample_size = min(len(skills), MAX_SAMPLE_SIZE)
    return [skills[index * len(skills) // sample_size] for index in range(sample_size)]


def render_budget_text(budget: Budget, skill_count: int, page_bytes: int) -> str:
    """Return the result of `context_budget`, in at most `page_bytes`.

    `budget.skills` may be a sample of a library that has `skill_count` skills.
    """
    rows = budget.window.list_rows()
    if omitted_rows := rows[_MAX_WINDOW_ROWS:]:
        omitted_tokens = sum(token_count for _, token_count in omitted_rows)
        rows[_MAX_WINDOW_ROWS:] = [(f"{len(omitted_rows):,} more", omitted_tokens)]
    lines = [
        f"Tokens for {_format_name(budget.model)} ({budget.counter.label}).",
        f"Window: {budget.window.format_summary()}, after:",
        *(f"- {_format_name(name)}: {token_count:,}" for name, token_count in rows),
        *budget.list_notes(),
    ]
    is_sample = len(budget.skills) < skill_count
    if budget.skills:
        body_tokens = round(budget.all_bodies * skill_count / len(budget.skills))
        figure = f"{body_tokens:,}"
        if is_sample:
            figure = f"about {round(body_tokens, -4):,} (from a sample of {len(budget.skills)})"
        saving = format_saving(budget.request_tokens, body_tokens)
        lines.append(
            f"Loading the bodies of all {skill_count:,} skills would take {figure}; loading on "
            f"demand starts at {budget.request_tokens:,}: {saving}."
        )
    skills = {
        counts.id: counts
        for counts in (*budget.loaded_skills, *(() if is_sample else budget.skills))
    }
    if skills:
        lines.append("By skill: description / instructions / files")
    available_bytes = page_bytes - len("\n".join(lines).encode()) - _FOOTER_BYTES
    unlisted_count = skill_count
    for counts in skills.values():
        name = _format_name(counts.id)
        line = f"- {name}: {counts.level1:,} / {counts.level2:,} / {counts.level3:,}"
        if (available_bytes := available_bytes - len(line.encode()) - 1) < 0:
            break
        lines.append(line)
        unlisted_count -= 1
    if unlisted_count > 0:
        lines.append(f"{unlisted_count:,} skills are not shown: pass their names in `skills`.")
    return "\n".join(lines)


def format_saving(request_tokens: int, body_tokens: int) -> str:
    """Return what sending `request_tokens` saves compared with `body_tokens`, as `12.5% saved`."""
    if request_tokens >= body_tokens:
        return "nothing saved"
    return f"{format_percent(1 - request_tokens / body_tokens)} saved"


def render_budget_html(budget: Budget) -> str:
    """Return `budget` as a page with charts and a table, which needs no other file."""
    return render_page(
        Path(__file__).with_name("budget.html.jinja"),
        budget=budget,
        saving=format_saving(budget.request_tokens, budget.all_bodies),
        histogram=_build_body_histogram(budget),
        rows=[(s.id, s.level1, s.level2, s.level3, s.total, s.files) for s in budget.skills],
    )


def render_page(template_path: Path, **values: object) -> str:
    """Render the template at `template_path`, which extends `base.html.jinja`, with `values`."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader([template_path.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent_of"] = lambda part, total: f"{min(part / (total or 1), 1):.3%}"
    return environment.get_template(template_path.name).render(values)


def _format_name(name: str) -> str:
    return truncate_text(escape_line(name), 80)


def _build_body_histogram(budget: Budget) -> list[tuple[str, int]]:
    boundaries = _BODY_SIZE_BOUNDARIES
    skill_counts = Counter(bisect_right(boundaries, skill.level2) for skill in budget.skills)
    labels = [
        f"under {boundaries[0]:,}",
        *(f"{low:,} to {high - 1:,}" for low, high in pairwise(boundaries)),
        f"{boundaries[-1]:,} or more",
    ]
    return [(label, skill_counts[index]) for index, label in enumerate(labels)]
