"""Launches of Megatron-LM, drawn from a `random.Random`. Megatron refuses a few of them."""

import math

from tests.helpers.wrapped_cases import maybe

OVERRIDES = ["override_opt_param_scheduler", "use_checkpoint_opt_param_scheduler"]


def draw(rng):
    pick = rng.choice
    sizes = {
        "tensor_model_parallel_size": pick([1, 1, 2, 4]),
        "pipeline_model_parallel_size": pick([1, 1, 2, 3]),
        "context_parallel_size": pick([1, 1, 1, 2]),
    }
    replicas = pick([1, 1, 2, 2, 3, 4])
    args = {**sizes, "micro_batch_size": pick([1, 1, 2, 4]), "seq_length": pick([16, 64, 1024])}
    if rng.random() < 0.08 and replicas > 1:
        experts = pick([2, replicas])
        args.update(num_experts=12, expert_model_parallel_size=experts, sequence_parallel=True)

    steps = rng.randint(1, 30)
    smallest = args["micro_batch_size"] * replicas
    if rng.random() < 0.25:
        args["step_batch_size_schedule"] = _draw_schedule(rng, smallest, args["seq_length"], steps)
    else:
        args.update(_draw_fixed_batch(rng, smallest))
    batch = args.get("global_batch_size", smallest)
    by_samples = rng.random() < (0.04 if "step_batch_size_schedule" in args else 0.45)
    if by_samples:
        args["train_samples"] = steps * batch + pick([0, rng.randrange(batch)])
        args.update(_draw_lr(rng, args["train_samples"], "samples"))
        args.update(maybe(rng, 0.1, rampup_batch_size=[smallest, smallest, 4 * batch]))
    else:
        args["train_iters"] = steps
        args.update(_draw_lr(rng, steps, "iters"))
    if rng.random() < 0.08:
        args["step_lr_rescale_schedule"] = f"0:1 {rng.randint(1, steps * batch)}:{pick([0.5, 1.5])}"
        args.update(maybe(rng, 0.5, step_lr_rescale_warmup_samples=rng.randint(1, 2 * batch)))
    args.update(_draw_events(rng, steps))
    spare = 1 if rng.random() < 0.015 else 0
    return {"world_size": replicas * math.prod(sizes.values()) + spare, "args": args}


def _draw_schedule(rng, smallest, length, steps):
    entries = []
    tokens = 0
    batch = smallest * rng.choice([1, 1, 2])
    for _ in range(rng.randint(2, 4)):
        has_suffix = tokens >= 1000 and rng.random() < 0.5
        entries.append(f"{tokens / 1000:g}K:{batch}" if has_suffix else f"{tokens}:{batch}")
        tokens += rng.randint(length, length * batch * max(2, steps // 2))
        batch = max(smallest, batch + smallest * rng.choice([1] * 12 + [2] * 6 + [0, -1]))
    return rng.choice([" ", ","]).join(entries)


def _draw_fixed_batch(rng, smallest):
    batch = smallest * rng.choice([1, 2, 2, 3, 4, 6])
    if rng.random() < 0.85:
        return maybe(rng, 0.92, global_batch_size=batch)
    return {
        "global_batch_size": batch + rng.randint(0, smallest),
        **maybe(rng, 0.9, decrease_batch_size_if_needed=True),
        **maybe(rng, 0.85, eval_global_batch_size=smallest),
    }


def _draw_lr(rng, total, unit):
    pick = rng.choice
    style = pick(["linear", "cosine", "cosine", "constant", "inverse-square-root", "WSD", "WSD"])
    args = {
        "lr": pick([1e-3, 3e-4, 0.1]),
        **maybe(rng, 0.6, min_lr=pick([1e-5, 3e-5, 1e-4])),
        **maybe(rng, 0.12, lr_warmup_init=1e-5),
        **maybe(rng, 0.9, lr_decay_style=style),
    }
    decay = total
    if rng.random() < 0.4:
        decay = max(1, round(total * rng.uniform(0.4, 1.3)))
        args[f"lr_decay_{unit}"] = decay
    if rng.random() < 0.45:
        args[f"lr_warmup_{unit}"] = rng.randint(0, decay if rng.random() < 0.1 else decay // 2)
    else:
        args.update(maybe(rng, 0.5, lr_warmup_fraction=pick([0.01, 0.1, 0.25, 0.33])))
    if args.get("lr_decay_style") == "WSD" and rng.random() < 0.96:
        args[f"lr_wsd_decay_{unit}"] = rng.randint(1, decay)
        shape = pick(["exponential", "linear", "cosine", "minus_sqrt"])
        args.update(maybe(rng, 0.8, lr_wsd_decay_style=shape))
    return args


def _draw_events(rng, steps):
    pick = rng.choice
    args = {
        "eval_iters": pick([0, 1, 1, 1, 2, 5]),
        **maybe(rng, 0.9, log_interval=pick([1, 2, 3, 5, 10])),
        **maybe(rng, 0.75, eval_interval=pick([2, 3, 4, 5, 10])),
        **maybe(rng, 0.1, start_eval_at_iter=rng.randint(1, steps + 2)),
        **maybe(rng, 0.8, save="ckpt"),
        **maybe(rng, 0.9, save_interval=pick([2, 3, 4, 5, 7, 10, 1000])),
        **maybe(rng, 0.14, exit_interval=rng.randint(2, steps + 3)),
    }
    if "save" in args and "save_interval" in args and rng.random() < 0.2:
        args["save_retain_interval"] = args["save_interval"] * pick([1, 2, 2, 3])
    return args


def draw_resume(rng, config, saved_steps, replicas):
    args = config["args"]
    total = "train_iters" if "train_iters" in args else "train_samples"
    intervals = {"log_interval": 4, "eval_interval": 6, "save_interval": 6}
    changes = {
        **maybe(rng, 0.25, **{total: max(1, round(args[total] * rng.choice([0.7, 1.5, 2])))}),
        **maybe(rng, 0.07, lr=args["lr"] * 2),
        **maybe(rng, 0.15, **intervals, save_retain_interval=None, exit_interval=None),
        **maybe(rng, 0.12, **{rng.choice(["finetune", "no_load_optim"]): True}),
    }
    if "global_batch_size" in args and rng.random() < 0.25:
        changes["global_batch_size"] = max(1, int(args["global_batch_size"] * rng.choice([0.5, 2])))
    if changes.keys() & {total, "global_batch_size", "lr"} and rng.random() < 0.85:
        changes[rng.choice(OVERRIDES)] = True
    world_size = config["world_size"] // replicas * rng.choice([1, 2 * replicas])
    return {
        "checkpoint": rng.choice(saved_steps),
        "args": changes,
        **maybe(rng, 0.25, world_size=world_size),
    }
