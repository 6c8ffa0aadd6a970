import fnmatch
import random
from pathlib import Path

import pytest

from skillkit import Library
from tests.install.support import list_skills, run_cli_failure, run_cli_success
from tests.support import write_skill

SETTINGS = Path("skillkit.toml")


@pytest.fixture(autouse=True)
def create_skills():
    for path in ("pdf-merge", "pdf-split", "csv", "web/review", "data/review"):
        write_skill(f"skills/{path}", body=path)


def list_disabled_ids():
    return [id for id, row in list_skills().items() if row["state"] == "disabled"]


def test_enabled_name_overrides_disabled_pattern():
    run_cli_success("disable", "pdf*")
    run_cli_success("enable", "pdf-split")
    write_skill("skills/pdf-sign")
    assert list_disabled_ids() == ["pdf-merge", "pdf-sign"]
    assert "pdf-merge" not in Library().catalog()


@pytest.mark.parametrize(
    ("disabling_scope", "other_scope", "hint"),
    [(["--user"], [], "with --user"), ([], ["--user"], "without --user")],
)
def test_enable_reports_that_other_settings_file_still_disables_skill(
    disabling_scope, other_scope, hint
):
    run_cli_success("disable", "csv", *disabling_scope)
    result = run_cli_success("enable", "csv", *other_scope)
    assert "still disables csv" in result.stderr and hint in result.stderr
    assert (result.stdout, list_disabled_ids()) == ("", ["csv"])
    assert "Enabled csv" in run_cli_success("enable", "csv", *disabling_scope).stdout
    assert list_disabled_ids() == []


def test_unpin_removes_one_skill_from_pattern():
    run_cli_success("enable", "--pin", "pdf*")
    run_cli_success("enable", "--unpin", "pdf-merge")
    assert [skill.id for skill in Library().skills if skill.pinned] == ["pdf-split"]


def test_unknown_pattern_changes_nothing():
    assert "Did you mean: csv" in run_cli_failure("disable", "pdf*", "csvs")
    assert not SETTINGS.exists()


def test_comments_are_preserved_and_stale_rule_is_removed():
    SETTINGS.write_text('# Ours.\n[skills]\ndisabled = [\n  "csv",  # Noisy.\n  "removed",\n]\n')
    run_cli_success("enable", "removed")
    assert SETTINGS.read_text().endswith('[skills]\ndisabled = [\n  "csv",  # Noisy.\n]\n')
    assert "# Ours." in SETTINGS.read_text()


def test_command_sequence_switches_exactly_the_matched_skills():
    generator, all_skills, expected = random.Random(3), Library().skills, set()
    patterns = ["*", "pdf*", "pdf-merge", "*e*", "review", "web/review", "*/review", "csv", "???"]
    for _ in range(80):
        command, pattern = generator.choice(["enable", "disable"]), generator.choice(patterns)
        run_cli_success(command, pattern)
        matched_ids = {s.id for s in all_skills if fnmatch.filter([s.id, s.name], pattern)}
        expected = expected - matched_ids if command == "enable" else expected | matched_ids
        assert set(list_disabled_ids()) == expected, SETTINGS.read_text()


def test_rule_list_mixes_names_and_wildcards():
    write_skill("skills/odd", name="a[1]+")
    SETTINGS.write_text("skills.disabled = ['a[1]+', 'c?v', '[w]eb/*', 'pdf|x', 'pdf.merge']")
    assert list_disabled_ids() == ["a[1]+", "csv", "web/review"]
