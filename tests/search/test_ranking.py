import random

import pytest

from skillkit.search.index import SearchIndex
from skillkit.search.query import MAX_QUERY_LENGTH
from tests.search.support import (
    OFFICE_DESCRIPTIONS,
    generate_text,
    list_ids,
    scan_skills,
    write_office_skills,
    write_random_skills,
)
from tests.support import write_skill

REQUESTS = {
    "pdf-tools": "Could you please combine these two PDFs into one document for me?",
    "spreadsheet": "I need an Excel file with a chart of last month's sales",
    "cluster-deploy": "get this service running on kubernetes",
}
UNRELATED_PROMPTS = [
    "What is the weather in Paris tomorrow?",
    "Please help me, I want to use something to do the work",
    "How do I poach eggs?",
    "Write a poem",
    "Build a shed",
    "Tell me about the history of the Roman empire and why its legions were defeated in Germany",
    "",
]


def search_ids(root, query, limit=5):
    return list_ids(SearchIndex("test").search(scan_skills(root), query, limit))


@pytest.mark.parametrize("distractor_count", [0, 200])
def test_inflected_and_mistyped_words_find_skill(project, distractor_count):
    write_office_skills(project)
    write_random_skills(project, distractor_count)
    index, skills = SearchIndex("test"), scan_skills(project)
    expected_ids = {
        "merging pdfs": "pdf-tools",
        "kuberentes": "cluster-deploy",
        "cubernetes": "cluster-deploy",
        "spredsheet": "spreadsheet",
        "exel": "spreadsheet",
        "hlem": "cluster-deploy",
        "documnets": "pdf-tools",
        "squashCommits": "git-history",
        "resume": "resume-writer",
        "RÉSUMÉ": "resume-writer",
        "git_history": "git-history",
    }
    assert {query: list_ids(index.search(skills, query, 1)) for query in expected_ids} == {
        query: [name] for query, name in expected_ids.items()
    }


@pytest.mark.parametrize("query", ["review", "Review", " `review` ", "/review"])
def test_exact_name_outranks_higher_term_frequency(project, query):
    write_skill(project / "review", "Looks over a change.")
    write_skill(project / "review-all", "Review code, review prose.", "review " * 50)
    assert search_ids(project, query) == ["review", "review-all"]


def test_name_of_only_stop_words_is_found(project):
    write_skill(project / "to-do", "Keeps lists.")
    assert list_ids(SearchIndex("test").find_relevant(scan_skills(project), "to-do", 3)) == [
        "to-do"
    ]


def test_id_selects_among_skills_with_same_name(project):
    write_skill(project / "a" / "deploy", "Ships to servers.")
    write_skill(project / "b" / "deploy", "Ships to phones.")
    for skill in scan_skills(project):
        assert search_ids(project, skill.id, 1) == [skill.id]


def test_body_code_and_other_fields_are_searched(project):
    write_skill(project / "body", body="Mind the walrus.")
    write_skill(project / "code", body="```sh\nnarwhal --fast\n```")
    write_skill(project / "tags", extra="metadata:\n  tags: [manatee]")
    found = [search_ids(project, word) for word in ("walrus", "narwhal", "manatee", "metadata")]
    assert found == [["body"], ["code"], ["tags"], []]


def test_description_outweighs_trigger_section_and_trigger_section_outweighs_body(project):
    filler = generate_text(random.Random(0), 800)
    write_skill(project / "a", body=f"{filler}\n## Notes\nA walrus.")
    write_skill(project / "b", body=f"{filler}\n##\u00a0When to\u00a0use\nA walrus.")
    write_skill(project / "c", "Feeds a walrus.", f"## Notes\nA walrus.\n## More\n{filler}")
    assert search_ids(project, "walrus") == ["c", "b", "a"]


def test_adjacent_terms_outweigh_separated_terms(project):
    write_skill(project / "a", body="Pull the lever, then file the request.")
    write_skill(project / "b", body="File the lever, then the pull request.")
    assert search_ids(project, "pull request") == ["b", "a"]


def test_chinese_japanese_and_korean_are_found_inside_sentences(project):
    write_skill(project / "zh", "将多个电子表格合并为一个")
    write_skill(project / "ja", "データベースの移行を計画します")
    write_skill(project / "ko", "기차표를 예매합니다")
    queries = ("请帮我合并表格", "データベースを移行したい", "기차표 예매")
    assert [search_ids(project, query) for query in queries] == [["zh"], ["ja"], ["ko"]]


def test_ties_are_ordered_by_id_at_any_limit(project):
    names = [f"s{number:03}" for number in range(80)]
    for name in names:
        write_skill(project / name, "Feeds a walrus.")
    index, skills = SearchIndex("test"), scan_skills(project)
    for limit in (0, 1, 20, 10**30):
        assert list_ids(index.search(skills, "walrus", limit)) == names[:limit]


def test_query_has_no_operators(project):
    write_office_skills(project)
    index, skills = SearchIndex("test"), scan_skills(project)
    for noise in ("", " ", "*", '"', "(", "a:b", "AND NOT", "-", "\\", "\0", "\ud800", "[* TO *]"):
        assert index.search(skills, noise, 5) == index.find_relevant(skills, noise, 5) == []
        assert list_ids(index.search(skills, f"{noise} helm {noise}", 5)) == ["cluster-deploy"]
    assert index.search((), "helm", 5) == index.find_relevant((), "helm", 5) == []


@pytest.mark.parametrize("unit", ["x", "x ", "x-", "aB", "漢"])
def test_query_is_truncated_at_max_length(project, unit):
    write_office_skills(project)
    assert search_ids(project, f"helm {unit * MAX_QUERY_LENGTH} excel") == ["cluster-deploy"]


@pytest.mark.parametrize(
    "names", [*([name] for name in REQUESTS), list(REQUESTS), list(OFFICE_DESCRIPTIONS)]
)
def test_small_library_loads_only_relevant_skill(project, names):
    write_office_skills(project, names)
    index, skills = SearchIndex("test"), scan_skills(project)
    for name, request in REQUESTS.items():
        assert list_ids(index.find_relevant(skills, request, 3, "load")) == (
            [name] if name in names else []
        )
    assert [
        query for query in UNRELATED_PROMPTS if index.find_relevant(skills, query, 3, "load")
    ] == []


def test_prompt_with_two_tasks_selects_both_skills(project):
    write_office_skills(project)
    found = SearchIndex("test").find_relevant(
        scan_skills(project), "squash commits, then deploy containers", 3
    )
    assert sorted(list_ids(found)) == ["cluster-deploy", "git-history"]
