"""Flattens the nested structures and cells of MATLAB and IDL into variables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fluxline.sources.contents import Location, Variable


@dataclass(frozen=True)
class Language:
    """How the program that wrote a file numbers and names the elements of its arrays."""

    first_index: int
    order: Literal["C", "F"]
    cell_brackets: str
    spell: Callable[[str], str]


MATLAB = Language(first_index=1, order="F", cell_brackets="{}", spell=str)
IDL = Language(first_index=0, order="C", cell_brackets="()", spell=str.lower)


def flatten(value: object, language: Language, location: Location = ()) -> Iterator[Variable]:
    """The variables in a value as SciPy loads it. A Variable in it stands for itself."""
    if isinstance(value, Variable):
        yield replace(value, location=location)
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from flatten(member, language, (*location, name))
    elif isinstance(value, np.ndarray | np.generic | str | bytes):
        array = np.asarray(value)
        if array.dtype.names:
            for name in array.dtype.names:
                field = (language.spell(name),)
                yield from _elements(array[name], language, location, "()", field)
        elif array.dtype == object:
            yield from _elements(array, language, location, language.cell_brackets, ())
        else:
            yield Variable(location, array.reshape(vector_shape(array.shape)))


def vector_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """MATLAB has no 1-D arrays: a row or a column stands for one."""
    return (shape[0] * shape[1],) if len(shape) == 2 and 1 in shape else shape


def _elements(
    array: NDArray[Any], language: Language, location: Location, brackets: str, field: Location
) -> Iterator[Variable]:
    """The variables in the cells of an array, or in one field of an array of structures."""
    elements = array.ravel(language.order)
    if elements.dtype != object:
        yield Variable(location + field, elements)
    elif len(elements) == 1:
        yield from flatten(elements[0], language, location + field)
    elif (column := _as_column(elements)) is not None:
        yield Variable(location + field, column)
    else:
        for index, element in enumerate(elements, language.first_index):
            indexed = f"{location[-1]}{brackets[0]}{index}{brackets[1]}"
            yield from flatten(element, language, (*location[:-1], indexed, *field))


def _as_column(elements: NDArray[Any]) -> NDArray[Any] | None:
    """Many short elements of one shape are the rows of a table, not variables of their own."""
    if not all(isinstance(each, np.ndarray | np.generic | str | bytes) for each in elements):
        return None
    rows = [np.squeeze(element) for element in elements]
    if len({(row.shape, row.dtype.kind) for row in rows}) != 1:
        return None
    is_table = rows[0].dtype.kind not in "OV" and 0 < rows[0].size < len(rows)
    return np.stack(rows) if is_table else None
