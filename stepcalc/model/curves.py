"""A learning-rate curve as a value. The functions of `stepcalc.lr` build them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict, cast, get_args

import attrs

from stepcalc.amounts import Amount, amount, exact, parse_unit, share
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.cadences import argument_repr, check_interval
from stepcalc.model.fields import (
    Check,
    FrozenMap,
    Where,
    at_least,
    check_float,
    checked_by,
    one_of,
    run_checks,
    sequence_of,
)
from stepcalc.points import Number

CurveKind = Literal[
    "constant",
    "linear",
    "cosine",
    "polynomial",
    "inverse_sqrt",
    "warmup_stable_decay",
    "step_decay",
    "multi_step",
    "one_cycle",
    "cyclic",
    "chain",
]
DecayShape = Literal["linear", "cosine", "sqrt"]

# These kinds go on for ever without an `until`. The others end with the run.
ENDLESS_KINDS = ("constant", "inverse_sqrt", "step_decay", "multi_step", "cyclic")

_REQUIRED_SETTINGS: dict[CurveKind, tuple[str, ...]] = {
    "constant": ("peak",),
    "linear": ("peak", "floor"),
    "cosine": ("peak", "floor", "cycles"),
    "polynomial": ("peak", "floor", "power"),
    "inverse_sqrt": ("peak", "timescale"),
    "warmup_stable_decay": ("peak", "floor", "decay", "shape"),
    "step_decay": ("peak", "every", "factor"),
    "multi_step": ("peak", "milestones", "factor"),
    "one_cycle": ("peak", "floor", "start", "rise", "shape"),
    "cyclic": ("peak", "floor", "period", "rise"),
    "chain": ("curves",),
}
_OPTIONAL_SETTINGS = ("warmup", "warmup_from", "until", "on")  # for every kind but a chain


class CurveSettings(TypedDict, total=False):
    """The type of each setting, once it is checked. `stepcalc.lr` says what they mean."""

    peak: float
    floor: float
    start: float
    power: float
    factor: float
    warmup_from: float
    milestones: tuple[Amount, ...]
    warmup: Amount
    until: Amount
    decay: Amount
    every: Amount
    period: Amount
    timescale: Amount
    on: str
    cycles: int
    rise: Number
    shape: DecayShape
    curves: tuple[Curve, ...]


def _check_fraction(value: object, where: object) -> Number:
    fraction = exact(value, where)
    if fraction > 1:
        raise ConfigError(f"{where}: it is a fraction of the whole; use a number from 0 to 1.")
    return fraction


def _check_single_curve(value: object, where: object) -> Curve:
    if not isinstance(value, Curve) or value.kind == "chain":
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a single curve; "
            "use one such as sc.lr.cosine(3e-4)."
        )
    return value


def _check_milestones(value: object, where: object) -> tuple[Amount, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise ConfigError(f"{where}: milestones must be a list, such as ['30 epochs', '90%'].")
    return tuple(amount(milestone, where) for milestone in value)


_SETTING_CHECKS: dict[str, Check[object]] = {
    "peak": check_float,
    "floor": check_float,
    "start": check_float,
    "power": check_float,
    "factor": check_float,
    "warmup_from": check_float,
    "milestones": _check_milestones,
    "warmup": amount,
    "until": amount,
    "decay": amount,
    "every": check_interval,
    "period": check_interval,
    "timescale": check_interval,
    "on": parse_unit,
    "cycles": at_least(1, "use 1 for no restarts"),
    "rise": _check_fraction,
    "shape": one_of(*get_args(DecayShape)),
    "curves": sequence_of(_check_single_curve),
}


def _check_settings(kind: CurveKind, settings: Mapping[str, object]) -> FrozenMap[str, object]:
    """The settings in standard form and order, without the optional ones that are None."""
    required = _REQUIRED_SETTINGS[kind]
    allowed = required
    if kind != "chain":
        allowed += _OPTIONAL_SETTINGS
    if not set(settings).issubset(allowed):
        raise ConfigError(
            f"{kind}: its settings are {', '.join(allowed)}; got {short_repr(settings)}."
        )
    standard = {}
    for key in allowed:
        value = settings.get(key)
        if key in required or value is not None:
            check = _SETTING_CHECKS[key]
            standard[key] = check(value, Where(kind, key, value))
    if standard.get("warmup_from") == 0:  # the default, which earlier releases did not store
        del standard["warmup_from"]
    return FrozenMap(standard)


def _check_mapping(value: object, where: object) -> object:
    if not isinstance(value, (dict, FrozenMap)):
        raise ConfigError(
            f"{where}: that is not a mapping; build curves with the functions of sc.lr."
        )
    return value


@attrs.frozen(repr=False)
class Curve:
    """A learning-rate schedule, as the functions of `sc.lr` return it.

    It holds amounts such as "3%", which become step numbers only when a run is planned.

    Attributes:
        kind: The name of the function that made it.
        settings: That function's arguments, as a read-only mapping.

    Examples:
        >>> import stepcalc as sc
        >>> curve = sc.lr.linear(0.1, warmup="3%")
        >>> curve
        linear(peak=0.1, floor=0.0, warmup='3%')
        >>> curve.kind, curve.settings["warmup"]
        ('linear', Amount('3%'))
    """

    kind: CurveKind = attrs.field(metadata=checked_by(one_of(*get_args(CurveKind))))
    settings: Mapping[str, object] = attrs.field(metadata=checked_by(_check_mapping))

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        object.__setattr__(self, "settings", _check_settings(self.kind, self.settings))
        if self.kind == "chain":
            self._validate_chain()
            return
        settings = typed_settings(self)
        for name in ("floor", "warmup_from"):
            if cast(float, settings.get(name, 0)) > settings["peak"]:
                raise ConfigError(
                    f"{self!r}: {name} is above peak; "
                    f"{name} is a learning rate, not a ratio, so lower it."
                )
        if "warmup_from" in settings and "warmup" not in settings:
            raise ConfigError(
                f"{self!r}: there is no warm-up to start; give warmup=, or leave out warmup_from."
            )
        if settings.get("factor", 0) > 1:
            raise ConfigError(
                f"{self!r}: the learning rate would grow without bound; use a factor of at most 1."
            )

    def _validate_chain(self) -> None:
        parts = self.parts
        all_hand_over = all("until" in part.settings for part in parts[:-1])
        if not parts or not all_hand_over:
            raise ConfigError(
                f"{self!r}: a chain needs curves that hand over; give each but the last an until=."
            )
        units = {part.settings["on"] for part in parts if "on" in part.settings}
        if len(units) > 1:
            raise ConfigError(f"{self!r}: a chain runs on one unit; give its curves the same on=.")

    @property
    def parts(self) -> tuple[Curve, ...]:
        """The curves of a chain, or else this curve alone."""
        return typed_settings(self).get("curves", (self,))

    @property
    def on(self) -> str | None:
        """The unit that the curve runs on, or None for its optimizer's steps."""
        part_settings = [typed_settings(part) for part in self.parts]
        for settings in part_settings:
            if "on" in settings:
                return settings["on"]
        # A curve runs on the unit of its period or its milestones. On any other it would drift
        # when epochs or batches differ in size.
        for settings in part_settings:
            period = settings.get("every") or settings.get("period")
            marks = [period] if period else settings.get("milestones", ())
            units = {None if mark.share else mark.unit for mark in marks}
            if len(units) == 1 and None not in units:
                return units.pop()
        return None

    @property
    def until(self) -> Amount | None:
        """Where the curve ends, counted from its start, or None if it goes on for ever.

        For a chain, this is the `until` of its last curve.
        """
        last = self.parts[-1]
        if "until" in last.settings:
            return typed_settings(last)["until"]
        if last.kind in ENDLESS_KINDS:
            return None
        return share(1)

    def __repr__(self) -> str:
        if self.kind == "chain":
            arguments = [repr(part) for part in self.parts]
        else:
            arguments = [f"{key}={argument_repr(value)}" for key, value in self.settings.items()]
        return f"{self.kind}({', '.join(arguments)})"


def build_curve(kind: CurveKind, **settings: object) -> Curve:
    return Curve(kind, settings)


def typed_settings(curve: Curve) -> CurveSettings:
    """The curve's settings, in a form from which a type checker knows the type of each."""
    return cast(CurveSettings, curve.settings)
