"""Start the server on the bundled skills, and call its tools as an assistant would."""

import asyncio
import os
import random
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters

SKILLS_DIRECTORY = Path(__file__).resolve().parent.parent / "skills"
TASK = "Why did the server crash last night? The log is app.log."
MAX_LINE_LENGTH = 97


def write_log(path):
    """Write eight hours of traffic, with one full disk and the errors that follow from it."""
    rng = random.Random(0)
    with path.open("w", encoding="utf-8") as log:
        for second in range(28_800):
            line = f"INFO GET /orders/{rng.randrange(9_999)} 200 in {rng.randrange(90)} ms"
            if second == 27_000:
                line = "ERROR cannot write /var/db/journal: no space left on device"
            elif second > 27_000 and second % 4 == 0:
                line = f"ERROR order {rng.randrange(9_999)} failed: database is read-only"
            time = f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
            print(f"2027-01-03 {time} {line}", file=log)


def print_section(title, text, max_lines=14):
    lines = text.splitlines()
    print(f"\n== {title}")
    for line in lines[:max_lines]:
        print(line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}...")
    if len(lines) > max_lines:
        print(f"... and {len(lines) - max_lines} more lines")


async def run_demo(workspace):
    log_path = workspace / "app.log"
    write_log(log_path)
    options = ["--root", str(SKILLS_DIRECTORY), "--workspace", str(workspace)]
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "skillkit", "serve", *options], env=dict(os.environ)
    )
    async with Client(server) as client:

        async def call_tool(tool_name, **arguments):
            return (await client.call_tool(tool_name, arguments)).content[0].text

        catalog = (await client.list_tools()).tools[0].description
        print_section("Level 1: the catalog, all that a model sees at first", catalog)

        matches = await call_tool("search_skills", query=TASK, limit=1)
        print_section(f'Match for "{TASK}"', matches)

        name = matches.splitlines()[1].removeprefix("- ").partition(":")[0]
        body = await call_tool("load_skill", name=name)
        print_section("Level 2: the body, loaded on request", body, max_lines=5)

        script = "scripts/triage_log.py"
        result = await call_tool("run_skill_script", name=name, script=script, args=["app.log"])
        size = f"{log_path.stat().st_size / 1e6:.1f} MB"
        print_section(f"Level 3: a script's result on {size} of log, without its code", result)

        report = await call_tool("context_budget", skills=[name])
        print_section("The tokens of each level", report, max_lines=30)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(run_demo(Path(directory)))
