"""The files that a lock entry takes from its source. Locked digests depend on these rules."""

import json
from collections.abc import Mapping

from skillkit.errors import InputError
from skillkit.install.candidates import find_skill_file
from skillkit.install.lock import LockEntry
from skillkit.install.plan import EXCLUDE_HINT
from skillkit.install.plugins import read_manifest_name
from skillkit.install.sources import join_path, split_path
from skillkit.install.tree import Directory, File, FileListing, SourceTree
from skillkit.skill.document import parse_document
from skillkit.skill.files import MAX_FILES
from skillkit.skill.frontmatter import LoadError
from skillkit.skill.plugins import HOST_MANIFEST_PATHS

_YAML_KEYWORDS = ("true", "false", "null", "yes", "no", "on", "off")


def list_entry_files(tree: SourceTree, entry: LockEntry) -> FileListing:
    """Return the files of `entry` in `tree`, with the names that `entry` gives its skills.

    A plugin consists of its shared files and the skills in `entry.skills`. An unusable shared
    file stays in `rejected`. Raises `InputError` for an unusable file of a skill.
    """
    if entry.skills:
        listing = _list_plugin_files(tree, entry)
    else:
        listing = tree.list_files(entry.path, submodules=entry.submodules)
        if len(listing.files) > MAX_FILES:
            message = f"{entry.path or 'the skill'} in {tree.source} has over {MAX_FILES:,} files"
            raise InputError(message, EXCLUDE_HINT)
    for name, cause in listing.rejected.items():
        if not entry.skills or any(_is_related(name, path) for path in entry.skills):
            path = join_path(entry.path, name)
            raise InputError(f"{path[:500]!r} in {tree.source} {cause}", EXCLUDE_HINT)
    for skill_path, name in (entry.skills or {"": entry.name}).items():
        directory = tree.get_directory(join_path(entry.path, skill_path)) or {}
        file_path = join_path(skill_path, find_skill_file(directory) or "")
        if name and (file := listing.files.get(file_path)):
            content = rename_skill(file.read(), name, skill_path.rpartition("/")[2] or tree.name)
            listing.files[file_path] = File.from_bytes(content, file.is_executable)
    return listing


def rename_skill(content: bytes, name: str, directory_name: str) -> bytes:
    """Return the skill file `content` with `name` in its frontmatter.

    Raises `InputError` if the frontmatter has a layout that a line edit cannot change.
    """
    try:
        document = parse_document(content, directory_name)
        if document.name == name:
            return content
        lines = document.text.split("\n")
        # Without a `name`, the new line goes above the description, which every skill has.
        first_line, last_line = document.spans.get("name") or (document.spans["description"][0], 0)
        old_line = lines[first_line - 1]
        indent = old_line[: len(old_line) - len(old_line.lstrip())]
        is_plain = name[0].isalpha() and name.lower() not in _YAML_KEYWORDS and " " not in name
        new_line = f"{indent}name: {name if is_plain else json.dumps(name)}"
        lines[first_line - 1 : max(last_line, first_line - 1)] = [new_line]
        renamed_content = "\n".join(lines).encode()
        renamed = parse_document(renamed_content, directory_name)
        if renamed.fields == document.fields | {"name": name}:
            return renamed_content
    except LoadError, LookupError:
        pass
    hint = "Its `name` must be on a line of its own. Copy the skill, and edit the copy."
    raise InputError(f"cannot rename the skill in {directory_name[:200]!r} to {name[:200]!r}", hint)


def _list_plugin_files(tree: SourceTree, entry: LockEntry) -> FileListing:
    ancestor_paths = {
        "/".join(parts[:depth])
        for parts in map(split_path, entry.skills)
        for depth in range(len(parts))
    }

    def is_excluded(path: str, directory: Directory) -> bool:
        """Exclude the skills that were not selected, and nested plugins."""
        if path in ancestor_paths or _is_inside(path, entry.skills):
            return False
        is_plugin = read_manifest_name(tree, join_path(entry.path, path)) is not None
        return is_plugin or bool(find_skill_file(directory))

    listing = tree.list_files(entry.path, submodules=entry.submodules, is_excluded=is_excluded)
    for path in ancestor_paths:
        directory = tree.get_directory(join_path(entry.path, path)) or {}
        listing.files.pop(join_path(path, find_skill_file(directory) or ""), None)
    if read_manifest_name(tree, entry.path) is None:
        # A marketplace's plugin needs no manifest, but only one marks the plugin in the store.
        listing.files[HOST_MANIFEST_PATHS[0]] = File.from_bytes(b"{}\n")
    return listing


def _is_inside(path: str, directories: Mapping[str, str]) -> bool:
    parts = split_path(path)
    return any("/".join(parts[:depth]) in directories for depth in range(1, len(parts) + 1))


def _is_related(first_path: str, second_path: str) -> bool:
    """Return whether the paths are equal, or one contains the other."""
    shorter, longer = sorted((f"{first_path}/", f"{second_path}/"), key=len)
    return longer.startswith(shorter)
