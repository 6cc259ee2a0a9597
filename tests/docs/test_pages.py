"""The examples of the README and the docs run, and print what they show."""

import doctest
import re

import pytest

from tests.helpers import paths

ROOT = paths.ROOT
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = {
    "torch": r"import torch|from torch|adapters",
    "matplotlib": r"matplotlib|sc\.plot\(",
    "pandas": r"import pandas",
}


def blocks(page):
    return re.findall(
        r"^```(pycon|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    for package, sign in OPTIONAL.items():
        if any(re.search(sign, code) for _, code in blocks(page)):
            pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names, runner = {"__name__": "example"}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for kind, code in blocks(page):
        if kind == "python":
            exec(code, names)
        else:
            example = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            example.globs = (
                names  # not a copy, so that functions from earlier blocks see later names
            )
            assert not runner.run(example, clear_globs=False).failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    named = re.findall(r"`(\w[\w/]*\.py)::(\w+)`", text)
    assert [
        test
        for file, test in named
        if f"def {test}(" not in (ROOT / "tests" / file).read_text(encoding="utf-8")
    ] == []
