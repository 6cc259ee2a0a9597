"""The findings about GRPO's and RLOO's rounds, with fixes in the names of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs

from stepcalc._math.divisors import divisors
from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.transformers._arguments import SAMPLING
from stepcalc.frameworks.transformers._checks import check_plan
from stepcalc.frameworks.transformers._jobs import fix_checkpoints, tied_eval_interval
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.trl._arguments import ROUND_SIZE, ROUND_STEPS
from stepcalc.frameworks.trl._rounds import Rounds, describe_too_few_prompts
from stepcalc.frameworks.trl._versions import TrlBehavior
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.points import lcm
from stepcalc.tables import pluralize

_MAX_WINDOWS_TRIED = 64  # a fix makes a round at most this many updates long


def check_online_plan(rounds: Rounds, call: TrainCall, plan: Plan) -> Iterator[Finding]:
    """The Trainer's findings, and those about rounds."""
    if rounds.epoch_samples == 0:
        yield _report_too_few_prompts(rounds, call)
        return
    for finding in check_plan(call, plan):
        if finding.code == "short-window":  # whole windows in a round are whole ones in an epoch
            yield attrs.evolve(finding, fix=_fix_mixed_rounds(rounds, call))
        else:
            yield finding
    if not call.updates_made:
        return
    if call.finishes_an_epoch:
        yield from _check_dropped_prompts(rounds, call)
    yield from _check_mixed_rounds(rounds, call)
    yield from _check_checkpoints(rounds, call, plan)
    yield from _check_ignored_sampling(call)


def _report_too_few_prompts(rounds: Rounds, call: TrainCall) -> Finding:
    message = f"{describe_too_few_prompts(rounds)}: the run ends at once, with no error."
    smaller = _find_smaller_round(rounds, lambda other: True)
    fix = Fix(note="add prompts, or use a smaller batch or more num_generations")
    if smaller:
        fix = Fix(_round_changes(smaller, call), "or add prompts")
    return build_finding("empty-run", message, fix)


def _check_dropped_prompts(rounds: Rounds, call: TrainCall) -> Iterator[Finding]:
    dropped = rounds.dropped_prompts
    prompts = rounds.dataset_prompts
    if not dropped or not prompts:
        return
    which = "other ones each time" if call.config.args["shuffle_dataset"] else "always the last"
    message = (
        f"A round takes {rounds.prompts:,} prompts, so {dropped:,} of {prompts:,} "
        f"({dropped / prompts:.1%}) go unread in each epoch: {which}."
    )
    fix = Fix(note=f"give a multiple of {rounds.prompts:,} prompts, or make a round smaller")
    smaller = _find_smaller_round(rounds, lambda other: not other.dropped_prompts)
    if smaller and not smaller.mixes_rounds and not call.is_resumed:
        fix = Fix(_round_changes(smaller, call))
    serious = checks.is_noticeable(dropped, prompts)
    yield build_finding("dropped-samples", message, fix, serious=serious)


def _find_smaller_round(rounds: Rounds, accepts: Callable[[Rounds], bool]) -> Rounds | None:
    """The largest part of a round that will do, preferably of whole updates."""
    parts = [attrs.evolve(rounds, steps=steps) for steps in divisors(rounds.steps)]
    usable = [part for part in parts if part.is_possible and accepts(part)]
    return max(usable, key=lambda part: (not part.mixes_rounds, part.steps), default=None)


def _round_changes(rounds: Rounds, call: TrainCall) -> dict[str, object]:
    """The argument that makes these rounds: the one that the user gave, since TRL takes one."""
    if call.config.args[ROUND_SIZE] is not None:
        return {ROUND_SIZE: rounds.completions}
    return {ROUND_STEPS: rounds.steps}


def _check_mixed_rounds(rounds: Rounds, call: TrainCall) -> Iterator[Finding]:
    if rounds.mixes_rounds:
        message = (
            f"A round has {pluralize(rounds.batches, 'batch')} and an update "
            f"{rounds.accumulation:,}, so some updates mix the completions of different rounds."
        )
        yield build_finding("mixed-rounds", message, _fix_mixed_rounds(rounds, call))


def _fix_mixed_rounds(rounds: Rounds, call: TrainCall) -> Fix:
    if call.is_resumed:
        return Fix(note="none in a resume, where another round would move the data position")
    aligned = _nearest_aligned_rounds(rounds)
    if aligned is None:
        return Fix(note=f"make {ROUND_STEPS} a multiple of gradient_accumulation_steps")
    return Fix(_round_changes(aligned, call))


def _nearest_aligned_rounds(rounds: Rounds) -> Rounds | None:
    """The rounds of whole updates that are nearest in size. The global batch stays as it is."""
    if not rounds.mixes_rounds:
        return rounds
    windows = range(1, _MAX_WINDOWS_TRIED + 1)
    others = [attrs.evolve(rounds, steps=count * rounds.accumulation) for count in windows]
    usable = [other for other in others if other.is_possible]
    return min(usable, key=lambda other: abs(other.steps - rounds.steps), default=None)


def _check_checkpoints(rounds: Rounds, call: TrainCall, plan: Plan) -> Iterator[Finding]:
    """Report the first checkpoint from which a resume would not go on as the run does."""
    for ticks in checks.sample_event_ticks(plan, "checkpoint"):
        for tick in ticks.tolist():
            problem = _checkpoint_problem(rounds, call, tick)
            if problem:
                message = f"The checkpoint at step {call.updates.count(tick):,} {problem}."
                yield build_finding("mid-round", message, _fix_checkpoints(rounds, call))
                return


def _checkpoint_problem(rounds: Rounds, call: TrainCall, tick: int) -> str | None:
    if not call.start < tick < call.end:  # no run goes on from its last checkpoint
        return None
    _, batches_done = call.layout.locate(tick)
    into_round = batches_done % rounds.batches
    if into_round:
        return (
            f"is {pluralize(into_round, 'batch')} into a round of {rounds.batches:,}. "
            "Completions are not saved, so a resume generates for those prompts again"
        )
    counted_batches = call.updates.count(tick) * rounds.accumulation
    if TrlBehavior.PHASE_FROM_STEP in rounds.release and counted_batches % rounds.batches:
        return (
            "follows an epoch's short last update. A resume counts that as a full one, "
            "and so generates out of step with the prompts"
        )
    return None


def _fix_checkpoints(rounds: Rounds, call: TrainCall) -> Fix:
    """Rounds of whole updates, and saves after whole rounds."""
    aligned = _nearest_aligned_rounds(rounds)
    strategy = call.config.saving.strategy
    if aligned is None or call.is_resumed or strategy == "best":
        return Fix(note="resume only from a checkpoint that ends a round, in the first epoch")
    changes = {} if aligned is rounds else _round_changes(aligned, call)
    if strategy == "steps":
        multiple = lcm(aligned.aligned_updates, tied_eval_interval(call) or 1)
        interval = multiple * max(1, round(call.intervals["checkpoint"] / multiple))
        changes.update(fix_checkpoints(call, interval).changes)
        del changes["save_strategy"]
    return Fix(changes)


def _check_ignored_sampling(call: TrainCall) -> Iterator[Finding]:
    args = call.config.args
    usual = {SAMPLING: "random", "group_by_length": False, "data_seed": args["seed"]}
    for name, value in usual.items():
        if name in args.given and args[name] != value:
            message = (
                f"{name}={args[name]!r} is ignored: "
                "only shuffle_dataset and seed decide the order of the prompts."
            )
            yield build_finding("setting-overridden", message, Fix({name: None}))


def check_online_resume(
    old_rounds: Rounds, old: TrainCall, rounds: Rounds, new: TrainCall
) -> Iterator[Finding]:
    """What a resume does to the rounds, beside what it does in any Trainer."""
    if new.end == new.start:
        return
    _, stopped_at = old.layout.locate(new.start)
    restarts_at = new.layout.skipped_batches if new.layout.first_epoch_batches else 0
    into_round = restarts_at % rounds.batches
    if into_round and stopped_at % old_rounds.batches:
        message = (
            f"The run goes on {pluralize(into_round, 'batch')} into a round of "
            f"{rounds.batches:,}. The checkpoint has no completions, so it generates for that "
            f"round's {pluralize(rounds.prompts, 'prompt')} a second time."
        )
        fix = attrs.evolve(_fix_checkpoints(old_rounds, old), first_run=True)
        yield build_finding("resume-data", message, fix)

    lag = (into_round - rounds.counter_at_start(new)) % rounds.batches
    if lag:
        message = (
            f"From here on, each generation comes {pluralize(lag, 'batch')} into a round of the "
            "loader, because the trainer has lost count of its batches. Completions are then "
            "trained on across the ends of rounds and epochs."
        )
        yield build_finding("resume-progress", message, _fix_lag(old_rounds, old, restarts_at))


def _fix_lag(old_rounds: Rounds, old: TrainCall, restarts_at: int) -> Fix:
    if not restarts_at:  # nothing needs skipping, and this also starts the count from 0
        return Fix({"ignore_data_skip": True})
    return Fix(note="resume with the first run's batch, from a checkpoint that ends a round")
