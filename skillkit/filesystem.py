"""Read users' files within size limits, and replace files atomically."""

import json
import os
import stat
from pathlib import Path
from typing import Any

from skillkit.errors import InputError, SkillkitError

MIB = 1 << 20

StrPath = str | os.PathLike[str]


class EncodingError(InputError):
    """The bytes are not UTF-8 text."""


def make_absolute(path: StrPath) -> Path:
    """Return `path` as an absolute path with `~` expanded, without resolving symlinks."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def read_bytes(path: str | Path, max_bytes: int) -> bytes:
    """Return the content of the regular file at `path`.

    Raises `InputError` if it is unreadable, not a regular file, or larger than `max_bytes`.
    """
    # Without O_NONBLOCK, opening a named pipe would block until a writer appears.
    flags = getattr(os, "O_NONBLOCK", 0)
    try:
        with open(path, "rb", 0, opener=lambda name, mode: os.open(name, mode | flags)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path} is not a regular file", "Put an ordinary file there.")
            if status.st_size > max_bytes:
                raise InputError(
                    f"{path} has {status.st_size:,} bytes; the limit is {max_bytes:,}",
                    "Split it into smaller files.",
                )
            return file.readall()
    except IsADirectoryError as error:
        raise InputError(f"{path} is a directory, not a file", "Name a file in it.") from error
    except OSError as error:
        hint = "Check that the file exists and that you may read it."
        raise InputError(f"cannot read {path}: {error.strerror}", hint) from error


def decode_text(data: bytes, source: str | Path) -> str:
    """Return `data` as text without a byte-order mark, with `\\n` line endings.

    Raises `EncodingError`, naming `source`, if `data` is not UTF-8.
    """
    hint = "Save the file with the UTF-8 encoding."
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise EncodingError(f"{source} is not UTF-8 text (line {line_number})", hint) from error
    # UTF-16 without a byte-order mark is valid UTF-8, with a NUL in every other byte.
    if "\0" in text[:4]:
        raise EncodingError(f"{source} is not UTF-8 text (it starts like UTF-16)", hint)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: str | Path, max_bytes: int) -> str:
    """Return the text of `path`. Raises `InputError` as `read_bytes` and `decode_text` do."""
    return decode_text(read_bytes(path, max_bytes), path)


def parse_json(text: str, source: str | Path) -> Any:
    """Return the JSON value in `text`. Raises `InputError`, naming `source`, if it is invalid."""
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}", "Fix the syntax there.") from error
    except RecursionError:
        raise InputError(f"{source} is nested too deeply", "Flatten it.") from None


def parse_toml(text: str, source: str | Path) -> dict[str, Any]:
    """Return the TOML table in `text`. Raises `InputError`, naming `source`, if it is invalid."""
    import tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML: {error}", "Fix the syntax there.") from error
    except RecursionError:
        raise InputError(f"{source} is nested too deeply", "Flatten it.") from None


def write_atomic(path: Path, data: bytes, *, private: bool = False) -> None:
    """Replace `path` with `data` in one step, following symlinks and keeping its permissions.

    A new `private` file is readable by its owner only. Raises `SkillkitError` on failure.
    """
    target_path = Path(os.path.realpath(path))
    temp_path = target_path.with_name(f".{target_path.name}.{os.urandom(4).hex()}.tmp")
    mode = 0o600 if private else 0o666
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(
                temp_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
            ) as file:
                if target_path.exists():
                    temp_path.chmod(stat.S_IMODE(target_path.stat().st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temp_path.replace(target_path)
        finally:
            temp_path.unlink(missing_ok=True)
    except OSError as error:
        hint = "Check the directory's permissions and free space. The file is unchanged."
        raise SkillkitError(f"cannot write {path}: {error.strerror}", hint) from error
