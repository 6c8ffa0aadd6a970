"""The rule `file-unreferenced`: bundled files that no chain of mentions reaches."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from skillkit.validation.rules import (
    Finding,
    SkillSource,
    format_quoted,
    make_finding,
    memoize_by_text,
)

MAX_PHRASE_ALIASES = 512

# Files that people, tools and hosts find by name, without a mention.
_CONVENTIONAL_FILE = re.compile(
    r"(?i)(?:^|/)(?:(?:readme|licen[cs]e|notice|copying|change(?:log|s)|contributing|authors"
    r"|third.party|requirements|package|[jt]sconfig|pyproject|makefile|dockerfile|conftest|__init__"
    r"|(?:self)?test[_.-]|smoke|agents\.md|claude\.md|skill[._-]|_|sample|expected|metadata\."
    r"|manifest\.|icon|logo|screenshot|banner|(?:cover|preview|demo)\.(?:png|jpe?g|gif|svg)"
    r"|(?:pnpm-|bun\.|uv\.|yarn\.|cargo\.)lock|go\.(?:mod|sum))[^/]*$"
    r"|(?:eval(?:uation)?s?|tests?|agents|fixtures|examples|samples|expected[^/]*)/)"
    r"|[._](?:test|spec|config)\.\w+$|\.(?:example|sample)(?:\.\w+)?$|^(?-i:[A-Z][A-Z_-]*\.md|[A-Z]+)$"
)
# A document for the model. Its name may start like a conventional one: `references/icons.md`.
_REFERENCE = re.compile(r"references?/[a-z][a-z\d]*(?:-[a-z\d]+)*(?<!readme)(?<!license)\.md")
# Files that a host or a person opens directly, so their mentions count like those of the body.
_ENTRY_FILE = re.compile(r"(?i)readme\.md|agents/[^/]+|(?:package|metadata|manifest)\.json")
# A mention of `report_ja.md` or `report.md` also accounts for the translation `report_en.md`.
_LANGUAGE_TAG = re.compile(r"[._-](?:de|en|es|fr|ja|ko|pt|ru|zh)(?:[_-][a-z]{2})?(?=\.\w+$)")
_PATH_WORD = re.compile(r"[\w./-]+")


def find_unreferenced_files(
    source: SkillSource, names: Sequence[str], texts: Mapping[str, str]
) -> list[str]:
    """Return the `names` that no chain of mentions reaches. `texts` has the content by name."""
    names_by_alias: dict[str, list[str]] = {}
    for name in names:
        for alias in _list_aliases(name):
            names_by_alias.setdefault(alias, []).append(name)
    unreferenced = {
        name for name in names if _REFERENCE.fullmatch(name) or not _CONVENTIONAL_FILE.search(name)
    }
    # An alias with spaces or brackets is not one word, so it needs a substring search.
    phrases = sorted(alias for alias in names_by_alias if not _PATH_WORD.fullmatch(alias))
    phrases = phrases[:MAX_PHRASE_ALIASES]
    reached = {name for name in texts if _ENTRY_FILE.fullmatch(name)}
    pending = [source.document.frontmatter, *map(texts.__getitem__, reached), source.document.body]
    while pending and unreferenced:
        text = pending.pop()
        lowercase_text = unquote(text).lower() if phrases else ""
        mentions = _extract_mentions(text) | {p for p in phrases if p in lowercase_text}
        for alias in mentions & names_by_alias.keys():
            new_names = set(names_by_alias.pop(alias)) - reached
            reached |= new_names
            unreferenced -= new_names
            pending += [texts[name] for name in new_names if name in texts]
    return sorted(unreferenced)


def check_unreferenced_files(
    skill_file: Path, names: Sequence[str], plugin_texts: Iterable[str]
) -> Iterator[Finding]:
    """Yield one finding for the unreferenced `names` that none of `plugin_texts` names either."""
    prefix = f"{skill_file.parent.name}/"
    pattern = re.compile(rf"{re.escape(prefix)}([\w./-]*\w)")
    plugin_mentions = {path for text in plugin_texts for path in pattern.findall(text)}
    if names := [name for name in names if name not in plugin_mentions]:
        message = f"nothing points to {format_quoted(names, 4)}"
        help = f"Say in {skill_file.name} when to read or run each, or remove it."
        finding = make_finding("file-unreferenced", skill_file, message, help)
        # Other files are often for the skill's maintainers, or are found by a convention.
        is_for_model = any(re.fullmatch(r"references?/.*\.md", name) for name in names)
        yield finding if is_for_model else replace(finding, severity="note", subject="file")


def _list_aliases(name: str) -> Iterator[str]:
    """Yield what may refer to a file: its base name in any language, its stem, or a directory."""
    *directories, base_name = name.lower().split("/")
    yield from {base_name, _LANGUAGE_TAG.sub("", base_name), os.path.splitext(base_name)[0]}
    yield from (f"{directory}/" for directory in directories)
    yield from directories[1:]


@memoize_by_text
def _extract_mentions(text: str) -> set[str]:
    words = set(_PATH_WORD.findall(unquote(text).lower()))
    mentions = set(filter(str.isalnum, words))  # Most words, which need no splitting.
    for word in words - mentions:
        *directories, name = word.rstrip(".").split("/")
        # `rules/`, `rules/*.md` and `rules/<topic>.md` all refer to the whole directory.
        if directories and (not name or name.endswith(("-", "_")) or "." not in name):
            mentions.add(f"{name}/" if name[-1:].isalnum() else f"{directories[-1]}/")
        mentions.update((name, _LANGUAGE_TAG.sub("", name), *name.split(".")))
    return mentions
