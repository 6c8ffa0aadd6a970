"""Convert parsed TOML or JSON to typed values, with errors that name the field and the remedy."""

from collections.abc import Iterator, Mapping
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from skillkit.errors import InputError, format_suggestions

if TYPE_CHECKING:
    from typing_extensions import TypeForm

# Above any real count of tokens, requests or parameters, and within msgspec's 64-bit bounds.
MAX_NUMBER = 10**18

PositiveInteger = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]
NonNegativeInteger = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]
# The bounds exclude NaN and infinity, and keep quotients finite.
PositiveNumber = Annotated[float, Meta(ge=1 / MAX_NUMBER, le=MAX_NUMBER)]
NonNegativeNumber = Annotated[float, Meta(ge=0, le=MAX_NUMBER)]
# Users often write one string where a list is expected.
Strings = str | list[str]


def convert[T](data: object, target_type: TypeForm[T], source: object, field_path: str = "") -> T:
    """Return `data` as `target_type`, accepting unambiguous forms such as `"5"` and `8e9`.

    `source` names the file or tool that `data` came from, and `field_path` its position there.
    Raises `InputError` with the dotted path and the value of the first invalid field.
    """
    try:
        value: T = msgspec.convert(data, target_type, strict=False)
    except msgspec.ValidationError, UnicodeError:
        raise _explain_mismatch(data, target_type, source, field_path) from None
    return value


def make_field_error(source: object, field_path: str, cause: str, hint: str) -> InputError:
    """Return the error for the field at `field_path` of `source`; `cause` follows its name."""
    subject = f"`{field_path:.200}`" if field_path else "the top level"
    return InputError(f"{source}: {subject} {cause}", hint)


def to_list(strings: Strings | None) -> list[str]:
    """Return the value of a `Strings` field as a list."""
    return [strings] if isinstance(strings, str) else list(strings or ())


def _explain_mismatch(data: object, annotation: Any, source: object, path: str) -> InputError:
    # msgspec's own message omits dictionary keys, the value and the valid alternatives.
    for member in _list_union_members(annotation):
        if isinstance(data, Mapping) and _is_struct(member):
            _check_field_names(data, member, source, path)
        for child_path, child, child_annotation in _iterate_children(data, member, path):
            try:
                msgspec.convert(child, child_annotation, strict=False)
            except msgspec.ValidationError, UnicodeError:
                return _explain_mismatch(child, child_annotation, source, child_path)
    return make_field_error(source, path, f"is {data!r:.60}", _format_remedy(annotation))


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def _list_union_members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _list_union_members(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for option in get_args(annotation) for member in _list_union_members(option)]
    return [] if annotation is NoneType else [annotation]


def _check_field_names(
    data: Mapping[str, object], struct_type: type[Struct], source: object, path: str
) -> None:
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct_type)}
    if struct_type.__struct_config__.forbid_unknown_fields:
        for key in map(str, data):
            if key not in fields:
                hint = f"{format_suggestions(key, fields)}The fields are {', '.join(fields)}."
                raise make_field_error(source, _join_path(path, key), "is not a known field", hint)
    for key, field in fields.items():
        if field.required and key not in data:
            remedy = _format_remedy(field.type)
            raise make_field_error(source, _join_path(path, key), "is missing", remedy)


def _iterate_children(data: object, annotation: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, value and annotation of each element, if `data` is such a container."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(data, Mapping) and origin is dict:
        for key, value in data.items():
            yield _join_path(path, key), value, arguments[1]
    elif isinstance(data, Mapping) and _is_struct(annotation):
        for field in msgspec.structs.fields(annotation):
            if field.encode_name in data:
                yield _join_path(path, field.encode_name), data[field.encode_name], field.type
    elif isinstance(data, list) and (origin is list or arguments[1:] == (...,)):
        for index, value in enumerate(data):
            yield f"{path}[{index}]", value, arguments[0]


def _join_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _format_remedy(annotation: Any) -> str:
    from msgspec.inspect import type_info

    return f"Make it {_describe_type(type_info(annotation))}."


def _describe_type(info: Any) -> str:
    from msgspec import inspect

    match info:
        case inspect.Metadata():
            return _describe_type(info.type)
        case inspect.UnionType():
            options = (option for option in info.types if not isinstance(option, inspect.NoneType))
            return " or ".join(map(_describe_type, options))
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, info.values))}"
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType():
            return "an integer" + _describe_range(info)
        case inspect.FloatType():
            return "a number" + _describe_range(info)
        case inspect.StrType():
            limit = f" of at most {info.max_length:,} characters" if info.max_length else ""
            return f"a {'non-empty ' if info.min_length else ''}string{limit}"
        case inspect.DateType():
            return "a date, such as 2027-01-31"
        case inspect.TupleType():
            item_description = _describe_type(info.item_types[0])
            return f"a list of {len(info.item_types)} values, each {item_description}"
        case inspect.CollectionType():
            limit = f" of at most {info.max_length:,} items" if info.max_length else ""
            return f"a list{limit} in which each item is {_describe_type(info.item_type)}"
    return "a table of fields"


def _describe_range(info: Any) -> str:
    has_maximum = info.le not in (None, MAX_NUMBER)
    if info.gt is not None or info.ge == 1 / MAX_NUMBER:
        return f" above {info.gt or 0:,}" + (f" and at most {info.le:,g}" if has_maximum else "")
    if info.ge is None:
        return f" of at most {info.le:,}" if has_maximum else ""
    return f" from {info.ge:,} to {info.le:,}" if has_maximum else f" of {info.ge:,} or more"
