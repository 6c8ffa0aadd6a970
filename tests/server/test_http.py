import asyncio
import os
import re
import socket
import stat
import time
from contextlib import ExitStack
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import MCPError

from skillkit.config import get_state_directory
from skillkit.server import http
from tests.server.support import (
    BLOCKING_SCRIPT,
    TOKEN,
    connect_http_client,
    create_script_arguments,
    is_script_running,
    start_http_server,
    start_nginx,
)
from tests.support import SKILLKIT_COMMAND, wait_until, write_skill

pytestmark = pytest.mark.anyio
LIST_TOOLS_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def get_memory_mb(server):
    pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def post_request(url, token=TOKEN, body=LIST_TOOLS_REQUEST, **headers):
    headers = {"Authorization": f"Bearer {token}", "Accept": "*/*", **headers}
    return httpx2.post(url, json=body, headers=headers, trust_env=False).status_code


@pytest.mark.parametrize("bind", ["127.0.0.1", "0.0.0.0"])
async def test_request_checks_apply_on_every_bind_address(bind):
    with start_http_server("--bind", bind, "--allow-host", "skills.example") as server:
        assert post_request(server.url) == 200
        assert (
            post_request(server.url, Host="Skills.example:443", Origin="https://skills.example")
            == 200
        )
        assert (
            post_request(server.url, "wrong") == post_request(server.url, Authorization="") == 401
        )
        assert post_request(server.url, Host="other.example") == 421
        assert post_request(server.url, Origin="http://other.example") == 403
        assert post_request(server.url, Origin="null") == 403
        assert post_request(server.url, body={"padding": "x" * 5_000_000}) == 413
        health = httpx2.get(server.url.replace("/mcp", "/health"), trust_env=False)
        assert health.json() == {"status": "ok"}
        # In this process, `serve` would freeze the garbage collector's objects for later tests.
        command = [*SKILLKIT_COMMAND, "serve", "--http", "--port", str(server.port)]
        assert b"cannot listen" in (await anyio.run_process(command, check=False)).stderr


async def test_generated_token_persists_privately():
    file = get_state_directory("config") / "token"
    with start_http_server(token="") as server:
        token = file.read_text().strip()
        assert (
            post_request(server.url, token),
            post_request(server.url, Authorization="Bearer"),
        ) == (200, 401)
        assert token not in server.read_log()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with start_http_server(token="") as server:
        assert post_request(server.url, token) == 200


async def test_results_contain_no_server_path(project):
    script = "import os\nprint(os.getcwd(), __file__)\nopen('absent')"
    files = {"a.py": script, "big.md": b"x" * 34_000_000}
    write_skill("skills/a", body="See ${CLAUDE_SKILL_DIR}/big.md", files=files)
    run = {"name": "a", "script": "a.py"}
    with start_http_server() as default_server, start_http_server("--scripts") as script_server:
        async with connect_http_client(default_server.url) as client:
            assert "run_skill_script" not in repr(await client.list_tools())
            assert (await client.call_tool("run_skill_script", run)).is_error
            results = [
                await client.call_tool("load_skill", {"name": "a"}),
                await client.call_tool("read_skill_file", {"name": "a", "path": "big.md"}),
                await client.call_tool("context_budget", {}),
                await client.get_prompt("a"),
                await client.list_resources(),
            ]
            with pytest.raises(MCPError) as refusal:
                await client.read_resource("skill://a/big.md")
        async with connect_http_client(script_server.url, mode="legacy") as client:
            results.append(await client.call_tool("run_skill_script", run))
    assert "FileNotFoundError" in repr(results)
    assert str(project.parent) not in repr([results, refusal.value])


async def test_shutdown_succeeds_with_open_subscription():
    write_skill("skills/a")
    with start_http_server() as server:
        async with (
            connect_http_client(server.url) as client,
            client.listen(tools_list_changed=True) as events,
        ):
            write_skill("skills/b")
            with anyio.fail_after(20):
                await anext(events)
            server.terminate()
            assert await anyio.to_thread.run_sync(server.wait) == 0
        assert "Traceback" not in server.read_log()


async def test_replicas_agree_under_load_during_edits():
    """SKILLKIT_SOAK_SECONDS=60 makes this a soak test."""
    seconds = float(os.environ.get("SKILLKIT_SOAK_SECONDS", 1))
    for index in range(60):
        write_skill(
            f"skills/s{index}", f"Handles topic{index} reports.", "Words here. " * 40 * index
        )
    calls = [
        ("load_skill", {"name": "s59", "page": 2}),
        ("load_skill", {"name": "s0"}),
        ("search_skills", {"query": "topic7 reports"}),
    ]

    async def get_results(url, mode):
        async with connect_http_client(url, mode=mode) as client:
            return [await client.list_tools(), *[await client.call_tool(*call) for call in calls]]

    async def run_client(url, mode, deadline):
        async with connect_http_client(url, mode=mode) as client:
            while time.monotonic() < deadline:
                await client.list_tools()
                for call in calls:
                    result = await client.call_tool(*call)
                    assert not result.is_error, result

    async def run_clients(url):
        deadline = time.monotonic() + seconds
        async with anyio.create_task_group() as group:
            for index in range(20):
                group.start_soon(run_client, url, ["auto", "legacy"][index % 2], deadline)
            while time.monotonic() < deadline:
                write_skill("skills/s0", f"Edited at {time.monotonic()}.")
                await anyio.sleep(0.1)

    with (
        start_http_server() as first,
        start_http_server() as second,
        start_nginx([first.port, second.port]) as url,
    ):
        for mode in ("auto", "legacy"):
            assert await get_results(first.url, mode) == await get_results(second.url, mode)
        assert await get_results(url, "auto") == await get_results(first.url, "auto")
        await run_clients(url)
        assert "Traceback" not in first.read_log() + second.read_log()


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
async def test_memory_stays_bounded_over_edits():
    for index in range(40):
        write_skill(f"skills/s{index}")
    sizes = []
    with start_http_server() as server:
        async with connect_http_client(server.url) as client:
            for index in range(20):
                write_skill("skills/s0", f"About edition{index}.")
                with anyio.fail_after(20):
                    while f"edition{index}." not in str(
                        await client.call_tool("search_skills", {"query": f"edition{index}"})
                    ):
                        await anyio.sleep(0.02)
                sizes.append(get_memory_mb(server))
    assert sizes[-1] - sizes[1] < 30


async def test_idle_unauthenticated_connections_do_not_block_clients():
    with start_http_server() as server, ExitStack() as stack:
        address = ("127.0.0.1", server.port)
        oldest = stack.enter_context(socket.create_connection(address, timeout=5))
        for _ in range(http.MAX_UNAUTHENTICATED_CONNECTIONS + 100):
            stack.enter_context(socket.create_connection(address))
        assert post_request(server.url) == 200
        assert oldest.recv(1) == b""


async def test_connection_is_closed_unless_it_authenticates_in_time(monkeypatch):
    monkeypatch.setattr(http, "AUTHENTICATION_TIMEOUT_SECONDS", 0.01)
    connections = http.UnauthenticatedConnections()
    with ExitStack() as stack:
        streams = []
        for port in (1, 2):
            local, _ = map(stack.enter_context, socket.socketpair())
            reader, writer = await asyncio.open_connection(sock=local)
            stack.callback(writer.close)
            connections.add(("peer", port), writer.transport)
            streams.append((reader, writer))
            connections.discard(("peer", 1))
        assert await asyncio.wait_for(streams[1][0].read(), 20) == b""
        assert not streams[0][1].is_closing()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_cancellation_stops_only_that_clients_script(mode):
    """Both clients number their requests alike, so the request id does not identify a call."""
    write_skill("skills/slow", files={"wait.py": BLOCKING_SCRIPT})
    with start_http_server("--scripts") as server:
        async with (
            connect_http_client(server.url, mode=mode) as first,
            connect_http_client(server.url, mode=mode) as second,
            anyio.create_task_group() as second_group,
        ):
            tool = "run_skill_script"
            second_group.start_soon(second.call_tool, tool, create_script_arguments("b"))
            async with anyio.create_task_group() as first_group:
                first_group.start_soon(first.call_tool, tool, create_script_arguments("a"))
                await anyio.to_thread.run_sync(
                    wait_until, lambda: is_script_running("a") and is_script_running("b")
                )
                first_group.cancel_scope.cancel()
            await anyio.to_thread.run_sync(wait_until, lambda: not is_script_running("a"))
            assert is_script_running("b")
            second_group.cancel_scope.cancel()


async def test_disconnection_of_legacy_client_stops_script():
    write_skill("skills/slow", files={"wait.py": BLOCKING_SCRIPT})
    params = {"name": "run_skill_script", "arguments": create_script_arguments("a")}
    request = LIST_TOOLS_REQUEST | {"method": "tools/call", "params": params}
    headers = {"Authorization": f"Bearer {TOKEN}", "Accept": "*/*"}
    with start_http_server("--scripts") as server:
        with httpx2.stream("POST", server.url, json=request, headers=headers, trust_env=False):
            wait_until(lambda: is_script_running("a"))
        wait_until(lambda: not is_script_running("a"))


async def test_started_manual_skill_is_available_on_any_replica_by_its_handle_only():
    write_skill("skills/deploy", extra="disable-model-invocation: true", files={"a.md": "MARKER"})
    write_skill("skills/other", extra="disable-model-invocation: true", files={"a.md": "MARKER"})
    with start_http_server() as first, start_http_server() as second:
        async with connect_http_client(first.url) as client:
            text = (await client.get_prompt("deploy")).messages[0].content.text
        handle = re.search(r"deploy@\w+", text)[0]
        for server in (first, second):
            async with connect_http_client(server.url) as client:
                for name in (handle, "deploy", handle.replace("deploy", "other")):
                    arguments = {"name": name, "path": "a.md"}
                    result = await client.call_tool("read_skill_file", arguments)
                    assert (result.content[0].text == "MARKER") == (name == handle)
