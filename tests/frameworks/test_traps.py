"""Each known trap of the tools around the Trainer, and of pre-training, is a finding or refused."""

import functools

import pytest

import stepcalc as sc
from stepcalc.frameworks import axolotl, deepspeed, megatron, torchtitan, transformers, trl

AUTO = dict.fromkeys(["warmup_min_lr", "warmup_max_lr", "warmup_num_steps"], "auto")
BASES = {
    "grpo": (functools.partial(trl.plan, trainer="grpo", dataset_size=400), {"max_steps": 24}),
    "sft": (functools.partial(trl.plan, trainer="sft", lengths=[30, 90] * 400), {}),
    "axolotl": (functools.partial(axolotl.plan, dataset_size=1000), {"learning_rate": 1e-4}),
    "deepspeed": (
        functools.partial(deepspeed.plan, dataset_size=800),
        {"train_batch_size": 8, "optimizer": {"type": "AdamW", "params": {"lr": 0.1}}},
    ),
    "trainer": (functools.partial(transformers.plan, dataset_size=8000), {"warmup_steps": 100}),
    "megatron": (
        megatron.plan,
        {"micro_batch_size": 2, "seq_length": 16, "train_iters": 100, "lr": 0.1},
    ),
    "titan 0.2": (functools.partial(torchtitan.plan, version="0.2.2"), {"training.steps": 1000}),
    "titan 0.4": (functools.partial(torchtitan.plan, dataset_size=80), {"training.steps": 1000}),
}
MEGATRON_SAVES = {"save": "out", "save_interval": 20, "eval_interval": 50}
IN_SAMPLES = {"train_iters": None, "train_samples": 800, "global_batch_size": 8}
SCHEDULE = {"step_batch_size_schedule": "0:2 640:4"}


def build_plan(base, args, **keywords):
    plan, defaults = BASES[base]
    return plan(args={**defaults, **args}, **keywords)


def messages(subject, code):
    return " ".join(finding.message for finding in sc.check(subject) if finding.code == code)


@pytest.mark.parametrize("base", BASES)
def test_a_sound_run_has_no_warning(base):
    assert [each for each in sc.check(build_plan(base, {})) if each.severity == "warning"] == []


@pytest.mark.parametrize(
    ("base", "args", "code", "words"),
    [
        ("grpo", {"generation_batch_size": 4000}, "empty-run", "400"),
        ("grpo", {"generation_batch_size": 2400, "max_steps": -1}, "dropped-samples", "100"),
        (
            "grpo",
            {"steps_per_generation": 3, "gradient_accumulation_steps": 2},
            "mixed-rounds",
            "round",
        ),
        ("grpo", {"num_iterations": 4, "save_steps": 6}, "mid-round", "6"),
        ("sft", {"packing": True, "max_length": 60}, "truncated-rows", "400"),
        (
            "axolotl",
            {"batch_size": 8, "micro_batch_size": 1},
            "setting-overridden",
            "sets no accumulation",
        ),
        ("axolotl", {"val_set_size": 0.1, "evals_per_epoch": 1}, "never-fires", "evals_per_epoch"),
        ("axolotl", {"warmup_ratio": 0.0001}, "setting-overridden", "warm"),
        (
            "deepspeed",
            {"scheduler": {"type": "WarmupDecayLR", "params": {"total_num_steps": 50}}},
            "warmup-exceeds-run",
            "1,000",
        ),
        (
            "trainer",
            {
                "lr_scheduler_type": "cosine",
                "deepspeed": {"scheduler": {"type": "WarmupLR", "params": AUTO}},
            },
            "setting-overridden",
            "WarmupLR replaces it",
        ),
        (
            "megatron",
            {**IN_SAMPLES, "rampup_batch_size": [2, 2, 80]},
            "setting-overridden",
            "ignores it",
        ),
        ("megatron", {**SCHEDULE, **MEGATRON_SAVES}, "limit-overridden", "after step 20 of 100"),
        ("megatron", {**IN_SAMPLES, "lr_decay_samples": 100}, "schedule-length", "100"),
        ("titan 0.4", {"training.steps": 150}, "warmup-exceeds-run", "200 steps by default"),
        ("titan 0.4", {"checkpointer": {}}, "weights-only-checkpoint", "step 1,000"),
        ("titan 0.4", {"dataloader.repeat": False}, "limit-overridden", "after step 10 of 1,000"),
        ("titan 0.4", {"optim.lr_scheduler.total_steps": 900}, "schedule-length", "last 100 steps"),
        ("titan 0.4", {"training.stop_after_steps": 5}, "unread-setting", "stop_after_steps"),
        ("titan 0.2", {"lr_scheduler.total_steps": 900}, "schedule-length", "goes negative"),
    ],
)
def test_a_trap_is_a_finding(base, args, code, words):
    assert words in messages(build_plan(base, args), code)


@pytest.mark.parametrize(
    ("base", "args", "error", "words"),
    [
        ("megatron", {"train_tokens": 10**9}, sc.NotModelled, "train_tokens"),
        ("megatron", {"global_batch_size": 3}, sc.ConfigError, "global_batch_size=3"),
        ("titan 0.2", {"lr_scheduler.lr_min": 0.1}, sc.NotModelled, "min_lr_factor"),
        ("titan 0.2", {"training.max_context_length": 5}, sc.ConfigError, "write training.seq_len"),
        ("titan 0.2", {"training.step": 5}, sc.ConfigError, "did you mean 'training.steps'"),
        ("titan 0.4", {"optim.lr_scheduler.decay_ratio": 100}, sc.ConfigError, "0 to 1"),
        ("deepspeed", {"train_batch_size": "auto"}, sc.ConfigError, "only the Trainer"),
    ],
)
def test_what_would_be_miscounted_is_refused_by_name(base, args, error, words):
    with pytest.raises(error, match=words):
        build_plan(base, args)


@pytest.mark.parametrize(
    ("base", "version"), [("sft", "0.14.0"), ("megatron", "0.9.0"), ("titan 0.4", "0.3.0")]
)
def test_a_release_that_was_not_run_is_refused(base, version):
    with pytest.raises(sc.NotModelled, match=version[:3]):
        build_plan(base, {}, version=version)


def test_packing_with_no_lengths_asks_for_them():
    with pytest.raises(sc.ConfigError, match="lengths"):
        trl.plan(trainer="sft", args={"packing": True}, dataset_size=100)


def test_a_missing_deepspeed_file_is_an_assumption():
    plan = build_plan("trainer", {"deepspeed": "nowhere/zero3.json"})
    assert any("nowhere/zero3.json" in sentence for sentence in plan.assumptions)


def test_megatron_ignores_or_refuses_a_new_learning_rate():
    changes = {"lr": 0.2, "override_opt_param_scheduler": True}
    old = build_plan("megatron", MEGATRON_SAVES, version="0.17.1")
    resume = megatron.resume(old, {"global_step": 40}, args=changes)
    assert "lr" in messages(resume, "resume-ignored")
    with pytest.raises(sc.ConfigError, match=r"lr=0\.2"):
        megatron.resume(build_plan("megatron", MEGATRON_SAVES), {"global_step": 40}, args=changes)


def test_a_doubled_batch_ends_megatrons_run_early():
    plan = build_plan("megatron", {**IN_SAMPLES, **MEGATRON_SAVES})
    resume = megatron.resume(plan, {"global_step": 40}, args={"global_batch_size": 16})
    assert "after 480 samples, not 800" in messages(resume, "resume-progress")


def test_torchtitans_resumes():
    plan = build_plan("titan 0.2", {"checkpoint": {"enable": True}})
    middle, last = plan.events["checkpoint"]
    with pytest.raises(sc.ConfigError, match="holds only the model"):
        torchtitan.resume(plan, last)
    with pytest.raises(sc.ConfigError, match="from 1 replicas to 2"):
        torchtitan.resume(plan, middle, world_size=2)

    new_lr = torchtitan.resume(plan, middle, args={"optimizer.lr": 0.1})
    assert "is ignored" in messages(new_lr, "resume-ignored")
    longer = torchtitan.resume(plan, middle, args={"training.steps": 2000})
    assert "jumps" in messages(longer, "resume-lr")
    args = {"checkpoint.exclude_from_loading": ["dataloader"]}
    moved = torchtitan.resume(plan, middle, args=args, world_size=2)
    assert (moved.first_sample, moved.repeated_samples) == (0, 4000)
    assert "32,768 tokens in place of 16,384" in messages(moved, "resume-batch")


def test_a_stream_that_is_shorter_than_one_round_is_not_modelled():
    with pytest.raises(sc.NotModelled, match="fewer prompts than the 4 of one round"):
        trl.plan(trainer="rloo", args={"max_steps": 9}, dataset_size=3, sized=False)


def test_a_trainer_with_no_packing_can_resume_in_another_order():
    plan = trl.plan(trainer="dpo", args={"save_steps": 5}, dataset_size=80)
    resume = trl.resume(plan, {"global_step": 5}, args={"seed": 7})
    assert [finding.changes for finding in resume.defects] == [{"seed": 42}]
