"""Every example in the README and the docs runs, and every link has a target."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import skillkit
from skillkit.cli import SUMMARIES, main
from skillkit.config import list_setting_keys
from tests.mock_provider import mock_provider
from tests.support import REPOSITORY_ROOT, write_files

PAGES = [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]


def parse_page(page):
    return MarkdownIt().parse(page.read_text(encoding="utf-8"))


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


PAGES_WITH_EXAMPLES = [
    page for page in PAGES if any(block.info in ("sh", "python") for block in parse_page(page))
]


@pytest.fixture
def checkout(project, monkeypatch):
    for name in ("skills", "examples"):
        shutil.copytree(REPOSITORY_ROOT / name, project / name)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def run_command(*command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, f"{command[-1]}\n{result.stdout}\n{result.stderr}"
    return result.stdout


@parametrize_pages(PAGES_WITH_EXAMPLES)
def test_examples_exit_successfully(page, checkout):
    """Blocks run in order. One with a title is a file; one marked `notest` is skipped."""
    python_blocks = []
    for block in parse_page(page):
        if title := re.search(r'title="(.+?)"', block.info):
            write_files(".", {title[1]: block.content})
        elif block.info == "sh":
            run_command("bash", "-euc", block.content)
        elif block.info == "python":
            python_blocks.append(block.content)
    if python_blocks:  # One program, since a block may use the names that earlier ones define.
        with mock_provider(lambda request: "Done."):
            run_command(sys.executable, "-c", "".join(python_blocks))


@parametrize_pages(PAGES)
def test_links_have_targets(page):
    for block in parse_page(page):
        for token in block.children or []:
            target = token.attrs.get("href") or token.attrs.get("src") or ":"
            if ":" not in target:
                name, _, anchor = target.partition("#")
                file = page.parent / name if name else page
                assert file.exists(), target
                titles = re.findall(r"(?m)^#+ (.+)", file.read_text("utf-8")) if anchor else [""]
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]


def test_demo_prints_every_level(checkout):
    output = run_command(sys.executable, "examples/demo.py")
    assert '<skill_content name="triage-log">' in output
    assert "no space left on device" in output
    assert "o200k_base" in output


def test_library_example_prints_every_level(checkout):
    output = run_command(sys.executable, "examples/library.py")
    assert '<skill_content name="profile-csv">' in output
    assert "Exit code 0" in output


def test_reference_lists_every_option_setting_and_export():
    reference = (REPOSITORY_ROOT / "docs/reference.md").read_text(encoding="utf-8")
    shared = reference.partition("| Shared option")[2].partition("\n\n")[0]
    for name in SUMMARIES:
        row = re.search(rf"(?m)^\| `{name}\b.*", reference)[0]
        parameters = main.get_command(None, name).params
        options = {p.opts[0] if p.opts[0][1] == "-" else p.opts[-1] for p in parameters}
        options = {option for option in options if option.startswith("--")}
        assert set(re.findall(r"--[a-z-]+", row)) <= options
        assert options <= set(re.findall(r"--[a-z-]+", row + shared))
    settings = list_setting_keys()
    assert [name for name in [*settings, *skillkit.__all__] if f"`{name}" not in reference] == []
