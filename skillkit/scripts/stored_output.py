"""Store the stdout or stderr that exceeds one page, for `read_skill_file` to return later."""

import os
import re
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from skillkit.config import get_state_directory
from skillkit.errors import NotFoundError, SkillkitError
from skillkit.filesystem import write_atomic
from skillkit.skill.model import Skill

MAX_STORED_OUTPUTS = 64
STORED_OUTPUT_TTL_SECONDS = 24 * 3600
# A skill's dotfiles are never served, so a handle cannot shadow a bundled file.
_HANDLE_PATTERN = r"\.output/std(?:out|err)-[0-9a-f]{12}"


def create_output_handle(stream_name: str) -> str:
    """Return a new handle, which `read_skill_file` accepts as a path."""
    return f".output/{stream_name}-{os.urandom(6).hex()}"


def store_output(skill: Skill, handle: str, text: str) -> bool:
    """Store `text` in the cache for any server process to page. Return False if that fails."""
    path = get_stored_output_path(skill, handle)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(path, text.encode(), private=True)
    except OSError, SkillkitError:
        return False
    with suppress(OSError):  # Another process is evicting files too.
        files = sorted(((f.stat().st_mtime, f) for f in path.parent.iterdir()), reverse=True)
        for index, (mtime, file) in enumerate(files):
            if index >= MAX_STORED_OUTPUTS or time.time() - mtime > STORED_OUTPUT_TTL_SECONDS:
                file.unlink(missing_ok=True)
    return True


def read_stored_output(skill: Skill, path: str) -> str | None:
    """Return the text of the handle `path`, or None for another path. Raises `NotFoundError`."""
    if not re.fullmatch(_HANDLE_PATTERN, path):
        return None
    try:
        return get_stored_output_path(skill, path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        raise NotFoundError(
            f"the output {path} of {skill.id} is no longer stored", "Run the script again."
        ) from None


def get_stored_output_path(skill: Skill, handle: str) -> Path:
    """Return the cache file of `handle`, which differs for each skill."""
    name = sha256(os.fsencode(skill.real_directory / handle)).hexdigest()[:24]
    return get_state_directory("cache") / "output" / f"{name}.txt"
