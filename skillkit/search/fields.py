"""The fields of the index, and the text that a skill contributes to each."""

import re
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import compress
from typing import NamedTuple

from skillkit.errors import InputError
from skillkit.filesystem import decode_text, read_bytes
from skillkit.search.analyzer import normalize_text
from skillkit.skill.model import Skill

# The fields of stems. `text` has the whole skill, and the others repeat the parts that state its
# subject. `keyword` has the whole name and id, and `word` the summary without stemming.
TERM_FIELDS = ("text", "name", "summary", "introduction")

_INTRODUCTION_LENGTH = 500
_MAX_KEYWORD_LENGTH = 1_000

# Parsing the Markdown and the YAML would triple the indexing time. A line that these patterns
# misread only changes the weight of a few terms.
_HEADING = re.compile(r"\n#++[^\S\n](.*)")
_TRIGGER_HEADING = re.compile(r"when\sto\suse|use\swhen|use\sthis\sskill|trigger", re.IGNORECASE)
_SUMMARY_ENTRY_OR_KEY = re.compile(
    r"^(?:name|description):.*(?:\n(?![^\s#]).*)*+|^[ \t-]*+[\w.-]++:(?!\S)", re.MULTILINE
)


class SkillText(NamedTuple):
    """Each part of a skill, as `normalize_text` returns it."""

    name: str
    description: str
    metadata: str  # The other values of the frontmatter.
    triggers: str  # The sections of the body that say when to use the skill.
    body: str


def read_skill_text(skill: Skill) -> tuple[str, str] | None:
    """Return the frontmatter and the body of `skill`, or None if its file has changed or gone."""
    # A search that the cache answers does not pay for importing the YAML parser.
    from skillkit.skill.document import MAX_SKILL_BYTES, split_document

    with suppress(InputError):
        data = read_bytes(skill.path, MAX_SKILL_BYTES)
        if sha256(data).hexdigest() == skill.digest:
            _, frontmatter, body = split_document(decode_text(data, skill.path))
            return frontmatter, body
    return None


def build_fields(skill: Skill, frontmatter: str, body: str) -> tuple[SkillText, dict[str, str]]:
    """Return the text to store and that of each field, for `skill` with these parts of its file."""
    sections = _HEADING.split(f"\n{body}")
    triggers = compress(sections[2::2], map(_TRIGGER_HEADING.search, sections[1::2]))
    normalize = partial(normalize_text, split_camel_case=False)
    text = SkillText(
        name=normalize_text(skill.name),
        description=normalize_text(skill.description),
        metadata=normalize(_SUMMARY_ENTRY_OR_KEY.sub("", frontmatter)),
        triggers=normalize("\n".join(triggers)),
        body=normalize(body),
    )
    summary = text.name + text.description
    introduction = (text.triggers + text.body)[:_INTRODUCTION_LENGTH].rpartition(" ")[0]
    return text, {
        "text": _remove_duplicates(summary + text.metadata + text.body),
        "name": text.name,
        "summary": summary,
        "introduction": introduction,
        "keyword": f"{format_name_term(skill.name)} {format_id_term(skill.id)}",
        "word": summary,
    }


def format_name_term(name: str) -> str:
    """Return one `keyword` term for the whole of `name`, whatever separates its words."""
    return "=" + re.sub(r"[\s_-]+", "", _normalize_keyword(name).casefold())


def format_id_term(skill_id: str) -> str:
    """Return the `keyword` term for `skill_id`."""
    return "@" + "_".join(_normalize_keyword(skill_id).split())


def _remove_duplicates(words: str) -> str:
    # The index has no frequencies, and stemming a repeated word costs more than removing it.
    return " ".join(set(words.split()))


def _normalize_keyword(text: str) -> str:
    return text[:_MAX_KEYWORD_LENGTH].strip().strip("\"'`/").encode(errors="replace").decode()
