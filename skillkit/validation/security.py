"""Rules on committed secrets, and the guards that keep secrets out of the output."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import read_text
from skillkit.git import Git
from skillkit.links import ExternalLink, ExternalLinkError, check_links, find_work_tree
from skillkit.secret_files import has_credential, is_secret_file
from skillkit.skill.document import MAX_SKILL_BYTES
from skillkit.validation.rules import Finding, compute_positions, make_finding, memoize_by_text

MAX_FINDINGS_PER_FILE = 20
MAX_PRIVATE_KEY_LINES = 200
# The file of such a finding may be anything, or the line may be the secret itself.
_UNQUOTABLE_CODES = frozenset(
    [
        *("committed-key", "secret-file", "link-external", "folder-unsearched"),
        *("file-unreadable", "file-name", "encoding", "frontmatter-missing"),
    ]
)

# Each pattern starts with a literal, which the regular expression engine finds fastest.
_KEY_PATTERNS = [
    (kind, re.compile(rf"{prefix}(?<![A-Za-z0-9]{prefix}){suffix}", re.ASCII))
    for kind, prefix, suffix in (
        ("an Anthropic key", "sk-ant-", r"(?P<secret>[\w-]{32,})"),
        ("an API key", "sk-", r"(?:proj|svcacct|admin|or-v1)-(?P<secret>[\w-]{40,})"),
        ("an API key", "sk-", r"(?P<secret>[^\W_]{32,})"),
        ("a Stripe key", "sk_live_", r"(?P<secret>[^\W_]{24,})"),
        ("a GitHub token", "gh[pousr]_", r"(?P<secret>[^\W_]{36,})"),
        ("a GitHub token", "github_pat_", r"(?P<secret>\w{60,})"),
        ("a GitLab token", "glpat-", r"(?P<secret>[\w-]{20,})"),
        ("an AWS access key", "AKIA", r"(?P<secret>[A-Z0-9]{16})(?![\w+/])"),
        ("an Alibaba Cloud access key", "LTAI", r"(?P<secret>[^\W_]{20})(?![\w+/])"),
        ("a Google API key", "AIza", r"(?P<secret>[\w-]{35})(?![\w+/-])"),
        ("a Slack token", "xox[abprs]-", r"\d{8,}-(?P<secret>[\w-]{20,})"),
        ("a Slack webhook", r"hooks\.slack\.com/services/", r"T\w+/B\w+/(?P<secret>\w{20,})"),
        ("a Hugging Face token", "hf_", r"(?P<secret>[^\W_]{34,})"),
        ("an npm token", "npm_", r"(?P<secret>[^\W_]{36,})"),
        ("a PyPI token", "pypi-AgE", r"(?P<secret>[\w-]{50,})"),
        ("a private key", "PRIVATE KEY-----", r"[\s\\rn]++(?P<secret>[\w+/=]{50}[\w+/=\s\\]*)"),
    )
]
_PLACEHOLDER_KEY = re.compile(
    r"(?i)example|your|dummy|fake|sample|redacted|placeholder|abcdef|123456|([^a\s])\1{5}"
)


class _KeyMatch(NamedTuple):
    start: int
    secret_start: int  # The issuer's prefix is not secret.
    secret_end: int
    kind: str


def check_access(path: Path, allowed_roots: Collection[Path] = ()) -> None:
    """Check that the skill file or test file at `path` may be read, quoted and rewritten.

    Raises `ExternalLinkError` if a tracked link leads out of its project and `allowed_roots`, and
    `InputError` if `path` is a link to a credentials file.
    """
    check_links(path, allowed_roots)
    if os.path.islink(path) and is_secret_file(os.path.realpath(path)):
        message = f"{path} is a link to a credentials file, so it is not read"
        raise InputError(message, "Correct the link, or remove it.")


def make_link_finding(link: ExternalLink) -> Finding:
    """Return the finding for `link`."""
    error = ExternalLinkError(link)
    return make_finding("link-external", link.path, error.message, error.hint)


def read_quotable_line(finding: Finding) -> str:
    """Return the source line of `finding`, or "" if it is unreadable or may contain a secret."""
    if finding.code in _UNQUOTABLE_CODES:
        return ""
    try:
        lines = _read_lines(finding.path, finding.path.stat().st_ctime_ns)
        line = lines[finding.line - 1]
    except InputError, OSError, IndexError:
        return ""
    # The whole line is withheld, because another secret is often beside a key.
    context = "\n".join(lines[max(finding.line - MAX_PRIVATE_KEY_LINES, 0) : finding.line])
    is_secret = has_credential(line.encode()) or not mask_keys(context).endswith(line)
    return "" if is_secret else line


def check_keys(path: Path, text: str) -> Iterator[Finding]:
    """Yield a finding for each API key or private key in `text`, the content of `path`."""
    keys = _find_keys(text)[:MAX_FINDINGS_PER_FILE]
    help = "Revoke it, remove it from the history, and read it from the environment instead."
    for key, position in zip(keys, compute_positions(text, [k.start for k in keys]), strict=True):
        yield make_finding("committed-key", path, f"this looks like {key.kind}", help, *position)


def mask_keys(text: str) -> str:
    """Return `text` with `x` for the secret part of each key. Lines and columns are unchanged."""
    pieces, offset = [], 0
    for key in _find_keys(text):
        start, end = max(key.secret_start, offset), max(key.secret_end, offset)
        pieces += [text[offset:start], re.sub(r"\S", "x", text[start:end])]
        offset = end
    return "".join(pieces) + text[offset:]


def is_free_of_secrets(text: str) -> bool:
    """Return whether `text`, from a file with a credentials file's name, is safe to commit."""
    if "ENC[AES256_GCM," in text:  # SOPS has encrypted the values.
        return True
    return '"mcpServers"' in text and not has_credential(text.encode())


def check_secret_files(paths: Sequence[Path]) -> Iterator[Finding]:
    """Yield a finding for each credentials file in `paths` that git tracks or would add."""
    for path in paths:
        if _is_committable(Path(os.path.realpath(path.parent), path.name)):
            message = "this is a credentials file, and git does not ignore it"
            help = "Add it to .gitignore. If it was committed, revoke the credentials in it."
            yield make_finding("secret-file", path, message, help)


@memoize_by_text
def _find_keys(text: str) -> list[_KeyMatch]:
    return sorted(
        _KeyMatch(match.start(), *match.span("secret"), kind)
        for kind, pattern in _KEY_PATTERNS
        for match in pattern.finditer(text)
        if len(set(secret := match["secret"][:64])) >= 8 and not _PLACEHOLDER_KEY.search(secret)
    )


@lru_cache(maxsize=4)
def _read_lines(path: Path, change_time: int) -> list[str]:
    """`change_time` is only part of the cache key."""
    return read_text(path, MAX_SKILL_BYTES).split("\n")


def _is_committable(path: Path) -> bool:
    if work_tree := find_work_tree(path.parent):
        pathspec = f":(literal){path.relative_to(work_tree).as_posix()}"
        with suppress(SkillkitError):  # Without a working git, nothing can be committed.
            git = Git(work_tree / ".git")
            return bool(git.run("ls-files", "--cached", "--others", "--exclude-standard", pathspec))
    return False
