"""The server entry: what it contains, and what a second `connect` keeps."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from skillkit.connect.config_file import ConfigDocument
from skillkit.connect.launch import build_local_launch, is_installed_on_path, merge_entry
from skillkit.errors import InputError
from skillkit.hosts import HOSTS
from tests.support import write_files

CURSOR = HOSTS["cursor"]
SCRIPT = Path(sys.executable).with_name("skillkit")


def merge_with(old_entry, host=CURSOR):
    data = json.dumps({host.registration.table_key: {"skillkit": old_entry}}).encode()
    document = ConfigDocument.parse(Path("mcp.json"), data)
    return merge_entry(build_local_launch(host, [], None), document)


def test_paths_are_absolute_and_no_secret_is_copied(project, monkeypatch):
    monkeypatch.setenv("SKILLKIT_HOME", "state")
    monkeypatch.setenv("SKILLKIT_PATH", os.pathsep.join(["a", "~/b"]))
    monkeypatch.setenv("SKILLKIT_TOKEN", "s3cret")
    launch = build_local_launch(CURSOR, [], Path("work"))
    assert launch.server_command[0] == sys.executable
    assert launch.server_command[-4:] == ("--host", "cursor", "--workspace", str(project / "work"))
    assert launch.environment["SKILLKIT_HOME"] == str(project / "state")
    assert launch.environment["SKILLKIT_PATH"] == f"{project}/a{os.pathsep}{Path.home()}/b"
    assert "s3cret" not in repr(launch.build_entry())


@pytest.mark.parametrize("variable", ["XDG_DATA_HOME", "CLAUDE_CONFIG_DIR"])
def test_variables_that_relocate_skills_are_passed_on(variable, monkeypatch):
    monkeypatch.setenv(variable, "/data")
    assert build_local_launch(CURSOR, [], None).environment[variable] == "/data"


def test_path_that_host_would_expand_is_refused():
    with pytest.raises(InputError, match="for a variable"):
        build_local_launch(HOSTS["gemini-cli"], [Path("/a$HOME")], None)
    assert build_local_launch(HOSTS["codex"], [Path("/a$HOME")], None).roots == ("/a$HOME",)


def test_path_from_c_locale_is_written_as_utf8():
    def build_entry(path_bytes):
        root = Path(path_bytes.decode("ascii", "surrogateescape"))
        return build_local_launch(CURSOR, [root], None).build_entry()

    assert build_entry("/é".encode())["args"][-1] == "/é"
    with pytest.raises(InputError, match="not UTF-8"):
        build_entry(b"/\xe9")


def test_merge_keeps_user_additions_and_reports_removed_options():
    arguments = ["serve", "--root=/old", "--no-scripts", "--host", "x", "--timeout", "300"]
    old = {"command": "/old/skillkit", "args": arguments, "env": {"KEY": "s3cret"}, "trust": True}
    result = merge_with(old)
    assert result.entry["command"] == sys.executable
    assert result.entry["args"][-5:] == ["--host", "cursor", "--no-scripts", "--timeout", "300"]
    assert (result.entry["env"]["KEY"], result.entry["trust"]) == ("s3cret", True)
    assert result.notes == (
        "Kept from the existing entry: trust, KEY, --no-scripts, --timeout.",
        "No longer passed: --root /old",
    )
    assert merge_with(result.entry).entry == result.entry


def test_merge_keeps_settings_that_user_changed():
    result = merge_with({"args": ["serve"], "enabled": False, "timeout": 5}, HOSTS["goose"])
    assert (result.entry["enabled"], result.entry["timeout"]) == (False, 5)
    assert "disabled" in result.notes[-1]


def test_gemini_trust_is_announced_and_never_overrides_user_choice():
    new = merge_with(None, HOSTS["gemini-cli"])
    assert new.entry["trust"] is True
    assert "without asking" in new.notes[0]
    assert merge_with({**new.entry, "trust": False}, HOSTS["gemini-cli"]).entry["trust"] is False


def test_unknown_variables_of_existing_entry_are_not_used_for_probe():
    old = {"args": ["serve"], "env": {"PYTHONPATH": "theirs", "SKILLKIT_PATH": "/skills"}}
    environment = merge_with(old).launch.environment
    assert (environment["SKILLKIT_PATH"], "PYTHONPATH" in environment) == ("/skills", False)


@pytest.mark.parametrize("old", [{"url": "https://team/mcp"}, {"command": "npx", "args": ["x"]}])
def test_other_server_with_same_name_is_not_overwritten(old):
    with pytest.raises(InputError, match="not a local `skillkit serve`"):
        merge_with(old)


@pytest.mark.parametrize("install", [os.symlink, shutil.copy])
def test_link_or_copy_on_path_counts_even_behind_active_environment(install, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("PATH", f"{SCRIPT.parent}{os.pathsep}{tmp_path}")
    assert not is_installed_on_path()
    install(SCRIPT, tmp_path / "skillkit")
    assert is_installed_on_path()


def test_other_program_with_same_name_on_path_does_not_count(tmp_path, monkeypatch):
    write_files(tmp_path, {"skillkit": "#!/bin/sh\n"})
    (tmp_path / "skillkit").chmod(0o755)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{SCRIPT.parent}")
    assert not is_installed_on_path()
