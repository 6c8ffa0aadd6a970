"""The texts that tell the model what was removed from its context."""

import re
from functools import lru_cache

from skillkit.context.request import CallStatus, Part

DROPPED_MESSAGES_NOTICE = "[Earlier messages were removed to fit the context window.]"
# An assistant message for formats and chat templates that require alternating roles.
ACKNOWLEDGEMENT = "Understood."
TRUNCATED_MEDIA_NOTICE = "\n[... images and files cut to fit the context window ...]"

# These do not suggest repeating the call, which may have had side effects.
RESULT_PLACEHOLDERS: dict[CallStatus, str] = {
    "succeeded": "[The call was made and succeeded. This result was removed.]",
    "failed": "[The call was made and failed. This result was removed.]",
    "running": "[The call was made and was still running. This result was removed.]",
    "unknown": "[The call was made and apparently succeeded. This result was removed.]",
}

# Without a status field, as in OpenAI's formats, tools and frameworks report a failure in the text.
_FAILURE_PATTERN = re.compile(
    r"""
    \A\W{0,8}(?:(?:an?|tool|mcp)\ )?
        (?:[\w.]{0,60}(?:error|exception)|traceback|fail(?:ed|ure)|fatal)\b
    | \A\{.*(?: "errors?":\ ?(?:"[^"]|\{"|\[[^\]]|true)
             | "(?:ok|success)":\ ?false
             | "is_?error":\ ?true
             | "status":\ ?"(?:error|fail) )
    | \A[^\n]*\bexit(?:ed\ with)?[\ _](?:code|status)\W{1,3}[1-9]
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_FAILURE_SEARCH_LENGTH = 200
_MAX_CACHED_RESULTS = 4_096


def build_placeholder(part: Part) -> str:
    """Return the line that replaces a cleared result or media block."""
    if part.kind == "media":
        return f"[An earlier {part.attachments[0].kind} attachment was removed.]"
    is_failure = part.status == "unknown" and _describes_failure(part.text[:_FAILURE_SEARCH_LENGTH])
    return RESULT_PLACEHOLDERS["failed" if is_failure else part.status]


@lru_cache(_MAX_CACHED_RESULTS)
def _describes_failure(text: str) -> bool:
    return bool(_FAILURE_PATTERN.match(text))


def build_truncation_notice(character_count: int) -> str:
    """Return the line that replaces `character_count` characters in the middle of a text."""
    return f"\n[... {character_count:,} characters cut to fit the context window ...]\n"
