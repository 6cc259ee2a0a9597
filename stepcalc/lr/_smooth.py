"""The curves that warm up, and then hold or fall smoothly."""

from __future__ import annotations

from stepcalc.amounts import AmountLike
from stepcalc.errors import ConfigError
from stepcalc.model.curves import Curve, DecayShape, build_curve


def constant(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
    warmup_from: float = 0.0,
) -> Curve:
    """A constant learning rate, after an optional linear warm-up.

    Args:
        peak: The learning rate after the warm-up.
        warmup: How long the learning rate takes to rise to `peak`.
        until: Where the curve hands over, if it is part of a chain.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "constant", peak=peak, warmup=warmup, warmup_from=warmup_from, until=until, on=on
    )


def linear(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    until: AmountLike | None = None,
    on: str | None = None,
    warmup_from: float = 0.0,
) -> Curve:
    """Linear warm-up followed by linear decay.

    ```text
    lr = floor + (peak - floor) * (1 - p)
    ```

    where p runs from 0 at the end of the warm-up to 1 at `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        warmup: How long the learning rate takes to rise to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "linear", peak=peak, warmup=warmup, warmup_from=warmup_from, floor=floor, until=until, on=on
    )


def cosine(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    until: AmountLike | None = None,
    on: str | None = None,
    cycles: int = 1,
    warmup_from: float = 0.0,
) -> Curve:
    """Linear warm-up followed by cosine decay, with optional restarts.

    ```text
    lr = floor + (peak - floor) * (1 + cos(pi * p)) / 2
    ```

    where p runs from 0 at the end of the warm-up to 1 at `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        warmup: How long the learning rate takes to rise to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        cycles: How many equal decays there are. Each one restarts from `peak`.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "cosine",
        peak=peak,
        warmup=warmup,
        warmup_from=warmup_from,
        floor=floor,
        until=until,
        on=on,
        cycles=cycles,
    )


def polynomial(
    peak: float,
    *,
    power: float = 1.0,
    warmup: AmountLike | None = None,
    floor: float = 0.0,
    until: AmountLike | None = None,
    on: str | None = None,
    warmup_from: float = 0.0,
) -> Curve:
    """Linear warm-up followed by polynomial decay.

    ```text
    lr = floor + (peak - floor) * (1 - p) ** power
    ```

    where p runs from 0 at the end of the warm-up to 1 at `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        power: The exponent. With 1 the decay is linear.
        warmup: How long the learning rate takes to rise to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "polynomial",
        peak=peak,
        power=power,
        warmup=warmup,
        warmup_from=warmup_from,
        floor=floor,
        until=until,
        on=on,
    )


def inverse_sqrt(
    peak: float,
    *,
    warmup: AmountLike | None = None,
    timescale: AmountLike | None = None,
    until: AmountLike | None = None,
    on: str | None = None,
    warmup_from: float = 0.0,
) -> Curve:
    """Linear warm-up followed by inverse square root decay, as in the original Transformer.

    ```text
    lr = peak / sqrt(1 + x / timescale)
    ```

    where x counts from the end of the warm-up.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        warmup: How long the learning rate takes to rise to `peak`.
        timescale: How slowly it decays: the learning rate halves after three times this. By default
            it is `warmup`.
        until: Where the curve stops changing, or hands over in a chain. By default it goes on.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "inverse_sqrt",
        peak=peak,
        warmup=warmup,
        warmup_from=warmup_from,
        timescale=timescale,
        until=until,
        on=on,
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
    warmup_from: float = 0.0,
) -> Curve:
    """Linear warm-up, a plateau at `peak`, and a final decay (WSD).

    ```text
    lr = floor + (peak - floor) * f(p)
    ```

    during the decay, where p runs from 0 to 1 over the last `decay` before `until`.

    Args:
        peak: The highest learning rate, reached when the warm-up ends.
        decay: How long the final decay takes.
        warmup: How long the learning rate takes to rise to `peak`.
        floor: The final learning rate. It is an absolute value, not a ratio of `peak`.
        shape: The function f: `(1 + cos(pi * p)) / 2` for "cosine", `1 - p` for "linear", and `1 -
            sqrt(p)` for "sqrt".
        until: Where the decay ends, warm-up included. By default it ends with the run.
        on: The unit that the curve runs on. By default it is the optimizer's steps.
        warmup_from: The first learning rate of the warm-up. It is not a ratio of `peak`.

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
    return build_curve(
        "warmup_stable_decay",
        peak=peak,
        decay=decay,
        warmup=warmup,
        warmup_from=warmup_from,
        floor=floor,
        shape=shape,
        until=until,
        on=on,
    )
