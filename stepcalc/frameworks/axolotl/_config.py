"""axolotl's config files, and the commands that name them."""

from __future__ import annotations

from collections.abc import Mapping

from stepcalc._config.tree import Tree, validate_no_references
from stepcalc.errors import NotModelled
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks._unsupported import NEXT_STEP, unsupported_tool
from stepcalc.frameworks.axolotl._api import resume
from stepcalc.frameworks.axolotl._arguments import (
    BATCH,
    PRESENCE_KEYS,
    SPEC,
    read_arguments,
)
from stepcalc.frameworks.axolotl._launch import AxolotlLaunch, plan_launch
from stepcalc.frameworks.axolotl._validation import (
    is_stream,
    model_parallel_size,
    validate_arguments,
)
from stepcalc.frameworks.kit import (
    CommandLine,
    Framework,
    Launch,
    Match,
    ResumeChanges,
    Where,
    apply_overrides,
    ask_for,
)
from stepcalc.frameworks.transformers import FRAMEWORK as TRAINER
from stepcalc.frameworks.transformers._deepspeed import open_deepspeed
from stepcalc.frameworks.transformers._plan import trainer_origin
from stepcalc.model.fields import check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume

_SETTABLE = (*SPEC.options, *SPEC.renamed)
_ANY_VALUE = (
    *PRESENCE_KEYS, "deepspeed", "seed", "bf16", "optimizer", "metric_for_best_model", "datasets",
    "test_datasets", "pretraining_dataset",
)  # fmt: skip
_SWITCHES = [
    key
    for key, option in SPEC.options.items()
    if isinstance(option.default, bool) and key not in _ANY_VALUE
]
_COMMAND_LINE = CommandLine(
    programs=("axolotl train", r"axolotl\.cli\.train", r"axolotl\.cli\.main train"),
    config_flags=(),
    booleans=frozenset([*_SWITCHES, "dataloader_drop_last", "eval_sample_packing"]),
    any_value=_ANY_VALUE,
)

# Other tools have the common keys too, so one of its own has to be among them.
_OWN_KEYS = {
    "base_model", "sequence_len", "sample_packing", "val_set_size", "evals_per_epoch",
    "saves_per_epoch", "dataset_prepared_path", "pretraining_dataset",
}  # fmt: skip
_COMMON_KEYS = {BATCH, "num_epochs", "lr_scheduler", "datasets"}


def _detect(tree: Tree) -> Match:
    keys = set(tree) & (_OWN_KEYS | _COMMON_KEYS)
    if len(keys) < 2 or unsupported_tool(tree):
        return Match.NO
    if keys & _OWN_KEYS:
        return Match.CERTAIN
    return Match.LIKELY if BATCH in keys else Match.NO


def _from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    given = open_deepspeed(_merge_arguments(tree, launch, overrides), launch)
    _validate_launch(given, launch)
    num_processes = given.pop("num_processes", None)  # `axolotl train` hands it to the launcher
    validate_no_references(given, [key for key in _SETTABLE if key not in _ANY_VALUE])
    args = read_arguments(given)
    validate_arguments(args)  # before the user is asked for the data and the devices

    processes = launch.processes
    if launch.devices:
        processes = launch.devices * model_parallel_size(args)
    elif processes is None and num_processes is not None:
        processes = check_int(num_processes, Where("args", "num_processes", num_processes))
    raw = RawData.from_launch(launch)
    if is_stream(args):
        ask_for(devices=processes)
    else:
        raw.require(packs=args["sample_packing"], devices=processes)
    return plan_launch(given, raw, world_size=processes, version=launch.framework_version)


def _validate_launch(given: Tree, launch: Launch) -> None:
    for flag in ("sweep", "cloud"):
        if given.get(flag):
            raise NotModelled(
                f"--{flag}: that file changes the config or its machine; "
                "leave it out, and give its settings with --set and --devices."
            )
    # Scripts that descend from alpaca-lora share many of axolotl's keys, and count differently.
    is_other_program = launch.program and not _COMMAND_LINE.match_program(launch.program.split())
    names_its_data = launch.framework or given.get("datasets") or given.get("pretraining_dataset")
    if not names_its_data and (is_other_program or "data_path" in given):
        raise NotModelled(
            "it has keys of axolotl but no `datasets`, so another script probably reads them in "
            f"its own way; give --framework axolotl if that is wrong, or {NEXT_STEP}."
        )


def _merge_arguments(tree: Tree, launch: Launch, overrides: Tree) -> Tree:
    """The file's keys as the command line changes them. A null there leaves one out."""
    overrides = dict(overrides)
    if launch.batch_size:
        overrides[BATCH] = launch.batch_size
    if launch.drop_last is not None:
        overrides["dataloader_drop_last"] = launch.drop_last
    kept = {key: value for key, value in tree.items() if SPEC.renamed.get(key) not in overrides}
    merged = apply_overrides(kept, overrides, _SETTABLE)
    left_out = [key for key, value in overrides.items() if value is None]
    # axolotl's command line has `--trl.beta` as `--trl__beta` too.
    return {key.replace("__", "."): value for key, value in merged.items() if key not in left_out}


def _resume_config(
    file_plan: Plan, checkpoint: Event | Mapping[str, object], changes: ResumeChanges
) -> Resume:
    args = dict(changes.overrides)
    if changes.batch_size:
        args[BATCH] = changes.batch_size
    if changes.accumulation:
        args[ACCUMULATION] = changes.accumulation
    processes = None
    if changes.devices:
        first = trainer_origin(file_plan, "resume").wrapper
        assert isinstance(first, AxolotlLaunch)
        processes = changes.devices * model_parallel_size(first.resumed(args, None).args)
    return resume(file_plan, checkpoint, args=args, world_size=processes)


FRAMEWORK = Framework(
    format="axolotl",
    detect=_detect,
    from_config=_from_config,
    launch_fields=(
        "samples",
        "rows",
        "lengths",
        "devices",
        "processes",
        "batch_size",
        "drop_last",
        "framework_version",
    ),
    settable=_SETTABLE,
    launch_names={
        "world_size": "devices",
        BATCH: "batch_size",
        "dataloader_drop_last": "drop_last",
        ACCUMULATION: "accumulation",
    },
    resume=_resume_config,
    read_state=TRAINER.read_state,
    compare=TRAINER.compare,
    command_line=_COMMAND_LINE,
)
