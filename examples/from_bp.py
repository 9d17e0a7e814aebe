"""Copies an ADIOS2 BP file into a run, a block at a time.

python from_bp.py waves.bp waves [NAME_OF_THE_TIME_VARIABLE]
"""

import sys

import adios2
import numpy as np

import fluxline

# NumPy's names for the types that ADIOS2 does not name as in C's stdint.h.
TYPES = {
    "char": "int8",
    "float": "float32",
    "long double": "longdouble",
    "float complex": "complex64",
    "double complex": "complex128",
}


def numbers(text):
    return tuple(int(each) for each in text.split(","))


def read(bp, variable, count):
    kind = variable.type()
    values = np.empty(count, TYPES.get(kind, kind.removesuffix("_t")))
    if values.size:
        bp.engine.get(variable, values)
    return values


def copy_variable(bp, out, name, attrs):
    variable = bp.inquire_variable(name)
    about = {"units": attrs.pop("units", None), "attrs": attrs}
    if variable.type() == "string":
        out.put(name, bp.read(name), **about)
        return
    if variable.single_value():
        out.put(name, read(bp, variable, variable.shape()), **about)
        return
    copied = set()
    for number, block in enumerate(bp.engine.blocks_info(name, bp.current_step())):
        variable.set_block_selection(number)
        count = numbers(block["Count"])
        if not variable.shape():  # A local array's blocks have no place in a whole.
            out.put(f"{name}/{number}", read(bp, variable, count), **about)
        elif (box := (numbers(block["Start"]), count)) not in copied:
            copied.add(box)
            out.put(name, read(bp, variable, count), shape=variable.shape(), start=box[0], **about)


def attributes(bp, name=""):
    """Those of a variable, or else those that belong to none."""
    found = bp.available_attributes(name)
    if not name:
        variables = bp.available_variables()
        found = [each for each in found if each.rpartition("/")[0] not in variables]
    return {each: bp.read_attribute(each, name) for each in found}


def convert(source, target, time=None):
    with adios2.FileReader(source) as bp:
        attrs = attributes(bp)
    with adios2.Stream(source, "r") as bp, fluxline.Writer(target, attrs=attrs) as out:
        for _ in bp.steps(timeout=0):
            for name in bp.available_variables():
                copy_variable(bp, out, name, attributes(bp, name))
            out.end_step(time=bp.read(time).item() if time else None)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    convert(*sys.argv[1:])
