import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit.skill.script_metadata import MAX_SUMMARY_CHARACTERS, describe_scripts
from tests.scripts.support import make_skill


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", '#!/usr/bin/env python\n# Copyright X\n"""\nMerge two\nfiles. Then more.\n"""'),
        ("a.py", '\ufeff"""a.py - Merge two files.\r\n\r\nUsage: a.py"""\r\n'),
        ("a.py", "# /// script\n# dependencies = []\n# ///\n# Merge two files.\nimport os"),
        ("a.py", "import argparse\nargparse.ArgumentParser(description='Merge two files.')"),
        ("a.sh", "#!/bin/sh\nset -eu\n# ======\n# Merge two files.\n# Usage: a.sh\necho"),
        ("a.js", "'use strict';\n/**\n * Merge two files.\n */\nlet a"),
        ("tool", "#!/usr/bin/env -S uv run --script\n# Merge two files.\n"),
    ],
)
def test_summary_is_first_sentence(name, text):
    assert describe_scripts(make_skill({name: text.encode()}), [name]) == {name: "Merge two files."}


def test_only_scripts_are_listed_and_summary_has_no_code():
    files = {"a.py": "import os\nKEY = '''x'''\n# a remark", "__init__.py": "", "LICENSE": "MIT"}
    assert describe_scripts(make_skill(files), [*files, "missing.md"]) == {"a.py": ""}


@pytest.mark.parametrize(
    ("name", "text", "is_listed"),
    [
        ("a.py", "def f(): ...\n" + "# padding\n" * 1000 + "if __name__ == '__main__': f()", True),
        ("a.py", "def f(): ...\nf()", True),
        ("a.py", "def f(): ...\ntry:\n    f()\nfinally: pass", True),
        ("a.py", "import sys\ndef f(path): ...\ndone = f(sys.argv[1])", True),
        ("a.py", '#!/usr/bin/env python\n"""Helpers\nfor others."""\nclass A: ...\nB = A()', False),
        ("a.py", "try:\n    import x\nexcept ImportError: pass\ndef f(): print(1)", False),
        ("scripts/_common.py", "print(1)", False),
        ("scripts/__main__.py", "print(1)", True),
        ("assets/starter.py", "print(1)", False),
        ("a.ts", "const count: number = 1\nconsole.log(count)", True),
        ("a.d.ts", "declare const count: number", False),
        ("a.mjs", "export function f() {}", False),
        ("a.js", "function f() {}\nmodule.exports = f\nif (require.main === module) f()", True),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_library_modules_and_templates_are_not_listed(name, text, is_listed):
    skill = make_skill({name: text})
    assert (name in describe_scripts(skill, [name])) == is_listed
    assert name in describe_scripts(skill, [name], all_code=True)


FRAGMENTS = [b'"""', b"#", b"/*", b"*/", b"\n", b" ", b"word " * 20, b"\x1b", b"\xff", b"\r"]


def test_summary_is_one_short_printable_line():
    skill = make_skill()

    @given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(b"".join))
    def check_summary(data):
        (skill.real_directory / "a.py").write_bytes(data)
        summary = describe_scripts(skill, ["a.py"])["a.py"]
        assert summary.isprintable()
        assert len(summary) <= MAX_SUMMARY_CHARACTERS

    check_summary()
