"""Run a plan's device calls in PopTorch.

This is tested against a stand-in for PopTorch on the CPU. It has not run on an IPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch.optim.swa_utils import AveragedModel

from stepcalc.adapters._call_loaders import build_call_loader, call_source
from stepcalc.adapters._device_optimizer import make_lr_variable, send_optimizer
from stepcalc.adapters._loops import (
    EventDispatcher,
    Handler,
    LoopProgress,
    ResumedLoaderCheck,
    cannot_restart_loader,
    loader_ran_out,
    parse_state,
    validate_averaged,
)
from stepcalc.adapters._program import Program, build_program
from stepcalc.adapters.torch.loaders import MapDataset, validate_in_order
from stepcalc.adapters.torch.scheduler import PlanLR
from stepcalc.analysis.call_boundaries import host_events
from stepcalc.analysis.device_calls import DeviceCalls
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.files.store import dumps
from stepcalc.model.data import Batch
from stepcalc.planning.clock import Position
from stepcalc.planning.moments import Event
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
        optimizer: The optimizer that the model was built with. If it holds its learning rate
            as a constant, the loop marks it as variable, so make the loop before compiling.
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
        if internals(calls.plan).lr_schedules:
            make_lr_variable(model, optimizer, self._program.run)
        self._model = model
        self._optimizer = optimizer
        self._averaged = averaged
        self._loader_check = ResumedLoaderCheck()
        self._stop_requested = False
        self._has_loaded = False
        self._start(LoopProgress(calls.plan), rng_state=None)

    def _start(self, progress: LoopProgress, rng_state: list[int] | None) -> None:
        self.plan = progress.plan
        self.position = progress.plan.start
        self.output = None
        self._progress = progress
        self._pending_rng_state = rng_state  # the device takes it only once the model is compiled

    def loader(
        self,
        dataset: MapDataset | Iterable[object],
        *,
        seed: int = 0,
        shuffle: bool = True,
        **options: object,
    ) -> DataLoader:
        """Make a loader for the rest of the run.

        Args:
            dataset: A map-style dataset, with as many samples as the run's Data, or an
                IterableDataset that yields the whole data, in the same order each time.
            seed: The seed of the shuffle. Give all processes the same one.
            shuffle: Whether to shuffle each epoch of a map-style dataset.
            **options: More arguments for `poptorch.DataLoader`, such as `num_workers`.

        Returns:
            A `poptorch.DataLoader` whose one pass gives each remaining call its samples.
        """
        plan = self._progress.remaining_plan()
        self._loader_check.record_new_loader(plan)
        return build_call_loader(
            plan,
            program=self._program,
            device_options=self._model.options,
            dataset=dataset,
            seed=seed,
            shuffle=shuffle,
            options=options,
        )

    def run(self, loader: Iterable[object], on: Mapping[str, Handler] | None = None) -> None:
        """Train to the end of the plan, or until `stop` is called.

        Args:
            loader: The input of each remaining call, as a tensor, a tuple or a dict.
            on: A handler for each event name that you want to act on. It gets the Event.
        """
        self._stop_requested = False
        self._validate_loader(loader)
        while True:
            progress = self._progress
            with progress.training():
                self._train(loader, on or {})
            if self._stop_requested or not progress.is_replaced:
                break
            loader = self._restart_loader(loader)
        self._model.copyWeightsToHostIfNeeded()

    def _train(self, loader: Iterable[object], handlers: Mapping[str, Handler]) -> None:
        plan = self._progress.remaining_plan()
        _validate_between_calls(plan, handlers)
        dispatcher = EventDispatcher(
            plan,
            handlers,
            model=self._model.model,
            averaged=self._averaged,
            progress=self._progress,
        )
        source = call_source(loader)
        if source is not None:
            self._progress.continue_in_order(source.order)
        self._send_loaded_weights()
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

        In a handler, it rolls the run back: once the handler returns, `run` sends the host's
        weights to the device and goes on from the state. That needs a loader from `loop.loader`.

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
        self._progress.mark_replaced()
        self._loader_check.record_load()
        self._has_loaded = True
        self._start(progress, rng_state=saved.entries["random"])
        return resume

    def _validate_loader(self, loader: Iterable[object]) -> None:
        """Check that the loader goes on from where the loop is."""
        validate_in_order(loader)
        plan = self._progress.remaining_plan()
        source = call_source(loader)
        if source is None:
            done = plan.start.updates // self._program.updates_per_call
            remaining = self._program.calls_after(plan.start)
            self._loader_check.validate(loader, plan, done=done, remaining=remaining)
        elif source.start != plan.start or source.program != self._program:
            raise ConfigError(
                "run(loader=...): it was made for another plan or start; "
                "make it with loop.loader(dataset), after any load_state_dict and for each run."
            )

    def _restart_loader(self, loader: Iterable[object]) -> Iterable[object]:
        """A loader like this one, for the state that a handler loaded."""
        source = call_source(loader)
        if source is None:
            raise cannot_restart_loader()
        if self._model.isCompiled() and not self._pending_rng_state:
            raise ConfigError(
                "load_state_dict: the state was saved before the model was compiled, so it cannot "
                "reset the device; roll back to a later one, or build a new model and loop."
            )
        cast("DataLoader", loader).terminate()
        return source.rebuild(self._progress.remaining_plan())

    def _send_loaded_weights(self) -> None:
        """A compiled model does not see the weights that were loaded into the host's module."""
        if self._has_loaded and self._model.isCompiled() and self._model.isAttachedToDevice():
            self._model.copyWeightsToHostIfNeeded()  # this does nothing if any were loaded
            self._model.copyWeightsToDevice()
        self._has_loaded = False

    def _call_device(self, item: object, scheduler: PlanLR | None) -> None:
        if item is None:
            raise loader_ran_out(f"update {self.position.updates:,}")
        args, kwargs = _to_arguments(item)
        self._validate_input_size([*args, *kwargs.values()])

        if scheduler is not None:
            (steps_done,) = self.position.steps.values()
            scheduler.step(steps_done)
        send_optimizer(self._model, self._optimizer)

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
