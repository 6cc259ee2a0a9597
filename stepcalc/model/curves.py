"""A learning-rate curve as a value. The functions of `stepcalc.lr` build them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from stepcalc.amounts import Amount, amount, exact, parse_unit
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.cadences import interval
from stepcalc.model.fields import (
    FrozenMap,
    Where,
    at_least,
    check_float,
    checked,
    one_of,
    run_checks,
    sequence_of,
)


def _fraction(value: object, where: object) -> Any:
    found = exact(value, where)
    if found > 1:
        raise ConfigError(f"{where}: it is a fraction of the whole; use a number from 0 to 1.")
    return found


def _part(value: object, where: object) -> Curve:
    if not isinstance(value, Curve) or value.kind == "chain":
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a single curve; use one such as sc.lr.cosine(3e-4)."
        )
    return value


def _settings(value: object, where: object) -> object:
    if not isinstance(value, (dict, FrozenMap)):
        raise ConfigError(
            f"{where}: that is not a mapping; build curves with the functions of sc.lr."
        )
    return value


_CHECKS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(["peak", "floor", "start", "power", "factor"], check_float),
    **dict.fromkeys(["warmup", "until", "decay"], amount),
    **dict.fromkeys(["every", "period", "timescale"], interval),
    "on": parse_unit,
    "cycles": at_least(1, "use 1 for no restarts"),
    "rise": _fraction,
    "shape": one_of("linear", "cosine", "sqrt"),
    "curves": sequence_of(_part),
}
# Each kind's required settings. Those in _OPTIONAL may be added to any kind but a chain.
_REQUIRED = {
    "constant": ("peak",),
    "linear": ("peak", "floor"),
    "cosine": ("peak", "floor", "cycles"),
    "polynomial": ("peak", "floor", "power"),
    "inverse_sqrt": ("peak", "timescale"),
    "warmup_stable_decay": ("peak", "floor", "decay", "shape"),
    "step_decay": ("peak", "every", "factor"),
    "one_cycle": ("peak", "floor", "start", "rise", "shape"),
    "cyclic": ("peak", "floor", "period", "rise"),
    "chain": ("curves",),
}
_OPTIONAL = ("warmup", "until", "on")
ENDLESS = ("constant", "inverse_sqrt", "step_decay", "cyclic")


@attrs.frozen(repr=False)
class Curve:
    """A kind of curve and its settings, whose amounts a plan turns into numbers.

    >>> sc.lr.linear(0.1, warmup="3%")
    linear(peak=0.1, floor=0.0, warmup='3%')
    """

    kind: str = checked(one_of(*_REQUIRED), positional=True)
    settings: FrozenMap[str, Any] = checked(_settings, positional=True)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        required = _REQUIRED[self.kind]
        allowed = required if self.kind == "chain" else required + _OPTIONAL
        if not set(self.settings) <= set(allowed):
            raise ConfigError(
                f"{self.kind}: its settings are {', '.join(allowed)}; got {short_repr(self.settings)}."
            )
        given = {
            key: self.settings.get(key)
            for key in allowed
            if key in required or self.settings.get(key) is not None
        }
        settings = FrozenMap(
            (key, _CHECKS[key](value, Where(self.kind, key, value))) for key, value in given.items()
        )
        object.__setattr__(self, "settings", settings)
        if settings.get("floor", 0) > settings.get("peak", 0):
            raise ConfigError(
                f"{self!r}: floor is above peak; floor is a rate, not a ratio, so lower it."
            )
        if settings.get("factor", 0) > 1:
            raise ConfigError(
                f"{self!r}: the rate would grow without bound; use a factor of at most 1."
            )
        if not self.parts or any("until" not in part.settings for part in self.parts[:-1]):
            raise ConfigError(
                f"{self!r}: a chain needs curves that hand over; give each but the last an until=."
            )
        if len({part.settings["on"] for part in self.parts if "on" in part.settings}) > 1:
            raise ConfigError(f"{self!r}: a chain runs on one unit; give its curves the same on=.")

    @property
    def parts(self) -> tuple[Curve, ...]:
        """The curves of a chain, or else this curve alone."""
        return tuple(self.settings.get("curves", (self,)))

    @property
    def on(self) -> str | None:
        """The unit that the curve runs on, or None for its optimizer's steps."""
        named = [part.settings["on"] for part in self.parts if "on" in part.settings]
        # A repeating curve follows its own unit, or it would drift when epochs or batches differ in size.
        repeats = [part.settings.get("every") or part.settings.get("period") for part in self.parts]
        return next(iter(named + [each.unit for each in repeats if each and not each.share]), None)

    @property
    def until(self) -> Amount | None:
        """Where the curve ends, counted from its start; None if it goes on for ever."""
        last = self.parts[-1]
        until: Amount | None = last.settings.get("until")
        return until or (None if last.kind in ENDLESS else Amount(1, "run", share=True))

    def __repr__(self) -> str:
        if self.kind == "chain":
            return f"chain({', '.join(map(repr, self.parts))})"
        shown = {
            key: str(value) if isinstance(value, Amount) else value
            for key, value in self.settings.items()
        }
        return f"{self.kind}({', '.join(f'{key}={value!r}' for key, value in shown.items())})"
