from pathlib import Path

import pytest

from skillkit import Library
from tests.evals.support import get_report
from tests.support import run_cli, write_skill


def test_new_skill_loads_but_fails_checks_until_edited():
    result = run_cli("new", "release-notes")
    assert result.stdout.split() == [
        "skills/release-notes/SKILL.md",
        "skills/release-notes/evals/triggers.json",
    ]
    assert [skill.id for skill in Library().skills] == ["release-notes"]
    assert run_cli("validate", "skills/release-notes").exit_code == 0
    strict_result = run_cli("validate", "skills/release-notes", "--strict")
    assert (strict_result.exit_code, "template-unedited" in strict_result.stdout) == (1, True)
    [problem] = get_report("skills/release-notes", exit_code=2)["problems"]
    assert problem["code"] == "template-unedited"


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("no", 'Use when: it says "stop" # now'),
        ("2024", "- 合并文档 🙂"),
        ("null", "a " * 400 + "b"),
    ],
    ids=["syntax", "unicode", "long"],
)
def test_name_and_description_round_trip(name, description):
    run_cli("new", name, "--description", description)
    library = Library()
    assert (library.get(name).description, library.problems) == (description, ())


def test_default_parent_is_the_projects_skill_directory():
    write_skill(".claude/skills/old")
    run_cli("new", "one")
    run_cli("new", "two", "--root", "team")
    run_cli("new", "drafts/three/")
    for directory in (".claude/skills/one", "team/two", "drafts/three"):
        assert Path(directory, "SKILL.md").is_file()


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [("Café Menu", "cafe-menu"), ("a--b", "a-b"), ("x" * 65, "x" * 64), ("..", "release-notes")],
)
def test_invalid_name_is_refused_with_suggestion(project, name, expected_name):
    result = run_cli("new", name)
    assert result.exit_code == 2
    assert f"such as {expected_name}." in result.stderr
    assert not any(project.iterdir())


def test_existing_skill_is_not_overwritten():
    file = write_skill("skills/pdf") / "SKILL.md"
    original_content = file.read_bytes()
    result = run_cli("new", "pdf")
    assert (result.exit_code, file.read_bytes()) == (2, original_content)
    assert "already exists" in result.stderr
