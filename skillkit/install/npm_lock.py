"""Read `skills-lock.json`, the lock file of the npm package `skills`, for a one-time import."""

import posixpath
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillkit.config import MAX_STATE_BYTES
from skillkit.errors import InputError
from skillkit.filesystem import parse_json, read_text
from skillkit.install.candidates import Candidate
from skillkit.install.fetch import Fetcher
from skillkit.install.sources import (
    Source,
    as_download,
    find_web_alternatives,
    normalize_path,
    parse_source,
    reject_network_path,
    validate_ref,
)
from skillkit.links import check_links
from skillkit.schema import convert

_UNHASHED_NAMES = frozenset({"metadata.json", "__pypackages__"})


class _Entry(Struct, rename="camel"):
    source: str
    source_type: str = "github"
    source_url: str | None = None
    ref: str | None = None
    commit: Annotated[str, Meta(pattern=r"\A[0-9a-f]{0,64}\Z")] | None = None
    skill_path: str | None = None
    skill_name: str | None = None  # The name in the source, if the skill was renamed.
    computed_hash: str | None = None
    computed_hash_scope: str | None = None


class _Lock(Struct):
    version: Literal[1, 2]
    skills: dict[str, _Entry]


@dataclass(frozen=True)
class ImportedSkill:
    """One entry of the file. `source` is None if skillkit cannot fetch it, and `error` says why."""

    name: str
    source: Source | None
    error: str = ""
    source_name: str = ""  # The name in the source.
    path: str | None = None
    expected_hash: str = ""  # Empty if the file has none that can be compared.
    hashes_skill_file_only: bool = False


def read_npm_lock(path: Path, fetcher: Fetcher) -> list[ImportedSkill]:
    """Return the entries of the file at `path`. Raises `InputError` if it is malformed."""
    check_links(path)
    lock = convert(parse_json(read_text(path, MAX_STATE_BYTES), path), _Lock, path)
    skills = []
    for name, entry in lock.skills.items():
        try:
            source = _parse_entry_source(entry, replace(fetcher, workspace=path.parent))
            skill_path = entry.skill_path and normalize_path(posixpath.dirname(entry.skill_path))
        except InputError as error:
            skills.append(ImportedSkill(name, None, error.message))
            continue
        # Version 1 sorts paths by locale, and a renamed skill's hash is that of an edited copy.
        is_comparable = lock.version == 2 and not entry.skill_name
        skills.append(
            ImportedSkill(
                name,
                source,
                source_name=entry.skill_name or name,
                path=skill_path,
                expected_hash=(entry.computed_hash or "") if is_comparable else "",
                hashes_skill_file_only=entry.computed_hash_scope == "skill-file",
            )
        )
    return skills


def compute_npm_hash(candidate: Candidate, skill_file_only: bool) -> str:
    """Return the `computedHash` of `candidate`, as version 2 of the format defines it."""
    listing = candidate.tree.list_files(candidate.path)
    files = {
        name.encode(errors="surrogateescape"): file
        for name, file in (listing.files | listing.secret_files).items()
        if _UNHASHED_NAMES.isdisjoint(name.split("/"))
        and (not skill_file_only or name.lower() == "skill.md")
    }
    digest = sha256()
    for name in sorted(files):
        content = files[name].read()
        content = content if b"\0" in content else content.replace(b"\r\n", b"\n")
        digest.update(b"%b\0%d\0%b" % (name, len(content), content))
    return digest.hexdigest()


def _parse_entry_source(entry: _Entry, fetcher: Fetcher) -> Source:
    text = entry.source_url or entry.source
    match entry.source_type:
        case "github" | "gitlab" | "git":
            if (source := parse_source(text)).kind != "git":
                raise InputError("its source is not a repository")
            ref = validate_ref(entry.ref or source.ref)
            return replace(source, ref=ref, commit=entry.commit or "", ambiguity="")
        case "local":
            reject_network_path(text)
            return fetcher.resolve_source(text if Path(text).is_absolute() else f"./{text}")
        case "node_modules":
            return parse_source(f"npm:{entry.source}")
        case "download" | "well-known":
            source = parse_source(text if "://" in text else f"https://{text}")
            if entry.source_type == "download":
                return as_download(source)
            return (find_web_alternatives(source) or [source])[0]
    raise InputError(f"skillkit does not fetch sources of the type {entry.source_type[:50]!r}")
