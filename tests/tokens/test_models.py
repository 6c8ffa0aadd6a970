import pytest

from skillkit.config import get_user_config_path
from skillkit.errors import InputError, NotFoundError
from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import Prices, find_model
from tests.support import write_files


def test_window_differs_from_input_limit():
    model = find_model("gpt-5")
    assert (model.window, model.input_limit, model.output_limit) == (400_000, 272_000, 128_000)
    assert find_model().name == "gpt-5.6-sol"


@pytest.mark.parametrize(
    ("name", "tokenizer", "window"),
    [
        ("gpt-4o-2024-08-06", "o200k_base", 128_000),
        ("GPT-4o", "o200k_base", 128_000),
        ("gpt-4-0613", "cl100k_base", 8_192),
        ("gpt-4-1106-preview", "cl100k_base", 128_000),
        ("openai/gpt-4.1-mini", "o200k_base", 1_047_576),
        ("ft:gpt-4o-mini-2024-07-18:acme::abc", "o200k_base", 128_000),
        ("claude-haiku-4-5-20251001", "claude-3", 200_000),
        ("claude-opus-4-7@20260101", "claude", 1_000_000),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-3", 200_000),
        ("anthropic/claude-sonnet-4.6", "claude-3", 1_000_000),
        ("models/gemini-2.5-pro", "gemini", 1_048_576),
        ("cl100k_base", "cl100k_base", None),
        ("gemini-4-argon", "gemini", 1_048_576),
        ("gemini-flash-latest", "gemini", 1_048_576),
        ("google-vertex:gemini-pro-latest", "gemini", 1_048_576),
        ("vertex_ai/gemini-4-neon", "gemini", 1_048_576),
        ("publishers/google/models/gemini-4-carbon", "gemini", 1_048_576),
        ("claude-mythos-5-2", "claude", 1_000_000),
        ("claude-opus-5-latest", "claude", 1_000_000),
        ("openrouter/anthropic/claude-opus-5.6", "claude", 1_000_000),
        ("bedrock/converse/global.anthropic.claude-opus-5-v1:0", "claude", 1_000_000),
        ("gateway/openai-responses:gpt-6-sol", "gpt-6", 1_050_000),
        ("~anthropic/claude-opus-latest", "claude", 1_000_000),
        ("openrouter/~openai/gpt-latest", "gpt-6", 1_050_000),
        ("vertex_ai/claude-opus-4-6@default", "claude-3", 1_000_000),
        ("databricks/databricks-claude-sonnet-4-6", "claude-3", 1_000_000),
        ("github_copilot/gpt-5", "o200k_base", 400_000),
        ("gpt-5.3-chat-latest", "o200k_base", 128_000),
    ],
)
def test_prefixed_and_dated_names_resolve(name, tokenizer, window):
    model = find_model(name)
    assert (model.name, model.tokenizer, model.window) == (name, tokenizer, window)


def test_unknown_model_error_suggests_names_and_window_parameter():
    with pytest.raises(NotFoundError, match=r"(?s)Did you mean: gpt-4o.*`window=`"):
        find_model("gpt4o")


def test_lenient_lookup_returns_estimate_without_limits():
    names = ["unknown-model", "claude-opus-9", "gpt-9", "anthropic/claude-next"]
    models = [find_model(name, lenient=True) for name in names]
    assert [model.tokenizer for model in models] == ["generic", "claude", "gpt-6", "claude"]
    assert not any(
        model.window or model.input_limit or counter_for(model).exact for model in models
    )


def test_version_1_settings_override_and_extend_the_table():
    user = """version = 1
[models."gpt-4o"]
window = 64_000
output_limit = 2_000
[models.house]
like = "claude-opus-5"
prices = { input = 1, output = 2.5 }
"""
    project = 'version = 1\n[models."gpt-4o"]\nwindow = 32_000\n[models.tiny]\ninput_limit = 900\n'
    write_files(".", {get_user_config_path(): user, "skillkit.toml": project})
    model = find_model("gpt-4o")
    assert (model.input_limit, model.output_limit, model.tokenizer) == (32_000, 2_000, "o200k_base")
    assert (find_model("house").family, find_model("house").prices) == ("anthropic", Prices(1, 2.5))
    assert find_model("tiny").window == 900


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[models.a]\nwindow = "8k"', r"`models.a.window` is '8k'"),
        ("[models.a]\nwindwo = 5", "Did you mean: window"),
        ("[models.gpt-4.1]\nwindow = 5", "Quote a name"),
        ('[models.a]\nlike = "nothing"', "`models.a.like`"),
        ("[models.a]\ntool_prompt = [1]", "a list of 2 values"),
        ("[models.a]\nprices = { input = 1 }", "`models.a.prices.output` is missing"),
        ("models = 3", "`models` is 3"),
        ('[models."gpt-4o"]\ntokenizer = "someone/model"', "in your own config.toml"),
    ],
)
def test_invalid_model_row_error_names_field(text, message):
    write_files(".", {"skillkit.toml": text})
    with pytest.raises(InputError, match=message):
        find_model("gpt-4o")
