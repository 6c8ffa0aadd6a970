"""Finding loaded skills in a request. A skill page is recognized only by its wrapper tag."""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from skillkit.context.request import Part, Role

LOAD_TOOL_NAME = "load_skill"

# Hosts add prefixes. The separator excludes `download_skill` and `upload_skill`.
_LOAD_TOOL_PATTERN = re.compile(rf"(?:^|[\W_]){LOAD_TOOL_NAME}\Z")
# Possessive, and ended by the next opening tag, so that unclosed tags take linear time.
_PAGE_PATTERN = re.compile(
    r'(<skill_content name="[^"<>]++"[^<>]*+>(?:[^<]++|<(?!/?skill_content))*+</skill_content>)'
)
_OPENING_TAG_PATTERN = re.compile(r'<skill_content name="([^"]+)"(?: page="(\d{1,9})")?')


class PageKey(NamedTuple):
    """Identifies one page of a skill. `page_number` counts from 1."""

    skill_name: str
    page_number: int

    def __str__(self) -> str:
        page_suffix = f" page {self.page_number}" if self.page_number > 1 else ""
        return f"skill {_quote_name(self.skill_name)}{page_suffix}"


def split_pages(part: Part, role: Role) -> list[str]:
    """Split the text of `part` so that skill pages are at odd indexes. Empty if it has none."""
    if "<skill_content" not in part.text:
        return []
    if part.kind == "result" and _LOAD_TOOL_PATTERN.search(part.tool_name):
        segments = _PAGE_PATTERN.split(_unwrap_json_result(part.text))
    elif part.kind == "text" and role != "assistant":
        segments = _PAGE_PATTERN.split(part.text)
    else:
        return []  # Any other tool's result is untrusted data, whatever tags it contains.
    return segments if len(segments) > 1 else []


def parse_page_key(page_text: str) -> PageKey:
    """Return the key of a page that `split_pages` found."""
    match = _OPENING_TAG_PATTERN.match(page_text)
    assert match, "every page starts with the opening tag"
    return PageKey(html.unescape(match[1]), int(match[2] or 1))


def build_reload_notice(key: PageKey, tool_name: str) -> str:
    """Return the line that replaces an unloaded page. `tool_name` is the tool that loaded it."""
    page_argument = f", page={key.page_number}" if key.page_number > 1 else ""
    call = f"{tool_name or LOAD_TOOL_NAME}(name={_quote_name(key.skill_name)}{page_argument})"
    return f"[The {key} was unloaded to fit the context window. To reload it, call {call}.]"


def build_duplicate_notice(key: PageKey) -> str:
    """Return the line that replaces a second copy of a page."""
    return f"[The {key} is loaded elsewhere in this conversation.]"


def _quote_name(name: str) -> str:
    # Escaped as JSON, so that a name can neither end the line nor open a tag.
    return json.dumps(name, ensure_ascii=False).replace("<", "\\u003c")


def _unwrap_json_result(text: str) -> str:
    """Some hosts pass on an MCP result as the JSON of its content blocks."""
    if text.startswith(("{", "[")) and '<skill_content name=\\"' in text:
        with suppress(ValueError, RecursionError):
            return "\n".join(_find_page_strings(json.loads(text)))
    return text


def _find_page_strings(value: object) -> Iterator[str]:
    if isinstance(value, str) and "<skill_content" in value:
        yield value
    elif isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _find_page_strings(child)
