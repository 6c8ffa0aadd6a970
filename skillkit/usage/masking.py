"""Mask anything in a prompt that looks like a credential, before it is shown or exported."""

import re

MASK = "[REDACTED]"

# These are broader than the patterns of `validate`, which ignores whatever may be a placeholder:
# here a false match costs little. The first group of each is kept.
_SECRET_PATTERNS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)",
        r"(://[^\s:/@]*+:)[^\s/]{1,200}(?=@)",
        r"((?i:bearer|authorization: basic) ++)(?=[a-zA-Z]*+[\d_.=+/-][\w.=+/-])[\w.=+/-]{8,}+",
        r"""((?i:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[-_ ]?key)"""
        r"""["']?+ *+[=:] *+)(?:"[^"\n]++"|'[^'\n]++'|[^\s"',;]{4,}+)""",
        r"((?i:password|secret|token|key)(?: is)? ++)(?=[^\s\d]{0,64}+\d)[^\s/]{7,}+(?!/)",
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w.-]++",
    )
]
_LONG_WORD = re.compile(r"[\w+/-]{20,}+=*+", re.ASCII)
# An issuer's prefix, or a run of letters and digits that is too long or too mixed to be a name.
_RANDOM_PART = re.compile(
    r"(?<![\w-])(?:(?:[rs]k|xox[a-z]|gh[pousr]|glpat|pypi)[-_]|AIza|LTAI|services/T[A-Z\d]{6})"
    r"|(?<![^\W_])(?:[^\W_]{32}|[A-Z\d]{20}|(?=[a-zA-Z]*+\d++[a-zA-Z]++\d)[^\W_]{16})"
)
_BASE64_KEY = re.compile(r"(?=.*?[A-Z]{2})(?=.*?[a-z])(?=.*?\d)[^\W_][a-zA-Z\d+/]{39,}+=*+")


def mask_secrets(text: str) -> str:
    """Return `text` with `MASK` in place of each key, token, password or long random string."""
    for pattern in _SECRET_PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return _LONG_WORD.sub(_mask_random_word, text)


def _mask_random_word(match: re.Match[str]) -> str:
    word = match[0]
    return MASK if _RANDOM_PART.search(word) or _BASE64_KEY.fullmatch(word) else word
