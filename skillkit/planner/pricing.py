"""What a request costs in dollars, and how much of it a provider's cache serves."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import lru_cache, partial

from skillkit.tokens.models import Model, Prices, normalize_model_name

_PROVIDER_IDS = {"openai": "openai", "anthropic": "anthropic", "gemini": "google"}


@dataclass(frozen=True)
class Usage:
    """One request's tokens. `input` includes those read from the cache and written to it."""

    input: int
    cached: int = 0
    written: int = 0
    output: int = 0


PriceFunction = Callable[[Usage], float]


def count_cached_tokens(model: Model, prefix_tokens: int) -> int:
    """Return how many of the unchanged `prefix_tokens` the cache of `model` serves."""
    block_tokens = prefix_tokens - prefix_tokens % model.cache_block
    return block_tokens if model.caches and block_tokens >= model.cache_minimum else 0


def get_price_function(model: Model, price_date: date | None = None) -> PriceFunction | None:
    """Return a function from a request's usage to dollars; None if `model` has no known prices.

    Configured prices override the list prices of genai-prices on `price_date` (default: today).
    """
    if model.prices:
        return partial(_compute_configured_price, model.prices)
    if model.family == "huggingface":
        return None  # What an open model costs depends on who serves it.
    timestamp = datetime.combine(price_date, time(12), UTC) if price_date else datetime.now(UTC)
    for name in (model.name, normalize_model_name(model.name)):
        compute_price = partial(
            _compute_list_price, name, _PROVIDER_IDS.get(model.family), timestamp
        )
        try:
            compute_price(Usage(1))
        except LookupError:
            continue
        return compute_price
    return None


def _compute_configured_price(prices: Prices, usage: Usage) -> float:
    read_price = prices.input if prices.cache_read is None else prices.cache_read
    write_price = prices.input if prices.cache_write is None else prices.cache_write
    uncached = usage.input - usage.cached - usage.written
    input_cost = uncached * prices.input + usage.cached * read_price + usage.written * write_price
    return (input_cost + usage.output * prices.output) / 1e6


@lru_cache(maxsize=4096)  # A long conversation repeats its sizes once the window is full.
def _compute_list_price(
    name: str, provider: str | None, timestamp: datetime, usage: Usage
) -> float:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.written,
        output_tokens=usage.output,
    )
    price = genai_prices.calc_price(
        tokens, name, provider_id=provider, genai_request_timestamp=timestamp
    )
    return float(price.total_price)
