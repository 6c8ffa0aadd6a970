"""Helpers that create sources and inspect stores."""

import json
import shutil
import stat
import subprocess
import threading
import tomllib
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from skillkit.install.digest import compute_digest, hash_files
from tests.support import run_cli, write_files, write_skill

STORE = Path(".skillkit/skills")
LOCK = Path("skillkit.lock")
SKILL_TEXT = "---\nname: pdf\ndescription: Handles pdf work.\n---\n\nDo the work.\n"


class Repository:
    def __init__(self, path, *options):
        self.path, self.url = path, path.as_uri()
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main", "--template=", *options)

    def git(self, *args):
        process = subprocess.run(["git", *args], cwd=self.path, check=True, capture_output=True)
        return process.stdout.decode().strip()

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "Change")
        return self.git("rev-parse", "HEAD")


class QuietFileHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@contextmanager
def serve_directory(handler, directory):
    """Yield the loopback address, with its port, of a server for `directory`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def configure_git(text):
    with open(Path.home() / ".gitconfig", "a") as file:
        file.write(text)


def redirect_git_url(url, repository):
    """Make git read the local `repository` in place of `url`."""
    configure_git(f'[url "{repository.url}"]\ninsteadOf = {url}\n')


def write_plugin(directory):
    """Write the plugin `ops`, whose skills `deploy` and `notes` depend on shared files."""
    shared_files = {
        ".claude-plugin/plugin.json": '{"name": "ops", "version": "1.0.0"}\n',
        "shared/rules.md": "Never on Fridays.\n",
        "scripts/check.py": "print('checked')\n",
        "lib/common.py": "VALUE = 'imported'\n",
    }
    write_files(directory, shared_files)
    script = (
        "import pathlib, sys\n"
        "sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[3] / 'lib'))\n"
        "import common\n"
        "print(common.VALUE)\n"
    )
    body = (
        "Rules: ${CLAUDE_PLUGIN_ROOT}/shared/rules.md\n\n"
        "Script: ${CLAUDE_PLUGIN_ROOT}/scripts/check.py"
    )
    write_skill(directory / "skills/deploy", body=body, files={"scripts/plan.py": script})
    write_skill(directory / "skills/notes")
    return directory


def write_zip(path, files, links=None, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, target in (links or {}).items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(member, target)
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def run_cli_success(*args, **options):
    result = run_cli(*args, **options)
    assert result.exit_code == 0, result.output
    return result


def run_cli_failure(*args, **options):
    """Return the stderr of a command that must exit with status 2."""
    result = run_cli(*args, **options)
    assert result.exit_code == 2, result.output
    return result.stderr


def read_locked_skills(path=LOCK):
    return tomllib.loads(path.read_text("utf-8")).get("skills", {})


def list_skills(*args):
    return {
        row["id"]: row
        for row in json.loads(run_cli_success("list", "--json", *args).stdout)["skills"]
    }


def read_files(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def find_backups(name):
    return list(Path(".skillkit/.Trash").glob(f"*/{name}"))


def compute_directory_digest(directory):
    return compute_digest(hash_files(Path(directory)))


def clone_project(project, monkeypatch, *, store=False):
    """Change to a copy of `project`, as a teammate would clone it."""
    ignore = shutil.ignore_patterns(".cache" if store else ".skillkit")
    monkeypatch.chdir(shutil.copytree(project, project.with_name("clone"), ignore=ignore))
