"""The package's layers, as docs/architecture.md gives them."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastest

ROOT = Path(fastest.__file__).parent
LAYERS = [
    "_types _files _errors",
    "_checks",
    "_kernels _store",
    "_run",
    "spde pmf",
    "_table",
    "plot _migrations",
    "_cli",
    "__main__",
]
PMF_LAYERS = [
    "models _weights _measure _diagnostics",
    "_solve _prohorov",
    "_problem",
    "_estimate _confidence",
    "_result _origin _layout",
    "_fit _fit_many",
    "_fit_global",
]
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imported_by(path)) for module, path in FILES.items()}
INNER = {module: names & FILES.keys() for module, names in IMPORTS.items()}


def part(module, depth=1):
    return module.split(".")[depth]


@pytest.mark.parametrize(
    ("package", "layers"), [("fastest.", LAYERS), ("fastest.pmf.", PMF_LAYERS)]
)
def test_imports_run_down_the_layers(package, layers):
    depth = package.count(".")
    height = {one: height for height, layer in enumerate(layers) for one in layer.split()}
    steps = {
        (part(module, depth), part(name, depth))
        for module, names in INNER.items()
        for name in names
        if module.startswith(package) and name.startswith(package)
    }
    assert not [
        (one, other) for one, other in steps if one != other and height[other] >= height[one]
    ]


def test_only_the_models_know_their_kinds():
    kinds = re.compile(r"\b(Relaxation|Separable|Factored|Cpmg|Reconvolution)\b")
    outside = [m for m in FILES if m.startswith("fastest.pmf._")]
    assert not [module for module in outside if kinds.search(FILES[module].read_text("utf-8"))]


def test_no_imports_form_a_cycle():
    assert len(list(TopologicalSorter(INNER).static_order())) == len(FILES)


def test_only_kernels_touch_numba():
    users = {m for m, names in IMPORTS.items() if any(n.startswith("numba") for n in names)}
    assert set(map(part, users)) == {"_kernels"}


def test_kernels_import_each_other_in_the_form_that_the_cache_key_follows():
    for module in (m for m in FILES if part(m) == "_kernels"):
        source = FILES[module].read_text("utf-8")
        assert all(f"from {name} import" in source for name in INNER[module]), module
