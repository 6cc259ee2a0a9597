"""Programs written against a release keep working, and what a release stored still opens.

Each folder beside this file holds what one release stored and answered. Never rewrite those files.
"""

import gzip
import inspect
import json
import os
import pickle
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import stepcalc as sc
from tests.released import snapshot

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/runs.jsonl.gz"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_the_first_release_is_there():
    assert "13ec100" in [folder.name for folder in RELEASES]


def stretch_was_corrected(release, stored):
    """The first release stretched chains and fixed decays wrongly when a resume moved the end."""
    was_resumed = json.loads(stored)["value"]["changes"]
    has_such_a_curve = re.search(r'"(chain|warmup_stable_decay)"', stored)
    return release.name == "13ec100" and was_resumed and has_such_a_curve


@each_release
def test_stored_runs_give_the_same_answers(release):
    lines = gzip.decompress((release / "runs.jsonl.gz").read_bytes()).splitlines()
    for number, line in enumerate(lines):
        case = json.loads(line)
        then = case["answers"]
        now = snapshot.answers(sc.loads(case["run"]), sc.loads(case["checkpoint"]))
        lrs_then = then.pop("rates")
        lrs_now = now.pop("rates")
        assert now == then, f"run {number}"
        if stretch_was_corrected(release, case["run"]):
            continue
        for name, lrs in lrs_then.items():
            assert lrs_now[name] == pytest.approx(lrs, rel=1e-9, abs=1e-15), f"run {number}"


@each_release
def test_a_seed_gives_the_same_order(release):
    pytest.importorskip("torch")
    then = json.loads((release / "training.json").read_text())
    assert snapshot.shuffled_order() == then["order"]


@each_release
def test_a_checkpoint_resumes_to_the_same_weights(release):
    torch = pytest.importorskip("torch")
    then = json.loads((release / "training.json").read_text())
    weights, _ = snapshot.train(torch.load(release / "checkpoint.pt", weights_only=True))
    assert weights == pytest.approx(then["weights"], rel=1e-5)


@each_release
def test_pickled_values_load(release):
    assert pickle.loads((release / "values.pickle").read_bytes()) == snapshot.values()


def resolve(dotted):
    """The object that a dotted name stands for, importing modules on the way."""
    top, *parts = dotted.split(".")
    found = import_module(top)
    for part in parts:
        if inspect.ismodule(found) and not hasattr(found, part):
            import_module(f"{found.__name__}.{part}")
        found = getattr(found, part)
    return found


def old_parameters(text):
    """The positional names of a pinned signature, and the default of each name as written."""
    while "(" in text:  # a default such as slice(None, None, None) has commas of its own
        text = re.sub(r"\([^()]*\)", "<>", text)
    positional = []
    defaults = {}
    is_positional = True
    for parameter in filter(None, text.split(", ")):
        name, _, default = parameter.partition("=")
        if name.startswith("*"):
            is_positional = False
        if is_positional:
            positional.append(name)
        if name != "*":
            defaults[name.lstrip("*")] = default
    return positional, defaults


def assert_takes_old_arguments(function, text):
    """Old parameters keep their names, kinds, order and plain defaults. New ones are optional."""
    positional, defaults = old_parameters(text)
    new = dict(inspect.signature(function).parameters)
    new.pop("self", None)
    new_positional = [
        name for name in new if new[name].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD
    ]
    assert new_positional[: len(positional)] == positional
    assert set(defaults) <= set(new)
    for name, parameter in new.items():
        if name not in defaults:
            has_default = parameter.default is not parameter.empty
            assert has_default or parameter.kind is parameter.VAR_KEYWORD
        elif defaults[name] and "<>" not in defaults[name]:
            assert repr(parameter.default) == defaults[name]


def pinned_lines():
    texts = [(release / "public-api.txt").read_text() for release in RELEASES]
    return sorted({line for text in texts for line in text.splitlines()})


@pytest.mark.parametrize("line", pinned_lines(), ids=lambda line: re.match(r"[\w.]+", line)[0])
def test_a_public_name_takes_its_old_arguments(line):
    dotted, fields, arguments = re.fullmatch(r"([\w.]+)(?:: (.*)|\((.*)\))?", line).groups()
    if dotted.startswith("stepcalc.adapters."):
        pytest.importorskip("torch")
    value = resolve(dotted)
    if fields:
        assert [name for name in fields.split(", ") if not hasattr(value, name)] == []
    if arguments is not None:
        assert_takes_old_arguments(value, arguments)


@each_release
def test_commands_give_the_same_json(release):
    environment = {**os.environ, "PYTHONPATH": str(Path(sc.__file__).parents[1])}
    for case in json.loads((release / "commands.json").read_text()):
        command = [sys.executable, "-m", "stepcalc", *case["argv"], "--json"]
        done = subprocess.run(command, cwd=release, env=environment, capture_output=True, text=True)
        assert done.returncode == case["status"], done.stderr
        now = json.loads(done.stdout)
        assert set(case["keys"]) <= set(now)
        assert {key: now["end"][key] for key in case["end"]} == case["end"]
        assert {name: now["events"][name]["count"] for name in case["counts"]} == case["counts"]


@each_release
def test_a_program_from_its_docs_still_runs(release):
    names = runpy.run_path(str(release / "program.py"))
    assert isinstance(names["plan"], sc.Plan)
