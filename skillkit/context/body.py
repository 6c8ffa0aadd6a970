"""Request bodies as JSON: a size-limited copy, and field access whose errors name the field."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass
from typing import Any

from skillkit.context.sdk_objects import convert_sdk_object, is_omitted
from skillkit.errors import InputError
from skillkit.filesystem import MIB

MAX_REQUEST_SIZE = 256 * MIB  # Characters of text; for a file, bytes.
MAX_REQUEST_VALUES = 2_000_000
MAX_REQUEST_DEPTH = 100

type JsonObject = dict[str, Any]

_CONVERSATION_FIELDS = ("messages", "input", "contents", "system")
_CONTAINER_TYPES = (dict, list)
_MAX_PATH_LENGTH = 200
_TYPE_NAMES = {
    str: "a string",
    list: "a list",
    dict: "an object",
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    type(None): "null",
}


class FieldError(InputError):
    """A field of a request is invalid. `path` names it, as in `messages[7].role`."""

    def __init__(self, path: str, cause: str, hint: str = "Correct that field.") -> None:
        displayed_path = path if len(path) <= _MAX_PATH_LENGTH else f"{path[:_MAX_PATH_LENGTH]}..."
        super().__init__(f"{displayed_path} {cause}", hint)
        self.path, self.cause = path, cause

    def __reduce__(self) -> tuple[type, tuple[str, str, str]]:
        return type(self), (self.path, self.cause, self.hint)

    def prefix_path(self, parent_path: str) -> FieldError:
        """Return this error with its path made relative to the parent of `parent_path`."""
        separator = "." if self.path and not self.path.startswith("[") else ""
        return FieldError(parent_path + separator + self.path, self.cause, self.hint)


def check_type[T](value: object, expected_type: type[T], path: str = "") -> T:
    """Return `value`, or raise `FieldError` if its type is not exactly `expected_type`."""
    if type(value) is not expected_type:
        actual_name = _TYPE_NAMES.get(type(value), type(value).__name__)
        raise FieldError(path, f"must be {_TYPE_NAMES[expected_type]}, not {actual_name}")
    return value


def get_required[T](parent: JsonObject, key: str, expected_type: type[T]) -> T:
    """Return `parent[key]`, or raise `FieldError` if it is absent or has another type."""
    value = parent.get(key)
    if type(value) is expected_type:
        return value
    if key not in parent:
        raise FieldError(key, "is missing", f"Add it, as {_TYPE_NAMES[expected_type]}.")
    return check_type(value, expected_type, key)


def get_optional[T](parent: JsonObject, key: str, expected_type: type[T]) -> T:
    """Return `parent[key]`, or the empty value of `expected_type` if it is absent or null."""
    value = parent.get(key)
    if type(value) is expected_type:
        return value
    return expected_type() if value is None else check_type(value, expected_type, key)


def parse_object[T](parent: JsonObject, key: str, parse: Callable[[JsonObject], T]) -> T:
    """Return `parse(parent[key])`. A `FieldError` that it raises gains `key` in its path."""
    child = get_required(parent, key, dict)
    try:
        return parse(child)
    except FieldError as error:
        raise error.prefix_path(key) from None


def parse_objects[T](parent: JsonObject, key: str, parse: Callable[[JsonObject], T]) -> list[T]:
    """Return `parse(child)` for each object in the optional list `parent[key]`."""
    children = get_optional(parent, key, list)
    results: list[T] = []
    try:
        for child in children:
            results.append(parse(child if type(child) is dict else check_type(child, dict)))
    except FieldError as error:
        raise error.prefix_path(f"{key}[{len(results)}]") from None
    return results


def serialize_json(value: object) -> str:
    """Return `value` as the JSON text that a model would read."""
    return json.dumps(value, ensure_ascii=False, skipkeys=True, default=str)


@dataclass(frozen=True)
class NormalizedRequest:
    """A caller's request as plain JSON, with the fields to return in their original form."""

    body: JsonObject
    source: JsonObject
    # Fields that hold objects which only an SDK can serialize, such as a Pydantic class.
    passthrough_fields: frozenset[str]

    def restore_fields(self, fitted_body: JsonObject) -> JsonObject:
        """Return `fitted_body` with the caller's own values for `passthrough_fields`."""
        return {
            key: value if key in self.passthrough_fields else fitted_body[key]
            for key, value in self.source.items()
        }


def normalize_request(request: object) -> NormalizedRequest:
    """Copy `request` as the JSON that a provider's SDK would send for it.

    Raises `FieldError` if it is not a mapping or exceeds a size limit.
    """
    if isinstance(request, list):
        hint = 'Pass the whole body, such as {"messages": [...]}.'
        raise FieldError("the request", "must be an object, not a list", hint)
    fields = dict(request) if isinstance(request, Mapping) else request
    source = {
        key: list(value) if isinstance(value, Iterator) else value
        for key, value in check_type(fields, dict, "the request").items()
    }
    copier = _JsonCopier(is_for_gemini="contents" in source)
    body: JsonObject = {}
    passthrough_fields = set()
    for key, value in source.items():
        copier.has_sdk_object = False
        body |= copier.copy_value({key: value}, depth=1)
        if key not in body or (copier.has_sdk_object and key not in _CONVERSATION_FIELDS):
            passthrough_fields.add(key)
    # The OpenAI and Anthropic SDKs merge `extra_body` over the other fields.
    extra_body = get_optional(body, "extra_body", dict)
    for key in extra_body.keys() & _CONVERSATION_FIELDS:
        raise FieldError(f"extra_body.{key}", "cannot be fitted", "Pass it as a top-level field.")
    return NormalizedRequest(
        body | extra_body, source, frozenset({*passthrough_fields, *extra_body})
    )


def copy_json(value: object, path: str) -> Any:
    """Return a deep copy of `value` as plain JSON. `path` names it in a `FieldError`."""
    return _JsonCopier().copy_value({path: value}, depth=1).get(path)


class _JsonCopier:
    """Copies values and enforces the size limits on their sum."""

    def __init__(self, *, is_for_gemini: bool = False) -> None:
        self._is_for_gemini = is_for_gemini
        self.has_sdk_object = False
        self._character_count = self._value_count = 0

    def copy_value(self, value: Any, depth: int) -> Any:
        copied: Any
        entries: Any
        if type(value) is dict:
            copied, entries = value.copy(), value.items()
        elif type(value) is list:
            copied, entries = value.copy(), enumerate(value)
        else:
            return self._convert_value(value, depth)
        if depth > MAX_REQUEST_DEPTH:
            raise FieldError(
                "", f"is nested more than {MAX_REQUEST_DEPTH} levels deep", "Flatten it."
            )
        self._value_count += len(copied)
        if self._value_count > MAX_REQUEST_VALUES:
            raise _build_size_error(f"{MAX_REQUEST_VALUES:,} values")
        for key, child in entries:
            if type(child) is str:
                self._character_count += len(child)
            elif type(child) not in _CONTAINER_TYPES and type(copied) is dict and is_omitted(child):
                self.has_sdk_object = True
                del copied[key]
            elif child is not None:
                try:
                    copied[key] = self.copy_value(child, depth + 1)
                except FieldError as error:
                    raise error.prefix_path(f"[{key}]" if type(key) is int else str(key)) from None
        if self._character_count > MAX_REQUEST_SIZE:
            raise _build_size_error(f"{MAX_REQUEST_SIZE:,} characters")
        return copied

    def _convert_value(self, value: Any, depth: int) -> Any:
        if isinstance(value, int | float | bytes | bytearray):
            return value
        if isinstance(value, str):
            return str.__str__(value)  # The value of a string enum, not its name.
        if isinstance(value, Mapping):
            # `openai.pydantic_function_tool` stores its class on a subclass of dict.
            self.has_sdk_object |= isinstance(value, dict)
            return self.copy_value(dict(value), depth)
        if isinstance(value, Sequence | Set | ValuesView | Iterator) and not hasattr(value, "read"):
            return self.copy_value(list(value), depth)
        self.has_sdk_object = True
        converted = convert_sdk_object(value, is_for_gemini=self._is_for_gemini)
        return value if converted is None else self.copy_value(converted, depth)


def _build_size_error(limit: str) -> InputError:
    return InputError(f"the request holds more than {limit}", "Omit its oldest turns.")
