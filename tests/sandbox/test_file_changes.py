"""No run loses a file in `outputs/`, or changes the metadata of a file that it cannot write."""

import os
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skillkit.errors import InputError, SkillkitError
from skillkit.scripts.output_backups import BACKUP_RETENTION_DAYS
from skillkit.scripts.runner import run_script
from tests.sandbox.support import MAIN_BACKENDS, assert_access, on_backends, run_git, run_shell
from tests.scripts.support import make_skill
from tests.support import wait_until, write_files

pytestmark = pytest.mark.usefixtures("sandbox")
on_three_backends = on_backends(*MAIN_BACKENDS, "seatbelt")

DESTRUCTIVE_COMMANDS = {
    "redirect": "echo new > redirect",
    "remove/deep/file": "rm -rf remove",
    "rename-over": "echo new > temp && mv temp rename-over",
    "sed": "sed -i s/^/x/ sed",
    "in-place": "printf x 1<> in-place",
    "truncate": "truncate -s 0 truncate",
    "append-truncate": "python -c \"open('append-truncate', 'a').truncate(0)\"",
    "append-mmap": "python -c \"import mmap; file = open('append-mmap', 'a+b'); "
    'mmap.mmap(file.fileno(), 0)[0] = 0"',
    "reopened": "(echo new > /dev/stdout) >> reopened",
    "move-out/file": 'mv move-out "$HOME"',
    "through-link": 'ln -s "$PWD/through-link" "$HOME/link" && echo new > "$HOME/link"',
    "same-mtime": 'echo 0123456789 | tr -d "\\n" > "$HOME/a" && touch -r same-mtime "$HOME/a" '
    '&& cp -p "$HOME/a" same-mtime',
}


def read_backups(*results):
    items = (item for result in results for item in result.backups.items())
    return {name: Path(backup_path).read_text() for name, backup_path in items}


@on_three_backends
def test_every_replaced_or_deleted_output_is_backed_up(project):
    originals = {f"outputs/{name}": name for name in DESTRUCTIVE_COMMANDS}
    write_files(project, originals | {"outputs/untouched": "", "outputs/rewritten": "same\n"})
    own_changes = "echo same > rewritten; echo 1 > own; echo 2 > own; sed -i s/2/3/ own; rm own"
    result = run_shell("\n".join(["cd outputs", *DESTRUCTIVE_COMMANDS.values(), own_changes]))
    assert read_backups(result) == originals
    assert (project / "outputs/redirect").read_text() == "new\n"
    assert result.backups["outputs/sed"].removesuffix("/outputs/sed") in result.to_text()


def test_files_that_lose_nothing_are_not_copied(project):
    write_files(project, {"outputs/log": "one\n", "outputs/model": "", "outputs/tool": "old"})
    (project / "outputs/tool").chmod(0o750)
    model_ctime, tool_inode = (
        (project / "outputs/model").stat().st_ctime_ns,
        os.stat("outputs/tool").st_ino,
    )
    result = run_shell("echo two >> outputs/log; cat outputs/model; echo new > outputs/tool")
    assert list(result.backups) == ["outputs/tool"]
    assert os.stat(result.backups["outputs/tool"]).st_ino == tool_inode
    assert stat.S_IMODE(os.stat("outputs/tool").st_mode) == 0o750
    assert (project / "outputs/model").stat().st_ctime_ns == model_ctime


def test_result_says_where_an_existing_output_was_moved(project):
    write_files(project, {"outputs/a": "", "outputs/run/b": "", "outputs/linked": ""})
    result = run_shell(
        "cd outputs; mv a c; mv run old; ln linked d; mkdir e; : > e/f; mv e g; ln -s c s; mv s t"
    )
    assert result.notices == [
        "The script moved outputs/a to outputs/c, outputs/run to outputs/old."
    ]


def test_result_lists_files_that_were_appended_to_linked_or_moved(project):
    write_files(project, {"outputs/log": ""})
    result = run_shell("cd outputs; echo >> log; mkdir a; : > a/b; mv a c; ln -s log d; ln log e")
    assert list(result.files) == [f"outputs/{name}" for name in ("c/b", "d", "e", "log")]


def test_overlapping_runs_keep_both_outputs(project):
    source = """exec 3> outputs/report; touch outputs/$1
        until [ -e outputs/a ] && [ -e outputs/b ]; do sleep .01; done; echo $1 >&3"""
    skill = make_skill({"main.sh": source})
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: run_script(skill, "main.sh", [name]), "ab"))
    versions = [(project / "outputs/report").read_text(), *read_backups(*results).values()]
    assert sorted(versions) == ["a\n", "b\n"]
    assert [result.files.keys() - {"outputs/report"} for result in results] == [
        {"outputs/a"},
        {"outputs/b"},
    ]


def test_simultaneous_writes_of_overlapping_runs_lose_no_version(project):
    source = """touch outputs/$1; until [ -e outputs/a ] && [ -e outputs/b ]; do sleep .01; done
        for n in $(seq 30); do echo draft $1 > outputs/$n; echo $1 $n > outputs/$n; done"""
    skill = make_skill({"main.sh": source})
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: run_script(skill, "main.sh", [name]), "ab"))
    versions = {path.read_text() for path in (project / "outputs").iterdir()}
    versions.update(*(read_backups(result).values() for result in results))
    assert {f"{name} {n}\n" for name in "ab" for n in range(1, 31)} - versions == set()


@on_backends("bubblewrap")
def test_cancelled_run_names_its_backups(project):
    write_files(project, {"outputs/a": "old"})
    cancel = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_shell, "rm outputs/a; sleep 30", cancel=cancel)
        wait_until(lambda: not (project / "outputs/a").exists())
        cancel.set()
    with pytest.raises(SkillkitError, match=r"(?s)cancelled.*outputs/a.*output-backups"):
        future.result()


@on_backends("landlock")
def test_change_is_refused_if_its_backup_fails(project):
    write_files(project, {"outputs/a": "old"})
    write_files(os.environ["SKILLKIT_HOME"], {"output-backups": "not a directory"})
    result = run_shell("rm outputs/a; echo new > outputs/a")
    assert (project / "outputs/a").read_text() == "old"
    assert "could not back up 'outputs/a'" in result.to_text()


@on_backends("landlock")
def test_only_expired_backups_are_deleted(project):
    root = Path(os.environ["SKILLKIT_HOME"], "output-backups")
    write_files(root, {"expired/a": "", "recent/a": ""})
    os.utime(root / "expired", (0, time.time() - BACKUP_RETENTION_DAYS * 24 * 3600 - 1))
    write_files(project, {"outputs/a": "old"})
    run_shell("rm outputs/a")
    assert ((root / "expired").exists(), (root / "recent").exists()) == (False, True)


@on_backends(*MAIN_BACKENDS, "landlock:1")
def test_metadata_outside_writable_directories_cannot_change(project):
    paths = [project / "main.py", project / ".env", Path.home() / "private"]
    write_files("/", dict.fromkeys(paths, ""))
    change_times = [path.stat().st_ctime_ns for path in paths]
    templates = [
        "os.chmod('{}', 0o777)",
        "os.chmod(os.open('{}', os.O_RDONLY), 0o777)",
        "os.chmod('/proc/self/fd/%d' % os.open('{}', os.O_PATH), 0o777)",
        "os.symlink('{}', link := 'outputs/' + os.urandom(4).hex()), os.chmod(link, 0o777)",
        "os.utime('{}', (0, 0))",
        "os.chown('{}', -1, os.getgid())",
        "os.setxattr('{}', 'user.a', b'a')",
    ]
    assert_access(denied=[template.format(path) for template in templates for path in paths])
    assert [path.stat().st_ctime_ns for path in paths] == change_times


def test_copy_and_archive_tools_preserve_metadata_in_writable_directories(project):
    write_files(project, {"source/tool": "text"})
    os.symlink("tool", "source/link")
    os.chmod("source/tool", 0o751)
    os.utime("source/tool", (1_000_000, 1_000_000))
    result = run_shell(
        """set -e
        cp -a source outputs/cp
        tar -cf "$HOME/a.tar" source && mkdir outputs/tar && tar -xpf "$HOME/a.tar" -C outputs/tar
        python -c "import shutil; shutil.copytree('source', 'outputs/copy2', symlinks=True)"
        cd "$HOME" && echo 'echo ran' > tool && chmod +x tool && ./tool"""
    )
    assert (result.stdout, result.stderr) == ("ran\n", "")
    for directory in ("cp", "tar/source", "copy2"):
        status = os.stat(f"outputs/{directory}/tool")
        assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o751, 1_000_000)


@on_backends("landlock")
def test_run_without_a_supervisor_still_backs_up_and_changes_no_mode(project, monkeypatch):
    monkeypatch.setattr("skillkit.sandbox.backends.can_supervise", lambda: False)
    write_files(project, {"outputs/a": "old", "data": "new"})
    os.chmod("data", 0o600)
    result = run_shell("chmod 777 data; cp -p data outputs/a")
    assert (result.exit_code, read_backups(result)) == (0, {"outputs/a": "old"})
    assert stat.S_IMODE(os.stat("data").st_mode) == 0o600


@on_backends("landlock")
def test_workspace_behind_a_tracked_external_symlink_is_rejected(project):
    write_files(Path.home(), {"private/notes": "text"})
    (project / "data").symlink_to(Path.home() / "private")
    assert run_shell("cat notes", workspace="data").stdout == "text"
    run_git("init")
    run_git("add", "data")
    with pytest.raises(InputError, match="link that git tracks"):
        run_shell("cat notes", workspace="data")
