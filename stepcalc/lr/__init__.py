"""Learning-rate schedules, to give to an Optimizer as its `lr`.

Lengths are amounts, such as "500 updates", "2 epochs" or "3%". Most curves take these:

- `warmup`: how long the learning rate takes to rise in a straight line.
- `warmup_from`: the learning rate that it rises from, by default 0.
- `until`: where the curve ends. After that it holds its last value. By default a curve that
  decays to a `floor` ends with the run, and the others go on for ever.
- `on`: the unit that the curve runs on, such as "tokens". Amounts in other units are converted
  through the plan.

Amounts count from where the curve starts: the start of the run, of SWA or of its turn in a chain,
or the resume that introduced it. A share is a share of what is left of the run from there.
"""

from stepcalc.lr._piecewise import chain, cyclic, multi_step, one_cycle, step_decay
from stepcalc.lr._smooth import (
    constant,
    cosine,
    inverse_sqrt,
    linear,
    polynomial,
    warmup_stable_decay,
)

__all__ = [
    "chain",
    "constant",
    "cosine",
    "cyclic",
    "inverse_sqrt",
    "linear",
    "multi_step",
    "one_cycle",
    "polynomial",
    "step_decay",
    "warmup_stable_decay",
]
