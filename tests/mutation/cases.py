"""The test suite as cases that can be run again one at a time: each test, and each example of a law."""

import collections
import contextlib
import copy
import functools
import sys
import time
from typing import Callable, NamedTuple

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption


class Case(NamedTuple):
    """`turn` adds up its test's time so far, by the lines reached. So tests take turns, and narrow ones go first."""

    turn: float
    seconds: float
    run: Callable


class Draws:
    """Stands in for `st.data()`: it notes what `source` draws, and with no source gives those values again."""

    def __init__(self, source):
        self.source, self.values = source, collections.deque()

    def draw(self, strategy):
        if self.source is not None:
            value = self.source.draw(strategy)
            self.values.append(copy.deepcopy(value))
            return value
        if not self.values:
            raise UnsatisfiedAssumption
        return self.values.popleft()


class Recorder:
    """A pytest plugin. `cases[path, line]` has those that reach a line of the `modules`."""

    def __init__(self, modules):
        self.cases, self.all = collections.defaultdict(list), []
        self._paths = {module.__file__ for module in modules}
        self._caches = [
            each
            for module in modules
            for each in vars(module).values()
            if hasattr(each, "cache_clear")
        ]
        self._lines, self._turns, self.recording = set(), collections.Counter(), True

    def forget(self):
        """A cached answer would hide both a line and its mutant."""
        for cache in self._caches:
            cache.cache_clear()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item):
        if not self.recording:
            yield
            return
        law, self._test = getattr(item.obj, "hypothesis", None), item.function
        with pytest.MonkeyPatch.context() as patch, self._case(functools.partial(_rerun, item)):
            if law:
                patch.setattr(law, "inner_test", self._noting(law.inner_test))
            sys.settrace(
                lambda frame, *_: self._note if frame.f_code.co_filename in self._paths else None
            )
            yield
            sys.settrace(None)

    def _note(self, frame, *_):
        self._lines.add((frame.f_code.co_filename, frame.f_lineno))
        return self._note

    def _noting(self, law):
        @functools.wraps(law)
        def example(**given):
            given = {
                name: Draws(each) if isinstance(each, st.DataObject) else each
                for name, each in given.items()
            }
            # A law may use up its arguments, and a set caches its size.
            unused = {
                name: each if isinstance(each, Draws) else copy.deepcopy(each)
                for name, each in given.items()
            }
            with self._case(functools.partial(_replay, law, unused)):
                law(**given)

        return example

    @contextlib.contextmanager
    def _case(self, run):
        outer, self._lines, start = self._lines, set(), time.process_time()
        self.forget()
        try:
            yield
            seconds = time.process_time() - start
            self._turns[self._test] += seconds * len(self._lines)
            self.all += [Case(self._turns[self._test], seconds, run)] * bool(self._lines)
            for line in self._lines:
                self.cases[line].append(self.all[-1])
        finally:
            self._lines |= outer


def _rerun(item):
    for report in runtestprotocol(item, log=False):
        assert not report.failed, item.nodeid


def _replay(law, given):
    for each in given.values():
        if isinstance(each, Draws):
            each.source = None
    with contextlib.suppress(UnsatisfiedAssumption):
        law(**given)
