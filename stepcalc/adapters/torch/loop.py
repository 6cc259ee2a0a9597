"""A training loop that does what a plan says, and does no step arithmetic of its own."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader

from stepcalc._run.resume import resume
from stepcalc.adapters._loops import (
    EventDispatcher,
    Handler,
    LoopProgress,
    ResumedLoaderCheck,
    loader_ran_out,
    parse_state,
    validate_averaged,
)
from stepcalc.adapters._rank_batches import MicroBatch, RankBatches, Window, batch_layout
from stepcalc.adapters.torch.distributed import (
    SyncCheck,
    all_gather,
    get_rank,
    no_sync_modules,
    validate_world_size,
)
from stepcalc.adapters.torch.loaders import (
    MapDataset,
    build_loader,
    loader_order,
    planned_source,
    restart_loader,
    validate_loader,
    validate_loader_arguments,
)
from stepcalc.adapters.torch.optimization import LossFunction, Optimization
from stepcalc.adapters.torch.state import (
    RankState,
    get_rng_state,
    plan_to_resume,
    set_rng_state,
    state_for_this_rank,
)
from stepcalc.amounts import batches
from stepcalc.errors import ConfigError
from stepcalc.files.store import dumps
from stepcalc.planning.clock import Position
from stepcalc.planning.plan import Plan, as_plan
from stepcalc.planning.results import Resume

if TYPE_CHECKING:
    from torch.amp.grad_scaler import GradScaler

_STATE_KEYS = {"run", "done", "order", "ranks"}


class Loop:
    """Train a model as a plan says, and run your handler at each event.

    Each update is the mean over all its samples on all replicas, even if its last batch is
    short. Each optimizer step takes its gradient from the whole accumulation window, and
    consecutive optimizers that have the same loss share one backward pass.

    Args:
        plan: The plan of a Run, or of its resume.
        model: A module that holds everything that is trained.
        optimizers: The optimizer, or a mapping from the plan's optimizer names to optimizers.
        loss: A function from a batch to its loss, or a mapping from the optimizer names to such
            functions. If it returns a loss for each sample, the loop leaves padding out. If it
            returns their mean, padding counts as data.
        before_step: Called with an optimizer's name when its gradients are complete and
            unscaled. Clip gradients here.
        scaler: A GradScaler, for mixed precision. An update that it skips still counts.
        averaged: `AveragedModel(model)`, if the plan has SWA.

    Attributes:
        plan: The plan that the loop follows. After `load_state_dict`, it is the rest of the run.
        losses: Each optimizer's latest loss. Its mean over the replicas is the update's loss.
        part: In a loss function, this replica's batch. `part.size` is its number of samples,
            and the first `part.real` of them are not padding.

    Examples:
        >>> import torch
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.torch import Loop
        >>> batch = sc.Batch(2, accumulation=2)
        >>> events = {"log": "3 updates"}
        >>> run = sc.Run(data=sc.Data(10), batch=batch, length="2 epochs", events=events)
        >>> model = torch.nn.Linear(1, 1)
        >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        >>> loop = Loop(sc.plan(run), model, optimizer, loss=lambda x: model(x)[:, 0] ** 2)
        >>> loop.run(loop.loader(torch.rand(10, 1)), {"log": print})
        Event(name='log', at=5, step=3, index=0)
        Event(name='log', at=10, step=6, index=1)
    """

    plan: Plan
    losses: dict[str, torch.Tensor]
    part: MicroBatch

    def __init__(
        self,
        plan: Plan,
        model: torch.nn.Module,
        optimizers: torch.optim.Optimizer | Mapping[str, torch.optim.Optimizer],
        loss: LossFunction | Mapping[str, LossFunction],
        *,
        before_step: Callable[[str], object] | None = None,
        scaler: GradScaler | None = None,
        averaged: AveragedModel | None = None,
    ) -> None:
        plan = as_plan(plan, "Loop")
        self._data = batch_layout(plan).phase_at(plan.start.batches).data
        self._optimization = Optimization(
            plan, optimizers=optimizers, loss=loss, before_step=before_step, scaler=scaler
        )
        validate_averaged(plan, averaged)
        if averaged is not None and _parameter_shapes(averaged) != _parameter_shapes(model):
            raise ConfigError(
                "Loop(averaged=...): its parameters are not the model's; pass AveragedModel(model)."
            )
        self._model = model
        self._averaged = averaged
        self._loader_check = ResumedLoaderCheck()
        self._stop_requested = False
        self._start(LoopProgress(plan), RankState(random=None, losses={}))

    def _start(self, progress: LoopProgress, rank_state: RankState) -> None:
        self.plan = progress.plan
        self.losses = dict(rank_state["losses"])
        self._progress = progress
        self._tick = progress.plan.start.batches
        # It is restored only in `run`, so that no set-up code draws from it first.
        self._pending_rng_state = rank_state["random"]
        self._is_mid_update = False

    @property
    def position(self) -> Position:
        """Every counter now. In a handler, those are the counters at the event."""
        return self.plan.at(batches(self._tick))

    def loader(
        self,
        dataset: MapDataset | Iterable[object],
        *,
        seed: int = 0,
        shuffle: bool = True,
        **options: object,
    ) -> DataLoader[object]:
        """Make a DataLoader for the rest of the run.

        Args:
            dataset: A map-style dataset, with as many samples as the run's Data, or an
                IterableDataset. That must yield the whole data on every rank, in the same order
                each time. The loader takes this rank's samples, and skips those before a resume.
            seed: The seed of the shuffle, or of the random numbers that an IterableDataset
                draws. Give all replicas the same one.
            shuffle: Whether to shuffle each epoch of a map-style dataset.
            **options: More arguments for the DataLoader, such as `num_workers`.

        Returns:
            A DataLoader of this rank's remaining batches, with a random generator of its own.

        Raises:
            ConfigError: If an option would resize or reorder the batches.
        """
        validate_loader_arguments(self._data, dataset, options)
        plan = self._remaining_plan()
        self._loader_check.record_new_loader(plan)
        return build_loader(plan, dataset, seed=seed, shuffle=shuffle, options=options)

    def run(self, loader: Iterable[object], on: Mapping[str, Handler] | None = None) -> None:
        """Train to the end of the plan, or until `stop` is called.

        Args:
            loader: All of this replica's remaining batches, in one pass. `loop.loader` makes one.
            on: A handler for each event name that you want to act on. It gets the Event. Any
                `eval()` or `train()` that it calls is undone when it returns.
        """
        self._stop_requested = False
        rank_batches = self._remaining_batches()
        self._validate_loader(loader, rank_batches)
        while True:
            progress = self._progress
            with progress.training():
                self._train(loader, rank_batches, on or {})
            if self._stop_requested or not progress.is_replaced:
                return
            rank_batches = self._remaining_batches()
            restart_loader(loader, rank_batches)

    def _remaining_batches(self) -> RankBatches:
        plan = self._remaining_plan()
        validate_world_size(plan)
        return RankBatches(plan, get_rank())

    def _validate_loader(self, loader: Iterable[object], rank_batches: RankBatches) -> None:
        validate_loader(loader, rank_batches)
        if planned_source(loader) is None:
            plan = rank_batches.plan
            done = plan.start.batches
            self._loader_check.validate(loader, plan, done=done, remaining=len(rank_batches))

    def _train(
        self, loader: Iterable[object], rank_batches: RankBatches, handlers: Mapping[str, Handler]
    ) -> None:
        plan = rank_batches.plan
        self._dispatcher = EventDispatcher(
            plan, handlers, model=self._model, averaged=self._averaged, progress=self._progress
        )
        self._progress.continue_in_order(loader_order(loader))
        self._optimization.start(plan)
        self._no_sync_modules = no_sync_modules(self._model)
        sync_check = SyncCheck(self._model, self._optimization.parameters)

        if self._pending_rng_state:
            set_rng_state(self._pending_rng_state)
            self._pending_rng_state = None
        # A DataLoader with no generator of its own draws from the global one as it starts.
        with torch.random.fork_rng(devices=[]):
            inputs = iter(loader)

        for window in rank_batches.windows():
            self._run_window(window, inputs)
            if window.steps:
                sync_check.record_update()
            if self._stop_requested:
                break

    def stop(self) -> None:
        """Make `run` return once the events of this update are done. Call it on every replica."""
        self._stop_requested = True

    def state_dict(self) -> dict[str, object]:
        """Return what a checkpoint needs beside the model and the optimizers.

        Call it on every replica, between two updates. In a handler, that event counts as done,
        and those after it as still to come.

        Returns:
            The run, the place in it, the loader's seed, and each rank's random state and losses.
            `torch.load(weights_only=True)` can load it.
        """
        self._validate_between_updates("state_dict")
        last_done = self._progress.dump_last_done()
        rank_state = RankState(
            random=self._pending_rng_state or get_rng_state(),
            losses={name: loss.cpu() for name, loss in self.losses.items()},
        )
        assert self.plan.run is not None
        return {
            "run": dumps(self.plan.run),
            "done": last_done,
            "order": self._progress.sample_order,
            "ranks": all_gather(rank_state),
        }

    def load_state_dict(self, state: Mapping[str, object], **changes: object) -> Resume:
        """Go on from a saved state. Make the loader after this.

        In a handler, it rolls the run back: once the handler returns, `run` goes on from the
        state. That needs a loader from `loop.loader`, or one with a PlanSampler.

        Args:
            state: What `state_dict` returned.
            **changes: Any keyword arguments of `sc.resume`, such as a new `batch` or `length`.

        Returns:
            The Resume, whose plan becomes `loop.plan`.

        Raises:
            ConfigError: If the state is from a different run, and `changes` does not cover the
                difference.
        """
        saved = parse_state(state, _STATE_KEYS)
        plan = plan_to_resume(self.plan, saved, changes)
        resumed = resume(plan, saved.last_done, **cast("dict[str, Any]", changes))
        progress = LoopProgress(resumed.plan, saved.last_done, saved.sample_order)
        self._progress.mark_replaced()
        self._loader_check.record_load()
        self._start(progress, state_for_this_rank(saved.entries["ranks"]))
        return resumed

    def _remaining_plan(self) -> Plan:
        self._validate_between_updates("Loop")
        return self._progress.remaining_plan()

    def _validate_between_updates(self, caller: str) -> None:
        if self._is_mid_update:
            raise ConfigError(
                f"{caller}: at batch {self._tick:,} an update is under way, and its gradients are "
                "not kept; save at an event counted in updates, "
                "and after an error load the last state."
            )

    def _run_window(self, window: Window, inputs: Iterator[object]) -> None:
        """Read the batches of one update, step the optimizers, and fire the events."""
        if window.steps and not window.micro_batches:
            raise ConfigError(
                f"{window.steps[0]} needs the batches before the plan's start; "
                "resume after that step."
            )
        self._is_mid_update = True
        window_batches = self._read_batches(window, inputs)
        if window.steps:
            self._step_optimizers(window, window_batches)
        else:
            for _ in window_batches:  # with no optimizer due, the batches are still used up
                pass
        self._is_mid_update = False

        for event in window.after:
            self._dispatcher.fire(event)
        # An update with no event has only its Position to show that it is done.
        if window.micro_batches and not window.steps and not window.after:
            self._progress.last_done = self.position

    def _read_batches(
        self, window: Window, inputs: Iterator[object]
    ) -> Iterator[tuple[MicroBatch, object]]:
        """Yield the window's batches. Once each is used, fire the events that follow it."""
        for micro_batch in window.micro_batches:
            try:
                batch = next(inputs)
            except StopIteration:
                raise loader_ran_out(f"batch {self._tick:,} of {self.plan.end.batches:,}") from None
            self._tick = micro_batch.at
            yield micro_batch, batch
            for event in window.inside.get(micro_batch.at, ()):
                self._dispatcher.fire(event)

    def _step_optimizers(
        self, window: Window, window_batches: Iterator[tuple[MicroBatch, object]]
    ) -> None:
        groups = self._optimization.group_steps(window.steps)
        # The batches are kept in memory only if a second backward pass needs them.
        passes: Sequence[Iterator[tuple[MicroBatch, object]]] = [window_batches]
        if len(groups) > 1:
            passes = itertools.tee(window_batches, len(groups))

        for steps, pass_batches in zip(groups, passes):
            names = list(steps)
            self._accumulate_gradients(names, pass_batches, last_tick=window.at)
            self._optimization.step(names)
            for event in steps.values():
                if event is window.steps[-1]:  # from its handler on, a checkpoint can be saved
                    self._is_mid_update = False
                self._dispatcher.fire(event)

    def _accumulate_gradients(
        self,
        names: Sequence[str],
        window_batches: Iterable[tuple[MicroBatch, object]],
        last_tick: int,
    ) -> None:
        """Make one backward pass over a window, for optimizers that have the same loss."""
        self._optimization.zero_grad(names)
        window_loss = None
        for micro_batch, batch in window_batches:
            self.part = micro_batch
            with contextlib.ExitStack() as stack:
                if micro_batch.at < last_tick:  # replicas need to sync only on the last batch
                    for module in self._no_sync_modules:
                        stack.enter_context(module.no_sync())
                loss = self._optimization.backward(names[0], batch, micro_batch)
            window_loss = loss if window_loss is None else window_loss + loss
        assert window_loss is not None
        self.losses.update(dict.fromkeys(names, window_loss))


def _parameter_shapes(model: torch.nn.Module) -> list[torch.Size]:
    return [parameter.shape for parameter in model.parameters()]
