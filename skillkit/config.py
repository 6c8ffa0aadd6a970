"""The locations of skillkit's state, its versioned TOML files, and the settings in them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zlib import crc32

from msgspec import Meta, Struct, field, structs

from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError, format_suggestions
from skillkit.filesystem import MIB, decode_text, parse_toml, read_bytes, read_text, write_atomic
from skillkit.links import check_links
from skillkit.schema import PositiveInteger, Strings, convert

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

FORMAT_VERSION = 1
MAX_STATE_BYTES = 16 * MIB
PROJECT_FILE = "skillkit.toml"
LOCK_FILE = "skillkit.lock"
PROJECT_STORE = ".skillkit/skills"


def get_state_directory(kind: Literal["config", "cache", "data"]) -> Path:
    """Return the user's directory of `kind`, which may not exist. `SKILLKIT_HOME` overrides it."""
    if home := os.environ.get("SKILLKIT_HOME"):
        base = Path(home).expanduser().absolute()
        return base / "cache" if kind == "cache" else base
    variables = map(os.environ.get, ("HOME", "USERPROFILE", f"XDG_{kind.upper()}_HOME"))
    return _find_platform_directory(kind, *variables)


@lru_cache(maxsize=8)  # Called on every load of a skill. `variable_values` are the cache key.
def _find_platform_directory(kind: str, *variable_values: str | None) -> Path:
    from platformdirs import PlatformDirs

    directory: Path = getattr(PlatformDirs("skillkit", appauthor=False), f"user_{kind}_path")
    return directory


def get_user_store_directory() -> Path:
    """Return the directory that `install --user` installs skills into."""
    return get_state_directory("data") / "skills"


def get_user_config_path() -> Path:
    """Return the path of the user's `config.toml`."""
    return get_state_directory("config") / "config.toml"


def get_grants_path() -> Path:
    """Return the path of the user's `grants.toml`."""
    return get_state_directory("config") / "grants.toml"


def get_token_path() -> Path:
    """Return the path of the file that stores the HTTP server's token."""
    return get_state_directory("config") / "token"


def list_project_directories(start: Path | None = None) -> list[Path]:
    """Return `start` (by default the working directory) and its parents up to any git root."""
    start = start or Path.cwd()
    ancestors = [start, *start.parents]
    for depth, directory in enumerate(ancestors):
        if os.path.exists(directory / ".git"):
            return ancestors[: depth + 1]
    return [start]


def find_project_root(start: Path | None = None) -> Path:
    """Return the nearest directory with skillkit's project files, else the git root or `start`."""
    directories = list_project_directories(start)
    for directory in directories:
        if any(os.path.exists(directory / name) for name in (PROJECT_FILE, LOCK_FILE)):
            return directory
    return directories[-1]


def resolve_project_path(path: Path, start: Path | None = None) -> Path:
    """Return `path` if it exists, else the nearest match from `start` up to the git root.

    Committed host entries hold relative paths, and hosts may start skillkit in a subdirectory.
    """
    candidates = (path, *(directory / path for directory in list_project_directories(start)))
    return next(filter(os.path.exists, candidates), path)


def read_state(path: Path, max_version: int = FORMAT_VERSION) -> dict[str, Any]:
    """Return the table in the versioned TOML file at `path`, or {} if there is no such file.

    Raises `InputError` if it is malformed or its `version` is above `max_version`.
    """
    if not os.path.exists(path):
        return {}
    data = parse_toml(read_text(path, MAX_STATE_BYTES), path)
    version = data.get("version", FORMAT_VERSION)
    if str(version) not in map(str, range(1, max_version + 1)):
        raise InputError(
            f"{path} has format version {version!r}; this skillkit reads version {max_version}",
            "Upgrade skillkit, or correct the `version` line.",
        )
    return data


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Prevent other skillkit processes from changing `path` until the context exits."""
    from filelock import FileLock

    # Lock files belong to the user's state, so that none appears in a project.
    lock_directory = get_state_directory("data") / "locks"
    lock_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_directory / f"{crc32(os.fsencode(os.path.realpath(path))):08x}"):
        yield


@contextmanager
def edit_state(path: Path, *, private: bool = False) -> Iterator[TOMLDocument]:
    """Yield the versioned TOML file at `path` for editing, and write it back if it changed.

    Comments, order and unknown keys are preserved. A new `private` file is readable by its owner
    only. Raises `InputError` as `read_state` does.
    """
    import tomlkit

    with lock_path(path):
        read_state(path)  # Refuses a file that this release would misread.
        old_bytes = read_bytes(path, MAX_STATE_BYTES) if path.exists() else b""
        document = tomlkit.parse(decode_text(old_bytes, path))
        document.setdefault("version", FORMAT_VERSION)
        yield document
        text = tomlkit.dumps(document)
        new_bytes = (text.replace("\n", "\r\n") if b"\r\n" in old_bytes else text).encode()
        if new_bytes != old_bytes:
            write_atomic(path, new_bytes, private=private)


class CatalogSettings(Struct, frozen=True):
    """The `[catalog]` table."""

    budget: Annotated[int, Meta(ge=100)] = 4_000
    repeat_native: bool = False


class SearchSettings(Struct, frozen=True):
    """The `[search]` table."""

    embedding_model: str = ""  # It can start a download, so it is read from the user's file only.


class SkillSettings(Struct, frozen=True):
    """The `[skills]` table."""

    disabled: Strings = []
    enabled: Strings = []
    pinned: Strings = []


class ScriptSettings(Struct, frozen=True):
    """The `[scripts]` table."""

    install: bool = True
    max_timeout_seconds: PositiveInteger | None = None
    max_memory_mb: PositiveInteger | None = None
    max_processes: PositiveInteger | None = None
    max_disk_mb: PositiveInteger | None = None


class ValidateSettings(Struct, frozen=True, rename="kebab"):
    """The `[validate]` table."""

    select: Strings = []
    ignore: Strings = []
    strict: bool = False
    host: str = ""
    per_skill_ignores: dict[str, Strings] = {}


class SettingValues(Struct, frozen=True):
    """Every setting, with its default. Each field is a table of the TOML file."""

    catalog: CatalogSettings = field(default_factory=CatalogSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    skills: SkillSettings = field(default_factory=SkillSettings)
    scripts: ScriptSettings = field(default_factory=ScriptSettings)
    validate: ValidateSettings = field(default_factory=ValidateSettings)
    grants: dict[str, Any] = {}  # A project's requests by skill; see `scripts.authorization`.
    models: dict[str, Any] = {}  # Keyed by the user's own names; `tokens.models` reads the rows.


def list_setting_keys() -> list[str]:
    """Return the dotted key of each setting, such as `catalog.budget`."""
    return [
        f"{table.encode_name}.{key}"
        for table in structs.fields(SettingValues)
        for key in getattr(table.type, "__struct_encode_fields__", ())
    ]


@dataclass(frozen=True)
class ConfigFile:
    """One settings file: `data` as written, and `values` typed, with defaults filled in."""

    path: Path
    data: dict[str, Any]
    values: SettingValues

    @classmethod
    def from_data(cls, path: Path, data: dict[str, Any]) -> Self:
        """Return the file with the table `data`. Raises `InputError` for an invalid value."""
        return cls(path, data, convert(data, SettingValues, path))


@dataclass(frozen=True)
class Settings:
    """The user's and the project's settings.

    A project is untrusted, so a setting that widens trust is read from `user` alone.
    """

    user: ConfigFile
    project: ConfigFile

    @classmethod
    def load(cls, start: Path | None = None) -> Self:
        """Read the user's file and that of the project around `start`. Raises `InputError`."""
        project_path = find_project_root(start) / PROJECT_FILE
        if os.path.islink(project_path):
            check_links(os.path.join(os.path.realpath(project_path.parent), PROJECT_FILE))
        paths = get_user_config_path(), project_path
        return cls(*(ConfigFile.from_data(path, read_state(path)) for path in paths))

    @property
    def values(self) -> SettingValues:
        """Each setting from the project's file, else from the user's, else its default."""
        tables = {
            name: self.user.data.get(name, {}) | self.project.data.get(name, {})
            for name in SettingValues.__struct_fields__
        }
        return convert(tables, SettingValues, self.project.path)

    def find_unknown_keys(self) -> Iterator[Diagnostic]:
        """Yield a warning for each key that has no effect. A later release may define it."""
        for file in (self.user, self.project):
            for table, value in file.data.items():
                if table in ("version", "models", "grants"):
                    continue
                known_keys = list_setting_keys()
                for key in [f"{table}.{key}" for key in value] if type(value) is dict else [table]:
                    if key not in known_keys:
                        message = f"`{key}` is not a setting, so it has no effect"
                        help = format_suggestions(key, known_keys).strip() or "Remove it."
                        yield Diagnostic("setting-unknown", "warning", file.path, message, help)
        if self.project.values.search.embedding_model:
            message = "`search.embedding_model` has no effect in a project's settings"
            help = "It can start a download, so set it in the user's config.toml."
            yield Diagnostic("setting-unknown", "warning", self.project.path, message, help)
