import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit import Library
from skillkit.errors import InputError
from skillkit.evals.cases import MAX_QUERY_LENGTH, append_trigger_queries, read_entries
from tests.evals.support import (
    PDF,
    PHOTO,
    format_triggers,
    get_only_result,
    get_report,
    list_values,
)
from tests.support import write_files, write_skill

EXPECTED_CASES = [("yes", True), ("no", False)]


@pytest.fixture
def directory():
    return write_skill("skills/pdf", PDF)


def list_cases(*arguments, exit_code=0):
    result = get_only_result(*arguments, exit_code=exit_code)
    return [(query["query"], query["should_trigger"]) for query in result["queries"]]


@pytest.mark.parametrize(
    "data",
    [
        [{"query": "yes", "should_trigger": True}, {"query": "no", "should_trigger": False}],
        [{"Query": "yes ", "shouldTrigger": "TRUE"}, {"query": "no", "should-trigger": "false"}],
        [{"query": "yes", "should_trigger": 1}, {"query": "no", "should_trigger": 0}],
        {"evals": [{"id": 1, "prompt": "yes"}, {"prompt": "no", "should_trigger": False}]},
        [{"question": "yes", "expected_skill": "pdf"}, {"question": "no", "expected_skill": None}],
        [{"prompt": "yes", "expected_skill": "pdf"}, {"prompt": "no", "expected_skill": "photo"}],
        [{"input": "yes", "expected_skills": ["x:pdf"]}, {"input": "no", "expected_skills": []}],
        {"queries": [{"q": "yes", "expect": "trigger"}, {"q": "no", "expect": "no-trigger"}]},
        {"should_trigger": ["yes"], "should_not_trigger": ["no"]},
        {"task": "A title", "triggers": {"positive": ["yes"], "negative": [{"prompt": "no"}]}},
        {"test_cases": [{"text": "yes", "expected": True}, {"text": "no", "type": "near-miss"}]},
        [{"user_prompt": "yes", "should_fire": "y"}, {"task": "no", "should_not_trigger": True}],
        [{"query": "yes", "expected_behavior": ["Merges"]}, {"query": "no", "trigger": False}],
        {"skill_name": "former-name", "evals": json.loads(format_triggers(["yes"], ["no"]))},
        [{"q": "yes", "should_use_skill": True}, {"q": "no", "should_not_activate": True}],
        [{"q": "yes", "skillShouldLoad": True}, {"q": "no", "expected_activation": False}],
        [{"q": "yes", "should_not_invoke_skill": False}, {"q": "no", "expects_skill_match": "no"}],
        [{"q": "yes", "triggered": True}, {"q": "no", "triggers": False}],
        [
            {"q": "yes", "should_not_trigger": ["photo"], "should_trigger": True},
            {"q": "no", "should_use": True, "should_trigger": False},
        ],
    ],
)
def test_json_layouts_give_the_same_cases(directory, data):
    text = "\ufeff" + json.dumps(data, indent=1).replace("\n", "\r\n")
    write_files(directory, {"evals/evals.json": text})
    assert list_cases() == EXPECTED_CASES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "query,should_trigger\nyes,true\nno,false\n"),
        ("a.CSV", '\ufeff"Should trigger?";"Prompt";;\r\nTRUE;yes;;\r\n;;;\r\nFALSE;"no";;\r\n'),
        ("a.csv", "Tests for pdf\n\nsep=,\nid, query, expected\n1, yes, 1\n2, no, 0"),
        ("a.csv", "query,expected_skill\nyes,pdf\nquery,expected_skill\nno\n"),
        ("a.csv", "skill,query,label\npdf,yes,positive\nphoto,x,positive\npdf,no,negative\n"),
        ("a.csv", "query,should_trigger\nyes,1.0\nno,0.0\n"),
        ("a.csv", "```csv\nquery,expected_skill\nyes,pdf\nno,\n```\n"),
        ("a.jsonl", '{"skill":"pdf","positive":["yes"]}\n[{"q":"no","trigger":false}]'),
        ("a.tsv", "query\tshould_trigger\nyes\tyes\nno\tno\n"),
        ("a.jsonl", '{"query":"yes","should_trigger":true}\r\n\r\n{"q":"no","trigger":false}'),
    ],
)
def test_csv_and_json_lines_give_the_same_cases(directory, name, text):
    write_files(".", {name: text})
    assert list_cases(directory, "--queries", name) == list_cases(directory, name) == EXPECTED_CASES


@pytest.mark.parametrize("key", ["messages", "input"])
@pytest.mark.parametrize(
    "content",
    ["a\nb", [{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}]],
)
def test_last_user_message_is_the_query(key, content):
    turns = [("system", "x"), ("user", "y"), ("assistant", "z"), ("user", content), ("tool", "w")]
    messages = [{"role": role, "content": content} for role, content in turns]
    write_files(".", {"a.jsonl": json.dumps({key: messages, "should_trigger": False})})
    [entry] = read_entries(Path("a.jsonl"))
    assert (entry.case.query, entry.case.should_trigger) == ("a\nb", False)


def test_output_test_may_list_tools_under_a_label_key():
    write_files(".", {"a.json": '[{"prompt": "a", "should_use": ["Bash"], "assertions": []}]'})
    assert [entry.case.kind for entry in read_entries(Path("a.json"))] == ["output"]


def test_file_outside_any_skill_runs_against_every_skill(directory):
    write_skill("skills/photo", PHOTO)
    write_files(".", {"a.csv": "query,expected_skill\nmerge pages,pdf\ncrop it,photo\n"})
    results = get_report("a.csv")["skills"]
    assert [(r["id"], list_values(r, "query")) for r in results] == [
        ("pdf", ["merge pages"]),
        ("photo", ["crop it"]),
    ]


def test_csv_query_may_contain_delimiters_and_line_breaks():
    write_files(".", {"a.csv": 'query,should_trigger\n"a, ""b""\nc",true\nd,false\n'})
    cases = [entry.case for entry in read_entries(Path("a.csv"))]
    assert [(case.query, case.line) for case in cases] == [('a, "b"\nc', 2), ("d", 4)]


@pytest.mark.parametrize(
    "name",
    ["eval_queries.json", "trigger-eval.json", "evals/train_queries.json", "eval/Triggers.JSON"],
)
def test_conventional_file_names_are_found(directory, name):
    write_files(directory, {name: format_triggers(["yes"], ["no"])})
    assert list_cases() == EXPECTED_CASES


def test_other_files_are_not_read(directory):
    names = ["queries.json", "evals/trigger-results.json", "evals/._triggers.json", "evals/a.json"]
    files = {"evals/triggers.json": format_triggers(["yes"], ["no"])}
    write_files(directory, dict.fromkeys([*names, "evals/files/queries.csv"], "not tests") | files)
    assert list_cases() == EXPECTED_CASES


def test_duplicate_query_counts_once_with_its_explicit_label(directory):
    files = {
        "evals/evals.json": '{"prompt": "no"}',
        "evals/triggers.json": format_triggers(["cafe\u0301", "café"], ["no"]),
    }
    write_files(directory, files)
    assert list_cases() == [("no", False), ("café", True)]


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("json", '[{"query": "a", "should_trigger": true},]', "not valid JSON"),
        ("json", format_triggers(["a"]).encode("utf-16"), "not UTF-8"),
        ("json", "[" * 100_000, "nested too deeply"),
        ("json", '{"name": "pdf"}', "holds no list of requests"),
        ("json", format_triggers(["a", " "]), "entry 2: `query` is missing, empty"),
        ("json", '[{"query": "a"}]', "`should_trigger` must be true or false"),
        ("json", '[{"query": "a", "should_trigger": "maybe"}]', "must be true or false"),
        ("json", '[{"prompt": "a", "should_triger": false}]', "must be true or false"),
        ("json", '[{"prompt": "a", "should_activate": "maybe"}]', "must be true or false"),
        ("json", '[{"messages": [{"role": "system", "content": "a"}]}]', "`query` is missing"),
        ("json", format_triggers(["a"], ["a"]), "opposite label"),
        ("json", '[{"prompt": "a", "expected_skill": "old"}]', "but the skill is called 'pdf'"),
        ("json", format_triggers(["a" * (MAX_QUERY_LENGTH + 1)]), "the limit is 100,000"),
        ("jsonl", '{"q":"a"}\n' * 50_001, "more than 50,000 entries"),
        ("jsonl", '{"prompt": "a"}\n{"prompt"', "line 2 is not valid JSON"),
        ("csv", "a,true\nb,false\n", "no header row"),
        ("csv", "query,should_trigger\na, b,true\n", "line 2 has more cells"),
        ("csv", 'query,should_trigger\n"a,true\nb,false\n', "line 2 is not valid CSV"),
        ("csv", "query,should_trigger\na,true\nb\n", "line 3: `should_trigger` must be"),
        ("csv", "prompt,verdict\na,true\nb,false\n", "line 2: `should_trigger` must be"),
        ("csv", "prompt,expected\na,true\nb,flase\n", "line 3: `should_trigger` must be"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_is_reported_and_the_others_run(directory, suffix, content, cause):
    files = {f"evals/queries.{suffix}": content, "evals/triggers.json": format_triggers(["yes"])}
    write_files(directory, files)
    report = get_report(exit_code=2)
    [problem] = report["problems"]
    assert cause in problem["message"]
    assert f"queries.{suffix}" in problem["message"]
    assert list_values(report["skills"][0], "query") == ["yes"]


def test_link_to_credentials_file_is_not_read(directory):
    write_files(".", {".env": '{"prompt": "MARKER_SECRET"}'})
    (directory / "evals.json").symlink_to(Path(".env").absolute())
    report = get_report(exit_code=2)
    assert "credentials file" in report["problems"][0]["message"]
    assert "MARKER_SECRET" not in json.dumps(report)


KEYS = st.sampled_from(
    ["query", "prompt", "should_trigger", "expected_skill", "expect", "evals", "skills", "negative"]
)
SCALARS = st.sampled_from([None, True, False, 1.5, "", "pdf", "trigger", "\ud800"])
JSON_TEXTS = st.recursive(
    SCALARS, lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=3)
).map(json.dumps)
CSV_TEXTS = st.lists(KEYS | st.sampled_from([*',;"\n\r\0 a', "true"]), max_size=20).map("".join)


@settings(max_examples=150)
@given(st.sampled_from(["a.json", "a.jsonl", "a.csv"]), JSON_TEXTS | CSV_TEXTS)
def test_any_content_gives_cases_or_an_input_error(name, text):
    write_files(".", {name: text})
    try:
        cases = [entry.case for entry in read_entries(Path(name))]
    except InputError as error:
        assert error.hint
    else:
        assert all(case.query.encode() and type(case.should_trigger) is bool for case in cases)


@pytest.mark.parametrize(
    "content",
    [
        *(None, "[]", "[[]]", format_triggers([], ["no"]), '{"query": "no", "trigger": false}'),
        '{"queries": [{"query": "no", "trigger": false}]}',
        '{"queries": {"negative": ["no"]}}',
        '{"should_not_trigger": ["no"], "should_trigger": []}',
    ],
)
def test_append_keeps_existing_entries_and_skips_duplicates(directory, content):
    if content:
        write_files(directory, {"evals/triggers.json": content})
    skill = Library("skills").get("pdf")
    assert append_trigger_queries(skill, ["yes", " yes"]) == ["yes"]
    assert append_trigger_queries(skill, ["yes"]) == []
    assert list_cases() == [("no", False)] * ("no" in str(content)) + [("yes", True)]


def test_append_masks_keys(directory):
    key = "ghp_" + "Zk3Qw9Lm2Xv7Bn4Rt8Yp1Hd6Gs5Jc0Fa9Ue3"
    append_trigger_queries(Library("skills").get("pdf"), [f"use {key}"])
    assert list_cases() == [(f"use ghp_{'x' * 36}", True)]
