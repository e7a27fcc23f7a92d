"""A loopback TCP relay in front of a test's own database, which can delay traffic or cut it around a commit."""

import queue
import re
import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url, delay):
        self.port, self.delay = urlsplit(url).port, delay
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self.port}/", f":{self.listener.getsockname()[1]}/")
        self.commits_left, self.deliver, self.has_cut = None, False, False

    def cut(self, commit, deliver):
        """Cut at that commit from now, either before the server gets it or before the client hears the answer."""
        self.commits_left, self.deliver, self.has_cut = commit, deliver, False

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self.port))
                except OSError:
                    client.close()
                    continue
                for one, other in ((client, server), (server, client)):
                    one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.carry, args=(one, other, one is client), daemon=True).start()

    def carry(self, source, sink, from_client):
        waiting = queue.Queue(256)
        threading.Thread(target=self.pass_on, args=(waiting, source, sink), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(2**20):
                if from_client and self.commits_left is not None and re.search(rb"(?i)commit\x00?$", data):
                    self.commits_left -= 1
                    if self.commits_left < 0:
                        self.commits_left, self.has_cut = None, True
                        source.shutdown(socket.SHUT_RDWR)
                        data *= self.deliver
                waiting.put((time.monotonic() + self.delay, data))
        waiting.put(None)

    def pass_on(self, waiting, source, sink):
        for due, data in iter(waiting.get, None):
            time.sleep(max(0, due - time.monotonic()))
            with suppress(OSError):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def relay(url, round_trip=0):
    """Use `.url` in place of `url`."""
    between = Relay(url, round_trip / 2)
    threading.Thread(target=between.accept, daemon=True).start()
    try:
        yield between
    finally:
        between.listener.shutdown(socket.SHUT_RDWR)
        between.listener.close()
