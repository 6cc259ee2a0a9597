"""Write down what the real Trainer, or a real Accelerate loop, does. No number here comes from a formula."""

import contextlib
import copy
import datetime
import functools
import gc
import io
import json
import multiprocessing
import os
import shutil
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from torch.utils.data import DataLoader, Dataset, IterableDataset, SequentialSampler

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "30"))
FIXED = {
    "use_cpu": True,
    "report_to": "none",
    "disable_tqdm": True,
    "optim": "sgd",
    "per_device_eval_batch_size": 1,
}
REFUSALS = (ValueError, TypeError, ZeroDivisionError)


class Samples(Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"x": float(index), "labels": 0.0}


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return ({"x": float(index), "labels": 0.0} for index in range(self.size))


class Model(torch.nn.Module):
    """One weight, and the record of its training."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = {
            "timeline": [],
            "batches_per_epoch": [],
            "samples": 0,
            "lr": [],
            "first_sample": None,
        }

    def forward(self, x, labels):
        if self.training:
            if not self.seen["samples"]:
                self.seen["first_sample"] = int(x[0])
            self.seen["batches_per_epoch"][-1] += 1
            self.seen["samples"] += len(x)
        return {"loss": (self.weight * x - labels).sin().mean()}

    def note(self, letter, step):
        self.seen["timeline"].append([letter, sum(self.seen["batches_per_epoch"]), step])

    def on_update(self, optimizer, *_):
        self.seen["lr"].append(optimizer.param_groups[0]["lr"])


class Observer(transformers.TrainerCallback):
    """`crash` counts the saves before the one after which the output folder is copied to `copy_to`."""

    def __init__(self, model, crash, copy_to):
        self.model, self.crash, self.copy_to = model, crash, copy_to

    def on_train_begin(self, args, state, control, **_):
        inner = getattr(
            self.trainer.optimizer, "optimizer", self.trainer.optimizer
        )  # under Accelerate's wrapper
        inner.register_step_pre_hook(self.model.on_update)

    def on_epoch_begin(self, args, state, control, **_):
        self.model.seen["batches_per_epoch"].append(0)

    def on_step_end(self, args, state, control, **_):
        self.model.note("u", state.global_step)
        self.model.note("s", self.trainer.lr_scheduler.last_epoch)

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            self.model.note("l", state.global_step)

    def on_evaluate(self, args, state, control, **_):
        self.model.note("v", state.global_step)

    def on_save(self, args, state, control, **_):
        if sum(row[0] == "c" for row in self.model.seen["timeline"]) == self.crash:
            _barrier()
            if state.is_world_process_zero:
                shutil.copytree(args.output_dir, self.copy_to)
                saved = self.copy_to / f"checkpoint-{state.global_step}" / "trainer_state.json"
                self.model.seen["saved"] = json.loads(saved.read_text())
            _barrier()
        self.model.note("c", state.global_step)


class InOrder(transformers.Trainer):
    """A sample's value is then its place in the epoch."""

    def _get_train_sampler(self, *_):
        return (
            SequentialSampler(self.train_dataset)
            if isinstance(self.train_dataset, Samples)
            else None
        )


def train(config, folder, resume_from=None, crash=None, copy_to=None):
    model = Model()
    observer = Observer(model, crash, copy_to)
    args = transformers.TrainingArguments(str(folder), **FIXED, **copy.deepcopy(config["args"]))
    observer.trainer = trainer = InOrder(
        model, args, train_dataset=_data(config), eval_dataset=Samples(3), callbacks=[observer]
    )
    trainer.train(resume_from_checkpoint=resume_from and str(resume_from))
    _barrier()
    kept = sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*"))
    return {
        **model.seen,
        "global_step": trainer.state.global_step,
        "kept": kept,
        "state": vars(trainer.state),
    }


def accumulate(config):
    """The loop of Accelerate's guide to gradient accumulation."""
    from accelerate import Accelerator
    from accelerate.utils import DataLoaderConfiguration, GradientAccumulationPlugin

    args, model = config["args"], Model()
    accelerator = Accelerator(
        cpu=True,
        step_scheduler_with_optimizer=args["step_scheduler_with_optimizer"],
        gradient_accumulation_plugin=GradientAccumulationPlugin(
            num_steps=args["gradient_accumulation_steps"],
            sync_with_dataloader=args["sync_with_dataloader"],
        ),
        dataloader_config=DataLoaderConfiguration(
            args["split_batches"], even_batches=args["even_batches"]
        ),
    )
    sgd = torch.optim.SGD(model.parameters(), lr=args["learning_rate"])
    sgd.register_step_pre_hook(model.on_update)
    sgd.register_step_post_hook(lambda *_: model.note("u", len(model.seen["lr"])))
    lengths = args["num_warmup_steps"], args["num_training_steps"]
    schedule = transformers.get_scheduler(
        args["lr_scheduler_type"], sgd, *lengths, args["lr_scheduler_kwargs"]
    )
    step = schedule.step
    schedule.step = lambda: (step(), model.note("s", schedule.last_epoch))
    loader = DataLoader(_data(config), batch_size=args["batch_size"], drop_last=args["drop_last"])
    # The model stays unwrapped: processes with unequal numbers of batches would wait for each other.
    loader, optimizer, scheduler = accelerator.prepare(loader, sgd, schedule)
    for _ in range(args["num_epochs"]):
        model.seen["batches_per_epoch"].append(0)
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
    return {**model.seen, "global_step": len(model.seen["lr"])}


def record(run, config, *more):
    """The main process's record with the samples of all, or {"error": ...} if the framework refuses."""
    if config["world_size"] == 1:
        return _quietly(run, config, *more)
    futures = [
        worker.submit(_quietly, run, config, *more) for worker in _workers(config["world_size"])
    ]
    records = [future.result() for future in futures]
    return {**records[0], "samples": sum(each.get("samples", 0) for each in records)}


def _quietly(run, *arguments):
    transformers.logging.set_verbosity_error()
    gc.freeze()  # train() collects garbage on entry, which is slow with torch loaded
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            return run(*arguments)
        except REFUSALS as error:
            return {"error": repr(error)}
        finally:
            gc.unfreeze()


def _data(config):
    return (Samples if config["sized"] else Stream)(config["dataset_size"])


def _barrier():
    if dist.is_initialized():
        dist.barrier()


_STORES = tempfile.TemporaryDirectory()


@functools.lru_cache(maxsize=None)
def _workers(world_size):
    """One process for each rank, kept for later runs. They meet through a file and talk over loopback."""
    spawn, store = multiprocessing.get_context("spawn"), Path(_STORES.name) / str(world_size)
    return [
        ProcessPoolExecutor(1, spawn, _join, (rank, world_size, store))
        for rank in range(world_size)
    ]


def _join(rank, world_size, store):
    torch.set_num_threads(1)
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(world_size),
        LOCAL_WORLD_SIZE=str(world_size),
    )
    dist.init_process_group(
        "gloo", f"file://{store}", datetime.timedelta(seconds=120), world_size, rank
    )
