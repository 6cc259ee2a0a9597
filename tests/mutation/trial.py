"""Tries each mutant, in a forked process, against the cases that reach its lines."""

import gc
import importlib
import math
import os
import resource
import signal
import time
import traceback
import warnings

import pytest

from tests.mutation.cases import Recorder
from tests.mutation.operators import live_functions

SURVIVED = "SURVIVED"
FAILED = "failed"
HUNG = "hung"

_VERDICTS_BY_EXIT_CODE = {0: SURVIVED, 1: FAILED, -signal.SIGPROF: HUNG}
_SECONDS_TO_SURVIVE = 6  # of cases that pass
_MEMORY_LIMIT = 8 * 2**30  # a mutant may try to list a whole run


class Trial(Recorder):
    """A pytest plugin. After the tests have run once, it fills `verdicts` for each mutant."""

    def __init__(self, mutants):
        module_names = {mutant.module_name for mutant in mutants}
        super().__init__([importlib.import_module(name) for name in module_names])
        self.mutants = mutants
        self.verdicts = {}
        self._functions = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session):
        yield
        assert not session.testsfailed, "the tests must pass before they can judge"
        self.recording = False
        self._functions = live_functions()
        gc.freeze()  # so that forks share this memory
        for mutant, verdict in self._judge_in_forks([None, *self.mutants]):
            if mutant is None:
                assert verdict == SURVIVED, "the cases must pass again with no mutant"
            else:
                self.verdicts[mutant] = verdict
                print(f"\n{verdict:8} {mutant.text}", end="", flush=True)

    def _judge_in_forks(self, mutants):
        """Yield each mutant with its verdict, using one process for each core."""
        waiting = list(reversed(mutants))
        running = {}
        while waiting or running:
            if waiting and len(running) < os.cpu_count():
                mutant = waiting.pop()
                running[self._fork(mutant)] = mutant
                continue
            process_id, status = os.wait()
            if process_id in running:
                exit_code = os.waitstatus_to_exitcode(status)
                yield running.pop(process_id), _VERDICTS_BY_EXIT_CODE[exit_code]

    def _fork(self, mutant):
        process_id = os.fork()
        if process_id == 0:
            os._exit(0 if self._survives(mutant) else 1)
        return process_id

    def _survives(self, mutant):
        """Whether the mutant passes its cases. With None, every case runs on unchanged code."""
        warnings.simplefilter("ignore")
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT, _MEMORY_LIMIT))
        cases = self.all_cases
        deadline = math.inf
        if mutant is not None:
            mutant.apply(self._functions)
            cases = self.cases_that_reach(mutant.path, mutant.lines)
            deadline = time.process_time() + _SECONDS_TO_SURVIVE
        try:
            self._run_cases(cases, deadline)
        except (Exception, pytest.fail.Exception):
            if mutant is None:
                traceback.print_exc()
            return False
        return True

    def _run_cases(self, cases, deadline):
        for case in sorted(cases, key=lambda case: case.order):
            if time.process_time() > deadline:
                return
            self.clear_caches()
            # The case took `seconds` even while it was traced, so far longer means that it hangs.
            signal.setitimer(signal.ITIMER_PROF, 3 + 3 * case.seconds)
            case.run()
