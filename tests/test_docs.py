"""The examples and the manual's code run, and the generated files are current."""

import re
import runpy
import sys

import pytest

import rtckern as rk
from tests.support.helpers import ROOT, code_of, run_command, run_python

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = {"torch", "cupy", "dask", "jax", "matplotlib"}


def _skip_without_imports(code, target):
    for module in OPTIONAL.intersection(re.findall(r"^import (\w+)", code, re.MULTILINE)):
        pytest.importorskip(module)
        if module == "cupy" and target != "cuda":
            pytest.skip("needs a GPU")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(target, path, tmp_path):
    _skip_without_imports(path.read_text(), target)
    assert run_command([sys.executable, path], cwd=tmp_path).stdout


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda path: path.stem)
def test_the_manuals_code(target, page, tmp_path):
    _skip_without_imports(code_of(page), target)
    program = tmp_path / "page.py"  # a function's control flow is read from its file
    program.write_text(f"import numpy as np, rtckern as rk\n{code_of(page)}")
    complaints = run_command([sys.executable, program]).stderr.splitlines()
    # On a busy machine, any kernel may be reported as slow to compile.
    assert [line for line in complaints if " s to compile for " not in line] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["architecture.md", "usage.md"])
def test_the_manual_shows_what_explain_prints(name):
    page = ROOT / "docs" / name
    [shown] = re.findall(r"```text\n([^`]*)```", page.read_text())
    assert shown in run_python(code_of(page), RTCKERN_DEVICE="cpu").stdout


def _anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            linked = page.parent / file if file else page
            assert linked.exists(), (page.name, file)
            assert not anchor or anchor in _anchors_of(linked), (page.name, file, anchor)


def test_the_files_that_the_manual_names_exist():
    for page in PAGES:
        for name in re.findall(r"`([\w/]+/\w+\.(?:py|h|c|cu\.jinja))`", page.read_text()):
            assert (ROOT / name).exists() or (ROOT / "rtckern" / name).exists(), (page.name, name)


def test_generated_files_are_current():
    for path, make in runpy.run_path(str(ROOT / "tools" / "generate.py"))["FILES"].items():
        assert path.read_text() == make(), "run `make generated`"


def test_no_module_shares_a_name_with_a_function():
    modules = {path.stem for path in (ROOT / "rtckern").iterdir()}
    assert modules & set(rk.__all__) == {"cache", "linalg"}
