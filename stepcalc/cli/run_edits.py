"""The keywords of a Run's fix, for someone who described that Run with flags or in a file."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from typing import Any, Dict, List, Mapping

import attrs

import stepcalc as sc
from stepcalc.cli.json_fields import Edit
from stepcalc.model.cadences import Every, Times

Keywords = Mapping[str, Any]
Flags = Dict[str, List[str]]  # each flag, with the value of each time that it is given


def file_edits(run: sc.Run, keywords: Keywords) -> Edit:
    """The values to change in a stored Run, by dotted key."""
    old = json.loads(sc.dumps(run))
    new = json.loads(sc.dumps(attrs.evolve(run, **keywords)))
    changes = dict(_differences(old, new, keys=()))
    settings = [f"{key} to {json.dumps(value)}" for key, value in changes.items()]
    return Edit(f"in the file, set {' and '.join(settings)}", changes)


def _differences(old: object, new: object, keys: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in new:
            yield from _differences(old[key], new[key], (*keys, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(new):
            yield from _differences(old[index], item, (*keys, str(index)))
    elif old != new:
        yield ".".join(keys), new


def run_flags(run: sc.Run, keywords: Keywords) -> Edit:
    """The flags to change for a Run that came from flags."""
    fixed = attrs.evolve(run, **keywords)
    if "events" in keywords:
        changed = {name: new for name, new in fixed.events.items() if new != run.events.get(name)}
        return _cadence_edit(changed, every_flag="--every", times_flag="--times")

    flags: Flags = {}
    if fixed.length != run.length:
        flags["--length"] = [str(fixed.length)]
    if fixed.rounding != run.rounding:
        flags["--rounding"] = [fixed.rounding]
    if fixed.data.last_batch != run.data.last_batch:
        flags["--no-drop-last"] = []
    if fixed.data.leftover != run.data.leftover:
        flags["--leftover"] = [fixed.data.leftover]
    if fixed.global_step != run.global_step:
        flags["--global-step"] = [str(fixed.global_step)]
    for old, new in zip(run.optimizers, fixed.optimizers):
        if new != old and isinstance(new.lr, sc.Scheduler):  # flags give only this much of a curve
            flags["--warmup"] = [str(new.lr.curve.settings["warmup"])]
    return _use(flags)


def resume_flags(keywords: Keywords) -> Edit:
    """The flags to change for keywords of `sc.resume`."""
    if "events" in keywords:
        return _cadence_edit(keywords["events"], every_flag="--new-every", times_flag="--new-times")
    if "batch" in keywords or "replicas" in keywords:
        return _batch_edit(keywords)
    if "length" in keywords:
        flags = {"--new": [f"length={keywords['length']}"]}
        return _use(flags)
    return Edit("leave out --new lr", {})  # a number is the only learning rate that a flag gives


def _batch_edit(keywords: Keywords) -> Edit:
    names = ["--new-devices", "--new-batch-size", "--new-accumulation"]
    without_batch = Edit(f"leave out {', '.join(names)}", dict.fromkeys(names))
    if "replicas" not in keywords:
        return without_batch
    if keywords["replicas"] is None:
        return Edit("leave out --new replicas", {})
    moved = _use({"--new": [f"replicas={keywords['replicas']}"]})
    if "batch" not in keywords:
        return moved
    action = f"{without_batch.action} and {moved.action}"
    return Edit(action, {**without_batch.changes, **moved.changes}, moved.flags)


def _cadence_edit(cadences: Mapping[str, sc.Cadence], *, every_flag: str, times_flag: str) -> Edit:
    flags: Flags = {}
    for name, cadence in cadences.items():
        for rule in cadence.rules:
            if rule == sc.at("100%"):
                flags.setdefault(times_flag, []).append(f"{name}=1")
            elif isinstance(rule, Times) and rule == sc.times(rule.n):
                flags.setdefault(times_flag, []).append(f"{name}={rule.n}")
            elif isinstance(rule, Every) and rule == sc.every(rule.amount):
                flags.setdefault(every_flag, []).append(f"{name}={rule.amount}")
            else:  # only a stored Run has such a rule
                return Edit(f"give {name!r} the cadence {cadence!r} where the run resumes", {})
    names = " and ".join(map(repr, cadences))
    return _use(flags, f" as the cadence of {names}")


def _use(flags: Flags, purpose: str = "") -> Edit:
    words = []
    for flag, values in flags.items():
        if not values:
            words.append(flag)
        for value in values:
            words += [flag, value]
    return Edit(f"use {shlex.join(words)}{purpose}", flags, words)
