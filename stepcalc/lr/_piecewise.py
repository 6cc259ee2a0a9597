"""The curves that drop in steps, go in cycles, or follow one another."""

from __future__ import annotations

from collections.abc import Iterable

from stepcalc.amounts import AmountLike, Real
from stepcalc.model.curves import Curve, DecayShape, build_curve
from stepcalc.model.fields import Where, check_float

# The defaults of torch's OneCycleLR.
_DIV_FACTOR = 25
_FINAL_DIV_FACTOR = 1e4


def step_decay(
    peak: float,
    *,
    every: AmountLike,
    factor: float = 0.1,
    warmup: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
    warmup_from: float = 0.0,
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
        warmup: How long the learning rate takes to rise to `peak`.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the unit of `every`.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "step_decay",
        peak=peak,
        every=every,
        factor=factor,
        warmup=warmup,
        warmup_from=warmup_from,
        until=until,
        on=on,
    )


def multi_step(
    peak: float,
    *,
    milestones: Iterable[AmountLike],
    factor: float = 0.1,
    warmup: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
    warmup_from: float = 0.0,
) -> Curve:
    """Multiply the learning rate by a factor at each milestone, as torch's MultiStepLR does.

    ```text
    lr = peak * factor ** (the number of milestones reached)
    ```

    where milestones count from the start of the curve, warm-up included.

    Args:
        peak: The learning rate before the first drop.
        milestones: Where it drops, such as `["30 epochs", "90%"]`. One that is listed twice
            drops it twice. If a resume moves the run's end, the shares still to come move too.
        factor: What each drop multiplies the learning rate by, at most 1.
        warmup: How long the learning rate takes to rise to `peak`.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the unit that all milestones share,
            or else the optimizer's steps.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

    Returns:
        A curve for an Optimizer's `lr`.

    Examples:
        A drop after the second update, and another three quarters of the way through:

        >>> import stepcalc as sc
        >>> curve = sc.lr.multi_step(1.0, milestones=["2 updates", "75%"], factor=0.5)
        >>> sgd = sc.Optimizer("sgd", lr=curve)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=[sgd])
        >>> sc.plan(run).lrs().tolist()
        [1.0, 1.0, 0.5, 0.25]
    """
    return build_curve(
        "multi_step",
        peak=peak,
        milestones=milestones,
        factor=factor,
        warmup=warmup,
        warmup_from=warmup_from,
        until=until,
        on=on,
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
    return build_curve(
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
    warmup_from: float = 0.0,
) -> Curve:
    """Go up and down between `floor` and `peak` in straight lines, again and again.

    This is the triangular policy of torch's CyclicLR. With `rise=0` it is the sawtooth that
    stochastic weight averaging uses.

    Args:
        peak: The highest learning rate of each cycle.
        period: The length of one cycle.
        floor: The lowest learning rate of each cycle.
        rise: The fraction of each cycle that rises.
        warmup: How long the learning rate takes to rise to where the cycles start.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the unit of `period`.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "cyclic",
        peak=peak,
        period=period,
        floor=floor,
        rise=rise,
        warmup=warmup,
        warmup_from=warmup_from,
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
    return build_curve("chain", curves=parts)
