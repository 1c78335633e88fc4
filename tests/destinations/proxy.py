"""A TCP proxy in front of a database server, which fails as networks and poolers do."""

import selectors
import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

_ENCRYPTION_REQUESTS = (80877103, 80877104)


class Proxy:
    def __init__(self, target):
        self.target = target
        """The port that new connections go to."""
        self.port = None
        self.greetings = []
        """Each takes one new connection. It is passed on if that returns True."""
        self.connections = 0
        self.swallows_after = None
        """The connection that sends these bytes next becomes a black hole, after which neither end hears a thing."""
        self.is_dark = False
        """Every connection is a black hole."""
        self.new_tap = None
        """Gives, for each connection, a function that is shown what its client sends."""
        self.seconds_for_each_byte = 0
        """Of the server's replies, which then trickle."""
        self._closing = threading.Event()

    def before(self, url):
        return url.replace(f":{self.target}/", f":{self.port}/")

    def serve(self, client):
        self.connections += 1
        with suppress(OSError):
            if self.greetings and not self.greetings.pop(0)(client):
                return
            with socket.create_connection(("127.0.0.1", self.target)) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._relay(client, server)

    def _relay(self, client, server):
        tap = self.new_tap and self.new_tap()
        ends = selectors.PollSelector()  # select() fails in a process with over 1,024 open files
        for end in (client, server):
            ends.register(end, selectors.EVENT_READ)
        while not self._closing.is_set():
            for end in (key.fileobj for key, _ in ends.select(0.1)):
                if self.is_dark:
                    self._closing.wait()
                if not (data := end.recv(2**16)):
                    return
                if tap and end is client:
                    tap(data)
                while end is server and self.seconds_for_each_byte and data:
                    self._closing.wait(self.seconds_for_each_byte)
                    client.sendall(data[:1])
                    data = data[1:]
                (server if end is client else client).sendall(data)
                if end is client and self.swallows_after and self.swallows_after in data:
                    self.swallows_after = None
                    self._closing.wait()

    def close(self):
        self._closing.set()


def cut_during_tls(client):
    client.recv(8)
    client.sendall(b"S")
    client.recv(2**16)


def delay(seconds):
    return lambda _: time.sleep(seconds) or True


def refusal(state, message):
    def refuse(client):
        while int.from_bytes(client.recv(2**16)[4:8]) in _ENCRYPTION_REQUESTS:
            client.sendall(b"N")
        body = f"SFATAL\0C{state}\0M{message}\0\0".encode()
        client.sendall(b"E" + struct.pack("!i", len(body) + 4) + body)

    return refuse


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True


@contextmanager
def running_proxy(target):
    proxy = Proxy(target)
    with _Listener(("127.0.0.1", 0), lambda client, *_: proxy.serve(client)) as listener:
        proxy.port = listener.server_address[1]
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.close()
            listener.shutdown()
