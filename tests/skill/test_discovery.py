"""Finding skills in roots, assigning ids, and caching the scan."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skillkit import Library, SkillkitError
from skillkit.cache import get_file_fingerprint
from skillkit.config import get_state_directory, get_user_store_directory
from tests.support import SKILLKIT_COMMAND, wait_until, write_files, write_skill


def list_ids(library):
    return [skill.id for skill in library.skills]


def list_problem_codes(library):
    return [problem.code for problem in library.problems]


def test_nested_skill_is_served_unless_sample_or_generated():
    for directory in [
        "outer",
        "outer/inner",
        "outer/examples/sample",
        "examples/listed",
        ".dot/hidden",
    ]:
        write_skill(f"skills/{directory}")
    for directory in ["env/lib/x", ".git/x", "a/__pycache__/x", "build/x", ".system/x"]:
        write_skill(f"skills/{directory}")
    write_files("skills", {"env/pyvenv.cfg": "", "build/CACHEDIR.TAG": ""})
    write_files("skills", {".system/.codex-system-skills.marker": ""})
    assert list_ids(Library(["skills"])) == ["hidden", "inner", "listed", "outer"]


def test_equal_names_in_one_root_get_qualified_ids():
    write_skill("skills/home/pdf", "One.")
    write_skill("skills/pdf", "Two.")
    write_skill("skills/pdf-old", "Three.", name="pdf")
    library = Library(["skills"])
    assert list_ids(library) == ["home/pdf", "pdf-old/pdf", "skills/pdf"]
    assert library.get("pdf-old/pdf").description == "Three."
    with pytest.raises(SkillkitError, match="home/pdf, pdf-old/pdf, skills/pdf"):
        library.load("pdf")


def test_earlier_root_shadows_later_root():
    write_skill("a/skills/pdf", "First.")
    write_skill("b/skills/pdf", "Second.", "Other body.")
    library = Library(["a/skills", "b/skills"])
    assert library.get("pdf").description == "First."
    assert "Other body." in library.load("b/skills/pdf")
    assert "Second." not in library.catalog()
    assert list_problem_codes(library) == ["name-shadowed"]


def test_identical_copies_count_once():
    write_skill("a/pdf", files={"run.py": "1"})
    shutil.copytree("a", "b")
    library = Library(["a", "b"])
    assert (list_ids(library), list_problem_codes(library)) == (["pdf"], [])
    write_files("b/pdf", {"run.py": "2"})
    library.refresh()
    assert len(library.skills) == 2


def test_default_roots_have_documented_precedence(project, monkeypatch):
    directories = ["sub/skills", ".skillkit/skills", ".agents/skills", ".claude/skills", "skills"]
    directories = [project / directory for directory in directories]
    directories += [
        get_user_store_directory(),
        Path.home() / ".agents/skills",
        Path.home() / ".codex/skills",
    ]
    (project / ".git").mkdir()
    write_skill(project.parent / "skills/outside")
    for index, directory in enumerate(directories):
        write_skill(directory / "pdf", f"Number {index}.")
    monkeypatch.chdir(project / "sub")
    for index, directory in enumerate(directories):
        library = Library()
        assert library.get("pdf").description == f"Number {index}."
        assert "outside" not in list_ids(library)
        shutil.rmtree(directory)
    assert Library().uses_bundled
    assert "profile-csv" in list_ids(Library())


def test_path_variable_replaces_default_roots(monkeypatch):
    for directory in ["skills/default", "a/one", "b/two"]:
        write_skill(directory)
    monkeypatch.setenv("SKILLKIT_PATH", os.pathsep.join(["a", "b", "absent"]))
    assert (list_ids(Library()), list_problem_codes(Library())) == (
        ["one", "two"],
        ["root-missing"],
    )


def test_invalid_file_does_not_affect_other_skills(project):
    write_skill("skills/good")
    write_skill("skills/both", files={"skill.md": "ignored"})
    write_skill("skills/huge", body="x" * 5_000_000)
    write_skill(os.fsdecode(b"skills/caf\xe9"), "Undecodable directory.", name="''")
    write_skill("skills/" + "deep/" * 40 + "lost")
    write_skill("outside/other")
    Path("skills/pipe").mkdir()
    os.mkfifo("skills/pipe/SKILL.md")
    Path("skills/good/up").symlink_to(project)
    Path("skills/self").symlink_to("self")
    library = Library(["skills"])
    assert list_ids(library) == ["both", "caf?", "good"]
    assert library.load("caf?").encode()
    assert sorted(p.path.parent.name for p in library.problems if p.severity == "error") == [
        "huge",
        "pipe",
    ]
    assert {"file-name", "folder-unsearched"} <= set(list_problem_codes(library))


def test_unreadable_directory_is_reported():
    write_skill("skills/good")
    write_skill("skills/locked/inner").parent.chmod(0)
    # Root reads anything, unless it gives up that right.
    as_user = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    if as_user and not shutil.which("setpriv"):
        pytest.skip("setpriv is needed to test this as root")
    result = subprocess.run([*as_user, *SKILLKIT_COMMAND, "list"], capture_output=True, text=True)
    Path("skills/locked").chmod(0o700)
    assert result.stdout.startswith("good")
    assert "locked:1:1: warning[folder-unsearched]" in result.stderr


def test_codex_policy_makes_skill_manual():
    policy = {"agents/openai.yaml": "policy:\n  allow_implicit_invocation: false\n"}
    write_skill("skills/deploy", files=policy)
    assert Library(["skills"]).get("deploy").manual


def test_edit_with_same_size_and_mtime_is_detected():
    file = write_skill("skills/a", "Before.") / "SKILL.md"
    wait_until(lambda: get_file_fingerprint(file))  # The cache ignores a newer file.
    assert Library(["skills"]).get("a").description == "Before."
    status = file.stat()
    file.write_bytes(file.read_bytes().replace(b"Before", b"Behind"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Library(["skills"]).get("a").description == "Behind."


def test_warm_scan_does_not_import_yaml():
    file = write_skill("skills/a") / "SKILL.md"
    wait_until(lambda: get_file_fingerprint(file))
    Library()
    code = "import skillkit, sys; print(len(skillkit.Library().skills), 'yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 False\n"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data.replace(b"Truth", b"Lying"),
        lambda data: data[:50],
        lambda data: b"x" * 99,
    ],
)
def test_corrupt_cache_changes_no_result(corrupt):
    file = write_skill("skills/a", "Truth.") / "SKILL.md"
    wait_until(lambda: get_file_fingerprint(file))
    Library(["skills"])
    (cache_file,) = get_state_directory("cache").rglob("value.bin")
    cache_file.write_bytes(corrupt(cache_file.read_bytes()))
    assert [Library(["skills"]).get("a").description for _ in range(2)] == ["Truth."] * 2


def test_unwritable_cache_is_bypassed():
    write_skill("skills/a")
    write_files(get_state_directory("cache").parent, {"cache": "a file is in the way"})
    assert "- a: Handles a work." in Library(["skills"]).catalog()


def test_least_recently_used_caches_are_evicted():
    for index in range(40):
        Library([write_skill(f"root{index}/a").parent])
    assert len(list((get_state_directory("cache") / "skills").iterdir())) == 32


def test_user_rule_overrides_project_and_name_overrides_pattern():
    for name in ["aws-s3", "aws-ec2", "pdf", "xlsx"]:
        write_skill(f"skills/{name}")
    write_files(get_state_directory("config"), {"config.toml": "skills.disabled = ['pdf', 'xlsx']"})
    rules = "[skills]\ndisabled = 'aws-*'\nenabled = ['aws-s3', 'pdf']\npinned = ['*s3']"
    write_files(".", {"skillkit.toml": rules})
    library = Library(["skills"])
    assert [(skill.id, skill.pinned) for skill in library.skills] == [("aws-s3", True)]
    with pytest.raises(SkillkitError, match="skillkit enable --user xlsx"):
        library.load("xlsx")


def test_cached_listing_is_replaced_when_its_directory_changes(monkeypatch):
    monkeypatch.setattr("skillkit.skill.scanner.MIN_CACHED_DIRECTORIES", 1)
    file = write_skill("skills/group/a") / "SKILL.md"
    wait_until(lambda: get_file_fingerprint(file))
    Library(["skills"])
    write_skill("skills/group/a/nested")
    write_skill("skills/group/b")
    assert list_ids(Library(["skills"])) == ["a", "b", "nested"]
