"""The child process that scans a large library while the server imports its dependencies."""

import subprocess
from pathlib import Path

from skillkit import Library
from skillkit.cache import get_file_fingerprint
from skillkit.server import startup
from tests.support import wait_until, write_files, write_skill


def test_prescan_fills_cache_without_importing_project_code(monkeypatch):
    monkeypatch.setattr(startup, "MIN_PRESCANNED_DIRECTORIES", 1)
    write_files(".", {"skillkit/__init__.py": "open('imported', 'w')"})
    file = write_skill("skills/a") / "SKILL.md"
    wait_until(lambda: get_file_fingerprint(file))
    with startup.prescan_library([], None):
        pass
    monkeypatch.delattr("skillkit.skill.scanner._parse_file")
    assert [skill.id for skill in Library().skills] == ["a"]
    assert not Path("imported").exists()


def test_small_or_cached_library_starts_no_child(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    write_skill("skills/a")
    with startup.prescan_library([], None):
        assert Library().skills
    monkeypatch.setattr(startup, "MIN_PRESCANNED_DIRECTORIES", 1)
    with startup.prescan_library([], None):
        assert Library().skills
