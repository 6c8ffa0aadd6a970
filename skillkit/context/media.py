"""The token cost of images, files, audio and video. No URL is fetched."""

import re
import wave
import zlib
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from itertools import pairwise
from math import ceil
from os import PathLike, fspath
from struct import error as StructError
from struct import unpack_from

from skillkit.context.body import MAX_REQUEST_SIZE
from skillkit.context.request import Attachment
from skillkit.filesystem import MIB, read_bytes
from skillkit.tokens.models import Model

# An image that only the provider has costs as much as the most expensive of these sizes.
_ASSUMED_IMAGE_SIZES = ((4096, 4096), (2048, 768), (2576, 1456))
# The maximum edge in pixels and the maximum patch count, by image rule.
_CLAUDE_LIMITS = {"claude-1568": (1568, 1568), "claude-2576": (2576, 4784)}
_OPENAI_MAX_EDGE = 65_535
_GEMINI_TILE_TOKENS = 258
_GEMINI_IMAGE_TOKENS = {"low": 280, "medium": 560, "high": 1_120, "ultra_high": 2_240}

# Providers send each page's text and an image of it. Gemini's image is smaller.
_PDF_PAGE_TOKENS, _GEMINI_PDF_PAGE_TOKENS = 3_000, 1_500
_ASSUMED_PAGE_BYTES = 20_000  # For a binary file whose pages cannot be found.
_MAX_PDF_OBJECT_BYTES = 64 * MIB
# Most writers put a PDF's objects, including its pages, in compressed streams.
_PDF_OBJECT_STREAM_PATTERN = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)
_PDF_PAGE_PATTERN = re.compile(rb"/Type\s{0,4}/Page\b")

_AUDIO_TOKENS_PER_SECOND, _GEMINI_AUDIO_TOKENS_PER_SECOND = 10, 32
_VIDEO_TOKENS_PER_SECOND = 300  # At one frame per second, with sound.
# Low bit rates give an upper bound on the duration of a file whose header does not state it.
_ASSUMED_BYTES_PER_SECOND = {"audio": 32_000 / 8, "video": 250_000 / 8}
_ASSUMED_DURATION_SECONDS = 60  # For a recording that only the provider has.
_MAX_DATA_URL_PREFIX_LENGTH = 200


def count_media_tokens(
    attachment: Attachment, model: Model, count_text: Callable[[str], int]
) -> int:
    """Return the tokens of `attachment` for `model`. A text file is counted with `count_text`."""
    if attachment.kind == "image":
        size = read_image_size(attachment.data)
        sizes = [size] if size else _ASSUMED_IMAGE_SIZES
        return max(_count_image_tokens(size, model, attachment.detail) for size in sizes)
    content = _read_content(attachment.data)
    is_gemini = model.family == "gemini"
    if attachment.kind == "file":
        if content and not content.startswith(b"%PDF") and b"\0" not in content:
            return count_text(content.decode(errors="replace"))
        page_count = attachment.page_count or _count_pages(content)
        return page_count * (_GEMINI_PDF_PAGE_TOKENS if is_gemini else _PDF_PAGE_TOKENS)
    seconds = (
        attachment.duration_seconds
        or _read_duration(content)
        or len(content) / _ASSUMED_BYTES_PER_SECOND[attachment.kind]
    )
    audio_rate = _GEMINI_AUDIO_TOKENS_PER_SECOND if is_gemini else _AUDIO_TOKENS_PER_SECOND
    video_rate = ceil(_VIDEO_TOKENS_PER_SECOND * attachment.frames_per_second)
    rate = video_rate if attachment.kind == "video" else audio_rate
    return ceil(seconds or _ASSUMED_DURATION_SECONDS) * rate


def read_image_size(data: object) -> tuple[int, int] | None:
    """Return the width and height of an attachment's image, or None if they are unknown."""
    if hasattr(data, "getbands") and hasattr(data, "size"):  # A Pillow image.
        width, height = data.size
    else:
        import imagesize  # type: ignore[import-untyped]

        # Always a stream: `imagesize` would open a string as a path or URL.
        width, height = imagesize.get(BytesIO(_read_content(data)))
    return (width, height) if width > 0 and height > 0 else None


def _read_content(data: object) -> bytes:
    """Return an attachment's bytes, which are empty if the request does not contain them."""
    match data:
        case bytes() | bytearray():
            return bytes(data)
        case BytesIO():
            return data.getvalue()
        case PathLike():  # Anthropic's SDK reads such a file and sends it.
            return read_bytes(fspath(data), MAX_REQUEST_SIZE)
        case str() if "://" not in data[:_MAX_DATA_URL_PREFIX_LENGTH]:
            start = data.find(",", 0, _MAX_DATA_URL_PREFIX_LENGTH) + 1
            with suppress(ValueError):
                # Gemini also accepts the URL-safe alphabet, without padding.
                return b64decode(data[start:].replace("-", "+").replace("_", "/") + "==")
    return b""


def _count_image_tokens(size: tuple[int, int], model: Model, detail: str) -> int:
    long_edge, short_edge = max(size), min(size)
    if model.family == "gemini":
        return _count_gemini_image_tokens(size, model, detail)
    if model.image_rule in _CLAUDE_LIMITS:
        return _count_patches(long_edge, short_edge, 28, *_CLAUDE_LIMITS[model.image_rule])
    if model.image_rule == "patches":
        max_patches = _get_openai_patch_limit(model, detail)
        return ceil(
            _count_patches(long_edge, short_edge, 32, _OPENAI_MAX_EDGE, max_patches) * 6 / 5
        )
    base_tokens, tile_tokens = map(int, model.image_rule.split("-")[1:])
    if detail == "low":
        return base_tokens
    scale = min(1, 2048 / long_edge, 768 / short_edge)
    column_count, row_count = (ceil(max(1, round(edge * scale)) / 512) for edge in size)
    return base_tokens + tile_tokens * column_count * row_count


def _get_openai_patch_limit(model: Model, detail: str) -> float:
    # An alias such as `gpt-latest` has no version in its name.
    version = (model.version or (5, 6)) if model.family == "openai" else ()
    if detail == "low" and version >= (5, 6):
        return (512 // 32) ** 2
    # From GPT-5.5 the default detail is "original", and from GPT-5.6 that does not resize.
    if detail == "original" or (detail in ("", "auto") and version >= (5, 5)):
        return float("inf") if version >= (5, 6) else 10_000
    return 2_500


def _count_patches(
    long_edge: int, short_edge: int, patch_size: int, max_edge: int, max_patches: float
) -> int:
    """Return the patch count of the image after it is shrunk to `max_edge` and `max_patches`."""

    def count_at_width(width: int) -> int:
        height = max(1, round(width * short_edge / long_edge))
        return ceil(width / patch_size) * ceil(height / patch_size)

    widths = range(1, min(long_edge, max_edge) + 1)
    return count_at_width(bisect_right(widths, max_patches, key=count_at_width))


def _count_gemini_image_tokens(size: tuple[int, int], model: Model, resolution: str) -> int:
    if (0,) < model.version < (3,):
        if max(size) <= 384:
            return _GEMINI_TILE_TOKENS
        tile_edge = min(max(min(size) / 1.5, 256), 768)
        return _GEMINI_TILE_TOKENS * ceil(size[0] / tile_edge) * ceil(size[1] / tile_edge)
    level = resolution.lower().removeprefix("media_resolution_")
    return _GEMINI_IMAGE_TOKENS.get(level, _GEMINI_IMAGE_TOKENS["high"])


def _count_pages(content: bytes) -> int:
    objects = bytearray(content)
    stream_starts = [match.end() for match in _PDF_OBJECT_STREAM_PATTERN.finditer(content)]
    for start, end in pairwise([*stream_starts, len(content)]):
        if (available_bytes := len(content) + _MAX_PDF_OBJECT_BYTES - len(objects)) > 0:
            with suppress(zlib.error):
                objects += zlib.decompressobj().decompress(content[start:end], available_bytes)
    return len(_PDF_PAGE_PATTERN.findall(objects)) or max(1, len(content) // _ASSUMED_PAGE_BYTES)


def _read_duration(content: bytes) -> float | None:
    """Return the seconds that a WAV or MP4 header states."""
    with suppress(wave.Error, EOFError, RuntimeError, StructError, ZeroDivisionError):
        if content.startswith(b"RIFF"):
            with wave.open(BytesIO(content)) as audio:
                # From the size, because a streamed recording has no frame count in its header.
                frame_size = audio.getnchannels() * audio.getsampwidth()
                return float(len(content) / (frame_size * audio.getframerate()))
        if content[4:8] == b"ftyp" and (offset := content.find(b"mvhd", content.find(b"moov"))) > 0:
            has_long_fields = content[offset + 4 : offset + 5] == b"\1"
            layout = ">24xIQ" if has_long_fields else ">16xII"
            time_scale, duration = unpack_from(layout, content, offset)
            return float(duration / time_scale)
    return None
