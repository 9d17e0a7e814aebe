"""Envelopes, against binning the values one by one."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from fluxline import envelopes
from fluxline.errors import InvalidError
from launches import ranks_of

SHAPE = (6, 9, 14)


def by_hand(values, bins):
    shape = np.minimum(values.shape, bins)
    low, high = np.full(shape, np.nan), np.full(shape, np.nan)
    for index, value in np.ndenumerate(values):
        place = tuple(i * m // n for i, m, n in zip(index, shape, values.shape, strict=True))
        low[place], high[place] = np.fmin(low[place], value), np.fmax(high[place], value)
    return low, high


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Two launches of two ranks, which leave a hole between them."""
    folder, values = tmp_path_factory.mktemp("run"), np.random.default_rng(0).normal(size=SHAPE)
    values[2, 3, :4] = values[:, :, 5:7] = np.nan
    for launch, steps in (("a", range(4)), ("b", range(4, 6))):
        with ranks_of(folder, 2, launch=launch, spool=False) as ranks:
            for step in steps:
                for out, (start, stop) in zip(ranks, [(0, 5), (7, 14)], strict=True):
                    out.put("u", values[step, :, start:stop], shape=SHAPE[1:], start=(0, start))
                    out.end_step(step=step)
    return fluxline.open(folder)["u"], values


class Readable:
    """Stands for a dataset, which can only be read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.attrs = values, values.shape, values.dtype, {}

    def read(self, picks):
        return self.values[np.ix_(*picks)]


def index(length):
    ends = st.integers(0, length)
    return st.integers(0, length - 1) | st.builds(
        slice, ends.map(lambda n: n // 3), ends, st.integers(1, 3)
    )


@settings(max_examples=100)
@given(key=st.tuples(*map(index, SHAPE)), bins=st.integers(1, 10))
def test_each_bin_has_its_extremes(stored, key, bins):
    variable, values = stored
    expected = by_hand(np.asarray(values[key]), bins) if np.ndim(values[key]) else [values[key]] * 2
    np.testing.assert_array_equal(variable.envelope(key, bins), expected)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(envelopes, "_AT_ONCE", 5)
        np.testing.assert_array_equal(envelopes.envelope(Readable(values), key, bins), expected)


def test_a_spike_stays_visible(target):
    signal = np.zeros((3, 300_001), "i2")
    signal[1, 200_000] = -7
    with fluxline.Writer(target) as out:
        for step in range(3):
            out.put("v", signal * step)
            out.put("z", np.full(4, 3 + 4j))
            out.put("name", "text")
            out.end_step()
    run = fluxline.open(target)
    low, high = run["v"].envelope(([0, 2], ...), (2, 1, 3))
    assert (low.tolist(), high.max()) == ([[[0, 0, 0]], [[0, -14, 0]]], 0)
    assert run.step(1)["z"].envelope(..., 2)[1].tolist() == [5, 5]
    for name, key, words in [("name", 0, "no envelope"), ("v", slice(None, None, -1), "rise")]:
        with pytest.raises(InvalidError, match=words):
            run[name].envelope(key, 5)


@pytest.mark.parametrize(
    ("dtype", "attrs", "marks"),
    [
        ("i2", {"_FillValue": np.array([-999], "i2")}, [-999, -999]),
        ("f4", {"_FillValue": 1e20}, [1e20, 1e20]),
        ("f8", {"missing_value": [-99.0, 99.0], "_FillValue": np.nan}, [-99, 99]),
    ],
)
def test_a_mark_for_no_value_hides_no_spike(hub, dtype, attrs, marks):
    values = np.array([1, *marks, -7, 8, 0, *marks * 3], dtype)
    with fluxline.Writer(f"{hub.url}/run") as out:
        out.put("v", values, attrs=attrs)
        out.end_step()
    with h5py.File(hub.root / "file.h5", "w") as file:
        file.create_dataset("v", data=values).attrs.update(attrs)
    run, served = fluxline.open(f"{hub.url}/run"), fluxline.open(f"{hub.url}/file.h5")
    for variable in run.step(0)["v"], served["v"]:
        np.testing.assert_array_equal(variable.envelope(..., 2), [[-7, np.nan], [8, np.nan]])


def test_cells_and_attributes_each_hold_until_given_again(tmp_path):
    with fluxline.Writer(tmp_path) as out:
        out.put("triangles", [[0, 1, 2]], static=True)
        for described in ({"attrs": {"a": 1}}, {"cells": "triangles"}, {"attrs": {"a": 2}}):
            out.put("u", np.ones(3), **described)
            out.end_step()
    found = [(step["u"].cells, step["u"].attrs["a"]) for step in fluxline.follow(tmp_path)]
    assert found == [(None, 1), ("triangles", 1), ("triangles", 2)]
