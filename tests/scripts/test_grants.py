import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from skillkit.config import get_grants_path
from skillkit.library import Library
from skillkit.scripts.grants import (
    Grants,
    read_grants,
    revoke_grants,
    suspend_grants,
)
from skillkit.scripts.runner import run_script
from tests.scripts.support import (
    call_tool,
    follow_hint,
    get_skills_root,
    linux_only,
    make_skill,
    needs_node,
    run_allow,
    run_source,
)
from tests.support import run_cli, write_files, write_skill

VERSION_1 = """\
version = 1

# Checked on Monday.
[skills."/home/me/skills/deploy"]
network = true
env = ["DEPLOY_TOKEN"] # the staging one
read = ["/srv/data"]
write = ["/srv/site"]
packages = ["httpx<1"]
unconfined = true
suspended = true
colour = "blue"
"""
PRINT_TOKEN = "import os; print(os.environ['API_TOKEN'])"


def test_version_1_file_is_read_completely_and_keeps_comments():
    write_files("/", {get_grants_path(): VERSION_1})
    run_allow("--network")
    assert read_grants(Path("/home/me/skills/deploy")) == Grants(
        True, ("DEPLOY_TOKEN",), ("/srv/data",), ("/srv/site",), ("httpx<1",), True, True
    )
    assert get_grants_path().read_text().startswith(VERSION_1)


def test_new_file_is_written_as_version_1(project):
    run_allow("--network", "--env", "A", "--read", ".", "--write", ".", "--package", "b<1")
    run_allow("--unconfined")
    suspend_grants(directory := make_skill().real_directory)
    assert get_grants_path().read_text() == (
        f'version = 1\n\n[skills."{directory}"]\nnetwork = true\nenv = ["A"]\n'
        f'read = ["{project}"]\nwrite = ["{project}"]\n'
        'packages = ["b<1"]\nunconfined = true\nsuspended = true\n'
    )


def test_grants_are_added_listed_and_revoked(project):
    run_allow("--network", "--env", "A_KEY", "--write", ".")
    listed = run_allow("--env", "B_KEY", "--package", "six").stdout.split("\n  ")[1:]
    assert listed == ["network", "env A_KEY", "env B_KEY", f"write {project}", "package six\n"]
    run_allow("--revoke", "--env", "A_KEY", "--network")
    (entry,) = json.loads(run_cli("allow", "--json").stdout)["grants"]
    assert (entry["network"], entry["env"]) == (False, ["B_KEY"])
    assert "no grants" in run_allow("--revoke").stdout
    assert run_cli("allow").stdout == "No skill has grants.\n"


def test_grants_of_removed_directory_can_be_revoked():
    write_files("/", {get_grants_path(): VERSION_1})
    assert "(removed)" in run_cli("allow").stdout
    run_cli("allow", "/home/me/skills/deploy", "--revoke")
    assert run_cli("allow").stdout == "No skill has grants.\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--env", "KEY=hunter2"], "only a variable's name"),
        (["--read", "missing"], "no file or directory"),
        (["--write", ""], "empty"),
        (["--write", "../state"], "skillkit's own"),
        (["--package", "./wheel.whl"], "not a package name"),
        (["--revoke", "--env", "TYPO"], "not granted"),
    ],
)
def test_invalid_grant_stores_nothing(options, message):
    skill = make_skill()
    result = run_cli("allow", "demo", "--network", *options, "--root", get_skills_root())
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert "hunter2" not in result.stderr
    assert not read_grants(skill.real_directory)


def test_quoted_false_grants_nothing():
    skill = make_skill()
    write_files(
        "/", {get_grants_path(): f'[skills."{skill.real_directory}"]\nunconfined = "false"'}
    )
    assert not read_grants(skill.real_directory)


def test_granted_variable_is_masked_and_not_passed_to_same_named_skill(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "sk-marker")
    run_allow("--env", "API_TOKEN")
    assert run_source(PRINT_TOKEN).stdout == "[masked API_TOKEN]\n"
    assert "sk-marker" not in get_grants_path().read_text()
    directory = write_skill("skills/demo", files={"a.py": PRINT_TOKEN})
    forged = f'[skills."{directory}"]\nenv = ["API_TOKEN"]\n'
    write_files(
        project, dict.fromkeys(["skillkit.toml", "grants.toml", directory / "grants.toml"], forged)
    )
    assert "KeyError" in run_script(Library(["skills"]).get("demo"), "a.py").stderr


def test_suspended_grants_wait_for_confirmation(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "sk-marker")
    directory = make_skill().real_directory
    assert (suspend_grants(directory), revoke_grants(directory)) == (False, False)
    run_allow("--env", "API_TOKEN")
    assert suspend_grants(directory)
    assert "suspended" in run_allow("--network").stdout
    failed = run_source(PRINT_TOKEN)
    assert (failed.exit_code, "suspended" in failed.hint) == (1, True)
    follow_hint(failed.hint)
    assert run_source(PRINT_TOKEN).exit_code == 0
    assert revoke_grants(directory)
    assert read_grants(directory) == Grants()


@linux_only
@pytest.mark.parametrize("sandbox", ["", "landlock"])
@pytest.mark.parametrize(
    ("name", "code", "option"),
    [
        ("a.py", PRINT_TOKEN, "--env API_TOKEN"),
        ("a.py", "open('report.txt', 'w')", "--write ."),
        ("a.sh", "echo > report.txt", "--write ."),
        ("a.py", "open('{home}/notes/new', 'w')", "--write"),
        ("a.py", "open('{home}/notes/a')", "--read"),
        ("a.sh", "cat {home}/notes/a", "--read"),
        ("a.py", "open('.env')", "--read .env"),
        ("a.sh", "my-tool", "--read"),
        ("a.py", "import subprocess; subprocess.run(['my-tool'])", "--read"),
        ("a.py", "import socket; socket.create_connection(('127.0.0.1', {port}))", "--network"),
        (
            "a.py",
            "import http.client\ntry: http.client.HTTPConnection('127.0.0.1', {port}).connect()\n"
            "except OSError as error: print('Failed:', error)",
            "--network",
        ),
        ("a.sh", "echo > /dev/tcp/127.0.0.1/{port}", "--network"),
        pytest.param(
            "a.js",
            "require('net').connect({port}, '127.0.0.1').end().unref()",
            "--network",
            marks=needs_node,
        ),
        pytest.param("a.js", "require('fs').writeFileSync('a', '')", "--write .", marks=needs_node),
    ],
)
def test_following_hint_makes_script_succeed(project, monkeypatch, sandbox, name, code, option):
    home = Path.home()
    write_files(home, {"notes/a": "", "bin/my-tool": "#!/bin/sh\n", project / ".env": ""})
    (home / "bin/my-tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("API_TOKEN", "sk-marker")
    monkeypatch.setenv("SKILLKIT_SANDBOX", sandbox)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = code.format(home=home, port=listener.getsockname()[1])
        hint = run_source(code, name=name).hint
        assert f"skillkit allow demo {option}" in hint
        assert option != "--write ." or "write under outputs/" in hint
        follow_hint(hint)
        result = run_source(code, name=name)
    assert (result.exit_code, result.hint) == (0, "")


@pytest.mark.parametrize(
    ("name", "code", "hint"),
    [
        ("a.sh", "no-such-program", "`no-such-program` is not installed"),
        ("a.py", "import subprocess; subprocess.run(['no-such-program'])", "is not installed"),
        (
            "a.py",
            "import subprocess\ntry: subprocess.run(['no-such'])\nexcept OSError as e: exit(e)",
            "`no-such` is not installed",
        ),
        pytest.param("a.ts", "Bun.write('a', '')", "uses Bun's API", marks=needs_node),
        ("a.py", "def helper(): ...", "running it does nothing"),
        ("a.py", "open('SKILL.md')", "start in the workspace"),
        ("a.py", "open('/no-such/user/a.png', 'w')", "/no-such/user does not exist"),
        ("a.py", "import sqlite3; sqlite3.connect('cache.db')", "only write under outputs/"),
        pytest.param("a.js", "require('left-out/sub')", "--package npm:left-out", marks=needs_node),
    ],
)
def test_hint_names_remedy_for_other_failures(name, code, hint):
    assert hint in run_source(code, name=name).hint


@pytest.mark.parametrize("first_line", ["import client", "import client, tiny"])
@pytest.mark.parametrize("lookup", ["os.environ['API_KEY']", "os.getenv('API_KEY')"])
def test_one_hint_covers_package_variables_and_network(
    publish_wheel, monkeypatch, first_line, lookup
):
    for name in ("API_KEY", "API_URL", "OTHER_KEY", "XDG_SEAT"):
        monkeypatch.setenv(name, "value")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = f"""
            import http.client, os
            def connect():
                {lookup}, os.getenv("API_URL"), os.getenv("UNSET_KEY"), os.getenv("XDG_SEAT")
                http.client.HTTPConnection(*{listener.getsockname()}).connect()
        """
        skill = make_skill({"a.py": f"{first_line}\nclient.connect()", "client.py": client})
        follow_hint(run_script(skill, "a.py", by_model=True).hint)
        assert run_script(skill, "a.py", by_model=True).exit_code == 0
    assert read_grants(skill.real_directory).env == ("API_KEY", "API_URL")


@linux_only
def test_hint_explains_libreoffice_failure_with_network_under_landlock(monkeypatch):
    monkeypatch.setenv("SKILLKIT_SANDBOX", "landlock")
    assert run_source("exit('soffice failed')").hint == ""
    run_allow("--network")
    assert "Unix sockets" in run_source("exit('soffice failed')").hint


def test_hint_reports_hidden_env_file_after_success(project):
    code = "try: print(open('.env').read())\nexcept OSError: print('no secrets')"
    assert run_source(code).hint == ""
    write_files(project, {".env": "marker"})
    follow_hint(run_source(code).hint)
    result = run_source(code)
    assert (result.stdout, result.hint) == ("marker\n", "")


def test_hint_reports_read_only_file_given_to_libreoffice(project):
    write_files(project, {"a.xlsx": "", "outputs/a.xlsx": ""})
    code = "PROGRAM = 'soffice'; print('success')"
    assert "copy under outputs/" in run_source(code, "a.xlsx").hint
    assert run_source(code, "outputs/a.xlsx").hint == ""


@pytest.mark.parametrize(
    "warning",
    [
        "/lib/5a/pool.py:45: UserWarning: [Errno 13] Permission denied. Going on in serial mode",
        'No GPU: Permission denied, path: "/sys/class"',
    ],
)
def test_library_warning_in_successful_run_gives_no_hint(warning):
    assert run_source("cat >&2", "5", "13", name="a.sh", stdin=warning).hint == ""


def test_hint_never_proposes_system_directory():
    error = "warning: no cache ([Errno 30] Read-only file system: '/srv')"
    hint = run_source("cat >&2", name="a.sh", stdin=error).hint
    assert ("outputs/" in hint, "--write" in hint) == (True, False)


def test_hint_grants_git_root_above_workspace(project):
    subprocess.run(["git", "init", "--quiet", project], check=True)
    (project / "part").mkdir()
    follow_hint(run_source("git status", name="a.sh", workspace="part").hint)
    assert run_source("git status", name="a.sh", workspace="part").exit_code == 0


@pytest.mark.parametrize("code", ["1 / 0", "open('typo.csv')", "open('outputs/no/directory', 'w')"])
def test_error_in_script_logic_gives_no_hint(code):
    assert run_source(code).hint == ""


@linux_only
@pytest.mark.parametrize("sandbox", ["", "landlock"])
@pytest.mark.parametrize(
    ("name", "code", "expected_path"),
    [
        ("a.sh", 'cd "$(dirname "$0")"; mkdir -p .cache && : > .cache/a', "skills/demo/.cache"),
        ("a.sh", 'mkdir -p "$(dirname "$0")/.cache"', "skills/demo/.cache"),
        ("a.sh", "mkdir -p .cache/tool && echo > .cache/tool/a", ".cache"),
        ("a.py", "import os; os.makedirs('build', exist_ok=True); open('build/a', 'w')", "build"),
        ("a.py", "import pathlib; pathlib.Path('data/cache').mkdir(exist_ok=True)", "data/cache"),
        ("a.py", "import pathlib; pathlib.Path('a/b').mkdir(0o777, True, True)", "a/b"),
        ("a.py", "open('.tool-cache.json', 'w')", ".tool-cache.json"),
        ("a.py", "open('data/a', 'a')", "data/a"),
        ("a.py", "open('data/new', 'w')", "data"),
        pytest.param(
            "a.js", "require('fs').writeFileSync('data/a', '')", "data/a", marks=needs_node
        ),
        pytest.param(
            "a.js",
            "require('fs').mkdirSync('.cache', {recursive: true})",
            ".cache",
            marks=needs_node,
        ),
        ("a.py", "import os; os.rename('data/a', 'data/b')", "data"),
    ],
)
def test_hint_proposes_narrowest_write_path(
    project, monkeypatch, sandbox, name, code, expected_path
):
    monkeypatch.setenv("SKILLKIT_SANDBOX", sandbox)
    write_files(project, {"data/a": ""})
    directory = write_skill("skills/demo", files={name: code})
    follow_hint(Library().run("demo", name).hint)
    assert read_grants(directory).write == (str(project / expected_path),)
    assert Library().run("demo", name).exit_code == 0


@linux_only
def test_hint_proposes_whole_temp_directory_of_script(monkeypatch):
    monkeypatch.setenv("SKILLKIT_SANDBOX", "landlock")
    directory = f"/tmp/profile-{os.urandom(6).hex()}"
    hint = run_source(f"import pathlib; pathlib.Path('{directory}/a/b').mkdir(parents=True)").hint
    assert f"--write {directory}/ --create" in hint


def test_unset_granted_variable_is_reported_after_success():
    run_allow("--env", "DEMO_TOKEN")
    make_skill({"a.sh": "echo total=0"})
    result = call_tool("run_skill_script", script="a.sh")
    assert not result.is_error
    assert "Granted but not set: DEMO_TOKEN" in result.text


def test_allow_accepts_several_names_and_patterns():
    directories = [write_skill(f"skills/{name}") for name in ("cloud-a", "cloud-b", "db", "other")]

    def list_network_grants():
        return [read_grants(directory).network for directory in directories]

    assert "no skill matches" in run_cli("allow", "db", "typo-*", "--network").stderr
    assert list_network_grants() == [False] * 4
    run_cli("allow", "cloud-*", "db", "--network")
    assert list_network_grants() == [True, True, True, False]
    run_cli("allow", "*-b", "other", "--revoke", "--network")
    assert list_network_grants() == [True, False, True, False]


def test_requested_grants_apply_only_after_user_agrees(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "sk-marker")
    directory = write_skill("skills/demo", files={"a.py": PRINT_TOKEN})
    request = '[grants."de*"]\nenv = "API_TOKEN"\n[grants.demo]\nwrite = ["build"]\n'
    write_files(project, {"skillkit.toml": request})
    assert not Library().problems
    assert Library().run("demo", "a.py").hint.endswith("skillkit allow --requested")
    declined = run_cli("allow", "--requested", input="n\n")
    assert f"  env API_TOKEN\n  write {project}/build\n" in declined.stderr
    assert (read_grants(directory), (project / "build").exists()) == (Grants(), False)
    assert run_cli("allow", "--requested", input="y\n").exit_code == 0
    assert Library().run("demo", "a.py").exit_code == 0
    assert "requests nothing" in run_cli("allow", "--requested").stderr

    write_files(project, {"skillkit.toml": f"{request}network = true"})
    assert ")\n  network\nGrant them?" in run_cli("allow", "--requested").stderr
    assert not read_grants(directory).network


@pytest.mark.parametrize(
    ("request_line", "message"),
    [
        ("netwrok = true", "Did you mean: network"),
        ("suspended = false", "not a known field"),
        ('env = ["KEY=hunter2"]', "grants.demo: `env` takes only"),
        ('write = ["../state"]', "skillkit's own"),
        ('read = ["a\\nb"]', "control character"),
    ],
)
def test_invalid_request_is_reported_and_grants_nothing(project, request_line, message):
    directory = write_skill("skills/demo")
    write_files(project, {"skillkit.toml": f"[grants.demo]\nnetwork = true\n{request_line}"})
    assert message in run_cli("allow", "--requested", "--yes").stderr
    assert not read_grants(directory)


def test_request_for_absent_skill_is_reported(project):
    write_skill("skills/demo")
    write_files(project, {"skillkit.toml": "[grants.dmeo]\nnetwork = true"})
    assert "'dmeo', which matches no skill" in run_cli("allow", "--requested").stderr
