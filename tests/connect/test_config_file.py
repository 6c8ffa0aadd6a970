"""Editing a host's config file changes the intended values and nothing else."""

import json
import time
import tomllib
from pathlib import Path

import pytest
import tomlkit
import yaml
from hypothesis import given
from hypothesis import strategies as st

from skillkit.connect.config_file import ConfigDocument
from skillkit.errors import InputError

ENTRY = {"command": '/opt/é "x" #1/python', "args": ["serve"], "env": {"A": "b"}, "enabled": True}
CHANGED_ENTRY = {
    **ENTRY,
    "args": ["serve", "--root", "/r"],
    "env": {"A": "b", "C": "d"},
    "type": "stdio",
}

JSON = """\
// Servers of the team.
{
\t"note": "not // a comment, nor /* this */ ,}",
\t"servers": {
\t\t/* The database. */
\t\t"db": {"env": {"KEY": "s3cret"}, "n": 1.10} // Ask before changing.
\t\t// "old": {}
\t},
\t"more": [1, 2,],
}
"""
TOML = """\
model = "x"  # Ours.

[servers.db]
env = { KEY = "s3cret" }

# Trusted by hand.
[projects."/p"]
trust_level = "trusted"
"""
YAML = """\
# Goose.
servers:  # All of them.
    # The database.
    db:
        args:
        - s3cret

# Colours.
theme: dark
"""
SAMPLES = {"a.json": JSON, "a.toml": TOML, "a.yaml": YAML}
ENCODERS = {
    "plain": str.encode,
    "windows": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 1).encode(),
}


def parse_document(name, content):
    data = content.encode() if isinstance(content, str) else content
    return ConfigDocument.parse(Path(name), data)


def set_entry(document, entry):
    """Return `document` with `entry` as skillkit's, or without one if `entry` is None."""
    servers = document.get_table("servers") | {"skillkit": entry}
    if entry is None:
        del servers["skillkit"]
    return document.replace_values(document.values | {"servers": servers})


def is_subsequence(part, whole):
    remaining = iter(whole)
    return all(item in remaining for item in part)


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", SAMPLES)
def test_add_change_and_remove_restores_original_bytes(name, encoding):
    original = ENCODERS[encoding](SAMPLES[name])
    added = set_entry(parse_document(name, original), ENTRY)
    assert added.get_table("servers", "skillkit") == ENTRY
    assert is_subsequence(original, added.data)
    assert set_entry(added, ENTRY).data == added.data
    changed = set_entry(added, CHANGED_ENTRY)
    assert changed.get_table("servers", "skillkit") == CHANGED_ENTRY
    assert set_entry(changed, None).data == original
    if encoding == "windows":
        assert changed.data.count(b"\n") == changed.data.count(b"\r\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, "") for name in SAMPLES),
        ("a.json", "// Nothing yet."),
        ("a.json", "{}"),
        ("a.json", '{"servers": null}'),
        ("a.json", '{"servers":{"db":{}}}'),
        ("a.json", '{"servers": { // None.\n}}'),
        ("a.json", '{"servers": {"db": 1}, "servers": {"db": 2}}'),
        ("a.json", '{"projects": {"/p": {"servers": {"skillkit": {}}}}}'),
        ("a.toml", "x = 1 # No final newline."),
        ("a.toml", "[servers]\n"),
        ("a.toml", 'servers = { db = { command = "x" } }\n'),
        ("a.toml", 'servers.db.command = "x"\n'),
        ("a.toml", '[servers]\nskillkit = { command = "x" }\n'),
        ("a.toml", '[servers]\nskillkit.command = "x"\nskillkit.args = []\n'),
        ("a.toml", '[servers."skillkit"]\nargs = [\n  "x",\n]\n[y]\n[servers.skillkit.env]\n'),
        ("a.yaml", "---\nx: é # No final newline."),
        ("a.yaml", "servers:\nx: 1\n"),
        ("a.yaml", "servers: {} # None.\n"),
        ("a.yaml", "servers: {db: {cmd: x}}\n"),
        (
            "a.yaml",
            "servers:\n  skillkit:\n    args:\n    - é🙂\n    env: {}\n  # Next.\n  db: {}\n",
        ),
    ],
)
def test_common_layouts_accept_entry(name, text):
    added = set_entry(parse_document(name, text), ENTRY)
    assert added.get_table("servers", "skillkit") == ENTRY
    changed = set_entry(added, CHANGED_ENTRY)
    assert changed.get_table("servers", "skillkit") == CHANGED_ENTRY
    if "{db:" not in text:
        assert "skillkit" not in set_entry(changed, None).get_table("servers")


def test_deleting_table_keeps_comment_above_next_table():
    text = '[servers.skillkit]\n# Mine.\ncommand = "x"\n\n# The database.\n[servers.db]\n'
    assert (
        set_entry(parse_document("a.toml", text), None).text == "\n# The database.\n[servers.db]\n"
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"servers": {"skillkit": {"args": [/* Why. */ "x"]}}}'),
        ("a.toml", '[servers.skillkit]\nargs = [\n "x", # Why.\n]\n'),
        ("a.yaml", "base: &base\n  db: {}\nservers: *base\n"),
    ],
)
def test_edit_that_would_change_other_content_is_refused(name, text):
    with pytest.raises(InputError, match="cannot be edited"):
        set_entry(parse_document(name, text), ENTRY)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '// x\n{"k": "s3cret" "y"}', "line 2"),
        ("a.json", "{} /* s3cret", "not valid JSON"),
        ("a.json", '["s3cret"]', "top level"),
        ("a.json", '{"servers": ["s3cret"]}', "`servers` must"),
        ("a.json", "[" * 1_000_000, "too deeply"),
        ("a.json", "{}".encode("utf-16"), "not UTF-8"),
        ("a.toml", "\nk = s3cret", "line 2"),
        ("a.yaml", "a: 1\nk: s3cret: y", "line 2"),
        ("a.yaml", "k: !!int s3cret", "not valid YAML"),
        ("a.yaml", "k: !!bool s3cret", "not valid YAML"),
        ("a.yaml", "k: " + "[" * 1_000, "nest"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_is_reported_without_quoting_it(name, content, cause):
    with pytest.raises(InputError, match=cause) as error_info:
        set_entry(parse_document(name, content), ENTRY)
    assert "s3cret" not in str(error_info.value)


KEYS = st.sampled_from(["a", "b", "c", "d-e"])
SCALARS = st.booleans() | st.integers(0, 9) | st.text('x "\\#/*,:{}[]é\n', max_size=5)
TABLES = st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=2), min_size=1, max_size=3)
ENTRIES = st.dictionaries(KEYS, SCALARS | TABLES, min_size=1, max_size=3)
JSON_GAPS = st.sampled_from(["", " ", "\n", "\n\t", '/* ¶ "}, */', '// ¶ "{\n'])


@pytest.mark.parametrize(
    ("name", "dump", "load"),
    [
        ("a.json", json.dumps, json.loads),
        ("a.toml", tomlkit.dumps, tomllib.loads),
        ("a.yaml", yaml.safe_dump, yaml.safe_load),
    ],
)
@given(servers=st.dictionaries(KEYS, TABLES, min_size=1, max_size=2), entry=ENTRIES)
def test_added_entry_is_read_by_standard_parser_and_removes_cleanly(
    name, dump, load, servers, entry
):
    original = dump({"servers": servers, "z": {"k": 1}})
    added = set_entry(parse_document(name, original), entry)
    assert load(added.text) == {"servers": servers | {"skillkit": entry}, "z": {"k": 1}}
    assert set_entry(added, None).text == original


@given(data=st.data(), elements=st.lists(TABLES, max_size=2), entry=ENTRIES)
def test_json_edits_keep_values_and_comments_in_any_layout(data, elements, entry):
    def add_gaps(text):
        return data.draw(JSON_GAPS) + text + data.draw(JSON_GAPS)

    def format_container(brackets, items):
        trailing_comma = data.draw(st.sampled_from(["", "," * bool(items)]))
        return brackets[0] + ",".join(map(add_gaps, items)) + add_gaps(trailing_comma) + brackets[1]

    array = format_container("[]", [json.dumps(element) for element in elements])
    text = add_gaps(format_container("{}", ['"a": 1', f'"list"{add_gaps(":")}{array}']))
    document = parse_document("a.json", text)
    for values in (
        {"a": 1, "list": [*elements, entry], "new": entry},
        {"list": [*elements, entry][1:]},
    ):
        document = document.replace_values(values)
        assert parse_document("a.json", document.data).values == values
        assert document.text.count("¶") == text.count("¶")


@pytest.mark.parametrize(
    ("name", "template", "unit"),
    [
        ("a.json", '{\n"servers": {\n"skillkit": {}%s}}', " "),
        ("a.json", '{"servers": {"skillkit": {}}%s}', "/**/\n "),
        ("a.json", '{"servers": {"skillkit": {}}, "x": "%s"}', '\\"/*,'),
        ("a.json", '{"servers": {"skillkit": {}}, "x": [%s]}', "1, "),
        ("a.toml", "[servers.skillkit]\nx = 1\n%s[y]\n", " # \n"),
        ("a.toml", "[servers.skillkit]\nx = '''%s'''\n", "\n[ "),
        ("a.toml", "[servers.skillkit]\nx = 1%s\n", " "),
        ("a.yaml", "servers:\n  skillkit:\n    x: 1\n%sy: 1\n", "  # \n"),
    ],
)
def test_editing_takes_linear_time(name, template, unit):
    def measure_seconds(repeat_count):
        start = time.process_time()
        document = parse_document(name, template % (unit * repeat_count))
        set_entry(set_entry(document, {"x": 2}), None)
        return time.process_time() - start

    assert measure_seconds(16_000) < 20 * measure_seconds(2_000) + 0.05
