"""Store what the user has allowed a skill's scripts, keyed by the skill's real directory."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from skillkit.cache import get_file_fingerprint, memoize_by_fingerprint
from skillkit.config import edit_state, get_grants_path, read_state
from skillkit.schema import Strings, convert, to_list
from skillkit.skill.discovery import get_default_roots
from skillkit.skill.model import Skill


@dataclass(frozen=True)
class Grants:
    """What a skill's scripts may do beyond the default policy. False if that is nothing."""

    network: bool = False
    env: tuple[str, ...] = ()  # Variable names; their values are never stored.
    read: tuple[str, ...] = ()  # Real paths.
    write: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    unconfined: bool = False
    suspended: bool = False  # The skill changed after these were granted, so none is in effect.

    def __bool__(self) -> bool:
        return any(value for name, value in vars(self).items() if name != "suspended")

    def __or__(self, other: Grants) -> Grants:
        return self._combine_fields(other, lambda a, b: a or b, lambda a, b: dict.fromkeys(a + b))

    def __sub__(self, other: Grants) -> Grants:
        return self._combine_fields(
            other, lambda a, b: a and not b, lambda a, b: (item for item in a if item not in b)
        )

    def get_effective(self) -> Grants:
        """Return the grants that are in effect, which is none while they are suspended."""
        return Grants(suspended=True) if self.suspended else self

    def list_descriptions(self) -> list[str]:
        """Return one short phrase for each grant, such as `network` or `env API_TOKEN`."""
        descriptions = []
        for kind, value in (vars(self) | {"suspended": False}).items():
            if isinstance(value, tuple):
                descriptions += [f"{kind.removesuffix('s')} {item}" for item in value]
            elif value:
                descriptions.append(kind)
        return descriptions

    def _combine_fields(
        self,
        other: Grants,
        combine_flags: Callable[..., bool],
        combine_lists: Callable[..., Iterable[str]],
    ) -> Grants:
        values: dict[str, Any] = {}
        for name, value in asdict(self).items():
            pair = value, getattr(other, name)
            is_flag = isinstance(value, bool)
            values[name] = combine_flags(*pair) if is_flag else tuple(combine_lists(*pair))
        return Grants(**values)


class GrantsTable(Struct):
    """The TOML form of one skill's grants."""

    network: bool = False
    env: Strings = []
    read: Strings = []
    write: Strings = []
    packages: Strings = []
    unconfined: bool = False

    def to_grants(self) -> Grants:
        """Return the grants in this table, with their paths as written."""
        values: dict[str, Any] = {
            name: value if isinstance(value, bool) else tuple(to_list(value))
            for name, value in structs.asdict(self).items()
        }
        return Grants(**values)


class _StoredGrantsTable(GrantsTable):
    suspended: bool = False


class _GrantsFile(Struct):
    skills: dict[str, _StoredGrantsTable] = {}


def read_all_grants() -> Mapping[Path, Grants]:
    """Return the grants by real skill directory. Raises `InputError` if the file is malformed."""
    path = get_grants_path()
    if not os.path.lexists(path):
        return {}
    return _read_grants_file(get_file_fingerprint(path), path)


@memoize_by_fingerprint(1)  # A report on a large library calls this once for each skill.
def _read_grants_file(fingerprint: str, path: Path) -> Mapping[Path, Grants]:
    tables = convert(read_state(path), _GrantsFile, path).skills
    return {Path(directory): table.to_grants() for directory, table in tables.items()}


def read_grants(real_directory: Path) -> Grants:
    """Return the grants of the skill in `real_directory`. Raises as `read_all_grants` does."""
    return read_all_grants().get(real_directory, Grants())


def update_grants(real_directory: Path, update: Callable[[Grants], Grants]) -> Grants:
    """Store and return the result of `update` on the grants of the skill in `real_directory`."""
    import tomlkit

    key = str(real_directory)
    with edit_state(get_grants_path(), private=True) as document:
        old_grants = read_grants(real_directory)
        new_grants = update(old_grants) or Grants()
        skills = document.setdefault("skills", tomlkit.table(is_super_table=True))
        table = skills.setdefault(key, tomlkit.table())
        for name, value in asdict(new_grants).items():
            if not value:
                table.pop(name, None)
            elif value != getattr(old_grants, name):
                table[name] = list(value) if isinstance(value, tuple) else value
        if not new_grants:  # This also revokes any key that only a later release defines.
            del skills[key]
    return new_grants


def suspend_grants(real_directory: Path) -> bool:
    """Suspend a changed skill's grants until the user confirms them. Return whether it has any."""
    if has_grants := bool(read_grants(real_directory)):
        update_grants(real_directory, lambda grants: replace(grants, suspended=True))
    return has_grants


def revoke_grants(real_directory: Path) -> bool:
    """Delete a directory's grants, so no later skill inherits them. Return whether it had any."""
    if had_grants := bool(read_grants(real_directory)):
        update_grants(real_directory, lambda grants: Grants())
    return had_grants


def format_allow_command(skill: Skill, *options: str) -> str:
    """Return the `skillkit allow` command with `options` for `skill`, quoted for a shell.

    It includes the skill's directory if the name alone might select another skill, or none.
    """
    if skill.root in get_default_roots(Path.cwd()):
        return shlex.join(["skillkit", "allow", skill.id, *options])
    directory = shorten_path(str(skill.path.parent))
    return shlex.join(["skillkit", "allow", skill.name, *options, "--root", directory])


def repeat_option(option: str, values: Iterable[str]) -> list[str]:
    """Return the command-line arguments that give `option` once for each of `values`."""
    return [argument for value in values for argument in (option, value)]


def shorten_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it, else unchanged."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
