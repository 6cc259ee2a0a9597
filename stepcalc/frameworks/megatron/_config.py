"""Megatron's launch commands and scripts, and a file that lists the same flags."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from stepcalc._config.load import read_text
from stepcalc._config.tree import Tree
from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks import kit
from stepcalc.frameworks.megatron._arguments import (
    ANY_VALUE,
    OPTIONS,
    SCHEDULE,
    SPEC,
    standard_flags,
)
from stepcalc.frameworks.megatron._plan import megatron_origin, plan
from stepcalc.frameworks.megatron._resume import resume
from stepcalc.frameworks.megatron._settings import model_parallel_size
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume

_PROGRAM = r"pretrain_(gpt|bert|t5|mamba|hybrid|vlm)(\.py)?"
_TRACKER_FILE = "latest_checkpointed_iteration.txt"

# Beside micro_batch_size, any of these shows that the flags are Megatron's.
_OWN_KEYS = {
    "train_iters", "train_samples", "train_tokens", "lr_decay_style", "tensor_model_parallel_size",
    "pipeline_model_parallel_size",
}  # fmt: skip
# Tools that wrap Megatron, with defaults or a loop of their own: GPT-NeoX, ms-swift and slime.
_OTHER_TOOLS_KEYS = {"train_micro_batch_size_per_gpu", "train_type", "max_length", "num_rollout"}


def _detect(tree: Tree) -> kit.Match:
    keys = set(standard_flags(tree))
    is_own = "micro_batch_size" in keys and keys & _OWN_KEYS and not keys & _OTHER_TOOLS_KEYS
    return kit.Match.CERTAIN if is_own else kit.Match.NO


def _from_config(tree: Tree, launch: kit.Launch, overrides: Tree) -> Plan:
    flags = kit.apply_overrides(standard_flags(tree), standard_flags(overrides), OPTIONS)
    if launch.batch_size:
        flags["micro_batch_size"] = launch.batch_size
    args = SPEC.read(flags)  # so that a flag is refused before more is asked for
    world_size = launch.processes
    if launch.devices:
        world_size = launch.devices * model_parallel_size(args)
    kit.ask_for(devices=world_size, batch_size=args["micro_batch_size"])
    assert world_size is not None

    assumptions = []
    if launch.program and not re.fullmatch(_PROGRAM, launch.program):
        assumptions.append(
            f"{launch.program} runs Megatron's own pretrain(), with no defaults of its own"
        )
    if launch.samples:
        assumptions.append("--samples changes no count, since Megatron has no epochs")
    launch_plan = plan(args=flags, world_size=world_size, version=launch.framework_version)
    return kit.with_assumptions(launch_plan, assumptions)


def _resume(
    plan: Plan, checkpoint: Event | Mapping[str, object], changes: kit.ResumeChanges
) -> Resume:
    settings = megatron_origin(plan).call.settings
    flags = dict(changes.overrides)
    if changes.batch_size:
        flags["micro_batch_size"] = changes.batch_size
    args = SPEC.override(settings.args, flags)
    replicas = changes.devices or settings.world_size // model_parallel_size(args)
    if changes.accumulation:
        if args[SCHEDULE]:
            raise ConfigError(
                f"--new-accumulation: {SCHEDULE} sets the batch size; change it with --new instead."
            )
        flags["global_batch_size"] = args["micro_batch_size"] * replicas * changes.accumulation
    world_size = replicas * model_parallel_size(args) if changes.devices else None
    return resume(plan, checkpoint, args=flags, world_size=world_size)


def _read_state(path: str) -> dict[str, object]:
    """The iteration of a folder such as iter_0001000, or the latest in the folder that holds it."""
    name = re.fullmatch(r"iter_([0-9]{1,19})", os.path.basename(os.path.normpath(path)))
    if name:
        return {"global_step": int(name[1])}
    if os.path.isdir(path):
        path = os.path.join(path, _TRACKER_FILE)
    text = read_text(path, 1).strip()
    if not re.fullmatch("[0-9]{1,19}", text):
        raise ConfigError(
            f"it holds {short_repr(text)}, which is not an iteration; give the folder in --save, "
            f"its {_TRACKER_FILE}, or a step."
        )
    return {"global_step": int(text)}


FRAMEWORK = kit.Framework(
    format="Megatron-LM",
    detect=_detect,
    from_config=_from_config,
    launch_fields=("samples", "devices", "processes", "batch_size", "framework_version"),
    settable=tuple(OPTIONS),
    launch_names={"micro_batch_size": "batch_size"},
    resume=_resume,
    read_state=_read_state,
    command_line=kit.CommandLine(
        programs=[_PROGRAM], config_flags=(), config_argument=False, any_value=ANY_VALUE
    ),
)
