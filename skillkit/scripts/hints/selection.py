"""Choose one hint for a run: the order of all rules, and those about the run as a whole."""

import re
from collections.abc import Callable

from skillkit.scripts.hints.completed_run import CompletedRun
from skillkit.scripts.hints.file_access import (
    LIBREOFFICE,
    explain_discarded_file,
    explain_file_access,
    explain_git_root,
    explain_hidden_secrets,
    explain_unsaved_file,
)
from skillkit.scripts.hints.missing_dependencies import (
    explain_install_error,
    explain_installer_in_code,
    explain_missing_module,
    explain_missing_program,
)
from skillkit.scripts.hints.service_access import explain_missing_variable, explain_network
from skillkit.skill.script_metadata import is_library_module

_BUN_API = r"""\bBun\.\w|import\.meta\.(?:dir|path)\b|["']bun:"""


def select_hint(run: CompletedRun) -> str:
    """Return the hint of the first rule that applies to `run`, or ""."""
    is_confined = not run.launch.grants.unconfined
    rules: list[Callable[[CompletedRun], str]] = [
        _explain_suspended_grants,
        _explain_changed_script,
        _explain_timeout,
        explain_installer_in_code,
        explain_missing_module,
        explain_missing_program,
    ]
    if is_confined:
        rules += [explain_network, explain_file_access, explain_git_root]
    if run.has_failed:
        rules += [_explain_unix_socket, _explain_bun_script, explain_missing_variable]
    if is_confined:
        rules += [explain_discarded_file, explain_unsaved_file, explain_hidden_secrets]
    rules += [explain_install_error, _explain_library_module]
    return next(filter(None, (rule(run) for rule in rules)), "")


def _explain_suspended_grants(run: CompletedRun) -> str:
    if not run.launch.grants.suspended or (run.script.is_code and not run.has_failed):
        return ""
    remedy = run.format_remedy("To restore them", "--confirm")
    return f"The skill has changed, so its grants are suspended. {remedy}"


def _explain_changed_script(run: CompletedRun) -> str:
    if not run.script.has_changed():  # Otherwise the interpreter may have read a partial file.
        return ""
    return f"{run.script.name} was edited during the run, so do not trust this result."


def _explain_timeout(run: CompletedRun) -> str:
    if not run.execution.result.timed_out:
        return ""
    if run.max_timeout is None:
        remedy = "raise the timeout"
    elif run.timeout < run.max_timeout:
        remedy = f"call again with a longer timeout, up to {run.max_timeout:g}"
    else:
        remedy = "ask the user to raise `max_timeout_seconds` under [scripts] in the settings"
    hint = f"The script was stopped after {run.timeout:g} s. Give it less to do, or {remedy}."
    if run.has_read_only_argument():
        hint += " If it edits a file in place, give it a copy under outputs/."
    return hint


def _explain_unix_socket(run: CompletedRun) -> str:
    """LibreOffice and multiprocessing need Unix sockets, and their errors do not say so."""
    if run.execution.result.sandbox != "landlock" or not run.launch.grants.network:
        return ""
    if not re.search(f"{LIBREOFFICE}|forkserver", run.error_text + run.script.source):
        return ""
    return (
        "Under Landlock, a script with a network grant may have no Unix sockets, which LibreOffice "
        "and multiprocessing need. The user can install bubblewrap, or revoke --network for now."
    )


def _explain_bun_script(run: CompletedRun) -> str:
    if run.script.language != "node" or not re.search(_BUN_API, run.script.source):
        return ""
    return (
        "The script uses Bun's API (`Bun`, `import.meta.dir`), and it ran on Node. Read it with "
        "read_skill_file, and run an adapted copy as Node code."
    )


def _explain_library_module(run: CompletedRun) -> str:
    script, result = run.script, run.execution.result
    if run.has_failed or result.stdout or result.files or script.is_code:
        return ""
    if not is_library_module(script.source, script.language):
        return ""
    return f"{script.name} is a module, so running it does nothing. Import it from code instead."
