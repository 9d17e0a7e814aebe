"""Serves the page on loopback, to those who hold its key."""

import hmac
import html
import json
import os
import secrets
import tempfile
import threading
import webbrowser
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from fluxline.errors import InvalidError
from fluxline.values import Path
from fluxline.view.feeds import explain
from fluxline.view.replies import Replies
from fluxline.view.settings import View

_PAGE = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/controls.js": ("controls.js", "text/javascript"),
    "/pointer.js": ("pointer.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src blob: data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_WAIT_SECONDS = 1.0
"""Short, because a browser gives all its tabs six connections to one server."""
_MOST_PIXELS = 4096


class Viewer:
    """Serves the page for `target` from background threads, until it is stopped."""

    def __init__(self, target: Path, port: int = 0, invite: Path | None = None) -> None:
        try:
            self._server = _Server(("127.0.0.1", port), _Handler)
        except OSError as error:
            remedy = "Choose another, or leave --port out."
            raise InvalidError(f"Port {port} cannot be used: {error.strerror}. {remedy}") from None
        self._server.target = os.fspath(target)
        self._server.replies = Replies(self._server.target, invite)
        self.key = self._server.key = secrets.token_urlsafe(24)
        self.address = f"http://127.0.0.1:{self._server.server_address[1]}/"
        self._private = tempfile.TemporaryDirectory(prefix="fluxline-watch-")
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def problem(self) -> str | None:
        """Why there is nothing to show yet, if there is not."""
        listing = self._server.replies.listing.current()
        nothing = (
            f"There are no runs or files at {self._server.target} yet. If that is the right place, "
            "they will show as they come."
        )
        return None if listing["items"] else str(listing.get("message", nothing))

    def link(self, view: Mapping[str, str] | None = None) -> str:
        """The key follows the `#`, which a browser sends to nobody."""
        return f"{self.address}#{urlencode({**(view or {}), 'key': self.key})}"

    def open_browser(self, view: Mapping[str, str] | None = None) -> None:
        """Goes through a private file, since any user can read a browser's command line."""
        path = os.path.join(self._private.name, "open.html")
        with open(path, "w", encoding="utf-8") as file:
            link = html.escape(self.link(view))
            file.write(f'<meta http-equiv="refresh" content="0;url={link}">')
        # A browser that runs in the terminal would not return.
        threading.Thread(target=webbrowser.open, args=[f"file://{path}"], daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._server.replies.close()
        self._private.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class _Server(ThreadingTCPServer):
    """`HTTPServer` would look up this machine's name, which can take a Mac half a minute."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128
    target: str
    key: str
    replies: Replies


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        # A cookie would also go to other users' servers on this host, so the key is a header.
        shown = self.headers.get("Authorization", "").encode(errors="replace")
        if not self._is_for_loopback():
            self._refuse(HTTPStatus.FORBIDDEN, "This page is served as 127.0.0.1 or localhost.")
        elif path in _PAGE:
            name, kind = _PAGE[path]
            self._send(files("fluxline.view").joinpath("page", name).read_bytes(), kind)
        elif not hmac.compare_digest(shown, f"Bearer {self.server.key}".encode()):
            wanted = "Open the link that `fluxline watch` printed."
            self._refuse(HTTPStatus.FORBIDDEN, f"This page's key is missing or wrong. {wanted}")
        else:
            try:
                body, kind = self._answer(path, dict(parse_qsl(query)))
            except Exception as error:
                self._refuse(HTTPStatus.BAD_REQUEST, explain(error))
            else:
                self._send(body, kind)

    def _is_for_loopback(self) -> bool:
        """A web site can point its own name at 127.0.0.1, but cannot hide that name."""
        with suppress(ValueError):
            host = urlsplit("//" + self.headers.get("Host", "")).hostname
            return host in ("127.0.0.1", "localhost", "::1")
        return False

    def _answer(self, path: str, keys: dict[str, str]) -> tuple[bytes, str]:
        replies = self.server.replies
        match path:
            case "/runs":
                return _as_json({"target": self.server.target, **replies.listing.current()})
            case "/wait":
                seen = keys.pop("seen", "")
                return _as_json(replies.feed(View.of(keys).run).wait(seen, _WAIT_SECONDS))
            case "/picture":
                width, height = (
                    min(max(int(keys.pop(side, 800)), 320), _MOST_PIXELS)
                    for side in ("width", "height")
                )
                ratio = min(
                    _MOST_PIXELS / max(width, height), 3, max(1, float(keys.pop("ratio", 1)))
                )
                reply = replies.picture(View.of(keys), (width, height), ratio)
                return reply, "application/octet-stream"
            case "/data":
                return replies.data(View.of(keys)), "application/x-hdf5"
        raise InvalidError("There is no such page.")

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(message.encode(errors="replace"), "text/plain; charset=utf-8", status)

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _as_json(value: object) -> tuple[bytes, str]:
    return json.dumps(value).encode(), "application/json"
