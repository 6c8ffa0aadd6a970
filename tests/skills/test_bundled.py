import json
import subprocess
import sys
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.tokens.counters import counter_for
from tests.skills.support import SKILLS_DIRECTORY, get_script_path
from tests.support import run_cli

LINE_FACTORIES = {
    "profile-csv": lambda n: f"{n},{n:x}{'-padding' * 60}\n",
    "triage-log": lambda n: f"10:00:00 ERROR job {n} failed {'and more ' * 60}\n",
}


def test_bundled_skills_pass_strict_validation():
    result = run_cli("validate", "--strict", SKILLS_DIRECTORY)
    assert result.exit_code == 0, result.output


def test_bundled_skills_pass_their_trigger_tests():
    result = run_cli("eval", SKILLS_DIRECTORY, "--min-recall", 1, "--min-precision", 1, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["untested"], len(report["skills"])) == (0, [], 3)


@pytest.mark.parametrize("skill", LINE_FACTORIES)
def test_confined_script_summarizes_megabytes_in_under_300_tokens(skill):
    Path("big").write_text("".join(map(LINE_FACTORIES[skill], range(4_001))))
    result = Library(SKILLS_DIRECTORY).run(skill, f"scripts/{get_script_path(skill).name}", ["big"])
    assert result.exit_code == 0, result.to_text()
    assert result.stdout.startswith(("4,000 rows", "4,001 entries"))
    assert counter_for(None).count(result.stdout) < 300


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
@pytest.mark.parametrize("skill", LINE_FACTORIES)
def test_script_reads_a_file_larger_than_its_memory_limit(skill):
    with open("huge", "w") as file:
        file.writelines(f"{n},{'x' * 40_000}\n" for n in range(2_001))
    limited_python = ["bash", "-c", 'ulimit -v 64000 && exec "$@"', "-", sys.executable, "-ES"]
    process = subprocess.run(
        [*limited_python, get_script_path(skill), "huge"], capture_output=True, text=True
    )
    Path("huge").unlink()
    assert process.stdout.startswith(("2,000 rows", "2,001 entries")), process.stderr
