# ruff: noqa: F401, F811
"""Reading from afar takes few requests, and moves little more than is looked at."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import fluxline
from fluxline.errors import InvalidError
from trees import FarProxy, requests, served, shared_hub, write

PLANES = np.random.default_rng(2).integers(0, 16, (60, 100, 100)).astype("f4")


@pytest.fixture
def far(served, shared_hub):
    """The folder, its address through a slow link, and a meter of requests and bytes."""
    with FarProxy(shared_hub.port) as proxy:

        @contextmanager
        def meter():
            used, before = SimpleNamespace(), (requests(shared_hub), proxy.received)
            yield used
            used.requests, used.bytes = requests(shared_hub) - before[0], proxy.received - before[1]

        yield served[0], f"{proxy.url}/{served[0].name}", meter


def test_a_file_is_listed_in_one_request_and_many_signals_come_in_another(far):
    folder, url, meter = far
    with h5py.File(folder / "f.h5", "w") as file:
        for n in range(300):
            file.create_dataset(f"g{n % 3}/s{n}", data=np.full(9, n)).attrs["units"] = f"u{n}"
    with meter() as used:
        file, units = fluxline.open(f"{url}/f.h5"), []
        file.visititems(lambda _, item: units.extend(item.attrs.values()))
    assert (used.requests, len(units)) == (1, 300) and used.bytes < 14_000
    with meter() as used:
        signals = file.read_many(f"g0/s{n}" for n in range(0, 300, 3))
    assert used.requests == 1 and [signal[0] for signal in signals] == list(range(0, 300, 3))


def test_walks_through_variables_are_fetched_ahead(far):
    folder, url, meter = far
    write(folder / "f.h5", **{f"data/{n}/E": np.full(9, n) for n in range(0, 500, 5)})
    for order in (sorted, lambda names: sorted(names, key=int, reverse=True)):
        group = fluxline.open(f"{url}/f.h5")["data"]
        with meter() as used:
            assert all(group[f"{name}/E"][:][0] == int(name) for name in order(group))
        assert used.requests < 15


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 50, 100), "compression": "gzip"}])
def test_walks_through_planes_are_fetched_ahead_and_random_reads_are_not(far, storage):
    folder, url, meter = far
    with h5py.File(folder / "f.h5", "w") as file:
        file.create_dataset("x", data=PLANES, **storage)
        file["y"] = -PLANES
    file = fluxline.open(f"{url}/f.h5")
    with meter() as used:
        for n in (7, 50, 3, 31, 30, 12):
            assert np.array_equal(file["x"][n], PLANES[n])
    assert used.requests == 6 and used.bytes < 6.2 * PLANES[0].nbytes
    with meter() as used:
        for n in range(99, 0, -2):
            assert np.array_equal(file["x"][:, n], PLANES[:, n])
            assert np.array_equal(file["y"][:, :, n : n + 2], -PLANES[:, :, n : n + 2])
    assert used.requests < 40


def test_compressed_chunks_travel_as_stored_unless_little_of_them_is_wanted(far):
    folder, url, meter = far
    with h5py.File(folder / "f.h5", "w") as file:
        dataset = file.create_dataset("x", data=PLANES, chunks=(20, 50, 50), compression="gzip")
        stored = dataset.id.get_storage_size()
    dataset = fluxline.open(f"{url}/f.h5")["x"]
    for key, most in (np.s_[:, :, 3], PLANES.nbytes / 100), (np.s_[:], stored):
        with meter() as used:
            assert np.array_equal(dataset[key], PLANES[key])
        assert used.bytes < 1.1 * most < PLANES.nbytes / 3


def test_what_is_asked_ahead_serves_reads_of_its_parts_until_the_file_changes(far):
    folder, url, meter = far
    dataset = fluxline.open(f"{url}/{write(folder / 'f.h5', x=PLANES).name}")["x"]
    with meter() as used:
        dataset.prefetch(np.s_[10:30:2])
        for key in np.s_[28], np.s_[12, 5:9, ::7], np.s_[[10, 16], 3], np.s_[10:30:2]:
            assert np.array_equal(dataset[key], PLANES[key])
    assert used.bytes < 10.2 * PLANES[0].nbytes
    assert np.array_equal(dataset[11], PLANES[11])
    write(folder / "f.h5", x=PLANES + 1)
    time.sleep(1)
    assert np.array_equal(dataset[28], PLANES[28] + 1)


def test_a_time_range_moves_only_its_part_of_a_long_time_base(far):
    folder, url, meter = far
    write(folder / "f.h5", time=np.arange(500_000) / 1000, x=np.arange(500_000))
    dataset = fluxline.open(f"{url}/f.h5")["x"]
    with meter() as used:
        assert dataset.sel(time=slice(2.1, 2.3)).values.tolist() == list(range(2100, 2301))
    assert used.bytes < 10_000


def test_the_cache_can_be_bounded_or_turned_off(far, monkeypatch):
    folder, url, meter = far
    write(folder / "f.h5", x=PLANES)
    for size, least in ("0", 10), ("200 kB", 1):
        monkeypatch.setenv("FLUXLINE_CACHE", size)
        dataset = fluxline.open(f"{url}/f.h5")["x"]
        with meter() as used:
            dataset.prefetch()
            assert all(np.array_equal(dataset[n], PLANES[n]) for n in range(10))
        assert used.requests >= least and used.bytes < 15 * PLANES[0].nbytes
    monkeypatch.setenv("FLUXLINE_CACHE", "lots")
    with pytest.raises(InvalidError, match="FLUXLINE_CACHE"):
        fluxline.open(f"{url}/f.h5")


def test_walks_through_steps_are_fetched_ahead(served, shared_hub):
    folder, url = served
    with fluxline.Writer(folder / "run") as out:
        for n in range(600):
            out.put("x", np.full(512, n))
            if n % 3 == 0:
                out.put("sometimes", np.full(2 + (n > 400), -n))
            out.end_step(step=n * n)
    before = requests(shared_hub)
    for n, step in enumerate(fluxline.follow(f"{url}/run")):
        assert step["x"][...].tolist() == [n] * 512
        assert n % 3 or step["sometimes"][1] == -n
    variable = fluxline.open(f"{url}/run")["x"]
    assert [variable[n, 5] for n in range(599, 0, -7)] == list(range(599, 0, -7))
    assert [variable[9, n] for n in range(100)] == [9] * 100
    assert requests(shared_hub) - before < 60


def test_walks_through_steps_are_fetched_ahead_though_their_shapes_change(served, shared_hub):
    folder, url = served
    ions = [np.arange(n * 37 % 50 * 4.0).reshape(-1, 4) + n for n in range(400)]
    with fluxline.Writer(folder / "run") as out:
        for values in ions:
            out.put("ions", values)
            out.end_step()
    for key in ..., np.s_[:, 3]:
        before = requests(shared_hub)
        for step, values in zip(fluxline.follow(f"{url}/run"), ions, strict=True):
            np.testing.assert_array_equal(step["ions"][key], values[key], strict=True)
        assert requests(shared_hub) - before < 40


@pytest.mark.parametrize("order", [list, sorted])
def test_walks_through_the_variables_of_a_run_are_fetched_ahead(far, order):
    folder, url, meter = far
    arrays = {f"a{n}": np.full((2 + n % 3, 100), n, "if"[n % 2]) for n in range(200)}
    with fluxline.Writer(folder / "run") as out:
        for _ in range(30):
            for name, values in arrays.items():
                out.put(name, values)
            out.end_step()
    for key in ..., np.s_[1, :5]:
        step = fluxline.open(f"{url}/run").step(29)
        with meter() as used:
            for name in order(arrays):
                np.testing.assert_array_equal(step[name][key], arrays[name][key], strict=True)
        assert used.requests < 25
    run = fluxline.open(f"{url}/run")
    with meter() as used:
        for step in map(run.step, run.steps):
            assert [step[f"a{n}"][...].max() for n in range(3)] == [0, 1, 2]
    assert used.bytes < 2 * sum(values.nbytes for values in arrays.values())
