"""The rule `file-missing`: files that the body names outside links, and that the skill lacks."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from skillkit.config import list_project_directories
from skillkit.validation.broken_links import (
    MAX_LINK_FINDINGS_PER_FILE,
    ExistsFunction,
    is_created_by_task,
)
from skillkit.validation.code_samples import mask_code, parse_blocks_cached
from skillkit.validation.rules import (
    Finding,
    SkillSource,
    compute_positions,
    format_quoted,
    make_finding,
)

_CONVENTIONAL_DIRECTORIES = frozenset({"scripts", "references", "assets", "templates"})
# Guides to writing skills use this in illustrations, so only a direct instruction counts.
_AMBIGUOUS_DIRECTORY = "reference"
# A relative path with a suffix, optionally after a variable for the skill's directory.
_NAMED_PATH = re.compile(
    r"(?<![\w./@~\\:$>}-])(?P<variable>(?i:\$?\{?(?:claude_)?(?:skill[_-]?(?:dir|root|path)|basedir)"
    r"\}?|<skill[ _-]?(?:dir|directory|root|path)>)/)?(?:\./)?"
    r"(?P<path>\w[\w-]{0,60}+/[\w./-]{1,200}+)(?![*<{\[$])"
)
_FILE_NAME_AFTER_SLASH = re.compile(r"/(?<![:/]/)[\w-]{0,200}+\.\w")
_PLACEHOLDER_PATH = re.compile(
    r"(?i)\b(?:foo|bar|my|your|some|xx+|x|n+|example)[._-]|\b(?:name|filename|topic)\."
    r"|/(?:file|script)(?:_name)?\.|\.\.|(?-i:[A-Z]{4,}\.[a-z]+$)(?<!\.md)"
)
# A file in another checkout, such as `~/code/infra/scripts/a.sh`, and not in an installed skill.
_EXTERNAL_PATH = re.compile(
    r"(?i)(?:~|\$HOME)/(?![\w./-]{0,200}(?:skill|plugin))"
    r"(?:[\w.-]{1,60}+/){1,8}(?P<directory>[\w-]{1,60}+)/[\w-]{1,100}+\.\w"
)
_COMMAND_PREFIX = re.compile(
    r"\s*(?:\$ )?(?:(?:python[\d.]*|bash|sh|node|bun|(?:npx )?tsx|uv run(?: python)?|pwsh|ruby)"
    r"(?: --?\w+)* \"?)?"
)
# These blocks show how to write another document or the user's configuration.
_SAMPLE_LANGUAGE = re.compile(r"(?i)(?:markdown|md|ya?ml|toml|dockerfile|makefile)\b")
# A block with one of these commands runs in the user's project, and so do its other commands.
_PROJECT_COMMAND = re.compile(
    r"(?m)^(?:\$ )?(?:(?:python3? -m )?pytest|docker (?:build|compose)|kubectl apply|npm test)\b"
)
# The words directly before a path tell the model to use the file.
_DIRECT_USAGE_CUE = re.compile(
    r"(?i)(?:(?<!not )(?<!n't )(?<!never )\b(?:read|see|run|running|load|execute|consult|fill in)"
    r"|(?:运行|执行|阅读|参见|详见)) ?\**$"
)
_USAGE_CUE = re.compile(
    r"(?i)\b(?:read|see|run|load|open|use|consult|refer|references?|follow|execute|call|check"
    r"|copy|start|invoke|with|using|described|documented|defined|details|(?:is|are) in)\b"
    r"|^[^\w(]*(?:\d+\.\W*)?$"  # A line that starts with `(` continues a sentence.
)
_ILLUSTRATION_CUE = re.compile(
    r"(?i)\be\.g\.|\bexamples?(?:\W{0,3}:|\.\w)|\b(?:for example|such as|like)\b|\ban? $"
)
# The clause is about a file that the task creates, or that the user or another skill owns.
_NON_BUNDLED_CUE = re.compile(
    r"(?i)\b(?:ensure|creates?|creating|writes?|emits?"
    r"|generates?|produces?|saves?|outputs?|add|move|split|put|place|not|no|never|optional"
    r"|your|user's|their|project's|repo's|repository's|(?:the|this) (?:project|repo\w*)"
    r"|if (?:it |one )?(?:is )?(?:present|available|exists?)|exists)\b"
)
_NON_BUNDLED_SUFFIX = re.compile(
    r"(?i)^`? (?:→|->) `|\b(?:exists|future|planned|gitignored|coming soon"
    r"|if (?:present|available|any)"
    r"|(?:in|from|of) (?:your|the (?:user's|target|project|repo\w*)))\b"
)
# Another skill owns the path, as in "See `git` → `references/a.md`". A line may break before it.
_OWNER_PREFIX = re.compile(r"(?:\b[Ss]ee `[a-z][\w:-]*` (?:→|->)|\bits|[`*]['’]s)\s+`\Z")
# In "To create a report, run ..." and "Create it with ...", only the end is about the file.
_CLAUSE_START = re.compile(r", | (?=(?:with|using) $)")
_PROJECT_SCRIPT_HELP = "Add the file, unless it belongs to the project that the skill is used in."
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!\d)[.!?](?: |$)")


def check_named_files(
    source: SkillSource, names: Sequence[str], exists: ExistsFunction
) -> Iterator[Finding]:
    """Yield a finding for each missing file that the body tells the model to read or run.

    `names` are the bundled files. A body also names the user's files and gives illustrations,
    so a path counts only if its directory and its sentence both suggest a bundled file.
    """
    body, skill_directory = source.document.body, source.path.parent
    bundled_directories = {name.partition("/")[0] for name in names}
    candidate_directories = {*_CONVENTIONAL_DIRECTORIES, _AMBIGUOUS_DIRECTORY, *bundled_directories}
    # The text may abbreviate the path of a file in a subdirectory.
    known_paths = {name[m.end() :] for name in names for m in re.finditer("^|/", name)}
    matches_by_path: dict[str, re.Match[str]] = {}
    # These are slow to build, and few skills need them.
    base_directories: set[Path] = set()
    context: _BodyContext | None = None
    names_project_files = False
    for match in _find_named_paths(body):
        path = match["path"].rstrip(".")
        if path in known_paths or not os.path.splitext(path)[1]:
            continue
        if is_created_by_task(body, match.start()):
            known_paths.add(path)
            matches_by_path.pop(path, None)
        if path in known_paths or path in matches_by_path:
            continue
        if _PLACEHOLDER_PATH.search(path):
            continue
        if not (match["variable"] or path.partition("/")[0] in candidate_directories):
            names_project_files |= not path.startswith("path/to/")
            continue
        base_directories = base_directories or _list_base_directories(skill_directory)
        if any(exists(f"{directory}/{path}") for directory in base_directories):
            known_paths.add(path)
            continue
        context = context or _BodyContext(body, bundled_directories)
        if context.is_instruction(match) and not context.is_external(match):
            sibling_names = context.list_possible_owners(match)
            if any(exists(f"{skill_directory.parent}/{name}/{path}") for name in sibling_names):
                known_paths.add(path)
                continue
            matches_by_path[path] = match
            if len(matches_by_path) == MAX_LINK_FINDINGS_PER_FILE:
                break
    positions = compute_positions(body, (m.start("path") for m in matches_by_path.values()))
    help = "Add the file, or correct or remove the path. Paths start at the skill's directory."
    # A skill that has no scripts and is about one project usually runs that project's scripts.
    may_run_project_scripts = names_project_files and "scripts" not in bundled_directories
    for (path, match), (line, column) in zip(matches_by_path.items(), positions, strict=True):
        message = f"the body names {format_quoted([path])}, but the skill has no such file"
        line += source.document.body_line - 1
        finding = make_finding("file-missing", source.path, message, help, line, column, len(path))
        if may_run_project_scripts and path.startswith("scripts/") and not match["variable"]:
            finding = replace(finding, severity="note", help=_PROJECT_SCRIPT_HELP)
        yield finding


def _list_base_directories(skill_directory: Path) -> set[Path]:
    """Return where a path may start: at the skill, at its plugin or at its repository."""
    return {
        *list_project_directories(skill_directory),
        *skill_directory.parents[:2],
        Path(os.path.realpath(skill_directory)),
    }


def _find_named_paths(body: str) -> Iterator[re.Match[str]]:
    # The pattern has no literal prefix, so it is ten times faster to try only likely lines.
    end = 0
    while file_name := _FILE_NAME_AFTER_SLASH.search(body, end):
        index = file_name.start()
        end = body.find("\n", index) + 1 or len(body)
        yield from _NAMED_PATH.finditer(body, body.rfind("\n", 0, index) + 1, end)


class _BodyContext:
    """The text and the directories around the paths that a body names."""

    MAX_DISTANCE = 300  # In characters, on either side of a path.

    def __init__(self, body: str, bundled_directories: set[str]) -> None:
        self._body, self._bundled_directories = body, bundled_directories
        self._text_outside_blocks = mask_code(body, blocks_only=True)
        external_directories = set(_EXTERNAL_PATH.findall(body))
        if re.search(rf"`[\w-]{{1,60}}+/{_AMBIGUOUS_DIRECTORY}/", body):  # In the user's project.
            external_directories.add(_AMBIGUOUS_DIRECTORY)
        self._external_directories = external_directories - bundled_directories
        self._newline_offsets = [match.start() for match in re.finditer("\n", body)]
        self._sample_line_indexes: set[int] = set()
        self._project_line_indexes: set[int] = set()
        for token in parse_blocks_cached(body):
            if token.map and _SAMPLE_LANGUAGE.match(token.info.strip()):
                self._sample_line_indexes.update(range(*token.map))
            elif token.map and _PROJECT_COMMAND.search(token.content):
                self._project_line_indexes.update(range(*token.map))

    def is_instruction(self, match: re.Match[str]) -> bool:
        """Return whether the text around `match` tells the model to use that file."""
        before, after = self._get_context(match)
        if _OWNER_PREFIX.search(before):
            return False
        before, after = before.rpartition("\n")[2], after.partition("\n")[0]
        is_table_row = before.lstrip().startswith("|")
        if before.endswith(("[", "[`", "](")):
            return False  # `link-broken` covers links.
        if self._text_outside_blocks[match.start()] == " ":
            line_index = bisect_left(self._newline_offsets, match.start())
            if line_index in self._sample_line_indexes:
                return False
            if line_index in self._project_line_indexes:
                return bool(match["variable"])
            # A path alone on its line may be an item of a listing.
            is_command = (
                before.strip(" \t$") or match[0].startswith("./") or after.startswith(" --")
            )
            return bool(match["variable"] or (is_command and _COMMAND_PREFIX.fullmatch(before)))
        before, after = _SENTENCE_END.split(before)[-1], _SENTENCE_END.split(after)[0]
        is_in_code_span = before.count("`") % 2
        introduction = before.rpartition("`")[0] if is_in_code_span else before
        last_clause = _CLAUSE_START.split(introduction)[-1]
        if last_clause.strip("`* ") and _USAGE_CUE.search(last_clause):
            introduction = last_clause
        if _ILLUSTRATION_CUE.search(introduction) or _NON_BUNDLED_SUFFIX.search(after[:50]):
            return False
        if "/SKILL.md" in before:
            return False  # The path may belong to the skill that the sentence links to.
        if _DIRECT_USAGE_CUE.search(introduction):
            return True
        if not is_in_code_span or _NON_BUNDLED_CUE.search(introduction):
            return False
        directory, _, name = match["path"].partition("/")
        if directory == _AMBIGUOUS_DIRECTORY and directory not in self._bundled_directories:
            return bool(match["variable"])
        # A table that routes to documents has other rows whose files exist.
        is_document = name.endswith(".md") and directory in self._bundled_directories
        is_listed = directory == "references" or (is_document and is_table_row)
        return bool(match["variable"] or is_listed or _USAGE_CUE.search(introduction))

    def is_external(self, match: re.Match[str]) -> bool:
        """Return whether the skill lacks the directory in `match`, and locates it elsewhere."""
        return not match["variable"] and match["path"].split("/")[0] in self._external_directories

    def list_possible_owners(self, match: re.Match[str]) -> set[str]:
        """Return the words that may name another skill that has the file in `match`.

        They are the words around it, and the parent directory in any longer form of its path.
        """
        nearby_words = re.findall(r"[a-z0-9][a-z0-9-]+", " ".join(self._get_context(match)).lower())
        pattern = rf"/([\w-]++)/{re.escape(match['path'].rstrip('.'))}"
        return {*nearby_words, *re.findall(pattern, self._body)}

    def _get_context(self, match: re.Match[str]) -> tuple[str, str]:
        start, end = match.span()
        before = self._body[max(start - self.MAX_DISTANCE, 0) : start]
        return before, self._body[end : end + self.MAX_DISTANCE]
