"""The scripted server's sockets: what is written to them, how fast, and how they end."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.server_script import Answer


@dataclass
class Response:
    status: int
    pieces: list[tuple[float, str]]
    """Each follows a pause of so many seconds."""
    answer: Answer
    streams: bool = False


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, respond, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond
        self.connections = set()
        self.closed = threading.Event()

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.closed.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            with suppress(OSError):  # Tests kill their clients.
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_GET(self):
        self._answer(None)

    def do_POST(self):
        size = int(self.headers.get("content-length", 0))
        data = self.rfile.read(size)
        if not data or len(data) < size:
            self.close_connection = True
        else:
            self._answer(data)

    def _answer(self, data):
        response = self.server.respond(self.path, {name.lower(): value for name, value in self.headers.items()}, data)
        fault = response.answer.fault
        if fault not in ("disconnect", "silence"):
            self._send(response)
        if fault in ("disconnect", "silence", "hang", "drop"):
            self.close_connection = True
        if fault in ("silence", "hang"):
            self.rfile.read(1)

    def _send(self, response):
        answer, body = response.answer, "".join(text for _, text in response.pieces).encode()
        if not response.streams:
            self.server.closed.wait(answer.seconds + answer.pings)
        self.send_response(response.status)
        self.send_header("content-type", "text/event-stream" if response.streams else "application/json")
        self.send_header("content-length", str(len(body)))
        if answer.retry_after is not None:
            self.send_header("retry-after", str(answer.retry_after))
        for name, value in answer.headers:
            self.send_header(name, value)
        self.end_headers()
        if answer.fault in ("hang", "drop"):
            self.wfile.write(body[: len(body) // 2])
        elif any(pause for pause, _ in response.pieces):
            for pause, text in response.pieces:
                self.server.closed.wait(pause)
                self.wfile.write(text.encode())
        else:
            self.wfile.write(body)

    def log_message(self, *_):
        pass
