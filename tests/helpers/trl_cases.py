"""Configurations of TRL, drawn from a `random.Random`. A key left out keeps its default."""

from stepcalc.frameworks import trl
from tests.helpers.wrapped_cases import maybe

ONLINE = ("grpo", "rloo")
TRAINERS = (*["grpo"] * 9, *["rloo"] * 3, *["sft"] * 5, "dpo", "kto", "reward")


def build_plan(config):
    return trl.plan(**{key: value for key, value in config.items() if key != "resume"})


def draw(rng, trainers=TRAINERS):
    trainer = rng.choice(trainers)
    config = {"trainer": trainer, "world_size": rng.choice([1, 1, 1, 1, 2, 2, 3, 4, 8])}
    config["args"] = _draw_loop(rng)
    if trainer in ONLINE:
        _add_rounds(rng, config)
    elif trainer == "sft" and rng.random() < 0.75:
        _add_packing(rng, config)
    else:
        _add_rows(rng, config)
    if rng.random() < 0.1:
        _make_stream(rng, config)
    if rng.random() < 0.55:
        config["resume"] = _draw_resume(rng, config)
    return config


def _draw_loop(rng):
    pick = rng.choice
    by_steps = {"eval_strategy": "steps", "eval_steps": rng.randint(2, 9)}
    save_by_steps = {"save_steps": rng.randint(2, 7)}
    return {
        "per_device_train_batch_size": pick([1, 2, 2, 3, 4, 4, 6, 8]),
        "gradient_accumulation_steps": pick([1, 1, 2, 2, 3, 4, 4, 8]),
        **maybe(rng, 0.85, num_train_epochs=pick([1, 1, 2, 2, 3, 0.5, 1.5, 2.2])),
        **maybe(rng, 0.2, max_steps=rng.randint(1, 30)),
        **maybe(rng, 0.5, learning_rate=pick([1e-5, 3e-4, 0.1])),
        **maybe(rng, 0.4, lr_scheduler_type=pick(["cosine", "constant", "constant_with_warmup"])),
        **maybe(rng, 0.5, warmup_steps=rng.randint(1, 6)),
        **maybe(rng, 0.2, dataloader_drop_last=True),
        **maybe(rng, 0.1, logging_first_step=True),
        **maybe(rng, 0.1, ignore_data_skip=True),
        **maybe(rng, 0.55, logging_steps=pick([rng.randint(1, 8), 0.2])),
        **pick([{}, {"save_strategy": "epoch"}, {"save_steps": 0.4}, *[save_by_steps] * 3]),
        **pick([{}, {}, {}, {"eval_strategy": "epoch"}, {"eval_strategy": "steps"}, by_steps]),
    }


def _add_rounds(rng, config):
    """Most draws have numbers that fit together. A careless one is kept in any case."""
    pick = rng.choice
    args = config["args"]
    is_careless = rng.random() < 0.1
    sized_by = pick([None, None, "steps_per_generation", "generation_batch_size"])
    steps = pick([1, 2, 3, 4, 6, 8]) if sized_by else args["gradient_accumulation_steps"]
    completions = args["per_device_train_batch_size"] * config["world_size"] * steps
    groups = [size for size in (2, 3, 4, 6, 8) if is_careless or completions % size == 0]
    group = pick(groups or [2])
    iterations = pick([1, 1, 1, 2, 2, 3])

    if group != {"grpo": 8, "rloo": 2}[config["trainer"]]:
        args["num_generations"] = group
    if sized_by:
        args[sized_by] = steps if sized_by == "steps_per_generation" else completions
    if iterations > 1:
        args["num_iterations"] = iterations
    args.update(maybe(rng, 0.4, shuffle_dataset=False))
    if is_careless:
        both = {"steps_per_generation": steps, "generation_batch_size": completions}
        args.update(pick([{}, {}, both, {"num_generations": 1}, {"generation_batch_size": 7}]))
    elif "eval_strategy" in args:
        args["per_device_eval_batch_size"] = group
        args.update(maybe(rng, 0.2, num_generations_eval=1, per_device_eval_batch_size=5))

    prompts = max(1, completions // group)
    most_rounds = max(2, min(8, 24 // (steps * iterations)))
    rounds = 0 if rng.random() < 0.04 else rng.randint(1, most_rounds)
    config["dataset_size"] = max(1, rounds * prompts + rng.randrange(prompts))


def _add_rows(rng, config):
    """Rows that are not packed. Each has two tokens or more: a prompt and an answer."""
    args = config["args"]
    batch = args["per_device_train_batch_size"] * config["world_size"]
    config["dataset_size"] = rng.randint(batch, 14 * batch)
    if rng.random() < 0.5:
        args["max_length"] = rng.choice([6, 8, None])
        config["lengths"] = [3] + [rng.randint(3, 9) for _ in range(config["dataset_size"] - 1)]
    if config["trainer"] == "kto":
        args.update(maybe(rng, 0.3, loss_type="apo_zero_unpaired"))


def _add_packing(rng, config):
    pick = rng.choice
    args = config["args"]
    if rng.random() < 0.35:  # more rows than one chunk
        rows = pick([1001, rng.randint(1002, 1400), rng.randint(2001, 2200)])
        max_length = pick([7, 16, 100])
        longest = 9
    else:
        rows = rng.randint(3, 90)
        max_length = pick([16, 32, 50, 128])
        longest = int(max_length * pick([0.4, 0.8, 1, 1.5, 2.5]))
    lengths = [rng.randint(1, longest) for _ in range(rows)]
    packed_rows = sum(lengths) // max_length
    args.update(
        packing=True,
        max_length=pick([*[max_length] * 30, None]),
        per_device_train_batch_size=1 + packed_rows // (config["world_size"] * rng.randint(5, 14)),
        **maybe(rng, 0.75, packing_strategy=pick(["bfd", "bfd_split", "wrapped"])),
        **maybe(rng, 0.1, dataset_num_proc=2),
        **maybe(rng, 0.25, shuffle_dataset=True),
        **maybe(rng, 0.05, dataset_kwargs={"skip_prepare_dataset": True}),
    )
    config.update(dataset_size=rows, lengths=lengths)


def _make_stream(rng, config):
    """On one process, where a stream's end is modelled, and in order, for an exact count."""
    if config["world_size"] == 1:
        config["sized"] = False
        config["args"]["max_steps"] = rng.randint(1, 20)
        config["args"].pop("dataset_num_proc", None)
        if config["trainer"] in (*ONLINE, "sft"):
            config["args"]["shuffle_dataset"] = False


def _draw_resume(rng, config):
    args = config["args"]
    longer = (
        {"max_steps": args["max_steps"] + 7} if "max_steps" in args else {"num_train_epochs": 4}
    )
    changes = [
        *[{}] * 6,
        longer,
        longer,
        {"gradient_accumulation_steps": args["gradient_accumulation_steps"] * 2},
        {"ignore_data_skip": not args.get("ignore_data_skip")},
    ]
    if config["trainer"] in ONLINE:
        changes += [{"num_iterations": args.get("num_iterations", 1) + 1}, {"seed": 7}]
    elif args.get("packing"):
        changes += [{"packing_strategy": "wrapped"}] * 2
    resume = {"save": rng.choice([0, 0, 1, 1, 2, 3]), "args": rng.choice(changes)}
    if config.get("sized", True):
        resume.update(maybe(rng, 0.1, world_size=rng.choice([1, 2])))
    return resume
