"""Real hubs, relays and writers for the tests."""

import http.client
import random
import socket
import ssl
import subprocess
import sys
import textwrap
import time
import tomllib
from contextlib import closing
from pathlib import Path

FLUXLINE = str(Path(sys.executable).with_name("fluxline"))


def free_port():
    """Below the ports that the system hands to clients, so that none takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(20000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def python(code, *arguments, **settings):
    source = "import sys, time, numpy as np, fluxline\n" + textwrap.dedent(code)
    command = [sys.executable, "-c", source, *map(str, arguments)]
    return subprocess.Popen(command, text=True, **{"stdout": subprocess.PIPE, **settings})


class Server:
    def __init__(self, root, *options, command="serve", prefix=()):
        self.root, self.port = root, free_port()
        self.invite, self.log = root.with_suffix(".invite"), root.with_suffix(".log")
        self.url = f"https://127.0.0.1:{self.port}"
        listen = ["--listen", f"127.0.0.1:{self.port}", "--invite", self.invite]
        self.command = [*map(str, [*prefix, FLUXLINE, command, root, *listen, *options])]
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=log)
        assert self.url.encode() in self.process.stdout.readline(), self.log.read_text()
        return self

    def connect(self):
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=60)

    def request(self, path, body=None, token=None):
        """The status and body of one plain request, by default with the operator's token."""
        if token is None:
            token = tomllib.loads(self.invite.read_text())["token"]
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with closing(self.connect()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)
        return self.process.returncode
