"""Cadences: the rules for when an event such as a log or a checkpoint happens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, Union, get_args

import attrs

from stepcalc.amounts import Amount, AmountLike, amount, share
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.fields import (
    Where,
    at_least,
    checked_by,
    instance,
    one_of,
    run_checks,
    sequence_of,
)

Per = Literal["run", "epoch"]

_check_per = one_of(*get_args(Per))


class Cadence:
    """When an event fires. `sc.every`, `sc.times`, `sc.at` and `sc.doubling` make one.

    `a | b` fires when either does, and only once if both do.

    Examples:
        >>> import stepcalc as sc
        >>> sc.at("0 updates") | sc.every("1000 updates")
        at('0 updates') | every('1000 updates')
    """

    __slots__ = ()

    def __attrs_post_init__(self) -> None:
        run_checks(self)

    @property
    def rules(self) -> tuple[Cadence, ...]:
        """The cadences that `|` joined to make this one, or else this one alone."""
        return (self,)

    def __or__(self, other: CadenceLike) -> Cadence:
        all_rules = self.rules + cadence(other, "|").rules
        distinct_rules = tuple(dict.fromkeys(all_rules))
        if len(distinct_rules) > 1:
            return Either(distinct_rules)
        return self

    def __ror__(self, other: AmountLike) -> Cadence:
        return cadence(other, "|") | self


CadenceLike = Union[Cadence, Amount, str]


def cadence(value: object, where: object) -> Cadence:
    """Check a cadence. An amount stands for `every(amount)`."""
    if isinstance(value, Cadence):
        return value
    if not isinstance(value, (str, Amount)):
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a cadence; "
            "use sc.every('10 updates'), and | to join."
        )
    return Every(check_interval(value, where))


def check_interval(value: object, where: object) -> Amount:
    """An amount that is more than 0."""
    interval = amount(value, where)
    if interval.value == 0:
        raise ConfigError(f"{where}: an interval must be more than 0; use one such as '1 update'.")
    return interval


def argument_repr(value: object) -> str:
    """A value as a user would write it in a call, which for an Amount is as text."""
    if isinstance(value, Amount):
        return repr(str(value))
    if isinstance(value, tuple):
        return f"[{', '.join(map(argument_repr, value))}]"
    return repr(value)


def _call_repr(function: str, *positional: object, **keywords: object) -> str:
    """The call that makes a cadence, without the keywords that are at their defaults."""
    arguments = [argument_repr(value) for value in positional]
    for keyword, value in keywords.items():
        if value not in (None, "run"):
            arguments.append(f"{keyword}={argument_repr(value)}")
    return f"{function}({', '.join(arguments)})"


def _to_interval(value: AmountLike) -> Amount:
    return check_interval(value, Where("Every", "amount", value))


def _to_start(value: AmountLike | None) -> Amount | None:
    if value is None:
        return None
    return amount(value, Where("Every", "start", value))


def _to_until(value: AmountLike | None) -> Amount | None:
    if value is None:
        return None
    return amount(value, Where("Every", "until", value))


@attrs.frozen(repr=False)
class Every(Cadence):
    """The cadence that `every` makes."""

    amount: Amount = attrs.field(converter=_to_interval)
    start: Amount | None = attrs.field(default=None, kw_only=True, converter=_to_start)
    until: Amount | None = attrs.field(default=None, kw_only=True, converter=_to_until)
    per: Per = attrs.field(default="run", kw_only=True, metadata=checked_by(_check_per))

    def __repr__(self) -> str:
        return _call_repr("every", self.amount, start=self.start, until=self.until, per=self.per)


@attrs.frozen(repr=False)
class Times(Cadence):
    """The cadence that `times` makes."""

    n: int = attrs.field(
        metadata=checked_by(at_least(1, "leave the event out if it should never fire"))
    )
    per: Per = attrs.field(default="run", kw_only=True, metadata=checked_by(_check_per))

    def __repr__(self) -> str:
        return _call_repr("times", self.n, per=self.per)


def _to_amounts(value: Sequence[AmountLike]) -> tuple[Amount, ...]:
    return sequence_of(amount)(value, Where("At", "amounts", value))


@attrs.frozen(repr=False)
class At(Cadence):
    """The cadence that `at` makes."""

    amounts: tuple[Amount, ...] = attrs.field(converter=_to_amounts)

    def __repr__(self) -> str:
        return _call_repr("at", *self.amounts)


def _to_doubling_limit(value: AmountLike) -> Amount:
    return amount(value, Where("Doubling", "until", value))


@attrs.frozen(repr=False)
class Doubling(Cadence):
    """The cadence that `doubling` makes."""

    until: Amount = attrs.field(kw_only=True, converter=_to_doubling_limit)

    def __repr__(self) -> str:
        return _call_repr("doubling", until=self.until)


def _check_parts(value: object, where: object) -> tuple[Cadence, ...]:
    """Flatten the parts, so that an Either never holds another."""
    rules: list[Cadence] = []
    for part in sequence_of(instance(Cadence))(value, where):
        rules.extend(part.rules)
    return tuple(rules)


@attrs.frozen(repr=False)
class Either(Cadence):
    """The cadence that `|` makes."""

    parts: tuple[Cadence, ...] = attrs.field(metadata=checked_by(_check_parts))

    @property
    def rules(self) -> tuple[Cadence, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.parts))


def cadence_amounts(cadence: Cadence) -> Iterator[Amount]:
    """Every amount that a cadence depends on."""
    for rule in cadence.rules:
        if isinstance(rule, Every):
            yield rule.amount
            if rule.start is not None:
                yield rule.start
            if rule.until is not None:
                yield rule.until
        elif isinstance(rule, Times) and rule.per == "run":
            yield share(1)  # it divides up the whole run
        elif isinstance(rule, At):
            yield from rule.amounts
        elif isinstance(rule, Doubling):
            yield rule.until


def every(
    amount: AmountLike,
    *,
    start: AmountLike | None = None,
    until: AmountLike | None = None,
    per: Per = "run",
) -> Cadence:
    """Fire each time a counter reaches or passes a multiple of `amount`.

    The event fires once however many multiples one update passes, and it never drifts.

    Args:
        amount: The interval, such as "100 updates", "0.25 epochs" or "10%".
        start: The first point. The others are then `start + amount`, and so on.
        until: The last point at which it may fire, inclusive.
        per: With "epoch", the count restarts in each epoch, and `start`, `until` and shares
            count within the epoch. A `start` or `until` of 1 epoch or more still bounds the
            whole run.

    Returns:
        A cadence for a Run's `events`, or for an `every=` argument.

    Examples:
        >>> import stepcalc as sc
        >>> events = {
        ...     "log": sc.every("4 updates"),
        ...     "validate": sc.every("4 updates", per="epoch"),
        ...     "save": sc.every("0.25 epochs", start="1 epoch"),
        ... }
        >>> run = sc.Run(data=sc.Data(10), batch=sc.Batch(1), length="2 epochs", events=events)
        >>> for name in events:
        ...     print(name, [event.step for event in sc.plan(run).events[name]])
        log [4, 8, 12, 16, 20]
        validate [4, 8, 14, 18]
        save [10, 13, 15, 18, 20]
    """
    return Every(amount, start=start, until=until, per=per)


def times(n: int, *, per: Per = "run") -> Cadence:
    """Fire `n` times, evenly spaced, the last time at the end.

    Over U updates, the k-th event follows update `ceil(k * U / n)`. So with fewer than `n`
    updates it fires once at each.

    Args:
        n: How many times to fire.
        per: Whether that is over the whole "run", or in each "epoch".

    Returns:
        A cadence for a Run's `events`, or for an `every=` argument.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"save": sc.times(4)}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="10 updates", events=events)
        >>> [event.step for event in sc.plan(run).events["save"]]
        [3, 5, 8, 10]
    """
    return Times(n, per=per)


def at(*amounts: AmountLike) -> Cadence:
    """Fire once at each of these points.

    Args:
        *amounts: The points. "0 updates" is before the first batch, and "100%" is the end.

    Returns:
        A cadence for a Run's `events`, or for an `every=` argument.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"save": sc.at("0%", "50%")}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="9 updates", events=events)
        >>> [event.step for event in sc.plan(run).events["save"]]
        [0, 5]
    """
    return At(amounts)


def doubling(*, until: AmountLike) -> Cadence:
    """Fire at 1, 2, 4, 8 and so on, as for log-spaced checkpoints.

    Args:
        until: The last point at which it may fire, inclusive. Its unit is the one that doubles.

    Returns:
        A cadence for a Run's `events`, or for an `every=` argument.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"save": sc.doubling(until="8 updates")}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="99 updates", events=events)
        >>> [event.step for event in sc.plan(run).events["save"]]
        [1, 2, 4, 8]
    """
    return Doubling(until=until)
