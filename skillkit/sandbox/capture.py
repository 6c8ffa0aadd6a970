"""Capturing a stream of any length in bounded memory, as text that is safe to display."""

import json
import re
from collections import deque
from collections.abc import Mapping
from urllib.parse import quote

from skillkit.filesystem import MIB

HEAD_BYTES, TAIL_BYTES = 4 * MIB, MIB
MIN_MASKED_CHARACTERS = 4  # Masking a value such as "1" would garble the output and hide nothing.

_ESCAPE_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]"
    r"|[\]P^_X][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)|[()].|[78=>c])"
)
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffd"
_CONTROL_CHARACTER = re.compile(f"[{_CONTROLS}]")
_CONTROL_RUN = re.compile(
    f"[{_CONTROLS}](?:[{_CONTROLS}]++|[^{_CONTROLS}]{{1,12}}+[{_CONTROLS}]){{0,20000}}"
)
_MIN_BINARY_CHARACTERS = 64


class StreamCapture:
    """The head and the tail of a stream, and its total size."""

    def __init__(self) -> None:
        self._total_bytes = 0
        self._head = bytearray()
        self._tail_chunks: deque[bytes] = deque()
        self._tail_bytes = 0

    def append_chunk(self, chunk: bytes) -> None:
        """Add `chunk`, and discard what is no longer in the head or the tail."""
        self._total_bytes += len(chunk)
        if len(self._head) < HEAD_BYTES:
            self._head += chunk
            return
        self._tail_chunks.append(chunk)
        self._tail_bytes += len(chunk)
        while self._tail_bytes - len(self._tail_chunks[0]) >= TAIL_BYTES:
            self._tail_bytes -= len(self._tail_chunks.popleft())

    @property
    def dropped_bytes(self) -> int:
        """The number of bytes between the head and the tail."""
        return self._total_bytes - len(self._head) - self._tail_bytes

    def get_text(self, secrets: Mapping[str, str] | None = None) -> str:
        """Return the text without terminal escapes, binary data or the values of `secrets`."""
        masks = _build_masks(secrets or {})
        tail = b"".join(self._tail_chunks)
        if not self.dropped_bytes:
            return _sanitize_output(self._head + tail, masks)
        # The gap may have split a secret, and a part of one would not be masked.
        margin = max(map(len, masks), default=0)
        head_text, tail_text = _sanitize_output(self._head, masks), _sanitize_output(tail, masks)
        notice = f"\n[... {self.dropped_bytes:,} bytes were not kept ...]\n"
        return head_text[: max(0, len(head_text) - margin)] + notice + tail_text[margin:]


def mask_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """Return `text` with each value of `secrets` replaced by a note that names its key."""
    return _apply_masks(text, _build_masks(secrets))


def _build_masks(secrets: Mapping[str, str]) -> dict[str, str]:
    """Map each form in which programs commonly print a value to its replacement."""
    masks = {}
    for name, value in secrets.items():
        data = value.encode(errors="surrogateescape")
        forms = [json.dumps(value)[1:-1], repr(value)[1:-1], quote(data), quote(data, safe="")]
        for form in (*forms, *_decode_output(data).split("\n")):
            if len(form.strip()) >= MIN_MASKED_CHARACTERS:
                masks[form.strip()] = f"[masked {name}]"
    return masks


def _apply_masks(text: str, masks: dict[str, str]) -> str:
    if not masks:
        return text
    longest_first = sorted(masks, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda match: masks[match[0]], text)


def _decode_output(data: bytes | bytearray) -> str:
    text = data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    return _ESCAPE_SEQUENCE.sub("", text)


def _sanitize_output(data: bytes | bytearray, masks: dict[str, str]) -> str:
    return _CONTROL_RUN.sub(_replace_control_run, _apply_masks(_decode_output(data), masks))


def _replace_control_run(match: re.Match[str]) -> str:
    # Text in a legacy encoding also has many undecodable bytes, but no NUL among them.
    if len(match[0]) >= _MIN_BINARY_CHARACTERS and "\0" in match[0]:
        return "[binary data]"
    return _CONTROL_CHARACTER.sub("\ufffd", match[0])
