"""A learning rate that goes on through resumes, in the runs of `resume_model.RunModel`."""

from fractions import Fraction

from tests.helpers.simulator.curves import ENDLESS_KINDS, one_cycle_peak, resolve_curve
from tests.helpers.simulator.learning_rates import is_scheduler, scheduler_ticks


class LRModel:
    """A number or a Scheduler of the optimizer "model", which takes over at tick `start`.

    Attributes:
        step_ticks: The ticks at which the scheduler steps.
    """

    def __init__(self, model, lr, start):
        self.lr = lr
        self.start = start
        self.step_ticks = set()
        if not is_scheduler(lr):
            return
        curve = self._resolve(model)
        self._unit = curve.axis.unit
        self._lr_at_value = curve.lr
        self._end = curve.axis.final_value
        self._warmup_end = curve.parts[0].warmup_end
        if lr.curve.kind == "one_cycle":  # its rise is its warm-up
            start_value = curve.parts[0].start
            self._warmup_end = one_cycle_peak(lr.curve, self._unit, start_value, self._end)
        self._ends_with_run = self._would_end_with(model)
        self._update_step_ticks(model)

    def lr_at(self, model, tick):
        if not is_scheduler(self.lr):
            return self.lr
        steps_so_far = [step for step in self.step_ticks if step <= tick]
        last_step = max(steps_so_far, default=self.start)
        return self._lr_at_value(model.rows[last_step][self._unit])

    def resume(self, model):
        """Go on in the run that a resume has made."""
        if not is_scheduler(self.lr):
            return
        self._update_step_ticks(model)
        if not self._would_end_with(model):
            self._ends_with_run = False  # and a later resume does not bring that back
        if self._ends_with_run:
            self._move_end(model)

    def _resolve(self, model):
        return resolve_curve(
            self.lr.curve,
            optimizer="model",
            start_tick=self.start,
            counters=model.counters,
            extended=model.extended,
        )

    def _would_end_with(self, model):
        """Whether the curve, laid out afresh in this run, ends exactly where the run does."""
        if "until" not in self.lr.curve.settings:
            return self.lr.curve.kind not in ENDLESS_KINDS
        curve = self._resolve(model)
        return curve.parts[-1].end == curve.axis.final_value

    def _update_step_ticks(self, model):
        past = {tick for tick in self.step_ticks if tick <= model.now}
        due = scheduler_ticks(model.counters, self.lr, "model")
        future = {tick for tick in due if tick > self.start and tick in model.remaining_ticks}
        self.step_ticks = past | future

    def _move_end(self, model):
        """Stretch what is left of the curve after its warm-up, so that it ends with the run."""
        now = model.rows[model.now][self._unit]
        new_end = model.rows[-1][self._unit]
        pivot = max(now, self._warmup_end)
        if new_end <= pivot:
            return
        if self._end > pivot:
            self._splice(pivot, new_end, source=self._lr_at_value, span=(pivot, self._end))
        elif now < self._warmup_end:
            # Nothing came after the warm-up, so take it from a run that was always this long.
            fresh = LRModel(model, self.lr, self.start)
            if fresh._warmup_end < new_end:
                decay = (fresh._warmup_end, new_end)
                self._splice(pivot, new_end, source=fresh._lr_at_value, span=decay)

    def _splice(self, pivot, new_end, *, source, span):
        """From `pivot` to `new_end`, follow this span of the function `source`."""
        earlier = self._lr_at_value
        span_start, span_end = span
        speed = Fraction(span_end - span_start, new_end - pivot)

        def lr_at_value(value):
            if value < pivot:
                return earlier(value)
            return source(span_start + (value - pivot) * speed)

        self._lr_at_value = lr_at_value
        self._end = new_end
