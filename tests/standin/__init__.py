"""A stand-in for an MDSplus server: the mdsip protocol, over an interpreter for a part of TDI.

It shares no code with Fluxline, and keeps the real server's faults: see `test_mds_server.py`.
"""

import socket
import socketserver
import struct
import threading
from contextlib import suppress

import numpy as np

from standin.coding import CODES, DTYPES
from standin.language import Failure
from standin.library import Session
from standin.values import data

HEADER = struct.Struct("<iiHBBBBbB8i")
# Floats leave under the codes of their VAX ancestors.
LEGACY = {52: 10, 53: 11, 54: 12, 55: 13}


class StandIn(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Client)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.shots, self.current = {}, {}
        self.expressions, self.spawned, self.sockets = [], [], []
        self.bytes_sent = self.largest_message = 0
        self.spare_rows = 0
        """The room that is left in every segment with 64-bit timestamps."""
        self.unreadable_segment = None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def hang_up(self):
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.shutdown()
        self.server_close()
        self.hang_up()


class Client(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.sockets.append(self.request)
        session = Session(self.server)
        with suppress(struct.error, OSError):
            _, _, user = self.receive()
            self.reply(0, int(user != b"stranger"), None)
            while True:
                count, number, text = self.receive()
                arguments = [self.receive()[2] for _ in range(count - 1)]
                self.server.expressions.append(text.item().decode())
                try:
                    self.reply(number, 1, data(session.execute(text, *arguments)))
                except Failure as failure:
                    self.reply(number, failure.status, np.array(str(failure).encode()))

    def receive(self):
        size, _, length, count, _, number, code, _, rank, *dims = HEADER.unpack(
            self.rfile.read(HEADER.size)
        )
        body = self.rfile.read(size - HEADER.size)
        self.server.largest_message = max(self.server.largest_message, size)
        dtype = f"S{length}" if code == 14 else DTYPES.get(code)
        if dtype is None or length == 0:
            return count, number, None
        if count == 0:  # The login, whose dimension is the protocol's version.
            return count, number, body
        return count, number, np.ndarray(dims[:rank][::-1], dtype, body)

    def reply(self, number, status, array):
        length, code, shape, body = 0, 0, (), b""
        if array is not None:
            code = 14 if array.dtype.kind == "S" else CODES[array.dtype]
            length, shape, body = array.itemsize, array.shape[::-1], array.tobytes()
        dims = [*shape, *[0] * (8 - len(shape))]
        size = HEADER.size + len(body)
        self.server.bytes_sent += size
        self.server.largest_message = max(self.server.largest_message, size)
        code = LEGACY.get(code, code)
        head = HEADER.pack(size, status, length, 0, 0, number, code, 2, len(shape), *dims)
        self.wfile.write(head + body)
