"""Run skills' trigger tests against the whole library, optionally before and after an edit."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError, NotFoundError
from skillkit.evals.advice import generate_advice
from skillkit.evals.judges import Judge, LexicalJudge
from skillkit.evals.report import CaseOutcome, EvalReport, SkillResult
from skillkit.evals.suites import CasesBySkill, SuiteLoader, find_test_sources
from skillkit.filesystem import StrPath, make_absolute
from skillkit.git import Git
from skillkit.library import Library
from skillkit.links import find_work_tree
from skillkit.skill.discovery import SKILL_FILE
from skillkit.skill.document import parse_document, read_document
from skillkit.skill.frontmatter import LoadError
from skillkit.skill.model import Skill
from skillkit.skill.scaffold import TRIGGER_FILE
from skillkit.validation.scope import match_skill_records
from skillkit.validation.security import check_access


class Suite(NamedTuple):
    """The tests of the selected skill files."""

    skills_by_path: dict[Path, Skill]  # Of the files that load.
    cases_by_skill: CasesBySkill
    untested_paths: tuple[Path, ...]
    problems: tuple[Diagnostic, ...]


def evaluate(
    library: Library,
    files: Sequence[StrPath] | None = None,
    *,
    judge: Judge | None = None,
    queries: Sequence[StrPath] = (),
    compare: str | None = None,
    description: str | None = None,
) -> EvalReport:
    """Run the tests of the skill `files`, or of all skills in `library`, and return the results.

    `judge` is the offline judge by default. `queries` names test files to use instead of the
    skills' own. `compare` is a git revision or an old skill file, and `description` is a new text
    for one skill; with either, the tests run before and after. Raises `NotFoundError` if there is
    no test or no such revision, and `InputError` if the arguments do not fit the selected skills.
    """
    judge = judge or LexicalJudge()
    paths = [s.path for s in library.skills] if files is None else list(map(make_absolute, files))
    if description is not None and len(paths) != 1:
        message = f"`description=` is for one skill, but {len(paths):,} are selected"
        raise InputError(message, "Name one.")
    if description is not None and not description.strip():
        raise InputError("`description=` is empty", "Give the text to try.")
    suite = load_suite(library, paths, queries)
    new_library = include_skills(library, suite.cases_by_skill)
    old_library = None
    if compare is not None:
        old_skills = _read_old_skills(suite.skills_by_path, compare)
        old_library = replace_descriptions(new_library, {s.id: s.description for s in old_skills})
    if description is not None:
        old_library = old_library or new_library
        descriptions = {skill.id: description for skill in suite.cases_by_skill}
        new_library = replace_descriptions(new_library, descriptions)
    results = run_cases(judge, new_library, suite.cases_by_skill)
    if old_library:
        # A second run on an unchanged library would measure only a model's randomness.
        is_unchanged = old_library.skills == new_library.skills
        before = results if is_unchanged else run_cases(judge, old_library, suite.cases_by_skill)
        results = [replace(new, before=old) for new, old in zip(results, before, strict=True)]
    return build_report(judge, new_library, suite, results)


def load_suite(library: Library, paths: Sequence[Path], queries: Sequence[StrPath] = ()) -> Suite:
    """Return the tests of the skill files at `paths`, or those in the `queries` files instead.

    Raises `NotFoundError` if there is neither a test nor a problem to report.
    """
    loader = SuiteLoader(library)
    skills_by_path = match_skill_records(paths, library.all_skills)
    skills = [skill for skill in dict.fromkeys(skills_by_path.values()) if not skill.manual]
    cases_by_skill: CasesBySkill = defaultdict(list)
    if queries and skills:
        cases_by_skill |= loader.load_named_files(list(map(Path, queries)), skills)
    untested_paths = []
    for path in paths:
        skill, problem_count = skills_by_path.get(path), len(loader.problems)
        if skill and not skill.manual:
            if not queries:  # Identical copies of a skill may each have tests.
                cases_by_skill[skill] += loader.load_cases(skill, path.parent)
        elif len(paths) == 1 or find_test_sources(path.parent):
            loader.problems.append(_explain_untestable(path, skill))
        if len(loader.problems) == problem_count and not (skill and cases_by_skill[skill]):
            untested_paths.append(path)
    merged = {skill: loader.merge_duplicates(cases) for skill, cases in cases_by_skill.items()}
    cases_by_skill = {skill: cases for skill, cases in merged.items() if cases}
    if not cases_by_skill and not loader.problems:
        raise NotFoundError(
            "no trigger tests were found",
            f'Put [{{"query": "...", "should_trigger": true}}, ...] in a skill\'s {TRIGGER_FILE}, '
            "or name a file with `queries=`.",
        )
    return Suite(skills_by_path, cases_by_skill, tuple(untested_paths), tuple(loader.problems))


def include_skills(library: Library, skills: Collection[Skill]) -> Library:
    """Return a view of `library` in which `skills` compete, even if disabled or shadowed.

    Each replaces the skill with its id, or else the skill that shadows it.
    """
    competitors = {skill.id: skill for skill in library.discoverable_skills}
    added_names = {skill.name for skill in skills if skill.id not in competitors}
    competitors = {id: skill for id, skill in competitors.items() if skill.name not in added_names}
    competitors |= {skill.id: replace(skill, shadowed=False) for skill in skills}
    return library.with_skills(competitors.values())


def replace_descriptions(library: Library, descriptions_by_id: Mapping[str, str]) -> Library:
    """Return a view of `library` in which the skills have the `descriptions_by_id`."""
    return library.with_skills(
        replace(skill, description=descriptions_by_id[skill.id])
        if skill.id in descriptions_by_id
        else skill
        for skill in library.skills
    )


def run_cases(judge: Judge, library: Library, cases_by_skill: CasesBySkill) -> list[SkillResult]:
    """Return a result for each skill in `cases_by_skill`, as `library` describes that skill."""
    queries = list(dict.fromkeys(c.query for cases in cases_by_skill.values() for c in cases))
    verdicts = dict(zip(queries, judge.judge_queries(library, queries), strict=True))
    return [
        SkillResult(
            library.get(skill.id),
            tuple(CaseOutcome(case, verdicts[case.query], skill.id) for case in cases),
        )
        for skill, cases in cases_by_skill.items()
    ]


def build_report(
    judge: Judge, library: Library, suite: Suite, results: Iterable[SkillResult]
) -> EvalReport:
    """Return the report of `results`, with advice, which `judge` gave for `suite` in `library`."""
    return EvalReport(
        judge.name,
        judge.run_count,
        judge.get_caveat(library),
        len(library.skills),
        tuple(replace(result, advice=tuple(generate_advice(result))) for result in results),
        suite.untested_paths,
        suite.problems,
    )


def _explain_untestable(path: Path, skill: Skill | None) -> Diagnostic:
    if skill:
        message = f"{path} is manual-only, so no model can choose it"
        return Diagnostic("manual-only", "note", path, message, "Its tests are skipped.")
    message = f"{path} does not load, so it cannot trigger"
    return Diagnostic("not-loaded", "error", path, message, "Run `skillkit validate`.")


def _read_old_skills(skills_by_path: Mapping[Path, Skill], source: str) -> list[Skill]:
    """Return the skills that the file or git revision `source` has, with its descriptions."""
    # A branch may have a directory's name, so a directory counts only if it is a skill.
    copy_path = Path(source, SKILL_FILE) if os.path.isdir(source) else Path(source)
    if os.path.isfile(copy_path):
        if len(skills_by_path) != 1:
            message = f"{source} is one skill, but {len(skills_by_path):,} are selected"
            raise InputError(message, "Name one.")
        check_access(copy_path)
        description = read_document(copy_path).description
        return [replace(skill, description=description) for skill in skills_by_path.values()]
    skills_by_work_tree: dict[Path, dict[Path, Skill]] = defaultdict(dict)
    for path, skill in skills_by_path.items():
        real_path = Path(os.path.realpath(path))
        if source and (work_tree := find_work_tree(real_path.parent)):
            skills_by_work_tree[work_tree][real_path.relative_to(work_tree)] = skill
    old_skills = [
        skill
        for work_tree, skills in skills_by_work_tree.items()
        for skill in _read_committed_skills(work_tree, skills, source)
    ]
    if not old_skills:
        raise NotFoundError(
            f"{source!r} is neither a skill file nor a git revision that has these skills",
            "Give `compare=` a git revision, such as HEAD, or a copy of the old SKILL.md.",
        )
    return old_skills


def _read_committed_skills(
    work_tree: Path, skills_by_path: Mapping[Path, Skill], revision: str
) -> Iterator[Skill]:
    with Git(work_tree / ".git").open_blob_reader() as read_blob:
        for path, skill in skills_by_path.items():
            if (content := read_blob(f"{revision}:{path.as_posix()}")) is not None:
                with suppress(LoadError):  # A file that did not load had no description.
                    document = parse_document(content, skill.path.parent.name)
                    yield replace(skill, description=document.description)
