import json

import pytest

from skillkit.errors import InputError
from skillkit.planner.kv_cache import parse_cache_shape
from tests.planner.support import run_plan
from tests.support import REPOSITORY_ROOT, run_cli

MIB, GIB = 2**20, 2**30
LLAMA_PLAN = (
    "[local]\nlayers = 32\nkv_heads = 8\nhead_size = 128\nhidden_size = 4096\nparameters = 8e9\n"
)


def build_config(layers, heads, kv_heads, hidden, **overrides):
    return {
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "hidden_size": hidden,
        **overrides,
    }


LLAMA_8B = build_config(32, 32, 8, 4096)
GPT_OSS = build_config(36, 64, 8, 2880, head_dim=64, sliding_window=128)
GPT_OSS["layer_types"] = ["sliding_attention", "full_attention"] * 18
QWEN_NEXT = build_config(48, 16, 2, 2048, head_dim=256)
QWEN_LAYERS = (["linear_attention"] * 3 + ["full_attention"]) * 12
DEEPSEEK = build_config(
    61, 128, 128, 7168, kv_lora_rank=512, qk_rope_head_dim=64, n_routed_experts=256
)


@pytest.mark.parametrize(
    ("fields", "per_token", "tokens", "total"),
    [
        ({"n_layer": 12, "n_head": 12, "n_embd": 768}, 36_864, 1_024, 36 * MIB),
        (build_config(30, 9, 3, 576), 23_040, 8_192, 180 * MIB),
        (LLAMA_8B, 131_072, 4_096, GIB // 2),
        (LLAMA_8B, 131_072, 8_192, GIB),
        (LLAMA_8B, 131_072, 32_768, 4 * GIB),
        ({"text_config": LLAMA_8B}, 131_072, 131_072, 16 * GIB),
        (build_config(80, 64, 8, 8192), 327_680, 131_072, 40 * GIB),
        ({**LLAMA_8B, "sliding_window": 4096}, 131_072, 32_768, GIB // 2),
        ({**LLAMA_8B, "sliding_window": 4096, "use_sliding_window": False}, 131_072, 8_192, GIB),
        ({**LLAMA_8B, "torch_dtype": "float32"}, 262_144, 4_096, GIB),
        (GPT_OSS, 36_864, 131_072, 4_836_556_800),
        ({**QWEN_NEXT, "layer_types": QWEN_LAYERS}, 24_576, 131_072, 3 * GIB),
        ({**QWEN_NEXT, "full_attention_interval": 4}, 24_576, 131_072, 3 * GIB),
        (DEEPSEEK, 70_272, 131_072, 9_210_691_584),
        (build_config(6, 1, 1, 8, sliding_window=10, sliding_window_pattern=6), 32, 100, 150 * 32),
        (build_config(2, 8, None, 64, multi_query=True), 64, 10, 640),
    ],
)
def test_kv_cache_size_matches_published_models(fields, per_token, tokens, total):
    shape = parse_cache_shape(fields, "config.json")
    assert (shape.bytes_per_token, shape.compute_cache_bytes(tokens)) == (per_token, total)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"layer_types": ["indexed_attention"] * 32}, "'indexed_attention', whose cache size is"),
        ({"num_kv_shared_layers": 4}, "`num_kv_shared_layers` marks a KV cache of unknown size"),
        ({"layer_types": ["full_attention"]}, "lists 1 of 32 layers"),
        ({"num_hidden_layers": None}, "`num_hidden_layers` is missing"),
    ],
)
def test_unsupported_cache_layout_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        parse_cache_shape(LLAMA_8B | overrides, "config.json")


def get_context_figures(report, key, digits):
    return [round(row[key], digits) for row in report["local"]["contexts"]]


def test_sequence_count_and_decode_time_match_worked_example():
    sample = REPOSITORY_ROOT / "examples" / "plan-local.toml"
    report = run_plan(sample.read_text(encoding="utf-8"))
    assert get_context_figures(report, "sequences", 1) == [114.4, 14.3, 3.6]
    assert round(report["local"]["decode_floor_seconds"] * 1000, 1) == 4.8
    assert "114.4" in run_cli("plan", sample).stdout


def test_fp8_cache_uses_one_byte_per_value():
    report = run_plan(
        '[local]\nlayers = 61\nkv_heads = 8\nhead_size = 128\ncache_type = "fp8"\nparameters = 0\n'
        "context = [32_000, 32_768]\n[gpu]\nmemory_gb = 40"
    )
    assert report["local"]["kv_bytes_per_token"] == 124_928
    assert [int(sequences) for sequences in get_context_figures(report, "sequences", 3)] == [10, 9]


def test_prefill_time_matches_worked_example():
    report = run_plan(
        f"{LLAMA_PLAN}context = [1_000, 10_000, 100_000, 61_035]\n[gpu]\ntflops = 989"
    )
    assert get_context_figures(report, "prefill_seconds", 2)[:3] == [0.03, 0.38, 8.54]
    assert get_context_figures(report, "attention_share", 2) == [0.02, 0.14, 0.62, 0.5]


def test_weight_and_cache_sizes_match_worked_example():
    local = run_plan(f"{LLAMA_PLAN}weight_bits = 4.85\ncontext = 131_072")["local"]
    weights, cache = local["weight_bytes"], local["contexts"][0]["kv_bytes"]
    assert (weights, round(cache / 1e9, 1), round(cache / weights, 1)) == (4.85e9, 17.2, 3.5)


def test_config_file_provides_shape_and_window():
    files = {"model/config.json": json.dumps(LLAMA_8B | {"max_position_embeddings": 8192})}
    report = run_plan(
        'answer = 96\n[sections]\nprompt = 4000\n[local]\nconfig = "model"', files=files
    )
    assert (report["allocation"]["window"], report["this_order"]["cost"]) == (8_192, None)
    assert get_context_figures(report, "kv_bytes", 0) == [GIB // 2, GIB]
