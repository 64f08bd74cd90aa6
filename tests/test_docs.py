"""The manual's examples run and print what they show, and its links and lists are whole."""

import inspect
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

import matplotlib
import pytest

import fastest

ROOT = Path(__file__).parents[1]
MANUAL = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/**/*.md"))]
NUMBER = r"(\d+\.?\d*)"
SHELL_STEP = re.compile(r"cat > (\S+) <<'END'\n((?s:.*?))END\n|fastest (.*)\n")


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks_of(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text_of(page))


def run_shell(script, command):
    assert not SHELL_STEP.sub("", script)
    printed = ""
    for path, body, line in SHELL_STEP.findall(script):
        if path:
            Path(path).write_text(body, "utf-8")
        else:
            printed += command.text(line)
    return printed


def assert_shows(shown, printed):
    """The same words, and numbers within a solver's tolerance or the rounding of a last digit."""
    one, other = (re.split(NUMBER, text) for text in (shown, printed))
    assert [part.split() for part in one[::2]] == [part.split() for part in other[::2]], printed
    for expected, found in zip(one[1::2], other[1::2], strict=True):
        digit = 10.0 ** Decimal(expected).as_tuple().exponent if "." in expected else 0.0
        assert float(found) == pytest.approx(float(expected), rel=0.02, abs=1.01 * digit), printed


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks_of(page)])
def test_the_examples_of_a_page(page, command, capsys):
    matplotlib.use("agg")
    from matplotlib import pyplot

    namespace, printed = {"__name__": "__main__"}, ""
    for number, (language, block) in enumerate(blocks_of(page), start=1):
        name = f"{page}, block {number}"
        if language == "python":
            exec(compile(block, name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "sh":
            printed = run_shell(block, command)
        elif language == "text":
            assert_shows(block, printed)
        elif language == "py":  # It needs what the tests lack, such as MPI.
            compile(block, name, "exec")
        else:
            assert language == "console", name
        pyplot.close("all")


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", *MANUAL])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page for page in MANUAL if f"({page})" not in text_of("README.md")] == []


@pytest.mark.parametrize(
    "owner",
    [fastest, fastest.spde, fastest.pmf, fastest.pmf.models, fastest.plot],
    ids=lambda owner: owner.__name__,
)
def test_the_reference_has_every_public_name_and_argument(owner):
    reference, module = text_of("docs/reference/api.md"), owner.__name__.removeprefix("fastest.")
    for name in owner.__all__:
        if inspect.ismodule(public := getattr(owner, name)):
            continue
        assert f"{module}.{name}" in reference
        listed = re.search(rf"`{module}\.{name}\((.*?)\)`", reference)
        if listed or inspect.isfunction(public):
            arguments = re.findall(r"(?:^|, )(\w+)", re.sub(r"\([^()]*\)", "", listed[1]))
            assert arguments == list(inspect.signature(public).parameters), name


@pytest.mark.parametrize("owner", [fastest.spde, fastest.pmf], ids=lambda owner: owner.__name__)
def test_the_reference_has_every_method_and_argument(owner):
    reference = text_of("docs/reference/api.md")
    for _, kind in inspect.getmembers(owner, inspect.isclass):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if name.startswith("_") or name in ("save", "table", *dir(Mapping)):
                continue
            arguments = list(inspect.signature(method).parameters.values())[1:]
            plain = inspect.Signature([one.replace(annotation=one.empty) for one in arguments])
            assert f"`{name}{plain}`" in reference
