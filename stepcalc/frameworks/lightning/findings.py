"""The findings of a Lightning plan, with fixes in Lightning's own argument names."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.lightning.fit import Fit
from stepcalc.planning import checks
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan


def findings(fit: Fit, plan: Plan) -> Iterator[Finding]:
    yield from checks.empty_run(plan, "raise max_steps or max_epochs.")
