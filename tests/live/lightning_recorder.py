"""Run a real `Trainer.fit` and write down what it does.

Every number comes from a hook or from Lightning's own objects.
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
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from stepcalc.adapters.lightning import Preflight
from tests.helpers.lightning_cases import CASES, changed, read_cases
from tests.live.preflight_common import SCHEDULERS, report

MAX_LENGTH = 600  # in batches and in epochs: a longer fit counts as one that never ends
RANK_TIMEOUT_SECONDS = 120
# Besides MisconfigurationException, these are how Lightning refuses or crashes.
# Any other error is a bug in the recorder.
REFUSALS = (
    "less than or equal",
    "Automatic gradient accumulation",
    "Either remove",
    "multiple optimizers is only",
    "Iterable-style",
    "'_accumulate_grad_batches'",
    "iter(combined_loader)",
    "never ends",
    "Preflight(strict=True) stops",
)
SAVED_COUNTERS = ("epoch_loop.batch_progress", "epoch_loop.state_dict", "epoch_progress")


class Trace(pl.Callback):
    """Collects one fit's events, each as [name, batches so far, step]."""

    def __init__(self):
        self.trainer = None
        self.timeline = []
        self.checkpoint_paths = []
        self.batches = 0
        self.samples = 0
        self.epochs = 0
        self.first_sample = None
        self.sample_ids = []
        self.estimate = None
        self.preflight = None
        self.lrs = []
        self._awaiting_step = None

    def __deepcopy__(self, memo):  # SWA copies the module, which points here
        return self

    def record(self, name, step=None):
        self._fill_in_step()
        event = [name, self.batches, step]
        self.timeline.append(event)
        if step is None:
            self._awaiting_step = event

    def _fill_in_step(self):
        """torch's step hook fires before Lightning counts the step, so it is read at the next."""
        if self._awaiting_step:
            self._awaiting_step[-1] = self.trainer.global_step
            self._awaiting_step = None

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if not self.batches:
            self.first_sample = int(batch[0])
        self.batches += 1
        self.sample_ids.append([trainer.current_epoch, batch.tolist()])
        self.samples += len(batch) * trainer.world_size
        assert self.batches < MAX_LENGTH, "never ends"

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self._fill_in_step()

    def on_validation_start(self, trainer, module):
        if not trainer.sanity_checking:
            self.record("validation", trainer.global_step)

    def on_train_epoch_end(self, trainer, module):
        self.record("epoch_end", trainer.global_step)
        self.epochs += 1
        assert self.epochs < MAX_LENGTH, "never ends"


class TraceLogger(Logger):
    name = "trace"
    version = 0

    def __init__(self, trace):
        self.trace = trace

    def log_hyperparams(self, *args, **kwargs):
        pass

    def log_metrics(self, metrics, step=None):
        if "loss" in metrics:
            self.trace.record("log", step)


class TraceIO(TorchCheckpointIO):
    """Keeps every checkpoint under a name of its own, so that none is deleted."""

    def __init__(self, trace, root):
        self.trace = trace
        self.root = root

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        trace = self.trace
        step = checkpoint["global_step"]
        stem = Path(path).stem
        # The last.ckpt that follows a save is the same event.
        is_copy = stem == "last" and trace.timeline[-1:] == [["checkpoint", trace.batches, step]]
        if stem != "after" and not is_copy:
            trace.record("checkpoint", step)
            path = f"{self.root}/{len(trace.checkpoint_paths)}.ckpt"
            trace.checkpoint_paths.append(path)
        super().save_checkpoint(checkpoint, path, storage_options)


class TraceSWA(StochasticWeightAveraging):
    def update_parameters(self, average, model, n_averaged, avg_fn):
        super().update_parameters(average, model, n_averaged, avg_fn)
        model.trace.record("swa_average", int(n_averaged))


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(range(self.size))


class Model(pl.LightningModule):
    def __init__(self, config, trace):
        super().__init__()
        self.options = config.get("module", {})
        self.optimizer_specs = config.get("optimizers", [{}])
        self.scheduler_choice = config.get("scheduler")
        self.trace = trace
        self.automatic_optimization = self.options.get("automatic_optimization", True)
        self.weights = torch.nn.ParameterList(torch.ones(1) for _ in self.optimizer_specs)
        self.norm = torch.nn.Identity()
        if self.options.get("batch_norm"):
            self.norm = torch.nn.BatchNorm1d(1, affine=False)

    def training_step(self, batch, batch_idx):
        loss = self.norm(torch.ones(len(batch), 1, 2) * sum(self.weights)).mean()
        self.log("loss", loss, on_step=True, on_epoch=False)
        if not self.automatic_optimization:
            self.manual_backward(loss)
            self._step_optimizers(batch_idx)
        return loss

    def _step_optimizers(self, batch_idx):
        optimizers = self.optimizers()
        if not isinstance(optimizers, list):
            optimizers = [optimizers]
        for spec, optimizer in zip(self.optimizer_specs, optimizers):
            if (batch_idx + 1) % spec.get("every", 1) == 0:
                for _ in range(spec.get("repeats", 1)):
                    optimizer.step()

    def validation_step(self, batch, batch_idx):
        pass

    def lr_scheduler_step(self, scheduler, metric):
        super().lr_scheduler_step(scheduler, metric)
        name = "swa_scheduler" if isinstance(scheduler, SWALR) else "scheduler/0"
        self.trace.record(name, getattr(scheduler, "last_epoch", -1))  # a ChainedScheduler has none

    def on_train_start(self):
        # After a resume, a plateau scheduler may ask for its metric before any batch.
        self.trainer.callback_metrics["loss"] = torch.tensor(1.0)

    def configure_optimizers(self):
        if self.options.get("reads_estimate"):
            self.trace.estimate = f"{self.trainer.estimated_stepping_batches:,}"
        return [self._configure_optimizer(index) for index in range(len(self.optimizer_specs))]

    def _configure_optimizer(self, index):
        optimizer = torch.optim.SGD([self.weights[index]], lr=0.01)
        if index == 0:
            optimizer.register_step_pre_hook(
                lambda *_: self.trace.lrs.append(float(optimizer.param_groups[0]["lr"]))
            )
        optimizer.register_step_post_hook(lambda *_: self.trace.record(f"optimizer/{index}"))
        spec = self.optimizer_specs[index].get("scheduler")
        if spec is None:
            return {"optimizer": optimizer}
        if spec.get("reduce_on_plateau"):
            scheduler = ReduceLROnPlateau(optimizer)
        elif self.scheduler_choice:
            name, steps = self.scheduler_choice
            scheduler = SCHEDULERS[name](optimizer, steps)
        else:
            scheduler = StepLR(optimizer, 10)
        lr_scheduler = {"scheduler": scheduler, "monitor": "loss", **spec}
        return {"optimizer": optimizer, "lr_scheduler": lr_scheduler}


def build_loader(spec):
    """Sample i has the value i, so a batch shows where the loader is."""
    size = spec["dataset_size"]
    dataset = list(range(size)) if spec.get("sized", True) else Stream(size)
    loader_class = StatefulDataLoader if spec.get("stateful") else DataLoader
    order = {"shuffle": spec.get("shuffle")}
    if "sampler" in spec:
        order = {"sampler": _build_sampler(spec, dataset)}
    order["num_workers"] = spec.get("num_workers", 0)
    return loader_class(
        dataset, batch_size=spec["batch_size"], drop_last=spec.get("drop_last", False), **order
    )


def _build_sampler(spec, dataset):
    if spec["sampler"] == "RandomSampler":
        return RandomSampler(dataset)
    is_stateful = spec["sampler"] == "StatefulDistributedSampler"
    sampler_class = StatefulDistributedSampler if is_stateful else DistributedSampler
    place = {} if dist.is_initialized() else {"num_replicas": 1, "rank": 0}
    return sampler_class(dataset, shuffle=spec.get("shuffle", True), **place)


def build_trainer(config, trace, root):
    callbacks = [trace, ModelCheckpoint(dirpath=f"{root}/own", **config.get("checkpoint", {}))]
    if "accumulation_scheduler" in config:
        factors = {int(epoch): factor for epoch, factor in config["accumulation_scheduler"].items()}
        callbacks.append(GradientAccumulationScheduler(factors))
    if "preflight" in config:
        trace.preflight = Preflight(**config["preflight"])
        callbacks.append(trace.preflight)
    if "swa" in config:
        callbacks.append(TraceSWA(**{"swa_lrs": 0.005, **config["swa"]}))
    trace.trainer = pl.Trainer(
        accelerator="cpu",
        strategy="ddp" if dist.is_initialized() else "auto",
        default_root_dir=root,
        callbacks=callbacks,
        logger=TraceLogger(trace),
        plugins=[TraceIO(trace, root)],
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"devices": 1, **config["trainer"]},
    )
    return trace.trainer


def fit(config, folder, ckpt_path=None):
    """What rank 0 sees. Its `paths` are the checkpoints in order, and one saved after the fit."""
    root = tempfile.mkdtemp(dir=folder)
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if config["trainer"].get("devices", 1) == 1:
                return _fit_in_this_process(config, root, ckpt_path)
            return _fit_with_ddp(config, root, ckpt_path)
    finally:
        logging.disable(logging.NOTSET)


def _fit_in_this_process(config, root, ckpt_path):
    torch.manual_seed(0)  # as a script that calls seed_everything does on each launch
    trace = Trace()
    val_loader = None
    if "val_dataloader" in config:
        val_loader = build_loader(config["val_dataloader"])
    try:
        trainer = build_trainer(config, trace, root)
        model = Model(config, trace)
        trainer.fit(model, build_loader(config["dataloader"]), val_loader, ckpt_path=ckpt_path)
    except Exception as error:
        is_known = any(text in str(error) for text in REFUSALS)
        if is_known or isinstance(error, MisconfigurationException):
            return {"error": type(error).__name__}
        raise

    final_path = f"{root}/after.ckpt"
    trainer.save_checkpoint(final_path)
    chooses_order = config["dataloader"].keys() & {"shuffle", "sampler"}
    is_shuffled = chooses_order or trainer.world_size > 1  # DDP inserts a sampler that shuffles
    watched = {}
    if trace.preflight:
        watched = {"preflight": report(trace.preflight), "lrs": trace.lrs}
    return {
        **watched,
        "timeline": " ".join(f"{name}@{at}:{step}" for name, at, step in trace.timeline),
        "batches": trace.batches,
        "samples": trace.samples,
        "global_step": trainer.global_step,
        "first_sample": None if is_shuffled else trace.first_sample,
        "estimate": trace.estimate,
        "sample_ids": trace.sample_ids,
        "paths": [*trace.checkpoint_paths, final_path],
    }


def _fit_with_ddp(config, root, ckpt_path):
    fork = multiprocessing.get_context("fork")
    processes = [
        fork.Process(target=_run_rank, args=(rank, config, root, ckpt_path))
        for rank in range(config["trainer"]["devices"])
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(RANK_TIMEOUT_SECONDS)
        process.kill()
    seen, *others = (json.loads(path.read_text()) for path in sorted(Path(root).glob("?.json")))
    for other in others:
        for (_, ids), (_, more) in zip(seen.get("sample_ids", ()), other.get("sample_ids", ())):
            ids += more
    return seen


def _run_rank(rank, config, root, ckpt_path):
    world_size = config["trainer"]["devices"]
    os.environ.update(
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(world_size),
    )
    store = f"file://{root}/store"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=world_size)
    seen = _fit_in_this_process(config, root, ckpt_path)
    Path(root, f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


def load_checkpoint(path):
    return torch.load(path, weights_only=False)  # written by this very test


def record_case(case, folder):
    """The case with what is seen now, as a line of the cases file."""
    case["seen"] = fit(case["config"], folder)
    paths = case["seen"].pop("paths", None)
    case["seen"].pop("sample_ids", None)
    resume = case.get("resume")
    if resume:
        path = paths[resume["index"]]
        saved = load_checkpoint(path)
        counters = {key: saved["loops"]["fit_loop"][key] for key in SAVED_COUNTERS}
        resume["saved"] = {"global_step": saved["global_step"], "loops": {"fit_loop": counters}}
        resume["seen"] = fit(changed(case["config"], resume["changes"]), folder, path)
        resume["seen"].pop("paths", None)
        resume["seen"].pop("sample_ids", None)
    return json.dumps(case, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        CASES.write_text("".join([record_case(case, folder) for case in read_cases()]))
