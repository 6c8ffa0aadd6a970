"""Indexes, skill files and archives on a loopback web server."""

import json
import os
import shutil
import threading
from base64 import b64encode
from hashlib import sha256

import pytest

from skillkit.install import web
from tests.install.support import (
    SKILL_TEXT,
    STORE,
    QuietFileHandler,
    read_files,
    read_locked_skills,
    run_cli_failure,
    run_cli_success,
    serve_directory,
)
from tests.support import write_files, write_skill

INDEX_DIRECTORY = ".well-known/agent-skills"


@pytest.fixture
def site(tmp_path):
    """The directory that `base_url` serves."""
    return tmp_path / "site"


@pytest.fixture
def base_url(site):
    site.mkdir()
    with serve_directory(QuietFileHandler, site) as address:
        yield f"http://{address}"


def publish_skills(site, body="Do the work.", **overrides):
    """Publish `pdf` as a file, `csv` as a zip and `xml` as a tar.gz. `overrides` edits `pdf`."""
    directory, entries = site / INDEX_DIRECTORY, []
    paths = {"pdf": write_skill(directory / "pdf", body=body) / "SKILL.md"}
    for name, archive_format in (("csv", "zip"), ("xml", "gztar")):
        skill = write_skill(site.parent / "skills" / name, files={"notes.md": "Notes."})
        paths[name] = directory / shutil.make_archive(directory / name, archive_format, skill)
    for name, path in paths.items():
        entry = {
            "name": name,
            "type": "skill-md" if name == "pdf" else "archive",
            "url": path.relative_to(directory).as_posix(),
            "digest": f"sha256:{sha256(path.read_bytes()).hexdigest()}",
        }
        entries.append(entry | (overrides if name == "pdf" else {}))
    index = {"$schema": web.INDEX_SCHEMA, "skills": entries}
    write_files(directory, {"index.json": json.dumps(index)})


@pytest.mark.parametrize("path", ["", "/", f"/{INDEX_DIRECTORY}/index.json"])
def test_index_installs_restores_and_updates(site, base_url, path):
    publish_skills(site)
    run_cli_success("install", base_url + path, "-y")
    expected_files = read_files(STORE)
    assert sorted(expected_files) == [
        *("csv/SKILL.md", "csv/notes.md", "pdf/SKILL.md", "xml/SKILL.md", "xml/notes.md")
    ]
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert read_files(STORE) == expected_files
    publish_skills(site, "Newer.")
    assert "Updated 1 skill" in run_cli_success("update", "-y").stdout
    assert "Newer." in (STORE / "pdf/SKILL.md").read_text()


def test_index_below_a_path_is_found_when_url_is_not_a_repository(site, base_url):
    publish_skills(site / "docs")
    run_cli_success("install", f"{base_url}/docs", "--skill", "pdf", "-y")
    assert read_locked_skills()["pdf"]["source"] == f"{base_url}/docs/{INDEX_DIRECTORY}/index.json"


def test_index_urls_are_relative_to_its_redirect_target(site):
    class RedirectHandler(QuietFileHandler):
        def do_GET(self):
            if self.path != f"/{INDEX_DIRECTORY}/index.json":
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", f"/docs{self.path}")
            return self.end_headers()

    publish_skills(site / "docs")
    with serve_directory(RedirectHandler, site) as address:
        run_cli_success("install", f"http://{address}", "-y")
    assert list(read_locked_skills()) == ["csv", "pdf", "xml"]


def test_malformed_index_entry_does_not_hide_the_others(site, base_url):
    publish_skills(site, files=None)
    assert "skills[0].files" in run_cli_success("install", base_url, "-y").stderr
    assert list(read_locked_skills()) == ["csv", "xml"]


@pytest.mark.parametrize(
    ("published_name", "path"),
    [("pdf/SKILL.md", "pdf.md"), ("pdf/SKILL.md", "raw"), ("csv.zip", "download?slug=csv")],
)
def test_download_is_recognized_by_its_content(site, base_url, published_name, path):
    publish_skills(site)
    (site / INDEX_DIRECTORY / published_name).rename(site / path.partition("?")[0])
    run_cli_success("install", f"{base_url}/{path}", "-y")
    assert [entry["source"] for entry in read_locked_skills().values()] == [f"{base_url}/{path}"]
    expected_files = read_files(STORE)
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert read_files(STORE) == expected_files


@pytest.mark.parametrize("path", ["pdf/SKILL.md", "pdf.zip", "pdf"])
def test_web_page_is_rejected_as_a_download(site, base_url, path):
    write_files(site, {path: "<!DOCTYPE html><title>Sign in</title>"})
    assert "is a web page" in run_cli_failure("install", f"{base_url}/{path}", "-y")


def test_version_0_1_index_at_older_path_is_read(site, base_url):
    write_files(site / INDEX_DIRECTORY, {"index.json": "<!doctype html>"})
    write_skill(site / ".well-known/skills/pdf", files={"a b/notes.md": "Notes."})
    index = {"skills": [{"name": "pdf", "files": ["SKILL.md", "a b/notes.md"]}]}
    write_files(site, {".well-known/skills/index.json": json.dumps(index)})
    run_cli_success("install", base_url, "-y")
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    assert read_files(STORE / "pdf") == read_files(site / ".well-known/skills/pdf")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"digest": "sha256:" + "0" * 64}, "does not match its published digest"),
        ({"digest": ""}, "SHA-256 `digest`"),
        ({"url": "missing/SKILL.md"}, "404"),
        ({"url": "http://skills.invalid/SKILL.md"}, "not encrypted"),
        ({"url": "file:///missing/SKILL.md"}, "URL"),
        ({"url": "http://[bad"}, "malformed"),
    ],
)
def test_bad_index_entry_stops_install_but_not_list(site, base_url, overrides, cause):
    publish_skills(site, **overrides)
    assert cause in run_cli_failure("install", base_url, "-y")
    assert os.listdir() == []
    result = run_cli_success("install", base_url, "--list")
    assert "2 skills" in result.stdout and cause in result.stderr
    run_cli_success("install", base_url, "--except", "pdf", "-y")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "publishes no index"),
        ("<html>", "publishes no index"),
        ("{", "not valid JSON"),
        ('{"skills": 1}', "`skills` is 1"),
        ('{"$schema": "v9", "skills": []}', "unknown `$schema`"),
        ('{"skills": [{"name": "../pdf"}]}', "invalid skill name"),
        ('{"skills": [{"name": "pdf", "files": ["../../x"]}]}', "outside its directory"),
    ],
)
def test_malformed_index_is_rejected(site, base_url, content, cause):
    write_skill(site / INDEX_DIRECTORY / "pdf")
    write_files(site / INDEX_DIRECTORY, {"index.json": content} if content else {})
    assert cause in run_cli_failure("install", base_url, "-y")


@pytest.mark.parametrize(
    ("path", "key"), [("pdf/SKILL.md", "pdf"), ("csv.zip", "csv"), ("xml.tar.gz", "xml")]
)
def test_file_url_installs_and_restore_verifies_it(site, base_url, path, key):
    publish_skills(site)
    url = f"{base_url}/{INDEX_DIRECTORY}/{path}"
    run_cli_success("install", url, "-y")
    assert read_locked_skills()[key]["source"] == url
    shutil.rmtree(".skillkit")
    run_cli_success("install")
    shutil.rmtree(".skillkit")
    write_files(site / INDEX_DIRECTORY, {path: SKILL_TEXT + "Tampered."})
    run_cli_failure("install")
    assert not STORE.exists()


def test_login_and_query_are_sent_but_never_stored_or_printed(site, project):
    class ProtectedHandler(QuietFileHandler):
        def do_GET(self):
            has_login = self.headers["Authorization"] == f"Basic {b64encode(b'me:s3cr1').decode()}"
            return (
                super().do_GET() if has_login and "sig=s3cr2" in self.path else self.send_error(403)
            )

    write_skill(site / "pdf")
    with serve_directory(ProtectedHandler, site) as address:
        output = run_cli_failure(
            "install", f"http://me:s3cr0@{address}/pdf/SKILL.md?sig=s3cr2", "-y"
        )
        url = f"http://me:s3cr1@{address}/pdf/SKILL.md?sig=s3cr2"
        output += run_cli_success("install", url, "-y").output
        shutil.rmtree(".skillkit")
        assert "complete URL" in run_cli_failure("install")
    assert "403" in output and "s3cr" not in output
    assert b"s3cr" not in b"".join(read_files(project.parent).values())


def test_oversized_download_is_rejected(site, base_url, monkeypatch):
    write_files(site, {"a.zip": bytes(2_000)})
    monkeypatch.setattr(web, "MAX_ARCHIVE_BYTES", 1_000)
    assert "1,000" in run_cli_failure("install", f"{base_url}/a.zip", "-y")


def test_stalled_download_times_out(site, monkeypatch):
    finished = threading.Event()

    class StalledHandler(QuietFileHandler):
        def do_GET(self):
            finished.wait(20)

    monkeypatch.setattr(web, "DOWNLOAD_TIMEOUT_SECONDS", 0.2)
    with serve_directory(StalledHandler, site) as address:
        output = run_cli_failure("install", f"http://{address}/a.zip", "-y")
        finished.set()
    assert "timed out" in output
