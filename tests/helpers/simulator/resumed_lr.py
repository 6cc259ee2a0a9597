"""A learning rate that goes on through resumes, in the runs of `resume_model.RunModel`.

A curve is a list of pieces, each a plain function. A resume wraps those functions in new ones.
"""

import math
from fractions import Fraction

import attrs

from tests.helpers.simulator.curves import ENDLESS_KINDS, resolve_curve, resolve_part
from tests.helpers.simulator.learning_rates import is_scheduler, scheduler_ticks


@attrs.frozen(kw_only=True)
class Piece:
    """One curve of a chain, or a single curve. `lr` is a function of the axis's value."""

    curve: object
    lr: object
    start: Fraction
    warmup_end: Fraction
    decay_start: Fraction
    end: Fraction
    milestones: list


def to_piece(curve, part):
    return Piece(
        curve=curve,
        lr=part.lr,
        start=part.start,
        warmup_end=part.warmup_end,
        decay_start=part.decay_start,
        end=part.end,
        milestones=part.milestones,
    )


def chain_lr(pieces, value):
    started = [piece for piece in pieces if piece.start <= value]
    return started[-1].lr(value)


def spliced(before, after, *, pivot, source_start, speed):
    """`before` up to `pivot`, and then `after` from `source_start` on, at another speed."""

    def lr(value):
        if value < pivot:
            return before(value)
        return after(source_start + (value - pivot) * speed)

    return lr


def stretched(piece, pivot, factor):
    def move(value):
        return value if value <= pivot else pivot + (value - pivot) * factor

    return attrs.evolve(
        piece,
        lr=spliced(piece.lr, piece.lr, pivot=pivot, source_start=pivot, speed=1 / factor),
        start=move(piece.start),
        warmup_end=move(piece.warmup_end),
        decay_start=move(piece.decay_start),
        end=move(piece.end),
        milestones=[move(milestone) for milestone in piece.milestones],
    )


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
        self._curves = lr.curve.settings.get("curves", [lr.curve])
        resolved = self._resolve(model)
        self._unit = resolved.axis.unit
        self._pieces = list(map(to_piece, self._curves, resolved.parts))
        self._earlier_pieces = []  # each resume's tick, and the pieces before it
        self._laid_out_until = resolved.axis.final_value
        self._last_position = model.position(model.end)
        self._ends_with_run = self._would_end_with(model)
        self._update_step_ticks(model)

    def lr_at(self, model, tick):
        if not is_scheduler(self.lr):
            return self.lr
        steps_so_far = [step for step in self.step_ticks if step <= tick]
        last_step = max(steps_so_far, default=self.start)
        value = model.rows[last_step][self._unit]
        for resume_tick, pieces in self._earlier_pieces:
            if last_step < resume_tick:
                return chain_lr(pieces, value)
        return chain_lr(self._pieces, value)

    def resume(self, model):
        """Go on in the run that a resume has made."""
        if not is_scheduler(self.lr):
            return
        self._update_step_ticks(model)
        if not self._would_end_with(model):
            self._ends_with_run = False  # and a later resume does not bring that back
        last_position = model.position(model.end)
        if self._ends_with_run and last_position != self._last_position:
            self._move_end(model)
        self._last_position = last_position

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
        last = self._curves[-1]
        until = last.settings.get("until")
        if until is None:
            is_endless = last.kind in ENDLESS_KINDS and last.kind != "multi_step"
            return not is_endless or len(self._curves) > 1
        if until.share and until.value == 1 and until.unit == "run":
            return True
        resolved = self._resolve(model)
        return resolved.parts[-1].end == resolved.axis.final_value

    def _update_step_ticks(self, model):
        past = {tick for tick in self.step_ticks if tick <= model.now}
        due = scheduler_ticks(model.counters, self.lr, "model")
        future = {tick for tick in due if tick > self.start and tick in model.remaining_ticks}
        self.step_ticks = past | future

    def _move_end(self, model):
        axis = self._resolve(model).axis
        move = Move(self._pieces, axis, start_tick=self.start, now=axis.value_at(model.now))
        if move.pivot < axis.final_value:
            self._earlier_pieces.append((model.now, self._pieces))
            self._pieces = move.new_pieces(old_run_end=self._laid_out_until)
            self._laid_out_until = axis.final_value


class Move:
    """One move of the run's end, made when the axis is at `now`.

    Attributes:
        done: The pieces that are over.
        current: The piece under way.
        later: The pieces still to come.
        pivot: The value up to which nothing changes.
    """

    def __init__(self, pieces, axis, *, start_tick, now):
        self._pieces = pieces
        self._axis = axis
        self._start_tick = start_tick
        self._now = now
        self.done = []
        self.current, *self.later = pieces
        while self.later and self._is_over(self.current):
            self.done.append(self.current)
            self.current = self.later.pop(0)
        warmup_end = self.current.warmup_end
        if self.later:
            warmup_end = min(warmup_end, self.current.end)
        self.pivot = max(now, warmup_end)

    def new_pieces(self, old_run_end):
        run_end = self._axis.final_value
        moved = self._moved_current()
        pieces = [*self.done, moved or self.current]
        for piece in self.later:
            fresh = self._lay_out(piece, start=pieces[-1].end)
            pieces.append(to_piece(piece.curve, fresh))

        last = pieces[-1]
        is_cut_off = last.end < math.inf and last.warmup_end >= run_end
        had_room = self._pieces[-1].warmup_end < old_run_end
        if not (self.later and had_room and (moved is None or is_cut_off)):
            return pieces

        factor = Fraction(run_end - self.pivot, old_run_end - self.pivot)
        pieces = list(self.done)
        for old in [self.current, *self.later]:
            piece = stretched(old, self.pivot, factor)
            if self._keeps_its_decay(piece) and max(self._now, piece.warmup_end) < piece.end:
                piece = self._with_decay_before(piece, piece.end)
            pieces.append(piece)
        return pieces

    def _is_over(self, piece):
        if piece.end == self._now:
            return not self._is_plateau(piece)
        return piece.end < self._now

    def _is_plateau(self, piece):
        if piece.curve.kind != "constant" or piece.end < piece.warmup_end:
            return False
        start = max(self._now, piece.warmup_end)
        upcoming = self._lay_out(self.later[0], start=start)
        first_lrs = {chain_lr(self._pieces, piece.end), upcoming.lr(start)}
        return upcoming.end > start and first_lrs == {piece.curve.settings["peak"]}

    def _tick_at(self, piece, start):
        """The tick from which a piece's amounts count, if it starts at this value."""
        if piece is self._pieces[0]:
            return self._start_tick
        return max(self._start_tick, self._axis.row_at(self._axis.unit, start)["batches"])

    def _lay_out(self, piece, *, start, end=None):
        """A piece's curve, as it would be in a new run."""
        if piece is self._pieces[-1] and piece.end < math.inf:
            end = max(start, self._axis.final_value)
        return resolve_part(piece.curve, self._axis, self._tick_at(piece, start), start, end)

    def _moved_current(self):
        """The piece under way with its new end, or None if that end has gone by."""
        piece = self.current
        settings = piece.curve.settings
        end = self._lay_out(piece, start=piece.start).end
        if self.later:
            if settings.get("warmup") == settings["until"]:
                return piece
            if self._is_plateau(piece):
                return attrs.evolve(piece, end=max(self.pivot, end))
            if end <= self.pivot:
                return None
            if end <= piece.warmup_end:
                return attrs.evolve(piece, end=end)
        if end == math.inf and piece.milestones:
            return self._with_moved_milestones(piece)
        if end == math.inf or self._now >= max(piece.warmup_end, piece.end):
            return piece
        if self._keeps_its_decay(piece):
            return self._with_decay_before(piece, end)
        return self._stretched_to(piece, end)

    def _with_moved_milestones(self, piece):
        fresh = self._lay_out(piece, start=piece.start)
        milestones = []
        for old, new in zip(piece.milestones, fresh.milestones):
            has_happened = old <= self._now
            milestones.append(old if has_happened else max(new, self._now))
        part = attrs.evolve(fresh, warmup_end=piece.warmup_end, milestones=milestones)
        return to_piece(piece.curve, part)

    def _stretched_to(self, piece, end):
        pivot = max(self._now, piece.warmup_end)
        if pivot < piece.end:
            return stretched(piece, pivot, Fraction(end - pivot, piece.end - pivot))
        # Nothing came after the warm-up, so take it from a run that was always this long.
        fresh = self._lay_out(piece, start=piece.start, end=end)
        if fresh.warmup_end >= end:
            return piece
        speed = Fraction(end - fresh.warmup_end, end - pivot)
        lr = spliced(piece.lr, fresh.lr, pivot=pivot, source_start=fresh.warmup_end, speed=speed)
        return attrs.evolve(piece, lr=lr, end=end)

    def _keeps_its_decay(self, piece):
        decay = piece.curve.settings.get("decay")
        return decay is not None and not decay.share and self._now <= piece.decay_start

    def _with_decay_before(self, piece, end):
        """The piece with a plateau that lasts until its decay must begin."""
        fresh = resolve_part(piece.curve, self._axis, self._start_tick, piece.start, end)
        latest_start = self._axis.value_before(piece.curve.settings["decay"], self._start_tick, end)
        decay_start = max(self._now, piece.warmup_end, latest_start)
        part = attrs.evolve(fresh, warmup_end=piece.warmup_end, decay_start=decay_start)
        return to_piece(piece.curve, part)
