"""The options and the output that the commands which manage skills share."""

import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillkit.cli.output import (
    PIPE_WIDTH,
    echo,
    echo_json,
    escape_log_line,
    format_count,
    print_stderr,
    replace_parameter_names,
    require_confirmation,
    show_progress,
)
from skillkit.install.installer import Installer, InstallListener, InstallReport
from skillkit.install.transaction import ApplyResult
from skillkit.text import truncate_text

if TYPE_CHECKING:
    from skillkit.install.preview import Preview

# These limits apply only to a terminal.
MAX_DISPLAYED_LINES = 20
MAX_DISPLAYED_SKILLS = 30
MAX_DISPLAYED_DETAILS = 5
MAX_DISPLAYED_NAMES = 5

_LEVEL_TITLES = ("description", "body", "files")
# A hook is never truncated, since its end may be the dangerous part.
_TRUNCATED_PREFIXES = ("  about: ", "  contains: ", "  script: ", "  warning[")

user_option = click.option(
    "--user", is_flag=True, help="Apply to you in every project, instead of to this project."
)
force_option = click.option(
    "--force", is_flag=True, help="Continue despite local edits, and keep a copy of them."
)
except_option = click.option(
    "--except",
    "exclude",
    multiple=True,
    metavar="NAME",
    help="Omit this skill, or those that match a pattern. Repeatable.",
)
all_option = click.option(
    "--all", "show_all", is_flag=True, help="Show every row, also on a terminal."
)


class TerminalListener(InstallListener):
    """Prints the progress, previews and side effects of its `installer`, and asks questions."""

    def __init__(
        self,
        user: bool,
        *,
        question: str = "",
        yes: bool = False,
        model: str | None = None,
        show_all: bool = False,
        as_json: bool = False,
    ) -> None:
        self._question, self._yes, self._show_all, self._as_json = question, yes, show_all, as_json
        self._status_stack = ExitStack()
        self._update_status: Callable[[str], None] | None = None
        self.installer = Installer(
            user=user, confirm=self._confirm_plan, model=model, listener=self
        )

    @contextmanager
    def open_installer(self) -> Iterator[Installer]:
        """Yield the installer, and clear the status line afterwards."""
        try:
            yield self.installer
        finally:
            self._clear_status()

    def report_progress(self, message: str) -> None:
        if not self._update_status:
            self._update_status = self._status_stack.enter_context(show_progress())
        self._update_status(message)

    def report_connection(self, location: str) -> None:
        # The status line would overwrite git's prompt for a password.
        self._clear_status()
        if sys.stderr.isatty():
            print_stderr(f"Contacting {location} ...")

    def report_recovery(self, effects: ApplyResult) -> None:
        self._clear_status()
        print_stderr("Finished an earlier change that had been interrupted.")
        print_effects(effects)

    def report_plan(self, report: InstallReport) -> None:
        self._clear_status()
        previews = report.previews
        skipped = list(map(replace_parameter_names, report.skipped))
        notes = list(map(replace_parameter_names, report.notes))
        if self._as_json:
            counter = self.installer.counter
            echo_json(
                {
                    "tokenizer": counter.name,
                    "exact": counter.exact,
                    "skills": [p.to_json() for p in previews if not p.is_plugin],
                    "plugins": [p.to_json() for p in previews if p.is_plugin],
                    "skipped": skipped,
                    "notes": notes,
                }
            )
        else:
            if previews:
                _print_previews(previews, self.installer.counter.label, self._show_all)
            print_lines([f"skipped {line}" for line in skipped], self._show_all)
            print_lines([f"note: {line}" for line in notes], self._show_all)
        for preview in (preview for preview in previews if preview.diff):
            echo("\n".join(["", *map(escape_log_line, preview.diff)]), err=self._as_json)

    def _confirm_plan(self, report: InstallReport) -> bool:
        if report.redirected:
            names = format_names(report.redirected)
            question = f"Already installed from elsewhere: {names}. Follow this source instead?"
            require_confirmation(question, self._yes)
        if report.installed:
            question = self._question.format(
                count=format_count(len(report.installed), "skill"),
                store=get_display_path(self.installer.store.directory),
            )
            require_confirmation(question, self._yes)
        return True

    def _clear_status(self) -> None:
        self._status_stack.close()
        self._update_status = None


def get_display_path(path: Path) -> Path:
    """Return `path` relative to the working directory, if it is below it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def format_names(names: Sequence[str]) -> str:
    """Return the skill `names` on one line, or their count if there are many or none."""
    if 0 < len(names) <= MAX_DISPLAYED_NAMES:
        return escape_log_line(", ".join(names))
    return format_count(len(names), "skill")


def print_lines(lines: Sequence[str], show_all: bool = False) -> None:
    """Print each of `lines` as one line of stderr. A terminal gets only the first few."""
    limit = len(lines) if show_all or not sys.stderr.isatty() else MAX_DISPLAYED_LINES
    for line in lines[:limit]:
        print_stderr(escape_log_line(line))
    if len(lines) > limit:
        print_stderr(f"... and {len(lines) - limit:,} more like these.")


def print_effects(effects: ApplyResult) -> None:
    """Print the backups, grants and links that a change affected."""
    print_lines([f"Kept a copy of what was there: {get_display_path(p)}" for p in effects.backups])
    if effects.suspended_grants:
        from skillkit.library import Library

        ids = {skill.real_directory: skill.id for skill in Library().skills}
        print_lines(
            [
                f"{directory.name} changed, so its grants are suspended. To restore them: "
                f"skillkit allow {shlex.quote(ids.get(directory, str(directory)))} --confirm"
                for directory in effects.suspended_grants
            ]
        )
    print_lines([f"Revoked the grants of {path.name}." for path in effects.revoked_grants])
    print_lines([f"warning: {message}" for message in effects.link_errors])


def _print_previews(previews: Sequence[Preview], counter_label: str, show_all: bool) -> None:
    show_all = show_all or not sys.stdout.isatty()
    width = PIPE_WIDTH if show_all else max(shutil.get_terminal_size().columns, 40)
    origins = {f"From {p.change.new_entry.origin}" for p in previews if p.change.new_entry}
    lines = [*sorted(origins), "", "Tokens by level:", *_format_table(previews, show_all)]
    lines = [truncate_text(s, width) if s.startswith(_TRUNCATED_PREFIXES) else s for s in lines]
    echo("\n".join(map(escape_log_line, lines)))
    severities = Counter(problem.severity for preview in previews for problem in preview.problems)
    counts = {
        "skill": sum(len(preview.skills) for preview in previews),
        "script": sum(len(preview.scripts) for preview in previews),
        "hook": sum(len(preview.hooks) for preview in previews),
        "error": severities["error"],
        "warning": severities["warning"],
    }
    token_count = sum(preview.tokens[0] for preview in previews)
    echo(f"\n{', '.join(format_count(count, noun) for noun, count in counts.items())}.")
    echo(f"The descriptions come to {token_count:,} tokens ({counter_label}).")


def _format_table(previews: Sequence[Preview], show_all: bool) -> Iterator[str]:
    rows = list(previews)
    if not show_all:
        # If some must be omitted, those that can run code matter most.
        rows.sort(key=lambda row: (not row.change.conflict, not row.hooks, not row.scripts))
        rows = sorted(rows[:MAX_DISPLAYED_SKILLS], key=lambda row: (row.change.key, row.path))
    labels = [row.id if row.id == row.change.key else f"{row.change.key}:{row.id}" for row in rows]
    width = min(max(map(len, ["skill", *labels])), 36)
    yield f"{'skill':{width}}" + "".join(f"{title:>13}" for title in _LEVEL_TITLES)
    for label, row in zip(labels, rows, strict=True):
        if row.is_plugin:
            yield f"{label} (plugin)"
        else:
            if len(label) > width:
                yield label
                label = ""
            yield f"{label:{width}}" + "".join(f"{count:>13,}" for count in row.tokens)
        if row.tokens_before and not row.is_plugin:
            pairs = zip(row.tokens, row.tokens_before, strict=True)
            yield " " * width + "".join(f"{new - old:>+13,}" for new, old in pairs)
        for prefix, items in _list_details(row).items():
            limit = len(items) if show_all else MAX_DISPLAYED_DETAILS
            yield from (f"  {prefix}{' '.join(item.split())}" for item in items[:limit])
            if len(items) > limit:
                yield f"  {prefix}... and {len(items) - limit:,} more (see --all)"
    if len(rows) < len(previews):
        yield f"... and {len(previews) - len(rows):,} more (see --all)"


def _list_details(preview: Preview) -> dict[str, list[str]]:
    change = preview.change
    is_new = not change.installed_version or preview.files.get("SKILL.md") == "added"
    has_conflict = change.conflict and not preview.path
    is_grouped = "/" in change.key and not preview.path
    return {
        "conflict: ": [f"the installed one {change.conflict}"] if has_conflict else [],
        "about: ": [truncate_text(preview.description, 200)] if is_new else [],
        "path: ": [change.new_entry.path] if change.new_entry and is_grouped else [],
        "contains: ": [", ".join(preview.skills[1:])] if preview.skills[1:] else [],
        "file ": [] if is_new else [f"{kind}: {name}" for name, kind in preview.files.items()],
        "script: ": [
            f"{name} ({purpose})" if purpose else name
            for name, purpose in preview.scripts.items()
            if is_new or name in preview.files
        ],
        "hook: ": preview.hooks,
        "": [f"{p.severity}[{p.code}] {p.message}" for p in preview.problems],
    }
