"""Hints for a run that lacks the network or an environment variable."""

import os
import re

from skillkit.scripts.grants import repeat_option
from skillkit.scripts.hints.completed_run import MAX_ERROR_CHARACTERS, CompletedRun

_MAX_PROPOSED_VARIABLES = 10
_NETWORK_ERROR = (
    r"(?i)name resolution|name or service not known|nodename nor servname|network is unreachable"
    r"|could(?: not|n't) (?:resolve host|connect to server)|getaddrinfo|EAI_AGAIN|fetch failed"
    r"|(?:connect|listen|bind) EPERM|urlopen error|NewConnectionError|socket: Operation not perm"
    r"|socket\.py.{0,200}+\n(?:.*+\n){0,3}PermissionError: \[Errno 1\]"
)
_VARIABLE_ERROR = (
    r"KeyError: '([A-Z][A-Z0-9]*+_[A-Z0-9_]++)'|\b([A-Z][A-Z0-9_]++): (?:unbound var|parameter n)"
    r"|\b([A-Z][A-Z0-9_]*_(?:KEY|TOKEN|SECRET|PASSWORD))\b"
    r"|\b([A-Z][A-Z0-9]*+_[A-Z0-9_]++)\W{1,3}(?:env|is not set|not set|must be set)"
)
_VARIABLE_READ = (
    r"""(?:environ(?:\.get\(|\[)|getenv\(|process\.env[.\[]|\$\{?)\s*+["']?"""
    r"([A-Z][A-Z0-9]*+_[A-Z0-9_]++)"
)
# The variables that configure a service, as opposed to those of the user's session.
_SERVICE_VARIABLE = r"_(?:KEY|TOKEN|SECRET|PASSWORD|URL|ENDPOINT|HOST|ID|USER|USERNAME|EMAIL)$"
_NETWORK_USE = (
    r"\b(?:import|from) (?:requests|httpx|aiohttp|openai|anthropic|http\.client)\b"
    r"""|\b(?:urlopen|fetch)\(|\b(?:curl|wget)[ "']|["']axios["']"""
)


def explain_network(run: CompletedRun) -> str:
    """Return the hint for a connection that the sandbox refused, or ""."""
    if run.launch.grants.network or not _has_network_error(run):
        return ""
    options = ["--network", *_list_variable_options(run)]
    return f"Scripts have no network. {run.format_remedy('To allow it for this skill', *options)}"


def _has_network_error(run: CompletedRun) -> bool:
    if re.search(_NETWORK_ERROR, run.error_text):
        return True
    # A script may catch the error, print only its text and exit with 0.
    output = run.execution.result.stdout[-MAX_ERROR_CHARACTERS:] + run.error_text
    is_suspected = re.search(rf"{_NETWORK_ERROR}|\[Errno 1\] [\w ]++(?!: ')", output)
    return bool(is_suspected and re.search(_NETWORK_USE, run.source_text))


def _list_variable_options(run: CompletedRun, *names: str) -> list[str]:
    """Return `--env` for `names`, and for each service variable that is both read and set."""
    read_names = dict.fromkeys(re.findall(_VARIABLE_READ, run.source_text))
    set_names = (n for n in read_names if n in os.environ and re.search(_SERVICE_VARIABLE, n))
    missing_names = [
        n for n in dict.fromkeys([*names, *set_names]) if n not in run.launch.grants.env
    ]
    return repeat_option("--env", missing_names[:_MAX_PROPOSED_VARIABLES])


def list_service_options(run: CompletedRun, *names: str) -> list[str]:
    """Return the options for a service that the script calls, so that the user is asked once."""
    options = _list_variable_options(run, *names) if names or run.script.receives_grants else []
    grants = run.launch.grants
    is_blocked = not (grants.network or grants.unconfined)
    if options and is_blocked and re.search(_NETWORK_USE, run.source_text):
        options.append("--network")
    return options


def explain_missing_variable(run: CompletedRun) -> str:
    """Return the hint for a variable that the error output names and no grant passes, or ""."""
    name = run.find_last_match(_VARIABLE_ERROR)
    if not name or name in run.launch.grants.env:
        return ""
    remedy = run.format_remedy(f"To pass {name}", *list_service_options(run, name))
    return f"Scripts get a clean environment. {remedy}"
