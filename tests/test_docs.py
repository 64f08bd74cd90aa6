import inspect
import re
from pathlib import Path

import matplotlib
import pytest

import fastest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", [p for p in PAGES if code_blocks(p)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(code_blocks(page), start=1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("module", ["spde", "pmf", "pmf.models", "plot"])
def test_the_reference_has_every_public_name_and_argument(module):
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    owner = fastest.pmf.models if module == "pmf.models" else getattr(fastest, module)
    for name in owner.__all__:
        assert f"{module}.{name}" in reference
        if inspect.isfunction(function := getattr(owner, name)):
            listed = re.search(rf"`{module}\.{name}\((.*?)\)`", reference)[1]
            arguments = re.findall(r"(?:^|, )(\w+)", re.sub(r"\([^()]*\)", "", listed))
            assert arguments == list(inspect.signature(function).parameters), name
