"""What reaches the model through the real programs. Opt in with SKILLKIT_HOST_PROGRAMS."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from skillkit.disclosure.suggestions import parse_suggestion_statement
from skillkit.hosts import HOSTS
from tests.connect.support import install_on_path, run_connect, write_sample_skills
from tests.hosts.programs import (
    COMMANDS,
    CONTEXT_WINDOW_TOKENS,
    GEMINI_CONFIG,
    PROGRAMS_DIRECTORY,
    configure_hosts,
    extract_text,
    run_host,
)
from tests.support import run_cli, write_files, write_skill
from tests.usage.recordings import (
    CHANGELOG_PROMPT,
    PDF_PROMPT,
    assert_recorded_usage,
    get_load_counts,
    get_misses,
    run_usage,
    save_recording,
    write_recorded_skills,
)

pytestmark = pytest.mark.skipif(
    not PROGRAMS_DIRECTORY, reason="SKILLKIT_HOST_PROGRAMS names no directory with the hosts"
)
# Codex asks before it runs a script, and these runs have no user to ask.
APPROVAL_OPTIONS = {"codex": ["-c", 'mcp_servers.skillkit.default_tools_approval_mode="approve"']}
LINE_TEMPLATES = {
    "prose": "Step {:05}: an ordinary sentence, about as long as those of a real skill.",
    "unicode": "手順{:05}：ファイルを開いて、données を確認する 🙂🙂",
    "short": "s{:05}",
    "escapes": '"{:05}"\t\\"\\"\\"\\"\\"\\"\\"\\"\\"\\"\\"\\"<&>',
    "unbroken": "w{:05}-",
}
SUBAGENT_CALLS = {
    "codex": ("native:multi_agent_v1/spawn_agent", {"message": PDF_PROMPT}),
    "gemini-cli": ("native:invoke_agent", {"agent_name": "generalist", "prompt": PDF_PROMPT}),
    "opencode": (
        "native:task",
        {"description": "merge", "prompt": PDF_PROMPT, "subagent_type": "general"},
    ),
}
NATIVE_LOADS = {
    "codex": ("native:exec_command", {"cmd": "cat .agents/skills/lint/SKILL.md"}),
    "gemini-cli": ("native:activate_skill", {"name": "lint"}),
    "opencode": ("native:skill", {"name": "lint"}),  # This tool needs ripgrep.
}


def collect_pages(name, requests):
    """Return each page as it first arrived. Gemini CLI truncates old results in later requests."""
    results = (extract_text(request).rpartition("<skill_content ")[2] for request in requests)
    pattern = re.compile(rf'name="{name}" page="(\d+)".*?\n(.*)\n</skill_content>', re.DOTALL)
    return list(dict(match.groups() for match in map(pattern.match, results) if match).values())


def get_messages(request):
    return request.get("input") or request.get("contents") or request["messages"]


def write_filler_skills(skill_count):
    """Write skills about the combinations of ten actions, ten subjects and ten systems."""
    actions = "audit back-up benchmark encrypt forecast migrate monitor replicate rotate tune"
    subjects = "alerts caches certificates clusters invoices ledgers queues quotas schemas tokens"
    systems = "aws azure kafka mongodb mysql nginx oracle postgres redis snowflake"
    for index in range(skill_count):
        action, subject, system = (
            words.split()[index // 10**digit % 10]
            for digit, words in enumerate([actions, subjects, systems])
        )
        description = f"Use when the user wants to {action} {subject} in {system}."
        write_skill(f"skills/{action}-{system}-{subject}", description)


@pytest.mark.parametrize(
    ("host", "codex_model"), [*((host, "mock") for host in COMMANDS), ("codex", "gpt-5.5")]
)
def test_model_receives_catalog_then_complete_pages_and_script_result(host, codex_model):
    configure_hosts(codex_model=codex_model)
    bodies = {}
    for name, template in LINE_TEMPLATES.items():
        line_count = min(HOSTS[host].page_bytes * 5 // 4 // len(template.format(0).encode()), 4_000)
        lines = [template.format(index) for index in range(line_count)]
        bodies[name] = (
            "".join(line * 3 for line in lines) if name == "unbroken" else "\n".join(lines)
        )
        write_skill(f"skills/{name}", f"Use for the {name} trial.", bodies[name])
    script = "import sys\nprint('sum is', sum(map(int, sys.argv[1:])))\n"
    write_skill("skills/adder", "Use to add.", "ADDER BODY", files={"scripts/add.py": script})
    run_connect(host)

    calls = [("load_skill", {"name": name}) for name in LINE_TEMPLATES]
    arguments = {"name": "adder", "script": "scripts/add.py", "args": ["4000", "321"]}
    calls.append(("run_skill_script", arguments))
    requests = run_host(host, calls=calls, options=APPROVAL_OPTIONS.get(host, []))

    first_text = extract_text(requests[0])
    assert "- adder: Use to add." in first_text
    assert "ADDER BODY" not in first_text
    for name, body in bodies.items():
        assert f"- {name}: Use for the {name} trial." in first_text
        assert LINE_TEMPLATES[name].format(0) not in first_text
        pages = collect_pages(name, requests)
        assert len(pages) > 1
        is_complete = body in "".join(pages)
        assert is_complete, f"part of {name} was lost"
    assert "sum is 4321" in extract_text(requests[-1])


@pytest.mark.parametrize("host", COMMANDS)
def test_user_entry_lists_every_description_and_repeats_no_portable_one(host):
    configure_hosts()
    directories = {
        "plain": ".agents/skills/plain",
        "nested": ".agents/skills/group/nested",
        "renamed": ".agents/skills/other-directory",
        "claude": ".claude/skills/claude",
        "gemini": ".gemini/skills/gemini",
        "opencode": ".opencode/skills/opencode",
        "ours": "skills/ours",
        "linked": ".skillkit/skills/linked",
        "personal": Path.home() / ".agents/skills/personal",
    }
    for name, directory in directories.items():
        write_skill(directory, f"About {name}!", name=name)
    Path(".agents/skills/linked").symlink_to(Path(directories["linked"]).absolute())
    irregular_files = {
        "late": "\n---\nname: late\ndescription: About late!\n---\n",
        "nameless": "---\ndescription: About nameless!\n---\n",
        "dashes": "----\nname: dashes\ndescription: About dashes!\n----\n",
        "2027": "---\nname: 2027\ndescription: About 2027!\n---\n",
        "tagged": "---\nname: tagged\ndescription: About tagged!\nversion: !odd 1\n---\n",
        "mac": "---\rname: mac\rdescription: About mac!\r---\r",
        ".hidden": "---\nname: .hidden\ndescription: About .hidden!\n---\n",
    }
    for name, text in irregular_files.items():
        write_files(".agents/skills", {f"{name}/SKILL.md": text})
    run_connect(host, "--user")

    text = extract_text(run_host(host)[0])

    counts = {name: text.count(f"About {name}!") for name in directories}
    assert counts == dict.fromkeys(directories, 1)
    assert [name for name in irregular_files if f"About {name}!" not in text] == []


@pytest.mark.parametrize("host", COMMANDS)
def test_hook_names_fitting_skill_among_1000_and_keeps_earlier_context(host):
    configure_hosts()
    write_sample_skills()
    write_filler_skills(995)
    run_connect(host)

    [first] = run_host(host, PDF_PROMPT)
    [idle] = run_host(host, "thanks, that looks good", resume=True)
    [repeated] = run_host(host, PDF_PROMPT, resume=True, input_tokens=CONTEXT_WINDOW_TOKENS)[:1]

    assert parse_suggestion_statement(extract_text(first)) == ["pdf"]
    assert HOSTS[host].hook.load_tool_name in extract_text(get_messages(first)[-1])
    for previous, current in [(first, idle), (idle, repeated)]:
        message_count = len(get_messages(previous))
        assert get_messages(current)[:message_count] == get_messages(previous)
        for key in ("instructions", "systemInstruction", "tools"):
            assert current.get(key) == previous.get(key)
        assert parse_suggestion_statement(extract_text(get_messages(current)[message_count:])) == []
    if HOSTS[host].hook.signals_compaction:
        [compacted] = run_host(host, PDF_PROMPT, resume=True)
        assert parse_suggestion_statement(extract_text(get_messages(compacted)[-1])) == ["pdf"]

    assert get_misses(run_usage()) == [("pdf", PDF_PROMPT)]


@pytest.mark.parametrize("host", COMMANDS)
def test_usage_reads_conversation_with_loads_hook_text_and_compaction(host):
    configure_hosts()
    write_recorded_skills()
    run_connect(host)
    calls = [("load_skill", {"name": "pdf"}), ("load_skill", {"name": "nope"}), NATIVE_LOADS[host]]
    # Codex's own sandbox does not start inside the test's namespaces.
    options = ["--sandbox", "danger-full-access"] if host == "codex" else []

    run_host(host, PDF_PROMPT, calls=calls, options=options)
    run_host(host, CHANGELOG_PROMPT, resume=True, input_tokens=CONTEXT_WINDOW_TOKENS)
    if host == "gemini-cli":  # After a resume it estimates the history's size by itself.
        settings = GEMINI_CONFIG | {"model": {"compressionThreshold": 0.0001}}
        write_files(Path.home(), {".gemini/settings.json": json.dumps(settings)})
    run_host(host, "thanks", resume=True)

    if os.environ.get("SKILLKIT_RECORD_TRANSCRIPTS"):
        save_recording(host)
    assert_recorded_usage(run_usage(), host)


@pytest.mark.parametrize("host", COMMANDS)
def test_subagent_prompt_gets_no_suggestion_and_is_no_miss_but_its_load_counts(host):
    configure_hosts()
    write_sample_skills()
    run_connect(host)

    requests = run_host(host, calls=[SUBAGENT_CALLS[host], ("load_skill", {"name": "deploy"})])

    assert any(PDF_PROMPT in extract_text(get_messages(request)[-1]) for request in requests)
    assert parse_suggestion_statement(extract_text(requests)) == []
    report = run_usage()
    assert (report["transcript_counts"], report["unreadable"]) == ({host: 2}, [])
    assert (get_load_counts(report), report["missed"]) == ({"deploy": 1}, [])


@pytest.mark.parametrize("host", COMMANDS)
def test_committed_files_work_in_second_clone_with_another_home(host, tmp_path, monkeypatch):
    def run_git(*arguments):
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], text=True)

    configure_hosts()
    bin_directory = install_on_path(tmp_path / "bin", monkeypatch)
    write_sample_skills()
    Path("skills").rename("vendor")
    run_cli("install", "./vendor", "--yes")
    write_files(".", {".gitignore": ".skillkit/\n"})
    run_connect(host)
    run_git("add", ".")
    run_git("commit", "-qm", "Share the setup")
    run_git("clone", "-q", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SKILLKIT_HOME")
    configure_hosts()

    [without_skillkit] = run_host(host, PDF_PROMPT)
    assert run_cli("install", "--yes").exit_code == 0
    calls = [("load_skill", {"name": "pdf"})]
    first, last = run_host(host, PDF_PROMPT, calls=calls, search_path=[bin_directory])

    assert PDF_PROMPT in extract_text(without_skillkit)
    assert "load_skill" not in extract_text(without_skillkit)
    assert "- pdf: Merges" in extract_text(first)
    assert parse_suggestion_statement(extract_text(first)) == ["pdf"]
    assert str(tmp_path / "clone/.skillkit/skills/pdf") in extract_text(last)
    assert json.loads(run_connect(host, "--json").stdout)["changed"] is False
    assert run_git("status", "--porcelain") == ""


def test_codex_reads_project_entry_only_in_trusted_project():
    configure_hosts(is_trusted=False)
    write_skill("skills/adder", "Use to add.")
    assert "trust the project" in run_connect("codex").stdout
    assert "Use to add." not in extract_text(run_host("codex")[0])


def test_codex_shows_catalog_to_its_newest_model():
    configure_hosts(codex_model="gpt-6.2-sol")
    write_skill("skills/adder", "Use to add.")
    run_connect("codex")
    assert "- adder: Use to add." in extract_text(run_host("codex")[0])
