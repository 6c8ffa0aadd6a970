import asyncio
import re

from tests.scripts.support import find_process_ids, get_skills_root, linux_only, make_skill
from tests.support import create_stdio_client, wait_until


async def get_tool_text(client, tool, **arguments):
    return (await client.call_tool(tool, {"name": "demo", **arguments})).content[0].text


@linux_only
def test_server_pages_output_during_run_and_stops_run_on_cancel(project):
    files = {"long.sh": "# Count far.\nseq 9000", "slow.sh": "touch outputs/started; sleep 60; :"}
    skill = make_skill(files)

    async def run_session():
        async with create_stdio_client("--root", get_skills_root()) as client:
            slow = asyncio.create_task(get_tool_text(client, "run_skill_script", script="slow.sh"))
            await asyncio.to_thread(wait_until, (project / "outputs/started").exists)
            loaded = await get_tool_text(client, "load_skill")
            assert ("Count far." in loaded, "seq" in loaded) == (True, False)
            truncated = await get_tool_text(client, "run_skill_script", script="long.sh")
            handle = re.search(r'path "(.+?)"', truncated)[1]
            assert "\n3000\n" not in truncated
            assert "\n3000\n" in await get_tool_text(client, "read_skill_file", path=handle, page=2)
            slow.cancel()
            await asyncio.to_thread(wait_until, lambda: not find_process_ids(skill.folder))

    asyncio.run(run_session())


def test_server_reports_progress_during_long_run(project):
    make_skill()
    messages = []

    async def record_progress(progress, total, message):
        messages.append(message)
        if message.endswith(" s)"):
            (project / "reported").touch()

    async def run_session():
        code = "until [ -e reported ]; do sleep .05; done"
        arguments = {"name": "demo", "code": code, "language": "bash", "timeout": 20}
        async with create_stdio_client("--root", get_skills_root()) as client:
            return await client.call_tool(
                "run_skill_script", arguments, progress_callback=record_progress
            )

    assert not asyncio.run(run_session()).is_error
    assert messages[0] == "Running the code"
