"""The statement that names suggested skills to the model, beside a prompt."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from skillkit.text import escape_line

# The rest of the statement takes about 45 tokens, which keeps the whole under 150.
MAX_NAME_TOKENS = 100

# A statement rather than an order: models treat orders from a hook as possible prompt injection.
_PREFIX = "Installed skills that may fit this request, best match first: "
_SUFFIX = (
    ". The {} tool loads a skill's instructions by name. "
    "A skill that fits is meant to be loaded before the work starts."
)
_STATEMENT = re.compile(rf'{_PREFIX}((?:"(?:[^"\\\n]|\\.)*+"(?:, )?)++)')
# Loading a tokenizer would take longer than a hook may. Even random lowercase letters average about
# two characters a token, and any other byte takes at most one token.
_TOKEN = re.compile(rb"[a-z]{2}|.")


def format_suggestion_statement(skill_ids: Iterable[str], tool_name: str = "load_skill") -> str:
    """Return one line that names `skill_ids` and the tool that loads them, or "" for no ids.

    The line takes fewer than 150 tokens. An id that would exceed that is left out.
    """
    names = []
    available_tokens = MAX_NAME_TOKENS
    for skill_id in skill_ids:
        name = json.dumps(escape_line(skill_id), ensure_ascii=False)
        if (token_count := len(_TOKEN.findall(name.encode()))) <= available_tokens:
            names.append(name)
            available_tokens -= token_count
    return _PREFIX + ", ".join(names) + _SUFFIX.format(tool_name) if names else ""


def parse_suggestion_statement(text: str) -> list[str]:
    """Return the skill ids in the first suggestion statement that `text` contains, or []."""
    if match := _STATEMENT.search(text):
        with suppress(ValueError):
            return list(json.loads(f"[{match[1]}]"))
    return []
