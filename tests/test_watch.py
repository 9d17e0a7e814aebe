"""`fluxline watch` in a real browser. One test has all that needs it, so that it starts once."""

import http.client
import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import h5py
import numpy as np
import pytest
from PIL import Image

import fluxline
import scenery
from browser import chromium
from fluxline.errors import InvalidError
from fluxline.view.server import Viewer
from processes import FLUXLINE, wait_for

HOSTILE = "<img src=x onerror=alert(1)> $\\bad{$ &amp; #?"


@contextmanager
def watching(*arguments):
    """Yields the link that the command prints."""
    with subprocess.Popen(
        [FLUXLINE, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            yield next(line for line in run.stdout if "Watch at" in line).split()[-1]
        finally:
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=60)


def get(link, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(link).netloc, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def facts_of(link, view):
    key = link.rpartition("key=")[2]
    status, body = get(link, f"/picture?{view}", Authorization=f"Bearer {key}")
    assert status == 200, body
    return json.loads(body.partition(b"\n")[0])


def test_the_page(hub, tmp_path):
    with chromium(tmp_path) as page, watching("watch", hub.url, "--no-browser") as link:
        page.open(link)
        page.says("#message", "There are no runs or files")
        follows_a_live_run(page, hub)
        restores_and_saves_a_view(page, hub)
        maps_against_a_clicked_channel(page, hub)
        keeps_names_as_text(page, hub)
        assert page.driver.get_log("browser") == []
        fetched = page.driver.execute_script("return performance.getEntries().map(e => e.name)")
        assert {urlsplit(name).netloc for name in fetched} <= {"", urlsplit(link).netloc}
        outlasts_the_hub(page, hub)
        page.open(re.sub("key=.*", "key=wrong", link))
        page.says("#message", "key is missing or wrong")
        assert page.read("#runs button") == []


def follows_a_live_run(page, hub):
    def write(step):
        out.put("image", np.full((4, 4), step), dims=("y", "x"))
        out.end_step(step=step)

    with fluxline.Writer(f"{hub.url}/live") as out:
        page.says("#message", "no complete step yet")
        write(0)
        page.shows("live: image, step 0")
        page.find("[name=low]").send_keys("0\n")
        page.find("[name=high]").send_keys("300\n")
        page.says("[name=high]", "300", "placeholder")
        dark = page.pixels()
        for step in range(1, 301):
            write(step)
        page.shows("step 300")
        height, width = np.array(dark.shape[:2]) // 2
        assert dark[height, width].tolist() == [68, 1, 84]
        assert page.pixels()[height, width].tolist() == [253, 231, 36]
        page.says("#runs", "B/s")

        page.slide("#position", 7)
        page.shows("step 7")
        write(301)
        page.says("#step", "step 7 (8 of 302)")
        page.find("#live").click()
        page.shows("step 301")
    page.says("#runs", "closed")


def restores_and_saves_a_view(page, hub):
    scenery.write_zoo(f"{hub.url}/zoo")
    page.choose("#runs", "zoo")
    page.choose("#variables", "density")
    page.shows("zoo: density")
    page.slide("[name='at.z']", 4)
    page.slide("#position", 1)
    page.shows("z = 2 m    step 10")
    saved = page.download("#data", "zoo-density-10.h5")
    with h5py.File(saved) as file:
        assert np.array_equal(file["values"], scenery.values_at(1)["density"][4])
        assert np.array_equal(file["y"], scenery.Y) and file["y"].attrs["label"] == "y (m)"
    with Image.open(page.download("#png", "zoo-density-10.png")) as image:
        assert image.width == 2 * page.pixels().shape[1]

    page.point((0.47, 0.3), (0.53, 0.6))
    wait_for(lambda: "ylim" in page.driver.current_url)
    link = page.driver.current_url
    assert "key=" not in link
    page.open(link)
    page.shows("z = 2 m    step 10")
    assert np.ptp(page.pixels()) and page.driver.current_url == link


def maps_against_a_clicked_channel(page, hub):
    scenery.write_spectra(hub.root / "ecei")
    page.choose("#runs", "ecei/spectra")
    page.shows("★ C2    × 1 bad")
    page.point((0.18, 0.55))
    page.shows("★ C1")


def keeps_names_as_text(page, hub):
    with fluxline.Writer(f"{hub.url}/odd", attrs={HOSTILE: HOSTILE}) as out:
        out.put(HOSTILE, [np.nan] * 3, dims=[HOSTILE + "."], units=HOSTILE)
    page.choose("#runs", "odd")
    page.shows(HOSTILE)
    page.says("#notes", "no number here")
    assert page.read("#variables button span") == [HOSTILE]
    assert page.read("#attrs dd", "textContent") == [HOSTILE, HOSTILE]
    assert page.read("img", "id") == ["picture"]


def outlasts_the_hub(page, hub):
    hub.kill()
    page.says("#message", "The hub does not answer")
    hub.start()
    wait_for(lambda: not page.read("#message"))


def test_nothing_is_read_without_the_key_or_beyond_the_target(tmp_path):
    scenery.write_zoo(tmp_path / "shown" / "zoo")
    scenery.write_zoo(tmp_path / "secret")
    with Viewer(tmp_path / "shown") as viewer:
        link, keyed = viewer.link(), {"Authorization": f"Bearer {viewer.key}"}
        for path in ("/runs", "/wait?run=zoo", "/picture?run=zoo", "/data?run=zoo"):
            assert get(link, path, **keyed)[0] == 200
            assert get(link, path)[0] == get(link, path, Authorization="Bearer é")[0] == 403
            assert get(link, path, Host="rebound.example", **keyed)[0] == 403
        assert viewer.key.encode() not in get(link, "/")[1]
        for run in ("../secret", "zoo/../../secret", tmp_path / "secret"):
            status, body = get(link, f"/data?run={run}", **keyed)
            assert status == 400 and b"below the target" in body


def test_a_busy_port_and_an_empty_place_are_named(tmp_path):
    with Viewer(tmp_path / "run") as viewer:
        with pytest.raises(InvalidError, match=r"in use\. Choose another"):
            Viewer(tmp_path, urlsplit(viewer.address).port)
        assert "no runs or files" in viewer.problem()
        scenery.write_zoo(tmp_path / "run", steps=1)
        wait_for(lambda: viewer.problem() is None)


def test_a_wrong_token_is_named_and_a_served_file_is_shown(hub, tmp_path):
    with h5py.File(hub.root / "shot.h5", "w") as file:
        file["te"] = np.arange(5000.0)
    with Viewer(f"{hub.url}/shot.h5") as viewer:
        assert facts_of(viewer.link(), "")["panels"][0]["y"]["high"] >= 4999
        listing = get(viewer.link(), "/runs", Authorization=f"Bearer {viewer.key}")[1]
        assert [item["name"] for item in json.loads(listing)["items"]] == ["shot.h5"]
    with Viewer(hub.root / "shot.h5") as viewer:
        assert facts_of(viewer.link(), "")["variable"] == "/te"
        assert b'"shot.h5"' in get(viewer.link(), "/runs", Authorization=f"Bearer {viewer.key}")[1]
    wrong = tmp_path / "wrong.invite"
    wrong.write_text(re.sub(r'(token = "\w{12})\w{8}', r"\g<1>00000000", hub.invite.read_text()))
    wrong.chmod(0o600)
    with Viewer(hub.url, invite=wrong) as viewer:
        assert "Access is refused" in facts_of(viewer.link(), "run=zoo")["message"]
        assert b"refused" in get(viewer.link(), "/runs", Authorization=f"Bearer {viewer.key}")[1]


def test_the_demo_opens_its_page_without_showing_the_key_to_other_users(tmp_path, monkeypatch):
    opened = tmp_path / "opened"
    (script := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    script.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(script))
    with watching("demo", "--watch", "--plot", tmp_path / "mode.png") as link:
        address = wait_for(lambda: opened.exists() and opened.read_text().strip())
        page = Path(address.removeprefix("file://"))
        key = link.rpartition("key=")[2]
        assert key not in address and key in page.read_text()
        assert page.parent.stat().st_mode & 0o077 == 0
        panels = wait_for(lambda: facts_of(link, "run=maps&channel=0").get("panels"), 100)
        assert panels[0]["x"]["low"] == pytest.approx(2.05)
    assert not page.exists()
