import json

import pytest

from tests.evals.support import PDF, PHOTO, get_report
from tests.support import write_files, write_skill

SKILL_PATTERN = r'"skill"\s*:\s*"(?:[\w-]+:)?%s"'


@pytest.fixture(autouse=True)
def plugin():
    write_files("office", {".claude-plugin/plugin.json": '{"name": "office"}'})
    write_skill("office/skills/pdf", PDF)
    write_skill("office/skills/pdf-photo", PHOTO)


def write_case(name, query, grader="type: llm", directory="office"):
    files = {
        "prompt.md": f"---\nruns: 1\n---\n\n{query}\n",
        "graders/a.md": f"---\n{grader}\n---\n",
    }
    write_files(f"{directory}/evals/{name}", files)


def format_grader(pattern, extra=""):
    return f"type: tool_used\ntool: Skill\ninput_match: '{pattern}'\n{extra}"


def list_cases(path="office", *arguments, exit_code=0):
    report = get_report(path, *arguments, exit_code=exit_code)
    cases = {
        (result["id"], query["query"], query["should_trigger"], query["kind"])
        for result in report["skills"]
        for query in result["queries"]
    }
    return cases, [problem["code"] for problem in report["problems"]]


@pytest.mark.parametrize(
    "pattern", [SKILL_PATTERN % "pdf", "pdf", 'office:pdf"', r"pdf(?![\w-])", r"\"pdf\""]
)
def test_skill_grader_selects_the_skill(pattern):
    write_case("group/merge", "merge these", format_grader(pattern))
    assert list_cases() == ({("pdf", "merge these", True, "trigger")}, [])
    assert list_cases("office/skills/pdf") == list_cases()


@pytest.mark.parametrize(
    ("pattern", "expected_ids"),
    [
        (SKILL_PATTERN % "pdf", ["pdf"]),
        ("", ["pdf", "pdf-photo"]),
        ("office:", ["pdf", "pdf-photo"]),
    ],
)
def test_grader_with_max_zero_is_a_near_miss(pattern, expected_ids):
    write_case("quiet", "hello", format_grader(pattern, "min: 0\nmax: 0"))
    assert list_cases() == ({(id, "hello", False, "trigger") for id in expected_ids}, [])


def test_case_yaml_has_prompt_and_graders():
    grader = "{type: tool_used, tool: Skill, input_match: photo}"
    text = f"execution:\n  prompt: |\n    crop it\ngraders:\n  - {grader}\n"
    write_files("office/evals/crop", {"case.yaml": text})
    assert list_cases() == ({("pdf-photo", "crop it", True, "trigger")}, [])


def test_case_without_skill_grader_is_an_output_test_if_it_has_an_owner():
    write_case("pdf/merge", "merge these")
    write_case("crop", "crop it", directory="office/skills/pdf-photo")
    write_case("unknown", "do something")
    write_case("command", "/office:pdf a.pdf")
    expected = {("pdf", "merge these", True, "output"), ("pdf-photo", "crop it", True, "output")}
    assert list_cases() == (expected, ["tests-unassigned"])


@pytest.mark.parametrize(
    "grader",
    [
        "type: [",
        "type: tool-used\ntool: Skill",
        format_grader("(?<!x)pdf"),
        format_grader("a" * 1_001),
    ],
)
def test_invalid_case_does_not_stop_the_others(grader):
    write_case("a", "first", grader)
    write_case("b", "merge these", format_grader("pdf"))
    expected = {("pdf", "merge these", True, "trigger")}
    assert list_cases(exit_code=2) == (expected, ["tests-invalid"])


def test_pattern_with_exponential_backtracking_terminates():
    write_skill(f"office/skills/{'a' * 60}")
    write_case("a", "first", format_grader("(a+)+b"))
    assert list_cases(exit_code=2) == (set(), ["tests-unassigned"])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("evals.json", {"skill_name": "pdf", "evals": [{"prompt": "merge these"}]}),
        (
            "evals.json",
            {"skill_name": "office", "evals": [{"prompt": "merge these", "skill": "pdf"}]},
        ),
        (
            "evals.json",
            [{"skills": ["office:pdf"], "query": "merge these", "expected_behavior": []}],
        ),
        ("evals.json", {"skills": [{"skill_name": "pdf", "evals": [{"prompt": "merge these"}]}]}),
        ("evals.json", {"skills": {"pdf": [{"prompt": "merge these"}]}}),
        ("pdf/evals.json", [{"prompt": "merge these"}]),
        ("pdf.json", [{"prompt": "merge these"}]),
    ],
)
def test_plugin_level_file_is_assigned_by_skill_name(name, data):
    write_files("office/evals", {name: json.dumps(data)})
    assert list_cases() == ({("pdf", "merge these", True, "output")}, [])


@pytest.mark.parametrize("files", [{}, {".claude-plugin/plugin.json": "{}"}])
def test_plugin_with_one_skill_needs_no_names(files):
    write_skill("solo/skills/pdf", PDF)
    write_files("solo", {"evals/evals.json": '{"evals": [{"prompt": "merge these"}]}', **files})
    assert list_cases("solo") == ({("pdf", "merge these", True, "output")}, [])


def test_queries_file_can_cover_several_skills():
    write_files(".", {"all.csv": "query,expected_skill\nmerge these,pdf\nhello,\n"})
    expected = {(id, "hello", False, "trigger") for id in ("pdf", "pdf-photo")}
    expected.add(("pdf", "merge these", True, "trigger"))
    assert list_cases("office", "--queries", "all.csv") == (expected, [])
