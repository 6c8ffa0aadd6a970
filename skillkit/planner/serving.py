"""A model on the user's own GPU: how many sequences fit, and the lower bounds on latency."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillkit.links import check_links
from skillkit.planner.kv_cache import CacheShape, Dimension, LayerCount, parse_cache_shape
from skillkit.schema import (
    NonNegativeInteger,
    NonNegativeNumber,
    PositiveInteger,
    PositiveNumber,
    make_field_error,
)
from skillkit.tokens.hub import fetch_model_file, read_config
from skillkit.tokens.models import Model

GB = 10**9
MAX_CONTEXT_COUNT = 100
# llama.cpp's quantized types store one scale for every 32 values.
_BYTES_PER_VALUE = {"f32": 4, "f16": 2, "bf16": 2, "fp8": 1, "q8_0": 34 / 32, "q4_0": 18 / 32}


class LocalTable(Struct, forbid_unknown_fields=True):
    """The `[local]` table of a plan file."""

    config: str | None = None
    layers: LayerCount | None = None
    kv_heads: Dimension | None = None
    head_size: Dimension | None = None
    hidden_size: Dimension | None = None
    cache_type: Literal["f32", "f16", "bf16", "fp8", "q8_0", "q4_0"] | None = None
    parameters: NonNegativeInteger | None = None
    active_parameters: PositiveInteger | None = None
    weight_bits: Annotated[float, Meta(gt=0, le=64)] = 16
    context: (
        PositiveInteger | Annotated[list[PositiveInteger], Meta(max_length=MAX_CONTEXT_COUNT)]
    ) = []


class GpuTable(Struct, forbid_unknown_fields=True):
    """The `[gpu]` table of a plan file."""

    memory_gb: PositiveNumber | None = None
    overhead_gb: NonNegativeNumber = 0
    tflops: PositiveNumber | None = None
    utilization: Annotated[float, Meta(gt=0, le=1)] = 0.5
    bandwidth_gb_s: PositiveNumber | None = None


@dataclass(frozen=True)
class ServingEstimate:
    """The figures for one sequence length. A figure is None if the plan lacks its inputs."""

    tokens: int
    kv_bytes: int
    sequences: float | None
    prefill_seconds: float | None
    attention_share: float | None
    decode_seconds: float | None  # For one token of one sequence: weights and cache, read once.


@dataclass(frozen=True)
class LocalModel:
    """A model and the GPU that serves it."""

    shape: CacheShape
    context_lengths: tuple[int, ...] = ()
    weight_bytes: float | None = None
    active_parameters: float | None = None  # Those that one token passes through.
    active_bytes: float | None = None
    usable_memory_bytes: float | None = None
    effective_flops: float | None = None
    bytes_per_second: float | None = None

    @property
    def min_decode_seconds(self) -> float | None:
        """The time to read the active weights once, which every new token requires."""
        if not (self.active_bytes and self.bytes_per_second):
            return None
        return self.active_bytes / self.bytes_per_second

    def estimate_serving(self, tokens: int) -> ServingEstimate:
        """Return the memory and time figures for sequences of `tokens` tokens."""
        cache_bytes = self.shape.compute_cache_bytes(tokens)
        sequences = prefill_seconds = attention_share = decode_seconds = None
        if self.usable_memory_bytes is not None:
            sequences = max(0, self.usable_memory_bytes - (self.weight_bytes or 0)) / cache_bytes
        attention_flops = self.shape.compute_attention_flops(tokens)
        if self.effective_flops and self.active_parameters and attention_flops:
            total_flops = 2 * self.active_parameters * tokens + attention_flops
            prefill_seconds = total_flops / self.effective_flops
            attention_share = attention_flops / total_flops
        if self.min_decode_seconds and self.bytes_per_second:
            decode_seconds = self.min_decode_seconds + cache_bytes / self.bytes_per_second
        return ServingEstimate(
            tokens, cache_bytes, sequences, prefill_seconds, attention_share, decode_seconds
        )


def build_local_model(
    local: LocalTable, gpu: GpuTable | None, model: Model, plan_path: Path
) -> LocalModel:
    """Return the model that the tables `local` and `gpu` of the plan at `plan_path` describe.

    Raises `InputError` if a required field is missing or two fields conflict.
    """
    shape = _build_cache_shape(local, model, plan_path)
    if local.cache_type:
        shape = replace(shape, bytes_per_value=_BYTES_PER_VALUE[local.cache_type])
    if local.parameters is None and (gpu or local.active_parameters):
        hint = "Make it the model's size, such as 8e9, or 0 to ignore the weights."
        raise make_field_error(plan_path, "local.parameters", "is missing", hint)
    if (local.active_parameters or 0) > (local.parameters or 1):
        cause = "exceeds `parameters`"
        raise make_field_error(plan_path, "local.active_parameters", cause, "Correct one of them.")
    gpu = gpu or GpuTable()
    if gpu.tflops and shape.attention_width is None:
        hint = "Make it the model's width, which the prefill time depends on."
        raise make_field_error(plan_path, "local.hidden_size", "is missing", hint)
    active_parameters = local.active_parameters or local.parameters
    bytes_per_weight = local.weight_bits / 8
    return LocalModel(
        shape,
        context_lengths=(local.context,) if isinstance(local.context, int) else (*local.context,),
        weight_bytes=local.parameters and local.parameters * bytes_per_weight,
        active_parameters=active_parameters,
        active_bytes=active_parameters and active_parameters * bytes_per_weight,
        usable_memory_bytes=gpu.memory_gb and (gpu.memory_gb - gpu.overhead_gb) * GB,
        effective_flops=gpu.tflops and gpu.tflops * 1e12 * gpu.utilization,
        bytes_per_second=gpu.bandwidth_gb_s and gpu.bandwidth_gb_s * GB,
    )


def _build_cache_shape(local: LocalTable, model: Model, plan_path: Path) -> CacheShape:
    required = {"layers": local.layers, "kv_heads": local.kv_heads, "head_size": local.head_size}
    has_explicit_shape = any(required.values()) or local.hidden_size
    config_path = None
    if local.config and has_explicit_shape:
        cause = "conflicts with the explicit shape"
        raise make_field_error(plan_path, "local.config", cause, "Keep one or the other.")
    if local.config:
        config_path = plan_path.parent / os.path.expanduser(local.config)
        config_path = config_path / "config.json" if os.path.isdir(config_path) else config_path
        check_links(config_path)
    elif model.family == "huggingface" and not has_explicit_shape:
        config_path = fetch_model_file(model.tokenizer, "config.json")
    if config_path:
        return parse_cache_shape(read_config(config_path), config_path)
    if local.layers and local.kv_heads and local.head_size:
        values_per_token = 2 * local.kv_heads * local.head_size
        return CacheShape(local.layers, values_per_token, attention_width=local.hidden_size)
    missing_name = next(name for name, value in required.items() if not value)
    hint = 'Set `layers`, `kv_heads` and `head_size`, or `config = "config.json"`.'
    raise make_field_error(plan_path, f"local.{missing_name}", "is missing", hint)
