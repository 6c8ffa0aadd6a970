"""Timeouts and resource limits. Each script stops by itself, far below the machine's capacity."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from skillkit.config import Settings
from skillkit.sandbox.limits import ResourceLimits
from tests.sandbox.support import MAIN_BACKENDS, on_backends, run_shell
from tests.scripts.support import (
    find_process_ids,
    get_skills_root,
    make_skill,
    run_allow,
    run_source,
)
from tests.support import SKILLKIT_COMMAND, wait_until, write_files

RESTORING_SCRIPT = """
    import pathlib, time
    path = pathlib.Path("data")
    try:
        path.write_text("edited")
        time.sleep(30)
    finally:
        time.sleep(0.05)
        path.write_text("restored")
"""
RUNAWAY_SCRIPTS = {
    "memory": ("max_memory_mb", "python -c 'import time; a = b\"x\" * 90_000_000; time.sleep(9)'"),
    "processes": ("max_processes", "for n in $(seq 60); do setsid sleep 9 & done; wait"),
    "one-file": ("max_disk_mb", "head -c 60000000 /dev/zero > outputs/a"),
    "many-files": (
        "max_disk_mb",
        "for n in 1 2 3; do head -c 20000000 /dev/zero > ~/$n; done; sleep 9",
    ),
}


def write_user_limits(**limits):
    lines = [f"{name} = {value}" for name, value in limits.items()]
    write_files(os.environ["SKILLKIT_HOME"], {"config.toml": "\n".join(["[scripts]", *lines])})


@pytest.mark.parametrize("case", RUNAWAY_SCRIPTS)
def test_script_past_a_limit_is_stopped_with_a_hint_that_names_it(sandbox, case):
    setting, source = RUNAWAY_SCRIPTS[case]
    write_user_limits(**{setting: 40})
    result = run_shell(source)
    assert result.exit_code != 0
    assert not result.timed_out
    assert f"`{setting}` under [scripts] in {os.environ['SKILLKIT_HOME']}" in result.hint
    assert not find_process_ids(get_skills_root())


@on_backends("landlock")
def test_script_that_ignores_a_failed_write_gets_the_disk_hint(sandbox):
    write_user_limits(max_disk_mb=1)
    result = run_shell("head -c 2000000 /dev/zero > outputs/a; true")
    assert "`max_disk_mb`" in result.hint


@on_backends("landlock")
def test_existing_files_and_shared_pages_do_not_count_toward_limits(sandbox, project):
    write_user_limits(max_disk_mb=1, max_memory_mb=100)
    write_files(project, {"outputs/old": bytes(2_000_000), "src/old": bytes(2_000_000)})
    run_allow("--write", "src")
    source = "import os, time; a = b'x' * 40_000_000; os.fork(); os.fork(); time.sleep(0.4)"
    result = run_source(source)
    assert (result.exit_code, result.hint) == (0, "")


def test_project_settings_lower_limits_but_cannot_raise_them(project):
    write_user_limits(max_memory_mb=9_000)
    project_settings = "[scripts]\nmax_memory_mb = 20000\nmax_processes = 9999\nmax_disk_mb = 5"
    write_files(project, {"skillkit.toml": project_settings})
    expected = ResourceLimits(max_memory_mb=9_000, max_processes=512, max_disk_mb=5)
    assert ResourceLimits.from_settings(Settings.load()) == expected


@on_backends(*MAIN_BACKENDS, "seatbelt")
def test_timeout_lets_a_child_process_clean_up_and_reports_the_write_grant(sandbox, project):
    write_files(project, {"data": "original"})
    skill = make_skill({"restore.py": RESTORING_SCRIPT})
    run_allow("--write", "data")
    result = run_shell(f"python {skill.real_directory}/restore.py; echo next", timeout=0.7)
    assert (result.timed_out, result.stdout) == (True, "")
    assert (project / "data").read_text() == "restored"
    assert f"write grant was active for '{project}/data'" in result.to_text()


def test_timeout_runs_a_shell_trap(sandbox):
    result = run_shell("trap 'echo restored; exit 1' INT TERM; sleep 30 & wait", timeout=0.4)
    assert (result.timed_out, result.stdout) == (True, "restored\n")


@on_backends("bubblewrap")
def test_keyboard_interrupt_lets_the_script_clean_up(sandbox, project):
    write_files(project, {"data": "original"})
    make_skill({"restore.py": RESTORING_SCRIPT})
    run_allow("--write", "data")
    command = [*SKILLKIT_COMMAND, "run", "--root", get_skills_root(), "demo", "restore.py"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: Path("data").read_text() == "edited")
        process.send_signal(signal.SIGINT)
    assert Path("data").read_text() == "restored"


def test_child_that_exits_with_the_script_is_not_reported(sandbox):
    result = run_shell("echo text > >(cat)")
    assert (result.stdout, result.notices) == ("text\n", [])


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_node_runs_within_the_default_limits(sandbox):
    source = "require('fs').promises.writeFile('outputs/a', 'a').then(() => console.log('ok'))"
    result = run_source(source, name="main.cjs")
    assert (result.stdout, result.files) == ("ok\n", {"outputs/a": 1})
