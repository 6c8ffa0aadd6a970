"""Resolve paths to the skill files that they select, and to the roots of their competitors."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from skillkit.config import Settings, list_project_directories
from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError, NotFoundError, format_suggestions
from skillkit.filesystem import StrPath, make_absolute
from skillkit.links import check_links, find_external_link
from skillkit.skill.discovery import (
    PRUNED_DIRECTORIES,
    SAMPLE_DIRECTORIES,
    SKILL_FILE,
    Walker,
    get_default_roots,
    get_environment_roots,
    is_skill_file,
    list_directory,
)
from skillkit.skill.document import read_document
from skillkit.skill.model import Skill
from skillkit.skill.scanner import Scanner
from skillkit.validation.security import check_access, make_link_finding

MAX_SIBLINGS = 20_000
# A search of the whole project skips these, because tests keep invalid skills in them on purpose.
_FIXTURE_DIRECTORIES = SAMPLE_DIRECTORIES | {"test", "testdata", "__tests__", "__fixtures__"}


@dataclass(frozen=True)
class Scope:
    """What `validate` or `eval` examines."""

    roots: tuple[Path, ...]  # Of the competitors, in order of precedence.
    files: tuple[Path, ...]  # The selected skill files, including copies and invalid ones.
    extra_files: tuple[Path, ...]  # Second skill files in a directory, which no host loads.
    problems: tuple[Diagnostic, ...]
    allowed_roots: tuple[Path, ...]  # Named by the user, so that tracked links may lead there.
    skipped_fixtures: tuple[Path, ...]  # Skill files that a search of the project skipped.


def resolve_scope(
    arguments: Sequence[Path], roots: Sequence[Path], *, project_only: bool = False
) -> Scope:
    """Return the scope of a command's `arguments`, which are paths or skill names.

    Empty `roots` mean those of `SKILLKIT_PATH`, else the default roots. `project_only` selects
    the skills of the project. Raises `NotFoundError` if an argument or root selects nothing.
    """
    for root in roots:
        if not os.path.exists(make_absolute(root)):
            raise NotFoundError(f"there is no directory {root}", "Check the path in `roots=`.")
    working_directory, roots = Path.cwd(), roots or get_environment_roots()
    if not (arguments or roots or project_only) and _is_skill(working_directory):
        arguments = [working_directory]
    paths = [path for path in arguments if os.path.lexists(make_absolute(path))]
    if names := [path for path in arguments if not os.path.lexists(make_absolute(path))]:
        paths += _find_named_files(names, find_scope(None, roots or None).roots)
    scope = find_scope(
        paths if paths or project_only else None, roots or None, include_project=project_only
    )
    # Among several paths, a directory that lacks its skill file would otherwise go unnoticed.
    empty_paths = [path for path in paths if len(paths) > 1 and _is_empty(make_absolute(path))]
    if empty_paths or not (scope.files or scope.problems or project_only):
        location = ", ".join(map(str, empty_paths or paths or roots)) or "the default directories"
        hint = f"Name a {SKILL_FILE}, its directory, or a directory of skills."
        raise NotFoundError(f"there are no skills in {location}", hint)
    return scope


def find_scope(
    paths: Sequence[StrPath] | None,
    roots: Sequence[Path] | None,
    *,
    workspace: Path | None = None,
    include_project: bool = False,
) -> Scope:
    """Return the scope that selects the skills in `paths`, or with None all those in `roots`.

    `roots=None` means the default roots of `workspace`. With neither `paths` nor `roots`, or with
    `include_project`, the skills anywhere in the project are selected too. Raises `InputError`
    if a path is not part of a skill, and `NotFoundError` if it does not exist.
    """
    workspace = workspace or Path.cwd()
    include_project = include_project or (paths is None and roots is None)
    named_paths = [make_absolute(path) for path in (*(paths or ()), *(roots or ()))]
    # Naming a tracked link does not name its target.
    allowed_roots = tuple(path for path in named_paths if not find_external_link(path))
    roots = get_default_roots(workspace) if roots is None else roots
    roots = [root for root in map(make_absolute, roots) if os.path.exists(root)]

    skill_files: dict[Path, tuple[str, ...]] = {}
    trees = list(roots) if paths is None else []
    for path in map(make_absolute, paths or ()):
        if os.path.isdir(path):
            trees.append(path)
        else:
            directory = _find_skill_directory(path, allowed_roots)
            skill_files[directory] = list_directory(str(directory)).skill_files
    links = {tree: link for tree in trees if (link := find_external_link(tree, allowed_roots))}
    trees = [tree for tree in trees if tree not in links]
    # A directory that no root reaches comes first, so that a draft shadows an installed version.
    unreached = [path for path in (*trees, *skill_files) if not _is_reachable(path, roots)]
    competitor_roots = [*_add_siblings(unreached), *roots]

    project_root = list_project_directories(workspace)[-1]
    project_trees = [project_root] if include_project and not _is_shared(project_root) else []
    walk = Walker().walk([*trees, *project_trees], allowed_roots, project_root)
    skipped_fixtures = []
    for location in walk.locations:
        directory = Path(location.directory)
        if location.root not in trees:
            if not _FIXTURE_DIRECTORIES.isdisjoint(directory.relative_to(project_root).parts[:-1]):
                skipped_fixtures.append(directory / location.listing.skill_files[0])
                continue
            is_top_level = project_root in (directory, directory.parent)
            competitor_roots.append(directory if is_top_level else directory.parent)
        skill_files[directory] = location.listing.skill_files
    competitor_roots = list(dict.fromkeys(competitor_roots))
    return Scope(
        tuple(root for root in competitor_roots if not find_external_link(root, allowed_roots)),
        tuple(directory / names[0] for directory, names in skill_files.items()),
        tuple(directory / name for directory, names in skill_files.items() for name in names[1:]),
        (*map(make_link_finding, links.values()), *walk.problems),
        allowed_roots,
        tuple(skipped_fixtures),
    )


def match_skill_records(files: Iterable[Path], skills: Sequence[Skill]) -> dict[Path, Skill]:
    """Return the record in `skills` of each of `files` that loads, or of an identical copy."""
    by_path = {skill.path: skill for skill in skills}
    by_digest = {skill.digest: skill for skill in reversed(skills)}
    return {
        path: skill
        for path in files
        if (skill := by_path.get(path) or by_digest.get(_read_digest(path)))
    }


def is_inside_skill(path: Path) -> bool:
    """Return whether `path` is below the directory of a skill."""
    return any(map(_is_skill, make_absolute(path).parents))


def _find_named_files(names: Sequence[Path], roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the files of the skills with these ids or names. An invalid one has its directory's."""
    snapshot = Scanner(roots).scan(Settings.load())
    skills = snapshot.all_skills
    invalid_files = [p.path for p in snapshot.problems if is_skill_file(p.path.name)]
    for name in map(Path.as_posix, names):
        files = (
            [skill.path for skill in skills if skill.id == name]
            or [skill.path for skill in skills if skill.name == name]
            or [path for path in invalid_files if path.parent.name == name]
        )
        if not files:
            hint = f"{format_suggestions(name, (s.id for s in skills))}Check the path or the name."
            raise NotFoundError(f"there is no file, directory or skill {name}", hint)
        yield from files


def _read_digest(path: Path) -> str:
    try:
        check_access(path)
        return read_document(path).digest
    except InputError:
        return ""


def _is_skill(directory: Path) -> bool:
    return bool(list_directory(str(directory)).skill_files)


def _is_empty(path: Path) -> bool:
    return os.path.isdir(path) and not _is_skill(path) and not Walker().walk([path]).locations


def _is_shared(directory: Path) -> bool:
    """Return whether `directory` is one whose entries are unrelated, such as the home directory."""
    home = Path(os.path.realpath(Path.home()))
    shared_directories = (home, *home.parents, gettempdir(), "/tmp", directory.anchor)
    real_path = os.path.realpath(directory)
    return any(os.path.realpath(str(path)) == real_path for path in shared_directories)


def _find_skill_directory(path: Path, allowed_roots: Sequence[Path]) -> Path:
    """Return the directory of the skill that the file at `path` belongs to."""
    check_links(path.parent, allowed_roots)
    if not os.path.lexists(path):
        raise NotFoundError(f"there is no file or directory {path}", "Check the path.")
    if directory := next(filter(_is_skill, path.parents), None):
        return directory
    hint = f"A skill is a directory with a file called {SKILL_FILE}."
    raise InputError(f"{path} is not part of a skill", hint)


def _is_reachable(directory: Path, roots: Sequence[Path]) -> bool:
    """Return whether a search of `roots` is certain to visit `directory`."""
    return any(
        _is_searched(directory.relative_to(root).parts)
        for root in roots
        if directory.is_relative_to(root)
    )


def _is_searched(names: Sequence[str]) -> bool:
    return PRUNED_DIRECTORIES.isdisjoint(names) and SAMPLE_DIRECTORIES.isdisjoint(names)


def _add_siblings(directories: Sequence[Path]) -> list[Path]:
    """Return roots for `directories`, and for the skills beside those that are skills."""
    parents = {directory.parent for directory in directories if _is_skill(directory)}
    roots_by_parent = {parent: _list_child_roots(parent) for parent in parents}
    roots: dict[Path, None] = {}
    for directory in directories:
        is_covered = roots_by_parent.get(directory.parent) == [directory.parent]
        if not (is_covered and _is_searched([directory.name])):
            roots[directory] = None
        if directory.parent in parents:
            parents.remove(directory.parent)
            roots |= dict.fromkeys(roots_by_parent[directory.parent])
    return list(roots)


def _list_child_roots(parent: Path) -> list[Path]:
    """Return roots for the skills directly in `parent`: itself, if most entries are skills."""
    if _is_shared(parent):
        return []
    listing = list_directory(str(parent))
    names = sorted([*listing.directories, *listing.link_names])[:MAX_SIBLINGS]
    skill_directories = [parent / name for name in names if _is_skill(parent / name)]
    return [parent] if len(skill_directories) > max(1, len(names) / 2) else skill_directories
