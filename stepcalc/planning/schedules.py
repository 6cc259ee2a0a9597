"""One optimizer's rate through a run: its scheduler, any that resumes bring in, and SWA."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import attrs

from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError
from stepcalc.model.cadences import Cadence, Every
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.planning.clock import Clock
from stepcalc.planning.firing import Firing, continued
from stepcalc.planning.rates import Leg, Rate, Regime, warped
from stepcalc.planning.shaping import Ruler, Shape, fall, shape_of
from stepcalc.points import ALL, NEVER, NOTHING, Number, Points, only


@attrs.frozen
class Term:
    """The rate from tick `begin` on: a shape over `axis`, read whenever `event` fires.

    `source` is what the user gave. An axis of "" is the event's own count.
    """

    begin: int
    source: float | Scheduler
    event: str
    axis: str
    shape: Shape
    ends_with_run: bool = False


class Schedule:
    """The terms of one optimizer's rate, and the ticks of its scheduler and SWA events, over the whole run."""

    def __init__(
        self,
        optimizer: Optimizer,
        stepped: Points,
        firing: Firing,
        reaching: Callable[[str, Number], Clock],
        earlier: Schedule | None,
        new: float | Scheduler | None,
    ) -> None:
        clock, start, swa = firing.clock, firing.start, optimizer.swa
        self.optimizer, self.event = optimizer, f"scheduler/{optimizer.name}"
        self.swa_start = firing.marking.when(swa.start) if swa else NEVER
        averaging = earlier is not None and earlier.swa_start <= start
        if averaging and new is not None:
            raise ConfigError(f"SWA sets the rate of {optimizer.name!r} from batch {self.swa_start}; leave lr out.")
        self.lr: float | Scheduler | None = new if new is not None else earlier.lr if earlier else optimizer.lr

        def ruler(axis: str | None, origin: int) -> Ruler:
            axis = clock.unit(axis or f"{optimizer.name} steps")
            return Ruler(clock, reaching, axis, origin, clock.reading(axis, origin))

        def steps(name: str, lr: float | Scheduler | None) -> Points:
            if not isinstance(lr, Scheduler):
                return NOTHING
            return firing.ticks(name, lr.every) if lr.every else stepped.within(start)

        self.terms: list[Term] = (
            [term for term in earlier.terms if averaging or term.event == self.event] if earlier else []
        )
        if self.terms and new is None:
            self.terms[-1] = _stretched(self.terms[-1], ruler, start)
        if self.lr is not None and (new is not None or not earlier):
            self.terms.append(_term(self.lr, self.event, ruler, start))
        own = steps(self.event, self.lr)
        own = own if new is None else own.within(start)  # a new scheduler has missed nothing
        ticks = {self.event: own.within(-1, self.swa_start) if swa else own}
        if swa:
            self.every: Cadence = earlier.every if earlier and averaging else _from_start(swa, clock, self.swa_start)
            averages = firing.ticks("swa_average", self.every).within(self.swa_start)
            ticks["swa_scheduler"] = (
                steps("swa_scheduler", swa.lr).within(self.swa_start) if isinstance(swa.lr, Scheduler) else averages
            )
            ticks["swa_average"] = averages
        self.ticks: dict[str, Points] = {
            name: continued(earlier.ticks[name], each, start) if earlier else each for name, each in ticks.items()
        }
        if swa and swa.batch_norm:
            closing = only(clock.end, min(1, self.ticks["swa_average"].count(clock.end)))
            self.ticks["swa_batch_norm"] = (
                continued(earlier.ticks["swa_batch_norm"], closing, start) if earlier else closing
            )
        if swa and not averaging and self.terms and self.swa_start <= clock.end:
            if isinstance(swa.lr, Scheduler):
                self.terms.append(_term(swa.lr, "swa_scheduler", ruler, self.swa_start))
            else:
                self.terms.append(_anneal(swa, self.rate(clock).in_force(self.swa_start), ruler, self.swa_start))

    @property
    def events(self) -> Mapping[str, Points]:
        """The ticks of each event that this optimizer has: without a Scheduler, nothing steps one."""
        scheduled = any(term.event == self.event and isinstance(term.source, Scheduler) for term in self.terms)
        return {name: ticks for name, ticks in self.ticks.items() if scheduled or name != self.event}

    def rate(self, clock: Clock) -> Rate:
        steps = f"{self.optimizer.name} steps"
        regimes = []
        for term in self.terms:
            ticks, legs = self.ticks[term.event], term.shape.legs
            if term.axis == "epochs" and clock.epochs:  # put the legs on the clock, so that readings stay whole numbers
                lines = clock.epochs.lines(term.begin, clock.end)
                regimes.append(
                    Regime(
                        term.begin,
                        [leg for at, done, pace in lines for leg in warped(legs, done, at, pace)],
                        ALL,
                        ticks,
                    )
                )
                continue
            follows = term.axis == steps and not (isinstance(term.source, Scheduler) and term.source.every)
            in_step = (
                self.optimizer.repeats
                if follows and (term.event == self.event or isinstance(term.source, Scheduler))
                else 0
            )
            regimes.append(Regime(term.begin, legs, clock.counter(term.axis) if term.axis else ticks, ticks, in_step))
        return Rate(clock.counter(steps), regimes)


def _term(lr: float | Scheduler, event: str, ruler: Callable[[str | None, int], Ruler], begin: int) -> Term:
    if not isinstance(lr, Scheduler):
        return Term(begin, lr, event, ruler(None, begin).axis, Shape([Leg(0, lr)], 0, 0, None))
    own = ruler(lr.curve.on, begin)
    shape = shape_of(lr.curve, own)
    return Term(begin, lr, event, own.axis, shape, shape.end == own.clock.reading(own.axis, own.clock.end))


def _stretched(term: Term, ruler: Callable[[str | None, int], Ruler], start: int) -> Term:
    """A curve that ends with the run, and by its own words still should, is stretched to the new end."""
    if not term.ends_with_run:
        return term
    assert isinstance(term.source, Scheduler)
    own = ruler(term.axis, term.begin)
    end = own.clock.reading(term.axis, own.clock.end)
    if shape_of(term.source.curve, own).end != end:
        return attrs.evolve(term, ends_with_run=False)
    return attrs.evolve(term, shape=term.shape.stretched(own.clock.reading(term.axis, start), end))


def _from_start(swa: SWA, clock: Clock, start: int) -> Cadence:
    if isinstance(swa.every, Cadence):
        return swa.every
    unit, step = clock.absolute(swa.every)
    if start > clock.end or not step:
        return Every(swa.every)
    origin = clock.reading(unit, start)
    origin = math.floor(origin) if unit == "epochs" and step.denominator == 1 else origin
    return Every(Amount(step, unit), start=Amount(origin + step, unit))


def _anneal(swa: SWA, rate: float, ruler: Callable[[str | None, int], Ruler], begin: int) -> Term:
    """As torch's SWALR: from the rate in force to SWA's, in steps at `every`."""
    alike = isinstance(swa.every, Amount) and (swa.every.unit, swa.every.share) == (swa.anneal.unit, swa.anneal.share)
    if alike:
        axis, zero, end = "", 0, Fraction(swa.anneal.value, swa.every.value)
    else:
        own = ruler(swa.anneal.unit, begin)
        axis, zero, end = own.axis, own.zero, own.after(swa.anneal)  # type: ignore[assignment]
    return Term(begin, swa.lr, "swa_scheduler", axis, Shape(fall(zero, end, rate, swa.lr, swa.shape), zero, zero, None))
