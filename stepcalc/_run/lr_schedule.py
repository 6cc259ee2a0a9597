"""One optimizer's rate through a run: its scheduler, any that resumes bring in, and SWA."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Callable, Optional

import attrs

from stepcalc._run.lr_curves import Ruler, Shape, fall, shape_of
from stepcalc._run.triggers import Firing, continued
from stepcalc.amounts import Amount, share
from stepcalc.errors import ConfigError
from stepcalc.model.cadences import Cadence, Every
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.planning.clock import Clock
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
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

    @property
    def scheduler(self) -> Scheduler:
        assert isinstance(self.source, Scheduler)
        return self.source


Rulers = Callable[
    [Optional[str], int], Ruler
]  # an axis, or None for the optimizer's steps, and the curve's first tick


class Schedule:
    """The terms of one optimizer's rate, and the ticks of its scheduler and SWA events, over the whole run.

    The optimizer steps at the ticks `stepped`. `new` is a rate that a resume brings in.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        stepped: Points,
        firing: Firing,
        rulers: Rulers,
        earlier: Schedule | None,
        new: float | Scheduler | None,
    ) -> None:
        start, swa = firing.start, optimizer.swa
        self.optimizer, self.event = optimizer, f"scheduler/{optimizer.name}"
        self.swa_start: int = firing.marking("swa_start").when(swa.start) if swa else NEVER
        averaging = earlier is not None and earlier.swa_start <= start
        if averaging and new is not None:
            raise ConfigError(
                f"SWA sets the rate of {optimizer.name!r} from batch {self.swa_start}; leave lr out."
            )
        new = new if earlier else optimizer.lr
        self.lr: float | Scheduler | None = earlier.lr if earlier and new is None else new

        # Until SWA has begun, its term is worked out afresh.
        self.terms: list[Term] = (
            [t for t in earlier.terms if averaging or t.event == self.event] if earlier else []
        )
        if new is not None:
            firing.replace(self.event)
            self.terms.append(_term(new, self.event, rulers, start))
        elif self.terms:
            self.terms[-1] = _stretched(self.terms[-1], rulers, start)

        self.ticks: dict[str, Points] = dict(earlier.ticks) if earlier else {}
        self._add(
            self.event,
            _steps(self.event, self.lr, stepped, firing).within(-1, self.swa_start),
            start,
        )
        if not swa:
            return
        clock = firing.clock
        self.every: Cadence = (
            earlier.every if earlier and averaging else _from_start(swa, clock, self.swa_start)
        )
        self._add_swa(swa, stepped, firing)
        if self.terms and not averaging and self.swa_start <= clock.end:
            self.terms.append(self._swa_term(swa, clock, rulers))

    def _add(self, event: str, ticks: Points, start: int) -> None:
        self.ticks[event] = (
            continued(self.ticks[event], ticks, start) if event in self.ticks else ticks
        )

    def _add_swa(self, swa: SWA, stepped: Points, firing: Firing) -> None:
        averages = firing.counted("swa_average", self.every)
        steps = (
            _steps("swa_scheduler", swa.lr, stepped, firing)
            if isinstance(swa.lr, Scheduler)
            else averages
        )
        self._add("swa_scheduler", steps.within(self.swa_start), firing.start)
        self._add("swa_average", averages.within(self.swa_start), firing.start)
        if swa.batch_norm:
            end = firing.clock.end
            self._add(
                "swa_batch_norm",
                only(end) if self.ticks["swa_average"].count(end) else NOTHING,
                firing.start,
            )

    def _swa_term(self, swa: SWA, clock: Clock, rulers: Rulers) -> Term:
        if isinstance(swa.lr, Scheduler):
            return _term(swa.lr, "swa_scheduler", rulers, self.swa_start)
        return _anneal(swa, self.rate(clock).lr_at(self.swa_start), rulers, self.swa_start)

    @property
    def events(self) -> Mapping[str, Points]:
        """The ticks of each event that this optimizer has: without a Scheduler, nothing steps one."""
        scheduled = any(
            term.event == self.event and isinstance(term.source, Scheduler) for term in self.terms
        )
        return {
            name: ticks for name, ticks in self.ticks.items() if scheduled or name != self.event
        }

    def rate(self, clock: Clock) -> LRSchedule:
        return LRSchedule(
            clock.counter(f"{self.optimizer.name} steps"),
            [self._regime(term, clock) for term in self.terms],
        )

    def _regime(self, term: Term, clock: Clock) -> LRPhase:
        ticks, legs = self.ticks[term.event], term.shape.legs
        if (
            term.axis == "epochs" and clock.epochs
        ):  # put the legs on the clock, so that readings stay whole numbers
            lines = clock.epochs.lines(term.begin, clock.end)
            return LRPhase(
                term.begin,
                [leg for at, done, pace in lines for leg in rescaled(legs, done, at, pace)],
                ALL,
                ticks,
            )
        follows = (
            not term.source.every
            if isinstance(term.source, Scheduler)
            else term.event == self.event
        )
        in_step = (
            self.optimizer.repeats if follows and term.axis == f"{self.optimizer.name} steps" else 0
        )
        return LRPhase(
            term.begin, legs, clock.counter(term.axis) if term.axis else ticks, ticks, in_step
        )


def _steps(event: str, lr: float | Scheduler | None, stepped: Points, firing: Firing) -> Points:
    if not isinstance(lr, Scheduler):
        return NOTHING
    return firing.counted(event, lr.every) if lr.every else stepped.within(firing.start)


def _term(lr: float | Scheduler, event: str, rulers: Rulers, begin: int) -> Term:
    if not isinstance(lr, Scheduler):
        return Term(begin, lr, event, rulers(None, begin).axis, Shape([Segment(0, lr)], 0, 0, None))
    ruler = rulers(lr.curve.on, begin)
    shape = shape_of(lr.curve, ruler)
    return Term(begin, lr, event, ruler.axis, shape, _ends_with_run(lr, shape, ruler))


def _ends_with_run(lr: Scheduler, shape: Shape, ruler: Ruler) -> bool:
    """By its words, even if a chain's first parts outlast the run; or because its length is the run's."""
    return lr.curve.until == share(1) or shape.end == ruler.clock.value_at(
        ruler.axis, ruler.clock.end
    )


def _stretched(term: Term, rulers: Rulers, start: int) -> Term:
    """A curve that ends with the run, and by its own words still should, is stretched to the new end."""
    if not term.ends_with_run:
        return term
    assert isinstance(term.source, Scheduler)
    ruler = rulers(term.axis, term.begin)
    fresh = shape_of(term.source.curve, ruler)
    if not _ends_with_run(term.source, fresh, ruler):
        return attrs.evolve(term, ends_with_run=False)
    now, end = (ruler.clock.value_at(term.axis, tick) for tick in (start, ruler.clock.end))
    return attrs.evolve(term, shape=term.shape.stretched(now, end, fresh))


def _from_start(swa: SWA, clock: Clock, start: int) -> Cadence:
    if isinstance(swa.every, Cadence):
        return swa.every
    unit, step = clock.absolute(swa.every)
    if start > clock.end or not step:
        return Every(swa.every)
    origin = clock.value_at(unit, start)
    origin = math.floor(origin) if unit == "epochs" and step.denominator == 1 else origin
    return Every(Amount(step, unit), start=Amount(origin + step, unit))


def _anneal(swa: SWA, rate: float, rulers: Rulers, begin: int) -> Term:
    """As torch's SWALR: from the rate in force to SWA's, in steps at `every`."""
    zero: Number
    end: Number
    if isinstance(swa.every, Amount) and (swa.every.unit, swa.every.share) == (
        swa.anneal.unit,
        swa.anneal.share,
    ):
        axis, zero, end = "", 0, Fraction(swa.anneal.value, swa.every.value)
    else:
        ruler = rulers(swa.anneal.unit, begin)
        axis, zero, end = ruler.axis, ruler.zero, ruler.after(swa.anneal)
    return Term(
        begin,
        swa.lr,
        "swa_scheduler",
        axis,
        Shape(fall(zero, end, rate, swa.lr, swa.shape), zero, zero, None),  # type: ignore[arg-type]
    )
