"""Real installs by uv and npm, from packages that these tests build."""

import json
import os
import shutil
import sys
import threading
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skillkit.config import get_state_directory, get_user_config_path
from skillkit.errors import InputError, SkillkitError
from skillkit.scripts.runner import run_script
from tests.scripts.support import (
    follow_hint,
    get_skills_root,
    make_skill,
    needs_node,
    run_allow,
    run_source,
)
from tests.support import run_cli, write_files

PRINT_TINY_VERSION = "import tiny; print(tiny.VERSION)"


def test_environment_is_built_once_and_is_read_only(publish_wheel, project):
    write_files(project, {"uv.toml": "a project's settings are never read"})
    source = f"# /// script\n# dependencies = ['tiny<2']\n# ///\n{PRINT_TINY_VERSION}"
    messages = []
    for _ in range(2):
        result = run_source(f"{source}\nopen(tiny.__file__, 'w')", progress=messages.append)
        assert (result.stdout, result.exit_code) == ("1.0\n", 1)
    assert messages.count("Installing tiny<2") == 1


def test_concurrent_installs_share_one_environment(publish_wheel):
    skill = make_skill({"a.py": PRINT_TINY_VERSION, "requirements.txt": "tiny"})
    with ThreadPoolExecutor(3) as pool:
        assert {r.stdout for r in pool.map(run_script, [skill] * 3, ["a.py"] * 3)} == {"2.0\n"}


def test_interrupted_or_damaged_install_is_repeated(publish_wheel):
    cancel = threading.Event()

    def cancel_when_install_starts():
        while not cancel.wait(0.001):
            if any(get_state_directory("cache").glob("environments/*/python")):
                cancel.set()

    threading.Thread(target=cancel_when_install_starts, daemon=True).start()
    with pytest.raises(SkillkitError, match="cancelled"):
        run_source(PRINT_TINY_VERSION, packages=["tiny"], cancel=cancel)
    assert run_source(PRINT_TINY_VERSION, packages=["tiny"]).stdout == "2.0\n"
    next(get_state_directory("cache").glob("environments/**/tiny.py")).unlink()
    assert run_source(PRINT_TINY_VERSION, packages=["tiny"]).stdout == "2.0\n"


def test_script_runs_when_cache_is_unusable(publish_wheel):
    make_skill()
    shutil.rmtree(get_state_directory("cache"), ignore_errors=True)
    write_files("/", {get_state_directory("cache"): "not a directory"})
    assert run_source(PRINT_TINY_VERSION, packages=["tiny"]).stdout == "2.0\n"


def test_source_distribution_is_never_built(publish_wheel, tmp_path):
    write_files(tmp_path, {"source-1.0/setup.py": f"open('{tmp_path}/escaped', 'w')"})
    shutil.make_archive(tmp_path / "source-1.0", "gztar", tmp_path, "source-1.0")
    with pytest.raises(SkillkitError, match="cannot install source"):
        run_source("", packages=["source"])


@pytest.mark.parametrize(("user_value", "project_value"), [("false", "true"), ("true", "false")])
def test_either_settings_file_disables_installs(project, user_value, project_value):
    format_setting = "[scripts]\ninstall = {}\n".format
    write_files("/", {get_user_config_path(): format_setting(user_value)})
    write_files(project, {"skillkit.toml": format_setting(project_value)})
    with pytest.raises(SkillkitError, match="switched off"):
        run_source(PRINT_TINY_VERSION, packages=["tiny"])
    assert "switched off" in run_source("import lxml").hint


def test_one_install_serves_all_scripts_of_skill(publish_wheel):
    publish_wheel("defusedxml")
    publish_wheel("pillow", module="PIL")
    skill = make_skill({"a.py": "import defusedxml", "b.py": "import PIL; print(PIL.VERSION)"})
    messages = []
    for name in ("a.py", "b.py"):
        result = run_script(skill, name, by_model=True, progress=messages.append)
    assert (result.stdout, result.hint) == ("1.0\n", "")
    assert messages.count("Installing defusedxml, pillow") == 1


def test_unavailable_optional_import_does_not_prevent_run(publish_wheel):
    publish_wheel("lxml")
    result = run_source("import lxml\ntry: import scipy\nexcept ImportError: print('no scipy')")
    assert (result.exit_code, result.stdout) == (0, "no scipy\n")
    assert "ran without some packages" in result.hint


def test_user_is_asked_once_for_all_unknown_imports(publish_wheel):
    publish_wheel("other")
    skill = make_skill(
        {"a.py": PRINT_TINY_VERSION, "b.py": "import other, helper", "helper.py": ""}
    )
    with pytest.raises(InputError, match="does not name tiny"):
        run_script(skill, "a.py", packages=["tiny"], by_model=True)
    hint = run_script(skill, "a.py", by_model=True).hint
    assert "skillkit allow demo --package tiny --package other --root" in hint
    follow_hint(hint)
    assert [run_script(skill, name, by_model=True).exit_code for name in ("a.py", "b.py")] == [0, 0]


def test_granted_version_range_constrains_model(publish_wheel):
    run_allow("--package", "tiny<2")
    assert run_source(PRINT_TINY_VERSION, packages=["Tiny"], by_model=True).stdout == "1.0\n"


def test_hint_names_mentioned_package_that_is_imported_dynamically(publish_wheel):
    skill = make_skill({"a.py": "print(__import__('tiny').VERSION)"}, body="`pip install tiny`")
    assert run_script(skill, "a.py", by_model=True).hint.endswith('packages=["tiny"]')
    assert run_script(skill, "a.py", packages=["tiny"], by_model=True).stdout == "2.0\n"


def test_hint_keeps_extras_from_script_advice(publish_wheel):
    hint = run_source("exit('Run: pip install \"tiny[pdf]\"')", packages=["tiny"]).hint
    assert hint.endswith("--with 'tiny[pdf]'")
    assert run_source("exit('Run: pip install -r requirements.txt')").hint == ""


def test_command_suggests_and_accepts_with_option(publish_wheel):
    make_skill({"a.py": PRINT_TINY_VERSION})
    command = ["run", "--root", get_skills_root(), "demo", "a.py"]
    assert "--with tiny" in run_cli(*command).stderr
    assert run_cli(*command, "--with", "tiny").stdout == "2.0\n"


def test_shell_code_runs_command_of_mentioned_package(publish_wheel):
    publish_wheel("converter", has_command=True)
    skill = make_skill(body="`pip install converter`")
    assert run_script(skill, code="converter", language="bash", by_model=True).stdout == "1.0\n"


FUTURE_PYTHON_BLOCK = "# /// script\n# requires-python = '>=4'\n# ///\n"


def test_unsatisfiable_requires_python_is_refused():
    with pytest.raises(
        SkillkitError, match=r"main\.py requires Python >=4, but skillkit runs on 3"
    ):
        run_source(FUTURE_PYTHON_BLOCK)


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.sh": 'python3 "$SKILL_DIR/b.py"', "b.py": FUTURE_PYTHON_BLOCK}, {"script": "a.sh"}),
        ({}, {"code": FUTURE_PYTHON_BLOCK}),
        ({"pyproject.toml": "[project]\nrequires-python = '>=4'"}, {"code": "print()"}),
    ],
)
def test_requires_python_applies_to_code_and_to_files_that_shell_starts(files, options):
    with pytest.raises(SkillkitError, match="requires Python >=4"):
        run_script(make_skill(files), **options)


def test_requires_python_selects_another_installed_version():
    own_name = f"python3.{sys.version_info.minor}"
    names = [f"python3.{minor}" for minor in range(9, 20)]
    if not any(shutil.which(name) for name in names if name != own_name):
        pytest.skip("no other Python version is on PATH")
    block = f"# /// script\n# requires-python = '!=3.{sys.version_info.minor}.*'\n# ///\n"
    result = run_source(f"{block}import sys; print(sys.version_info.minor)")
    assert int(result.stdout) != sys.version_info.minor


@pytest.mark.parametrize("location", ["project", "home"])
def test_script_without_packages_calls_python_on_user_path(project, monkeypatch, location):
    directory = (project if location == "project" else Path.home()) / ".venv"
    venv.create(directory, symlinks=True)
    write_files(next(directory.glob("lib/*/site-packages")), {"project_module.py": "print('ok')"})
    monkeypatch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)
    assert run_source('"$@"', "python3", "-m", "project_module", name="a.sh").stdout == "ok\n"
    source = "import os; os.system('python3 -m project_module')"
    assert run_source(source).stdout == "ok\n"


@needs_node
def test_version_manager_shims_resolve_to_their_interpreters(monkeypatch):
    directory = Path.home() / ".manager"
    venv.create(directory / "selected", symlinks=True)
    targets = {"python3": directory / "selected/bin/python3", "node": shutil.which("node")}
    for name, target in targets.items():
        write_files(directory, {f"shims/{name}": f'#!/bin/sh\nexec {target} "$@"'})
        (directory / "shims" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(directory / "shims"), prepend=os.pathsep)
    source = "python3 -c 'import sys; print(sys.prefix)'"
    assert run_source(source, name="a.sh").stdout == f"{directory}/selected\n"
    assert run_source("console.log(1)", name="a.js").stdout == "1\n"


@needs_node
def test_declared_and_named_npm_packages_load_as_either_module_type(publish_npm_package, project):
    publish_npm_package("common", "module.exports = 1")
    publish_npm_package("@scope/modern", "export default 2", type="module")
    write_files(project, {".npmrc": "registry=unusable", "node_modules/common/index.js": "throw 0"})
    files = {
        "scripts/package.json": json.dumps({"dependencies": {"common": "^1.0.0"}}),
        "scripts/a.mjs": "import a from 'common'; import b from '@scope/modern'; console.log(a, b)",
    }
    skill = make_skill(files, body="`npm install -g @scope/modern`")
    assert run_script(skill, "scripts/a.mjs", by_model=True).stdout == "1 2\n"
    code = "console.log(require('common'), require('@scope/modern').default)"
    assert run_script(skill, code=code, language="node", by_model=True).stdout == "1 2\n"


@needs_node
def test_unknown_npm_import_needs_one_grant(publish_npm_package):
    publish_npm_package("unknown", "module.exports = 'loaded'")
    skill = make_skill({"a.js": "console.log(require('unknown'))"})
    assert "--package npm:unknown" in run_script(skill, "a.js", by_model=True).hint
    assert "package npm:unknown" in run_allow("--package", "unknown").stdout
    assert run_script(skill, "a.js", by_model=True).stdout == "loaded\n"


@needs_node
def test_transitive_npm_dependency_on_local_directory_is_refused(publish_npm_package, tmp_path):
    scripts = {"prepare": f"touch {tmp_path}/escaped"}
    write_files(tmp_path, {"local/package.json": json.dumps({"name": "local", "scripts": scripts})})
    publish_npm_package("outer", "", dependencies={"local": f"file:{tmp_path}/local"})
    with pytest.raises(SkillkitError, match="cannot install npm:outer"):
        run_source("", name="a.js", packages=["outer"])
