"""Imported by triage_log.py, to find the log records in JSON of any layout, in bounded memory."""

import json
import re

MAX_RECORD_CHARS = 1 << 20
MAX_DEPTH = 6  # Of the nested objects and arrays that are searched for fields and records.
FIELD_KEYS = {
    "level": (
        "level",
        "severity",
        "levelname",
        "loglevel",
        "severitytext",
        "lvl",
        "log.level",
        "@l",
    ),
    "time": ("time", "timestamp", "@timestamp", "ts", "asctime", "@t"),
    "message": ("message", "msg", "event", "log", "textpayload", "body", "line", "@m", "@mt"),
    "cause": ("error", "err", "exception", "exc_info"),
}
# The start of an array or an object. If it is indented, a title or comment may precede it.
DOCUMENT_START = re.compile(
    r"""\A\s*+(?:\[\s*+[\[{"]|(?P<object>\{)\s*+")"""
    r"""|\A(?:(?:(?:[#$]|//).*+|[^\d\n]*+)\n){0,4}?[\[{]\s*?\n\s*+[{"]"""
)
# An object's start, or a string. If that is a key, the match includes a string value.
TOKEN = re.compile(
    r"""\{|(?P<string>"(?:[^"\\\n]++|\\.)*+"?)(?P<key>\s*+:\s*+(?:"(?:[^"\\\n]++|\\.)*+")?)?"""
)


def get_record_fields(record):
    """Return the level, time, message and cause of `record`, which may be in nested objects."""
    fields, objects = dict.fromkeys(FIELD_KEYS, ""), [record]
    for _ in range(MAX_DEPTH):
        items = [(key.lower(), value) for item in objects for key, value in item.items() if value]
        scalars = {
            key: value for key, value in reversed(items) if not isinstance(value, dict | list)
        }
        for name, keys in FIELD_KEYS.items():
            values = dict(items) if name == "cause" else scalars
            fields[name] = fields[name] or next((values[key] for key in keys if key in values), "")
        objects = [value for _, value in items if isinstance(value, dict)]
        if not objects or (fields["level"] and fields["message"]):
            break
    return list(fields.values())


def is_json_document(head):
    """Return whether the file that starts with `head` is JSON, other than one record a line."""
    if not (match := DOCUMENT_START.match(head)):
        return False
    first_line, line_end, _ = head.lstrip().partition("\n")
    try:
        value = json.loads(first_line)
    except ValueError:
        # An incomplete first line of JSON lines is followed by a line that starts another record.
        return not (match["object"] and line_end and re.match(r'\s*+.*\n\{"', head))
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    return not isinstance(value, dict) or is_container(value)


def is_container(value):
    """Return whether the object `value` wraps a list of records, as an API response does."""
    keys = {key.lower() for key in value}
    if not keys.isdisjoint(FIELD_KEYS["level"]):
        return False
    has_message = any(
        isinstance(item, str) and key.lower() in FIELD_KEYS["message"]
        for key, item in value.items()
    )
    return contains_records(value, MAX_DEPTH, requires_level=has_message)


def contains_records(value, depth, requires_level):
    """Return whether a list within `depth` levels of `value` contains a log record."""
    children = value.values() if isinstance(value, dict) else value
    for child in children:
        if isinstance(value, list):
            if isinstance(child, dict):
                level, _, message, _ = get_record_fields(child)
                if (level and message) if requires_level else (level or message):
                    return True
            elif isinstance(child, str) and " " in child and not requires_level:
                return True
        if (
            depth
            and isinstance(child, dict | list)
            and contains_records(child, depth - 1, requires_level)
        ):
            return True
    return False


def iterate_records(head, file, warnings):
    """Yield the line number and value of each record: an object, or a string in an array.

    The first syntax error is appended to `warnings`, and reading continues after it.
    """
    decoder = json.JSONDecoder(strict=False)
    buffer, position, line_number, is_at_end = head, 0, 1, False
    while True:
        if not is_at_end and len(buffer) - position < MAX_RECORD_CHARS:
            chunk = file.read(MAX_RECORD_CHARS)
            buffer, position, is_at_end = buffer[position:] + chunk, 0, not chunk
            continue
        if not (token := TOKEN.search(buffer, position)):
            if is_at_end:
                return
            raise ValueError(
                f"the JSON value at line {line_number} has over {MAX_RECORD_CHARS:,} characters"
            )
        line_number += buffer.count("\n", position, token.start())
        end = token.end()
        try:
            if not token["string"]:
                value, value_end = decoder.raw_decode(buffer, token.start())
                if not is_container(value):
                    end = value_end
                    yield line_number, value
            elif not token["key"] and " " in token["string"]:
                yield line_number, decoder.decode(token["string"])
        except json.JSONDecodeError as error:
            # A container that is longer than the buffer fails at the buffer's end.
            is_cut = not is_at_end and error.pos - token.start() > MAX_RECORD_CHARS // 2
            if not (is_cut or warnings):
                warnings.append(
                    f"Warning: the JSON object at line {line_number} is malformed or cut off "
                    f"({error.msg}), so entries may be missing from these counts."
                )
        except RecursionError:
            raise ValueError(f"the JSON at line {line_number} is nested too deeply") from None
        line_number += buffer.count("\n", token.start(), end)
        position = end
