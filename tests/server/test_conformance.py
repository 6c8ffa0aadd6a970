"""The official checkers, which need Node.js. Set SKILLKIT_CHECKERS to run them."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.server.support import TOKEN, start_http_server, start_nginx
from tests.support import REPOSITORY_ROOT, write_skill

CHECKERS = os.environ.get("SKILLKIT_CHECKERS")
pytestmark = pytest.mark.skipif(not CHECKERS, reason="SKILLKIT_CHECKERS is not set")
SCENARIOS = [
    "sep-2640-skills-enumeration",
    "sep-2640-skills-manifest",
    "sep-2640-skills-directory",
    "dns-rebinding-protection",
    "caching",
    "server-initialize",
    "ping",
    "http-header-validation",
    "sep-2164-resource-not-found",
    "tools-list",
    "resources-list",
    "prompts-list",
]


@pytest.fixture
def url():
    """The checkers cannot send a token, so a proxy adds it."""
    root = os.environ.get("SKILLKIT_CORPUS", REPOSITORY_ROOT / "skills")
    # The directory scenario tries only the first skill listed, and fails if it has no subdirectory.
    write_skill("extra/0-first", files={"references/notes.md": "Notes."})
    with (
        start_http_server("--root", root, "--root", "extra") as server,
        start_nginx([server.port], f'proxy_set_header Authorization "Bearer {TOKEN}";') as url,
    ):
        yield url


def run_checker(program, *args):
    command = [Path(CHECKERS, "node_modules/.bin", program), *args]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout[-6_000:] + result.stderr[-2_000:]
    return result.stdout


def test_conformance_scenarios_pass(url):
    for scenario in SCENARIOS:
        report = run_checker("conformance", "server", "--url", url, "--scenario", scenario)
        print(scenario, report.strip().splitlines()[-1])
        assert " 0 failed" in report


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_inspector_verifies_skills(url, era):
    options = ["--method", "skills/list", "--verify", "--protocol-era", era]
    options += ["--skill-catalog-max-skills", "100000", "--skill-catalog-max-bytes", str(2**32)]
    verified = run_checker("mcp-inspector", "--cli", url, *options).splitlines()
    print(era, len(verified), "skills verified")
    assert len(verified) > 1 and all("skill://" in line for line in verified)
