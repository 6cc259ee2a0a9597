"""A LightningCLI config. Only its trainer section has a fixed meaning: the rest is the user's own code's."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from stepcalc._config.launch import Launch, ask_for
from stepcalc._config.tree import (
    Tree,
    apply_overrides,
    is_reference,
    leaves,
    undotted,
    validate_no_references,
)
from stepcalc._config.values import bears_on_schedule
from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.arguments import join_truncated
from stepcalc.frameworks.kit import Framework, Match, ResumeChanges
from stepcalc.frameworks.lightning import _api as lightning
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, with_assumptions
from stepcalc.planning.results import Resume

_DEVICES = ("devices", "gpus", "tpu_cores", "ipus", "num_processes")
# The arguments of Lightning's Trainer, from 1.0 on: those that bear on a plan, and the rest.
_PLANNED = (
    *_DEVICES, "accelerator", "accumulate_grad_batches", "auto_scale_batch_size", "barebones", "callbacks",
    "check_val_every_n_epoch", "checkpoint_callback", "distributed_backend", "enable_checkpointing", "fast_dev_run",
    "limit_train_batches", "limit_val_batches", "log_every_n_steps", "logger", "max_epochs", "max_steps", "max_time",
    "min_epochs", "min_steps", "num_nodes", "overfit_batches", "reload_dataloaders_every_n_epochs",
    "replace_sampler_ddp", "row_log_interval", "stochastic_weight_avg", "strategy", "use_distributed_sampler",
    "val_check_interval",
)  # fmt: skip
_OTHER = (
    "amp_backend", "amp_level", "auto_lr_find", "auto_select_gpus", "benchmark", "default_root_dir", "detect_anomaly",
    "deterministic", "enable_autolog_hparams", "enable_model_summary", "enable_progress_bar",
    "flush_logs_every_n_steps", "gradient_clip_algorithm", "gradient_clip_val", "inference_mode",
    "limit_predict_batches", "limit_test_batches", "log_gpu_memory", "model_registry", "move_metrics_to_cpu",
    "multiple_trainloader_mode", "num_sanity_val_steps", "plugins", "precision", "prepare_data_per_node",
    "process_position", "profiler", "progress_bar_refresh_rate", "reload_dataloaders_every_epoch",
    "resume_from_checkpoint", "sync_batchnorm", "terminate_on_nan", "track_grad_norm", "weights_save_path",
    "weights_summary",
)  # fmt: skip
SETTABLE = tuple(f"trainer.{name}" for name in _PLANNED)

_BATCH_SIZES = (
    "batch_size", "train_batch_size", "batch_size_train", "batch_size_per_device", "batch_size_per_gpu",
    "per_device_batch_size", "per_device_train_batch_size",
)  # fmt: skip
_NOT_TRAINING = re.compile(
    r"(^|[._])(val|valid|validation|dev|eval|test|predict|infer|inference)(_|\.|$)"
)
_SAVER = "ModelCheckpoint"
_CHECKPOINT_ONLY = {
    "every_n_train_steps",
    "every_n_epochs",
    "save_top_k",
    "save_last",
    "train_time_interval",
}


def detect(tree: Tree) -> Match:
    settings = _fit_section(tree)
    if isinstance(settings.get("trainer"), dict):
        return Match.LIKELY
    if any(key.startswith("trainer.") for key in settings):
        return Match.LIKELY
    if "trainer" in settings or "seed_everything" in settings:
        return Match.POSSIBLE
    return Match.NO


def _fit_section(tree: Tree) -> Tree:
    """A LightningCLI file may hold the settings of each subcommand under its name."""
    return {**tree, **tree["fit"]} if isinstance(tree.get("fit"), dict) else tree


def resume_config(
    plan: Plan, checkpoint: Event | Mapping[str, object], changes: ResumeChanges
) -> Resume:
    trainer = {key.rpartition(".")[2]: value for key, value in changes.overrides.items()}
    if changes.accumulation:
        trainer["accumulate_grad_batches"] = changes.accumulation
    if changes.devices:
        trainer.update(devices=changes.devices, num_nodes=1)
    dataloader = {"batch_size": changes.batch_size} if changes.batch_size else {}
    return lightning.resume(plan, checkpoint, trainer=trainer, dataloader=dataloader)


def from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    tree = apply_overrides(_flattened(tree), overrides, SETTABLE)
    assumed: list[str] = []
    trainer = _trainer(tree, assumed)
    devices = _devices(trainer, launch.devices, assumed)
    batch_size = launch.batch_size or _loader_setting(tree, _BATCH_SIZES, "--batch-size", assumed)
    ask_for(samples=launch.samples, devices=devices, batch_size=batch_size)
    drop_last = launch.drop_last
    if drop_last is None:
        drop_last = _loader_setting(tree, ["drop_last"], "--drop-last", assumed)
    if drop_last is None:
        assumed.append("the loader keeps an epoch's short last batch (--drop-last)")
    trainer = {
        key: each for key, each in trainer.items() if key in _PLANNED and key not in _DEVICES
    }
    trainer.update(devices or {})
    trainer["callbacks"] = _callbacks(tree, trainer, assumed)
    validate_no_references(trainer, [key for key in _PLANNED if key != "accelerator"], "trainer.")
    optimizers = _optimizers(tree, launch.optimizers, assumed)
    plan = lightning.plan(
        trainer=trainer,
        dataloader={
            "dataset_size": launch.samples,
            "batch_size": batch_size,
            "drop_last": drop_last,
        },
        val_dataloader={},
        module={"automatic_optimization": len(optimizers) == 1},
        optimizers=optimizers,
    )
    return with_assumptions(plan, [*assumed, *_remarks(tree, trainer)])


def _flattened(tree: Tree) -> Tree:
    """The settings of `fit`, each in its own place, so that one dotted key names it."""
    tree = undotted(_fit_section(tree))
    trainer = tree.get("trainer")
    if isinstance(trainer, dict):
        trainer = tree["trainer"] = undotted(trainer)
        if trainer.pop("class_path", None) and isinstance(trainer.get("init_args"), dict):
            trainer.update(trainer.pop("init_args"))
    return tree


def _trainer(tree: Tree, assumed: list[str]) -> Tree:
    """The trainer section, unless its keys show that it is not Lightning's. A subclass may add a few."""
    section = tree.get("trainer")
    if not isinstance(section, dict):
        raise ConfigError(
            f"its trainer section is {short_repr(section)}; give the whole config, from --print_config."
        )
    trainer = dict(section)
    if "callbacks+" in trainer:
        trainer["callbacks"] = _listed(trainer.get("callbacks")) + _listed(
            trainer.pop("callbacks+")
        )
    if trainer.get("accelerator") in ("dp", "ddp2"):  # where a strategy stood before 1.5
        trainer["strategy"] = trainer.pop("accelerator")
    known = (*_PLANNED, *_OTHER)
    unknown = [key for key, value in trainer.items() if key not in known and value is not None]
    for key in unknown:
        near = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.85)
        if near or bears_on_schedule(key) or 2 * len(unknown) > len(trainer) or len(unknown) > 10:
            foreign = f"this may be another tool's config. If it is not, give --set trainer.{key[:100]}=null."
            fix = f"did you mean {near[0]!r}?" if near else foreign
            raise ConfigError(
                f"its trainer section has {short_repr(key)}, which Lightning's Trainer does not; {fix}"
            )
    if unknown:
        assumed.append(
            f"no count depends on {join_truncated(unknown)}, which Lightning's Trainer does not have"
        )
    return trainer


def _devices(trainer: Tree, total: int | None, assumed: list[str]) -> Tree | None:
    """The arguments that give the devices, or None if the machine decides."""
    if total:
        if trainer.get("num_nodes") not in (None, 1):
            assumed.append(f"--devices {total} counts all nodes, in place of devices x num_nodes")
        return {"devices": total, "num_nodes": 1}
    # Old printed configs have every spelling, and the first that is set wins.
    key = next((key for key in _DEVICES if trainer.get(key)), "devices")
    count = trainer.get(key)
    if count in (None, "auto", -1):
        return {"devices": 1} if trainer.get("accelerator") in ("cpu", "mps") else None
    return None if is_reference(count) or is_reference(trainer.get("num_nodes")) else {key: count}


def _loader_setting(tree: Tree, names: Collection[str], flag: str, assumed: list[str]) -> Any:
    """The one value that the data section, or else the model's, has for training under these names, or None."""
    for section in ("data", "model"):
        found = {
            ".".join(keys): each
            for keys, each in leaves(tree.get(section), (section,))
            if keys[-1] in names
        }
        found = {
            path: each
            for path, each in found.items()
            if each is not None and not _NOT_TRAINING.search(path)
        }
        found = {path: each for path, each in found.items() if "train" in path} or found
        if found:
            path, value = next(iter(found.items()))
            if any(each != value for each in found.values()) or not isinstance(value, (int, float)):
                return None
            assumed.append(f"{path}={value} holds for each device's training loader ({flag})")
            return value
    return None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _callbacks(tree: Tree, trainer: Tree, assumed: list[str]) -> list[Tree]:
    """The callbacks in full form."""
    callbacks = [_callback(each) for each in _listed(trainer.get("callbacks"))]
    for each in callbacks:
        name = each["class_path"].rpartition(".")[2]
        if (
            name != _SAVER
            and "Checkpoint" in name
            and (_SAVER in name or _CHECKPOINT_ONLY & set(each["init_args"]))
        ):
            assumed.append(f"{each['class_path']} saves as a {_SAVER} does")
            each["class_path"] = _SAVER
    own = [
        each["class_path"]
        for each in callbacks
        if re.match(r"(?!(pytorch_)?lightning\.).*\.", each["class_path"])
    ]
    if own:
        assumed.append(f"no save, stop or change of batch comes from {join_truncated(own)}")
    for key, section in tree.items():  # a CLI can give a callback a section of its own
        if (
            key not in ("model", "data")
            and isinstance(section, dict)
            and _CHECKPOINT_ONLY & set(section)
        ):
            assumed.append(f"the {key} section configures a ModelCheckpoint")
            callbacks.append({"class_path": _SAVER, "init_args": section})
    return _with_one_saver(callbacks, assumed)


def _with_one_saver(callbacks: list[Tree], assumed: list[str]) -> list[Tree]:
    savers = [each for each in callbacks if each["class_path"].rpartition(".")[2] == _SAVER]
    if len(savers) < 2:
        return callbacks
    # A run is resumed from the saves that depend on neither the clock nor a metric.
    chosen = min(
        savers,
        key=lambda each: [
            bool(each["init_args"].get(k)) for k in ("train_time_interval", "monitor")
        ],
    )
    assumed.append(
        f"the checkpoints are those of ModelCheckpoint {savers.index(chosen) + 1} of {len(savers)} alone"
    )
    left_out = {id(each) for each in savers if each is not chosen}
    return [each for each in callbacks if id(each) not in left_out]


def _callback(given: Any) -> Tree:
    entry = undotted(given) if isinstance(given, dict) else {"class_path": given}
    path = entry.pop("class_path", None)
    groups = [entry.pop(key, None) or {} for key in ("init_args", "dict_kwargs")]
    if (
        not isinstance(path, str)
        or is_reference(path)
        or not all(isinstance(each, dict) for each in groups)
    ):
        raise ConfigError(
            f"trainer.callbacks has {short_repr(given)}; give each callback as a class_path and init_args."
        )
    return {"class_path": path, "init_args": {**entry, **groups[0], **groups[1]}}


def _optimizers(tree: Tree, count: int | None, assumed: list[str]) -> list[Tree]:
    if count is None:
        assumed.append(
            "one optimizer; each further one, as in a GAN, also counts in global_step (--optimizers)"
        )
    if count and count > 1:
        assumed.append(
            f"manual optimization, with each of the {count} optimizers stepping on every batch"
        )
        return [{} for _ in range(count)]
    if not (tree.get("optimizer") and tree.get("lr_scheduler")):
        return [{}]
    assumed.append("lr_scheduler steps once an epoch, as LightningCLI sets it up")
    follows_metric = any(
        str(value).endswith("ReduceLROnPlateau") for _, value in leaves(tree["lr_scheduler"])
    )
    return [{"scheduler": {"interval": "epoch", "reduce_on_plateau": follows_metric}}]


def _remarks(tree: Tree, trainer: Tree) -> Iterator[str]:
    if "seed_everything" not in tree and not any(
        keys[-1] == "class_path" for keys, _ in leaves(tree)
    ):
        yield "the trainer section goes to Lightning's Trainer as it is"
    if trainer.get("limit_val_batches") != 0:
        yield "there is a validation loader (--set trainer.limit_val_batches=0)"
    if (
        trainer.get("max_epochs") is None
        and trainer.get("max_steps") in (None, -1)
        and not trainer.get("fast_dev_run")
    ):
        yield "Lightning's default of 1,000 epochs (--set trainer.max_epochs=N)"
    if tree.get("ckpt_path") or tree["trainer"].get("resume_from_checkpoint"):
        yield "the run starts afresh, in spite of the checkpoint that the file names (see `stepcalc resume`)"


FRAMEWORK = Framework(
    format="LightningCLI",
    detect=detect,
    from_config=from_config,
    launch_fields=("samples", "devices", "batch_size", "optimizers", "drop_last"),
    settable=SETTABLE,
    launch_names={
        "trainer.devices": "devices",
        "dataloader.dataset_size": "samples",
        "dataloader.batch_size": "batch_size",
        "dataloader.drop_last": "drop_last",
    },
    resume=resume_config,
)
