import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skillkit.errors import InputError
from skillkit.providers.client import ProviderError, download_url


@contextmanager
def serve_routes(routes):
    """Serve `routes`: bytes are a body and a string is a redirect. Yield the URL and logins."""
    authorizations = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers.get("Authorization"))
            route = routes.get(self.path.partition("?")[0])
            self.send_response({bytes: 200, str: 302}.get(type(route), 404))
            if isinstance(route, str):
                self.send_header("Location", route)
            self.end_headers()
            self.wfile.write(route if isinstance(route, bytes) else b"")

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", authorizations
        finally:
            server.shutdown()


def test_login_is_not_sent_to_another_origin():
    with (
        serve_routes({"/file": b"content"}) as (other_url, other_authorizations),
        serve_routes({"/old": "/new", "/new": f"{other_url}/file"}) as (url, authorizations),
    ):
        assert download_url(f"{url}/old", 100, login=("user", "secret"))[0] == b"content"
    assert authorizations == ["Basic dXNlcjpzZWNyZXQ="] * 2
    assert other_authorizations == [None]


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/large", "more than 100 bytes"), ("/loop", "answered 302"), ("/missing", "answered 404")],
)
def test_failure_names_cause_without_query(path, expected):
    with (
        serve_routes({"/large": bytes(101), "/loop": "/loop"}) as (url, _),
        pytest.raises(ProviderError, match=expected) as error,
    ):
        download_url(f"{url}{path}?token=secret", 100)
    assert "secret" not in str(error.value)


def test_plain_http_is_refused_outside_loopback():
    with pytest.raises(InputError, match="not encrypted"):
        download_url("http://skills.invalid/file", 100)
