import re
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies

from skillkit.errors import InputError
from skillkit.skill.document import parse_document
from skillkit.skill.frontmatter import LoadError
from skillkit.validation.fixes import FIXABLE_CODES, compute_fix, write_changes
from tests.support import run_cli
from tests.validation.support import (
    DESCRIPTION,
    HEADER,
    get_codes,
    get_findings,
    write_pdf_skill,
    write_skill_file,
)

FILE = Path("skills/pdf/SKILL.md")
BODY = "---  \n\n# Title: é  \n\n\tKept as it is."


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\ufeff\n\n" + HEADER, HEADER),
        (HEADER.replace("name", "Name"), HEADER),
        (HEADER + "allowed-tools: [Read, Grep]\n", HEADER + 'allowed-tools: "Read Grep"\n'),
        (
            HEADER + "allowed-tools:\n  - Read\n  - Bash(git add:*)\n# c\n",
            HEADER + 'allowed-tools: "Read Bash(git add:*)"\n# c\n',
        ),
        (HEADER + "compatibility:\n- git\n- jq\n", HEADER + 'compatibility: "git, jq"\n'),
        (HEADER + 'license:\ncompatibility: ""\nmetadata:\nallowed-tools: []\n', HEADER),
        (HEADER + "compatibility:  # later\n", HEADER + "# later\n"),
        (HEADER + "metadata:\n  related:\n", HEADER + 'metadata:\n  related: ""\n'),
        (HEADER.replace("name: pdf\n", ""), HEADER),
        (HEADER + "metadata:\n  é: 1.10  # kept\n", HEADER + 'metadata:\n  é: "1.10"  # kept\n'),
        (HEADER + "metadata: {a: 1, b: true}\n", HEADER + 'metadata: {a: "1", b: "true"}\n'),
        (HEADER + "argument-hint: [a] [b]\n", HEADER + 'argument-hint: "[a] [b]"\n'),
        (
            HEADER.replace(DESCRIPTION, "Use when: a\n  b") + "# c\n",
            HEADER.replace(DESCRIPTION, '"Use when: a b"') + "# c\n",
        ),
        (
            HEADER.replace(DESCRIPTION, "Posts to #general"),
            HEADER.replace(DESCRIPTION, '"Posts to #general"'),
        ),
        (
            HEADER.replace(DESCRIPTION, 'It\'s: "C:\\x"'),
            HEADER.replace(DESCRIPTION, "'It''s: \"C:\\x\"'"),
        ),
    ],
)
def test_fix_preserves_other_bytes_and_is_idempotent(before, after, ending):
    write_skill_file((before + BODY).replace("\n", ending))
    assert all(finding.fixable for finding in get_findings(ignore=["description-*", "field-*"]))
    assert run_cli("validate", "--fix").exit_code == 0
    assert FILE.read_bytes() == (after + BODY).replace("\n", ending).encode()
    assert "Fixed 0 files" in run_cli("validate", "--fix").stderr


@pytest.mark.parametrize(
    "text",
    [
        "<!-- Copyright -->\n" + HEADER,
        HEADER + "metadata:\n  note: a: b\n",
        HEADER.replace(DESCRIPTION, "Use when: a\n  # a comment\n  b"),
        HEADER.replace("pdf", "other"),
        HEADER + "allowed-tools: [Read, any shell command]\n",
        HEADER + "allowed-tools:\n  - Read  # a comment\n  - Grep\n",
        HEADER + "metadata:\n  tags: [a, b]\n",
    ],
)
def test_ambiguous_defect_is_not_fixed(text):
    write_skill_file(text + BODY)
    assert not any(finding.fixable for finding in get_findings())
    assert run_cli("validate", "--fix").exit_code == 1
    assert FILE.read_bytes() == (text + BODY).encode()


def test_diff_does_not_write():
    write_skill_file(HEADER.replace(DESCRIPTION, "Use when: merging") + BODY)
    result = run_cli("validate", "--diff", "--fix")
    assert result.exit_code == 1
    assert '-description: Use when: merging\n+description: "Use when: merging"' in result.stdout
    assert "yaml-invalid" in get_codes()


def test_ignored_rule_is_not_fixed():
    write_skill_file("\ufeff" + HEADER + BODY)
    run_cli("validate", "--fix", "--ignore", "byte-order-mark")
    assert get_codes() == ["byte-order-mark"]


def test_fix_keeps_a_copy_of_each_original():
    content = "\ufeff" + HEADER + BODY
    write_skill_file(content)
    backup_directory = re.search(r"originals are in (.+)", run_cli("validate", "--fix").stderr)[1]
    assert Path(backup_directory, "pdf/SKILL.md").read_bytes() == content.encode()


def test_file_modified_after_planning_is_not_overwritten():
    write_skill_file("\ufeff" + HEADER + BODY)
    change = compute_fix(FILE, FILE.read_bytes(), FIXABLE_CODES)
    FILE.write_text("Edited.")
    with pytest.raises(InputError, match="was modified"):
        write_changes([change])
    assert FILE.read_text() == "Edited."


KEYS = ["name", "Name", "license", "metadata", "  v", "argument-hint", "hooks", "? a", "- b"]
PIECES = [*"\"'#[]{}&*!|>\\\t1é \u2028\x85\ufeff", ": ", " #", "\n  ", "\r", "\n", "word", "1.0"]
VALUES = strategies.lists(strategies.sampled_from(PIECES), max_size=4).map("".join)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    prefix=strategies.sampled_from(["", "\ufeff", "\n"]),
    description=VALUES,
    fields=strategies.dictionaries(strategies.sampled_from(KEYS), VALUES, max_size=3),
)
def test_fix_preserves_served_values_and_is_idempotent(prefix, description, fields):
    lines = [f"{key}: {value}" for key, value in {**fields, "description": description}.items()]
    content = "\n".join([prefix + "---", *lines, BODY]).encode()
    new_content = compute_fix(FILE, content, FIXABLE_CODES).new_content
    try:
        old = parse_document(content, "pdf")
    except LoadError:
        assert new_content == content
        return
    new = parse_document(new_content, "pdf")
    assert (new.name, new.description, new.body) == (old.name, old.description, old.body)
    for key in old.fields.keys() - {"name"}:
        is_empty_or_list = (
            isinstance(old.fields[key], list) or not str(old.fields[key] or "").strip()
        )
        assert is_empty_or_list or new.fields[key] == old.fields[key]
    assert compute_fix(FILE, new_content, FIXABLE_CODES).new_content == new_content


def test_boolean_that_hides_skill_from_installer_is_not_quoted():
    path = write_pdf_skill(extra="metadata:\n  internal: true\n  beta: true") / "SKILL.md"
    assert run_cli("validate", "--fix", "--strict").exit_code == 0
    assert 'internal: true\n  beta: "true"' in path.read_text()
