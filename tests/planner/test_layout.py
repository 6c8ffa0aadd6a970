import json
from datetime import date
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit.budget.window import allocate_window
from skillkit.library import Library
from skillkit.planner.plan import Plan, PromptSection
from skillkit.planner.pricing import Usage, get_price_function
from skillkit.planner.report import work_out
from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import Model, Prices, find_model
from tests.planner.support import run_plan
from tests.support import REPOSITORY_ROOT, run_cli, write_files, write_skill

SECTIONS = {
    "timestamp": "1",
    "system": '{ tokens = 3000, changes = "never" }',
    "tools": '{ tokens = 2000, changes = "never" }',
    "documents": "4000",
    "history": "{ tokens = 6000, grows = 500 }",
    "question": "200",
}


def format_sections(order):
    return "[sections]\n" + "".join(f"{name} = {SECTIONS[name]}\n" for name in order.split())


def run_priced_plan(order, price="", cache=""):
    return run_plan(
        f"answer = 300\n{format_sections(order)}[traffic]\nrequests = 2000\n"
        f"[prices]\ninput = 3\ncache_read = 0.30\noutput = 15\n{price}\n"
        f"[cache]\nblock = 128\n{cache}"
    )


def test_window_allocation_matches_worked_example():
    report = run_plan(
        "window = 128_000\nanswer = 1000\n"
        + format_sections("system tools documents history question")
    )
    assert (report["allocation"]["used"], report["allocation"]["free"]) == (16_200, 111_800)
    assert report["this_order"]["stable"] == 5_000


@pytest.mark.parametrize(
    ("order", "cached", "share", "cost", "cache_breaker"),
    [
        ("system tools documents question", 9_979_008, 0.542, 37.26, None),
        ("system documents tools question", 5_885_056, 0.320, 48.31, "documents"),
        ("timestamp system tools documents question", 0, 0, 64.21, "timestamp"),
    ],
)
def test_section_order_determines_cached_tokens_and_cost(order, cached, share, cost, cache_breaker):
    report = run_priced_plan(order)
    totals = report["this_order"]
    assert (totals["cached"], round(totals["cached_share"], 3)) == (cached, share)
    assert (round(totals["cost"], 2), report["breaks_cache"]) == (cost, cache_breaker)
    assert report["best_order"]["cached"] == 9_979_008
    assert report["best_order"]["order"][:2] == ["system", "tools"]


def test_cache_write_price_can_exceed_uncached_cost():
    order = "timestamp system tools documents question"
    report = run_priced_plan(order, "cache_write = 3.75")
    assert round(report["this_order"]["cost"], 2) == 78.01
    assert round(report["cost_uncached"], 2) == 64.21
    breakpoint_report = run_priced_plan(order, "cache_write = 3.75", 'writes = "reused"')
    assert round(breakpoint_report["this_order"]["cost"], 2) == 64.21
    assert round(breakpoint_report["best_order"]["cost"], 2) == 37.27


def test_history_growth_matches_worked_example():
    report = run_plan(
        "window = 128_000\n[sections]\nhistory = { grows = 500 }\nturn = 500\n[traffic]\nturns = 40"
    )
    assert report["history"] == {"resent": 390_000, "rule_of_thumb": 400_000, "falls_out_at": 257}
    assert report["this_order"]["input"] == 410_000


def test_section_name_sets_default_change_frequency():
    report = run_plan(
        "[sections]\ntool_results = 1\nuser_memory = 10\nSystem-Prompt = 3000\n"
        'tools = { text = "hello world" }\nexamples = { tokens = 50, changes = "turn" }\n'
        "[traffic]\nturns = 2"
    )
    best = report["best_order"]
    assert best["order"] == ["System-Prompt", "tools", "user_memory", "tool_results", "examples"]
    assert best["stable"] == 3_002


def test_count_multiplies_section_tokens():
    assert (
        run_plan("[sections]\ncatalog = { tokens = 100, count = 50 }")["allocation"]["used"]
        == 5_000
    )


def test_history_eviction_invalidates_cache_once():
    report = run_plan(
        'window = 32000\n[sections]\nsystem = { tokens = 2000, changes = "never" }\n'
        "history = { grows = 500 }\nquestion = 100\n[traffic]\nturns = 62\n[cache]\nblock = 1"
    )
    assert report["history"]["falls_out_at"] == 61
    before, at, after = report["this_order"]["turns"][59:]
    assert (before["input"], before["cached"]) == (31_600, 31_100)
    assert (at["cached"], after["cached"]) == (2_000, at["input"])


def test_nothing_is_cached_below_the_minimum_or_without_a_cache():
    text = '[sections]\nsystem = { tokens = 3000, changes = "never" }\n[traffic]\nrequests = 2'
    models = ["claude-sonnet-4-6", "claude-haiku-4-5", "gpt-4"]
    cached = [run_plan(text, "--model", name)["this_order"]["cached"] for name in models]
    assert cached == [3_000, 0, 0]


@settings(max_examples=40)
@given(
    fixed_sections=st.lists(
        st.tuples(st.integers(0, 600), st.sampled_from(["never", "conversation", "turn"])),
        min_size=3,
        max_size=3,
    ),
    history_tokens=st.integers(0, 500),
    growth_per_turn=st.integers(1, 900),
    conversations=st.integers(1, 3),
    turns=st.integers(1, 9),
)
def test_best_order_maximizes_cached_tokens(
    fixed_sections, history_tokens, growth_per_turn, conversations, turns
):
    model = Model("m", window=3_000, cache_block=16, prices=Prices(3, 15, 0.3))
    sections = [PromptSection(str(index), *fields) for index, fields in enumerate(fixed_sections)]
    sections.append(PromptSection("history", history_tokens, "grows", growth_per_turn))
    reports = [
        work_out(Plan(model, order, conversations=conversations, turns=turns))
        for order in permutations(sections)
    ]
    max_cached = max(report.this_order.cached for report in reports)
    assert {report.best_order.cached for report in reports} == {max_cached}
    usages = [usage for report in reports for usage in report.this_order.turns]
    assert all(0 <= usage.cached <= usage.input <= 3_000 for usage in usages)


def test_list_price_depends_on_cache_tier_and_date():
    def compute_price(name, usage, price_date=date(2027, 1, 4)):
        return get_price_function(find_model(name), price_date)(usage)

    assert compute_price("claude-sonnet-4-6", Usage(10_000, 6_000, 2_000, 500)) == pytest.approx(
        0.0228
    )
    assert compute_price("gpt-6-astra", Usage(272_000)) == pytest.approx(2.72)
    assert compute_price("gpt-6-astra", Usage(272_001)) == pytest.approx(5.44002)
    assert compute_price("openai/gpt-4o", Usage(1_000, written=1_000)) == pytest.approx(0.0025)
    assert compute_price("gemini-2.5-pro", Usage(1_000)) == pytest.approx(0.0015)
    assert compute_price("gemini-2.5-pro", Usage(1_000), date(2026, 6, 1)) == pytest.approx(0.00125)
    assert get_price_function(Model("unknown-model")) is None


def test_tokens_above_input_limit_are_available_only_for_output():
    model = find_model("gpt-5")
    assert allocate_window(model, {"a": 2_000}, reserve=1_000).free == 270_000
    assert allocate_window(model, {"a": 2_000}, reserve=200_000).free == 198_000


def test_paths_are_relative_to_plan_directory():
    write_skill("agent/skills/pdf", body="Merge the pages.")
    text = """roots = ["skills"]
model = "claude-opus-5"
[sections]
system = { file = "prompt.md", changes = "never" }
catalog = { catalog = true }
loaded = { skills = ["pdf"] }
question = { text = "hello world" }
"""
    write_files("agent", {"plan.toml": text, "prompt.md": " word" * 100})
    allocation = json.loads(run_cli("plan", "agent/plan.toml", "--json").stdout)["allocation"]
    library = Library("agent/skills")
    assert allocation["parts"] == {
        "system": 158,
        "catalog": library.budget("claude-opus-5").window.used,
        "loaded": counter_for("claude-opus-5").count(library.load("pdf")),
        "question": 3,
    }
    assert allocation["margin"] > 22


def test_sample_plan_names_the_section_that_breaks_the_cache():
    output = run_cli("plan", REPOSITORY_ROOT / "examples" / "plan.toml").stdout
    assert "`documents` breaks the cache" in output
    assert "Best order: tools, system, customer, history, documents, question." in output
    assert "The oldest history is first evicted at turn 45." in output
    assert max(map(len, output.splitlines())) <= 80


def test_plan_that_does_not_fit_exits_1():
    write_files(".", {"plan.toml": "window = 1000\nanswer = 200\n[sections]\nsystem = 900"})
    result = run_cli("plan", "plan.toml")
    assert result.exit_code == 1
    assert "100 tokens over the window of 1,000" in result.stdout
    assert "$" not in result.stdout
