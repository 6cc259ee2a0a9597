"""Drawn configurations of an Accelerate loop."""

from hypothesis import strategies as st

from tests.helpers.transformers_cases import ACCUMULATION, draw_dataset_size, draw_scheduler

PLUGIN = "gradient_accumulation_plugin"
LOADER_CONFIG = "dataloader_config"

_mostly_true = st.sampled_from([True, True, True, False])
_plugins = st.fixed_dictionaries(
    {"num_steps": st.sampled_from([2, 1, 3, 4, 5, 8])},
    optional={
        "sync_with_dataloader": st.booleans(),
        "adjust_scheduler": st.booleans(),
        "sync_each_batch": st.booleans(),
    },
)
_loader_configs = st.fixed_dictionaries(
    {"even_batches": st.booleans()},
    optional={
        "split_batches": st.booleans(),
        "dispatch_batches": st.booleans(),
        "use_seedable_sampler": st.booleans(),
        "use_stateful_dataloader": st.booleans(),
    },
)
_loops = st.fixed_dictionaries(
    {
        "batch_size": st.sampled_from([6, 2, 3, 4, 12]),
        "num_epochs": st.sampled_from([2, 1, 3, 0]),
        "learning_rate": st.sampled_from([0.1, 3e-4]),
        "drop_last": st.booleans(),
        "step_scheduler_with_optimizer": _mostly_true,
        "device_placement": _mostly_true,
    },
    optional={
        "checkpointing_steps": st.sampled_from([2, "3", 7, "epoch"]),
        "max_train_samples": st.integers(0, 150),
    },
)
_warmups = st.sampled_from([0, 2, 5, 30])
_diffusers_schedulers = st.fixed_dictionaries(
    {
        "lr_scheduler": st.sampled_from(
            ["cosine_with_restarts", "polynomial", "cosine", "constant", "constant_with_warmup"]
        ),
        "lr_warmup_steps": _warmups,
        "lr_num_cycles": st.integers(1, 3),
        "lr_power": st.sampled_from([1.0, 2.0]),
        "scale_lr": st.booleans(),
    }
)


def _draw_get_scheduler(draw):
    scheduler = draw_scheduler(draw)
    return {
        "name": scheduler["lr_scheduler_type"],
        "scheduler_specific_kwargs": scheduler["lr_scheduler_kwargs"],
        "num_warmup_steps": draw(_warmups),
        "num_training_steps": draw(st.integers(1, 100)),
    }


def _draw_accelerator(draw, plugin, loader_config):
    """The two objects, each as a mapping or flat."""
    args = {}
    if draw(st.booleans()):
        args[PLUGIN] = plugin
        args[ACCUMULATION] = draw(st.sampled_from([1, 1, 1, 1, 1, 2]))
    else:
        args.update(plugin)
        if draw(st.booleans()):
            args[ACCUMULATION] = args.pop("num_steps")
    if draw(st.booleans()):
        args[LOADER_CONFIG] = loader_config
        if draw(st.booleans()):
            args["split_batches"] = draw(st.booleans())  # the Accelerator's own, which is dead
    else:
        args.update(loader_config)
    return args


@st.composite
def accelerate_configs(draw, world_sizes=(1, 2, 3)):
    """The keywords of `accelerate.plan`."""
    args = draw(_loops)
    plugin = draw(_plugins)
    args.update(_draw_accelerator(draw, plugin, draw(_loader_configs)))
    if draw(_mostly_true):
        args.update(_draw_get_scheduler(draw))
    else:
        args.update(draw(_diffusers_schedulers))
    if plugin.get("sync_with_dataloader", True) and draw(st.booleans()):
        args["max_train_steps"] = draw(st.integers(1, 25))
    world_size = draw(st.sampled_from(world_sizes))
    return {
        "args": args,
        "dataset_size": draw_dataset_size(draw, args["batch_size"] * world_size),
        "sized": draw(st.sampled_from([True, True, False])),
        "world_size": world_size,
    }
