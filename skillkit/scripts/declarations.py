"""Read the dependencies that a skill declares in files: PEP 723 blocks and manifests."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from msgspec import Struct, field

from skillkit.errors import InputError
from skillkit.filesystem import MIB, parse_json, parse_toml, read_text
from skillkit.schema import convert
from skillkit.scripts.packages import MAX_PACKAGES, Ecosystem, Package, parse_package

MAX_INCLUDED_FILES = 100
_SCRIPT_BLOCK = r"(?m)^# /// script[ \t]*+\n((?:#(?! ///).*+\n)*+)# ///[ \t]*+$"
_INCLUDE_OPTION = r"(?:-r ?|--requirement[ =])(.+)"


@dataclass(frozen=True)
class Declaration:
    """The dependencies in one file. `source` names that file in messages."""

    source: str = ""
    packages: tuple[Package, ...] = ()
    requires_python: str = ""
    optional_packages: tuple[Package, ...] = ()  # Installed only if a script imports them.


class _PythonProject(Struct, rename="kebab"):
    dependencies: list[str] | None = None
    optional_dependencies: dict[str, list[str]] = {}
    requires_python: str = ""


class _PyprojectFile(Struct):
    project: _PythonProject = field(default_factory=_PythonProject)


class _NpmManifest(Struct, rename="camel"):
    dependencies: dict[str, str] = {}
    optional_dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = {}
    peer_dependencies: dict[str, str] = {}


def read_manifest(ecosystem: Ecosystem, directory: Path, root: Path) -> Declaration:
    """Return the declaration in the nearest manifest from `directory` up to `root`.

    A manifest is `package.json`, or `requirements.txt`, else `pyproject.toml`. Raises `InputError`
    if it is malformed or includes a file outside `root`.
    """
    read = _read_npm_manifest if ecosystem == "node" else _read_python_manifest
    for candidate in (directory, *directory.parents):
        if not candidate.is_relative_to(root):
            break
        if declaration := read(candidate, root):
            return declaration
    return Declaration()


def read_script_declaration(path: Path, source: str, root: Path) -> Declaration:
    """Return the PEP 723 block in the Python `source` of `path`, else its nearest manifest.

    Raises `InputError` as `read_manifest` does.
    """
    script_name = os.path.relpath(path, root)
    inline = _parse_script_block(source, script_name)
    if inline.dependencies is not None:
        return _parse_python_project(inline, script_name)
    manifest = read_manifest("python", path.parent, root)
    if inline.requires_python:
        return Declaration(script_name, manifest.packages, inline.requires_python)
    return manifest


def read_requirements_file(path: Path, root: Path) -> Declaration:
    """Return the declaration in the requirements file `path`. Raises as `read_manifest` does."""
    entries = list(_read_requirement_lines(path, root, set()))
    return Declaration(os.path.relpath(path, root), _parse_entries(entries, "python"))


def read_inline_python_version(source: str, name: str) -> Declaration:
    """Return only the `requires-python` of the PEP 723 block in `source`, which is `name`."""
    return Declaration(name, requires_python=_parse_script_block(source, name).requires_python)


def list_inline_dependencies(source: str, name: str) -> list[str]:
    """Return the `dependencies` in the PEP 723 block of the Python `source`, which is `name`."""
    return _parse_script_block(source, name).dependencies or []


def _parse_script_block(source: str, name: str) -> _PythonProject:
    if not (block := re.search(_SCRIPT_BLOCK, source)):
        return _PythonProject()
    table = parse_toml(re.sub(r"(?m)^# ?", "", block[1]), f"the `script` block of {name}")
    return convert(table, _PythonProject, name)


def _is_file_inside(path: Path, root: Path) -> bool:
    return os.path.isfile(path) and Path(os.path.realpath(path)).is_relative_to(root)


def _read_python_manifest(directory: Path, root: Path) -> Declaration | None:
    if _is_file_inside(path := directory / "requirements.txt", root):
        return read_requirements_file(path, root)
    if _is_file_inside(path := directory / "pyproject.toml", root):
        name = os.path.relpath(path, root)
        project = convert(parse_toml(read_text(path, MIB), name), _PyprojectFile, name).project
        if project != _PythonProject():  # Many such files only configure tools.
            return _parse_python_project(project, name)
    return None


def _parse_python_project(project: _PythonProject, source: str) -> Declaration:
    entries = [(text, source) for text in project.dependencies or ()]
    optional = _parse_valid(chain(*project.optional_dependencies.values()), "python")
    return Declaration(source, _parse_entries(entries, "python"), project.requires_python, optional)


def _read_requirement_lines(
    path: Path, root: Path, visited_paths: set[str]
) -> Iterator[tuple[str, str]]:
    """Yield each requirement with its location, following `-r` and reading each file once."""
    visited_paths.add(os.path.realpath(path))
    name = os.path.relpath(path, root)
    continued_words: list[str] = []
    for line_number, line in enumerate([*read_text(path, MIB).split("\n"), ""], 1):
        content = re.sub(r"(?:^|\s)(?:#.*|--hash[= ][^\s\\]+)", "", line).strip()
        continued_words += content.removesuffix("\\").split()
        if content.endswith("\\"):
            continue
        text, location = " ".join(continued_words), f"{name}, line {line_number}"
        continued_words.clear()
        if include := re.fullmatch(_INCLUDE_OPTION, text):
            included_path = path.parent / include[1].strip("\"'")
            if not _is_file_inside(included_path, root):
                raise InputError(
                    f"{location}: {include[1][:100]!r} is not a file inside the skill",
                    "Give `-r` a path relative to that file, inside the skill's directory.",
                )
            if len(visited_paths) >= MAX_INCLUDED_FILES:
                message = f"{location}: `-r` includes more than {MAX_INCLUDED_FILES} files"
                raise InputError(message, "Merge the requirements files.")
            if os.path.realpath(included_path) not in visited_paths:
                yield from _read_requirement_lines(included_path, root, visited_paths)
        elif text:
            yield text, location


def _read_npm_manifest(directory: Path, root: Path) -> Declaration | None:
    if not _is_file_inside(path := directory / "package.json", root):
        return None
    name = os.path.relpath(path, root)
    manifest = convert(parse_json(read_text(path, MIB), name), _NpmManifest, name)
    # A private manifest that only serves scripts often lists everything under devDependencies.
    ranges = (manifest.optional_dependencies | manifest.dependencies) or manifest.dev_dependencies
    entries = [
        (f"{package_name}@{version_range}", name)
        for package_name, version_range in ranges.items()
        if not os.path.isdir(f"{directory}/node_modules/{package_name}")
    ]
    optional_ranges = manifest.peer_dependencies | manifest.dev_dependencies
    optional = _parse_valid(map("@".join, optional_ranges.items()), "node")
    return Declaration(name, _parse_entries(entries, "node"), optional_packages=optional)


def _parse_valid(texts: Iterable[str], ecosystem: Ecosystem) -> tuple[Package, ...]:
    """An optional package that cannot be installed must not stop scripts that do not use it."""
    packages = []
    for text in islice(texts, MAX_PACKAGES):
        with suppress(InputError):
            packages.append(parse_package(text, "an optional dependency", ecosystem))
    return tuple(packages)


def _parse_entries(entries: list[tuple[str, str]], ecosystem: Ecosystem) -> tuple[Package, ...]:
    if len(entries) > MAX_PACKAGES:
        message = f"{entries[MAX_PACKAGES][1]}: a run takes at most {MAX_PACKAGES:,} packages"
        raise InputError(message, "Declare fewer.")
    packages = (parse_package(text, location, ecosystem) for text, location in entries)
    return tuple(package for package in packages if package.is_applicable)
