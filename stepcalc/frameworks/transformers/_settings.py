"""One launch of the Trainer as its user described it, refused where the Trainer would refuse it."""

from __future__ import annotations

import math
import sys
from fractions import Fraction

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.schedulers import Schedule
from stepcalc.frameworks.arguments import Arguments
from stepcalc.frameworks.transformers._arguments import ACCUMULATION, arguments_of, is_live
from stepcalc.frameworks.transformers._versions import (
    NEWEST,
    SCHEDULERS_SINCE,
    Release,
    Trait,
    release_of,
)
from stepcalc.model.fields import FrozenMap, Where, check_bool, check_int

# The prefix of each event's arguments, in the order in which the events happen.
KINDS = {"log": "logging", "validation": "eval", "checkpoint": "save"}
_DEFAULT_INTERVAL = 500  # what the state holds for an eval_steps of None


@attrs.frozen
class Job:
    """`dataset_size` is None for a stream that outlasts the run. `assumed` names the inputs that were left out."""

    args: Arguments
    dataset_size: int | None
    world_size: int
    sized: bool
    release: Release
    assumed: frozenset[str]

    def __attrs_post_init__(self) -> None:
        self._check_data()
        self._check_intervals()
        self._check_best_model()
        self._check_release()

    @property
    def accumulation(self) -> int:
        return int(self.args[ACCUMULATION])

    @property
    def monitored(self) -> bool:
        """Whether a metric chooses among the checkpoints."""
        return bool(self.args["load_best_model_at_end"] or self.args["metric_for_best_model"])

    def strategy(self, kind: str) -> str:
        return str(self.args[f"{kind}_strategy"])

    def interval(self, kind: str) -> float:
        """As given: a count or a ratio."""
        given = self.args[f"{kind}_steps"]
        if kind == "eval" and not given and self.strategy(kind) == "steps":
            given = self.args["logging_steps"]
        return _DEFAULT_INTERVAL if given is None else given

    def intervals(self, total: int) -> FrozenMap[str, int]:
        """In steps. The Trainer takes anything below 1 as a ratio, and multiplies it out in doubles."""
        given = {kind: self.interval(kind) for kind in KINDS.values()}
        return FrozenMap(
            (kind, period(kind, math.ceil(total * n) if n < 1 else n)) for kind, n in given.items()
        )

    @property
    def warmup_name(self) -> str:
        """The argument that sets the warm-up. Where warmup_ratio is gone, it means what it did in 4.x."""
        steps_win = self.args["warmup_steps"] and Trait.WARMUP_RATIO_WINS not in self.release
        return "warmup_steps" if steps_win or self.args["warmup_ratio"] is None else "warmup_ratio"

    def schedule(self, total: int) -> Schedule:
        kind, kwargs = self.args["lr_scheduler_type"], self.args["lr_scheduler_kwargs"]
        if kind == "inverse_sqrt" and Trait.PASSES_TIMESCALE not in self.release:
            kwargs = FrozenMap()
        return Schedule(kind, kwargs, self.args["learning_rate"], self.warmup(total), total)

    def warmup(self, total: int) -> int:
        given = self.args[self.warmup_name]
        is_ratio = given < 1 or (
            self.warmup_name == "warmup_ratio" and Trait.WARMUP_RATIO_WINS not in self.release
        )
        return math.ceil(total * given) if is_ratio else int(given)

    def error(self, name: str, problem: str) -> ConfigError:
        return ConfigError(
            f"{Where('args', self.args.spelling(name), self.args[name])}: {problem}."
        )

    def _check_data(self) -> None:
        for name in ("streaming", "dataset_streaming"):
            if self.sized and self.args[name]:
                raise self.error(name, "a stream has no length; pass sized=False")
        if self.sized and self.dataset_size is None:
            raise ConfigError(
                "dataset_size=None: give the number of training samples, after any filtering and packing."
            )
        if not self.sized and self.args["max_steps"] <= 0:
            raise self.error(
                "max_steps", "a stream has no length to count epochs by; give max_steps above 0"
            )
        if not self.sized and self.dataset_size == 0:
            raise ConfigError(
                "dataset_size=0: the Trainer refuses a stream that yields nothing; give it some data."
            )

    def _check_intervals(self) -> None:
        args = self.args
        if (
            self.strategy("eval") == "steps"
            and not args["eval_steps"]
            and args["logging_steps"] <= 0
        ):
            raise self.error(
                "eval_steps", "there is no logging_steps to copy; give eval_steps above 0"
            )
        if self.strategy("logging") == "steps" and not args["logging_steps"]:
            raise self.error(
                "logging_steps",
                "the interval cannot be 0; use logging_strategy='no' to log nothing",
            )
        for kind in KINDS.values():
            given, name = self.interval(kind), f"{kind}_steps"
            if self.strategy(kind) == "steps" and given > 1 and given % 1:
                raise self.error(
                    name,
                    f"an interval above 1 is a count; use {name}={round(given)}, or a ratio below 1",
                )
            if self.strategy(kind) == "steps" and 0 < given < 1:
                self._require(Trait.RATIO_INTERVALS, name)

    def _check_best_model(self) -> None:
        args, saving = self.args, self.strategy("save")
        if saving == "best" and not self.monitored:
            raise self.error("save_strategy", "it needs a metric; use metric_for_best_model='loss'")
        if not args["load_best_model_at_end"] or saving == "best":
            return
        if saving != self.strategy("eval"):
            fix = (
                f"{args.spelling('eval_strategy')}={saving!r}"
                if saving != "no"
                else "load_best_model_at_end=False"
            )
            raise self.error(
                "load_best_model_at_end",
                f"the save and evaluation strategies must match; use {fix}",
            )
        if saving != "steps":
            return
        saves, evals = self.interval("save"), self.interval("eval")
        # The Trainer gives two ratios a second chance, scaled up to hide their rounding.
        scaled_fit = max(saves, evals) < 1 and not (saves * 1_000_000) % (evals * 1_000_000)
        if saves % evals and not scaled_fit:
            multiple = evals if evals < 1 else evals * max(1, round(saves / evals))
            raise self.error(
                "save_steps",
                f"load_best_model_at_end needs a multiple of eval_steps; use save_steps={multiple}",
            )

    def _check_release(self) -> None:
        args, release, kind = self.args, self.release, self.args["lr_scheduler_type"]
        if args["warmup_steps"] % 1:
            self._require(
                Trait.WARMUP_STEPS_RATIO, "warmup_steps", "give the ratio as warmup_ratio"
            )
        if args["warmup_steps"] == 1 and Trait.REFUSES_WARMUP_OF_ONE in release:
            raise self.error("warmup_steps", f"{release} refuses a warm-up of one step; use 0 or 2")
        if (args["warmup_ratio"] or 0) > 1 and Trait.WARMUP_RATIO_WINS not in release:
            raise self.error(
                "warmup_ratio", "that is a share of the run; use at most 1, or warmup_steps"
            )
        if args["eval_on_start"]:
            self._require(Trait.EVAL_ON_START, "eval_on_start")
        if args["lr_scheduler_kwargs"]:
            self._require(Trait.SCHEDULER_KWARGS, "lr_scheduler_kwargs")
        if self.strategy("save") == "best":
            self._require(Trait.SAVE_BEST, "save_strategy")
        if kind in SCHEDULERS_SINCE and not release.reaches(SCHEDULERS_SINCE[kind]):
            raise NotModelled(
                f"lr_scheduler_type={kind!r}: before {SCHEDULERS_SINCE[kind]} it is absent or differs."
            )
        if kind == "inverse_sqrt" and not args[self.warmup_name]:
            self._require(Trait.DEFAULT_TIMESCALE, "lr_scheduler_type", "give a warm-up")
        if not self.sized and Trait.PREPARED_LOADER not in release:
            raise NotModelled(
                f"sized=False: streams are not modelled before {Trait.PREPARED_LOADER.since}."
            )

    def _require(self, trait: Trait, name: str, fix: str = "") -> None:
        if trait not in self.release:
            raise self.error(
                name,
                f"{trait.text} came after {self.release}; {fix or f'use {trait.since} or later'}",
            )


def period(kind: str, interval: float) -> int:
    """The least step for which `step % interval == 0`. Saves are off, which is 0, unless it is positive."""
    return abs(Fraction(max(0, interval) if kind == "save" else interval).numerator)


def job_of(
    args: object, dataset_size: object, world_size: object, sized: object, version: object
) -> Job:
    if is_live(args):  # it knows its launch, and its package is loaded already
        world_size = getattr(args, "world_size", None) if world_size is None else world_size
        if version is None and any(
            kind.__module__.startswith("transformers.") for kind in type(args).__mro__
        ):
            version = sys.modules["transformers"].__version__
    return Job(
        arguments_of(args, 1 if world_size is None else None),
        None
        if dataset_size is None
        else check_int(dataset_size, Where("plan", "dataset_size", dataset_size), 0),
        1 if world_size is None else check_int(world_size, Where("plan", "world_size", world_size)),
        check_bool(sized, Where("plan", "sized", sized)),
        release_of(NEWEST if version is None else version),
        frozenset(
            name
            for name, value in (("world_size", world_size), ("version", version))
            if value is None
        ),
    )
