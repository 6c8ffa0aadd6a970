"""What a set of skills costs: in every request, when loaded, and compared with loading all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from skillkit.budget.levels import SkillTokenCounts, count_skill_tokens
from skillkit.budget.window import WindowAllocation, allocate_window
from skillkit.disclosure.definitions import ToolManifest
from skillkit.errors import InputError
from skillkit.skill.model import Skill
from skillkit.tokens.counters import TokenCounter, counter_for
from skillkit.tokens.models import Model

_CATALOG_REDUCTIONS = {
    "descriptions": "has shortened descriptions",
    "names": "lists names only",
    "summary": "only counts the skills",
}


@dataclass(frozen=True)
class Budget:
    """Token counts for `model`. `catalog` is as served, and `tools` is the text around it."""

    model: str
    counter: TokenCounter
    catalog: int
    catalog_shrunk: str  # A key of `_CATALOG_REDUCTIONS`, or empty if the catalog is complete.
    tools: int
    skills: tuple[SkillTokenCounts, ...]  # In descending order of what a load costs.
    window: WindowAllocation
    loaded_skills: tuple[SkillTokenCounts, ...] = ()  # Those in the window.
    # The descriptions that the host lists by itself, and that `catalog` therefore omits.
    host_listing: int = 0

    @property
    def request_tokens(self) -> int:
        """The tokens in every request, before any skill is loaded."""
        return self.catalog + self.tools + self.host_listing

    @property
    def level_totals(self) -> tuple[int, int, int]:
        """The tokens of all descriptions, of all bodies and of all text files."""
        return (
            sum(skill.level1 for skill in self.skills),
            sum(skill.level2 for skill in self.skills),
            sum(skill.level3 for skill in self.skills),
        )

    @property
    def all_bodies(self) -> int:
        """The tokens of a prompt that has every skill's description and body."""
        return sum(self.level_totals[:2])

    @property
    def everything(self) -> int:
        """`all_bodies` and every text file."""
        return sum(self.level_totals)

    @property
    def body_saving(self) -> float:
        """The fraction of `all_bodies` that is not sent. Negative for a few small skills."""
        return 1 - self.request_tokens / self.all_bodies if self.all_bodies else 0.0

    @property
    def saving(self) -> float:
        """The fraction of `everything` that is not sent."""
        return 1 - self.request_tokens / self.everything if self.everything else 0.0

    def list_notes(self) -> list[str]:
        """Return a sentence for each fact that the window's figures do not show."""
        reduction = _CATALOG_REDUCTIONS.get(self.catalog_shrunk)
        return [f"To fit its budget or its host, the catalog {reduction}."] if reduction else []

    def find_excesses(self, max_catalog: int | None, max_body: int | None) -> list[str]:
        """Return a message for the catalog and for each body that is over its token limit."""
        messages = []
        if max_catalog is not None and self.catalog > max_catalog:
            messages.append(
                f"the catalog has {self.catalog:,} tokens; the limit is {max_catalog:,}"
            )
        if max_body is not None:
            messages += [
                f"the body of {skill.id} has {skill.level2:,} tokens; the limit is {max_body:,}"
                for skill in self.skills
                if skill.level2 > max_body
            ]
        return messages

    def to_json(self) -> dict[str, Any]:
        """Return the object that `budget --json` prints."""
        return {
            "model": self.model,
            "tokenizer": self.counter.name,
            "exact": self.counter.exact,
            "catalog": self.catalog,
            "catalog_shrunk": self.catalog_shrunk or None,
            "tools": self.tools,
            "host_listing": self.host_listing,
            "all_bodies": self.all_bodies,
            "body_saving": round(self.body_saving, 6),
            "everything": self.everything,
            "saving": round(self.saving, 6),
            "window": self.window.to_json(),
            "skills": [asdict(skill) for skill in self.skills],
        }


def get_manifest_texts(manifest: ToolManifest) -> list[str]:
    """Return every text that a model is sent before its first tool call."""
    # A description reaches the model as text, without the escapes that JSON would add.
    schemas = (replace(tool, description="").text for tool in manifest.tools)
    return [manifest.instructions, *schemas, *(tool.description for tool in manifest.tools)]


def build_budget(
    skills: Sequence[Skill],
    manifest: ToolManifest,
    model: Model,
    *,
    page_bytes: int,
    window: int | None = None,
    loaded_skills: Sequence[Skill] = (),
    host_listed_skills: Sequence[Skill] = (),
    sections: Mapping[str, int] | None = None,
    local: bool = True,
    scripts: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Budget:
    """Count `skills`, and allocate `window`, by default that of `model`.

    The window contains `manifest`, the descriptions of `host_listed_skills`, `loaded_skills` in
    pages of `page_bytes`, and `sections`. `local` and `scripts` are as for `render_instructions`.
    Raises `InputError` if a section's name is taken, or as `allocate_window` does.
    """
    counter = counter_for(model)
    all_counts = count_skill_tokens(
        [*skills, *loaded_skills, *host_listed_skills],
        counter,
        local=local,
        scripts=scripts,
        progress=progress,
    )
    counts_by_id = {counts.id: counts for counts in all_counts}
    host_listing_tokens = sum(counts_by_id[skill.id].level1 for skill in host_listed_skills)
    catalog_tokens, *manifest_tokens = counter.count_many(
        [manifest.catalog.text, *get_manifest_texts(manifest)]
    )
    tool_tokens = sum(manifest_tokens) - catalog_tokens
    parts = {"skill tools": tool_tokens, "skill catalog": catalog_tokens}
    if host_listing_tokens:
        parts["assistant's own skill list"] = host_listing_tokens
    for skill in loaded_skills:
        from skillkit.disclosure.content import render_instructions_pages

        pages = render_instructions_pages(skill, page_bytes, local=local, scripts=scripts)
        parts[f"loaded: {skill.id}"] = sum(counter.count_many(pages))
    counted_tokens = sum(parts.values())
    if hidden_tokens := model.tool_prompt[0]:
        parts["provider's tool prompt"] = hidden_tokens
    if duplicate_names := parts.keys() & (sections or {}).keys():
        raise InputError(
            f"{min(duplicate_names)!r} is already counted", "Remove it from `sections=`."
        )
    margin = counter.guard(counted_tokens) - counted_tokens
    return Budget(
        model.name,
        counter,
        catalog=catalog_tokens,
        catalog_shrunk=manifest.catalog.reduction,
        tools=tool_tokens,
        skills=tuple(
            sorted(all_counts[: len(skills)], key=lambda counts: (-counts.level2, counts.id))
        ),
        window=allocate_window(model, {**parts, **(sections or {})}, window=window, margin=margin),
        loaded_skills=tuple(counts_by_id[skill.id] for skill in loaded_skills),
        host_listing=host_listing_tokens,
    )
