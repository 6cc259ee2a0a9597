"""Mutation testing of the core: `python -m tests.mutation [PATTERN [TESTS...]]`.

PATTERN is a regular expression that chooses mutants by their `path:line` and text. TESTS are the
files or folders that judge them, by default all that need no framework. This needs
Python 3.11 or later, and an operating system that can fork.
"""

import collections
import os
import re
import sys

import pytest

from tests.helpers.paths import ROOT
from tests.mutation.operators import list_mutants
from tests.mutation.trial import HUNG, SURVIVED, Trial

# Each is a module or a package under stepcalc/, whose modules are all mutated.
TARGETS = ("amounts", "durations", "points", "planning", "_run", "analysis", "solve/_checkpoints")
# Tests that need a framework are slow, so only those that reach the core in a way of their own run.
SKIPPED_TEST_FOLDERS = ("live", "released")
LIVE_TEST_PATTERNS = ("test_curves*", "test_plot*", "test_poptorch*", "test_torch_loop*")
PYTEST_OPTIONS = ("-q", "-x", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider")
MIN_SCORE = 0.9


def target_files():
    for name in TARGETS:
        package = ROOT / "stepcalc" / name
        files = [*package.parent.glob(f"{package.name}.py"), *package.rglob("*.py")]
        assert files, f"stepcalc has no module or package {name!r}; update TARGETS"
        yield from sorted(files)


def judging_tests():
    tests = ROOT / "tests"
    for path in sorted(tests.rglob("test_*.py")):
        folder = path.relative_to(tests).parts[0]
        if folder not in SKIPPED_TEST_FOLDERS:
            yield str(path)
    for pattern in LIVE_TEST_PATTERNS:
        for path in sorted((tests / "live").rglob(f"{pattern}.py")):
            yield str(path)


def score(verdicts):
    """The share of these mutants that the tests caught."""
    return 1 - verdicts.count(SURVIVED) / len(verdicts)


def print_score(label, verdicts):
    dead = len(verdicts) - verdicts.count(SURVIVED)
    print(
        f"{label:48} {dead:5} of {len(verdicts):5} died ({score(verdicts):.1%}), "
        f"{verdicts.count(HUNG)} by hanging"
    )


def print_scores(verdicts):
    """Print the score by file, by kind of mutant, and in all."""
    by_file = collections.defaultdict(list)
    by_kind = collections.defaultdict(list)
    for mutant, verdict in verdicts.items():
        by_file[str(mutant.path.relative_to(ROOT))].append(verdict)
        by_kind[mutant.kind].append(verdict)
    for groups in (by_file, by_kind):
        for label in sorted(groups):
            print_score(label, groups[label])
    print_score("all", list(verdicts.values()))


def main(pattern="", *tests):
    os.environ["HYPOTHESIS_PROFILE"] = "unshrunk"
    mutants = []
    for path in target_files():
        mutants += [mutant for mutant in list_mutants(path) if re.search(pattern, mutant.text)]
    if not mutants:
        return f"no mutant matches {pattern!r}"

    trial = Trial(mutants)
    status = pytest.main([*PYTEST_OPTIONS, *(tests or judging_tests())], plugins=[trial])
    if status != pytest.ExitCode.OK:
        return status
    print_scores(trial.verdicts)
    if score(list(trial.verdicts.values())) < MIN_SCORE:
        return f"fewer than {MIN_SCORE:.0%} of the mutants died"
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
