"""Hypothesis strategies for stepcalc's values, to property-test your own loop against a plan.

Runs are small by default, so that a loop can follow them batch by batch. Pass `scale` for runs
that are too long for that. This module needs the `testing` extra.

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

from stepcalc.testing._runs import runs
from stepcalc.testing._values import amounts, batches, cadences, curves, datasets

__all__ = ["amounts", "batches", "cadences", "curves", "datasets", "runs"]
