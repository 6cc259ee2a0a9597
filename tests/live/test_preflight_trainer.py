"""The Trainer's Preflight on real runs: its plan, its drift, and the harm that it does not do."""

import math
import pickle
import tempfile
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import Phase, event, given, note, settings
from hypothesis import strategies as st
from torch.optim import lr_scheduler as schedulers
from torch.utils.data import DataLoader, RandomSampler

import stepcalc as sc
from stepcalc.adapters.transformers import Preflight
from stepcalc.frameworks import transformers as framework
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    ACCUMULATION,
    BATCH,
    SAFE_SCHEDULERS,
    trainer_changes,
    trainer_configs,
)
from tests.live.preflight_common import SCHEDULERS, assert_predicted, warning_codes
from tests.live.preflight_trainer import build_trainer, launch
from tests.live.transformers_recorder import EXAMPLES, Stream, Texts, record

pytestmark = pytest.mark.filterwarnings("ignore")

OWN_SCHEDULERS = st.none() | st.tuples(st.sampled_from(sorted(SCHEDULERS)), st.integers(1, 40))
# 13 batches an epoch, and 39 updates in all.
SOUND = {"logging_steps": 5, "save_steps": 10, "eval_strategy": "steps", "eval_steps": 10}


def stream_outlasts_the_run(config):
    """A stream's end is declared unknown."""
    args = config["args"]
    update = args.get(BATCH, 8) * args.get(ACCUMULATION, 1) * config["world_size"]
    return args["max_steps"] * update <= config["dataset_size"]


def launch_and_compare(config, **options):
    """Return whether the launch ran. The Trainer may refuse it."""
    observed = record(launch, config, **options)
    if "error" in observed:
        return False
    for number, rank in enumerate(observed["ranks"]):
        assert rank["output"].count("Plan for") == (number == 0), rank["output"]
        assert rank["report"]["drift"] is None
        if config["sized"] or (rank["passes"] == 1 and stream_outlasts_the_run(config)):
            assert_predicted(rank["report"], **rank["run"])
            assert None not in rank["report"]["lrs"]
    return True


@max_refusals(0.3)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(trainer_configs([1, 1, 1, 2], schedulers=SAFE_SCHEDULERS), OWN_SCHEDULERS, st.data())
def test_a_run_and_two_resumes_follow_their_plans(config, scheduler, data):
    with tempfile.TemporaryDirectory() as temporary, may_be_refused(sc.ConfigError):
        framework.plan(**config)
        config["scheduler"] = scheduler
        folder = Path(temporary, "0")
        assert launch_and_compare(config, folder=folder)
        event(f"a run on {config['world_size']}")

        for number in (1, 2):
            saved = sorted(set(folder.glob("checkpoint-*")) - {folder / "checkpoint-0"})
            if not saved:
                return
            checkpoint = saved[data.draw(st.integers(0, len(saved) - 1))]
            changes = data.draw(st.just({}) | trainer_changes(SAFE_SCHEDULERS))
            config = {**config, "args": {**config["args"], **changes}}
            note(f"resume from {checkpoint.name} as {config}")
            folder = Path(temporary, str(number))
            if not launch_and_compare(config, folder=folder, resume_from=checkpoint):
                return
            event(f"resume {number} on {config['world_size']}")


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("scheduler", [None, ("sequential", 20)])
def test_it_changes_no_weight_batch_random_number_or_collective_call(
    tmp_path, world_size, scheduler
):
    args = {**SOUND, "num_train_epochs": 1, ACCUMULATION: 2}
    config = {"args": args, "dataset_size": 100, "sized": True, "world_size": world_size}
    config["scheduler"] = scheduler
    alone, watched = (
        record(launch, config, folder=tmp_path / str(preflight), preflight=preflight)["ranks"]
        for preflight in (False, True)
    )
    assert [rank["effects"] for rank in watched] == [rank["effects"] for rank in alone]
    assert watched[0]["report"]["batches"]


def test_a_warning_stops_both_strict_ranks_before_any_batch(tmp_path):
    config = {"args": {"warmup_steps": 500}, "dataset_size": 100, "sized": True, "world_size": 2}
    ranks = record(launch, config, folder=tmp_path, strict=True)["ranks"]
    assert [(rank["was_stopped"], rank["run"]["batches"]) for rank in ranks] == [(True, 0)] * 2


def train(folder, *callbacks, resume_from=None, **options):
    preflight = Preflight()
    trainer = build_trainer(folder, preflight, *callbacks, **{**SOUND, **options})
    trainer.train(resume_from_checkpoint=resume_from and str(folder / f"checkpoint-{resume_from}"))
    return preflight, trainer


class AtStep(transformers.TrainerCallback):
    """Sets some of the Trainer's flags after one step."""

    def __init__(self, step, **flags):
        self.step = step
        self.flags = flags

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            vars(control).update(self.flags)


class HalveLR(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, optimizer, **_):
        if state.global_step == 6:
            optimizer.param_groups[0]["lr"] /= 2


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (AtStep(7, should_training_stop=True), "ended after batch 7,"),
        (AtStep(7, should_epoch_stop=True), "ended after batch 33,"),
        (AtStep(7, should_save=True), "'checkpoint' happened after batch 7,"),
        (AtStep(20, should_save=False), "'checkpoint' did not happen after batch 20,"),
        (AtStep(7, should_evaluate=True), "'validation' happened after batch 7,"),
        (AtStep(39, should_evaluate=False), "'validation' did not happen after batch 39,"),
        (HalveLR(), "batch 7 used the learning rate"),
    ],
)
def test_a_run_that_leaves_its_plan_is_reported_once(tmp_path, capsys, callback, words):
    preflight, _ = train(tmp_path, callback)
    assert words in preflight.drift
    assert capsys.readouterr().out.count("left its plan") == 1


class NeverBetter(transformers.EarlyStoppingCallback):
    def __init__(self):
        super().__init__(early_stopping_threshold=math.inf)


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_early_stopping_is_an_assumption_and_no_drift(tmp_path, strategy):
    options = {"eval_strategy": strategy, "save_strategy": "epoch", "metric_for_best_model": "loss"}
    preflight, trainer = train(tmp_path, NeverBetter(), **options)
    assert trainer.state.global_step < preflight.plan.end.global_step
    assert "early stopping" in " ".join(preflight.plan.assumptions)
    assert preflight.drift is None


def test_a_skipped_fp16_update_is_no_drift(tmp_path):
    class Overflow(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
            optimizer._is_overflow = state.global_step == 3  # as Accelerate's scaler does

    preflight, trainer = train(tmp_path, Overflow())
    assert (trainer.lr_scheduler.last_epoch, preflight.drift) == (38, None)


@pytest.mark.parametrize(
    "options",
    [
        {"save_strategy": "best", "metric_for_best_model": "loss"},
        {"auto_find_batch_size": True},
        {"lr_scheduler_type": "reduce_lr_on_plateau", "metric_for_best_model": "loss"},
        {"data": Stream(50), "max_steps": 20, "eval_strategy": "epoch"},
    ],
    ids=["best", "batch size", "plateau", "stream"],
)
def test_what_only_the_run_can_tell_is_an_assumption_and_no_drift(tmp_path, options):
    preflight, _ = train(tmp_path, **options)
    assert preflight.plan.assumptions
    assert (warning_codes(preflight), preflight.drift) == (set(), None)


def test_several_evaluation_sets_and_a_later_evaluation_are_no_drift(tmp_path):
    trainer = build_trainer(tmp_path, preflight := Preflight(), **SOUND)
    trainer.eval_dataset = {"a": Texts(1), "b": Texts(2)}
    for _ in range(2):
        trainer.train()
        trainer.evaluate()
        assert preflight.drift is None


class Oversampling(transformers.Trainer):
    def _get_train_sampler(self, *_):
        return RandomSampler(self.train_dataset, replacement=True, num_samples=150)


class OwnLoader(transformers.Trainer):
    def get_train_dataloader(self):
        return DataLoader(self.train_dataset, batch_size=20, collate_fn=self.collate)

    def collate(self, rows):
        return {"x": torch.tensor([row["x"] for row in rows]), "labels": 0.0}


@pytest.mark.parametrize("trainer_class", [Oversampling, OwnLoader])
def test_a_loader_of_the_scripts_own_has_the_last_word(tmp_path, trainer_class):
    preflight, trainer = train(tmp_path, trainer_class=trainer_class)
    assert preflight.plan.lrs().tolist() == pytest.approx(trainer.model.observed["lr"])
    assert preflight.drift is None


def test_a_scheduler_that_would_crash_stops_a_strict_run(tmp_path):
    trainer = build_trainer(
        tmp_path, Preflight(strict=True), scheduler=lambda o: schedulers.OneCycleLR(o, 0.1, 20)
    )
    with pytest.raises(
        sc.ConfigError, match=r"lasts 20 steps but the run makes 39.*total_steps=39"
    ):
        trainer.train()
    assert trainer.model.observed["samples"] == 0


@pytest.mark.parametrize(("steps", "codes"), [(39, set()), (20, {"schedule-length"})])
def test_the_scripts_scheduler_is_checked_in_place_of_the_arguments(tmp_path, steps, codes):
    def scheduler(optimizer):
        return transformers.get_linear_schedule_with_warmup(optimizer, 2, steps)

    preflight, trainer = train(tmp_path, scheduler=scheduler, warmup_steps=500, learning_rate=0.05)
    assert warning_codes(preflight) == codes
    assert pickle.loads(pickle.dumps(preflight)).plan.lrs().tolist() == trainer.model.observed["lr"]


def test_the_trainers_own_scheduler_is_known_at_any_length(tmp_path):
    preflight, _ = train(tmp_path, AtStep(1, should_training_stop=True), max_steps=10**12)
    assert preflight.plan.lr("50%") == pytest.approx(2.5e-5)


@pytest.mark.parametrize(
    ("first", "second", "codes"),
    [
        ({}, {}, set()),
        ({}, {BATCH: 4, ACCUMULATION: 2}, set()),
        ({}, {BATCH: 4}, {"resume-data", "resume-lr"}),
        ({"max_steps": 39}, {ACCUMULATION: 2}, {"resume-data"}),
        ({}, {"ignore_data_skip": True}, {"resume-data"}),
        ({}, {"num_train_epochs": 5}, {"resume-lr"}),
        ({"save_only_model": True}, {}, {"resume-lr"}),
        ({}, {"learning_rate": 0.1}, {"resume-ignored"}),
        ({}, {"logging_steps": 2}, {"resume-ignored"}),
    ],
)
def test_what_a_resume_gets_wrong_is_read_from_the_checkpoint_alone(tmp_path, first, second, codes):
    build_trainer(tmp_path, AtStep(10, should_training_stop=True), **SOUND, **first).train()
    preflight, trainer = train(tmp_path, resume_from=10, **{**first, **second})
    assert (warning_codes(preflight), preflight.drift) == (codes, None)
    assert preflight.plan.lrs().tolist() == pytest.approx(trainer.model.observed["lr"])


def test_what_cannot_be_modelled_is_one_line_and_training_goes_on(tmp_path, capsys):
    preflight, trainer = train(tmp_path, accelerator_config={"split_batches": True})
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("{")]
    assert len(lines) == 1 and "split_batches" in lines[0]
    assert (preflight.plan, preflight.drift, trainer.state.global_step) == (None, None, 39)
