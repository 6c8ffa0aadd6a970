import os
import zipfile
from pathlib import Path

import pytest

from tests.install.support import STORE, Repository, read_files, run_cli_failure, run_cli_success
from tests.support import run_cli, write_files, write_skill


def test_archive_excludes_caches_and_installs():
    ignored_files = dict.fromkeys(
        [".env", "a/.DS_Store", "__pycache__/x.pyc", "node_modules/x"], "x"
    )
    skill = write_skill("skills/pdf", files={"scripts/run.sh": "echo", **ignored_files})
    (skill / "scripts/run.sh").chmod(0o700)
    run_cli_success("pack", "pdf")
    with zipfile.ZipFile("pdf.zip") as archive:
        assert archive.namelist() == ["pdf/SKILL.md", "pdf/scripts/run.sh"]
    run_cli_success("install", "pdf.zip", "-y")
    assert read_files(STORE).keys() == {"pdf/SKILL.md", "pdf/scripts/run.sh"}
    assert os.access(STORE / "pdf/scripts/run.sh", os.X_OK)


def test_archive_is_reproducible(tmp_path, monkeypatch):
    run_cli_success("pack", write_skill("pdf", files={"a": "1", "b": "2"}), "-o", "first.skill")
    first = Path("first.skill").read_bytes()
    monkeypatch.chdir(write_skill(tmp_path / "pdf", files={"b": "2", "a": "1"}))
    os.utime("a", (1e9, 1e9))
    os.chmod("b", 0o600)
    for _ in range(2):
        run_cli_success("pack", ".")
        assert Path("pdf.zip").read_bytes() == first


def test_invalid_skill_is_not_packed():
    result = run_cli("pack", write_skill("pdf", name="Other"))
    assert (result.exit_code, os.listdir()) == (1, ["pdf"])
    assert "name-mismatch" in result.stderr
    write_files("pdf", {"SKILL.md": "Nothing."})
    assert "no frontmatter" in run_cli_failure("pack", "pdf")


def test_output_does_not_overwrite_other_file():
    assert "is not an archive" in run_cli_failure("pack", write_skill("pdf"), "-o", "pdf/SKILL.md")


def test_output_with_trailing_slash_is_a_directory():
    run_cli_success("pack", write_skill("pdf"), "-o", "dist/")
    assert zipfile.is_zipfile("dist/pdf.zip")


def test_secret_files_are_omitted_and_reported():
    files = {"prod.env": "API_TOKEN=abcdef123456\n", "keys/id_rsa": "x", "env.example": "A=\n"}
    result = run_cli_success("pack", write_skill("pdf", files=files))
    assert zipfile.ZipFile("pdf.zip").namelist() == ["pdf/SKILL.md", "pdf/env.example"]
    assert "omits prod.env" in result.stderr and "omits keys/id_rsa" in result.stderr


def test_nested_metadata_is_accepted_by_option_or_setting():
    skill = write_skill("pdf", extra="metadata:\n  requires:\n    bins: [qpdf]")
    assert "--ignore metadata-invalid" in run_cli("pack", skill).stderr
    run_cli_success("pack", skill, "--ignore", "metadata-invalid", "-o", "a.zip")
    write_files(".", {"skillkit.toml": '[validate]\nignore = ["metadata-invalid"]\n'})
    run_cli_success("pack", skill, "-o", "b.zip")
    assert Path("a.zip").read_bytes() == Path("b.zip").read_bytes()


@pytest.mark.parametrize("link", ["skills/pdf", "skills/pdf/SKILL.md", "skills/pdf/notes.md"])
def test_tracked_external_link_is_not_packed(project, tmp_path, link):
    external_skill = write_skill(tmp_path / "pdf", body="Private.", files={"notes.md": "Private."})
    Path(link).parent.mkdir(parents=True)
    Path(link).symlink_to(external_skill / Path(link).relative_to("skills/pdf"))
    if link.endswith("notes.md"):
        write_skill("skills/pdf")
    Repository(project).commit()
    for name in ("skills/pdf", "pdf"):
        assert "Private." not in run_cli("pack", name).output
        assert b"Private." not in b"".join(path.read_bytes() for path in project.glob("*.zip"))


def test_archive_is_not_written_through_tracked_external_link(project, tmp_path):
    Path("pdf.zip").symlink_to(tmp_path / "other.zip")
    Repository(project).commit()
    assert "link that git tracks" in run_cli_failure("pack", write_skill("pdf"))
    assert os.listdir(tmp_path) == []
