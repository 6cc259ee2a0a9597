"""A Trainer plan again, under each of the releases that are modelled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from stepcalc.errors import StepcalcError
from stepcalc.frameworks._hf.recipes import plain_arguments
from stepcalc.frameworks.transformers._plan import TrainerOrigin, plan
from stepcalc.frameworks.transformers._resume import plain_changes, resume
from stepcalc.frameworks.transformers._versions import MODELLED_VERSIONS, parse_release
from stepcalc.planning.plan import Plan


def find_releases(origin: TrainerOrigin, accepts: Callable[[Plan], bool]) -> tuple[str, ...]:
    """The versions under which the same launches make a plan that `accepts` is true of."""
    found: list[str] = []
    for _, group in itertools.groupby(MODELLED_VERSIONS, key=_rules):
        versions = list(group)
        try:
            if accepts(_plan_again(origin, versions[0])):
                found += versions
        except StepcalcError:  # such a release would not have run with these arguments
            continue
    return tuple(found)


def format_releases(versions: Sequence[str]) -> str:
    """The versions as ranges, such as "4.23 to 4.45, 4.52"."""
    ranges = []
    for is_listed, group in itertools.groupby(MODELLED_VERSIONS, key=versions.__contains__):
        first, *later = group
        if is_listed:
            ranges.append(f"{first} to {later[-1]}" if later else first)
    return ", ".join(ranges)


def _rules(version: str) -> object:
    release = parse_release(version)
    return release.behaviors, release.schedulers


def _plan_again(origin: TrainerOrigin, version: str) -> Plan:
    configs = (*origin.earlier_configs, origin.call.config)
    first = configs[0]
    replanned = plan(
        args=plain_arguments(first.args, first.world_size),
        dataset_size=first.dataset_size,
        world_size=first.given_world_size,
        sized=first.sized,
        version=version,
    )
    for old, new, step in zip(configs, configs[1:], origin.resume_steps):
        replanned = resume(replanned, {"global_step": step}, **plain_changes(old, new)).plan
    return replanned
