"""What a user should know about a plan before agreeing to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import unified_diff
from pathlib import Path
from typing import Any

from skillkit.budget.levels import count_skill_tokens
from skillkit.diagnostics import Diagnostic
from skillkit.disclosure.content import decode_text_content
from skillkit.filesystem import read_bytes
from skillkit.install.digest import find_cache_files, hash_files, is_executable, walk_directory
from skillkit.install.plan import Change, InstallPlan, Progress
from skillkit.install.sources import join_path
from skillkit.install.store import Store
from skillkit.library import Library
from skillkit.secret_files import is_secret_file
from skillkit.skill.files import MAX_FILE_BYTES, list_files
from skillkit.skill.model import Skill
from skillkit.skill.script_metadata import describe_scripts
from skillkit.tokens.counters import TokenCounter

MAX_DIFF_BYTES = 200_000

# In a quoted YAML key, a backslash can encode any character.
_MAY_HAVE_HOOKS_PATTERN = re.compile(rb"hooks(?<!\whooks)|!`|`!|\\[xuU\r\n]")
# Claude Code runs these commands when it loads a skill from its own directory.
_INLINE_COMMAND_PATTERN = re.compile(r"(?m)(?<!\S)!`([^`\n]+)`|^[ \t]*```!\s*\n(.+)")


@dataclass
class Preview:
    """One skill to install, including any skills nested in it, or a plugin's shared files."""

    id: str
    change: Change
    path: str = ""  # A skill's directory in its plugin.
    description: str = ""
    skills: list[str] = field(default_factory=list)
    tokens: list[int] = field(default_factory=lambda: [0, 0, 0])  # By disclosure level.
    tokens_before: list[int] | None = None
    scripts: dict[str, str] = field(default_factory=dict)  # The stated purpose of each.
    hooks: list[str] = field(default_factory=list)
    problems: list[Diagnostic] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # How each differs from the installed one.
    diff: list[str] = field(default_factory=list)

    @property
    def is_plugin(self) -> bool:
        """Whether this describes the files that a plugin's skills share."""
        return bool(self.change.new_entry and self.change.new_entry.skills and not self.path)

    @property
    def location(self) -> str:
        """The directory, relative to the store."""
        return join_path(self.change.key, self.path)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        old_entry, new_entry = self.change.old_entry, self.change.new_entry
        return {
            "id": self.id,
            "plugin": self.change.key if self.path else None,
            "description": self.description,
            "skills": self.skills,
            "origin": new_entry and new_entry.to_json(),
            "origin_before": old_entry and old_entry.to_json(),
            "conflict": self.change.conflict or None,
            "tokens": self.tokens,
            "tokens_before": self.tokens_before,
            "scripts": list(self.scripts),
            "hooks": self.hooks,
            "files": self.files,
            "problems": [problem.to_json() for problem in self.problems],
        }


def build_previews(
    plan: InstallPlan, store: Store, counter: TokenCounter, progress: Progress, diff: bool = False
) -> list[Preview]:
    """Return the previews of the new files in `plan`, with each plugin before its skills.

    `diff` adds a unified diff from the files in `store`.
    """
    previews: dict[str, Preview] = {}
    for change in sorted(plan.incoming, key=lambda change: change.key):
        assert change.new_entry
        for path, name in {"": change.key, **change.new_entry.skills}.items():
            previews[join_path(change.key, path)] = Preview(name, change, path)
    root = plan.temp_directory
    # With a workspace of its own, no setting of the project can hide a finding.
    library = Library(root, workspace=root)
    skills = _assign_skills(library, root, previews)
    for preview, skill in skills:
        _describe_skill(preview, skill)
    for preview in (preview for preview in previews.values() if preview.is_plugin):
        _describe_plugin(preview, root, library.all_skills[0], previews)
    for location, tokens in _count_tokens(skills, counter, progress).items():
        previews[location].tokens = tokens
    progress.report_progress("Validating")
    for problem in library.validate():
        if problem.severity != "note" and problem.path.is_relative_to(root):
            relative_path = problem.path.relative_to(root)
            owner = _find_owner(relative_path.as_posix(), previews)
            # In a plugin, a directory keeps its name from the source, and users cannot change it.
            if owner and not (owner.path and problem.code == "name-mismatch"):
                message = problem.message.replace(f"{root}/", "")
                owner.problems.append(replace(problem, path=relative_path, message=message))
    if replaced := {k: p for k, p in previews.items() if p.change.installed_version}:
        installed_library = Library(store.directory, workspace=root)
        installed_skills = _assign_skills(installed_library, store.directory, replaced)
        for location, tokens in _count_tokens(installed_skills, counter, progress).items():
            previews[location].tokens_before = tokens
        for key in (location for location, preview in replaced.items() if not preview.path):
            old_directory, new_directory = store.get_path(key), root / key
            for name, kind in _compare_directories(old_directory, new_directory, store).items():
                owner = _find_owner(f"{key}/{name}", previews) or previews[key]
                owner.files[name.removeprefix(f"{owner.path}/")] = kind
                owner.diff += _diff_file(old_directory, new_directory, key, name) if diff else ()
    return list(previews.values())


def _find_owner(relative_path: str, previews: dict[str, Preview]) -> Preview | None:
    """Return the innermost preview whose directory contains `relative_path`."""
    while relative_path and relative_path not in previews:
        relative_path = relative_path.rpartition("/")[0]
    return previews.get(relative_path)


def _assign_skills(
    library: Library, root: Path, previews: dict[str, Preview]
) -> list[tuple[Preview, Skill]]:
    """Return each skill that belongs to one of `previews`, with outer skills first."""
    return [
        (preview, skill)
        for skill in sorted(library.all_skills, key=lambda skill: len(skill.path.parts))
        if (preview := _find_owner(skill.path.relative_to(root).as_posix(), previews))
    ]


def _count_tokens(
    skills: list[tuple[Preview, Skill]], counter: TokenCounter, progress: Progress
) -> dict[str, list[int]]:
    # A local body names the skill's directory, so two equal versions would count differently.
    all_counts = count_skill_tokens(
        [skill for _, skill in skills], counter, local=False, progress=progress.report_progress
    )
    totals: dict[str, list[int]] = {}
    for (preview, _), counts in zip(skills, all_counts, strict=True):
        total = totals.setdefault(preview.location, [0, 0, 0])
        for index, token_count in enumerate((counts.level1, counts.level2, counts.level3)):
            total[index] += token_count
    return totals


def _describe_skill(preview: Preview, skill: Skill) -> None:
    if not preview.skills and not preview.is_plugin:
        preview.description = skill.description
        _describe_files(preview, skill, list_files(skill))
    preview.skills.append(skill.name)
    # Few skills have hooks, and parsing would be most of this function's cost.
    if not _MAY_HAVE_HOOKS_PATTERN.search(read_bytes(skill.path, MAX_FILE_BYTES)):
        return
    document = skill.read()
    if hooks := document.fields.get("hooks"):
        events = hooks.items() if isinstance(hooks, dict) else [("hooks", hooks)]
        preview.hooks += [f"{event}: {'; '.join(_list_commands(hook))}" for event, hook in events]
    if "!`" in document.body or "`!" in document.body:
        commands = _INLINE_COMMAND_PATTERN.findall(document.body)
        preview.hooks += [f"on load: {inline or fenced}" for inline, fenced in commands]


def _describe_plugin(
    preview: Preview, root: Path, any_skill: Skill, previews: dict[str, Preview]
) -> None:
    directory = root / preview.location
    names = sorted(
        name
        for name, _ in walk_directory(directory)
        if _find_owner(f"{preview.location}/{name}", previews) is preview
    )
    preview.description = f"Files that the plugin's skills share: {len(names):,}"
    served_names = [name for name in names if "/." not in f"/{name}"]
    _describe_files(preview, replace(any_skill, path=directory / "SKILL.md"), served_names)


def _describe_files(preview: Preview, skill: Skill, names: list[str]) -> None:
    preview.scripts = describe_scripts(skill, names, all_code=True)
    preview.hooks += [name for name in names if name.rpartition("/")[2] == "hooks.json"]


def _list_commands(value: object) -> list[str]:
    """Return the strings in a hook's settings, except those that only say when it runs."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("type", "matcher", "timeout")]
    if isinstance(value, list):
        return [command for item in value for command in _list_commands(item)]
    return [str(value)]


def _compare_directories(old_directory: Path, new_directory: Path, store: Store) -> dict[str, str]:
    old_hashes, new_hashes = hash_files(old_directory), hash_files(new_directory)
    cache_names = find_cache_files(old_hashes.keys() - new_hashes.keys())
    differences = {}
    for name in sorted((old_hashes.keys() | new_hashes.keys()) - cache_names - {""}):
        if name not in old_hashes or name not in new_hashes:
            differences[name] = "added" if name in new_hashes else "removed"
        elif old_hashes[name] != new_hashes[name]:
            differences[name] = "changed"
        elif store.has_file_modes:
            is_now_executable = is_executable(new_directory / name)
            if is_now_executable != is_executable(old_directory / name):
                differences[name] = (
                    "made executable" if is_now_executable else "no longer executable"
                )
    return differences


def _diff_file(old_directory: Path, new_directory: Path, key: str, name: str) -> Iterator[str]:
    old_lines, new_lines = _read_lines(old_directory, name), _read_lines(new_directory, name)
    if old_lines is None or new_lines is None:
        yield f"{key}/{name} differs, and is binary, secret or too large to show"
    else:
        yield from unified_diff(
            old_lines, new_lines, f"a/{key}/{name}", f"b/{key}/{name}", lineterm=""
        )


def _read_lines(directory: Path, name: str) -> list[str] | None:
    """Return the lines of a small text file that is not behind a link and is not secret."""
    path = directory / name
    if not path.exists():
        return []
    is_linked = path.resolve() != directory.parent.resolve() / directory.name / name
    if is_linked or not path.is_file() or path.stat().st_size > MAX_DIFF_BYTES:
        return None
    text = None if is_secret_file(path) else decode_text_content(read_bytes(path, MAX_FILE_BYTES))
    return None if text is None else text.splitlines()
