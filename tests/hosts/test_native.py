"""The catalog omits a description only if the host is certain to list it by itself."""

import shutil
from pathlib import Path

import pytest

from skillkit import Library
from skillkit.tools import Tools
from tests.support import write_files, write_skill


def get_listed_ids(host, *roots, **options):
    return get_catalog_ids(Library(roots or None, host=host, **options))


def get_catalog_ids(library):
    return {id for id, _ in library.get_manifest().catalog.entries}


@pytest.mark.parametrize(
    ("host", "omitted_ids"),
    [
        ("claude-code", {"claude", "personal"}),
        ("claude-desktop", set()),
        ("codex", set()),
        ("cursor", set()),
        ("gemini-cli", {"agents", "renamed"}),
        ("opencode", {"agents", "renamed", "nested", "claude", "personal"}),
        ("vscode", {"agents", "claude", "personal"}),
        ("goose", {"agents", "renamed", "claude", "personal"}),
        (None, set()),
    ],
)
def test_catalog_omits_skills_that_host_lists(host, omitted_ids):
    directories = {
        "agents": ".agents/skills/agents",
        "renamed": ".agents/skills/other",
        "nested": ".agents/skills/group/nested",
        "claude": ".claude/skills/claude",
        "personal": Path.home() / ".claude/skills/personal",
        "ours": "skills/ours",
    }
    for name, directory in directories.items():
        write_skill(directory, name=name)
    assert get_listed_ids(host) == directories.keys() - omitted_ids


def test_omitted_skill_is_counted_and_still_searchable_and_loadable():
    write_skill(".claude/skills/pdf", "Merges PDF files.", "THE BODY")
    tools = Tools(Library(host="claude-code"))
    assert "(1 left out)" in tools.offer.tools[0].description
    assert "Merges" not in tools.offer.tools[0].description
    assert "- pdf: Merges" in tools.call("search_skills", {"query": "merge PDF files"}).text
    assert "THE BODY" in tools.call("load_skill", {"name": "pdf"}).text


def test_links_and_identical_copies_are_omitted_but_edited_copy_is_listed():
    for name in ("linked", "copied", "edited"):
        write_skill(f"library/{name}")
    shutil.copytree("library/copied", ".claude/skills/copied")
    write_skill(".claude/skills/edited", body="Something else.")
    Path(".claude/skills/linked").symlink_to("../../library/linked")
    assert get_listed_ids("claude-code", "library") == {"edited"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a/SKILL.md", "\ufeff---\nname: a\ndescription: Some work.\n---\n"),
        ("a/SKILL.md", "\n---\nname: a\ndescription: Some work.\n---\n"),
        ("a/SKILL.md", "----\nname: a\ndescription: Some work.\n----\n"),
        ("a/SKILL.md", "---\rname: a\rdescription: Some work.\r---\r"),
        ("a/SKILL.md", "---\nname: a\ndescription: Use when: asked\n---\n"),
        ("a/SKILL.md", "---\nname: a\ndescription: Some work.\nx: !odd 1\n---\n"),
        ("a/SKILL.md", "---\ndescription: Some work.\n---\n"),
        ("a/SKILL.md", "---\nname: 2027\ndescription: Some work.\n---\n"),
        ("a/SKILL.md", "---\nname: a\ndescription: Some work.\nx: {k: 1, k: 2}\n---\n"),
        ("a/skill.md", "---\nname: a\ndescription: Some work.\n---\n"),
        (".a/SKILL.md", "---\nname: a\ndescription: Some work.\n---\n"),
    ],
)
@pytest.mark.parametrize("host", ["gemini-cli", "opencode"])
def test_file_that_host_may_reject_is_listed(host, file, text):
    write_files(".agents/skills", {file: text})
    assert len(get_listed_ids(host)) == 1


def test_name_that_host_finds_twice_is_listed():
    write_skill(".claude/skills/pdf", "The project's.")
    write_skill(Path.home() / ".claude/skills/pdf", "The user's, which Claude Code prefers.")
    assert get_listed_ids("claude-code") == {"pdf"}


@pytest.mark.parametrize("host", ["claude-code", "vscode"])
def test_all_skills_are_listed_when_host_listing_limit_is_exceeded(host):
    for index in range(25):
        write_skill(f".claude/skills/s{index}", "Some words. " * 30)
    assert len(get_listed_ids(host)) == 25


def test_description_that_claude_code_truncates_or_defers_is_listed():
    write_skill(".claude/skills/long", "Some words. " * 140)
    write_skill(".claude/skills/conditional", extra="paths: src/**")
    write_skill(".claude/skills/plain")
    assert get_listed_ids("claude-code") == {"long", "conditional"}


def test_host_listing_depends_on_working_directory_and_parent_search(project, monkeypatch):
    write_files(".", {".git/HEAD": "", "src/x": ""})
    write_skill(".agents/skills/pdf")
    monkeypatch.chdir("src")
    assert (get_listed_ids("opencode"), get_listed_ids("gemini-cli")) == (set(), {"pdf"})
    monkeypatch.chdir(Path.home())
    assert get_listed_ids("opencode", workspace=project) == {"pdf"}


@pytest.mark.parametrize(
    ("host", "file", "text"),
    [
        ("gemini-cli", "~/.gemini/settings.json", '{"skills": {"enabled": false}}'),
        ("opencode", "opencode.json", '{"tools": {"skill": false}}'),
        ("claude-code", ".claude/settings.local.json", '{"skillOverrides": {"pdf": "name-only"}}'),
        ("vscode", ".vscode/settings.json", '{"chat.useAgentSkills": false}'),
        ("goose", "~/.config/goose/config.yaml", "extensions:\n  skills:\n    enabled: false\n"),
        ("opencode", "skillkit.toml", "[catalog]\nrepeat_native = true\n"),
    ],
)
def test_all_skills_are_listed_when_setting_disables_host_listing(host, file, text):
    write_skill(".agents/skills/pdf")
    write_skill(".claude/skills/pdf")
    assert get_listed_ids(host) == set()
    write_files(".", {Path(file).expanduser(): text})
    assert get_listed_ids(host) == {"pdf"}


def test_all_skills_are_listed_when_variable_disables_host_listing(monkeypatch):
    write_skill(".agents/skills/pdf")
    monkeypatch.setenv("OPENCODE_DISABLE_EXTERNAL_SKILLS", "1")
    assert get_listed_ids("opencode") == {"pdf"}


def test_skill_added_after_server_start_is_listed():
    write_skill(".agents/skills/old")
    library = Library(host="gemini-cli")
    assert get_catalog_ids(library) == set()
    write_skill(".agents/skills/new")
    library.refresh()
    assert get_catalog_ids(library) == {"new"}


def test_remote_host_gets_complete_catalog():
    write_skill(".agents/skills/pdf")
    assert "- pdf:" in Tools(Library(host="gemini-cli"), local=False).offer.catalog.text
