"""What a restart needs beside the weights: the place in the plan, and each process's random state."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch
import torch.distributed as dist

from stepcalc._run import planner
from stepcalc.adapters.torch.sampler import world
from stepcalc.errors import ConfigError
from stepcalc.model.run import Run
from stepcalc.planning.plan import Plan


def random_state() -> dict[str, Any]:
    """The global generators of torch, Python and NumPy, in types that a weights-only load accepts."""
    kind, words, *rest = np.random.get_state()
    state = {
        "torch": torch.get_rng_state(),
        "python": random.getstate(),
        "numpy": (kind, words.tolist(), *rest),  # type: ignore[attr-defined]
    }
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
    losses = {
        name: torch.stack([each["losses"][name] for each in ranks]).mean()
        for name in ranks[0]["losses"]
    }
    return {"losses": losses, "random": ranks[rank]["random"] if rank < len(ranks) else None}


def plan_to_resume(own: Plan, saved: Run, tick: int, changes: Mapping[str, Any]) -> Plan:
    """The plan that a state saved at this tick belongs to. It is an error if that would undo an edit of the user's."""
    assert own.run
    ours, theirs = _settings(own.run), _settings(saved)
    for name, value in theirs.items():
        if ours[name] != value and changes.get(name) is None:
            fix = (
                f", and pass a new {name} as {name}=..."
                if name in ("batch", "length", "lr", "events")
                else "."
            )
            raise ConfigError(
                f"load_state_dict: the state is from a run with {name}={value!r}, "
                f"but this one has {ours[name]!r}; plan the run as it was{fix}"
            )
    made, known = own.run.changes, len(saved.changes)
    if (
        ours == theirs
        and made[:known] == saved.changes
        and all(change.at >= tick for change in made[known:])
    ):
        return own  # which may be resumed from this state already, or have its events moved to device calls
    if made != saved.changes[: len(made)]:
        raise ConfigError(
            f"load_state_dict: the state's run has changes={saved.changes!r}, but this one has {made!r}; "
            "plan the run as it first was, and pass what changes now to load_state_dict."
        )
    return planner.plan(saved)


def _settings(run: Run) -> dict[str, Any]:
    """The fields of a run as it first was, with its rates apart: a resume can change them, but not the optimizers."""
    fields = {
        name: value for name, value in attrs.asdict(run, recurse=False).items() if name != "changes"
    }
    fields["optimizers"] = [attrs.evolve(each, lr=None) for each in run.optimizers]
    return {**fields, "lr": {each.name: each.lr for each in run.optimizers}}
