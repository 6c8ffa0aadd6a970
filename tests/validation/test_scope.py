import shutil
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from skillkit import Library
from skillkit.cli import main
from skillkit.validation.scope import match_skill_records, resolve_scope
from tests.support import run_cli
from tests.validation.support import (
    DESCRIPTION,
    get_codes,
    get_command_findings,
    write_pdf_skill,
    write_skill_file,
)

OVERLAP = [("description-overlap", "pdf")]


def load_selection(path):
    """The library that a path competes in, and the records of what it selects."""
    scope = resolve_scope([Path(path)], [])
    library = Library(scope.roots)
    return library, list(match_skill_records(scope.files, library.all_skills).values())


@pytest.mark.parametrize(
    "path", ["work/pdf", "work/pdf/", "work/pdf/SKILL.md", "work/pdf/README.md"]
)
def test_path_selects_its_skill_and_siblings_compete(path):
    write_pdf_skill("work/pdf", files={"README.md": ""})
    write_pdf_skill("work/twin")
    assert get_command_findings(path) == OVERLAP


@pytest.mark.parametrize("args", [[], ["."], ["SKILL.md"]])
def test_working_directory_may_be_the_skill(args, monkeypatch):
    write_pdf_skill("work/twin")
    monkeypatch.chdir(write_pdf_skill("work/pdf"))
    assert get_command_findings(*args) == OVERLAP


def test_default_roots_compete_unless_replaced():
    write_pdf_skill("work/pdf")
    write_pdf_skill(Path.home() / ".claude/skills/twin")
    Path("empty").mkdir()
    assert get_command_findings("work/pdf") == OVERLAP
    assert get_command_findings("work/pdf", "--root", "empty") == []


def test_skill_in_home_directory_has_no_siblings():
    write_pdf_skill(Path.home() / "twin")
    assert get_command_findings(write_pdf_skill(Path.home() / "pdf")) == []


def test_sibling_projects_are_not_searched():
    write_pdf_skill("code/app/deep/twin")
    write_pdf_skill("code/site/deep/triplet")
    sibling = write_pdf_skill("code/bread", "Bakes bread. Use when the dough has risen.")
    library, (pdf,) = load_selection(write_pdf_skill("code/pdf"))
    assert [s.folder for s in library.skills] == [sibling, pdf.folder]


def test_bundled_skills_do_not_compete():
    assert [s.id for s in load_selection(write_pdf_skill("work/pdf"))[0].skills] == ["pdf"]
    shutil.rmtree("work")
    result = run_cli("validate")
    assert result.exit_code == 2
    assert "no skills in the default directories" in result.stderr


def test_draft_shadows_installed_version():
    write_pdf_skill("skills/pdf", body="Old.")
    library, selected = load_selection(write_pdf_skill("work/pdf"))
    assert selected == list(library.discoverable_skills)
    assert get_command_findings("work/pdf") == [("name-duplicate", "pdf")]


def test_deduplicated_copy_is_checked():
    shutil.copytree(write_pdf_skill(), "skills/pdf2")
    assert (
        get_command_findings() == get_command_findings("skills/pdf2") == [("name-mismatch", "pdf2")]
    )
    assert [s.description for s in load_selection("skills/pdf2")[1]] == [DESCRIPTION]


def test_invalid_skill_is_selected_and_reported():
    write_pdf_skill()
    write_skill_file("No frontmatter.", "skills/broken")
    assert get_command_findings("skills/broken") == [("frontmatter-missing", "broken")]
    assert get_command_findings("skills/pdf") == []


def test_name_selects_valid_or_invalid_skill():
    write_pdf_skill()
    write_pdf_skill("skills/twin")
    write_skill_file("No frontmatter.", "skills/broken")
    assert get_command_findings("pdf") == OVERLAP
    assert get_command_findings("broken") == [("frontmatter-missing", "broken")]


@pytest.mark.parametrize("command", ["validate", "eval"])
@pytest.mark.parametrize(("typed", "expected"), [("p", ("pdf", "plain")), ("sk", ("sk", "file"))])
def test_shell_completes_paths_and_skill_names(command, typed, expected):
    write_pdf_skill()
    items = ShellComplete(main, {}, "skillkit", "").get_completions([command], typed)
    assert [(item.value, item.type) for item in items] == [expected]


def test_dangling_link_is_reported_with_target():
    Path("skills/pdf").mkdir(parents=True)
    Path("skills/pdf/SKILL.md").symlink_to("../moved.md")
    assert "a link to `../moved.md`" in run_cli("validate").stdout


def test_directory_selects_nested_skills_but_file_does_not():
    write_pdf_skill()
    write_skill_file("", "skills/pdf/inner")
    assert get_command_findings("skills/pdf/SKILL.md") == []
    assert get_command_findings("skills/pdf", "skills/pdf/SKILL.md") == [
        ("frontmatter-missing", "inner")
    ]


def test_sample_inside_skill_can_be_selected():
    write_pdf_skill("skills/twin")
    assert get_command_findings(write_pdf_skill("skills/twin/examples/pdf")) == OVERLAP


def test_library_accepts_paths_outside_roots():
    write_pdf_skill("skills/twin")
    assert get_codes(write_pdf_skill("work/pdf")) == ["description-overlap"]
    assert get_codes([]) == []


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["missing"], "no file, directory or skill missing"),
        (["--root", "work", "pdff"], "Did you mean: pdf?"),
        (["--root", "missing"], "no directory"),
        (["notes.md"], "not part of a skill"),
        (["empty"], "no skills in empty"),
        (["work", "empty"], "no skills in empty"),
    ],
)
def test_empty_selection_exits_with_error(args, cause):
    Path("notes.md").touch()
    Path("empty").mkdir()
    write_pdf_skill("work/pdf")
    result = run_cli("validate", *args)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_no_path_selects_skills_anywhere_in_project():
    write_pdf_skill(".claude/skills/pdf")
    write_pdf_skill("plugins/data/skills/twin")
    write_skill_file("Invalid.", "tests/fixtures/invalid")
    assert get_command_findings() == [*OVERLAP, ("description-overlap", "twin")]
    assert "Skipped 1 skill in test or example directories" in run_cli("validate").stderr
    assert get_command_findings("--root", ".claude/skills") == []


def test_home_directory_is_not_searched_as_a_project(monkeypatch):
    write_pdf_skill(Path.home() / ".claude/skills/pdf")
    write_skill_file("Invalid.", Path.home() / "code/other/invalid")
    monkeypatch.chdir(Path.home())
    assert get_command_findings() == []
