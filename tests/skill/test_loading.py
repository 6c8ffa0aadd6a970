"""Parsing skill files, including those with common defects."""

import base64
import json
import os
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit import Library
from skillkit.skill.document import parse_document
from skillkit.skill.frontmatter import LoadError
from tests.support import write_files

CASES = Path(__file__).with_name("loading.jsonl").read_text(encoding="utf-8").splitlines()


def parse_header(header, body="Body."):
    return parse_document(f"---\n{header}\n---\n{body}\n".encode(), "directory")


@pytest.mark.parametrize("case", list(map(json.loads, CASES)), ids=lambda case: case["case"])
def test_each_skill_is_served_or_rejected_exactly_once(case, project):
    for name, content in case["files"].items():
        if isinstance(content, str):
            write_files(project, {name: content})
        elif "base64" in content:
            write_files(project, {name: base64.b64decode(content["base64"])})
        else:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).symlink_to(content["symlink"])
    library = Library([case["root"]])
    served = sorted((skill.name, skill.description) for skill in library.skills)
    assert served == sorted(case["expect"]["skills"].items())
    errors = [problem.path for problem in library.problems if problem.severity == "error"]
    assert errors == [project / path for path in case["expect"]["rejected"]]
    assert all(library.load(skill.id) for skill in library.skills)


@pytest.mark.parametrize(
    "text",
    [
        "!important Sorts mail.",
        "&more Sorts mail.",
        "*Always* sorts mail.",
        "**Bold** start.",
        "@team mail.",
        "%age of mail.",
        "- a dash first",
        "? what now",
        "> quoted like a reply",
        "| a bar first",
        "{name} is filled in",
        "{a: b}",
        "[only, brackets]",
        "#1 tool for mail",
        "Issue #12: fix it #now",
        '"Undo" or "redo"',
        "'Tis the season",
        '"Never closed',
        "Tab\tinside",
        "yes",
        "1:30",
        "a: b: c:",
    ],
)
def test_description_keeps_yaml_indicator_characters(text):
    document = parse_header(f"name: a\ndescription: {text}\ndisable-model-invocation: true")
    assert document.description == text
    assert document.get_flag("disable-model-invocation", False)


@pytest.mark.parametrize(
    ("header", "description"),
    [
        ("description: 'It's the user's file.'", "It's the user's file."),
        ("description: 'It''s fine'", "It's fine"),
        (r'description: "Clears C:\temp\new files"', r"Clears C:\temp\new files"),
        (r'description: "Writes \begin and \frac"', r"Writes \begin and \frac"),
        (r'description: "Matches \d+ and \"x\""', r'Matches \d+ and "x"'),
        (r'description: "One\nTwo"', "One\nTwo"),
        (r'description: "Soup \ud83c\udf72"', "Soup 🍲"),
        ('description: "Say "hi" now"  # checked', 'Say "hi" now'),
        ("description: Wrapped\nwithout indent.", "Wrapped without indent."),
        ("description: Posts in\n  #general daily.", "Posts in #general daily."),
        ("description: Text.\n  # a comment\nlicense: MIT", "Text."),
        ("description: # below\n  Text.", "Text."),
        ("description:\n  Use when: asked.", "Use when: asked."),
        ("description: >\n\tTabbed\n\tblock.", "Tabbed block."),
        ("description: |\nNot\nindented.", "Not\nindented."),
        ("description: >- # note\n  Text #1.", "Text #1."),
        ("description:No space.", "No space."),
        ("description：全角冒号", "全角冒号"),
        ("description\t: Spaced key.", "Spaced key."),
        ("name: a\n description: Indented by one.", "Indented by one."),
        ("  name: a\n  description: All: indented.", "All: indented."),
        ('"description": Quoted: key.', "Quoted: key."),
        ("description: &d Shared.\nsummary: *d", "Shared."),
        ("summary: &d Shared.\ndescription: *d", "Shared."),
        ("base: &b {description: Merged.}\n<<: *b", "Merged."),
        ('{"name": "a", "description": "JSON."}', "JSON."),
        ("description: Same.\ndescription: Same.", "Same."),
        ("description: Fine.\n<<<<<<< HEAD\nv: 1\n=======\nv: 2\n>>>>>>> x", "Fine."),
        ("description: Fine.\nx: " + "[" * 50_000, "Fine."),
        ("description: Fine: yes.\ntags:\n\n- a\n- b", "Fine: yes."),
        ('description: Fine.\nnote: "never closed\nself: x\n404: y', "Fine."),
        (r'description: "Reads .\new and %TEMP%\notes"', r"Reads .\new and %TEMP%\notes"),
        (r'description: "Sets \textbf"', r"Sets \textbf"),
        (r"description: 'It\'s fine'", "It's fine"),
        ('name: "a",\ndescription: "Like JSON.",', "Like JSON."),
        ("description: Text.\n// a remark\nlicense: MIT", "Text."),
        ("description: Text.\nlast updated: today", "Text."),
        ("description: Text: more.\nlast updated: today", "Text: more."),
        ("description: Text: more.\nversion:1.0", "Text: more."),
        ("description: Does: this,\nuse when: asked.", "Does: this, use when: asked."),
        ("name: a\n\u200bdescription: Pasted.", "Pasted."),
        ("description: Text: more.\n  license: MIT", "Text: more."),
        ("description: One paragraph.\n\nAnother.", "One paragraph.\nAnother."),
    ],
    ids=lambda value: value[:40],
)
def test_description_survives_header_defect(header, description):
    assert parse_header(header).description == description


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("---\ndescription: A.\n", "frontmatter-unclosed"),
        ("---\ndescription: A.\n\n# Steps\n\nDo it.\n\n---\nMore.", "frontmatter-unclosed"),
        ("---\ndescription: A.\nDescription: B.\n---", "duplicate-key"),
        ("---\ndescription: >\n<<<<<<< a\n  A.\n=======\n  B.\n>>>>>>> b\n---", "merge-conflict"),
        ("---\ndescription: null\n---", "description-missing"),
        ("---\ndescription: '  '\n---", "description-missing"),
        ("---\ndescription: # to do\n---", "description-missing"),
        ("---\n---", "description-missing"),
        ("---\njust words\n---", "frontmatter-invalid"),
        ("Intro.\n\nMore prose.\n\n---\ndescription: A sample.\n---", "frontmatter-missing"),
        ("---\ndescription: " + "x" * 200_000 + "\n---", "frontmatter-too-large"),
    ],
    ids=lambda value: value[:40],
)
def test_load_error_has_code_of_cause(text, code):
    with pytest.raises(LoadError) as caught:
        parse_document(text.encode(), "directory")
    assert caught.value.issue.code == code


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_non_utf8_file_raises_encoding_error(encoding):
    data = "---\ndescription: {}\n---".format("é" if encoding == "cp1252" else "e").encode(encoding)
    with pytest.raises(LoadError, match="encoding"):
        parse_document(data, "directory")


@pytest.mark.parametrize(
    "preamble",
    ["<!--\n---\n-->\n", "Chess\n\n", "Chess\n=====\n", "\ufeff\ufeff", "  ", "# A\n<!---->\n"],
)
def test_preamble_before_frontmatter_is_skipped(preamble):
    assert parse_document(f"{preamble}---\ndescription: A.\n---\nB".encode(), "a").body == "B"


def test_line_numbers_and_body_indent_are_preserved():
    document = parse_document(b"\r\r---\rname: a\rdescription: b: c\r  d\r---\r\r    code\r", "a")
    assert document.spans == {"name": (4, 4), "description": (5, 6)}
    assert (document.body, document.body_line) == ("    code", 9)
    assert [(issue.code, issue.line) for issue in document.repairs][-1] == ("yaml-invalid", 5)


def test_repair_preserves_other_fields():
    document = parse_header(
        "description: a: b\n  user-invocable: No\nallowed-tools: [Read, Grep]\n"
        'argument-hint: [file]\ndisable-model-invocation: "false"'
    )
    assert document.fields["allowed-tools"] == ["Read", "Grep"]
    assert document.fields["argument-hint"] == "[file]"
    assert not document.get_flag("user-invocable", True)
    assert not document.get_flag("disable-model-invocation", False)


def test_alias_expansion_is_bounded():
    levels = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(12)]
    document = parse_header("\n".join(["description: A.", "k0: &k0 lol", *levels]))
    assert len(json.dumps(document.fields)) < 2_000


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"ab :#'\"\n-[]{}&*!|>%@`,é字", "---", " #", ": ", "word "])),
    st.sampled_from([None, "'", '"', "|", ">"]),
    st.sampled_from([20, 80]),
)
def test_description_round_trips_through_yaml_writer(fragments, style, width):
    text = "".join([*fragments, "x"]).strip()
    header = yaml.dump({"description": text}, default_style=style, width=width)
    assert parse_header(header).description == yaml.safe_load(header)["description"].strip()


HEADER_FRAGMENTS = [
    *" \t\n:#'\"\\[]{}&*!|>?-x\0\x85",
    "\nname:",
    "\ndescription: ",
    "<<",
    "=======\n",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(HEADER_FRAGMENTS), min_size=1, max_size=25))
def test_any_header_loads_or_raises_load_error(fragments):
    try:
        assert parse_header("".join(fragments)).description.encode()
    except LoadError as error:
        assert error.issue.help


@pytest.mark.skipif("SKILLKIT_CORPUS" not in os.environ, reason="SKILLKIT_CORPUS is not set")
def test_every_corpus_skill_is_served_or_reported():
    root = Path(os.environ["SKILLKIT_CORPUS"])
    library = Library([root])
    errors = [problem for problem in library.problems if problem.severity == "error"]
    path_counts = Counter(item.path for item in [*library.skills, *errors])
    assert set(path_counts.values()) == {1}
    assert {problem.code for problem in errors} <= {"frontmatter-missing", "description-missing"}
    sample_names = {"references", "assets", "templates", "examples", "tests", "fixtures", "evals"}
    directories = {path.parent for path in path_counts}
    for path in root.rglob("[Ss][Kk][Ii][Ll][Ll].md"):
        is_sample = any(
            parent.name in sample_names and parent.parent in directories for parent in path.parents
        )
        assert (path in path_counts) != is_sample, path
