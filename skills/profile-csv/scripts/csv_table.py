"""Imported by profile_csv.py, to find the table in a file."""

import csv
import re
from collections import Counter
from itertools import chain, islice

from csv_columns import PARSERS, format_values

MAX_LINE_CHARS = 1 << 20
MAX_COLUMNS = 20_000
SAMPLE_CHARS = 1 << 16
DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe"}
TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


class TableError(Exception):
    """The file cannot be profiled as it is. The message says why, and what to do."""


def iterate_lines(file):
    for line in iter(lambda: file.readline(MAX_LINE_CHARS), ""):
        if "\0" in line:
            raise TableError(
                "it contains NUL bytes. If it is UTF-16, pass --encoding utf-16; if it is a "
                "workbook, export it as CSV first"
            )
        if len(line) >= MAX_LINE_CHARS:
            raise TableError(f"a line has over {MAX_LINE_CHARS:,} characters. Is this a table?")
        # Old DOS programs end a file with ^Z, and a table copied from a chat keeps its fence.
        if not (line[0] in "\x1a`" and re.fullmatch(r"\x1a|```\w*\s*", line)):
            yield line
        elif line[0] == "`":
            yield "\n"


def iterate_batches(items, get_size, limit):
    """Yield lists of `items`, each ending when its total `get_size` reaches `limit`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + get_size(item)) >= limit:
            yield batch
            batch, size = [], 0
    yield batch


def count_filled_cells(row):
    return sum(1 for cell in row if cell.strip())


def split_rows(lines, delimiter):
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def has_data(row):
    """Return whether a cell of `row` is a number or a date, which a header seldom has."""
    return any(parse(cell.strip()) is not None for cell in row for parse in PARSERS.values())


def get_row_width(row):
    """Return the number of cells in `row` up to the last one that is not blank."""
    return max((index for index, cell in enumerate(row, 1) if cell.strip()), default=0)


def find_delimiter(sample):
    """Return the delimiter that splits most lines into the same number of cells."""

    def score_delimiter(delimiter):
        rows = [row for row in split_rows(sample, delimiter) if count_filled_cells(row)]
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        # A decimal comma splits the data alike, but not the header.
        has_header = any(len(row) == width and not has_data(row) for row in rows[:20])
        return width > 1 and has_header, not rows or len(rows[0]) > 1, widths[width], width

    return max(DELIMITERS, key=score_delimiter)


def count_title_rows(rows):
    """Return the number of leading rows that are titles, comments or blank."""
    widths = sorted(filter(None, map(get_row_width, rows)))
    if not widths:
        raise TableError("it has no rows")
    median_width, previous_index = widths[len(widths) // 2], None
    for index, row in enumerate(rows):
        if get_row_width(row) >= median_width and not row[0].startswith(("# ", "sep=")):
            # Data right under a row of names: that was the header, though short or commented.
            has_names = previous_index is not None and count_filled_cells(
                rows[previous_index]
            ) > max(1, median_width / 2)
            return (
                previous_index
                if has_names and has_data(row) and not has_data(rows[previous_index])
                else index
            )
        previous_index = index if count_filled_cells(row) else previous_index
    return 0


class Table:
    """A file's header and rows, with notes on all that was irregular."""

    def __init__(self, file, args):
        lines = iterate_lines(file)
        line_offset = (args.header_line or 1) - 1
        sample = next(iterate_batches(islice(lines, line_offset, None), len, SAMPLE_CHARS))
        if not "".join(sample).strip():
            raise TableError("it has no rows")
        self.delimiter = args.delimiter or find_delimiter(sample)
        title_line_count = (
            0 if args.header_line else count_title_rows(list(split_rows(sample, self.delimiter)))
        )
        self.line_offset, self.is_exhausted, self.notes, self.irregular_rows = (
            line_offset,
            False,
            [],
            {},
        )
        self.reader = split_rows(self.track_exhaustion(chain(sample, lines)), self.delimiter)
        first_row = next(islice(self.reader, title_line_count, None))
        if not first_row or self.is_exhausted:
            raise TableError("its header is blank, or opens a quote that is never closed")
        if len(first_row) > MAX_COLUMNS:
            raise TableError(f"it has {len(first_row):,} columns; the limit is {MAX_COLUMNS:,}")
        self.header = ["" if args.no_header else " ".join(cell.split()) for cell in first_row]
        self.pending_rows = [first_row] if args.no_header else []
        if title_line_count:
            self.notes.append(
                f"{title_line_count} line(s) above the table were skipped (see --header-line)"
            )
        if has_data(self.header) and not args.header_line:
            self.notes.append("the header looks like data; if it is, pass --no-header")
        if duplicate_names := [
            name for name, count in Counter(self.header).items() if name and count > 1
        ]:
            self.notes.append(f"column names used twice: {format_values(duplicate_names[:5])}")

    def track_exhaustion(self, lines):
        yield from lines
        self.is_exhausted = True

    def iterate_rows(self):
        width, previous_row, line = len(self.header), None, self.reader.line_num + self.line_offset
        for row in chain(self.pending_rows, self.reader):
            start_line, line = line + 1, self.reader.line_num + self.line_offset
            if self.is_exhausted:  # The reader gave a row only because the file ended.
                raise TableError(
                    f"the quote opened in the row at line {start_line} is never closed"
                )
            if not (row and row[0].strip()) and not count_filled_cells(row):
                if width > 1:
                    continue
                row = [""]
            if row[0].strip() == self.header[0] and list(map(str.strip, row)) == self.header:
                self.record_irregular_row("repeat the header and were left out", start_line)
                continue
            if len(row) > width and count_filled_cells(row[width:]):
                self.record_irregular_row("have too many cells and were left out", start_line)
                continue
            if len(row) < width:
                self.record_irregular_row(
                    "have too few cells; the rest count as missing", start_line
                )
                row += [""] * (width - len(row))
            if previous_row:
                yield previous_row
            previous_row = row
        if previous_row and TOTAL_LABEL.fullmatch(previous_row[0].strip()):
            self.notes.append("the last row is a total and was left out")
        elif previous_row and any(map(str.strip, previous_row)):
            yield previous_row

    def record_irregular_row(self, problem, line):
        self.irregular_rows.setdefault(problem, [0, line])[0] += 1
