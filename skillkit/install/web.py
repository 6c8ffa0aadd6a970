"""Sources on web servers: a `SKILL.md`, an archive, or a site's index of skills."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import quote, unquote, urljoin, urlsplit

from msgspec import Meta, Struct, field

from skillkit.errors import InputError, NotFoundError
from skillkit.filesystem import MIB, decode_text, parse_json
from skillkit.install.archive import is_archive, open_archive
from skillkit.install.lock import NAME_PATTERN
from skillkit.install.plan import Progress
from skillkit.install.plugins import MARKETPLACE_PATHS
from skillkit.install.sources import ARCHIVE_SUFFIXES, INDEX_PATH, Source
from skillkit.install.tree import File, LazyDirectory, SourceTree
from skillkit.providers.client import ProviderError, download_url, is_loopback
from skillkit.schema import convert
from skillkit.skill.discovery import SKILL_FILE, is_skill_file
from skillkit.skill.files import MAX_FILE_BYTES, MAX_FILES

MAX_ARCHIVE_BYTES = 256 * MIB
MAX_INDEX_BYTES = 16 * MIB
MAX_INDEX_SKILLS = 10_000
DOWNLOAD_TIMEOUT_SECONDS = 120
INDEX_SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"

_OLD_INDEX_PATH = "/.well-known/skills/index.json"
_HTML_PATTERN = re.compile(rb"(?i)\s*<(?:!doctype|html)")


class _IndexEntry(Struct):
    name: str
    type: str = ""
    url: str = ""
    digest: str = ""
    files: Annotated[list[str], Meta(max_length=MAX_FILES)] = []  # Only in version 0.1.


class _IndexHeader(Struct):
    schema: str = field(default="", name="$schema")


class _Index(Struct):
    # Each entry is converted separately, so that a malformed one does not hide the others.
    skills: Annotated[list[object], Meta(max_length=MAX_INDEX_SKILLS)]


@contextmanager
def open_download(source: Source, progress: Progress) -> Iterator[SourceTree]:
    """Yield the tree of the archive, skill file or marketplace file that `source` names.

    Raises `SkillkitError` if the download fails, exceeds a limit or lacks `source.sha256`.
    """
    url_path = Path(unquote(urlsplit(source.location).path))
    max_bytes = MAX_FILE_BYTES if url_path.suffix in (".md", ".json") else MAX_ARCHIVE_BYTES
    content, _ = _download_file(source.location, source, max_bytes, progress, source.sha256)
    if _HTML_PATTERN.match(content):
        hint = "Give the link to the raw file. If it needs a browser's login, download it first."
        raise InputError(f"{source} is a web page, not a skill file or an archive", hint)
    with ExitStack() as exit_stack:
        if is_archive(content) or url_path.name.lower().endswith(ARCHIVE_SUFFIXES):
            tree = exit_stack.enter_context(_open_archive_content(content, source))
            tree.name = url_path.stem.removesuffix(".tar")
        else:
            default_name = url_path.parent.name if is_skill_file(url_path.name) else url_path.stem
            tree = SourceTree(source, default_name or "skill")
            name = MARKETPLACE_PATHS[0] if url_path.suffix == ".json" else SKILL_FILE
            tree.add_node(name, File.from_bytes(content))
        if source.private_query or source.login:
            tree.notes.append(
                f"The lock omits the login or query of {source}, which may be a credential. "
                "If the server requires it, install from the complete URL again to restore."
            )
        yield tree


@contextmanager
def open_index(source: Source, progress: Progress) -> Iterator[SourceTree]:
    """Yield a tree with a directory for each skill in a site's index, downloaded on first use.

    Raises `NotFoundError` if the site has no index, and `InputError` if the index is malformed.
    """
    source, base_url, data = _download_index(source, progress)
    schema = convert(data, _IndexHeader, source).schema
    if schema not in ("", INDEX_SCHEMA):
        hint = f"Upgrade skillkit. This version reads {INDEX_SCHEMA}."
        raise InputError(f"{source} has the unknown `$schema` {schema[:200]!r}", hint)
    tree = SourceTree(source, "skill")
    byte_count = 0

    def download_artifact(reference: str, max_bytes: int, expected_hash: str = "") -> bytes:
        nonlocal byte_count
        try:
            url = urljoin(base_url, reference)
        except ValueError:
            raise InputError(f"{source} has a malformed `url`", "Tell its publisher.") from None
        content, _ = _download_file(url, source, max_bytes, progress, expected_hash)
        byte_count += len(content)
        tree.check_size(0, byte_count)
        return content

    def load_entry(entry: _IndexEntry) -> None:
        if not (schema or entry.url):  # Version 0.1 lists files, and has no digests.
            for name in dict.fromkeys([SKILL_FILE, *entry.files]):
                tree.check_path(name)
                reference = quote(f"{entry.name}/{name}", errors="replace")
                content = download_artifact(reference, MAX_FILE_BYTES)
                tree.add_node(f"{entry.name}/{name}", File.from_bytes(content))
            return
        algorithm, _, expected_hash = entry.digest.lower().partition(":")
        if algorithm != "sha256" or not expected_hash or not entry.url:
            message = f"{source} gives {entry.name} no `url` with a SHA-256 `digest`"
            raise InputError(message, "Tell its publisher.")
        if entry.type == "skill-md":
            content = download_artifact(entry.url, MAX_FILE_BYTES, expected_hash)
            tree.add_node(f"{entry.name}/{SKILL_FILE}", File.from_bytes(content))
            return
        content = download_artifact(entry.url, MAX_ARCHIVE_BYTES, expected_hash)
        archive = exit_stack.enter_context(_open_archive_content(content, source))
        # In a tree of its own, no link of the archive can reach another skill of the index.
        root = archive.get_directory("") or {}
        is_wrapped = len(root) == 1 and not any(map(is_skill_file, root))
        listing = archive.list_files(next(iter(root)) if is_wrapped else "")
        for name, cause in listing.rejected.items():
            raise InputError(f"{name!r} of {entry.name} in {source} {cause}", "Tell its publisher.")
        for name, file in (listing.files | listing.secret_files).items():
            tree.add_node(f"{entry.name}/{name}", file)

    for index, item in enumerate(convert(data, _Index, source).skills):
        try:
            entry = convert(item, _IndexEntry, source, f"skills[{index}]")
        except InputError as error:
            tree.notes.append(error.message)
            continue
        if not NAME_PATTERN.fullmatch(entry.name):
            tree.notes.append(f"{source} lists the invalid skill name {entry.name[:200]!r}.")
        elif (schema or entry.url) and entry.type not in ("skill-md", "archive"):
            tree.notes.append(
                f"{entry.name} has the unknown type {entry.type[:200]!r} in {source}."
            )
        else:
            tree.add_node(entry.name, LazyDirectory(partial(load_entry, entry)))
    with ExitStack() as exit_stack:
        yield tree


def _download_index(source: Source, progress: Progress) -> tuple[Source, str, object]:
    """Return the source at which the site has its index, its URL after redirects, and its JSON."""
    locations = [source.location, source.location.replace(INDEX_PATH, _OLD_INDEX_PATH)]
    access_error = None
    for location in dict.fromkeys(locations):
        source = replace(source, location=location)
        try:
            content, url = _download_file(location, source, MAX_INDEX_BYTES, progress)
        except ProviderError as error:
            if error.status == 403:  # An object store answers this for a missing file too.
                access_error = error
            elif error.status != 404:
                raise
        else:
            if not _HTML_PATTERN.match(content):  # Many sites answer every path with a page.
                return source, url, parse_json(decode_text(content, location), location)
    if access_error:
        raise access_error
    hint = "Check the URL. For a repository, a SKILL.md or an archive, give its complete URL."
    raise NotFoundError(f"the site publishes no index of skills at {locations[0]}", hint)


def _download_file(
    url: str, source: Source, max_bytes: int, progress: Progress, expected_hash: str = ""
) -> tuple[bytes, str]:
    """Return the content and final URL of `url`, the location of `source` or one that it names."""
    parts, source_parts = urlsplit(url), urlsplit(source.location)
    display_url = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    if is_loopback(parts.hostname or "") and not is_loopback(source_parts.hostname or ""):
        raise InputError(f"{source} refers to a server on this machine", "Tell its publisher.")
    if url == source.location and source.private_query:
        url = parts._replace(query=source.private_query).geturl()
    login = source.login if parts[:2] == source_parts[:2] else None
    progress.report_progress(f"Downloading {display_url}")
    try:
        content, final_url = download_url(
            url, max_bytes, timeout=DOWNLOAD_TIMEOUT_SECONDS, login=login
        )
    except ProviderError as error:
        if error.status not in (401, 403):
            raise
        hint = "Install from the complete URL, with its login or query. The lock stores neither."
        raise ProviderError(error.message, hint, error.status) from None
    if expected_hash and sha256(content).hexdigest() != expected_hash:
        hint = "Nothing was changed. The file is damaged or was replaced; tell its publisher."
        raise InputError(f"{display_url} does not match its published digest", hint)
    return content, final_url


@contextmanager
def _open_archive_content(content: bytes, source: Source) -> Iterator[SourceTree]:
    with TemporaryDirectory(prefix="skillkit-download-") as directory:
        path = Path(directory, "archive")
        path.write_bytes(content)
        del content  # The generator would keep it in memory while the tree is in use.
        with open_archive(path, source) as tree:
            yield tree
