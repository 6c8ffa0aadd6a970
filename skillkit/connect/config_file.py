"""A host's config file, which is edited only if the result verifiably preserves the rest."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from skillkit.connect.editors import KeyPath, get_nested_value, select_editor
from skillkit.errors import InputError
from skillkit.filesystem import decode_text, read_bytes

type Table = dict[str, Any]

_DELETED = object()


def read_config_bytes(path: Path) -> bytes:
    """Return the content of `path`, or b"" if it does not exist. Raises `InputError`."""
    return read_bytes(path, select_editor(path).max_bytes) if os.path.exists(path) else b""


@dataclass(frozen=True)
class ConfigDocument:
    """The content of a config file, as bytes, as text with `\\n` line endings, and as values."""

    path: Path
    data: bytes
    text: str
    values: Table

    @classmethod
    def parse(cls, path: Path, data: bytes) -> Self:
        """Return the document in `data`. Raises `InputError` if it is invalid for `path`."""
        text = decode_text(data, path)
        document = cls(path, data, text, select_editor(path).parse_text(text, path))
        document.get_table()
        return document

    def get_table(self, *keys: str) -> Table:
        """Return the table at `keys`, or {} if absent. Raises `InputError` for another type."""
        table = self.get_table(*keys[:-1]).get(keys[-1]) if keys else self.values
        if keys and table is None:
            return {}
        if not isinstance(table, dict):
            name = f"`{keys[-1]}`" if keys else "the top level"
            raise InputError(f"{self.path}: {name} must be a set of keys and values", "Correct it.")
        return table

    def replace_values(self, expected: Table) -> Self:
        """Return a document with the `expected` values, in which only the differences are edited.

        Raises `InputError` if the edit would lose a comment or change another value.
        """
        editor, text = select_editor(self.path), self.text
        differences = list(_find_differences(self.values, expected))
        if not differences:
            return self
        try:
            for keys, value in differences:
                if value is _DELETED:
                    text = editor.delete_value(text, keys)
                    continue
                edited_text = editor.set_value(text, keys, value)
                if self._is_comment_lost(text, edited_text, keys, value):
                    raise ValueError("the replaced value contains a comment")
                text = edited_text
            document = self.replace_text(text)
            # TOML keeps no trace of a table whose last child was deleted.
            empty_tables = {key: value for key, value in expected.items() if value == {}}
            if empty_tables | document.values == expected:
                return document
        except ValueError:
            pass
        raise InputError(f"{self.path} cannot be edited without changing its other content")

    def replace_text(self, text: str) -> Self:
        """Return a document with `text`, and this one's byte-order mark and line endings."""
        mark = BOM_UTF8 if self.data.startswith(BOM_UTF8) else b""
        stored_lines = self.data.removeprefix(mark).splitlines(keepends=True)
        old_lines = self.text.encode().splitlines(keepends=True)
        new_lines = text.encode().splitlines(keepends=True)
        prefix_length, suffix_length = _measure_common_ends(old_lines, new_lines)
        ending = b"\r\n" if 2 * self.data.count(b"\r\n") > self.data.count(b"\n") else b"\n"
        changed_lines = new_lines[prefix_length : len(new_lines) - suffix_length]
        # Unchanged lines keep their own endings, which may be mixed.
        lines = [
            *stored_lines[:prefix_length],
            *(line.replace(b"\n", ending) for line in changed_lines),
            *stored_lines[len(old_lines) - suffix_length :],
        ]
        return self.parse(self.path, mark + b"".join(lines))

    def _is_comment_lost(self, old_text: str, new_text: str, keys: KeyPath, value: Any) -> bool:
        try:
            old_value = get_nested_value(self.values, keys)
        except LookupError:
            return False
        # A marker inside a value, as in a URL, starts no comment.
        return any(
            new_text.count(marker) - repr(value).count(marker)
            < old_text.count(marker) - repr(old_value).count(marker)
            for marker in select_editor(self.path).comment_markers
        )


def _find_differences(old: Any, new: Any, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key paths to set or delete, in order, to turn `old` into `new`."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (((*keys, key), _DELETED) for key in old if key not in new)
        for key, value in new.items():
            yield from _find_differences(old.get(key, _DELETED), value, (*keys, key))
    elif isinstance(old, list) and isinstance(new, list) and dict in map(type, old + new):
        # Pair the elements between the common ends, so that a deletion rewrites no other element.
        start, suffix_length = _measure_common_ends(old, new) if len(new) < len(old) else (0, 0)
        old_end, new_end = len(old) - suffix_length, len(new) - suffix_length
        yield from (((*keys, index), _DELETED) for index in reversed(range(new_end, old_end)))
        for index in range(start, new_end):
            old_element = old[index] if index < old_end else _DELETED
            yield from _find_differences(old_element, new[index], (*keys, index))
    else:
        yield keys, new


def _measure_common_ends(first: list[Any], second: list[Any]) -> tuple[int, int]:
    """Return the lengths of the common prefix, and of the common suffix after that prefix."""

    def measure_prefix(first: list[Any], second: list[Any]) -> int:
        pairs = enumerate(zip(first, second, strict=False))
        return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))

    prefix_length = measure_prefix(first, second)
    return prefix_length, measure_prefix(first[prefix_length:][::-1], second[prefix_length:][::-1])
