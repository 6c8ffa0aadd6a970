"""The source that a run executes: one of a skill's script files, or code that a caller gives."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from skillkit.errors import InputError, NotFoundError, format_suggestions
from skillkit.filesystem import MIB, read_bytes
from skillkit.skill.files import MAX_FILE_BYTES, list_files, resolve_file
from skillkit.skill.model import Skill
from skillkit.skill.script_metadata import Language, describe_scripts, detect_language

MAX_CODE_BYTES = MIB
# Instructions write a script's path as `${SKILL_DIR}/a.py`, `{baseDir}/a.py` or `<skill>/a.py`.
_DIRECTORY_PLACEHOLDER = r"\A(?:\$?\{\w++\}|\$\w++|<[\w -]++>)/"
# Node runs a `.ts` file that has no types as JavaScript, so this suffix serves both.
_CODE_SUFFIXES: dict[Language, str] = {"python": ".py", "node": ".ts", "bash": ".sh"}


@dataclass(frozen=True)
class Script:
    """A source file to run for `skill`. `is_code` is true if a caller, not the skill, wrote it."""

    skill: Skill
    path: Path  # A real path.
    name: str  # For messages: the path relative to the skill's directory.
    language: Language
    source: str
    modified_ns: int  # The file's modification time when `source` was read.
    is_code: bool = False

    @cached_property
    def source_root(self) -> Path:
        """The result of `get_source_root` for the skill."""
        return get_source_root(self.skill)

    @cached_property
    def receives_grants(self) -> bool:
        """Whether the skill's grants apply, which they do to its own and its plugin's files.

        Another skill of the same plugin may have a script that runs any command it is given.
        """
        own_directory = self.skill.real_directory
        if self.is_code or self.path.is_relative_to(own_directory):
            return not self.is_code
        parents = takewhile(lambda path: not own_directory.is_relative_to(path), self.path.parents)
        return not any(next(path.glob("SKILL.md", case_sensitive=False), None) for path in parents)

    def has_changed(self) -> bool:
        """Return whether the file was modified or removed after `source` was read."""
        try:
            return self.path.stat().st_mtime_ns != self.modified_ns
        except OSError:
            return True


def get_source_root(skill: Skill) -> Path:
    """Return the real directory with all the code that `skill` can use: its plugin, or itself."""
    return skill.plugin_root or skill.real_directory


def list_import_roots(skill_directory: Path, source_root: Path) -> list[Path]:
    """Return the directories that code imports a skill's modules from, in order of precedence."""
    roots = dict.fromkeys([skill_directory, source_root])
    return [directory for root in roots for directory in (root, root / "scripts")]


def find_script(skill: Skill, name: str, workspace: Path) -> Script:
    """Return the script of `skill` at the path `name`, or with a module name like `scripts.report`.

    Raises `NotFoundError` if there is none, and `InputError` if the file cannot be run.
    """
    path = resolve_script_path(skill, name)
    relative_path = os.path.relpath(path, skill.real_directory)
    output_directory = workspace / "outputs"
    # Any run can write there, so a model's code could otherwise run with the skill's grants.
    if path.is_relative_to(output_directory) and not skill.real_directory.is_relative_to(
        output_directory
    ):
        raise InputError(
            f"{relative_path} is in the workspace's outputs/, so it is not a script of {skill.id}",
            "Run it as code instead.",
        )
    if not (language := detect_language(path)):
        message = f"{relative_path} is not a Python, shell or Node script"
        raise InputError(message, _suggest_scripts(skill, name))
    data = read_bytes(path, MAX_FILE_BYTES)
    if language == "bash" and data.partition(b"\n")[0].endswith(b"\r"):
        raise InputError(
            f"{relative_path} has Windows line endings, which the shell cannot run",
            "Save the file with LF line endings.",
        )
    source = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return Script(skill, path, relative_path, language, source, path.stat().st_mtime_ns)


def write_code(skill: Skill, code: str, language: str, temp_directory: Path) -> Script:
    """Write `code` to a file under `temp_directory`, and return it as a script of `skill`.

    Raises `InputError` if `language` is unknown, or `code` is empty or too long.
    """
    if language not in _CODE_SUFFIXES:
        hint = f"Use one of: {', '.join(_CODE_SUFFIXES)}."
        raise InputError(f"`language=` is {language!r:.50}", hint)
    source = code.removeprefix("\ufeff").replace("\r\n", "\n")
    data = source.encode(errors="replace")
    if not source.strip() or len(data) > MAX_CODE_BYTES:
        hint = f"Give from 1 to {MAX_CODE_BYTES:,} bytes of source code."
        raise InputError(f"`code=` has {len(data.strip()):,} bytes", hint)
    # Python puts this directory on the import path, so the name must not be a module's.
    path = temp_directory / "code" / f"_code{_CODE_SUFFIXES[language]}"
    path.parent.mkdir()
    path.write_bytes(data)
    return Script(skill, path, "the code", language, source, path.stat().st_mtime_ns, is_code=True)


def resolve_script_path(skill: Skill, name: str) -> Path:
    """Return the real path of the file that `find_script` selects. Raises `NotFoundError`."""
    # In a plugin's skill, `{baseDir}` often stands for the plugin, which a relative path reaches.
    name = re.sub(_DIRECTORY_PLACEHOLDER, "", name.removeprefix(f"{skill.path.parent}/"))
    candidates = [name]
    if module := re.fullmatch(r"(?:-m )?(\w++(?:\.\w++)*+)", name):
        stem = module[1].replace(".", "/")
        candidates += [f"{stem}.py", f"{stem}/__main__.py"]
    else:  # Instructions sometimes omit a script's suffix.
        candidates += [f"{name}{suffix}" for suffix in (".py", ".sh", ".js")]
    # They also give the path of the author's own copy, such as `~/.claude/skills/pdf/a.py`.
    candidates += re.findall(rf"(?:^|skills/(?:\w++/)?){re.escape(skill.folder.name)}/(.+)", name)
    for candidate in candidates:
        with suppress(NotFoundError, UnicodeError):
            return resolve_file(skill, candidate)
    raise NotFoundError(f"{skill.id} has no script {name[:200]!r}", _suggest_scripts(skill, name))


def _suggest_scripts(skill: Skill, name: str) -> str:
    scripts = list(filter(str.isprintable, describe_scripts(skill, list_files(skill))))
    listing = (
        f"Its scripts include: {', '.join(scripts[:10])}." if scripts else "It has no scripts."
    )
    return format_suggestions(name, scripts).strip() or listing
