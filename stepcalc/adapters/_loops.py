"""What the torch and PopTorch loops share: their progress through a plan, and its handlers."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Callable

import attrs

from stepcalc._run.resume import resume
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.files.store import dumps, loads
from stepcalc.model.run import Run
from stepcalc.planning.clock import Position
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, internals, rules_after

if TYPE_CHECKING:
    import torch
    from torch.optim.swa_utils import AveragedModel

Handler = Callable[[Event], object]

FIRST_SAMPLE = " and a first sample with checksum "  # joins the two parts of a stream's order


class _StateLoaded(Exception):
    """A handler has loaded a state, so the rest of the update under way is not to be run."""


class LoopProgress:
    """How far a loop has come through its plan.

    Attributes:
        plan: The plan from where the loop was made, or from the state that it loaded.
        last_done: Everything up to this is done. It is None while the plan's start does not say
            that much, because some of the events there are still due.
        sample_order: The argument that gave the samples so far, such as "seed=7". None if that
            is not known.
        is_replaced: Whether the loop has since loaded a state, and so has another progress.
    """

    def __init__(
        self,
        plan: Plan,
        last_done: Event | Position | None = None,
        sample_order: str | None = None,
    ) -> None:
        if last_done is None and _is_all_done_at_start(plan):
            last_done = plan.start
        self.plan = plan
        self.last_done = last_done
        self.sample_order = sample_order
        self.is_replaced = False
        self._done_at_start = last_done
        self._is_training = False

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """A block that trains. It ends early if one of its handlers loads a state."""
        self._is_training = True
        try:
            with contextlib.suppress(_StateLoaded):
                yield
        finally:
            self._is_training = False

    def call_handler(self, handler: Handler, event: Event) -> None:
        self._is_training = False
        handler(event)
        self._is_training = True
        if self.is_replaced:
            raise _StateLoaded

    def mark_replaced(self) -> None:
        """Record that the loop is loading a state."""
        if self._is_training:
            raise ConfigError(
                "load_state_dict: the update under way would still be applied; "
                "call it from an event's handler, not from the loss or before_step."
            )
        self.is_replaced = True

    def remaining_plan(self) -> Plan:
        if self.last_done is None or self.last_done is self._done_at_start:
            return self.plan
        return resume(self.plan, self.last_done).plan

    def dump_last_done(self) -> str:
        """`last_done` as JSON, for a state dict."""
        if self.last_done is None:
            raise ConfigError(
                "state_dict: events are due before the first batch; "
                "save from one of their handlers."
            )
        return dumps(self.last_done)

    def continue_in_order(self, sample_order: str | None) -> None:
        """Record the order of a new loader, which must be the order so far if both are known."""
        if sample_order is None:
            return
        if self.sample_order is not None and self.sample_order != sample_order:
            argument, is_stream, _ = self.sample_order.partition(FIRST_SAMPLE)
            fix = f"use loop.loader(dataset, {argument})"
            if is_stream:
                fix += " with the same stream, from its beginning"
            raise ConfigError(
                f"run(loader=...): it has {sample_order}, but the run so far had "
                f"{self.sample_order}, so samples would repeat or go unread; {fix}."
            )
        self.sample_order = sample_order


def _is_all_done_at_start(plan: Plan) -> bool:
    """Whether the events that are done are exactly those up to the plan's start."""
    rules = zip(internals(plan).rules, rules_after(plan, plan.start))
    return all(rule.done == after_start.done for rule, after_start in rules)


class EventDispatcher:
    """Does what each event of a plan asks for: SWA's averaging, and then the user's handler."""

    def __init__(
        self,
        plan: Plan,
        handlers: Mapping[str, Handler],
        *,
        model: torch.nn.Module,
        averaged: AveragedModel | None,
        progress: LoopProgress,
    ) -> None:
        _validate_handlers(plan, handlers)
        self._handlers = dict(handlers)
        self._model = model
        self._averaged = averaged
        self._progress = progress

    def has_handler(self, event: Event) -> bool:
        return self._handlers.get(event.name) is not None

    def fire(self, event: Event) -> None:
        # It counts as done first, so that a checkpoint that its handler saves does not repeat it.
        self._progress.last_done = event
        if event.name == "swa_average" and self._averaged is not None:
            self._averaged.update_parameters(self._model)
        handler = self._handlers.get(event.name)
        if handler is not None:
            with _restoring_train_modes(self._model):
                self._progress.call_handler(handler, event)


def _validate_handlers(plan: Plan, handlers: Mapping[str, Handler]) -> None:
    for name in handlers:
        if name not in plan.events:
            raise ConfigError(
                f"run(on=...): the plan has no event {short_repr(name)}; "
                f"{choices(name, plan.events)}"
            )
    if "swa_batch_norm" in plan.events and "swa_batch_norm" not in handlers:
        raise ConfigError(
            "run(on=...): only you know the model's inputs for 'swa_batch_norm'; "
            "give it a handler that calls torch.optim.swa_utils.update_bn(batches, averaged)."
        )


@contextlib.contextmanager
def _restoring_train_modes(model: torch.nn.Module) -> Iterator[None]:
    """Undo any `eval()` or `train()` module by module, since some may be frozen on purpose."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, training in modes:
            if module.training != training:  # setting an attribute of a module is slow
                module.training = training


def validate_averaged(plan: Plan, averaged: AveragedModel | None) -> None:
    """A loop needs an AveragedModel exactly if its plan has SWA."""
    has_swa = "swa_average" in plan.events
    if has_swa != (averaged is not None):
        raise ConfigError(
            "Loop(averaged=...): pass AveragedModel(model) if the plan has SWA, and only then."
        )


@attrs.frozen(kw_only=True)
class SavedState:
    """A loop's state dict: the entries that all loops have, parsed, and all `entries` as saved."""

    run: Run
    last_done: Event | Position
    sample_order: str | None
    entries: Mapping[str, Any]


def parse_state(state: object, keys: set[str]) -> SavedState:
    """Parse the argument of `load_state_dict`, which must have exactly these keys."""
    if not isinstance(state, Mapping) or state.keys() != keys:
        raise ConfigError(
            f"load_state_dict(state={short_repr(state)}): pass what Loop.state_dict returned."
        )
    run: Any = loads(state["run"])
    last_done: Any = loads(state["done"])
    return SavedState(run=run, last_done=last_done, sample_order=state["order"], entries=state)


class ResumedLoaderCheck:
    """Keeps a loader that the loop cannot look into from silently starting the data again."""

    def __init__(self) -> None:
        self._known_start: int | None = None
        self._iterator: object = None

    def record_new_loader(self, plan: Plan) -> None:
        """`loop.loader` made one for this plan, so a loader that comes next may well wrap it."""
        self._known_start = plan.start.batches

    def record_load(self) -> None:
        self._iterator = None

    def validate(self, loader: object, plan: Plan, *, done: int, remaining: int) -> None:
        """Check a loader that should skip `done` items and give the `remaining` ones."""
        goes_on = loader is self._iterator
        self._iterator = loader if isinstance(loader, Iterator) else None
        length = _length(loader)
        if not done or not remaining or goes_on or length == remaining:
            return
        resume_point = f"the run goes on after {plan.start.samples:,} samples"
        if isinstance(loader, Sequence) and length == done + remaining:
            raise ConfigError(
                f"run(loader=...): {resume_point}, but the loader has the length of the whole "
                "run, so it would repeat them; use loop.loader(dataset), which skips them."
            )
        if length is None and self._known_start == plan.start.batches:
            return
        warnings.warn(
            f"run(loader=...): {resume_point}, and they repeat unless this loader skips them; "
            "use loop.loader(dataset), which does. If yours does too, "
            f"give it a len() of the {remaining:,} items that remain.",
            stacklevel=4,
        )


def _length(loader: object) -> int | None:
    if not isinstance(loader, Sized):
        return None
    try:
        return len(loader)
    except TypeError:  # a DataLoader of a stream
        return None


def cannot_restart_loader() -> ConfigError:
    return ConfigError(
        "load_state_dict: it was called in a handler, but this loader cannot go back to that "
        "state; pass loop.loader(dataset) itself to run, or call loop.stop() in the handler too "
        "and run again with a new loader."
    )


def loader_ran_out(where: str) -> ConfigError:
    """The error for a loader that ends before the plan does."""
    return ConfigError(
        f"run(loader=...): it ran out after {where}; one pass over it must last through all "
        "epochs, as that of loop.loader(dataset) does."
    )
