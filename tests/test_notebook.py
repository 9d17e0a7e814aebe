"""The trees that Jupyter shows."""

from xml.etree import ElementTree

import h5py

import fluxline
import scenery

HOSTILE = "<script>alert(1)&\"'"


def parsed(thing):
    return ElementTree.fromstring(thing._repr_html_().replace("<details open>", "<details>"))


def text_of(thing):
    return "".join(parsed(thing).itertext())


def test_a_run_its_steps_and_its_variables(tmp_path):
    run = fluxline.open(scenery.write_zoo(tmp_path))
    for part in ("closed, 3 steps (0 to 20), time 0 to 1", "ion: varies", "code zoo", run.launch):
        assert part in text_of(run)
    assert "density float32 (z: 5, y: 6, x: 7) in m^-3" in text_of(run.step(10))
    assert "(step: 3, zeta: 3, r: 4, theta: 12) in V" in text_of(run["phi"])
    assert "coords R, Z" in text_of(run["phi"])


def test_a_file_nests_and_names_stay_text(tmp_path):
    with h5py.File(tmp_path / "shot.h5", "w") as file:
        file[f"probes/{HOSTILE}"] = [1.0, 2.0]
        file[f"probes/{HOSTILE}"].attrs[HOSTILE] = HOSTILE
    file = fluxline.open(tmp_path / "shot.h5")
    assert parsed(file).findtext("details/div/details/div/details/summary/b") == HOSTILE
    for thing in (file, file["probes"], file["probes"][HOSTILE]):
        assert f"{HOSTILE} {HOSTILE}" in text_of(thing) and parsed(thing).find(".//script") is None
