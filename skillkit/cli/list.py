"""`skillkit list`: the skills found, with their origin and state."""

import os
import shutil
import sys
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import click

from skillkit.cli.options import (
    complete_skill,
    find_argument_path,
    json_option,
    open_library,
    root_option,
)
from skillkit.cli.output import PIPE_WIDTH, echo_json, escape_log_line, format_count, print_stderr
from skillkit.diagnostics import Diagnostic
from skillkit.install.status import InstallStatus, get_install_statuses
from skillkit.install.store import Store
from skillkit.library import Library
from skillkit.skill.filters import match_skills
from skillkit.skill.model import Skill
from skillkit.text import truncate_text

MAX_PRINTED_SKILLS = 100
MAX_PRINTED_PROBLEMS = 10
_MAX_ALIGNED_ID_LENGTH = 32
_LINES_PER_WRITE = 50
_GITHUB_URL = "https://github.com/"


class _Row(NamedTuple):
    skill: Skill
    state: str
    status: InstallStatus | None


@click.command()
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...", shell_complete=complete_skill)
@click.option("--all", "show_all", is_flag=True, help="Show every row, also on a terminal.")
@root_option
@json_option
def command(
    patterns: tuple[str, ...], show_all: bool, roots: tuple[Path, ...], as_json: bool
) -> None:
    """List the skills found, and the files that did not load.

    A PATTERN is a name, a name with wildcards such as 'pdf*', or the path of a skill or of a
    directory of skills.
    """
    library = open_library(roots, quiet=any(map(os.path.exists, patterns)))
    paths = {pattern: find_argument_path(library, pattern) for pattern in patterns}
    directories = [path for path in paths.values() if path]
    name_patterns = [pattern for pattern, path in paths.items() if not path]
    rows: list[_Row] = []
    problems: list[Diagnostic] = []
    if name_patterns or not directories:
        rows, lock_problems = _create_rows(library, name_patterns)
        problems += [*library.problems, *([] if roots else lock_problems)]
    if directories:
        library = open_library(directories)
        listed_paths = {row.skill.path for row in rows}
        rows += [row for row in _create_rows(library, [])[0] if row.skill.path not in listed_paths]
        problems = list(dict.fromkeys([*problems, *library.problems]))
    if as_json:
        skills = list(map(_convert_row, rows))
        echo_json({"skills": skills, "problems": [problem.to_json() for problem in problems]})
        return
    is_truncated = len(rows) > MAX_PRINTED_SKILLS and sys.stdout.isatty() and not show_all
    _print_rows(rows[:MAX_PRINTED_SKILLS] if is_truncated else rows)
    suffix = f"; the first {MAX_PRINTED_SKILLS} are shown (see --all, or search)"
    print_stderr(format_count(len(rows), "skill") + (suffix if is_truncated else ""))
    _print_problems(problems, show_all)


def _create_rows(library: Library, patterns: list[str]) -> tuple[list[_Row], list[Diagnostic]]:
    """Return a row for each skill that matches `patterns`, if any, and the locks' problems."""
    skills = match_skills(library.all_skills, patterns) if patterns else library.all_skills
    statuses, problems = get_install_statuses(skills, [Store.find(), Store.find(user=True)])
    disabled_ids = {skill.id for skill in library.disabled_skills}
    rows = [_Row(s, _get_state(s, s.id in disabled_ids), statuses.get(s.id)) for s in skills]
    return rows, problems


def _get_state(skill: Skill, is_disabled: bool) -> str:
    if is_disabled:
        return "disabled"
    if skill.shadowed:
        return "shadowed"
    if skill.manual:
        return "manual"
    return "pinned" if skill.pinned else "enabled"


def _convert_row(row: _Row) -> dict[str, object]:
    skill, state, status = row
    return {
        "id": skill.id,
        "name": skill.name,
        "description": skill.description,
        "path": str(skill.path),
        "state": state,
        "root": str(skill.root),
        "origin": status.entry.to_json() if status else None,
        "modified": bool(status and status.modified),
        "outdated": bool(status and status.outdated),
    }


def _print_rows(rows: Sequence[_Row]) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else PIPE_WIDTH
    id_lengths = (len(row.skill.id) for row in rows)
    id_width = max((n for n in id_lengths if n <= _MAX_ALIGNED_ID_LENGTH), default=0)
    has_origins = any(row.status for row in rows)
    origins = [_format_origin(row.status, width // 3) if has_origins else "" for row in rows]
    origin_width = max(map(len, origins), default=0)
    lines = []
    for (skill, state, status), origin in zip(rows, origins, strict=True):
        labels = [] if state == "enabled" else [state]
        if status:
            labels += [label for label in ("modified", "outdated") if getattr(status, label)]
        prefix = f"{skill.id.ljust(id_width)}  {origin.ljust(origin_width)}"
        prefix += f"[{', '.join(labels)}] " if labels else ""
        description = skill.description
        if not description.isprintable() or "  " in description:
            description = " ".join(description.split())
        lines.append(prefix + truncate_text(description, max(width - len(prefix), 20)))
    for batch in batched(map(escape_log_line, lines), _LINES_PER_WRITE, strict=False):
        # The lines contain no escape sequence, and `color=True` skips a slow search for one.
        click.echo("\n".join(batch), color=True)


def _format_origin(status: InstallStatus | None, max_length: int) -> str:
    """Return the source of an installed skill. Its end is the most specific part, so that stays."""
    entry = status.entry.to_json() if status else {"source": "-"}
    text = str(entry["source"])
    if text.startswith(_GITHUB_URL):
        text = text.removeprefix(_GITHUB_URL).removesuffix(".git")
    text += f"#{entry['ref']}" if "ref" in entry else ""
    return (text if len(text) <= max_length else f"...{text[3 - max_length :]}") + "  "


def _print_problems(problems: Sequence[Diagnostic], show_all: bool) -> None:
    problems = sorted(problems, key=lambda problem: problem.severity != "error")
    for problem in problems if show_all else problems[:MAX_PRINTED_PROBLEMS]:
        print_stderr(f"{escape_log_line(str(problem))}\n  help: {escape_log_line(problem.help)}")
    if not show_all and len(problems) > MAX_PRINTED_PROBLEMS:
        error_count = sum(problem.severity == "error" for problem in problems)
        total = f" In all, {format_count(error_count, 'file')} did not load." if error_count else ""
        print_stderr(f"{len(problems) - MAX_PRINTED_PROBLEMS:,} more (see --all).{total}")
