"""Learning-rate schedules, to give to an Optimizer as its `lr`.

Lengths are amounts, such as "500 updates", "2 epochs" or "3%". Most curves take these:

- `warmup`: how long the learning rate takes to rise in a straight line from 0.
- `until`: where the curve ends. After that it holds its last value. By default a curve that
  decays to a `floor` ends with the run, and the others go on for ever.
- `on`: the unit that the curve runs on, such as "tokens". Amounts in other units are converted
  through the plan.

Amounts count from where the curve starts: the start of the run, of SWA or of its turn in a chain,
or the resume that introduced it. A share is a share of what is left of the run from there.
"""

from __future__ import annotations

from stepcalc.amounts import AmountLike, Real
from stepcalc.errors import ConfigError
from stepcalc.model.curves import Curve, CurveKind, DecayShape
from stepcalc.model.fields import Where, check_float

__all__ = [
    "chain",
    "constant",
    "cosine",
    "cyclic",
    "inverse_sqrt",
    "linear",
    "one_cycle",
    "polynomial",
    "step_decay",
    "warmup_stable_decay",
]

# The defaults of torch's OneCycleLR.
_DIV_FACTOR = 25
_FINAL_DIV_FACTOR = 1e4


def _build_curve(kind: CurveKind, **settings: object) -> Curve:
    return Curve(kind, settings)


def constant(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """A constant learning rate, after an optional linear warm-up.

    Args:
        peak: The learning rate after the warm-up.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        until: Where the curve hands over, if it is part of a chain.
        on: The unit that the curve runs on. By default it is the optimizer's steps.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        Two updates of warm-up, then the peak:

        >>> import stepcalc as sc
        >>> curve = sc.lr.constant(1.0, warmup="2 updates")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 0.5, 1.0, 1.0]
    """
    return _build_curve("constant", peak=peak, warmup=warmup, until=until, on=on)


def linear(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Linear warm-up followed by linear decay.

    ```text
    lr = floor + (peak - floor) * (1 - p)
    ```

    where p runs from 0 at the end of the warm-up to 1 at `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        The learning rate reaches the floor after five updates, and stays there:

        >>> import stepcalc as sc
        >>> curve = sc.lr.linear(1.0, warmup="1 update", until="5 updates")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="7 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return _build_curve("linear", peak=peak, warmup=warmup, floor=floor, until=until, on=on)


def cosine(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    until: AmountLike | None = None,
    on: str | None = None,
    cycles: int = 1,
) -> Curve:
    """Linear warm-up followed by cosine decay, with optional restarts.

    ```text
    lr = floor + (peak - floor) * (1 + cos(pi * p)) / 2
    ```

    where p runs from 0 at the end of the warm-up to 1 at `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        cycles: How many equal decays there are. Each one restarts from `peak`.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        A restart after three updates of decay, and the floor after three more:

        >>> import stepcalc as sc
        >>> curve = sc.lr.cosine(1.0, warmup="1 update", until="7 updates", cycles=2)
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="9 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 1.0, 0.75, 0.25, 1.0, 0.75, 0.25, 0.0, 0.0]
    """
    return _build_curve(
        "cosine", peak=peak, warmup=warmup, floor=floor, until=until, on=on, cycles=cycles
    )


def polynomial(
    peak: float,
    *,
    power: float = 1.0,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Linear warm-up followed by polynomial decay.

    ```text
    lr = floor + (peak - floor) * (1 - p) ** power
    ```

    where p runs from 0 at the end of the warm-up to 1 at `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        power: The exponent. With 1 the decay is linear.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        The learning rate reaches the floor after three updates, and stays there:

        >>> import stepcalc as sc
        >>> curve = sc.lr.polynomial(1.0, power=2, warmup="1 update", until="3 updates")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="5 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 1.0, 0.25, 0.0, 0.0]
    """
    return _build_curve(
        "polynomial", peak=peak, power=power, warmup=warmup, floor=floor, until=until, on=on
    )


def inverse_sqrt(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    timescale: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Linear warm-up followed by inverse square root decay, as in the original Transformer.

    ```text
    lr = peak / sqrt(1 + x / timescale)
    ```

    where x counts from the end of the warm-up.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        timescale: How slowly it decays: the learning rate halves after three times this. By default
            it is `warmup`.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the optimizer's steps.

    Returns:
        A curve for an Optimizer's `lr`.

    Raises:
        ConfigError: If there is neither a `warmup` nor a `timescale`.

    Examples:
        The decay begins where the warm-up ends:

        >>> import stepcalc as sc
        >>> curve = sc.lr.inverse_sqrt(1.0, warmup="1 update")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="5 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 1.0, 0.707, 0.577, 0.5]
    """
    if timescale is None:
        timescale = warmup
    if timescale is None:
        raise ConfigError(
            "inverse_sqrt(timescale=None): the decay needs a scale; give warmup= or timescale=."
        )
    return _build_curve(
        "inverse_sqrt", peak=peak, warmup=warmup, timescale=timescale, until=until, on=on
    )


def warmup_stable_decay(
    peak: float,
    *,
    decay: AmountLike,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    shape: DecayShape = "cosine",
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Linear warm-up, a plateau at `peak`, and a final decay (WSD).

    ```text
    lr = floor + (peak - floor) * f(p)
    ```

    during the decay, where p runs from 0 to 1 over the last `decay` before `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        decay: How long the final decay takes.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        shape: The function f: `(1 + cos(pi * p)) / 2` for "cosine", `1 - p` for "linear", and `1 -
            sqrt(p)` for "sqrt".
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        The plateau ends two updates before the run does:

        >>> import stepcalc as sc
        >>> curve = sc.lr.warmup_stable_decay(1.0, warmup="1 update", decay="2 updates")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="5 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 1.0, 1.0, 1.0, 0.5]
    """
    return _build_curve(
        "warmup_stable_decay",
        peak=peak,
        decay=decay,
        warmup=warmup,
        floor=floor,
        shape=shape,
        until=until,
        on=on,
    )


def step_decay(
    peak: float,
    *,
    every: AmountLike,
    factor: float = 0.1,
    warmup: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Multiply the learning rate by a factor at regular intervals, as torch's StepLR does.

    ```text
    lr = peak * factor ** floor(x / every)
    ```

    where x counts from the start of the curve, warm-up included.

    Args:
        peak: The learning rate before the first drop.
        every: The interval between drops.
        factor: What each drop multiplies the learning rate by, at most 1.
        warmup: How long the learning rate takes to rise from 0 to `peak`.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the unit of `every`.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        A drop after every second update:

        >>> import stepcalc as sc
        >>> curve = sc.lr.step_decay(1.0, every="2 updates")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="5 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [1.0, 1.0, 0.1, 0.1, 0.01]
    """
    return _build_curve(
        "step_decay", peak=peak, every=every, factor=factor, warmup=warmup, until=until, on=on
    )


def one_cycle(
    peak: float,
    *,
    rise: Real = 0.3,
    start: float | None = None,
    floor: float | None = None,
    shape: DecayShape = "cosine",
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Rise to `peak` and then fall to near zero, as torch's OneCycleLR does.

    The learning rate goes from `start` to `peak`, and then from `peak` to `floor`. As in torch,
    the last step of each part already uses that part's end value.

    Args:
        peak: The highest learning rate (torch's `max_lr`).
        rise: The fraction of the curve that rises (torch's `pct_start`).
        start: The first learning rate. By default it is `peak / 25`.
        floor: The final learning rate. By default it is `start / 10_000`.
        shape: The shape of both parts (torch's `anneal_strategy`).
        until: Where the curve ends. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        Three updates up, and three down:

        >>> import stepcalc as sc
        >>> curve = sc.lr.one_cycle(1.0, rise=0.5, start=0.2, floor=0.1, shape="linear")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="6 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.2, 0.6, 1.0, 0.7, 0.4, 0.1]
    """
    if start is None:
        start = check_float(peak, Where("one_cycle", "peak", peak)) / _DIV_FACTOR
    if floor is None:
        floor = check_float(start, Where("one_cycle", "start", start)) / _FINAL_DIV_FACTOR
    return _build_curve(
        "one_cycle", peak=peak, rise=rise, start=start, floor=floor, shape=shape, until=until, on=on
    )


def cyclic(
    peak: float,
    *,
    period: AmountLike,
    floor: float = 0.0,
    rise: Real = 0.5,
    warmup: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
) -> Curve:
    """Go up and down between `floor` and `peak` in straight lines, again and again.

    This is the triangular policy of torch's CyclicLR. With `rise=0` it is the sawtooth that
    stochastic weight averaging uses.

    Args:
        peak: The highest learning rate of each cycle.
        period: The length of one cycle.
        floor: The lowest learning rate of each cycle.
        rise: The fraction of each cycle that rises.
        warmup: How long the learning rate takes to rise from 0 to where the cycles start.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the unit of `period`.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        The second cycle starts after four updates:

        >>> import stepcalc as sc
        >>> curve = sc.lr.cyclic(1.0, period="4 updates")
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="6 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [0.0, 0.5, 1.0, 0.5, 0.0, 0.5]
    """
    return _build_curve(
        "cyclic",
        peak=peak,
        period=period,
        floor=floor,
        rise=rise,
        warmup=warmup,
        until=until,
        on=on,
    )


def chain(*curves: Curve) -> Curve:
    """Follow several curves one after another, as torch's SequentialLR does.

    Args:
        *curves: The curves, in order. Each but the last needs an `until`, which counts from that
            curve's own start.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        The second curve takes over after two updates:

        >>> import stepcalc as sc
        >>> curve = sc.lr.chain(sc.lr.constant(1.0, until="2 updates"), sc.lr.linear(0.4))
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="6 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().round(3).tolist()
        [1.0, 1.0, 0.4, 0.3, 0.2, 0.1]
    """
    parts: list[Curve] = []
    for curve in curves:
        # A chain within a chain is flattened. What is not a curve is left for Curve to refuse.
        parts.extend(getattr(curve, "parts", [curve]))
    return _build_curve("chain", curves=parts)
