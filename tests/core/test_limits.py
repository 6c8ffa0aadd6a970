"""Input that exceeds a limit is refused clearly, within limits on memory and CPU time."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import SKILLKIT_COMMAND, write_files, write_skill

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")
LIMITED_COMMAND = ["bash", "-c", 'ulimit -d 600000 -t 20 && exec "$@"', "-", *SKILLKIT_COMMAND]


def run_with_limits(*args):
    """Run a command with memory and CPU limits. Return its exit status and its output."""
    result = subprocess.run(
        [*LIMITED_COMMAND, *args],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "Traceback" not in result.stdout
    assert len(result.stdout) < 20_000
    return result.returncode, result.stdout


def write_huge_file(path):
    """Write a sparse file of 8 GiB."""
    write_files(".", {path: ""})
    os.truncate(path, 8 << 30)


@pytest.mark.parametrize("command", ["list", "validate"])
def test_skill_over_limit_does_not_affect_others(command):
    aliases = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(30)]
    write_skill("skills/valid")
    write_skill("skills/header", extra="x: " + "y" * 200_000)
    write_skill("skills/nested", extra="x: " + "[" * 40 + "]" * 40)
    write_skill("skills/aliases", extra="\n".join(["k0: &k0 lol", *aliases]))
    write_skill("skills/" + "d/" * 40 + "deep")
    write_huge_file("skills/large/SKILL.md")
    Path("skills/pipe").mkdir()
    os.mkfifo("skills/pipe/SKILL.md")
    _, output = run_with_limits(command, "--json")
    report = json.loads(output)
    messages = "\n".join(problem["message"] for problem in report["problems"])
    assert "the limit is 131,072" in messages
    assert "nested more than 32 levels" in messages
    assert "aliases expand past 1,000,000" in messages
    assert "the search stops at 32 levels" in messages
    assert "the limit is 4,194,304" in messages
    assert "not a regular file" in messages
    if command == "list":
        assert [skill["id"] for skill in report["skills"]] == ["aliases", "nested", "valid"]


@pytest.mark.parametrize(
    ("file", "command", "limit"),
    [
        ("skills/a/data.txt", "show a data.txt", "33,554,432"),
        ("skills/a/run.py", "run a run.py", "33,554,432"),
        ("skills/a/evals/triggers.json", "eval", "8,388,608"),
        ("skillkit.toml", "list", "16,777,216"),
        ("skillkit.lock", "install", "16,777,216"),
        ("request.json", "fit request.json", "268,435,456"),
        ("plan.toml", "plan plan.toml", "1,048,576"),
        ("text.txt", "tokens text.txt", "67,108,864"),
        (".mcp.json", "connect claude-code", "134,217,728"),
    ],
)
def test_oversized_file_is_refused_unread(file, command, limit):
    write_skill("skills/a")
    write_huge_file(file)
    _, output = run_with_limits(*command.split())
    assert Path(file).name in output
    assert f"the limit is {limit}" in output


@pytest.mark.parametrize(
    ("file", "start", "command"),
    [
        ("request.json", '{"messages": ', "fit request.json"),
        ("plan.toml", "sections = ", "plan plan.toml"),
        ("skillkit.toml", "x = ", "list"),
        ("skills/a/evals/triggers.json", "", "eval"),
    ],
)
def test_deeply_nested_file_is_refused(file, start, command):
    write_skill("skills/a")
    write_files(".", {file: start + "[" * 200_000})
    status, output = run_with_limits(*command.split())
    assert status == 2
    assert f"{Path(file).name} is nested too deeply" in output


def test_skill_over_max_files_loads_without_listing_or_install():
    directory = write_skill("skills/a")
    for n in range(20_001):
        os.link(directory / "SKILL.md", directory / f"{n}.md")
    assert "too many files to list" in run_with_limits("show", "a")[1]
    assert "more than 20,000 files" in run_with_limits("show", "a", ".")[1]
    status, output = run_with_limits("install", "./skills", "--yes")
    assert status == 2
    assert "20,000" in output


def test_oversized_archive_is_refused():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a/SKILL.md", "---\ndescription: A.\n---\n")
        archive.writestr("a/zeros", "")
        archive.getinfo("a/zeros").file_size = 3 << 30
    status, output = run_with_limits("install", "a.zip", "--yes")
    assert status == 2
    assert "exceeds the limit of 1,073,741,824 bytes" in output
    assert not Path(".skillkit/skills/a").exists()


def test_query_is_truncated_at_limit():
    write_skill("skills/zebra", "Counts zebras.")
    write_skill("skills/yak", "Shaves yaks.")
    filler = [" ".join(f"w{part}x{n}" for n in range(10_000)) for part in range(10)]
    assert run_with_limits("search", "zebras", *filler, "yaks") == (0, "zebra  Counts zebras.\n")


def test_large_output_is_truncated_to_one_page():
    write_skill("skills/a", files={"flood.sh": "yes | head -c 700000000"})
    status, output = run_with_limits("run", "a", "flood.sh")
    assert status == 0
    assert "cut" in output
