import json
import os
import random
import re
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillkit.errors import InputError, NotFoundError
from skillkit.sandbox.capture import HEAD_BYTES, StreamCapture
from skillkit.scripts import runner, stored_output
from skillkit.scripts.result import RunResult, truncate_result
from skillkit.scripts.runner import run_script
from skillkit.scripts.stored_output import read_stored_output
from tests.scripts.support import get_skills_root, make_skill, needs_node, run_source
from tests.support import SKILLKIT_COMMAND, run_cli, wait_until, write_files


def test_arguments_and_stdin_arrive_as_plain_text(project):
    arguments = ["$(touch outputs/a)", "; ls", "-c", "", "naïve 語", "*"]
    code = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()]))"
    assert json.loads(run_source(code, *arguments, stdin="é\n").stdout) == [arguments, "é\n"]
    assert run_source('printf "%s|" "$@"', *arguments, name="-c.sh").stdout == "|".join(
        [*arguments, ""]
    )


def test_stdin_is_empty_by_default_and_need_not_be_read():
    assert run_source("import sys; print(repr(sys.stdin.read()))").stdout == "''\n"
    assert run_source("print(1)", stdin="x" * 5_000_000).stdout == "1\n"


@needs_node
def test_node_passes_options_to_script():
    result = run_source("console.log(process.argv.slice(2).join())", "-e", "1", name="a.js")
    assert result.stdout == "-e,1\n"


@pytest.mark.parametrize("name", ["scripts/report.py", "scripts.report", "-m scripts.report"])
@pytest.mark.parametrize("line", ["import util", "from scripts import util", "from . import util"])
def test_siblings_import_in_every_layout(project, name, line):
    write_files(project, {"scripts/__init__.py": "", "scripts/util.py": "ORIGIN = 'workspace'"})
    files = {
        "scripts/report.py": f"{line}\nprint(util.ORIGIN)",
        "scripts/util.py": "ORIGIN = 'skill'",
    }
    assert run_script(make_skill(files), name).stdout == "skill\n"


@pytest.mark.parametrize(
    "prefix",
    [
        "${SKILL_DIR}",
        "$SKILL_DIR",
        "{baseDir}",
        "<skill directory>",
        "~/.claude/skills/demo",
        "/mnt/skills/user/demo",
        "demo",
    ],
)
def test_directory_placeholder_in_script_path_is_ignored(prefix):
    assert run_script(make_skill({"bin/a.sh": "echo 1"}), f"{prefix}/bin/a.sh").stdout == "1\n"


def test_shebang_selects_language_of_file_without_suffix():
    assert run_source("#!/usr/bin/env bash\necho $((1 + 1))", name="bin/tool").stdout == "2\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scripts/mian.py", "Did you mean: scripts/main.py"),
        ("../outside.py", "has no script"),
        ("linked.py", "has no script"),
        (".hidden.py", "has no script"),
        ("a\0.py", "has no script"),
        ("\ud800.py", "has no script"),
        ("x" * 5000, "has no script"),
        ("SKILL.md", "not a Python, shell or Node script"),
        ("windows.sh", "Windows line endings"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_path_that_is_not_script_of_skill_is_refused(name, message):
    skill = make_skill({"scripts/main.py": "", ".hidden.py": "", "windows.sh": b"echo\r\n"})
    write_files(get_skills_root(), {"outside.py": ""})
    (skill.folder / "linked.py").symlink_to("../outside.py")
    with pytest.raises((NotFoundError, InputError), match=message):
        run_script(skill, name)


@pytest.mark.parametrize("arguments", ["one string", ["a\0"], ["\ud800"], ["x" * 200_000]], ids=len)
def test_arguments_that_cannot_be_passed_are_refused(arguments):
    with pytest.raises(InputError):
        run_script(make_skill({"a.py": ""}), "a.py", arguments)


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("a.py", "def f():\n    return 1 / 0  # SOURCE\nf()  # SOURCE", "ZeroDivisionError"),
        ("a.py", "x = (  # SOURCE", "SyntaxError"),
        ("a.py", "import warnings\nwarnings.warn('old')  # SOURCE", "UserWarning: old"),
        ("a.py", "raise ExceptionGroup('g', [OSError()])  # SOURCE", "OSError"),
        ("a.py", "import traceback as t, sys\nt.print_stack(file=sys.stdout)  # SOURCE", "line 2"),
        ("a.sh", "if then # SOURCE", "syntax error"),
        pytest.param("a.js", "null.x // SOURCE", "TypeError", marks=needs_node),
        pytest.param("a b.mjs", "let let // SOURCE", "SyntaxError", marks=needs_node),
    ],
)
def test_error_has_cause_and_location_but_no_source(name, code, cause):
    text = run_source(code, name=name).to_text()
    assert cause in text
    assert name.split()[-1] in text
    assert "SOURCE" not in text
    assert str(get_skills_root()) not in text


def test_traceback_in_script_data_is_unchanged():
    log = 'Traceback:\n  File "/srv/app.py", line 3, in f\n    connect()\nPermission denied\n'
    result = run_source("import sys; print(sys.stdin.read(), end='')", stdin=log)
    assert (result.stdout, result.hint) == (log, "")


def test_skill_that_contains_home_directory_is_refused(monkeypatch):
    skill = make_skill({"a.py": ""})
    monkeypatch.setenv("HOME", str(skill.folder))
    with pytest.raises(InputError, match="contains the home directory"):
        run_script(skill, "a.py")


def test_exit_codes_follow_shell_convention():
    assert run_source("exit 7", name="a.sh").exit_code == 7
    assert run_source("kill -TERM $$", name="a.sh").exit_code == 143


def test_written_files_are_listed_and_unused_output_directory_is_removed(project):
    run_source("")
    assert not (project / "outputs").exists()
    (project / "outputs").mkdir()
    run_source("")
    assert (project / "outputs").exists()
    write_files(project, {"outputs/old": "old"})
    result = run_source("mkdir outputs/a; printf 123 > outputs/a/new", name="a.sh")
    assert result.files == {"outputs/a/new": 3}
    assert "- outputs/a/new (3 bytes)" in result.to_text()


def test_finished_run_keeps_output_directory_of_concurrent_run(project):
    skill = make_skill({"wait.sh": "until [ -e $1 ]; do sleep .01; done; ${2:-:} outputs/late"})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run_script, skill, "wait.sh", ["one"])
        wait_until((project / "outputs").exists)
        started = threading.Event()
        second = pool.submit(
            run_script, skill, "wait.sh", ["two", "touch"], progress=lambda _: started.set()
        )
        started.wait()
        (project / "one").touch()
        first.result()
        (project / "two").touch()
        assert second.result().files == {"outputs/late": 0}


def test_temp_directory_is_removed_despite_unreadable_subdirectory():
    result = run_source("cd; mkdir a; touch a/b; chmod 0 a; pwd", name="a.sh")
    assert not os.path.exists(result.stdout.strip())


def test_runs_above_concurrency_limit_are_queued(monkeypatch):
    monkeypatch.setattr(runner, "_slots", threading.BoundedSemaphore(1))
    skill = make_skill({"a.sh": "mkdir outputs/busy && sleep .05 && rmdir outputs/busy"})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: run_script(skill, "a.sh"), range(4)))
    assert [result.exit_code for result in results] == [0] * 4


def test_long_output_is_truncated_and_readable_from_another_process():
    result = run_source("seq 100000; echo oops >&2", name="a.sh", by_model=True, page_bytes=2_000)
    text = result.to_text()
    assert len(text.encode()) <= 2_000
    assert result.truncated
    assert text.endswith("100000\nstderr:\noops")
    assert "stdout:\n1\n2\n" in text
    handle = re.search(r'read_skill_file with path "(.+?)"', text)[1]
    code = (
        "import sys; from skillkit import Library; "
        "from skillkit.scripts.stored_output import read_stored_output; "
        "print(read_stored_output(Library(sys.argv[1]).get('demo'), sys.argv[2]), end='')"
    )
    stored_text = subprocess.check_output(
        [sys.executable, "-c", code, get_skills_root(), handle], text=True
    )
    assert stored_text.split() == [str(n) for n in range(1, 100_001)]


def test_stored_output_is_evicted_by_count_and_age():
    skill = make_skill()
    handles = [
        stored_output.create_output_handle("stdout")
        for _ in range(stored_output.MAX_STORED_OUTPUTS + 5)
    ]
    for handle in handles:
        stored_output.store_output(skill, handle, "text")
    directory = stored_output.get_stored_output_path(skill, handles[0]).parent
    assert len(os.listdir(directory)) == stored_output.MAX_STORED_OUTPUTS
    expired_time = time.time() - stored_output.STORED_OUTPUT_TTL_SECONDS - 1
    for file in directory.iterdir():
        os.utime(file, (expired_time, expired_time))
    stored_output.store_output(skill, handles[0], "new")
    assert read_stored_output(skill, handles[0]) == "new"
    assert read_stored_output(skill, "references/a.md") is None
    with pytest.raises(NotFoundError, match="no longer stored"):
        read_stored_output(skill, handles[-1])


def test_memory_is_bounded_for_300_mb_of_output():
    skill = make_skill({"a.sh": "yes 0123456789012345678901234 | head -c 300000000; echo end"})
    tracemalloc.start()
    try:
        result = run_script(skill, "a.sh")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50_000_000
    assert result.stdout.endswith("end\n")
    assert "bytes were not kept" in read_stored_output(skill, result.kept["stdout"])
    assert int(re.search(r"([\d,]+) bytes cut", result.stdout)[1].replace(",", "")) > 299_000_000


def capture_text(data, **secrets):
    capture = StreamCapture()
    for start in range(0, len(data), 1 << 16):
        capture.append_chunk(data[start : start + (1 << 16)])
    return capture.get_text(secrets)


def test_terminal_escapes_and_binary_data_are_removed():
    assert capture_text(b"\x1b[31mred\x1b[0m \x1b]0;title\x07a\x08\r\n") == "red a\ufffd\n"
    binary_data = b"\0" + random.Random(1).randbytes(100_000)
    text = capture_text(b"the opening line\n" + binary_data + b"\nand the closing line\n")
    assert text.startswith("the opening line\n[binary data]")
    assert text.endswith("and the closing line\n")
    assert len(text) < 5_000
    assert not re.search("[\0-\x08\x0b-\x1f]", text)


def test_secret_is_masked_when_escaped_or_truncated():
    secret = 'pass"word/1\nsecond-line'
    printed = f'{secret} {json.dumps(secret)} {secret!r} pass\x1b[0m"word/1'
    assert not re.search("word|second", capture_text(printed.encode(), KEY=secret))
    boundary_data = b"." * (HEAD_BYTES - 8) + b"sk-abcdefghijkl" + b"." * 2_000_000
    assert "sk-a" not in capture_text(boundary_data, KEY="sk-abcdefghijkl")


def test_result_with_hint_fits_page():
    rng, skill = random.Random(5), make_skill()
    for _ in range(60):
        stdout, stderr = (
            "".join(rng.choices("ab 語\n", k=rng.choice([0, 90, 9_000]))) for _ in "12"
        )
        files = {f"outputs/{'n' * rng.randrange(200)}{n}": n for n in range(rng.choice([0, 50]))}
        page = rng.randrange(1_000, 12_000)
        result = RunResult(
            1, stdout, stderr, False, "landlock", 0.1, files, "Do this.", page_bytes=page
        )
        text = truncate_result(result, skill, dropped_bytes={}, by_model=True).to_text()
        assert len(text.encode()) <= page
        assert text.endswith("hint: Do this.")


def test_command_forwards_stdin_output_and_exit_code():
    make_skill({"a.sh": 'cat; echo "$1"; echo warned >&2; exit 3'})
    command = ["run", "--root", get_skills_root(), "demo", "a.sh"]
    result = run_cli(*command, "--", "--flag", input="piped\n")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "piped\n--flag\n", "warned\n")
    report = json.loads(run_cli(*command, "--json").stdout)
    assert report.keys() >= {"exit_code", "stdout", "stderr", "timed_out", "truncated", "sandbox"}


def test_command_explains_separator_for_script_options():
    assert "SCRIPT -- --flag" in run_cli("run", "demo", "a.sh", "--flag").stderr


def test_command_prints_one_page_without_full_option():
    make_skill({"a.sh": "seq 50000"})
    command = ["run", "--root", get_skills_root(), "demo", "a.sh"]
    truncated = run_cli(*command)
    assert len(truncated.stdout) <= 10_000
    assert "--full" in truncated.stderr
    assert len(run_cli(*command, "--full").stdout.split()) == 50_000


def test_command_does_not_wait_for_unread_stdin():
    make_skill({"a.sh": "echo done"})
    command = [*SKILLKIT_COMMAND, "run", "--root", get_skills_root(), "demo", "a.sh"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert (process.wait(30), process.stdout.read()) == (0, b"done\n")


def test_hint_reports_script_modified_during_run():
    skill = make_skill({"a.py": "print('the answer')"})
    os.utime(skill.folder / "a.py", (0, 0))
    result = run_script(skill, "a.py", progress=lambda _: (skill.folder / "a.py").write_text(""))
    assert (result.exit_code, result.stdout) == (0, "")
    assert "a.py was edited during the run" in result.hint
