"""The JSON that providers' SDKs send for the Python objects that they accept in a request.

No SDK is imported here, because none is a dependency. Objects are recognized by their interface.
"""

import inspect
from functools import lru_cache
from types import GenericAlias, UnionType
from typing import Any

from skillkit.errors import InputError

_MAX_CACHED_SCHEMAS = 256


def is_omitted(value: object) -> bool:
    """Return whether `value` is an SDK's `omit` or `NOT_GIVEN`, which mark a field as absent."""
    return type(value).__name__ in ("Omit", "NotGiven")


def convert_sdk_object(value: Any, *, is_for_gemini: bool) -> Any:
    """Return the JSON form of `value`, or None if it has none, like a timeout or an open file.

    `is_for_gemini` selects the rules of Google's SDK for the caller's own Pydantic models. Raises
    `InputError` for a class that has no JSON schema.
    """
    if isinstance(value, type | GenericAlias | UnionType):
        return _build_output_format(value)
    if hasattr(value, "model_dump"):
        return _dump_model(value, is_for_gemini)
    if hasattr(value, "to_dict"):  # A tool of Anthropic's tool runner.
        return value.to_dict()
    if inspect.isfunction(value) or inspect.ismethod(value):
        return _build_function_declaration(value)
    return None


def _dump_model(model: Any, is_for_gemini: bool) -> Any:
    if not type(model).__module__.startswith("google.genai"):
        if is_for_gemini:
            return model.model_dump(exclude_none=True, warnings=False)
        # `__api_exclude__` lists the fields that the SDK's parsers add and the API rejects.
        excluded_fields = getattr(model, "__api_exclude__", None)
        return model.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=excluded_fields, warnings=False
        )
    if type(model).__name__ == "File":
        return {"file_data": {"file_uri": model.uri, "mime_type": model.mime_type}}
    # Only one level is converted, because a Gemini model can hold classes, functions and bytes.
    return {name: value for name, value in model if value is not None}


@lru_cache(_MAX_CACHED_SCHEMAS)
def _build_output_format(output_type: Any) -> dict[str, Any]:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        schema = TypeAdapter(output_type).json_schema()
    except PydanticUserError as error:
        message = f"the request holds the class {output_type!r}, which has no JSON schema"
        raise InputError(message, "Pass a Pydantic model, a dataclass or a schema.") from error
    strict_schema = _make_schema_strict(schema, schema.get("$defs", {}))
    definition = {"schema": strict_schema, "name": schema.get("title", ""), "strict": True}
    return {"type": "json_schema", "json_schema": definition}


def _make_schema_strict(schema: Any, definitions: dict[str, Any]) -> Any:
    """Add what OpenAI's SDK adds for strict mode, which is the largest form that an SDK sends."""
    if isinstance(schema, list):
        return [_make_schema_strict(child, definitions) for child in schema]
    if not isinstance(schema, dict):
        return schema
    reference = schema.get("$ref")
    if isinstance(reference, str) and len(schema) > 1:
        # A reference with sibling keys is inlined. Its definition is removed to end recursion.
        definitions = dict(definitions)
        schema = definitions.pop(reference.rpartition("/")[2], {}) | schema
    strict_schema = {key: _make_schema_strict(child, definitions) for key, child in schema.items()}
    if schema.get("type") == "object":
        strict_schema.setdefault("additionalProperties", False)
        strict_schema["required"] = list(schema.get("properties", ()))
    return strict_schema


def _build_function_declaration(function: Any) -> dict[str, Any]:
    """Gemini's SDK accepts a Python function as a tool."""
    from pydantic import PydanticUserError, TypeAdapter

    try:
        parameters = TypeAdapter(function).json_schema()
    except PydanticUserError, NameError:
        # A callback option, not a tool: the model never sees it.
        parameters = {}
    description = inspect.getdoc(function) or ""
    declaration = {
        "name": function.__name__,
        "description": description,
        "parameters_json_schema": parameters,
    }
    return {"function_declarations": [declaration]}
