import os

import pytest
from hypothesis import HealthCheck, settings

# The tests start hundreds of processes, and each would otherwise compile skillkit again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Seeded and without deadlines, so that a slow machine changes no result.
settings.register_profile(
    "default",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)

HOST_DIRECTORY_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"),
    *("GOOSE_PATH_ROOT", "OPENCODE_CONFIG_DIR", "OPENCODE_DB", "CLAUDE_PROJECT_DIR"),
    *("LOCALAPPDATA", "APPDATA", "VSCODE_PORTABLE", "VSCODE_APPDATA"),
)


@pytest.fixture(autouse=True)
def project(tmp_path_factory, monkeypatch):
    """Start each test in an empty project directory, with its own home and state directories."""
    base = tmp_path_factory.mktemp("user")
    for name in ("home", "project"):
        (base / name).mkdir()
    monkeypatch.setenv("HOME", str(base / "home"))
    monkeypatch.setenv("SKILLKIT_HOME", str(base / "state"))
    for name in ("SKILLKIT_PATH", "SKILLKIT_TOKEN", *HOST_DIRECTORY_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(base / "project")
    return base / "project"
