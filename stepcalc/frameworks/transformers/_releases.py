"""A Trainer plan again, under each of the releases that are modelled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import attrs

from stepcalc.errors import StepcalcError
from stepcalc.frameworks.transformers._plan import TrainerOrigin, plan_wrapped
from stepcalc.frameworks.transformers._resume import resume_wrapped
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
    release = parse_release(version)
    first, *later = (attrs.evolve(config.wrapper, release=release) for config in configs)
    replanned = plan_wrapped(first)
    for wrapper, step in zip(later, origin.resume_steps):
        replanned = resume_wrapped(replanned, {"global_step": step}, wrapper).plan
    return replanned
