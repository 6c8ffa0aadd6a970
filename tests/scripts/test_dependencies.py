"""Which packages a run gets. These tests install nothing."""

import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit.cache import get_file_fingerprint
from skillkit.errors import InputError
from skillkit.scripts.dependencies import SkillDependencies
from skillkit.scripts.grants import Grants
from skillkit.scripts.imports import scan_source
from skillkit.scripts.mentions import find_command_packages, find_listed_packages
from skillkit.scripts.packages import parse_package
from skillkit.scripts.requirements import resolve_requirements
from skillkit.scripts.script import find_script
from skillkit.skill.script_metadata import is_library_module
from tests.scripts.support import call_tool, get_skills_root, make_skill, run_allow
from tests.support import wait_until, write_files


def resolve_packages(files, packages=(), body="Do the work.", script="scripts/a.py"):
    skill = make_skill({script: "", **files}, body)
    requirements = resolve_requirements(
        SkillDependencies(skill),
        find_script(skill, script, Path.cwd()),
        packages,
        by_model=False,
        grants=Grants(),
    )
    return sorted(map(str, requirements.required | requirements.inferred))


def test_script_block_takes_precedence_over_nearest_manifest():
    pyproject = "[project]\ndependencies = ['from-pyproject']"
    assert resolve_packages({"pyproject.toml": pyproject}) == ["from-pyproject"]
    assert resolve_packages({"requirements.txt": "top"}, ["Extra_One"]) == ["extra-one", "top"]
    assert resolve_packages({"scripts/requirements.txt": "near"}) == ["near"]
    block = b'\xef\xbb\xbf# /// script\r\n# dependencies = [\r\n#   "a[b]>=1",\r\n# ]\r\n# ///\r\n'
    assert resolve_packages({"scripts/a.py": block}) == ["a[b]>=1"]


def test_requirements_file_accepts_comments_hashes_and_markers():
    text = (
        "\ufeff# tools\r\n\r\nPillow >= 10  # images\r\nsix==1.16.0 \\\r\n  --hash=sha256:00 \\\r\n"
        "  --hash=sha256:11\r\npywin32; sys_platform == 'win32'\r\n"
    )
    assert resolve_packages({"requirements.txt": text.encode()}) == ["pillow>=10", "six==1.16.0"]


def test_requirements_file_includes_are_followed_through_a_cycle():
    files = {
        "scripts/requirements.txt": "-r ../base/core.txt\na",
        "base/core.txt": "--requirement=more.txt\nb",
        "base/more.txt": "-r../scripts/requirements.txt\nc",
    }
    assert resolve_packages(files) == ["a", "b", "c"]


@pytest.mark.parametrize("path", ["../outside.txt", "linked.txt", "missing.txt"])
def test_requirements_file_cannot_include_file_outside_skill(path):
    write_files(get_skills_root(), {"outside.txt": "private line"})
    (make_skill().real_directory / "linked.txt").symlink_to("../outside.txt")
    with pytest.raises(InputError, match=r"line 1: .* is not a file inside the skill"):
        resolve_packages({"requirements.txt": f"-r {path}"})


@pytest.mark.parametrize(
    "text", ["-e .", "--index-url=x", "./a", "a @ file:///a", "a.whl", "a.tar.gz", "a b", "a;"]
)
def test_only_names_and_version_ranges_are_accepted(text):
    with pytest.raises(InputError, match=r"requirements\.txt, line 2"):
        resolve_packages({"requirements.txt": f"six\n{text}"})
    with pytest.raises(InputError, match="not a package name"):
        resolve_packages({"requirements.txt": ""}, [text])


@pytest.mark.parametrize("version", ["file:../a", "..", "user/repo", "npm:b", "git://a/b", "a.tgz"])
def test_package_json_accepts_only_registry_versions(version):
    with pytest.raises(InputError, match=r"package\.json: .* is not a package name"):
        resolve_packages(
            {"package.json": f'{{"dependencies": {{"a": "{version}"}}}}'}, script="a.js"
        )


FRAGMENTS = [
    "a",
    "-",
    "===",
    "1",
    " ",
    "[",
    "]",
    "/",
    "@",
    ";",
    "os_name",
    "'x'",
    "\n",
    "npm:",
    ".",
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join))
def test_parsed_package_is_never_an_option_or_path(text):
    try:
        package = parse_package(text, "test")
    except InputError:
        return
    assert package.name.lstrip("@")[0].isalnum()
    assert not set(package.specifier) & set("/@:\n")
    assert parse_package(str(package), "test") == package


def test_imports_are_followed_through_local_modules():
    files = {
        "scripts/a.py": "from validators import check",
        "scripts/validators/__init__.py": "from .docx import check",
        "scripts/validators/docx.py": "import os, lxml.etree as etree\ndef check(): ...",
        "scripts/b.py": "try:\n    from PIL import Image\nexcept ImportError: ...",
        "tests/test_a.py": "import pandas",
    }
    assert resolve_packages(files) == ["lxml", "pillow"]


@pytest.mark.parametrize(
    ("files", "body", "expected_packages"),
    [
        ({"scripts/a.py": "import json", "scripts/b.py": "import numpy"}, "pip install x", []),
        ({"scripts/a.py": "import unknown_module"}, "", []),
        ({"scripts/a.py": "import yaml, jinja2"}, "", []),
        ({"scripts/a.py": "import yaml, numpy"}, "", ["numpy", "pyyaml"]),
        ({"scripts/a.py": "import markdown", "scripts/markdown.py": ""}, "", []),
        ({"scripts/a.py": 'TEMPLATE = """\nimport numpy\n"""\n# import pandas'}, "", []),
        (
            {"scripts/a.py": "import cv2", "requirements.txt": "opencv-python"},
            "",
            ["opencv-python"],
        ),
        ({"scripts/a.py": "import a_b"}, "pip install 'A-B[c]>=2' unused", ["a-b[c]>=2"]),
        ({"scripts/a.py": "import other_name"}, "pip install library pytest", ["library"]),
        ({"scripts/a.py": "import listed"}, "## Dependencies\n- listed\n- unused", ["listed"]),
        ({"scripts/a.py": "import listed"}, "It uses (listed, pypdf,\nlxml, unused).", ["listed"]),
        ({"scripts/a.py": "import errors"}, "It logs requests, errors, and warnings.", []),
        ({"scripts/a.py": "import b"}, "uv run --with 'a[x,y],b>=1,<2' a.py", ["b<2,>=1"]),
        ({"scripts/a.py": '"""Needs: pip install b unused"""\nimport b'}, "", ["b"]),
        ({"scripts/a.py": 'import b\nprint("Run pip install b\\n")'}, "", ["b"]),
        ({"scripts/a.py": "import b", "docs/requirements-pdf.txt": "b \\\n >=1\nc"}, "", ["b>=1"]),
        (
            {
                "scripts/a.py": "import b",
                "pyproject.toml": "[project.optional-dependencies]\nx = ['b>=1', 'c', './d']",
            },
            "",
            ["b>=1"],
        ),
    ],
)
def test_python_packages_are_inferred_without_guessing(files, body, expected_packages):
    assert resolve_packages(files, body=body) == expected_packages


@pytest.mark.parametrize(
    ("source", "expected_packages"),
    [
        ('python3 "$(dirname "$0")/helper.py"', ["numpy"]),
        ("python3 - <<END\nimport lxml\nEND", ["lxml", "numpy"]),
        ("python3 -m converter in.pdf", ["converter", "numpy"]),
        ("cat in.pdf | converter", ["converter"]),
        ("python3 -m project_module", []),
        ("python3 -m pytest && pytest  # helper", []),
    ],
)
def test_shell_script_gets_packages_of_what_it_runs(source, expected_packages):
    files = {"a.sh": source, "helper.py": "import numpy"}
    body = "`pip install converter pytest`"
    assert resolve_packages(files, body=body, script="a.sh") == expected_packages


def test_node_packages_exclude_builtins_types_and_vendored_modules():
    source = """\
        import type { Z } from "zod";
        import fs from "fs"; import "node:path"; import "./b.ts"; import "marked";
        // import "axios";
        const { x } = await import("@scope/named/sub");
    """
    files = {"a.ts": source, "b.ts": "require('lodash/fp')", "node_modules/marked/index.js": ""}
    packages = resolve_packages(files, body="npm install @scope/named@2", script="a.ts")
    assert packages == ["npm:@scope/named@2", "npm:lodash"]


def test_development_dependency_is_installed_only_if_imported():
    manifest = (
        '{"dependencies": {"a": "1"}, "devDependencies": {"b": "2", "c": "3", "d": "file:d"}}'
    )
    files = {"package.json": manifest, "a.js": "require('b')"}
    assert resolve_packages(files, script="a.js") == ["npm:a@1", "npm:b@2"]


def test_load_skill_lists_packages_and_grants(project):
    make_skill({"a.py": "import lxml, unknown_module"}, body="Run `npm install -g docx`.")
    text = call_tool("load_skill").text
    assert "installs as needed: npm:docx, lxml\nGranted to its scripts: nothing extra" in text
    run_allow("--network", "--env", "API_TOKEN", "--write", ".", "--package", "extra")
    text = call_tool("load_skill").text
    assert f"extra, lxml\nGranted to its scripts: network; env API_TOKEN; write {project}" in text


@pytest.mark.parametrize("name", ["setup.md", "setup.markdown", "SETUP.MD"])
def test_listed_packages_follow_edits_of_any_markdown_file(name):
    skill = make_skill({"a.py": "import tiny", name: "Run `pip install tiny`."})
    wait_until(lambda: all(map(get_file_fingerprint, skill.folder.iterdir())))
    assert "installs as needed: tiny" in call_tool("load_skill").text
    write_files(skill.folder, {name: "There is nothing to install."})
    assert "tiny" not in call_tool("load_skill").text


@pytest.mark.parametrize(
    ("body", "expected_names"),
    [
        ("```sh\npython -m pip install -U 'a>=1' b[x] \\\n  c==2  # not d\n```", "a b c"),
        ("Use `uv pip install a` or `uv add b`, or uv run --with c tool.py", "a b c"),
        ("Run pip install a and then go on. Or pip install b. Next, relax.", "a b"),
        ("pip install -r requirements.txt -i mirror git+https://example.test/a ./b", ""),
        ("There is no pip install here, and `pip install needed` is prose.", ""),
        ("## Required Packages\n- tikz\n## Outdated Dependencies\n- planning", ""),
        ("npm install left\nbrew install poppler", "npm:left"),
        ("## Dependencies\n- **a**: reads\n- `b>=1` - writes\n- c, d\n- Python 3.9\n", "a b c d"),
        ("## Dependencies\n- **docx**: `npm install -g docx`", "npm:docx"),
        ("`npm i -D @a/b@^2 c --registry x`, `npm install`, `yarn add ../d e/f`", "npm:@a/b npm:c"),
        ("## Libraries\n| Name | Use |\n|-|-|\n| a | reading |", "a"),
        ("---\ndependencies:\n  - a>=1\n---\n```\n## Libraries\n- b\n```", "a"),
        ("---\ndescription: Uses b\ncompatibility: Needs a\n---\n```\nimport a, b\n```", "a"),
        ("**Dependencies:** a, `b` and c>=2", "a b c"),
        ("## Requirements\n- fast\n- **Secure**: always\n- `a`", "a"),
        ("## Python Libraries\n### a - Basic Operations\n### Merging\n## b Library", "a b"),
        ("## Working with Pillow\n```python\nfrom PIL import Image\nimport other\n```", "pillow"),
        (
            "## Overview\n## usage\nWe like requests.\n```python\n# requests\nimport requests\n```",
            "",
        ),
    ],
)
def test_markdown_names_packages_only_in_commands_and_lists(body, expected_names):
    packages = [*find_command_packages(body), *find_listed_packages((body,), frozenset())]
    assert {str(package.unversioned) for package in packages} == set(expected_names.split())


@pytest.mark.parametrize(
    "unit",
    [
        *(
            " ",
            "\n",
            "a",
            "a.",
            ";",
            "'" * 3,
            "/*\n",
            "-c '",
            "python",
            "import a,",
            "import type\n",
        ),
        *("from ", "require( ", "pip install ", "pip ", "npm i ", "uv ", "--with a ", "try:\n "),
        *("requires:", "\ntry: ", "; import a ", "(a", "```\n", "a, ", ".py ", '"'),
    ],
)
def test_scanning_takes_linear_time(unit):
    """A quadratic pattern takes seconds on this input."""
    text = "python node\n" + unit * (100_000 // len(unit)) + "\0"
    start_time = time.process_time()
    for language in ("python", "node", "bash"):
        scan_source(text, language)
        is_library_module(text, language)
    find_command_packages(text)
    find_listed_packages((text,), frozenset())
    assert time.process_time() - start_time < 1
