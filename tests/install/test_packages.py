"""Installed Python and npm packages as sources, and the import of `skills-lock.json`."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import pytest

from skillkit import Installer, Library, SkillkitError
from tests.install.support import (
    LOCK,
    SKILL_TEXT,
    STORE,
    list_skills,
    read_files,
    read_locked_skills,
    redirect_git_url,
    run_cli_failure,
    run_cli_success,
)
from tests.support import write_files, write_skill


def write_python_package(version, body):
    files = {
        "acme/__init__.py": "raise SystemExit('imported')\n",
        "acme/.agents/skills/pdf/SKILL.md": SKILL_TEXT + body,
        "acme_tools.dist-info/METADATA": f"Name: acme-tools\nVersion: {version}\n",
    }
    files["acme_tools.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    write_files(".venv/lib/python3.14/site-packages", files)


def write_npm_package(version, body):
    manifest = json.dumps({"name": "@acme/tools", "version": version})
    files = {"package.json": manifest, "dist/skills/pdf/SKILL.md": SKILL_TEXT + body}
    write_files("node_modules/@acme/tools", files)
    write_skill("node_modules/@acme/tools/node_modules/other/skills/csv")


@pytest.mark.parametrize(
    ("source", "write_package"),
    [("python:acme-tools", write_python_package), ("npm:@acme/tools", write_npm_package)],
)
def test_package_skills_are_served_only_after_install(source, write_package):
    assert "hint: Install it" in run_cli_failure("install", source, "-y")
    write_package("1.0", "First.")
    assert "pdf" not in list_skills()
    run_cli_success("install", source, "-y")
    assert list(list_skills()) == ["pdf"]
    write_package("2.0", "Second.")
    run_cli_success("update", "-y")
    assert read_locked_skills()["pdf"]["package_version"] == "2.0"
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert "Second." in Library().load("pdf")
    shutil.rmtree(".skillkit")
    write_package("1.0", "First.")
    assert f"{source} at 2.0 does not match" in run_cli_failure("install")


def write_npm_lock(**entries):
    write_files(".", {"skills-lock.json": json.dumps({"version": 2, "skills": entries})})


def compute_npm_hash(directory):
    files = sorted(read_files(directory).items())
    records = (b"%b\0%d\0%b" % (name.encode(), len(content), content) for name, content in files)
    return sha256(b"".join(records)).hexdigest()


@pytest.fixture
def pdf_entry(repository):
    redirect_git_url("https://github.com/acme/tools.git", repository)
    return {
        "source": "acme/tools",
        "sourceType": "github",
        "skillPath": "skills/pdf/SKILL.md",
        "commit": repository.git("rev-parse", "HEAD"),
        "computedHash": compute_npm_hash(repository.path / "skills/pdf"),
    }


@pytest.mark.parametrize("arguments", [[], ["skills-lock.json"]])
def test_npm_lock_is_imported_once_at_its_commits(
    repository, source_directory, pdf_entry, arguments
):
    write_skill(repository.path / "skills/pdf", body="Newer.")
    repository.commit()
    write_npm_lock(
        pdf=pdf_entry,
        tables={"source": "./vendor", "sourceType": "local", "skillName": "csv"},
        other={"source": "x", "sourceType": "registry"},
    )
    assert "skipped other" in run_cli_success("install", *arguments, "-y").stderr
    assert "skills-lock.json" not in run_cli_success("install").output
    assert list(list_skills()) == ["pdf", "tables"]
    assert read_locked_skills()["pdf"]["commit"] == pdf_entry["commit"]
    Path("skills-lock.json").unlink()
    run_cli_success("update", "-y")
    assert "Newer." in (STORE / "pdf/SKILL.md").read_text()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"computedHash": "0" * 64}, "does not match its hash"),
        ({"commit": "--upload-pack=x"}, "`skills.pdf.commit`"),
        ({"skillPath": "../SKILL.md"}, "not inside the source"),
        ({"source": 1}, "`skills.pdf.source` is 1"),
    ],
)
def test_invalid_npm_lock_entry_changes_nothing(pdf_entry, fields, cause):
    write_npm_lock(pdf=pdf_entry | fields)
    assert cause in run_cli_failure("install", "skills-lock.json", "-y")
    assert not LOCK.exists()


def test_npm_lock_is_as_untrusted_as_a_lock(pdf_entry):
    write_npm_lock(pdf=pdf_entry)
    with pytest.raises(SkillkitError, match="`confirm=`"):
        Installer().install()


def test_editable_package_is_rejected_with_the_remedy():
    write_python_package("1.0", "")
    origin = json.dumps({"url": "file:///src", "dir_info": {"editable": True}})
    write_files(
        ".venv/lib/python3.14/site-packages", {"acme_tools.dist-info/direct_url.json": origin}
    )
    assert "directory of its source" in run_cli_failure("install", "python:acme-tools", "-y")
