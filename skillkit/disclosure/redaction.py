"""Remove this machine's directories from text that is sent to a remote client."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from skillkit.config import get_state_directory


def redact_paths(text: str, skill_directories: Iterable[str], workspace: Path) -> str:
    """Return `text` with `skill_directories`, `workspace` and system directories as labels."""
    system_labels: dict[str | Path, str] = {
        tempfile.gettempdir(): "<temp>",
        Path.home(): "<home>",
        sys.prefix: "<python>",
        sys.base_prefix: "<python>",
        Path(__file__).parent.parent: "<skillkit>",
        workspace: "<workspace>",
        **{get_state_directory(kind): "<state>" for kind in ("config", "cache", "data")},
    }
    labels = {
        variant: label
        for path, label in system_labels.items()
        for variant in (str(path), os.path.realpath(path))
    }
    labels |= dict.fromkeys(skill_directories, "<skills>")
    present = sorted((p for p in labels if len(p) > 1 and p in text), key=len, reverse=True)
    if not present:
        return text
    pattern = rf"(?:{'|'.join(map(re.escape, present))})(?![\w-])"
    return re.sub(pattern, lambda match: labels[match[0]], text)
