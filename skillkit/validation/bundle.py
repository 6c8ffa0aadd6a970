"""List and read the files that a skill bundles, within limits, and check their sizes and keys."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from skillkit.errors import InputError
from skillkit.filesystem import MIB, EncodingError, read_text
from skillkit.links import find_external_link
from skillkit.secret_files import is_secret_file, may_be_secret_file
from skillkit.skill.discovery import PRUNED_DIRECTORIES, is_skill_file
from skillkit.skill.files import MAX_FILES, list_directory_files
from skillkit.validation.rules import (
    Finding,
    format_quoted,
    make_finding,
)
from skillkit.validation.security import check_keys, is_free_of_secrets, make_link_finding

MAX_SCANNED_FILE_BYTES = 4 * MIB
MAX_SCANNED_SKILL_BYTES = 64 * MIB
MAX_PLUGIN_FILES = 2_000
# The limits of the MCP skills extension.
MAX_PUBLISHED_FILES = 512
MAX_PUBLISHED_BYTES = 16 * MIB


_FIXTURE_PATH = re.compile(r"(?i)(?:^|/)(?:tests?|fixtures|evals|examples|samples|templates)/")


class Bundle(NamedTuple):
    """The files of one skill, by path relative to its directory."""

    served_names: list[str]  # Without the skill file.
    hidden_names: list[str]  # The dotfiles that may contain credentials.
    findings: list[Finding]


class BundleContent(NamedTuple):
    """The result of reading a `Bundle`."""

    texts: dict[str, str]  # By relative path.
    secret_paths: list[Path]  # The credentials files in which no key was found.
    findings: list[Finding]


def list_bundle(skill_file: Path, allowed_roots: Collection[Path]) -> Bundle:
    """Return the files beside `skill_file`. A tracked link may lead into `allowed_roots`."""
    directory = skill_file.parent
    try:
        names = list_directory_files(directory, directory)
    except InputError as error:
        finding = make_finding("skill-too-large", skill_file, error.message, error.hint)
        return Bundle([], [], [finding])
    hidden_names, findings = [], []
    # The listing above omits dotfiles and links that leave the skill, which are both relevant here.
    for name, entry in islice(_walk_entries(str(directory)), 2 * MAX_FILES):
        if entry.is_symlink():
            if not is_skill_file(name) and (link := find_external_link(entry.path, allowed_roots)):
                findings.append(make_link_finding(link))
        elif "/." in f"/{name}" and may_be_secret_file(name):
            hidden_names.append(name)
    return Bundle([name for name in names if name != skill_file.name], hidden_names, findings)


def read_bundle(skill_file: Path, bundle: Bundle) -> BundleContent:
    """Read the files of `bundle`, and check their sizes and keys.

    Credentials files are checked for keys but not returned, so that no other rule can quote one.
    """
    directory, sizes = skill_file.parent, {}
    for name in (skill_file.name, *bundle.served_names):
        with suppress(OSError):
            sizes[name] = os.path.getsize(f"{directory}{os.sep}{name}")
    findings = list(_check_size(skill_file, sizes))
    sizes.pop(skill_file.name, None)
    texts, secret_paths, skipped_names, available_bytes = {}, [], [], MAX_SCANNED_SKILL_BYTES
    for name in exclude_nested_skills([*sizes, *bundle.hidden_names]):
        path, size, text = f"{directory}{os.sep}{name}", sizes.get(name), ""
        if size and size > min(available_bytes, MAX_SCANNED_FILE_BYTES):
            skipped_names.append(name)
            continue
        if size == 0:
            continue
        available_bytes -= size or 0
        try:
            text = read_text(path, MAX_SCANNED_FILE_BYTES)
        except InputError as error:
            if size and not isinstance(error, EncodingError):
                finding = make_finding("file-unportable", skill_file, error.message, error.hint)
                findings.append(finding)
        key_findings = list(check_keys(directory / name, text))
        findings += key_findings
        if is_secret_file(os.path.realpath(path) if os.path.islink(path) else path):
            if not (key_findings or _FIXTURE_PATH.search(name) or is_free_of_secrets(text)):
                secret_paths.append(directory / name)
        elif size:
            texts[name] = text
    if skipped_names:
        message = f"too large to scan for keys and links: {format_quoted(skipped_names, 4)}"
        help = "Check any text there yourself."
        findings.append(make_finding("file-unscanned", skill_file, message, help))
    return BundleContent(texts, secret_paths, findings)


def read_plugin_texts(plugin_root: Path | None) -> dict[str, str]:
    """Return the plugin's Markdown and JSON files by path. They may name a skill's files."""
    entries = _walk_entries(str(plugin_root)) if plugin_root else ()
    paths = (
        entry.path
        for name, entry in entries
        if name.endswith((".md", ".json"))
        and not entry.is_symlink()
        and not may_be_secret_file(name)
    )
    texts = {}
    for path in islice(paths, MAX_PLUGIN_FILES):
        with suppress(InputError):
            texts[path] = read_text(path, MIB // 4)
    return texts


def exclude_nested_skills(names: Sequence[str]) -> list[str]:
    """Return the relative paths in `names` that are not part of a nested skill."""
    parts = (name.rpartition("/") for name in names)
    nested = {directory for directory, _, base_name in parts if is_skill_file(base_name)}
    return [
        name
        for name in names
        if not nested or nested.isdisjoint(name[: m.start()] for m in re.finditer("/", name))
    ]


def _check_size(skill_file: Path, sizes: Mapping[str, int]) -> Iterator[Finding]:
    """Yield findings if the MCP skills extension refuses the files with these `sizes` by name."""
    total_bytes = sum(sizes.values())
    if len(sizes) > MAX_PUBLISHED_FILES or total_bytes > MAX_PUBLISHED_BYTES:
        message = (
            f"the skill has {len(sizes):,} files and {total_bytes / MIB:.1f} MiB; the MCP skills "
            f"extension leaves out one over {MAX_PUBLISHED_FILES} files or 16 MiB"
        )
        largest = format_quoted([max(sizes, key=sizes.__getitem__)])
        help = f"Remove or merge files. The largest is {largest}."
        yield make_finding("skill-too-large", skill_file, message, help)
    for name in sizes:
        if "\\" in name or not name.isprintable():
            message = f"no URI can name {name!r}, so the MCP skills extension leaves the skill out"
            yield make_finding("file-unportable", skill_file, message, "Rename that file.")


def _walk_entries(directory: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and the entry of each file or link below `directory`."""
    pending = [(directory, "")]
    while pending:
        parent, prefix = pending.pop()
        with suppress(OSError), os.scandir(parent) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield prefix + entry.name, entry
                elif entry.name not in PRUNED_DIRECTORIES:
                    pending.append((entry.path, f"{prefix}{entry.name}/"))
