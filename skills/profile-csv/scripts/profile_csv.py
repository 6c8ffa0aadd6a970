#!/usr/bin/env python3
"""Summarise each column of a CSV or TSV file: its type, range, gaps and odd values."""

import argparse
import csv
import gzip
import sys
import zlib
from itertools import islice, zip_longest

from csv_columns import PARSERS, Column, format_values, infer_conventions
from csv_table import DELIMITERS, MAX_LINE_CHARS, Table, TableError, iterate_batches

BATCH_CHARS = 1 << 20
MAX_DISTINCT_VALUES = 200_000  # Shared between the columns.
MAX_PRINTED_COLUMNS = 40


def profile_table(file, args):
    table = Table(file, args)
    names = [name or f"column {number}" for number, name in enumerate(table.header, 1)]
    if unknown_names := [name for name in args.column if name not in names]:
        raise TableError(
            f"it has no column {format_values(unknown_names)}. It has: {format_values(names[:100])}"
        )
    selected_indexes = [
        index for index, name in enumerate(names) if not args.column or name in args.column
    ]
    selected_indexes, omitted_indexes = (
        selected_indexes[:MAX_PRINTED_COLUMNS],
        selected_indexes[MAX_PRINTED_COLUMNS:],
    )
    forced_options = {"--decimal": args.decimal, "--dates": args.dates}
    options = [
        option
        for option in PARSERS
        if forced_options.get(option.split()[0]) in (None, option.split()[-1])
    ]
    columns = {
        index: Column(names[index], options, MAX_DISTINCT_VALUES // len(selected_indexes))
        for index in selected_indexes
    }
    row_count = 0
    rows = table.iterate_rows()
    for batch in iterate_batches(
        islice(rows, args.rows), lambda row: sum(map(len, row)) + 8 * len(row), BATCH_CHARS
    ):
        row_count += len(batch)
        for index, cells in enumerate(zip_longest(*batch, fillvalue="")):
            if index in columns:
                columns[index].add_values(cells)
    # A delimiter at the end of every line makes no column.
    printed_columns = [
        column for index, column in columns.items() if table.header[index] or column.present_count
    ]
    width = len(names) - len(columns) + len(printed_columns)
    separator = DELIMITERS.get(table.delimiter, repr(table.delimiter))
    yield f"{row_count:,} rows, {width:,} columns, {separator}-separated"
    if next(rows, None):
        yield "Note: the file has more rows; all figures are of these first ones only"
    file_options = infer_conventions(printed_columns, table.delimiter)
    for column in printed_columns:
        yield f"- {format_values([column.name])[1:-1]}: {column.format_summary(file_options)}"
    if omitted_indexes:
        omitted_names = format_values(
            names[index] for index in omitted_indexes[:MAX_PRINTED_COLUMNS]
        )
        omitted_count = len(omitted_indexes)
        yield f"Note: {omitted_count:,} more columns (see --column), starting with {omitted_names}"
    yield from (f"Note: {note}" for note in table.notes)
    for problem, (problem_count, line) in table.irregular_rows.items():
        yield f"Note: {problem_count:,} row(s) {problem} (first at line {line})"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument("file", help="a delimited text file, which may be gzipped (.gz)")
    add_argument(
        "--column", action="append", default=[], metavar="NAME", help="only this; repeatable"
    )
    add_argument("--rows", type=int, metavar="N", help="stop after this many rows")
    add_argument(
        "--delimiter", metavar="CHAR", help="default: comma, semicolon, tab or pipe, as found"
    )
    add_argument("--header-line", type=int, metavar="N", help="the line that names the columns")
    add_argument("--no-header", action="store_true", help="the first row is data")
    add_argument("--decimal", choices=["point", "comma"], help="how to read 1,234 and 1.234")
    add_argument("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2025")
    add_argument(
        "--encoding", default="utf-8-sig", metavar="NAME", help="such as cp1252; default: UTF-8"
    )
    args = parser.parse_args()
    args.delimiter = "\t" if args.delimiter in ("\\t", "tab") else args.delimiter
    if len(args.delimiter or ",") != 1 or args.delimiter in ('"', "\n", "\r"):
        parser.error("--delimiter takes one character, or `tab`")
    if any(number is not None and number < 1 for number in (args.header_line, args.rows)):
        parser.error("--header-line and --rows count from 1")
    return args


def main():
    args = parse_arguments()
    csv.field_size_limit(MAX_LINE_CHARS)
    sys.stdout.reconfigure(errors="backslashreplace")
    opener = gzip.open if args.file.lower().endswith(".gz") else open
    try:
        with opener(args.file, "rt", encoding=args.encoding) as file:
            return print("\n".join(profile_table(file, args)))
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        return None
    except UnicodeError:
        cause = (
            f"it is not {args.encoding.removesuffix('-sig')} text. For a file from Excel, pass "
            "--encoding cp1252 or --encoding utf-16; export a workbook as CSV first"
        )
    except csv.Error as error:
        cause = f"{error}. Look for a quote that is never closed"
    except (TableError, OSError, EOFError, LookupError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
    sys.exit(f"error: cannot profile {args.file}: {cause}")


if __name__ == "__main__":
    main()
