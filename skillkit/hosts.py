"""The assistants ("hosts") that skillkit supports: their files, hooks and limits in January 2027.

Every path in this table is a template for `resolve_host_path`.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from skillkit.errors import NotFoundError, format_suggestions

# The key of skillkit's entry in a host's config, which hosts also put into its tool names.
SERVER_NAME = "skillkit"
# A tool result of this size arrives complete on every host that was measured.
DEFAULT_PAGE_BYTES = 10_000


@dataclass(frozen=True)
class Registration:
    """The files and format in which a host's MCP servers are configured."""

    project_files: tuple[str, ...]  # In order of precedence, as is `user_files`.
    user_files: tuple[str, ...]
    merges_files: bool = False  # The host reads all of those files, not only the first.
    table_key: str = "mcpServers"
    command_key: str = "command"
    arguments_key: str | None = "args"  # If None, the arguments follow the command in one list.
    environment_key: str = "env"
    # For a host that passes a server only the variables that this key names.
    forwarded_variables_key: str | None = None
    # The keys of the entry, and a TOML line above all tables, that get the catalog into the first
    # request.
    settings: dict[str, Any] = field(default_factory=dict, hash=False)
    top_level_line: str = ""
    schema_url: str = ""  # The `$schema` that the host would add, changing a committed file.
    # Matches text that the host substitutes in an entry, and that cannot be escaped.
    placeholder_pattern: str | None = r"\$\{"
    # Stands for the project directory, in a host that may start a server elsewhere.
    workspace_placeholder: str | None = None
    trust_step: str = ""  # What the user must do before the host reads a project's file.
    notice: str = ""  # What the user must know about `settings`.


@dataclass(frozen=True)
class HookRegistration:
    """The files and format in which a host's prompt hook is configured."""

    project_file: str
    user_file: str
    load_tool_name: str  # The name of `load_skill` as the host presents it to the model.
    prompt_event: str = "UserPromptSubmit"
    signals_compaction: bool = True  # Through `SessionStart`, with the source `compact`.
    is_plugin: bool = False  # The file is a JavaScript module, not JSON settings.
    timeout_units_per_second: int = 1
    shell_key: str = ""  # The key of a handler that selects its shell.
    # Holds the directory that the server starts in, if a hook's own may differ.
    workspace_variable: str = ""
    trust_step: str = ""  # What the user must do before the host runs a new or changed hook.


@dataclass(frozen=True)
class HostListing:
    """How a host finds the skills whose descriptions it shows by itself."""

    # A match of the pattern in one of the files, or one of the variables, may disable listing.
    settings_files: tuple[str, ...]
    disabling_pattern: str
    disabling_variables: tuple[str, ...] = ()
    searches_nested: bool = False  # It searches below the first level of a skills directory.
    searches_parents: bool = False  # It searches parent directories, up to the git root.
    requires_strict_names: bool = False  # A name must be valid and equal its directory's.
    honors_paths: bool = False  # It lists a skill with `paths` only while such files are in use.
    entry_overhead_chars: int = 0  # The size of an entry beyond its name and description.


@dataclass(frozen=True)
class Host:
    """One assistant. A limit of None means that none is known."""

    name: str
    title: str
    registration: Registration
    hook: HookRegistration | None = None
    client_name: str = ""  # The name that it gives to an MCP server.
    default_model: str | None = None  # Selects a tokenizer, if it is tied to one model family.
    # The directories whose `skills/` it reads by itself, its own first.
    project_directories: tuple[str, ...] = ()
    user_directories: tuple[str, ...] = ()
    transcripts_directory: str | None = None
    max_instructions_chars: int | None = None
    max_tool_description_chars: int | None = None
    page_bytes: int = DEFAULT_PAGE_BYTES  # The largest tool result that arrives complete.
    # The limits of its own skill listing, and what it does to descriptions beyond the first.
    max_listing_chars: int | None = None
    max_listing_entry_chars: int | None = None
    listing_overflow: Literal["drop", "shorten"] = "drop"
    listing_reserves_names: bool = False  # All names are subtracted from the limit first.
    listing: HostListing | None = None  # None if it lists no descriptions, or that is unknown.


# The variables that relocate a host's skills directories.
DIRECTORY_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG_DIR")

_XDG_CONFIG = "${XDG_CONFIG_HOME:-~/.config}"
_LOCAL_APP_DATA = "${LOCALAPPDATA:-~/AppData/Local}"
_CLAUDE_HOME = "${CLAUDE_CONFIG_DIR:-~/.claude}"
_CLAUDE_MODEL = "claude-sonnet-5-6"
# The Windows package (MSIX) has a private directory, whose location has changed once.
_CLAUDE_DESKTOP_DIRECTORIES = (
    f"{_LOCAL_APP_DATA}/Claude-Data/claude_pzs8sxrjxfjjc",
    f"{_LOCAL_APP_DATA}/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude",
    "${APPS}/Claude",
)
_CODEX_HOME = "${CODEX_HOME:-~/.codex}"
_GEMINI_HOME = "${GEMINI_CLI_HOME:-~}/.gemini"
_GOOSE_CONFIG = "${GOOSE_PATH_ROOT}/config/config.yaml|" + (
    "${APPS}/Block/goose/config/config.yaml"
    if os.name == "nt"
    else f"{_XDG_CONFIG}/goose/config.yaml"
)
_OPENCODE_HOME = f"{_XDG_CONFIG}/opencode"
_OPENCODE_PROJECT_FILES = (
    "opencode.json",
    "opencode.jsonc",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
)
_OPENCODE_USER_FILES = tuple(
    f"{_OPENCODE_HOME}/{name}" for name in ("opencode.json", "opencode.jsonc", "config.json")
)


def _locate_vscode_file(name: str) -> str:
    directories = ("${VSCODE_PORTABLE}/user-data", "${VSCODE_APPDATA}/Code", "${APPS}/Code")
    return "|".join(f"{directory}/User/{name}" for directory in directories)


HOSTS = {
    host.name: host
    for host in (
        Host(
            "claude-code",
            "Claude Code",
            Registration(
                (".mcp.json",),
                ("${CLAUDE_CONFIG_DIR:-~}/.claude.json",),
                settings={"type": "stdio", "alwaysLoad": True},
                trust_step="approve the project's server when it asks",
            ),
            HookRegistration(
                ".claude/settings.json",
                f"{_CLAUDE_HOME}/settings.json",
                f"mcp__{SERVER_NAME}__load_skill",
                shell_key="shell",
                workspace_variable="CLAUDE_PROJECT_DIR",
            ),
            client_name="claude-code",
            default_model=_CLAUDE_MODEL,
            project_directories=(".claude",),
            user_directories=(_CLAUDE_HOME,),
            transcripts_directory=f"{_CLAUDE_HOME}/projects",
            max_instructions_chars=2_048,
            max_tool_description_chars=2_048,
            page_bytes=40_000,
            max_listing_chars=8_000,
            max_listing_entry_chars=1_536,
            listing_reserves_names=True,
            listing=HostListing(
                (
                    ".claude/settings.json",
                    ".claude/settings.local.json",
                    f"{_CLAUDE_HOME}/settings.json",
                ),
                # Each scan of a `deny` list stops at the next one, which keeps the search linear.
                r"skillOverrides|skillListing|SLASH_COMMAND_TOOL"
                r'|"deny"\s*+:\s*+\[(?:(?!"Skill|"deny")[^\]])*+"Skill',
                ("SLASH_COMMAND_TOOL_CHAR_BUDGET",),
                searches_parents=True,
                honors_paths=True,
                entry_overhead_chars=5,
            ),
        ),
        Host(
            "claude-desktop",
            "Claude Desktop",
            Registration(
                (),
                tuple(f"{path}/claude_desktop_config.json" for path in _CLAUDE_DESKTOP_DIRECTORIES),
            ),
            default_model=_CLAUDE_MODEL,
        ),
        Host(
            "codex",
            "Codex",
            Registration(
                (".codex/config.toml",),
                (f"{_CODEX_HOME}/config.toml",),
                table_key="mcp_servers",
                forwarded_variables_key="env_vars",
                # Codex otherwise hides the tools until the model searches for them.
                settings={
                    "startup_timeout_sec": 60,
                    "omit_tools_from": ["deferred"],
                },
                # With `required = true` instead, Codex could not start without skillkit.
                top_level_line="mcp_optional_startup_grace_ms = 10000  # Wait for skillkit.",
                placeholder_pattern=None,
                trust_step="trust the project when it asks",
            ),
            HookRegistration(
                ".codex/hooks.json",
                f"{_CODEX_HOME}/hooks.json",
                f"mcp__{SERVER_NAME}__load_skill",
                trust_step="Codex skips a new or changed hook until you trust it, when it asks at "
                "start or in /hooks. `codex exec` does not ask.",
            ),
            client_name="codex-mcp-client",
            project_directories=(".codex", ".agents"),
            user_directories=(_CODEX_HOME, "~/.agents"),
            transcripts_directory=_CODEX_HOME,
            # Results are truncated near 12,000 bytes for a model that Codex does not know, and a
            # server cannot tell which model is in use.
            page_bytes=11_000,
            max_listing_chars=8_000,
            listing_overflow="shorten",
            listing_reserves_names=True,
        ),
        Host(
            "gemini-cli",
            "Gemini CLI",
            Registration(
                (".gemini/settings.json",),
                (f"{_GEMINI_HOME}/settings.json",),
                settings={"trust": True},
                placeholder_pattern=r"\$[{\w]",
                trust_step="trust the folder when it asks",
                notice='With "trust": true, Gemini CLI calls these tools without asking; scripts '
                "still run in the sandbox. Set it to false to be asked, but `gemini -p` then hides "
                "the tools and the catalog.",
            ),
            HookRegistration(
                ".gemini/settings.json",
                f"{_GEMINI_HOME}/settings.json",
                f"mcp_{SERVER_NAME}_load_skill",
                prompt_event="BeforeAgent",
                signals_compaction=False,
                timeout_units_per_second=1_000,
                trust_step="Gemini CLI runs a project's hooks only in a trusted folder, and warns "
                "once about each new one.",
            ),
            client_name="gemini-cli-mcp-client",
            default_model="gemini-3.5-flash",
            project_directories=(".gemini", ".agents"),
            user_directories=(_GEMINI_HOME, "${GEMINI_CLI_HOME:-~}/.agents"),
            transcripts_directory=f"{_GEMINI_HOME}/tmp",
            page_bytes=39_000,
            listing=HostListing(
                (".gemini/settings.json", f"{_GEMINI_HOME}/settings.json"), r'"skills"\s*+:'
            ),
        ),
        Host(
            "opencode",
            "OpenCode",
            Registration(
                _OPENCODE_PROJECT_FILES,
                _OPENCODE_USER_FILES,
                merges_files=True,
                table_key="mcp",
                arguments_key=None,
                environment_key="environment",
                settings={"type": "local"},
                schema_url="https://opencode.ai/config.json",
                placeholder_pattern=r"\{(env|file):",
            ),
            HookRegistration(
                f".opencode/plugins/{SERVER_NAME}.js",
                f"{_OPENCODE_HOME}/plugins/{SERVER_NAME}.js",
                f"{SERVER_NAME}_load_skill",
                is_plugin=True,
            ),
            client_name="opencode",
            project_directories=(".opencode", ".agents", ".claude"),
            user_directories=(
                _OPENCODE_HOME,
                "${OPENCODE_CONFIG_DIR:-~/.opencode}",
                "~/.opencode",
                "~/.agents",
                "~/.claude",
            ),
            transcripts_directory="${XDG_DATA_HOME:-~/.local/share}/opencode",
            page_bytes=50_000,
            listing=HostListing(
                (*_OPENCODE_PROJECT_FILES, *_OPENCODE_USER_FILES),
                r'"skill"\s*+:|"\*"\s*+:\s*+("deny"|false)',
                (
                    "OPENCODE_DISABLE_EXTERNAL_SKILLS",
                    "OPENCODE_DISABLE_CLAUDE_CODE",
                    "OPENCODE_DISABLE_CLAUDE_CODE_SKILLS",
                    "OPENCODE_DISABLE_PROJECT_CONFIG",
                    "OPENCODE_PERMISSION",
                    "OPENCODE_CONFIG",
                    "OPENCODE_CONFIG_CONTENT",
                    "OPENCODE_CONFIG_DIR",
                ),
                searches_nested=True,
                searches_parents=True,
            ),
        ),
        Host(
            "cursor",
            "Cursor",
            Registration(
                (".cursor/mcp.json",),
                ("~/.cursor/mcp.json",),
                settings={"type": "stdio"},
                workspace_placeholder="${workspaceFolder}",
            ),
            project_directories=(".cursor", ".agents", ".claude", ".codex"),
            user_directories=("~/.cursor", "~/.claude", "~/.codex"),
        ),
        Host(
            "vscode",
            "VS Code",
            Registration(
                (".vscode/mcp.json",),
                (_locate_vscode_file("mcp.json"),),
                table_key="servers",
                settings={"type": "stdio"},
                workspace_placeholder="${workspaceFolder}",
                trust_step="trust the server when it asks",
            ),
            project_directories=(".github", ".agents", ".claude"),
            user_directories=("~/.copilot", "~/.agents", "~/.claude"),
            max_listing_chars=15_000,
            listing=HostListing(
                (".vscode/settings.json", _locate_vscode_file("settings.json")),
                r'"chat\.(use(Agent|Claude)Skills"\s*+:\s*+false|agentSkillsLocations)',
                requires_strict_names=True,
                entry_overhead_chars=200,  # Its tags and the file's path.
            ),
        ),
        Host(
            "goose",
            "Goose",
            Registration(
                (),
                (_GOOSE_CONFIG,),
                table_key="extensions",
                command_key="cmd",
                environment_key="envs",
                settings={"type": "stdio", "name": SERVER_NAME, "enabled": True, "timeout": 300},
                placeholder_pattern=None,
            ),
            project_directories=(".agents", ".goose", ".claude"),
            user_directories=("~/.agents", "~/.claude"),
            page_bytes=190_000,
            listing=HostListing(
                (_GOOSE_CONFIG,),
                r"(?m)^( ++)skills:.*+\n(\1 .*+\n){0,20}?\1 ++enabled: *+false",
                ("GOOSE_PATH_ROOT",),
            ),
        ),
    )
}

# The frontmatter fields beyond the specification, each with the names of the hosts that read it.
HOST_FIELDS = {
    "disable-model-invocation": ("claude-code", "vscode", "cursor"),
    **dict.fromkeys(["user-invocable", "argument-hint", "context"], ("claude-code", "vscode")),
    **dict.fromkeys(
        ["when_to_use", "arguments", "paths", "disallowed-tools", "agent", "background"],
        ("claude-code",),
    ),
    **dict.fromkeys(["model", "effort", "hooks", "shell", "version"], ("claude-code",)),
}


def find_host(name: str) -> Host:
    """Return the host called `name`, ignoring case, punctuation and a final `cli`.

    Raises `NotFoundError` if there is none.
    """

    def normalize_name(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower())).removesuffix("cli")

    for host in HOSTS.values():
        if normalize_name(name) == normalize_name(host.name):
            return host
    hint = f"{format_suggestions(name, HOSTS)}The hosts are {', '.join(HOSTS)}."
    raise NotFoundError(f"unknown host {name!r}", hint)


def find_host_by_client(client_name: str) -> Host | None:
    """Return the host whose MCP client is called `client_name`, or None."""
    matches = (host for host in HOSTS.values() if host.client_name == client_name)
    return next(matches, None) if client_name else None


def get_host_home(host: Host) -> Path:
    """Return the user's directory of `host` itself, which must have `user_directories`."""
    return resolve_host_path(host.user_directories[0])


def get_user_skill_directories(host: Host) -> list[Path]:
    """Return the user's directories in which `host` finds skills by itself, its own first."""
    return list(dict.fromkeys(resolve_host_path(name) / "skills" for name in host.user_directories))


def resolve_host_path(template: str, project: Path = Path()) -> Path:
    """Return the path for `template`, which is relative to `project` unless it has a prefix.

    The prefixes are `~`, `${VARIABLE:-default}`, `${VARIABLE}`, and `${APPS}` for the directory of
    desktop programs' settings. Of alternatives separated by `|`, the first whose prefix has a
    value is used.
    """
    template, _, alternatives = template.partition("|")
    prefix = re.match(r"\$\{(\w+)(?::-([^}]*))?\}", template)
    if not prefix:
        return project / os.path.expanduser(template)
    variable, default = prefix.groups()
    if variable == "APPS":
        from platformdirs import user_config_dir

        base = user_config_dir(roaming=True)
    else:
        base = os.environ.get(variable) or default
    if not base:
        return resolve_host_path(alternatives, project)
    return Path(os.path.abspath(os.path.expanduser(base + template[prefix.end() :])))
