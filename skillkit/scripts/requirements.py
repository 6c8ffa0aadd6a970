"""Decide which packages and which Python version one run gets."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from skillkit.errors import InputError
from skillkit.scripts.declarations import (
    Declaration,
    list_inline_dependencies,
    read_inline_python_version,
    read_manifest,
    read_script_declaration,
)
from skillkit.scripts.dependencies import SkillDependencies
from skillkit.scripts.grants import Grants, format_allow_command, repeat_option
from skillkit.scripts.imports import (
    PROJECT_TOOLS,
    Import,
    SourceReferences,
)
from skillkit.scripts.packages import (
    MAX_PACKAGES,
    Ecosystem,
    Package,
    parse_package,
)
from skillkit.scripts.script import Script
from skillkit.skill.script_metadata import read_source

MAX_FALLBACK_PACKAGES = 10
# skillkit depends on these, so a script that imports nothing else needs no installation.
_BUNDLED_PACKAGES = {Package("python", name) for name in ("jinja2", "packaging", "pyyaml")}


@dataclass(frozen=True)
class Requirements:
    """What one run needs.

    The run is refused if one of `required` cannot be installed. It starts without those of
    `inferred` that cannot, because an import may be optional.
    """

    required: frozenset[Package] = frozenset()
    inferred: frozenset[Package] = frozenset()
    python_declaration: Declaration = field(default_factory=Declaration)  # For `requires-python`.
    uses_bundled_packages: bool = False


def resolve_requirements(
    dependencies: SkillDependencies,
    script: Script,
    packages: Sequence[str],
    *,
    by_model: bool,
    grants: Grants,
) -> Requirements:
    """Return what `script` needs, including the `packages` that its caller adds.

    Raises `InputError` for a malformed declaration, and, if `by_model`, for a package that
    neither the skill, the user nor the table of well-known packages names.
    """
    requested = _parse_requested(script, packages)
    if by_model:
        requested += _authorize_packages(dependencies, requested, grants)
    sources = dependencies.find_sources(script)
    ecosystems = _list_ecosystems(sources.values())
    declarations = {
        ecosystem: _read_declaration(dependencies, ecosystem, script)
        for ecosystem in ecosystems
        if not script.is_code
    }
    declared = [package for item in declarations.values() for package in item.packages]
    required = {package for package in (*requested, *declared) if package.is_applicable}

    inferred: set[Package] = set()
    selected_names = {package.unversioned for package in required}
    for package in _infer_packages(dependencies, script, sources, declared, requested):
        if package.ecosystem in ecosystems and package.unversioned not in selected_names:
            selected_names.add(package.unversioned)
            if package.is_applicable and not _is_vendored(dependencies, package, script):
                inferred.add(package)
    python_packages = {p for p in required | inferred if p.ecosystem == "python"}
    is_bundled = bool(python_packages) and python_packages <= _BUNDLED_PACKAGES - required
    python_declarations = chain(
        declarations.values(), _iterate_indirect_declarations(dependencies, script, sources)
    )
    return Requirements(
        frozenset(required),
        frozenset(inferred - python_packages if is_bundled else inferred),
        next((item for item in python_declarations if item.requires_python), Declaration()),
        uses_bundled_packages=is_bundled,
    )


def _parse_requested(script: Script, packages: Sequence[str]) -> list[Package]:
    if isinstance(packages, str):
        raise InputError("`packages=` is one string", 'Pass a list, such as ["pypdf"].')
    if script.is_code and script.language == "python":
        # The caller wrote this block, so it is a request and not the skill's declaration.
        packages = [*packages, *list_inline_dependencies(script.source, script.name)]
    if len(packages) > MAX_PACKAGES:
        raise InputError(f"a run takes at most {MAX_PACKAGES:,} packages", "Name fewer.")
    ecosystem: Ecosystem = "node" if script.language == "node" else "python"
    return [parse_package(text, "`packages=`", ecosystem) for text in packages]


def _authorize_packages(
    dependencies: SkillDependencies, requested: list[Package], grants: Grants
) -> list[Package]:
    """Refuse what only the model names. Return the user's version ranges for `requested`."""
    names = {package.unversioned for package in requested}
    if refused := [str(p) for p in sorted(names) if not dependencies.is_authorized(p)][:20]:
        options = ["--confirm"] if grants.suspended else repeat_option("--package", refused)
        raise InputError(
            f"{dependencies.skill.id} does not name {', '.join(refused)} as a dependency",
            f"Ask the user to run: {format_allow_command(dependencies.skill, *options)}",
        )
    return [package for package in dependencies.granted if package.unversioned in names]


def _infer_packages(
    dependencies: SkillDependencies,
    script: Script,
    sources: dict[str, SourceReferences],
    declared: list[Package],
    requested: list[Package],
) -> list[Package]:
    """Return the packages for `script`, which uses `sources`, in order of precedence."""
    modules = {path: item for path, item in sources.items() if item.language != "bash"}
    imports = dependencies.index.find_external_imports(modules)
    # An unknown module in a shell script may be the project's, which needs the user's python3.
    shell_imports = dependencies.index.find_external_imports(sources) - imports
    imports |= {i for i in shell_imports if dependencies.find_provider(i, [*requested, *declared])}
    packages = [
        *dependencies.granted,
        *dependencies.read_inline_packages(sources.keys() - {str(script.path)}),
    ]
    skill_imports: set[Import] = set()
    if script.is_code or (imports and not declared):
        # One environment then serves all of the skill's scripts, so it is installed once.
        packages += dependencies.manifest_packages
        skill_imports = dependencies.script_imports
    packages += _find_command_providers(dependencies, sources.values())
    preferred = [*requested, *declared, *packages]
    providers = {
        i: dependencies.find_provider(i, preferred) for i in sorted(imports | skill_imports)
    }
    packages += filter(None, providers.values())
    if not declared:
        for ecosystem in {i.ecosystem for i in imports if not providers[i]}:
            packages += _list_fallback_packages(dependencies, ecosystem)
    return packages


def _read_declaration(
    dependencies: SkillDependencies, ecosystem: Ecosystem, script: Script
) -> Declaration:
    root = dependencies.get_manifest_root(script.path)
    if ecosystem == script.language == "python":
        return read_script_declaration(script.path, script.source, root)
    return read_manifest(ecosystem, script.path.parent, root)


def _iterate_indirect_declarations(
    dependencies: SkillDependencies, script: Script, sources: dict[str, SourceReferences]
) -> Iterator[Declaration]:
    """Yield what sets `requires-python` for code, or for a script that starts a Python file."""
    if script.language == "python":
        if not script.is_code:
            return
        yield read_inline_python_version(script.source, script.name)
    with suppress(InputError):
        for path, references in sources.items():
            if references.has_script_block:
                name = os.path.relpath(path, dependencies.directory)
                yield read_inline_python_version(read_source(path), name)
        if script.language == "python":
            yield read_manifest("python", dependencies.directory, dependencies.directory)


def _find_command_providers(
    dependencies: SkillDependencies, sources: Iterable[SourceReferences]
) -> list[Package]:
    """Return the named packages that have the name of a program which `sources` run."""
    commands = {name for references in sources for name in references.commands} - PROJECT_TOOLS
    return [p for p in dependencies.skill_file_packages if p.name in commands] if commands else []


def _list_fallback_packages(dependencies: SkillDependencies, ecosystem: Ecosystem) -> list[Package]:
    """Return the declared packages that may provide a module of another name."""
    packages = [
        package
        for package in dict.fromkeys(
            [*dependencies.declared_packages, *dependencies.command_packages]
        )
        if package.ecosystem == ecosystem and package.name not in PROJECT_TOOLS
    ]
    return packages[:MAX_FALLBACK_PACKAGES]


def _is_vendored(dependencies: SkillDependencies, package: Package, script: Script) -> bool:
    """Return whether `package` is in a `node_modules` of the skill that `script` can see."""
    return package.ecosystem == "node" and any(
        os.path.isdir(f"{directory}/node_modules/{package.name}")
        for directory in (dependencies.import_roots if script.is_code else script.path.parents)
        if directory.is_relative_to(dependencies.source_root)
    )


def _list_ecosystems(sources: Iterable[SourceReferences]) -> set[Ecosystem]:
    ecosystems: set[Ecosystem] = set()
    for references in sources:
        ecosystems.add("node" if references.language == "node" else "python")
        if not references.commands.isdisjoint({"node", "npx", "npm"}):
            ecosystems.add("node")
    return ecosystems
