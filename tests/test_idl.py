"""The IDL routines under GDL, and the overlay example in both languages."""

import os
import sys
from contextlib import closing

import h5py
import numpy as np
import pytest

import fluxline
from mds_shots import IP, PROFILE, TIMES, make_experiment, serving, standin_site
from native import ROOT, installed, run, run_idl  # noqa: F401

FIELD = np.arange(5 * 3 * 4, dtype="f4").reshape(5, 3, 4)
TYPES = {"?": 1, "u1": 1, "i1": 2, "i2": 2, "i4": 3, "i8": 14, "u2": 12, "u4": 13, "u8": 15}
TYPES |= {"f2": 4, "f4": 4, "f8": 5, "c8": 6, "c16": 9}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with closing(standin_site()) as site, serving(site, tmp_path_factory.mktemp("idl")) as hub:
        hub.shot = f"{hub.trees}/{make_experiment(site)}"
        hub.run = f"{hub.url}/sim/run42"
        with fluxline.Writer(hub.root / "sim/run42", attrs={"code": "gtc é"}) as out:
            for name in TYPES:
                out.put(f"as {name}", np.array([0, 1], name), static=True)
            out.put("labels", [["a", ""], ["b", "ccc"]], static=True)
            for n, plane in enumerate(FIELD):
                attrs = {"gain": 2.5, "grid": np.arange(6).reshape(2, 3), "names": ["p", "qq"]}
                out.put("phi", plane, dims=("r", "theta"), units="V", attrs=attrs)
                out.put("ip", float(IP[500 + 100 * n]) + 40 * n, units="A")
                out.end_step(time=TIMES[500 + 100 * n], step=10 * n)
        with h5py.File(hub.root / "field.h5", "w") as file:
            file["g/phi"] = FIELD.astype(">f8")
        yield hub


@pytest.fixture
def gdl(hub, installed, tmp_path):  # noqa: F811
    folders = [installed.prefix / "share/fluxline/idl", ROOT / "examples"]
    names = f"shot = '{hub.shot}' & run = '{hub.run}' & file = '{hub.url}/field.h5'\n"
    return lambda body: run_idl(names + body, folders, tmp_path, FLUXLINE_INVITE=str(hub.invite))


def test_axes_are_in_idls_order(gdl):
    assert gdl(
        """
        y = fluxline_read(run, 'phi', time=t, units=u)
        print, size(y, /dimensions), long(y[1, 2, 3]), u, round(t * 10)
        y = fluxline_read(run, 'phi', step=-1, time=t)
        print, size(y, /dimensions), long(y[1, 2]), n_elements(t)
        y = fluxline_read(run, 'phi', start=[1, 2, 0], count=[2, 1, 0], stride=[2, 1, 3], time=t)
        print, size(y, /dimensions), long(y[*]), round(t * 10)
        y = fluxline_read(file, 'g/phi')
        print, size(y, /dimensions), size(y, /type), array_equal(y[*], dindgen(60))
        y = fluxline_read(shot, 'te', trange=[15, 40], time=t, tunits=tu)
        print, size(y, /dimensions), y[0], long(t), tu
        """.replace("print,", "print, format='(99(A, 1X))',")
    ) == [
        f"4 3 5 {FIELD[3, 2, 1]:.0f} V 5 6 7 8 9",
        f"4 3 {FIELD[4, 2, 1]:.0f} 0",
        "2 1 2 9 11 45 47 5 8",
        "4 3 5 5 1",
        f"5 3 {PROFILE[2, 0]} 20 30 40 ms",
    ]


def test_a_range_of_times_includes_both_ends(gdl):
    assert gdl(
        """
        y = fluxline_read(shot, '\\IP', trange=[0.1, 0.7], time=t, units=u)
        print, n_elements(y), round(t[0] * 1000), round(t[-1] * 1000), round(y[0]), ' ', u
        print, n_elements(fluxline_read(shot, '\\IP', trange=[5, 6], time=t)), n_elements(t)
        """
    ) == [f"601 100 700 {IP[100]:.0f} A", "0 0"]


def test_every_type_and_text(gdl):
    reads = "".join(
        f"y = fluxline_read(r, 'as {name}') & print, size(y, /type), long(y[1])\n" for name in TYPES
    )
    assert gdl(
        f"""
        r = fluxline_open(run)
        {reads}
        y = fluxline_read(r, 'labels') & print, strjoin(y[*, 1], '|'), ' ', y[0]
        fluxline_close, r
        print, fluxline_read(shot, 'latin'), size(fluxline_read(shot, 'mag/ip/gain'), /n_dimensions)
        """
    ) == [*(f"{code} 1" for code in TYPES.values()), "b|ccc a", "µ 0"]


def test_listing_inquiring_and_attributes(gdl):
    assert gdl(
        """
        print, strjoin(fluxline_list(file, count=n)), n
        print, total(fluxline_list(shot) eq '/MAG/IP', /integer), n_elements(fluxline_list(run))
        i = fluxline_inquire(run, 'phi')
        print, i.type, i.dimensions, i.time_dimension
        print, strjoin(i.dim_names, ','), ' ', i.units
        a = fluxline_attributes(run, 'phi')
        print, round(a['gain'] * 2), size(a['grid'], /dimensions)
        print, strjoin(a['names'], '|'), ' ', (fluxline_attributes(run))['code']
        print, (fluxline_attributes(shot, 'mag'))['owner']
        print, (fluxline_attributes(file, 'g/phi')).count()
        """.replace("print,", "print, format='(99(A, 1X))',")
    ) == [
        *("/g/phi 1", f"1 {len(TYPES) + 3}", "4 4 3 5 2", "theta,r,step V", "5 3 2"),
        *("p|qq gtc é", "diagnostics group", "0"),
    ]


def test_errors_can_be_caught_and_name_their_cause(gdl, tmp_path):
    failures = {
        "fluxline_read(shot, 'empty')": "holds no data",
        "fluxline_read(run, 'nothing')": "nothing",
        "fluxline_read(run + 'x', 'phi')": "run42x",
        "fluxline_read(closed, 'phi')": "not open",
        "fluxline_read(run, 'phi', start=[0, 0])": "each of 3 dimensions",
        "fluxline_read(run, 'phi', count=[5, 0, 0])": "beyond its dimensions, [4, 3, 5]",
        "fluxline_read(run, 'labels', trange=[0, 1])": "no time axis",
        "fluxline_read(run, 'phi', trange=1)": "TRANGE is",
        "fluxline_read(run, 7)": "one string",
        "fluxline_read(open, 'phi', step=11)": "11",
    }
    cases = "\n".join(f"{i}: y = {call}" for i, call in enumerate(failures))
    (tmp_path / "attempt.pro").write_text(
        f"""
        pro attempt, i, shot, run, open, closed
        catch, failed
        if failed ne 0 then begin
          print, !error_state.msg, format='(A)'
          return
        endif
        case i of
        {cases}
        endcase
        end
        """
    )
    *messages, rank = gdl(
        f"""
        open = fluxline_open(run) & closed = fluxline_open(run) & fluxline_close, closed
        for i = 0, {len(failures) - 1} do attempt, i, shot, run, open, closed
        print, size(fluxline_read(open, 'phi'), /n_dimensions)
        """
    )
    for message, cause in zip(messages, failures.values(), strict=True):
        assert message.startswith("Fluxline: ") and cause in message
    assert rank == "3"


OVERLAID = "401 samples, largest difference 160 A"


def test_the_overlay_in_idl(gdl, tmp_path):
    assert gdl("overlay, run, shot, 'overlay.ps'") == [OVERLAID]
    assert (tmp_path / "overlay.ps").stat().st_size > 2000


def test_the_overlay_in_python(hub, tmp_path):
    command = [sys.executable, ROOT / "examples/overlay.py", hub.run, hub.shot, "overlay.png"]
    settings = {"FLUXLINE_INVITE": str(hub.invite), "MPLBACKEND": "agg"}
    assert run(*command, cwd=tmp_path, env=os.environ | settings).stdout.strip() == OVERLAID
    assert (tmp_path / "overlay.png").read_bytes().startswith(b"\x89PNG")
