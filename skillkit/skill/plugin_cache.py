"""Select the installed, enabled plugins in the directories where hosts store their plugins."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from skillkit.errors import InputError
from skillkit.filesystem import MIB, parse_toml, read_bytes, read_text
from skillkit.hosts import HOSTS, Host, get_host_home
from skillkit.links import check_links
from skillkit.skill.plugins import parse_json_object

PLUGIN_CACHE_PATH = os.path.join(os.sep, "plugins", "cache")
_PLUGIN_HOSTS = ("claude-code", "codex")
_CLAUDE_REGISTRY_PATH = "plugins/installed_plugins.json"
_CLAUDE_PROJECT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_MAX_HOST_FILE_BYTES = 16 * MIB


def get_plugin_cache_roots() -> list[Path]:
    """Return the directory into which each host that has plugins installs them."""
    return [get_host_home(HOSTS[name]) / "plugins" / "cache" for name in _PLUGIN_HOSTS]


def list_enabled_plugins(host: Host, project: Path) -> list[Path]:
    """Return the root of each plugin that `host` has installed and enabled for `project`."""
    if host.name not in _PLUGIN_HOSTS:
        return []
    cache = os.path.realpath(get_host_home(host) / "plugins" / "cache")
    return sorted(map(Path, PluginCacheFilter(project).find_enabled_versions(cache) or ()))


class PluginCacheFilter:
    """Selects the installed, enabled version of each plugin in a host's cache, for `project`.

    A cache has the layout `plugins/cache/MARKETPLACE/PLUGIN/VERSION`, and retains old versions.
    """

    def __init__(self, project: Path | None) -> None:
        self._project = project or Path.cwd()
        self._versions_by_cache: dict[str, set[str] | None] = {}
        self.files_read: list[str] = []  # A change in one of these may change the selection.

    def select_directories(self, parent: str, names: Sequence[str]) -> tuple[str, ...]:
        """Return those subdirectories `names` of the real path `parent` that may be searched."""
        prefix, _, suffix = parent.partition(PLUGIN_CACHE_PATH)
        is_above_versions = suffix[:1] in ("", os.sep) and suffix.count(os.sep) < 3
        cache = prefix + PLUGIN_CACHE_PATH
        if not is_above_versions or (versions := self.find_enabled_versions(cache)) is None:
            return tuple(names)
        start = parent + os.sep
        allowed = {v[len(start) :].partition(os.sep)[0] for v in versions if v.startswith(start)}
        return tuple(name for name in names if name in allowed)

    def find_enabled_versions(self, cache: str) -> set[str] | None:
        """Return the enabled version directories in `cache`, or None if no host owns it."""
        if cache not in self._versions_by_cache:
            home = Path(cache).parent.parent
            claude_cache, codex_cache = map(os.path.realpath, get_plugin_cache_roots())
            versions = None
            if cache == codex_cache or home.name == ".codex":
                versions = self._find_codex_versions(home)
            elif cache == claude_cache or os.path.exists(home / _CLAUDE_REGISTRY_PATH):
                versions = self._find_claude_versions(home)
            self._versions_by_cache[cache] = versions
        return self._versions_by_cache[cache]

    def _find_claude_versions(self, home: Path) -> set[str]:
        user_choices, shared_choices, local_choices = (
            _get_table(self._read_file(path), "enabledPlugins")
            for path in (
                home / "settings.json",
                *map(self._project.joinpath, _CLAUDE_PROJECT_SETTINGS),
            )
        )
        # A project's files are untrusted, so they cannot undo the user's choice.
        choices = [*user_choices.items(), *(shared_choices | local_choices).items()]
        disabled_ids = {plugin_id for plugin_id, is_enabled in choices if is_enabled is False}
        registry = _get_table(self._read_file(home / _CLAUDE_REGISTRY_PATH), "plugins")
        versions = set()
        for plugin_id, records in registry.items():
            # Version 1 of the registry has one record for a plugin; version 2 has one per scope.
            paths = [
                os.path.realpath(os.path.expanduser(str(record.get("installPath"))))
                for record in (records if isinstance(records, list) else [records])
                if isinstance(record, dict) and self._applies_to_project(record.get("projectPath"))
            ]
            if paths and plugin_id not in disabled_ids:
                versions.add(max(paths, key=_get_version_key))
        return versions

    def _applies_to_project(self, project_path: object) -> bool:
        return not project_path or os.path.realpath(self._project) == os.path.realpath(
            str(project_path)
        )

    def _find_codex_versions(self, home: Path) -> set[str]:
        versions = set()
        for plugin_id, entry in _get_table(
            self._read_file(home / "config.toml"), "plugins"
        ).items():
            plugin, _, marketplace = plugin_id.rpartition("@")
            if isinstance(entry, dict) and entry.get("enabled") is not False:
                with suppress(OSError, ValueError):
                    children = (home / "plugins" / "cache" / marketplace / plugin).iterdir()
                    paths = [str(child) for child in children if child.is_dir()]
                    versions.add(max(paths, key=_get_version_key))
        return versions

    def _read_file(self, path: Path) -> dict[str, object]:
        """Return the table in a host's JSON or TOML file. Its defects are the host's to report."""
        self.files_read.append(str(path))
        with suppress(InputError):
            check_links(path)
            if path.suffix == ".toml":
                return parse_toml(read_text(path, _MAX_HOST_FILE_BYTES), path)
            return parse_json_object(read_bytes(path, _MAX_HOST_FILE_BYTES))
        return {}


def _get_table(table: dict[str, object], key: str) -> dict[str, object]:
    value = table.get(key)
    return value if isinstance(value, dict) else {}


def _get_version_key(path: str) -> tuple[bool, list[int], bool, str]:
    """Order version directories as Codex does: `local` is highest, then by semantic version."""
    name = os.path.basename(path)
    release, _, prerelease = name.partition("-")
    numbers = [int(digits) for digits in re.findall(r"[0-9]{1,18}", release)]
    return name == "local", numbers, not prerelease, name
