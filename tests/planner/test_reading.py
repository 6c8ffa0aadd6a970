import random

import pytest
import tomlkit

from tests.support import run_cli, write_files

MINIMAL_SECTIONS = "[sections]\na = 1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`sections` is missing"),
        ("[sections", "not valid TOML"),
        ("modle = 'x'\n" + MINIMAL_SECTIONS, "Did you mean: model"),
        ("model = 'unknown-model'\n" + MINIMAL_SECTIONS, "unknown model"),
        (MINIMAL_SECTIONS + "window = 8000", "Move it above [sections]"),
        ("[[sections]]\nname = 'a'", "Make it one table"),
        ("window = 32,000\n" + MINIMAL_SECTIONS, "Write numbers as 32_000"),
        ("[sections]\nskills = ['pdf']", '{ skills = ["NAME"] }'),
        ("[sections]\na = -1", "`sections.a` is -1"),
        ("[sections]\na = 3.500", "`sections.a` is 3.5"),
        ("[sections]\na = 'prompt.md'", '{ file = "PATH" }'),
        ("[sections]\na = { tokens = 1, text = 'x' }", "has `tokens` and `text`"),
        ("[sections]\na = { changes = 'never' }", "has no size"),
        ("[sections]\na = { tokens = 1, changes = 'daily' }", "one of conversation, never, turn"),
        ("[sections]\na = { file = 'missing.md' }", "`sections.a.file` names 'missing.md'"),
        ("[sections]\na = { skills = ['missing'] }", "`sections.a.skills` cannot be loaded"),
        ("[sections]\na = { grows = 1 }\nb = { grows = 1 }", "`sections.b` grows, and so does"),
        (MINIMAL_SECTIONS + "[traffic]\nturns = 10_001", "from 1 to 10,000"),
        (
            MINIMAL_SECTIONS + "[traffic]\nrequests = 5\nturns = 2",
            "`traffic.requests` is ambiguous",
        ),
        (MINIMAL_SECTIONS + "[prices]\ninput = nan\noutput = 1", "`prices.input` is nan"),
        ("answer = 9\nreserve = 1\n" + MINIMAL_SECTIONS, "at least the answer"),
        ("date = 'soon'\n" + MINIMAL_SECTIONS, "`date` is 'soon'"),
        ("[local]\nlayers = 2", "`local.kv_heads` is missing"),
    ],
)
def test_malformed_plan_error_names_field_and_cause(text, message):
    write_files(".", {"plan.toml": text})
    result = run_cli("plan", "plan.toml")
    assert result.exit_code == 2
    assert message in result.stderr


def test_arbitrary_field_value_never_crashes_plan():
    rng = random.Random(5)
    edge_values = [
        0,
        -1,
        1,
        1e20,
        1e-20,
        10**18,
        float("inf"),
        "",
        "\0",
        True,
        False,
        [],
        [0],
        {},
        {"a": 1},
    ]
    exit_codes = set()
    for _ in range(200):
        plan = {
            "window": 9_000,
            "answer": 10,
            "sections": {"a": {"tokens": 5, "count": 2}, "b": {"grows": 9}, "c": {"text": "hi"}},
            "traffic": {"conversations": 2, "turns": 3},
            "prices": {"input": 1, "output": 2, "cache_read": 0.1},
            "cache": {"block": 4, "minimum": 1},
            "local": {"layers": 2, "kv_heads": 2, "head_size": 8, "hidden_size": 9, "context": 7},
            "gpu": {"memory_gb": 8, "overhead_gb": 1, "tflops": 1, "bandwidth_gb_s": 1},
        }
        plan["local"] |= {"parameters": 1e6, "weight_bits": 4}
        tables = [plan, *plan["sections"].values(), *(t for t in plan.values() if type(t) is dict)]
        for table in rng.sample(tables, rng.randint(1, 2)):
            table[rng.choice(list(table))] = rng.choice(edge_values)
        write_files(".", {"plan.toml": tomlkit.dumps(plan)})
        exit_codes.add(run_cli("plan", "plan.toml").exit_code)
    assert exit_codes == {0, 1, 2}
