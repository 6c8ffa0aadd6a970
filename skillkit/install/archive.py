"""Zip and tar archives as sources. No entry is extracted to the path that the archive gives it."""

import gzip
import io
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unicodedata import normalize

from skillkit.errors import InputError
from skillkit.filesystem import MIB
from skillkit.install.digest import CACHE_MARKERS
from skillkit.install.directory import EXCLUDED_NAME_PATTERN
from skillkit.install.sources import Source, split_path
from skillkit.install.tree import MAX_LINK_BYTES, File, Link, SourceTree
from skillkit.skill.files import MAX_DEPTH, MAX_FILE_BYTES

MAX_HEADER_BYTES = MAX_FILE_BYTES + 8 * MIB

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\x03\x04"
_UTF8_NAME_FLAG = 0x800
_UNPACK_HINT = "Unpack it yourself, and install the directory."
_FORMAT_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error),
    *(EOFError, RuntimeError, ValueError, OSError),
)

# An entry's path, with None for a directory or a device.
_Entries = list[tuple[str, File | Link | None]]


class _BoundedReader(io.BufferedReader):
    """zipfile and tarfile read an index or header in one call, before it can be checked."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > MAX_HEADER_BYTES:
            raise ValueError(f"its list of files exceeds the limit of {MAX_HEADER_BYTES:,} bytes")
        return super().read(size)


def is_archive(header: bytes) -> bool:
    """Return whether a file that starts with `header` is a zip, tar or gzip file."""
    return header.startswith((_ZIP_MAGIC, _GZIP_MAGIC)) or header[257:262] == b"ustar"


@contextmanager
def open_archive(path: Path, source: Source) -> Iterator[SourceTree]:
    """Yield the tree of `source`, whose files are in the zip, tar or gzipped tar file at `path`.

    Raises `InputError` if the archive is damaged, unsafe or exceeds a limit.
    """
    tree = SourceTree(source, path.stem.removesuffix(".tar"))
    with ExitStack() as exit_stack:
        file = exit_stack.enter_context(_BoundedReader(io.FileIO(path)))
        header = file.peek(tarfile.BLOCKSIZE)
        with _translate_errors(source):
            if header.startswith(_GZIP_MAGIC):
                # Members are read out of order, which would decompress the stream once for each.
                tar_path = Path(exit_stack.enter_context(TemporaryDirectory()), "archive.tar")
                _decompress_file(file, tar_path, tree)
                file = exit_stack.enter_context(_BoundedReader(io.FileIO(tar_path)))
            is_tar = is_archive(header) and not header.startswith(_ZIP_MAGIC)
            entries = _list_tar_entries(file, tree) if is_tar else _list_zip_entries(file, tree)
        _add_entries(tree, entries)
        yield tree


def _add_entries(tree: SourceTree, entries: _Entries) -> None:
    # Some Windows tools write backslashes, and macOS decomposes accented letters.
    names = [normalize("NFC", name.replace("\\", "/")) for name, _ in entries]
    cache_directories = {
        parts[: parts.index(marker)]
        for parts in map(split_path, names)
        for marker in CACHE_MARKERS
        if marker in parts
    }
    for name, (_, node) in zip(names, entries, strict=True):
        tree.check_path(name)
        parts = split_path(name)
        ancestors = (parts[:depth] for depth in range(1, min(len(parts), MAX_DEPTH)))
        if (
            node
            and not name.endswith("/")
            and not any(map(EXCLUDED_NAME_PATTERN.fullmatch, parts))
            and cache_directories.isdisjoint(ancestors)
        ):
            tree.add_node(name, node)


def _list_zip_entries(file: _BoundedReader, tree: SourceTree) -> _Entries:
    archive = zipfile.ZipFile(file)

    def read_member(member: zipfile.ZipInfo) -> bytes:
        with _translate_errors(tree.source), archive.open(member) as member_file:
            return member_file.read(member.file_size + 1)

    members = archive.infolist()
    tree.check_size(len(members), sum(member.file_size for member in members))
    entries: _Entries = []
    for member in members:
        # For the other methods, zipfile decompresses past the size that an entry declares.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{tree.source} uses a compression other than deflate", _UNPACK_HINT)
        name, mode = member.filename, member.external_attr >> 16
        # zipfile has replaced `filename` if the entry has a Unicode Path field.
        has_unicode_path = name != member.orig_filename.replace(os.sep, "/")
        if not (member.flag_bits & _UTF8_NAME_FLAG or has_unicode_path):
            name = name.encode("cp437").decode()  # macOS and Linux write UTF-8 without the flag.
        if stat.S_ISLNK(mode) and member.file_size <= MAX_LINK_BYTES:
            entries.append((name, Link(os.fsdecode(read_member(member)))))
        else:
            read = partial(read_member, member)
            entries.append((name, File(member.file_size, bool(mode & stat.S_IXUSR), read)))
    return entries


def _list_tar_entries(file: _BoundedReader, tree: SourceTree) -> _Entries:
    archive = tarfile.TarFile(fileobj=file, encoding="utf-8", errors="strict")

    def read_member(member: tarfile.TarInfo) -> bytes:
        with _translate_errors(tree.source):
            member_file = archive.extractfile(member)
            assert member_file
            return member_file.read()

    entries: _Entries = []
    byte_count = 0
    for member in archive:
        byte_count += member.size
        tree.check_size(len(entries) + 1, byte_count)
        node: File | Link | None = None
        if member.isfile():
            node = File(member.size, bool(member.mode & stat.S_IXUSR), partial(read_member, member))
        elif member.issym():
            node = Link(member.linkname[:MAX_LINK_BYTES])
        elif member.islnk():  # The target of a hard link is relative to the archive's root.
            tree.check_path(member.linkname)
            node = Link("../" * (len(split_path(member.name)) - 1) + member.linkname)
        entries.append((member.name, node))
    return entries


def _decompress_file(file: _BoundedReader, output_path: Path, tree: SourceTree) -> None:
    with gzip.open(file) as compressed_file, open(output_path, "wb") as output:
        while chunk := compressed_file.read(MIB):
            tree.check_size(0, output.tell() + output.write(chunk))


@contextmanager
def _translate_errors(source: Source) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        message = f"{source} names a file in a Windows code page, without saying which"
        raise InputError(message, _UNPACK_HINT) from error
    except _FORMAT_ERRORS as error:
        hint = "Give a directory, or a complete zip or tar.gz file without a password."
        raise InputError(f"cannot read {source} as an archive: {error}", hint) from error
