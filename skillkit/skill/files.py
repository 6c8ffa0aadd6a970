"""List a skill's bundled files, and resolve a path to one of them or to a file of its plugin."""

import os
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize

from skillkit.errors import InputError, NotFoundError, format_suggestions
from skillkit.filesystem import MIB
from skillkit.links import check_links, find_external_link, is_network_path
from skillkit.skill.model import Skill
from skillkit.skill.plugins import find_plugin_root
from skillkit.text import escape_line

MAX_FILES = 20_000
MAX_FILE_BYTES = 32 * MIB
MAX_DEPTH = 32
MAX_PATH_LENGTH = 4_096
GENERATED_DIRECTORIES = frozenset({"node_modules", "__pycache__", "site-packages", "__MACOSX"})


def is_generated(directory: str, name: str) -> bool:
    """Return whether `directory`, whose last component is `name`, holds dependencies or caches."""
    return name in GENERATED_DIRECTORIES or os.access(f"{directory}/pyvenv.cfg", os.F_OK)


def list_files(skill: Skill) -> list[str]:
    """Return the sorted relative paths of the files of `skill`, except dotfiles and `SKILL.md`.

    Raises `InputError` if there are more than `MAX_FILES`.
    """
    own_name = skill.path.name
    return [path for path in list_directory_files(skill.folder, skill.folder) if path != own_name]


def list_directory_files(directory: Path, skill_directory: Path) -> list[str]:
    """Return the sorted paths of the files below `directory`, relative to it, except dotfiles.

    A link is listed if it leads to a file that the skill in `skill_directory` may serve. Links to
    directories are not followed. Raises `InputError` if there are more than `MAX_FILES`.
    """
    paths: list[str] = []
    pending = [(str(directory), "")]
    while pending:
        parent, prefix = pending.pop()
        for entry in _scan_directory(parent):
            if entry.name.startswith("."):
                continue
            if entry.is_symlink():
                if _is_served_link(entry.path, skill_directory):
                    paths.append(prefix + entry.name)
            elif entry.is_file():
                paths.append(prefix + entry.name)
            elif prefix.count("/") < MAX_DEPTH and not is_generated(entry.path, entry.name):
                pending.append((entry.path, f"{prefix}{entry.name}/"))
        if len(paths) > MAX_FILES + 1:  # The skill file does not count.
            raise InputError(
                f"{directory} contains more than {MAX_FILES:,} files",
                "Move what is not part of the skill out of its directory.",
            )
    return sorted(paths)


def _is_served_link(path: str, skill_directory: Path) -> bool:
    # This test comes first, because Windows contacts the host of a link to a share to resolve it.
    if find_external_link(path):
        return False
    return _is_served(Path(os.path.realpath(path)), skill_directory) and os.path.isfile(path)


def exclude_secret_files(directory: Path, paths: Iterable[str]) -> list[str]:
    """Return those of `paths`, relative to `directory`, that contain no credentials."""
    from skillkit.secret_files import is_secret_file

    return [path for path in paths if not is_secret_file(f"{directory}/{path}")]


def resolve_file(skill: Skill, path: str, *, allow_directory: bool = False) -> Path:
    """Return the real path of the file of `skill`, or of its plugin, at `path`.

    `path` is absolute, or relative to the skill's directory or else to the plugin's. It may differ
    in case if only one file matches. Raises `NotFoundError` for anything that is not served.
    """
    from skillkit.secret_files import is_secret_file

    path = path.replace("\\", "/")
    refusal = NotFoundError(
        f"{path[:200]!r} is not one of the files of {skill.id}",
        "Give a path inside the skill's directory, or name the skill that has the file. "
        "Dotfiles and credential files are not served.",
    )
    if len(path) > MAX_PATH_LENGTH or "\0" in path or is_network_path(path):
        raise refusal
    check_links(skill.folder, skill.allowed_roots)  # A checkout may have added a link.
    real_path = _join_real_path(skill.real_directory, path)
    if not _is_served(real_path, skill.folder):
        raise refusal
    if not os.path.exists(real_path):
        real_path = _find_intended_file(skill, path) or real_path
    if not _is_served(real_path, skill.folder):
        raise refusal
    if allow_directory and os.path.isdir(real_path):
        return real_path
    if os.path.isfile(real_path):
        if is_secret_file(real_path):
            raise refusal
        return real_path
    paths = [escape_line(file) for file in list_files(skill)]
    examples = f"Its files include: {', '.join(paths[:10])}." if paths else "It has no other files."
    hint = format_suggestions(path, paths).strip() or examples
    raise NotFoundError(f"{skill.id} has no file {path[:200]!r}", hint)


def _join_real_path(directory: Path, path: str) -> Path:
    joined_path = os.path.normpath(os.path.join(directory, path))
    if link := find_external_link(joined_path):
        return link.target  # It is not served, and it may be a share that must not be resolved.
    return Path(os.path.realpath(joined_path))


def _find_intended_file(skill: Skill, path: str) -> Path | None:
    """Return the one existing file that `path` can mean, trying the skill and then its plugin."""
    for directory in filter(None, (skill.real_directory, skill.plugin_root)):
        requested_path = _join_real_path(directory, path)
        if os.path.exists(requested_path):
            return requested_path
        if matches := _match_components(requested_path, skill):
            return Path(os.path.realpath(matches[0])) if len(matches) == 1 else None
    return None


def _match_components(path: Path, skill: Skill) -> list[Path]:
    """Return the existing paths that equal `path` but for case, Unicode form or escaping."""
    base = skill.real_directory if path.is_relative_to(skill.real_directory) else skill.plugin_root
    if not base or not path.is_relative_to(base):
        return []
    matches = [base]
    for name in map(_normalize_name, path.parts[len(base.parts) :]):
        matches = [
            Path(entry)
            for parent in matches
            if not os.path.islink(parent)
            for entry in _scan_directory(str(parent))
            if _normalize_name(entry.name) == name
        ]
    return matches


def _normalize_name(name: str) -> str:
    # File lists show a name as `escape_line` returns it, and that form must work as a path.
    return normalize("NFC", escape_line(name)).casefold()


def _scan_directory(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def _is_served(real_path: Path, skill_directory: Path) -> bool:
    """Return whether `real_path` is in the skill's or its plugin's directory, and not hidden."""

    def is_visible_in(directory: Path | None) -> bool:
        if not directory or real_path.parts[: len(directory.parts)] != directory.parts:
            return False
        return not any(name.startswith(".") for name in real_path.parts[len(directory.parts) :])

    real_directory = Path(os.path.realpath(skill_directory))
    return is_visible_in(real_directory) or is_visible_in(find_plugin_root(real_directory))
