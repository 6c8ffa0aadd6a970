"""The server's notice that the installed skills differ from the lock."""

import shutil
from pathlib import Path

import pytest

from skillkit import Library, Tools
from skillkit.server.lock_monitor import LockMonitor
from tests.support import create_stdio_client, run_cli, write_skill


def install_version(source_directory, body, *options):
    write_skill(source_directory / "deploy", body=body)
    assert run_cli("install", source_directory, "--yes", "--force", *options).exit_code == 0


@pytest.mark.anyio
async def test_server_reports_missing_store_until_it_is_restored(tmp_path):
    install_version(tmp_path, "Version 1.")
    shutil.rmtree(".skillkit")
    async with create_stdio_client() as client:
        assert "`skillkit install`" in (await client.list_tools()).tools[0].description
        assert "`skillkit install`" in str(await client.call_tool("load_skill", {"name": "deploy"}))
        assert run_cli("install", "--yes").exit_code == 0
        assert "skillkit install" not in (await client.list_tools()).tools[0].description


def test_advanced_lock_is_logged_once_and_added_to_each_page(tmp_path, caplog):
    install_version(tmp_path, "Version 2.")
    newer_lock = Path("skillkit.lock").read_bytes()
    install_version(tmp_path, "Version 1. " * 2_000)
    library = Library()
    tools = Tools(library, get_notice=LockMonitor(library).get_notice)
    assert "skillkit install" not in tools.call("load_skill", {"name": "deploy"}).text

    Path("skillkit.lock").write_bytes(newer_lock)

    for page in (1, 2):
        text = tools.call("load_skill", {"name": "deploy", "page": page}).text
        assert text.endswith("Tell the user to run `skillkit install`.")
        assert len(text.encode()) <= library.page_bytes
    assert "`skillkit install`" in tools.start_skill("deploy")
    assert caplog.text.count("not the locked version: deploy") == 1


def test_only_served_stores_are_compared(tmp_path):
    install_version(tmp_path, "Version 1.", "--user")
    shutil.rmtree(Library().get("deploy").folder)
    assert "`skillkit install --user`" in LockMonitor(Library()).get_notice()
    assert LockMonitor(Library([tmp_path])).get_notice() == ""
