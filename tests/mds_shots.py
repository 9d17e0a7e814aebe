"""The MDSplus servers of the tests, and the shots that are written to them.

Every test that takes `mds` runs against the stand-in, and also against a real server if
MDSPLUS_TEST_SERVER names one. That must let its clients make shots of the tree `fluxtest`.
"""

import os
import random
from contextlib import contextmanager

import mdsthin
import numpy as np
import pytest

from fluxline.hub import Hub
from standin import StandIn

REAL_SERVER = os.environ.get("MDSPLUS_TEST_SERVER")
TREE = "fluxtest"
TIMES = np.arange(2000) / 1000
IP = (1e6 * np.sin(TIMES)).astype(np.float32)
PROFILE = np.arange(35, dtype=np.int16).reshape(7, 5)
RADII = np.linspace(1.0, 2.0, 5)
FRAMES = np.arange(11 * 3 * 2, dtype=np.uint16).reshape(11, 3, 2)
CUBE = np.arange(6 * 7 * 8, dtype=np.float64).reshape(6, 7, 8)
SIGNAL = "build_signal(build_with_units($, $), *, build_with_units($, $))"


class Site:
    """A server, and a plain mdsthin connection to it."""

    def __init__(self, address, standin=None):
        self.address, self.standin = address, standin
        self.connection = mdsthin.Connection(address)
        self.numbers = []

    def get(self, expression, *arguments):
        arguments = [np.int32(each) if type(each) is int else each for each in arguments]
        return self.connection.get(expression, *arguments).data()

    def do(self, expression, *arguments):
        status = self.get(expression, *arguments)
        assert status & 1, (expression, mdsthin.exceptions.getException(status))

    def fresh_number(self):
        self.numbers.append(random.SystemRandom().randrange(10**8, 2 * 10**9))
        return self.numbers[-1]

    def url(self, number):
        return f"mdsplus://{self.address}/{TREE}/{number}"

    def put(self, path, expression, *arguments):
        self.do(f"TreePut($, ${', $' * len(arguments)})", path, expression, *arguments)

    @contextmanager
    def opened(self, number):
        self.do("TreeOpen($, $)", TREE, number)
        yield
        self.do("TreeClose($, $)", TREE, number)

    def make(self, nodes, tags=()):
        """`nodes` gives each path a usage and then, if it has data, an expression and arguments."""
        number = self.fresh_number()
        self.do("TreeOpenNew($, $)", TREE, number)
        for path, (usage, *_) in nodes.items():
            self.do("TreeAddNode($, _nid, $)", f"\\TOP{path}", usage)
        for tag, path in dict(tags).items():
            self.do("TreeAddTag($, $)", f"\\TOP{path}", tag)
        self.do("TreeWrite()")
        for path, (_, *record) in nodes.items():
            if record:
                self.put(f"\\TOP{path}", *record)
        self.do("TreeClose($, $)", TREE, number)
        return number

    def add_segment(self, path, times, rows):
        limits = times[0], times[-1]
        self.do("MakeSegment($, $, $, $, $, -1, $)", path, *limits, times, rows, len(rows))

    def close(self):
        for number in self.numbers:
            if self.get("TreeOpen($, $)", TREE, number) & 1:
                self.get("TreeDeletePulseFile($)", number)
                self.get("TreeClose($, $)", TREE, number)
        self.connection.disconnect()
        if self.standin:
            self.standin.stop()


def standin_site():
    server = StandIn()
    return Site(server.address, server)


@pytest.fixture(scope="module", params=["stand-in", *["real"] * bool(REAL_SERVER)])
def mds(request):
    site = Site(REAL_SERVER) if request.param == "real" else standin_site()
    yield site
    site.close()


def make_experiment(site):
    """A shot with a node of every kind."""
    profile = (
        'build_signal(build_with_units($, "keV"), *, build_with_units($, "m"), '
        'build_with_units($, "ms"))'
    )
    bars = 'build_param(build_with_error(build_with_units($, "T"), $), "On the axis", *)'
    nodes = {
        ".MAG": ("STRUCTURE",),
        ".MAG:IP": ("SIGNAL", SIGNAL, IP, "A", TIMES, "s"),
        ".MAG:IP:GAIN": ("NUMERIC", "$", 2.5),
        ".MAG:TWICE": ("SIGNAL", "\\IP * 2"),
        ".MAG:FIELD": ("NUMERIC", bars, np.array([1.0, 2.0]), np.array([0.1, 0.2])),
        ":TE": ("SIGNAL", profile, PROFILE, RADII, np.arange(7.0) * 10),
        ":CAMERA": ("SIGNAL",),
        ":CUBE": ("NUMERIC", "$", CUBE),
        ":EDGES": ("SIGNAL", "build_signal($, *, $)", np.ones(4), np.arange(5.0)),
        ":COMMENT": ("TEXT", "$", "A good shot "),
        ":NAMES": ("TEXT", "$", np.array(["a", "bcd"])),
        ":LATIN": ("TEXT", "char(181)"),
        ":MODES": ("NUMERIC", "cmplx($, $)", np.array([1.0, 2.0]), np.array([3.0, 4.0])),
        ":VAX": ("NUMERIC", "f_float($)", np.array([1.5, -2.0])),
        ":EMPTY": ("SIGNAL",),
        ":BROKEN": ("NUMERIC", "1 + no_such_function(1)"),
        ":OFF": ("NUMERIC", "$", 7),
        ":STORE": ("ACTION",),
        ":TEMPERATURE_ELECTRONS": ("NUMERIC",),
        ":TEMPERATURE_IONS": ("NUMERIC",),
    }
    number = site.make(nodes, {"IP": ".MAG:IP", "PLASMA_CURRENT": ".MAG:IP", "MAGNETICS": ".MAG"})
    with site.opened(number):
        for rows in (slice(0, 4), slice(4, 5), slice(5, 11)):
            site.add_segment("CAMERA", np.arange(11.0)[rows] / 2, FRAMES[rows])
        site.do('TreeTurnOff(getnci("OFF", "NID_NUMBER"))')
        site.do("SetExtendedAttribute($, $, $)", "\\MAGNETICS", "owner", "diagnostics group")
        site.do("SetExtendedAttribute($, $, $)", "\\IP", "coils", np.array([3, 4]))
    return number


@contextmanager
def serving(site, folder):
    """A hub in this process that serves `folder`, and the site as `/mds/lab`."""
    kiloamps = 'build_signal(build_with_units(data(\\IP) / 1000., "kA"), *, dim_of(\\IP))'
    config = folder / "hub.toml"
    config.write_text(
        f'[mds.lab]\naddress = "{site.address}"\ntrees = ["{TREE}"]\n'
        f"[mds.lab.expressions.{TREE}]\n"
        f"ip_ka = '{kiloamps}'\n"
    )
    with Hub(folder / "root", "127.0.0.1:0", folder / "invite", config=config) as hub:
        hub.root, hub.invite, hub.trees = (
            folder / "root",
            folder / "invite",
            f"{hub.url}/mds/lab/{TREE}",
        )
        yield hub


@pytest.fixture(scope="module")
def running_hub(mds, tmp_path_factory):
    with serving(mds, tmp_path_factory.mktemp("hub")) as hub:
        yield hub


@pytest.fixture
def mds_hub(running_hub, monkeypatch):
    monkeypatch.setenv("FLUXLINE_INVITE", str(running_hub.invite))
    return running_hub


@pytest.fixture(scope="module")
def experiment(mds):
    return make_experiment(mds)
