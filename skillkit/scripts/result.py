"""The result of a run, without quoted source code and truncated to one page."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from skillkit.hosts import DEFAULT_PAGE_BYTES
from skillkit.scripts.stored_output import create_output_handle, store_output
from skillkit.skill.model import Skill

MAX_LISTED_FILES = 20


@dataclass(frozen=True)
class RunResult:
    """What a script printed and wrote, and how it ended."""

    exit_code: int  # As a shell reports it: 124 after a timeout, 128 + N after signal N.
    stdout: str
    stderr: str
    timed_out: bool
    sandbox: str
    seconds: float
    files: dict[str, int]  # Written in `outputs/`: sizes by path relative to the workspace.
    hint: str = ""
    truncated: bool = False
    kept: dict[str, str] = field(default_factory=dict)  # By stream, the handle of its full text.
    page_bytes: int = DEFAULT_PAGE_BYTES
    notices: list[str] = field(default_factory=list)  # Side effects that the output does not show.
    backups: dict[str, str] = field(default_factory=dict)  # The copy of each replaced file.

    def to_json(self) -> dict[str, object]:
        """Return the fields that `run --json` prints."""
        fields = {name: value for name, value in vars(self).items() if name != "page_bytes"}
        return fields | {"seconds": round(self.seconds, 3)}

    def to_text(self) -> str:
        """Return the result for a model, in at most `page_bytes`."""
        status = "Timed out" if self.timed_out else f"Exit code {self.exit_code}"
        parts = [f"{status} after {self.seconds:.2f} s (sandbox: {self.sandbox})."]
        for name, text in (("stdout", self.stdout), ("stderr", self.stderr)):
            if text:
                parts.append(f"{name}:\n" + text.removesuffix("\n"))
        if not self.stdout and not self.stderr:
            parts.append("It printed nothing.")
        data = "\n".join(parts + self.list_footer_lines()).encode(errors="replace")
        return data[: self.page_bytes].decode(errors="ignore")

    def list_footer_lines(self) -> list[str]:
        """Return what follows the script's output: the files written, the notices and the hint."""
        lines = [self._describe_files()] if self.files else []
        lines += [f"note: {notice}" for notice in self.notices]
        return [*lines, f"hint: {self.hint}"] if self.hint else lines

    def _describe_files(self) -> str:
        lines, available_bytes = [], self.page_bytes // 5
        for path, size in list(self.files.items())[:MAX_LISTED_FILES]:
            line = f"- {path if path.isprintable() else ascii(path)} ({size:,} bytes)"
            if (available_bytes := available_bytes - _count_bytes(line)) < 0:
                break
            lines.append(line)
        if unlisted_count := len(self.files) - len(lines):
            lines.append(f"- {unlisted_count:,} more under outputs/")
        return "\n".join(["Files written:", *lines])


def remove_source_lines(text: str, skill_directory: Path) -> str:
    """Return `text` without the code that interpreters quote from files in `skill_directory`.

    Reports on other files are unchanged, since they may be the data that the script was given.
    """
    if str(skill_directory) not in text and "file://" not in text:  # `as_uri` has a slow import.
        return text
    prefix = f"(?:{re.escape(f'{skill_directory}/')}|{re.escape(skill_directory.as_uri())}/)"
    # Bounded lengths keep each pattern linear on a very long line.
    path = r".{1,1000}"
    for pattern, replacement in (
        # A Python frame, perhaps within an exception group's margin; then a Python warning.
        (rf'^([ |]*+)File "{prefix}(.*\n)(?:\1 .*\n)*', r'\1File "\2'),
        (rf"^{prefix}((?>{path}:\d{{1,9}}: \w{{0,99}}Warning: ).*\n)(?:  .*\n)?", r"\1"),
        # Node's uncaught error, with its caret; then Bash's syntax error.
        (rf"^{prefix}({path}:\d{{1,9}}\n).*\n(?:[ \t]*+\^++\n|(?=\s*+\w{{0,99}}Error))", r"\1"),
        (rf"^{prefix}(?>{path}: line \d{{1,9}}: `).*'\n", ""),
        # The rest of these reports only names files, for which the relative path is enough.
        (rf"^( ++at (?:[^(\n]*+\()?){prefix}", r"\1"),
        (rf"^{prefix}({path}: line \d{{1,9}}: )", r"\1"),
    ):
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def truncate_result(
    result: RunResult, skill: Skill, *, dropped_bytes: dict[str, int], by_model: bool
) -> RunResult:
    """Remove the middle of each stream that does not fit the page, and store it for paging.

    `dropped_bytes` gives, by stream, the bytes that were beyond what a capture holds.
    """
    overhead_bytes = _count_bytes(replace(result, stdout="-", stderr="-").to_text())
    available_bytes = max(0, result.page_bytes - overhead_bytes)
    streams = {"stdout": result.stdout, "stderr": result.stderr}
    sizes = {name: _count_bytes(text) for name, text in streams.items()}
    if sum(sizes.values()) <= available_bytes:
        return result
    handles = {}
    for name, other_name in (("stdout", "stderr"), ("stderr", "stdout")):
        max_bytes = max(available_bytes // 2, available_bytes - sizes[other_name])
        if sizes[name] <= max_bytes:
            continue
        handle, advice = create_output_handle(name), ""
        if store_output(skill, handle, streams[name]):
            handles[name] = handle
            advice = f'; read_skill_file with path "{handle}" has more' if by_model else ""
        streams[name] = _remove_middle(streams[name], max_bytes, dropped_bytes.get(name, 0), advice)
    return replace(
        result, stdout=streams["stdout"], stderr=streams["stderr"], truncated=True, kept=handles
    )


def _remove_middle(text: str, max_bytes: int, dropped_bytes: int, advice: str) -> str:
    data = text.encode()
    format_notice = "\n[... {:,} bytes cut{} ...]\n".format
    half_bytes = max(0, max_bytes - len(format_notice(dropped_bytes + len(data), advice))) // 2
    head, tail = data[:half_bytes], data[len(data) - half_bytes :]
    # Cut at line ends, unless the lines are so long that little would be left.
    if (head_end := head.rfind(b"\n")) > half_bytes // 2:
        head = head[:head_end]
    if 0 <= (tail_start := tail.find(b"\n")) < half_bytes // 2:
        tail = tail[tail_start + 1 :]
    notice = format_notice(dropped_bytes + len(data) - len(head) - len(tail), advice)
    return head.decode(errors="ignore") + notice + tail.decode(errors="ignore")


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
