import random
from itertools import combinations

import pytest

from skillkit import Library
from skillkit.validation import similarity
from tests.support import run_cli, write_files
from tests.validation.support import DESCRIPTION, get_codes, get_findings, write_pdf_skill


def test_equal_descriptions_get_distinguishing_words():
    write_pdf_skill(
        "skills/scans", body="Merge scanned pages. Deskew each scan.\n```\nimport numpy\n```"
    )
    write_pdf_skill("skills/bills", body="Merge invoices by vendor, one vendor a file.")
    first, second = get_findings()
    assert first.code == second.code == "description-overlap"
    assert first.message == "`bills` and `scans` have the same description"
    assert "`vendor`" in first.help and "`deskew`" in first.help
    assert "merge" not in first.help and "numpy" not in first.help


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (DESCRIPTION, "Splits and merges PDF documents. Use when someone needs to combine pages."),
        ("合并和拆分文档的页面", "合并和拆分文档的页面"),
    ],
)
def test_similar_descriptions_overlap(a, b):
    write_pdf_skill("skills/one", a)
    write_pdf_skill("skills/two", b)
    assert get_codes() == ["description-overlap"] * 2


@pytest.mark.parametrize(
    "skills",
    [
        {
            n: f"Creates, lists, assigns and closes tickets in {n.title()}."
            for n in ("jira", "asana")
        },
        {"reply": "Reply to a mail thread.", "reply-all": "Reply to all in a mail thread."},
        {
            "pdf": DESCRIPTION,
            "forms": "Fills in PDF forms. Use when the user has a form to complete.",
        },
    ],
)
def test_descriptions_with_distinct_subjects_do_not_overlap(skills):
    for name, description in skills.items():
        write_pdf_skill(f"skills/{name}", description)
    assert get_codes(select=["description-overlap"]) == []


def test_manual_and_disabled_skills_do_not_compete(project):
    write_pdf_skill()
    write_pdf_skill("skills/manual", extra="disable-model-invocation: true")
    write_pdf_skill("skills/off")
    (project / "skillkit.toml").write_text('[skills]\ndisabled = ["off"]\n')
    assert get_codes("skills/pdf") == []


def test_many_equal_descriptions_give_one_finding_each():
    overlaps = similarity.find_overlaps([(f"s{n}", DESCRIPTION) for n in range(500)])
    assert len(overlaps) == 500
    assert {item.additional_count for item in overlaps.values()} == {498}


@pytest.mark.parametrize("seed", range(10))
def test_prefix_filter_matches_exhaustive_comparison(seed):
    rng = random.Random(seed)
    sets = [frozenset(rng.sample("abcdefghijklmnop", rng.randint(1, 12))) for _ in range(80)]
    expected = {
        (i, j)
        for (i, a), (j, b) in combinations(enumerate(sets), 2)
        if len(a & b) / len(a | b) >= similarity.MIN_SIMILARITY
    }
    assert expected
    assert {(i, j) for i, j, _ in similarity.find_similar_pairs(sets)} == expected


def test_duplicate_names_refer_to_each_other():
    one, two = write_pdf_skill("skills/a/pdf"), write_pdf_skill("skills/b/pdf", body="Other steps.")
    first, second = get_findings()
    assert first.code == second.code == "name-duplicate"
    assert str(two) in first.message and str(one) in second.message


def write_long_descriptions(count):
    for n in range(count):
        write_pdf_skill(f"skills/s{n:02}", f"{'Works on it. ' * 70}Use when asked.")


def test_generic_headings_are_not_distinguishing_words():
    write_pdf_skill(body="# Overview\n# Instructions\nAdd a watermark.")
    write_pdf_skill("skills/twin", body="# Usage\nRedact it.")
    assert get_findings()[0].help.endswith(
        "is about `add`, `watermark`; only `twin` is about `redact`."
    )


@pytest.mark.parametrize(("host", "retained_count"), [("claude-code", 8), ("vscode", 13)])
def test_descriptions_over_listing_budget_are_reported(host, retained_count):
    write_long_descriptions(20)
    findings = Library(["skills"], host=host).validate(select=["listing-budget"])
    assert [f.path.parent.name for f in findings] == [f"s{n:02}" for n in range(retained_count, 20)]
    assert get_codes(select=["listing-budget"]) == []


def test_shortened_listing_reports_truncated_trigger_clause():
    write_long_descriptions(10)
    write_pdf_skill()
    findings = Library(["skills"], host="codex").validate(select=["listing-budget,trigger-cut-off"])
    assert [f.code for f in findings] == ["listing-budget", "trigger-cut-off"] * 10
    # 8,000 characters, less 11 names with their punctuation and one short description.
    assert (
        f"keeps only {(8_000 - 11 * 8 - len(DESCRIPTION)) // 10} characters" in findings[0].message
    )


def test_unknown_listing_budget_is_stated():
    write_pdf_skill()
    assert "No listing budget is known for Goose" in run_cli("validate", "--host", "goose").stderr


def test_different_plugins_may_share_a_skill_name():
    for name in ("a", "b"):
        write_files(f"skills/{name}", {".claude-plugin/plugin.json": "{}"})
        write_pdf_skill(f"skills/{name}/skills/pdf", body=f"Steps of {name}.")
    assert get_codes() == []


def test_descriptions_that_exclude_each_other_do_not_overlap():
    write_pdf_skill("skills/one", f"{DESCRIPTION} Not for scans, only for forms.")
    write_pdf_skill("skills/two", f"{DESCRIPTION} Not for forms, only for scans.")
    assert get_codes() == []


def test_nested_skill_does_not_overlap_with_its_parent():
    write_pdf_skill()
    write_pdf_skill("skills/pdf/inner", DESCRIPTION.replace("files", "documents"))
    assert get_codes() == []


def test_skill_of_sample_project_is_not_a_duplicate():
    write_pdf_skill("skills/pdf")
    write_pdf_skill("skills/examples/demo/skills/pdf", body="An older version.")
    assert get_findings(select=["name-duplicate"]) == []


def test_second_copy_of_collection_is_reported_once():
    for name in "abc":
        write_pdf_skill(f"skills/en/{name}")
        write_pdf_skill(f"skills/fr/{name}", body="Une traduction.")
    [finding] = get_findings(ignore=["description-*"])
    assert (finding.code, finding.message[-20:]) == ("name-duplicate", "(1 of 6 such skills)")
