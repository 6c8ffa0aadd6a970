import pytest

from skillkit import Library
from skillkit.errors import InputError
from skillkit.server.extension import publish_skill
from tests.support import write_files
from tests.validation.support import (
    DESCRIPTION,
    HEADER,
    get_codes,
    get_findings,
    write_pdf_skill,
    write_skill_file,
)


def test_all_specification_fields_are_accepted():
    extra = 'license: MIT\ncompatibility: git\nallowed-tools: Read\nmetadata:\n  version: "1.0"'
    write_pdf_skill(extra=extra)
    assert get_codes() == get_codes(spec=True) == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a" * 64, []),
        ("données", []),
        ("123", []),
        ("a" * 65, ["name-too-long"]),
        *((name, ["name-invalid"]) for name in ("Pdf", "a_b", "a b", "a--b", "a-", "-a", "a.b")),
    ],
)
def test_name_rules_follow_specification(name, expected):
    write_pdf_skill(f"skills/{name}")
    assert get_codes(spec=True) == expected


def test_mismatched_name_has_line_and_column():
    write_pdf_skill(name="pdf-tools")
    (finding,) = get_findings()
    assert (finding.code, finding.severity, finding.line, finding.column) == (
        "name-mismatch",
        "error",
        2,
        7,
    )
    assert "name: pdf" in finding.help


def test_link_name_may_differ_from_target_directory(project):
    (project / "skills").mkdir()
    (project / "skills/alias").symlink_to(write_pdf_skill("store/pdf"))
    assert get_codes() == []


@pytest.mark.parametrize(("size", "expected"), [(1024, []), (1025, ["description-too-long"])])
def test_description_length_is_in_characters(size, expected):
    write_pdf_skill(description="語" * size)
    assert get_codes(spec=True) == expected


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (HEADER + 'compatibility: ""\n---\n', "compatibility-invalid"),
        (HEADER + f"compatibility: {'x' * 501}\n---\n", "compatibility-invalid"),
        (HEADER + "license:\n  name: MIT\n---\n", "license-invalid"),
        (HEADER + "allowed-tools: [Read]\n---\n", "allowed-tools-invalid"),
        (HEADER + "metadata: text\n---\n", "metadata-invalid"),
        (HEADER + "metadata:\n  tags: [a]\n---\n", "metadata-invalid"),
        (HEADER + "name: pdf\n---\n", "duplicate-key"),
        (HEADER + "License: MIT\n---\n", "key-case"),
        (HEADER + "license: a: b\n---\n", "yaml-invalid"),
        ("\ufeff" + HEADER + "---\n", "byte-order-mark"),
        ("\n" + HEADER + "---\n", "frontmatter-late"),
        (HEADER, "frontmatter-unclosed"),
        ("# Title\n", "frontmatter-missing"),
        ("---\nname: pdf\n---\n", "description-missing"),
        (f"---\ndescription: {DESCRIPTION}\n---\n", "name-missing"),
        ((HEADER + "---\n").encode("utf-16"), "encoding"),
    ],
)
def test_violations_and_loader_repairs_are_errors(text, code):
    write_skill_file(text)
    for spec in (False, True):
        assert [(f.code, f.severity) for f in get_findings(spec=spec)] == [(code, "error")]


def test_lowercase_skill_file_name_is_an_error():
    write_files("skills/pdf", {"skill.md": HEADER + "---\n"})
    assert get_codes() == ["file-name"]


def test_extra_field_severity_depends_on_field_and_spec_mode():
    write_pdf_skill(extra="argument-hint: file\nlicence: MIT")
    hint, typo = get_findings()
    assert [(f.code, f.severity, f.line) for f in (hint, typo)] == [
        ("field-host", "note", 4),
        ("field-unknown", "warning", 5),
    ]
    assert "`license`" in typo.help
    assert [f.severity for f in get_findings(spec=True)] == ["error", "error"]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"SKILL.md": HEADER + "metadata:\n  version: 1.0\n---\n"}, "yaml-typed"),
        ({"SKILL.md": HEADER + "metadata: {beta: true}\n---\n"}, "yaml-typed"),
        ({"SKILL.md": HEADER + "metadata:\n---\n"}, "yaml-typed"),
        ({"SKILL.md": HEADER + "license:\n---\n"}, "yaml-typed"),
        ({"SKILL.md": HEADER + "version: 123e4567\n---\n"}, "yaml-typed"),
        ({"SKILL.md": HEADER + "license: &a MIT\nmodel: *a\n---\n"}, "yaml-unportable"),
        ({"SKILL.md": HEADER + "license: !!str MIT\n---\n"}, "yaml-unportable"),
        ({"SKILL.md": HEADER + "metadata:\n  a: x\n  a: y\n---\n"}, "yaml-unportable"),
        ({"SKILL.md": HEADER + 'license: "a\u2028b"\n---\n'}, "yaml-unportable"),
        ({"SKILL.md": HEADER + f"license: {'x' * 66_000}\n---\n"}, "yaml-unportable"),
        ({"SKILL.md": HEADER + "----\n"}, "yaml-unportable"),
        ({"SKILL.md": (HEADER + "---\n").replace("\n", "\r")}, "yaml-unportable"),
        ({f"tests/{n}": "" for n in range(512)}, "skill-too-large"),
        ({"tests/big": bytes(16 << 20)}, "skill-too-large"),
        ({"tests/a\\b": ""}, "file-unportable"),
    ],
)
def test_skill_refused_by_extension_gets_warning(files, code):
    write_pdf_skill(files=files)
    with pytest.raises(InputError):
        publish_skill(Library(["skills"]).get("pdf"))
    assert [f.code for f in get_findings() if f.severity != "note"] == [code]


def test_non_ascii_name_is_valid_but_not_portable():
    write_pdf_skill("skills/技能")
    assert get_codes() == ["name-not-ascii"]


def test_skill_accepted_by_extension_gets_no_warning():
    head = HEADER + "metadata:\n  a: yes\n  b: 2026-01-01\n  c: 1.2.3\n---\n"
    write_pdf_skill(
        files={"SKILL.md": head.replace("\n", "\r\n")} | {f"tests/{n}": "" for n in range(511)}
    )
    assert publish_skill(Library(["skills"]).get("pdf")).frontmatter["metadata"]["a"] == "yes"
    assert get_codes() == []


def test_host_fields_give_one_note_and_each_unknown_field_one_warning():
    for name in ("a", "b", "c"):
        extra = f"argument-hint: x\ntier: x\nlicence: MIT\n{'model: x' * (name == 'c')}"
        write_pdf_skill(f"skills/{name}", extra=extra)
    note, tier, *misspellings = get_findings(select=["field-*"])
    assert "`argument-hint` works in Claude Code and VS Code; `model`" in note.message
    assert note.message.endswith("(in 3 skills)")
    assert tier.message == "no known host reads the field `tier` (in 3 skills)"
    assert [finding.path.parent.name for finding in misspellings] == ["a", "b", "c"]
    assert len(get_findings(spec=True)) == 10


@pytest.mark.parametrize(
    ("skill_count", "spec", "expected_count"), [(4, False, 4), (5, False, 1), (5, True, 5)]
)
def test_metadata_convention_is_reported_once(skill_count, spec, expected_count):
    for index in range(skill_count):
        write_pdf_skill(f"skills/s{index}", extra="metadata:\n  my-host:\n    icon: a")
    assert len(get_findings(ignore=["description-*"], spec=spec)) == expected_count


def test_compound_field_name_is_not_a_misspelling():
    write_pdf_skill(extra="os_version: macOS 27")
    [finding] = get_findings()
    assert (finding.code, "Did you mean" in finding.help) == ("field-unknown", False)


@pytest.mark.parametrize(
    ("name", "expected_codes"),
    [("PDF Tools", ["name-invalid"]), ("PDF Kit", ["name-invalid", "name-mismatch"])],
)
def test_invalid_spelling_of_the_directory_name_is_one_finding(name, expected_codes):
    write_skill_file(f"---\nname: {name}\ndescription: {DESCRIPTION}\n---\n", "skills/pdf-tools")
    assert get_codes() == expected_codes


def test_typed_value_that_a_collection_repeats_is_reported_once():
    for name in "abcde":
        write_pdf_skill(f"skills/{name}", extra="metadata:\n  tested: true")
    [finding] = get_findings(ignore=["description-*"])
    assert (finding.code, finding.message[-20:]) == ("yaml-typed", "(1 of 5 such skills)")
    assert len(get_findings(select=["yaml-typed"])) == 5
