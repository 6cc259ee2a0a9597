"""How often something happens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from stepcalc.amounts import RUN, Amount, AmountLike, amount
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.fields import at_least, checked, instance, one_of, run_checks, sequence_of


class Cadence:
    """When an event fires. `a | b` fires when either does, once.

    >>> sc.at("0 updates") | sc.every("1000 updates")
    at('0 updates') | every('1000 updates')
    """

    __slots__ = ()

    @property
    def rules(self) -> tuple[Cadence, ...]:
        """The cadences that were joined to make this one."""
        return (self,)

    def __or__(self, other: Cadence | AmountLike) -> Cadence:
        rules = tuple(dict.fromkeys(self.rules + cadence(other, "|").rules))
        return Either(rules) if len(rules) > 1 else self

    def __ror__(self, other: AmountLike) -> Cadence:
        return cadence(other, "|") | self

    def __attrs_post_init__(self) -> None:
        run_checks(self)


def cadence(value: object, where: object) -> Cadence:
    """A cadence from itself, or from an amount, which means every so much."""
    if isinstance(value, Cadence):
        return value
    if not isinstance(value, (str, Amount)):
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a cadence; use sc.every('10 updates'), and | to join."
        )
    return Every(interval(value, where))


def interval(value: object, where: object) -> Amount:
    found = amount(value, where)
    if not found.value:
        raise ConfigError(f"{where}: an interval must be more than 0; use one such as '1 update'.")
    return found


def _call(name: str, *arguments: object, **keywords: object) -> str:
    def text(value: object) -> str:
        return repr(str(value) if isinstance(value, Amount) else value)

    named = [
        f"{key}={text(value)}" for key, value in keywords.items() if value not in (None, "run")
    ]
    return f"{name}({', '.join([*map(text, arguments), *named])})"


@attrs.frozen(repr=False)
class Every(Cadence):
    amount: Amount = checked(interval, positional=True)
    start: Amount | None = checked(lambda value, where: amount(value, where), None)
    until: Amount | None = checked(lambda value, where: amount(value, where), None)
    per: str = checked(one_of("run", "epoch"), "run")

    def __repr__(self) -> str:
        return _call("every", self.amount, start=self.start, until=self.until, per=self.per)


@attrs.frozen(repr=False)
class Times(Cadence):
    n: int = checked(at_least(1, "leave the event out if it should never fire"), positional=True)
    per: str = checked(one_of("run", "epoch"), "run")

    def __repr__(self) -> str:
        return _call("times", self.n, per=self.per)


@attrs.frozen(repr=False)
class At(Cadence):
    amounts: tuple[Amount, ...] = checked(sequence_of(amount), positional=True)

    def __repr__(self) -> str:
        return _call("at", *self.amounts)


@attrs.frozen(repr=False)
class Doubling(Cadence):
    until: Amount = checked(amount)

    def __repr__(self) -> str:
        return _call("doubling", until=self.until)


def _single_rules(value: object, where: object) -> tuple[Cadence, ...]:
    return tuple(
        rule for part in sequence_of(instance(Cadence))(value, where) for rule in part.rules
    )


@attrs.frozen(repr=False)
class Either(Cadence):
    parts: tuple[Cadence, ...] = checked(_single_rules, positional=True)

    @property
    def rules(self) -> tuple[Cadence, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.parts))


def cadence_amounts(cadence: Cadence) -> Iterator[Amount]:
    """Every amount that a cadence depends on; `times` over the run depends on all of it."""
    for rule in cadence.rules:
        if isinstance(rule, Every):
            yield from filter(None, (rule.amount, rule.start, rule.until))
        elif isinstance(rule, Times) and rule.per == "run":
            yield Amount(1, RUN, share=True)
        elif isinstance(rule, (At, Doubling)):
            yield from rule.amounts if isinstance(rule, At) else [rule.until]


def every(
    amount: AmountLike,
    *,
    start: AmountLike | None = None,
    until: AmountLike | None = None,
    per: str = "run",
) -> Cadence:
    """Fire when the counter crosses a multiple of `amount`, or `start`, `start` + `amount`, and so on.

    It fires once however many multiples one update crosses, and never drifts. `until` is inclusive.
    With per="epoch" the count restarts each epoch, and `start`, `until` and shares count within the
    epoch; a `start` or `until` of 1 epoch or more bounds the whole run instead.

    >>> def fires(cadence):
    ...     run = sc.Run(data=sc.Data(10), batch=sc.Batch(1), length="2 epochs", events={"log": cadence})
    ...     return [event.step for event in sc.plan(run).events["log"]]
    >>> fires(sc.every("4 updates")), fires(sc.every("4 updates", per="epoch"))
    ([4, 8, 12, 16, 20], [4, 8, 14, 18])
    >>> fires(sc.every("0.25 epochs", start="1 epoch"))
    [10, 13, 15, 18, 20]
    """
    given: Any = amount, start, until
    return Every(given[0], start=given[1], until=given[2], per=per)


def times(n: int, *, per: str = "run") -> Cadence:
    """Fire n times over the run's U updates, or each epoch's: at ceil(kU/n), so min(n, U) times.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="10 updates", events={"save": sc.times(4)})
    >>> [event.step for event in sc.plan(run).events["save"]]
    [3, 5, 8, 10]
    """
    return Times(n, per=per)


def at(*amounts: AmountLike) -> Cadence:
    """Fire at each of these points. "0 updates" is before the first batch, and "100%" is the end.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="9 updates", events={"save": sc.at("0%", "50%")})
    >>> [event.step for event in sc.plan(run).events["save"]]
    [0, 5]
    """
    return At(amounts)  # type: ignore[arg-type]


def doubling(*, until: AmountLike) -> Cadence:
    """Fire at 1, 2, 4, 8 and so on, in the unit of `until` and up to it.

    >>> saves = sc.doubling(until="8 updates")
    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="99 updates", events={"save": saves})
    >>> [event.step for event in sc.plan(run).events["save"]]
    [1, 2, 4, 8]
    """
    return Doubling(until=until)  # type: ignore[arg-type]
