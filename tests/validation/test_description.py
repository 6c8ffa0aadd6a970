import pytest

from tests.validation.support import DESCRIPTION, get_codes, get_findings, write_pdf_skill

UNRELATED_BODY = (
    "Feed the starter with flour and water the night before. Knead the dough, fold it every half "
    "hour, shape the loaf, proof it in a basket, score the crust and bake it in a covered pot."
)
KEYWORDS = (
    "merge split rotate crop stamp sign redact compress encrypt unlock scan print fill export"
)


@pytest.mark.parametrize(
    ("description", "code"),
    [
        ("Helps with stuff.", "description-vague"),
        ("Helps with PDFs.", "description-vague"),
        ("A useful skill for various tasks. Use when needed.", "description-vague"),
        ("TODO", "description-vague"),
        ("[TODO: explain what the skill does. Include specific scenarios.]", "description-vague"),
        ("test", "description-vague"),
        ("PDF tools", "description-vague"),
        ("My custom skill", "description-vague"),
        ("General purpose helper for common development tasks", "description-vague"),
        ("Use when working with pdf tasks or workflows", "description-vague"),
        ("Extracts text and tables from PDF files.", "description-no-trigger"),
        ("Cleans ragged CSV files.", "description-no-trigger"),
        *((mark.join(KEYWORDS.split()[:8]), "description-stuffed") for mark in (", ", "/", " #")),
        (f"{DESCRIPTION} {KEYWORDS}", "description-stuffed"),
        (f"pdf acrobat document {KEYWORDS}", "description-stuffed"),
        ("PDF merge PDF split PDF editor PDF reader PDF forms PDF viewer", "description-stuffed"),
    ],
)
def test_poor_description_gets_one_finding(description, code):
    write_pdf_skill(description=description)
    severity = "note" if code == "description-no-trigger" else "warning"
    assert [(f.code, f.severity, f.line) for f in get_findings()] == [(code, severity, 3)]


@pytest.mark.parametrize(
    "description",
    [
        DESCRIPTION,
        "Use for merging, splitting or rotating PDF files.",
        'Merges PDF files: "join these scans", "split this report".',
        "Use when writing Go code.",
        "Merges PDFs. Use when the user mentions scans, forms, invoices, receipts, or page order.",
        "Use for the full PDF Archive Conversion lifecycle including creating page labels fast.",
        "Fügt PDF-Dateien zusammen und teilt sie in einzelne Seiten.",
        "Fusionne et découpe des fichiers PDF pour les rapports.",
        "Combina y divide archivos PDF en varias partes.",
        "Voegt PDF-bestanden samen of splitst ze in losse delen.",
        "Slår sammen PDF-filer for rapporter og deler dem opp.",
        "Объединяет и разделяет файлы PDF.",
        "PDFファイルを結合または分割します。",
        "合并PDF",
    ],
)
def test_good_descriptions_and_other_languages_pass(description):
    write_pdf_skill(description=description, body=f"{description}\n\n{UNRELATED_BODY}")
    assert get_codes() == []


def test_manual_skill_needs_no_trigger():
    write_pdf_skill(description="Deploys.", extra="disable-model-invocation: true")
    assert get_codes() == ["field-host"]


def test_unrelated_description_is_reported():
    write_pdf_skill(body=UNRELATED_BODY)
    (finding,) = get_findings()
    assert finding.code == "description-unrelated"
    assert "`feed`, `starter`" in finding.help


def test_infrequent_shared_word_does_not_relate_body():
    write_pdf_skill(body=f"{UNRELATED_BODY} Split it, and separate the halves.")
    assert get_codes() == ["description-unrelated"]


def test_fragment_is_english_if_english_body_has_its_words():
    write_pdf_skill(
        description="Sourdough starter, loaf proofing", body=f"# Sourdough\n{UNRELATED_BODY}"
    )
    assert get_codes() == ["description-no-trigger"]


def test_when_to_use_does_not_replace_trigger_clause():
    write_pdf_skill(
        description="Merges and splits PDF files.", extra="when_to_use: To combine pages."
    )
    (finding,) = get_findings(select=["description-*"])
    assert "only Claude Code reads" in finding.help


def test_non_english_body_is_not_unrelated():
    write_pdf_skill(
        body="Объединяет файлы по порядку страниц, затем проверяет размер результата. " * 3
    )
    assert get_codes() == []


def test_unread_trigger_field_reports_missing_phrases():
    write_pdf_skill(extra="metadata:\n  author: me\n  triggers: merge, watermark, redact")
    (finding,) = get_findings()
    assert (finding.code, finding.line) == ("trigger-unread", 6)
    assert finding.message.endswith("lacks `watermark`, `redact`")


def test_nested_trigger_field_ignores_file_patterns():
    write_pdf_skill(extra="metadata:\n  host:\n    triggers: [watermark, 'src/**/*.ps']")
    (finding,) = get_findings(select=["trigger-*"])
    assert finding.line == 6
    assert finding.message.endswith("lacks `watermark`")


def test_triggers_after_host_truncation_are_reported():
    write_pdf_skill(extra=f"when_to_use: {'Merge pages. ' * 120}Also watermark and redact.")
    (finding,) = get_findings(select=["trigger-*"])
    assert finding.message.endswith("1,536 characters, losing `Also watermark and redact`")


@pytest.mark.parametrize(
    "description",
    [
        "Use for " + ", ".join(f"azure-{word}" for word in KEYWORDS.split()) + ".",
        "Use for " + " ".join(f"@pdf-lib/{word}" for word in KEYWORDS.split()) + ".",
        "Use when code imports " + ", ".join(f"py{word}" for word in KEYWORDS.split()) + ".",
        "Use when the user wants one design adapted across multiple social platforms.",
    ],
)
def test_package_names_and_long_clauses_are_not_stuffing(description):
    write_pdf_skill(description=description)
    assert get_codes() == []


def test_detailed_description_needs_no_trigger_clause():
    write_pdf_skill(
        description="Merges, splits and rotates PDF pages, stamps watermarks on scans, redacts "
        "passports and invoices, and compresses or encrypts archives."
    )
    assert get_codes() == []


def test_unread_triggers_are_whole_phrases():
    description = "Defines SLIs/SLOs for a command. Use when reliability targets are due."
    triggers = "SLO, SLI, command-line, chaos engineering, lost-in-the-middle"
    write_pdf_skill(description=description, extra=f"metadata:\n  triggers: {triggers}")
    (finding,) = get_findings()
    assert finding.message.endswith("lacks `chaos engineering`, `lost-in-the-middle`")
