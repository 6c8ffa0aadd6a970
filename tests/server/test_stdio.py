import json
import signal
import subprocess

import anyio
import pytest
from mcp import MCPError
from mcp_types import Implementation

from tests.server.support import BLOCKING_SCRIPT, create_script_arguments, is_script_running
from tests.support import SKILLKIT_COMMAND, create_stdio_client, wait_until, write_skill

pytestmark = pytest.mark.anyio
both_protocol_versions = pytest.mark.parametrize("mode", ["auto", "legacy"])
SCRIPT = "import sys\nSOURCE_MARK = 1\nprint('sum', sum(map(int, sys.argv[1:])), sys.stdin.read())"


async def call_tool_text(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.structured_content is None
    return result.content[0].text


@both_protocol_versions
async def test_each_level_is_sent_only_on_request(mode):
    files = {"guide.md": "FILE_MARK", "add.py": SCRIPT, "logo.png": b"\x89PNG\r\n\x1a\n"}
    write_skill("skills/adder", "Adds numbers.", "BODY_MARK " + "word " * 3_000, files=files)
    async with create_stdio_client(mode=mode) as client:
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == [
            "load_skill",
            "search_skills",
            "read_skill_file",
            "run_skill_script",
            "context_budget",
        ]
        assert [tool.annotations.read_only_hint for tool in tools] == [True] * 3 + [False, True]
        assert "- adder: Adds numbers." in tools[0].description
        matches = await call_tool_text(client, "search_skills", query="add numbers")
        assert "- adder: Adds numbers." in matches
        lists = [await client.list_prompts(), await client.list_resources()]
        assert "_MARK" not in repr([client.instructions, tools, matches, lists])

        body = await call_tool_text(client, "load_skill", name="adder")
        assert "BODY_MARK" in body
        assert len(body) <= 10_000
        assert "FILE_MARK" not in body
        assert (
            await call_tool_text(client, "read_skill_file", name="adder", path="guide.md")
            == "FILE_MARK"
        )
        image = await client.call_tool("read_skill_file", {"name": "adder", "path": "logo.png"})
        assert image.content[1].mime_type == "image/png"

        run = {"name": "adder", "script": "add.py", "args": ["2", "3"], "stdin": "piped"}
        output = await call_tool_text(client, "run_skill_script", **run)
        assert "sum 5 piped" in output
        assert "SOURCE_MARK" not in output + body
        assert "adder" in await call_tool_text(client, "context_budget", skills=["adder"])
        assert (await client.call_tool("load_skill", {"name": "ader"})).is_error


async def test_page_size_follows_client_name():
    write_skill("skills/long", body="word " * 6_000)
    async with create_stdio_client(
        client_info=Implementation(name="opencode", version="1")
    ) as client:
        assert (await call_tool_text(client, "load_skill", name="long")).count("word") == 6_000


async def test_cancellation_stops_script():
    write_skill("skills/slow", files={"wait.py": BLOCKING_SCRIPT})
    async with create_stdio_client() as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "run_skill_script", create_script_arguments("a"))
            await anyio.to_thread.run_sync(wait_until, lambda: is_script_running("a"))
            assert "Do the work." in await call_tool_text(client, "load_skill", name="slow")
            group.cancel_scope.cancel()
        await anyio.to_thread.run_sync(wait_until, lambda: not is_script_running("a"))


@both_protocol_versions
async def test_notification_is_sent_only_when_catalog_changes(mode):
    write_skill("skills/a", "First.")
    methods = []

    async def record_method(message):
        methods.append(getattr(message, "method", ""))

    async def listen(client, task_status):
        async with client.listen(tools_list_changed=True) as stream:
            task_status.started()
            async for _ in stream:
                pass

    async with (
        create_stdio_client(mode=mode, message_handler=record_method) as client,
        anyio.create_task_group() as group,
    ):
        if mode == "auto":
            await group.start(listen, client)
        assert client.server_capabilities.tools.list_changed
        await client.list_tools()
        write_skill("skills/a", "First.", "Now about zebras.")
        with anyio.fail_after(20):
            while "- a:" not in await call_tool_text(client, "search_skills", query="zebras"):
                await anyio.sleep(0.05)
        assert "notifications/tools/list_changed" not in methods
        write_skill("skills/b", "Second.")
        await anyio.to_thread.run_sync(
            wait_until, lambda: "notifications/tools/list_changed" in methods
        )
        assert "- b: Second." in (await client.list_tools()).tools[0].description
        assert methods.count("notifications/tools/list_changed") == 1
        group.cancel_scope.cancel()


async def test_user_invocable_skills_are_prompts_with_arguments():
    extra = "disable-model-invocation: true\narguments: [target]\nargument-hint: [target] [notes]"
    write_skill("skills/deploy", body="Ship to $target: $ARGUMENTS " + "x" * 20_000, extra=extra)
    write_skill("skills/quiet", extra="user-invocable: false")
    for index in range(600):
        write_skill(f"skills/group{index}/a", f"Number {index}.")
    async with create_stdio_client() as client:
        page = await client.list_prompts()
        prompts = page.prompts
        while page.next_cursor:
            page = await client.list_prompts(cursor=page.next_cursor)
            prompts += page.prompts
        assert len({prompt.name for prompt in prompts}) == len(prompts) == 500
        assert [argument.name for argument in prompts[0].arguments] == ["target", "arguments"]
        result = await client.get_prompt("deploy", {"target": "prod", "arguments": "now"})
        assert "Ship to prod: prod now " + "x" * 20_000 in result.messages[0].content.text
        assert "group599/a" in (await client.get_prompt("group599:a")).messages[0].content.text
        with pytest.raises(MCPError, match="for the model"):
            await client.get_prompt("quiet")


def encode_message(method, id=None, **params):
    request = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})
    return f"{json.dumps(request)}\n".encode()


INITIALIZE_REQUEST = encode_message(
    "initialize",
    1,
    protocolVersion="2025-11-25",
    capabilities={},
    clientInfo={"name": "test", "version": "1"},
)


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, None])
def test_shutdown_stops_script_without_leaving_temp_files(stop_signal, monkeypatch, tmp_path):
    write_skill("skills/slow", files={"wait.py": BLOCKING_SCRIPT})
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    run = {"name": "run_skill_script", "arguments": create_script_arguments("a")}
    with subprocess.Popen(
        [*SKILLKIT_COMMAND, "serve"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A test run in the background ignores some of these, and the server would inherit that.
        preexec_fn=lambda: stop_signal and signal.signal(stop_signal, signal.SIG_DFL),
    ) as server:
        server.stdin.write(INITIALIZE_REQUEST + encode_message("notifications/initialized"))
        server.stdin.write(encode_message("tools/call", 2, **run))
        server.stdin.flush()
        wait_until(lambda: is_script_running("a"))
        assert list(tmp_path.iterdir())
        server.send_signal(stop_signal) if stop_signal else server.stdin.close()
        assert server.wait(20) == 0
    assert not list(tmp_path.iterdir())


async def test_stdout_contains_only_protocol_messages():
    result = await anyio.run_process([*SKILLKIT_COMMAND, "serve"], input=INITIALIZE_REQUEST)
    assert json.loads(result.stdout)["result"]["serverInfo"]["name"] == "skillkit"
    assert b"bundled" in result.stderr


def test_messages_larger_than_pipe_buffer_are_delivered_in_both_directions():
    """The client writes every request before it reads, so a blocking write would deadlock."""
    write_skill("skills/echo", body="$ARGUMENTS")
    texts = {request_id: f"{request_id}é" * 40_000 for request_id in range(2, 6)}
    requests = [
        encode_message("prompts/get", request_id, name="echo", arguments={"arguments": text})
        for request_id, text in texts.items()
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen([*SKILLKIT_COMMAND, "serve"], stdin=pipe, stdout=pipe) as server:
        server.stdin.write(INITIALIZE_REQUEST + b"not JSON\n" + b"".join(requests))
        server.stdin.flush()
        while texts:
            response = json.loads(server.stdout.readline())
            if text := texts.pop(response["id"], None):
                assert text in response["result"]["messages"][0]["content"]["text"]


def test_server_reads_requests_from_regular_file(tmp_path):
    (tmp_path / "requests").write_bytes(INITIALIZE_REQUEST)
    with open(tmp_path / "requests") as file:
        output = subprocess.check_output([*SKILLKIT_COMMAND, "serve"], stdin=file)
    assert json.loads(output)["id"] == 1
