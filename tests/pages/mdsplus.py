"""docs/mdsplus.md: the page's configuration publishes a stand-in server, which it then reads."""

from pathlib import Path

import numpy as np

import fluxline
from mds_shots import IP, SIGNAL, TIMES, TREE, make_experiment, standin_site


def publish(page, configuration):
    """Returns the server, which has shot 31415 of `magnetics`."""
    page.callback((site := standin_site()).close)
    rename(site, make_experiment(site), "magnetics", 31415)
    Path("hub.toml").write_text(configuration.replace("mdsplus.example.org:8000", site.address))
    page.serve(config="hub.toml")
    return site


def rename(site, number, *key):
    site.standin.shots[key] = shot = site.standin.shots.pop((TREE, number))
    shot.key = key


def follow(page):
    site = publish(page, page.take("[mds.lab]"))
    channels = [f"ECEI_GT{row:02}{column:02}" for row in (1, 2) for column in range(1, 9)]
    nodes = {}
    for name in channels:
        nodes |= {
            f".{name}": ("STRUCTURE",),
            f".{name}:FOO": ("SIGNAL", SIGNAL, IP, "V", TIMES, "s"),
        }
    rename(site, site.make(nodes, {name: f".{name}" for name in channels}), "ecei", 35001)
    page.replace("mdsplus.example.org:8005", site.address)
    page.run()
    page.python("assert abs(tree['ip_ka'][:] - ip[:] / 1000).max() < 1e-3")
    assert any(
        np.array_equal(np.ravel(each.sel()), IP) for each in fluxline.open("runs/31415").values()
    )
    assert "GT0208" in fluxline.open("runs/35001/GT")["channel"][...]
