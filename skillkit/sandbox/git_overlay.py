"""Keeping git usable in a repository that has hidden files, without printing their content.

Git fails if it cannot read `.git/config`, and `git diff` fails if it cannot read a tracked file.
So a wrapper comes first on the script's PATH. It points git at a copy of the config without
credentials, and at a copy of the index in which hidden files are marked as unchanged. It also
refuses an argument that names a committed secret, such as `HEAD:.env`. The overlay contains:

    bin/git          the wrapper, git_wrapper.sh
    real/git         a symlink to git
    N/work-tree      a symlink to the work tree of repository number N
    N/secret-paths   its hidden files, separated by NUL
    N/common/        symlinks to the entries of its `.git`, and the redacted config
"""

import os
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from skillkit.errors import InputError
from skillkit.filesystem import MIB, read_bytes
from skillkit.sandbox.policy import Policy, find_main_git_directory
from skillkit.sandbox.process import find_program
from skillkit.secret_files import has_credential, list_secret_globs

_WRAPPER_PATH = Path(__file__).with_name("git_wrapper.sh")
_PATTERN_SYNTAX = re.compile(r"[\s*\[\\]", re.ASCII)
# git_wrapper.sh recognizes a secret file by the output of this diff driver.
_DIFF_DRIVER_CONFIG = """\
[diff "skillkit-secret"]
binary = true
textconv = "echo skillkit hides this secret file.; :"
"""
_URL_LOGIN = re.compile(rb"(?<=://)[^\s/]{1,1000}@")


def add_git_overlay(policy: Policy, directory: Path) -> Policy:
    """Create the overlay in `directory` if there is a repository; return `policy` with access."""
    secrets_by_work_tree = _group_by_work_tree(policy)
    # The first git on the user's PATH may be in their home directory, which a script cannot read.
    directories = (path for path in os.get_exec_path() if policy.can_read(os.path.realpath(path)))
    search_path = [*directories, *os.defpath.split(os.pathsep)]
    if not secrets_by_work_tree or not (git := find_program("git", policy.workspace, search_path)):
        return policy
    for name in ("bin", "real"):
        (directory / name).mkdir(parents=True)
    Path(shutil.copyfile(_WRAPPER_PATH, directory / "bin/git")).chmod(0o755)
    (directory / "real/git").symlink_to(git)
    substitutes = {}
    for number, (work_tree, relative_paths) in enumerate(secrets_by_work_tree.items()):
        overlay = directory / str(number)
        overlay.mkdir()
        (overlay / "work-tree").symlink_to(work_tree)
        (overlay / "secret-paths").write_bytes(os.fsencode("\0".join(relative_paths)))
        git_directory = find_main_git_directory(Path(work_tree)) or Path(work_tree, ".git")
        if f"{git_directory}/config" in policy.secret_files:
            with suppress(OSError, InputError):  # Git will report the unreadable config.
                _create_common_directory(git_directory, overlay / "common")
                substitutes[f"{git_directory}/config"] = str(overlay / "common/config")
    return replace(
        policy,
        read=policy.read | {str(directory)},
        write=policy.write | {str(directory)},
        substitutes=substitutes,
    )


def write_git_attributes(policy: Policy, home_directory: Path) -> None:
    """Keep the lines of secret files out of git's diffs, searches, annotations and archives.

    The attributes match by name, which covers a file that is in the history only.
    """
    secret_globs, sample_globs = list_secret_globs()
    hidden_paths = chain.from_iterable(_group_by_work_tree(policy).values())
    prefix = f"{policy.workspace}/"
    granted_paths = [path.removeprefix(prefix) for path in policy.read if path.startswith(prefix)]
    secret, public = "diff=skillkit-secret export-ignore", "!diff !export-ignore"
    lines = [f"{glob} {secret}\n" for glob in secret_globs]
    lines += [f"{glob} {public}\n" for glob in sample_globs]
    lines += [f"/{_PATTERN_SYNTAX.sub('?', path)} {public}\n" for path in granted_paths]
    lines += [f"/{_PATTERN_SYNTAX.sub('?', path)} {secret}\n" for path in hidden_paths]
    directory = home_directory / ".config/git"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "attributes").write_bytes(os.fsencode("".join(lines)))
    (directory / "config").write_text(_DIFF_DRIVER_CONFIG, encoding="utf-8")


def _group_by_work_tree(policy: Policy) -> dict[str, list[str]]:
    relative_paths: dict[str, list[str]] = defaultdict(list)
    if os.path.exists(f"{policy.workspace}/.git"):  # Its history may contain a deleted secret.
        relative_paths[policy.workspace] = []
    for path in policy.secret_files:
        directory = os.path.dirname(path)
        while directory != "/" and policy.can_read(directory):
            if os.path.exists(f"{directory}/.git"):
                relative_paths[directory].append(path.removeprefix(f"{directory}/"))
                break
            directory = os.path.dirname(directory)
    return relative_paths


def _create_common_directory(git_directory: Path, common_directory: Path) -> None:
    lines = _URL_LOGIN.sub(b"", read_bytes(git_directory / "config", MIB)).splitlines()
    lines = [line for line in lines if not has_credential(line)]
    # To look inside a submodule, git would read that submodule's own hidden config.
    lines.append(
        b"[diff]\n\tignoreSubmodules = all\n" if (git_directory / "modules").exists() else b""
    )
    common_directory.mkdir()
    (common_directory / "config").write_bytes(b"\n".join(lines))
    for entry in git_directory.iterdir():
        if entry.name != "config":
            (common_directory / entry.name).symlink_to(entry)
