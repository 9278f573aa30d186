"""Every example in the manual and in the docstrings runs, and prints what it says."""

import doctest
import re
from pathlib import Path

import nonan
import nonan.oracle
import nonan.testing
import pytest
from processes import run_python

ROOT = Path(__file__).parents[2]
# The GPU's page needs an adapter, so it runs with the GPU tests.
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs" / "gpu.md"}),
]
OPTIONAL_LIBRARIES = "dask", "jax", "pandas", "polars", "torch", "xarray"
DOCUMENTED = {
    **{module.__name__: module for module in (nonan, nonan.oracle)},
    **{name: getattr(m, name) for m in (nonan, nonan.testing) for name in m.__all__},
}


def examples_of(page):
    blocks = re.findall(r"^```pycon\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return "\n".join(blocks)


def run_examples(text, name):
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_page(page):
    for library in OPTIONAL_LIBRARIES:
        if re.search(rf"import .*\b{library}\b", examples_of(page)):
            pytest.importorskip(library)
    if re.search(r"import .*\b(jax|torch)\b", examples_of(page)):  # These take long to import.
        return run_examples(examples_of(page), page.name)
    # A reader starts a new interpreter, in which no other test has loaded a part of nonan.
    parse = f"doctest.DocTestParser().get_doctest({examples_of(page)!r}, globals(), '', '', 0)"
    code = f"import doctest; failed, attempted = doctest.DocTestRunner().run({parse})"
    assert run_python(f"{code}; print(failed, attempted > 0)") == "0 True"


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring(name):
    run_examples(DOCUMENTED[name].__doc__, name)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_docstrings_of_an_extra(library):
    pytest.importorskip(library)
    module = getattr(nonan, library)
    for documented in module, module.fuse, module.protect, module.diagnose:
        run_examples(documented.__doc__, library)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "docs" / "gpu.md"], ids=lambda page: page.name)
def test_links_lead_somewhere_and_no_example_escapes_the_tests(page):
    text = page.read_text(encoding="utf-8")
    assert "```python" not in text
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_help_opens_with_an_overview_and_needs_no_framework():
    code = """
import pydoc, sys
sys.modules["torch"] = sys.modules["jax"] = None
import nonan
assert "gpu" in dir(nonan) and "nonan.gpu" not in sys.modules
print(pydoc.plain(pydoc.render_doc(nonan)))
"""
    overview = run_python(code).partition("PACKAGE CONTENTS")[0]
    assert all(it in overview for it in ("div_no_nan", "weighted_mean", "protect"))


def test_the_speed_page_has_a_section_for_each_benchmark():
    from benches.__main__ import PAGE, PARTS

    text = (ROOT / "docs" / PAGE).read_text(encoding="utf-8")
    sections = dict(re.findall(r"<!-- ([\w-]+) -->(.*?)<!-- /\1 -->", text, re.S))
    assert sections.keys() == {*PARTS, "cells"}
    assert all("×" in it for it in sections.values())
    assert not re.search(r"\baims?\b", text)
