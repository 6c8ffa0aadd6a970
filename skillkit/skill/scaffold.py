"""Create the files of a new skill from a template."""

import json
import os
import re
from pathlib import Path
from unicodedata import normalize

from skillkit.config import PROJECT_STORE, find_project_root
from skillkit.errors import InputError
from skillkit.filesystem import write_atomic
from skillkit.links import check_links
from skillkit.skill.discovery import SKILL_FILE, get_default_roots, get_environment_roots

# The specification's limits, in characters.
MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 1_024

TRIGGER_FILE = "evals/triggers.json"
# `validate` and `eval` report a skill that still contains any of this text.
PLACEHOLDER_INSTRUCTIONS = (
    "Say what to do first, and with which input.",
    "Give the defaults and the traps. Leave out what a model already knows.",
    "Say how to check the result.",
    "Show one request, and a good answer to it.",
)
PLACEHOLDER_DESCRIPTION = "Gives the steps to follow for {0}. Use when the user asks about {0}."

_BODY_TEMPLATE = """\
# {title}

{summary}

## Steps

1. {}
2. {}
3. {}

## Example

{}
"""


def get_placeholder_tests(name: str) -> dict[str, bool]:
    """Return the template's requests for the skill `name`, and whether each should trigger it."""
    return {f"Help me with {name.replace('-', ' ')}": True, "What is the capital of Peru?": False}


def find_default_parent() -> Path:
    """Return the first root in `SKILLKIT_PATH`, else the project's directory for skills."""
    if environment_roots := get_environment_roots():
        return environment_roots[0].expanduser()
    working_directory, project_root = Path.cwd(), find_project_root()
    if working_directory.name == "skills":
        return working_directory
    project_roots = [
        root
        for root in get_default_roots(working_directory)
        # The store belongs to `install`.
        if root.is_relative_to(project_root) and root.is_dir() and not root.match(PROJECT_STORE)
    ]
    # A plain `skills` is preferred to one host's directory.
    return min(
        project_roots,
        key=lambda root: root.parent.name.startswith("."),
        default=project_root / "skills",
    )


def create_skill(directory: Path, description: str | None = None) -> list[Path]:
    """Write a skill named after `directory`, with placeholder tests, and return the new files.

    Raises `InputError` for an invalid name or `description`, if `directory` has any content, or
    if a tracked link leads it out of the project.
    """
    name = directory.name
    _check_name(name)
    subject = name.replace("-", " ")
    if description is None:
        description = PLACEHOLDER_DESCRIPTION.format(subject)
    description = " ".join(description.split())
    if not 0 < len(description) <= MAX_DESCRIPTION_LENGTH:
        message = f"`description=` has {len(description):,} characters"
        raise InputError(message, f"Write from 1 to {MAX_DESCRIPTION_LENGTH:,}.")
    check_links(directory)
    if os.path.lexists(directory) and not (directory.is_dir() and not any(directory.iterdir())):
        hint = "Choose another name, or edit what is there."
        raise InputError(f"{directory} already exists", hint)
    entries = (
        json.dumps({"query": query, "should_trigger": should_trigger})
        for query, should_trigger in get_placeholder_tests(name).items()
    )
    summary = re.split(r"(?<=\.) ", description)[0]
    body = _BODY_TEMPLATE.format(
        *PLACEHOLDER_INSTRUCTIONS, title=subject.capitalize(), summary=summary
    )
    texts = {
        directory / TRIGGER_FILE: "[\n  " + ",\n  ".join(entries) + "\n]\n",
        directory / SKILL_FILE: f"---\n{_format_frontmatter(name, description)}---\n\n{body}",
    }
    for path, text in texts.items():
        write_atomic(path, text.encode(errors="replace"))
    return sorted(texts)


def _check_name(name: str) -> None:
    """This is stricter than the specification, because some hosts accept only ASCII names."""
    ascii_name = normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    valid_name = "-".join(re.findall("[a-z0-9]+", ascii_name[:MAX_NAME_LENGTH]))
    if not name or name != valid_name:
        raise InputError(
            f"{name[:200]!r} cannot be a skill's name",
            f"Use up to {MAX_NAME_LENGTH} lowercase letters, digits and single hyphens, "
            f"such as {valid_name or 'release-notes'}.",
        )


def _format_frontmatter(name: str, description: str) -> str:
    import yaml

    fields = {"name": name, "description": description}
    # Each value stays on one line, because some hosts do not read a folded value.
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=1 << 20)
