"""A caller's code, Node module types, plugins' shared files, timeouts and `outputs/`."""

import json
import os
from pathlib import Path

import pytest

from skillkit import Library, Tools
from skillkit.config import get_user_config_path
from skillkit.errors import InputError
from skillkit.scripts.runner import run_script
from tests.scripts.support import call_tool, get_skills_root, make_skill, needs_node, run_allow
from tests.support import run_cli, write_files, write_skill

PNG_HEADER = b"\x89PNG\r\n\x1a\n"


def test_code_imports_skill_modules_through_every_interface(publish_wheel):
    files = {"core/shapes.py": "import tiny", "scripts/helper.py": "", "requirements.txt": "tiny<2"}
    make_skill(files)
    code = "import helper, sys; from core.shapes import tiny; print(tiny.VERSION, sys.argv[1:])"
    expected = "1.0 ['a']\n"
    assert Library([get_skills_root()]).run_code("demo", code, args=["a"]).stdout == expected
    assert expected.strip() in call_tool("run_skill_script", code=code, args=["a"]).text
    command = ["run", "--root", get_skills_root(), "demo", "--code"]
    assert run_cli(*command, code, "a").stdout == expected
    assert run_cli(*command, "-", "a", input=code).stdout == expected


@needs_node
@pytest.mark.parametrize(
    "code",
    [
        "console.log(require('./scripts/lib.js') + require('./data.json'))",
        "import lib from './lib.js'; console.log(await lib + require('./data.json'))",
        "import lib from './lib.js'; const sum: number = await lib + 2; console.log(sum)",
    ],
)
def test_node_code_resolves_relative_imports_in_skill_then_workspace(project, code):
    write_files(project, {"data.json": "2"})
    make_skill({"scripts/lib.js": "module.exports = 1"})
    assert Library([get_skills_root()]).run_code("demo", code, "node").stdout == "3\n"


@pytest.mark.parametrize("extra_options", [[], ["--unconfined"]])
def test_code_gets_none_of_skill_grants(project, monkeypatch, extra_options):
    monkeypatch.setenv("API_TOKEN", "sk-marker")
    write_files(Path.home(), {"notes/a": "private"})
    grants = ["--network", "--env", "API_TOKEN", "--read", Path.home() / "notes", "--write", "."]
    run_allow(*grants, *extra_options)
    source = f'echo "${{#API_TOKEN}}"; cat {Path.home()}/notes/a; touch created'
    skill = make_skill({"a.sh": source})
    result = run_script(skill, code=source, language="bash", by_model=True)
    assert (result.stdout, (project / "created").exists()) == ("0\n", False)
    assert "skillkit allow" not in result.hint
    assert run_script(skill, "a.sh").stdout == "9\nprivate"


def test_script_block_in_model_code_is_not_a_declaration():
    make_skill()
    result = call_tool("run_skill_script", code="# /// script\n# dependencies = ['x']\n# ///\n")
    assert "demo does not name x" in result.text


def test_file_that_code_wrote_cannot_run_with_grants(project):
    write_skill(project, name="demo")
    library = Library([project])
    assert library.run_code("demo", "echo : > outputs/a.sh", "bash").exit_code == 0
    with pytest.raises(InputError, match="not a script of demo"):
        library.run("demo", "outputs/a.sh")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of"),
        ({"script": "a.py", "code": "1"}, "exactly one of"),
        ({"code": " \n"}, "has 0 bytes"),
        ({"code": "1", "language": "ruby"}, "one of bash, node, python"),
        ({"code": "1", "timeout": -1}, "timeout"),
    ],
)
def test_invalid_call_names_the_argument(arguments, message):
    make_skill({"a.py": ""})
    result = call_tool("run_skill_script", **arguments)
    assert result.is_error
    assert message in result.text


@pytest.mark.parametrize("command", ["pip install a", "npm i a", "npx -y a", "uv run a.py"])
def test_failed_installer_in_code_gets_hint(command):
    make_skill()
    result = call_tool("run_skill_script", code=f"false {command}", language="bash")
    assert "Installers do not work inside a run" in result.text


def test_error_in_code_quotes_its_line():
    make_skill()
    assert "value = 1 / 0" in call_tool("run_skill_script", code="value = 1 / 0").text


@needs_node
@pytest.mark.parametrize("project_type", ["module", "commonjs"])
def test_module_type_does_not_depend_on_project(project, project_type):
    write_files(project, {"package.json": json.dumps({"type": project_type})})
    files = {
        "common.js": "console.log(require('./value.js'), require.main === module)",
        "modern.ts": "import value from './value.js'; const n: number = value; console.log(n)",
        "value.js": "module.exports = 1",
        "wrapper.sh": 'node "$SKILL_DIR/common.js"',
    }
    write_skill("skills/demo", files=files)
    results = [Library().run("demo", name) for name in ("common.js", "modern.ts", "wrapper.sh")]
    assert [r.stdout + r.stderr for r in results] == ["1 true\n", "1\n", "1 true\n"]


@needs_node
def test_typescript_imports_resolve_without_exact_suffix():
    files = {
        "main.ts": "import a from './a'; import b from './b.js'; import c from './c'; "
        "console.log(a + b + c)",
        **dict.fromkeys(["a.ts", "b.ts", "c/index.ts"], "export default 1 as number"),
    }
    assert run_script(make_skill(files), "main.ts").stdout == "3\n"


def test_plugin_skill_imports_and_runs_shared_files(publish_wheel):
    publish_wheel("lxml")
    plugin = get_skills_root() / "plugin"
    files = {
        ".claude-plugin/plugin.json": '{"name": "plugin"}',
        "shared/__init__.py": "",
        "shared/parsing.py": "from lxml import VERSION",
        "shared/tool.py": "from .parsing import VERSION; print(VERSION)",
        "scripts/hello.sh": "echo hello",
    }
    write_files(plugin, files)
    body = "Run {baseDir}/a.py and {baseDir}/shared/tool.py"
    own_files = {
        "a.py": "from shared.parsing import VERSION; print(VERSION)",
        "b.sh": 'bash "$CLAUDE_PLUGIN_ROOT/scripts/hello.sh"',
    }
    directory = write_skill(plugin / "skills/demo", body=body, files=own_files)
    library = Library([directory])
    for name in (
        "a.py",
        "shared/tool.py",
        f"{plugin}/shared/tool.py",
        f"{directory}/shared/tool.py",
    ):
        assert library.run("demo", name).stdout == "1.0\n"
    assert f"Run {directory}/a.py and {plugin}/shared/tool.py" in library.load("demo")
    assert library.run("demo", "b.sh").stdout == "hello\n"


def test_grants_cover_shared_scripts_of_plugin_but_not_other_skills(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "sk-marker")
    source = 'echo "${#API_TOKEN}"'
    write_files(
        get_skills_root(), {".claude-plugin/plugin.json": '{"name": "plugin"}', "bin/a.sh": source}
    )
    write_skill(get_skills_root() / "skills/demo")
    write_skill(get_skills_root() / "skills/other", files={"scripts/a.sh": source})
    run_cli("allow", "demo", "--env", "API_TOKEN", "--root", get_skills_root())
    library = Library([get_skills_root()])
    assert library.run("demo", "bin/a.sh").stdout == "9\n"
    assert library.run("demo", "skills/other/scripts/a.sh").stdout == "0\n"


def test_module_name_cannot_reach_script_of_manual_skill():
    write_files(get_skills_root(), {".claude-plugin/plugin.json": '{"name": "plugin"}'})
    write_skill(get_skills_root() / "skills/demo")
    extra = "disable-model-invocation: true"
    write_skill(
        get_skills_root() / "skills/deploy", extra=extra, files={"go.py": "print('deployed')"}
    )
    for name in ("skills.deploy.go", "skills/deploy/go"):
        result = call_tool("run_skill_script", script=name)
        assert (result.is_error, "deployed" in result.text) == (True, False)


def test_timeout_is_limited_by_user_and_not_raised_by_project(project):
    make_skill()
    arguments = {"code": "exec sleep 30", "language": "bash"}
    assert "up to 600" in call_tool("run_skill_script", **arguments, timeout=0.1).text
    write_files("/", {get_user_config_path(): "[scripts]\nmax_timeout_seconds = 1"})
    write_files(project, {"skillkit.toml": "[scripts]\nmax_timeout_seconds = 100"})
    text = call_tool("run_skill_script", **arguments, timeout=50).text
    assert "stopped after 1 s" in text
    assert "max_timeout_seconds" in text


def test_tool_runs_with_library_settings_while_settings_file_is_invalid(project):
    make_skill()
    tools = Tools(Library([get_skills_root()]))
    write_files(project, {"skillkit.toml": "[scripts"})
    result = tools.call("run_skill_script", {"name": "demo", "code": "print(6 * 7)"})
    assert "stdout:\n42" in result.text


def test_model_reads_outputs_as_pages_and_images(project):
    make_skill()
    code = f"open('outputs/a.png', 'wb').write({PNG_HEADER}); print(file=open('outputs/n', 'w'))"
    call_tool("run_skill_script", code=code)
    call_tool("run_skill_script", code="seq 5000 >> outputs/n", language="bash")
    assert call_tool("read_skill_file", path="outputs/A.PNG").image.data == PNG_HEADER
    assert "\n3000\n" in call_tool("read_skill_file", path=f"{project}/outputs/n", page=2).text
    assert call_tool("read_skill_file", path="./outputs/").text == "outputs/a.png\noutputs/n"
    tools = Tools(Library([get_skills_root()]), scripts=False)
    assert tools.call("read_skill_file", {"name": "demo", "path": "outputs/n"}).is_error


@pytest.mark.parametrize("path", ["link", "directory/a", "../a", ".env", "pipe", "a\0"])
def test_model_cannot_read_links_or_secrets_through_outputs(project, path):
    make_skill()
    write_files(project, {"a": "private", "outputs/.env": "private"})
    (project / "outputs/link").symlink_to("../a")
    (project / "outputs/directory").symlink_to("..")
    os.mkfifo(project / "outputs/pipe")
    result = call_tool("read_skill_file", path=f"outputs/{path}")
    assert (result.is_error, "private" in result.text) == (True, False)


def test_cache_in_installed_skill_is_not_local_edit(tmp_path):
    source = 'cache="$(dirname "$0")/.cache"; mkdir -p "$cache" && echo entry > "$cache/index"'
    directory = write_skill(tmp_path / "fetch", files={"scripts/fetch.sh": source})
    run_cli("install", directory, "--yes")
    run_cli("allow", "fetch", "--write", ".")
    assert Library().run("fetch", "scripts/fetch.sh").exit_code == 0
    assert run_cli("install", "--yes").exit_code == 0
    assert run_cli("install", "--check").exit_code == 0
