"""Hints for a run that could not read or write a file, with the narrowest grant for it."""

import os
import re
from pathlib import Path

from skillkit.config import list_project_directories
from skillkit.sandbox.policy import is_skillkit_path, is_within
from skillkit.scripts.grants import repeat_option, shorten_path
from skillkit.scripts.hints.completed_run import CompletedRun

_MAX_ERROR_LINES = 20
PERMISSION_ERROR = r"(?i)permission denied|read-only file sys|operation not permitted|EACCES|EROFS"
_NOT_FOUND_ERROR = r"(?i)no such file|not found|not exist|nonexistent|ENOENT|cannot (?:open|find)"
_SQLITE_ERROR = r"unable to open database file|attempt to write a readonly database"
_PATH_IN_ERROR = (
    r"""['"\u2018]([^'"\u2019\n]{1,400}+)['"\u2019]"""
    r"""|(?<![^\s:'"])([^\s:'"]{1,400}+): (?:Perm|Read-only|No such|Directory non)"""
)
_CHANGE_TO_OWN_DIRECTORY = (
    r"""(?m)^cd "?\$(?:\(dirname |\{?SCRIPT_DIR\}?"?$)|^[ \t]*+os\.chdir\(.{0,80}__file__"""
)
LIBREOFFICE = r"(?i)soffice|libreoffice"
_OUTPUTS_ADVICE = (
    "Scripts can only write under outputs/: give a path there, or a copy there to edit."
)


def explain_file_access(run: CompletedRun) -> str:
    """Return the hint for a path that the error output of `run` names, or ""."""
    pattern = f"{PERMISSION_ERROR}|{_NOT_FOUND_ERROR.removeprefix('(?i)')}"
    # Node repeats an error's code in quotes, where it would look like a path.
    text = re.sub(r"code: 'E[A-Z]++'", "", run.error_text)
    lines = [line for line in text.splitlines() if re.search(pattern, line)]
    for line in reversed(lines[-_MAX_ERROR_LINES:]):
        quoted_paths = [quoted or bare for quoted, bare in re.findall(_PATH_IN_ERROR, line)]
        arguments = [text for text in dict.fromkeys(run.arguments) if _contains_word(line, text)]
        for name in [*reversed(quoted_paths), *arguments][:_MAX_ERROR_LINES]:
            if hint := _explain_path(run, name, line):
                return hint
    if run.has_failed and re.search(_SQLITE_ERROR, text):  # It does not name the file.
        return _OUTPUTS_ADVICE
    if not run.execution.result.exit_code or not re.search(PERMISSION_ERROR, run.error_text):
        return ""
    if "cache" in run.error_text.lower():  # The path is unknown, and the project is too broad.
        return f"{_OUTPUTS_ADVICE} Give it a cache directory there."
    return _explain_write(run, run.policy.workspace, "")


def _contains_word(line: str, word: str) -> bool:
    if word not in line or not word.strip("0123456789"):
        return False
    return bool(re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-])", line))


def _explain_path(run: CompletedRun, name: str, line: str) -> str:
    policy = run.policy
    try:
        path = os.path.realpath(os.path.join(_guess_working_directory(run), name))
    except ValueError:  # No file can have this name.
        return ""
    is_denied = bool(re.search(PERMISSION_ERROR, line))
    if path in run.launch.grants.write and os.path.isfile(path) and _changes_directory(line):
        return _explain_write(run, path, line)
    if policy.can_write(path) and policy.can_read(path):
        return ""
    # bubblewrap makes an unreadable file look missing, so this checks the real file system.
    if os.path.exists(path) and not policy.can_read(path) and "ead-only" not in line:
        if is_skillkit_path(path):
            return "Scripts cannot use skillkit's own files."
        remedy = run.format_remedy("To let it read this too", "--read", shorten_path(path))
        return f"Scripts read only their skill and the workspace, except for secret files. {remedy}"
    parent = os.path.dirname(path)
    if is_denied or (os.path.isdir(parent) and not policy.can_read(parent)):
        return _explain_write(run, path, line)
    if os.path.isabs(name) and not os.path.exists(parent) and parent in run.source_text:
        return (
            f"{parent} does not exist on this machine. Use a path under outputs/ instead. If the "
            "script has no option for it, import the script from code and set the path there."
        )
    if not os.path.exists(path) and os.path.exists(run.script.skill.real_directory / name):
        return (
            f"Scripts start in the workspace. Prefix {name} with the skill's directory, $SKILL_DIR."
        )
    return ""


def _guess_working_directory(run: CompletedRun) -> str:
    """Return the directory that a relative path in an error of `run` is resolved against."""
    has_moved = not run.script.is_code and re.search(_CHANGE_TO_OWN_DIRECTORY, run.script.source)
    return str(run.script.path.parent) if has_moved else run.policy.workspace


def _changes_directory(line: str) -> bool:
    """Return whether the error in `line` is from a rename or removal, which alters a directory."""
    return bool(re.search(r"' -> '|\b(?:rename|unlink|mv|rm|sed)\b|resource busy", line))


def _explain_write(run: CompletedRun, path: str, line: str) -> str:
    if os.path.join(run.policy.workspace, "outputs") not in run.policy.write:
        return (
            "Scripts write under outputs/, but here that is a link, a file or cannot be made. "
            "The user can make it a plain directory, or choose another workspace."
        )
    target, is_directory = _select_write_target(run, path, line)
    if target in run.policy.write:
        return (
            f"{_OUTPUTS_ADVICE} The granted directory contains skillkit's own files, so this "
            "sandbox cannot add to it directly; bubblewrap can."
        )
    contains_home = is_within(os.path.realpath(Path.home()), target)
    is_system_directory = target.count("/") == 1 and target not in ("/tmp", run.policy.workspace)
    if contains_home or is_system_directory or is_skillkit_path(target):
        return _OUTPUTS_ADVICE
    options = ["--write", shorten_path(target)]
    if not os.path.exists(target):
        options = ["--write", shorten_path(target) + ("/" if is_directory else ""), "--create"]
    return f"{_OUTPUTS_ADVICE} {run.format_remedy('If it must write elsewhere', *options)}"


def _select_write_target(run: CompletedRun, path: str, line: str) -> tuple[str, bool]:
    """Return the narrowest grant that allows writing `path`, and whether it is a directory."""
    if os.path.isdir(path):
        return path, True
    if "mkdir" in line or re.search(r"in (?:mkdir|makedirs)\n", run.error_text):
        if os.path.dirname(path) == "/tmp":  # The script's own temp directory, needed as a whole.
            return path, True
        # A chained traceback ends with the first missing parent, and starts with the full path.
        names = re.findall(r"No such file or directory: '([^'\n\0]{1,400}+)'", run.error_text)
        paths = (os.path.normpath(os.path.join(run.policy.workspace, name)) for name in names)
        return max([path, *(other for other in paths if is_within(other, path))], key=len), True
    if os.path.isfile(path) and not _changes_directory(line):
        return path, False
    parent, name = os.path.split(path)
    is_cache_file = name.startswith(".") or "cache" in name.lower()
    if parent == run.policy.workspace and is_cache_file and not os.path.exists(path):
        # A grant of the parent would open the whole project.
        return path, not os.path.splitext(name)[1] and "mkdir" in run.script.source
    return parent, True


def explain_git_root(run: CompletedRun) -> str:
    """Return the hint for a git repository whose root is above the workspace, or ""."""
    if "not a git repository" not in run.error_text:
        return ""
    git_root = str(list_project_directories(Path(run.policy.workspace))[-1])
    if run.policy.can_read(git_root):
        return ""
    remedy = run.format_remedy("To let scripts read it", "--read", git_root)
    return f"The git repository starts above the workspace. {remedy}"


def explain_discarded_file(run: CompletedRun) -> str:
    """Return the hint for a file written to bubblewrap's private /tmp, or ""."""
    for argument in run.arguments:
        path = os.path.normpath(argument.rpartition("=")[2])
        is_private = path.startswith("/tmp/") and not run.policy.can_read(path)
        if is_private and os.path.lexists(f"{run.launch.temp_directory}{path}"):
            return f"{path[:200]} was discarded with the script's own /tmp: write under outputs/."
    return ""


def explain_unsaved_file(run: CompletedRun) -> str:
    """Return the hint for a read-only file that LibreOffice silently failed to save, or ""."""
    if run.has_failed or run.execution.result.files:
        return ""
    if not (re.search(LIBREOFFICE, run.script.source) and run.has_read_only_argument()):
        return ""
    return (
        "The file that it was given is read-only to scripts, so it is unchanged. If the script "
        "edits it in place, do not trust this result: give it a copy under outputs/."
    )


def explain_hidden_secrets(run: CompletedRun) -> str:
    """Return the hint for .env files that a script may have skipped without an error, or ""."""
    if not re.search(r"""["'/]\.env\b""", run.script.source):
        return ""
    paths = [path for path in run.policy.secret_files if ".env" in os.path.basename(path)][:10]
    if not paths:
        return ""
    options = repeat_option("--read", map(shorten_path, paths))
    return (
        "Secret files such as .env were hidden from the script, so its result omits them. "
        + run.format_remedy("If the task needs them", *options)
    )
