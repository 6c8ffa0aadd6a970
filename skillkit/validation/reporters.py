"""Format diagnostics for continuous integration: GitHub Actions annotations and SARIF 2.1.0."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from skillkit.config import list_project_directories
from skillkit.diagnostics import Diagnostic
from skillkit.validation.rules import RULES, Finding

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_UNSAFE_CHARACTER = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def format_annotations(diagnostics: Iterable[Diagnostic]) -> Iterator[str]:
    """Yield one GitHub Actions workflow command, on one line, for each of `diagnostics`."""
    project_root = list_project_directories()[-1]
    for diagnostic in diagnostics:
        path = _make_relative(diagnostic.path, project_root).as_posix()
        level = "notice" if diagnostic.severity == "note" else diagnostic.severity
        properties = (
            f"title=skillkit ({diagnostic.code}),file={path.translate(_PROPERTY_ESCAPES)},"
            f"line={diagnostic.line},col={diagnostic.column}"
        )
        text = diagnostic.message + (f"\nhelp: {diagnostic.help}" if diagnostic.help else "")
        command = f"::{level} {properties}::{text.translate(_MESSAGE_ESCAPES)}"
        yield _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], command)


def build_sarif_log(findings: Sequence[Finding], version: str) -> dict[str, object]:
    """Return the SARIF log of `findings` from skillkit `version`, as a JSON value."""
    project_root = list_project_directories()[-1]
    rules = [
        {
            "id": code,
            "shortDescription": {"text": RULES[code].summary},
            "defaultConfiguration": {"level": RULES[code].severity},
        }
        for code in sorted({finding.code for finding in findings})
    ]
    run = {
        "tool": {"driver": {"name": "skillkit", "version": version, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_build_sarif_result(finding, project_root) for finding in findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _build_sarif_result(finding: Finding, project_root: Path) -> dict[str, object]:
    path = _make_relative(finding.path, project_root)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region = {"startLine": finding.line, "startColumn": finding.column}
    if finding.length:
        region["endColumn"] = finding.column + finding.length
    return {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": {"text": f"{finding.message}. {finding.help}"},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


def _make_relative(path: Path, project_root: Path) -> Path:
    """Both formats resolve a path from the repository's root, wherever the command ran."""
    return path.relative_to(project_root) if path.is_relative_to(project_root) else path
