"""Test your own loop against a plan, with `assert_follows` and with Hypothesis strategies.

Runs are small by default, so that a loop can follow them batch by batch. Pass `scale` for runs
that are too long for that. The strategies need the `testing` extra.

Examples:
    >>> import stepcalc as sc
    >>> from hypothesis import given, settings
    >>> from stepcalc import testing
    >>> @settings(max_examples=20)
    ... @given(testing.runs())
    ... def test_every_step_is_an_event(run):
    ...     plan = sc.plan(run)
    ...     for name, steps in plan.end.steps.items():
    ...         assert len(plan.events[f"optimizer/{name}"]) == steps
    >>> test_every_step_is_an_event()
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from stepcalc.testing._follows import assert_follows

if TYPE_CHECKING:
    from stepcalc.testing._runs import runs
    from stepcalc.testing._values import amounts, batches, cadences, curves, datasets

__all__ = ["amounts", "assert_follows", "batches", "cadences", "curves", "datasets", "runs"]

if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any misspelt name

    def __getattr__(name: str) -> object:
        """Import a strategy on first use, so that `assert_follows` works without Hypothesis."""
        if name not in __all__:
            raise AttributeError(f"module 'stepcalc.testing' has no attribute {name!r}")
        module_name = "_runs" if name == "runs" else "_values"
        module = importlib.import_module(f"stepcalc.testing.{module_name}")
        return getattr(module, name)

    def __dir__() -> list[str]:
        return __all__
