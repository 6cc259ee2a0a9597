"""What the pre-flight callbacks share: the report before the run, and doing no harm."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

from stepcalc.adapters._watcher import Drift, EndOfPlan, Watcher
from stepcalc.errors import ConfigError, StepcalcError
from stepcalc.model.fields import Where, check_bool
from stepcalc.planning.checks import check
from stepcalc.planning.findings import Findings
from stepcalc.planning.plan import Plan, warning_lines
from stepcalc.tables import printable

FrameworkWatcher = TypeVar("FrameworkWatcher", bound=Watcher)


class PreflightBase(Generic[FrameworkWatcher]):
    """The framework's own callback class comes second among a Preflight's bases."""

    def __init__(self, strict: bool = False) -> None:
        self.strict: bool = check_bool(strict, Where("Preflight", "strict", strict))
        self.plan: Plan | None = None
        self.findings: Findings = Findings()
        self.drift: str | None = None
        self._watcher: FrameworkWatcher | None = None  # None when there is nothing to watch
        self._prints = True

    def _begin(self, read_run: Callable[[], FrameworkWatcher], *, prints: bool) -> None:
        """Plan the run and report it. Every rank decides alone, so none waits for another."""
        self.plan = None
        self.findings = Findings()
        self.drift = None
        self._watcher = None
        self._prints = prints
        try:
            watcher = read_run()
            self.findings = check(watcher.plan)
            self.plan = watcher.plan
            self._say(str(self.plan))
        except Exception as error:
            if self.strict:
                raise
            self._say(f"stepcalc: this run is not checked: {_one_line(error)}")
            return

        warnings = warning_lines(self.findings)
        if self.strict and warnings:
            raise ConfigError(
                "Preflight(strict=True) stops this run before its first batch; "
                "apply the fixes, or use strict=False.\n" + "\n".join(warnings)
            )
        self._watcher = watcher

    def _tell(self, method: Callable[..., None], *arguments: object) -> None:
        """Call a method of the Watcher, if there is one. Nothing in it can stop the training.

        The first difference ends the watching, since later ones follow from it.
        """
        if self._watcher is None:
            return
        try:
            method(self._watcher, *arguments)
        except EndOfPlan:
            self._watcher = None
        except Drift as drift:
            self._watcher = None
            self.drift = str(drift)
            self._say(f"stepcalc: the run has left its plan. {drift}")
        except Exception as error:
            self._watcher = None
            self._say(f"stepcalc: this run is no longer watched: {_one_line(error)}")

    def _say(self, text: str) -> None:
        if self._prints:
            with contextlib.suppress(OSError, ValueError):  # a closed stream must not end the run
                encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
                print(printable(text, encoding), flush=True)

    def __getstate__(self) -> dict[str, object]:
        """Frameworks pickle and copy their callbacks, and a Watcher holds iterators."""
        return {**vars(self), "_watcher": None}


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, StepcalcError):
        return text
    return f"stepcalc itself failed ({type(error).__name__}: {text})."
