"""Identify a skill's scripts, their languages and their one-line summaries."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from skillkit.cache import get_file_fingerprint, memoize_by_fingerprint
from skillkit.filesystem import MIB
from skillkit.skill.model import Skill

Language = Literal["python", "bash", "node"]

MAX_SUMMARY_CHARACTERS = 120
_HEADER_CHARACTERS = 4096
# Code that is there to be copied, private modules, and TypeScript declarations.
_NON_RUNNABLE_PATH = r"^(?:assets|templates)/|(?:^|/)_[^_/]\w*+\.py$|\.d\.[cm]?ts$"
_LANGUAGES_BY_SUFFIX: dict[str, Language] = {
    ".py": "python",
    ".sh": "bash",
    ".bash": "bash",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
    ".ts": "node",
    ".mts": "node",
    ".cts": "node",
}
_LANGUAGES_BY_INTERPRETER: dict[str, Language] = {
    "python": "python",
    "uv": "python",
    "bash": "bash",
    "sh": "bash",
    "node": "node",
}
_SHEBANG = r"#!.*?\b(python|uv|bash|sh|node)[\d.]*+(?:\s|$)"
_DEFINITION_PATTERNS = {
    "python": r"\n(?:def|class|async def) ",
    "node": r"\n(?:export |module\.exports\b)",
}
# Top-level statements that have an effect, and uses of the command line.
_ENTRY_POINT_PATTERNS = {
    "python": r"\n(?:(?:if|for|while|with|raise)\b|try:\s++(?!import |from )"
    r"|(?!sys\.path|logging\.|warnings\.)[\w.]++\()|sys\.argv|sys\.stdin",
    "node": r"\A\n#!|process\.(?:argv|stdin)|require\.main|import\.meta\.main"
    r"|\n(?:await )?[\w.]++\(",
}
_PYTHON_DOCSTRING = r"""(?s)\A(?:[ \t]*+(?:\#[^\n]*+)?\n)*+[rRuU]?(\"\"\"|'{3})(.*?)(?:\1|\Z)"""
_ARGPARSE_DESCRIPTION = r"""ArgumentParser\([^()]*?description\s*+=\s*+(["'])([^\n]+?)\1"""
_LEADING_COMMENTS = (
    r"(?s)\A(?:\s++|#[^\n]*+|//[^\n]*+|/\*.*?(?:\*/|\Z)|.use strict.;?|set -\w.*?\n)*"
)
_METADATA_BLOCK = r"(?m)^# /// \w++\n(?:#(?! ///).*+\n)*+# ///$"
_BOILERPLATE = (
    r"(?i)!|-\*-|(?:en)?coding[:=]|copyright|\(c\)|spdx|licen[sc]e|all rights|author|usage\b"
    r"|shellcheck|eslint|@|(?:ruff|pylint|mypy|type|flake8|vim):|.use strict|set -"
)


def describe_scripts(
    skill: Skill, files: Iterable[str], *, all_code: bool = False
) -> dict[str, str]:
    """Return the summary, or "", of each of `files` that is meant to be run, by path.

    `files` are relative to the directory of `skill`. `all_code` adds the modules that are only
    imported and the code that is there to be copied.
    """
    directory, summaries = str(skill.folder), {}
    for file in files:
        path = f"{directory}/{file}"
        if file.endswith("__init__.py") or not (language := detect_language(path)):
            continue
        is_library, summary = _inspect_script(get_file_fingerprint(path), path, language)
        if all_code or not (is_library or re.search(_NON_RUNNABLE_PATH, file)):
            summaries[file] = summary
    return summaries


@memoize_by_fingerprint(4_096)  # Reading a skill's scripts would take half the time of loading it.
def _inspect_script(fingerprint: str, path: str, language: Language) -> tuple[bool, str]:
    source = read_source(path)
    summary = _extract_summary(source[:_HEADER_CHARACTERS], os.path.basename(path))
    return is_library_module(source, language), summary


def is_library_module(source: str, language: Language) -> bool:
    """Return whether `source` only defines names, so that running it has no effect."""
    if language == "bash" or "__main__" in source:
        return False
    # A line of a wrapped docstring may look like a statement. A parser would be exact, but would
    # make the report on a large library slow.
    code = "\n" + re.sub(r'(?s)""".*?"""', "", source)
    has_definitions = bool(re.search(_DEFINITION_PATTERNS[language], code))
    return has_definitions and not re.search(_ENTRY_POINT_PATTERNS[language], code)


def detect_language(path: str | Path) -> Language | None:
    """Return the language of the file at `path` by its suffix, else by its shebang, or None."""
    if suffix := os.path.splitext(path)[1]:
        return _LANGUAGES_BY_SUFFIX.get(suffix.lower())
    shebang = re.match(_SHEBANG, read_source(path, _HEADER_CHARACTERS))
    return _LANGUAGES_BY_INTERPRETER[shebang[1]] if shebang else None


def read_source(path: str | Path, max_characters: int = MIB) -> str:
    """Return the first `max_characters` of the source file at `path`, or "" if it is unreadable."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(max_characters)
    except OSError:
        return ""


def _extract_summary(header: str, file_name: str) -> str:
    """Return the first sentence of the docstring, else of the comments or the `--help` text."""
    docstring = re.match(_PYTHON_DOCSTRING, header)
    comments = re.match(_LEADING_COMMENTS, re.sub(_METADATA_BLOCK, "", header))
    help_text = re.search(_ARGPARSE_DESCRIPTION, header)
    for text in (docstring and docstring[2], comments and comments[0], help_text and help_text[2]):
        if text and (sentence := _extract_first_sentence(text, file_name)):
            if len(sentence) > MAX_SUMMARY_CHARACTERS:
                return sentence[: MAX_SUMMARY_CHARACTERS - 3].rstrip() + "..."
            return sentence
    return ""


def _extract_first_sentence(text: str, file_name: str) -> str:
    lines: list[str] = []
    for raw_line in text.splitlines():
        line = raw_line.strip(" \t#/*=")
        if not lines:
            line = line.removeprefix(file_name).lstrip(" :-\u2013\u2014")
        is_prose = any(map(str.isalpha, line)) and not re.match(_BOILERPLATE, line)
        # Only a line that starts in lower case continues a wrapped sentence.
        if lines and not (is_prose and line[0].islower()):
            break
        if is_prose:
            lines.append(line)
    paragraph = "".join(filter(str.isprintable, " ".join(" ".join(lines).split())))
    return re.split(r"(?<=\w\w[.!?]) (?=[A-Z])", paragraph, maxsplit=1)[0]
