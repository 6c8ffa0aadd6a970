"""The real Codex, Gemini CLI and OpenCode, configured for a mock model with all telemetry off."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import write_files

PROGRAMS_DIRECTORY = os.environ.get("SKILLKIT_HOST_PROGRAMS", "")
PORT = 8099  # Each run has its own network namespace.
URL = f"http://127.0.0.1:{PORT}"
# For each host: the program, its arguments before the prompt, and those that resume a session.
COMMANDS = {
    "codex": (".bin/codex", ["exec", "--dangerously-bypass-hook-trust"], ["resume", "--last"]),
    "gemini-cli": (".bin/gemini", ["-m", "gemini-2.5-flash"], ["--resume", "latest"]),
    "opencode": ("opencode-linux-x64/bin/opencode", ["run"], ["--continue"]),
}
VARIABLES = {
    "codex": {},
    "gemini-cli": {
        "GOOGLE_GEMINI_BASE_URL": URL,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    },
    "opencode": {
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "npm_config_offline": "true",
    },
}
CONTEXT_WINDOW_TOKENS = 1_000_000
CODEX_CONFIG = f"""\
model = "{{model}}"
model_provider = "mock"
model_auto_compact_token_limit = {CONTEXT_WINDOW_TOKENS // 10}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
otel.metrics_exporter = "none"

[model_providers.mock]
name = "mock"
base_url = "{URL}/v1"
wire_api = "responses"
"""
GEMINI_CONFIG = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "tools": {"allowed": ["activate_skill"]},
}
OPENCODE_CONFIG = {
    "model": "mock/m",
    "enabled_providers": ["mock"],
    "autoupdate": False,
    "share": "disabled",
    "provider": {
        "mock": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"},
            "models": {"m": {"limit": {"context": CONTEXT_WINDOW_TOKENS, "output": 1_000}}},
        }
    },
}


def configure_hosts(*, codex_model="mock", is_trusted=True):
    """Make the working directory a git project, and write each host's user settings."""
    subprocess.run(["git", "init", "-q"], check=True)
    trust = f'\n[projects."{Path.cwd()}"]\ntrust_level = "trusted"\n' if is_trusted else ""
    files = {
        ".codex/config.toml": CODEX_CONFIG.format(model=codex_model) + trust,
        ".gemini/settings.json": json.dumps(GEMINI_CONFIG, indent=2),
        ".config/opencode/opencode.json": json.dumps(OPENCODE_CONFIG, indent=2),
    }
    write_files(Path.home(), files)


def run_host(
    host, prompt="hello", *, calls=(), options=(), resume=False, input_tokens=10, search_path=()
):
    """Send `prompt` to `host`, whose model makes `calls`. Return the requests to the model.

    The model reports `input_tokens` as its usage, which can start a compaction. `search_path`
    lists additional directories for the host's PATH.
    """
    program, arguments, resume_arguments = COMMANDS[host]
    arguments = [*arguments, *options, *(resume_arguments if resume else [])]
    arguments += ["-p", prompt] if host == "gemini-cli" else [prompt]
    path = [*map(str, search_path), os.path.dirname(shutil.which("node")), os.defpath]
    plan = {
        "command": [os.path.join(PROGRAMS_DIRECTORY, "node_modules", program), *arguments],
        "env": {"HOME": str(Path.home()), "PATH": os.pathsep.join(path), **VARIABLES[host]},
        "calls": list(calls),
        "input_tokens": input_tokens,
        "port": PORT,
    }
    # The PID namespace ends every process that the host starts.
    unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]
    unshare += ["--map-root-user"] if os.getuid() else []
    process = subprocess.run(
        [*unshare, sys.executable, Path(__file__).with_name("confined.py")],
        input=json.dumps(plan),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    result = json.loads(process.stdout)
    assert result["exit_code"] == 0, result["output"]
    return result["requests"]


def extract_text(value):
    """Return every string in a request, joined by newlines."""
    if isinstance(value, dict | list):
        return "\n".join(map(extract_text, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""
