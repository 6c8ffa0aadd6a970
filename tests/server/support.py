"""HTTP servers and nginx as processes on loopback."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import SKILLKIT_COMMAND, wait_until

TOKEN = "a-token-for-tests"
# It holds a lock on its output file for as long as it runs.
BLOCKING_SCRIPT = """import fcntl, sys, time
file = open(f"outputs/{sys.argv[1]}", "w")
fcntl.flock(file, fcntl.LOCK_EX)
time.sleep(60)
"""


def create_script_arguments(label):
    """Return the arguments that run `BLOCKING_SCRIPT` as `wait.py` of the skill `slow`."""
    return {"name": "slow", "script": "wait.py", "args": [label]}


def is_script_running(label):
    try:
        with open(f"outputs/{label}") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def start_http_server(*args, token=TOKEN):
    """Yield the process of `skillkit serve --http ARGS`, with `port`, `url` and `read_log`."""
    environment = {**os.environ, "SKILLKIT_TOKEN": token}
    command = [*SKILLKIT_COMMAND, "serve", "--http", "--port", "0", *map(str, args)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=environment) as process,
    ):
        try:
            process.read_log = lambda: Path(log.name).read_text(encoding="utf-8")
            wait_until(lambda: "/mcp\n" in process.read_log(), 60)
            process.port = int(process.read_log().split("/mcp\n")[0].rpartition(":")[2])
            process.url = f"http://127.0.0.1:{process.port}/mcp"
            yield process
        finally:
            process.terminate()


@contextmanager
def start_nginx(ports, directives=""):
    """Yield the URL of a round-robin proxy for `ports`."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    temp_path_kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in temp_path_kinds)}
                upstream replicas {{ {" ".join(f"server 127.0.0.1:{p};" for p in ports)} }}
                server {{
                    listen 127.0.0.1:{port};
                    location / {{
                        proxy_pass http://replicas; proxy_http_version 1.1; proxy_buffering off;
                        proxy_set_header Host $http_host; {directives}
                    }}
                }}
            }}""")
        with subprocess.Popen(
            [program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
        ) as process:
            try:
                wait_until(Path(directory, "nginx.pid").exists)
                yield f"http://127.0.0.1:{port}/mcp"
            finally:
                process.terminate()


@asynccontextmanager
async def connect_http_client(url, **options):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client
