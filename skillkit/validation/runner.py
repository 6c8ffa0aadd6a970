"""Run the selected rules on a scope. A skill's own findings are cached until its files change."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

from skillkit.cache import Cache, get_files_fingerprint
from skillkit.errors import InputError
from skillkit.filesystem import read_bytes
from skillkit.links import ExternalLinkError
from skillkit.secret_files import may_be_secret_file
from skillkit.skill.document import MAX_SKILL_BYTES, Document, parse_document
from skillkit.skill.frontmatter import LoadError
from skillkit.skill.plugins import find_plugin_root
from skillkit.skill.scanner import Scanner
from skillkit.validation import similarity
from skillkit.validation.body import check_body_size, check_template_text, is_template_directory
from skillkit.validation.broken_links import check_markdown_links, check_reference_links
from skillkit.validation.bundle import (
    Bundle,
    exclude_nested_skills,
    list_bundle,
    read_bundle,
    read_plugin_texts,
)
from skillkit.validation.description import check_description
from skillkit.validation.fixes import FIXABLE_CODES, FileChange, compute_fix
from skillkit.validation.frontmatter import (
    check_extra_fields,
    check_portability,
    check_spec,
)
from skillkit.validation.grouping import merge_repeated_findings
from skillkit.validation.invisible_characters import check_invisible_characters
from skillkit.validation.missing_files import check_named_files
from skillkit.validation.rules import (
    SPEC_CODES,
    Finding,
    RuleSelection,
    SkillSource,
    format_quoted,
    get_rules_version,
    make_finding,
)
from skillkit.validation.scope import Scope, match_skill_records
from skillkit.validation.security import (
    check_access,
    check_keys,
    check_secret_files,
    make_link_finding,
    mask_keys,
)
from skillkit.validation.unreferenced_files import check_unreferenced_files, find_unreferenced_files

# Links in these files belong to the skill's output or to its history, not to its instructions.
_UNLINKED_PATH = re.compile(
    r"(?i)template|example|sample|changelog|(?:^|[/_-])(?:asset|fixture|test|eval)s?/"
)

type ProgressCallback = Callable[[str], None]


@dataclass
class _SkillReport:
    """The cached result for one skill."""

    findings: list[Finding] = field(default_factory=list)
    locations: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # Of field values.
    path_states: dict[str, bool] = field(default_factory=dict)  # Whether each target existed.
    # These become findings on each run, because files outside the skill affect the result.
    unreferenced_names: list[str] = field(default_factory=list)
    secret_paths: list[Path] = field(default_factory=list)

    def is_reusable(self) -> bool:
        # Whether a file is readable depends on the user.
        if any(f.code in ("file-unreadable", "file-unportable") for f in self.findings):
            return False
        return all(os.path.exists(path) == existed for path, existed in self.path_states.items())


def validate(
    scope: Scope, selection: RuleSelection, progress: ProgressCallback = lambda message: None
) -> list[Finding]:
    """Return the findings of the rules in `selection` for `scope`, sorted by file and line.

    `progress` receives a status message for each skill.
    """
    findings_by_path = {path: _check_access(path, scope) for path in scope.files}
    readable_files = [path for path, findings in findings_by_path.items() if not findings]
    if selection.is_spec_only or selection.codes <= SPEC_CODES:
        for path in readable_files:
            findings_by_path[path] = _check_skill_file(path, spec=selection.is_spec_only)[1]
    else:
        findings_by_path |= _run_all_rules(readable_files, scope, selection, progress)
    for path in scope.extra_files:
        message = "this file is never loaded, because the directory has another skill file"
        findings_by_path[path] = [make_finding("file-name", path, message, "Keep one.")]
    for problem in scope.problems:
        finding = make_finding(problem.code, problem.path, problem.message, problem.help)
        findings_by_path.setdefault(problem.path, [finding])
    selected_findings = []
    for path in sorted(findings_by_path, key=str):
        codes = selection.get_codes(path)
        selected_findings += sorted(
            (finding for finding in findings_by_path[path] if finding.code in codes),
            key=lambda f: (f.path != path, str(f.path), f.line, f.column),
        )
    # The search for skills and the check of a bundle can both meet the same link.
    unique_findings = {(f.path if f.code == "link-external" else f): f for f in selected_findings}
    return merge_repeated_findings(list(unique_findings.values()), selection)


def compute_fixes(scope: Scope, selection: RuleSelection) -> list[FileChange]:
    """Return the changes that fix findings in `scope`, for `write_changes`. Nothing is written."""
    changes = []
    for path in scope.files:
        with suppress(InputError):  # `validate` reports a file that cannot be read.
            check_access(path, scope.allowed_roots)
            content = read_bytes(path, MAX_SKILL_BYTES)
            changes.append(compute_fix(path, content, selection.get_codes(path)))
    return [change for change in changes if change.fixed_findings]


def _check_skill_file(
    path: Path, *, spec: bool = False
) -> tuple[SkillSource | None, list[Finding]]:
    """Return the parsed file at `path`, or None if it does not load, and its frontmatter findings.

    `spec` applies the specification's rules alone. Any keys in the source are masked.
    """
    try:
        content = read_bytes(path, MAX_SKILL_BYTES)
    except InputError as error:
        message, help = error.message, error.hint
        if os.path.islink(path) and not os.path.exists(path):
            target = format_quoted([os.readlink(path)])
            message = f"this is a link to {target}, which leads to no file"
            help = "Correct the link, or remove it."
        return None, [make_finding("file-unreadable", path, message, help)]
    text = content.decode(errors="surrogateescape")
    document = _parse_or_explain(path, content)
    # The specification's rules quote only the frontmatter, so the body need not be scanned.
    scanned_text = document.frontmatter if spec and isinstance(document, Document) else text
    if key_findings := list(check_keys(path, scanned_text)):
        # Messages quote the file, so the other rules see it only with its keys masked.
        content = mask_keys(text).encode(errors="surrogateescape")
        document = _parse_or_explain(path, content)
    if isinstance(document, Finding):
        return None, [document, *key_findings]
    source = SkillSource(path, document)
    findings = [*check_spec(source), *check_extra_fields(source, as_errors=spec)]
    if not spec:
        findings += check_portability(source, content)
    if codes := FIXABLE_CODES.intersection(finding.code for finding in findings):
        fixed_findings = compute_fix(path, content, codes, source).fixed_findings
        findings = [replace(f, fixable=(f.code, f.line) in fixed_findings) for f in findings]
    return source, findings + key_findings


def _parse_or_explain(path: Path, content: bytes) -> Document | Finding:
    try:
        return parse_document(content, path.parent.name)
    except LoadError as error:
        issue = error.issue
        return make_finding(issue.code, path, issue.message, issue.help, issue.line)


def _check_access(path: Path, scope: Scope) -> list[Finding]:
    try:
        if os.path.islink(path):  # Finding the scope has checked the links to its directory.
            check_access(path, scope.allowed_roots)
    except ExternalLinkError as error:
        return [make_link_finding(error.link)]
    except InputError as error:
        return [make_finding("file-unreadable", path, error.message, error.hint)]
    return []


def _run_all_rules(
    paths: Sequence[Path], scope: Scope, selection: RuleSelection, progress: ProgressCallback
) -> dict[Path, list[Finding]]:
    bundles = {str(path): list_bundle(path, scope.allowed_roots) for path in paths}

    def check_skills(keys: list[str]) -> Iterator[_SkillReport]:
        for number, key in enumerate(keys, 1):
            progress(f"Checking skill {number:,} of {len(keys):,}")
            yield _check_skill(Path(key), bundles[key])

    cached_reports = Cache[_SkillReport](
        "checks", get_rules_version(), _SkillReport
    ).get_or_compute(
        {key: _get_fingerprint(key, bundle) for key, bundle in bundles.items()},
        check_skills,
        is_reusable=_SkillReport.is_reusable,
    )
    reports = dict(zip(paths, cached_reports.values(), strict=True))
    read_plugin_texts_cached = lru_cache(maxsize=4)(read_plugin_texts)
    for path, report in reports.items():
        report.findings += bundles[str(path)].findings
        report.findings += check_secret_files(report.secret_paths)
        if report.unreferenced_names and "file-unreferenced" in selection.codes:
            texts = read_plugin_texts_cached(find_plugin_root(Path(os.path.realpath(path.parent))))
            other_texts = (
                text
                for name, text in texts.items()
                if not name.startswith(f"{path.parent}{os.sep}")
            )
            report.findings += check_unreferenced_files(
                path, report.unreferenced_names, other_texts
            )

    progress("Comparing the skills")
    snapshot = Scanner(scope.roots).scan(selection.settings)
    loaded_paths = (path for path, report in reports.items() if report.locations)
    selected = match_skill_records(loaded_paths, snapshot.all_skills)
    comparisons = [similarity.check_duplicate_names(selected, snapshot.skills)]
    if "description-overlap" in selection.codes:
        comparisons.append(similarity.check_overlaps(selected, snapshot.discoverable_skills))
    if host := selection.host:
        comparisons.append(
            similarity.check_listing_budget(selected, snapshot.discoverable_skills, host)
        )
    for path, key, code, message, help, subject in chain.from_iterable(comparisons):
        location = reports[path].locations[key]
        finding = make_finding(code, path, mask_keys(message), mask_keys(help), *location)
        reports[path].findings.append(replace(finding, subject=subject))
    return {path: report.findings for path, report in reports.items()}


def _get_fingerprint(skill_file: str, bundle: Bundle) -> str:
    directory = os.path.dirname(skill_file)
    # The target of a linked directory can satisfy `name-mismatch`, so its name is part of this.
    directory = os.path.realpath(directory) if os.path.islink(directory) else directory
    names = (os.path.basename(skill_file), *bundle.served_names, *bundle.hidden_names)
    return get_files_fingerprint(f"{directory}{os.sep}{name}" for name in names)


def _check_skill(path: Path, bundle: Bundle) -> _SkillReport:
    source, findings = _check_skill_file(path)
    texts, secret_paths, bundle_findings = read_bundle(path, bundle)
    findings += bundle_findings
    report = _SkillReport(findings, secret_paths=secret_paths)
    if not source:
        return report

    def exists(target: str) -> bool:
        return report.path_states.setdefault(target, os.path.exists(target))

    document, directory = source.document, path.parent
    report.locations = {key: source.locate_value(key) for key in ("name", "description")}
    own_names = exclude_nested_skills(bundle.served_names)
    own_names = [name for name in own_names if not may_be_secret_file(name) or name in texts]
    report.unreferenced_names = find_unreferenced_files(source, own_names, texts)
    findings += check_invisible_characters(path, document.text)
    for name, text in texts.items():
        if name.lower().endswith((".md", ".txt")):
            findings += check_invisible_characters(directory / name, text)
    findings += check_body_size(source)
    findings += check_template_text(source)
    if is_template_directory(directory):
        return report  # Its description and its paths are placeholders.
    findings += check_description(source)
    findings += check_named_files(source, bundle.served_names, exists)
    findings += check_markdown_links(path, document.body, document.body_line, directory, exists)
    for name, text in texts.items():
        if name.endswith(".md") and not _UNLINKED_PATH.search(name):
            findings += check_reference_links(
                directory / name, mask_keys(text), directory, bundle.served_names, exists
            )
    return report
