"""An immutable view of the skills at one moment, and the lookup of a skill by name."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from skillkit.config import Settings
from skillkit.diagnostics import Diagnostic
from skillkit.errors import NotFoundError, format_suggestions
from skillkit.skill.filters import is_disabled_by_user
from skillkit.skill.model import ManualSkillError, Skill, sanitize_name

_MAX_LISTED_IDS = 20


@dataclass(frozen=True)
class Snapshot:
    """The result of one scan. A refresh replaces it whole, so a reader never sees a mixture."""

    skills: tuple[Skill, ...]  # The enabled ones, sorted by id.
    disabled: tuple[Skill, ...]
    problems: tuple[Diagnostic, ...]
    settings: Settings
    uses_bundled: bool
    trees: tuple[str, ...]  # The real directory of each root and of each followed link.
    dependencies: tuple[str, ...]  # The links and other files that the scan depended on.

    @cached_property
    def all_skills(self) -> tuple[Skill, ...]:
        """The enabled and the disabled skills, sorted by id."""
        if not self.disabled:
            return self.skills
        return tuple(sorted((*self.skills, *self.disabled), key=attrgetter("id")))

    @cached_property
    def discoverable_skills(self) -> tuple[Skill, ...]:
        """The skills that a model can find by itself, in the catalog or by search."""
        return tuple(skill for skill in self.skills if not (skill.manual or skill.shadowed))

    @cached_property
    def skills_by_id(self) -> dict[str, Skill]:
        """The enabled skills, by id."""
        return {skill.id: skill for skill in self.skills}

    @cached_property
    def manual_skills_by_directory(self) -> dict[str, Skill]:
        """The manual-only skills by real directory, case-folded as some file systems compare it."""
        manual_skills = (skill for skill in self.all_skills if skill.manual)
        return {str(skill.real_directory).casefold(): skill for skill in manual_skills}

    def find_skill(self, name: str, *, include_manual: bool = True) -> Skill:
        """Return the enabled skill with the id `name`, or the only one that `name` can mean.

        Without `include_manual`, a manual-only skill is refused and never suggested. Raises
        `NotFoundError` with the cause or with close matches.
        """
        if not (skill := self.skills_by_id.get(name)):
            candidates = self.skills if include_manual else [s for s in self.skills if not s.manual]
            skill = self._find_by_name(name, candidates)
        if skill.manual and not include_manual:
            raise ManualSkillError(skill)
        return skill

    def find_manual_owner(self, real_path: Path, skill: Skill) -> Skill | None:
        """Return the manual-only skill, other than `skill`, that contains `real_path`, or None."""
        own_directory = skill.real_directory
        for directory in (real_path, *real_path.parents):
            if own_directory.is_relative_to(directory):
                break
            if owner := self.manual_skills_by_directory.get(str(directory).casefold()):
                return owner
        return None

    def _find_by_name(self, requested_name: str, candidates: Sequence[Skill]) -> Skill:
        name = sanitize_name(requested_name)
        matches = [skill for skill in candidates if skill.name == name]
        if not matches:
            self._check_unavailable(name)
            matches = _match_alternative_forms(name, candidates)
        # A shadowed skill loads only by its id.
        matches = [skill for skill in matches if not skill.shadowed] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            ids = [skill.id for skill in matches[:_MAX_LISTED_IDS]]
            hint = f"Use one of: {', '.join(ids)}{', ...' if len(matches) > len(ids) else ''}"
            raise NotFoundError(f"{len(matches)} skills are called {name!r}", hint)
        ids = [skill.id for skill in candidates if skill.path.parts[-2] == name][:5]
        hint = f"Did you mean: {', '.join(ids)}? " if ids else ""
        hint = hint or format_suggestions(name, (skill.id for skill in candidates))
        raise NotFoundError(f"no skill is called {name!r}", f"{hint}Search to find others.")

    def _check_unavailable(self, name: str) -> None:
        """Raise `NotFoundError` if `name` is that of a disabled skill or of a file that failed."""
        for skill in self.disabled:
            if name in (skill.id, skill.name):
                option = "--user " if is_disabled_by_user(skill, self.settings) else ""
                hint = f"The user can run: skillkit enable {option}{shlex.quote(name)}"
                raise NotFoundError(f"{name!r} is disabled", hint)
        for problem in self.problems:
            if problem.severity == "error" and name in problem.path.parts[-2:]:
                raise NotFoundError(f"{name!r} did not load: {problem.message}", problem.help)


def _match_alternative_forms(name: str, candidates: Sequence[Skill]) -> list[Skill]:
    """Return the skills that `name` means ignoring case, with `:` for `/`, or as `PLUGIN:NAME`."""
    from skillkit.skill.plugins import read_plugin_name

    folded_name = name.casefold()
    forms = (folded_name, folded_name.replace(":", "/"))
    if matches := [s for s in candidates if s.id.casefold() in forms or s.name.casefold() in forms]:
        return matches
    plugin_name, separator, skill_name = folded_name.rpartition(":")
    if not separator:
        return []
    in_plugin, in_no_plugin = [], []
    for skill in candidates:
        if skill_name in (skill.name.casefold(), skill.path.parts[-2].casefold()):
            declared_name = (root := skill.plugin_root) and read_plugin_name(root)
            qualifiers = [declared_name] if declared_name else skill.folder.parts[:-1]
            if plugin_name in map(str.casefold, qualifiers):
                in_plugin.append(skill)
            elif not declared_name:
                in_no_plugin.append(skill)  # A plugin's skill is often installed by itself.
    return in_plugin or in_no_plugin
