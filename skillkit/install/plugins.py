"""Plugins in a source, and marketplaces, which list plugins in the same or other repositories."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct, field

from skillkit.errors import InputError
from skillkit.filesystem import MIB, decode_text, parse_json
from skillkit.install.repository import parse_linked_source
from skillkit.install.sources import (
    Source,
    as_download,
    join_path,
    normalize_path,
    parse_source,
    split_path,
    validate_ref,
)
from skillkit.install.tree import PathParts, SourceTree
from skillkit.schema import convert, to_list
from skillkit.skill.plugins import (
    AGENT_PLUGIN_MANIFEST_PATH,
    HOST_MANIFEST_PATHS,
    is_agent_plugin_manifest,
)

MAX_MANIFEST_BYTES = MIB
MAX_MARKETPLACE_BYTES = 16 * MIB
MAX_MARKETPLACE_PLUGINS = 10_000
MARKETPLACE_PATHS = (".claude-plugin/marketplace.json", ".agents/plugins/marketplace.json")


class _Manifest(Struct):
    name: str = ""


class _PluginSource(Struct):
    source: str
    repo: str = ""
    url: str = ""
    path: str = ""
    ref: str = ""
    sha: Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{0,64}\Z")] = ""
    sha256: str = ""


class _Plugin(Struct):
    name: str
    source: str | _PluginSource
    skills: str | list[str] = []


class _MarketplaceMetadata(Struct, rename="camel"):
    plugin_root: str = ""


class _Marketplace(Struct):
    # Each plugin is converted separately, so that one malformed entry does not hide the others.
    plugins: Annotated[list[object], Meta(max_length=MAX_MARKETPLACE_PLUGINS)]
    metadata: _MarketplaceMetadata = field(default_factory=_MarketplaceMetadata)


def read_manifest_name(tree: SourceTree, path: str) -> str | None:
    """Return the name in the manifest of the plugin at `path`, or None if it has no manifest."""
    for manifest_path in (*HOST_MANIFEST_PATHS, AGENT_PLUGIN_MANIFEST_PATH):
        try:
            content = tree.read_file(join_path(path, manifest_path), MAX_MANIFEST_BYTES)
            if content is not None and (
                manifest_path in HOST_MANIFEST_PATHS or is_agent_plugin_manifest(content)
            ):
                return convert(parse_json(decode_text(content, ""), ""), _Manifest, "").name
        except InputError:
            if manifest_path in HOST_MANIFEST_PATHS:
                return ""  # The file still marks a plugin, which is named after its directory.
    return None


def find_plugin(tree: SourceTree, skill_parts: PathParts) -> tuple[str, str] | None:
    """Return the path and name of the plugin around the skill at `skill_parts`, or None.

    As on disk, the search stops at a hidden directory. A skill at a plugin's root has no plugin,
    since its own directory already contains every shared file.
    """
    for depth in range(len(skill_parts), -1, -1):
        parts = skill_parts[:depth]
        path = "/".join(parts)
        if path not in tree.manifest_names:
            tree.manifest_names[path] = read_manifest_name(tree, path)
        name = tree.declared_plugins.get(parts) or tree.manifest_names[path]
        if name is not None:
            default_name = parts[-1] if parts else tree.name
            return (path, name or default_name) if parts != skill_parts else None
        if parts and parts[-1].startswith("."):
            break
    return None


def read_marketplace(tree: SourceTree, path: str) -> tuple[dict[str, Source], list[str]]:
    """Read the marketplace at `path`, if any, and declare its local plugins in `tree`.

    Returns the source of each plugin elsewhere by name, and "name: cause" for each unusable one.
    """
    sources: dict[str, Source] = {}
    errors: list[str] = []
    for marketplace_path in (join_path(path, name) for name in MARKETPLACE_PATHS):
        try:
            if (content := tree.read_file(marketplace_path, MAX_MARKETPLACE_BYTES)) is None:
                continue
            data = parse_json(decode_text(content, marketplace_path), marketplace_path)
            marketplace = convert(data, _Marketplace, marketplace_path)
        except InputError as error:
            errors.append(error.message)
            continue
        for index, item in enumerate(marketplace.plugins):
            name = f"plugin {index + 1}"
            try:
                plugin = convert(item, _Plugin, marketplace_path, f"plugins[{index}]")
                name, location = plugin.name, plugin.source
                if isinstance(location, _PluginSource) and location.source != "local":
                    sources.setdefault(name, _parse_plugin_source(location, tree.source))
                    continue
                relative_path = location if isinstance(location, str) else location.path
                base = "" if relative_path.startswith(".") else marketplace.metadata.plugin_root
                parts = split_path(normalize_path(join_path(path, base, relative_path)))
            except InputError as error:
                errors.append(f"{name[:200]}: {error.message}")
                continue
            is_root = parts == split_path(path)
            for skills_path in (to_list(plugin.skills) if is_root else []) or [""]:
                tree.entry_names.setdefault(parts + split_path(skills_path), []).append(name)
            # Entries at the root only group a collection's skills, and share no files.
            if not is_root:
                tree.declared_plugins.setdefault(parts, name)
    return sources, errors


def _parse_plugin_source(location: _PluginSource, parent: Source) -> Source:
    if location.source == "archive":
        source = as_download(parse_source(location.url))
        if source.kind != "download":
            raise InputError("its `url` is not that of an archive")
        return replace(source, sha256=location.sha256.lower().removeprefix("sha256:"))
    if location.source == "npm":
        raise InputError("it is an npm package; install that, then give npm:PACKAGE as the source")
    if location.source not in ("github", "url", "git", "git-subdir"):
        raise InputError(f"skillkit does not fetch sources of the type {location.source[:50]!r}")
    source = parse_linked_source(location.repo or location.url, parent)
    # With the pinned commit as its ref, `update` does not pass what the marketplace approved.
    ref = validate_ref(location.sha.lower() or location.ref or source.ref)
    return replace(source, ref=ref, path=normalize_path(location.path or source.path))
