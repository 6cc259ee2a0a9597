"""Run a real `Trainer.fit` and write down what it does. Every number comes from a hook or from Lightning's objects.

`python -m tests.live.lightning_recorder` records the cases in tests/cases/lightning.jsonl again.
"""

import json
import logging
import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torch.optim.swa_utils import SWALR
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.lightning_cases import CASES, changed, read_cases

GIVE_UP = 600  # batches and epochs in one fit
# Besides MisconfigurationException, these are how Lightning refuses or crashes. Anything else is a bug of ours.
REFUSALS = (
    "less than or equal", "Automatic gradient accumulation", "Either remove", "multiple optimizers is only",
    "Iterable-style", "'_accumulate_grad_batches'", "iter(combined_loader)", "never ends",
)  # fmt: skip


class Trace(pl.Callback):
    def __init__(self):
        self.timeline, self.paths, self.at, self.samples, self.first_sample, self.estimate = (
            [],
            [],
            0,
            0,
            None,
            None,
        )
        self.epochs, self.trainer, self.unlabelled = 0, None, None

    def __deepcopy__(self, memo):  # SWA copies the module, which points here
        return self

    def note(self, name, step=None):
        self.settle()
        self.timeline.append([name, self.at, step])
        self.unlabelled = self.timeline[-1] if step is None else None

    def settle(self, *_):
        """torch's step hook fires before Lightning counts the step, so global_step is read at the next hook."""
        if self.unlabelled:
            self.unlabelled[2], self.unlabelled = self.trainer.global_step, None

    on_train_batch_end = settle

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.first_sample = self.first_sample if self.at else int(batch[0])
        self.at += 1
        self.samples += len(batch) * trainer.world_size
        assert self.at < GIVE_UP, "never ends"

    def on_validation_start(self, trainer, module):
        if not trainer.sanity_checking:
            self.note("validation", trainer.global_step)

    def on_train_epoch_end(self, trainer, module):
        self.note("epoch_end", trainer.global_step)
        self.epochs += 1
        assert self.epochs < GIVE_UP, "never ends"


class TraceLogger(Logger):
    name, version = "trace", 0

    def __init__(self, trace):
        self.trace = trace

    def log_hyperparams(self, *args, **kwargs):
        pass

    def log_metrics(self, metrics, step=None):
        if "loss" in metrics:
            self.trace.note("log", step)


class TraceIO(TorchCheckpointIO):
    """Keeps a copy of each checkpoint. The last.ckpt that follows a save is the same event."""

    def __init__(self, trace, root):
        self.trace, self.root = trace, root

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        row = ["checkpoint", self.trace.at, checkpoint["global_step"]]
        if Path(path).stem != "after" and not (
            Path(path).stem == "last" and self.trace.timeline[-1:] == [row]
        ):
            self.trace.note(row[0], row[2])
            self.trace.paths.append(f"{self.root}/{len(self.trace.paths)}.ckpt")
            path = self.trace.paths[-1]
        super().save_checkpoint(checkpoint, path, storage_options)


class TraceSWA(StochasticWeightAveraging):
    def update_parameters(self, average, model, n_averaged, avg_fn):
        super().update_parameters(average, model, n_averaged, avg_fn)
        model.trace.note("swa_average", int(n_averaged))


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(range(self.size))


class Model(pl.LightningModule):
    def __init__(self, config, trace):
        super().__init__()
        self.options, self.specs, self.trace = (
            config.get("module", {}),
            config.get("optimizers", [{}]),
            trace,
        )
        self.automatic_optimization = self.options.get("automatic_optimization", True)
        self.weights = torch.nn.ParameterList(torch.ones(1) for _ in self.specs)
        self.norm = (
            torch.nn.BatchNorm1d(1, affine=False)
            if self.options.get("batch_norm")
            else torch.nn.Identity()
        )

    def training_step(self, batch, batch_idx):
        loss = self.norm(torch.ones(len(batch), 1, 2) * sum(self.weights)).mean()
        self.log("loss", loss, on_step=True, on_epoch=False)
        if not self.automatic_optimization:
            self.manual_backward(loss)
            optimizers = self.optimizers()
            for spec, optimizer in zip(
                self.specs, optimizers if isinstance(optimizers, list) else [optimizers]
            ):
                for _ in range(
                    0 if (batch_idx + 1) % spec.get("every", 1) else spec.get("repeats", 1)
                ):
                    optimizer.step()
        return loss

    def validation_step(self, batch, batch_idx):
        pass

    def lr_scheduler_step(self, scheduler, metric):
        super().lr_scheduler_step(scheduler, metric)
        self.trace.note(
            "swa_scheduler" if isinstance(scheduler, SWALR) else "scheduler/0", scheduler.last_epoch
        )

    def on_train_start(self):
        self.trainer.callback_metrics["loss"] = torch.tensor(
            1.0
        )  # a plateau scheduler may ask before any batch

    def configure_optimizers(self):
        if self.options.get("reads_estimate"):
            self.trace.estimate = f"{self.trainer.estimated_stepping_batches:,}"
        entries = []
        for i, (spec, weight) in enumerate(zip(self.specs, self.weights)):
            optimizer = torch.optim.SGD([weight], lr=0.01)
            optimizer.register_step_post_hook(lambda *_, i=i: self.trace.note(f"optimizer/{i}"))
            entries.append({"optimizer": optimizer})
            if "scheduler" in spec:
                plateau = spec["scheduler"].get("reduce_on_plateau")
                scheduler = ReduceLROnPlateau(optimizer) if plateau else StepLR(optimizer, 10)
                entries[-1]["lr_scheduler"] = {
                    "scheduler": scheduler,
                    "monitor": "loss",
                    **spec["scheduler"],
                }
        return entries


def loader(spec):
    data = (
        list(range(spec["dataset_size"]))
        if spec.get("sized", True)
        else Stream(spec["dataset_size"])
    )
    kind = StatefulDataLoader if spec.get("stateful") else DataLoader
    return kind(data, batch_size=spec["batch_size"], drop_last=spec.get("drop_last", False))


def build_trainer(config, trace, root):
    callbacks = [trace, ModelCheckpoint(dirpath=f"{root}/own", **config.get("checkpoint", {}))]
    if "accumulation_scheduler" in config:
        factors = {int(epoch): factor for epoch, factor in config["accumulation_scheduler"].items()}
        callbacks.append(GradientAccumulationScheduler(factors))
    if "swa" in config:
        callbacks.append(TraceSWA(**{"swa_lrs": 0.005, **config["swa"]}))
    trace.trainer = pl.Trainer(
        accelerator="cpu", strategy="ddp" if dist.is_initialized() else "auto", default_root_dir=root,
        callbacks=callbacks, logger=TraceLogger(trace), plugins=[TraceIO(trace, root)],
        enable_progress_bar=False, enable_model_summary=False, **{"devices": 1, **config["trainer"]},
    )  # fmt: skip
    return trace.trainer


def _fit(config, root, path):
    trace = Trace()
    validation = loader(config["val_dataloader"]) if "val_dataloader" in config else None
    try:
        trainer = build_trainer(config, trace, root)
        trainer.fit(Model(config, trace), loader(config["dataloader"]), validation, ckpt_path=path)
    except Exception as error:
        if isinstance(error, MisconfigurationException) or any(
            text in str(error) for text in REFUSALS
        ):
            return {"error": type(error).__name__}
        raise
    trainer.save_checkpoint(f"{root}/after.ckpt")
    return {
        "timeline": " ".join(f"{name}@{at}:{step}" for name, at, step in trace.timeline),
        "batches": trace.at,
        "samples": trace.samples,
        "global_step": trainer.global_step,
        "first_sample": trace.first_sample
        if trainer.world_size == 1
        else None,  # DDP's sampler shuffles
        "estimate": trace.estimate,
        "paths": [*trace.paths, f"{root}/after.ckpt"],
    }


def _rank(rank, size, config, root, path):
    os.environ.update(
        MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", LOCAL_RANK=str(rank), WORLD_SIZE=str(size)
    )
    dist.init_process_group("gloo", init_method=f"file://{root}/store", rank=rank, world_size=size)
    Path(root, f"{rank}.json").write_text(json.dumps(_fit(config, root, path)))
    dist.barrier()
    dist.destroy_process_group()


def fit(config, folder, path=None):
    """What rank 0 observes. Its `paths` are the checkpoints in order, and then one saved after the fit."""
    root, size = tempfile.mkdtemp(dir=folder), config["trainer"].get("devices", 1)
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if size == 1:
                return _fit(config, root, path)
            fork = multiprocessing.get_context("fork")
            ranks = [
                fork.Process(target=_rank, args=(rank, size, config, root, path))
                for rank in range(size)
            ]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(120)
                process.kill()
            return json.loads(Path(root, "0.json").read_text())
    finally:
        logging.disable(logging.NOTSET)


def load(path):
    return torch.load(path, weights_only=False)  # written by this very test


def _recorded(case, folder):
    seen = fit(case["config"], folder)
    case, paths = {**case, "seen": seen}, seen.pop("paths", None)
    if resume := case.get("resume"):
        saved = load(paths[resume["index"]])
        loops = saved["loops"]["fit_loop"]
        counters = {
            key: loops[key]
            for key in ("epoch_loop.batch_progress", "epoch_loop.state_dict", "epoch_progress")
        }
        resume["saved"] = {"global_step": saved["global_step"], "loops": {"fit_loop": counters}}
        resume["seen"] = fit(
            changed(case["config"], resume["changes"]), folder, paths[resume["index"]]
        )
        resume["seen"].pop("paths", None)
    return json.dumps(case, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        CASES.write_text("".join([_recorded(case, folder) for case in read_cases()]))
