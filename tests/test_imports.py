"""The package's layers, as docs/architecture.md gives them."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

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
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer.split()}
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


def part(module):
    return module.split(".")[1]


def test_imports_run_down_the_layers():
    assert not [
        (module, name)
        for module, names in INNER.items()
        for name in names
        if part(name) != part(module) and HEIGHT[part(name)] >= HEIGHT[part(module)]
    ]


def test_no_imports_form_a_cycle():
    assert len(list(TopologicalSorter(INNER).static_order())) == len(FILES)


def test_only_kernels_touch_numba():
    users = {m for m, names in IMPORTS.items() if any(n.startswith("numba") for n in names)}
    assert set(map(part, users)) == {"_kernels"}


def test_kernels_import_each_other_in_the_form_that_the_cache_key_follows():
    for module in (m for m in FILES if part(m) == "_kernels"):
        source = FILES[module].read_text("utf-8")
        assert all(f"from {name} import" in source for name in INNER[module]), module
