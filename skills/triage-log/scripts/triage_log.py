#!/usr/bin/env python3
"""Group a log's errors and warnings by kind, with counts, times and line numbers."""

import argparse
import gzip
import io
import json
import re
import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, starmap

from json_records import get_record_fields, is_json_document, iterate_records

MAX_LINE_CHARS = 1 << 16
MAX_GROUPS = 5_000  # Of each level.
MESSAGE_CHARS = 200
MAX_STORED_CHARS = 800
LEVELS = {
    "fatal": "fatal critical crit panic emerg emergency alert ftl",
    "error": "error err eror severe fail",
    "warning": "warning warn wrn",
    "other": "info information inf notice debug dbg trace verbose",
}
LEVEL_BY_WORD = {word: level for level, words in LEVELS.items() for word in words.split()}
LEVEL_WORDS = "|".join(LEVEL_BY_WORD)
# A level is in capitals, after `level=`, between brackets or dashes, before a colon,
# or in a CSV cell.
LEVEL = re.compile(
    rf"\b({LEVEL_WORDS.upper()})\b|(?i:\b(?:level|lvl|severity)(?:=|\": ?)\"?({LEVEL_WORDS})\b"
    rf"|(?:[\[<|:]\s?|- )({LEVEL_WORDS})(?:\s*[\]>|]| -)"
    rf"|\b({LEVEL_WORDS})(?:\[\w+\]| [A-Z]+\d+)?:(?!:)"
    rf"|(?:^|[,;\t]) ?\"?({LEVEL_WORDS})\"? ?[,;\t])"
)
# Google's glog and Android's logcat give it as one letter.
LEVEL_LETTER = re.compile(r"([FEWI])\d{4} \d\d:|\d\d-\d\d [\d:.]+ +\d+ +\d+ ([FEWIDV]) ")
REQUEST = re.compile(r'"([A-Z]+ [^ ?"]+)[^"]* HTTP/[\d.]+" (\d{3})\b')
FAILURE_TERM = re.compile(
    r"(?i)(?<!\b0 )(?<!\bno )(?<![-/.=\w])(?:errors?|failed|failures?|exception|traceback|refused"
    r"|denied|timed out|segfault|segmentation fault|out of memory|killed)\b(?![-/=]|\.\w|: 0\b)"
)
EXCEPTION = re.compile(r"(?:Caused by: )?[\w.$]*(?:Error|Exception|Interrupt|Exit)\b(?::|$)")
CONTINUATION = re.compile(r"\s|Traceback \(|Caused by|During handling|The above exception")
TIME = re.compile(
    r"(?:\d{4}[-/.]\d\d[-/.]\d\d[T\s]+|\d\d?[-/.]\w{1,3}[-/.]\d{2,4}[: ]|\d\d[-.]\d\d "
    r"|(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) )?[A-Z][a-z]{2} +\d\d? |\b)\d\d?:\d\d:\d\d"
)
TIME_TAIL = re.compile(r"(?:[.,]\d+)?(?: [AP]M\b)?(?:Z| ?[-+]\d\d:?\d\d| UTC| \d{4}(?=\]))?\]?,?")
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff]")
# What differs between two reports of one error. A status or error code is preserved.
VARIABLE_PART = re.compile(
    r"(?i)(\b(?:status|code|errno|http|signal)[ =:]{1,2}\d{1,3}\b)|(?<!\w)'[^']*'"
    r"|(?<![\w.+-])[\w.+-]+@[\w.-]+|(?<==)[^\s\"]+|\b[a-z_-]*+\d[\w.-]*|\b[a-f]{8,}\b"
)
SECRET = re.compile(
    r"(?i)(\b(?:bearer|basic) (?=\S{12})|(?:passw(?:or)?d|secret|token|api[-_]?key)[\"']?\s?[=:]\s?"
    r"|://[^\s:/@]*:(?=[^\s@]+@))(?:\"[^\"]*\"|'[^']*'|[^\s,;&@\"]+)"
)


@dataclass
class Entry:
    line: int
    time: str
    level: str  # Empty when the line states none.
    message: str
    cause: str = ""  # The last exception of its stack trace.


@dataclass
class EntryGroup:
    first: Entry
    last: Entry
    count: int = 0


def iterate_lines(head, file):
    """Yield the numbered lines of `head` and then `file`, truncated and without escape codes."""
    pieces = chain.from_iterable(
        iter(partial(stream.readline, MAX_LINE_CHARS), "") for stream in (io.StringIO(head), file)
    )
    for number, line in enumerate(pieces, 1):
        # A rotated log may start with a hole of NULs, but only UTF-16 and binaries mix them in.
        if number == 1 and "\0" in line.strip("\0"):
            raise UnicodeError
        last_piece = line
        while last_piece and not last_piece.endswith("\n"):
            last_piece = next(pieces, "")
        line = line.rstrip()
        yield number, line if line.isprintable() else ESCAPES.sub("", line)


def parse_json_line(number, line):
    try:
        return parse_record(number, json.loads(line.removesuffix(",")))
    except ValueError, RecursionError:
        return None


def parse_record(number, record):
    """Return the entry of a JSON object, or of a string that contains a line of text."""
    if isinstance(record, str):
        return (record[:1] == "{" and parse_json_line(number, record)) or parse_text(number, record)
    level, time, message, cause = get_record_fields(record)
    if isinstance(level, int):  # As pino and bunyan number them.
        level = {60: "fatal", 50: "error", 40: "warning"}.get(level, "info")
    if isinstance(cause, dict):
        cause = cause.get("message", cause)
    cause = str(cause).strip().rpartition("\n")[2]
    if not level and message:  # A container runtime's or an exporter's wrapper around a line.
        inner = parse_record(number, str(message).strip())
        time, cause = inner.time or str(time)[:32], inner.cause or cause
        return Entry(number, time, inner.level, inner.message, cause)
    level = LEVEL_BY_WORD.get(str(level).strip(" .").lower(), "")
    message = message or json.dumps(record, ensure_ascii=False)
    return Entry(number, str(time)[:32], level, str(message), cause)


def parse_text(number, line):
    time, message = "", line
    if match := TIME.search(line, 0, 100):
        time = match[0]
        rest = line[TIME_TAIL.match(line, match.end()).end() :]
        message = line[: match.start()].removesuffix("[") + rest
    if " HTTP/" in line and (request := REQUEST.search(line, 0, 4_000)):
        level = {"5": "error", "4": "warning"}.get(request[2][0], "other")
        return Entry(number, time, level, f"HTTP {request[2]} {request[1]}")
    if letter := LEVEL_LETTER.match(line):
        level = {"F": "fatal", "E": "error", "W": "warning"}.get(letter[1] or letter[2], "other")
    elif level_match := LEVEL.search(message, 0, 160):
        level = LEVEL_BY_WORD[level_match[level_match.lastindex].lower()]
    else:
        level = LEVEL_BY_WORD.get((message.split(None, 1) or [""])[0].lower(), "")
    return Entry(number, time, level, message)


def parse_lines(lines):
    """Yield the entries of `lines`. A stack trace belongs to the entry before it."""
    entry = None
    for number, line in lines:
        if not line or line.startswith("```"):  # A log copied from a chat keeps its fence.
            continue
        if entry and EXCEPTION.match(line) and (entry.time or entry.level):
            entry.cause = line
            continue
        next_entry = (line[0] == "{" and parse_json_line(number, line)) or parse_text(number, line)
        if entry and not next_entry.time and CONTINUATION.match(line):
            in_trace = entry.level not in ("", "other") or not (next_entry.level or line[0] == "T")
            if in_trace and not (next_entry.level and LEVEL.match(line.lstrip())):
                continue
        if not next_entry.level and (EXCEPTION.match(line) or line.startswith("Traceback (")):
            next_entry.level = "error"
        if entry:
            yield entry
        entry = next_entry
    if entry:
        yield entry


def infer_level(entry):
    if entry.level:
        return entry.level
    return "error" if entry.cause or FAILURE_TERM.search(entry.message, 0, 1_000) else "other"


def sanitize_text(text, limit=MESSAGE_CHARS):
    text = SECRET.sub(r"\1***", ESCAPES.sub("", " ".join(text[:MAX_STORED_CHARS].split())))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def build_template(text):
    """Return `text` with each variable part, such as a number or an id, replaced by `#`."""
    masked = VARIABLE_PART.sub(lambda match: match[1] or "#", text[:MAX_STORED_CHARS])
    return " ".join(masked.split())[:MESSAGE_CHARS]


def format_location(entry):
    return f"line {entry.line}" + (f" ({sanitize_text(entry.time)})" if entry.time else "")


def summarize_entries(entries, max_error_groups, include_all):
    counts, groups = Counter(), {level: {} for level in LEVELS}
    start_time = end_time = ""
    for entry in entries:
        start_time, end_time = start_time or entry.time, entry.time or end_time
        level = infer_level(entry)
        counts[level] += 1
        if level == "other" and not include_all:
            continue
        key = build_template(entry.message), build_template(entry.cause)
        if key in groups[level] or len(groups[level]) < MAX_GROUPS:
            entry.message, entry.cause = (
                entry.message[:MAX_STORED_CHARS],
                entry.cause[:MAX_STORED_CHARS],
            )
            group = groups[level].setdefault(key, EntryGroup(entry, entry))
            group.last, group.count = entry, group.count + 1
    span = f", {sanitize_text(start_time)} to {sanitize_text(end_time)}" if start_time else ""
    level_counts = ", ".join(f"{counts[level]:,} {level}" for level in LEVELS)
    yield f"{sum(counts.values()):,} entries{span}: {level_counts}"
    for level, level_groups in groups.items():
        if level_groups:
            max_groups = (
                max_error_groups if level in ("fatal", "error") else (max_error_groups + 1) // 2
            )
            yield from format_groups(level, list(level_groups.values()), counts[level], max_groups)
    if not any(groups.values()):
        yield "No errors or warnings were recognised. Pass --all to group the other entries."


def format_groups(level, groups, entry_count, max_groups):
    # The first and the last group often show the cause, even when they are rare.
    boundary_groups = [groups[0], max(groups, key=lambda group: group.last.line)]
    ranked = [*boundary_groups, *sorted(groups, key=lambda group: -group.count)]
    printed_groups = list({group.first.line: group for group in ranked}.values())[:max_groups]
    yield f"\n{level.upper()}, in order of first appearance:"
    for group in sorted(printed_groups, key=lambda group: group.first.line):
        yield f"- {group.count:,}x {sanitize_text(group.first.message)}"
        if group.first.cause:
            yield f"  {sanitize_text(group.first.cause)}"
        yield f"  {format_location(group.first)}" + (
            f" to {format_location(group.last)}" if group.count > 1 else ""
        )
    if omitted_count := entry_count - sum(group.count for group in printed_groups):
        at_least = "at least " if len(groups) == MAX_GROUPS else ""
        group_count = len(groups) - len(printed_groups)
        yield f"- and {omitted_count:,} more, of {at_least}{group_count:,} kinds (see --top)"


def format_excerpt(lines, line_number, context):
    selected_lines = list(
        islice(lines, max(0, line_number - 1 - context // 4), line_number + context)
    )
    if not selected_lines or selected_lines[-1][0] < line_number:
        raise LookupError(f"it has no line {line_number}")
    for number, line in selected_lines:
        indent = " " * min(8, len(line) - len(line.lstrip()))
        yield f"{number}{'>' if number == line_number else ':'} {indent}{sanitize_text(line, 400)}"


def build_report(file, args):
    head = file.read(MAX_LINE_CHARS) + file.readline(MAX_LINE_CHARS)
    lines, warnings = iterate_lines(head, file), []
    if args.line:
        return format_excerpt(lines, args.line, args.context)
    if is_json_document(head):
        entries = starmap(parse_record, iterate_records(head, file, warnings))
    else:
        entries = parse_lines(lines)
    if query := (args.match or "").casefold():
        entries = (
            entry
            for entry in entries
            if query in f"{entry.time} {entry.message} {entry.cause}".casefold()
        )
    return chain(summarize_entries(entries, args.top, args.all or bool(query)), warnings)


def parse_positive_integer(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument("file", help="a text or JSON log, which may be gzipped (.gz)")
    add_argument(
        "--top",
        type=parse_positive_integer,
        default=8,
        metavar="N",
        help="kinds of error to show; default: 8",
    )
    add_argument(
        "--match", metavar="TEXT", help="only entries that contain this text, at any level"
    )
    add_argument(
        "--all", action="store_true", help="also group entries that are not errors or warnings"
    )
    add_argument(
        "--line",
        type=parse_positive_integer,
        metavar="N",
        help="print the lines around this one instead",
    )
    add_argument(
        "--context",
        type=parse_positive_integer,
        default=20,
        metavar="N",
        help="lines after --line; default: 20",
    )
    add_argument(
        "--encoding", default="utf-8-sig", metavar="NAME", help="such as utf-16; default: UTF-8"
    )
    args = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    opener = gzip.open if args.file.lower().endswith(".gz") else open
    try:
        # Logs quote whatever they were sent, so one stray byte must not stop the reading.
        with opener(args.file, "rt", encoding=args.encoding, errors="backslashreplace") as file:
            return print("\n".join(build_report(file, args)))
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        return None
    except UnicodeError:
        cause = (
            f"it is not {args.encoding.removesuffix('-sig')} text. "
            "For a log from PowerShell, pass --encoding utf-16"
        )
    except (OSError, EOFError, LookupError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
    sys.exit(f"error: cannot read {args.file}: {cause}")


if __name__ == "__main__":
    main()
