"""Read a case of `claude plugin eval`: a directory with `prompt.md` or `case.yaml`, and graders."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from skillkit.errors import InputError
from skillkit.evals.cases import MAX_FILE_BYTES, CaseEntry, TriggerCase, normalize_query
from skillkit.filesystem import read_text
from skillkit.skill.frontmatter import parse_yaml_pairs

PROMPT_FILE, CASE_FILE = "prompt.md", "case.yaml"
MAX_PATTERN_LENGTH = 1_000

_DELIMITER_LINE = re.compile(r"^---[ \t]*+$", re.MULTILINE)
# Such as `(?![\w-])`. It only marks the end of a name, and a linear-time engine has no lookahead.
_NAME_BOUNDARY = re.compile(r"\(\?!\[[^\]]{1,20}\]\)")


def read_plugin_case(
    directory: Path,
    skill_names: Sequence[str],
    plugin_name: str,
    check_path: Callable[[Path], None],
) -> list[CaseEntry]:
    """Return an entry for each grader of the `Skill` tool in `directory`, else one output test.

    A grader's `input_match` selects among `skill_names`, which belong to `plugin_name`.
    `check_path` raises for a file that must not be read. Raises `InputError` for an invalid case.
    """

    def read_file(path: Path) -> str:
        check_path(path)
        return read_text(path, MAX_FILE_BYTES)

    path, query = directory / CASE_FILE, None
    graders: list[dict[str, Any]] = []
    if os.path.lexists(path):
        fields = _parse_yaml(read_file(path), path)
        execution, graders = fields.get("execution"), fields.get("graders") or []
        query = (execution if isinstance(execution, dict) else fields).get("prompt")
        if not isinstance(graders, list) or not all(isinstance(g, dict) for g in graders):
            raise InputError(f"{path}: `graders` is not a list of maps", "Start each with `- `.")
    if os.path.lexists(directory / PROMPT_FILE):
        path = directory / PROMPT_FILE
        query = _split_frontmatter(read_file(path))[1]
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"{path} has no prompt", f"Write the request in {PROMPT_FILE}.")
    query = normalize_query(query, str(path))
    if re.match(r"/[\w:-]++(?!\S)", query):
        return []  # A slash command loads its skill without a model's choice.
    for grader_path in sorted(directory.glob("graders/[!.]*.md")):
        graders.append(_parse_yaml(_split_frontmatter(read_file(grader_path))[0], grader_path))
    entries = []
    for pattern, should_trigger in _find_skill_assertions(graders, directory):
        case = TriggerCase(query, should_trigger, "trigger", path)
        if not pattern:
            entries.append(CaseEntry(case))
        elif names := _match_skill_names(pattern, skill_names, plugin_name, case):
            # If any of several skills would satisfy the grader, it is a test of none of them.
            entries.append(CaseEntry(case, () if should_trigger and names[1:] else names))
        else:
            entries.append(CaseEntry(case, (pattern,)))
    return entries or [CaseEntry(TriggerCase(query, True, "output", path))]


def _find_skill_assertions(
    graders: list[dict[str, Any]], directory: Path
) -> Iterator[tuple[str, bool]]:
    """Yield the `input_match` of each grader of the `Skill` tool, and if it requires a call."""
    for grader in graders:
        if str(grader.get("tool")).lower() != "skill":
            continue
        if grader.get("type") != "tool_used":
            message = f"{directory}: a `Skill` grader has the type {grader.get('type')!r:.40}"
            raise InputError(message, "Write `type: tool_used`.")
        if grader.get("max") == "0" or grader.get("min") != "0":
            yield str(grader.get("input_match", "")), grader.get("max") != "0"


def _match_skill_names(
    pattern: str, skill_names: Sequence[str], plugin_name: str, case: TriggerCase
) -> tuple[str, ...]:
    # `re` can take exponential time on a stranger's pattern. Pydantic's engine is linear.
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ValueError(pattern)
        schema = core_schema.str_schema(pattern=_NAME_BOUNDARY.sub(r"(?:[^\\w-]|$)", pattern))
        validator = SchemaValidator(schema)
    except SchemaError, ValueError:
        message = f"{case.path}: a grader's `input_match` cannot be evaluated: {pattern[:200]!r}"
        hint = (
            f"Use at most {MAX_PATTERN_LENGTH:,} characters, without lookaround or backreferences."
        )
        raise InputError(message, hint) from None

    def matches_call(name: str) -> bool:
        return validator.isinstance_python(f'{{"skill":{json.dumps(name)}}}')

    # A plugin often has the name of one of its skills, so unqualified names take precedence.
    names = [name for name in skill_names if matches_call(name)]
    names = names or [name for name in skill_names if matches_call(f"{plugin_name}:{name}")]
    return (pattern,) if pattern in skill_names else tuple(names)


def _split_frontmatter(text: str) -> tuple[str, str]:
    parts = _DELIMITER_LINE.split(text, maxsplit=2)
    return (parts[1], parts[2]) if len(parts) == 3 and not parts[0].strip() else ("", text)


def _parse_yaml(text: str, path: Path) -> dict[str, Any]:
    try:
        return dict(parse_yaml_pairs(text))
    except ValueError as error:
        raise InputError(f"{path} is not valid YAML: {error}", "Fix the syntax there.") from error
