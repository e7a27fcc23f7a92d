"""A loopback HTTP/1.1 server, with keep-alive, around one function.

with serve(lambda request: {"items": [request.query["page"]]}) as server:
    ...  # server.url, server.requests
"""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str  # the path and query, as they were sent
    headers: Message  # in any letter case; a missing one is None
    body: bytes
    origin: str  # this server's own URL
    status: int | None = None  # of the answer, once there is one

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    def json(self):
        return json.loads(self.body)

    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclass
class Response:
    """What a handler returns when a bare body with status 200 is not enough."""

    body: object = b""  # bytes, text, or anything else as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # send half of the body, then hang up


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # TCP_NODELAY; without it each reply waits 40 ms for an acknowledgement

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = Request(self.command, self.path, self.headers, body, self.server.url)
        self.server.requests.append(request)
        response = self.server.handler(request)
        response = response if isinstance(response, Response) else Response(response)
        request.status, body, headers = response.status, response.body, {}
        if not isinstance(body, bytes | str):
            body, headers = json.dumps(body), {"Content-Type": "application/json"}
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in (headers | {"Content-Length": len(body)} | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if response.cut else body)
        self.close_connection |= response.cut

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.handler, self.requests, self.connections = handler, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"


@contextmanager
def serve(handler, port=0):
    """Call `handler(request)`, in a thread per connection, until the block ends. `server.handler` may be replaced."""
    with Server(handler, port) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for connection in server.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
