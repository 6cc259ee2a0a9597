"""The findings that are LLaMA-Factory's own. The Trainer's follow them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from stepcalc.frameworks._llamafactory._arguments import asks_for_packing, can_resume, packs
from stepcalc.frameworks.kit import Arguments, Fix, build_finding, checks
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.planning.findings import Finding

if TYPE_CHECKING:
    from stepcalc.frameworks._llamafactory._launch import LlamaFactoryLaunch


def check_launch(launch: LlamaFactoryLaunch, call: TrainCall) -> Iterator[Finding]:
    yield from _check_cap(launch)
    yield from _check_packing(launch)
    yield from _check_eval_data(launch.own, call)
    yield from _check_output_dir(launch.own)


def _check_cap(launch: LlamaFactoryLaunch) -> Iterator[Finding]:
    cap = launch.own["max_samples"]
    if not cap:
        return
    data = launch.data
    fix = Fix({"max_samples": None}, "unless the cap is meant")
    if data.loaded is not None:
        yield from checks.dropped_samples(
            data.over_cap, data.loaded, fix, cause=f"max_samples={cap}"
        )
        return
    message = (
        f"max_samples={cap} cuts each dataset to that many rows. "
        "The example configs have it, and it is easily left in a copy."
    )
    yield build_finding("dropped-samples", message, fix, serious=False)


def _check_packing(launch: LlamaFactoryLaunch) -> Iterator[Finding]:
    own = launch.own
    data = launch.data
    if asks_for_packing(own) and not packs(own):
        message = f"packing is ignored in stage {own['stage']!r}: only sft and pt pack."
        yield build_finding("setting-overridden", message, Fix({"packing": None}))
    if not packs(own):
        return

    cause = "Packing is on" if asks_for_packing(own) else "Stage pt packs by default"
    if launch.raw.samples is not None:
        message = (
            f"{cause}, so the {launch.raw.samples:,} samples are taken for packed rows. "
            "If they were counted before packing, the run has another length."
        )
        fix = Fix(
            note="give the tokens in each row as lengths=, in place of samples=",
            cli_note="give the tokens in each row with --lengths, in place of --samples",
        )
        yield build_finding("unchecked", message, fix, serious=False)
    elif data.packed_tokens and (data.lost_tokens or not asks_for_packing(own)):
        message = (
            f"{cause}: the texts become {data.samples:,} blocks, and {data.lost_tokens:,} of "
            f"{data.packed_tokens:,} tokens are lost where a chunk's last block is not full."
        )
        fix = Fix({"packing": False}, "or fewer preprocessing_num_workers to lose less")
        serious = checks.is_noticeable(data.lost_tokens, data.packed_tokens)
        yield build_finding("dropped-samples", message, fix, serious=serious)


def _check_eval_data(own: Arguments, call: TrainCall) -> Iterator[Finding]:
    config = call.config
    if not config.eval_after_training or own["val_size"] or own["eval_dataset"]:
        return
    message = "LLaMA-Factory refuses to start, since it is to evaluate and has no data for that."
    yield build_finding("never-fires", message, Fix({"val_size": 0.05 if config.sized else 100}))


def _check_output_dir(own: Arguments) -> Iterator[Finding]:
    if own["overwrite_output_dir"] or own["resume_from_checkpoint"] or not can_resume(own):
        return
    message = (
        "If output_dir holds a checkpoint, LLaMA-Factory resumes from it unasked, "
        "and may find little or nothing left to train."
    )
    fix = Fix({"overwrite_output_dir": True}, "or a new output_dir for each run")
    yield build_finding("resume-progress", message, fix, serious=False)


def with_plateau(finding: Finding, call: TrainCall) -> Finding:
    """A fix for warmup_stable_decay must give the plateau, or LLaMA-Factory makes it a third."""
    kwargs = finding.changes.get("lr_scheduler_kwargs")
    if not isinstance(kwargs, dict):
        return finding
    plateau = call.scheduler.total - call.scheduler.warmup - kwargs["num_decay_steps"]
    fix = Fix({"lr_scheduler_kwargs": {**kwargs, "num_stable_steps": plateau}})
    return attrs.evolve(finding, fix=fix)
