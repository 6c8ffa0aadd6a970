"""Build an archive in the layout that upload forms expect: one directory, named after the skill."""

import io
import os
import stat
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError
from skillkit.filesystem import make_absolute, read_bytes, write_atomic
from skillkit.install.candidates import make_directory_name
from skillkit.install.digest import IGNORED_FILE_PATTERN, is_executable
from skillkit.install.sources import reject_network_path
from skillkit.install.tree import MAX_TOTAL_BYTES
from skillkit.library import Library
from skillkit.links import check_links, find_external_link
from skillkit.secret_files import is_secret_file
from skillkit.skill.discovery import is_skill_file, list_directory
from skillkit.skill.files import MAX_FILE_BYTES, list_files
from skillkit.skill.model import Skill

_UNIX_SYSTEM = 3
# These do not prevent packing, but an upload form may reject the archive.
_WARNING_CODES = ("field-unknown", "field-host", "link-broken", "skill-too-large")


@dataclass
class PackResult:
    """The outcome of `pack_skill`. If there are `errors`, no archive was written."""

    path: Path
    errors: list[Diagnostic]
    warnings: list[Diagnostic]
    notes: list[str] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)


def find_skill_at(path: Path) -> Skill | None:
    """Return the skill whose directory or skill file is `path`, or None if it is neither.

    Raises `InputError` if the skill does not load or is behind a tracked, external link.
    """
    reject_network_path(str(path))
    check_links(path)
    directory = make_absolute(path.parent if is_skill_file(path.name) else path)
    if not (skill_files := list_directory(str(directory)).skill_files):
        return None
    for name in skill_files:
        check_links(directory / name)
    library = Library(directory)
    for skill in library.all_skills:
        if skill.folder == directory:
            return skill
    problem = next(problem for problem in library.problems if problem.path.parent == directory)
    raise InputError(f"{problem.path}:{problem.line}: {problem.message}", problem.help)


def pack_skill(skill: Skill, output: str, ignore: Sequence[str] = ()) -> PackResult:
    """Validate `skill`, and write its archive to the file or directory `output`.

    The same files give the same bytes. `ignore` has the codes of rules to skip, in addition to
    those in the settings. Raises `InputError` if `output` is another kind of file or is behind a
    tracked, external link, or if a limit is exceeded.
    """
    root_name = make_directory_name(skill.name)
    is_directory = output.endswith(("/", os.sep)) or os.path.isdir(output)
    path = Path(output, f"{root_name}.zip") if is_directory else Path(output)
    findings = Library(skill.folder).validate([skill.path], ignore=ignore)
    # A secret file is omitted below, so a key in it is no reason to refuse the archive.
    findings = [f for f in findings if f.path == skill.path or not _is_secret(f.path)]
    errors = [f for f in findings if f.severity == "error" or f.code == "committed-key"]
    result = PackResult(path, errors, [f for f in findings if f.code in _WARNING_CODES])
    if errors:
        return result
    check_links(path)
    if path.exists() and not zipfile.is_zipfile(path):
        raise InputError(f"{path} already exists, and is not an archive", "Change `output=`.")
    # Packing from inside the skill must not include the previous archive.
    archive_paths = {skill.real_directory / f"{root_name}{suffix}" for suffix in (".zip", ".skill")}
    archive_paths.add(path.resolve())
    for name in (skill.path.name, *list_files(skill)):
        is_cache = name.endswith(".pyc") or any(
            map(IGNORED_FILE_PATTERN.fullmatch, name.split("/"))
        )
        if is_cache or skill.real_directory / name in archive_paths:
            continue
        if _is_secret(skill.folder / name) or find_external_link(skill.real_directory / name):
            result.notes.append(f"The archive omits {name}, which is secret or an external link.")
        else:
            result.file_names.append(name)
    if skill.plugin_root not in (None, skill.real_directory):
        result.notes.append(
            f"The archive omits the shared files of the plugin {skill.plugin_root}."
        )
    write_atomic(path, _build_archive(skill.folder, root_name, result.file_names))
    return result


def _is_secret(path: Path) -> bool:
    return is_secret_file(path) or (path.is_symlink() and is_secret_file(os.path.realpath(path)))


def _build_archive(directory: Path, root_name: str, names: list[str]) -> bytes:
    buffer = io.BytesIO()
    # Entries are not compressed, since the output of deflate differs between builds of zlib.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_STORED) as archive:
        for entry_name, name in sorted((normalize("NFC", name), name) for name in names):
            path = directory / name
            if entry_name.encode(errors="replace").decode() != entry_name:
                raise InputError(f"the name of {path} is not UTF-8", "Rename the file.")
            member = zipfile.ZipInfo(f"{root_name}/{entry_name}")  # The default date is in 1980.
            mode = 0o755 if is_executable(path) else 0o644
            member.create_system, member.external_attr = _UNIX_SYSTEM, (stat.S_IFREG | mode) << 16
            archive.writestr(member, read_bytes(path, MAX_FILE_BYTES))
            if buffer.tell() > MAX_TOTAL_BYTES:
                message = f"{directory} exceeds the limit of {MAX_TOTAL_BYTES:,} bytes"
                raise InputError(message, "Move what is not part of the skill out of it.")
    return buffer.getvalue()
