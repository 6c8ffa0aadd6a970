"""The HTTP client for model providers and downloads, with timeouts, size limits and retries."""

import json
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from ssl import SSLContext
from typing import Any

import httpx2

from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import MIB, decode_text, parse_json

MAX_REPLY_BYTES = 16 * MIB
MAX_RETRY_DELAY_SECONDS = 30
MAX_REDIRECTS = 10
_TRANSIENT_STATUSES = {408, 409, 429, 500, 502, 503, 504, 529}
_HINTS_BY_STATUS = {
    400: "Check the request and the model's name.",
    401: "Check the API key.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and the base URL.",
    429: "Wait a while, or check the account's quota.",
}
_MIN_SECRET_LENGTH = 11


class ProviderError(SkillkitError):
    """A server refused a request or was unreachable. `status` is None if it was unreachable."""

    def __init__(self, message: str, hint: str = "", status: int | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


def make_reply_error(message: str) -> ProviderError:
    """Return the error for a successful response that is not what a provider would send."""
    return ProviderError(message, "Check that the base URL is the provider's API.", 200)


def post_json(
    url: str,
    body: object,
    headers: Mapping[str, str] | None = None,
    *,
    timeout: float = 60.0,
    attempts: int = 3,
) -> Any:
    """POST `body` as JSON to `url` and return the JSON reply, retrying transient failures.

    Redirects are not followed, since that would disclose the API key in `headers`. Raises
    `InputError` for a malformed URL or key, and `ProviderError`, whose text holds no credential.
    """
    headers = dict(headers or {})
    display_url = _format_url(_parse_url(url))
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise InputError("the API key holds a line break or an unusual character", "Copy it again.")
    secrets = [
        value.split()[-1] for value in headers.values() if len(value.strip()) >= _MIN_SECRET_LENGTH
    ]
    headers["Content-Type"] = "application/json"
    content = json.dumps(body).encode()
    attempt = 0
    while True:
        attempt += 1
        delay_seconds = 0.25 * 2**attempt
        try:
            response, data = _send_request("POST", url, MAX_REPLY_BYTES, timeout, headers, content)
        except ProviderError as error:
            failure = error
        else:
            if response.is_success:
                return _parse_reply(data, display_url)
            failure = _make_status_error(response, data, secrets)
            if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                delay_seconds = int(retry_after)
        if attempt >= attempts or failure.status not in {None, *_TRANSIENT_STATUSES}:
            raise failure
        time.sleep(min(delay_seconds, MAX_RETRY_DELAY_SECONDS))


def download_url(
    url: str, max_bytes: int, *, timeout: float = 120.0, login: tuple[str, str] | None = None
) -> tuple[bytes, str]:
    """Return the content at `url` and its URL after redirects, each within `timeout` seconds.

    `login` is a user name and password, which only the origin of `url` receives. Raises
    `InputError` for a malformed URL or plain HTTP other than between loopback addresses, and
    `ProviderError` for a failed request or more than `max_bytes` bytes.
    """
    first_url = _parse_url(url)
    for _ in range(MAX_REDIRECTS + 1):
        parsed_url = _parse_url(url)
        is_local = is_loopback(first_url.host) and is_loopback(parsed_url.host)
        if parsed_url.scheme == "http" and not is_local:
            raise InputError(f"{_format_url(parsed_url)} is not encrypted", "Use an https:// URL.")
        headers = {}
        if login and (parsed_url.scheme, parsed_url.netloc) == (first_url.scheme, first_url.netloc):
            headers["Authorization"] = f"Basic {b64encode(':'.join(login).encode()).decode()}"
        response, data = _send_request("GET", url, max_bytes, timeout, headers)
        if response.is_success:
            return data, url
        if not response.next_request:
            break
        url = str(response.next_request.url)
    message = (
        f"{_format_url(response.url)} answered {response.status_code} {response.reason_phrase}"
    )
    raise ProviderError(message, "Check the URL.", response.status_code)


def _send_request(
    method: str,
    url: str,
    max_bytes: int,
    timeout: float,
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
) -> tuple[httpx2.Response, bytes]:
    display_url = _format_url(_parse_url(url))
    # httpx2 times each read; the deadline also ends a response that arrives byte by byte.
    deadline = time.monotonic() + timeout
    data = bytearray()
    try:
        with httpx2.stream(
            method,
            url,
            content=content,
            headers={"User-Agent": "skillkit", **(headers or {})},
            timeout=timeout,
            verify=_create_ssl_context(),
        ) as response:
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > max_bytes:
                    message = f"{display_url} sent more than {max_bytes:,} bytes"
                    raise ProviderError(message, "Check the URL.", response.status_code)
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout(f"no complete response within {timeout:g} seconds")
    except httpx2.HTTPError as error:
        hint = "Check the network and the URL."
        raise ProviderError(f"cannot reach {display_url}: {error}", hint) from error
    return response, bytes(data)


@cache
def _create_ssl_context() -> SSLContext:
    # Loading the trusted certificates takes longer than a request on loopback.
    return httpx2.create_ssl_context()


def _parse_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        parsed_url = httpx2.URL(url)
        if parsed_url.scheme in ("http", "https") and parsed_url.host and not parsed_url.userinfo:
            return parsed_url
    hint = "Write it as https://host/path, without a user name or password."
    raise InputError("the URL is not a plain HTTP address", hint)


def _format_url(url: httpx2.URL) -> str:
    """Return `url` without its query, which may hold a key."""
    return str(url.copy_with(query=None, fragment=None))


def is_loopback(host: str) -> bool:
    """Return whether the host name or IP address `host` refers to this machine."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _parse_reply(data: bytes, display_url: str) -> Any:
    try:
        return parse_json(decode_text(data, display_url), display_url)
    except InputError as error:
        raise make_reply_error(f"the reply of {display_url} is not JSON") from error


def _make_status_error(response: httpx2.Response, data: bytes, secrets: list[str]) -> ProviderError:
    status, display_url = response.status_code, _format_url(response.url)
    reason = response.reason_phrase
    # All three providers put the cause in the same field.
    with suppress(ProviderError, LookupError, TypeError):
        reason = str(_parse_reply(data, display_url)["error"]["message"])
    for secret in secrets:
        reason = reason.replace(secret, "...")
    default_hint = "Try again later." if status >= 500 else "Check the request and the base URL."
    message = f"{display_url} answered {status}: {reason[:500]}"
    return ProviderError(message, _HINTS_BY_STATUS.get(status, default_hint), status)
