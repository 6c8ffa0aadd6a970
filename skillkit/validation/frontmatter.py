"""Rules on the frontmatter: the specification, fields outside it, and what strict hosts refuse."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from unicodedata import normalize

from skillkit.hosts import HOST_FIELDS, HOSTS
from skillkit.skill.discovery import SKILL_FILE
from skillkit.skill.plugins import is_in_installed_plugin
from skillkit.skill.portability import SPEC_FIELDS, PortabilityProblem, find_portability_problems
from skillkit.skill.scaffold import MAX_DESCRIPTION_LENGTH, MAX_NAME_LENGTH
from skillkit.validation.rules import Finding, SkillSource, format_quoted, make_finding

MAX_COMPATIBILITY_LENGTH = 500

_FIELD_ALIASES = {"tools": "allowed-tools", "desc": "description", "meta": "metadata"}
_STRING_FIELD_EXAMPLES = {
    "license": "MIT",
    "compatibility": "Needs git and network access",
    "allowed-tools": "Read Bash(git:*)",
}
_EXTENSION_CONSEQUENCE = "so the MCP skills extension leaves the skill out"


def check_spec(source: SkillSource) -> Iterator[Finding]:
    """Yield an error for each violation of the specification, and each repair by the loader."""
    document = source.document
    for issue in document.repairs:
        details = issue.message, issue.help, issue.line
        if issue.code.startswith("yaml") and issue.key:
            yield source.make_value_finding(issue.key, issue.code, *details)
        else:
            yield make_finding(issue.code, source.path, *details)
    if source.path.name != SKILL_FILE:
        message = f"hosts on Linux look for {SKILL_FILE}, not {source.path.name}"
        yield make_finding("file-name", source.path, message, f"Rename it {SKILL_FILE}.")
    if not any(issue.code == "name-missing" for issue in document.repairs):
        yield from _check_name(source)
    if (length := len(document.description)) > MAX_DESCRIPTION_LENGTH:
        message = (
            f"the description has {length:,} characters; the limit is {MAX_DESCRIPTION_LENGTH:,}"
        )
        help = "Keep what the skill does and when to use it. Move the rest to the body."
        yield source.make_value_finding("description", "description-too-long", message, help)
    yield from _check_optional_fields(source)


def check_extra_fields(source: SkillSource, *, as_errors: bool = False) -> Iterator[Finding]:
    """Yield a finding for each field outside the specification, as an error if `as_errors`."""
    for key in source.document.fields:
        if key in SPEC_FIELDS:
            continue
        if key in HOST_FIELDS and not as_errors:
            message = f"`{key}` is not in the specification; it works in {format_field_hosts(key)}"
            help = "Other hosts ignore it, and uploads to claude.ai refuse it."
            yield replace(source.make_key_finding(key, "field-host", message, help), subject=key)
            continue
        message = f"no known host reads the field {format_quoted([key])}"
        help = "Move it under `metadata`, or remove it. Uploads to claude.ai refuse it."
        if intended_key := _find_intended_key(key):
            help = f"Did you mean `{intended_key}`? If not, move it under `metadata`, or remove it."
        finding = source.make_key_finding(key, "field-unknown", message, help)
        if as_errors:
            message = f"{format_quoted([key])} is not a field of the specification"
            yield replace(finding, severity="error", message=message)
        else:
            # Each misspelling is a separate defect. A field that a collection adds is one decision.
            yield finding if intended_key else replace(finding, subject=key)


def check_portability(source: SkillSource, content: bytes) -> Iterator[Finding]:
    """Yield a warning for each reason that a strict host refuses the valid file `content`."""
    document = source.document
    if not document.name.isascii():
        message = f"the name is not ASCII, {_EXTENSION_CONSEQUENCE}"
        help = "Use a to z, digits and hyphens, for the directory too."
        yield source.make_value_finding("name", "name-not-ascii", message, help)
    for problem in find_portability_problems(document, content):
        if is_installer_flag(problem):
            continue
        code = "yaml-typed" if problem.kind == "typed" else "yaml-unportable"
        message = f"{problem.message}, {_EXTENSION_CONSEQUENCE}"
        location = problem.line, problem.column, problem.length
        finding = make_finding(code, source.path, message, problem.help, *location)
        yield replace(finding, subject=".".join(problem.keys))


def is_installer_flag(problem: PortabilityProblem) -> bool:
    """Return whether `problem` is about `metadata.internal: true`, which must stay a boolean.

    The `skills` installer hides such a skill, and would publish it if the value had quotes.
    """
    return problem.keys == ("metadata", "internal") and problem.length == len("true")


def format_field_hosts(key: str) -> str:
    """Return the titles of the hosts that read the field `key`."""
    *titles, last_title = (HOSTS[name].title for name in HOST_FIELDS[key])
    return f"{', '.join(titles)} and {last_title}" if titles else last_title


@lru_cache(maxsize=1_024)
def _find_intended_key(key: str) -> str:
    matches = get_close_matches(key[:80].lower(), [*SPEC_FIELDS, *HOST_FIELDS], 1, 0.8)
    intended_key = _FIELD_ALIASES.get(key) or next(iter(matches), key)
    # A compound such as `os_version` is a field of its own.
    return "" if intended_key in re.split("[-_]", key) or intended_key == key else intended_key


def _check_name(source: SkillSource) -> Iterator[Finding]:
    # macOS stores the accents of a directory name apart from their letters.
    name = normalize("NFKC", source.document.name)
    directory_name = normalize("NFKC", source.path.parent.name)
    is_directory_name_valid = not _explain_invalid_name(directory_name)
    corrected_name = re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:MAX_NAME_LENGTH]
    if cause := _explain_invalid_name(name):
        example = (directory_name if is_directory_name_valid else corrected_name) or "my-skill"
        message = f"the name {format_quoted([name])} {cause}"
        help = f"Use lowercase letters, digits and single hyphens, such as `{example}`."
        yield source.make_value_finding("name", "name-invalid", message, help)
    if len(name) > MAX_NAME_LENGTH:
        message = f"the name has {len(name):,} characters; the limit is {MAX_NAME_LENGTH}"
        help = "Shorten it, and its directory's."
        yield source.make_value_finding("name", "name-too-long", message, help)
    if (
        name != directory_name
        # `PDF Tools` in `pdf-tools` is one defect, which `name-invalid` has reported.
        and not (cause and corrected_name == directory_name)
        and name != os.path.basename(os.path.realpath(source.path.parent))
        # `install --rename` keeps such a directory's name, to which the plugin's files may refer.
        and not is_in_installed_plugin(source.path.parent)
    ):
        message = f"{format_quoted([name])} differs from its directory's name, `{directory_name}`"
        help = "Give the directory and the skill one valid name."
        if is_directory_name_valid:
            help = f"Set `name: {directory_name}`, or rename the directory."
        yield source.make_value_finding("name", "name-mismatch", message, help)


def _explain_invalid_name(name: str) -> str:
    if match := re.search(r"[^\w-]|_", name):
        return f"contains {match[0]!r}"
    if name != name.lower():
        return "has capital letters"
    if name != name.strip("-"):
        return "starts or ends with a hyphen"
    return "has two hyphens in a row" if "--" in name else ""


def _check_optional_fields(source: SkillSource) -> Iterator[Finding]:
    fields = source.document.fields
    for key, example in _STRING_FIELD_EXAMPLES.items():
        if not isinstance(value := fields.get(key, ""), str):
            message = f"`{key}` is {_describe_type(value)}, not one string"
            help = f"Write `{key}: {example}`."
            yield source.make_value_finding(key, f"{key}-invalid", message, help)
    compatibility = fields.get("compatibility")
    if isinstance(compatibility, str):
        length = len(compatibility.strip())
        if not 0 < length <= MAX_COMPATIBILITY_LENGTH:
            message = (
                f"`compatibility` has {length:,} characters; "
                f"it must have 1 to {MAX_COMPATIBILITY_LENGTH}"
            )
            help = "Say briefly what the environment must provide, or remove the field."
            yield source.make_value_finding("compatibility", "compatibility-invalid", message, help)
    metadata = fields.get("metadata", "")
    if isinstance(metadata, dict):
        if keys := [key for key, value in metadata.items() if not isinstance(value, str)]:
            message = f"`metadata` has a list or a map, not a string, at {format_quoted(keys)}"
            help = 'Write each value as one string, such as `tags: "pdf, forms"`.'
            if isinstance(metadata[keys[0]], dict):
                help = (
                    "Strict hosts refuse the skill unless each value is one string. If your own "
                    "host needs this map, ignore the rule `metadata-invalid`."
                )
            line = source.find_nested_line("metadata", keys[0])
            finding = source.make_key_finding(keys[0], "metadata-invalid", message, help, line)
            yield replace(finding, subject=format_quoted(keys))
    elif metadata != "":
        message = f"`metadata` is {_describe_type(metadata)}, not a map"
        help = "Write indented `key: value` lines below it."
        yield source.make_value_finding("metadata", "metadata-invalid", message, help)


def _describe_type(value: object) -> str:
    return "a list" if isinstance(value, list) else "a map" if isinstance(value, dict) else "text"
