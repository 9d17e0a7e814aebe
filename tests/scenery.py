"""Small runs with one variable of each kind that has a plot, and a way to compose pictures."""

import numpy as np

import fluxline
from fluxline.view import plots
from fluxline.view.feeds import scene_of
from fluxline.view.request import Request
from fluxline.view.settings import View, link_keys

X, Y, Z = np.linspace(0, 1, 7), np.linspace(-1, 1, 6), np.array([0, 0.5, 0.75, 1.0, 2.0])
RADII, ANGLES = np.linspace(0.1, 0.4, 4)[:, None], np.arange(12) * np.pi / 6
MAJOR, HEIGHT = 1.8 + RADII * np.cos(ANGLES), RADII * np.sin(ANGLES)
ZETA = np.array([0, 0.5, 1.0])
NODES = np.array([[0, 1, 1, 0, 0.5], [0, 0, 1, 1, 0.5]])
CELLS = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])


def values_at(n):
    return {
        "energy": 2.0 * n,
        "profile": X**2 + n,
        "density": (Z[:, None, None] + 10 * Y[:, None] + 100 * X + n).astype("f4"),
        "phi": np.cos(2 * ANGLES - ZETA[:, None, None] + n) * RADII,
        "potential": NODES[0] - NODES[1] * n,
        "flux": np.arange(4) + n,
        "ions": np.arange(4.0 * (40 + n)).reshape(-1, 4) ** 0.5,
        "remark": f"step {n}",
    }


def write_zoo(target, steps=3):
    """Its steps are 0, 10, 20 and so on, half a unit of time apart."""
    on_triangles = {"coords": ("node_R", "node_Z"), "cells": "triangles"}
    descriptions = {
        "energy": {"units": "J"},
        "profile": {"dims": "x", "units": "eV"},
        "density": {"dims": ("z", "y", "x"), "units": "m^-3"},
        "phi": {"dims": ("zeta", "r", "theta"), "coords": ("R", "Z"), "units": "V"},
        "potential": {"dims": "node", **on_triangles},
        "flux": {"dims": "cell", **on_triangles},
        "ions": {"dims": ("ion", "quantity"), "append": True},
    }
    with fluxline.Writer(target, attrs={"code": "zoo"}) as out:
        for name, values in {"x": X, "y": Y, "z": Z}.items():
            out.put(name, values, dims=name, units="m", static=True)
        out.put("zeta", ZETA, dims="zeta", units="rad", static=True)
        out.put("R", MAJOR, dims=("r", "theta"), units="m", static=True)
        out.put("Z", HEIGHT, dims=("r", "theta"), units="m", static=True)
        out.put("node_R", NODES[0], dims="node", units="m", static=True)
        out.put("node_Z", NODES[1], dims="node", units="m", static=True)
        out.put("triangles", CELLS, static=True)
        for n in range(steps):
            for name, values in values_at(n).items():
                out.put(name, values, **descriptions.get(name, {}))
            out.end_step(time=0.5 * n, step=10 * n)
    return target


def write_spectra(folder, **settings):
    """Six channels in 3 rows, each 0.3 rad behind the one before at 125 Hz. Channel 4 is bad."""
    from fluxline.analysis import analyze

    noise = np.random.default_rng(1)
    with fluxline.Writer(folder / "shot") as out:
        out.put("channel", [f"C{n}" for n in range(6)], dims="channel", static=True)
        out.put("R", np.tile([2.0, 2.1], 3), dims="channel", units="m", static=True)
        out.put("Z", np.repeat([-0.1, 0, 0.1], 2), dims="channel", units="m", static=True)
        for time in np.arange(3 * 512).reshape(3, -1) / 1000:
            waves = np.cos(2 * np.pi * 125 * time - 0.3 * np.arange(6)[:, None])
            waves += 0.3 * noise.standard_normal(waves.shape)
            out.put("voltage", waves, dims=("channel", "time"), coords=("R", "Z"), units="V")
            out.put("time", time, dims="time", units="s")
            out.end_step(time=time[0])
    analyze(folder / "shot", folder / "spectra", nfft=32, bad_channels="4", **settings)
    return folder / "spectra"


def compose(target, link="", size=(640, 480)):
    """The picture of a view, and the request that made it."""
    view = View.of(link_keys(link))
    request = Request(scene_of(fluxline.open(target), view, {}), view, size)
    name = view.variable or plots.default_variable(request.scene)
    return plots.compose(request, name, ""), request
