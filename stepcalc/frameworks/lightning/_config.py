"""A LightningCLI config. Only its trainer section has a fixed meaning: the rest is the user's."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from stepcalc._config.tree import Tree, is_reference, leaves, undotted, validate_no_references
from stepcalc._config.unread import find_unread
from stepcalc._config.values import bears_on_schedule
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.frameworks._unsupported import is_composed_hydra
from stepcalc.frameworks.arguments import likely_typo
from stepcalc.frameworks.kit import (
    ArgumentSpec,
    CommandLine,
    Framework,
    Launch,
    Match,
    ResumeChanges,
    apply_overrides,
    ask_for,
    checks,
    with_assumptions,
)
from stepcalc.frameworks.lightning import _api
from stepcalc.frameworks.lightning._arguments import (
    CHECKPOINT,
    DEVICE_ARGUMENTS,
    SCHEDULER,
    SWA,
    TRAINER,
    TRAINER_CALLBACK_ARGUMENTS,
)
from stepcalc.frameworks.lightning._config_callbacks import (
    as_list,
    is_callback_section,
    override_callback,
    read_callbacks,
)
from stepcalc.frameworks.lightning._fixes import SCHEDULER_GROUP
from stepcalc.frameworks.lightning._hydra import as_cli_config, has_lightning_trainer
from stepcalc.frameworks.lightning._inputs import by_group
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, with_findings
from stepcalc.planning.results import Resume
from stepcalc.tables import join_truncated


def _names(spec: ArgumentSpec) -> tuple[str, ...]:
    return (*spec.options, *spec.renamed)


def _dotted(group: str, names: Collection[str]) -> tuple[str, ...]:
    return tuple(f"{group}.{name}" for name in names)


_PLANNED = (*_names(TRAINER), *TRAINER_CALLBACK_ARGUMENTS)
_TRAINER_KEYS = _dotted("trainer", _PLANNED)
_LOADER_KEYS = _dotted("dataloader", ["drop_last", "stateful", "sampler", "shuffle", "num_workers"])
# Arguments of `lightning.plan` that have no fixed place in a file. Fixes name them, so `--set`
# takes them, and they go to their group directly.
_GROUP_KEYS = (
    *_LOADER_KEYS,
    *_dotted("checkpoint", _names(CHECKPOINT)),
    *_dotted("swa", _names(SWA)),
    *_dotted(SCHEDULER_GROUP, _names(SCHEDULER)),
    "module.reads_estimate",
)
SETTABLE = (*_TRAINER_KEYS, *_LOADER_KEYS)  # in a resume

_SUBCOMMANDS = ("fit", "validate", "test", "predict")
_MAX_UNKNOWN_KEYS = 10  # a subclass of the Trainer may add a few
_BATCH_SIZE_NAMES = (
    "batch_size",
    "train_batch_size",
    "batch_size_train",
    "batch_size_per_device",
    "batch_size_per_gpu",
    "per_device_batch_size",
    "per_device_train_batch_size",
)
_NOT_TRAINING = re.compile(
    r"(^|[._])(val|valid|validation|dev|eval|test|predict|infer|inference)(_|\.|$)"
)


def detect(tree: Tree) -> Match:
    settings = _fit_section(tree)
    if is_composed_hydra(settings) and has_lightning_trainer(settings):
        return Match.CERTAIN
    if isinstance(settings.get("trainer"), dict):
        return Match.LIKELY
    if any(key.startswith("trainer.") for key in settings):
        return Match.LIKELY
    if "trainer" in settings or "seed_everything" in settings:
        return Match.POSSIBLE
    return Match.NO


def from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    tree, group_changes = _apply_all_overrides(_flatten(tree), overrides)
    assumptions: list[str] = []
    if is_composed_hydra(tree):
        tree = as_cli_config(tree, assumptions)
    section = _read_trainer_section(tree, assumptions)
    devices = _read_devices(section, launch.devices, assumptions)
    batch_size = launch.batch_size or _find_loader_setting(
        tree, _BATCH_SIZE_NAMES, flag="--batch-size", assumptions=assumptions
    )
    ask_for(samples=launch.samples, devices=devices, batch_size=batch_size)

    dataloader = {"dataset_size": launch.samples, "batch_size": batch_size}
    dataloader.update(group_changes.get("dataloader", {}))
    if dataloader.get("drop_last") is None:
        dataloader["drop_last"] = _read_drop_last(tree, launch, assumptions)

    callbacks = read_callbacks(tree, section.get("callbacks"), assumptions)
    for keyword in ("checkpoint", "swa"):
        if keyword in group_changes:
            override_callback(callbacks, keyword, group_changes[keyword])
    trainer = {
        key: value
        for key, value in section.items()
        if key in _PLANNED and key not in DEVICE_ARGUMENTS
    }
    trainer.update(devices or {}, callbacks=callbacks)
    # The accelerator matters only where it decides the devices, and those are known by now.
    needed = [key for key in _PLANNED if key != "accelerator"]
    validate_no_references(trainer, needed, "trainer.")

    optimizers = _read_optimizers(
        tree, launch.optimizers, group_changes.get(SCHEDULER_GROUP, {}), assumptions=assumptions
    )
    plan = _api.plan(
        trainer=trainer,
        dataloader=dataloader,
        val_dataloader={},
        module={"automatic_optimization": len(optimizers) == 1, **group_changes.get("module", {})},
        optimizers=optimizers,
        version=launch.framework_version,
    )
    plan = with_findings(plan, checks.unread_settings(_unread_keys(tree, trainer)))
    return with_assumptions(plan, [*assumptions, *_general_assumptions(tree, trainer)])


def resume_config(
    plan: Plan, checkpoint: Event | Mapping[str, object], changes: ResumeChanges
) -> Resume:
    groups = by_group(changes.overrides)
    trainer = groups.get("trainer", {})
    dataloader = groups.get("dataloader", {})
    if changes.accumulation:
        trainer["accumulate_grad_batches"] = changes.accumulation
    if changes.devices:
        trainer.update(devices=changes.devices, num_nodes=1)
    if changes.batch_size:
        dataloader["batch_size"] = changes.batch_size
    return _api.resume(plan, checkpoint, trainer=trainer, dataloader=dataloader)


def _fit_section(tree: Tree) -> Tree:
    """A LightningCLI file may hold the settings of each subcommand under its name."""
    if isinstance(tree.get("fit"), dict):
        return {**tree, **tree["fit"]}
    return tree


def _flatten(tree: Tree) -> Tree:
    """The settings of `fit`, each in its own place, so that one dotted key names it."""
    tree = undotted(_fit_section(tree))
    if isinstance(tree.get("trainer"), dict):
        trainer = undotted(tree["trainer"])
        class_path = trainer.pop("class_path", None)
        if class_path and isinstance(trainer.get("init_args"), dict):
            trainer.update(trainer.pop("init_args"))
        tree["trainer"] = trainer
    return tree


def _apply_all_overrides(tree: Tree, overrides: Tree) -> tuple[Tree, dict[str, Tree]]:
    """The file's contents after `--set`, and the changes that go to a group directly."""
    file_changes = {}
    group_changes = {}
    for key, value in overrides.items():
        section = key.partition(".")[0]
        if key in _GROUP_KEYS:
            group_changes[key] = value
            # The file may have a section of that name, which other keys may refer to.
            if key.count(".") == 1 and isinstance(tree.get(section), dict):
                file_changes[key] = value
        elif section in tree or section == "trainer":
            file_changes[key] = value
        else:
            raise ConfigError(
                f"--set {short_repr(key)}: the plan does not depend on that key; "
                f"{choices(key, [*_TRAINER_KEYS, *_GROUP_KEYS])}"
            )
    return apply_overrides(tree, file_changes, _TRAINER_KEYS), by_group(group_changes)


def _read_trainer_section(tree: Tree, assumptions: list[str]) -> Tree:
    section = tree.get("trainer")
    if not isinstance(section, dict):
        raise ConfigError(
            f"its trainer section is {short_repr(section)}; "
            "give the whole config, from --print_config or Hydra's --cfg job."
        )
    trainer = dict(section)
    if "callbacks+" in trainer:  # jsonargparse's way to append
        added = as_list(trainer.pop("callbacks+"))
        trainer["callbacks"] = as_list(trainer.get("callbacks")) + added
    if trainer.get("accelerator") in ("dp", "ddp2"):  # where a strategy stood before 1.5
        trainer["strategy"] = trainer.pop("accelerator")

    unknown = _validate_trainer_keys(trainer)
    if unknown:
        assumptions.append(
            f"no count depends on {join_truncated(unknown)}, "
            "which Lightning's Trainer does not have"
        )
    return trainer


def _validate_trainer_keys(trainer: Tree) -> list[str]:
    """Refuse a section whose keys show that it is not Lightning's. Return the harmless unknowns."""
    known = (*_PLANNED, *TRAINER.ignored)
    unknown = [key for key, value in trainer.items() if key not in known and value is not None]
    too_many = len(unknown) > min(_MAX_UNKNOWN_KEYS, len(trainer) / 2)
    for key in unknown:
        problem = f"its trainer section has {short_repr(key)}, which Lightning's Trainer does not"
        meant = likely_typo(key, known)
        if meant:
            raise ConfigError(f"{problem}; did you mean {meant!r}?")
        if too_many or bears_on_schedule(key):
            raise ConfigError(
                f"{problem}; this may be another tool's config. "
                f"If it is not, give --set trainer.{key[:100]}=null."
            )
    return unknown


def _read_devices(trainer: Tree, from_flag: int | None, assumptions: list[str]) -> Tree | None:
    """The Trainer's arguments that give the devices, or None if the machine decides."""
    if from_flag:
        if trainer.get("num_nodes") not in (None, 1):
            assumptions.append(
                f"--devices {from_flag} counts all nodes, in place of devices x num_nodes"
            )
        return {"devices": from_flag, "num_nodes": 1}

    # Old printed configs have every spelling, and the first that is set wins.
    key = next((key for key in DEVICE_ARGUMENTS if trainer.get(key)), "devices")
    count = trainer.get(key)
    if count in (None, "auto", -1):
        if trainer.get("accelerator") in ("cpu", "mps"):
            return {"devices": 1}
        return None
    if is_reference(count) or is_reference(trainer.get("num_nodes")):
        return None
    return {key: count}


def _read_drop_last(tree: Tree, launch: Launch, assumptions: list[str]) -> float | None:
    if launch.drop_last is not None:
        return launch.drop_last
    found = _find_loader_setting(tree, ["drop_last"], flag="--drop-last", assumptions=assumptions)
    if found is None:
        assumptions.append("the loader keeps an epoch's short last batch (--drop-last)")
    return found


def _find_loader_setting(
    tree: Tree, names: Collection[str], *, flag: str, assumptions: list[str]
) -> float | None:
    """The one training value under these names in the data section, or else in the model's."""
    for section in ("data", "model"):
        candidates = {}
        for keys, value in leaves(tree.get(section), (section,)):
            path = ".".join(keys)
            if keys[-1] in names and value is not None and not _NOT_TRAINING.search(path):
                candidates[path] = value
        if not candidates:
            continue

        paths = [path for path in candidates if "train" in path] or list(candidates)
        value = candidates[paths[0]]
        all_agree = all(candidates[path] == value for path in paths)
        if not all_agree or not isinstance(value, (int, float)):
            return None
        assumptions.append(f"{paths[0]}={value} holds for each device's training loader ({flag})")
        return value
    return None


def _read_optimizers(
    tree: Tree, from_flag: int | None, scheduler_changes: Tree, *, assumptions: list[str]
) -> list[Tree]:
    count = from_flag or 1
    if from_flag is None:
        assumptions.append(
            "one optimizer; each further one, as in a GAN, "
            "also counts in global_step (--optimizers)"
        )

    scheduler: Tree = {}
    if count > 1:
        assumptions.append(
            f"manual optimization, with each of the {count} optimizers stepping on every batch"
        )
    elif tree.get("optimizer") and tree.get("lr_scheduler"):
        values = [str(value) for _, value in leaves(tree["lr_scheduler"])]
        on_plateau = any(value.endswith("ReduceLROnPlateau") for value in values)
        scheduler = {"interval": "epoch", "reduce_on_plateau": on_plateau}
        if not scheduler_changes:
            assumptions.append("lr_scheduler steps once an epoch, as LightningCLI sets it up")
    if scheduler_changes:
        assumptions.append("configure_optimizers sets the scheduler up as --set says")
        scheduler.update(scheduler_changes)

    optimizers: list[Tree] = [{} for _ in range(count)]
    if scheduler:
        optimizers[0]["scheduler"] = scheduler
    return optimizers


def _unread_keys(tree: Tree, trainer: Tree) -> list[str]:
    """The user's own keys that sound like a count. The plan has no learning rates to get wrong."""
    sections = {
        key: value
        for key, value in tree.items()
        if key not in ("trainer", *_SUBCOMMANDS) and not is_callback_section(key, value)
    }
    values = {".".join(keys): value for keys, value in leaves(sections)}
    unread = []
    for key in find_unread(sections, include_lr=False):
        name = key.rpartition(".")[2]
        repeats_trainer = name in trainer and values.get(key) == trainer[name]
        if name not in (*_BATCH_SIZE_NAMES, "drop_last") and not repeats_trainer:
            unread.append(key)
    return unread


def _general_assumptions(tree: Tree, trainer: Tree) -> Iterator[str]:
    has_class_path = any(keys[-1] == "class_path" for keys, _ in leaves(tree))
    if "seed_everything" not in tree and not has_class_path:  # no sign of LightningCLI itself
        yield "the trainer section goes to Lightning's Trainer as it is"
    if trainer.get("limit_val_batches") != 0:
        yield "there is a validation loader (--set trainer.limit_val_batches=0)"
    has_limit = trainer.get("max_epochs") is not None or trainer.get("max_steps") not in (None, -1)
    if not has_limit and not trainer.get("fast_dev_run"):
        yield "Lightning's default of 1,000 epochs (--set trainer.max_epochs=N)"
    if tree.get("ckpt_path") or tree["trainer"].get("resume_from_checkpoint"):
        yield (
            "the run starts afresh, in spite of the checkpoint that the file names "
            "(see `stepcalc resume`)"
        )


FRAMEWORK = Framework(
    format="LightningCLI",
    detect=detect,
    from_config=from_config,
    launch_fields=(
        "samples",
        "devices",
        "batch_size",
        "optimizers",
        "drop_last",
        "framework_version",
    ),
    settable=SETTABLE,
    launch_names={
        "trainer.devices": "devices",
        "dataloader.dataset_size": "samples",
        "dataloader.batch_size": "batch_size",
        "dataloader.drop_last": "drop_last",
        "trainer.accumulate_grad_batches": "accumulation",
    },
    resume=resume_config,
    command_line=CommandLine(
        programs=[r"\S+ fit"],
        config_flags=("config", "c"),
        configs_in_order=True,
        any_value=_dotted(
            "trainer", ["accelerator", "callbacks", "devices", "num_nodes", "logger"]
        ),
    ),
)
