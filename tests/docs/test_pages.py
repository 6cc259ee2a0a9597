"""The Python examples of the README and the docs print what they show, and links resolve."""

import doctest
import re
from typing import get_args

import pytest

from stepcalc.planning.findings import Code
from tests.docs.pages import PAGES, page_name, python_blocks
from tests.helpers.paths import ROOT

# A page is skipped if its code matches the pattern of a package that is not installed.
OPTIONAL_PACKAGES = {
    "torch": r"import torch|from torch|adapters",
    "matplotlib": r"matplotlib|sc\.plot\(",
    "pandas": r"import pandas",
    "lightning": r"import lightning\.",
}
PAGES_WITH_CODE = [page for page in PAGES if python_blocks(page)]


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=page_name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    blocks = python_blocks(page)
    for package, pattern in OPTIONAL_PACKAGES.items():
        if any(re.search(pattern, block.text) for block in blocks):
            pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)

    namespace = {"__name__": "example"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for block in blocks:
        if block.language == "python":
            exec(compile(block.text, block.location, "exec"), namespace)
            continue
        session = doctest.DocTestParser().get_doctest(
            block.text, globs={}, name=block.location, filename=str(page), lineno=block.line
        )
        session.globs = namespace  # not a copy, so that earlier functions see later names
        assert not runner.run(session, clear_globs=False).failed


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_linked_files_exist(page):
    """MkDocs checks the site's links too, but the README is not part of the site."""
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tests_that_the_evidence_names_exist():
    evidence = (ROOT / "docs/development/evidence.md").read_text(encoding="utf-8")
    named_tests = re.findall(r"`([\w/]+\.py)::(\w+)`", evidence)
    assert named_tests
    for file, test in named_tests:
        assert f"def {test}(" in (ROOT / "tests" / file).read_text(encoding="utf-8"), (file, test)


def test_the_checks_page_lists_every_finding_code_in_use():
    modules = [path for path in (ROOT / "stepcalc").rglob("*.py") if path.name != "findings.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in modules)
    in_use = [code for code in get_args(Code) if f'"{code}"' in source]

    page = (ROOT / "docs/guides/checks.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)
    assert sorted(listed) == sorted(in_use)
