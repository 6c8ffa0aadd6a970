"""The record for a problem found in a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A finding. Lines and columns count from 1; `code` is stable and safe to match on."""

    code: str
    severity: Severity
    path: Path
    message: str
    help: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        location = f"{self.path}:{self.line}:{self.column}"
        return f"{location}: {self.severity}[{self.code}] {self.message}"

    def to_json(self) -> dict[str, object]:
        """Return the fields that `--json` prints."""
        return {
            "code": self.code,
            "severity": self.severity,
            "path": str(self.path),
            "line": self.line,
            "column": self.column,
            "message": self.message,
            "help": self.help,
        }
