"""How GRPO and RLOO turn prompts into batches.

A round generates a group of completions for each of some prompts, and then trains on them. To the
Trainer, an epoch of whole rounds is a dataset whose samples are completions.
"""

from __future__ import annotations

import math
from fractions import Fraction

import attrs

from stepcalc._math.divisors import divisors
from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.kit import Arguments, Rule
from stepcalc.frameworks.transformers._arguments import BATCH, argument_error
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.trl._arguments import GROUP, ITERATIONS, ROUND_SIZE, ROUND_STEPS
from stepcalc.frameworks.trl._versions import TrlBehavior, TrlRelease
from stepcalc.points import Stride, only, splice
from stepcalc.tables import pluralize

GENERATION = "generation"


@attrs.frozen(kw_only=True, repr=False)
class Rounds:
    """The rounds of one launch.

    Attributes:
        dataset_prompts: The prompts in the dataset, or None for a stream that outlasts the run.
        group: The completions for each prompt.
        batch_completions: The completions in one batch, on all processes.
        accumulation: The batches in one update.
        steps: The batches that one generation fills, which is `steps_per_generation`.
        iterations: How many times a round goes over those batches.
        release: The release of TRL.
    """

    dataset_prompts: int | None
    group: int
    batch_completions: int
    accumulation: int
    steps: int
    iterations: int
    release: TrlRelease

    @property
    def completions(self) -> int:
        """What a round generates, which is `generation_batch_size`."""
        return self.batch_completions * self.steps

    @property
    def prompts(self) -> int:
        """The prompts of a round."""
        return self.completions // self.group

    @property
    def batches(self) -> int:
        """The batches of a round."""
        return self.steps * self.iterations

    @property
    def samples_per_prompt(self) -> int:
        return self.group * self.iterations

    @property
    def prompts_per_update(self) -> Fraction:
        """The prompts whose completions fill one update."""
        return Fraction(self.batch_completions * self.accumulation, self.group)

    @property
    def dropped_prompts(self) -> int:
        """Those that fill no round, in each epoch."""
        return (self.dataset_prompts or 0) % self.prompts

    @property
    def epoch_samples(self) -> int | None:
        """The size of the dataset that the Trainer sees."""
        if self.dataset_prompts is None:
            return None
        return (self.dataset_prompts - self.dropped_prompts) * self.samples_per_prompt

    @property
    def mixes_rounds(self) -> bool:
        """Whether some update has batches of two rounds."""
        return self.batches % self.accumulation != 0

    @property
    def aligned_updates(self) -> int:
        """An update and a round end together every so many updates, counted in an epoch."""
        return self.batches // math.gcd(self.batches, self.accumulation)

    @property
    def is_possible(self) -> bool:
        """Whether a round is whole groups, and the dataset fills one."""
        return self.completions % self.group == 0 and self.epoch_samples != 0

    def counter_at_start(self, call: TrainCall) -> int:
        """What the trainer's own count of batches reads as the call begins.

        A batch generates if that count is a multiple of a round's batches.
        """
        if TrlBehavior.PHASE_FROM_STEP in self.release and not call.config.ignore_data_skip:
            return call.start_step * self.accumulation
        return 0

    def generation_rule(self, call: TrainCall) -> Rule:
        """The generations, each just before the batch that needs it."""
        start = call.start
        next_due = start + self.batches - self.counter_at_start(call) % self.batches
        # A checkpoint holds no completions, so the first batch generates in any case.
        ticks = splice([(start - 1, only(start)), (start, Stride(self.batches, next_due))])
        return Rule(GENERATION, ticks.within(start - 1, call.end - 1), label=call.updates)


def build_rounds(
    args: Arguments, *, prompts: int | None, world_size: int, release: TrlRelease
) -> Rounds:
    """The rounds for the Trainer's options and `round_options`. Refuses what TRL refuses."""
    batch_completions = args[BATCH] * world_size
    rounds = Rounds(
        dataset_prompts=prompts,
        group=args[GROUP],
        batch_completions=batch_completions,
        accumulation=args[ACCUMULATION],
        steps=_resolve_steps(args, world_size),
        iterations=args[ITERATIONS],
        release=release,
    )
    _validate_groups(rounds, args, world_size)
    _validate_evaluation(args, world_size, release)
    if rounds.epoch_samples == 0 and args["max_steps"] <= 0:
        raise ConfigError(
            f"{describe_too_few_prompts(rounds)}, and the Trainer refuses an empty epoch; "
            "add prompts, or use a smaller batch or more num_generations."
        )
    return rounds


def describe_too_few_prompts(rounds: Rounds) -> str:
    return (
        f"A round generates for {pluralize(rounds.prompts, 'prompt')}, "
        f"but the dataset has {rounds.dataset_prompts:,}"
    )


def _resolve_steps(args: Arguments, world_size: int) -> int:
    if args[ROUND_SIZE] is None:
        return int(args[ROUND_STEPS] or args[ACCUMULATION])
    if args[ROUND_STEPS] is not None:
        problem = f"TRL refuses it beside {ROUND_STEPS}, even if they agree; leave one out"
        raise argument_error(args, ROUND_SIZE, problem)
    batch_completions = args[BATCH] * world_size
    steps, remainder = divmod(args[ROUND_SIZE], batch_completions)
    if remainder:
        problem = (
            f"it must be whole batches of {args[BATCH]:,} x {pluralize(world_size, 'process')}; "
            f"use a multiple of {batch_completions:,}"
        )
        raise argument_error(args, ROUND_SIZE, problem)
    return int(steps)


def _validate_groups(rounds: Rounds, args: Arguments, world_size: int) -> None:
    if not rounds.completions % rounds.group:
        return
    sizes = [size for size in divisors(rounds.completions) if size > 1]
    fix = f"use a larger {BATCH}"
    if sizes:
        nearest = min(sizes, key=lambda size: abs(size - rounds.group))
        fix = f"use {GROUP}={nearest}, or another batch"
    problem = (
        f"it must divide the {pluralize(rounds.completions, 'completion')} of a round "
        f"({args[BATCH]:,} x {pluralize(world_size, 'process')} x "
        f"{pluralize(rounds.steps, 'batch')}); {fix}"
    )
    raise argument_error(args, GROUP, problem)


def _validate_evaluation(args: Arguments, world_size: int, release: TrlRelease) -> None:
    if args["num_generations_eval"] is not None:
        release.require(TrlBehavior.EVAL_GENERATIONS)
    group = args["num_generations_eval"] or args[GROUP]
    name = "per_device_eval_batch_size"
    if args["eval_strategy"] != "no" and args[name] * world_size % group:
        problem = (
            f"on {pluralize(world_size, 'process')} it must make whole groups of {group:,} "
            f"completions; use a multiple of {group // math.gcd(group, world_size):,}"
        )
        raise argument_error(args, name, problem)
