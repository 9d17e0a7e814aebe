"""The C library through ctypes, so that tests can set its answers beside NumPy's."""

import ctypes as c
import re

import numpy as np

from native import ROOT

HEADER = (ROOT / "crates/c/include/fluxline.h").read_text()
CONSTANTS = {
    name: int(value, 0) for name, value in re.findall(r"#define FLUXLINE_(\w+) (-?\w+)\n", HEADER)
}
STATUSES = "INVALID NOT_FOUND DENIED CONFLICT DAMAGED UNREACHABLE SILENCE RUN_FAILED END INTERNAL"
Numbers, Axes = c.POINTER(c.c_int64), c.c_int64 * 32


def fields(**types):
    return [(name, type_) for names, type_ in types.items() for name in names.split("__")]


class Block(c.Structure):
    _fields_ = fields(ndim=c.c_int32, count__shape__start__ghosts__strides=Numbers, flags=c.c_int32)


class Slice(c.Structure):
    _fields_ = fields(ndim=c.c_int32, count__start__every__ghosts__strides=Numbers, fill=c.c_void_p)


class Info(c.Structure):
    _fields_ = fields(
        type__ndim=c.c_int32,
        shape=Axes,
        dims=c.c_char_p * 32,
        units__coords__time_units=c.c_char_p,
        time_axis=c.c_int32,
        is_static=c.c_bool,
    )


class Summary(c.Structure):
    _fields_ = fields(rank__ndim=c.c_int32, start__count=Axes, min__max=c.c_double, nans=c.c_int64)


class Failure(Exception):
    """Its text is the status's name, and then the message."""


def type_code(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "S":
        return CONSTANTS["TEXT"] + dtype.itemsize
    return CONSTANTS[dtype.name.upper()]


def numbers(given):
    return {name: (c.c_int64 * len(each))(*each) for name, each in given.items()}


def argument(value):
    if isinstance(value, np.ndarray):
        return c.c_void_p(value.ctypes.data)
    convert = {str: str.encode, int: c.c_int64, float: c.c_double}.get(type(value))
    return convert(value) if convert else value


class Calls:
    def __init__(self, path):
        self.library = c.CDLL(str(path))
        self.library.fluxline_message.restype = c.c_char_p

    def __call__(self, name, *arguments):
        status = getattr(self.library, f"fluxline_{name}")(*map(argument, arguments))
        if status:
            names = [name for name in STATUSES.split() if CONSTANTS[name] == status] or [status]
            raise Failure(f"{names[0]}: {self.library.fluxline_message().decode()}")

    def handle(self, name, *arguments):
        handle = c.c_void_p()
        self(name, *arguments, c.byref(handle))
        return handle

    def outputs(self, name, *arguments, types):
        outputs = [type_() for type_ in types]
        self(name, *arguments, *map(c.byref, outputs))
        return [getattr(output, "value", output) for output in outputs]

    def listing(self, name, *arguments, of=c.c_char_p):
        count, items = self.outputs(name, *arguments, types=[c.c_int64, c.POINTER(of)])
        return [item.decode() if of is c.c_char_p else item for item in items[:count]]

    def put(self, out, name, array, flags=(), **axes):
        axes = {"count": array.shape, **axes}
        block = Block(len(axes["count"]), flags=sum(map(CONSTANTS.get, flags)), **numbers(axes))
        self("put", out, name, type_code(array.dtype), array, c.byref(block))

    def inquire(self, reader, name):
        return self.outputs("inquire", reader, name, types=[Info])[0]

    def read(self, reader, name, dtype, count=None, into=None, fill=None, **axes):
        if count is None:
            info = self.inquire(reader, name)
            count = info.shape[: info.ndim]
        into = np.empty(count, dtype) if into is None else into
        fill = None if fill is None else np.array(fill, dtype)
        at_fill = None if fill is None else fill.ctypes.data
        slice_ = Slice(len(count), fill=at_fill, **numbers({"count": count, **axes}))
        self("read", reader, name, type_code(dtype), c.byref(slice_), into)
        return into

    def attribute(self, reader, name, attribute, dtype):
        [info] = self.outputs("inquire_attribute", reader, name, attribute, types=[Info])
        into = np.empty(info.shape[: info.ndim], dtype)
        self("read_attribute", reader, name, attribute, type_code(dtype), into.size, into)
        return into.tolist()

    def times(self, reader, name, low=-np.inf, high=np.inf):
        """The first place of a range of times, and those times."""
        start, count = self.outputs("find_times", reader, name, low, high, types=[c.c_int64] * 2)
        times = np.empty(count)
        self("read_times", reader, name, start, count, times)
        return start, times.tolist()
