"""The examples in docstrings run, and print what they show."""

import doctest
import importlib
import importlib.util
import inspect

import pytest

from tests.helpers.paths import ROOT
from tests.helpers.public_api import PUBLIC_MODULES, documented_objects

# The examples of these modules, and of those inside them, need an optional package.
OPTIONAL_PACKAGES = {"stepcalc.adapters": "torch", "stepcalc.plotting": "matplotlib"}


def modules_with_examples():
    for path in sorted((ROOT / "stepcalc").rglob("*.py")):
        if ">>>" in path.read_text(encoding="utf-8"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            yield ".".join(part for part in parts if part != "__init__")


def optional_package(module_name):
    for prefix, package in OPTIONAL_PACKAGES.items():
        if module_name.startswith(prefix):
            return package
    return None


def skip_unless_runnable(module_name):
    package = optional_package(module_name)
    if package:
        pytest.importorskip(package)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("module_name", list(modules_with_examples()))
def test_examples_run_with_the_names_of_their_module(module_name):
    skip_unless_runnable(module_name)
    result = doctest.testmod(importlib.import_module(module_name), optionflags=doctest.ELLIPSIS)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_public_examples_run_when_pasted_into_a_new_interpreter(module_name):
    skip_unless_runnable(module_name)
    module = importlib.import_module(module_name)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    failed = []
    for name, value in [(module_name, module), *documented_objects(module_name)]:
        package = optional_package(getattr(value, "__module__", ""))
        if package and not importlib.util.find_spec(package):
            continue
        examples = doctest.DocTestParser().get_doctest(
            inspect.getdoc(value) or "",
            globs={"__name__": "__main__"},
            name=name,
            filename=None,
            lineno=None,
        )
        if runner.run(examples).failed:
            failed.append(name)
    assert failed == []
