"""Find the plugin that contains a skill. A plugin is a directory whose skills share files."""

import json
import os
from contextlib import suppress
from pathlib import Path

from skillkit.config import PROJECT_STORE, get_user_store_directory
from skillkit.errors import InputError
from skillkit.filesystem import MIB, read_bytes
from skillkit.links import check_links

# A host's own manifest locations, relative to the plugin root.
HOST_MANIFEST_PATHS = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json")
AGENT_PLUGIN_MANIFEST_PATH = "plugin.json"


def is_agent_plugin_manifest(data: bytes) -> bool:
    """Return whether a `plugin.json` with content `data` follows the Agent Plugins standard.

    Many unrelated programs have a file of that name.
    """
    return "agent-plugins.org/" in str(parse_json_object(data).get("$schema"))


def find_plugin_root(skill_directory: Path) -> Path | None:
    """Return the root of the plugin that contains the real path `skill_directory`, or None.

    The search stops at a repository's root, at the home directory and at a hidden directory, so a
    skill in `.claude/skills` is not part of a plugin that its project happens to be.
    """
    home = Path(os.path.realpath(Path.home()))
    skills_parent = None
    for directory in (skill_directory, *skill_directory.parents):
        if directory.name.startswith(".") or directory in (home, directory.parent):
            break
        if _read_manifest(directory) is not None:
            return directory
        if os.path.isdir(f"{directory}/.claude-plugin"):
            # A marketplace can list a plugin that has no manifest, only a `skills` directory.
            return skills_parent or directory
        if os.path.exists(f"{directory}/.git"):
            break
        if directory.name == "skills":
            skills_parent = skills_parent or directory.parent
    return None


def is_in_installed_plugin(skill_directory: Path) -> bool:
    """Return whether `skill_directory` is inside a plugin that `install` has put in a store."""
    directory = Path(os.path.realpath(skill_directory))
    user_store = get_user_store_directory().resolve()
    is_in_store = any(p.match(PROJECT_STORE) or p == user_store for p in directory.parents)
    return is_in_store and find_plugin_root(directory) is not None


def read_plugin_name(plugin_root: Path) -> str | None:
    """Return the name in the manifest of the plugin at `plugin_root`, or None if it has none."""
    name = parse_json_object(_read_manifest(plugin_root) or b"").get("name")
    return name if isinstance(name, str) else None


def _read_manifest(directory: Path) -> bytes | None:
    for relative_path in (*HOST_MANIFEST_PATHS, AGENT_PLUGIN_MANIFEST_PATH):
        if os.path.lexists(path := f"{directory}/{relative_path}"):
            with suppress(InputError):
                check_links(path)
                data = read_bytes(path, MIB)
                if relative_path in HOST_MANIFEST_PATHS or is_agent_plugin_manifest(data):
                    return data
    return None


def parse_json_object(data: bytes) -> dict[str, object]:
    """Return the JSON object in `data`, or {} if `data` is invalid or has another type."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}
