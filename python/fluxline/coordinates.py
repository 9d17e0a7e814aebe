"""Which values of a run's coordinate belong to a variable, which may have been cut or thinned."""

from typing import Any

from numpy.typing import NDArray

from fluxline.indexing import Pick
from fluxline.variables import RunVariable, Variable


def _reduction(variable: Variable, dim: str) -> tuple[int, int]:
    """Index i of a variable that was cut or thinned is index start + stride * i of what was put."""
    attrs, axis = variable.attrs, variable.dims.index(dim) - len(variable.dims)
    if "reduction_stride" not in attrs or dim == "step":
        return 0, 1
    return int(attrs["reduction_start"][axis]), int(attrs["reduction_stride"][axis])


def as_put(variable: Variable, coordinate: Variable, dim: str, pick: Pick) -> Pick:
    """The indices of a coordinate that belong to these of a variable, which may be reduced."""
    axis = coordinate.dims.index(dim) if dim in coordinate.dims else 0
    is_alike = coordinate.shape[axis] == variable.shape[variable.dims.index(dim)]
    start, stride = (
        (0, 1) if is_alike or "reduction_stride" in coordinate.attrs else _reduction(variable, dim)
    )
    if isinstance(pick, range):
        return range(start + pick.start * stride, start + pick.stop * stride, pick.step * stride)
    return start + pick * stride


def coordinate(variable: Variable, dim: str, length: int) -> NDArray[Any] | None:
    """A vector that is named as a dimension labels it, unless it changes from step to step."""
    vector = variable.siblings.get(dim)
    if vector is None or isinstance(vector, RunVariable) or vector.ndim != 1:
        return None
    pick = as_put(variable, vector, dim, range(length))
    is_reduced = "reduction_stride" in variable.attrs and length > 0 and pick[-1] < len(vector)
    return vector.read([pick]) if is_reduced or len(vector) == length else None
