"""docs/c.md: the reader, the options, and the list of Fortran's calls."""

import re

import fluxline
from c_calls import Calls
from native import ROOT, packaged


def follow(page):
    packaged()
    c = Calls(page.fixture("installed").library)
    c("close", c.handle("writer_open", "run", page.take("keep = 2")))
    assert fluxline.open("run").attrs["code"] == "GTC"
    check_fortran_calls(page.take("fluxline_writer_open(out"))

    with fluxline.Writer("data/runs/shot") as out:
        for n in range(30):
            out.put("ip", n)
            out.end_step(time=n / 10)
    assert page.run() == "2.1 21\n2.2 22\n2.3 23\n"


def check_fortran_calls(listed):
    """Each has the arguments of a subroutine in the sources, in their order."""
    sources = "".join(path.read_text() for path in (ROOT / "crates/c/fortran").iterdir())
    signatures = re.findall(r"subroutine \w+\((.*?)\)", sources, re.S)
    known = [re.findall(r"\w+", each) for each in signatures]
    calls = re.findall(r"^\w+\(((?:out|in)\b.*)\)$", listed, re.M)
    assert len(calls) > 20
    for call in calls:
        handle, *others = re.findall(r"\w+", call)
        assert [{"out": "writer", "in": "reader"}[handle], *others] in known, call
