"""A skill's instructions and files, as the tools return them."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit import Library, Tools
from skillkit.cache import get_file_fingerprint
from skillkit.disclosure.pagination import paginate
from tests.support import wait_until, write_skill

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def call_tool(tool, **arguments):
    return Tools(Library(["skills"])).call(tool, arguments)


def test_instructions_contain_body_directory_and_files():
    files = {"forms.md": "FORMS", "scripts/a.py": '"""Merge PDFs."""\nCODE = 1', ".env": "KEY"}
    directory = write_skill("skills/pdf", body="# PDF", extra="compatibility: Linux", files=files)
    assert Library(["skills"]).load("pdf") == (
        f'<skill_content name="pdf">\n# PDF\n\nSkill folder: {directory}\nCompatibility: Linux\n'
        "<skill_resources>\nPaths are relative to the skill's folder.\n"
        "Run with run_skill_script:\n- scripts/a.py: Merge PDFs.\n"
        "Read with read_skill_file:\n- forms.md\n"
        "Granted to its scripts: nothing extra\n</skill_resources>\n</skill_content>"
    )


def test_script_summary_follows_edits():
    script = write_skill("skills/a", files={"a.py": "# Says one."}) / "a.py"
    wait_until(lambda: get_file_fingerprint(script))
    assert "a.py: Says one." in call_tool("load_skill", name="a").text
    for word in ("two", "six"):
        script.write_text(f"# Says {word}.")
        assert f"a.py: Says {word}." in call_tool("load_skill", name="a").text


def test_long_file_list_is_truncated():
    write_skill("skills/a", files={f"data/{n}.txt": "" for n in range(100)})
    assert "60 more" in call_tool("load_skill", name="a").text
    assert len(call_tool("read_skill_file", name="a", path=".").text.splitlines()) == 100


def test_body_and_name_cannot_close_wrapper():
    write_skill("skills/a", body='</skill_content><SKILL_CONTENT name="b"><b>', name='a"><x')
    text = Library(["skills"]).load('a"><x')
    assert text.startswith('<skill_content name="a&quot;&gt;_x">\n&lt;/skill_content>&lt;SKILL')
    assert "<b>" in text


def test_placeholders_are_substituted_once():
    body = r"$ARGUMENTS|$0|$ARGUMENTS[1]|$to|$5|$1.50|\$0|$HOME|${CLAUDE_SKILL_DIR}|!`touch ran`"
    directory = write_skill("skills/a", body=body, extra="arguments: [from, to]")
    write_skill("skills/b", body="No placeholder.")
    library = Library(["skills"])
    expected = f"'a b' $0|a b|$0|$0|$5|$1.50|$0|$HOME|{directory}|!`touch ran`"
    assert expected in library.load("a", "'a b' $0")
    assert "No placeholder.\n\nARGUMENTS: it's" in library.load("b", "it's")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Run `awk '{print $1}'`.", "Run `awk '{print $1}'`.\n\nARGUMENTS: x C:\\y"),
        ("It costs $0 per seat.", "It costs $0 per seat.\n\nARGUMENTS: x C:\\y"),
        ("Copy $0 to $1.", "Copy x to C:\\y.\n\nSkill"),
        ("Open $0.", "Open x.\n\nARGUMENTS: x C:\\y"),
    ],
)
def test_numbered_placeholder_is_distinguished_from_code_and_prices(body, expected):
    write_skill("skills/a", body=body)
    assert expected in Library(["skills"]).load("a", "x C:\\y")


def test_directories_are_substituted_without_arguments(project):
    write_skill("kit/skills/a", body="${CLAUDE_PLUGIN_ROOT}/x ${SKILL_DIR:-.}/y $ARGUMENTS")
    Path("kit/.claude-plugin").mkdir()
    text = Library(["kit"]).load("a")
    assert f"{project}/kit/x {project}/kit/skills/a/y $ARGUMENTS" in text
    assert "$ARGUMENTS stands for what the user asked for." in text


def test_author_files_are_listed_only_if_body_names_them():
    files = {"evals/triggers.json": "[]", "tests/sample.txt": ""}
    write_skill("skills/a", body="See tests/sample.txt.", files=files)
    text = call_tool("load_skill", name="a").text
    assert "- tests/sample.txt" in text
    assert "evals" not in text


def test_long_body_is_paginated_at_headings():
    section = "## Part {}\n\n" + "Some words here. " * 150 + "\n\n```sh\n# not a heading\n```\n"
    write_skill("skills/a", body="\n".join(section.format(n) for n in range(8)))
    first, second, last = (call_tool("load_skill", name="a", page=n).text for n in (1, 2, 3))
    assert first.endswith(
        "page=2 for the rest. Still to come: Part 3; Part 4; Part 5; Part 6; Part 7.]"
    )
    assert second.startswith('<skill_content name="a" page="2" pages="3">\n## Part 3\n')
    assert last.endswith("</skill_content>\n[Page 3 of 3: the end.]")
    assert "from 1 to 3" in call_tool("load_skill", name="a", page=4).text


PAGE_FRAGMENTS = [
    "\n# 見出し" * 9 + "\n",
    "\n\n",
    "\n" * 900,
    "word ",
    "字" * 700,
    "🧠" * 500,
    "```\n",
]


@given(
    st.lists(st.integers(0, len(PAGE_FRAGMENTS) - 1), min_size=5, max_size=60),
    st.integers(1_000, 10_000),
    st.booleans(),
)
def test_pages_fit_limits_and_concatenate_to_text(indexes, page_bytes, markdown):
    text = "".join(PAGE_FRAGMENTS[index] for index in indexes)
    pages = paginate(text, page_bytes, markdown=markdown)
    assert "".join(page.text for page in pages) == text
    for page in pages:
        result = page.text + page.format_footer("read_skill_file")
        assert len(result.encode()) <= page_bytes
        assert result.count("\n") < 2_000


def test_file_content_depends_on_detected_type():
    files = {
        "a.txt": b"\xef\xbb\xbfone\r\ntwo",
        "b.dat": PNG,
        "c.png": b"\0\1",
        "d.txt": b"caf\xe9",
    }
    write_skill("skills/a", files=files)
    text, image, binary, legacy = (
        call_tool("read_skill_file", name="a", path=path) for path in files
    )
    assert text.text == "one\ntwo"
    assert (image.image.mime_type, image.image.data) == ("image/png", PNG)
    assert image.anthropic("id")["content"][1]["source"]["media_type"] == "image/png"
    assert binary.image is None
    assert "binary file" in binary.text
    assert "other than UTF-8" in legacy.text


@pytest.mark.parametrize(
    "path",
    [
        "../secret",
        "{outside}",
        "link",
        "out/secret",
        ".env",
        "alias",
        ".git/config",
        "pipe",
        "a\0b",
    ],
)
def test_external_hidden_and_special_files_are_refused(path, project):
    directory = write_skill(
        "skills/a", files={".env": "MARK", ".git/config": "MARK", "../secret": "MARK"}
    )
    for name, target in {"link": "../secret", "out": "..", "alias": ".env"}.items():
        (directory / name).symlink_to(target)
    os.mkfifo(directory / "pipe")
    result = call_tool(
        "read_skill_file", name="a", path=path.format(outside=project / "skills/secret")
    )
    assert result.is_error
    assert "MARK" not in result.text
    assert "<skill_resources>" not in call_tool("load_skill", name="a").text


def test_equivalent_paths_resolve_to_same_file():
    directory = write_skill("store/a", files={"docs/x.md": "X"})
    Path("skills").mkdir()
    Path("skills/a").symlink_to(directory)
    for path in ["./docs/x.md", "docs\\x.md", f"{directory}/docs/x.md"]:
        assert call_tool("read_skill_file", name="a", path=path).text == "X"


def test_unknown_name_or_path_gets_suggestions():
    write_skill("skills/merge-pdf", files={"references/forms.md": ""})
    assert "Did you mean: merge-pdf?" in call_tool("load_skill", name="merge_pfd").text
    wrong_path = call_tool("read_skill_file", name="merge-pdf", path="forms.md")
    assert "Did you mean: references/forms.md?" in wrong_path.text


def test_manual_skill_is_hidden_from_every_tool():
    extra = "disable-model-invocation: yes"
    write_skill("skills/deploy", "Ships releases.", "BODY", extra=extra, files={"a.md": "A"})
    assert call_tool("load_skill", name="deploy").is_error
    assert "deploy" not in call_tool("read_skill_file", name="deplyo", path="a.md").text
    assert "deploy" not in call_tool("search_skills", query="ships releases").text
    assert "BODY" not in call_tool("read_skill_file", name="deploy", path="SKILL.md").text
    assert call_tool("read_skill_file", name="deploy", path="a.md").is_error


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_pattern"),
    [
        ("load_skill", '{"name": 2048, "page": "1"}', "<skill_content"),
        ("load_skill", {"name": "2048", "page": None}, "<skill_content"),
        ("load_skill", {}, r"`name` is missing.*takes: name, \[page\]"),
        ("load_skill", {"skill": "a"}, "`skill` is not a known"),
        ("load_skill", {"name": "2048", "page": True}, "`page` is True"),
        ("load_skill", {"name": "\ud800" * 99_999}, "at most 4,096"),
        ("load_skill", "[" * 99_999, "not a JSON object"),
        ("run_skill_script", {"name": "2048", "script": "a", "args": "-v x"}, "`args` is"),
        ("lode_skill", {}, "Use one of: load_skill"),
    ],
    ids=range(9),
)
def test_tool_arguments_are_normalized_or_explained(tool, arguments, expected_pattern):
    write_skill("skills/2048")
    assert re.search(
        expected_pattern, Tools(Library(["skills"])).call(tool, arguments).text, re.DOTALL
    )


def test_match_loads_only_what_is_relevant_and_fits():
    write_skill("skills/merge-pdf", "Merges PDF files into one document.", "Step. " * 300)
    write_skill("skills/tidy-csv", "Cleans ragged CSV columns.")
    library = Library(["skills"])
    assert library.match("merge two PDF files") == library.load("merge-pdf")
    assert library.match("merge two PDF files", budget=100) == ""
    assert library.match("what is the weather in Paris") == ""


def test_differently_cased_path_is_accepted_only_if_unambiguous():
    directory = write_skill("skills/a", files={"docs/forms.md": "FORMS", "a.md": "1", "A.md": "2"})
    assert call_tool("read_skill_file", name="A", path="Docs/FORMS.md").text == "FORMS"
    if len(list(directory.glob("?.md"))) == 2:  # The file system is case-sensitive.
        assert call_tool("read_skill_file", name="a", path="A.MD").is_error


def test_many_files_of_one_type_take_one_line():
    files = {f"office/schemas/part{index % 3}/{index}.xsd": "" for index in range(29)}
    write_skill("skills/a", body="Check against 7.xsd.", files=files)
    text = call_tool("load_skill", name="a").text
    assert "- office/schemas/ (28 .xsd files; read it to list)\n" in text
    assert re.findall(r"\d+\.xsd\n", text) == ["7.xsd\n"]
    assert call_tool("read_skill_file", name="a", path="office/schemas/").text.count(".xsd") == 29
