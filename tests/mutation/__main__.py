"""Mutation testing of the core: `python -m tests.mutation [pattern of path:line]`. See docs/invariants.md."""

import collections
import gc
import importlib
import itertools
import os
import re
import resource
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import pytest

from tests.mutation.cases import Recorder
from tests.mutation.operators import live_functions, mutants_of

ROOT = Path(__file__).resolve().parents[2]
TARGETS = [
    path
    for part in ("amounts", "points", "planning/*", "_run/*", "analysis/*")
    for path in sorted(ROOT.glob(f"stepcalc/{part}.py"))
]
TESTS = [
    *(
        path
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if path.parent.name not in ("live", "released")
    ),
    *(ROOT / f"tests/live/test_{name}.py" for name in ("curves", "plot", "poptorch", "torch_loop")),
]
PATIENCE = 6  # seconds of tests, after which a mutant has survived
VERDICTS = {0: "SURVIVED", 1: "failed", -signal.SIGPROF: "hung"}


class Trial(Recorder):
    """Runs the tests once to see which lines each reaches. Then each mutant meets its own in a forked process."""

    def __init__(self, mutants):
        names = {
            ".".join(mutant.path.relative_to(ROOT).with_suffix("").parts) for mutant in mutants
        }
        super().__init__([*map(importlib.import_module, names)])
        self.mutants, self.verdicts = mutants, {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session):
        yield
        assert not session.testsfailed, "the tests must pass before they can judge"
        self.recording, self.functions = False, live_functions()
        gc.freeze()  # so that forks share this memory
        for mutant, verdict in self.in_forks([None, *self.mutants]):
            assert mutant or verdict == "SURVIVED", "the cases must pass again with no mutant"
            if mutant:
                self.verdicts[mutant] = verdict
                print(f"\n{verdict:8} {mutant.text}", end="", flush=True)

    def in_forks(self, mutants):
        waiting, running = iter(mutants), {}
        while True:
            for mutant in itertools.islice(waiting, os.cpu_count() - len(running)):
                running[os.fork() or os._exit(self.judge(mutant))] = mutant
            if not running:
                return
            child, status = os.wait()
            if child in running:
                yield running.pop(child), VERDICTS[os.waitstatus_to_exitcode(status)]

    def judge(self, mutant):
        """The exit status of a fork: 1 if a case fails. With no mutant, every case runs."""
        warnings.simplefilter("ignore")
        resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
        cases, stop = self.all, float("inf")
        if mutant:
            mutant.apply(self.functions)
            cases = {case for line in mutant.lines for case in self.cases[str(mutant.path), line]}
            stop = time.process_time() + PATIENCE
        try:
            for case in sorted(cases, key=lambda case: case.turn):
                if time.process_time() > stop:
                    break
                self.forget()
                signal.setitimer(
                    signal.ITIMER_PROF, 3 + 3 * case.seconds
                )  # it took `seconds` even when traced
                case.run()
        except (Exception, pytest.fail.Exception):
            if not mutant:
                traceback.print_exc()
            return 1
        return 0


def report(verdicts):
    """Print the score by file, by kind and in all. It fails below 90%."""
    groups = collections.defaultdict(collections.Counter)
    for label in (lambda mutant: mutant.path.name, lambda mutant: mutant.kind, lambda _: "all"):
        for mutant, verdict in sorted(verdicts.items(), key=lambda item: label(item[0])):
            groups[label(mutant)][verdict] += 1
    for name, counts in groups.items():
        dead, total = counts.total() - counts["SURVIVED"], counts.total()
        print(
            f"{name:36} {dead:5} of {total:5} died ({dead / total:.1%}), {counts['hung']} by hanging"
        )
    return dead < 0.9 * total


def main(pattern=""):
    os.environ["HYPOTHESIS_PROFILE"] = "unshrunk"
    trial = Trial(
        [
            each
            for path in TARGETS
            for each in mutants_of(path, ROOT)
            if re.search(pattern, each.text)
        ]
    )
    options = ["-q", "-x", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider"]
    return pytest.main([*options, *map(str, TESTS)], plugins=[trial]) or report(trial.verdicts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
