"""Skills in plugins: shared files, qualified names, and hosts' plugin caches."""

import json
import re
from pathlib import Path

import pytest

from skillkit import Library, SkillkitError, Tools
from tests.support import run_cli, wait_until, write_files, write_skill


def write_plugin(directory, name, body="Do the work.", files=None):
    write_files(
        directory, {".claude-plugin/plugin.json": json.dumps({"name": name}), **(files or {})}
    )
    return write_skill(Path(directory, "skills/deploy"), f"Deploys with {name}.", body)


def install_claude_plugin(name, versions, installed_version, **record):
    plugins_directory = Path.home() / ".claude/plugins"
    for version in versions:
        write_plugin(
            plugins_directory / "cache/market" / name / version, name, f"Version {version}."
        )
    path = plugins_directory / "installed_plugins.json"
    registry = json.loads(path.read_text()) if path.exists() else {"version": 2, "plugins": {}}
    record["installPath"] = str(plugins_directory / "cache/market" / name / installed_version)
    registry["plugins"][f"{name}@market"] = [record]
    path.write_text(json.dumps(registry))


@pytest.mark.parametrize("local", [True, False])
def test_shared_file_is_readable_at_the_path_in_the_body(local):
    files = {
        "shared/rules.md": "RULES",
        ".env": "SECRET",
        "prod.env": "SECRET",
        "../other": "SECRET",
    }
    write_plugin("kit", "ops", "Rules: ${CLAUDE_PLUGIN_ROOT}/shared/rules.md", files)
    tools = Tools(Library(["kit"]), local=local)

    def read_file(path):
        return tools.call("read_skill_file", {"name": "deploy", "path": path})

    path = re.search("Rules: (.+)", tools.call("load_skill", {"name": "deploy"}).text)[1]
    assert read_file(path).text == read_file("shared/rules.md").text == "RULES"
    for name in (".env", "prod.env", "../other"):
        assert read_file(path.replace("shared/rules.md", name)).is_error


def test_shared_script_runs_and_shared_module_is_importable():
    files = {"scripts/check.py": "import sys\nsys.path.insert(0, sys.argv[1])\nimport shared"}
    write_plugin("kit", "ops", "${CLAUDE_PLUGIN_ROOT}", files | {"lib/shared.py": "print(6 * 7)"})
    library = Library(["kit"])
    plugin_root = library.load("deploy").splitlines()[1]
    result = library.run("deploy", f"{plugin_root}/scripts/check.py", [f"{plugin_root}/lib"])
    assert result.stdout == "42\n"


def test_skill_in_hidden_directory_is_not_part_of_enclosing_plugin():
    write_plugin(".", "ops", files={"notes.md": ""})
    write_skill(".claude/skills/own")
    with pytest.raises(SkillkitError, match="not one of the files"):
        Library().read("own", "../../../notes.md")


def test_plugin_qualified_name_selects_one_of_equal_names():
    write_plugin("kits/first", "ops")
    write_plugin("kits/second", "web")
    library = Library(["kits"])
    assert library.get("ops:deploy").description == "Deploys with ops."
    assert library.get("Web:Deploy").description == "Deploys with web."
    with pytest.raises(SkillkitError, match="2 skills are called 'deploy'"):
        library.get("deploy")
    with pytest.raises(SkillkitError, match="no skill is called"):
        library.get("other:deploy")


@pytest.mark.parametrize("roots", [None, ["~/.claude/plugins/cache"], ["~/.claude"]])
def test_claude_cache_serves_only_installed_version(roots):
    install_claude_plugin("ops", ["1.2.0", "1.9.0", "1.10.0"], "1.9.0")
    library = Library(roots)
    assert [skill.id for skill in library.skills] == ["deploy"]
    assert "Version 1.9.0." in library.load("deploy")


def test_claude_cache_omits_disabled_plugin_and_other_projects_plugin(tmp_path):
    install_claude_plugin("ops", ["1"], "1")
    install_claude_plugin("disabled", ["1"], "1")
    install_claude_plugin("foreign", ["1"], "1", projectPath=str(tmp_path))
    settings = json.dumps({"enabledPlugins": {"ops@market": True, "disabled@market": False}})
    write_files(Path.home(), {".claude/settings.json": settings})
    assert [skill.description for skill in Library().skills] == ["Deploys with ops."]
    report = json.loads(run_cli("budget", "--json").stdout)
    assert [skill["id"] for skill in report["skills"]] == ["deploy"]


def test_project_cannot_enable_plugin_that_user_disabled():
    install_claude_plugin("ops", ["1"], "1")
    for directory, is_enabled in ((Path.home(), False), (".", True)):
        settings = json.dumps({"enabledPlugins": {"ops@market": is_enabled}})
        write_files(directory, {".claude/settings.json": settings})
    assert Library().uses_bundled


def test_codex_cache_serves_highest_version_of_enabled_plugin():
    cache = Path.home() / ".codex/plugins/cache/market"
    for name, version in [("ops", "1.9.0"), ("ops", "1.10.0"), ("off", "1"), ("removed", "1")]:
        write_plugin(cache / name / version, name, f"Version {version}.")
    config = '[plugins."ops@market"]\nenabled = true\n[plugins."off@market"]\nenabled = false\n'
    write_files(Path.home(), {".codex/config.toml": config})
    assert "Version 1.10.0." in Library().load("deploy")


def test_watcher_follows_plugin_update():
    install_claude_plugin("ops", ["1", "2"], "1")
    library = Library()
    with library.watch():
        install_claude_plugin("ops", [], "2")
        wait_until(lambda: "Version 2." in library.load("deploy"))
