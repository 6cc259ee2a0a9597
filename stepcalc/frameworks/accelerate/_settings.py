"""The values that are in force, where several arguments have a say in one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks import kit
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.schedulers import SCHEDULER_KEYWORDS, HFScheduler
from stepcalc.frameworks.accelerate._arguments import FLAT_SCHEDULER_KEYWORDS, PLUGIN, SECTIONS
from stepcalc.frameworks.kit import Where
from stepcalc.points import ceil_div

# Diffusers' get_scheduler passes each of these to one scheduler only: (scheduler, its keyword).
DIFFUSERS_KEYWORDS = {
    "lr_num_cycles": ("cosine_with_restarts", "num_cycles"),
    "lr_power": ("polynomial", "power"),
}
_DIFFUSERS_NAMES = {"lr_warmup_steps", "scale_lr", *DIFFUSERS_KEYWORDS}


@attrs.frozen(kw_only=True)
class Settings:
    """The inputs of one loop. `settings[name]` is an option's value in force."""

    args: kit.Arguments
    dataset_size: int
    world_size: int
    sized: bool

    def section_for(self, name: str) -> str | None:
        """The object that holds this option, if the user gave one. It wins over a flat value."""
        for key, section in SECTIONS.items():
            if name in section.options and key in self.args.given:
                return key
        return None

    def __getitem__(self, name: str) -> Any:
        section = self.section_for(name)
        if section:
            return self.args[section][name]
        return self.args[name]

    def as_written(self, changes: Mapping[str, object]) -> dict[str, object]:
        """A fix's changes under the user's own names, inside the objects that hold them."""
        written: dict[str, Any] = {}
        for name, value in changes.items():
            if name == ACCUMULATION and self.has_num_steps:
                if self.args[ACCUMULATION] != 1:
                    written[ACCUMULATION] = None
                name = "num_steps"
            section = self.section_for(name)
            if section:
                written.setdefault(section, dict(self.args[section]))[name] = value
            else:
                written[self.args.spelling(name)] = value
        return written

    @property
    def has_num_steps(self) -> bool:
        """Whether the accumulation is that of a GradientAccumulationPlugin."""
        return PLUGIN in self.args.given or "num_steps" in self.args.given

    @property
    def accumulation(self) -> int:
        if self.has_num_steps:
            return int(self["num_steps"])
        return int(self[ACCUMULATION])

    @property
    def dispatches(self) -> bool:
        """Whether the main process reads every batch, and shares it out."""
        if self["dispatch_batches"] is None:
            return not self.sized and self["device_placement"]
        return bool(self["dispatch_batches"])

    @property
    def loader(self) -> kit.Loader:
        samples = self.dataset_size
        if self["max_train_samples"] is not None:
            samples = min(samples, self["max_train_samples"])
        samples_per_batch = self["batch_size"]
        if not self["split_batches"]:
            samples_per_batch *= self.world_size

        if self.dispatches or self.world_size == 1:
            pad_to = self.world_size
        elif self["even_batches"] or not self.sized:
            pad_to = samples_per_batch
        else:
            pad_to = 1
        return kit.make_loader(
            samples, samples_per_batch, drop_last=self["drop_last"], pad_to=pad_to
        )

    @property
    def epoch_updates(self) -> int:
        """The updates in an epoch whose last batch forces one."""
        return ceil_div(self.loader.batches, self.accumulation)

    @property
    def keep_last(self) -> int | None:
        limits = [self["checkpoints_total_limit"]]
        if self["automatic_checkpoint_naming"]:
            limits.append(self["total_limit"])
        return min(filter(None, limits), default=None)

    @property
    def peak_lr(self) -> float | None:
        lr: float | None = self["learning_rate"]
        if lr is not None and self["scale_lr"]:
            lr *= self.accumulation * self["batch_size"] * self.world_size
        return lr

    @property
    def scheduler_follows_updates(self) -> bool:
        """Whether the scheduler steps after each update, and not after each batch."""
        return bool(self["step_scheduler_with_optimizer"])

    @property
    def scheduler_stride(self) -> int:
        """How many steps the prepared scheduler makes at a time."""
        if self.scheduler_follows_updates and not self["split_batches"]:
            return self.world_size  # Accelerate assumes a schedule that was sized for one process
        return 1

    @property
    def script_sizes_scheduler(self) -> bool:
        """Whether an example script works out num_training_steps from the run's length."""
        given = self.args.given
        # The scripts default to different schedulers, so one must be named.
        if "num_training_steps" in given or "lr_scheduler_type" not in given:
            return False
        is_diffusers = not _DIFFUSERS_NAMES.isdisjoint(given.values())
        return is_diffusers or "max_train_steps" in given

    @property
    def scheduler(self) -> HFScheduler | None:
        warmup = self["num_warmup_steps"]
        total = self["num_training_steps"]
        if self.script_sizes_scheduler:
            updates = (
                self["max_train_steps"] or self["num_epochs"] * self._estimated_epoch_updates()
            )
            warmup *= self.world_size
            total = updates * self.world_size
        if total is None:
            return None
        return HFScheduler(
            kind=self["lr_scheduler_type"],
            kwargs=self._scheduler_kwargs(),
            lr=1.0 if self.peak_lr is None else self.peak_lr,
            warmup=warmup,
            total=total,
        )

    def _estimated_epoch_updates(self) -> int:
        """Diffusers' scripts work this out before the loader is prepared, and may be one over."""
        unprepared = kit.make_loader(
            self.loader.dataset_size, self["batch_size"], drop_last=self["drop_last"]
        )
        return ceil_div(unprepared.batches, self.world_size * self.accumulation)

    def flat_scheduler_keywords(self) -> dict[str, str | None]:
        """Each flat scheduler setting, with the keyword that it sets, or None if it sets none."""
        kind = self["lr_scheduler_type"]
        keywords: dict[str, str | None] = {}
        for name in self.args.given:
            if name in DIFFUSERS_KEYWORDS:
                scheduler, keyword = DIFFUSERS_KEYWORDS[name]
                keywords[name] = keyword if kind == scheduler else None
            elif name in FLAT_SCHEDULER_KEYWORDS:
                keywords[name] = name if name in SCHEDULER_KEYWORDS[kind] else None
        return keywords

    def _scheduler_kwargs(self) -> dict[str, object]:
        kwargs = dict(self["lr_scheduler_kwargs"])
        for name, keyword in self.flat_scheduler_keywords().items():
            if keyword and kwargs.setdefault(keyword, self[name]) != self[name]:
                raise ConfigError(
                    f"{Where('args', name, self[name])}: the scheduler is also given "
                    f"{keyword}={kwargs[keyword]!r}; keep only one of them."
                )
        return kwargs


def validate(settings: Settings) -> None:
    """Raise for what Accelerate refuses, and for what cannot be predicted."""
    _validate_accumulation(settings)
    _validate_sharing(settings)
    _validate_stream_workers(settings)
    if settings["max_train_steps"] and not settings["sync_with_dataloader"]:
        raise NotModelled(
            f"args(max_train_steps={settings['max_train_steps']}): without sync_with_dataloader, "
            "a script may run out of epochs first; give num_epochs instead."
        )


def _validate_accumulation(settings: Settings) -> None:
    steps = settings[ACCUMULATION]
    where = Where("args", ACCUMULATION, steps)
    if steps == 1:
        return
    if PLUGIN in settings.args.given:
        raise ConfigError(f"{where}: Accelerate refuses it beside {PLUGIN}; keep only one of them.")
    if steps != settings.accumulation:
        raise ConfigError(
            f"{where}: num_steps={settings.accumulation} is the accumulation too; keep only one of "
            "them. A limit on the updates is max_train_steps."
        )


def _validate_sharing(settings: Settings) -> None:
    batch_size = settings["batch_size"]
    world_size = settings.world_size
    if settings["split_batches"] and batch_size % world_size:
        name = settings.args.spelling("batch_size")
        divisible = ceil_div(batch_size, world_size) * world_size
        raise ConfigError(
            f"{Where('args', name, batch_size)}: split_batches cannot share that among "
            f"{world_size} processes; use {name}={divisible}."
        )
    if not settings.dispatches:
        return
    if not settings["device_placement"]:
        raise ConfigError(
            "args(device_placement=False): Accelerate refuses that with dispatch_batches=True; "
            "leave out one of them."
        )
    has_epochs = settings["num_epochs"] or settings["max_train_steps"]
    if has_epochs and not settings.loader.batches:
        raise ConfigError(
            f"dataset_size={settings.dataset_size}: there is no batch to dispatch, which "
            "Accelerate refuses; use more data, or drop_last=False."
        )


def _validate_stream_workers(settings: Settings) -> None:
    workers = settings["num_workers"]
    if settings.sized or workers <= 1:
        return
    loader = settings.loader
    if loader.dataset_size % (workers * loader.samples_per_batch):
        name = settings.args.spelling("num_workers")
        raise NotModelled(
            f"{Where('args', name, workers)}: each worker ends the stream with a short batch of "
            f"its own, so the count depends on how they share it; leave out {name} to plan one."
        )
