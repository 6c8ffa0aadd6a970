"""The public `Installer`, used without the command line."""

import os
import shutil
from pathlib import Path

import pytest

from skillkit import Installer, Library, SkillkitError
from tests.install.support import LOCK, STORE, clone_project
from tests.support import write_files


def test_installer_manages_workspace_without_printing(repository, tmp_path, capsys):
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    installer = Installer(workspace)
    assert [preview.id for preview in installer.list_skills(repository.url).previews] == [
        "csv",
        "pdf",
    ]
    assert installer.install(repository.url, skills="pdf").installed == ["pdf"]
    assert [skill.id for skill in Library(workspace=workspace).skills] == ["pdf"]
    write_files(repository.path, {"skills/pdf/old.md": "Newer notes.\n"})
    repository.commit()
    assert installer.update(check=True).previews[0].files == {"old.md": "changed"}
    assert installer.update().installed == ["pdf"]
    shutil.rmtree(workspace / STORE)
    assert installer.check() == {"pdf": "missing"}
    assert installer.install().installed == ["pdf"]
    assert installer.remove(["pdf"]).removed == ["pdf"]
    assert (os.listdir(), capsys.readouterr()) == ([], ("", ""))


def test_declined_confirmation_changes_nothing(repository):
    reports = []
    with pytest.raises(SkillkitError, match="nothing was changed"):
        Installer(confirm=reports.append).install(repository.url)
    assert [list(preview.scripts) for preview in reports[0].previews] == [[], ["scripts/merge.py"]]
    assert os.listdir() == []


@pytest.mark.parametrize("method", ["install", "update"])
def test_untrusted_source_in_lock_requires_confirm(repository, project, monkeypatch, method):
    Installer().install(repository.url)
    clone_project(project, monkeypatch)
    with pytest.raises(SkillkitError, match="`confirm=`"):
        getattr(Installer(), method)()
    assert os.listdir() == [LOCK.name]
    report = getattr(Installer(confirm=lambda report: True), method)()
    assert (report.installed, report.untrusted_sources) == (["csv", "pdf"], [str(repository.path)])


def test_error_names_python_parameters(source_directory):
    Installer().install(Path("vendor"))
    write_files(STORE, {"pdf/notes.md": "Mine."})
    with pytest.raises(SkillkitError, match=r"`exclude=`.*`force=`"):
        Installer().remove(["pdf"])
    [backup] = Installer().remove(["pdf"], force=True).effects.backups
    assert (backup / "notes.md").read_text() == "Mine."
