"""The installed Trainer runs and resumes a drawn configuration, and the plans must match."""

import pickle
import tempfile
from pathlib import Path

import pytest
from hypothesis import event, given, note, settings
from hypothesis import strategies as st
from transformers import TrainingArguments, __version__

import stepcalc as sc
from stepcalc.frameworks import transformers
from stepcalc.planning.plan import internals
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    assert_keeps_same_checkpoints,
    assert_matches,
    order_warnings,
    spell_for,
    trainer_changes,
    trainer_configs,
)
from tests.live.transformers_recorder import (
    EXAMPLES,
    FIXED_ARGUMENTS,
    USE_THREE_PROCESSES,
    record,
    train,
)

WORLD_SIZES = [1] * 18 + [2] * 2  # several processes are slow
if USE_THREE_PROCESSES:
    WORLD_SIZES.append(3)


def assert_trainer_refuses(config, **launch):
    assert "error" in record(train, config, **launch)


def run_and_compare(plan, config, *, first_sample=0, **launch):
    """Run the Trainer, compare it with the plan, and return its record."""
    observed = record(train, config, **launch)
    assert "error" not in observed, observed
    assert_matches(plan, observed)
    if not launch["shuffled"]:
        assert observed["first_sample"] in (None, first_sample)
    with may_be_refused():
        assert_keeps_same_checkpoints(plan, observed)
    return observed


def samples_by_place(observed, config, *, epoch=0, first_sample=0):
    """Which sample a launch read at each (epoch, place in it), padding aside."""
    places = {}
    for samples in observed["order"].values():
        if places:
            first_sample = 0
            epoch += 1
        in_epoch = range(first_sample, config["dataset_size"])
        places.update({(epoch, place): sample for place, sample in zip(in_epoch, samples)})
    return places


def assert_same_order_or_a_warning(resume, old_places, new_places):
    is_inside_epoch = resume.first_sample > 0 and resume.before.start.epoch == resume.epoch
    had_begun_epoch = (
        internals(resume.before).clock.epochs.value_at(resume.before.start.batches) % 1
    )
    if not (is_inside_epoch and had_begun_epoch) or order_warnings(resume):
        return
    event("the order of a resumed epoch is checked")
    for epoch, place in old_places.keys() & new_places.keys():
        if epoch == resume.epoch:
            assert new_places[epoch, place] == old_places[epoch, place]


def draw_crash(plan, data):
    """The index of the checkpoint that the next launch resumes from, or None if there is none."""
    saves = len(plan.events["checkpoint"])
    return data.draw(st.integers(0, saves - 1)) if saves else None


def follow_resumes(plan, config, observed, *, crash, root, data, shuffled):
    """Resume twice, each time in the output folder as it stood after a drawn checkpoint."""
    places = samples_by_place(observed, config)
    for launch in (1, 2):
        if crash is None:
            return
        saves = list(plan.events["checkpoint"])
        checkpoint = saves[crash]
        changes = spell_for(__version__, data.draw(trainer_changes()))
        config = {**config, "args": {**config["args"], **changes}}
        if data.draw(st.integers(0, 19)) == 19:
            config["world_size"] = 1 if config["world_size"] > 1 else 2
        note(f"resume from {checkpoint} as {config}")
        keywords = {"args": changes, "world_size": config["world_size"]}
        folder = root / str(launch)
        paths = {"folder": folder, "resume_from": folder / f"checkpoint-{checkpoint.step}"}
        try:
            resume = transformers.resume(plan, checkpoint, **keywords)
        except sc.ConfigError:
            assert_trainer_refuses(config, **paths)
            return
        event(f"resume {launch} runs")

        earlier_steps = [plan.start.global_step, *(save.step for save in saves[:crash])]
        if checkpoint.step not in earlier_steps:  # a state cannot tell two saves of one step apart
            assert transformers.resume(plan, observed["saved"], **keywords) == resume
        plan = resume.plan
        crash = draw_crash(plan, data) if launch == 1 else None
        observed = run_and_compare(
            plan,
            config,
            first_sample=resume.first_sample,
            crash=crash,
            copy_to=root / str(launch + 1),
            shuffled=shuffled,
            **paths,
        )
        new_places = samples_by_place(
            observed, config, epoch=resume.epoch, first_sample=resume.first_sample
        )
        if shuffled:
            assert_same_order_or_a_warning(resume, places, new_places)
        places = new_places


@max_refusals(0.25)
@settings(max_examples=EXAMPLES)
@given(trainer_configs(WORLD_SIZES), st.data())
def test_a_run_and_two_resumes(config, data):
    config["args"] = spell_for(__version__, config["args"])
    event(f"world_size: {config['world_size']}")
    with tempfile.TemporaryDirectory() as temporary, may_be_refused():
        root = Path(temporary)
        try:
            plan = transformers.plan(**config, version=__version__)
        except sc.ConfigError:
            assert_trainer_refuses(config, folder=root / "0")
            return
        crash = draw_crash(plan, data)
        shuffled = config["sized"] and data.draw(st.booleans())
        observed = run_and_compare(
            plan, config, folder=root / "0", crash=crash, copy_to=root / "1", shuffled=shuffled
        )
        assert transformers.compare(plan, observed["state"]).matches
        follow_resumes(plan, config, observed, crash=crash, root=root, data=data, shuffled=shuffled)


@max_refusals(0.4)
@settings(max_examples=20)
@given(trainer_configs([1]))
def test_live_arguments_give_the_plan_of_their_mapping(config):
    args = spell_for(__version__, config.pop("args"))
    expected = None
    with may_be_refused(sc.ConfigError):
        expected = transformers.plan(args=args, **config, version=__version__)
    if expected is None:
        return
    live = TrainingArguments(tempfile.gettempdir(), **FIXED_ARGUMENTS, **args)
    for form in (live, live.to_dict()):
        plan = transformers.plan(args=form, **config, version=__version__)
        assert list(plan.timeline()) == list(expected.timeline())
        assert plan.lrs().tolist() == expected.lrs().tolist()


def test_live_arguments_bring_their_release_and_stay_out_of_a_pickle(tmp_path):
    plan = transformers.plan(args=TrainingArguments(tmp_path, **FIXED_ARGUMENTS), dataset_size=80)
    assert repr(plan).splitlines()[0] == f"Plan for the Trainer of transformers {__version__}"
    assert plan.assumptions == ()
    pickled = pickle.dumps(plan)
    assert b"TrainingArguments" not in pickled
    assert pickle.loads(pickled) == plan


@pytest.mark.parametrize(
    "unsupported", [{"auto_find_batch_size": True}, {"accelerator_config": {"split_batches": True}}]
)
def test_live_arguments_may_be_unsupported(tmp_path, unsupported):
    live = TrainingArguments(tmp_path, **FIXED_ARGUMENTS, **unsupported)
    with pytest.raises(sc.NotModelled):
        transformers.plan(args=live, dataset_size=80)
