"""The MCP skills extension, which serves a skill's files verbatim under `skill://` URIs."""

import logging
import mimetypes
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote
from zlib import crc32

import mcp_types as types
from anyio import to_thread
from mcp import MCPError
from mcp.extensions.skills import types as wire
from mcp.extensions.skills.catalog import SkillCatalog
from mcp.server import ServerRequestContext

from skillkit.cache import get_file_fingerprint
from skillkit.errors import InputError, NotFoundError, SkillkitError
from skillkit.filesystem import read_bytes
from skillkit.server.listing import decode_cursor, encode_cursor, get_page, select_listed_skills
from skillkit.skill.discovery import SKILL_FILE
from skillkit.skill.document import MAX_SKILL_BYTES
from skillkit.skill.files import exclude_secret_files, is_generated, list_files, resolve_file
from skillkit.skill.model import Skill, check_skill_file
from skillkit.tools import Tools

SCHEME = "skill://"
MAX_LISTED_SKILLS = 2_000
MAX_LISTED_RESOURCES = 200
FILES_PER_PAGE = 2_000  # About 400 kB of manifests.

type Context = ServerRequestContext[Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishedSkill:
    """A skill that hosts accept as it is written, with the relative paths of its `files`."""

    skill: Skill
    frontmatter: dict[str, Any]
    skill_file_bytes: bytes  # The bytes that `frontmatter` was parsed from.
    files: tuple[str, ...]

    def get_uri(self, path: str = SKILL_FILE) -> str:
        """Return the URI of the skill's file or directory at `path`."""
        # Hosts also build URIs from links in the body, so only required characters are escaped.
        return f"{SCHEME}{_get_uri_base(self.skill)}/" + quote(path, safe="/!$&'()*+,;=:@")

    def read_file(self, path: str) -> bytes:
        """Return the content of the one of `files` at `path`. Raises `InputError`."""
        if path == SKILL_FILE:
            return self.skill_file_bytes
        return read_bytes(self.skill.folder / path, wire.MAX_TOTAL_SIZE)

    def create_manifest(self) -> wire.Skill:
        """Return the skill's entry, hashing only the files that changed. Raises `InputError`."""
        resources = []
        for path in self.files:
            full_path = f"{self.skill.folder}{os.sep}{path}"
            if path != SKILL_FILE and (fingerprint := get_file_fingerprint(full_path)):
                digest, size = _measure_file_cached(full_path, fingerprint)
            else:
                digest, size = _measure_content(self.read_file(path))
            resources.append(wire.SkillResource(uri=self.get_uri(path), digest=digest, size=size))
        return wire.Skill(uri=self.get_uri(), frontmatter=self.frontmatter, resources=resources)

    def create_resource(self, path: str) -> types.Resource:
        """Return the resource that describes the file at `path`."""
        is_skill_file = path == SKILL_FILE
        return types.Resource(
            uri=self.get_uri(path),
            name=self.frontmatter["name"] if is_skill_file else PurePosixPath(path).name,
            description=self.frontmatter["description"] if is_skill_file else None,
            mime_type=_get_mime_type(path) or "application/octet-stream",
        )


def publish_skill(skill: Skill) -> PublishedSkill:
    """Return `skill` as the extension serves it. Raises `InputError` if hosts would reject it."""
    hint = "The tools still serve it. `skillkit validate` says more."
    if skill.path.name != SKILL_FILE:
        raise InputError(f"its file is not called {SKILL_FILE}", hint)
    if skill.name not in (skill.folder.name, skill.real_directory.name):
        raise InputError("its name differs from its directory's", hint)
    check_skill_file(skill.path, skill.allowed_roots)  # A checkout may have added a link.
    data = read_bytes(skill.path, MAX_SKILL_BYTES)
    sizes = {SKILL_FILE: len(data)}
    for path in exclude_secret_files(skill.folder, list_files(skill)):
        with suppress(OSError):  # An editor's temporary file may be deleted at any time.
            sizes[path] = os.path.getsize(f"{skill.folder}{os.sep}{path}")
    try:
        # Clients verify the manifest with this same parser.
        (strict_skill,) = SkillCatalog({f"{skill.name}/{SKILL_FILE}": data}).skills.values()
    except ValueError as error:
        raise InputError(" ".join(str(error).split()), hint) from None
    total_bytes = sum(sizes.values())
    if len(sizes) > wire.MAX_RESOURCES_PER_SKILL or total_bytes > wire.MAX_TOTAL_SIZE:
        actual = f"{len(sizes):,} files and {total_bytes:,} bytes"
        raise InputError(f"hosts accept 512 files and 16 MiB; it has {actual}", hint)
    if invalid_paths := [path for path in sizes if "\\" in path or not path.isprintable()]:
        raise InputError(f"no URI can name its file {invalid_paths[0]!r}", "Rename that file.")
    return PublishedSkill(skill, strict_skill.frontmatter, data, tuple(sizes))


class ExtensionHandlers:
    """Answers the `skills/*` and `resources/*` requests for the skills of `tools`."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def list_skills(self, max_count: int = MAX_LISTED_RESOURCES) -> list[Skill]:
        """Return the skills that a list of at most `max_count` entries includes."""
        return select_listed_skills(self._tools.library.discoverable_skills, max_count)

    async def on_list_skills(
        self, context: Context, params: wire.ListSkillsRequestParams
    ) -> wire.ListSkillsResult:
        return await self._run_on_thread(self._list_manifests, params.cursor)

    async def on_get_skill(
        self, context: Context, params: wire.GetSkillRequestParams
    ) -> wire.GetSkillResult:
        return await self._run_on_thread(self._get_manifest, params.uri)

    async def on_list_resources(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        return await self._run_on_thread(self._list_resources, params.cursor if params else None)

    async def on_list_templates(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def on_read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        return await self._run_on_thread(self._read_resource, params.uri)

    async def on_read_directory(
        self, context: Context, params: wire.ReadResourceDirectoryRequestParams
    ) -> wire.ReadResourceDirectoryResult:
        decode_cursor(params.cursor)  # A directory has one page, but a malformed cursor is refused.
        return await self._run_on_thread(self._read_directory, params.uri)

    async def _run_on_thread[T](self, function: Callable[[Any], T], argument: str | None) -> T:
        try:
            return await to_thread.run_sync(function, argument)
        except (SkillkitError, OSError) as error:
            message = self._tools.format_error(error)
            raise MCPError(types.INVALID_PARAMS, message, {"uri": argument}) from None

    def _list_manifests(self, cursor: str | None) -> wire.ListSkillsResult:
        page, cursor = get_page(self.list_skills(MAX_LISTED_SKILLS), cursor)
        manifests, file_count = [], 0
        for published in _publish_valid_skills(page):
            with suppress(SkillkitError):  # A file was deleted after it was listed.
                manifests.append(published.create_manifest())
            file_count += len(published.files)
            if file_count > FILES_PER_PAGE:
                cursor = encode_cursor(published.skill.id)
                break
        return wire.ListSkillsResult(skills=manifests, next_cursor=cursor)

    def _get_manifest(self, uri: str) -> wire.GetSkillResult:
        published, _ = self._resolve_uri(uri)
        if uri != published.get_uri():
            raise NotFoundError(f"{uri} is not a skill", f"Did you mean {published.get_uri()}?")
        return wire.GetSkillResult(skill=published.create_manifest())

    def _list_resources(self, cursor: str | None) -> types.ListResourcesResult:
        page, cursor = get_page(self.list_skills(), cursor)
        resources = [skill.create_resource(SKILL_FILE) for skill in _publish_valid_skills(page)]
        return types.ListResourcesResult(resources=resources, next_cursor=cursor)

    def _read_resource(self, uri: str) -> types.ReadResourceResult:
        published, path = self._resolve_uri(uri)
        if path not in published.files:
            raise NotFoundError(f"{uri} is not a file", "`skills/get` lists a skill's files.")
        data, mime_type = published.read_file(path), _get_mime_type(path)
        if b"\0" not in data:
            with suppress(UnicodeDecodeError):
                text = types.TextResourceContents(
                    uri=uri, mime_type=mime_type or "text/plain", text=data.decode()
                )
                return types.ReadResourceResult(contents=[text])
        mime_type = mime_type or "application/octet-stream"
        blob = types.BlobResourceContents(
            uri=uri, mime_type=mime_type, blob=b64encode(data).decode()
        )
        return types.ReadResourceResult(contents=[blob])

    def _read_directory(self, uri: str) -> wire.ReadResourceDirectoryResult:
        published, path = self._resolve_uri(uri)
        directory = resolve_file(published.skill, path or ".", allow_directory=True)
        if not directory.is_dir() or not directory.is_relative_to(published.skill.real_directory):
            raise NotFoundError(f"{uri} is not a directory", "Use `resources/read` for a file.")
        resources = []
        for child in sorted(directory.iterdir()):
            child_path = f"{path}/{child.name}".lstrip("/")
            is_hidden = child.name.startswith(".") or is_generated(str(child), child.name)
            if child_path in published.files:
                resources.append(published.create_resource(child_path))
            elif child.is_dir() and not (is_hidden or child.is_symlink()):
                child_uri = published.get_uri(child_path)
                resources.append(
                    types.Resource(uri=child_uri, name=child.name, mime_type="inode/directory")
                )
        return wire.ReadResourceDirectoryResult(resources=resources)

    def _resolve_uri(self, uri: str) -> tuple[PublishedSkill, str]:
        """Return the skill that contains `uri`, and the path inside it."""
        segments = uri.removeprefix(SCHEME).split("/")
        base_length = 2 if "." in segments[0] else 1
        base_segments = segments[:base_length]
        candidates = (s for s in self._tools.library.skills if s.name == base_segments[-1])
        skill = next((s for s in candidates if _get_uri_base(s) == "/".join(base_segments)), None)
        if not skill or not uri.startswith(SCHEME):
            raise NotFoundError(f"no skill is served at {uri}", "`skills/list` gives the URIs.")
        # Hosts let a model read resources, so a manual-only skill must be started first.
        skill = self._tools.get_skill(skill.id)
        return publish_skill(skill), unquote("/".join(segments[base_length:]))


def _get_uri_base(skill: Skill) -> str:
    """Return the skill's directory in a URI, without the scheme. It must end in the name."""
    if skill.id == skill.name:
        return skill.name
    # One label for the whole qualifier, with a dot that no name has, so that no URI is ambiguous.
    label = re.sub(r"[^a-z0-9]+", "-", skill.id.split("/")[0].lower())[:40].strip("-") or "skills"
    return f"{label}.id{crc32(skill.id.encode()):08x}/{skill.name}"


def _publish_valid_skills(skills: Sequence[Skill]) -> Iterator[PublishedSkill]:
    for skill in skills:
        try:
            yield publish_skill(skill)
        except SkillkitError as error:
            _warn_once(f"{skill.path} is left out of the skills extension: {error.message}")


@lru_cache(maxsize=MAX_LISTED_SKILLS)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _measure_content(data: bytes) -> tuple[str, int]:
    return f"sha256:{sha256(data).hexdigest()}", len(data)


@lru_cache(maxsize=20_000)
def _measure_file_cached(path: str, fingerprint: str) -> tuple[str, int]:
    """`fingerprint` is only part of the cache key."""
    return _measure_content(read_bytes(path, wire.MAX_TOTAL_SIZE))


def _get_mime_type(path: str) -> str | None:
    return _load_mime_types().get(PurePosixPath(path).suffix.lower())


@cache
def _load_mime_types() -> dict[str, str]:
    """Return Python's table, not the system's, so that replicas agree."""
    return {**mimetypes.MimeTypes().types_map[True], ".md": "text/markdown"}
