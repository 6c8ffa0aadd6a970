"""Select the missed prompts that can become trigger tests."""

import os
from collections.abc import Iterable
from pathlib import Path

from skillkit.config import PROJECT_STORE, get_user_store_directory
from skillkit.errors import InputError
from skillkit.evals.cases import normalize_query, read_entries
from skillkit.skill.discovery import get_bundled_root
from skillkit.skill.model import Skill
from skillkit.skill.scaffold import TRIGGER_FILE
from skillkit.validation.security import check_access


def get_trigger_path(skill: Skill) -> Path:
    """Return the path of the trigger file of `skill`, which may not exist yet.

    Raises `InputError` if `skill` is an installed copy, or a tracked link leads out of its project.
    """
    directory = skill.real_directory
    managed_roots = (get_user_store_directory(), get_bundled_root())
    if f"/{PROJECT_STORE}/" in directory.as_posix() or any(
        directory.is_relative_to(root.resolve()) for root in managed_roots
    ):
        message = f"{directory} is an installed copy, so its tests are not edited"
        raise InputError(message, "Pass the skill's source directory as `roots=`.")
    path = skill.folder / TRIGGER_FILE
    check_access(path)
    return path


def select_untested_prompts(path: Path, prompts: Iterable[str]) -> list[str]:
    """Return the `prompts` that the trigger file `path` lacks. Raises `InputError` if invalid."""
    queries = {entry.case.query for entry in read_entries(path)} if os.path.exists(path) else set()
    return [prompt for prompt in prompts if normalize_query(prompt, "`prompts=`") not in queries]
