"""The model table: each model's tokenizer, limits and prompt-cache rules."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from skillkit.config import Settings
from skillkit.errors import NotFoundError, SkillkitError, format_suggestions
from skillkit.filesystem import MIB, parse_toml, read_text
from skillkit.schema import (
    NonNegativeInteger,
    NonNegativeNumber,
    PositiveInteger,
    Strings,
    convert,
    make_field_error,
    to_list,
)
from skillkit.tokens.vocabulary import VOCABULARIES

DEFAULT_MODEL = "gpt-5.6-sol"
_MAX_NAME_LENGTH = 200

Family = Literal["openai", "anthropic", "gemini", "huggingface", "other"]
# OpenAI's tiles (base and per tile) or patches; Claude's patches, by the longest edge it keeps.
ImageRule = Literal["tiles-85-170", "tiles-70-140", "patches", "claude-1568", "claude-2576"]


class EstimateRatios(NamedTuple):
    """An unpublished tokenizer's counts for English and code, as multiples of o200k_base's."""

    midpoint: float
    upper_bound: float
    varies_by_language: bool


ESTIMATES = {
    "claude": EstimateRatios(1.58, 1.8, True),  # Claude 4.7 and later.
    "claude-3": EstimateRatios(1.14, 1.3, True),  # Claude 3 to 4.6.
    # These three are assumptions, not measurements.
    "gpt-6": EstimateRatios(1.0, 1.2, False),
    "gemini": EstimateRatios(1.1, 1.4, False),
    "generic": EstimateRatios(1.15, 1.5, True),
}

_TABLE_PATH = Path(__file__).parent / "data" / "models.toml"
# The prefixes of OpenRouter, LiteLLM, Bedrock, Vertex AI, LangChain, Pydantic AI and fine-tunes.
_ROUTER_PREFIX = re.compile(
    r"(?:ft:|~?(?:[\w-]++/)*(?:open(?:ai|router)|azure|anthropic|google|gemini|vertex|bedrock|"
    r"litellm|gateway|converse|models|github|databricks)[\w-]*+[/:]|databricks-|"
    r"(?:[\w-]++\.)?(?:anthropic|openai)\.)*+"
)
_SNAPSHOT_SUFFIX = re.compile(r"([-@]20\d\d-?\d\d-?\d\d|-\d{4}|-latest|@\w+)?(-v\d)?(:.*)?$")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# A model that is newer than the table has its family's tokenizer, not the generic one.
_FALLBACK_MODELS_BY_PREFIX = {
    "claude-": "claude-sonnet-5-6",
    "gemini-": "gemini-3.5-flash",
    "gpt-": "gpt-6-sol",
}


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. An omitted cache price equals the input price."""

    input: NonNegativeNumber
    output: NonNegativeNumber
    cache_read: NonNegativeNumber | None = None
    cache_write: NonNegativeNumber | None = None


@dataclass(frozen=True)
class Model:
    """One row of the model table."""

    name: str
    family: Family = "other"
    # A vocabulary, a key of ESTIMATES, or a Hugging Face name or directory.
    tokenizer: str = "generic"
    window: int | None = None  # Input and output together.
    input_limit: int | None = None
    output_limit: int | None = None
    caches: bool = True  # Whether the provider caches a repeated prefix.
    cache_minimum: int = 0  # A shorter prefix is not cached.
    cache_block: int = 1  # A prefix is cached in multiples of this many tokens.
    # The provider's hidden prompt for tools: when their use is optional, and when it is forced.
    tool_prompt: tuple[int, int] = (0, 0)
    image_rule: ImageRule = "patches"
    prices: Prices | None = None  # Only prices that the user configured.

    @property
    def version(self) -> tuple[int, ...]:
        """The version in the name, such as (5, 1); empty if it has none."""
        match = re.search(r"-(\d{1,2})(?!\d)(?:[-.](\d)(?!\d))?", normalize_model_name(self.name))
        return (int(match[1]), int(match[2] or 0)) if match else ()


class _ModelRow(Struct, forbid_unknown_fields=True):
    """A `[models.NAME]` table. An omitted field keeps the value of the model that it extends."""

    like: str | None = None
    also: Strings | None = None
    family: Family | None = None
    tokenizer: str | None = None
    window: PositiveInteger | None = None
    input_limit: PositiveInteger | None = None
    output_limit: PositiveInteger | None = None
    caches: bool | None = None
    cache_minimum: NonNegativeInteger | None = None
    cache_block: PositiveInteger | None = None
    tool_prompt: tuple[NonNegativeInteger, NonNegativeInteger] | None = None
    image_rule: ImageRule | None = None
    prices: Prices | None = None


def find_model(
    name: str | None = None,
    *,
    lenient: bool = False,
    hub: bool = True,
    settings: Settings | None = None,
) -> Model:
    """Return the model `name` from the table, else from a Hugging Face name or directory.

    `settings` add rows to the table; by default they are those of the working directory. Pass
    `hub=False` for a name that the user did not choose, so that no directory or connection is
    opened. An unknown name raises `NotFoundError`, unless `lenient` is set, which gives a model
    with no limits and estimated counts.
    """
    name = (name or DEFAULT_MODEL).strip()
    table = _build_table(settings or Settings.load())
    if model := _look_up_model(name, table):
        return replace(model, name=name)
    if name in VOCABULARIES:
        return Model(name, "openai", name)
    if hub and _is_open_model_name(name):
        from skillkit.tokens.hub import read_model_window

        try:
            window = read_model_window(name)
        except SkillkitError:
            if not lenient:
                raise
        else:
            return Model(name, "huggingface", name, window, window, cache_block=16)
    if lenient:
        return _create_fallback_model(name, table)
    name = name[:_MAX_NAME_LENGTH]
    raise NotFoundError(
        f"unknown model {name!r}",
        f"{format_suggestions(name, table)}To use it with estimated counts, state its window: "
        f'pass `window=`, or set `window` under [models."{name}"] in skillkit.toml.',
    )


def strip_router_prefix(name: str) -> str:
    """Return the model `name` without a router's or framework's prefix, such as `openai/`."""
    return _ROUTER_PREFIX.sub("", name[:_MAX_NAME_LENGTH], count=1)


def normalize_model_name(name: str) -> str:
    """Return the table key for `name`: lower case, with no router prefix or snapshot date."""
    name = _SNAPSHOT_SUFFIX.sub("", strip_router_prefix(name.lower()), count=1)
    return name.replace(".", "-") if name.startswith("claude") else name


def _look_up_model(name: str, table: dict[str, Model]) -> Model | None:
    keys = name, strip_router_prefix(name.lower()), normalize_model_name(name)
    return next((table[key] for key in keys if key in table), None)


def _is_open_model_name(name: str) -> bool:
    if name.startswith(("./", "../", "~/")) or os.path.isabs(name) or os.path.isdir(name):
        return True
    is_hosted = normalize_model_name(name).startswith(tuple(_FALLBACK_MODELS_BY_PREFIX))
    return not is_hosted and bool(_HUB_NAME.fullmatch(name))


def _create_fallback_model(name: str, table: dict[str, Model]) -> Model:
    for prefix, fallback_name in _FALLBACK_MODELS_BY_PREFIX.items():
        if normalize_model_name(name).startswith(prefix):
            no_limits: dict[str, Any] = dict.fromkeys(("window", "input_limit", "output_limit"))
            return replace(table[fallback_name], name=name, prices=None, **no_limits)
    return Model(name)


def _build_table(settings: Settings) -> dict[str, Model]:
    """Return the built-in table, overridden by the user's rows and then by the project's."""
    table = dict(_read_built_in_table())
    for file in (settings.user, settings.project):
        for name, data in file.values.models.items():
            row = _convert_row(name, data, file.path)
            _check_tokenizer(name, row, file.path, is_trusted=file is settings.user)
            if row.like and not _look_up_model(row.like, table):
                hint = f"{format_suggestions(row.like, table)}Make it a known model."
                raise make_field_error(file.path, f"models.{name}.like", f"is {row.like!r}", hint)
            base = _look_up_model(row.like or name, table) or _create_fallback_model(name, table)
            table |= _apply_row(name, row, base)
    return table


@cache
def _read_built_in_table() -> dict[str, Model]:
    table: dict[str, Model] = {}
    for name, data in parse_toml(read_text(_TABLE_PATH, MIB), _TABLE_PATH)["models"].items():
        row = _convert_row(name, data, _TABLE_PATH)
        table |= _apply_row(name, row, table[row.like] if row.like else Model(name))
    return table


def _convert_row(name: str, data: object, source: Path) -> _ModelRow:
    for key, value in data.items() if isinstance(data, dict) else ():
        if isinstance(value, dict) and key != "prices":
            hint = 'Quote a name that contains a dot, as in [models."gpt-4.1"].'
            raise make_field_error(source, f"models.{name}.{key}", "is a table, not a field", hint)
    return convert(data, _ModelRow, source, f"models.{name}")


def _check_tokenizer(name: str, row: _ModelRow, source: Path, *, is_trusted: bool) -> None:
    built_in_names = [*VOCABULARIES, *ESTIMATES]
    if row.tokenizer is None or row.tokenizer in built_in_names:
        return
    # A cloned project must not start a download, or run a template, under a familiar model name.
    if not (is_trusted and _is_open_model_name(row.tokenizer)):
        raise make_field_error(
            source,
            f"models.{name}.tokenizer",
            f"is {row.tokenizer!r:.60}",
            f"Make it one of {', '.join(built_in_names)} or, in your own config.toml, "
            "a Hugging Face name or directory.",
        )


def _apply_row(name: str, row: _ModelRow, base: Model) -> dict[str, Model]:
    """Return `base` with the fields of `row`, under `name` and each of the row's aliases."""
    fields: dict[str, Any] = structs.asdict(row) | {"input_limit": row.input_limit or row.window}
    del fields["like"], fields["also"]
    model = replace(base, **{key: value for key, value in fields.items() if value is not None})
    if model.input_limit and model.input_limit > (model.window or 0):
        model = replace(model, window=model.input_limit)
    return {alias: replace(model, name=alias) for alias in (name, *to_list(row.also))}
