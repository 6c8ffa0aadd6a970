"""Counting images, files, audio and video. Image values are the providers' published ones."""

import struct
import wave
import zlib
from base64 import b64encode
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit import Allocator
from skillkit.context.media import read_image_size
from tests.context.conversations import (
    build_data_url,
    build_png_header,
    build_text,
    build_user_request,
)

IMAGE_HEADERS = {
    "png": build_png_header(640, 480),
    "gif": b"GIF89a" + struct.pack("<HH", 640, 480),
    "jpeg": b"\xff\xd8\xff\xe1\x10\x02" + bytes(4_096) + b"\xff\xc2\0\x11\x08\x01\xe0\x02\x80",
    "webp": b"RIFF....WEBPVP8 " + bytes(10) + struct.pack("<HH", 640, 480),
    "webp-lossless": b"RIFF....WEBPVP8L" + bytes(5) + struct.pack("<I", 639 | 479 << 14),
    "webp-extended": b"RIFF....WEBPVP8X" + bytes(8) + (639 | 479 << 24).to_bytes(6, "little"),
}
MP4_HEADER = b"\0\0\0\x18ftypmp42"


def count_block_tokens(block, model="gpt-5.6-sol"):
    allocator = Allocator(model)
    return allocator.count(build_user_request([block])) - allocator.count(build_user_request(""))


def count_file_tokens(media_type, content):
    block = {"type": "input_file", "file_data": build_data_url(media_type, content)}
    return count_block_tokens(block)


@pytest.mark.parametrize(
    ("model", "size", "detail", "expected"),
    [
        ("claude-sonnet-4-6", (200, 200), None, 64),
        ("claude-sonnet-4-6", (1000, 1000), None, 1_296),
        ("claude-sonnet-4-6", (1920, 1080), None, 1_560),
        ("claude-sonnet-4-6", (3840, 2160), None, 1_560),
        ("claude-opus-5", (1920, 1080), None, 2_691),
        ("claude-opus-5", (3840, 2160), None, 4_784),
        ("claude-opus-5", None, None, 4_784),
        ("gpt-4o", (1024, 1024), "high", 765),
        ("gpt-4o", (2048, 4096), "high", 1_105),
        ("gpt-4o", (2048, 4096), "low", 85),
        ("gpt-4o", None, "high", 1_445),
        ("gpt-6-astra", (1024, 1024), "high", 1_229),
        ("gpt-6-astra", (2048, 2048), "high", 3_000),
        ("gpt-6-astra", (4096, 512), "high", 2_458),
        ("gpt-5.6-sol", (4032, 3024), "original", 14_364),
        ("gpt-5.6-sol", (4032, 3024), None, 14_364),
        ("gpt-latest", (4032, 3024), "auto", 14_364),
    ],
)
def test_image_tokens_follow_provider_rule(model, size, detail, expected):
    data = b64encode(build_png_header(*size)).decode() if size else ""
    url = f"data:image/png;base64,{data}" if size else "https://example.com/a.png"
    source = {"type": "base64", "data": data} if size else {"type": "url", "url": url}
    blocks = [
        {"type": "image_url", "image_url": {"url": url, "detail": detail}},
        {"type": "input_image", "image_url": url, "detail": detail},
        {"type": "image", "source": source, "detail": detail},
    ]
    assert [count_block_tokens(block, model) for block in blocks] == [expected] * 3


@pytest.mark.parametrize("name", IMAGE_HEADERS)
def test_image_size_is_read_from_header(name):
    assert read_image_size(b64encode(IMAGE_HEADERS[name] + bytes(20)).decode()) == (640, 480)
    assert read_image_size(b64encode(IMAGE_HEADERS[name][:7]).decode()) is None


def test_images_field_of_chat_message_is_counted():
    url = build_data_url("image/png", build_png_header(1024, 1024))
    images = [url.partition(",")[2], {"type": "image_url", "image_url": {"url": url}}]
    messages = [{"role": "user", "content": "Compare them.", "images": images}]
    assert Allocator("gpt-4o").analyze_request(messages).media == 2 * 765


def test_pdf_is_counted_per_page():
    assert (
        count_file_tokens("application/pdf", b"%PDF /Type /Pages" + b" /Type /Page " * 4) == 12_000
    )


def test_pdf_pages_are_found_in_compressed_objects():
    stream = zlib.compress(b"<</Type/Page>>" * 40)
    pdf = b"%PDF <</Type/ObjStm/N 40/Filter/FlateDecode>>\nstream\n" + stream + b"\nendstream"
    assert count_file_tokens("application/pdf", pdf) == 120_000


def test_text_file_is_counted_as_text():
    text = build_text(5_000)
    expected = count_block_tokens({"type": "input_text", "text": text})
    assert count_file_tokens("text/plain", text.encode()) == expected


def test_audio_is_counted_by_duration_in_chat_and_responses_blocks():
    stream = BytesIO()
    with wave.open(stream, "wb") as audio:
        audio.setparams((1, 2, 8_000, 0, "NONE", ""))
        audio.writeframes(bytes(2 * 8_000 * 30 - 100))
    url = build_data_url("audio/wav", stream.getvalue())
    blocks = [
        {"type": "input_audio", "audio_url": url},
        {"type": "input_audio", "input_audio": {"data": url.partition(",")[2], "format": "wav"}},
    ]
    assert list(map(count_block_tokens, blocks)) == [300, 300]


@pytest.mark.parametrize(
    ("header", "expected_seconds"),
    [(b"moov....mvhd" + bytes(12) + struct.pack(">II", 600, 600 * 20), 20), (b"", 8)],
    ids=["stated", "estimated"],
)
def test_video_is_counted_by_duration(header, expected_seconds):
    url = build_data_url("video/mp4", MP4_HEADER + header + bytes(249_000))
    block = {"type": "video_url", "video_url": {"url": url}}
    assert count_block_tokens(block) == 300 * expected_seconds


@given(
    block_type=st.sampled_from(["input_image", "input_audio", "input_video", "input_file"]),
    header=st.sampled_from([*IMAGE_HEADERS.values(), MP4_HEADER + b"moovmvhd", b"RIFF", b"%PDF"]),
    header_length=st.integers(1, 40),
    content=st.binary(max_size=60),
)
def test_corrupted_media_has_positive_count(block_type, header, header_length, content):
    url = build_data_url("application/octet-stream", header[:header_length] + content)
    assert count_block_tokens({"type": block_type, "url": url}) > 0


def test_latin1_text_file_is_counted_as_text():
    file_data = build_data_url("text/csv", f"é {build_text(20_000)}".encode("latin-1"))
    request = build_user_request([{"type": "file", "file": {"file_data": file_data}}])
    assert Allocator().count(request) == pytest.approx(20_000, rel=0.01)
