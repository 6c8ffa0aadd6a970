import string

import pytest

from skillkit.cache import get_file_fingerprint
from skillkit.validation import bundle, runner
from tests.support import run_cli, wait_until, write_files
from tests.validation.support import (
    HEADER,
    generate_secret,
    get_codes,
    get_findings,
    write_pdf_skill,
    write_skill_file,
)


@pytest.mark.parametrize(("lines", "expected"), [(500, []), (501, ["body-too-long"])])
def test_body_line_limit_is_500(lines, expected):
    write_pdf_skill(body="\n".join(["Merge."] * lines))
    assert get_codes() == expected


def test_long_body_help_names_reference_section():
    write_pdf_skill(
        body=f"# PDF\n\n## Steps\n\n{'merge ' * 3000}\n\n## Examples\n\n{'split ' * 2500}"
    )
    (finding,) = get_findings()
    assert (finding.code, finding.line) == ("body-too-long", 12)
    assert '"Examples"' in finding.help and "Steps" not in finding.help


@pytest.mark.parametrize(
    ("body", "column"),
    [
        ("See [forms](forms.md).", 13),
        ('`a` ![x](<img/a b.png> "Title")', 11),
        ("[forms]: references/forms.md#top", 10),
    ],
)
def test_broken_link_has_line_and_column(body, column):
    write_pdf_skill(body=body)
    assert [(f.code, f.line, f.column) for f in get_findings()] == [("link-broken", 6, column)]


@pytest.mark.parametrize(
    "body",
    [
        "```md\n[a](missing.md)\n```",
        "1. Write:\n\n   ~~~\n   [a](missing.md)\n   ~~~",
        "Text.\n\n    [a](missing.md)",
        "Write `[a](missing.md)` or ``[b](missing.md)``. <!-- [c](missing.md) -->",
        "[a](https://example.com/a.md) [b](#top) [c](mailto:a@example.com) [d](URL) [e]({x}/a.md)",
        "Call handlers[0](event.data).",
    ],
)
def test_code_samples_and_urls_are_not_broken_links(body):
    write_pdf_skill(body=body)
    assert get_codes() == []


def test_links_in_reference_files_are_checked():
    files = {
        "references/a b.md": "[c](c.md) [d](references/c.md)\n[e](e.md)",
        "references/c.md": "",
    }
    write_pdf_skill(body="[a](references/a%20b.md#top)", files=files)
    assert [(f.code, f.path.name, f.line) for f in get_findings()] == [("link-broken", "a b.md", 2)]


def test_only_unreachable_files_are_unreferenced():
    files = dict.fromkeys(["scripts/helper.py", "rules/a.md", "LICENSE", "evals/evals.json"], "")
    files |= {"scripts/run.py": "import helper", "lost.md": "island.md", "island.md": "lost.md"}
    write_pdf_skill(body="Run `scripts/run.py`, then read `rules/<topic>.md`.", files=files)
    write_pdf_skill("skills/pdf/inner", "Bakes bread. Use when the dough has risen.")
    assert [f.message for f in get_findings()] == ["nothing points to `island.md`, `lost.md`"]


@pytest.mark.parametrize("hidden", ["\u200b", "\u200d", "\u202e", "\x1b", "\U000e0068\U000e0069"])
def test_invisible_character_is_reported_and_escaped(hidden):
    write_pdf_skill(body=f"Merge{hidden} pages.")
    assert [(f.code, f.line, f.column) for f in get_findings()] == [("invisible-character", 6, 6)]
    assert f"Merge{ascii(hidden)[1:-1]} pages." in run_cli("validate").stdout


def test_emoji_and_scripts_that_need_joiners_pass():
    flag = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    write_pdf_skill(
        body=f"\u26a0\ufe0f 1\ufe0f\u20e3 \U0001f469\u200d\U0001f4bb {flag} می\u200cخواهم"
    )
    assert get_codes() == []


KEYS = [
    ("sk-ant-api03-", generate_secret(90)),
    ("sk-proj-", generate_secret(60)),
    ("ghp_", generate_secret(36)),
    ("AKIA", generate_secret(16, string.ascii_uppercase)),
    ("-----BEGIN RSA PRIVATE KEY-----\n", generate_secret(64)),
]


@pytest.mark.parametrize(("prefix", "key"), KEYS, ids=range(len(KEYS)))
@pytest.mark.parametrize("file", ["SKILL.md", "README.md", ".env"])
def test_key_is_found_in_any_file(prefix, key, file):
    write_pdf_skill(files={file: f"{HEADER}---\nKEY={prefix}{key}\n"})
    assert [(f.code, f.path.name, f.line) for f in get_findings()] == [("committed-key", file, 5)]


def test_oversized_file_is_reported_as_unscanned():
    write_pdf_skill(
        body="See data.csv.", files={"data.csv": bytes(bundle.MAX_SCANNED_FILE_BYTES + 1)}
    )
    assert get_codes() == ["file-unscanned"]


def test_placeholders_are_not_keys():
    write_pdf_skill(
        body=f"AKIAIOSFODNN7EXAMPLE ghp_{'x' * 36} sk-ant-your-key-goes-here-{generate_secret(20)}"
    )
    assert get_codes() == []


@pytest.mark.parametrize(
    "option",
    [
        "--diff",
        "--spec",
        *(f"--format={f}" for f in ("full", "concise", "json", "github", "sarif")),
    ],
)
def test_no_output_format_contains_key(option):
    key = "ghp_" + generate_secret(36)
    head = f"description: Merges: {key}\n{key}: 1\ntriggers: {key} one two"
    write_skill_file(f"---\nname: pdf\n{head}\n---\n[a](x/{key}.md) \u200b {key}\n")
    write_pdf_skill("skills/twin", f"Merges: {key}", key, files={"a.md": f"[a](x/{key}.md)"})
    result = run_cli("validate", option)
    assert result.exit_code == 1
    assert key[4:12].lower() not in result.output.lower()


def test_cached_findings_are_invalidated_by_file_changes(project, monkeypatch):
    directory = write_pdf_skill(body="[a](a.md) [b](../../b.md)", files={"a.md": "Fine."})
    wait_until(lambda: get_file_fingerprint(directory / "a.md"))
    first = get_findings()
    assert [finding.code for finding in first] == ["link-broken"]
    with monkeypatch.context() as patch:
        patch.delattr(runner, "_check_skill")
        assert get_findings() == first
    (project / "b.md").touch()
    assert get_codes() == []
    (directory / "a.md").write_text("Not\x1b fine.")
    assert get_codes() == ["invisible-character"]


def test_body_with_many_short_lines_is_only_a_note():
    write_pdf_skill(body="Merge.\n" * 600)
    assert [finding.severity for finding in get_findings()] == ["note"]


def test_each_missing_link_target_is_reported_once():
    write_pdf_skill(body="[a](a.md) [again](a.md#top) [route](../docs/api)")
    assert get_codes() == ["link-broken"]


def test_files_named_by_host_metadata_or_plugin_are_referenced():
    files = dict.fromkeys(["assets/mark.svg", "BENCHMARK.md", "scripts/a.py", "notes/b.md"], "x")
    files["agents/openai.yaml"] = 'interface:\n  icon_small: "./assets/mark.svg"\n'
    write_pdf_skill("skills/kit/skills/pdf", files=files)
    command = "Run ${CLAUDE_PLUGIN_ROOT}/skills/pdf/scripts/a.py."
    write_files("skills/kit", {".claude-plugin/plugin.json": "{}", "commands/a.md": command})
    assert [finding.message for finding in get_findings()] == ["nothing points to `notes/b.md`"]


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("To merge pages, read `references/checklist.md`.", "references/checklist.md"),
        ("The steps are in `references/steps.md`.", "references/steps.md"),
        ("Read references/steps.md first.", "references/steps.md"),
        ("Run `scripts/merge.py`.", "scripts/merge.py"),
        ("To create a merged file, run `python ./scripts/merge.py --all`.", "scripts/merge.py"),
        ("Merge them with `scripts/merge.py`.", "scripts/merge.py"),
        ("- `assets/cover.docx`: the cover page", "assets/cover.docx"),
        ("Start from `templates/cover.docx`.", "templates/cover.docx"),
        ("Do not merge until you have read `references/steps.md`.", "references/steps.md"),
        ("For your first merge read `reference/steps.md`.", "reference/steps.md"),
        ("Generate the report with `scripts/report.py`.", "scripts/report.py"),
        ("Create the file by running `scripts/run-script.py`.", "scripts/run-script.py"),
        ("Fill in `assets/form.docx` and send it.", "assets/form.docx"),
        ("The schema is in `assets/file-format.json`.", "assets/file-format.json"),
        ("It is in `~/.claude/skills/pdf/scripts/a.py`.\n\nRun `scripts/a.py`.", "scripts/a.py"),
        ("```sh\npytest\npython {baseDir}/scripts/a.py\n```", "scripts/a.py"),
        ("运行 `scripts/merge.py`。", "scripts/merge.py"),
        ("```sh\npython3 -u scripts/merge.py\n```", "scripts/merge.py"),
        ("```sh\nnpx tsx scripts/merge.ts\n```", "scripts/merge.ts"),
        ("```\nscripts/merge.sh --all\n```", "scripts/merge.sh"),
        ("```sh\nbash scripts/merge.sh a.pdf\n```", "scripts/merge.sh"),
        ("```sh\ncat ${CLAUDE_SKILL_DIR}/data/a.txt\n```", "data/a.txt"),
    ],
)
def test_missing_named_file_is_reported(body, name):
    directory = write_pdf_skill(body=body, files={name: "x"})
    assert get_codes() == []
    (directory / name).unlink()
    (finding,) = get_findings()
    assert finding.code == "file-missing" and f"`{name}`" in finding.message
    line = finding.path.read_text().splitlines()[finding.line - 1]
    assert line[finding.column - 1 :].startswith(name)


@pytest.mark.parametrize(
    "body",
    [
        "Read `src/main.py` and `package.json`.",
        "Run your project's `scripts/build.sh`.",
        "Run `scripts/build.sh` in the user's repository.",
        "Run `scripts/build.sh` if it exists.",
        "Create `scripts/build.sh`, and write the result to `assets/out.png`.",
        "Long guides (e.g. `references/finance.md`) load on demand.",
        "Read `references/<topic>.md`, `references/*.md` or `references/my-topic.md`.",
        "```yaml\nrun: python scripts/build.py\n```",
        "See https://example.com/scripts/install.sh or `other/scripts/a.py`.",
        "Read `references/shared.md` of the `bread` skill.",
        "Run `scripts/project.sh`.",
        "Do not run `scripts/build.sh`.",
        "Personal data stays at home, and so does the theme\n(`assets/theme.css`).",
        "Use the `gitlab` skill; see its\n`references/merging.md`.",
        "Notes go in `log/reference/`.\n\nRead `reference/state.md`.",
        "```sh\npython -m pytest tests/\npython scripts/train.py\n```",
        "See `gitlab` → `references/merging.md`.",
        "The list is in `references/songs.xlsx` (gitignored).",
        "The source is `~/code/infra/scripts/api.sh`.\n\nRun `scripts/image.sh`.",
        "```yaml\ncommand: |\n  ./scripts/process.sh\n```",
        "Use the `gitlab` skill (its `references/merging.md`), or `git`'s `references/refs.md`.",
        f"See `$ROOT/skills/bread/references/shared.md`.{'\n' * 400}Read `references/shared.md`.",
    ],
)
def test_illustrations_and_files_elsewhere_are_not_missing(body):
    write_files(".", {"scripts/project.sh": "", "skills/bread/references/shared.md": ""})
    write_pdf_skill(body=body)
    assert get_codes() == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [("[TODO: Add steps]", ["template-unedited"]), ("```\n[TODO: a]\n```", [])],
)
def test_template_marker_is_reported_outside_code(body, expected):
    write_pdf_skill(body=body)
    assert get_codes() == expected


def test_copied_reference_file_gets_one_note():
    files = {"references/article.md": "[de](de.md) [fr](fr.md) [ja](ja.md)"}
    write_pdf_skill(body="Read `references/article.md`.", files=files)
    [finding] = get_findings()
    assert (finding.severity, finding.message[-25:]) == ("note", "so do 2 more in this file")


@pytest.mark.parametrize("directory", ["", "../assets/"])
def test_reference_file_with_wrong_paths_is_not_taken_for_a_copy(directory):
    files = {"references/index.md": " ".join(f"[a]({directory}{name}.md)" for name in "abc")}
    files |= {} if directory else {"references/moved/a.md": "Text."}
    write_pdf_skill(body="Read everything in `references/`.", files=files)
    assert [(f.code, f.severity) for f in get_findings()] == [("link-broken", "warning")] * 3


@pytest.mark.parametrize("name", ["testing.md", "latest.md", "retrieval.md"])
def test_links_are_checked_in_reference_named_like_a_fixture(name):
    write_pdf_skill(body=f"Read `references/{name}`.", files={f"references/{name}": "[a](a.md)"})
    assert get_codes() == ["link-broken"]


@pytest.mark.parametrize("name", ["references/package-managers.md", "references/icons.md"])
def test_unreferenced_document_is_a_warning(name):
    write_pdf_skill(files=dict.fromkeys([name, "references/README.md", "samples/a.txt"], "x"))
    assert [(f.severity, f.message) for f in get_findings()] == [
        ("warning", f"nothing points to `{name}`")
    ]


@pytest.mark.parametrize(
    ("files", "expected_severity"), [({}, "note"), ({"scripts/test_a.py": "x"}, "warning")]
)
def test_script_that_may_be_the_projects_is_a_note(files, expected_severity):
    write_pdf_skill(body="Edit `site/index.html`. Run `scripts/deploy.sh`.", files=files)
    assert [(f.code, f.severity) for f in get_findings()] == [("file-missing", expected_severity)]


def test_unreferenced_document_beside_the_skill_file_is_a_note():
    """Other tools find such a file by its name."""
    write_pdf_skill(files={"lens.md": "x"})
    assert [(f.code, f.severity) for f in get_findings()] == [("file-unreferenced", "note")]


@pytest.mark.parametrize("name", ["skill-skeleton", "skill-name"])
def test_template_for_new_skills_may_have_placeholders(name):
    write_pdf_skill(f"skills/{name}", "TODO", body="# [TODO: Title]\n\nRun `scripts/merge.py`.")
    assert get_codes() == []


def test_translation_of_a_referenced_file_is_referenced():
    names = ["form_ja.md", "form_en.md", "guide.md", "guide.zh-CN.md", "other_en.md"]
    write_pdf_skill(body="Read `guide.md` and `form_ja.md`.", files=dict.fromkeys(names, "x"))
    assert [f.message for f in get_findings()] == ["nothing points to `other_en.md`"]


def test_links_to_outputs_of_the_task_are_not_broken():
    write_pdf_skill(
        body="Save the list to [list](./list.md). Write [graph](./graph.csv).\n\n"
        "The results are [list](./list.md) and [index](./index.md). See [help](docs/help.md)."
    )
    assert [f.message for f in get_findings()] == ["the link to `docs/help.md` leads to no file"]


def test_short_body_with_many_tokens_is_too_long():
    write_pdf_skill(body="1,2;" * 1_500)
    assert get_codes() == ["body-too-long"]


def test_bodies_with_many_short_lines_get_one_note():
    for name in "abcde":
        write_pdf_skill(f"skills/{name}", body="line\n" * 600)
    [finding] = get_findings(ignore=["description-*"])
    assert (finding.severity, finding.message[-20:]) == ("note", "(1 of 5 such skills)")
    assert len(get_findings(select=["body-too-long"])) == 5


@pytest.mark.parametrize(
    "body",
    [
        "- **Examples**: `references/tax.md` for rates, `references/nda.md` for contracts",
        "Paths in the bundle (`scripts/example.py`, `references/guide.md`) work.",
        "- `references/rates.md` - Rates by country (future)",
        "A copied heading:\n\n\u200b\n\nText.",
        "Save the script as `scripts/icon.py`.\n\nThen run `python scripts/icon.py`.",
        "| Leave out | `scripts/backfill.ts` |",
        "For a query skill, store `references/schema.md`.",
        "Renamed `references/old.md` → `new.md`. [Plan](../plans/20251204-143500-api.md)",
        "2. A `references/schema.md` file would be helpful.",
        "````markdown\n## Scripts\n```bash\npython scripts/fill.py\n```\n````",
    ],
)
def test_illustrations_and_copied_text_are_not_reported(body):
    write_pdf_skill(body=body)
    assert get_codes() == []
