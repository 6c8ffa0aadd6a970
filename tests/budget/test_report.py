import json
import re
from pathlib import Path

import pytest

from skillkit.budget import levels
from skillkit.cache import get_file_fingerprint
from skillkit.library import Library
from skillkit.tokens.counters import counter_for
from skillkit.tools import Tools
from tests.support import run_cli, wait_until, write_files, write_skill

count_tokens = counter_for().count


@pytest.fixture(name="library")
def create_library():
    files = {"guide.md": " word" * 300, "logo.bin": b"\0\1\2", ".secret": "hidden"}
    write_skill("skills/pdf", "Merge PDF files.", " word" * 1_000, files=files)
    write_skill("skills/csv", "Profile CSV files.", " word" * 100)
    return Library("skills")


def run_budget_json(*arguments):
    return json.loads(run_cli("budget", "--json", *arguments).stdout)


def test_levels_equal_the_tokens_of_the_served_text(library):
    report = run_budget_json("--load", "pdf")
    assert (report["tokenizer"], report["exact"]) == ("o200k_base", True)
    assert report["catalog"] == count_tokens(library.catalog())
    assert [skill["id"] for skill in report["skills"]] == ["pdf", "csv"]
    load_tokens = count_tokens(Tools(library).call("load_skill", {"name": "pdf"}).text)
    assert report["skills"][0] == {
        "id": "pdf",
        "level1": count_tokens("- pdf: Merge PDF files."),
        "level2": load_tokens,
        "level3": 300,
        "files": 2,
        "uncounted": 1,
    }
    request_tokens = report["catalog"] + report["tools"]
    assert report["window"]["free"] == report["window"]["window"] - request_tokens - load_tokens
    assert report["saving"] == pytest.approx(1 - request_tokens / report["everything"], abs=1e-6)


def test_loaded_skill_includes_the_wrapper_of_every_page():
    write_skill("skills/long", body=" word" * 3_000)
    library = Library("skills")
    pages = [Tools(library).call("load_skill", {"name": "long", "page": n}).text for n in (1, 2)]
    assert library.budget(skills=["long"]).window.parts["loaded: long"] == sum(
        map(count_tokens, pages)
    )


def test_estimated_count_is_labelled_and_has_a_margin(library):
    budget = library.budget("claude-opus-5", window=10_000, sections={"history": 500})
    assert not budget.counter.exact
    assert budget.skills[0].level3 == 474
    window = budget.window
    assert window.parts["provider's tool prompt"] == 286
    assert window.margin == budget.counter.guard(budget.request_tokens) - budget.request_tokens > 0
    assert sum(tokens for _, tokens in window.list_rows()) + window.free == 10_000


def test_catalog_is_counted_as_fitted_to_the_host():
    for number in range(40):
        write_skill(f"skills/s{number}", f"Task {number}." + " information" * 40)
    complete, fitted = run_budget_json(), run_budget_json("--host", "claude-code")
    assert (complete["catalog_shrunk"], fitted["catalog_shrunk"]) == (None, "descriptions")
    assert fitted["catalog"] < complete["catalog"]


def test_enabled_plugin_skill_is_counted_in_the_catalog_or_in_the_hosts_own_list():
    plugins = Path.home() / ".claude/plugins"
    registry = {}
    for name in ("enabled", "disabled"):
        write_skill(plugins / f"cache/market/{name}/1.0/skills/{name}", "Deploys services.")
        registry[f"{name}@market"] = [{"installPath": f"{plugins}/cache/market/{name}/1.0"}]
    settings = {"enabledPlugins": {"enabled@market": True, "disabled@market": False}}
    write_files(plugins, {"installed_plugins.json": json.dumps({"plugins": registry})})
    write_files(plugins.parent, {"settings.json": json.dumps(settings)})
    served, host_listed = Library().budget(), Library(host="claude-code").budget()
    assert [skill.id for skill in served.skills] == ["enabled"]
    assert (served.host_listing, host_listed.host_listing) == (0, served.skills[0].level1)
    assert host_listed.request_tokens == host_listed.window.used


def test_nested_skill_counts_once_and_manual_skill_has_no_level1():
    write_skill("skills/outer")
    manual = "disable-model-invocation: true"
    write_skill("skills/outer/inner", extra=manual, files={"a.md": " word" * 50})
    skills = {skill.id: skill for skill in Library("skills").budget().skills}
    assert (skills["outer"].level3, skills["inner"].level3, skills["inner"].level1) == (0, 50, 0)


def test_cached_budget_reads_no_file_and_detects_changes(library, monkeypatch):
    wait_until(lambda: all(map(get_file_fingerprint, Path("skills").rglob("*"))))
    first = library.budget().skills
    with monkeypatch.context() as patch:
        patch.delattr(levels, "_read_texts")
        assert library.budget().skills == first
    write_files("skills", {"pdf/guide.md": " word" * 7, "csv/new.md": " word" * 9})
    assert [skill.level3 for skill in library.budget().skills] == [7, 9]
    Path("skills/pdf/SKILL.md").unlink()
    assert {skill.id: skill.level2 > 0 for skill in library.budget().skills} == {
        "csv": True,
        "pdf": False,
    }


def test_cached_budget_follows_the_grants_that_a_load_lists(library):
    wait_until(lambda: all(map(get_file_fingerprint, Path("skills").rglob("*"))))
    library.budget()
    run_cli("allow", "pdf", "--network", "--env", "API_TOKEN")
    assert "API_TOKEN" in library.load("pdf")
    assert library.budget().skills[0].level2 == count_tokens(library.load("pdf"))


def test_exit_code_is_1_only_when_a_limit_is_exceeded(library):
    budget = library.budget()
    catalog, body = budget.catalog, budget.skills[0].level2
    assert run_cli("budget", "--max-catalog", catalog, "--max-body", body).exit_code == 0
    result = run_cli("budget", "--max-catalog", catalog - 1, "--max-body", body - 1, "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["excesses"] == [
        f"the catalog has {catalog} tokens; the limit is {catalog - 1}",
        f"the body of pdf has {body:,} tokens; the limit is {body - 1:,}",
    ]
    assert "the body of pdf" in result.stderr


def test_table_is_sorted_by_load_cost_and_fits_80_columns(library):
    for number in range(30):
        write_skill(f"skills/a-skill-with-a-name-that-goes-on-and-on-{number}")
    lines = run_cli("budget", "--top", 3).stdout.splitlines()
    pdf, csv = (next(n for n, line in enumerate(lines) if line[:3] == id) for id in ("pdf", "csv"))
    assert csv == pdf + 1
    assert re.search("█{20}", lines[pdf])
    assert "Not shown: 29 smaller skills. See --top and --html." in lines
    assert max(map(len, lines)) <= 80


def test_empty_root_has_a_budget():
    Path("empty").mkdir()
    assert run_cli("budget", "--root", "empty", "--html", "page.html").stdout.startswith("0 skills")
    assert not Tools(Library("empty")).call("context_budget").is_error


def test_tool_agrees_with_the_library_and_hides_manual_skills(library):
    write_skill("skills/deploy", extra="disable-model-invocation: true")
    library.refresh()
    arguments = {"window": 8_000, "skills": ["pdf"], "sections": {"history": 2_000}}
    text = Tools(library).call("context_budget", arguments).text
    budget = library.budget(**arguments)
    pdf = budget.skills[0]
    assert f"{budget.window.free:,} of 8,000 tokens left" in text
    assert f"- pdf: {pdf.level1} / {pdf.level2:,} / 300" in text
    assert "deploy" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"skills": ["pfd"]}, "no skill is called"),
        ({"model": "someone/model"}, "unknown model"),
        ({"window": 0}, "window"),
        ({"sections": {"history": -5}}, "history"),
        ({"sections": {"skill catalog": 5}}, "already counted"),
    ],
)
def test_tool_reports_invalid_arguments(library, arguments, message):
    result = Tools(library).call("context_budget", arguments)
    assert result.is_error
    assert message in result.text


def test_tool_answers_in_one_page_from_a_sample_of_a_large_library():
    for number in range(260):
        write_skill(f"skills/skill-{number}", body=" word" * 200)
    library = Library("skills")
    sections = {f"{'語' * 300}{number}": 1 for number in range(500)}
    names = [skill.id for skill in library.skills[:100]]
    text = Tools(library).call("context_budget", {"sections": sections, "skills": names}).text
    assert len(text.encode()) <= 10_000
    body_tokens = round(library.budget().all_bodies, -4)
    assert f"about {body_tokens:,} (from a sample of 200)" in text


def test_files_that_the_model_is_not_shown_are_not_counted(library):
    skills = library.budget().skills
    write_files("skills/pdf", {"evals/a.json": " word" * 99, "tests/a.py": " word", "id_rsa": "a"})
    assert library.budget().skills == skills
    write_skill("skills/csv", body="See tests/a.py.", files={"tests/a.py": " word" * 9})
    assert Library("skills").budget().skills[1].level3 == 9


def test_headline_and_order_depend_on_bodies_and_not_on_files(library):
    write_files("skills/csv", {"schema.xsd": " word" * 50_000})
    report = run_budget_json()
    assert [skill["id"] for skill in report["skills"]] == ["pdf", "csv"]
    body_tokens = sum(skill["level1"] + skill["level2"] for skill in report["skills"])
    saving = 1 - (report["catalog"] + report["tools"]) / body_tokens
    assert (report["all_bodies"], report["body_saving"]) == (body_tokens, round(saving, 6))
    assert f"every body would take {body_tokens:,}: {saving:.1%} saved" in run_cli("budget").stdout


@pytest.mark.parametrize("path", ["skills/pdf", "skills/pdf/SKILL.md", "pdf"])
def test_command_accepts_a_path_or_a_name(library, path):
    assert [skill["id"] for skill in run_budget_json(path)["skills"]] == ["pdf"]
