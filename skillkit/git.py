"""Run the user's git without letting a repository's configuration start another program."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from skillkit.errors import SkillkitError

MAX_ERROR_LINES = 6
MAX_ERROR_LINE_CHARACTERS = 300

# Inside a git hook, these variables would redirect every command to the hook's repository.
_REPOSITORY_VARIABLE_PATTERN = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+|QUARANTINE_PATH)"
)
_SAFE_CONFIG = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "protocol.ext.allow=never",
    "maintenance.auto=false",
)
_PROGRESS_PATTERN = re.compile(r"(remote: )?[A-Z][a-z]+ (objects|deltas):|remote: Total")


class GitError(SkillkitError):
    """A git command exited with a nonzero status. `stderr_lines` is the end of its stderr."""

    def __init__(self, command: str, stderr_lines: Iterable[str]) -> None:
        # An `insteadOf` rule may have rewritten a URL to one that contains a token.
        self.stderr_lines = [re.sub(r"://[^/ ]*@", "://", line) for line in stderr_lines]
        causes = "".join(f"\ncause: {line}" for line in self.stderr_lines)
        super().__init__(f"`git {command}` failed{causes}")


def find_git() -> str:
    """Return the absolute path of `git`. Raises `SkillkitError` if it is not on `PATH`.

    Relative `PATH` entries and the working directory, which Windows searches first, are skipped:
    a cloned repository could supply a `git` there.
    """
    for directory in filter(os.path.isabs, os.get_exec_path()):
        if program := shutil.which(os.path.join(directory, "git")):
            return program
    raise SkillkitError("git is not installed", "Install git, and add its directory to PATH.")


class Git:
    """Runs git on the repository at `git_directory`: a bare repository, or a `.git` entry.

    `config` holds `name=value` settings and `environment` additional variables. Transports are
    disabled unless `allow_fetch` is true, because a repository's configuration can name the
    program behind one. Run only plumbing commands in an untrusted repository: `status`, `diff`
    and `checkout` start the filters that its configuration names.

    Raises `SkillkitError` if git is not installed.
    """

    def __init__(
        self,
        git_directory: Path,
        *,
        config: Iterable[str] = (),
        environment: Mapping[str, str] | None = None,
        allow_fetch: bool = False,
    ) -> None:
        self._git_directory = git_directory.absolute()
        self._command = [find_git(), "--no-pager"]
        for setting in (*_SAFE_CONFIG, *config):
            self._command += ["-c", setting]
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not _REPOSITORY_VARIABLE_PATTERN.fullmatch(name)
        }
        self._environment |= {
            "GIT_DIR": str(self._git_directory),
            "GIT_NO_LAZY_FETCH": "1",
            "LC_ALL": "C",
            **({} if allow_fetch else {"GIT_ALLOW_PROTOCOL": ""}),
            **(environment or {}),
        }
        if not os.isatty(0):
            self._environment.setdefault("GIT_TERMINAL_PROMPT", "0")

    def run(self, *arguments: str, on_progress: Callable[[str], None] | None = None) -> str:
        """Run git with `arguments` and return its stdout. Raises `GitError` if it fails.

        `on_progress` receives each transfer progress line.
        """
        from tempfile import TemporaryFile

        stderr_lines: deque[str] = deque(maxlen=MAX_ERROR_LINES)
        # With stdout in a file, stderr can be streamed without a second thread.
        with TemporaryFile() as stdout_file:
            with self._start_process(
                arguments, subprocess.DEVNULL, stdout_file.fileno()
            ) as process:
                assert process.stderr
                # Universal newlines split the progress lines, which end in a carriage return.
                descriptor = process.stderr.fileno()
                with open(descriptor, encoding="utf-8", errors="replace", closefd=False) as stderr:
                    for line in filter(None, map(str.strip, stderr)):
                        if not _PROGRESS_PATTERN.match(line):
                            stderr_lines.append(line[:MAX_ERROR_LINE_CHARACTERS])
                        elif on_progress:
                            on_progress(line[:MAX_ERROR_LINE_CHARACTERS])
            if process.returncode:
                raise GitError(arguments[0], stderr_lines)
            stdout_file.seek(0)
            return os.fsdecode(stdout_file.read())

    @contextmanager
    def open_blob_reader(self) -> Iterator[Callable[[str], bytes | None]]:
        """Yield a function that returns the blob with a name such as `HEAD:a/b` or an object id.

        It returns None if no blob has that name, and raises `GitError` if git has exited.
        """
        arguments = ("cat-file", "--batch=%(objecttype) %(objectsize)")
        with self._start_process(
            arguments, subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL
        ) as process:
            yield partial(_read_blob, process)

    def _start_process(
        self, arguments: Iterable[str], stdin: int, stdout: int, stderr: int = subprocess.PIPE
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*self._command, *arguments],
            cwd=self._git_directory.parent,
            env=self._environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
        )


def _read_blob(process: subprocess.Popen[bytes], object_name: str) -> bytes | None:
    assert process.stdin and process.stdout
    if re.search(r"[\0\r\n]", object_name):
        return None  # The batch protocol has one name a line.
    try:
        os.write(process.stdin.fileno(), os.fsencode(object_name) + b"\n")
    except BrokenPipeError:
        header = b""
    else:
        header = process.stdout.readline()
    if match := re.fullmatch(rb"(blob|tree|commit|tag) (\d+)\n", header):
        content = process.stdout.read(int(match[2]))
        if process.stdout.read(1):
            return content if match[1] == b"blob" else None
    elif header:
        return None
    raise GitError("cat-file", [f"it exited before returning {object_name[:200]!r}"])
