"""Which checkpoints a resume takes, and its answers as values."""

import copy
import pickle

import pytest
from hypothesis import given

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.frameworks.lightning.builders import small_plan, steps
from tests.helpers.lightning_cases import RANDOMS, draw_changes, draw_config, read_cases
from tests.helpers.refusals import max_refusals, may_be_refused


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
        lightning.resume(small_plan(), checkpoint)


def test_the_counters_of_another_run_are_refused():
    case = next(case for case in read_cases() if case["id"] == "resume-val-end")
    with pytest.raises(sc.ConfigError, match="global_step is 5 where the plan has 2"):
        lightning.resume(small_plan({"accumulate_grad_batches": 2}), case["resume"]["saved"])


def test_a_step_that_is_saved_again_means_the_resumed_fits_own_save():
    first = small_plan({"accumulate_grad_batches": 2}, checkpoint={"every_n_train_steps": 2})
    plan = lightning.resume(first, {"global_step": 2}).plan
    assert lightning.resume(plan, {"global_step": 2}).plan.start.batches == 5


def test_each_resume_names_the_other():
    events = {"checkpoint": "1 update"}
    generic = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(1), length="2 updates", events=events))
    with pytest.raises(sc.ConfigError, match=r"sc\.resume"):
        lightning.resume(generic, generic.events["checkpoint"][0])
    plan = small_plan()
    with pytest.raises(sc.ConfigError, match=r"lightning\.resume"):
        sc.resume(plan, plan.events["checkpoint"][0])


def test_a_resume_refuses_a_wrong_name_for_what_the_plan_gave():
    with pytest.raises(sc.ConfigError, match="did you mean 'max_epochs'"):
        lightning.resume(small_plan(), {"global_step": 10}, trainer={"epochs": 3})


def test_a_resume_keeps_validating_across_epochs():
    trainer = {"val_check_interval": 7, "check_val_every_n_epoch": None}
    plan = small_plan(trainer, val_dataloader={})
    resume = lightning.resume(plan, {"global_step": 7}, trainer={"max_epochs": 3})
    assert steps(resume.plan, "validation") == [14, 21, 28]


@max_refusals(0.3)
@given(RANDOMS)
def test_every_answer_can_be_shown_copied_and_sliced(random):
    config = draw_config(random, ddp=0.3)
    with may_be_refused(sc.ConfigError):
        plan = lightning.plan(**config)
        assert hash(plan) == hash(lightning.plan(**config))
        assert_is_a_sound_value(plan)
        saves = plan.events["checkpoint"]
        if saves:
            resume = lightning.resume(plan, random.choice(saves), **draw_changes(random, config))
            assert pickle.loads(pickle.dumps(resume)) == copy.deepcopy(resume) == resume
            assert str(resume).startswith("Resume after")
            assert_is_a_sound_value(resume.plan)


def assert_is_a_sound_value(plan):
    unpickled = pickle.loads(pickle.dumps(plan))
    assert unpickled == plan
    assert unpickled.explain() == plan.explain()
    assert "Lightning" in str(plan)
    for events in plan.events.values():
        assert list(events[:]) == list(events)
    for epoch_end in plan.events["epoch_end"][1:-1]:
        assert plan.at(epoch_end).batch_in_epoch == 0


def test_a_pickle_holds_only_plain_arguments():
    live_optimizer = {"optimizer": lambda: "this cannot be pickled", "lr_scheduler": {}}
    early_stopping = {"callbacks": [{"class_path": "EarlyStopping"}]}
    plan = small_plan({"max_epochs": 10**9, **early_stopping}, optimizers=[live_optimizer])
    stored = pickle.dumps(plan)
    assert len(stored) < 600
    assert pickle.loads(stored) == plan
    assert pickle.loads(stored).explain() == plan.explain()


def test_a_long_chain_of_resumes_can_be_pickled():
    plan = small_plan({"max_epochs": 1000})
    for _ in range(150):
        plan = lightning.resume(plan, plan.events["checkpoint"][0]).plan
    assert pickle.loads(pickle.dumps(plan)) == plan
