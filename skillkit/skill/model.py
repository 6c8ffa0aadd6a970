"""The in-memory record of one skill."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from skillkit.errors import InputError, NotFoundError
from skillkit.links import check_links

if TYPE_CHECKING:
    from skillkit.skill.document import Document

# Editors delete or truncate a file before they write it. This is how long that may take.
SAVE_TIMEOUT_SECONDS = 0.2
MAX_SERVED_NAME_LENGTH = 255


@dataclass(frozen=True, slots=True)
class Skill:
    """A skill's metadata. Its body stays on disk until `read` is called."""

    id: str  # The name, qualified by directories when another skill has the same name.
    name: str
    description: str
    path: Path  # The skill file as discovered, with links unresolved.
    root: Path  # The root under which it was discovered.
    digest: str  # SHA-256 of the skill file.
    collection: str = ""  # The first directory below the root, unless that is the skill's own.
    manual: bool = False  # Only the user starts it; the catalog and search omit it.
    user_invocable: bool = True
    argument_hint: str = ""
    argument_names: tuple[str, ...] = ()
    pinned: bool = False
    shadowed: bool = False  # An earlier root has the same name, so it loads only by its id.
    # The roots that the user named. A tracked link may lead into them.
    allowed_roots: tuple[Path, ...] = field(default=(), repr=False, compare=False)

    @property
    def folder(self) -> Path:
        """The skill's directory as discovered, with links unresolved."""
        return self.path.parent

    @property
    def real_directory(self) -> Path:
        """The skill's directory, with links resolved."""
        return Path(os.path.realpath(self.folder))

    @property
    def plugin_root(self) -> Path | None:
        """The real directory of the plugin that contains the skill, if there is one."""
        from skillkit.skill.plugins import find_plugin_root

        return find_plugin_root(self.real_directory)

    def read(self) -> Document:
        """Return the skill file as it is on disk now. Raises `InputError` if it does not load."""
        # The YAML parser is not imported until a file has to be parsed.
        from skillkit.skill.document import read_document

        check_skill_file(self.path, self.allowed_roots)  # A checkout may have added a link.
        deadline = time.monotonic() + SAVE_TIMEOUT_SECONDS
        while True:
            try:
                return read_document(self.path)
            except InputError:
                # The file loaded during the scan, so an editor is probably saving it.
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.01)


class ManualSkillError(NotFoundError):
    """A model asked for a manual-only skill that the user has not started."""

    def __init__(self, skill: Skill) -> None:
        super().__init__(
            f"only the user can start the skill {skill.id}", "Ask them to use its slash command."
        )


def check_skill_file(path: Path, allowed_roots: Collection[Path] = ()) -> None:
    """Raise `InputError` if the skill file at `path` must not be read because of a link.

    That is a tracked link that leaves its repository and `allowed_roots`, or a link to credentials.
    """
    check_links(path, allowed_roots)
    if os.path.islink(path):
        from skillkit.secret_files import is_secret_file

        if is_secret_file(os.path.realpath(path)):
            raise InputError(f"{path} is a link to a credential file", "Remove the link.")


def sanitize_name(name: str) -> str:
    """Return `name` in a form that needs no escaping in a prompt or a terminal.

    A model can then pass back exactly the name that it was shown.
    """
    name = " ".join(name.split())[:MAX_SERVED_NAME_LENGTH].rstrip()
    if name.isprintable() and "<" not in name:
        return name
    name = name.encode(errors="replace").decode()
    return "".join(char if char.isprintable() and char != "<" else "_" for char in name)
