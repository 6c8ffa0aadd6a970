"""The rule table, the selection of rules, and findings with their locations."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock

from cachetools import LRUCache, cached

from skillkit.cache import get_code_version
from skillkit.config import Settings
from skillkit.diagnostics import Diagnostic, Severity
from skillkit.errors import NotFoundError, format_suggestions
from skillkit.hosts import Host, find_host
from skillkit.schema import to_list
from skillkit.skill.document import Document
from skillkit.text import join_first_items

_KEY_PREFIX = re.compile(r"[^:：]*[:：][ \t]*")


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity  # Errors are violations of the specification and files that cannot load.
    summary: str


RULES = {
    rule.code: rule
    for rule in (
        Rule("file-unreadable", "error", "The skill file cannot be read."),
        Rule("link-external", "error", "A symlink that git tracks leaves the project."),
        Rule("file-name", "error", "The skill file is not called SKILL.md."),
        Rule("encoding", "error", "The file is not UTF-8."),
        Rule("byte-order-mark", "error", "The file starts with a byte-order mark."),
        Rule("frontmatter-missing", "error", "There is no frontmatter."),
        Rule("frontmatter-late", "error", "Text precedes the frontmatter."),
        Rule("frontmatter-unclosed", "error", "The frontmatter has no closing line."),
        Rule("frontmatter-invalid", "error", "The frontmatter has no fields."),
        Rule("frontmatter-too-large", "error", "The frontmatter is too large to load."),
        Rule("merge-conflict", "error", "The frontmatter has conflict markers."),
        Rule("yaml-invalid", "error", "A field is not valid YAML."),
        Rule("yaml-misread", "error", "YAML loses part of the description."),
        Rule("key-case", "error", "A field's name is not in lower case."),
        Rule("duplicate-key", "error", "A field is given twice."),
        Rule("name-missing", "error", "There is no name."),
        Rule("name-invalid", "error", "The name has a character that is not allowed."),
        Rule("name-too-long", "error", "The name is over 64 characters."),
        Rule("name-mismatch", "error", "The name is not the directory's."),
        Rule("description-missing", "error", "There is no description."),
        Rule("description-too-long", "error", "The description is over 1,024 characters."),
        Rule("compatibility-invalid", "error", "`compatibility` is not 1 to 500 characters."),
        Rule("license-invalid", "error", "`license` is not text."),
        Rule("allowed-tools-invalid", "error", "`allowed-tools` is not one string."),
        Rule("metadata-invalid", "error", "`metadata` is not a map of strings."),
        Rule("field-unknown", "warning", "No known host reads this field."),
        Rule("field-host", "note", "Only some hosts read this field."),
        Rule("yaml-typed", "warning", "YAML reads a number, boolean or null, not text."),
        Rule("yaml-unportable", "warning", "Strict hosts refuse this YAML."),
        Rule("name-not-ascii", "warning", "Strict hosts take ASCII names only."),
        Rule("skill-too-large", "warning", "The skill is over 512 files or 16 MiB."),
        Rule("file-unportable", "warning", "A bundled file cannot be read or named."),
        Rule("description-vague", "warning", "The description names no task."),
        Rule("description-no-trigger", "note", "The description says what, but not when."),
        Rule("description-stuffed", "warning", "The description is mostly a keyword list."),
        Rule("description-unrelated", "warning", "Description and body share no subject."),
        Rule("trigger-cut-off", "warning", "A host cuts off the trigger words."),
        Rule("trigger-unread", "warning", "Trigger words are in a field that no host reads."),
        Rule("description-overlap", "warning", "Two descriptions are too close to choose."),
        Rule("name-duplicate", "warning", "Two different skills have one name."),
        Rule("listing-budget", "warning", "The host's listing truncates or drops the description."),
        Rule("template-unedited", "warning", "The skill still has its template's text."),
        Rule("body-too-long", "warning", "The body is over 5,000 tokens or 500 lines."),
        Rule("link-broken", "warning", "A link leads to no file."),
        Rule("file-missing", "warning", "The body names a bundled file that does not exist."),
        Rule("file-unreferenced", "warning", "Nothing points to a bundled file."),
        Rule("invisible-character", "warning", "A model reads what a person cannot see."),
        Rule("committed-key", "warning", "A file holds what looks like a secret key."),
        Rule("secret-file", "warning", "Git does not ignore a credentials file."),
        Rule("file-unscanned", "note", "A bundled file is too large to scan."),
        Rule("folder-unsearched", "warning", "A directory could not be searched."),
    )
}
SPEC_CODES = frozenset(code for code, rule in RULES.items() if rule.severity == "error")


@dataclass(frozen=True, slots=True)
class Finding(Diagnostic):
    """A diagnostic from a validation rule."""

    length: int = 0  # Of the span, in characters. 0 means the rest of the line.
    fixable: bool = False
    subject: str = ""  # Set if the same finding in several skills is reported once.

    def to_json(self) -> dict[str, object]:
        return {**Diagnostic.to_json(self), "fixable": self.fixable}


def get_rules_version() -> str:
    """Return the cache key for results of the rules, which changes with their source code."""
    return get_code_version("validation", "skill", "search", "tokens", ".")


def make_finding(
    code: str, path: Path, message: str, help: str, line: int = 1, column: int = 1, length: int = 0
) -> Finding:
    """Return a finding of the rule `code`, with that rule's severity."""
    return Finding(code, RULES[code].severity, path, message, help, line, column, length)


def format_quoted(items: Iterable[str], max_count: int = 6) -> str:
    """Return the first `max_count` of `items` in backticks, followed by a count of the rest."""
    return join_first_items([f"`{item[:200]}`" for item in items], max_count)


def compute_positions(text: str, offsets: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield the line and column in `text`, both from 1, of each of the ascending `offsets`."""
    line, line_start, previous_offset = 1, 0, 0
    for offset in offsets:
        if newline_count := text.count("\n", previous_offset, offset):
            line, line_start = line + newline_count, text.rfind("\n", previous_offset, offset) + 1
        previous_offset = offset
        yield line, offset - line_start + 1


def memoize_by_text[T](function: Callable[[str], T]) -> Callable[[str], T]:
    """Memoize `function` without retaining its argument. Many skills bundle identical files."""
    return cached(LRUCache(1_024), key=lambda text: (len(text), hash(text)), lock=Lock())(function)


@dataclass(frozen=True)
class SkillSource:
    """A parsed skill file, which can locate a finding in its frontmatter."""

    path: Path
    document: Document

    @cached_property
    def header_lines(self) -> list[str]:
        """The lines up to the first line of the body."""
        return self.document.text.split("\n", self.document.body_line)[: self.document.body_line]

    def locate_key(self, key: str, line: int = 0) -> tuple[int, int, int]:
        """Return the line, column and length of `key`. `line` is required for a nested key."""
        line = line or self.document.spans.get(key, (1,))[0]
        index = self.header_lines[line - 1].lower().find(key.lower())
        return (line, index + 1, len(key)) if index >= 0 else (line, 1, 0)

    def locate_value(self, key: str, line: int = 0) -> tuple[int, int, int]:
        """Like `locate_key`, but for the value, if that starts on the same line."""
        line = line or self.document.spans.get(key, (1,))[0]
        text = self.header_lines[line - 1]
        prefix = _KEY_PREFIX.match(text)
        if not prefix or text[prefix.end() :].strip() in ("", ">", "|", ">-", "|-"):
            return self.locate_key(key, line)
        return line, prefix.end() + 1, 0

    def find_nested_line(self, parent_key: str, key: str) -> int:
        """Return the line of `key` below `parent_key`, or else the line of `parent_key`."""
        first_line, last_line = self.document.spans[parent_key]
        prefixes = (f"{key}:", f'"{key}":', f"'{key}':")
        for index in range(first_line, last_line):
            if self.header_lines[index].lstrip().startswith(prefixes):
                return index + 1
        return first_line

    def make_key_finding(
        self, key: str, code: str, message: str, help: str, line: int = 0
    ) -> Finding:
        """Return a finding at `locate_key(key, line)`."""
        return make_finding(code, self.path, message, help, *self.locate_key(key, line))

    def make_value_finding(
        self, key: str, code: str, message: str, help: str, line: int = 0
    ) -> Finding:
        """Return a finding at `locate_value(key, line)`."""
        return make_finding(code, self.path, message, help, *self.locate_value(key, line))


@dataclass(frozen=True)
class RuleSelection:
    """The enabled rules, and the settings that they run under."""

    settings: Settings
    codes: frozenset[str]
    ignored_codes_by_pattern: tuple[tuple[str, frozenset[str]], ...] = ()
    is_spec_only: bool = False
    host: Host | None = None  # Whose listing budget applies.

    def get_codes(self, skill_file: Path) -> frozenset[str]:
        """Return the codes that are enabled for `skill_file`, after `per-skill-ignores`."""
        codes = self.codes
        for pattern, ignored_codes in self.ignored_codes_by_pattern:
            if fnmatch.fnmatch(skill_file.parent.name, pattern):
                codes -= ignored_codes
        return codes


def select_rules(
    settings: Settings,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    spec: bool = False,
    host: Host | None = None,
) -> RuleSelection:
    """Return the rules that `settings` enable, overridden by the other arguments.

    `select` replaces the configured codes, and `ignore` removes codes; both accept `*`. `spec`
    selects the specification's rules, whatever the settings. `host` replaces `validate.host`.
    Raises `NotFoundError` for an unknown code or host.
    """
    if spec:
        codes = (SPEC_CODES | {"field-unknown", "folder-unsearched"}) & _expand_patterns(
            select or ["all"]
        )
        return RuleSelection(settings, codes - _expand_patterns(ignore), is_spec_only=True)
    configured = settings.values.validate
    codes = _expand_patterns(to_list(configured.select) or ["all"], "select")
    codes = _expand_patterns(select) or codes - _expand_patterns(
        to_list(configured.ignore), "ignore"
    )
    ignored_codes_by_pattern = tuple(
        (pattern, _expand_patterns(to_list(ignored), "per-skill-ignores"))
        for pattern, ignored in configured.per_skill_ignores.items()
    )
    host = host or (find_host(configured.host) if configured.host else None)
    return RuleSelection(
        settings, codes - _expand_patterns(ignore), ignored_codes_by_pattern, host=host
    )


def _expand_patterns(patterns: Iterable[str], setting_name: str = "") -> frozenset[str]:
    codes: set[str] = set()
    for pattern in " ".join(patterns).lower().replace(",", " ").split():
        if not (matches := fnmatch.filter(RULES, "*" if pattern == "all" else pattern)):
            origin = f" in `validate.{setting_name}`" if setting_name else ""
            hint = f"{format_suggestions(pattern, RULES)}`skillkit validate --rules` lists them."
            raise NotFoundError(f"unknown rule {pattern!r}{origin}", hint)
        codes.update(matches)
    return frozenset(codes)
