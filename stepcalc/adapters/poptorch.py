"""Run a plan's device calls in PopTorch.

This is tested against a stand-in for PopTorch on the CPU. It has not run on an IPU.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import torch
from torch.optim.swa_utils import AveragedModel

from stepcalc.adapters._loops import (
    EventDispatcher,
    Handler,
    LoopProgress,
    loader_ran_out,
    parse_state,
    validate_averaged,
)
from stepcalc.adapters._program import Program, build_program
from stepcalc.adapters.torch.loaders import MapDataset, validate_loader_arguments
from stepcalc.adapters.torch.sampler import PlanSampler, sample_order
from stepcalc.adapters.torch.scheduler import PlanLR
from stepcalc.analysis.call_boundaries import host_events
from stepcalc.analysis.device_calls import DeviceCalls
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.files.store import dumps
from stepcalc.model.data import Batch
from stepcalc.planning.clock import Position
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.results import Resume

if TYPE_CHECKING:
    from poptorch import DataLoader, Options, PoplarExecutor

__all__ = ["Loop", "batch_of", "options_for"]

_STATE_KEYS = {"run", "updates_per_call", "done", "order", "random"}


def options_for(calls: DeviceCalls, options: Options | None = None) -> Options:
    """Make the `poptorch.Options` that run these device calls.

    Args:
        calls: The result of `sc.device_calls`. The replicas of its Batch are those of all
            processes together.
        options: Options to copy all other settings from. They are not changed.

    Returns:
        New options with the calls' device iterations, gradient accumulation and replicas.

    Raises:
        ConfigError: If the calls differ in shape, which a compiled program cannot follow.

    Examples:
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.poptorch import options_for
        >>> batch = sc.Batch(4, replicas=2, accumulation=8)
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=batch, length="300 updates"))
        >>> options = options_for(sc.device_calls(plan, most=128, short_last=False))
        >>> options.device_iterations, options.replication_factor
        (100, 2)
        >>> options.Training.gradient_accumulation
        8
    """
    import poptorch

    options = poptorch.Options() if options is None else options.clone()
    program = _build_program(calls, options)
    options.deviceIterations(program.updates_per_call)
    options.Training.gradientAccumulation(program.batch.accumulation)
    # PopRun sets the replication factor itself, and objects if it is set again.
    replicas = len(program.ranks)
    if options.replication_factor != replicas:
        options.replicationFactor(replicas)
    return options


def batch_of(options: Options, micro: int, *, sequence_length: int | None = None) -> Batch:
    """Describe existing `poptorch.Options` as a Batch.

    Args:
        options: The options.
        micro: The `batch_size` of the `poptorch.DataLoader`.
        sequence_length: The tokens in a sample, if the run counts tokens.

    Returns:
        The Batch, with the replicas of all processes together.

    Examples:
        >>> import poptorch
        >>> from stepcalc.adapters.poptorch import batch_of
        >>> options = poptorch.Options().replicationFactor(4)
        >>> _ = options.Distributed.configureProcessId(0, 2)
        >>> print(batch_of(options, 16))
        16 x 8 replicas x 1 accumulated = 128 samples
    """
    _validate_no_input_groups(options)
    return Batch(
        micro,
        replicas=options.replication_factor * options.Distributed.numProcesses,
        accumulation=options.Training.gradient_accumulation,
        sequence_length=sequence_length,
    )


class Loop:
    """Train a `poptorch.trainingModel` call by call, and run your handlers between calls.

    Each call keeps the learning rate that the plan gives its first update. The loss is left as
    the model returns it, because PopTorch reduces it over the accumulation and the replicas.
    In the handler of any event but "log", the host has the device's current weights.

    Args:
        calls: The result of `sc.device_calls`.
        model: A `poptorch.trainingModel`, built with `options_for(calls)`.
        optimizer: The optimizer that the model was built with.
        averaged: `AveragedModel(model)`, if the plan has SWA.

    Attributes:
        plan: The plan that the loop follows. After `load_state_dict`, it is the rest of the run.
        position: The counters after the latest call.
        output: What the latest call returned.

    Examples:
        >>> import poptorch
        >>> import torch
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.poptorch import Loop, options_for
        >>> class Net(torch.nn.Linear):
        ...     def forward(self, x):
        ...         return poptorch.identity_loss(super().forward(x) ** 2, "mean")
        >>> events = {"log": "3 updates"}
        >>> run = sc.Run(data=sc.Data(12), batch=sc.Batch(2), length="1 epoch", events=events)
        >>> calls = sc.device_calls(sc.plan(run))
        >>> net = Net(1, 1)
        >>> optimizer = poptorch.optim.SGD(net.parameters(), lr=0.1)
        >>> model = poptorch.trainingModel(net, options_for(calls), optimizer)
        >>> loop = Loop(calls, model, optimizer)
        >>> loop.run(loop.loader(torch.rand(12, 1)), {"log": print})
        Event(name='log', at=3, step=3, index=0)
        Event(name='log', at=6, step=6, index=1)
    """

    plan: Plan
    position: Position
    output: object

    def __init__(
        self,
        calls: DeviceCalls,
        model: PoplarExecutor,
        optimizer: torch.optim.Optimizer,
        *,
        averaged: AveragedModel | None = None,
    ) -> None:
        if not hasattr(model, "setOptimizer"):
            raise ConfigError(
                f"Loop(model={short_repr(model)}): "
                "pass poptorch.trainingModel(model, options, optimizer)."
            )
        self._program = _build_program(calls, model.options)
        _validate_options(model.options, self._program)
        validate_averaged(calls.plan, averaged)
        self._model = model
        self._optimizer = optimizer
        self._averaged = averaged
        self._start(LoopProgress(calls.plan), rng_state=None)

    def _start(self, progress: LoopProgress, rng_state: list[int] | None) -> None:
        self.plan = progress.plan
        self.position = progress.plan.start
        self.output = None
        self._progress = progress
        self._pending_rng_state = rng_state  # the device takes it only once the model is compiled
        self._stop_requested = False

    def loader(
        self, dataset: MapDataset, *, seed: int = 0, shuffle: bool = True, **options: object
    ) -> DataLoader:
        """Make a loader for the rest of the run.

        Args:
            dataset: A map-style dataset, with as many samples as the run's Data.
            seed: The seed of the shuffle. Give all processes the same one.
            shuffle: Whether to shuffle each epoch.
            **options: More arguments for `poptorch.DataLoader`, such as `num_workers`.

        Returns:
            A `poptorch.DataLoader` whose one pass gives each remaining call its samples.
        """
        import poptorch

        program = self._program
        plan = self._progress.remaining_plan()
        validate_loader_arguments(program.run.data, dataset, options)
        replicas = [PlanSampler(plan, rank, seed, shuffle=shuffle) for rank in program.ranks]
        return poptorch.DataLoader(
            self._model.options,
            dataset,
            batch_size=program.batch.micro,
            sampler=_CallSampler(program=program, start=plan.start, replicas=replicas),
            auto_distributed_partitioning=False,
            **options,
        )

    def run(self, loader: Iterable[object], on: Mapping[str, Handler] | None = None) -> None:
        """Train to the end of the plan, or until `stop` is called.

        Args:
            loader: The input of each remaining call, as a tensor, a tuple or a dict.
            on: A handler for each event name that you want to act on. It gets the Event.
        """
        self._stop_requested = False
        plan = self._progress.remaining_plan()
        handlers = on or {}
        _validate_between_calls(plan, handlers)
        dispatcher = EventDispatcher(
            plan,
            handlers,
            model=self._model.model,
            averaged=self._averaged,
            progress=self._progress,
        )
        self._adopt_loader(loader, plan)
        scheduler = PlanLR(self._optimizer, plan) if internals(plan).lr_schedules else None

        inputs = iter(loader)
        for position, events in self._program.boundaries(plan, _events_between_calls(plan)):
            if position != self.position:
                self._call_device(next(inputs, None), scheduler)
                self.position = position
            for event in events:
                if _needs_weights(event, dispatcher):
                    self._model.copyWeightsToHostIfNeeded()
                dispatcher.fire(event)
            self._progress.last_done = position
            if self._stop_requested:
                break
        self._model.copyWeightsToHostIfNeeded()

    def stop(self) -> None:
        """Make `run` return once the events after this call are done. Call it in every process."""
        self._stop_requested = True

    def state_dict(self) -> dict[str, object]:
        """Return what a checkpoint needs beside the model and the optimizer.

        In a handler, that event counts as done, and those after it as still to come.

        Returns:
            The run, the place in it, the loader's seed and this process's device random state.
        """
        last_done = self._progress.dump_last_done()
        self._model.copyWeightsToHostIfNeeded()
        rng_state = self._pending_rng_state
        if not rng_state and self._model.isCompiled():
            rng_state = self._model.rng_state
        return {
            "run": dumps(self._program.run),
            "updates_per_call": self._program.updates_per_call,
            "done": last_done,
            "order": self._progress.sample_order,
            "random": rng_state,
        }

    def load_state_dict(self, state: Mapping[str, object]) -> Resume:
        """Go on from a saved state. Make the loader after this.

        Args:
            state: What `state_dict` returned, under the same device calls.

        Returns:
            The Resume, whose plan becomes `loop.plan`.
        """
        saved = parse_state(state, _STATE_KEYS)
        resume = self._program.resume(
            saved.last_done, run=saved.run, updates_per_call=saved.entries["updates_per_call"]
        )
        progress = LoopProgress(resume.plan, saved.last_done, saved.sample_order)
        self._start(progress, rng_state=saved.entries["random"])
        return resume

    def _adopt_loader(self, loader: Iterable[object], plan: Plan) -> None:
        """If `loop.loader` made the loader, check that it goes on from where the loop is."""
        sampler = getattr(loader, "sampler", None)
        if not isinstance(sampler, _CallSampler):
            return
        if sampler.start != plan.start or sampler.program != self._program:
            raise ConfigError(
                "run(loader=...): it was made for another plan or start; "
                "make it with loop.loader(dataset), after any load_state_dict and for each run."
            )
        self._progress.continue_in_order(sample_order(sampler.replicas[0]))

    def _call_device(self, item: object, scheduler: PlanLR | None) -> None:
        if item is None:
            raise loader_ran_out(f"update {self.position.updates:,}")
        args, kwargs = _to_arguments(item)
        self._validate_input_size([*args, *kwargs.values()])

        if scheduler is not None:
            (steps_done,) = self.position.steps.values()
            scheduler.step(steps_done)
        self._model.setOptimizer(self._optimizer)  # this sends the learning rate to the device

        if self._pending_rng_state:
            if not self._model.isCompiled():
                self._model.compile(*args, **kwargs)
            self._model.rng_state = self._pending_rng_state
            self._pending_rng_state = None
        self.output = self._model(*args, **kwargs)

    def _validate_input_size(self, inputs: Iterable[object]) -> None:
        """Given another number of samples, PopTorch would silently use another micro-batch size."""
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        if not tensors:
            return
        shape = tuple(tensors[0].shape)
        samples = self._program.samples_per_call
        if shape[:1] != (samples,):
            raise ConfigError(
                f"run(loader=...): after update {self.position.updates:,} it gave an input of "
                f"shape {shape}, but a call takes {samples:,} samples; use loop.loader(dataset)."
            )


@attrs.frozen(kw_only=True, eq=False)
class _CallSampler:
    """One process's samples, in the order that PopTorch splits them: by batch, then by replica."""

    program: Program
    start: Position
    replicas: Sequence[PlanSampler]

    def __iter__(self) -> Iterator[int]:
        for micro_batches in zip(*self.replicas):
            yield from itertools.chain(*micro_batches)

    def __len__(self) -> int:
        return self.program.samples_after(self.start)


def _build_program(calls: DeviceCalls, options: Options) -> Program:
    _validate_no_input_groups(options)
    distributed = options.Distributed
    return build_program(calls, process=distributed.processId, processes=distributed.numProcesses)


def _validate_no_input_groups(options: Options) -> None:
    if options.input_group_size != 1:
        raise NotModelled(
            "inputReplicaGrouping: replicas that share their input are not modelled; leave it out."
        )


def _validate_options(options: Options, program: Program) -> None:
    needed = (program.updates_per_call, len(program.ranks), program.batch.accumulation)
    actual = (
        options.device_iterations,
        options.replication_factor,
        options.Training.gradient_accumulation,
    )
    if actual != needed:
        raise ConfigError(
            f"Loop(model=...): its device iterations, replicas and accumulation are {actual}, "
            f"but the calls need {needed}; build it with options_for(calls)."
        )


def _events_between_calls(plan: Plan) -> list[str]:
    names = host_events(plan)
    if "swa_batch_norm" in plan.events:  # it ends the run, so it always follows a call
        names.append("swa_batch_norm")
    return names


def _validate_between_calls(plan: Plan, handlers: Mapping[str, Handler]) -> None:
    between_calls = _events_between_calls(plan)
    for name in handlers:
        if name in plan.events and name not in between_calls:
            raise ConfigError(
                f"run(on=...): {name!r} happens inside calls, where the host cannot act; "
                "give the Run an event of its own, as in events={'validation': '1 epoch'}."
            )


def _needs_weights(event: Event, dispatcher: EventDispatcher) -> bool:
    """Whether the device's weights must be copied to the host before an event."""
    if event.name == "log":  # logs are frequent, and a copy is slow
        return False
    return event.name == "swa_average" or dispatcher.has_handler(event)


def _to_arguments(item: object) -> tuple[Sequence[object], Mapping[str, object]]:
    """A loader's item as the model's positional and keyword arguments."""
    if isinstance(item, Mapping):
        return (), item
    if isinstance(item, (list, tuple)):
        return item, {}
    return [item], {}
