"""A Trainer plan's heading, table and working in words."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.transformers._arguments import ACCUMULATION, BATCH, RENAMED
from stepcalc.frameworks.transformers._loop import Call
from stepcalc.frameworks.transformers._settings import KINDS, Job
from stepcalc.frameworks.transformers._versions import NEWEST, Trait
from stepcalc.planning.formatting import format_division, format_totals
from stepcalc.planning.origin import Row
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize

_ALWAYS_SHOWN = (
    *(BATCH, ACCUMULATION, "num_train_epochs", "max_steps", "dataloader_drop_last"),
    *("learning_rate", "lr_scheduler_type", "warmup_steps"),
    *(f"{kind}_strategy" for kind in KINDS.values()),
)


def title(job: Job) -> str:
    remark = " (the newest tested; pass version= for another)" if "version" in job.assumed else ""
    if job.release.is_untested:
        remark = f" (newer than any tested, so by the rules of {NEWEST})"
    return f"Plan for the Trainer of {job.release}{remark}"


def facts(call: Call) -> Iterator[Row]:
    job, loader = call.job, call.loader
    if job.sized:
        yield (
            "per epoch",
            f"{pluralize(call.per_epoch, 'update')}, {pluralize(call.batches, 'batch')}",
        )
    factors = f"{call.batch_size:,} x {pluralize(job.world_size, 'process')} x {job.accumulation:,}"
    yield "global batch", f"{factors} accumulated = {pluralize(call.global_size, 'sample')}"
    if job.sized:
        yield (
            "samples",
            f"{loader.padded:,} padded, {loader.size - loader.read(call.batches):,} dropped in each epoch",
        )
    if call.schedule.warmup and call.schedule.kind != "constant":
        yield "warm-up", pluralize(call.schedule.warmup, "update")
    yield from (("note", note) for note in _notes(job))


def _notes(job: Job) -> Iterator[str]:
    args = job.args
    for name, spelling in args.given.items():
        if spelling in RENAMED:
            yield f"{spelling} is read as {name}, its name today"
    if "warmup_ratio" in args.given and Trait.NO_WARMUP_RATIO in job.release:
        fix = (
            f"warmup_steps={args[job.warmup_name]:g}"
            if args["warmup_ratio"] < 1
            else "warmup_steps"
        )
        yield f"warmup_ratio is read as in 4.x; since {Trait.NO_WARMUP_RATIO.since} the Trainer takes only {fix}"
    if "dev" in job.release.version:
        yield "a development build is read as the release that it leads to, some of whose changes it may lack"
    if job.strategy("save") == "best":
        yield "checkpoints are the chances to save: one is written only if the metric has improved"
    if args["deepspeed"]:
        yield "the rates assume that DeepSpeed's configuration has no scheduler of its own"
    if not job.sized and args["dataloader_drop_last"]:
        yield "the Trainer ignores dataloader_drop_last for a stream"


def working(call: Call, plan: Plan) -> Iterator[Row]:
    job, saved = call.job, call.saved
    size = (
        "that outlasts the run"
        if job.dataset_size is None
        else f"of {pluralize(job.dataset_size, 'sample')}"
    )
    yield "data", f"a {'dataset' if job.sized else 'stream'} {size}"
    yield (
        "world_size",
        f"{job.world_size:,} ({'default' if 'world_size' in job.assumed else 'given'})",
    )
    yield from job.args.rows(
        *_ALWAYS_SHOWN,
        *(f"{kind}_steps" for kind in KINDS.values() if job.strategy(kind) == "steps"),
    )
    yield from (("note", note) for note in _notes(job))
    yield from _epoch(call)
    yield "length", _length(call)
    if saved.intervals:
        place = f"enters epoch {call.first_epoch:,} and skips {pluralize(call.skipped, 'batch')}"
        yield (
            "resumed",
            f"at step {saved.step:,}, with {call.per_epoch:,} updates an epoch, it {place}",
        )
    if call.schedule.warmup:
        yield (
            "warm-up",
            _resolved(job.warmup_name, job.args[job.warmup_name], call.total, call.schedule.warmup),
        )
    for name, kind in KINDS.items():
        yield name, f"{_cadence(call, kind)}: {plan.events[name]}"
    yield "total", format_totals(plan.end)


def _epoch(call: Call) -> Iterator[Row]:
    job, loader = call.job, call.loader
    if job.dataset_size is None:
        return
    fate = "dropped" if loader.dropped else "padded" if loader.padded else "kept"
    yield (
        "batches",
        format_division(
            loader.size, loader.width, loader.batches, "an epoch", f"the short last batch is {fate}"
        ),
    )
    if call.batches < loader.batches:
        yield "", f"only {call.batches:,} run: in {job.release} {Trait.TAIL_FROM_SAMPLES.text}"
    if job.sized and loader.batches:
        counts = call.per_epoch * job.accumulation > loader.batches
        cause = (
            "a short last window counts"
            if counts
            else f"{job.release} does not count a short last window"
        )
        yield (
            "updates",
            format_division(loader.batches, job.accumulation, call.per_epoch, "an epoch", cause),
        )


def _length(call: Call) -> str:
    args = call.job.args
    epochs = args["num_train_epochs"]
    if args["max_steps"] > 0 or (epochs and not call.total):
        return f"max_steps={call.total}, which overrides num_train_epochs"
    rounding = (
        "="
        if epochs * call.per_epoch == call.total
        else f"= {epochs * call.per_epoch!r}, rounded up to"
    )
    return f"{epochs:,} epochs x {call.per_epoch:,} {rounding} {pluralize(call.total, 'update')}"


def _resolved(name: str, given: float, total: int, steps: float) -> str:
    if 0 < given < 1:
        return f"{steps:,} steps ({name}: {given} x {total:,} = {given * total!r}, rounded up)"
    return f"{steps:,} steps"


def _cadence(call: Call, kind: str) -> str:
    job = call.job
    if job.strategy(kind) == "steps" and not call.intervals[kind]:
        return "at no interval"
    if job.strategy(kind) != "steps":
        return {"no": "off", "epoch": "at each epoch's end", "best": "at each evaluation"}[
            job.strategy(kind)
        ]
    if call.saved.intervals:
        return f"every {call.intervals[kind]:,} steps, as the checkpoint says"
    name = f"{kind}_steps" if job.args[f"{kind}_steps"] or kind != "eval" else "logging_steps"
    return f"every {_resolved(name, job.interval(kind), call.total, call.intervals[kind])}"
