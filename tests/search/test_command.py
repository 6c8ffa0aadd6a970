import json

import pytest

from tests.search.support import OFFICE_DESCRIPTIONS, write_office_skills
from tests.support import run_cli, write_skill


@pytest.fixture(autouse=True)
def write_library(project):
    write_office_skills(project / "skills")


def test_search_prints_names_and_descriptions_but_no_body():
    result = run_cli("search", "split", "two", "PDFs")
    assert (result.exit_code, result.stdout) == (
        0,
        f"pdf-tools  {OFFICE_DESCRIPTIONS['pdf-tools']}\n",
    )


def test_json_lists_the_best_matches_up_to_the_limit(project):
    result = run_cli("search", "helm kubernetes excel pdf", "--limit", 2, "--json")
    first, second = json.loads(result.stdout)["matches"]
    assert first.pop("score") > second["score"] > 0
    assert first == {
        "id": "cluster-deploy",
        "name": "cluster-deploy",
        "description": OFFICE_DESCRIPTIONS["cluster-deploy"],
        "path": str(project / "skills" / "cluster-deploy" / "SKILL.md"),
    }


@pytest.mark.parametrize("options", [[], ["--load"]])
def test_no_match_is_reported_on_stderr_with_status_0(options):
    result = run_cli("search", "weather in Paris", *options)
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.startswith("No ")


def test_load_prints_the_instructions_of_the_skill_that_fits():
    text = run_cli("search", "merge two PDFs", "--load").stdout
    assert text.count("<skill_content") == 1
    assert '<skill_content name="pdf-tools">' in text
    assert "Do the work." in text
    assert json.loads(run_cli("search", "merge two PDFs", "--load", "--json").stdout) == {
        "text": text.removesuffix("\n")
    }


def test_insufficient_budget_reports_closest_skill():
    result = run_cli("search", "merge two PDFs", "--budget", 5)
    assert result.stdout == ""
    assert "5 tokens" in result.stderr
    assert "pdf-tools" in result.stderr


def test_manual_only_skill_is_not_found(project):
    write_skill(project / "skills" / "walrus", extra="disable-model-invocation: true")
    assert json.loads(run_cli("search", "walrus", "--json").stdout) == {"matches": []}


def test_control_characters_in_description_are_escaped(project):
    write_skill(project / "skills" / "walrus", "Feeds \x1b[2J a walrus.")
    output = run_cli("search", "walrus").stdout
    assert output.startswith("walrus")
    assert "\x1b" not in output
