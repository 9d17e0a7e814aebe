"""Streaming across an emulated ocean, beside iperf3 and ADIOS2 SST. Needs root and iperf3.

`--wan` names an emulator that is called as `WAN RTT_MS MBIT LOSS COMMAND...`. It gives COMMAND two
hosts: the prefixes $AT_SITE and $AT_HOME run a program on either, $HOME_IP is the far one's
address, and the site's interface is called `wan`.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import fluxline
import sst
from harness import hub, read_line, running, scratch, verdict

STEP = 3_840_000
WARM_UP, MEASURED = 12, 10
LINKS = {
    "clean": ("150", "2000", "0"),
    "lossy": ("150", "2000", "0.0001"),
    "slow": ("150", "200", "0"),
    "outage": ("150", "2000", "0"),
}


def steady(target: str, compressible: bool) -> None:
    """A source that always has data, but stops while the backlog is well filled."""
    random = np.random.default_rng(0)
    noise = random.normal(0, 64, STEP // 2).round().astype(np.int16)
    data = noise if compressible else random.integers(0, 256, STEP, np.uint8)
    out, begun, marks = fluxline.Writer(target), time.monotonic(), []
    for until in (WARM_UP, WARM_UP + MEASURED):
        while time.monotonic() - begun < until:
            if out.stats.backlog + out.stats.spool < (100e6 if compressible else 350e6):
                out.put("x", data)
                out.end_step()
            else:
                time.sleep(0.005)
        marks.append((time.monotonic(), out.stats.delivered))
    (first, before), (last, after), stats = *marks, out.stats
    out.close()
    how = f"{stats.connections} connections, compression {stats.compression}"
    print(json.dumps([(after - before) / (last - first) / 1e6, how]))


def outage(target: str) -> None:
    """A source at half the link's rate; the link is cut from 10 s to 40 s."""
    data = np.random.default_rng(0).integers(0, 256, STEP, np.uint8)
    for delay, state in ((10, "down"), (40, "up")):
        threading.Timer(delay, subprocess.run, [["ip", "link", "set", "wan", state]]).start()
    out, begun, calls, spooled = fluxline.Writer(target), time.monotonic(), [], 0
    while (now := time.monotonic() - begun) < 45 or (out.stats.spool and now < 150):
        out.put("x", data)
        out.end_step()
        calls.append(time.monotonic() - begun - now)
        spooled = max(spooled, out.stats.spool)
        time.sleep(max(0, begun + len(calls) * STEP / 125e6 - time.monotonic()))
    stats = out.stats
    out.close()
    landed = len(fluxline.open(target).steps)
    print(
        f"125 MB/s through a 30 s outage: waited {stats.stalled:.3f} s for room, a step took "
        f"{np.median(calls) * 1e3:.1f} ms ({max(calls) * 1e3:.0f} at most); the spool reached "
        f"{spooled / 1e9:.1f} GB and was empty {now - 40:.0f} s after the link returned; "
        f"{landed} of {len(calls)} steps landed: "
        f"{verdict(stats.stalled == 0 and not stats.spool and landed == len(calls))}"
    )


def iperf(site: list[str], home: list[str]) -> float:
    address = os.environ["HOME_IP"]
    serve = ["iperf3", "--server", "--one-off", "--bind", address, "--forceflush"]
    with running([*home, *serve]) as server:
        read_line(server)
        settings = ["--parallel", "16", "--omit", "5", "--time", str(MEASURED), "--json"]
        report = subprocess.check_output([*site, "iperf3", "--client", address, *settings])
        server.communicate()
    return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 8e6


def time_sst(folder: Path, site: list[str], home: list[str]) -> float:
    steps = 25
    job = (folder / "sst", STEP, steps, "queue 8, preload")
    addresses = [f"ADIOS2_IP={os.environ[name]}" for name in ("SITE_IP", "HOME_IP")]
    with (
        running([*site, "env", addresses[0], *sst.command("write", *job)]) as writer,
        running([*home, "env", addresses[1], *sst.command("read", *job)]) as reader,
    ):
        return -STEP * steps / 1e6 / (float(read_line(writer)) - float(read_line(reader)))


def compare(case: str) -> None:
    site, home = os.environ["AT_SITE"].split(), os.environ["AT_HOME"].split()
    with scratch() as folder, hub(folder, f"{os.environ['HOME_IP']}:7433", home) as (url, _):
        source = [*site, sys.executable, __file__, "--source", f"{url}/run", case]
        if case == "outage":
            subprocess.run(source, check=True)
            return
        rate, how = json.loads(subprocess.check_output(source))
        line = f"{case}: Fluxline {rate:.0f} MB/s ({how})"
        if case == "slow":
            print(f"{line}: {rate / 25:.2f}x the link, target 1.3x {verdict(rate >= 1.3 * 25)}")
            return
        limit, share = iperf(site, home), 0.9 if case == "clean" else 0.8
        peer = f"; SST {time_sst(folder, site, home):.0f} MB/s" if case == "clean" else ""
        print(
            f"{line}, iperf3 on 16 connections {limit:.0f} MB/s: {rate / limit:.0%}, "
            f"target {share:.0%} {verdict(rate >= share * limit)}{peer}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(LINKS), help=", ".join(LINKS))
    parser.add_argument("--wan", help="the link emulator")
    parser.add_argument("--source", help=argparse.SUPPRESS)
    parser.add_argument("--linked", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for case in options.cases:
        if options.source:
            outage(options.source) if case == "outage" else steady(options.source, case == "slow")
        elif options.linked:
            compare(case)
        elif not options.wan:
            parser.error("give the path of a link emulator with --wan")
        else:
            inside = [sys.executable, __file__, "--linked", case]
            subprocess.run([options.wan, *LINKS[case], *inside], check=True)


if __name__ == "__main__":
    main()
