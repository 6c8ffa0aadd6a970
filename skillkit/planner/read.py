"""Read a plan file, and count the files and skills that it names."""

import datetime
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from skillkit.budget.report import get_manifest_texts
from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import MIB, parse_toml, read_text
from skillkit.library import Library
from skillkit.links import check_links
from skillkit.planner.plan import ChangeFrequency, Plan, PromptSection
from skillkit.planner.serving import GpuTable, LocalTable, build_local_model
from skillkit.schema import (
    NonNegativeInteger,
    PositiveInteger,
    Strings,
    convert,
    make_field_error,
    to_list,
)
from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import Model, Prices, find_model

MAX_PLAN_BYTES = MIB
MAX_SECTION_FILE_BYTES = 32 * MIB
MAX_SECTIONS = 200
MAX_TURNS = 10_000

_PLAN_SETTINGS = ("model", "window", "answer", "reserve", "roots")
_SIZE_FIELDS = ("tokens", "file", "text", "skills", "catalog")
# A section without `changes` gets it from a word in its name, else changes on every turn.
_DEFAULT_CHANGES_BY_WORD: dict[str, ChangeFrequency] = {
    **dict.fromkeys(("system", "instructions", "tools", "catalog", "skills", "examples"), "never"),
    "memory": "conversation",
}


class _SectionTable(Struct, forbid_unknown_fields=True):
    tokens: NonNegativeInteger | None = None
    file: Strings | None = None
    text: str | None = None
    skills: Strings | None = None
    catalog: bool | None = None
    count: PositiveInteger = 1
    changes: Literal["never", "conversation", "turn"] | None = None
    grows: PositiveInteger | None = None


class _TrafficTable(Struct, forbid_unknown_fields=True):
    requests: PositiveInteger | None = None
    conversations: PositiveInteger | None = None
    turns: Annotated[int, Meta(ge=1, le=MAX_TURNS)] | None = None


class _CacheTable(Struct, forbid_unknown_fields=True):
    block: PositiveInteger | None = None
    minimum: NonNegativeInteger | None = None
    writes: Literal["all", "reused"] = "all"


class _PlanFile(Struct, forbid_unknown_fields=True):
    model: str | None = None
    window: PositiveInteger | None = None
    answer: NonNegativeInteger = 0
    reserve: NonNegativeInteger | None = None
    roots: Strings = []
    date: datetime.date | None = None
    sections: dict[str, Any] = {}
    traffic: _TrafficTable = field(default_factory=_TrafficTable)
    prices: Prices | None = None
    cache: _CacheTable = field(default_factory=_CacheTable)
    local: LocalTable | None = None
    gpu: GpuTable | None = None


def read_plan(
    path: str | Path,
    *,
    model: str | None = None,
    window: int | None = None,
    roots: Sequence[Path] = (),
) -> Plan:
    """Return the plan in the TOML file at `path`; paths in it are relative to its directory.

    `model`, `window` and `roots` override the file's values. Raises `InputError`, naming the
    field, for a malformed plan, and `NotFoundError` for an unknown model.
    """
    path = Path(path)
    file = _parse_plan_file(path)
    window = window or file.window
    model_name = model or _resolve_model_name(file.model, path.parent)
    plan_model = find_model(model_name, lenient=bool(window or file.local))
    local = None
    if file.local or file.gpu:
        local = build_local_model(file.local or LocalTable(), file.gpu, plan_model, path)
        plan_model = plan_model if model_name else Model("local model", cache_block=16)
        if not (window or plan_model.window):
            window = local.shape.window or max(local.context_lengths, default=None)
    if not (window or plan_model.window):
        hint = f"Make it the number of tokens that {plan_model.name} accepts."
        raise make_field_error(path, "window", "is missing", hint)
    roots = roots or [_resolve_path(path, "roots", root) for root in to_list(file.roots)]
    return Plan(
        _apply_overrides(plan_model, file),
        _SectionReader(path, plan_model, roots).read_sections(file.sections),
        window=window,
        answer=file.answer,
        reserve=file.reserve or file.answer,
        conversations=file.traffic.requests or file.traffic.conversations or 1,
        turns=file.traffic.turns or 1,
        caches_all_input=file.cache.writes == "all",
        price_date=file.date,
        local=local,
    )


def _parse_plan_file(path: Path) -> _PlanFile:
    text = read_text(path, MAX_PLAN_BYTES)
    try:
        data = parse_toml(text, path)
    except InputError as error:
        hint = 'Write numbers as 32_000, not 32,000 or 32k, and text in "straight quotes".'
        raise InputError(error.message, hint) from error
    if isinstance(data.get("sections"), list):
        hint = "Make it one table: [sections], with lines like system = 3000."
        raise make_field_error(path, "sections", "is a list", hint)
    file = convert(data, _PlanFile, path)
    if not file.sections and not file.local:
        hint = "Add [sections], with lines like system = 3000."
        raise make_field_error(path, "sections", "is missing", hint)
    if file.reserve is not None and file.reserve < file.answer:
        hint = f"Make it at least the answer's {file.answer:,} tokens."
        raise make_field_error(path, "reserve", f"is {file.reserve}", hint)
    if file.traffic.requests and (file.traffic.conversations or file.traffic.turns):
        hint = "Give `requests` for single questions, or `conversations` and `turns`."
        raise make_field_error(path, "traffic.requests", "is ambiguous with the other fields", hint)
    return file


def _resolve_model_name(name: str | None, directory: Path) -> str | None:
    """Return `name`, as an absolute path if it is a model directory relative to `directory`."""
    if name and (name.startswith(".") or os.path.exists(directory / name / "tokenizer.json")):
        return os.path.abspath(directory / name)
    return name


def _resolve_path(plan_path: Path, field_path: str, name: str) -> Path:
    path = plan_path.parent / os.path.expanduser(name) if "\0" not in name else None
    if path is None or not os.path.exists(path):
        cause = f"names {name[:200]!r}, which does not exist"
        raise make_field_error(plan_path, field_path, cause, "Paths start at the plan's directory.")
    check_links(path)
    return path


def _apply_overrides(model: Model, file: _PlanFile) -> Model:
    """Return `model` with the prices and cache rules that `file` states."""
    if file.prices:
        model = replace(model, prices=file.prices)
    if file.cache.block:
        model = replace(model, cache_block=file.cache.block, caches=True)
    if file.cache.minimum is not None:
        model = replace(model, cache_minimum=file.cache.minimum, caches=True)
    return model


class _SectionReader:
    """Converts the `[sections]` table of the plan at `plan_path`, counting in `model`'s tokens."""

    def __init__(self, plan_path: Path, model: Model, roots: Sequence[Path]) -> None:
        self._plan_path, self._model, self._roots = plan_path, model, roots

    def read_sections(self, values: dict[str, Any]) -> tuple[PromptSection, ...]:
        if len(values) > MAX_SECTIONS:
            cause = f"exceeds the limit of {MAX_SECTIONS} sections"
            raise self._make_error(list(values)[MAX_SECTIONS], cause, "Merge some sections.")
        sections = [
            self._build_section(name, self._convert_table(name, value))
            for name, value in values.items()
        ]
        histories = [section.name for section in sections if section.growth_per_turn]
        if len(histories) > 1:
            cause = f"grows, and so does `{histories[0]}`"
            raise self._make_error(histories[1], cause, "Add both to one history section.")
        return tuple(sections)

    @cached_property
    def _library(self) -> Library:
        return Library(self._roots or None)

    def _convert_table(self, name: str, value: object) -> _SectionTable:
        if not isinstance(value, dict):
            if name in _PLAN_SETTINGS:
                hint = "Move it above [sections]; or, if it is a section, write { tokens = N }."
                raise self._make_error(name, "is a setting of the plan", hint)
            try:
                return convert({"tokens": value}, _SectionTable, self._plan_path)
            except InputError:
                forms = '{ file = "PATH" }, { skills = ["NAME"] } or { catalog = true }'
                hint = f"Make it a number of tokens, {forms}."
                raise self._make_error(name, f"is {value!r:.60}", hint) from None
        table = convert(value, _SectionTable, self._plan_path, f"sections.{name}")
        size_fields = [f"`{key}`" for key in _SIZE_FIELDS if key in value]
        if len(size_fields) > 1 or not (size_fields or table.grows):
            cause = f"has {' and '.join(size_fields) or 'no size'}"
            raise self._make_error(name, cause, f"Give one of {', '.join(_SIZE_FIELDS)}.")
        if table.grows and table.changes:
            hint = "A history needs only `grows`."
            raise self._make_error(f"{name}.changes", "conflicts with `grows`", hint)
        return table

    def _build_section(self, name: str, table: _SectionTable) -> PromptSection:
        counter = counter_for(self._model)
        counted_tokens = sum(counter.count_many(self._read_texts(name, table)))
        tokens = table.tokens or counted_tokens
        if table.catalog:
            tokens += self._model.tool_prompt[0]
        return PromptSection(
            name,
            tokens=table.count * tokens,
            changes=_get_change_frequency(name, table),
            growth_per_turn=table.grows or 0,
            margin=table.count * (counter.guard(counted_tokens) - counted_tokens),
        )

    def _read_texts(self, name: str, table: _SectionTable) -> list[str]:
        field_path = f"sections.{name}.file"
        paths = [_resolve_path(self._plan_path, field_path, file) for file in to_list(table.file)]
        texts = [read_text(path, MAX_SECTION_FILE_BYTES) for path in dict.fromkeys(paths)]
        if table.text:
            texts.append(table.text)
        if table.catalog:
            texts += get_manifest_texts(self._library.get_manifest())
        for skill_name in dict.fromkeys(to_list(table.skills)):
            try:
                texts.append(self._library.load(skill_name))
            except SkillkitError as error:
                cause = f"cannot be loaded: {error.message}"
                raise self._make_error(f"{name}.skills", cause, error.hint) from error
        return texts

    def _make_error(self, field_path: str, cause: str, hint: str) -> InputError:
        return make_field_error(self._plan_path, f"sections.{field_path}", cause, hint)


def _get_change_frequency(name: str, table: _SectionTable) -> ChangeFrequency:
    if table.grows:
        return "grows"
    if table.changes:
        return table.changes
    if table.catalog is not None or table.skills is not None:
        return "never"
    for word in re.findall("[a-z]+", name.lower()):
        if word in _DEFAULT_CHANGES_BY_WORD:
            return _DEFAULT_CHANGES_BY_WORD[word]
    return "turn"
