"""Time the MCP server beside a bare SDK server and agent-skill-search, through real stdio.

Prints one Markdown table for each root of skills. The roots are only read. Linux only.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from uv import find_uv_bin

from skillkit import Library
from skillkit.tokens.counters import counter_for

SKILLKIT = str(Path(sys.executable).with_name("skillkit"))
FLOOR_SERVER = """
from mcp.server import MCPServer
server = MCPServer("floor")
@server.tool()
def echo(text: str) -> str:
    return text
server.run()
"""
CALL_COUNT = 100
IDLE_SECONDS = 3


class Client:
    """A bare JSON-RPC client of a server process, so that no client library's time is counted."""

    def __init__(self, command, environment):
        start_time = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | environment,
        )
        self.request_id = 0
        client_info = {"name": "benchmark", "version": "1"}
        self.instructions = self.send_request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client_info
        ).get("instructions")
        self.send_message({"method": "notifications/initialized"})
        self.tools = self.send_request("tools/list")["tools"]
        # The peer's catalog is the first page of its list tool.
        if any(tool["name"] == "skill_list" for tool in self.tools):
            self.call_tool("skill_list")
        self.start_seconds = time.perf_counter() - start_time

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def send_message(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def send_request(self, method, /, **params):
        self.request_id += 1
        self.send_message({"id": self.request_id, "method": method, "params": params})
        while (response := json.loads(self.process.stdout.readline())).get("id") != self.request_id:
            pass
        return response["result"]

    def call_tool(self, tool, /, **arguments):
        return self.send_request("tools/call", name=tool, arguments=arguments)["content"]

    def get_peak_memory_mb(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1_024

    def get_cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until_idle(self):
        previous_seconds = -1
        while (cpu_seconds := self.get_cpu_seconds()) - previous_seconds > 0.02:
            previous_seconds = cpu_seconds
            time.sleep(0.5)


def time_call(function, /, *args, **options):
    start_time = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start_time


def get_medians(rounds, scale=1):
    """Return each column's median. The programs alternate, so that load affects all alike."""
    return [times[0] and median(times) * scale for times in zip(*rounds, strict=True)]


def format_peer_query(query):
    """The peer takes a regular expression."""
    return "|".join(re.findall(r"\w+", query))


def time_start(command, environment):
    with Client(command, environment) as client:
        return client.start_seconds


def time_first_answer(command, environment, tool):
    with Client(command, environment) as client:
        seconds = client.start_seconds + time_call(client.call_tool, tool, query="pdf")
        client.wait_until_idle()
        return seconds


def time_edit(command, environment, temp_directory):
    """Return the seconds from saving a pinned skill until catalog and search both include it."""
    skill_file = temp_directory / "edited/probe/SKILL.md"
    skill_file.parent.mkdir(parents=True)
    skill_file.write_text("---\nname: probe\ndescription: Not edited yet.\n---\n")
    Path(environment["SKILLKIT_HOME"], "config.toml").write_text("skills.pinned = ['probe']")

    def edit_skill(word):
        skill_file.write_text(f"---\nname: probe\ndescription: About {word}.\n---\n")
        while word not in str(client.send_request("tools/list")):
            time.sleep(0.01)
        while word not in str(client.call_tool("search_skills", query=word)):
            time.sleep(0.01)

    with Client([*command, "--root", str(skill_file.parent.parent)], environment) as client:
        client.call_tool("search_skills", query="ready")
        client.wait_until_idle()
        # A real word could match other skills first, and the wait would never end.
        return median(time_call(edit_skill, f"probe{os.urandom(6).hex()}") for _ in range(5))


def measure_root(root, peer_path, queries, run_count, temp_directory):
    """Return the number of skills, and each label's values for skillkit, the floor and the peer."""
    os.environ["SKILLKIT_HOME"] = str(temp_directory / "driver")
    skills = Library([root]).discoverable_skills
    generator = random.Random(0)
    sample = generator.sample(skills, min(CALL_COUNT, len(skills)))
    queries = queries or [" ".join(skill.description.split()[:12]) for skill in sample]
    command = [SKILLKIT, "serve", "--root", str(root)]
    environment = {"SKILLKIT_HOME": str(temp_directory / "state")}
    floor = [sys.executable, "-c", FLOOR_SERVER], {}
    peer_environment = {"SKILL_CATALOG_DIRS": str(root), "HOME": str(temp_directory)}
    peer = peer_path and ([peer_path], peer_environment)
    rows = {}

    def add_row(label, *values):
        rows[label] = [*values, None, None][:3]

    first_answer_seconds, peer_seconds = get_medians(
        [
            time_first_answer(command, home, "search_skills"),
            peer and time_first_answer(*peer, "skill_search"),
        ]
        for home in [
            *({"SKILLKIT_HOME": f"{temp_directory}/first{index}"} for index in range(1, run_count)),
            environment,
        ]
    )
    add_row("First start to first search's answer, s", first_answer_seconds, None, peer_seconds)
    new_homes = [{"SKILLKIT_HOME": f"{temp_directory}/{index}"} for index in range(run_count)]
    cold_seconds, warm_seconds, *other_seconds = get_medians(
        [s and time_start(*s) for s in ((command, home), (command, environment), floor, peer)]
        for home in new_homes
    )
    add_row("Start to catalog, first run, s", cold_seconds, *other_seconds)
    add_row("Start to catalog, second run, s", warm_seconds, *other_seconds)
    with ExitStack() as stack:
        clients = [
            s and stack.enter_context(Client(*s)) for s in ((command, environment), floor, peer)
        ]
        client, floor_client, peer_client = clients
        client.wait_until_idle()
        search_times = [
            [
                time_call(client.call_tool, "search_skills", query=query),
                time_call(floor_client.call_tool, "echo", text=query),
                peer
                and time_call(
                    peer_client.call_tool, "skill_search", query=format_peer_query(query)
                ),
            ]
            for query in generator.choices(queries, k=CALL_COUNT)
        ]
        load_times = [
            [
                time_call(client.call_tool, "load_skill", name=skill.id),
                time_call(floor_client.call_tool, "echo", text=skill.id),
                peer and time_call(peer_client.call_tool, "skill_view", name=skill.name),
            ]
            for skill in sample
        ]
        add_row("`search_skills`, median, ms", *get_medians(search_times, 1_000))
        add_row("`load_skill`, median, ms", *get_medians(load_times, 1_000))
        add_row("Peak memory, MB", *(each and each.get_peak_memory_mb() for each in clients))
        cpu_seconds = client.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        add_row("CPU when idle, %", (client.get_cpu_seconds() - cpu_seconds) / IDLE_SECONDS * 100)
        keys = ("name", "description", "inputSchema")
        definitions = [{key: tool[key] for key in keys} for tool in client.tools]
        text = json.dumps(definitions, separators=(",", ":"), ensure_ascii=False)
        add_row("Always in context, tokens", counter_for().count(client.instructions + text))
    for arguments in (["--help"], ["list", "--root", root], ["search", "pdf", "--root", root]):
        commands = [SKILLKIT, *arguments], [sys.executable, "-c", "import click"]
        options = {"capture_output": True, "env": os.environ | environment}
        rounds = [
            [time_call(subprocess.run, each, **options) for each in commands]
            for _ in range(run_count * 2)
        ]
        add_row(f"`skillkit {arguments[0]}`, ms", *get_medians(rounds, 1_000))
    add_row("Edit until it shows, s", time_edit(command, environment, temp_directory))
    return len(skills), rows


def format_number(value):
    return "" if value is None else f"{value:,.0f}" if value >= 20 else f"{value:.2f}"


def install_peer(directory):
    """Return the path of agent-skill-search's server, installed in a new environment."""
    uv = find_uv_bin()
    subprocess.check_call([uv, "venv", "-q", "--python", sys.executable, directory])
    install = ["pip", "install", "-q", "--compile-bytecode", "agent-skill-search==0.4.0"]
    subprocess.check_call([uv, *install, "--python", directory])
    return f"{directory}/bin/skill-search-mcp"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path)
    parser.add_argument("--peer", help="skill-search-mcp's path, or 'none' (default: install it)")
    parser.add_argument("--queries", type=Path, help='JSON lines with a "query" each')
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    lines = arguments.queries.read_text(encoding="utf-8").splitlines() if arguments.queries else []
    queries = [json.loads(line)["query"] for line in lines]
    with tempfile.TemporaryDirectory() as parent:
        peer_path = arguments.peer or install_peer(f"{parent}/peer")
        peer_path = None if peer_path == "none" else peer_path
        for root in arguments.roots:
            temp_directory = Path(tempfile.mkdtemp(dir=parent))
            skill_count, rows = measure_root(
                root.absolute(), peer_path, queries, arguments.runs, temp_directory
            )
            print(f"\n| {skill_count:,} skills | skillkit | Floor | Peer | ÷ floor | ÷ peer |")
            print("|---|--:|--:|--:|--:|--:|")
            for label, (value, *other_values) in rows.items():
                ratios = [other and value / other for other in other_values]
                cells = map(format_number, [value, *other_values, *ratios])
                print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
