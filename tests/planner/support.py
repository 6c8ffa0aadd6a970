import json

from tests.support import run_cli, write_files


def run_plan(text, *arguments, files=None):
    """Write the plan `text` and `files`, run `plan --json`, and return its report."""
    write_files(".", {"plan.toml": text, **(files or {})})
    result = run_cli("plan", "plan.toml", "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
