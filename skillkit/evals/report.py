"""The results of trigger tests."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from skillkit.diagnostics import Diagnostic
from skillkit.evals.cases import TriggerCase
from skillkit.evals.judges import Verdict
from skillkit.skill.model import Skill

type Status = Literal["passed", "lost", "false-trigger", "error"]


@dataclass(frozen=True)
class CaseOutcome:
    """The verdict on one case of the skill `skill_id`."""

    case: TriggerCase
    verdict: Verdict
    skill_id: str

    @property
    def trigger_rate(self) -> float:
        """The share of runs that loaded the skill."""
        return self.verdict.load_rates.get(self.skill_id, 0.0)

    @property
    def status(self) -> Status:
        """The result of the case. A `trigger_rate` of exactly 0.5 never passes."""
        if self.verdict.error:
            return "error"
        if self.case.should_trigger:
            return "passed" if self.trigger_rate > 0.5 else "lost"
        return "passed" if self.trigger_rate < 0.5 else "false-trigger"

    @property
    def competitor_id(self) -> str | None:
        """The other skill that was loaded most often, if any was."""
        rates = {id: rate for id, rate in self.verdict.load_rates.items() if id != self.skill_id}
        return max(rates, key=rates.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
        return {
            "query": self.case.query,
            "should_trigger": self.case.should_trigger,
            "kind": self.case.kind,
            "status": self.status,
            "trigger_rate": None if self.verdict.error else self.trigger_rate,
            "taken_by": self.competitor_id,
            "error": self.verdict.error or None,
        }


@dataclass(frozen=True)
class SkillResult:
    """The outcomes of one skill. A case without a verdict counts in no figure."""

    skill: Skill
    outcomes: tuple[CaseOutcome, ...]
    advice: tuple[str, ...] = ()
    before: SkillResult | None = None  # The same cases with the old descriptions.

    @cached_property
    def output_outcomes(self) -> list[CaseOutcome]:
        """The outcomes of the prompts of output tests."""
        return [outcome for outcome in self.outcomes if outcome.case.kind == "output"]

    @cached_property
    def scores_output_tests(self) -> bool:
        """Whether recall comes from output tests, because no trigger test should trigger."""
        return bool(self.output_outcomes) and not any(
            outcome.case.kind == "trigger" and outcome.case.should_trigger
            for outcome in self.outcomes
        )

    @cached_property
    def scored_outcomes(self) -> list[CaseOutcome]:
        """The outcomes that recall, precision, advice and comparisons are based on."""
        return [o for o in self.outcomes if o.case.kind == "trigger" or self.scores_output_tests]

    def select_outcomes(self, status: Status) -> list[CaseOutcome]:
        """Return the scored outcomes that have `status`."""
        return [outcome for outcome in self.scored_outcomes if outcome.status == status]

    @property
    def recall(self) -> float | None:
        """The share of the requests that should trigger the skill that did, or None without any."""
        return self._compute_true_positive_share("lost")

    @property
    def precision(self) -> float | None:
        """The share of the requests that triggered the skill that should, or None without any."""
        return self._compute_true_positive_share("false-trigger")

    @property
    def rivals(self) -> list[tuple[str, int]]:
        """The id of each skill that took lost requests, with their count, highest first."""
        competitor_ids = (outcome.competitor_id for outcome in self.select_outcomes("lost"))
        return Counter(filter(None, competitor_ids)).most_common()

    @cached_property
    def fixed_outcomes(self) -> list[CaseOutcome]:
        """The scored outcomes that failed with the old descriptions and pass now."""
        return [new for old, new in self._list_changes() if new.status == "passed"]

    @cached_property
    def broken_outcomes(self) -> list[CaseOutcome]:
        """The scored outcomes that passed with the old descriptions and fail now."""
        return [new for old, new in self._list_changes() if old.status == "passed"]

    def is_below_minimum(self, min_recall: float, min_precision: float) -> bool:
        """Return whether recall or precision is defined and lower than its minimum."""
        pairs = (self.recall, min_recall), (self.precision, min_precision)
        return any(value is not None and value < minimum for value, minimum in pairs)

    def to_json(self) -> dict[str, Any]:
        result = {
            "id": self.skill.id,
            "path": str(self.skill.path),
            "description": self.skill.description,
            "precision": self.precision,
            "recall": self.recall,
            "output_tests": {
                "count": len(self.output_outcomes),
                "triggered": count_passed(self.output_outcomes),
                "in_recall": self.scores_output_tests,
            },
            "queries": [outcome.to_json() for outcome in self.outcomes],
            "advice": list(self.advice),
        }
        if not self.before:
            return result
        return result | {
            "before": self.before.to_json(),
            "fixed": [outcome.case.query for outcome in self.fixed_outcomes],
            "broken": [outcome.case.query for outcome in self.broken_outcomes],
        }

    def _compute_true_positive_share(self, failure_status: Status) -> float | None:
        true_positive_count = sum(o.case.should_trigger for o in self.select_outcomes("passed"))
        total = true_positive_count + len(self.select_outcomes(failure_status))
        return true_positive_count / total if total else None

    def _list_changes(self) -> list[tuple[CaseOutcome, CaseOutcome]]:
        if not self.before:
            return []
        return [
            (old, new)
            for old, new in zip(self.before.scored_outcomes, self.scored_outcomes, strict=True)
            if old.status != new.status and "error" not in (old.status, new.status)
        ]


@dataclass(frozen=True)
class EvalReport:
    """The result of `evaluate`."""

    judge_name: str
    run_count: int
    caveat: str
    competitor_count: int
    results: tuple[SkillResult, ...]
    untested_paths: tuple[Path, ...]  # The selected skill files that have no tests.
    problems: tuple[Diagnostic, ...]  # An error means that some tests could not be run.

    @property
    def missing_verdict_count(self) -> int:
        """The number of cases without a verdict, with the new descriptions or the old."""
        results = [*self.results, *(result.before for result in self.results if result.before)]
        return sum(outcome.status == "error" for result in results for outcome in result.outcomes)

    @property
    def is_complete(self) -> bool:
        """Whether every test was read and has a verdict."""
        has_errors = any(problem.severity == "error" for problem in self.problems)
        return not has_errors and not self.missing_verdict_count

    def to_json(self) -> dict[str, Any]:
        return {
            "judge": self.judge_name,
            "runs": self.run_count,
            "caveat": self.caveat,
            "competitors": self.competitor_count,
            "skills": [result.to_json() for result in self.results],
            "untested": [str(path) for path in self.untested_paths],
            "problems": [problem.to_json() for problem in self.problems],
        }


def count_passed(outcomes: Iterable[CaseOutcome]) -> int:
    """Return the number of `outcomes` that passed."""
    return sum(outcome.status == "passed" for outcome in outcomes)
