import json

from tests.mock_provider import ToolCall
from tests.support import run_cli, write_skill

PDF = "Merges and splits PDF documents. Use when the user wants to combine or reorder pages."
PHOTO = "Resizes and crops photos. Use when an image is too large or needs a thumbnail."


def format_triggers(positives=(), negatives=()):
    pairs = [*((query, True) for query in positives), *((query, False) for query in negatives)]
    entries = [{"query": query, "should_trigger": label} for query, label in pairs]
    return json.dumps(entries, indent=1)


def write_tested_skill(name, description, positives=(), negatives=(), **options):
    files = {"evals/triggers.json": format_triggers(positives, negatives)}
    return write_skill(f"skills/{name}", description, files=files, **options)


def get_report(*arguments, exit_code=0):
    result = run_cli("eval", "--json", *arguments)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def get_only_result(*arguments, exit_code=0):
    [result] = get_report(*arguments, exit_code=exit_code)["skills"]
    return result


def list_values(result, key):
    return [query[key] for query in result["queries"]]


def get_unwrapped_output(*arguments):
    return " ".join(run_cli("eval", *arguments).output.split())


def make_load_call(name):
    return ToolCall("load_skill", {"name": name})
