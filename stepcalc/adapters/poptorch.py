"""Follow a plan's device calls in PopTorch. This is tested against a stand-in on the CPU, and has not run on an IPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel

from stepcalc._run.resume import resume
from stepcalc.adapters._feed import opens_cleanly
from stepcalc.adapters._program import Program
from stepcalc.adapters.torch import PlanLR, PlanSampler
from stepcalc.adapters.torch.guards import check_source, kept_order, modes_kept
from stepcalc.analysis.device_calls import DeviceCalls, host_events
from stepcalc.errors import ConfigError, NotModelled, choices, short_repr
from stepcalc.files.store import dumps, loads
from stepcalc.model.data import Batch
from stepcalc.planning.clock import Position
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.results import Resume

__all__ = ["Loop", "batch_of", "options_for"]


def options_for(calls: DeviceCalls, options: Any = None) -> Any:
    """New `poptorch.Options`, or a copy of `options`, with the calls' size, accumulation and replicas.

    The plan's replicas are those of all processes together. Calls that differ in shape are a ConfigError.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(4, replicas=2, accumulation=8), length="300 updates")
    >>> options = options_for(sc.device_calls(sc.plan(run), most=128, short_last=False))
    >>> options.device_iterations, options.replication_factor, options.Training.gradient_accumulation
    (100, 2, 8)
    """
    import poptorch

    options = poptorch.Options() if options is None else options.clone()
    program = _program(calls, options)
    options.deviceIterations(program.updates)
    options.Training.gradientAccumulation(program.batch.accumulation)
    if options.replication_factor != len(
        program.ranks
    ):  # PopRun sets this itself, and wants it left alone
        options.replicationFactor(len(program.ranks))
    return options


def batch_of(options: Any, micro: int, *, sequence_length: int | None = None) -> Batch:
    """The Batch that `poptorch.Options` describe, with a DataLoader whose `batch_size` is `micro`.

    >>> import poptorch
    >>> options = poptorch.Options().replicationFactor(4)
    >>> _ = options.Distributed.configureProcessId(0, 2)
    >>> print(batch_of(options, 16))
    16 x 8 replicas x 1 accumulated = 128 samples
    """
    replicas = options.replication_factor * _processes(options)[1]
    accumulation = options.Training.gradient_accumulation
    return Batch(
        micro, replicas=replicas, accumulation=accumulation, sequence_length=sequence_length
    )


class Loop:
    """Drives a `poptorch.trainingModel` call by call, and calls a handler at each event between calls.

    Each call holds the rate that the plan gives its first update. The loss is left as the model returns
    it, since PopTorch reduces it over the accumulation and the replicas. `averaged` is SWA's
    AveragedModel. In a handler, `loop.output` is what the latest call returned, and for any event but
    "log" the host has the device's weights.

    >>> import poptorch
    >>> class Net(torch.nn.Linear):
    ...     def forward(self, x):
    ...         return poptorch.identity_loss(super().forward(x) ** 2, "mean")
    >>> run = sc.Run(data=sc.Data(12), batch=sc.Batch(2), length="1 epoch", events={"log": "3 updates"})
    >>> calls, net = sc.device_calls(sc.plan(run)), Net(1, 1)
    >>> optimizer = poptorch.optim.SGD(net.parameters(), lr=0.1)
    >>> loop = Loop(calls, poptorch.trainingModel(net, options_for(calls), optimizer), optimizer)
    >>> loop.run(loop.loader(torch.rand(12, 1)), {"log": print})
    Event(name='log', at=3, step=3, index=0)
    Event(name='log', at=6, step=6, index=1)
    """

    def __init__(
        self,
        calls: DeviceCalls,
        model: Any,
        optimizer: torch.optim.Optimizer,
        *,
        averaged: AveragedModel | None = None,
    ) -> None:
        if not hasattr(model, "setOptimizer"):
            raise ConfigError(
                f"Loop(model={short_repr(model)}): pass poptorch.trainingModel(model, options, optimizer)."
            )
        program, options = _program(calls, model.options), model.options
        wanted = program.updates, len(program.ranks), program.batch.accumulation
        found = (
            options.device_iterations,
            options.replication_factor,
            options.Training.gradient_accumulation,
        )
        if found != wanted:
            raise ConfigError(
                f"Loop(model=...): its device iterations, replicas and accumulation are {found}, "
                f"but the calls need {wanted}; build it with options_for(calls)."
            )
        if ("swa_average" in calls.plan.events) != (averaged is not None):
            raise ConfigError(
                "Loop(averaged=...): pass AveragedModel(model) if the plan has SWA, and only then."
            )
        self._program, self._model, self._optimizer, self._averaged = (
            program,
            model,
            optimizer,
            averaged,
        )
        self._start(calls.plan, calls.plan.start if opens_cleanly(calls.plan) else None, None, None)

    def _start(
        self, plan: Plan, mark: Event | Position | None, order: str | None, random: list[int] | None
    ) -> None:
        self.plan, self.position = plan, plan.start
        self.output: Any = None
        self._mark = mark  # all up to here is done
        self._order = order
        self._random = random  # the device takes it only once the model is compiled
        self._stopping = False

    def loader(self, dataset: Any, *, seed: int = 0, shuffle: bool = True, **options: Any) -> Any:
        """A `poptorch.DataLoader` with these options, whose one pass gives each remaining call its samples."""
        import poptorch

        plan, program = self._rest(), self._program
        check_source(program.run.data, dataset, options)
        order = _Order(
            plan.start,
            [PlanSampler(plan, rank, seed, shuffle=shuffle) for rank in program.ranks],
            program,
        )
        own = {
            "batch_size": program.batch.micro,
            "sampler": order,
            "auto_distributed_partitioning": False,
        }
        return poptorch.DataLoader(self._model.options, dataset, **own, **options)

    def run(
        self, loader: Iterable[Any], on: Mapping[str, Callable[[Event], object]] | None = None
    ) -> None:
        """Train to the plan's end or a `stop`. Each item of `loader` is a call's input: a tensor, a tuple or a dict."""
        plan, self._stopping = self._rest(), False
        handlers, order = _checked_handlers(on or {}, plan), getattr(loader, "sampler", None)
        if isinstance(order, _Order) and (order.start, order.program) != (
            plan.start,
            self._program,
        ):
            raise ConfigError(
                "run(loader=...): it was made for another plan or start; "
                "make it with loop.loader(dataset), after any load_state_dict and for each run."
            )
        self._order = kept_order(
            self._order, order.replicas[0] if isinstance(order, _Order) else None
        )
        scheduler, source = (
            PlanLR(self._optimizer, plan) if internals(plan).lr_schedules else None,
            iter(loader),
        )
        for position, events in self._program.stops(plan, _between_calls(plan)):
            if position != self.position:
                self._call(next(source, None), scheduler)
                self.position = position
            for event in events:
                self._fire(event, handlers.get(event.name))
            self._mark = position
            if self._stopping:
                break
        self._model.copyWeightsToHostIfNeeded()

    def stop(self) -> None:
        """Make `run` return once the events after this call are done. Call it in every process."""
        self._stopping = True

    def state_dict(self) -> dict[str, Any]:
        """The run, the place in it, the loader's seed and this process's device random state.

        In a handler, that event counts as done.
        """
        if self._mark is None:
            raise ConfigError(
                "state_dict: events are due before the first call; save from one of their handlers."
            )
        self._model.copyWeightsToHostIfNeeded()
        random = self._random or (self._model.rng_state if self._model.isCompiled() else None)
        run, size = dumps(self._program.run), self._program.updates
        return {
            "run": run,
            "updates_per_call": size,
            "done": dumps(self._mark),
            "order": self._order,
            "random": random,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> Resume:
        """Go on from a state that was saved under the same device calls. `loop.plan` becomes the rest."""
        if not isinstance(state, Mapping) or state.keys() != {
            "run",
            "updates_per_call",
            "done",
            "order",
            "random",
        }:
            raise ConfigError(
                f"load_state_dict(state={short_repr(state)}): pass what Loop.state_dict returned."
            )
        mark: Any = loads(state["done"])
        outcome = self._program.resume(loads(state["run"]), state["updates_per_call"], mark)
        self._start(outcome.plan, mark, state["order"], state["random"])
        return outcome

    def _rest(self) -> Plan:
        return self.plan if self._mark is None else resume(self.plan, self._mark).plan

    def _call(self, item: Any, scheduler: PlanLR | None) -> None:
        args, kwargs = _arguments(item, self._program.samples, self.position)
        if scheduler:
            scheduler.step(*self.position.steps.values())
        self._model.setOptimizer(
            self._optimizer
        )  # until this, the device knows nothing of a new rate
        if self._random:
            if not self._model.isCompiled():
                self._model.compile(*args, **kwargs)
            self._model.rng_state, self._random = self._random, None
        self.output = self._model(*args, **kwargs)

    def _fire(self, event: Event, handler: Callable[[Event], object] | None) -> None:
        self._mark = event
        if event.name == "swa_average" and self._averaged is not None:
            self._model.copyWeightsToHostIfNeeded()
            self._averaged.update_parameters(self._model.model)
        if handler:
            if event.name != "log":  # logs are frequent, and a copy is slow
                self._model.copyWeightsToHostIfNeeded()
            with modes_kept(self._model.model):
                handler(event)


class _Order:
    """One process's samples in the order that PopTorch splits a call's input: by batch, and then by replica."""

    def __init__(self, start: Position, replicas: Sequence[PlanSampler], program: Program) -> None:
        self.start, self.replicas, self.program = start, replicas, program

    def __iter__(self) -> Iterator[int]:
        for parts in zip(*self.replicas):
            yield from itertools.chain(*parts)

    def __len__(self) -> int:
        return self.program.samples_after(self.start)


def _processes(options: Any) -> tuple[int, int]:
    """This process's id, and the number of processes."""
    if options.input_group_size != 1:
        raise NotModelled(
            "inputReplicaGrouping: replicas that share their input are not modelled; leave it out."
        )
    return options.Distributed.processId, options.Distributed.numProcesses


def _program(calls: DeviceCalls, options: Any) -> Program:
    return Program.of(calls, *_processes(options))


def _between_calls(plan: Plan) -> list[str]:
    return host_events(plan) + ["swa_batch_norm"] * ("swa_batch_norm" in plan.events)


def _checked_handlers(handlers: Mapping[str, Any], plan: Plan) -> Mapping[str, Any]:
    for name in handlers:
        if name not in plan.events:
            raise ConfigError(
                f"run(on=...): the plan has no event {short_repr(name)}; {choices(name, plan.events)}"
            )
        if name not in _between_calls(plan):
            raise ConfigError(
                f"run(on=...): {name!r} happens inside calls, where the host cannot act; "
                "give the Run an event of its own, as in events={'validation': '1 epoch'}."
            )
    if "swa_batch_norm" in plan.events and "swa_batch_norm" not in handlers:
        raise ConfigError(
            "run(on=...): the plan has 'swa_batch_norm'; give it a handler that calls update_bn."
        )
    return handlers


def _arguments(
    item: Any, samples: int, position: Position
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A loader's item as the model's arguments. PopTorch would take another size for another micro-batch."""
    if item is None:
        raise ConfigError(
            f"run(loader=...): it ran out after update {position.updates:,}; "
            "one pass over it must last through all epochs, as that of loop.loader(dataset) does."
        )
    args, kwargs = (
        ((), item)
        if isinstance(item, Mapping)
        else (item if isinstance(item, (list, tuple)) else [item], {})
    )
    first = next(
        (each for each in [*args, *kwargs.values()] if isinstance(each, torch.Tensor)), None
    )
    if first is not None and first.shape[:1] != (samples,):
        raise ConfigError(
            f"run(loader=...): after update {position.updates:,} it gave an input of shape {tuple(first.shape)}, "
            f"but a call takes {samples:,} samples; use loop.loader(dataset)."
        )
    return args, kwargs
