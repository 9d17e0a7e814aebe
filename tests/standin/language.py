"""Parses TDI into nested tuples, each led by the name of its kind."""

import re
from functools import cache

import mdsthin.exceptions
import numpy as np

TOKEN = re.compile(
    r"""\s*("(?:\\.|[^"\\])*"|\d+\.?\d*(?:[eEdD]-?\d+|[qQ])?|\\[\w:.]+|\$?\w+|\+\+|&&|\|\||[=!<>]=|\S)"""
)
# From the loosest to the tightest.
OPERATORS = [["||"], ["&&"], ["&"], ["==", "!="], ["<", ">", "<=", ">="], ["+", "-"], ["*", "/"]]


class Failure(Exception):
    def __init__(self, name):
        error = getattr(mdsthin.exceptions, name)
        super().__init__(str(error()))
        self.status = error.status


@cache
def parse(text):
    parser = Parser(text)
    try:
        return parser.statements(None)
    except IndexError:
        raise Failure("TdiSYNTAX") from None


class Parser:
    def __init__(self, text):
        self.tokens = [None, *reversed(TOKEN.findall(text))]
        self.placeholders = 0

    def take(self, *wanted):
        if self.tokens[-1] in wanted:
            return self.tokens.pop() or True
        return None

    def need(self, wanted):
        if not self.take(wanted):
            raise Failure("TdiSYNTAX")

    def statements(self, end):
        found = []
        while not self.take(end):
            found.append(self.statement())
        return ("block", *found)

    def statement(self):
        if self.take("{"):
            return self.statements("}")
        if self.take("fun"):
            name = self.tokens.pop().lower()
            self.need("(")
            names = self.listed(")", lambda: self.need("in") or self.tokens.pop())
            return ("fun", name, names, self.statement())
        if self.take("if"):
            return ("if", self.atom(), self.statement(), self.take("else") and self.statement())
        if self.take("while"):
            return ("while", self.atom(), self.statement())
        if self.take("for"):
            self.need("(")
            first, test, step = self.statement(), self.statement(), self.statements(")")
            return ("block", first, ("while", test, ("block", self.statement(), step)))
        found = ("return", self.atom()) if self.take("return") else self.expression()
        self.take(";", ",")
        return found

    def listed(self, end, item):
        found = []
        while not self.take(end):
            found.append(item())
            self.take(",")
        return found

    def expression(self):
        if self.take("`"):
            return ("now", self.expression())
        left = self.binary(0)
        if self.take("="):
            return ("assign", left[1], self.expression())
        if self.take("?"):
            chosen = self.binary(0)
            self.need(":")
            return ("if", left, chosen, self.expression())
        if self.take(":"):
            return ("call", "make_range", left, self.binary(0))
        return left

    def binary(self, level):
        if level == len(OPERATORS):
            return self.unary()
        left = self.binary(level + 1)
        while operator := self.take(*OPERATORS[level]):
            left = ("operator", operator, left, self.binary(level + 1))
        return left

    def unary(self):
        if operator := self.take("!", "-"):
            zero = ("constant", np.array(0, np.int8))
            return ("operator", "==" if operator == "!" else "-", zero, self.unary())
        found = self.atom()
        while self.take("["):
            found = ("call", "subscript", found, *self.listed("]", self.expression))
        if self.take("++"):
            return ("assign", found[1], ("operator", "+", found, ("constant", np.array(1, "i4"))))
        return found

    def atom(self):
        token = self.tokens.pop()
        if token is None or token in ")],;}":
            raise Failure("TdiSYNTAX")
        if token == "(":
            return self.statements(")")
        if token == "[":
            return ("call", "vector", *self.listed("]", self.expression))
        if token == "*":
            return ("constant", None)
        if token == "$":
            self.placeholders += 1
            return ("argument", self.placeholders - 1)
        if token[0] == '"':
            return ("constant", np.array(re.sub(r"\\(.)", r"\1", token[1:-1]).encode()))
        if token[0].isdigit():
            letters = set(token.lower())
            dtype = "i8" if "q" in letters else "f8" if "d" in letters else "f4"
            number = float(token.lower().replace("d", "e").rstrip("q"))
            return ("constant", np.array(number, "i4" if token.isdigit() else dtype))
        if self.take("("):
            return ("call", token.lower(), *self.listed(")", self.expression))
        return ("variable" if token[0] in "_$" else "node", token)
