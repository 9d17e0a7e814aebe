"""Reading signals piece by piece, in bounded memory."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fluxline.sources
from fluxline.sources import open_recording, windows
from source_files import (
    DATA,
    write_npy,
)

pytest_plugins = ["source_files"]


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    path = tmp_path_factory.mktemp("layouts") / "shot"
    with h5py.File(path, "w") as file:
        file["plain"] = DATA
        file.create_dataset("packed", data=DATA.T, chunks=(130, 2), compression="gzip")
        file.create_dataset("narrow", data=DATA.T, chunks=(130, 2))
        for index, row in enumerate(DATA):
            file.create_dataset(f"ch{index}", data=row, chunks=(900,), compression="gzip")
    return path


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(-50, 2100), st.integers(-5, 700)), max_size=12))
def test_any_order_of_reads_agrees_with_numpy(layouts, reads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_WINDOW_BYTES", 3000)
        patch.setattr(windows, "_MAX_WINDOW_BYTES", 6000)
        with open_recording(layouts, ["plain", "packed", "narrow", "ch*"], rate=1) as recording:
            for signal in recording.signals:
                pieces = [signal.read(start, start + count) for start, count in reads]
                for piece, (start, count) in zip(pieces, reads, strict=True):
                    assert_array_equal(piece, DATA[:, start : start + count], strict=True)


def test_compressed_chunks_are_decoded_once(layouts, monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 1000)
    ranges = []
    read = h5py.Dataset.__getitem__

    def spy(dataset, box):
        ranges.append((box[0].start, box[0].stop))
        return read(dataset, box)

    with open_recording(layouts, ["ch0"], rate=1) as recording:
        monkeypatch.setattr(h5py.Dataset, "__getitem__", spy)
        for start in range(0, 2000, 70):
            recording.signals[0].read(start, start + 70)
    assert ranges == [(0, 900), (900, 1800), (1800, 2000)]


def test_narrow_chunks_are_not_read_row_by_row(layouts):
    process = psutil.Process()
    if not hasattr(process, "io_counters"):
        pytest.skip("this system does not count reads")
    with open_recording(layouts, ["narrow"], rate=1) as recording:
        before = process.io_counters().read_count
        recording.signals[0].read(0, 2000)
        assert process.io_counters().read_count - before < 100


def in_new_process(script, *arguments):
    package_folder = Path(fluxline.sources.__file__).parents[2]
    environment = os.environ | {"PYTHONPATH": str(package_folder)}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


READ_AND_REPORT_GROWTH = """
import sys, psutil
from fluxline.sources import open_recording
process = psutil.Process()
before = peak = process.memory_info().rss
with open_recording(sys.argv[1], rate=1) as recording:
    for start in range(0, recording.samples, 100_000):
        recording.signals[0].read(start, start + 100_000).max()
        peak = max(peak, process.memory_info().rss)
print(peak - before)
"""


@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_memory_does_not_grow_with_the_file(path, kind):
    shape = (4, 10_000_000)
    if kind == "npy":
        np.lib.format.open_memmap(path, "w+", "f8", shape)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("v", shape, "f8")
    assert int(in_new_process(READ_AND_REPORT_GROWTH, path)) < 150e6


def test_npy_imports_neither_scipy_nor_h5py(path):
    write_npy(path, DATA)
    script = READ_AND_REPORT_GROWTH + "assert not {'scipy', 'h5py'} & set(sys.modules)"
    in_new_process(script, path)
