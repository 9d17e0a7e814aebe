"""Answers for curl and other plain HTTP clients: JSON and `.npy`."""

import io
import math
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs

import numpy as np
from numpy.lib import format as npy

from fluxline.errors import InvalidError
from fluxline.indexing import Pick, split
from fluxline.trees.encoding import dump, is_text, pack
from fluxline.trees.queries import as_text, describe
from fluxline.trees.source import Node, Reference, Slice, Source, join

MOST_ELEMENTS = 1_000_000
MOST_NODES = 100_000
PART_BYTES = 8 << 20
_PARAMETERS = {
    "info": {"name", "depth"},
    "data": {"name", "slice", "time", "fields", "format"},
    "search": {"name", "attr", "in"},
}


def answer(source: Source, route: str, query: str, part: int) -> tuple[Any, bytes]:
    """JSON and None; or one part of a `.npy` file, with its `length` and number of `parts`."""
    lists = parse_qs(query, keep_blank_values=True)
    if unknown := sorted(lists.keys() - _PARAMETERS[route]):
        raise InvalidError(
            f"{route} takes no {unknown[0]!r}; it takes {sorted(_PARAMETERS[route])}"
        )
    given = {key: values[-1] for key, values in lists.items()}
    if route == "search":
        pairs = [text.partition("=") for text in lists.get("attr", ())]
        attrs = [(name, pattern if sign else None) for name, sign, pattern in pairs]
        return None, _json(source.search(join("/", given.get("in", "")), given.get("name"), attrs))
    node = source.node(join("/", given.get("name", "")))
    if route == "data":
        return _data(source, node, given, part)
    if not re.fullmatch(r"[0-9]{1,2}", depth := given.get("depth", "0").strip()) or int(depth) > 32:
        raise InvalidError(f"depth is a number from 0 to 32, not {depth!r}")
    return None, _json(_info(source, node, int(depth), [MOST_NODES]))


def _json(value: Any) -> bytes:
    return dump(value) + b"\n"


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        records, names = np.asarray(value).reshape(-1), value.dtype.names
        rows = zip(*(_plain(records[name]) for name in names), strict=True)
        objects = np.array([dict(zip(names, row, strict=True)) for row in rows], object)
        return objects.reshape(np.shape(value)).tolist()
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        listed = value.astype({"f": float, "c": complex, "M": str}.get(kind, value.dtype)).tolist()
        is_ready = kind in "biu" or (kind == "f" and np.isfinite(value).all())
        return listed if is_ready else _plain(listed)
    match value:
        case bytes() | str():
            return as_text(value)
        case list() | tuple():
            return [_plain(item) for item in value]
        case float() if not math.isfinite(value):
            return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(value)]
        case complex():
            return _plain([value.real, value.imag])
        case Reference():
            return value.path
        case int() | float() | None:
            return value
    return None if getattr(value, "shape", ()) is None else as_text(value)


def _info(source: Source, node: Node, depth: int, room: list[int]) -> dict[str, Any]:
    room[0] -= 1
    if room[0] < 0:
        raise InvalidError(f"that is over {MOST_NODES:,} nodes; ask for less depth")
    facts = {
        "dtype": None if node.dtype is None else "text" if is_text(node.dtype) else str(node.dtype),
        "shape": _plain(node.shape),
        "dims": node.dims or None,
        "scales": node.scales or None,
        "link": node.link and {"file": node.link[0], "path": node.link[1]},
        "error": node.error and str(node.error),
        "attrs": {name: _plain(value) for name, value in node.attrs.items()},
        "members": node.members if node.members or node.kind == "group" else None,
    }
    if depth and node.members:
        members = (describe(source, join(node.path, name), fully=False) for name in node.members)
        facts["children"] = [_info(source, m, 0 if m.link else depth - 1, room) for m in members]
    return {"path": node.path, "kind": node.kind} | {
        k: v for k, v in facts.items() if v is not None
    }


def parse_slice(text: str) -> tuple[Any, ...]:
    """NumPy's syntax, without running it."""

    def parse(item: str) -> Any:
        if item.startswith("[") and item.endswith("]"):
            return [int(index) for index in item[1:-1].split(",")]
        if ":" in item:
            return slice(*(int(bound) if bound.strip() else None for bound in item.split(":")))
        return ... if item == "..." else int(item)

    try:
        items = re.findall(r"\s*(\[[^]]*]\s*|[^,]*)(?:,|$)", text.strip().removesuffix(",") + ",")
        return tuple(parse(item.strip()) for item in items[:-1]) if text.strip() else ()
    except (ValueError, TypeError):
        raise InvalidError(f"cannot read the slice {text!r}; write it as in -1,::2,[3,5]") from None


def _select(source: Source, node: Node, given: dict[str, str]) -> tuple[list[Pick], list[int]]:
    """The picks, and the result's shape."""
    if node.kind != "dataset" or node.shape is None:
        raise InvalidError(f"{node.path} has no values; give a dataset as name=")
    key = list(parse_slice(given.get("slice", "")))
    try:
        picks, rest = split(tuple(key), node.shape)
    except (IndexError, ValueError, OverflowError) as error:
        raise InvalidError(f"{node.path}: {error}") from None
    for item in rest:
        rises = not isinstance(item, np.ndarray) or np.array_equal(item, np.arange(len(item)))
        if not rises or (isinstance(item, slice) and item.step < 0):
            raise InvalidError("a slice's steps and lists must rise; reorder the result yourself")
    if "time" in given:
        try:
            low, high = (text.strip() for text in given["time"].split(":"))
            bounds = float(low or "-inf"), float(high or "inf")
        except ValueError:
            raise InvalidError(f"time={given['time']!r}: write it as in 2.1:2.3") from None
        axis, _, start, length = source.span(node.path, "time", *bounds)
        if len(picks[axis]) != node.shape[axis]:
            raise InvalidError(f"time= selects along axis {axis}; give : for it in the slice")
        picks[axis] = range(start, start + length)
    at = key.index(...) if ... in key else len(key)
    key[at : at + 1] = [...] * (len(picks) - len(key[:at]) - len(key[at + 1 :]))
    return picks, [len(p) for p, item in zip(picks, key, strict=True) if not isinstance(item, int)]


def _data(source: Source, node: Node, given: dict[str, str], part: int) -> tuple[Any, bytes]:
    picks, shape = _select(source, node, given)
    fields = [name.strip() for name in given["fields"].split(",")] if "fields" in given else []
    names = np.dtype(node.dtype).names or ()
    if not set(fields) <= set(names) or len(set(fields)) < len(fields):
        raise InvalidError(f"{node.path} has the fields {list(names)}, not {fields}")
    wanted, style = Slice(node, picks, fields), given.get("format", "npy").strip().lower()
    dtype, shape = wanted.dtype, [*shape, *wanted.dtype.shape]
    if style not in ("npy", "json"):
        raise InvalidError(f"format is npy or json, not {style!r}")
    if style == "npy" and not dtype.hasobject:
        header, (parts, piece) = _header(dtype.base, shape), _part(picks, dtype.itemsize, part)
        body = pack(source.read_many([wanted._replace(picks=piece)])[0], dtype)
        length = len(header) + math.prod(shape) * dtype.base.itemsize
        return {"length": length, "parts": parts}, (b"" if part else header) + body
    if style == "npy" and not is_text(dtype):
        raise InvalidError(f".npy cannot hold the type of {node.path}; add format=json")
    if math.prod(shape) * max(dtype.base.itemsize // 16, 1) > MOST_ELEMENTS:
        raise InvalidError(f"text and JSON are limited to {MOST_ELEMENTS:,} elements; slice it")
    block = source.read_many([wanted])[0].reshape(shape)
    if style == "json":
        return None, _json(_plain(block))
    texts = np.array([as_text(item) for item in block.flat], str)
    whole = _header(texts.dtype, shape) + texts.tobytes()
    return {"length": len(whole), "parts": 1}, whole


def _header(dtype: np.dtype[Any], shape: Sequence[int]) -> bytes:
    header = io.BytesIO()
    described = npy.dtype_to_descr(npy.drop_metadata(dtype))
    npy.write_array_header_1_0(
        header, {"descr": described, "fortran_order": False, "shape": tuple(shape)}
    )
    return header.getvalue()


def _part(picks: list[Pick], size: int, number: int) -> tuple[int, list[Pick]]:
    """Into how many parts a selection is cut, in C order, and one of them."""
    counts = [len(pick) for pick in picks]
    if math.prod(counts) * size <= PART_BYTES or not picks:
        return 1, picks
    rows = [math.prod(counts[axis + 1 :]) * size for axis in range(len(picks))]
    axis = next((axis for axis, row in enumerate(rows) if row <= PART_BYTES), len(picks) - 1)
    each = max(PART_BYTES // rows[axis], 1)
    grid = (*counts[:axis], math.ceil(counts[axis] / each))
    *outer, inner = map(int, np.unravel_index(number, grid))
    singles = [pick[at : at + 1] for pick, at in zip(picks, outer, strict=False)]
    cut = picks[axis][inner * each : (inner + 1) * each]
    return math.prod(grid), [*singles, cut, *picks[axis + 1 :]]
