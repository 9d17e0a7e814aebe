"""Types, values and nodes as they cross the wire. `docs/protocol.md` describes the forms."""

import base64
import hashlib
import json
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline import errors
from fluxline.trees.source import Node, Reference

_KINDS: dict[str, type[errors.FluxlineError]] = {
    "invalid": errors.InvalidError,
    "not_found": errors.NotFoundError,
    "denied": errors.DeniedError,
    "conflict": errors.ConflictError,
    "unreachable": errors.UnreachableError,
    "storage": errors.StorageError,
    "damaged": errors.DamagedError,
}
_TEXT = {"utf-8": str, "ascii": bytes}
_LENGTH = np.dtype("<u8")


def dump(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode("utf-8", "replace")


def encode_error(error: Exception) -> dict[str, str]:
    kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "damaged")
    return {"kind": kind, "message": str(error)}


def decode_error(error: dict[str, str]) -> errors.FluxlineError:
    return _KINDS.get(error["kind"], errors.FluxlineError)(error["message"])


def notes_on(dtype: np.dtype[Any]) -> dict[str, Any]:
    """h5py keeps what NumPy has no type for in a type's metadata."""
    return dict(dtype.metadata or {})


def decode_texts(array: NDArray[Any]) -> None:
    array.reshape(-1)[:] = [item.decode("utf-8", "surrogateescape") for item in array.flat]


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "SU" or any(notes_on(dtype).get("vlen") is t for t in (str, bytes))


def encode_type(dtype: np.dtype[Any]) -> Any:
    notes = notes_on(dtype)
    if dtype.names is not None and dtype.fields is not None:
        fields = [[n, encode_type(dtype[n]), dtype.fields[n][1]] for n in dtype.names]
        return {"type": "compound", "fields": fields, "size": dtype.itemsize}
    if dtype.subdtype:
        return {"type": "array", "base": encode_type(dtype.subdtype[0]), "shape": dtype.shape}
    if dtype.kind == "S":
        encoding = notes.get("h5py_encoding", "ascii")
        return {"type": "text", "encoding": encoding, "length": dtype.itemsize}
    if "enum" in notes:
        names = {str(name): int(value) for name, value in notes["enum"].items()}
        return {"type": "enum", "base": dtype.str, "names": names}
    if notes.get("h5py_opaque"):
        return {"type": "opaque", "base": dtype.str}
    if "ref" in notes:
        return {"type": "reference", "region": notes["ref"].__name__ == "RegionReference"}
    if dtype.kind != "O":
        return dtype.str
    if is_text(dtype) or "vlen" not in notes:
        return {"type": "text", "encoding": "ascii" if notes.get("vlen") is bytes else "utf-8"}
    return {"type": "sequence", "base": encode_type(np.dtype(notes["vlen"]))}


def decode_type(code: Any) -> Any:
    if isinstance(code, str):
        return np.dtype(code)
    match code["type"]:
        case "compound":
            names, types, offsets = zip(*code["fields"], strict=True)
            formats = [decode_type(member) for member in types]
            layout = {"formats": formats, "offsets": offsets, "itemsize": code["size"]}
            spec: Any = {"names": names, **layout}
            return np.dtype(spec)
        case "array":
            return np.dtype((decode_type(code["base"]), tuple(code["shape"])))
        case "text" if "length" in code:
            return np.dtype(f"S{code['length']}", metadata={"h5py_encoding": code["encoding"]})
        case "text":
            return np.dtype("O", metadata={"vlen": _TEXT[code["encoding"]]})
        case "enum":
            return np.dtype(str(code["base"]), metadata={"enum": code["names"]})
        case "opaque":
            return np.dtype(str(code["base"]), metadata={"h5py_opaque": True})
        case "reference":
            import h5py

            return np.dtype(h5py.regionref_dtype if code["region"] else h5py.ref_dtype)
    return np.dtype("O", metadata={"vlen": decode_type(code["base"])})


def _element(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What an array of this type has for elements."""
    return _element(dtype.subdtype[0]) if dtype.subdtype else dtype


def _sequence_of(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    base = None if is_text(dtype) else notes_on(dtype).get("vlen")
    return None if base is None else np.dtype(base)


def pack(array: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    """Fixed sizes as they are in memory; others as a block, which says how many it holds."""
    count = array.size.to_bytes(8, "little") if dtype.hasobject else b""
    return count + _pack(array.reshape(-1), _element(dtype))


def _pack(flat: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    if not dtype.hasobject:
        return flat.astype(dtype, copy=False).tobytes()
    if dtype.names:
        return b"".join(_pack(flat[n].reshape(-1), _element(dtype[n])) for n in dtype.names)
    if (base := _sequence_of(dtype)) is not None:
        items = [np.asarray(item).reshape(-1) for item in flat]
        filled = [item for item in items if len(item)] or [np.empty(0, base).reshape(-1)]
        body = _pack(np.concatenate(filled), _element(base))
        return np.array([len(item) for item in items], _LENGTH).tobytes() + body
    texts = [item if type(item) is bytes else _bytes_of(item) for item in flat.tolist()]
    return np.fromiter(map(len, texts), _LENGTH).tobytes() + b"".join(texts)


def _bytes_of(item: Any) -> bytes:
    if isinstance(item, Reference):
        return dump([item.path, item.region])
    return item.encode("utf-8", "surrogateescape") if isinstance(item, str) else item or b""


class _Unpacker:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        if not dtype.hasobject:
            self.at += count * dtype.itemsize
            return np.frombuffer(self.data, dtype, count, self.at - count * dtype.itemsize).copy()
        out = np.empty(count, dtype)
        if dtype.names:
            for name in dtype.names:
                out[name] = self.take(out[name].size, out[name].dtype).reshape(out[name].shape)
            return out
        ends = np.cumsum(self.take(count, _LENGTH)).tolist()
        total, base = ends[-1] if ends else 0, _sequence_of(dtype)
        body: Any = self.take(total, np.dtype("u1") if base is None else _element(base))
        body = body.tobytes() if base is None else body
        items = map(body.__getitem__, map(slice, [0, *ends], ends))
        if base is not None and base.shape:
            items = map(lambda item: item.reshape(-1, *base.shape), items)
        elif "ref" in notes_on(dtype):
            items = map(lambda item: Reference(*json.loads(item)), items)
        out[:] = np.fromiter(items, object, count)
        return out


def unpack(data: bytes, dtype: np.dtype[Any], shape: Any) -> NDArray[Any]:
    out, unpacker, filled = np.empty(shape, dtype), _Unpacker(data), 0
    while filled < out.size:
        count = int(unpacker.take(1, _LENGTH)[0]) if dtype.hasobject else out.size
        out.reshape(-1)[filled : filled + count] = unpacker.take(count, _element(dtype))
        filled += count
    return out


def encode_value(value: Any) -> Any:
    if type(value) is str and (value.isascii() or not any("\ud800" <= c < "\ue000" for c in value)):
        return value
    if isinstance(value, Exception):
        return {"error": encode_error(value)}
    if getattr(value, "shape", ()) is None:
        return {"dtype": encode_type(value.dtype), "shape": None}
    array = np.asarray(value)
    if array.dtype.kind == "U":
        array = array.astype(object)
    code = encode_type(array.dtype)
    if isinstance(value, Reference):
        code = {"type": "reference", "region": value.region is not None}
    data = base64.b64encode(pack(array, array.dtype)).decode()
    return {"dtype": code, "shape": array.shape, "data": data}


def decode_value(code: Any) -> Any:
    """As h5py gives an attribute: text of any length is `str`, and a scalar is not an array."""
    if isinstance(code, str):
        return code
    if "error" in code:
        return decode_error(code["error"])
    dtype = decode_type(code["dtype"])
    if code["shape"] is None:
        import h5py

        return h5py.Empty(dtype)
    array = unpack(base64.b64decode(code["data"]), dtype, code["shape"])
    if dtype.kind == "O" and is_text(dtype):
        decode_texts(array)
    return array[()]


@lru_cache(maxsize=256)
def _digest(facts: str) -> str:
    return hashlib.blake2b(facts.encode(errors="replace"), digest_size=6).hexdigest()


def form(node: Node) -> str:
    """Changes whenever a dataset's bytes would take another meaning."""
    code = None if node.dtype is None else encode_type(node.dtype)
    shape = node.shape and [int(length) for length in node.shape]
    return _digest(repr((code, shape, node.storage.get("chunks"), node.storage.get("filters"))))


def encode_layout(node: Node) -> dict[str, Any]:
    """What the hub must know to send a dataset's values itself, unless they are in chunks."""
    size = np.dtype(node.dtype).itemsize
    return {"form": form(node), "shape": node.shape or [], "size": size, "offset": node.offset}


def encode_node(node: Node, asked: str) -> dict[str, Any]:
    storage = {key: value for key, value in node.storage.items() if key != "fillvalue"}
    facts = {
        "asked": asked != node.path and asked,
        "attrs": [[name, encode_value(value)] for name, value in node.attrs.items()],
        "members": list(node.members),
        "dims": any(node.dims) and list(node.dims),
        "scales": any(node.scales) and [list(paths) for paths in node.scales],
        "brief": node.brief,
        "volatile": node.volatile,
        "link": node.link,
        "identity": node.identity,
        "error": node.error and encode_error(node.error),
        "chunks": storage.pop("chunks", None),
        "filters": [entry[0] for entry in storage.get("filters", ())],
        "storage": storage,
        "fill": "fillvalue" in node.storage and encode_value(node.storage["fillvalue"]),
    }
    if node.dtype is not None:
        size = not node.dtype.hasobject and node.dtype.itemsize
        facts |= {"dtype": encode_type(node.dtype), "size": size, "form": form(node)}
    line: dict[str, Any] = {"path": node.path, "kind": node.kind}
    if node.shape is not None:
        line["shape"] = [int(length) for length in node.shape]
    return line | {key: value for key, value in facts.items() if value}


def decode_node(line: dict[str, Any], node: Node) -> None:
    """Fills in `node`, which has its path and kind."""
    node.attrs = {name: decode_value(value) for name, value in line.get("attrs", ())}
    for key in ("members", "dims", "scales", "brief", "volatile", "identity", "storage"):
        if key in line:
            setattr(node, key, line[key])
    node.dtype = decode_type(line["dtype"]) if "dtype" in line else None
    node.shape = tuple(line["shape"]) if "shape" in line else None
    node.link = tuple(line["link"]) if "link" in line else None
    node.error = decode_error(line["error"]) if "error" in line else None
    if "chunks" in line:
        node.storage["chunks"] = tuple(line["chunks"])
    if "fill" in line:
        node.storage["fillvalue"] = decode_value(line["fill"])


def nbytes(node: Node) -> int:
    return 0 if node.shape is None else math.prod(node.shape) * np.dtype(node.dtype).itemsize
