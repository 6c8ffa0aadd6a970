"""The command line, the library and the server give the same answers under the same settings."""

import json
from pathlib import Path

import pytest
from google.genai import types as gemini_types
from mcp import Client
from openai.types.responses import FunctionTool
from openai.types.responses.response_input_item import FunctionCallOutput

from skillkit import Library, SkillkitError, Tools
from skillkit.server.app import SkillServer
from tests.support import run_cli, write_files, write_skill

SETTINGS = """
catalog.budget = 150
skills = {disabled = ["merge-old"], pinned = ["merge-pdf"]}
validate = {host = "codex", ignore = ["description-vague"]}
models.mine = {window = 9000, tokenizer = "cl100k_base"}
"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def library(project, monkeypatch, tmp_path):
    """The project's library, created while the working directory is a different one."""
    for name in ("pdf", "csv", "old"):
        description = f"Merges {name} files. " + "It keeps their order. " * 12
        write_skill(f"skills/merge-{name}", description, "word " * 50, files={"logo.png": PNG})
    write_files(".", {"skillkit.toml": SETTINGS})
    with monkeypatch.context() as context:
        context.chdir(tmp_path)
        return Library(workspace=project)


def run_json_command(*arguments):
    return json.loads(run_cli(*arguments, "--json").stdout)


def test_library_uses_settings_of_its_workspace(library, monkeypatch, tmp_path):
    budget, findings = run_json_command("budget", "--model", "mine"), run_json_command("validate")
    rows = run_json_command("list")["skills"]
    monkeypatch.chdir(tmp_path)
    assert [row["id"] for row in rows if row["state"] != "disabled"] == [
        s.id for s in library.skills
    ]
    assert library.get_counter("mine").count(library.catalog(model="mine")) <= 150
    assert library.budget("mine").to_json().items() <= budget.items()
    expected_codes = [finding["code"] for finding in findings["problems"]]
    assert [finding.code for finding in library.validate()] == expected_codes


@pytest.mark.anyio
async def test_server_agrees_with_library_and_command_line(library):
    async with Client(SkillServer(Tools(library))) as client:
        description = (await client.list_tools()).tools[0].description
        loaded = await client.call_tool("load_skill", {"name": "merge-csv"})
        matches = await client.call_tool("search_skills", {"query": "merge csv"})
        disabled = await client.call_tool("load_skill", {"name": "merge-old"})
    assert description.endswith(library.catalog())
    assert loaded.content[0].text == library.load("merge-csv")
    assert run_cli("show", "merge-csv").stdout == library.load("merge-csv") + "\n"
    expected_ids = [match.skill.id for match in library.search("merge csv")]
    lines = matches.content[0].text.splitlines()[1:]
    assert [line[2:].partition(":")[0] for line in lines] == expected_ids
    assert run_cli("search", "merge csv").stdout.split()[0] == expected_ids[0]
    assert disabled.content[0].text in run_cli("show", "merge-old").stderr


def test_library_errors_name_parameters_and_command_line_names_options(library):
    with pytest.raises(SkillkitError, match="`arguments=` has 200,000"):
        library.load("merge-pdf", "x" * 200_000)
    result = run_cli("show", "merge-pdf", "--arguments", "x" * 200_000)
    assert "--arguments has 200,000" in result.stderr


def test_gemini_sdk_accepts_definitions_and_results(library):
    tools = Tools(library)
    (tool,) = map(gemini_types.Tool.model_validate, tools.gemini())
    schemas = [declaration.parameters_json_schema for declaration in tool.function_declarations]
    assert schemas == [definition.schema for definition in tools.offer.tools]
    image = tools.call("read_skill_file", {"name": "merge-pdf", "path": "logo.png"})
    content = gemini_types.Content(role="user", parts=[image.gemini("read_skill_file", "1")])
    assert content.parts[0].function_response.parts[0].inline_data.data == PNG
    error = gemini_types.Part.model_validate(tools.call("load_skill").gemini("load_skill"))
    assert "`name` is missing" in error.function_response.response["error"]


def test_responses_sdk_accepts_definitions_and_results(library):
    tools = Tools(library)
    for definition in tools.responses():
        assert not FunctionTool.model_validate(definition).model_extra
    for path in ("logo.png", "."):
        item = tools.call("read_skill_file", {"name": "merge-pdf", "path": path}).responses("1")
        assert FunctionCallOutput.model_validate(item).to_dict() == item


@pytest.mark.parametrize("argument", ["a", "skills/a", "skills/a/SKILL.md", "./skills/a/"])
def test_commands_accept_name_or_path(argument):
    write_skill("skills/a", files={"a.sh": "echo ran"})
    write_skill("skills/b")
    for command in ("list", "budget"):
        assert [skill["id"] for skill in run_json_command(command, argument)["skills"]] == ["a"]
    assert "Checked 1 skill" in run_cli("validate", argument).output
    assert run_cli("show", argument).stdout.startswith('<skill_content name="a">')
    assert run_cli("run", argument, "a.sh").stdout == "ran\n"
    for command, *options in (["pack"], ["allow", "--env", "LANG"], ["disable"], ["enable"]):
        assert run_cli(command, argument, *options).exit_code == 0, command


def test_commands_accept_path_outside_roots():
    write_skill("drafts/a", files={"a.sh": "echo ran"})
    write_files("drafts", {"broken/SKILL.md": ""})
    assert run_cli("run", "drafts/a", "a.sh").output == "ran\n"
    assert run_cli("list", "drafts").stdout == "a  Handles a work.\n"
    assert "did not load: the file is empty" in run_cli("show", "drafts/broken").stderr


def test_skill_name_takes_precedence_over_unrelated_directory():
    write_skill("skills/docs")
    Path("docs").mkdir()
    assert run_cli("show", "docs").exit_code == 0
    for command in ("list", "budget"):
        assert [skill["id"] for skill in run_json_command(command, "docs")["skills"]] == ["docs"]


@pytest.mark.parametrize("command", ["show", "pack", "run"])
def test_command_for_one_skill_rejects_directory_of_skills(command):
    write_skill("skills/a")
    write_files("docs", {"index.md": "Text."})
    assert "skills is a directory of skills" in run_cli(command, "skills").stderr
    assert "no skill is called 'docs'" in run_cli(command, "docs").stderr
