import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from skillkit.errors import InputError
from skillkit.install.lock import LockEntry, read_lock, write_lock
from tests.install.support import (
    LOCK,
    SKILL_TEXT,
    STORE,
    compute_directory_digest,
    read_files,
    run_cli_success,
)
from tests.support import write_files, write_skill

DIGEST = "sha256:" + "1" * 64
VERSION_1_LOCK = f"""\
# Written by skillkit. `skillkit install` restores it.
version = 1

[skills."@web/review"]
source = "./vendor"
digest = "{DIGEST}"

[skills."pdf"]
source = "https://github.com/acme/skills.git"
ref = "v1"
path = "skills/pdf"
commit = "{"a" * 40}"
digest = "{DIGEST}"
"""
LOCAL_ENTRY = LockEntry(source="./vendor", digest=DIGEST)
PDF_ENTRY = LockEntry(
    source="https://github.com/acme/skills.git",
    ref="v1",
    path="skills/pdf",
    commit="a" * 40,
    digest=DIGEST,
)


@pytest.mark.parametrize(
    "lock_text", [VERSION_1_LOCK, "\ufeff" + VERSION_1_LOCK.replace("\n", "\r\n")]
)
def test_version_1_lock_is_read_completely(lock_text):
    LOCK.write_bytes(lock_text.encode())
    assert read_lock(LOCK) == {"@web/review": LOCAL_ENTRY, "pdf": PDF_ENTRY}


def test_lock_content_is_independent_of_install_order():
    write_lock(LOCK, {"pdf": PDF_ENTRY, "removed": LOCAL_ENTRY})
    write_lock(LOCK, {"@web/review": LOCAL_ENTRY, "removed": None})
    assert LOCK.read_bytes() == VERSION_1_LOCK.encode()


def test_comments_and_unknown_keys_are_preserved():
    text = VERSION_1_LOCK.replace('[skills."pdf"]', "# Held back.\n[skills.pdf]\nowner = 'docs'")
    text = text.replace('"v1"', '"v1"  # Until May.') + "\n[skills.pdf.review]\nby = 'ci'\n"
    LOCK.write_text(text + "\n[future]\nx = 1\n")
    write_lock(LOCK, {"@web/review": None, "csv": LOCAL_ENTRY, "pdf": replace(PDF_ENTRY, ref="v2")})
    for part in (
        "# Held back.\n[skills.pdf]\nowner = 'docs'",
        '"v2"  # Until',
        "by =",
        "x = 1",
    ):
        assert part in LOCK.read_text()
    assert list(read_lock(LOCK)) == ["csv", "pdf"]


TEXT = st.text('a"\\#[] é\x7f\u2028😀', max_size=4)
ENTRIES = st.none() | st.builds(
    replace,
    st.sampled_from([PDF_ENTRY, LOCAL_ENTRY]),
    path=TEXT,
    name=TEXT,
    executable=st.lists(TEXT, max_size=2),
    skills=st.dictionaries(st.sampled_from(["a", "skills/a.b", 'x"y']), TEXT),
)
KEYS = st.sampled_from(["a", "a.b", "A", "@g/a", "@g.h/a", "é", "技能", "skills"])


@settings(max_examples=30)
@given(st.lists(st.dictionaries(KEYS, ENTRIES, max_size=3), max_size=4))
def test_written_entries_are_read_back_sorted(change_sets):
    LOCK.unlink(missing_ok=True)
    expected = {}
    for changes in change_sets:
        expected |= changes
        write_lock(LOCK, changes)
        assert list(read_lock(LOCK).items()) == sorted(i for i in expected.items() if i[1])


def test_inline_table_layout_is_rejected_without_changing_lock():
    text = f'skills = {{pdf = {{source = "./vendor", digest = "{DIGEST}"}}}}\n'
    LOCK.write_text(text)
    with pytest.raises(InputError):
        write_lock(LOCK, {"pdf": None})
    assert LOCK.read_text() == text


def test_lock_becomes_version_2_only_when_an_entry_needs_it():
    LOCK.write_text(VERSION_1_LOCK)
    write_lock(LOCK, {"csv": LOCAL_ENTRY})
    assert "version = 1" in LOCK.read_text()
    renamed_entry = replace(LOCAL_ENTRY, name="csv")
    write_lock(LOCK, {"csv": renamed_entry})
    assert "version = 2" in LOCK.read_text()
    assert read_lock(LOCK) == {"@web/review": LOCAL_ENTRY, "csv": renamed_entry, "pdf": PDF_ENTRY}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 3", "format version 3"),
        ("<<<<<<< HEAD\n", "not valid TOML"),
        ("skills = 1", "`skills` is 1"),
        ("[skills.pdf]\nsource = './x'", "`skills.pdf.digest` is missing"),
        (VERSION_1_LOCK + "executable = 'run.sh'", "`skills.pdf.executable` is"),
    ],
)
def test_malformed_lock_is_reported_and_list_succeeds(text, cause):
    LOCK.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_lock(LOCK)
    write_skill("skills/pdf")
    assert cause in run_cli_success("list").stderr


def test_digest_ignores_line_endings_and_unicode_form(tmp_path):
    write_files(tmp_path / "a", {"SKILL.md": SKILL_TEXT, "d/\u00e9": b"\0\r\n"})
    write_files(
        tmp_path / "b", {"SKILL.md": SKILL_TEXT.replace("\n", "\r\n"), "d/e\u0301": b"\0\r\n"}
    )
    write_files(tmp_path / "c", {"SKILL.md": SKILL_TEXT, "d/\u00e9": b"\0\n"})
    a, b, c = (compute_directory_digest(tmp_path / name) for name in "abc")
    assert a == b == "sha256:0b297cd8c8540ae507b685c3b5145174617d7b70fa712056e5609bc243d028b2"
    assert c != a


# The digest was computed with sha256sum from the documented rule, and must never change.
RELEASED_LOCK = """\
# Written by skillkit. `skillkit install` restores it.
version = 1

[skills."pdf"]
source = "./vendor"
path = "tools/pdf"
digest = "sha256:ed665278223209f69e2d58bf8ac17fff23b7401c4bdb62354063d27ff65a7033"
executable = ["scripts/run.sh"]
"""


def test_version_1_lock_restores_and_matches_new_install():
    files = {"SKILL.md": SKILL_TEXT.encode(), "logo.bin": b"\0\r\n", "scripts/run.sh": b"echo\n"}
    ignored = """.DS_Store ._logo.bin Thumbs.db desktop.ini __MACOSX/x __pycache__/x .mypy_cache/x
        .pytest_cache/x .ruff_cache/x .env .env.local .git/x node_modules/x env/pyvenv.cfg"""
    write_files("vendor/tools/pdf", files | dict.fromkeys(ignored.split(), "x"))
    Path("vendor/tools/pdf/scripts/run.sh").chmod(0o755)
    LOCK.write_bytes(RELEASED_LOCK.encode())
    run_cli_success("install")
    assert read_files(STORE / "pdf") == files
    assert os.access(STORE / "pdf/scripts/run.sh", os.X_OK)
    run_cli_success("remove", "pdf")
    LOCK.unlink()
    run_cli_success("install", "vendor", "-y")
    assert LOCK.read_bytes() == RELEASED_LOCK.encode()
