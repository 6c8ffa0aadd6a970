"""Find the tests of skills, in their own directories and their plugins', and assign each case."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from skillkit.diagnostics import Diagnostic, Severity
from skillkit.errors import InputError
from skillkit.evals.cases import CaseEntry, TriggerCase, read_entries
from skillkit.evals.plugin_cases import CASE_FILE, PROMPT_FILE, read_plugin_case
from skillkit.library import Library
from skillkit.links import find_external_link
from skillkit.skill.model import Skill
from skillkit.skill.plugins import read_plugin_name
from skillkit.skill.scaffold import TRIGGER_FILE, get_placeholder_tests
from skillkit.validation.security import check_access

MAX_TEST_DIRECTORIES = 5_000

_TEST_DIRECTORIES = ("evals", "eval")
_SKIPPED_DIRECTORIES = frozenset({"results", "fixtures", "files", "mocks", "node_modules"})
# Beside SKILL.md, a `queries.json` may be the skill's own data, so only known names count.
_FILE_BESIDE_SKILL = re.compile(
    r"(?i)((eval|train|validation|trigger)[-_]queries|trigger[-_]evals?|evals|eval[-_]set)\.json"
)
_FILE_IN_TEST_DIRECTORY = re.compile(
    r"(?i)(?!\.|.*(result|report|schema))(?=.*(trigger|queries)|(evals|eval[-_]set)\.)"
    r".*\.(jsonl?|csv)"
)

type CasesBySkill = dict[Skill, list[TriggerCase]]


class SuiteLoader:
    """Reads the tests of skills in `library`. A file that fails becomes one of the `problems`."""

    def __init__(self, library: Library) -> None:
        self.problems: list[Diagnostic] = []
        self._library = library
        self._plugin_cases: dict[Path, CasesBySkill] = {}
        self._has_test_directory = cache(lambda directory: os.path.isdir(directory / "evals"))

    def load_cases(self, skill: Skill, directory: Path) -> list[TriggerCase]:
        """Return the cases of `skill` in its plugin and in `directory`, its own or a copy's."""
        cases = []
        for path in find_test_sources(directory):
            with self._record_errors(path):
                entries = self._read_source(path, [skill], skill.plugin_root)
                cases += _assign_to_skill(entries, skill, path)
        if {case.query: case.should_trigger for case in cases} == get_placeholder_tests(skill.name):
            path, cases = directory / TRIGGER_FILE, []
            message = f"{path} still has only the template's placeholder tests"
            help = "Replace them with real requests and near misses."
            self.problems.append(Diagnostic("template-unedited", "error", path, message, help))
        if root := self._find_shared_root(skill):
            if root not in self._plugin_cases:
                self._plugin_cases[root] = self._load_plugin_cases(root, bool(skill.plugin_root))
            cases += self._plugin_cases[root].get(skill, [])
        return cases

    def load_named_files(self, paths: Sequence[Path], skills: Sequence[Skill]) -> CasesBySkill:
        """Return the cases of `skills` in the files, or `claude plugin eval` cases, at `paths`.

        Raises `InputError` if there are several `skills` and no entry of a file names a skill.
        """
        cases_by_skill: CasesBySkill = {skill: [] for skill in skills}
        for path in paths:
            entries: list[CaseEntry] = []
            with self._record_errors(path):
                entries = self._read_source(path, skills, skills[0].plugin_root)
                if len(skills) == 1:
                    cases_by_skill[skills[0]] += _assign_to_skill(entries, skills[0], path)
            if len(skills) > 1:
                if entries and not any(entry.skill_names for entry in entries):
                    message = f"{path} is for one skill, but {len(skills):,} are selected"
                    raise InputError(message, "Name one skill, or give each entry a `skill`.")
                self._report_unassigned(_assign_by_name(entries, cases_by_skill), path)
        return cases_by_skill

    def merge_duplicates(self, cases: Iterable[TriggerCase]) -> list[TriggerCase]:
        """Return `cases` with each query once. One with opposite labels becomes a problem."""
        cases_by_query: dict[str, TriggerCase] = {}
        conflicts: dict[str, TriggerCase] = {}
        for case in cases:
            first = cases_by_query.setdefault(case.query, case)
            if first.kind == "output" and case.kind == "trigger":
                cases_by_query[case.query] = case
            elif first.kind == case.kind and first.should_trigger != case.should_trigger:
                conflicts[case.query] = case
        for case in conflicts.values():
            first, path = cases_by_query.pop(case.query), case.path or Path()
            message = (
                f"{path}, line {case.line}: the request has the opposite label in {first.path}"
            )
            help = "Remove one of the two."
            self.problems.append(
                Diagnostic("tests-invalid", "error", path, message, help, case.line)
            )
        return list(cases_by_query.values())

    @cached_property
    def _allowed_roots(self) -> list[Path]:
        return [root for root in self._library.roots if not find_external_link(root)]

    @cached_property
    def _real_directories(self) -> dict[Skill, str]:
        return {skill: str(skill.real_directory) for skill in self._library.all_skills}

    def _check_path(self, path: Path) -> None:
        check_access(path, self._allowed_roots)

    @contextmanager
    def _record_errors(self, path: Path, severity: Severity = "error") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            problem = Diagnostic("tests-invalid", severity, path, error.message, error.hint)
            self.problems.append(problem)

    def _read_source(
        self, path: Path, skills: Sequence[Skill], plugin_root: Path | None
    ) -> list[CaseEntry]:
        self._check_path(path)
        if not _is_plugin_case(path):
            return read_entries(path)
        plugin_name = (read_plugin_name(plugin_root) or plugin_root.name) if plugin_root else ""
        skill_names = list(dict.fromkeys(skill.name for skill in skills))
        return read_plugin_case(path, skill_names, plugin_name, self._check_path)

    def _find_shared_root(self, skill: Skill) -> Path | None:
        """Return the directory whose `evals` may have tests of `skill`, other than its own."""
        directory = skill.real_directory
        if not any(map(self._has_test_directory, directory.parents)):
            return None
        # A plugin needs no manifest.
        root = skill.plugin_root or (directory.parent.name == "skills" and directory.parents[1])
        return root if root and root != directory else None

    def _load_plugin_cases(self, root: Path, has_manifest: bool) -> CasesBySkill:
        prefix = os.path.join(root, "")
        skills = [s for s, path in self._real_directories.items() if path.startswith(prefix)]
        cases_by_skill: CasesBySkill = {skill: [] for skill in skills}
        names = {name for skill in skills for name in _list_names(skill)}
        test_directory, unassigned_entries = root / "evals", []
        for path in _walk_test_directory(test_directory, lambda name: name in names):
            # Without a manifest, `evals` may belong to the project's own software.
            with self._record_errors(path, "error" if has_manifest else "warning"):
                parts = path.relative_to(test_directory).with_suffix("").parts
                default_names = tuple(part for part in parts if part in names)[:1]
                entries = [
                    entry if entry.skill_names else replace(entry, skill_names=default_names)
                    for entry in self._read_source(path, skills, root)
                ]
                if len(skills) == 1:
                    cases_by_skill[skills[0]] += _assign_to_skill(entries, skills[0], path)
                else:
                    unassigned_entries += _assign_by_name(entries, cases_by_skill)
        self._report_unassigned(unassigned_entries, test_directory)
        return cases_by_skill

    def _report_unassigned(self, entries: Sequence[CaseEntry], path: Path) -> None:
        if entries:
            first = entries[0].case
            message = (
                f"{path}: {len(entries):,} of its tests name no single skill and were skipped, "
                f"such as {first.path}, line {first.line}"
            )
            help = "Name the skill in `skill`, or in the `input_match` of a `Skill` grader."
            self.problems.append(Diagnostic("tests-unassigned", "warning", path, message, help))


def find_test_sources(skill_directory: Path) -> list[Path]:
    """Return the test files and the `claude plugin eval` cases in `skill_directory`."""
    _, subdirectories, names = next(os.walk(skill_directory), ("", [], []))
    paths = [skill_directory / name for name in sorted(filter(_FILE_BESIDE_SKILL.fullmatch, names))]
    for name in _TEST_DIRECTORIES:
        if name in subdirectories:
            paths += _walk_test_directory(skill_directory / name, lambda name: False)
    return paths


def _walk_test_directory(directory: Path, is_skill_name: Callable[[str], bool]) -> Iterator[Path]:
    """Yield the cases at any depth, and the files at the top or named after a skill."""
    for parent, subdirectories, names in islice(os.walk(directory), MAX_TEST_DIRECTORIES):
        path = Path(parent)
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and name not in _SKIPPED_DIRECTORIES
        )
        if path != directory and _is_plugin_case(path):
            subdirectories.clear()
            yield path
        elif path == directory or is_skill_name(path.name):
            for name in sorted(names):
                is_named_after_skill = name.endswith(".json") and is_skill_name(name[:-5])
                if is_named_after_skill or _FILE_IN_TEST_DIRECTORY.fullmatch(name):
                    yield path / name


def _is_plugin_case(path: Path) -> bool:
    return any(os.path.lexists(path / name) for name in (PROMPT_FILE, CASE_FILE))


def _list_names(skill: Skill) -> set[str]:
    return {skill.id, skill.name, skill.path.parent.name}


def _list_referenced_names(entry: CaseEntry) -> set[str]:
    """Return the entry's names, also without a prefix such as `plugin:` or `skills/`."""
    return {form for name in entry.skill_names for form in (name, re.split("[:/]", name)[-1])}


def _assign_to_skill(entries: Sequence[CaseEntry], skill: Skill, path: Path) -> list[TriggerCase]:
    """Return the cases in `entries`, from `path`, that apply to `skill`, its only subject."""
    names = _list_names(skill)
    named_flags = [not names.isdisjoint(_list_referenced_names(entry)) for entry in entries]
    is_ever_named = any(named_flags)
    expected_names = {name for e in entries if e.is_exclusive for name in e.skill_names}
    if len(expected_names) == 1 and not is_ever_named:
        # After a rename, every request that was meant for the skill would count against it.
        raise InputError(
            f"{path} expects {min(expected_names)!r:.200}, but the skill is called {skill.name!r}",
            "Correct `expected_skill`, or give each entry a `should_trigger` instead.",
        )
    cases = []
    for entry, is_named in zip(entries, named_flags, strict=True):
        if is_named or not entry.skill_names:
            cases.append(entry.case)
        elif entry.is_exclusive:
            cases.append(replace(entry.case, should_trigger=False))
        elif not is_ever_named and not _is_plugin_case(path):
            cases.append(entry.case)  # The file has the skill's former name, or its title.
    return cases


def _assign_by_name(entries: Iterable[CaseEntry], cases_by_skill: CasesBySkill) -> list[CaseEntry]:
    """Add `entries` to the skills that they name, and return those that name none of them."""
    skills_by_name: dict[str, list[Skill]] = {}
    for skill in cases_by_skill:
        for name in _list_names(skill):
            skills_by_name.setdefault(name, []).append(skill)
    unassigned_entries = []
    for entry in entries:
        names = _list_referenced_names(entry)
        skills = [skill for name in names for skill in skills_by_name.get(name, [])]
        if not names and not entry.case.should_trigger:
            skills = list(cases_by_skill)
        for skill in skills:
            cases_by_skill[skill].append(entry.case)
        if not skills:
            unassigned_entries.append(entry)
    return unassigned_entries
