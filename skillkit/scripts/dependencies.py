"""Collect the packages that a skill declares or names, and match them to its scripts' imports."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from skillkit.errors import InputError
from skillkit.filesystem import MIB
from skillkit.scripts.declarations import (
    Declaration,
    list_inline_dependencies,
    read_manifest,
    read_requirements_file,
)
from skillkit.scripts.imports import (
    Import,
    SourceIndex,
    SourceReferences,
    scan_source,
)
from skillkit.scripts.mentions import find_command_packages, find_listed_packages
from skillkit.scripts.packages import (
    MAX_PACKAGES,
    WELL_KNOWN_PROVIDERS,
    Ecosystem,
    Package,
    is_well_known,
    list_providers,
    parse_package,
)
from skillkit.scripts.script import Script, get_source_root, list_import_roots
from skillkit.skill.files import is_generated, list_directory_files, list_files
from skillkit.skill.model import Skill
from skillkit.skill.script_metadata import read_source

MAX_SCANNED_MARKDOWN_CHARACTERS = 2 * MIB
_REQUIREMENTS_FILE = r"requirements[\w.-]*(?:/[\w.-]+)?\.txt$"
_ECOSYSTEMS: tuple[Ecosystem, ...] = ("python", "node")
# Code in these directories is not run as part of the skill, unless a script imports it.
_NON_SCRIPT_DIRECTORIES = {
    "assets",
    "evals",
    "examples",
    "references",
    "templates",
    "test",
    "tests",
}


class SkillDependencies:
    """The declarations and imports of `skill`. Each is read on first use.

    `granted_packages` are the specifications that the user has allowed. `include_plugin` also
    follows imports into the files that the skill's plugin shares, which takes longer.
    """

    def __init__(
        self, skill: Skill, granted_packages: Iterable[str] = (), *, include_plugin: bool = False
    ) -> None:
        self.skill = skill
        self.granted = [parse_package(text, "the grants") for text in granted_packages]
        self.directory = skill.real_directory
        self.source_root = get_source_root(skill) if include_plugin else self.directory
        self.import_roots = list_import_roots(self.directory, self.source_root)

    @cached_property
    def script_imports(self) -> set[Import]:
        """The third-party imports of all of the skill's scripts."""
        return self.index.find_external_imports(self._script_sources)

    def find_sources(self, script: Script) -> dict[str, SourceReferences]:
        """Return the references of `script` and of the skill's files that it uses, by path."""
        references = scan_source(script.source, script.language)
        return self.index.find_reachable({str(script.path): references})

    def find_provider(self, imported: Import, preferred: Iterable[Package] = ()) -> Package | None:
        """Return the package for `imported`, or None if choosing one would be a guess.

        `preferred` packages take precedence over the skill's other declarations.
        """
        candidates = list_providers(*imported)
        if package := _find_candidate(preferred, candidates):
            return package
        if package := _find_candidate(self._named_packages, candidates):
            return package
        if imported.module in WELL_KNOWN_PROVIDERS[imported.ecosystem]:
            return candidates[0]
        if package := self._optional_packages.get(candidates[0]):
            return package
        is_listed = imported.ecosystem == "python" and candidates[0] in self._listed_packages
        return candidates[0] if is_listed else None

    def list_available(self) -> list[Package]:
        """Return the packages that the skill declares, its scripts import, or the user allowed."""
        packages = [*self.granted, *self.declared_packages, *self.skill_file_packages]
        for imported in self.script_imports:
            # Only a version range needs the other Markdown files, which take longer to read.
            has_single_provider = (
                len(WELL_KNOWN_PROVIDERS[imported.ecosystem].get(imported.module, ())) == 1
            )
            provider = self.find_provider(
                imported, list_providers(*imported) if has_single_provider else ()
            )
            packages += filter(None, [provider])
        return sorted({package.unversioned for package in packages})

    def list_unknown_imports(self) -> list[Import]:
        """Return the imports of the skill's scripts for which no package is known."""
        return sorted(i for i in self.script_imports if not self.find_provider(i))

    def is_authorized(self, package: Package) -> bool:
        """Return whether a model may ask for `package` without the user's consent."""
        package = package.unversioned
        return (
            is_well_known(package)
            or any(package == named.unversioned for named in self._named_packages)
            or package in self._optional_packages
            or package in self._listed_packages
        )

    def get_manifest_root(self, path: Path) -> Path:
        """Return the highest directory whose manifest applies to `path`."""
        is_own = path.is_relative_to(self.directory)
        return self.directory if is_own else self.source_root

    def read_inline_packages(self, paths: Iterable[str]) -> list[Package]:
        """Return the PEP 723 dependencies of `paths`. A malformed block stops only its script."""
        packages: list[Package] = []
        for path in sorted(paths):
            if self.index.scan_file(path).has_script_block:
                with suppress(InputError):
                    texts = list_inline_dependencies(read_source(path), path)
                    packages += [parse_package(text, path) for text in texts[:MAX_PACKAGES]]
        return packages

    @cached_property
    def _files(self) -> list[str]:
        """The skill's files, relative to its directory."""
        try:
            # If the skill is the workspace, a model can write to its outputs/.
            return [file for file in list_files(self.skill) if not file.startswith("outputs/")]
        except InputError:  # The skill has too many files to list; its scripts still run.
            return []

    @cached_property
    def index(self) -> SourceIndex:
        """The source files that the skill's scripts can use."""
        paths = [f"{self.directory}/{file}" for file in self._files]
        return SourceIndex([*paths, *self._iterate_shared_paths()], map(str, self.import_roots))

    def _iterate_shared_paths(self) -> Iterator[str]:
        """Yield the plugin's files, except for the directory that contains its skills."""
        if self.source_root == self.directory:
            return
        for path in self.source_root.iterdir():
            is_excluded = path.name.startswith(".") or path.name == "outputs" or path.is_symlink()
            if is_excluded or self.directory.is_relative_to(path):
                continue
            if path.is_file():
                yield str(path)
            elif not is_generated(str(path), path.name):
                with suppress(InputError):
                    files = list_directory_files(path, self.directory)
                    yield from (f"{path}/{file}" for file in files)

    @cached_property
    def _script_sources(self) -> dict[str, SourceReferences]:
        scripts = {
            path: self.index.scan_file(path)
            for file in self._files
            if (path := f"{self.directory}/{file}") in self.index.languages
            and _NON_SCRIPT_DIRECTORIES.isdisjoint(file.split("/"))
            and not os.path.basename(file).startswith(("test_", "conftest."))
        }
        return self.index.find_reachable(scripts)

    @cached_property
    def _manifests(self) -> list[Declaration]:
        """The manifests of all scripts. A malformed one stops only its own scripts."""
        script_directories = sorted({Path(path).parent for path in self._script_sources})
        return self._read_manifests([self.directory, *script_directories])

    def _read_manifests(self, directories: Iterable[Path]) -> list[Declaration]:
        manifests = []
        for directory in dict.fromkeys(directories):
            for ecosystem in _ECOSYSTEMS:
                with suppress(InputError):
                    root = self.get_manifest_root(directory)
                    manifests.append(read_manifest(ecosystem, directory, root))
        return list(dict.fromkeys(manifests))

    @cached_property
    def manifest_packages(self) -> list[Package]:
        """The packages that the manifests of the skill's scripts require."""
        return [package for manifest in self._manifests for package in manifest.packages]

    @cached_property
    def declared_packages(self) -> list[Package]:
        """The packages that any manifest or PEP 723 block requires."""
        # A plugin's manifest may serve other code, so it only supplies what a script imports.
        shared_manifests = self._read_manifests({self.source_root} - {self.directory})
        shared_packages = [package for item in shared_manifests for package in item.packages]
        inline_packages = self.read_inline_packages(self._script_sources)
        return self.manifest_packages + inline_packages + shared_packages

    @cached_property
    def _documents(self) -> tuple[str, ...]:
        """The skill's Markdown files, starting with the skill file."""
        files = [file for file in self._files if file.lower().endswith((".md", ".markdown"))]
        documents, remaining_characters = [], MAX_SCANNED_MARKDOWN_CHARACTERS
        for path in (self.skill.path, *(self.directory / file for file in files)):
            documents.append(read_source(path, remaining_characters))
            remaining_characters -= len(documents[-1])
        return tuple(documents)

    @cached_property
    def skill_file_packages(self) -> list[Package]:
        """The packages in the install commands of the skill file."""
        return find_command_packages(read_source(self.skill.path))

    @cached_property
    def command_packages(self) -> list[Package]:
        """The packages in the install commands of all Markdown files."""
        return [package for text in self._documents for package in find_command_packages(text)]

    @cached_property
    def _named_packages(self) -> list[Package]:
        """The packages that are named explicitly. The first entry for a name has its range."""
        return list(dict.fromkeys([*self.granted, *self.declared_packages, *self.command_packages]))

    @cached_property
    def _optional_packages(self) -> dict[Package, Package]:
        """The packages that are installed only for an import of their name, by unversioned name."""
        packages = [package for item in self._manifests for package in item.optional_packages]
        for file in self._files:
            if re.search(_REQUIREMENTS_FILE, file):
                with suppress(InputError):
                    packages += read_requirements_file(
                        self.directory / file, self.directory
                    ).packages
        # A script's docstring or error message often gives the command for what it imports.
        for path, references in self._script_sources.items():
            if imported := {p for i in references.imports for p in list_providers(*i)}:
                named_in_source = find_command_packages(read_source(path))
                packages += (
                    package for package in named_in_source if package.unversioned in imported
                )
        return {package.unversioned: package for package in reversed(packages)}

    @cached_property
    def _listed_packages(self) -> set[Package]:
        modules = (module for ecosystem, module in self.script_imports if ecosystem == "python")
        return find_listed_packages(self._documents, frozenset(modules))


def _find_candidate(packages: Iterable[Package], candidates: list[Package]) -> Package | None:
    return next((package for package in packages if package.unversioned in candidates), None)
