"""Serve many clients over HTTP, with a bearer token and no state for any client."""

import asyncio
import os
import secrets
import signal
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from skillkit.config import get_token_path, lock_path
from skillkit.errors import SkillkitError
from skillkit.filesystem import MIB, read_text, write_atomic
from skillkit.server.app import SkillServer

MAX_REQUEST_BYTES = 4 * MIB
MAX_CONNECTIONS = 1_000
MAX_UNAUTHENTICATED_CONNECTIONS = 500
AUTHENTICATION_TIMEOUT_SECONDS = 10
SHUTDOWN_TIMEOUT_SECONDS = 5
# Longer than a proxy keeps an idle connection, or it could reuse one just as it is closed.
KEEP_ALIVE_SECONDS = 75

_MAX_TOKEN_BYTES = 4_096
_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}

type Address = tuple[str, int]


def load_token() -> tuple[str, Path | None]:
    """Return the bearer token and its file, or None for the file if `SKILLKIT_TOKEN` is set.

    A missing token is generated. Raises `SkillkitError` if the file cannot be read or written.
    """
    if token := os.environ.get("SKILLKIT_TOKEN", "").strip():
        return token, None
    path = get_token_path()
    with lock_path(path):
        if not path.exists() or not read_text(path, _MAX_TOKEN_BYTES).strip():
            write_atomic(path, f"{secrets.token_urlsafe(32)}\n".encode(), private=True)
    return read_text(path, _MAX_TOKEN_BYTES).strip(), path


def create_listener(address: str, port: int) -> socket.socket:
    """Return a socket that listens on `address` and `port`. Raises `SkillkitError` if it cannot."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=MAX_CONNECTIONS)
    except OSError as error:
        message = f"cannot listen on {address} port {port}: {error.strerror}"
        raise SkillkitError(message, "Choose another `port=` or `address=`.") from None
    # asyncio sets this only on sockets that it creates; without it each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_http(
    server: SkillServer, listener: socket.socket, token: str, host_names: Iterable[str]
) -> None:
    """Run `server` on `listener` for clients that send `token` and use one of `host_names`.

    Returns after SIGINT or SIGTERM, once the requests in progress are answered.
    """
    app = server.streamable_http_app(
        stateless_http=True,
        max_request_body_size=MAX_REQUEST_BYTES,
        # `AuthMiddleware` checks Host and Origin.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    connections = UnauthenticatedConnections()

    class TrackedProtocol(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            connections.add(self.client, transport)

        def connection_lost(self, exc: Exception | None) -> None:
            connections.discard(self.client)
            super().connection_lost(exc)

    class HttpServer(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            server.notifier.on_listen.close()  # These streams never end by themselves.
            await super().shutdown(sockets)

    config = uvicorn.Config(
        AuthMiddleware(SessionIdMiddleware(app), token, host_names, connections),
        http=TrackedProtocol,
        ws="none",
        proxy_headers=False,  # The peer's address identifies a connection, so it must not change.
        log_config=None,
        access_log=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    # uvicorn raises the signal again when it is done, which would make a clean stop a failure.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda number, frame: None)
    HttpServer(config).run([listener])
    server.tools.stop_scripts()


class UnauthenticatedConnections:
    """The connections that have not sent the token yet, oldest first.

    uvicorn has no timeout for a first request, so idle connections could occupy every slot.
    """

    def __init__(self) -> None:
        self._connections: dict[Address | None, tuple[asyncio.Transport, asyncio.TimerHandle]] = {}

    def add(self, peer: Address | None, transport: asyncio.Transport) -> None:
        """Close `transport` after a timeout, or when too many newer connections are waiting."""
        loop = asyncio.get_running_loop()
        timer = loop.call_later(AUTHENTICATION_TIMEOUT_SECONDS, transport.abort)
        self._connections[peer] = transport, timer
        if len(self._connections) > MAX_UNAUTHENTICATED_CONNECTIONS:
            oldest_peer, (oldest_transport, _) = next(iter(self._connections.items()))
            self.discard(oldest_peer)
            oldest_transport.abort()

    def discard(self, peer: Address | None) -> None:
        """Stop tracking the connection of `peer`, which has authenticated or closed."""
        if connection := self._connections.pop(peer, None):
            connection[1].cancel()


class AuthMiddleware:
    """Checks Host, Origin and token before calling `app`, and answers `/health`.

    The SDK's checks take fixed names only, so on a wildcard address they would refuse a client
    that uses the machine's own address, and not name the remedy.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str,
        host_names: Iterable[str],
        connections: UnauthenticatedConnections,
    ) -> None:
        self._app, self._token, self._connections = app, os.fsencode(token), connections
        self._host_names = _LOOPBACK_NAMES | set(filter(None, map(_parse_host_name, host_names)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if response := self._get_unauthenticated_response(scope):
                response.headers["Connection"] = "close"
                return await response(scope, receive, send)
            self._connections.discard(scope["client"])
        return await self._app(scope, receive, send)

    def _get_unauthenticated_response(self, scope: Scope) -> Response | None:
        # A load balancer probes with any Host and no token, and learns nothing else.
        if scope["path"] == "/health":
            return JSONResponse({"status": "ok"})
        headers = Headers(scope=scope)
        host_names = self._host_names | {scope["server"][0]}
        remedy = "The operator can add its name with --allow-host."
        if _parse_host_name(headers.get("host", "")) not in host_names:
            return PlainTextResponse(f"This server does not answer to that Host. {remedy}", 421)
        if any(_parse_host_name(origin) not in host_names for origin in headers.getlist("origin")):
            return PlainTextResponse(f"Pages from that Origin are refused. {remedy}", 403)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_valid = secrets.compare_digest(token.strip().encode("latin-1"), self._token)
        if scheme.lower() != "bearer" or not is_valid:
            challenge = {"WWW-Authenticate": "Bearer"}
            return PlainTextResponse("Send `Authorization: Bearer TOKEN`.", 401, challenge)
        return None


class SessionIdMiddleware:
    """Gives each client of protocol 2025-11-25 or earlier a random id, which it sends back.

    No replica stores or checks the id. It only tells whose call a cancellation refers to.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[MCP_SESSION_ID_HEADER] = secrets.token_hex(16)
            await send(message)

        headers = Headers(raw=scope.get("headers", []))
        is_modern = headers.get(MCP_PROTOCOL_VERSION_HEADER) in MODERN_PROTOCOL_VERSIONS
        needs_id = not is_modern and MCP_SESSION_ID_HEADER not in headers
        await self._app(scope, receive, send_with_id if needs_id else send)


def _parse_host_name(url_or_authority: str) -> str | None:
    try:
        parts = urlsplit(url_or_authority if "://" in url_or_authority else f"//{url_or_authority}")
    except ValueError:
        return None
    return None if "@" in parts.netloc else parts.hostname
