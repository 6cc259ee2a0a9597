"""Device calls for a program that is compiled once, so that every call must have one shape."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

import attrs

from stepcalc._run import planner
from stepcalc._run.format_1 import comparable
from stepcalc._run.resume import resume
from stepcalc.adapters._rank_batches import batch_layout, batch_phases
from stepcalc.analysis.device_calls import DeviceCalls
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import Batch
from stepcalc.model.run import Run
from stepcalc.planning.clock import Position
from stepcalc.planning.events import in_order
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.results import Resume
from stepcalc.tables import pluralize

_HOW_TO_CHANGE = (
    "plan it as it was; to change it, make new calls from sc.resume "
    "and load only the model and optimizer."
)


@attrs.frozen(kw_only=True)
class Program:
    """One process's part in the device calls of a run.

    Attributes:
        plan: The plan, with its events between calls.
        run: The plan's Run.
        updates_per_call: The updates in every call.
        batch: The batch of every call, on all processes together.
        ranks: The replicas that this process drives.
    """

    plan: Plan
    run: Run
    updates_per_call: int
    batch: Batch
    ranks: range

    @property
    def batches_per_call(self) -> int:
        return self.updates_per_call * self.batch.accumulation

    @property
    def samples_per_call(self) -> int:
        """The samples that this process feeds to one call."""
        return self.batches_per_call * len(self.ranks) * self.batch.micro

    def calls_after(self, start: Position) -> int:
        return (self.plan.end.updates - start.updates) // self.updates_per_call

    def samples_after(self, start: Position) -> int:
        """The samples that this process feeds to all the calls from `start` on."""
        return self.calls_after(start) * self.samples_per_call

    def boundaries(
        self, remaining: Plan, names: Collection[str]
    ) -> Iterator[tuple[Position, list[Event]]]:
        """The start of the remaining plan and then each call's end, with the named events there."""
        start = remaining.start.batches
        end = remaining.end.batches
        clock = internals(remaining).clock
        # Leaving out the steps inside calls makes the cost that of the calls, not of the updates.
        rules = [rule for rule in internals(remaining).rules if rule.name in names]
        timeline = in_order(rules, end)
        event = next(timeline, None)
        for tick in range(start, end + 1, self.batches_per_call):
            due = []
            while event is not None and event.at <= tick:
                due.append(event)
                event = next(timeline, None)
            yield clock.position(tick), due

    def resume(self, checkpoint: Event | Position, *, run: Run, updates_per_call: int) -> Resume:
        """The rest of the plan from a checkpoint, which was saved by `run` in calls of a size."""
        if comparable(run) != comparable(self.run):
            raise ConfigError(f"load_state_dict: the state is from another run; {_HOW_TO_CHANGE}")
        if run != self.run:
            validate_same_place(self.plan, run, checkpoint)
        if updates_per_call != self.updates_per_call or not self._is_boundary(checkpoint):
            raise ConfigError(
                "load_state_dict: the state is from other calls, "
                f"of {pluralize(updates_per_call, 'update')}; {_HOW_TO_CHANGE}"
            )
        return resume(self.plan, checkpoint)

    def _is_boundary(self, checkpoint: Event | Position) -> bool:
        updates = self.plan.at(checkpoint).updates - self.plan.start.updates
        return updates % self.updates_per_call == 0


def validate_same_place(plan: Plan, saved_run: Run, checkpoint: Event | Position) -> None:
    """Device calls go on from a run under an earlier release's rules only at the very sample."""
    with contextlib.suppress(ConfigError):  # the checkpoint may not be on this plan at all
        saved_start = resume(planner.plan(saved_run), checkpoint).plan.start
        if resume(plan, checkpoint).plan.start == saved_start:
            return
    raise ConfigError(
        "load_state_dict: the state is from an earlier release, whose batch phases or events "
        'fell elsewhere; make the device calls from sc.plan(sc.loads(state["run"])).'
    )


def build_program(calls: DeviceCalls, *, process: int, processes: int) -> Program:
    """One process's program, or an error that names the setting that makes two calls differ.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(2, replicas=8, accumulation=3)
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=batch, length="50 updates"))
        >>> program = build_program(sc.device_calls(plan, most=10), process=1, processes=2)
        >>> program.ranks, program.samples_per_call
        (range(4, 8), 240)
    """
    if not isinstance(calls, DeviceCalls):
        raise ConfigError(
            f"calls={short_repr(calls)}: that is not a DeviceCalls; pass sc.device_calls(plan)."
        )
    if not 0 <= process < processes:
        raise ConfigError(
            f"process id {process}: there are {processes} processes; give an id below that, from 0."
        )
    plan = calls.plan
    if plan.run is None:
        raise ConfigError(
            "calls=...: their plan is a framework's, which runs its own loop; "
            "use the plan of a Run."
        )
    batch = batch_layout(plan).phase_at(plan.start.batches).batch
    _validate_one_step_per_update(plan, plan.run)
    _validate_full_updates(plan, batch)
    _validate_full_calls(calls)

    if batch.replicas % processes:
        raise ConfigError(
            f"Batch(replicas={batch.replicas}): they do not divide among {processes} processes; "
            "count the replicas of all processes together."
        )
    replicas_per_process = batch.replicas // processes
    first_rank = process * replicas_per_process
    return Program(
        plan=plan,
        run=plan.run,
        updates_per_call=calls.updates_per_call,
        batch=batch,
        ranks=range(first_rank, first_rank + replicas_per_process),
    )


def _validate_one_step_per_update(plan: Plan, run: Run) -> None:
    optimizer = run.optimizers[0]
    updates = plan.end.updates - plan.start.updates
    steps = plan.end.steps[optimizer.name] - plan.start.steps[optimizer.name]
    if len(run.optimizers) > 1 or optimizer.repeats > 1 or steps != updates:
        raise ConfigError(
            "Run(optimizers=...): a compiled program steps one optimizer once in each update; "
            "plan one Optimizer, with no every= or repeats=."
        )


def _validate_full_updates(plan: Plan, batch: Batch) -> None:
    """Every update must be a full window of full batches of this one size."""
    for phase_batch, start, _ in batch_phases(plan):
        if phase_batch != batch:
            raise ConfigError(
                f"Run(batch=...): the batch changes after batch {start:,}, but a compiled program "
                f"has one shape; plan one Batch with length='{start} batches', "
                "then sc.resume with the next and compile again."
            )
    samples = plan.end.samples - plan.start.samples
    batches = plan.end.batches - plan.start.batches
    updates = plan.end.updates - plan.start.updates
    if samples != batches * batch.micro * batch.replicas:
        raise ConfigError(
            "Data(last_batch='keep'): an epoch's last batch is short, and a compiled program "
            "has one shape; use last_batch='drop' or 'fill'."
        )
    if batches != updates * batch.accumulation:
        raise ConfigError(
            f"Batch(accumulation={batch.accumulation}): an update has fewer batches than that, "
            "and a compiled program has one shape; "
            "use Data(leftover='drop') or leftover='carry', and give the length in updates."
        )


def _validate_full_calls(calls: DeviceCalls) -> None:
    updates = calls.plan.end.updates - calls.plan.start.updates
    remainder = updates % calls.updates_per_call
    if remainder:
        raise ConfigError(
            f"the last call has {pluralize(remainder, 'update')} of {calls.updates_per_call:,}, "
            "and a compiled program has one length; use sc.device_calls(plan, short_last=False)."
        )
