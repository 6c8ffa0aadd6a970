"""Untrusted text costs time in proportion to its length, wherever it enters."""

import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import inspect

from skillkit import Library, SkillkitError, Tools
from skillkit.disclosure.catalog import format_catalog_entry
from skillkit.disclosure.definitions import TOOL_SPECIFICATIONS
from skillkit.errors import find_close_matches
from skillkit.skill.document import parse_document
from tests.support import write_skill

LENGTH = 100_000
# At this length, linear code needs a few milliseconds and quadratic code many seconds.
MAX_CPU_SECONDS = 1.5
# The characters and words that the regular expressions and loops treat specially.
FRAGMENTS = st.sampled_from(
    [
        *" \t\n<>/\\#`~$:-.'\"[{&*!|%=@a1é",
        *("<!--", "```", "---", "../", "\n\n", "\n#", ": ", "$0", "${SKILL_DIR:-", "pip install "),
    ]
)


def repeat_text(prefix, unit, suffix):
    return prefix + unit * (LENGTH // len(unit) - 20) + suffix


SHORT_TEXTS = st.lists(FRAGMENTS, min_size=1, max_size=2).map("".join)
TEXT_PARTS = st.tuples(SHORT_TEXTS, SHORT_TEXTS, SHORT_TEXTS)


def assert_fast(function, *arguments):
    start_time = time.thread_time()
    with suppress(SkillkitError):
        function(*arguments)
    assert time.thread_time() - start_time < MAX_CPU_SECONDS


@settings(max_examples=25)
@given(TEXT_PARTS, st.sampled_from(["{}", "---\n{}\n---\n", "---\ndescription: {}\n---\n"]))
def test_parsing_takes_linear_time(parts, template):
    text = repeat_text(*parts)
    assert_fast(parse_document, template.format(text).encode(), "a")


@settings(max_examples=25)
@given(TEXT_PARTS)
@example(("<", " ", "b"))
def test_rendering_takes_linear_time(parts):
    text = repeat_text(*parts)
    write_skill("skills/a", f"A{text:.20000}", text, extra="arguments: [x]", files={"a.md": text})
    library = Library(["skills"])
    tools = Tools(library, local=False)
    assert_fast(tools.call, "load_skill", {"name": "a"})
    assert_fast(tools.call, "read_skill_file", {"name": "a", "path": "a.md"})
    assert_fast(tools.start_skill, "a", text)
    assert_fast(tools.redact_text, text)
    assert_fast(format_catalog_entry, library.get("a"), 100)


@settings(max_examples=12)
@given(TEXT_PARTS)
@example(("", "a/", ""))
def test_tool_arguments_take_linear_time(parts):
    text = repeat_text(*parts)
    if not Path("skills").exists():
        write_skill("skills/a", files={"a.md": ""})
    library = Library(["skills"])
    tools = Tools(library)
    assert_fast(library.read, "a", text)
    assert_fast(library.get, text)
    for value in (text, text[:4_000]):
        assert_fast(tools.call, "load_skill", {"name": value})
        assert_fast(tools.call, "read_skill_file", {"name": "a", "path": value})
        assert_fast(tools.call, "run_skill_script", {"name": "a", "script": value})


def test_suggestions_compare_few_of_many_similar_names():
    names = [f"{'ab' * 95}{index}" for index in range(5_000)]
    assert_fast(find_close_matches, "ba" * 95, names)


@pytest.mark.parametrize("tool", TOOL_SPECIFICATIONS)
def test_every_string_and_list_argument_has_a_limit(tool):
    pending = [field.type for field in inspect.type_info(TOOL_SPECIFICATIONS[tool][0]).fields]
    while pending:
        info = pending.pop()
        assert getattr(info, "max_length", 1), info
        pending += getattr(info, "types", ())
        pending += filter(
            None, (getattr(info, f"{n}_type", None) for n in ("item", "key", "value"))
        )
