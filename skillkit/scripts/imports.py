"""Find what a skill's scripts import and which of its other files they use, without running them.

This uses regular expressions because it covers three languages, and because parsing every script
would make `load_skill` and the budget report of a large library slow.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from skillkit.cache import get_file_fingerprint, memoize_by_fingerprint
from skillkit.scripts.packages import NPM_NAME, WELL_KNOWN_PROVIDERS, Ecosystem
from skillkit.skill.script_metadata import Language, detect_language, read_source

_PYTHON_STRING_BLOCK = r"\"\"\"(?:[^\"]++|\"(?!\"\"))*+(?:\"\"\")?|'''(?:[^']++|'(?!''))*+(?:''')?"
# A statement starts a line, or follows `;`, `:` or the quote of `python -c`.
_PYTHON_IMPORT = (
    r"""(?m)(?:^|;|^[ \t]*+(?:try|else):|-c ["'])[ \t]*+"""
    r"(?:from ([\w.]++) import ([\w, (*]*+)|import ([\w., ]++)(?=[\n;#\"']|\Z))"
)
_NODE_COMMENT = r"(?ms)^[ \t]*+(?://[^\n]*+|/\*.*?(?:\*/|\Z))"
_NODE_TYPE_IMPORT = r"(?m)^[ \t]*+(?:import|export) type\b[\w\s{},*]{0,500}+[\"']"
_NODE_IMPORT = r"""\b(?:from|import|(?:require|import)\()\s*+["']([\w@./:-]{1,214})["']"""
_SHELL_COMMENT = r"(?m)^[ \t]*+#.*"
_SHELL_COMMAND = r"(?m)(?:^|[;|&(]|\bnpx )[ \t]*+([A-Za-z][\w.-]*+)(?=\s|$)"
_SHELL_PYTHON_MODULE = r"(?i)\bpython[\d.]*+[\"}]*+ -m (\w++)"
_SCRIPT_SUFFIX = r"\.(?:py|sh|[cm]?[jt]s)\b"
_FILE_STEM = r"(?<![\w-])([\w-]++)" + _SCRIPT_SUFFIX
_NODE_BUILTIN_NAMES = """
    assert async_hooks buffer child_process cluster console constants crypto dgram dns domain
    diagnostics_channel events fs http http2 https inspector module net os path perf_hooks process
    punycode querystring readline repl stream string_decoder sys timers tls trace_events tty url
    util v8 vm wasi worker_threads zlib
"""
_NODE_BUILTINS = frozenset(_NODE_BUILTIN_NAMES.split())
# These must see the project's own packages, so running one never installs a separate copy.
PROJECT_TOOLS = frozenset(
    {"build", "coverage", "django", "flask", "mypy", "pip", "poetry", "pylint", "pytest", "tox"}
    | {"uv", "uvicorn", "eslint", "jest", "next", "npm", "pnpm", "typescript", "vite", "vitest"}
)


class Import(NamedTuple):
    """A top-level Python module, or the package part of a Node specifier."""

    ecosystem: Ecosystem
    module: str


@dataclass(frozen=True)
class SourceReferences:
    """What one source file refers to."""

    language: Language
    imports: frozenset[Import]  # Excludes the standard library and relative imports.
    file_stems: frozenset[str]  # Names that may be those of other files of the skill.
    commands: frozenset[str]  # The programs that a shell script runs.
    has_script_block: bool  # Whether it may have PEP 723 metadata.


def scan_source(source: str, language: Language) -> SourceReferences:
    """Return the references in `source`. A shell script may embed Python and Node code."""
    imports: set[Import] = set()
    file_stems: set[str] = set()
    commands: set[str] = set()
    has_script_block = language == "python" and "# /// script" in source
    if language == "bash":
        source = re.sub(_SHELL_COMMENT, "", source)
        commands = set(re.findall(_SHELL_COMMAND, source))
        modules = set(re.findall(_SHELL_PYTHON_MODULE, source)) - PROJECT_TOOLS
        imports |= {Import("python", module) for module in modules - sys.stdlib_module_names}
    else:
        source = re.sub(_PYTHON_STRING_BLOCK if language == "python" else _NODE_COMMENT, "", source)
    if language == "python" or (language == "bash" and "python" in source.lower()):
        for module, names in _find_python_imports(source):
            file_stems.update(names)
            if module and module not in sys.stdlib_module_names:
                imports.add(Import("python", module))
    if language == "node" or "node" in commands:
        for specifier in re.findall(_NODE_IMPORT, re.sub(_NODE_TYPE_IMPORT, "", source)):
            file_stems.add(os.path.basename(specifier))
            if (name := get_npm_name(specifier)) and name not in _NODE_BUILTINS:
                imports.add(Import("node", name))
    file_stems.update(re.findall(_FILE_STEM, _select_lines(source, _SCRIPT_SUFFIX)))
    return SourceReferences(
        language, frozenset(imports), frozenset(file_stems), frozenset(commands), has_script_block
    )


def get_npm_name(specifier: str) -> str:
    """Return the package name in a Node import `specifier`, or "" for a path or URL."""
    match = re.match(rf"({NPM_NAME})(?:/|$)", specifier)
    return match[1] if match else ""


def _select_lines(source: str, pattern: str) -> str:
    """Return the lines that match `pattern`, which starts with a literal and so is fast to find."""
    matches = re.finditer(f"{pattern}.*", source)
    return "\n".join(source[source.rfind("\n", 0, m.start()) + 1 : m.end()] for m in matches)


def _find_python_imports(source: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each imported top-level module ("" if relative) with the names in its statement."""
    for parent, members, modules in re.findall(_PYTHON_IMPORT, _select_lines(source, "import ")):
        if parent:
            yield parent.partition(".")[0], re.findall(r"\w+", f"{parent} {members}")
        for item in modules.split(","):
            if match := re.fullmatch(r"((\w++)[\w.]*+)(?: as \w+)?", item.strip()):
                yield match[2], match[1].split(".")


class SourceIndex:
    """The source files among the absolute `paths`, searchable by the name that imports them.

    `import_roots` are the directories on the import path of every script.
    """

    def __init__(self, paths: Iterable[str], import_roots: Iterable[str]) -> None:
        self.languages = {path: language for path in paths if (language := detect_language(path))}
        self._import_roots = list(import_roots)
        self._paths_by_stem: dict[str, list[str]] = defaultdict(list)
        for path in self.languages:
            directory, name = os.path.split(path)
            stem = os.path.splitext(name)[0]
            self._paths_by_stem[stem].append(path)
            if stem in ("__init__", "__main__", "index"):
                self._paths_by_stem[os.path.basename(directory)].append(path)

    def scan_file(self, path: str) -> SourceReferences:
        """Return the references of the indexed file at `path`."""
        return _scan_file(get_file_fingerprint(path), path, self.languages[path])

    def find_reachable(self, start: dict[str, SourceReferences]) -> dict[str, SourceReferences]:
        """Return `start` and the files that it uses, directly or not, by path."""
        reachable, visited_stems = dict(start), set()
        pending = [stem for references in start.values() for stem in references.file_stems]
        while pending:
            if (stem := pending.pop()) not in visited_stems:
                visited_stems.add(stem)
                for path in self._paths_by_stem.get(stem, ()):
                    reachable.setdefault(path, self.scan_file(path))
                    pending += reachable[path].file_stems
        return reachable

    def find_external_imports(self, sources: dict[str, SourceReferences]) -> set[Import]:
        """Return the imports of `sources`, which are keyed by path, that no indexed file serves."""
        return {
            imported
            for path, references in sources.items()
            for imported in references.imports
            if not self._is_local(imported, os.path.dirname(path))
        }

    def _is_local(self, imported: Import, importer_directory: str) -> bool:
        if imported.ecosystem == "node":
            return False
        if imported.module not in WELL_KNOWN_PROVIDERS["python"]:
            # Scripts often extend sys.path, so a module of that name anywhere may be the one.
            return imported.module in self._python_names
        stems = [f"{root}/{imported.module}" for root in (importer_directory, *self._import_roots)]
        return any(f"{s}{end}" in self.languages for s in stems for end in (".py", "/__init__.py"))

    @cached_property
    def _python_names(self) -> set[str]:
        """The names of the Python files, and of their directories below an import root."""
        return {
            part
            for path, language in self.languages.items()
            for root in self._import_roots
            if language == "python" and path.startswith(f"{root}/")
            for part in path[len(root) + 1 :].removesuffix(".py").split("/")
        }


@memoize_by_fingerprint(4_096)
def _scan_file(fingerprint: str, path: str, language: Language) -> SourceReferences:
    return scan_source(read_source(path), language)
