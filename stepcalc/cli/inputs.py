"""The plan that the flags describe: that of a file, or of the flags alone."""

from __future__ import annotations

import argparse
from typing import Iterable, Tuple

import stepcalc as sc
from stepcalc._config.launch import LAUNCH_FLAGS, Launch, as_flag, validate_launch
from stepcalc._config.load import parse
from stepcalc._config.tree import Tree
from stepcalc._config.values import normalize
from stepcalc.cli.parser import parse_count
from stepcalc.errors import ConfigError, error_context
from stepcalc.files._reading import plan_file, plan_words
from stepcalc.files._source import RUN_LAUNCH_FIELDS, Request, Source
from stepcalc.planning.plan import with_assumptions

Pairs = Iterable[Tuple[str, str]]  # the NAME=VALUE of a flag that may be repeated

__all__ = ["Source", "parse_events", "parse_values", "read_source", "validate_absent"]

_RUN_FLAGS = (
    "length",
    "rounding",
    "accumulation",
    "leftover",
    "global_step",
    "sequence_length",
    "lr",
    "curve",
    "warmup",
    "every",
    "times",
)


def read_source(flags: argparse.Namespace) -> Source:
    launch = Launch(**{field: getattr(flags, field) for field in LAUNCH_FLAGS})
    if flags.config is None and flags.words is None:
        validate_absent(flags, ["set"], "that needs a config file; give one, or leave it out.")
        validate_absent(
            flags, ["env", "command"], "that needs a script; give one, or leave it out."
        )
        validate_launch(launch, RUN_LAUNCH_FIELDS, "a run with no config file")
        return Source(plan=_plan_from_flags(flags, launch), is_file=False)

    reason = "that is for a run with no file; change the file's own key with --set KEY=VALUE."
    validate_absent(flags, _RUN_FLAGS, reason)
    request = Request(
        launch=launch,
        overrides=parse_values("--set", flags.set),
        env=dict(flags.env),
        command=flags.command,
    )
    if flags.words is None:
        return plan_file(flags.config, request)
    if flags.config is not None:
        raise ConfigError(f"{flags.config}: give either a file or a command after --, not both.")
    return plan_words(flags.words, request)


def validate_absent(flags: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(flags, name, None) not in (None, []):
            raise ConfigError(f"{as_flag(name)}: {reason}")


def parse_values(flag: str, pairs: Pairs) -> Tree:
    """The KEY=VALUE pairs of a flag. A value means what it would in a file."""
    values = {}
    with error_context(flag):
        for key, text in pairs:
            is_collection = text.startswith(("[", "{"))
            values[key] = parse(text) if is_collection else normalize(text or None)
    return values


def _plan_from_flags(flags: argparse.Namespace, launch: Launch) -> sc.Plan:
    if flags.length is None or launch.batch_size is None:
        raise ConfigError(
            "give a config file, or at least --batch-size and --length, as in --length '3 epochs'."
        )
    optimizers = _optimizers(flags, launch.optimizers or 1)
    global_step = flags.global_step
    if global_step is None:
        global_step = "all" if len(optimizers) > 1 else "updates"
    run = sc.Run(
        data=sc.Data(
            launch.samples,
            last_batch="drop" if launch.drop_last else "keep",
            leftover=flags.leftover or "flush",
        ),
        batch=sc.Batch(
            launch.batch_size,
            replicas=launch.devices or 1,
            accumulation=flags.accumulation or 1,
            sequence_length=flags.sequence_length,
        ),
        length=flags.length,
        optimizers=optimizers,
        events=parse_events(flags.every, flags.times),
        global_step=global_step,
        rounding=flags.rounding or "down",
    )
    assumptions = []
    if launch.devices is None:
        assumptions.append("one device (--devices)")
    if launch.samples is None:
        assumptions.append("an endless stream (--samples)")
    return with_assumptions(sc.plan(run), assumptions)


def _optimizers(flags: argparse.Namespace, count: int) -> list[sc.Optimizer]:
    curve = None
    if flags.lr is None:
        reason = "that shapes the learning rate; give its peak as --lr."
        validate_absent(flags, ["curve", "warmup"], reason)
    else:
        make_curve = getattr(sc.lr, flags.curve or "constant")
        curve = make_curve(flags.lr, warmup=flags.warmup)
    if count == 1:
        return [sc.Optimizer("model", lr=curve)]
    return [sc.Optimizer(str(index), lr=curve) for index in range(count)]


def parse_events(every: Pairs, times: Pairs) -> dict[str, sc.Cadence]:
    cadences = [(name, sc.every(text)) for name, text in every]
    try:
        cadences += [(name, sc.times(parse_count(text))) for name, text in times]
    except argparse.ArgumentTypeError as error:
        raise ConfigError(f"--times: {error}; write it as validation=10.") from None
    events: dict[str, sc.Cadence] = {}
    for name, cadence in cadences:
        events[name] = events[name] | cadence if name in events else cadence
    return events
