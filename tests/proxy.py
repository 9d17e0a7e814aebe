"""A TCP proxy on loopback that can cut its connections and flip their bytes."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """Forwards to a local port. With `name`, it is an HTTP proxy that knows that one host."""

    def __init__(self, port, name=None):
        self.to, self.name = port, name
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}"
        self.down = False
        self.requests = []
        self.sockets = set()
        self.flips = {"up": [], "down": []}
        threading.Thread(target=self._accept, daemon=True).start()

    def flip(self, direction, where):
        """Changes one bit of the next piece, at the fraction `where` of its length."""
        self.flips[direction].append(where)

    def cut(self):
        for end in list(self.sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def heal(self):
        self.down, self.flips = False, {"up": [], "down": []}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down = True
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError):
            if self.down or (self.name and not self._answer_connect(near)):
                return
            with socket.create_connection(("127.0.0.1", self.to)) as far:
                self.sockets |= {near, far}
                back = threading.Thread(target=self._pump, args=(far, near, "down"), daemon=True)
                back.start()
                self._pump(near, far, "up")
                back.join()
                self.sockets -= {near, far}

    def _answer_connect(self, near):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := near.recv(1)):
            head += byte
        self.requests.append(head.decode())
        known = head.startswith(f"CONNECT {self.name}:".encode())
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n" if known else b"HTTP/1.1 403 Forbidden\r\n\r\n")
        return known

    def _pump(self, source, sink, direction):
        piece = memoryview(bytearray(1 << 18))
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while length := source.recv_into(piece):
                with suppress(IndexError):
                    piece[int(self.flips[direction].pop() * length)] ^= 0x10
                sink.sendall(piece[:length])
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
