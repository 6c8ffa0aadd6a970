"""Directories as sources, including those of installed Python and npm packages."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from skillkit.errors import InputError, NotFoundError
from skillkit.filesystem import MIB, parse_json, read_bytes, read_text
from skillkit.install.digest import CACHE_MARKERS, IGNORED_FILE_PATTERN
from skillkit.install.sources import Source
from skillkit.install.tree import File, Link, SourceTree
from skillkit.links import check_links, find_external_link
from skillkit.schema import convert
from skillkit.skill.discovery import SKILL_FILE
from skillkit.skill.files import MAX_FILE_BYTES

# Parts of a working directory, archived or not, that are never distributed. Locked digests depend
# on this list, so it is separate from discovery's list and from that of secret files, which grow.
EXCLUDED_NAME_PATTERN = re.compile(
    r"\.env(\.(?!example|sample|template).*)?"
    r"|\.(skillkit|git|hg|svn|venv|tox|nox|cache|Trash)|node_modules|site-packages"
    # In a project that is itself a skill, the lock would be part of its own digest.
    r"|skillkit\.lock"
)


class _NpmManifest(Struct):
    version: str = ""


def read_directory(root: Path, source: Source) -> SourceTree:
    """Return the tree of `source`, whose files are in the real directory `root`."""
    tree, pending_prefixes, has_plain_file = SourceTree(source, root.name), [""], False
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        with os.scandir(root / prefix) as entries:
            for entry in entries:
                name = entry.name
                if EXCLUDED_NAME_PATTERN.fullmatch(name) or IGNORED_FILE_PATTERN.fullmatch(name):
                    continue
                if entry.is_symlink():
                    _add_link(tree, root, prefix + name)
                elif entry.is_file():
                    tree.add_node(prefix + name, file := make_disk_file(entry.path))
                    has_plain_file |= not file.is_executable
                elif entry.is_dir() and not any(
                    os.path.exists(f"{entry.path}/{marker}") for marker in CACHE_MARKERS
                ):
                    pending_prefixes.append(f"{prefix}{name}/")
    tree.notes += [
        f"The submodule {path} is empty. To include it, run: git submodule update --init"
        for path in _list_submodule_paths(tree)
        if tree.get_directory(path) is None
    ]
    # From Linux, every file on a Windows drive appears executable.
    tree.has_file_modes = os.name != "nt" and has_plain_file
    return tree


def make_disk_file(path: str | Path) -> File:
    """Return the node for the regular file at `path`, which is read on demand."""
    status = os.stat(path)
    read = partial(read_bytes, path, MAX_FILE_BYTES)
    return File(status.st_size, bool(status.st_mode & stat.S_IXUSR), read)


def read_npm_package(source: Source, workspace: Path) -> SourceTree:
    """Return the tree of the package that Node.js would load from `workspace`.

    Raises `NotFoundError` if it is not installed.
    """
    name = source.location.removeprefix("npm:")
    for directory in (workspace, *workspace.parents):
        root = directory / "node_modules" / name
        check_links(root / "package.json")
        if (manifest_path := root / "package.json").is_file():
            manifest = parse_json(read_text(manifest_path, MIB), manifest_path)
            tree = read_directory(root.resolve(), source)
            tree.package_version = convert(manifest, _NpmManifest, manifest_path).version
            return tree
    hint = "Install it with your package manager first. skillkit does not download packages."
    raise NotFoundError(f"no node_modules directory of {workspace} contains {name}", hint)


def read_python_package(source: Source, workspace: Path) -> SourceTree:
    """Return the tree of a distribution in the project's, the active or skillkit's environment.

    No interpreter is started and nothing is imported. Raises `NotFoundError` if the distribution
    is not installed.
    """
    from importlib.metadata import distributions

    name = source.location.removeprefix("python:")
    search_path = [*map(str, _list_site_directories(workspace)), *filter(os.path.isabs, sys.path)]
    if not (distribution := next(iter(distributions(name=name, path=search_path)), None)):
        hint = "Install it in the project's .venv, or activate the environment that contains it."
        raise NotFoundError(f"the Python package {name} is not installed", hint)
    if re.search(r'"editable":\s*true', distribution.read_text("direct_url.json") or ""):
        message = f"{name} is an editable install, so its environment does not list its files"
        raise InputError(message, "Give the directory of its source code instead.")
    tree = SourceTree(source, name)
    tree.package_version = distribution.version or ""
    tree.has_file_modes = os.name != "nt"
    site_directory = os.path.realpath(str(distribution.locate_file("")))
    for relative_path in dict.fromkeys(map(str, distribution.files or ())):
        path = os.path.join(site_directory, relative_path)
        # The list also names scripts outside site-packages, and compiled modules.
        is_inside = os.path.realpath(path) == os.path.normpath(path) and ".." not in relative_path
        if is_inside and not os.path.isabs(relative_path) and os.path.isfile(path):
            tree.add_node(relative_path, make_disk_file(path))
    return tree


def _list_submodule_paths(tree: SourceTree) -> list[str]:
    settings = (tree.read_file(".gitmodules", MIB) or b"").decode(errors="replace")
    return re.findall(r"(?m)^[ \t]*path[ \t]*=[ \t]*(.*\S)", settings)


def _list_site_directories(workspace: Path) -> Iterator[Path]:
    prefixes = [workspace / ".venv", workspace / "venv"]
    prefixes += [Path(p) for n in ("VIRTUAL_ENV", "CONDA_PREFIX") if (p := os.environ.get(n))]
    for prefix in prefixes:
        if find_external_link(prefix):
            continue
        for path in (
            *sorted(prefix.glob("lib/python*/site-packages")),
            prefix / "Lib/site-packages",
        ):
            if not find_external_link(path):
                yield path


def _add_link(tree: SourceTree, root: Path, name: str) -> None:
    # Such a link may lead to a network share, which must not be resolved.
    if os.name == "nt" and find_external_link(root / name):
        tree.add_node(name, Link("/"))
        return
    target = Path(os.path.realpath(root / name))
    # A skill that is linked from elsewhere is reported, so its skill file must be in the tree.
    if not target.is_relative_to(root) and os.path.exists(target / SKILL_FILE):
        name, target = f"{name}/{SKILL_FILE}", target / SKILL_FILE
    tree.add_node(name, Link(Path(os.path.relpath(target, (root / name).parent)).as_posix()))
