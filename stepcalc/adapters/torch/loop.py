"""One training loop, which does what a plan says and works nothing out for itself."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader

from stepcalc._math.permutation import keys_of
from stepcalc._run.resume import resume
from stepcalc.adapters._feed import Feed, Part, Window, layout_of, opens_cleanly
from stepcalc.adapters.torch.guards import check_loader, check_source, kept_order, modes_kept
from stepcalc.adapters.torch.sampler import PlanSampler, own_rank, world
from stepcalc.adapters.torch.scheduler import PlanLR
from stepcalc.adapters.torch.state import (
    for_this_rank,
    from_each_rank,
    plan_to_resume,
    random_state,
    set_random_state,
)
from stepcalc.amounts import batches
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.files.store import dumps, loads
from stepcalc.planning.clock import Position
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, as_plan, internals
from stepcalc.planning.results import Resume

T = TypeVar("T")


class Loop:
    """Trains a model as a plan says, and calls a handler at each event.

    `optimizers` and `loss` are each one value or a mapping from the plan's optimizer names. `loss(batch)` returns
    a loss for each sample, and the loop leaves padding out; or their mean, and padding counts as data. Either way
    an update is the mean over all its samples on all replicas. Each step takes its gradient from the whole window,
    and optimizers in a row that have one loss share a backward pass.

    `model` holds all that is trained. `before_step(name)` sees the finished, unscaled gradients, as clipping
    needs. `scaler` is a GradScaler: an update that it skips still counts. `averaged` is SWA's AveragedModel(model).

    In a loss, `loop.part` has the batch's `size`, and how many leading samples are `real` and not padding.
    In a handler, `loop.losses` has each optimizer's latest loss; its mean over the replicas is the update's.

    >>> model = torch.nn.Linear(1, 1)
    >>> batch = sc.Batch(2, accumulation=2)
    >>> run = sc.Run(data=sc.Data(10), batch=batch, length="2 epochs", events={"log": "3 updates"})
    >>> loop = Loop(sc.plan(run), model, torch.optim.SGD(model.parameters(), lr=0.1), lambda x: model(x)[:, 0] ** 2)
    >>> loop.run(loop.loader(torch.rand(10, 1)), {"log": print})
    Event(name='log', at=5, step=3, index=0)
    Event(name='log', at=10, step=6, index=1)
    """

    part: Part

    def __init__(
        self,
        plan: Plan,
        model: torch.nn.Module,
        optimizers: torch.optim.Optimizer | Mapping[str, torch.optim.Optimizer],
        loss: Callable[[Any], torch.Tensor] | Mapping[str, Callable[[Any], torch.Tensor]],
        *,
        before_step: Callable[[str], object] | None = None,
        scaler: Any = None,
        averaged: AveragedModel | None = None,
    ) -> None:
        self._data = layout_of(as_plan(plan, "Loop")).phases[0].data
        names = list(plan.end.steps)
        if len(names) > 1 and not isinstance(optimizers, Mapping):
            raise ConfigError(
                f"Loop(optimizers=...): the plan has {names}; map each of those names to an optimizer."
            )
        if ("swa_average" in plan.events) != (averaged is not None):
            raise ConfigError(
                "Loop(averaged=...): pass AveragedModel(model) if the plan has SWA, and only then."
            )
        if averaged is not None and _shapes(averaged) != _shapes(model):
            raise ConfigError(
                "Loop(averaged=...): its parameters are not the model's; pass AveragedModel(model)."
            )
        self._optimizers, self._loss = (
            _by_name("optimizers", optimizers, names),
            _by_name("loss", loss, names),
        )
        self._model, self._before_step, self._scaler, self._averaged = (
            model,
            before_step,
            scaler,
            averaged,
        )
        self._start(plan, plan.start if opens_cleanly(plan) else None, None, {})

    def _start(
        self, plan: Plan, mark: Event | Position | None, order: str | None, own: Mapping[str, Any]
    ) -> None:
        self.plan = plan
        self.losses: dict[str, torch.Tensor] = dict(own.get("losses", {}))
        self._random = own.get(
            "random"
        )  # set only as the run goes on, so that nothing draws from it first
        self._mark = self._first_mark = mark  # all up to here is done
        self._tick, self._order = plan.start.batches, order
        self._in_update = self._stopping = False

    @property
    def position(self) -> Position:
        """Every counter now: in a handler, at the event's tick."""
        return self.plan.at(batches(self._tick))

    def loader(
        self, dataset: Any, *, seed: int = 0, shuffle: bool = True, **options: Any
    ) -> DataLoader[Any]:
        """A DataLoader with these options for the rest of the run, with a PlanSampler and a private generator."""
        check_source(self._data, dataset, options)
        sampler = PlanSampler(self._rest(), seed=seed, shuffle=shuffle)
        # It seeds the workers, which should not repeat the draws of another rank or of the run before a restart.
        generator = torch.Generator().manual_seed(
            int(keys_of(int(seed), world()[0], self._tick)[0])
        )
        return DataLoader(dataset, batch_sampler=sampler, **{"generator": generator, **options})

    def run(
        self, loader: Iterable[Any], on: Mapping[str, Callable[[Event], object]] | None = None
    ) -> None:
        """Train to the plan's end or a `stop`. `loader` gives all of this replica's batches from here on."""
        plan, self._stopping = self._rest(), False
        feed = Feed(plan, own_rank(plan))
        check_loader(loader, feed)
        self._handlers = _checked_handlers(on or {}, plan)
        self._order = kept_order(self._order, getattr(loader, "batch_sampler", None))
        self._schedulers = {
            name: PlanLR(self._optimizers[name], plan, name)
            for name in internals(plan).lr_schedules
        }
        self._replicated = list(_replicated(self._model))
        if self._random:
            set_random_state(self._random)
            self._random = None
        with torch.random.fork_rng(
            devices=[]
        ):  # a DataLoader with no generator of its own draws here
            source = iter(loader)
        for window in feed.windows():
            self._update(window, source)
            if self._stopping:
                break

    def stop(self) -> None:
        """Make `run` return once the events of this update are done. Call it on every replica."""
        self._stopping = True

    def state_dict(self) -> dict[str, Any]:
        """The run, the place in it, the loader's seed and the random states. Call it on every replica, between updates.

        In a handler, that event counts as done and those after it as still to come.
        """
        self._refuse_open_update("state_dict")
        if self._mark is None or self.plan.run is None:
            raise ConfigError(
                "state_dict: events are due before the first batch; save from one of their handlers."
            )
        losses = {name: loss.cpu() for name, loss in self.losses.items()}
        own = {"random": self._random or random_state(), "losses": losses}
        place = {"run": dumps(self.plan.run), "done": dumps(self._mark), "order": self._order}
        return {**place, "ranks": from_each_rank(own)}

    def load_state_dict(self, state: Mapping[str, Any], **changes: Any) -> Resume:
        """Go on from a saved state, with any of the changes that `sc.resume` takes. `loop.plan` becomes the rest."""
        if not isinstance(state, Mapping) or state.keys() != {"run", "done", "order", "ranks"}:
            raise ConfigError(
                f"load_state_dict(state={short_repr(state)}): pass what Loop.state_dict returned."
            )
        run: Any = loads(state["run"])
        mark: Any = loads(state["done"])
        tick = mark.at if isinstance(mark, Event) else mark.batches
        outcome = resume(plan_to_resume(self.plan, run, tick, changes), mark, **changes)
        self._start(outcome.plan, mark, state["order"], for_this_rank(state["ranks"]))
        return outcome

    def _rest(self) -> Plan:
        self._refuse_open_update("Loop")
        return (
            self.plan
            if self._mark is None or self._mark is self._first_mark
            else resume(self.plan, self._mark).plan
        )

    def _refuse_open_update(self, where: str) -> None:
        if self._in_update:
            raise ConfigError(
                f"{where}: at batch {self._tick:,} an update is under way, and its gradients are not kept; "
                "save at an event counted in updates, and after an error load the last state."
            )

    def _update(self, window: Window, source: Iterator[Any]) -> None:
        if window.steps and not window.parts:
            raise ConfigError(
                f"{window.steps[0]} needs the batches before the plan's start; resume after that step."
            )
        self._in_update = True
        read, passes = self._read(window, source), self._passes(window.steps)
        for steps, each in zip(
            passes, itertools.tee(read, len(passes)) if len(passes) > 1 else [read]
        ):
            self._backward(list(steps), each, window.at)
            self._step(list(steps))
            for event in steps.values():
                self._in_update = event is not window.steps[-1]
                self._fire(event)
        for _ in read:  # a window in which no optimizer steps still uses up its batches
            pass
        self._in_update = False
        for event in window.after:
            self._fire(event)
        if window.parts and not (window.steps or window.after):
            self._mark = self.position

    def _read(self, window: Window, source: Iterator[Any]) -> Iterator[tuple[Part, Any]]:
        """The window's batches, each followed by the events that fall inside the window there."""
        for part in window.parts:
            try:
                batch = next(source)
            except StopIteration:
                raise ConfigError(
                    f"run(loader=...): it ran out after batch {self._tick:,} of {self.plan.end.batches:,}; "
                    "one pass over it must last through all epochs, as that of loop.loader(dataset) does."
                ) from None
            self._tick = part.at
            yield part, batch
            for event in window.inside.get(part.at, ()):
                self._fire(event)

    def _passes(self, steps: Sequence[Event]) -> list[dict[str, Event]]:
        """An update's steps by optimizer, in groups that one backward pass serves."""
        passes: list[dict[str, Event]] = []
        loss = None
        for event in steps:
            name = event.name.partition("/")[2]
            if self._loss[name] != loss or name in passes[-1]:
                passes.append({})
            passes[-1][name], loss = event, self._loss[name]
        return passes

    def _backward(self, names: Sequence[str], read: Iterable[tuple[Part, Any]], last: int) -> None:
        for name in names:
            self._optimizers[name].zero_grad()
        total: Any = None
        for self.part, batch in read:
            with contextlib.ExitStack() as stack:
                for module in self._replicated if self.part.at < last else ():
                    stack.enter_context(module.no_sync())
                loss = _weighted(self._loss[names[0]](batch), self.part)
                (loss if self._scaler is None else self._scaler.scale(loss)).backward()
            total = loss.detach() if total is None else total + loss.detach()
        self.losses.update(dict.fromkeys(names, total))

    def _step(self, names: Sequence[str]) -> None:
        optimizers = [self._optimizers[name] for name in names]
        if self._scaler is not None:
            for optimizer in optimizers:
                self._scaler.unscale_(optimizer)
        if self._before_step:
            for name in names:
                self._before_step(name)
        for name, optimizer in zip(names, optimizers):
            if self._scaler is None:
                optimizer.step()
            else:
                self._scaler.step(optimizer)
            if name in self._schedulers:
                self._schedulers[name].step()
        if self._scaler is not None:
            self._scaler.update()

    def _fire(self, event: Event) -> None:
        self._mark = event
        if event.name == "swa_average" and self._averaged is not None:
            self._averaged.update_parameters(self._model)
        if event.name in self._handlers:
            with modes_kept(self._model):
                self._handlers[event.name](event)


def _weighted(loss: torch.Tensor, part: Part) -> torch.Tensor:
    if not isinstance(loss, torch.Tensor) or loss.shape not in ((), (part.size,), (part.size, 1)):
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else short_repr(loss)
        raise ConfigError(
            f"Loop(loss=...): it returned {found} for batch {part.at:,}, which the plan gives {part.size:,} samples; "
            "return a tensor with one loss for each, or their mean."
        )
    if loss.shape:
        return (loss if part.real == part.size else loss[: part.real]).sum() * part.sample_weight
    return loss if part.mean_weight == 1 else loss * part.mean_weight


def _by_name(field: str, given: T | Mapping[str, T], names: Sequence[str]) -> dict[str, T]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    if set(given) != set(names):
        raise ConfigError(
            f"Loop({field}=...): it names {list(given)}; give one for each of the plan's {names}."
        )
    return dict(given)


def _shapes(model: torch.nn.Module) -> list[torch.Size]:
    return [parameter.shape for parameter in model.parameters()]


def _replicated(module: torch.nn.Module) -> Iterator[Any]:
    """The outermost modules that average their gradients over the replicas, as DistributedDataParallel does."""
    if hasattr(module, "no_sync"):
        yield module
    else:
        for child in module.children():
            yield from _replicated(child)


def _checked_handlers(handlers: Mapping[str, T], plan: Plan) -> dict[str, T]:
    for name in handlers:
        if name not in plan.events:
            raise ConfigError(
                f"run(on=...): the plan has no event {short_repr(name)}; {choices(name, plan.events)}"
            )
    if "swa_batch_norm" in plan.events and "swa_batch_norm" not in handlers:
        raise ConfigError(
            "run(on=...): only you know the model's inputs for 'swa_batch_norm'; "
            "give it a handler that calls torch.optim.swa_utils.update_bn(batches, averaged)."
        )
    return dict(handlers)
