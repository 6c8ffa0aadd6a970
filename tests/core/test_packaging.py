"""The built package, installed away from the checkout, with no index to fetch from."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters
from uv import find_uv_bin

from tests.support import REPOSITORY_ROOT


def run_command(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(params=["wheel", "git"])
def installed_program(request, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for name in ("skillkit", "skills"):
        shutil.copytree(REPOSITORY_ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    if request.param == "wheel":
        run_command(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=source)
        (package,) = source.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run_command(*git, *arguments, cwd=source)
        package = f"git+{source.as_uri()}"
    uv = find_uv_bin()
    run_command(uv, "venv", "--python", sys.executable, environment)
    # Dependencies are borrowed from the environment of the tests; the checkout is not.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline_options = ["--no-index", "--no-deps", "--no-build-isolation"]
    run_command(uv, "pip", "install", "--python", environment, *offline_options, package)
    shutil.rmtree(source)
    return str(environment / "bin/skillkit")


def test_installed_package_serves_bundled_skills(installed_program):
    skills = json.loads(run_command(installed_program, "list", "--json"))["skills"]
    assert [Path(skill["path"]).parts[-5:-2] for skill in skills] == [
        ("site-packages", "skillkit", "bundled")
    ] * 3
    Path("a.csv").write_text("city,visitors\nOslo,3\nLima,5\n")
    script = {"name": "profile-csv", "script": "scripts/profile_csv.py", "args": ["a.csv"]}

    async def call_tools():
        server = StdioServerParameters(
            command=installed_program, args=["serve"], env=dict(os.environ)
        )
        async with Client(server) as client:
            return [
                repr([client.instructions, await client.list_tools()]),
                repr(await client.call_tool("load_skill", {"name": "profile-csv"})),
                repr(await client.call_tool("run_skill_script", script)),
                repr(await client.call_tool("context_budget", {})),
            ]

    catalog, body, output, budget = anyio.run(call_tools)
    assert "- profile-csv: " in catalog
    assert "profile_csv.py" not in catalog
    assert "python scripts/profile_csv.py" in body
    assert "visitors" in output
    assert "import " not in body + output
    assert "o200k_base" in budget
    run_command(installed_program, "budget", "--html", "page.html")
    assert "profile-csv" in Path("page.html").read_text(encoding="utf-8")
