"""Hypothesis draws a configuration, the installed Trainer runs and resumes it, and the prediction must match."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import event, given, note, settings
from hypothesis import strategies as st
from transformers import TrainingArguments, __version__

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.transformers_cases import (
    assert_matches,
    spelt_for,
    trainer_changes,
    trainer_configs,
)
from tests.live.transformers_recorder import EXAMPLES, FIXED, record, train

WORLD_SIZES = [1] * 18 + [2, 2] + [3] * (EXAMPLES > 500)  # starting a third process is slow


def predicted(label, function, *arguments, **keywords):
    """The answer, or the error that stands for it."""
    try:
        answer = function(*arguments, **keywords)
    except sc.StepcalcError as error:
        answer = error
    event(f"{label}: {type(answer).__name__}")
    return answer


@settings(max_examples=EXAMPLES)
@given(trainer_configs(WORLD_SIZES), st.data())
def test_a_run_and_two_resumes(config, data):
    config["args"] = spelt_for(__version__, config["args"])
    event(f"world_size: {config['world_size']}")
    plan = predicted("run", transformers.plan, **config, version=__version__)
    with tempfile.TemporaryDirectory() as root:
        folders, source, first_sample = [Path(root, str(n)) for n in range(4)], None, 0
        for n in (1, 2, 3):
            if isinstance(plan, sc.NotModelled):
                return
            saves = [] if isinstance(plan, Exception) or n == 3 else list(plan.events["checkpoint"])
            crash = data.draw(st.integers(0, len(saves) - 1)) if saves else None
            seen = record(train, config, folders[n - 1], source, crash, folders[n])
            assert ("error" in seen) == isinstance(plan, sc.ConfigError), (seen, plan)
            if "error" in seen:
                return
            assert_matches(plan, seen)
            assert seen["first_sample"] in (None, first_sample)
            if n == 1:
                assert transformers.compare(plan, seen["state"]).matches
            if not saves:
                return
            changes = spelt_for(__version__, data.draw(trainer_changes()))
            config = {**config, "args": {**config["args"], **changes}}
            if data.draw(st.integers(0, 19)) == 19:
                config = {**config, "world_size": 1}
            note(f"resume from {saves[crash]} as {config}")
            how = {"args": changes, "world_size": config["world_size"]}
            again = predicted(f"resume {n}", transformers.resume, plan, saves[crash], **how)
            source = folders[n] / f"checkpoint-{saves[crash].step}"
            if isinstance(again, sc.Resume):
                earlier = [each.step for each in saves[:crash]] + [plan.start.global_step]
                if (
                    saves[crash].step not in earlier
                ):  # a state cannot tell two saves of one step apart
                    assert transformers.resume(plan, seen["saved"], **how) == again
                first_sample, again = again.first_sample, again.plan
            plan = again


@settings(max_examples=20)
@given(trainer_configs([1]))
def test_live_arguments_give_the_plan_of_their_mapping(config):
    args = spelt_for(__version__, config.pop("args"))
    plan = predicted("run", transformers.plan, args=args, **config, version=__version__)
    if isinstance(plan, sc.Plan):
        live = TrainingArguments(tempfile.gettempdir(), **FIXED, **args)
        for form in (live, live.to_dict()):
            own = transformers.plan(args=form, **config, version=__version__)
            assert (list(own.timeline()), own.lrs().tolist()) == (
                list(plan.timeline()),
                plan.lrs().tolist(),
            )


def test_live_arguments_bring_their_release_and_their_limits(tmp_path):
    heading = repr(
        transformers.plan(args=TrainingArguments(tmp_path, **FIXED), dataset_size=80)
    ).splitlines()[0]
    assert heading == f"Plan for the Trainer of transformers {__version__}"
    for unknowable in (
        {"auto_find_batch_size": True},
        {"accelerator_config": {"split_batches": True}},
    ):
        with pytest.raises(sc.NotModelled):
            transformers.plan(
                args=TrainingArguments(tmp_path, **FIXED, **unknowable), dataset_size=80
            )
