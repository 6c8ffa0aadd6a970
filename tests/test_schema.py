from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta, Struct

from skillkit.errors import InputError
from skillkit.schema import PositiveInteger, Strings, convert


class Row(Struct, forbid_unknown_fields=True):
    size: PositiveInteger
    mode: Literal["fast", "safe"] = "safe"
    names: Strings = []
    label: Annotated[str, Meta(max_length=5)] | None = None


class Table(Struct):
    rows: dict[str, Row] = {}
    enabled: bool = False


def test_unambiguous_forms_are_converted():
    data = {"rows": {"a": {"size": "5"}, "b": {"size": 8e9}}, "enabled": "false", "later": 1}
    assert convert(data, Table, "file") == Table({"a": Row(5), "b": Row(8_000_000_000)}, False)


@pytest.mark.parametrize(
    ("row", "message", "hint"),
    [
        ({}, "`rows.a.size` is missing", "Make it an integer of 1 or more."),
        ({"size": 1.5}, "`rows.a.size` is 1.5", "Make it an integer of 1 or more."),
        ({"size": True}, "`rows.a.size` is True", "Make it an integer of 1 or more."),
        ({"sise": 1}, "`rows.a.sise` is not a known field", "Did you mean: size? "),
        ({"size": 1, "mode": "slow"}, "`rows.a.mode` is 'slow'", "Make it one of fast, safe."),
        ({"size": 1, "names": ["a", 2]}, "`rows.a.names[1]` is 2", "Make it a string."),
        ({"size": 1, "label": "too long"}, "`rows.a.label` is 'too long'", "at most 5 characters"),
        ([], "`rows.a` is []", "Make it a table of fields."),
    ],
)
def test_error_names_field_value_and_remedy(row, message, hint):
    with pytest.raises(InputError) as caught:
        convert({"rows": {"a": row}}, Table, "file")
    assert caught.value.message == f"file: {message}"
    assert hint in caught.value.hint


KEYS = st.sampled_from(["rows", "enabled", "size", "mode", "names", "label", "\ud800"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | KEYS


@given(st.recursive(SCALARS, lambda values: st.lists(values) | st.dictionaries(KEYS, values)))
def test_arbitrary_data_converts_or_raises_input_error(data):
    try:
        assert isinstance(convert(data, Table, "file"), Table)
    except InputError as error:
        assert error.message.startswith("file: ") and error.hint
