"""Lightning's plans against recorded fits and plain loops, at any size."""

import math

import pytest
from hypothesis import given, settings

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.frameworks.lightning.builders import MANUAL, small_plan, steps
from tests.helpers.lightning_cases import RANDOMS, assert_matches, chance, read_cases


@pytest.mark.parametrize("case", read_cases(), ids=lambda case: case["id"])
def test_recorded_fit(case):
    if "error" in case["seen"]:
        with pytest.raises(sc.ConfigError):
            lightning.plan(**case["config"])
        return
    plan = lightning.plan(**case["config"])
    assert_matches(plan, case["seen"])
    if "resume" in case:
        assert_resume_matches(plan, case["resume"])


def assert_resume_matches(plan, recorded):
    event = plan.events["checkpoint"][recorded["index"]]
    changes = recorded["changes"]
    if "error" in recorded["seen"]:
        with pytest.raises(sc.ConfigError):
            lightning.resume(plan, event, **changes)
        return
    resume = lightning.resume(plan, event, **changes)
    assert_matches(resume.plan, recorded["seen"])
    assert recorded["seen"]["first_sample"] in (None, resume.first_sample)
    assert list(resume.before.timeline()) == list(plan.timeline(event))
    assert lightning.resume(plan, recorded["saved"], **changes) == resume
    assert lightning.resume(plan, {"global_step": event.step}, **changes) == resume


@settings(max_examples=max(300, settings().max_examples))
@given(RANDOMS)
def test_a_validation_saves_just_when_global_step_has_moved(random):
    """With longer epochs and windows than real fits have time for."""
    epoch_batches = random.randint(1, 90)
    every_n_epochs = random.randint(1, 3)
    trainer = {
        "max_epochs": 25,
        "max_steps": random.choice([-1, 150]),
        "val_check_interval": random.randint(1, min(epoch_batches, 9)),
        "check_val_every_n_epoch": random.choice([None, None, 1, 2]),
        "log_every_n_steps": 0,
    }
    if chance(random, 0.5):
        optimizers = [{"every": random.randint(2, 9)} for _ in range(2)]
        rare_updates = {"module": MANUAL, "optimizers": optimizers}
    else:
        factors = {epoch: random.randint(1, 12) for epoch in (0, 20)}
        rare_updates = {"accumulation_scheduler": factors}
    plan = lightning.plan(
        trainer=trainer,
        dataloader={"dataset_size": epoch_batches},
        val_dataloader={},
        checkpoint={"every_n_epochs": every_n_epochs, "save_on_train_epoch_end": False},
        **rare_updates,
    )

    expected = []
    saved_step = 0
    for validation in plan.events["validation"]:
        epoch = math.ceil(validation.at / epoch_batches)
        if epoch % every_n_epochs == 0 and validation.step != saved_step:
            expected.append((validation.at, validation.step))
            saved_step = validation.step
    assert [(event.at, event.step) for event in plan.events["checkpoint"]] == expected


def test_a_trillion_batches():
    plan = lightning.plan(
        trainer={"max_epochs": 10**6, "accumulate_grad_batches": 7, "val_check_interval": 3},
        dataloader={"dataset_size": 10**6},
        val_dataloader={},
        checkpoint={"every_n_epochs": 5},
    )
    saves = plan.events["checkpoint"]
    assert plan.end.global_step == 142_858 * 10**6
    # In one epoch of five: at the first validation, and after 142,857 updates.
    assert len(saves) == 142_858 * 10**6 // 5
    assert saves[-1].step == plan.end.global_step - 1

    resume = lightning.resume(plan, saves[10**9])
    assert resume.plan.events["checkpoint"][-1].step == saves[-1].step
    assert "mid-window" in {finding.code for finding in sc.check(resume)}


@pytest.mark.parametrize(
    ("epoch_batches", "epochs"), [(1001, 10**9), (10**11 + 1, 10), (10**6 + 1, 10**6)]
)
def test_a_gan_of_a_trillion_batches_saves_on_multiples(epoch_batches, epochs):
    def global_step(tick):
        epoch, batches = divmod(tick, epoch_batches)
        return epoch * (epoch_batches + epoch_batches // 5) + batches + batches // 5

    plan = lightning.plan(
        trainer={"max_epochs": epochs},
        dataloader={"dataset_size": epoch_batches},
        module=MANUAL,
        optimizers=[{}, {"every": 5}],
        checkpoint={"every_n_train_steps": 1009},
    )
    saves = plan.events["checkpoint"]
    first = len(saves) // 3
    sample = list(saves[first : first + 21])
    reached = map(global_step, range(sample[0].at, sample[-1].at + 1))
    assert [event.step for event in sample] == [step for step in reached if step % 1009 == 0]

    rest = lightning.resume(plan, sample[-1]).plan.events["checkpoint"]
    assert rest[0] == saves[sample[-1].index + 1]
    assert rest[-1] == saves[-1]


def test_an_endless_stream():
    plan = lightning.plan(
        trainer={"max_steps": 10**12}, dataloader={"sized": False, "batch_size": 4}
    )
    assert (plan.end.samples, plan.end.epoch) == (4 * 10**12, 0)
    assert steps(plan, "checkpoint") == [10**12]
    resume = lightning.resume(plan, plan.events["checkpoint"][0], trainer={"max_steps": 10**12 + 5})
    assert (resume.plan.end.global_step, resume.repeated_samples) == (10**12 + 5, 20)


def test_a_long_accumulation_schedule_is_planned_and_a_longer_one_refused():
    def plan_schedule(entries):
        return lightning.plan(
            trainer={"max_epochs": entries},
            dataloader={"dataset_size": 4},
            accumulation_scheduler={epoch: 1 + epoch % 2 for epoch in range(entries)},
        )

    assert plan_schedule(1000).end.updates == 3000
    with pytest.raises(sc.ConfigError, match="more than 10,000 entries"):
        plan_schedule(10_001)


@pytest.mark.parametrize(("save_top_k", "kept"), [(1, [20]), (-1, [10, 20])])
def test_what_stays_on_disk(save_top_k, kept):
    plan = small_plan(checkpoint={"save_top_k": save_top_k})
    assert [event.step for event in sc.on_disk(plan)] == kept


def test_what_a_metric_keeps_on_disk_is_not_modelled():
    with pytest.raises(sc.NotModelled, match="val_loss"):
        sc.on_disk(small_plan(checkpoint={"monitor": "val_loss", "save_top_k": 3}))


@pytest.mark.parametrize(
    ("trainer", "groups", "words"),
    [
        ({"devices": None}, {}, "devices is not given"),
        ({}, {"module": MANUAL, "optimizers": None}, "one optimizer"),
        ({}, {"optimizers": None}, "no learning-rate scheduler"),
        ({"max_time": "00:12:00:00"}, {}, "max_time may end it sooner, after 12:00:00"),
        ({}, {"checkpoint": {"train_time_interval": "1:00:00"}}, "go by the clock"),
        ({"strategy": "bagua"}, {}, "under bagua"),
        ({"callbacks": [{"class_path": "my.Stopper"}]}, {}, "comes from my.Stopper"),
        ({}, {"version": "2.7"}, "not tested, follows 2.6.6"),
        ({}, {"version": "2.3.3"}, "not tested, follows 2.5.0"),
        ({}, {"checkpoint": {"monitor": "val_loss"}}, "chances to save"),
        ({"callbacks": [{"class_path": "EarlyStopping"}]}, {}, "EarlyStopping may end it sooner"),
        ({"reload_dataloaders_every_n_epochs": 1}, {}, "as long as the first"),
    ],
)
def test_what_is_taken_on_trust_is_an_assumption(trainer, groups, words):
    plan = small_plan({"devices": 1, **trainer}, **{"optimizers": [{}], **groups})
    (assumption,) = plan.assumptions
    assert words in assumption
    assert str(plan).count(words) == plan.explain().count(words) == 1


@pytest.mark.parametrize("module", [{}, MANUAL])
def test_complete_arguments_need_no_assumption(module):
    assert small_plan({"devices": 1}, module=module, optimizers=[{}]).assumptions == ()
