"""Reading signals from MATLAB files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from source_files import DATA, TIME, read_all, write_matlab5, write_matlab73

pytest_plugins = ["source_files"]


@pytest.mark.parametrize("write", [write_matlab5, write_matlab73])
def test_matlab_structs_text_and_complex_numbers(path, write):
    names = ["A", "Bé", "C"] if write is write_matlab73 else np.array(["A", "Bé", "C"], object)
    data = DATA + 1j * DATA[::-1]
    probe = {"t": TIME[:, None] * 1e3, "t_units": "ms", "iq": data, "names": names}
    write(path, {"shot": {"number": 7.0, "Probe": probe}, "machine": "AUG"})
    recording, times, signals = read_all(path)
    assert_allclose(times, TIME, rtol=1e-15)
    assert_array_equal(signals["iq"], data, strict=True)
    assert recording.signals[0].channel_names == ["A", "Bé", "C"]
    assert (recording.attrs["machine"], recording.attrs["shot.number"]) == ("AUG", 7)
    assert list(read_all(path, signals=["shot.Probe.iq"])[2]) == ["iq"]


@pytest.mark.parametrize("write", [write_matlab5, write_matlab73])
def test_matlab_struct_array_of_channels(path, write):
    if write is write_matlab73:
        coils = tuple({"t": TIME, "b": row} for row in DATA)
    else:
        coils = np.array([(TIME, row) for row in DATA], [("t", object), ("b", object)])
    write(path, {"coil": coils})
    recording, _, signals = read_all(path)
    assert_array_equal(signals["b"], DATA)
    assert recording.signals[0].channel_names == ["coil(1)", "coil(2)", "coil(3)"]


@pytest.mark.parametrize("write", [write_matlab5, write_matlab73])
def test_matlab_movie_keeps_its_axis_order(path, write):
    movie = DATA.ravel().reshape(4, 5, 300)
    write(path, {"t": TIME[:300], "movie": movie})
    assert_array_equal(read_all(path)[2]["movie"], movie)


def test_matlab_doubles_saved_as_bytes_are_doubles(path):
    write_matlab5(path, {"t": np.arange(50, dtype="u1"), "v": DATA[0, :50]})
    content = bytearray(path.read_bytes())
    assert content[144] == 9  # The first variable's class: uint8, which becomes double.
    content[144] = 6
    path.write_bytes(content)
    assert read_all(path)[0].rate == 1
