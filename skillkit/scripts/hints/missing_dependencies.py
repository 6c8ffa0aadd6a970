"""Hints for a run that lacks a module or a program."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress

from skillkit.errors import InputError
from skillkit.scripts.grants import repeat_option
from skillkit.scripts.hints.completed_run import CompletedRun
from skillkit.scripts.hints.file_access import PERMISSION_ERROR
from skillkit.scripts.hints.service_access import list_service_options
from skillkit.scripts.imports import Import, get_npm_name
from skillkit.scripts.packages import Package, list_providers, parse_package

_MAX_PROPOSED_PACKAGES = 20
_PYTHON_MODULE_ERROR = (
    r"No module named '?(\w+)|(?:[Ii]mport|dependency) [`'](\w+)[`'](?: failed|\.)"
)
_PIP_ADVICE = r"""pip3? install (?:-(?![re] )\S++ )*+["']?([A-Za-z][\w.-]*\w(?:\[[\w,-]+\])?)"""
_NODE_MODULE_ERROR = r"Cannot find (?:module|package) '([@\w][\w@./-]*+)'"
_PROGRAM_ERROR = (
    r"(?<![\w.+-])([\w.+-]{1,100}+): (?:command )?not found|spawn(?:Sync)? ([\w.+-]{1,100}) ENOENT"
    r"|(?s:_execute_child.{0,300}?)\[Errno (?:2|13)\] [\w ]++: '([\w.+-]{1,100})'"
    r"|/([\w.+-]{1,100}+): Permission denied\n?\Z"
)
_MISSING_NAME_ERROR = r"No such file or directory: '([\w.+-]{1,100})'"
_INSTALLER = r"\b(?:pip3? install|npm (?:install|i)|npx -y|uv (?:run|add)|uvx) "


def explain_missing_module(run: CompletedRun) -> str:
    """Return the hint for a Python or Node module that `run` could not import, or ""."""
    if node_module := get_npm_name(run.find_last_match(_NODE_MODULE_ERROR)):
        return _explain_missing_import(run, Import("node", node_module))
    module = run.find_last_match(_PYTHON_MODULE_ERROR)
    suggested_package = None
    if suggested_text := run.find_last_match(_PIP_ADVICE):
        with suppress(InputError):
            suggested_package = parse_package(suggested_text, "the output")
    installed = {package.unversioned for package in run.environment.packages}
    has_new_extras = (
        suggested_package
        and suggested_package.specifier
        and suggested_package not in run.environment.packages
    )
    if suggested_package and has_new_extras and suggested_package.unversioned in installed:
        return f"A package lacks its extras. {_format_retry(run, suggested_package)}"
    module = module or (suggested_package.name if suggested_package else "")
    if not module or module in sys.stdlib_module_names:
        return ""
    return _explain_missing_import(run, Import("python", module))


def _explain_missing_import(run: CompletedRun, imported: Import) -> str:
    dependencies, environment = run.dependencies, run.environment
    installed = {package.unversioned for package in environment.packages}
    problem = f"The module {imported.module} is missing."
    provider = dependencies.find_provider(imported, environment.packages)
    if provider and provider.unversioned in installed:
        return (
            f"The package {provider} does not provide what the script imports. Check its version."
        )
    if environment.install_error:
        return f"{problem} {explain_install_error(run)}"
    if provider or dependencies.is_authorized(list_providers(*imported)[0]):
        return f"{problem} {_format_retry(run, provider or list_providers(*imported)[0])}"
    # One command covers every script of the skill, so that the user is asked only once.
    unknown_imports = [
        other
        for other in dict.fromkeys([imported, *dependencies.list_unknown_imports()])
        if other == imported or not environment.has_python_module(other.module)
    ][:_MAX_PROPOSED_PACKAGES]
    names = [str(list_providers(*other)[0]) for other in unknown_imports]
    options = repeat_option("--package", names)
    retry = "" if run.by_model else f" {_format_retry(run, list_providers(*imported)[0])}\n"
    return (
        f"{problem} The skill does not name the packages for its imports of "
        f"{', '.join(other.module for other in unknown_imports)}. A package's name may differ from "
        f"its module's, so check each name.{retry or ' '}"
        + run.format_remedy("To install them for every run", *options, *list_service_options(run))
    )


def _format_retry(run: CompletedRun, package: Package) -> str:
    others = (text for text in run.packages if re.split(r"[^\w.-]", text)[0] != package.name)
    packages = [*others, str(package)]
    if run.by_model:
        return f"Call again with packages={json.dumps(packages)}"
    return "Run again with: " + shlex.join(repeat_option("--with", packages))


def explain_install_error(run: CompletedRun) -> str:
    """Return the hint for an inferred package that could not be installed, or ""."""
    if not (error := run.environment.install_error):
        return ""
    return f"It ran without some packages, because {error.message}\n{error.hint}"


def explain_missing_program(run: CompletedRun) -> str:
    """Return the hint for a program that is not installed or is outside the sandbox, or ""."""
    if not (name := run.find_last_match(_PROGRAM_ERROR) or _find_failed_subprocess(run)):
        return ""
    if not (program := shutil.which(name)):
        if re.search(PERMISSION_ERROR, run.error_text):
            return ""
        for package in (Package("python", name), Package("node", name)):
            if package not in run.environment.packages and run.dependencies.is_authorized(package):
                return f"The program `{name}` is missing. {_format_retry(run, package)}"
        return f"The program `{name}` is not installed. The user can install it."
    programs = (program, os.path.realpath(program))
    directories = dict.fromkeys(os.path.realpath(os.path.dirname(path)) for path in programs)
    options = repeat_option(
        "--read", (path for path in directories if not run.policy.can_read(path))
    )
    if not options or run.launch.grants.unconfined:
        return ""
    remedy = run.format_remedy("To make it available", *options)
    return f"The program `{name}` is outside the sandbox. {remedy}"


def _find_failed_subprocess(run: CompletedRun) -> str:
    """Without a traceback, only the source distinguishes a missing program from a missing file."""
    name = run.find_last_match(_MISSING_NAME_ERROR)
    subprocess_call = rf"""(?:run|Popen|call|output)\(\s*+\[\s*+["']{re.escape(name)}["']"""
    return name if name and re.search(subprocess_call, run.script.source) else ""


def explain_installer_in_code(run: CompletedRun) -> str:
    """Return the hint for code that runs an installer, as a skill's text often says to, or ""."""
    if not (run.script.is_code and run.has_failed and re.search(_INSTALLER, run.script.source)):
        return ""
    return (
        "Installers do not work inside a run, which has no network. If that is the error, run the "
        "script by its path or just import the package: skillkit installs it before the run."
    )
