"""Runs, steps, files and variables as trees that fold, for Jupyter. No values are read."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import islice
from typing import Any

from fluxline.reader import Run, Step
from fluxline.trees import queries
from fluxline.trees.encoding import is_text
from fluxline.trees.objects import Group, Object
from fluxline.trees.source import Node
from fluxline.variables import RunVariable, Variable

_MOST_ROWS = 300
_MOST_CHARACTERS = 200


def as_html(thing: Mapping[str, Variable] | Variable | Object) -> str:
    if isinstance(thing, Variable):
        tree = _variable(thing, is_open=True)
    elif isinstance(thing, Group):
        tree = _group(thing)
    elif isinstance(thing, Object):
        tree = _node(thing.node, thing.name, [], is_open=True)
    else:
        assert isinstance(thing, Run | Step)
        tree = _run(thing) if isinstance(thing, Run) else _step(thing)
    # These classes keep MathJax from reading dollar signs in names.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.6">{tree}</div>'


def _text(value: object) -> str:
    text = queries.as_text(value).encode(errors="replace").decode()
    return escape(text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…")


def _row(name: object, remark: object, inside: Iterable[str] = (), is_open: bool = False) -> str:
    line = (
        f'<b>{_text(name)}</b> <span style="opacity:0.7;margin-left:0.5em">{_text(remark)}</span>'
    )
    rows = list(islice(inside, _MOST_ROWS + 1))
    if not rows:
        return f'<div style="margin-left:1em">{line}</div>'
    rows[_MOST_ROWS:] = [_row("…", "and more")] * (len(rows) > _MOST_ROWS)
    return (
        f'<details{" open" * is_open}><summary style="display:list-item;cursor:pointer">{line}'
        f'</summary><div style="margin-left:1.2em">{"".join(rows)}</div></details>'
    )


def _section(name: str, rows: list[str], is_open: bool = False) -> list[str]:
    return [_row(name, len(rows), rows, is_open)] if rows else []


def _attrs(attrs: Mapping[str, Any]) -> list[str]:
    return [
        _row(*each) for each in attrs.items() if each[0] not in ("DIMENSION_LIST", "REFERENCE_LIST")
    ]


def _form(kind: object, dims: Iterable[str], shape: Iterable[int | None], units: str | None) -> str:
    sides = (f"{dim}: {'varies' if n is None else n}" for dim, n in zip(dims, shape, strict=True))
    return f"{kind} ({', '.join(sides) or 'scalar'})" + (f" in {units}" if units else "")


def _variable(variable: Variable, is_open: bool = False) -> str:
    kind = "text" if variable.dtype.kind == "U" else variable.dtype
    facts = dict(variable.attrs)
    if variable.coords:
        facts["coords"] = ", ".join(variable.coords)
    if isinstance(variable, RunVariable) and len(variable.steps) < len(variable):
        facts["present"] = f"in {len(variable.steps):,} of {len(variable):,} steps"
    form = _form(kind, variable.dims, variable.shape, variable.units)
    return _row(variable.name, form, _attrs(facts), is_open)


def _variables(variables: Mapping[str, Variable]) -> list[str]:
    return [
        *_section("variables", [_variable(v) for v in variables.values() if not v.static], True),
        *_section("static", [_variable(v) for v in variables.values() if v.static], True),
    ]


def _run(run: Run) -> str:
    steps, times = run.steps, run.times
    remark = f"{run.state}, {len(steps):,} steps"
    if len(steps):
        remark += f" ({steps[0]} to {steps[-1]})"
        remark += f", time {times[0]:.9g} to {times[-1]:.9g}" * bool(times[0] == times[0])
    launches = [
        _row(
            each.name,
            f"{each.state}, {each.ranks} ranks, started {each.started:%Y-%m-%d %H:%M} UTC",
        )
        for each in run.launches
    ]
    inside = [
        *_variables(run),
        *_section("attributes", _attrs(run.attrs)),
        *_section("launches", launches),
    ]
    return _row(run.target, remark, inside, is_open=True)


def _step(step: Step) -> str:
    remark = f"time {step.time:.9g}, launch {step.launch}"
    return _row(f"step {step.number}", remark, _variables(step), is_open=True)


def _node(node: Node, name: str, members: list[str], is_open: bool = False) -> str:
    remark: object = node.error or f"{len(node.members)} members" * (node.kind == "group")
    if node.dtype is not None and node.shape is not None:
        kind = "text" if is_text(node.dtype) else node.dtype
        remark = _form(kind, queries.axis_names(node), node.shape, queries.units(node))
    return _row(name, remark, [*members, *_section("attributes", _attrs(node.attrs))], is_open)


def _group(group: Group) -> str:
    """Its first few hundred nodes. Each group tells how many members it really has."""
    with group._handle.using() as source:
        nodes = list(islice(queries.walk(source, group.name), _MOST_ROWS))
    members: dict[str, list[str]] = {}
    for path, node in reversed(nodes):
        parent, _, name = path.rpartition("/")
        members.setdefault(parent, []).insert(0, _node(node, name, members.pop(path, [])))
    title = group.file.target + group.name.rstrip("/")
    return _node(group.node, title, members.get(group.name.rstrip("/"), []), is_open=True)
