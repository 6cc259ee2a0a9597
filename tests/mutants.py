"""Mutation testing of the core: `python -m tests.mutants [how many] [seed] [pattern of paths]`.

Each mutant is one small change to one expression or statement. It is loaded in a forked process, never written
to disk, and meets the tests that reach its line, quickest first. A failure or a timeout kills it.
"""

import ast
import collections
import importlib.machinery
import multiprocessing
import os
import random
import re
import resource
import signal
import sys
import time
from pathlib import Path

import hypothesis.strategies  # noqa: F401 (loaded once, before the forks)
import numpy  # noqa: F401
import pytest

ROOT = Path(__file__).resolve().parents[1]
TARGETS = [
    ROOT / "stepcalc/amounts.py",
    ROOT / "stepcalc/points.py",
    *sorted((ROOT / "stepcalc/planning").glob("*.py")),
]
PYTEST = ["-q", "-p", "no:cacheprovider", "--tb=no", "--assert=plain", "-k", "not adapters and not plotting"]
CORE = (
    "amounts values points rates published plan explain resume disk checks store simulator laws resume_laws docstrings"
)
OWN_TESTS = {  # the modules that the core's tests do not use
    **dict.fromkeys(["calls", "boundaries", "divisors"], "calls solve docstrings"),
    **{"feed": "feed docstrings live/torch_loop", "compiled": "live/poptorch", "views": "views live/plot"},
}
SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult, ast.Div: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In, ast.And: ast.Or, ast.Or: ast.And,
}  # fmt: skip
OPPOSITES = [("min", "max"), ("any", "all"), ("ceil", "floor")]
NAMES = {a: b for pair in OPPOSITES for a, b in (pair, pair[::-1])}


def edits(node):
    """Each (field, new value) that mutates this node."""
    if isinstance(node, (ast.BinOp, ast.BoolOp, ast.AugAssign)) and type(node.op) in SWAPS:
        yield "op", SWAPS[type(node.op)]()
    if isinstance(node, ast.Compare):
        for i, op in enumerate(node.ops):
            yield "ops", [*node.ops[:i], SWAPS[type(op)](), *node.ops[i + 1 :]]
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        yield "value", not node.value if isinstance(node.value, bool) else node.value + 1
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.Not, ast.USub)):
        yield "operand", ast.UnaryOp(node.op, node.operand)
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in NAMES:
        yield "func", ast.Name(NAMES[node.func.id], ast.Load())
    if isinstance(node, ast.Attribute) and node.attr in ("ceil", "floor") and getattr(node.value, "id", "") == "math":
        yield "attr", NAMES[node.attr]
    if isinstance(node, (ast.If, ast.IfExp, ast.While)):
        yield "test", ast.UnaryOp(ast.Not(), node.test)
    if isinstance(node, (ast.Assign, ast.Return, ast.Expr)) and not isinstance(node.value, (ast.Constant, type(None))):
        yield "value", ast.Constant(None)  # the value is lost, or the statement does nothing


def sites(tree):
    """Every (node, field, new value, the lines of its statement) inside a function."""
    seen = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for statement in reversed(
            [node for line in function.body for node in ast.walk(line) if isinstance(node, ast.stmt)]
        ):
            for node in ast.walk(statement):
                if id(node) not in seen:
                    seen.add(id(node))
                    yield from ((node, *edit, range(statement.lineno, node.end_lineno + 1)) for edit in edits(node))


class Reach:
    """A pytest plugin that notes the lines which each test function runs, and how long it takes."""

    def __init__(self):
        self.tests, self.seconds, self.paths = (
            collections.defaultdict(set),
            collections.Counter(),
            set(map(str, TARGETS)),
        )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item):
        name, lines, start = item.nodeid.split("[")[0], set(), time.process_time()

        def line(frame, *_):
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return line

        sys.settrace(lambda frame, *_: line if frame.f_code.co_filename in self.paths else None)
        yield
        sys.settrace(None)
        self.seconds[name] += time.process_time() - start
        for each in lines:
            self.tests[each].add(name)


def files_for(path):
    return [
        f"tests/{name}.py".replace("live/", "live/test_") if "/" in name else f"tests/test_{name}.py"
        for name in OWN_TESTS.get(path.stem, CORE).split()
    ]


def trace(file):
    reach = Reach()
    assert pytest.main([*PYTEST, file], plugins=[reach]) == 0, "the tests must pass before they can judge"
    return reach.tests, reach.seconds


def judge(job):
    """Whether the tests kill a mutant, and what it is."""
    path, number, tests, seconds = job
    tree = ast.parse(path.read_text())
    node, field, value, _ = list(sites(tree))[number]
    before = ast.unparse(node).partition("\n")[0]
    setattr(node, field, value)
    after = ast.unparse(node).partition("\n")[0]
    text = f"{path.relative_to(ROOT)}:{node.lineno}:{node.col_offset}  {before[:70]}  ->  {after[:70]}"
    if not tests:
        return False, text
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0, text
    loader, original = importlib.machinery.SourceFileLoader, importlib.machinery.SourceFileLoader.get_code
    code = compile(ast.fix_missing_locations(tree), str(path), "exec")
    loader.get_code = lambda self, name: code if self.path == str(path) else original(self, name)
    assert "stepcalc" not in sys.modules
    resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    signal.setitimer(signal.ITIMER_PROF, 10 + seconds)  # traced tests took that long, so this is ample
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    return os._exit(pytest.main([*PYTEST, "-x", *tests]))


def main(count="1000000", seed="0", part=""):
    os.environ.update(HYPOTHESIS_PROFILE="mutants", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        targets, jobs = [path for path in TARGETS if re.search(part, str(path))], []
        files = sorted({file for path in targets for file in files_for(path)})
        traces = dict(zip(files, pool.map(trace, files, 1)))
        for path in targets:
            own = [traces[file] for file in files_for(path)]
            for number, (*_, lines) in enumerate(sites(ast.parse(path.read_text()))):
                seconds = {test: times[test] for reach, times in own for n in lines for test in reach[str(path), n]}
                jobs.append((path, number, sorted(seconds, key=seconds.get), sum(seconds.values())))
        chosen, killed = random.Random(int(seed)).sample(jobs, min(int(count), len(jobs))), 0
        for dead, text in pool.imap_unordered(judge, chosen):
            killed += dead
            print("killed  " if dead else "SURVIVED", text, flush=True)
    print(f"{killed} of {len(chosen)} mutants died ({killed / len(chosen):.1%}), drawn from {len(jobs)}")
    return killed < 0.9 * len(chosen)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
