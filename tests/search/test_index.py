"""Whatever the cache has been through, the results are those of a new index."""

import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from skillkit.config import get_state_directory
from skillkit.search import index as index_module
from skillkit.search import store
from skillkit.search.index import SearchIndex
from tests.search.support import (
    generate_text,
    list_ids,
    run_sample_queries,
    scan_skills,
    write_random_skills,
)
from tests.support import REPOSITORY_ROOT, wait_until, write_skill

_keys = count()


def query_new_index(skills):
    return run_sample_queries(SearchIndex(f"new {next(_keys)}"), skills)


def list_index_files():
    return sorted((get_state_directory("cache") / "search").glob("*/index/*"))


def start_python(code, *args):
    imports = "import os, sys; from tests.search.support import *\n"
    imports += "from skillkit.search.index import SearchIndex\n"
    command = [sys.executable, "-c", imports + code, *map(str, args)]
    return subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, encoding="utf-8")


@pytest.fixture
def skills(project):
    write_random_skills(project, 60)
    return scan_skills(project)


@pytest.fixture
def read_ids(monkeypatch):
    """The ids of the skills whose files were read."""
    skill_ids, read = [], store.read_skill_text
    monkeypatch.setattr(store, "read_skill_text", lambda s: skill_ids.append(s.id) or read(s))
    return skill_ids


def test_constructor_opens_no_file_and_imports_no_tantivy():
    process = start_python("SearchIndex('k'); print('tantivy' in sys.modules)")
    assert process.communicate()[0] == "False\n"
    assert list_index_files() == []


def test_only_changed_skills_are_read_again(project, skills, read_ids):
    SearchIndex("k").sync(skills)
    read_ids.clear()
    index = SearchIndex("k")
    index.sync(skills)
    assert read_ids == []
    write_skill(project / "n7", body="A walrus.")
    assert list_ids(index.search(scan_skills(project), "walrus", 5)) == ["n7"]
    assert read_ids == ["n7"]


def test_edit_history_does_not_change_results(project, skills):
    rng, index = random.Random(0), SearchIndex("k")
    for step in range(14):
        for number in rng.sample(range(70), rng.choice([1, 1, 2, 9])):
            if rng.random() < 0.3:
                shutil.rmtree(project / f"n{number}", ignore_errors=True)
            else:
                write_skill(project / f"n{number}", generate_text(rng, 6), generate_text(rng, 40))
        skills = scan_skills(project)
        index = SearchIndex("k") if step % 5 == 4 else index
        assert run_sample_queries(index, skills) == query_new_index(skills)


def test_removed_skill_is_not_used_for_spelling_correction(project):
    write_skill(project / "a", "Feeds a walrus.")
    write_skill(project / "b", "Feeds a walrux.")
    index, skills = SearchIndex("k"), scan_skills(project)
    index.sync(skills)
    assert list_ids(index.search(skills[:1], "walrut", 5)) == ["a"]


def test_file_changed_after_scan_is_not_cached_under_old_key(project, skills):
    expected, path = query_new_index(skills), skills[0].path
    original = path.read_bytes()
    write_skill(path.parent, body="A walrus.")
    skills[1].path.rename(project / "away")
    assert list_ids(SearchIndex("k").search(skills, skills[1].id, 1)) == [skills[1].id]
    path.write_bytes(original)
    (project / "away").rename(skills[1].path)
    assert run_sample_queries(SearchIndex("k"), skills) == expected


def flip_bit(path):
    data = bytearray(path.read_bytes() or b"\0")
    data[len(data) // 3] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_bit, Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("suffix", [".idx", ".term", ".fast", "meta.json"])
def test_corrupt_index_is_rebuilt(skills, read_ids, damage, suffix):
    expected = run_sample_queries(SearchIndex("k"), skills)
    damage(next(path for path in list_index_files() if path.name.endswith(suffix)))
    assert run_sample_queries(SearchIndex("k"), skills) == expected
    read_ids.clear()
    assert run_sample_queries(SearchIndex("k"), skills) == expected
    assert read_ids == []


def test_index_overwritten_while_open_is_rebuilt(skills):
    index = SearchIndex("k")
    expected = run_sample_queries(index, skills)
    for path in list_index_files():
        path.write_bytes(b"")
    assert run_sample_queries(index, skills) == expected


def test_unwritable_cache_is_bypassed(project, skills, monkeypatch):
    expected = [query_new_index(skills), query_new_index(skills[5:])]
    # Permissions do not stop root, but a file in place of the directory stops anyone.
    (project / "file").touch()
    monkeypatch.setenv("SKILLKIT_HOME", str(project / "file"))
    index = SearchIndex("k")
    assert [run_sample_queries(index, skills), run_sample_queries(index, skills[5:])] == expected


def test_killed_build_leaves_usable_cache(project, skills):
    interrupted_build = """
from skillkit.search import store
skills, read, calls = scan_skills(sys.argv[1]), store.read_skill_text, iter(range(99))
store.read_skill_text = lambda skill: os._exit(9) if next(calls) == 30 else read(skill)
SearchIndex('k').sync(skills)
"""
    with start_python(interrupted_build, project) as process:
        assert process.wait() == 9
    assert run_sample_queries(SearchIndex("k"), skills) == query_new_index(skills)


def test_processes_with_different_skills_share_one_cache(project, skills):
    code = """
skills, start = scan_skills(sys.argv[1]), int(sys.argv[2])
subsets = [skills[start + shift :][:30] for shift in (0, 1, 10, 0)]
print([run_sample_queries(SearchIndex('k'), subset) for subset in subsets])
"""
    processes = {start: start_python(code, project, start) for start in (0, 1, 20)}
    outputs = {start: process.communicate()[0] for start, process in processes.items()}
    for start, output in outputs.items():
        assert (
            output
            == f"{[query_new_index(skills[start + shift :][:30]) for shift in (0, 1, 10, 0)]}\n"
        )


def test_search_waits_for_running_build(skills, monkeypatch):
    expected, index, read = query_new_index(skills), SearchIndex("k"), store.read_skill_text
    started = threading.Event()
    monkeypatch.setattr(store, "read_skill_text", lambda skill: started.set() or read(skill))
    with ThreadPoolExecutor() as pool:
        build = pool.submit(index.sync, skills)
        assert started.wait(20)
        assert run_sample_queries(index, skills) == expected
        build.result()


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's /proc")
def test_idle_index_closes_files_until_next_search(skills, read_ids, monkeypatch):
    monkeypatch.setattr(index_module, "IDLE_SECONDS", 0.05)
    index = SearchIndex("k")
    expected = run_sample_queries(index, skills)
    wait_until(
        lambda: (
            os.fsencode(get_state_directory("cache")) not in Path("/proc/self/maps").read_bytes()
        )
    )
    read_ids.clear()
    assert run_sample_queries(index, skills) == expected
    assert read_ids == []
