"""The processes of a run share sockets and memory with each other, and with no other program."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.sandbox.support import assert_access, on_backends, run_shell
from tests.scripts.support import run_source
from tests.support import write_files

pytestmark = pytest.mark.usefixtures("sandbox")
# Below ABI version 9, the supervisor performs the calls on sockets.
on_older_kernels = on_backends("bubblewrap:4", "landlock:4")


def test_multiprocessing_pool_runs_without_a_grant():
    source = """
        from multiprocessing import Pool
        if __name__ == "__main__":
            with Pool(1) as pool:
                print(pool.map(abs, [-1, -2]))
    """
    result = run_source(source)
    assert (result.stdout, result.stderr) == ("[1, 2]\n", "")


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_converts_a_file_with_the_default_policy_and_limits(project):
    write_files(project, {"table.csv": "a,b\n"})
    result = run_shell("soffice --headless --convert-to xlsx --outdir outputs table.csv")
    assert list(result.files) == ["outputs/table.xlsx"], result.to_text()


@on_older_kernels
def test_script_connects_to_its_own_sockets_but_not_through_a_symlink(project):
    tmp_socket_path = f"/tmp/skillkit-test-{os.urandom(6).hex()}"
    expressions = [
        f"socket.create_server({path}, family=AF_UNIX), socket.socket(AF_UNIX).connect({path}), "
        f"os.unlink({path})"
        for path in ("os.environ['TMPDIR'] + '/socket'", repr(tmp_socket_path))
    ]
    symlink_expressions = [
        f"os.symlink('{target}', link := os.environ['TMPDIR'] + '/{name}'), "
        f"socket.socket(AF_UNIX).connect(link + '{suffix}')"
        for name, target, suffix in (("a", project / "own.sock", ""), ("b", project, "/own.sock"))
    ]
    with socket.create_server("own.sock", family=socket.AF_UNIX):
        assert_access(allowed=expressions, denied=symlink_expressions)


@on_backends("landlock:4")
def test_script_cannot_listen_on_an_abstract_name():
    name = f"\0skillkit-test-{os.urandom(6).hex()}"
    assert_access(denied=[f"socket.create_server({name!r}, family=AF_UNIX)"])


def test_shared_memory_is_private():
    path = Path(f"/dev/shm/skillkit-test-{os.urandom(6).hex()}")
    path.write_text("original")
    try:
        assert_access(allowed=[f"write('{path}')"], denied=[f"open('{path}', 'r+')"])
        assert path.read_text() == "original"
    finally:
        path.unlink()
