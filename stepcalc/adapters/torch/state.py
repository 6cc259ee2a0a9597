"""What a restart needs beside the weights: each rank's random state, and the plan to resume."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import attrs
import numpy as np
import torch

from stepcalc._run import planner
from stepcalc._run.format_1 import comparable
from stepcalc.adapters._loops import SavedState
from stepcalc.adapters._program import validate_same_place
from stepcalc.adapters.torch.distributed import get_rank, get_world_size
from stepcalc.errors import ConfigError
from stepcalc.model.run import Run
from stepcalc.planning.moments import Event
from stepcalc.planning.origin import moves_events
from stepcalc.planning.plan import Plan, internals

_CHANGEABLE_SETTINGS = ("batch", "length", "lr", "events")


class RankState(TypedDict):
    """One rank's entry in the state dict of a Loop."""

    random: Mapping[str, Any] | None
    losses: dict[str, torch.Tensor]


def get_rng_state() -> dict[str, Any]:
    """The global generators of torch, Python and NumPy, in types that `weights_only` can load."""
    numpy_state: Any = np.random.get_state()
    algorithm, key, *rest = numpy_state
    state = {
        "torch": torch.get_rng_state(),
        "python": random.getstate(),
        "numpy": (algorithm, key.tolist(), *rest),
    }
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_rng_state(state: Mapping[str, Any]) -> None:
    # torch.load's map_location may have moved the tensors off the CPU.
    torch.set_rng_state(state["torch"].cpu())
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"].cpu())


def state_for_this_rank(ranks: Sequence[RankState]) -> RankState:
    """This rank's entry. If the world size has changed, every rank gets the mean losses."""
    rank = get_rank()
    if get_world_size() == len(ranks):
        return ranks[rank]

    mean_losses = {}
    for name in ranks[0]["losses"]:
        losses = [state["losses"][name] for state in ranks]
        mean_losses[name] = torch.stack(losses).mean()
    if rank >= len(ranks):  # a new rank keeps the seed that it was started with
        return RankState(random=None, losses=mean_losses)
    return RankState(random=ranks[rank]["random"], losses=mean_losses)


def plan_to_resume(plan: Plan, saved: SavedState, changes: Mapping[str, object]) -> Plan:
    """The plan that a saved state belongs to: the loop's own, or else that of the saved run.

    It is an error if taking the saved run would silently undo an edit to the loop's.
    """
    run = plan.run
    assert run is not None
    settings = _original_settings(run)
    saved_settings = _original_settings(saved.run)
    for name, saved_value in saved_settings.items():
        if settings[name] != saved_value and changes.get(name) is None:
            raise _edited_setting_error(name, settings[name], saved_value)

    # The loop's plan may be resumed from this state already, or have its events moved to device
    # calls. Planning the saved run again would lose that.
    if settings == saved_settings and _continues_from(run, saved):
        if type(run) is type(saved.run):
            return plan
        return _plan_under_saved_rules(plan, saved)

    if comparable(run).changes != comparable(saved.run).changes[: len(run.changes)]:
        raise ConfigError(
            f"load_state_dict: the state's run has changes={saved.run.changes!r}, but this one "
            f"has {run.changes!r}; plan the run as it first was, "
            "and pass what changes now to load_state_dict."
        )
    return planner.plan(saved.run)


def _plan_under_saved_rules(plan: Plan, saved: SavedState) -> Plan:
    """The loop's plan, for a state whose run keeps the rules of an earlier release."""
    assert plan.run is not None
    if moves_events(internals(plan).origin):
        validate_same_place(plan, saved.run, saved.last_done)
        return plan
    return planner.plan(attrs.evolve(saved.run, changes=plan.run.changes))


def _continues_from(run: Run, saved: SavedState) -> bool:
    """Whether a run has all the saved run's changes, and any others only from the checkpoint on."""
    shared = len(saved.run.changes)
    if run.changes[:shared] != saved.run.changes:
        return False
    checkpoint = saved.last_done
    tick = checkpoint.at if isinstance(checkpoint, Event) else checkpoint.batches
    return all(change.at >= tick for change in run.changes[shared:])


def _original_settings(run: Run) -> dict[str, object]:
    """The fields of a run before any resume changed it."""
    settings = attrs.asdict(run, recurse=False)
    del settings["changes"]
    # A resume can change the learning rates, but nothing else about the optimizers.
    settings["optimizers"] = [attrs.evolve(optimizer, lr=None) for optimizer in run.optimizers]
    settings["lr"] = {optimizer.name: optimizer.lr for optimizer in run.optimizers}
    return settings


def _edited_setting_error(name: str, value: object, saved_value: object) -> ConfigError:
    fix = "plan the run as it was"
    if name in _CHANGEABLE_SETTINGS:
        fix += f", and pass a new {name} as {name}=..."
    else:
        fix += "."
    return ConfigError(
        f"load_state_dict: the state is from a run with {name}={saved_value!r}, "
        f"but this one has {value!r}; {fix}"
    )
