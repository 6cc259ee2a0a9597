"""Plans for the tests of the adapters."""

from hypothesis import note
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing


@st.composite
def plans(draw):
    """Plans of every kind, resumed up to twice: from inside a window too, and with a new batch."""
    plan = sc.plan(draw(testing.runs()))
    for _ in range(draw(st.integers(0, 2))):
        checkpoint = sc.batches(draw(st.integers(plan.start.batches, plan.end.batches)))
        try:
            plan = sc.resume(plan, checkpoint, batch=draw(st.none() | testing.batches())).plan
        except sc.ConfigError:  # the new batch would drop all of an epoch
            plan = sc.resume(plan, checkpoint).plan
    note(repr(plan.run))
    return plan
