"""The live view: how soon a step shows, what a first picture costs, and ten viewers at once."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil
from selenium import webdriver

import fluxline
from harness import FLUXLINE, hub, isolate, read_line, running, scratch, verdict

FLAGS = "--headless --disable-gpu --disable-background-networking --window-size=1400,900"
SHOWN = """
const [wanted, done] = arguments, picture = document.getElementById("picture");
const look = () => picture.alt.includes(wanted)
  ? requestAnimationFrame(() => setTimeout(() => done(Date.now() / 1000)))
  : setTimeout(look, 2);
look();
"""
"""Gives the time at which a picture with this caption has been painted."""
STEPS, VIEWERS, SECONDS = 25, 10, 15
NOISE = np.random.default_rng(0).standard_normal((1000, 1250), np.float32)
"""5 MB."""


def chromium() -> Any:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or "chromium"
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@contextmanager
def watching(target: str) -> Iterator[str]:
    with running([FLUXLINE, "watch", target, "--no-browser"]) as process:
        yield read_line(process).split()[-1]


def put_image(out: fluxline.Writer, step: int) -> None:
    out.put("image", np.roll(NOISE, step)[:512, :512])


def put_trace(out: fluxline.Writer, step: int) -> None:
    out.put("energy", np.exp(step / 5))


def put_mesh(out: fluxline.Writer, step: int) -> None:
    r, theta = np.meshgrid(np.linspace(0.1, 0.6, 64), np.arange(256) * np.pi / 128, indexing="ij")
    if step == 0:
        out.put("R", 1.8 + r * np.cos(theta), dims=("r", "theta"), static=True)
        out.put("Z", r * np.sin(theta), dims=("r", "theta"), static=True)
    out.put("phi", r * np.cos(9 * theta - step), dims=("r", "theta"), coords=("R", "Z"))


def put_spectra(out: fluxline.Writer, step: int) -> None:
    """As `analyze` writes them, for one of 192 channels against all."""
    if step == 0:
        out.put("channel", np.arange(192).astype(str), dims="channel", static=True)
        out.put("frequency", np.linspace(0, 250e3, 257), dims="frequency", units="Hz", static=True)
        out.put("pairs", [(100, other) for other in range(192)], static=True)
    for name in ("power", "coherence", "phase"):
        out.put(name, abs(np.roll(NOISE, step)[:192, :257]), dims=("pair", "frequency"))


def latency(
    browser: Any, what: str, target: str, put: Callable[[fluxline.Writer, int], None]
) -> None:
    delays = []
    attrs = {"analysis": "cross_spectra"} if put is put_spectra else None
    with fluxline.Writer(target, attrs=attrs) as out, watching(target) as link:
        browser.get(link)
        for step in range(STEPS + 1):
            put(out, step)
            begun = time.time()
            out.end_step()
            delays.append(1e3 * (browser.execute_async_script(SHOWN, f"step {step}") - begun))
            time.sleep(0.1 + step % 7 / 100)
    median, worst = np.median(delays[1:]), max(delays[1:])
    print(
        f"end_step to picture, {what}: median {median:.0f} ms, worst {worst:.0f} ms, "
        f"target 250 ms {verdict(worst < 250)}"
    )


def first_picture(browser: Any, what: str, target: str) -> None:
    """Counts all that crosses loopback: from the hub to `watch`, and from there to the browser."""
    browser.get("about:blank")
    started = time.time()
    with watching(target) as link:
        before, begun = psutil.net_io_counters().bytes_sent, time.time()
        browser.get(link)
        seconds = browser.execute_async_script(SHOWN, "step") - begun
        megabytes = (psutil.net_io_counters().bytes_sent - before) / 1e6
    print(
        f"first picture of {what}: {seconds:.2f} s after {begun - started:.2f} s to start the "
        f"command, {megabytes:.2f} MB, target 2 s and 5 MB "
        f"{verdict(seconds + begun - started < 2 and megabytes < 5)}"
    )


def view(link: str, stop: threading.Event) -> int:
    """Asks as the page does, and returns the number of pictures."""
    headers, pictures, seen = {"Authorization": f"Bearer {link.split('key=')[1]}"}, 0, ""
    with closing(HTTPConnection(urlsplit(link).netloc)) as connection:
        while not stop.is_set():
            connection.request("GET", f"/wait?{urlencode({'seen': seen})}", headers=headers)
            connection.getresponse().read()
            connection.request("GET", "/picture?width=1150&height=650", headers=headers)
            facts, _, png = connection.getresponse().read().partition(b"\n")
            seen, pictures = json.loads(facts)["revision"], pictures + bool(png)
    return pictures


def crowd(target: str) -> None:
    """Each viewer has a `watch` of its own, as if on its own machine."""
    stop, backlogs = threading.Event(), []
    with ExitStack() as stack, fluxline.Writer(target) as out, ThreadPoolExecutor(VIEWERS) as pool:
        links = [stack.enter_context(watching(target)) for _ in range(VIEWERS)]
        viewers = [pool.submit(view, link, stop) for link in links]
        begun = time.monotonic()
        for step in range(10 * SECONDS):
            time.sleep(max(0, begun + step / 10 - time.monotonic()))
            backlogs.append((out.stats.backlog + out.stats.spool) / 1e6)
            out.put("image", NOISE)
            out.end_step()
        rate, stalled = len(backlogs) * NOISE.nbytes / (time.monotonic() - begun), out.stats.stalled
        stop.set()
        pictures = [viewer.result() for viewer in viewers]
    early, late = (float(np.mean(half)) for half in np.array_split(backlogs, 2))
    print(
        f"{VIEWERS} viewers of {rate / 1e6:.0f} MB/s: {min(pictures)} to {max(pictures)} pictures "
        f"each in {SECONDS} s; the writer waited {stalled:.3f} s; its mean backlog was {early:.1f} "
        f"MB, then {late:.1f} MB {verdict(stalled == 0 and late <= early + NOISE.nbytes / 1e6)}"
    )


def main() -> None:
    isolate()
    with scratch() as folder, hub(folder) as (url, _):
        with fluxline.Writer(f"{url}/long") as out:
            for step in range(100_000):
                out.put("energy", NOISE.flat[step])
                out.end_step(time=step / 1e3)
        with fluxline.Writer(f"{url}/volume") as out:
            slab = np.resize(NOISE, (64, 512, 512))
            for first in range(0, 512, 64):
                out.put("density", slab, shape=(512,) * 3, start=(first, 0, 0))
            out.end_step()
        with chromium() as browser:
            latency(browser, "a 512 x 512 image", f"{url}/image", put_image)
            latency(browser, "a growing trace", f"{url}/trace", put_trace)
            latency(browser, "a 64 x 256 mesh", f"{url}/mesh", put_mesh)
            latency(browser, "five panels of spectra", f"{url}/spectra", put_spectra)
            first_picture(browser, "100,000 steps", f"{url}/long")
            first_picture(browser, "a 512^3 volume", f"{url}/volume")
        crowd(f"{url}/crowd")


if __name__ == "__main__":
    main()
