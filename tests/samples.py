"""One of every kind of value that `put` takes."""

import numpy as np

_NUMBERS = np.arange(24).reshape(2, 3, 4) * 3
_TYPES = "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 g c8 c16 G ? >i2 >f4 >f8 >c8 >c16"

VALUES = {f"type {code}": _NUMBERS.astype(code) for code in _TYPES.split()} | {
    "fortran": np.asfortranarray(_NUMBERS),
    "strided": _NUMBERS[::-1, :, ::2],
    "broadcast": np.broadcast_to(np.arange(3.0), (4, 3)),
    "special": np.array([np.nan, -np.inf, -0.0, 5e-324]),
    "complex": np.array([1 + 2j, 3 - 4j], ">c16"),
    "scalar": 2.5,
    "flag": True,
    "empty": np.zeros((0, 3), "f4"),
    "text": "Größe ∇φ",
    "no text": "",
    "texts": np.array([["a", "ß"], ["", "long text"]]),
    "bytes": np.array([b"\xff\x00a", b""]),
    "T_e [keV] (ü)": np.arange(3),
    "a/b%2F": 1,
    "time": np.arange(4.0),
    "time_": 2,
    "step": 3,
    ".": 4,
    "_fluxline": 5,
}


def assert_same(found, expected):
    expected = np.asarray(expected)
    np.testing.assert_array_equal(found, expected)
    assert found.shape == expected.shape
    if expected.dtype.kind != "U":
        assert found.dtype == expected.dtype.newbyteorder("<")
