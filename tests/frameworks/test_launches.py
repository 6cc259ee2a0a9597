"""What holds for every framework that a differential test compares with real runs."""

import copy
import json
import os

import pytest
from hypothesis import Phase, given, note, settings

import stepcalc as sc
from stepcalc.files.configs import read_config
from stepcalc.frameworks import axolotl, deepspeed, megatron, torchtitan, transformers, trl
from tests.helpers import (
    axolotl_cases,
    deepspeed_cases,
    launch_cases,
    megatron_cases,
    torchtitan_cases,
    trl_cases,
)
from tests.helpers.lightning_cases import RANDOMS
from tests.helpers.refusals import max_refusals, may_be_refused

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "60"))
MODULES = {
    "trl": trl,
    "axolotl": axolotl,
    "deepspeed": deepspeed,
    "megatron": megatron,
    "torchtitan": torchtitan,
}


def draw_torchtitan(rng):
    version = rng.choice(["0.2.2", "0.4.0"])
    return {**torchtitan_cases.draw(rng, version), "version": version}


def draw_under_the_trainer(rng):
    config = deepspeed_cases.draw_trainer_run(rng)
    del config["resume_args"]
    return config


DRAWS = {
    "trl": (trl, trl_cases.draw),
    "axolotl": (axolotl, axolotl_cases.draw),
    "deepspeed": (deepspeed, deepspeed_cases.draw_engine_run),
    "deepspeed under the Trainer": (transformers, draw_under_the_trainer),
    "megatron": (megatron, megatron_cases.draw),
    "torchtitan": (torchtitan, draw_torchtitan),
}


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name} {case['id']}")
        for name in MODULES
        for case in launch_cases.recorded_cases(name)
    ],
)
def test_a_recorded_run(name, case):
    found = launch_cases.differences(
        MODULES[name], case["config"], case["observed"], case["version"]
    )
    assert list(found) == []


def with_changes(keywords, changes):
    """A key of a fix is a keyword of the call, or else a key of `args`, dotted if that nests it."""
    keywords = copy.deepcopy(keywords)
    for key, value in changes.items():
        if key in ("world_size", "dataset_size", "num_epochs") and key in keywords:
            keywords[key] = value
            continue
        section = keywords["args"]
        while key not in section and isinstance(section.get(key.partition(".")[0]), dict):
            name, _, key = key.partition(".")
            section = section[name]
        section[key] = value
    return keywords


@pytest.mark.parametrize("name", DRAWS)
@max_refusals(0.45)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])  # a seed does not shrink
@given(rng=RANDOMS)
def test_a_plan_is_whole_and_its_fixes_work(name, rng):
    module, draw = DRAWS[name]
    keywords = draw(rng)
    keywords.pop("resume", None)
    note(keywords)
    plan = None
    with may_be_refused(sc.ConfigError):
        plan = module.plan(**keywords)
    if plan is not None:
        launch_cases.assert_is_whole(plan)
        launch_cases.assert_fixes_work(
            plan, lambda changes: module.plan(**with_changes(keywords, changes))
        )


def draw_resume(name, rng, keywords, plan):
    saves = plan.events["checkpoint"]
    steps = [save.step for save in saves]
    if name == "megatron":
        return megatron_cases.draw_resume(rng, keywords, steps, plan.batch_at(plan.start).replicas)
    if name == "torchtitan":
        return torchtitan_cases.draw_resume(rng, keywords, steps, keywords["version"])
    return {"checkpoint": rng.choice(steps), **keywords.get("resume", {"args": {}})}


@pytest.mark.parametrize("name", ["trl", "axolotl", "megatron", "torchtitan"])
@max_refusals(0.65)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(rng=RANDOMS)
def test_a_resume_is_whole_and_its_fixes_work(name, rng):
    module, draw = DRAWS[name]
    keywords = draw(rng)
    resume = None
    with may_be_refused(sc.ConfigError):
        plan = module.plan(**{key: value for key, value in keywords.items() if key != "resume"})
        if not plan.events["checkpoint"]:
            raise sc.ConfigError("there is nothing to resume from")
        restart = {"world_size": None, **draw_resume(name, rng, keywords, plan)}
        note((keywords, restart))
        resume = launch_cases.resume_plan(module, plan, restart)
    if resume is not None:
        launch_cases.assert_is_whole(resume.plan)
        launch_cases.assert_fixes_work(
            resume,
            lambda changes: launch_cases.resume_plan(module, plan, with_changes(restart, changes)),
        )


@pytest.mark.parametrize("name", MODULES)
@max_refusals(0.45)
@settings(max_examples=EXAMPLES // 2, phases=[Phase.generate])
@given(rng=RANDOMS)
def test_a_file_gives_the_plan_of_its_arguments(name, tmp_path_factory, rng):
    module, draw = DRAWS[name]
    keywords = draw(rng)
    for key in ("resume", "sized"):
        keywords.pop(key, None)
    note(keywords)
    expected = None
    with may_be_refused(sc.ConfigError):
        expected = module.plan(**keywords)
    if expected is None:
        return

    path = tmp_path_factory.mktemp("file") / "run.json"
    path.write_text(json.dumps(keywords["args"]))
    size = "rows" if name in ("trl", "axolotl") else "samples"
    plan = read_config(
        path,
        framework=keywords.get("trainer", name),
        framework_version=keywords.get("version"),
        devices=expected.batch_at(expected.start).replicas,
        lengths=keywords.get("lengths"),
        overrides={"num_epochs": keywords["num_epochs"]} if name == "deepspeed" else None,
        **{size: keywords.get("dataset_size")},
    ).plan
    assert list(plan.timeline()) == list(expected.timeline())
    assert plan.end == expected.end
