import gzip
import json
import random
from functools import partial

import pytest

from tests.skills.support import run_script_on_content

triage_log = partial(run_script_on_content, "triage-log")
LOG = """\
2025-03-14 09:00:00,120 INFO started, 0 errors
2025-03-14 09:00:01,003 WARNING disk 91% full
2025-03-14 09:00:02,511 ERROR order 17 failed for 'ana'
Traceback (most recent call last):
  File "app.py", line 9, in save
    raise error
OSError: no space left
2025-03-14 09:00:03,900 ERROR order 4180 failed for 'bo'
Traceback (most recent call last):
  File "app.py", line 9, in save
    raise error
OSError: no space left
"""
EXPECTED_SUMMARY = """\
4 entries, 2025-03-14 09:00:00 to 2025-03-14 09:00:03: 0 fatal, 2 error, 1 warning, 1 other

ERROR, in order of first appearance:
- 2x ERROR order 17 failed for 'ana'
  OSError: no space left
  line 3 (2025-03-14 09:00:02) to line 8 (2025-03-14 09:00:03)

WARNING, in order of first appearance:
- 1x WARNING disk 91% full
  line 2 (2025-03-14 09:00:01)
"""


@pytest.mark.parametrize(
    "content",
    [LOG, "\ufeff" + LOG.replace("\n", "\r\n"), LOG.replace("ERROR", "\x1b[31mERROR\x1b[0m")],
    ids=["clean", "windows", "colours"],
)
def test_repeated_errors_are_grouped_with_the_exception_from_their_stack_trace(content):
    assert triage_log(content) == EXPECTED_SUMMARY


def test_gzip_and_stray_bytes_are_read_and_utf16_names_its_option():
    assert triage_log(gzip.compress(LOG.encode()), name="a.log.gz") == EXPECTED_SUMMARY
    assert "1x ERROR caf\\xe9" in triage_log(b"ERROR caf\xe9\n")
    assert "--encoding utf-16" in triage_log(LOG.encode("utf-16"))
    assert triage_log(LOG.encode("utf-16"), "--encoding", "utf-16") == EXPECTED_SUMMARY


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ('{"ts": 1, "level": "error", "msg": "lost"}', "error"),
        ('{"level": 40, "msg": "slow"}', "warning"),
        ('{"level": "info", "msg": "no ERROR here"}', "other"),
        ('{"log": "FATAL out of disk\\n", "stream": "stderr"}', "fatal"),
        ("ts=2025-03-14T09:00:00Z level=warn msg=slow", "warning"),
        ("ts=2025-03-14T09:00:00Z msg=lost level=error", "error"),
        ('level=info msg="retried after ERROR"', "other"),
        ("2025/03/14 09:00:00 [crit] 7#7: open() failed", "fatal"),
        ("[Fri Mar 14 09:00:00 2025] [core:error] [pid 3] lost", "error"),
        ('::1 - - [14/Mar/2025:09:00:00 +0000] "GET /a HTTP/1.1" 502 0', "error"),
        ('::1 - - [14/Mar/2025:09:00:00 +0000] "GET /error HTTP/1.1" 200 0', "other"),
        ("E0314 09:00:00.000001 1 sync.go:7] lost", "error"),
        ("03-14 09:00:00.123  1702  2395 W Battery: low", "warning"),
        ("Mar 14 09:00:00 web kernel: Out of memory: Killed process 7", "error"),
        ("main.c:3:1: warning: unused variable", "warning"),
        ("error[E0308]: mismatched types", "error"),
        ("npm ERR! code 1", "error"),
        ("##[error]Process completed with exit code 1.", "error"),
        ("2025-03-14 09:00:00 - app - Warning - slow", "warning"),
        ('2025-03-14T09:00:00Z,"warn",slow', "warning"),
        ("2025-03-14T09:00:00Z, warn, slow", "warning"),
        ('{"level": "warn", "msg": "slow",}\n{"msg": "ok"}', "warning"),
        ("12 passed, 0 failed", "other"),
        ("Compiling src/error.rs", "other"),
    ],
)
def test_the_level_is_read_in_each_common_format(line, level):
    assert f" 1 {level}" in triage_log(line).splitlines()[0]


def test_a_java_trace_is_one_entry_with_its_deepest_cause():
    trace = "java.lang.RuntimeException: a\n\tat A.b(A.java:1)\nCaused by: java.io.IOException: b\n"
    output = triage_log(f"09:00:00 ERROR lost\n{trace}\t... 3 more\n")
    assert output.startswith("1 entries")
    assert "Caused by: java.io.IOException: b" in output


def test_traceback_after_an_info_line_is_an_error():
    output = triage_log(
        "09:00:00 INFO ok\nTraceback (most recent call last):\n  File x\nKeyError: 1\n"
    )
    assert "1 error, 0 warning, 1 other" in output
    assert "KeyError: 1\n  line 2" in output


def test_first_and_last_errors_are_printed_even_when_rare():
    frequent_errors = [f"ERROR {word} is down" for word in ("cart", "mail", "shop", "feed")] * 50
    output = triage_log(
        "\n".join(["ERROR key expired", *frequent_errors, "ERROR giving up"]), "--top", "3"
    )
    assert "1x ERROR key expired" in output
    assert "1x ERROR giving up" in output
    assert "and 150 more, of 3 kinds" in output


def test_weekday_does_not_split_a_group():
    log = "[Sun Dec 04 04:47:44 2005] [error] lost\n[Mon Dec 05 19:15:57 2005] [error] lost\n"
    assert "- 2x [error] lost" in triage_log(log)


def test_status_codes_split_groups():
    assert triage_log("ERROR got status 500\nERROR got status 403\n").count("1x") == 2


def test_line_and_match_options_select_entries():
    assert triage_log(LOG, "--line", "7", "--context", "1").startswith(
        "7> OSError: no space left\n8: "
    )
    assert "it has no line 99" in triage_log(LOG, "--line", "99")
    assert "1x INFO started" in triage_log(LOG, "--match", "STARTED")


@pytest.mark.parametrize("args", [[], ["--line", "1"]])
def test_credentials_are_masked(args):
    line = 'ERROR db://ana:hunter2@db password=hunter2 "api_key": "hunter2" Bearer hunter2hunter2'
    output = triage_log(line, *args)
    assert "hunter2" not in output
    assert "db://ana:***@db" in output


def test_any_text_gives_a_short_summary():
    rng = random.Random(2)
    pieces = [*LOG.split(" "), "{", '{"level": [1]}', '{"err": {}}', "\n", "\x1b[", "'", "é" * 500]
    output = triage_log(" ".join(rng.choices(pieces, k=20_000)))
    assert "entries" in output
    assert len(output) < 8_000
    assert "\x1b" not in output


RECORDS = [
    {"time": "2025-03-14T10:00:01Z", "level": "info", "message": 'started {"a": [1'},
    {"time": "2025-03-14T10:01:07Z", "level": "error", "message": "lost", "tags": ["a b"]},
    {"time": "2025-03-14T10:01:09Z", "level": "error", "message": "lost"},
    {"time": "2025-03-14T10:02:09Z", "level": "warn", "message": "slow"},
]
TEXT_LINES = [f"{record['time']} {record['level'].upper()} message" for record in RECORDS]
JSON_LAYOUTS = {
    "indented array": json.dumps(RECORDS, indent=2),
    "one line": json.dumps(RECORDS),
    "record a line": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
    "concatenated": "\n".join(json.dumps(record, indent="\t") for record in RECORDS),
    "fenced": f"```json\n{json.dumps(RECORDS, indent=2)}\n```\n",
    "commented": f"// exported 2025-03-14\n{json.dumps(RECORDS, indent=2)}",
    "padded levels": json.dumps([item | {"level": f"{item['level']:6}"} for item in RECORDS]),
    "fenced lines": "\n".join(["```", *map(json.dumps, RECORDS), "```"]),
    "response": json.dumps({"message": "ok", "data": {"logs": RECORDS}}, indent=2),
    "search hits": json.dumps({"hits": {"hits": [{"_source": record} for record in RECORDS]}}),
    "wrapped lines": json.dumps({"events": [{"message": json.dumps(item)} for item in RECORDS]}),
    "strings": json.dumps(TEXT_LINES, indent=2),
    "pairs": json.dumps({"values": [["1741946401", line] for line in TEXT_LINES]}),
}


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_every_json_layout_gives_the_same_counts(layout):
    output = triage_log(JSON_LAYOUTS[layout])
    assert output.splitlines()[0].endswith("0 fatal, 2 error, 1 warning, 1 other")
    assert "malformed" not in output


def test_json_entries_have_the_line_number_of_their_object():
    output = triage_log(JSON_LAYOUTS["indented array"])
    assert "line 7 (2025-03-14T10:01:07Z) to line 15 " in output


def test_json_larger_than_the_buffer_is_read_completely():
    records = [record | {"padding": "x" * 1_000} for record in RECORDS] * 800
    output = triage_log(json.dumps({"logs": records}))
    assert "1,600 error, 800 warning, 800 other" in output
    assert "malformed" not in output


def test_truncated_json_is_counted_with_a_warning():
    output = triage_log(JSON_LAYOUTS["indented array"][:-20])
    assert "2 error, 0 warning" in output
    assert "the JSON object at line 20 is malformed or cut off" in output


def test_deeply_nested_json_is_rejected():
    assert "nested too deeply" in triage_log("[\n" + '{"a":' * 200_000)
