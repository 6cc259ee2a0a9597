"""The test suite as cases that can run again alone: each test, and each example of a property."""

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

from tests.helpers.refusals import max_refusals, may_be_refused


class Case(NamedTuple):
    """Something to run again.

    `order` adds up the seconds of its test's cases so far, each times the lines that it reached.
    Sorting by it lets the tests take turns, with quick and narrow ones first.
    """

    order: float
    seconds: float
    run: Callable


class RecordedDraws:
    """Stands in for `st.data()`. It notes what is drawn, and after `rewind` gives that again."""

    def __init__(self, data):
        self._data = data
        self._values = collections.deque()

    def rewind(self):
        self._data = None

    def draw(self, strategy):
        if self._data is not None:
            value = self._data.draw(strategy)
            self._values.append(copy.deepcopy(value))
            return value
        if not self._values:  # a mutant has sent the test another way
            raise UnsatisfiedAssumption
        return self._values.popleft()


class Recorder:
    """A pytest plugin that notes which cases reach each line of some modules."""

    def __init__(self, modules):
        self.recording = True
        self.all_cases = []
        self._cases_by_line = collections.defaultdict(list)
        self._paths = {module.__file__ for module in modules}
        self._caches = []
        for module in modules:
            members = vars(module).values()
            self._caches += [member for member in members if hasattr(member, "cache_clear")]
        self._lines_reached = set()
        self._order_by_test = collections.Counter()
        self._current_test = None

    def cases_that_reach(self, path, lines):
        return {case for line in lines for case in self._cases_by_line[str(path), line]}

    def clear_caches(self):
        """A cached answer would hide both a line and its mutant."""
        for cache in self._caches:
            cache.cache_clear()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item):
        if not self.recording:
            yield
            return
        self._current_test = item.function
        rerun = functools.partial(_rerun_test, item)
        with pytest.MonkeyPatch.context() as patch, self._record_case(rerun):
            if hasattr(item.obj, "hypothesis"):
                # `inner_test` is Hypothesis's documented hook for wrapping each example.
                handle = item.obj.hypothesis
                patch.setattr(handle, "inner_test", self._record_examples(handle.inner_test))
            sys.settrace(self._trace_call)
            yield
            sys.settrace(None)

    def _trace_call(self, frame, *_):
        if frame.f_code.co_filename in self._paths:
            return self._trace_line
        return None

    def _trace_line(self, frame, *_):
        self._lines_reached.add((frame.f_code.co_filename, frame.f_lineno))
        return self._trace_line

    def _record_examples(self, test):
        @functools.wraps(test)
        def run_example(**arguments):
            saved = {}
            for name, value in arguments.items():
                if isinstance(value, st.DataObject):
                    arguments[name] = RecordedDraws(value)
                    saved[name] = arguments[name]
                else:
                    # A test may use up its arguments, and a set of points caches its size.
                    saved[name] = copy.deepcopy(value)
            with self._record_case(functools.partial(_rerun_example, test, saved)):
                test(**arguments)

        return run_example

    @contextlib.contextmanager
    def _record_case(self, rerun):
        """Cases nest: the lines of an example also count for its whole test."""
        outer_lines = self._lines_reached
        self._lines_reached = set()
        self.clear_caches()
        start = time.process_time()
        try:
            yield
            self._add_case(rerun, time.process_time() - start)
        finally:
            self._lines_reached |= outer_lines

    def _add_case(self, rerun, seconds):
        if not self._lines_reached:
            return
        self._order_by_test[self._current_test] += seconds * len(self._lines_reached)
        case = Case(order=self._order_by_test[self._current_test], seconds=seconds, run=rerun)
        self.all_cases.append(case)
        for line in self._lines_reached:
            self._cases_by_line[line].append(case)


def _rerun_test(item):
    for report in runtestprotocol(item, log=False):
        assert not report.failed, item.nodeid


@max_refusals(1)  # the example runs without its test's own cap, which is for all examples together
def _rerun_example(test, arguments):
    with may_be_refused():  # a cap needs one such block, and the test may have none
        for value in arguments.values():
            if isinstance(value, RecordedDraws):
                value.rewind()
    with contextlib.suppress(UnsatisfiedAssumption):
        test(**arguments)
