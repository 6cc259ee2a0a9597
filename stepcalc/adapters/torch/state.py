"""What a restart needs beside the weights: the place in the plan, and each process's random state."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch
import torch.distributed as dist

from stepcalc.adapters.torch.sampler import world
from stepcalc.errors import ConfigError
from stepcalc.model.run import Run
from stepcalc.planning import runs
from stepcalc.planning.plan import Plan

_CHANGED_BY = {"batch": "batch", "length": "length", "optimizers": "lr"}  # a Run's field, and resume's argument


def random_state() -> dict[str, Any]:
    """The global generators of torch, Python and NumPy, in types that a weights-only load accepts."""
    kind, words, *rest = np.random.get_state()
    state = {"torch": torch.get_rng_state(), "python": random.getstate(), "numpy": (kind, words.tolist(), *rest)}  # type: ignore[attr-defined]
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_random_state(state: Mapping[str, Any]) -> None:
    torch.set_rng_state(state["torch"].cpu())  # torch.load's map_location may have moved it
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"].cpu())


def from_each_rank(own: Any) -> list[Any]:
    gathered = [own] * world()[1]
    if len(gathered) > 1:
        dist.all_gather_object(gathered, own)
    return gathered


def for_this_rank(ranks: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """This rank's saved part. In a world of another size all get the mean loss, and a new rank keeps its own seed."""
    rank, size = world()
    if size == len(ranks):
        return ranks[rank]
    losses = {name: torch.stack([each["losses"][name] for each in ranks]).mean() for name in ranks[0]["losses"]}
    return {"losses": losses, "random": ranks[rank]["random"] if rank < len(ranks) else None}


def plan_to_resume(own: Plan, saved: Run, tick: int, changes: Mapping[str, Any]) -> Plan:
    """The plan that a state saved at this tick belongs to. It is an error if that would undo an edit of the user's."""
    assert own.run
    for field in [name for name in attrs.fields_dict(Run) if name != "changes"]:
        argument = _CHANGED_BY.get(field, "")
        if getattr(own.run, field) != getattr(saved, field) and changes.get(argument) is None:
            fix = f", and pass a new {argument} as {argument}=..." if argument else "."
            raise ConfigError(
                f"load_state_dict: the state is from a run with {field}={getattr(saved, field)!r}, "
                f"but this one has {getattr(own.run, field)!r}; plan the run as it was{fix}"
            )
    ours, theirs = own.run.changes, saved.changes
    is_resumed_from_it = ours[: len(theirs)] == theirs and all(each.at >= tick for each in ours[len(theirs) :])
    if is_resumed_from_it and attrs.evolve(own.run, changes=theirs) == saved:
        return own
    if ours != theirs[: len(ours)]:
        raise ConfigError(
            f"load_state_dict: the state's run has changes={theirs!r}, but this one has {ours!r}; "
            "plan the run as it first was, and pass what changes now to load_state_dict."
        )
    return runs.plan(saved)
