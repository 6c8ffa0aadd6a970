"""The rule `link-broken`: Markdown links that lead to no file."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from skillkit.validation.code_samples import mask_code
from skillkit.validation.rules import (
    Finding,
    compute_positions,
    format_quoted,
    make_finding,
)

MAX_LINK_FINDINGS_PER_FILE = 50
# A reference file with this many broken links is usually a copy of a page from a website.
MIN_LINKS_OF_COPIED_FILE = 3

type ExistsFunction = Callable[[str], bool]


_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
_LINK_TARGET = r"[ \t]{0,8}(?:<([^<>\n]{1,500})>|((?:[^\s()<>\]]|\([^\s()]{0,100}\)){1,500}+))"
_LINK_TITLE = r"""(?:[ \t]{1,8}["'][^\n\]]{0,300}?["'])?[ \t]{0,8}"""
_LINK = re.compile(
    rf"\](?:\({_LINK_TARGET}{_LINK_TITLE}\)|:{_LINK_TARGET}{_LINK_TITLE}$)", re.MULTILINE
)
_LINK_DEFINITION_LABEL = re.compile(r" {0,3}\[[^\]^]+")
# A URL, an absolute or network path, a host name, or a placeholder for the reader to replace.
_NON_FILE_TARGET = re.compile(
    r"^(?:[A-Za-z][\w+.-]*:|[/\\~@]|www\.|[\w.-]+\.(?:com|org|io|net|dev|ai)(?:/|$))"
    r"|[{}$*\[\]…|]|\.\.\.|path/to|(?i:xxx|yyyy)|\b20\d{6}-\d{6}"
)
# A target with neither a suffix nor a final slash is usually a route of a documentation site.
_FILE_TARGET = re.compile(r"(?:/|\.[A-Za-z]\w{0,7})$")
_CREATION_CUE = re.compile(
    r"(?i)\b(?:create|write|store|(?:create|save|write|written|generate)[\w -]{0,40} (?:to|as|at))"
    r":? (?:[`*]{0,3}|\[[^\]\n]*\]\()\Z"
)
_BUNDLE_DIRECTORY = re.compile(r"(?:^|/)(?:assets|scripts)/")


def is_created_by_task(text: str, offset: int) -> bool:
    """Return whether `text` tells the model to write the file whose path starts at `offset`."""
    return bool(_CREATION_CUE.search(text[max(offset - 120, 0) : offset]))


def check_markdown_links(
    path: Path, text: str, first_line: int, skill_directory: Path, exists: ExistsFunction
) -> Iterator[Finding]:
    """Yield a finding for each missing link target in `text`, which is at `first_line` of `path`.

    A target may be relative to `path` or to `skill_directory`. The task's outputs are exempt.
    """
    real_path = os.path.realpath(path) if os.path.islink(path) else path
    directories = {os.path.dirname(path), os.path.dirname(real_path), str(skill_directory)}
    prose = ""
    links_by_target: dict[str, re.Match[str]] = {}
    output_targets = set()
    for link in _LINK.finditer(text):
        target = unquote(re.split("[#?]", link[link.lastindex or 0])[0])
        if target in links_by_target or not _FILE_TARGET.search(target):
            continue
        if _NON_FILE_TARGET.search(target) or any(exists(f"{d}/{target}") for d in directories):
            continue
        # Parsing is a hundred times slower than the search above, so it only confirms.
        prose = prose or mask_code(text)
        if is_created_by_task(text, link.start(link.lastindex or 0)):
            output_targets.add(target)
        if _is_link(prose, link):
            links_by_target[target] = link
            if len(links_by_target) == MAX_LINK_FINDINGS_PER_FILE:
                break
    # A text that links to several of the task's outputs in a directory also lists the others there.
    output_counts = Counter(map(os.path.dirname, output_targets))
    spans = [
        link.span(link.lastindex or 0)
        for target, link in links_by_target.items()
        if target not in output_targets and output_counts[os.path.dirname(target)] < 2
    ]
    positions = compute_positions(text, (start for start, _ in spans))
    help = "Add the file, or correct or remove the link. Paths start at this file's directory."
    for (start, end), (line, column) in zip(spans, positions, strict=True):
        message = f"the link to {format_quoted([text[start:end]])} leads to no file"
        line += first_line - 1
        yield make_finding("link-broken", path, message, help, line, column, end - start)


def check_reference_links(
    path: Path, text: str, skill_directory: Path, names: Sequence[str], exists: ExistsFunction
) -> list[Finding]:
    """Like `check_markdown_links`, for a bundled file. A copied page gets one note in all.

    `names` are the bundled files. A page that links to one of them by a wrong path is no copy.
    """
    # A model does not fetch a document's images.
    findings = list(
        check_markdown_links(
            path, text, 1, skill_directory, lambda t: t.endswith(_IMAGE_SUFFIXES) or exists(t)
        )
    )
    if len(findings) < MIN_LINKS_OF_COPIED_FILE:
        return findings
    lines, base_names = text.split("\n"), set(map(os.path.basename, names))
    targets = (lines[f.line - 1][f.column - 1 : f.column - 1 + f.length] for f in findings)
    if any(os.path.basename(t) in base_names or _BUNDLE_DIRECTORY.search(t) for t in targets):
        return findings
    message = f"{findings[0].message}, and so do {len(findings) - 1} more in this file"
    help = "If the file is a copy, replace its relative links with URLs. Else correct them."
    return [replace(findings[0], severity="note", message=message, help=help)]


def _is_link(prose: str, link: re.Match[str]) -> bool:
    """Return whether `link` is outside code, and not a subscript such as `a[i](x.y)`."""
    if prose[link.start()] != "]":
        return False
    before = prose[max(link.start() - 500, 0) : link.start()]
    if link[0][1] == ":":
        return bool(_LINK_DEFINITION_LABEL.fullmatch(before.rpartition("\n")[2]))
    index = before.rfind("[")
    return index >= 0 and not re.match(r"[A-Za-z0-9\\]", before[max(index - 1, 0) : index])
