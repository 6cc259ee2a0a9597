"""GRPO and RLOO: the Trainer's loop, on rounds of completions that they generate."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Row, Rule
from stepcalc.frameworks.transformers._arguments import BATCH
from stepcalc.frameworks.transformers._explain import derivation_rows, table_rows
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._order import SEEDED_ONCE
from stepcalc.frameworks.transformers._resume_checks import check_resume
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._wrapper import Wrapper
from stepcalc.frameworks.trl._arguments import GROUP, ITERATIONS, ROUND_SIZE, ROUND_STEPS
from stepcalc.frameworks.trl._launch import TrlLaunch
from stepcalc.frameworks.trl._round_checks import check_online_plan, check_online_resume
from stepcalc.frameworks.trl._rounds import GENERATION, Rounds, build_rounds
from stepcalc.frameworks.trl._versions import TrlBehavior
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_division, format_number
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume
from stepcalc.tables import pluralize


class TrainsInRounds(Wrapper):
    """What any launch of GRPO or RLOO does, whichever tool builds the trainer.

    A subclass gives `rounds`, from `build_rounds`. Its `trainer_config` is `in_rounds` of the
    config for a dataset of `rounds.epoch_samples`, whose `args` have the `round_options`.
    """

    __slots__ = ()

    data_arguments = (GROUP, ITERATIONS, ROUND_STEPS, ROUND_SIZE, "shuffle_dataset")

    @property
    def rounds(self) -> Rounds:
        raise NotImplementedError

    def in_rounds(self, config: TrainerConfig) -> TrainerConfig:
        """The config with the trainer's own sampler, or its own way to read a stream."""
        if not config.sized:
            self.rounds.release.require(TrlBehavior.ONLINE_STREAMS)
            return attrs.evolve(config, num_workers=0, workers_race=False)
        sampling = SEEDED_ONCE if config.args["shuffle_dataset"] else "sequential"
        return attrs.evolve(config, sampling=sampling)

    @property
    def samples_per_row(self) -> int:
        return self.rounds.samples_per_prompt

    def checkpoint_multiple(self, call: TrainCall) -> int:
        return self.rounds.aligned_updates

    def extra_rules(self, call: TrainCall) -> Iterator[Rule]:
        if call.batch_size != call.config.batch_size:
            raise NotModelled(
                f"{BATCH}: {self.release} would load batches of the checkpoint's size, and "
                "group them by the new one; keep it as it was."
            )
        yield self.rounds.generation_rule(call)

    def table_rows(self, call: TrainCall) -> Iterator[Row]:
        rounds = self.rounds
        # A sample is a completion here, and none is padded or dropped.
        yield from (row for row in table_rows(call) if row[0] != "samples")
        prompts = f"{format_number(rounds.prompts_per_update)} per update"
        if rounds.dataset_prompts is not None:
            prompts += f", {rounds.dropped_prompts:,} dropped in each epoch"
        yield "prompts", prompts
        yield "round", _describe_round(rounds)

    def derivation_rows(self, call: TrainCall, plan: Plan) -> Iterator[Row]:
        rounds = self.rounds
        yield "round", _describe_round(rounds)
        if rounds.dataset_prompts is not None:
            yield from _explain_epoch(rounds, rounds.dataset_prompts)
        *derivation, total = derivation_rows(call, plan)
        yield from derivation
        every = pluralize(rounds.batches, "batch")
        yield GENERATION, f"before the first batch and every {every}: {plan.events[GENERATION]}"
        yield total

    def findings(self, call: TrainCall, plan: Plan) -> Iterator[Finding]:
        return check_online_plan(self.rounds, call, plan)

    def resume_findings(self, old: TrainCall, new: TrainCall, resume: Resume) -> Iterator[Finding]:
        earlier = old.config.wrapper
        assert isinstance(earlier, TrainsInRounds)
        yield from check_resume(old, new, resume)
        yield from check_online_resume(earlier.rounds, old, self.rounds, new)


def _describe_round(rounds: Rounds) -> str:
    text = (
        f"{pluralize(rounds.prompts, 'prompt')} x {rounds.group:,} = {rounds.completions:,} "
        f"completions (the samples), in {pluralize(rounds.steps, 'batch')}"
    )
    if rounds.iterations > 1:
        text += f", {rounds.iterations:,} times over"
    return text


def _explain_epoch(rounds: Rounds, prompts: int) -> Iterator[Row]:
    count = prompts // rounds.prompts
    cause = "a short last round is dropped"
    yield "rounds", format_division(prompts, rounds.prompts, count, noun="an epoch", cause=cause)
    product = f"{count:,} x {rounds.completions:,} x {pluralize(rounds.iterations, 'iteration')}"
    yield "samples", f"{product} = {rounds.epoch_samples:,} an epoch"


@attrs.frozen(kw_only=True, repr=False)
class OnlineLaunch(TrainsInRounds, TrlLaunch):
    """The launch of TRL's own GRPO or RLOO."""

    @property
    def rounds(self) -> Rounds:
        return build_rounds(
            self.arguments,
            prompts=self.data.size,
            world_size=self.world_size or 1,
            release=self.trl_release,
        )

    def trainer_config(self) -> TrainerConfig:
        if not self.sized and self.rounds.epoch_samples == 0:
            raise NotModelled(
                f"the stream has fewer prompts than the {self.rounds.prompts:,} of one round, so "
                "the run goes through empty epochs; give it more, or use a smaller round."
            )
        return self.in_rounds(self.config_for(self.rounds.epoch_samples))

    def input_rows(self, call: TrainCall) -> Iterator[Row]:
        return self.described_inputs(call, "prompt", GROUP, ITERATIONS)

    def assumptions(self, call: TrainCall) -> Iterator[str]:
        yield from super().assumptions(call)
        if self.inputs.launched_world_size not in (None, call.config.world_size):
            yield (
                f"the config was not built with {ROUND_SIZE}, "
                f"so on these processes too a round fills {pluralize(self.rounds.steps, 'batch')}"
            )
