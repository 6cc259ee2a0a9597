"""The examples in docstrings run, and print what they show."""

import doctest
import importlib

import pytest

import stepcalc as sc
from tests.helpers import paths
from tests.helpers.builders import plan_of

PACKAGE = paths.ROOT / "stepcalc"
NEEDS = {"adapters": "torch", "plotting.py": "matplotlib"}
FILES = [
    path.relative_to(PACKAGE)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def rates(lr, updates):
    return [
        round(rate, 3)
        for rate in plan_of(None, sc.Batch(1), sc.updates(updates), lr=lr).lrs().tolist()
    ]


@pytest.mark.parametrize("file", FILES, ids=str)
def test_the_examples_of_a_module(file, tmp_path, monkeypatch):
    if file.parts[0] in NEEDS:
        pytest.importorskip(NEEDS[file.parts[0]])
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(
        ".".join(["stepcalc", *file.with_suffix("").parts]).replace(".__init__", "")
    )
    result = doctest.testmod(
        module, extraglobs={"sc": sc, "rates": rates}, optionflags=doctest.ELLIPSIS
    )
    assert result.attempted and not result.failed
