"""The package's imports point one way."""

import ast
from pathlib import Path

import fluxline

PACKAGE = Path(fluxline.__file__).parent
LAYERS = """
    _core errors places pieces reporting typed outputs partial values indexing spectral writer
    packing envelopes variables coordinates labels trees reader diagnostics.base
    diagnostics.registry diagnostics sources diagnostics.kstar diagnostics.synthetic
    diagnostics.synthetic_kstar mds fetching serving config hub xarray_backend view analysis cli
"""
ON_DEMAND = {
    ("variables", "labels"): "sel() loads xarray",
    ("variables", "view"): "Jupyter asks for HTML",
    ("trees", "view"): "Jupyter asks for HTML",
    ("reader", "view"): "Jupyter asks for HTML",
    ("sources", "mds"): "send is given an MDSplus shot",
}


def layer(module):
    """The longest listed name that the module lies in."""
    within = [name for name in LAYERS.split() if f"{module}.".startswith(f"fluxline.{name}.")]
    return max(within, key=len, default=None)


def imports(node, on_demand=False):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield from ((f"{child.module}.{alias.name}", on_demand) for alias in child.names)
        elif not (isinstance(child, ast.If) and "TYPE_CHECKING" in ast.unparse(child.test)):
            yield from imports(child, on_demand or isinstance(child, ast.FunctionDef))


def test_a_module_imports_only_from_layers_before_its_own():
    order, upward = LAYERS.split().index, set()
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        own = layer(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        assert own, f"{path} is in no layer"
        for name, on_demand in imports(ast.parse(path.read_text())):
            if (used := layer(name)) and order(used) > order(own):
                assert on_demand, f"{path} imports {name}"
                upward.add((own, used))
    assert upward == ON_DEMAND.keys()
