"""`Library.suggest_skills`, the statement, and the path that a hook takes to them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit import Library, Tools
from skillkit.cache import get_file_fingerprint
from skillkit.config import get_state_directory
from skillkit.connect import suggest
from skillkit.disclosure.suggestions import format_suggestion_statement, parse_suggestion_statement
from skillkit.search import index
from skillkit.skill.model import sanitize_name
from skillkit.tokens.counters import counter_for
from tests.search.support import list_ids, write_office_skills, write_random_skills
from tests.support import wait_until, write_skill

PROMPT = "split this pdf in two"
LOG = "2024-05-01 12:00:03 INFO worker=7 batch accepted, history size=512\n" * 800
IDLE_PROMPTS = [
    "",
    "yes go ahead",
    "thanks, that works",
    "rename foo to user_count",
    "who won the world cup in 2018",
    "how long do I boil an egg?",
    LOG,
    f"what does this mean?\n{LOG}",
]


@pytest.fixture(autouse=True)
def write_library(project):
    write_office_skills(project / "skills")
    write_skill("skills/debugging", "Find the root cause of a bug. Use for any error or failure.")


@pytest.fixture
def builds(monkeypatch):
    """The background processes that hooks start, in a library that counts as large."""
    monkeypatch.setattr(index, "MAX_SKILLS_INDEXED_WITHOUT_WAIT", 2)
    monkeypatch.setattr(suggest, "MAX_SKILLS_INDEXED_IN_HOOK", 4)
    # A file that was written a moment ago has no fingerprint, so no scan would cache it.
    wait_until(lambda: all(map(get_file_fingerprint, Path("skills").rglob("*"))))
    processes, popen = [], subprocess.Popen

    def start_process(*args, **options):
        processes.append(popen(*args, **options))

    monkeypatch.setattr(subprocess, "Popen", start_process)
    yield processes
    assert [process.wait(60) for process in processes] == [0] * len(processes)


@pytest.mark.parametrize("distractor_count", [0, 150])
def test_informal_prompts_name_skill_and_idle_prompts_name_none(project, distractor_count):
    write_random_skills(project / "skills", distractor_count)
    library = Library()
    expected_ids = {
        PROMPT: "pdf-tools",
        "ship this to k8s": "cluster-deploy",
        "can u fix up my CV, thanks": "resume-writer",
        "my login isn't working": "debugging",
        'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3': "debugging",
        "use git-history for that": "git-history",
        f"put these in an excel sheet:\n{LOG}": "spreadsheet",
        f"{LOG}\nput these in an excel sheet": "spreadsheet",
        f"put these in an excel sheet: {LOG.replace('\n', ' ')}": "spreadsheet",
    }
    for prompt, expected_id in expected_ids.items():
        assert list_ids(library.suggest_skills(prompt)) == [expected_id], prompt[:50]
    assert [prompt[:50] for prompt in IDLE_PROMPTS if library.suggest_skills(prompt)] == []


def test_long_prompt_needs_more_than_frequent_words_of_a_body():
    body = "Check the status of the server, review its config, and verify each request and error."
    write_skill("skills/posters", "Design a poster. Use for printed artwork.", body=body * 20)
    prompt = (
        "when the config is missing the server returns an error for every request, so check its "
        "status before the handler runs, and verify that the old callers still compile"
    )
    assert "posters" not in list_ids(Library().suggest_skills(prompt))
    prompt = "our choir has a concert in May, could you design a poster for it that we can print"
    assert list_ids(Library().suggest_skills(prompt)) == ["posters"]


def test_limit_bounds_suggestions():
    for number in range(5):
        write_skill(f"skills/pdf-{number}", "Split PDF files.")
    library = Library()
    assert [len(library.suggest_skills(PROMPT, limit)) for limit in (-1, 0, 2, 50)] == [0, 0, 2, 6]
    assert len(library.suggest_skills(PROMPT)) == 3


def test_tools_statement_names_tool_and_omits_excluded_skills():
    tools = Tools(Library())
    statement = tools.suggest(PROMPT)
    assert (parse_suggestion_statement(statement), "load_skill" in statement) == (
        ["pdf-tools"],
        True,
    )
    assert tools.suggest(PROMPT, exclude={"pdf-tools"}) == tools.suggest("yes go ahead") == ""


@given(st.lists(st.text(min_size=1, max_size=120).map(sanitize_name).filter(bool), max_size=3))
def test_statement_is_one_line_under_150_tokens(skill_ids):
    statement = format_suggestion_statement(skill_ids, "mcp__skillkit__load_skill")
    assert counter_for(None).count_many([f"{statement}\n"])[0] < 150
    assert "\n" not in statement
    parsed_ids = parse_suggestion_statement(f"A prompt.\n{statement}")
    assert set(parsed_ids) <= set(skill_ids)
    if all(len(id.encode()) < 15 for id in skill_ids):
        assert parsed_ids == skill_ids


def test_hook_indexes_small_library_itself(project, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert suggest.find_suggestions(PROMPT, None, workspace=project) == ["pdf-tools"]
    write_skill("skills/walrus", "Feed the walrus its herring.")
    assert suggest.find_suggestions("feed my walrus", None, workspace=project) == ["walrus"]


@pytest.mark.parametrize("is_scan_cached", [False, True])
def test_hook_builds_cold_index_once_in_background(project, builds, is_scan_cached):
    # The build must not import the project's files.
    (project / "skillkit.py").write_text("raise SystemExit(1)")
    if is_scan_cached:
        Library()
    assert suggest.find_suggestions(PROMPT, None, workspace=project) == []
    suggest.find_suggestions(PROMPT, None, workspace=project)
    builds[0].wait(60)
    assert suggest.find_suggestions(PROMPT, None, workspace=project) == ["pdf-tools"]
    assert len(builds) == 1


def test_hook_answers_after_edit_and_saves_it_in_background(project, builds):
    write_skill("skills/walrus")
    wait_until(lambda: get_file_fingerprint("skills/walrus/SKILL.md"))
    Library().prepare_search()
    shutil.rmtree("skills/pdf-tools")
    write_skill("skills/walrus", "Feed the walrus its herring.")
    for _ in range(2):
        assert suggest.find_suggestions("feed my walrus", None, workspace=project) == ["walrus"]
        assert suggest.find_suggestions(PROMPT, None, workspace=project) == []
        builds[0].wait(60)
    assert len(builds) == 1


def test_hook_starts_no_build_if_cache_is_unwritable(project, builds):
    get_state_directory("config").mkdir()
    get_state_directory("cache").touch()
    assert (suggest.find_suggestions(PROMPT, None, workspace=project), builds) == ([], [])
