"""What the pre-flight callbacks share: the report before the run, and doing no harm."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from stepcalc.adapters._watcher import Watcher
from stepcalc.errors import ConfigError, StepcalcError
from stepcalc.model.fields import Where, check_bool
from stepcalc.planning.checks import check
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, warning_lines
from stepcalc.planning.results import Resume
from stepcalc.tables import printable

Hook = TypeVar("Hook", bound=Callable[..., None])


class PreflightBase:
    """The framework's own callback class comes second among a Preflight's bases."""

    def __init__(self, strict: bool = False) -> None:
        self.strict: bool = check_bool(strict, Where("Preflight", "strict", strict))
        self.plan: Plan | None = None
        self.findings: tuple[Finding, ...] = ()
        self.drift: str | None = None
        self._watcher: Watcher | None = None  # None when there is nothing, or no more, to watch
        self._prints = True

    def _begin(
        self,
        predict: Callable[[], Plan | Resume],
        watch: Callable[[Plan], Watcher],
        *,
        prints: bool,
    ) -> None:
        """Plan the run and report it. Every rank decides alone, so none waits for another."""
        self.plan = None
        self.findings = ()
        self.drift = None
        self._watcher = None
        self._prints = prints
        try:
            subject = predict()
            self.plan = subject.plan if isinstance(subject, Resume) else subject
            self.findings = check(subject)
            self._say(str(subject))
            self._watcher = watch(self.plan)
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

    def _note(self, drift: str | None) -> None:
        """Take a Watcher's answer. Only the first difference counts: the rest follow from it."""
        if drift is not None and self._watcher is not None:
            self._watcher = None
            self.drift = drift
            self._say(f"stepcalc: the run has left its plan. {drift}")

    def _say(self, text: str) -> None:
        if self._prints and sys.stdout is not None:
            print(printable(text, getattr(sys.stdout, "encoding", None) or "utf-8"), flush=True)

    def __getstate__(self) -> dict[str, object]:
        """Frameworks pickle and copy their callbacks, and a Watcher holds iterators."""
        return {**vars(self), "_watcher": None}


def while_watching(hook: Hook) -> Hook:
    """Run a hook only while there is a Watcher, and never let a fault in it stop the training."""

    @functools.wraps(hook)
    def guarded_hook(self: PreflightBase, *args: Any, **kwargs: Any) -> None:
        if self._watcher is None:
            return
        try:
            hook(self, *args, **kwargs)
        except Exception as error:
            self._watcher = None
            self._say(f"stepcalc: this run is no longer watched: {_one_line(error)}")

    return cast(Hook, guarded_hook)


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, StepcalcError):
        return text
    return f"stepcalc itself failed ({type(error).__name__}: {text})."
