"""Launches of torchtitan, drawn from a `random.Random`. torchtitan refuses a few of them."""

import math

from stepcalc.frameworks.torchtitan._versions import parse_release
from tests.helpers.wrapped_cases import maybe


def _in_section(section, settings):
    return {f"{section}.{name}": value for name, value in settings.items()}


def draw(rng, version):
    pick = rng.choice
    release = parse_release(version)
    degrees = {
        "tensor_parallel_degree": pick([1, 1, 2, 4]),
        "pipeline_parallel_degree": pick([1, 1, 1, 2]),
        "context_parallel_degree": pick([1, 1, 1, 2]),
        "data_parallel_replicate_degree": pick([1, 1, 1, 2]),
    }
    shard = pick([1, 1, 1, 2, 3, 4])
    parallelism = {
        **degrees,
        **maybe(rng, 0.2, data_parallel_shard_degree=shard),
    }
    if release.counts_tokens:  # with experts, 0.2 needs a sharded model, which the stub is not
        parallelism.update(maybe(rng, 0.1, expert_parallel_degree=pick([shard, shard, 2])))
    replicas = shard * degrees["data_parallel_replicate_degree"]
    sequences = pick([1, 2, 4])
    length = pick([16, 64])
    steps = rng.randint(1, 30)
    micro = sequences * length if release.counts_tokens else sequences
    smallest = micro * replicas
    if release.counts_tokens and rng.random() < 0.4:
        parallelism["num_pp_microbatches"] = 2
        smallest *= 2

    args = {
        "training.steps": steps,
        release.micro_batch: micro,
        release.sequence_length: length,
        **maybe(rng, 0.65, **{release.global_batch: smallest * pick([1, 2, 2, 3, 4] * 6 + [1.5])}),
        **maybe(rng, 0.8, **{release.lr: pick([1e-3, 3e-4, 0.1])}),
        **maybe(rng, 0.8, **{"metrics.log_freq": pick([1, 2, 3, 5, 7])}),
        **_in_section("parallelism", parallelism),
        **_in_section(release.scheduler, _draw_scheduler(rng, steps)),
    }
    if release.global_batch in args:
        args[release.global_batch] = math.ceil(args[release.global_batch])
    switch = {} if release.counts_tokens else {"enable": True}
    if rng.random() < 0.55:
        validation = {**switch, "freq": pick([2, 3, 5, 10]), **maybe(rng, 0.96, steps=2)}
        args.update(_in_section(release.validation, validation))
    if rng.random() < 0.8:
        args.update(_in_section(release.checkpoint, {**switch, **_draw_saves(rng)}))

    spare = 1 if rng.random() < 0.02 else 0
    config = {"world_size": shard * math.prod(degrees.values()) + spare, "args": args}
    if release.counts_tokens and rng.random() < (0.5 if replicas == 1 else 0.01):
        args["dataloader.repeat"] = False
        config["dataset_size"] = rng.randint(1, 3 * steps * sequences)
    return config


def _draw_scheduler(rng, steps):
    pick = rng.choice
    longest_warmup = steps + 2 if rng.random() < 0.15 else steps // 2
    return {
        **maybe(rng, 0.92, warmup_steps=rng.randint(0, longest_warmup)),
        **maybe(rng, 0.5, decay_ratio=pick([0.0, 0.1, 0.25, 0.5, 0.5, 0.8, 1.0])),
        **maybe(rng, 0.7, decay_type=pick(["linear", "sqrt", "cosine"])),
        **maybe(rng, 0.4, min_lr_factor=pick([0.01, 0.1, 0.5])),
        **maybe(rng, 0.3, total_steps=pick([steps + 5, steps * 2, steps, max(1, steps * 2 // 3)])),
    }


def _draw_saves(rng):
    return {
        "interval": rng.choice([2, 2, 3, 4, 5, 10, 500]),
        **maybe(rng, 0.5, keep_latest_k=rng.choice([0, 2, 2, 2, 3, 3, 4] * 4 + [1])),
        **maybe(rng, 0.6, last_save_model_only=False),
        **maybe(rng, 0.15, enable_first_step_checkpoint=True),
        **maybe(rng, 0.03, load_only=True),
    }


def draw_resume(rng, config, saved_steps, version):
    pick = rng.choice
    release = parse_release(version)
    args = config["args"]
    steps = args["training.steps"]
    shape = {"decay_type": "cosine", "warmup_steps": rng.randint(0, steps)}
    excluded = [["dataloader"], ["lr_scheduler"], ["optimizer"], ["optimizer", "lr_scheduler"]]
    saves = {
        **maybe(rng, 0.15, interval=6),
        **maybe(rng, 0.15, keep_latest_k=pick([0, 2, 4])),
        **maybe(rng, 0.25, exclude_from_loading=pick(excluded)),
    }
    changes = {
        **maybe(rng, 0.4, **{"training.steps": max(1, round(steps * pick([0.7, 1.5, 2])))}),
        **maybe(rng, 0.2, **{release.lr: 0.05}),
        **maybe(rng, 0.15, **_in_section(release.scheduler, shape)),
        **_in_section(release.checkpoint, saves),
    }
    for key in (release.global_batch, release.micro_batch):
        if key in args and rng.random() < 0.15:
            changes[key] = args[key] * 2
    resume = {"checkpoint": pick(saved_steps), "args": changes}
    if rng.random() < 0.15:
        resume["world_size"] = config["world_size"] * 2
        key = f"{release.checkpoint}.exclude_from_loading"
        changes.update(maybe(rng, 0.7, **{key: ["dataloader"]}))
    return resume
