"""What an install, update or removal is about to change."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from skillkit.errors import SkillkitError
from skillkit.install.lock import LockEntry

MAX_LISTED_CONFLICTS = 20
EXCLUDE_HINT = "Nothing was written. Omit that skill with `exclude=` NAME."


class Progress:
    """Receives the progress of an operation. This base class ignores it."""

    def report_progress(self, message: str) -> None:
        """Show `message`, which replaces the previous one."""

    def report_connection(self, location: str) -> None:
        """Called before git contacts `location`, when git may prompt on the terminal."""


@dataclass(frozen=True)
class SkillFilter:
    """The skills that an operation applies to, as names or patterns."""

    include: Sequence[str] = ()  # Empty for all.
    exclude: Sequence[str] = ()


@dataclass(frozen=True)
class Change:
    """The change to one key of a store, which may leave its files and lock entry as they are."""

    key: str
    old_entry: LockEntry | None
    new_entry: LockEntry | None  # None removes the key.
    installed_version: str | None  # None if the store has nothing at the key.
    conflict: str = ""  # Why the installed files must not be replaced.
    prepared_directory: Path | None = None  # The new files, if they differ.
    only_removes: bool = False  # Whether the new files are a subset of the installed ones.

    @property
    def old_names(self) -> list[str]:
        """The names of the skills at `key` before the change."""
        is_new = self.new_entry and not self.old_entry
        return [] if is_new else _list_names(self.key, self.old_entry)

    @property
    def new_names(self) -> list[str]:
        """The names of the skills at `key` after the change."""
        return _list_names(self.key, self.new_entry) if self.new_entry else []

    @property
    def moves_files(self) -> bool:
        """Whether the key's directory is added, replaced or removed."""
        return self.new_entry is None or self.prepared_directory is not None

    @property
    def changes_source(self) -> bool:
        """Whether the key is locked before and after, with different sources."""
        old_entry, new_entry = self.old_entry, self.new_entry
        return bool(old_entry and new_entry and old_entry.source != new_entry.source)


@dataclass
class InstallPlan:
    """The changes of one operation, whose new files are prepared but not yet in the store."""

    temp_directory: Path  # Contains the prepared directories, laid out as in the store.
    changes: list[Change] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # "name: cause" for each omitted skill.
    notes: list[str] = field(default_factory=list)
    # Sources outside the project from which the user has not yet agreed to install into it.
    untrusted_sources: list[str] = field(default_factory=list)
    # The new directory of each skill that is renamed or joins its plugin, relative to the store.
    moved_skills: dict[str, str] = field(default_factory=dict)

    @property
    def incoming(self) -> list[Change]:
        """The changes that bring new files."""
        return [change for change in self.changes if change.prepared_directory]

    @property
    def redirected(self) -> list[Change]:
        """The changes that keep the files, but take later updates from another source."""
        return [c for c in self.changes if c.changes_source and not c.prepared_directory]

    def reject_conflicts(self) -> None:
        """Raise `SkillkitError` if any change has a conflict."""
        conflicts = [change for change in self.changes if change.conflict]
        if not conflicts:
            return
        lines = [f"  {change.key} {change.conflict}" for change in conflicts[:MAX_LISTED_CONFLICTS]]
        if len(conflicts) > MAX_LISTED_CONFLICTS:
            lines.append(f"  and {len(conflicts) - MAX_LISTED_CONFLICTS:,} more")
        hint = "Omit each with `exclude=` NAME, or pass `force=`, which keeps a copy of each."
        if keys := [
            c.key for c in conflicts if c.changes_source or (c.new_entry and not c.old_entry)
        ]:
            hint = f"To keep both, pass `rename=` {keys[0].rpartition('/')[2]}=NEW. {hint}"
        raise SkillkitError("\n".join(["nothing was changed, because:", *lines]), hint)


def _list_names(key: str, entry: LockEntry | None) -> list[str]:
    return list(entry.skills.values()) if entry and entry.skills else [key]
