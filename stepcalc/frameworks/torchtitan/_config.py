"""torchtitan's TOML files, saved configs and launch commands."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from stepcalc._config.tree import Tree, validate_no_references
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.frameworks import kit
from stepcalc.frameworks._unsupported import unsupported_tool
from stepcalc.frameworks.torchtitan._arguments import (
    ALL_OPTIONS,
    REPLICATE,
    SHARD,
    STEPS,
    build_spec,
    dotted_keys,
    validate_one_release,
)
from stepcalc.frameworks.torchtitan._ignored import IGNORED
from stepcalc.frameworks.torchtitan._plan import choose_release, plan_settings, torchtitan_origin
from stepcalc.frameworks.torchtitan._resume import resume
from stepcalc.frameworks.torchtitan._settings import model_parallel_size, resolve_settings
from stepcalc.frameworks.torchtitan._versions import RELEASES, TOML_RELEASE, Release
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume

_TELLING_KEYS = {
    SHARD,
    "training.tensor_parallel_degree",  # before 0.2, which is then refused by name
    *(release.micro_batch for release in RELEASES),
}
_LIKELY_KEYS = {STEPS, "training.seq_len", "lr_scheduler.warmup_steps", "metrics.log_freq"}
_PATHS = [key for key in ALL_OPTIONS if key.endswith(("folder", "initial_load_path"))]
_SWITCHES = [key for key, option in ALL_OPTIONS.items() if isinstance(option.default, bool)]


def _detect(tree: Tree) -> kit.Match:
    keys = set(dotted_keys(tree))
    if unsupported_tool(tree):
        return kit.Match.NO
    if keys & _TELLING_KEYS:
        return kit.Match.CERTAIN
    return kit.Match.LIKELY if len(keys & _LIKELY_KEYS) >= 2 else kit.Match.NO


def _from_config(tree: Tree, launch: kit.Launch, overrides: Tree) -> Plan:
    keys = {**dotted_keys(tree), **_check_overrides(overrides)}
    validate_no_references(keys, [key for key in ALL_OPTIONS if key not in _PATHS])
    # A file or a command that shows no release is of the one that has files and flags.
    release = choose_release(keys, launch.framework_version, default=TOML_RELEASE)
    validate_one_release(keys, release)
    args = build_spec(release).read(keys)  # so that a key is refused before more is asked for
    if launch.batch_size:
        changes = {release.micro_batch: _in_batch_units(launch.batch_size, args, release)}
        args = build_spec(release).override(args, changes)

    world_size = launch.processes
    if launch.devices:
        world_size = launch.devices * model_parallel_size(args)
    elif world_size is None and args[SHARD] != -1:
        world_size = args[SHARD] * args[REPLICATE] * model_parallel_size(args)
    kit.ask_for(devices=world_size)
    assert world_size is not None
    settings = resolve_settings(
        args,
        release,
        is_release_assumed=launch.framework_version is None,
        world_size=world_size,
        dataset_size=launch.samples,
    )
    return plan_settings(settings)


def _check_overrides(overrides: Tree) -> Tree:
    keys = dotted_keys(overrides)
    for key in keys:
        if key not in ALL_OPTIONS and key not in IGNORED:
            raise ConfigError(
                f"--set {short_repr(key)}: the plan does not depend on that key; "
                f"{choices(key, ALL_OPTIONS)}"
            )
    return keys


def _in_batch_units(sequences: int, args: kit.Arguments, release: Release) -> int:
    return sequences * int(args[release.sequence_length]) if release.counts_tokens else sequences


def _resume(
    plan: Plan, checkpoint: Event | Mapping[str, object], changes: kit.ResumeChanges
) -> Resume:
    settings = torchtitan_origin(plan).call.settings
    release = settings.release
    keys = dotted_keys(changes.overrides)
    validate_one_release(keys, release)
    args = build_spec(release).override(settings.args, keys)
    micro_batch = args[release.micro_batch]
    if changes.batch_size:
        micro_batch = _in_batch_units(changes.batch_size, args, release)
        keys[release.micro_batch] = micro_batch
    replicas = changes.devices or settings.world_size // model_parallel_size(args)
    if changes.accumulation:
        keys[release.global_batch] = micro_batch * replicas * changes.accumulation
    world_size = replicas * model_parallel_size(args) if changes.devices else None
    return resume(plan, checkpoint, args=keys, world_size=world_size)


def _read_state(path: str) -> dict[str, object]:
    """The step of a folder such as step-500, or of the newest in the folder that holds it."""
    names = [os.path.basename(os.path.normpath(path))]
    if os.path.isdir(path):
        names += os.listdir(path)
    steps = [int(name[5:]) for name in names if re.fullmatch("step-[0-9]{1,19}", name)]
    if not steps:
        raise ConfigError(
            f"{path}: it is no checkpoint of torchtitan; give a folder such as step-500, or a step."
        )
    return {"global_step": max(steps)}


FRAMEWORK = kit.Framework(
    format="torchtitan",
    detect=_detect,
    from_config=_from_config,
    launch_fields=("samples", "devices", "processes", "batch_size", "framework_version"),
    settable=tuple(ALL_OPTIONS),
    launch_names={TOML_RELEASE.micro_batch: "batch_size"},
    resume=_resume,
    read_state=_read_state,
    command_line=kit.CommandLine(
        programs=[r"torchtitan\.train"],
        config_flags=["job.config_file"],
        config_argument=False,
        booleans=frozenset(_SWITCHES).difference(_PATHS),
        any_value=_PATHS,
    ),
)
