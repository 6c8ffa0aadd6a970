"""The size of a local model's KV cache and its attention work, from its config.json."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

from skillkit.errors import InputError
from skillkit.schema import NonNegativeInteger, convert, make_field_error
from skillkit.tokens.hub import convert_text_config, get_config_window

LayerCount = Annotated[int, Meta(ge=1, le=10_000)]
Dimension = Annotated[int, Meta(ge=1, le=10**9)]

_FIXED_STATE_LAYERS = {"linear_attention", "mamba", "conv"}
_FULL_ATTENTION_LAYERS = {"full_attention", "attention"}
# Fields that indicate a cache layout for which the sum over layers would be wrong.
_UNSUPPORTED_FIELDS = (
    *("num_kv_shared_layers", "global_head_dim", "per_layer_config", "attention_chunk_size"),
    *("hybrid_override_pattern", "attn_layer_period", "layers_block_type", "index_topk"),
    "is_encoder_decoder",
)
# Every nth layer has full attention, in model types whose config does not say so.
_FULL_ATTENTION_PERIODS = {"gemma2": 2, "gpt_oss": 2, "gemma3_text": 6}
_SHAPE_HINT = "Set `layers`, `kv_heads` and `head_size` under [local] instead."


@dataclass(frozen=True)
class CacheShape:
    """The dimensions of a KV cache. Layers with a fixed-size state are not counted."""

    full_layers: int  # These store every token.
    values_per_token: int  # In each layer: keys and values, or one latent vector.
    sliding_layers: int = 0  # These store the last `sliding_window` tokens.
    sliding_window: int = 0
    bytes_per_value: float = 2
    attention_width: int | None = None  # Query heads times head size.
    window: int | None = None

    @property
    def bytes_per_token(self) -> float:
        """The bytes that a token adds to a long sequence, or to a short one without full layers."""
        layer_count = self.full_layers or self.sliding_layers
        return layer_count * self.values_per_token * self.bytes_per_value

    def compute_cache_bytes(self, tokens: int) -> int:
        """Return the size of the cache for one sequence of `tokens` tokens."""
        entries = self.full_layers * tokens + self.sliding_layers * min(tokens, self.sliding_window)
        return round(entries * self.values_per_token * self.bytes_per_value)

    def compute_attention_flops(self, tokens: int) -> int | None:
        """Return the work of a causal prefill: 4 operations per unit of width and token pair."""
        if self.attention_width is None:
            return None
        outside_window = max(0, tokens - self.sliding_window) ** 2
        doubled_pairs = self.full_layers * tokens**2
        doubled_pairs += self.sliding_layers * (tokens**2 - outside_window)
        return 2 * self.attention_width * doubled_pairs


class _TextConfig(Struct):
    """The fields of a Hugging Face config.json that determine the cache, under all their names."""

    num_hidden_layers: LayerCount | None = None
    n_layer: LayerCount | None = None
    num_attention_heads: Dimension | None = None
    n_head: Dimension | None = None
    hidden_size: Dimension | None = None
    n_embd: Dimension | None = None
    head_dim: Dimension | None = None
    num_key_value_heads: Dimension | None = None
    num_kv_heads: Dimension | None = None
    multi_query: bool | None = None
    new_decoder_architecture: bool | None = None
    kv_lora_rank: NonNegativeInteger | None = None
    qk_rope_head_dim: NonNegativeInteger | None = None
    v_head_dim: NonNegativeInteger | None = None
    layer_types: list[str] | None = None
    sliding_window: NonNegativeInteger | None = None
    use_sliding_window: bool | None = None
    sliding_window_pattern: Any = None  # Read only when there is no `layer_types`.
    full_attention_interval: NonNegativeInteger | None = None
    max_window_layers: NonNegativeInteger | None = None
    model_type: str | None = None


def parse_cache_shape(config: dict[str, Any], source: object) -> CacheShape:
    """Return the shape that `config`, a Hugging Face config.json read from `source`, describes.

    Raises `InputError` for a missing field or an unsupported cache layout.
    """

    def require_field(name: str, value: int | None) -> int:
        if not value:
            raise make_field_error(source, name, "is missing", _SHAPE_HINT)
        return value

    raw_fields = convert_text_config(config, dict[str, Any], source)
    for name in _UNSUPPORTED_FIELDS:
        if raw_fields.get(name):
            raise make_field_error(source, name, "marks a KV cache of unknown size", _SHAPE_HINT)
    text_config = convert_text_config(config, _TextConfig, source)
    layer_count = require_field(
        "num_hidden_layers", text_config.num_hidden_layers or text_config.n_layer
    )
    layer_types = _list_layer_types(text_config, layer_count, source)
    head_count = require_field(
        "num_attention_heads", text_config.num_attention_heads or text_config.n_head
    )
    head_size = text_config.head_dim or (
        require_field("hidden_size", text_config.hidden_size or text_config.n_embd) // head_count
    )
    if head_size == 0:
        raise make_field_error(source, "hidden_size", "is less than the head count", _SHAPE_HINT)
    if text_config.kv_lora_rank:
        values = text_config.kv_lora_rank + require_field(
            "qk_rope_head_dim", text_config.qk_rope_head_dim
        )
        head_size = text_config.v_head_dim or head_size
    elif text_config.multi_query and not text_config.new_decoder_architecture:
        values = 2 * head_size
    else:
        values = (
            2
            * head_size
            * (text_config.num_key_value_heads or text_config.num_kv_heads or head_count)
        )
    sliding_layers = layer_types.count("sliding_attention")
    dtypes = (table.get(key) for table in (raw_fields, config) for key in ("dtype", "torch_dtype"))
    return CacheShape(
        full_layers=sum(layer_type in _FULL_ATTENTION_LAYERS for layer_type in layer_types),
        values_per_token=values,
        sliding_layers=sliding_layers,
        sliding_window=(text_config.sliding_window or 0) if sliding_layers else 0,
        bytes_per_value=4 if next(filter(None, dtypes), None) == "float32" else 2,
        attention_width=head_count * head_size,
        window=get_config_window(config, source),
    )


def _list_layer_types(text_config: _TextConfig, layer_count: int, source: object) -> list[str]:
    def make_error(cause: str, hint: str) -> InputError:
        return make_field_error(source, "layer_types", cause, hint)

    has_window = bool(text_config.sliding_window) and text_config.use_sliding_window is not False
    types = text_config.layer_types or _infer_layer_types(
        text_config, layer_count, has_window, source
    )
    if unknown := set(types) - {*_FULL_ATTENTION_LAYERS, *_FIXED_STATE_LAYERS, "sliding_attention"}:
        raise make_error(f"has {min(unknown)!r:.60}, whose cache size is unknown", _SHAPE_HINT)
    if len(types) != layer_count:
        raise make_error(f"lists {len(types)} of {layer_count} layers", "List each one.")
    if set(types) <= _FIXED_STATE_LAYERS:
        raise make_error("has no layer with a KV cache", "Remove [local].")
    if has_window:
        return types
    return ["full_attention" if name == "sliding_attention" else name for name in types]


def _infer_layer_types(
    text_config: _TextConfig, layer_count: int, has_window: bool, source: object
) -> list[str]:
    """Return the layer types of a config that predates `layer_types`."""
    numbers = range(1, layer_count + 1)
    if period := text_config.full_attention_interval:
        return ["linear_attention" if number % period else "full_attention" for number in numbers]
    if not has_window:
        return ["full_attention"] * layer_count
    pattern = convert(
        text_config.sliding_window_pattern or 0, int, source, "sliding_window_pattern"
    )
    if period := pattern or _FULL_ATTENTION_PERIODS.get(text_config.model_type or ""):
        return ["sliding_attention" if number % period else "full_attention" for number in numbers]
    full_count = text_config.max_window_layers or 0
    return ["sliding_attention" if number > full_count else "full_attention" for number in numbers]
