"""Evaluates parsed TDI for one connection, with the built-in functions that the tests use."""

import operator
import threading

import numpy as np

from standin import coding, values
from standin.language import Failure, parse
from standin.trees import Trees
from standin.values import Deferred, Record, Vax, data, evaluate, unwrap

OPERATORS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "&": operator.and_},
    **{"&&": lambda a, b: a & b & 1, "||": lambda a, b: (a | b) & 1},
}


def builder(code):
    return lambda *parts: Record(code, list(parts))


def caster(dtype):
    return lambda value: data(value).astype(dtype)


def length(value):
    """NumPy keeps an empty text as one null character."""
    array = data(value)
    is_empty = array is None or (array.dtype == "S1" and array.tobytes() == b"\0")
    return 0 if is_empty else array.itemsize


def bare(value):
    return unwrap(value) if isinstance(unwrap(value), Vax) else data(value)


def abort():
    raise Failure("TdiABORT")


FUNCTIONS = {
    "abort": abort,
    "build_param": builder(values.PARAMETER),
    "build_dim": builder(values.DIMENSION),
    "build_range": lambda first, last, step=None: Record(values.RANGE, [first, last, step]),
    "build_window": builder(values.WINDOW),
    "build_signal": builder(values.SIGNAL),
    "build_with_error": builder(values.WITH_ERROR),
    "build_with_units": builder(values.WITH_UNITS),
    "char": lambda code: np.array(bytes([int(code)])),
    "cmplx": lambda real, imaginary: real + 1j * imaginary,
    "d_float": lambda value: Vax(data(value).astype("f8")),
    "data": bare,
    "dim_of": values.dim_of,
    "error_of": values.part_of(values.WITH_ERROR, np.array(b"")),
    "evaluate": evaluate,
    "f_float": lambda value: Vax(data(value).astype("f4")),
    "fs_float": caster("f4"),
    "ft_float": caster("f8"),
    "help_of": values.part_of(values.PARAMETER, "TdiINVDTYDSC"),
    "kind": coding.kind,
    "len": length,
    "list": lambda first, *rest: [*(first or ()), *rest],
    "make_range": lambda first, last, step=None: Record(values.RANGE, [first, last, step]),
    "maxval": np.max,
    "minval": np.min,
    "pack": lambda array, mask: array[mask != 0],
    "product": np.prod,
    "quadword": caster("i8"),
    "serializeout": lambda value: np.frombuffer(coding.serialize(value), np.uint8),
    "shape": lambda value: np.array(data(value).shape[::-1], "i4"),
    "size": lambda value: len(value) if isinstance(value, list) else data(value).size,
    "subscript": values.subscript,
    "sum": np.sum,
    "trim": lambda text: text.item().rstrip(b" "),
    "upcase": np.char.upper,
    "begin_of": lambda value: value.parts[0],
    "slope_of": lambda value: 1 if value.parts[2] is None else value.parts[2],
    "units": values.units,
    "units_of": values.units_of,
    "vector": values.vector,
}


running = threading.local()
"""The session and the variables among which a stored expression is evaluated."""


class Returned(Exception):
    pass


def as_value(result):
    if type(result) is int:
        return np.array(result, "i4")
    if isinstance(result, bytes | np.generic | np.ndarray):
        result = np.asarray(result)
        return result.astype("u1") if result.dtype == bool else result
    return result


class Session(Trees):
    def __init__(self, server):
        super().__init__(server)
        self.variables = {"$VALUE": None}

    def execute(self, text, *arguments):
        return self.run(self.compile(text, arguments, self.variables), self.variables)

    def compile(self, text, arguments, scope):
        """Fills in the arguments, and evaluates whatever follows a backtick."""

        def fill(tree):
            if not isinstance(tree, tuple) or tree[0] in ("constant", "fun"):
                return tree
            if tree[0] == "argument":
                if tree[1] >= len(arguments):
                    raise Failure("TdiMISS_ARG")
                return ("constant", arguments[tree[1]])
            filled = tuple(map(fill, tree))
            return ("constant", self.run(filled[1], scope)) if tree[0] == "now" else filled

        return fill(parse(text.item().decode()))

    def run(self, tree, scope):
        running.session, running.scope = self, scope
        match tree:
            case ("constant", value):
                return value
            case ("variable", "$SHOT"):
                return as_value(self.shot.key[1])
            case ("variable", "$EXPT"):
                return as_value(self.shot.key[0].upper().encode())
            case ("variable", name):
                if name not in scope:
                    raise Failure("TdiUNKNOWN_VAR")
                return scope[name]
            case ("node", path):
                return self.reference(self.find(path))
            case ("assign", name, value):
                scope[name] = evaluate(self.run(value, scope))
                return scope[name]
            case ("block", *statements):
                return [None, *(self.run(each, scope) for each in statements)][-1]
            case ("if", test, chosen, other):
                branch = chosen if int(self.run(test, scope)) & 1 else other
                return branch and self.run(branch, scope)
            case ("while", test, body):
                while int(self.run(test, scope)) & 1:
                    self.run(body, scope)
            case ("return", value):
                raise Returned(self.run(value, scope))
            case ("fun", name, names, body):
                scope[name] = names, body
            case ("operator", symbol, left, right):
                return self.operate(symbol, self.run(left, scope), self.run(right, scope))
            case ("call", "if_error", attempt, otherwise):
                try:
                    return evaluate(self.run(attempt, scope))
                except Failure:
                    return self.run(otherwise, scope)
            case ("call", "execute", text):
                return self.run(self.compile(self.run(text, scope), (), scope), scope)
            case ("call", name, *given):
                try:
                    return as_value(self.call(name, given, scope))
                except (AttributeError, TypeError):
                    raise Failure("TdiINVDTYDSC") from None

    def operate(self, symbol, left, right):
        result = as_value(OPERATORS[symbol](data(left), data(right)))
        signal = unwrap(left, values.SIGNAL)
        if isinstance(signal, Record) and signal.code == values.SIGNAL:
            scaled = Record(values.WITH_UNITS, [result, values.units_of(left)])
            return Record(values.SIGNAL, [scaled, None, *signal.parts[2:]])
        return result

    def call(self, name, given, scope):
        if "segment" in name or "extended" in name:
            # These evaluate their node themselves, where the caller's variables are unknown.
            given = [("constant", self.run(given[0], {})), *given[1:]]
        if name in self.SETTERS:
            # These set the variables that are their later arguments.
            inputs, outputs = given[: self.SETTERS[name][0]], given[self.SETTERS[name][0] :]
            count = self.SETTERS[name][1]
            inputs = [self.run(each, scope) for each in [*inputs, *outputs[count:]]]
            old = [scope.get(each[1]) for each in outputs[:count]]
            result, *new = getattr(self, name)(*inputs, old)
            scope.update(
                {each[1]: as_value(value) for each, value in zip(outputs, new, strict=False)}
            )
            return result
        arguments = [self.run(each, scope) for each in given]
        if name in scope:
            names, body = scope[name]
            try:
                return self.run(body, dict(zip(names, map(evaluate, arguments), strict=True)))
            except Returned as returned:
                return returned.args[0]
        if name not in FUNCTIONS and not hasattr(self, name):
            raise Failure("TdiUNKNOWN_VAR")
        return (FUNCTIONS.get(name) or getattr(self, name))(*arguments)

    def treeput(self, node, text, *arguments):
        tree = self.compile(text, arguments, {})
        if tree[1][0] == "constant":
            return self.store(node, tree[1][1])
        return self.store(node, Deferred(lambda: running.session.run(tree, running.scope)))

    def serializein(self, raw):
        return coding.deserialize(memoryview(raw), self.reference)

    def spawn(self, command):
        self.server.spawned.append(command.item())
        return 0
