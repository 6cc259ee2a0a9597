"""Record a real Accelerate loop, with the limits and the scheduler of the example scripts."""

import dataclasses
import math

import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration, GradientAccumulationPlugin
from torch.utils.data import DataLoader

from tests.helpers.accelerate_cases import LOADER_CONFIG, PLUGIN
from tests.helpers.transformers_cases import ACCUMULATION
from tests.live.transformers_recorder import Model, Samples, Stream

LIVE_CLASSES = {PLUGIN: GradientAccumulationPlugin, LOADER_CONFIG: DataLoaderConfiguration}


def accumulate(config):
    args = config["args"]
    model = Model()
    accelerator = _build_accelerator(args)
    lr = args["learning_rate"]
    if args.get("scale_lr"):
        lr *= accelerator.gradient_accumulation_steps * args["batch_size"] * config["world_size"]
    sgd = torch.optim.SGD(model.parameters(), lr=lr)
    sgd.register_step_pre_hook(model.on_update)
    sgd.register_step_post_hook(lambda *_: model.add_event("u", len(model.observed["lr"])))
    scheduler = _build_scheduler(config, sgd, accelerator)
    _record_steps(scheduler, model)
    # The model stays unwrapped, or processes with unequal batch counts would wait for each other.
    loader, optimizer, scheduler = accelerator.prepare(_build_loader(config), sgd, scheduler)

    max_steps = args.get("max_train_steps")
    checkpointing = str(args.get("checkpointing_steps"))
    steps = 0
    ends_mid_epoch = False
    for _ in range(max_steps or args["num_epochs"]):
        model.observed["batches_per_epoch"].append(0)
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                steps += 1
                if checkpointing.isdigit() and steps % int(checkpointing) == 0:
                    model.add_event("c", steps)
            if steps == max_steps:
                ends_mid_epoch = not loader.end_of_dataloader
                break
        if checkpointing == "epoch" and model.observed["batches_per_epoch"][-1]:
            model.add_event("c", steps)
        if steps == max_steps:
            loader.end()  # a break leaves it registered with the shared GradientState
            break
    return {**model.observed, "global_step": steps, "ends_mid_epoch": ends_mid_epoch}


def _gather_fields(live_class, args):
    names = [field.name for field in dataclasses.fields(live_class)]
    return {name: args[name] for name in names if name in args}


def _build_accelerator(args):
    objects = {}
    for key, live_class in LIVE_CLASSES.items():
        objects[key] = live_class(**args.get(key, _gather_fields(live_class, args)))
    accumulation = args.get(ACCUMULATION, 1)
    if PLUGIN not in args and ACCUMULATION in args:
        objects[PLUGIN].num_steps = accumulation
        accumulation = 1
    return Accelerator(
        cpu=True,
        device_placement=args["device_placement"],
        split_batches=args.get("split_batches", False),
        gradient_accumulation_steps=accumulation,
        step_scheduler_with_optimizer=args["step_scheduler_with_optimizer"],
        **objects,
    )


def _count_samples(config):
    return min(config["dataset_size"], config["args"].get("max_train_samples", math.inf))


def _build_loader(config):
    args = config["args"]
    dataset_class = Samples if config["sized"] else Stream
    dataset = dataset_class(_count_samples(config))
    return DataLoader(dataset, batch_size=args["batch_size"], drop_last=args["drop_last"])


def _build_scheduler(config, optimizer, accelerator):
    args = config["args"]
    if "name" in args:
        keys = ("name", "num_warmup_steps", "num_training_steps", "scheduler_specific_kwargs")
        return transformers.get_scheduler(optimizer=optimizer, **{key: args[key] for key in keys})

    # Diffusers' schedules are copies of these.
    kwargs = {
        "cosine_with_restarts": {"num_cycles": args["lr_num_cycles"]},
        "polynomial": {"power": args["lr_power"]},
    }
    processes = accelerator.num_processes
    batches = math.ceil(len(_build_loader({**config, "sized": True})) / processes)
    epoch_updates = math.ceil(batches / accelerator.gradient_accumulation_steps)
    updates = args.get("max_train_steps", args["num_epochs"] * epoch_updates)
    return transformers.get_scheduler(
        args["lr_scheduler"],
        optimizer,
        num_warmup_steps=args["lr_warmup_steps"] * processes,
        num_training_steps=updates * processes,
        scheduler_specific_kwargs=kwargs.get(args["lr_scheduler"]),
    )


def _record_steps(scheduler, model):
    real_step = scheduler.step

    def recorded_step():
        real_step()
        model.add_event("s", scheduler.last_epoch)

    scheduler.step = recorded_step
