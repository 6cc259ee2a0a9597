"""Each finding appears where it should, and goes when the fix that it gives is applied as written."""

import ast
import re

import pytest

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.helpers.lightning_cases import changed

GROUPS = {
    "Trainer": "trainer", "ModelCheckpoint": "checkpoint", "DataLoader": "dataloader", "dataloader": "dataloader",
    "module": "module", "StochasticWeightAveraging": "swa", "lr_scheduler": "scheduler",
}  # fmt: skip
SOUND = {
    "trainer": {"max_epochs": 4, "log_every_n_steps": 1},
    "dataloader": {"dataset_size": 120, "batch_size": 2},
}
VALIDATED = {"val_dataloader": {}}
GAN = {"module": {"automatic_optimization": False}, "optimizers": [{"repeats": 5}, {}]}
BY_STEP, ESTIMATE = {"scheduler": {"interval": "step"}}, {"module": {"reads_estimate": True}}


def trainer(**arguments):
    return {"trainer": arguments}


def saves(**arguments):
    return {"checkpoint": arguments}


def loader(**arguments):
    return {"dataloader": arguments}


def steps_only(n):
    return trainer(max_epochs=-1, max_steps=n)


def combined(parts):
    config = SOUND
    for part in parts:
        config = {
            **changed(config, {key: each for key, each in part.items() if key != "optimizers"})
        }
        config.update({key: each for key, each in part.items() if key == "optimizers"})
    return config


def plan(parts):
    config = combined(parts)
    if "scheduler" in config:
        config["optimizers"] = [
            {**config.get("optimizers", [{}])[0], "scheduler": config.pop("scheduler")}
        ]
    return lightning.plan(**config)


def as_written(fix):
    """The calls in a fix's text, as groups of arguments."""
    calls = [
        ast.parse(match[0], mode="eval").body
        for match in re.finditer(rf"\b({'|'.join(GROUPS)})\([^)]*\)", fix)
    ]
    assert calls, fix
    return [
        {GROUPS[call.func.id]: {each.arg: ast.literal_eval(each.value) for each in call.keywords}}
        for call in calls
    ]


def found(subject, code):
    return [finding for finding in sc.check(subject) if finding.code == code]


FRESH = [
    ("empty-run", "warning", [trainer(max_epochs=0)]),
    ("empty-run", "warning", [trainer(max_steps=0)]),
    ("empty-run", "warning", [trainer(limit_train_batches=0)]),
    ("empty-run", "warning", [loader(batch_size=200, drop_last=True)]),
    (
        "empty-run",
        "warning",
        [loader(sized=False), trainer(limit_train_batches=99, accumulate_grad_batches=70)],
    ),
    ("limit-overridden", "warning", [trainer(max_steps=100)]),
    ("limit-overridden", "warning", [trainer(max_steps=1000)]),
    ("limit-overridden", "warning", [trainer(max_epochs=None)]),
    ("limit-overridden", "warning", [trainer(min_epochs=5)]),
    ("limit-overridden", "warning", [loader(sized=False), trainer(limit_train_batches=99)]),
    ("short-window", "note", [trainer(accumulate_grad_batches=7)]),
    ("short-window", "warning", [trainer(accumulate_grad_batches=64)]),
    ("dropped-samples", "warning", [loader(batch_size=50, drop_last=True)]),
    ("dropped-samples", "note", [loader(batch_size=7, drop_last=True)]),
    ("dropped-samples", "note", [trainer(limit_train_batches=0.5)]),
    ("global-step-stride", "warning", [GAN, steps_only(600)]),
    ("global-step-stride", "warning", [GAN, steps_only(600), saves(every_n_train_steps=60)]),
    ("schedule-length", "warning", [BY_STEP, ESTIMATE, {"accumulation_scheduler": {0: 4}}]),
    ("schedule-length", "note", [BY_STEP, loader(sized=False)]),
    ("scheduler-clock", "warning", [{"scheduler": {"interval": "epoch"}}, ESTIMATE]),
    ("scheduler-clock", "note", [{"scheduler": {"interval": "epoch"}}, trainer(max_epochs=1)]),
    (
        "scheduler-clock",
        "warning",
        [BY_STEP, {"scheduler": {"frequency": 3}}, trainer(accumulate_grad_batches=2)],
    ),
    ("never-fires", "warning", [trainer(log_every_n_steps=500)]),
    ("never-fires", "warning", [VALIDATED, trainer(check_val_every_n_epoch=5)]),
    ("never-fires", "warning", [VALIDATED, steps_only(50)]),
    ("never-fires", "warning", [trainer(check_val_every_n_epoch=2)]),
    ("never-fires", "warning", [saves(every_n_train_steps=500)]),
    ("never-fires", "warning", [BY_STEP, {"scheduler": {"frequency": 61}}]),
    ("never-fires", "warning", [{"swa": {"swa_epoch_start": 9}}]),
    ("uneven-cadence", "warning", [VALIDATED, trainer(val_check_interval=25)]),
    ("uneven-cadence", "warning", [GAN, saves(every_n_train_steps=100)]),
    (
        "uneven-cadence",
        "warning",
        [GAN, {"optimizers": [{}, {"every": 7}]}, saves(every_n_train_steps=7)],
    ),
    (
        "mid-window",
        "warning",
        [VALIDATED, trainer(val_check_interval=10, accumulate_grad_batches=4)],
    ),
    (
        "mid-window",
        "warning",
        [VALIDATED, trainer(val_check_interval=0.5, accumulate_grad_batches=4)],
    ),
    (
        "mid-window",
        "warning",
        [VALIDATED, trainer(val_check_interval=10), {"accumulation_scheduler": {1: 3}}],
    ),
    (
        "mid-window",
        "warning",
        [
            VALIDATED,
            trainer(val_check_interval=70, check_val_every_n_epoch=None, accumulate_grad_batches=7),
        ],
    ),
    ("no-final-checkpoint", "warning", [saves(every_n_train_steps=100)]),
    ("no-final-checkpoint", "warning", [VALIDATED, trainer(val_check_interval=25)]),
    ("save-without-validation", "note", [VALIDATED, saves(every_n_train_steps=40)]),
    (
        "save-without-validation",
        "warning",
        [VALIDATED, saves(every_n_train_steps=60, monitor="val_loss")],
    ),
    ("save-without-validation", "warning", [VALIDATED, steps_only(100), saves(monitor="val_loss")]),
]


@pytest.mark.parametrize(("code", "severity", "parts"), FRESH)
def test_the_fix_for_a_plan_works(code, severity, parts):
    finding = found(plan(parts), code)[0]
    assert finding.severity == severity
    assert not found(plan([*parts, *as_written(finding.fix)]), code)


STATEFUL, MID_EPOCH, LAST_BATCH = (
    loader(stateful=True),
    saves(every_n_train_steps=25),
    saves(every_n_train_steps=60),
)
SWA = {"swa": {"swa_epoch_start": 1}}
RESUMED = [
    ("resume-data", "warning", [MID_EPOCH]),
    ("resume-data", "warning", [MID_EPOCH, loader(sized=False)]),
    ("resume-data", "warning", [LAST_BATCH, STATEFUL]),
    (
        "resume-data",
        "warning",
        [VALIDATED, STATEFUL, trainer(val_check_interval=10, accumulate_grad_batches=4)],
    ),
    ("resume-progress", "warning", [trainer(max_steps=1000), VALIDATED]),
    ("resume-progress", "warning", [steps_only(200)]),
    ("resume-progress", "warning", [LAST_BATCH, STATEFUL]),
    ("resume-progress", "note", [LAST_BATCH, VALIDATED]),
    ("resume-lr", "warning", [steps_only(200), {"scheduler": {"interval": "epoch"}}]),
    ("resume-lr", "warning", [MID_EPOCH, BY_STEP, {"scheduler": {"reduce_on_plateau": True}}]),
    ("resume-lr", "warning", [MID_EPOCH, SWA]),
    (
        "resume-ignored",
        "warning",
        [saves(every_n_train_steps=5), {"accumulation_scheduler": {0: 4}}],
    ),
    ("resume-ignored", "warning", [MID_EPOCH, STATEFUL, ESTIMATE]),
]


def resumed(parts, **changes):
    first = plan(parts)
    return lightning.resume(first, first.events["checkpoint"][0], trainer=changes)


@pytest.mark.parametrize(("code", "severity", "parts"), RESUMED)
def test_the_fix_for_a_resume_works(code, severity, parts):
    finding = found(resumed(parts), code)[0]
    assert finding.severity == severity
    assert not found(resumed([*parts, *as_written(finding.fix)]), code)


@pytest.mark.parametrize("parts", [[BY_STEP, ESTIMATE], [{"swa": {"swa_epoch_start": 0.3}}]])
def test_the_fix_for_a_longer_resume_works(parts):
    (finding,) = found(resumed(parts, max_epochs=20), "resume-lr")
    assert not found(resumed([*parts, *as_written(finding.fix)], max_epochs=20), "resume-lr")


@pytest.mark.parametrize("limit", [trainer(max_epochs=1), steps_only(60)])
def test_the_fix_for_a_finished_run_works(limit):
    (finding,) = found(resumed([limit]), "empty-run")
    assert not found(resumed([limit], **as_written(finding.fix)[0]["trainer"]), "empty-run")


@pytest.mark.parametrize(
    ("code", "parts"),
    [("scheduler-clock", [GAN]), ("resume-lr", [])],
)
def test_a_scheduler_that_the_module_should_step_itself(code, parts):
    (finding,) = found(resumed([*parts, {"scheduler": {"reduce_on_plateau": True}}]), code)
    assert "leave it out of optimizers" in finding.fix
    assert not found(resumed(parts), code)


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [VALIDATED, BY_STEP, ESTIMATE, trainer(accumulate_grad_batches=7, devices=2)],
        [
            VALIDATED,
            trainer(val_check_interval=0.25),
            saves(monitor="val_loss", save_top_k=2),
            STATEFUL,
        ],
        [VALIDATED, steps_only(200), saves(every_n_train_steps=50), STATEFUL],
        [VALIDATED, GAN],
        [BY_STEP, {"swa": {"swa_epoch_start": 3}, "module": {"batch_norm": True}}],
    ],
)
def test_a_sound_run_and_its_resume_draw_no_warning(parts):
    assert [
        each
        for subject in (plan(parts), resumed(parts))
        for each in sc.check(subject)
        if each.severity != "note"
    ] == []


def test_a_fix_says_that_it_changes_the_global_batch():
    (finding,) = found(plan([trainer(accumulate_grad_batches=64)]), "short-window")
    assert (
        finding.fix
        == "use Trainer(accumulate_grad_batches=60), which changes the global batch from 128 to 120."
    )
