"""A ds_config file on its own, as a loop that calls `deepspeed.initialize` takes it."""

from __future__ import annotations

from typing import Any

from stepcalc._config.tree import Tree
from stepcalc.frameworks import kit
from stepcalc.frameworks.deepspeed._arguments import GLOBAL_BATCH, MICRO_BATCH, SPEC, read_ds_config
from stepcalc.frameworks.deepspeed._engine import validate_no_auto
from stepcalc.frameworks.deepspeed._plan import plan
from stepcalc.planning.plan import Plan

_OWN_KEYS = {MICRO_BATCH, "zero_optimization", "steps_per_print", "wall_clock_breakdown"}
_SECTIONS = ("optimizer", "scheduler", "fp16", "bf16")
_SETTABLE = (*SPEC.options, "num_epochs")


def _detect(tree: Tree) -> kit.Match:
    has_section = any(isinstance(tree.get(key), dict) for key in _SECTIONS)
    if _OWN_KEYS.intersection(tree) or (GLOBAL_BATCH in tree and has_section):
        return kit.Match.LIKELY
    return kit.Match.NO


def _from_config(tree: Tree, launch: kit.Launch, overrides: Tree) -> Plan:
    overrides = dict(overrides)
    if launch.batch_size:
        overrides[MICRO_BATCH] = launch.batch_size
    if launch.drop_last is not None:
        overrides["dataloader_drop_last"] = launch.drop_last
    config = kit.apply_overrides(tree, overrides, _SETTABLE)
    epochs: Any = config.pop("num_epochs", None)
    validate_no_auto(read_ds_config(config))  # before the user is asked for more

    kit.ask_for(samples=launch.samples, devices=launch.devices)
    assert launch.samples is not None and launch.devices is not None
    file_plan = plan(
        args=config,
        dataset_size=launch.samples,
        num_epochs=1 if epochs is None else epochs,
        world_size=launch.devices,
        version=launch.framework_version,
    )
    if epochs is not None:
        return file_plan
    one_epoch = "one epoch, since a ds_config has no length (--set num_epochs=N)"
    return kit.with_assumptions(file_plan, [one_epoch])


FRAMEWORK = kit.Framework(
    format="DeepSpeed",
    detect=_detect,
    from_config=_from_config,
    launch_fields=("samples", "devices", "batch_size", "drop_last", "framework_version"),
    settable=_SETTABLE,
    launch_names={"world_size": "devices", "dataset_size": "samples"},
)
