"""The usage report, and the sentences that the terminal and the HTML page share."""

import glob
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from skillkit.hosts import HOSTS

MAX_PROMPT_CHARACTERS = 2_000
PAGE_TEMPLATE = Path(__file__).with_name("usage.html.jinja")


@dataclass(slots=True)
class SkillUsage:
    """The use of one skill. The field names are keys of `usage --json`."""

    id: str
    load_count: int = 0
    native_load_count: int = 0  # The part of `load_count` that did not go through skillkit.
    last_used: datetime | None = None
    missed_count: int = 0
    suggested_count: int = 0  # How often the hook named it.
    followed_count: int = 0  # How often it then loaded.
    description_tokens: int = 0  # 0 unless a model can find the skill by itself.
    in_library: bool = True


@dataclass(slots=True)
class ProbableMiss:
    """A typed `prompt` that fits the skill `id`, which then did not load, `count` times."""

    id: str
    prompt: str  # With secrets masked, and cut to `MAX_PROMPT_CHARACTERS`.
    other_ids: list[str]  # Further skills that fit, less well.
    count: int
    time: datetime | None  # Of the latest occurrence, as are `host` and `transcript`.
    host: str
    transcript: str


@dataclass(frozen=True, slots=True)
class UnreadableTranscript:
    path: str
    host: str
    cause: str


@dataclass(slots=True)
class UsageReport:
    """The result of `build_usage_report`. The field names are keys of `usage --json`."""

    since: datetime | None
    tokenizer: str
    catalog_budget: int
    skills: list[SkillUsage] = field(default_factory=list)  # The most loaded first.
    missed: list[ProbableMiss] = field(default_factory=list)  # The latest first.
    transcript_counts: dict[str, int] = field(default_factory=dict)  # By host.
    unreadable: list[UnreadableTranscript] = field(default_factory=list)
    skipped_record_count: int = 0
    suggestion_count: int = 0  # The prompts for which the hook named skills.
    followed_count: int = 0  # Those for which one of the named skills then loaded.

    @property
    def loaded_skills(self) -> list[SkillUsage]:
        return [skill for skill in self.skills if skill.load_count]

    @property
    def unused_skills(self) -> list[SkillUsage]:
        """The skills that cost tokens and did not load in any transcript that could be read."""
        skills = self.skills if self.transcript_counts else []
        return [skill for skill in skills if skill.description_tokens and not skill.load_count]

    def format_sources(self) -> str:
        """Return a phrase such as `3 transcripts since 2027-01-01 (Codex 2, OpenCode 1)`."""
        total = sum(self.transcript_counts.values())
        period = f" since {self.since:%Y-%m-%d}" if self.since else ""
        counts = (
            f"{HOSTS[host].title} {count:,}" for host, count in self.transcript_counts.items()
        )
        hosts = f" ({', '.join(sorted(counts))})" if total else ""
        return f"{total:,} transcript{'' if total == 1 else 's'}{period}{hosts}"

    def format_unused_cost(self) -> str:
        """Return a sentence on the tokens that the descriptions of `unused_skills` cost."""
        token_count = sum(skill.description_tokens for skill in self.unused_skills)
        cost = f"{token_count:,} tokens ({self.tokenizer})"
        if sum(skill.description_tokens for skill in self.skills) <= self.catalog_budget:
            return f"Their descriptions add {cost} to every request."
        return (
            f"Their descriptions have {cost}. The catalog in each request is cut to "
            f"{self.catalog_budget:,} tokens, so they displace the other skills' descriptions."
        )

    def format_hook_summary(self) -> str:
        """Return a sentence on how often the hook's suggestion was followed."""
        if not self.suggestion_count:
            return "The transcripts contain no suggestion from the prompt hook."
        return (
            f"The model followed {self.followed_count:,} of the prompt hook's "
            f"{self.suggestion_count:,} suggestions "
            f"({self.followed_count / self.suggestion_count:.0%})."
        )

    def format_disable_command(self, options: Sequence[str] = ()) -> str:
        """Return the command, with `options`, that disables the unused skills that fit no miss.

        Returns "" if there are none, or if an unreadable transcript may contain their loads.
        """
        missed_ids = {id for miss in self.missed for id in (miss.id, *miss.other_ids)}
        ids = [glob.escape(skill.id) for skill in self.unused_skills if skill.id not in missed_ids]
        separator = ["--"] if any(id.startswith("-") for id in ids) else []
        command = shlex.join(["skillkit", "disable", *options, *separator, *ids])
        return command if ids and not self.unreadable else ""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, with the ids of `unused_skills` as `unused`."""
        unused = None if self.unreadable else [skill.id for skill in self.unused_skills]
        return {**msgspec.to_builtins(self), "unused": unused}
