"""Lightning plans against recorded fits, and the arguments as users have them."""

import copy
import datetime
import pickle
import re

import pytest
from hypothesis import assume, given, settings

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.helpers.lightning_cases import (
    RANDOMS,
    assert_matches,
    draw_changes,
    draw_config,
    read_cases,
)

LOADER = {"dataset_size": 100, "batch_size": 10}
MANUAL = {"automatic_optimization": False}


def plan(trainer=None, **groups):
    return lightning.plan(
        **{"dataloader": LOADER, "trainer": {"max_epochs": 2, **(trainer or {})}, **groups}
    )


def steps(plan, name):
    return [event.step for event in plan.events[name]]


@pytest.mark.parametrize("case", read_cases(), ids=lambda case: case["id"])
def test_recorded_fit(case):
    if "error" in case["seen"]:
        with pytest.raises(sc.ConfigError):
            lightning.plan(**case["config"])
        return
    first = lightning.plan(**case["config"])
    assert_matches(first, case["seen"])
    if resume := case.get("resume"):
        event = first.events["checkpoint"][resume["index"]]
        if "error" in resume["seen"]:
            with pytest.raises(sc.ConfigError):
                lightning.resume(first, event, **resume["changes"])
            return
        again = lightning.resume(first, event, **resume["changes"])
        assert_matches(again.plan, resume["seen"])
        assert resume["seen"]["first_sample"] in (None, again.first_sample)
        assert list(again.before.timeline()) == list(first.timeline(event))
        assert lightning.resume(first, resume["saved"], **resume["changes"]) == again
        assert lightning.resume(first, {"global_step": event.step}, **resume["changes"]) == again


@given(RANDOMS)
def test_every_answer_can_be_shown_copied_and_read_as_arrays(random):
    config = draw_config(random, ddp=0.3)
    try:
        first = lightning.plan(**config)
        assume(first.events["checkpoint"])
        again = lightning.resume(
            first, random.choice(first.events["checkpoint"]), **draw_changes(random, config)
        )
    except sc.StepcalcError:
        assume(False)
    assert pickle.loads(pickle.dumps(again)) == copy.deepcopy(again) == again
    assert hash(first) == hash(lightning.plan(**config))
    assert str(again).startswith("Resume after")
    for each in (first, again.plan):
        assert "Lightning" in str(each) and "estimated_stepping_batches" in each.explain()
        for events in each.events.values():
            assert list(events[:]) == list(events)
        for end in each.events["epoch_end"][1:-1]:
            assert each.at(end).batch_in_epoch == 0


@settings(max_examples=max(300, settings().max_examples))
@given(RANDOMS)
def test_a_validation_saves_just_when_global_step_has_moved(random):
    """Longer epochs and windows than real fits have time for."""
    size, epochs = random.randint(1, 90), random.randint(1, 3)
    trainer = {
        "max_epochs": 25,
        "val_check_interval": random.randint(1, min(size, 9)),
        "log_every_n_steps": 0,
    }
    trainer.update(
        check_val_every_n_epoch=random.choice([None, None, 1, 2]),
        max_steps=random.choice([-1, 150]),
    )
    groups = {"dataloader": {"dataset_size": size}, "val_dataloader": {}}
    if random.random() < 0.5:
        groups.update(module=MANUAL, optimizers=[{"every": random.randint(2, 9)} for _ in range(2)])
    else:
        groups.update(accumulation_scheduler={0: random.randint(1, 12), 20: random.randint(1, 12)})
    run = plan(
        trainer, checkpoint={"every_n_epochs": epochs, "save_on_train_epoch_end": False}, **groups
    )
    expected = [(0, 0)]
    for event in run.events["validation"]:
        if -(-event.at // size) % epochs == 0 and event.step != expected[-1][1]:
            expected.append((event.at, event.step))
    assert [(event.at, event.step) for event in run.events["checkpoint"]] == expected[1:]


def test_a_trillion_batches():
    trainer = {"max_epochs": 10**6, "accumulate_grad_batches": 7, "val_check_interval": 3}
    huge = plan(
        trainer,
        dataloader={"dataset_size": 10**6},
        val_dataloader={},
        checkpoint={"every_n_epochs": 5},
    )
    assert huge.end.global_step == 142_858 * 10**6
    assert (
        len(huge.events["checkpoint"]) == 142_858 * 10**6 // 5
    )  # the first validation of an epoch, and 142,857 more
    again = lightning.resume(huge, huge.events["checkpoint"][10**9])
    assert (
        again.plan.events["checkpoint"][-1].step
        == huge.events["checkpoint"][-1].step
        == huge.end.global_step - 1
    )
    assert "mid-window" in {finding.code for finding in sc.check(again)}


@pytest.mark.parametrize(
    ("length", "epochs"), [(1001, 10**9), (10**11 + 1, 10), (10**6 + 1, 10**6)]
)
def test_a_gan_of_a_trillion_batches_saves_on_multiples(length, epochs):
    gan = plan(
        {"max_epochs": epochs},
        dataloader={"dataset_size": length},
        module=MANUAL,
        optimizers=[{}, {"every": 5}],
        checkpoint={"every_n_train_steps": 1009},
    )
    saves = gan.events["checkpoint"]
    earlier, later = saves[len(saves) // 3], saves[len(saves) // 3 + 20]
    counter = [
        t // length * (length + length // 5) + t % length * 6 // 5
        for t in range(earlier.at, later.at + 1)
    ]
    assert steps_between(saves, earlier, later) == [step for step in counter if step % 1009 == 0]
    rest = lightning.resume(gan, later).plan.events["checkpoint"]
    assert (rest[0], rest[-1]) == (saves[later.index + 1], saves[-1])


def steps_between(events, first, last):
    return [event.step for event in events[first.index : last.index + 1]]


def test_an_endless_stream():
    stream = plan(
        {"max_epochs": None, "max_steps": 10**12}, dataloader={"sized": False, "batch_size": 4}
    )
    assert (stream.end.samples, stream.end.epoch, steps(stream, "checkpoint")) == (
        4 * 10**12,
        0,
        [10**12],
    )
    again = lightning.resume(
        stream, stream.events["checkpoint"][0], trainer={"max_steps": 10**12 + 5}
    )
    assert (again.plan.end.global_step, again.repeated_samples) == (10**12 + 5, 20)


@pytest.mark.parametrize(
    ("trainer", "batches"),
    [
        ({"devices": [0, 3]}, 5),
        ({"devices": "0,1"}, 5),
        ({"devices": "5"}, 2),
        ({"devices": 2, "num_nodes": 5}, 1),
        ({"devices": "auto", "accelerator": "cpu"}, 10),
        ({"gpus": 2}, 5),
        ({"gpus": 0}, 10),
        ({"gpus": 2, "replace_sampler_ddp": False}, 10),
        (
            {
                "limit_train_batches": 3.0,
                "limit_test_batches": 1,
                "precision": 16,
                "gradient_clip_val": 1.0,
            },
            3,
        ),
    ],
)
def test_arguments_that_size_an_epoch(trainer, batches):
    assert plan(trainer).end.batches == 2 * batches


def test_old_spellings_are_noted_and_can_be_overridden():
    old = plan({"gpus": 2, "accumulate_grad_batches": {1: 5}}, checkpoint={"period": 1})
    assert steps(old, "checkpoint") == [5, 6]
    assert "gpus is read as devices" in str(old)
    assert (
        lightning.resume(old, old.events["checkpoint"][0], trainer={"devices": 1}).plan.end.batches
        == 15
    )


def test_callbacks_as_lightning_cli_writes_them():
    saver = {
        "class_path": "lightning.pytorch.callbacks.ModelCheckpoint",
        "init_args": {"every_n_train_steps": 8},
    }
    others = [
        {"class_path": "pytorch_lightning.callbacks.EarlyStopping"},
        {"class_path": "my.Callback"},
    ]
    cli = plan({"callbacks": [saver, *others]})
    assert steps(cli, "checkpoint") == [8, 16]
    assert "EarlyStopping may end it sooner" in str(cli)


def test_explain_tells_given_from_default():
    lines = {" ".join(line.split()) for line in plan().explain().splitlines()}
    assert {"trainer.max_epochs 2 (given)", "trainer.log_every_n_steps 50 (default)"} <= lines


def test_what_stays_on_disk():
    assert [event.step for event in sc.on_disk(plan())] == [20]
    assert [event.step for event in sc.on_disk(plan(checkpoint={"save_top_k": -1}))] == [10, 20]
    monitored = plan(checkpoint={"monitor": "val_loss", "save_top_k": 3})
    assert "chances to save" in str(monitored)
    with pytest.raises(sc.NotModelled, match="val_loss"):
        sc.on_disk(monitored)


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ({"trainer": {"max_epoch": 3}}, "did you mean 'max_epochs'"),
        ({"checkpoint": {"every_n_train_step": 3}}, "did you mean 'every_n_train_steps'"),
        ({"trainer": {"max_epochs": -1}}, "nothing ends this run"),
        ({"trainer": {"max_steps": -2}}, "use -1 for no limit"),
        ({"trainer": {"devices": []}}, "at least 1"),
        ({"trainer": {"limit_train_batches": 1.5}}, "whole number of batches"),
        ({"trainer": {"val_check_interval": float("nan")}}, "whole number of batches"),
        ({"trainer": {"val_check_interval": 0}, "val_dataloader": {}}, "limit_val_batches=0"),
        (
            {"trainer": {"enable_checkpointing": False}, "checkpoint": {"every_n_epochs": 2}},
            "checkpointing off",
        ),
        ({"checkpoint": {"save_top_k": 3}}, "give a monitor"),
        ({"dataloader": {"batch_size": 2}}, "dataset_size is missing"),
        ({"dataloader": {"sized": False}}, "nothing ends this run"),
        ({"dataloader": 100}, "give a DataLoader"),
        ({"optimizers": 2}, "give a list"),
        ({"optimizers": [{"repeats": 2}]}, "automatic_optimization"),
        ({"accumulation_scheduler": {}}, "it is empty"),
        ({"trainer": {"max_epochs": 2**62}}, "2\\*\\*63"),
    ],
)
def test_refusals(groups, words):
    with pytest.raises(sc.ConfigError, match=words):
        plan(**groups)


@pytest.mark.parametrize(
    "groups",
    [
        {"trainer": {"devices": "auto"}},
        {"trainer": {"gpus": -1}},
        {"trainer": {"max_time": "00:12:00:00"}},
        {"trainer": {"val_check_interval": "00:01:00:00"}},
        {"trainer": {"auto_scale_batch_size": "power"}},
        {"trainer": {"strategy": "deepspeed_stage_2", "accumulate_grad_batches": 2}},
        {
            "trainer": {
                "strategy": {"class_path": "lightning.pytorch.strategies.ModelParallelStrategy"}
            }
        },
        {"checkpoint": {"train_time_interval": datetime.timedelta(hours=1)}},
    ],
)
def test_what_is_not_modelled(groups):
    with pytest.raises(sc.NotModelled):
        plan(**groups)


@pytest.mark.parametrize(
    ("checkpoint", "words"),
    [
        ("last.ckpt", "never unpickles"),
        (3, "that is no checkpoint"),
        ({"state_dict": {}, "global_step": 10}, "only weights"),
        ({"global_step": 11}, "saves at steps 10, 20"),
        ({"global_step": 10, "loops": {}}, "it has no epoch_loop.batch_progress"),
        (sc.Event("checkpoint", 10, 11, 0), "step is 11 where the plan has 10"),
        (sc.Event("epoch_end", 10, 10, 0), "saves nothing"),
    ],
)
def test_checkpoints_that_are_refused(checkpoint, words):
    with pytest.raises(sc.ConfigError, match=words):
        lightning.resume(plan(), checkpoint)


def test_the_counters_of_another_run_are_refused():
    saved = next(case for case in read_cases() if case["id"] == "resume-val-end")["resume"]["saved"]
    with pytest.raises(sc.ConfigError, match="global_step is 5 where the plan has 2"):
        lightning.resume(plan({"accumulate_grad_batches": 2}), saved)


def test_each_resume_names_the_other():
    run = sc.plan(
        sc.Run(
            data=sc.Data(), batch=sc.Batch(1), length="2 updates", events={"checkpoint": "1 update"}
        )
    )
    with pytest.raises(sc.ConfigError, match=r"sc\.resume"):
        lightning.resume(run, run.events["checkpoint"][0])
    with pytest.raises(sc.ConfigError, match=r"lightning\.resume"):
        sc.resume(plan(), plan().events["checkpoint"][0])


def test_step_arguments_for_a_critic_that_steps_on_every_batch():
    loader = {"dataset_size": 1000}
    answer = lightning.step_arguments(
        10**11, save_every=5000, optimizers=[{}, {"every": 5}], dataloader=loader
    )
    assert (answer.max_steps, answer.every_n_train_steps, answer.misses) == (6 * 10**11, 30_000, ())
    drifting = lightning.step_arguments(
        1000, save_every=70, optimizers=[{}, {"every": 5}], dataloader={"dataset_size": 103}
    )  # its first two saves are on time
    assert drifting.misses == (
        "saves do not come every 70 of its steps; they would at save_every=60 or 80",
    )
    with pytest.raises(sc.ConfigError, match="give dataloader"):
        lightning.step_arguments(100, optimizers=[{}, {"every": 5}])
    with pytest.raises(sc.ConfigError, match="no such optimizer"):
        lightning.step_arguments(100, optimizers=[{}], counting=1)


@given(RANDOMS)
def test_step_arguments_are_exact_just_when_they_say_so(random):
    optimizers = [
        {"every": random.randint(1, 3), "repeats": random.randint(1, 2)} for _ in range(2)
    ]
    wanted, every, loader = (
        random.randint(1, 60),
        random.randint(1, 9),
        {"dataset_size": random.randint(3, 12)},
    )
    answer = lightning.step_arguments(
        wanted, save_every=every, optimizers=optimizers, dataloader=loader
    )
    made = answer.plan.end.steps["1"]
    saves = [answer.plan.at(event).steps["1"] for event in answer.plan.events["checkpoint"]]
    assert (not answer.misses) == (made == wanted and saves == list(range(every, made + 1, every)))
    assert 0 <= made - wanted < optimizers[1]["repeats"]
    low, high = answer.max_steps_range.start, answer.max_steps_range.stop
    for max_steps in (low - 1, low, high - 1, high):
        typed = plan(
            {"max_epochs": -1, "max_steps": max_steps},
            dataloader=loader,
            module=MANUAL,
            optimizers=optimizers,
        )
        assert (typed.end == answer.plan.end) == (max_steps in answer.max_steps_range)


@pytest.mark.parametrize(
    ("groups", "meant"),
    [
        ({"trainer": {"gradient_accumulation_steps": 4}}, "'accumulate_grad_batches'"),
        ({"trainer": {"num_gpus": 4}}, "'devices'"),
        ({"trainer": {"epochs": 3}}, "'max_epochs'"),
        ({"trainer": {"every_n_train_steps": 4}}, "checkpoint={'every_n_train_steps': ...}"),
        ({"checkpoint": {"logging_steps": 4}}, "trainer={'log_every_n_steps': ...}"),
        ({"optimizers": [{}, {"frequency": 5}]}, "'every' or 'repeats'"),
        ({"optimizers": [{"interval": "step"}]}, "{'scheduler': {'interval': ...}}"),
    ],
)
def test_a_name_from_another_tool_or_group_is_refused(groups, meant):
    with pytest.raises(sc.ConfigError, match=re.escape(f"did you mean {meant}")):
        lightning.plan(dataloader={"dataset_size": 8}, **groups)


def test_a_resume_refuses_a_wrong_name_for_what_the_plan_gave():
    plan = lightning.plan(trainer={"max_epochs": 2}, dataloader={"dataset_size": 8})
    with pytest.raises(sc.ConfigError, match="did you mean 'max_epochs'"):
        lightning.resume(plan, plan.events["checkpoint"][0], trainer={"epochs": 3})


def test_explain_lists_the_ignored_keys():
    optimizer = {"monitor": "loss", "scheduler": {"monitor": "loss", "strict": True}}
    text = lightning.plan(
        trainer={"precision": 16}, dataloader={"dataset_size": 8}, optimizers=[optimizer]
    ).explain()
    assert re.findall(r"ignored in (\S+) +(.*)", text) == [
        ("trainer", "precision"),
        ("optimizers[0]", "monitor"),
        ("optimizers[0].scheduler", "monitor, strict"),
    ]


@pytest.mark.parametrize(("automatic", "optimizers"), [(False, None), (False, [{}]), (True, None)])
def test_the_table_says_when_manual_optimizers_are_assumed(automatic, optimizers):
    module = {"automatic_optimization": automatic}
    plan = lightning.plan(dataloader={"dataset_size": 8}, module=module, optimizers=optimizers)
    assert ("optimizers is not given" in repr(plan)) == (not automatic and optimizers is None)


def test_step_arguments_do_not_warn_against_themselves():
    assert not sc.check(
        lightning.step_arguments(1000, save_every=50, optimizers=[{"repeats": 5}, {}]).plan
    )


def test_a_long_accumulation_schedule_is_planned_and_a_longer_one_refused():
    def planned(entries):
        schedule = {epoch: 1 + epoch % 2 for epoch in range(entries)}
        trainer = {"max_epochs": entries}
        return lightning.plan(
            trainer=trainer, dataloader={"dataset_size": 4}, accumulation_scheduler=schedule
        )

    assert planned(1000).end.updates == 3000
    with pytest.raises(sc.ConfigError, match="more than 10,000 entries"):
        planned(10_001)
