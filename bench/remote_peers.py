"""The peers of bench/remote.py, and a relay that delays: h5grove, and h5py over nginx's ranges."""

import asyncio
import http.client
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import h5py
import numpy as np

from harness import read_line, running

_GROVE = """
import socket, sys, fastapi, uvicorn
from h5grove.fastapi_utils import router, settings
settings.base_dir, app = sys.argv[1], fastapi.FastAPI()
app.include_router(router)
listener = socket.create_server((sys.argv[2], int(sys.argv[3])))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=600)).run([listener])
"""
_NGINX = """
daemon off; pid {0}/nginx.pid; {3}
events {{}}
http {{
  access_log off; sendfile on; keepalive_requests 10000000; keepalive_timeout 600;
  client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0};
  uwsgi_temp_path {0}; scgi_temp_path {0};
  server {{ listen {1}:{2}; root {0}/hub; }}
}}
"""


@contextmanager
def peers(folder: Path, host: str, ports: Sequence[int], prefix: Sequence[str]) -> Iterator[None]:
    """h5grove and nginx, in clear, on the files in the hub's root."""
    user = "user root;" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(_NGINX.format(folder, host, ports[1], user))
    with (
        running([*prefix, "nginx", "-e", "stderr", "-c", folder / "nginx.conf"]),
        running([*prefix, sys.executable, "-c", _GROVE, folder / "hub", host, ports[0]]) as grove,
    ):
        read_line(grove)
        yield


class Grove:
    def __init__(self, host: str, port: int, file: str) -> None:
        self.connection, self.file = http.client.HTTPConnection(host, port), file

    def get(self, route: str, **query: str) -> bytes:
        self.connection.request("GET", f"/{route}?{urlencode({'file': self.file, **query})}")
        reply = self.connection.getresponse()
        assert reply.status == 200, reply.read()
        return reply.read()

    def attrs(self, path: str) -> Any:
        return json.loads(self.get("attr", path=path))

    def read(self, path: str, key: tuple[Any, ...]) -> Any:
        items = [f"{k.start or ''}:{k.stop or ''}" if isinstance(k, slice) else str(k) for k in key]
        selection = {"selection": ",".join(items)} if items else {}
        return np.frombuffer(self.get("data", path=path, format="bin", **selection), np.float32)


class Ranges(io.RawIOBase):
    """Exactly the ranges that HDF5 asks for, on one connection. Nearby, this beats fsspec."""

    def __init__(self, host: str, port: int, file: str) -> None:
        self.connection, self.path, self.at = http.client.HTTPConnection(host, port), f"/{file}", 0
        self.connection.request("HEAD", self.path)
        with self.connection.getresponse() as reply:
            self.size = int(reply.headers["Content-Length"])

    def seek(self, offset: int, whence: int = 0) -> int:
        self.at = offset + (0, self.at, self.size)[whence]
        return self.at

    def readinto(self, buffer: Any) -> int:
        span = f"bytes={self.at}-{self.at + len(buffer) - 1}"
        self.connection.request("GET", self.path, headers={"Range": span})
        count = self.connection.getresponse().readinto(buffer)
        self.at += count
        return count


def over_fsspec(host: str, port: int, file: str) -> h5py.File:
    """With a cache of 4 MiB blocks, which suits a long link."""
    import fsspec

    system = fsspec.filesystem("http", skip_instance_cache=True)
    url = f"http://{host}:{port}/{file}"
    return h5py.File(system.open(url, block_size=4 << 20, cache_type="blockcache"))


@contextmanager
def delayed(port: int, seconds: float) -> Iterator[int]:
    """A port on loopback that is a round trip of `seconds` away from `port`."""
    process: subprocess.Popen[str]
    with running([sys.executable, __file__, port, seconds]) as process:
        yield int(read_line(process))


async def _relay(port: int, round_trip: float) -> None:
    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        # About what TCP's default window holds, which limits one connection's rate.
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(14)

        async def deliver() -> None:
            while (piece := await in_flight.get())[1]:
                await asyncio.sleep(piece[0] - time.monotonic())
                sink.write(piece[1])

        courier = asyncio.create_task(deliver())
        with suppress(OSError):
            while data := await source.read(128 << 10):
                await in_flight.put((time.monotonic() + round_trip / 2, data))
        await in_flight.put((0, b""))
        await courier
        sink.close()

    async def connect(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        await asyncio.sleep(round_trip)  # TCP's handshake
        far_in, far_out = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1]), float(sys.argv[2])))
