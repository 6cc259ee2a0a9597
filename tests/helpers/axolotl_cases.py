"""Configurations of axolotl, drawn from a `random.Random`. A key left out keeps its default."""

from stepcalc.frameworks import axolotl
from tests.helpers.wrapped_cases import maybe

_FLOOR = {"cosine_min_lr_ratio": 0.1}
_SCHEDULES = [
    *[{}] * 4,
    *[{"lr_scheduler": name} for name in ("linear", "constant", "rex", "one_cycle")],
    _FLOOR,
    {**_FLOOR, "cosine_constant_lr_ratio": 0.8},
    {**_FLOOR, "cosine_constant_lr_ratio": 0.2},
    {**_FLOOR, "lr_scheduler": "rex"},
    {**_FLOOR, "lr_scheduler": "linear"},
    {**_FLOOR, "lr_quadratic_warmup": True},
    {**_FLOOR, "lr_scheduler_kwargs": {"num_cycles": 1}},
    {"lr_quadratic_warmup": True},
    {"cosine_constant_lr_ratio": 0.5, "lr_div_factor": 10},
    {"lr_scheduler": "cosine_with_restarts", "lr_scheduler_kwargs": {"num_cycles": 2}},
    {"lr_scheduler": "one_cycle", "lr_scheduler_kwargs": {"pct_start": 0.3, "div_factor": 10}},
    {
        "lr_scheduler": "one_cycle",
        "lr_scheduler_kwargs": {"pct_start": 0.3, "three_phase": True, "anneal_strategy": "linear"},
    },
]


def build_plan(config):
    return axolotl.plan(**{key: value for key, value in config.items() if key != "resume"})


def draw(rng):
    world_size = rng.choice([1, 1, 1, 1, 2, 2, 3, 4])
    batch = rng.choice([1, 2, 2, 3, 4])
    config = {
        "dataset_size": rng.randint(2 * batch * world_size, 20 * batch * world_size),
        "world_size": world_size,
        "args": _draw_loop(rng, batch),
    }
    rng.choice([_add_nothing, _add_nothing, _add_lengths, _add_packing, _add_packing, _add_rare])(
        rng, config
    )
    if rng.random() < 0.35:
        config["resume"] = _draw_resume(rng)
    return config


def _draw_loop(rng, batch):
    pick = rng.choice
    accumulation = {"gradient_accumulation_steps": pick([1, 2, 2, 3, 4, 8])}
    global_batch = {"batch_size": batch * pick([1, 2, 4])}
    args = {
        "learning_rate": pick([2e-5, 0.1]),
        "micro_batch_size": batch,
        **pick([*[accumulation] * 8, {}, global_batch]),
        **maybe(rng, 0.8, num_epochs=pick([1, 2, 2, 3, 3, 4, 0.5, 1.5])),
        **maybe(rng, 0.2, max_steps=pick([rng.randint(2, 40), rng.randint(2, 40), -1])),
        **maybe(rng, 0.65, val_set_size=pick([0.02, 0.05, 0.1, 0.1, 0.25, 2, 3, 0])),
        **maybe(rng, 0.6, logging_steps=rng.randint(1, 8)),
        **maybe(rng, 0.2, dataloader_drop_last=pick([True, True, False])),
        **maybe(rng, 0.15, save_first_step=True),
        **maybe(rng, 0.15, save_total_limit=rng.randint(0, 3)),
        **maybe(rng, 0.1, load_best_model_at_end=True),
        **maybe(rng, 0.3, warmup_steps=pick([0, 1, 2, 5, 10])),
        **pick(_SCHEDULES),
        **_draw_cadence(rng, "save"),
    }
    if not args.get("warmup_steps"):
        args.update(maybe(rng, 0.5, warmup_ratio=pick([0.03, 0.1, 0.1, 0.25])))
    if args.get("val_set_size") or rng.random() < 0.2:
        args.update(_draw_cadence(rng, "eval"))
    return args


def _draw_cadence(rng, kind):
    pick = rng.choice
    per_epoch = {f"{kind}s_per_epoch": pick([1, 1, 2, 3, 4])}
    steps = {f"{kind}_steps": pick([rng.randint(2, 9), rng.randint(2, 9), 0.25])}
    strategy = {f"{kind}_strategy": pick(["epoch", "epoch", "no", "steps"])}
    if rng.random() < 0.1:
        return pick([{**per_epoch, **steps}, {**steps, **strategy}, {**per_epoch, **strategy}])
    return pick([{}, per_epoch, per_epoch, per_epoch, steps, steps, strategy])


def _add_nothing(rng, config):
    pass


def _add_lengths(rng, config):
    config["lengths"] = [rng.randint(1, 20) for _ in range(config["dataset_size"])]
    config["args"].update(
        sequence_len=16,
        **maybe(rng, 0.4, excess_length_strategy=rng.choice(["truncate", "truncate", "raise"])),
        **maybe(rng, 0.2, min_sample_len=4),
        **maybe(rng, 0.2, dataset_shard_num=2, dataset_shard_idx=rng.randint(0, 1)),
    )


def _add_packing(rng, config):
    args = config["args"]
    args.update(
        sample_packing=True,
        sequence_len=32,
        **maybe(rng, 0.5, attn_implementation="flex_attention"),
        **maybe(rng, 0.1, multipack_real_batches=True),
        **maybe(rng, 0.5, eval_sample_packing=False),
        **maybe(rng, 0.15, sample_packing_bin_size=2),
        **maybe(rng, 0.15, sample_packing_group_size=16),
        **maybe(rng, 0.25, sample_packing_sequentially=True),
    )
    rows = config["dataset_size"] = config["dataset_size"] * 2 + rng.randint(10, 30)
    # Packing follows a random order, so draw only what fixes the order or makes it irrelevant.
    if rng.random() < 0.3:
        config["lengths"] = [rng.choice([7, 10, 12, 17])] * rows
    else:
        args["curriculum_sampling"] = True
        config["lengths"] = [rng.randint(2, 34) for _ in range(rows)]


def _add_rare(rng, config):
    args = config["args"]
    args.update(rng.choice([{"group_by_length": True}, {"curriculum_sampling": True}, {}]))
    args.update(maybe(rng, 0.3, save_only_model=True))
    if "batch_size" in args:
        args.update(maybe(rng, 0.5, gradient_accumulation_steps=None))
    elif rng.random() < 0.7:
        args["rl"] = rng.choice(["dpo", "ipo", "kto", "orpo", "simpo"])
        args["remove_unused_columns"] = False
        args["sequence_len"] = 16
        config["lengths"] = [rng.randint(2, 18) for _ in range(config["dataset_size"])]


def _draw_resume(rng):
    changes = [
        *[{}] * 3,
        {"num_epochs": 5},
        {"max_steps": 12},
        {"micro_batch_size": 2},
        {"gradient_accumulation_steps": 2, "batch_size": None},
        {"cosine_min_lr_ratio": 0.5},
        {"learning_rate": 0.05},
    ]
    return {
        "save": rng.randint(0, 2),
        "args": rng.choice(changes),
        **maybe(rng, 0.15, world_size=rng.randint(1, 2)),
    }
