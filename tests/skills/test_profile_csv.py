import csv
import gzip
import io
import random
import re
from functools import partial
from statistics import median

import pytest

from tests.skills.support import run_script_on_content

profile_csv = partial(run_script_on_content, "profile-csv")
CLEAN_CSV = "day,city,amount\n2025-03-14,Köln,1200.5\n2025-01-02,Köln,-3\n2025-02-01,,40\n"
EXPECTED_COLUMNS = """\
- day: date, 2025-01-02 to 2025-03-14; all distinct
- city: text; 1 missing; 1 distinct; 'Köln' 2
- amount: number, -3 to 1200.5, mean 412.5, sum 1237.5, median 40; all distinct
"""
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN_CSV.replace("\n", "\r").rstrip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "blank rows": CLEAN_CSV.replace("\n", "\n\n,,\n"),
    "trailing commas": CLEAN_CSV.replace("\n", ",\n"),
    "title": f"Sales,,\n,,\n{CLEAN_CSV}",
    "comment": f"# exported by Ana, 2025\n{CLEAN_CSV}",
    "metadata": f"Account,12345\nPeriod,Q1\n\n{CLEAN_CSV}",
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "total": f"{CLEAN_CSV}Total,,1237.5\n",
    "header again": f"{CLEAN_CSV}day,city,amount\n",
    "fenced": f"```csv\n{CLEAN_CSV}```\n",
    "split accent": CLEAN_CSV.replace("ö", "o\u0308", 1),
    "german": "day;city;amount\n14.03.2025;Köln;1.200,50 €\n2.1.25;Köln;-3\n01.02.2025;-;40\n",
    "american": 'day,city,amount\n3/14/2025,Köln,"$1,200.50"\n1/2/25,Köln,(3)\n1 Feb 2025,N/A,40',
}


@pytest.mark.parametrize("form", CSV_VARIANTS)
def test_every_variant_gives_the_same_statistics(form):
    output = profile_csv(CSV_VARIANTS[form])
    assert output.startswith("3 rows, 3 columns")
    assert EXPECTED_COLUMNS in output


def test_a_gzipped_file_is_read():
    assert EXPECTED_COLUMNS in profile_csv(gzip.compress(CLEAN_CSV.encode()), name="a.csv.gz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_the_option_that_reads_it(encoding):
    assert f"--encoding {encoding}" in profile_csv(CLEAN_CSV.encode(encoding))
    assert EXPECTED_COLUMNS in profile_csv(CLEAN_CSV.encode(encoding), "--encoding", encoding)


@pytest.mark.parametrize(
    ("cells", "option", "expected"),
    [
        (["01/02/2025", "03/04/2025"], "--dates day-first", "date, 2025-02-01 to 2025-04-03"),
        (["1.234", "2.500"], "--decimal comma", "number, 1234 to 2500"),
    ],
)
def test_ambiguous_values_are_reported_with_the_option_that_resolves_them(cells, option, expected):
    content = "id;x\n" + "".join(f"a;{cell}\n" for cell in cells)
    assert re.search(f"x: AMBIGUOUS.*{option}", profile_csv(content))
    assert f"x: {expected}" in profile_csv(content, *option.split())


def test_decimal_format_of_one_column_resolves_another():
    assert "b: number, 1234 to 1234" in profile_csv("a;b\n0,5;1.234\n")


def test_invalid_values_and_irregular_rows_are_reported():
    output = profile_csv("n,zip,state\n1,02134,paid\n2,90210,Paid\nx,10001,paid\n4,1,a,b\n5\n")
    assert "n: number, 1 to 5, mean 2.667, sum 8, median 2; 1 do not fit: 'x'" in output
    assert "zip: digits (a code)" in output
    assert "spelt in two ways: 'paid', 'Paid'" in output
    assert "too many cells and were left out (first at line 5)" in output
    assert "too few cells; the rest count as missing (first at line 6)" in output


def test_a_header_with_blank_names_is_not_taken_for_a_title():
    assert profile_csv(",amount\n0,5\n1,7\n").startswith("2 rows, 2 columns")


def test_missing_header_is_reported():
    assert "pass --no-header" in profile_csv("1,2\n3,4\n")
    assert "column 1: number, 1 to 3" in profile_csv("1,2\n3,4\n", "--no-header")


def test_row_limit_is_reported_when_rows_remain():
    assert profile_csv(CLEAN_CSV, "--rows", "2").startswith(
        "2 rows, 3 columns, comma-separated\nNote: "
    )
    assert "Note" not in profile_csv(CLEAN_CSV, "--rows", "3")


def test_a_wide_table_is_shown_in_part():
    content = ",".join(f"c{n}" for n in range(100)) + "\n" + ",".join(map(str, range(100)))
    assert "60 more columns" in profile_csv(content)
    assert "c99: number, 99 to 99" in profile_csv(content, "--column", "c99")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it has no rows"),
        ('a,b\n1,2\n3,"open\n5,6\n', "the quote opened in the row at line 3 is never closed"),
        (b"PK\x03\x04\0\0", "export it as CSV"),
        ("x" * (1 << 20), "a line has over 1,048,576 characters"),
    ],
    ids=["empty", "quote", "workbook", "line"],
)
def test_unreadable_input_is_rejected_with_its_cause(content, cause):
    assert cause in profile_csv(content)


@pytest.mark.parametrize("seed", range(20))
def test_random_table_has_correct_count_sum_and_median(seed):
    rng = random.Random(seed)
    numbers = [rng.randrange(-500, 500) for _ in range(rng.randrange(1, 40))]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=rng.choice(",;\t|"))
    writer.writerow(["text", "n"])
    writer.writerows(["".join(rng.choices('ab ,;|"\né', k=6)), n] for n in numbers)
    output = profile_csv(file.getvalue())
    assert output.startswith(f"{len(numbers)} rows, 2 columns")
    assert f"sum {sum(numbers)}, median {median(numbers):g};" in output
