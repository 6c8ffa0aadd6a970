"""The arguments of each tool: their types and limits, their JSON Schema, and their parsing."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, inspect

from skillkit.errors import InputError
from skillkit.schema import NonNegativeInteger, PositiveInteger, PositiveNumber, convert
from skillkit.skill.files import MAX_PATH_LENGTH

# An id that is qualified by directories can be as long as a path.
PathString = Annotated[str, Meta(max_length=MAX_PATH_LENGTH)]
ShortString = Annotated[str, Meta(max_length=500)]


class ToolArguments(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of the argument types. A field without a default is required."""


class LoadSkillArguments(ToolArguments, frozen=True):
    name: PathString
    page: int = 1


class SearchSkillsArguments(ToolArguments, frozen=True):
    query: Annotated[str, Meta(max_length=1_000_000)]
    limit: int = 5


class ReadSkillFileArguments(ToolArguments, frozen=True):
    name: PathString
    path: PathString
    page: int = 1


class RunSkillScriptArguments(ToolArguments, frozen=True):
    name: PathString
    script: PathString | None = None
    code: Annotated[str, Meta(max_length=1_000_000)] | None = None
    language: Literal["python", "node", "bash"] = "python"
    args: Annotated[list[Annotated[str, Meta(max_length=120_000)]], Meta(max_length=10_000)] = []
    stdin: Annotated[str, Meta(max_length=16_000_000)] | None = None
    packages: Annotated[list[ShortString], Meta(max_length=1_000)] = []
    timeout: PositiveNumber | None = None


class ContextBudgetArguments(ToolArguments, frozen=True):
    model: ShortString | None = None
    window: PositiveInteger | None = None
    skills: Annotated[list[PathString], Meta(max_length=100)] = []
    sections: Annotated[dict[ShortString, NonNegativeInteger], Meta(max_length=1_000)] = {}


@cache
def describe_arguments(
    arguments_type: type[ToolArguments],
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the JSON Schema of each field of `arguments_type`, and the required field names.

    The schemas omit limits and defaults, which would cost tokens in every request.
    """
    info = inspect.type_info(arguments_type)
    assert isinstance(info, inspect.StructType)
    properties = {field.name: _build_schema(field.type) for field in info.fields}
    return properties, tuple(field.name for field in info.fields if field.required)


def _build_schema(info: inspect.Type) -> dict[str, Any]:
    match info:
        case inspect.UnionType():  # An optional argument; a model omits it instead of sending null.
            return _build_schema(info.types[0])
        case inspect.ListType():
            return {"type": "array", "items": _build_schema(info.item_type)}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _build_schema(info.value_type)}
        case inspect.LiteralType():
            return {"type": "string", "enum": list(info.values)}
    names = {inspect.StrType: "string", inspect.IntType: "integer", inspect.FloatType: "number"}
    return {"type": names[type(info)]}


def parse_arguments[T: ToolArguments](arguments: object, arguments_type: type[T], tool: str) -> T:
    """Return a model's `arguments`, an object or its JSON text, as `arguments_type`.

    Raises `InputError`, naming `tool` and the argument, for a wrong type or an exceeded limit.
    """
    properties, required = describe_arguments(arguments_type)
    values = _normalize_value(arguments or {}, {"type": "object"})
    try:
        if not isinstance(values, Mapping):
            raise InputError("the arguments are not a JSON object")
        present = {
            key: _normalize_value(value, properties.get(key, {}))
            for key, value in values.items()
            if value is not None
        }
        return convert(present, arguments_type, tool)
    except InputError as error:
        signature = ", ".join(key if key in required else f"[{key}]" for key in properties)
        hint = f"{error.hint} {tool} takes: {signature}.".lstrip()
        raise InputError(error.message, hint) from None


def _normalize_value(value: object, schema: dict[str, Any]) -> object:
    """Correct the common mistakes of models: JSON text for a container, a number for a string."""
    json_type = schema.get("type")
    if isinstance(value, str) and json_type in ("array", "object"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if json_type == "string" and type(value) in (str, int, float):
        return str(value).encode(errors="replace").decode()
    if json_type == "array" and isinstance(value, list):
        return [_normalize_value(item, schema["items"]) for item in value]
    return value
