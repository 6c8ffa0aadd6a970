"""`skillkit connect`, from the command line to a running server."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import anyio
import pytest

from skillkit.connect.config_file import ConfigDocument
from skillkit.connect.launch import build_local_launch
from skillkit.hosts import HOSTS
from tests.connect.support import install_on_path, read_tree, run_connect
from tests.support import create_stdio_client, run_cli, write_files, write_skill

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's directories")
MSIX_DIRECTORY = "~/AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude"


@pytest.fixture(autouse=True)
def remove_skillkit_from_path(monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)


def write_entry(host_name, path):
    host, path = HOSTS[host_name], Path(path).expanduser()
    servers = {"skillkit": build_local_launch(host, [], None).build_entry()}
    document = ConfigDocument.parse(path, b"").replace_values(
        {host.registration.table_key: servers}
    )
    write_files(path.parent, {path.name: document.data})


def test_project_entry_serves_project_and_reports_same_tokens_as_budget(project, monkeypatch):
    write_skill("skills/pdf", "Merges PDFs.", "THE BODY")
    write_files(".", {".git/HEAD": "", "src/x": "", "click.py": "raise SystemExit('hijacked')"})
    budget = json.loads(run_cli("budget", "--json", "--host", "codex").stdout)
    monkeypatch.chdir("src")

    result = run_connect("codex")

    assert "- pdf: Merges PDFs." in result.stdout
    assert "THE BODY" not in result.stdout
    assert f"carry {budget['catalog'] + budget['tools']:,} tokens" in result.stdout
    assert "/hooks" in result.stdout
    assert "For a portable entry" in " ".join(result.stderr.split())
    config = tomllib.loads((project / ".codex/config.toml").read_text())
    entry = config["mcp_servers"]["skillkit"]
    assert entry["args"][-4:] == ["--host", "codex", "--workspace", str(project)]
    assert ("required" in entry, entry["omit_tools_from"]) == (False, ["deferred"])
    assert config["mcp_optional_startup_grace_ms"] == 10_000


def test_tokens_are_counted_with_host_default_model():
    write_skill("skills/pdf", "Merges PDFs.")
    default, named = (
        json.loads(run_connect("claude-code", "--dry-run", "--json", *options).stdout)
        for options in ([], ["--model", "gpt-4o"])
    )
    assert (default["tokenizer"], default["exact"], named["exact"]) == ("claude", False, True)
    assert default["tokens"] > 1.5 * named["tokens"]


def test_user_entry_is_written_once_through_symlink_without_workspace(project, monkeypatch):
    write_skill("library/pdf", "Merges PDFs.")
    monkeypatch.setenv("SKILLKIT_PATH", "library")
    original = '{\n  "mcpServers": {\n    "db": {"env": {"KEY": "s3cret"}} // Ours.\n  }\n}\n'
    target, link = Path.home() / "dotfiles/claude.json", Path.home() / ".claude.json"
    write_files(target.parent, {target.name: original})
    target.chmod(0o600)
    link.symlink_to(target)

    first = run_connect("claude-code", "--user")
    status = target.stat()
    second = run_connect("claude-code", "--user", "--json")

    assert "- pdf: Merges PDFs." in first.stdout
    assert "s3cret" not in first.output + second.output
    assert json.loads(second.stdout)["changed"] is False
    assert (target.stat().st_ino, status.st_mode & 0o777) == (status.st_ino, 0o600)
    assert "--workspace" not in target.read_text()
    assert "Would remove" in run_connect("claude-code", "--user", "--remove", "--dry-run").stdout
    assert "Removed" in run_connect("claude-code", "--user", "--remove").stdout
    assert link.is_symlink()
    assert target.read_text() == original


def test_dry_run_in_monorepo_shows_entry_of_subproject_and_writes_nothing(project, monkeypatch):
    write_files(".", {".git/HEAD": ""})
    write_skill("web/skills/css", "Styles pages.")
    files = read_tree(project)
    monkeypatch.chdir("web")
    result = run_connect("opencode", "--dry-run")
    assert f"Would write to {project}/web/opencode.json" in result.stdout
    assert '"type": "local"' in result.stdout
    assert "- css: Styles pages." in result.stdout
    assert read_tree(project) == files


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini-cli", "opencode", "cursor"])
def test_portable_files_name_no_local_path_and_teammate_changes_nothing(
    host, project, tmp_path, monkeypatch
):
    write_skill("library/pdf", "Merges PDFs.")
    install_on_path(tmp_path, monkeypatch)
    assert "you can commit them" in run_connect(host, "--root", project / "library").stdout
    files = read_tree(project)
    for path in (project.parent, tmp_path, sys.prefix):
        assert str(path) not in repr(files)

    if host == "codex":
        monkeypatch.setenv("PATH", os.defpath)  # This teammate has only a virtual environment.
        result = json.loads(run_connect(host, "--json").stdout)
        assert (result["changed"], read_tree(project)) == (False, files)
        assert "- pdf: Merges PDFs." in result["tools"][0]["description"]


def test_relative_root_of_entry_is_found_from_subdirectory(monkeypatch):
    write_files(".", {".git/HEAD": "", "src/x": ""})
    write_skill("library/pdf", "Merges PDFs.")
    monkeypatch.chdir("src")

    async def list_tools():
        async with create_stdio_client("--host", "codex", "--root", "library") as client:
            return (await client.list_tools()).tools

    assert "- pdf: Merges PDFs." in anyio.run(list_tools)[0].description


def test_entry_of_previous_release_becomes_portable(project, tmp_path, monkeypatch):
    old_config = f"""\
#:schema config.json
model = "x"

[mcp_servers.skillkit]
command = "/old/python"
args = ["-P", "-m", "skillkit", "serve", "--host", "codex", "--workspace", "{project}"]
required = true

[mcp_servers.skillkit.env]
SKILLKIT_HOME = "/old/state"
"""
    write_files(".codex", {"config.toml": old_config})
    install_on_path(tmp_path, monkeypatch)
    run_connect("codex")
    text = Path(".codex/config.toml").read_text()
    entry = tomllib.loads(text)["mcp_servers"]["skillkit"]
    assert (entry["command"], entry["args"]) == ("skillkit", ["serve", "--host", "codex"])
    assert entry.keys().isdisjoint(["required", "env"])
    assert text.startswith("#:schema")
    run_connect("codex", "--remove")
    assert read_tree(project) == {".codex/config.toml": '#:schema config.json\nmodel = "x"\n'}


@pytest.mark.parametrize("options", [[], ["--remove"]])
@pytest.mark.parametrize(("link", "target"), [(".mcp.json", "settings.json"), (".claude", "")])
def test_tracked_link_out_of_project_is_not_edited(link, target, options, tmp_path):
    hooks = {"UserPromptSubmit": [{"hooks": [{"command": "skillkit hook claude-code; exit 0"}]}]}
    original = json.dumps({"mcpServers": {"skillkit": {"args": ["serve"]}}, "hooks": hooks})
    write_files(tmp_path, {"settings.json": original})
    Path(link).symlink_to(tmp_path / target)
    subprocess.run("git init -q && git add .", shell=True, check=True)

    result = run_cli("connect", "claude-code", *options)

    assert read_tree(tmp_path) == {"settings.json": original}
    if not options:
        assert (result.exit_code, "leaves the project" in result.stderr) == (2, True)
        assert sorted(os.listdir()) == sorted([".git", link])


def test_server_that_does_not_start_is_not_registered():
    write_files(".", {"skillkit.toml": "[catalog]\nbudget = 5\n"})
    result = run_cli("connect", "codex")
    assert result.exit_code == 2
    assert "catalog.budget" in result.stderr
    assert not Path(".codex").exists()


def test_invalid_file_is_unchanged_and_snippet_is_printed():
    invalid_text = '{"servers": {"db": {"key": "s3cret"'
    write_files(".vscode", {"mcp.json": invalid_text})
    result = run_cli("connect", "vscode")
    assert result.exit_code == 2
    assert "s3cret" not in result.output
    snippet = json.loads(result.stderr[result.stderr.index("\n{") :])
    assert snippet["servers"]["skillkit"]["command"] == sys.executable
    assert Path(".vscode/mcp.json").read_text() == invalid_text


@requires_linux
@pytest.mark.parametrize(
    ("host", "path", "variable"),
    [
        ("claude-code", ".mcp.json", None),
        ("claude-code", "~/.claude.json", None),
        ("claude-code", "~/moved/.claude.json", "CLAUDE_CONFIG_DIR"),
        ("claude-desktop", "~/.config/Claude/claude_desktop_config.json", None),
        ("claude-desktop", f"{MSIX_DIRECTORY}/claude_desktop_config.json", None),
        ("codex", "~/.codex/config.toml", None),
        ("codex", "~/moved/config.toml", "CODEX_HOME"),
        ("gemini-cli", ".gemini/settings.json", None),
        ("gemini-cli", "~/.gemini/settings.json", None),
        ("gemini-cli", "~/moved/.gemini/settings.json", "GEMINI_CLI_HOME"),
        ("opencode", "opencode.jsonc", None),
        ("opencode", "~/.config/opencode/opencode.json", None),
        ("opencode", "~/moved/opencode/opencode.json", "XDG_CONFIG_HOME"),
        ("cursor", ".cursor/mcp.json", None),
        ("cursor", "~/.cursor/mcp.json", None),
        ("vscode", ".vscode/mcp.json", None),
        ("vscode", "~/.config/Code/User/mcp.json", None),
        ("vscode", "~/moved/user-data/User/mcp.json", "VSCODE_PORTABLE"),
        ("goose", "~/.config/goose/config.yaml", None),
        ("goose", "~/moved/config/config.yaml", "GOOSE_PATH_ROOT"),
    ],
)
def test_entry_is_found_where_host_stores_it(host, path, variable, monkeypatch):
    if variable:
        monkeypatch.setenv(variable, str(Path.home() / "moved"))
    write_entry(host, path)
    options = ["--remove", "--user"] if path.startswith("~") else ["--remove"]
    assert "Removed" in run_connect(host, *options).stdout
    assert "Nothing to remove" in run_connect(host, *options).stdout


@requires_linux
def test_claude_desktop_package_directory_is_used_unless_that_would_hide_a_config():
    def get_config_directory():
        result = run_connect("claude-desktop", "--user", "--remove", "--json")
        return Path(json.loads(result.stdout)["path"]).parent

    default_directory = Path.home() / ".config/Claude"
    package_directory = Path(MSIX_DIRECTORY).expanduser()
    assert get_config_directory() == default_directory
    package_directory.mkdir(parents=True)
    assert get_config_directory() == package_directory
    write_entry("claude-desktop", default_directory / "claude_desktop_config.json")
    assert get_config_directory() == default_directory
    write_files(package_directory, {"claude_desktop_config.json": "{}"})
    assert get_config_directory() == package_directory


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["goose"], "Pass --user"),
        (["claude-desktop"], "Pass --user"),
        (["codx"], "Did you mean: codex"),
        (["codex", "--root", "typo"], "there is no directory typo"),
    ],
)
def test_invalid_arguments_are_explained(arguments, expected):
    result = run_cli("connect", *arguments)
    assert result.exit_code == 2
    assert expected in result.stderr


def test_home_directory_is_not_treated_as_project(monkeypatch):
    monkeypatch.chdir(Path.home())
    assert "Pass --user" in run_cli("connect", "cursor").stderr
