"""The HTTP port: /metrics, /health and the dashboard. Tornado is used as it is small, and never wakes when idle."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Iterable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.iostream import IOStream, StreamClosedError
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from gemmscope.model.errors import RunError
from gemmscope.service import metrics
from gemmscope.service.config import MetricsServer
from gemmscope.service.node import Node
from gemmscope.service.tasks import MAX_CONNECTIONS
from gemmscope.service.web_reply import WebReply

if TYPE_CHECKING:
    from gemmscope.service.web_dashboard import Dashboard

_PATIENCE_S = 10.0
_HEAD_BYTES = 2**14
_NOT_FOUND = WebReply.text(HTTPStatus.NOT_FOUND, "There are GET /, GET /metrics and GET /health.")
_DASHBOARD = ("/", "/runs", "/report", "/history")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _Requests(RequestHandler):
    def initialize(self, web: "WebServer") -> None:
        self._web = web
        self._work: asyncio.Task[None] | None = None

    def compute_etag(self) -> None:
        return None

    def write_error(self, status_code: int, **_: Any) -> None:
        if status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            self._begin(_NOT_FOUND)
            self.finish(b"".join(_NOT_FOUND.body))
        else:
            super().write_error(status_code)

    def on_connection_close(self) -> None:
        if self._work:
            self._work.cancel()

    async def get(self) -> None:
        self._work = asyncio.create_task(self._answer(), name="web request")
        self._web.requests.add(self._work)
        self._work.add_done_callback(self._web.requests.discard)
        with contextlib.suppress(asyncio.CancelledError, StreamClosedError):
            await self._work

    head = get

    async def _answer(self) -> None:
        try:
            reply = await self._web.reply(self.request)
        except RunError as error:
            reply = WebReply.text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        self._begin(reply)
        try:
            await asyncio.wait_for(self._send(reply.body), _PATIENCE_S)
        except TimeoutError:  # the client is not reading
            self.detach().close()

    def _begin(self, reply: WebReply) -> None:
        self.set_status(reply.status)
        self.clear_header("Server")
        self.set_header("Content-Type", reply.kind)
        self.set_header("Content-Length", reply.size_bytes)
        for name, value in (_HEADERS | ({"Refresh": str(reply.refresh_s)} if reply.refresh_s else {})).items():
            self.set_header(name, value)

    async def _send(self, body: Iterable[bytes]) -> None:
        for piece in body:
            self.write(piece)
            await self.flush()


class _FewConnections(HTTPServer):
    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if len(self._connections) < MAX_CONNECTIONS:
            super().handle_stream(stream, address)
        else:
            stream.close()


class WebServer:
    def __init__(self, node: Node, settings: MetricsServer) -> None:
        try:
            sockets = bind_sockets(settings.port, settings.host)
        except OSError as error:
            raise RunError(f"metrics: cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
        self._node, self._settings, self._addresses = node, settings, [x.getsockname()[0] for x in sockets]
        self.requests: set[asyncio.Task[None]] = set()
        self._server = _FewConnections(
            Application([(".*", _Requests, {"web": self})], log_function=lambda _: None),
            no_keep_alive=True,
            max_header_size=_HEAD_BYTES,
            max_body_size=_HEAD_BYTES,
            idle_connection_timeout=_PATIENCE_S,
            body_timeout=_PATIENCE_S,
        )
        self._server.add_sockets(sockets)

    async def reply(self, request: HTTPServerRequest) -> WebReply:
        path = request.path
        if path == "/metrics":
            text = metrics.exposition(await self._node.status(), self._node.queue.results)
            return WebReply.of(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", text)
        if path == "/health":
            status = await self._node.status()
            health = json.dumps({key: status[key] for key in ("healthy", "state", "problems")}).encode()
            code = HTTPStatus.OK if status["healthy"] else HTTPStatus.SERVICE_UNAVAILABLE
            return WebReply.of(code, "application/json", health)
        if path in _DASHBOARD:
            asked = {key: values[-1].decode(errors="replace") for key, values in request.query_arguments.items()}
            return await self._dashboard.reply(request.host_name, path, asked)
        return _NOT_FOUND

    @functools.cached_property
    def _dashboard(self) -> "Dashboard":
        from gemmscope.service.web_dashboard import Dashboard  # late, to save 4 MB on a node that nobody visits

        return Dashboard(self._node, self._settings, self._addresses)

    async def aclose(self) -> None:
        self._server.stop()
        await self._server.close_all_connections()
        await asyncio.gather(*self.requests, return_exceptions=True)
