"""Device calls as a program that is compiled once runs them: all of one shape, with the host's events between."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import attrs

from stepcalc._run.resume import resume
from stepcalc.adapters._feed import layout_of
from stepcalc.analysis.device_calls import DeviceCalls
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import Batch
from stepcalc.model.run import Run
from stepcalc.planning.clock import Position
from stepcalc.planning.events import Event, in_order
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.results import Resume
from stepcalc.tables import pluralize


@attrs.frozen
class Program:
    """One process's part in calls of `updates` updates: it drives the replicas with these `ranks`.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(2, replicas=8, accumulation=3), length="50 updates")
    >>> program = Program.of(sc.device_calls(sc.plan(run), most=10), process=1, processes=2)
    >>> program.ranks, program.samples
    (range(4, 8), 240)
    """

    plan: Plan
    run: Run
    updates: int
    batch: Batch
    ranks: range

    @staticmethod
    def of(calls: DeviceCalls, process: int, processes: int) -> Program:
        if not isinstance(calls, DeviceCalls):
            raise ConfigError(
                f"calls={short_repr(calls)}: that is not a DeviceCalls; pass sc.device_calls(plan)."
            )
        if not 0 <= process < processes:
            raise ConfigError(
                f"process id {process}: there are {processes} processes; give an id below that, from 0."
            )
        run = calls.plan.run
        if run is None:
            raise ConfigError(
                "calls=...: their plan is a framework's, which runs its own loop; use the plan of a Run."
            )
        batch = _one_batch(calls, run)
        each, rest = divmod(batch.replicas, processes)
        if rest:
            raise ConfigError(
                f"Batch(replicas={batch.replicas}): they do not divide among {processes} processes; "
                "count the replicas of all processes together."
            )
        return Program(
            calls.plan,
            run,
            calls.updates_per_call,
            batch,
            range(process * each, (process + 1) * each),
        )

    @property
    def samples(self) -> int:
        """What this process feeds to one call."""
        return self.updates * self.batch.accumulation * len(self.ranks) * self.batch.micro

    def samples_after(self, start: Position) -> int:
        return (self.plan.end.updates - start.updates) // self.updates * self.samples

    def stops(self, rest: Plan, names: Collection[str]) -> Iterator[tuple[Position, list[Event]]]:
        """The start of the rest of the plan and then the end of each call, with the events of these names there."""
        timeline = in_order(
            [rule for rule in internals(rest).rules if rule.name in names], rest.end.batches
        )
        event = next(timeline, None)
        for tick in range(
            rest.start.batches, rest.end.batches + 1, self.updates * self.batch.accumulation
        ):
            due = []
            while event and event.at <= tick:
                due.append(event)
                event = next(timeline, None)
            yield internals(rest).clock.position(tick), due

    def resume(self, run: object, updates: int, mark: Event | Position) -> Resume:
        """The rest of the plan, from a checkpoint that was made of `run` in calls of `updates`."""
        fix = "plan it as it was; to change it, make new calls from sc.resume and load only the model and optimizer."
        if run != self.run:
            raise ConfigError(f"load_state_dict: the state is from another run; {fix}")
        if (
            updates != self.updates
            or (self.plan.at(mark).updates - self.plan.start.updates) % updates
        ):
            raise ConfigError(
                f"load_state_dict: the state is from other calls, of {pluralize(updates, 'update')}; {fix}"
            )
        return resume(self.plan, mark)


def _one_batch(calls: DeviceCalls, run: Run) -> Batch:
    """The batch of every call, or an error that says which call differs and which setting avoids that."""
    start, end, layout = calls.plan.start, calls.plan.end, layout_of(calls.plan)
    batch, made = layout.phase_at(start.batches).batch, end.updates - start.updates
    optimizer, *others = run.optimizers
    if (
        others
        or optimizer.repeats > 1
        or end.steps[optimizer.name] - start.steps[optimizer.name] != made
    ):
        raise ConfigError(
            "Run(optimizers=...): a compiled program steps one optimizer once in each update; "
            "plan one Optimizer, with no every= or repeats=."
        )
    for phase, low, high in layout.stretches(start.batches, end.batches):
        if low < high and phase.batch != batch:
            raise ConfigError(
                f"Run(batch=...): the batch changes after batch {low:,}, but a compiled program has one shape; "
                f"plan one Batch with length='{low} batches', then sc.resume with the next and compile again."
            )
    if end.samples - start.samples != (end.batches - start.batches) * batch.micro * batch.replicas:
        raise ConfigError(
            "Data(last_batch='keep'): an epoch's last batch is short, and a compiled program has one shape; "
            "use last_batch='drop' or 'fill'."
        )
    if end.batches - start.batches != made * batch.accumulation:
        raise ConfigError(
            f"Batch(accumulation={batch.accumulation}): an update has fewer batches than that, and a compiled program "
            "has one shape; use Data(leftover='drop') or leftover='carry', and give the length in updates."
        )
    if made % calls.updates_per_call:
        raise ConfigError(
            f"the last call has {pluralize(made % calls.updates_per_call, 'update')} of {calls.updates_per_call:,}, "
            "and a compiled program has one length; use sc.device_calls(plan, short_last=False)."
        )
    return batch
