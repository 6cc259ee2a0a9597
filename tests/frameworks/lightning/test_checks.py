"""Each finding appears where it should, and goes when its changes are applied."""

import pytest
from hypothesis import given

import stepcalc as sc
from stepcalc.frameworks import lightning
from stepcalc.planning.findings import fix_data
from tests.helpers.lightning_cases import RANDOMS, apply_changes, draw_config, finding_kind
from tests.helpers.refusals import max_refusals, may_be_refused

# Four epochs of 60 batches. Each case is a list of changes to it.
SOUND = {
    "trainer": {"max_epochs": 4, "log_every_n_steps": 1},
    "dataloader": {"dataset_size": 120, "batch_size": 2},
}


def in_group(group):
    return lambda **arguments: {f"{group}.{name}": value for name, value in arguments.items()}


trainer = in_group("trainer")
checkpoint = in_group("checkpoint")
loader = in_group("dataloader")
scheduler = in_group("optimizers.0.scheduler")
swa = in_group("swa")


def steps_only(max_steps):
    return trainer(max_epochs=-1, max_steps=max_steps)


VALIDATED = {"val_dataloader": {}}
GAN = {"module.automatic_optimization": False, "optimizers": [{"repeats": 5}, {}]}
READS_ESTIMATE = {"module.reads_estimate": True}
BY_STEP = scheduler(interval="step")
BY_EPOCH = scheduler(interval="epoch")
ON_PLATEAU = scheduler(reduce_on_plateau=True)
STATEFUL = loader(stateful=True)
STREAM = loader(sized=False)
ACCUMULATES = trainer(accumulate_grad_batches=4)
SAVES_MID_EPOCH = checkpoint(every_n_train_steps=25)
SAVES_AT_LAST_BATCH = checkpoint(every_n_train_steps=60)
MONITORED = checkpoint(monitor="val_loss")


def plan_with(*changes):
    config = SOUND
    for change in changes:
        config = apply_changes(config, change)
    return lightning.plan(**config)


def resume_first_save(plan, **keywords):
    return lightning.resume(plan, plan.events["checkpoint"][0], **keywords)


def findings(subject, code):
    return [finding for finding in sc.check(subject) if finding.code == code]


PLAN_CASES = [
    ("empty-run", "warning", [trainer(max_epochs=0)]),
    ("empty-run", "warning", [trainer(max_steps=0)]),
    ("empty-run", "warning", [trainer(max_steps=0, max_epochs=0)]),
    ("empty-run", "warning", [trainer(limit_train_batches=0)]),
    ("empty-run", "warning", [loader(batch_size=200, drop_last=True)]),
    ("empty-run", "warning", [STREAM, trainer(limit_train_batches=99, accumulate_grad_batches=70)]),
    ("limit-overridden", "warning", [trainer(max_steps=100)]),
    ("limit-overridden", "warning", [trainer(max_steps=1000)]),
    ("limit-overridden", "warning", [trainer(max_epochs=None)]),
    ("limit-overridden", "warning", [trainer(min_epochs=5)]),
    ("limit-overridden", "warning", [STREAM, trainer(limit_train_batches=99)]),
    ("short-window", "note", [trainer(accumulate_grad_batches=7)]),
    ("short-window", "note", [ACCUMULATES, trainer(overfit_batches=10)]),
    ("short-window", "warning", [trainer(accumulate_grad_batches=64)]),
    ("dropped-samples", "warning", [loader(batch_size=50, drop_last=True)]),
    ("dropped-samples", "note", [loader(batch_size=7, drop_last=True)]),
    ("dropped-samples", "note", [trainer(limit_train_batches=0.5)]),
    ("global-step-stride", "warning", [GAN, steps_only(600)]),
    ("global-step-stride", "warning", [GAN, steps_only(600), SAVES_AT_LAST_BATCH]),
    ("schedule-length", "warning", [BY_STEP, READS_ESTIMATE, {"accumulation_scheduler": {0: 4}}]),
    ("schedule-length", "note", [BY_STEP, STREAM]),
    ("scheduler-clock", "warning", [BY_EPOCH, READS_ESTIMATE]),
    ("scheduler-clock", "warning", [{"optimizers.0.lr_scheduler": {}}, READS_ESTIMATE]),
    ("scheduler-clock", "note", [BY_EPOCH, trainer(max_epochs=1)]),
    ("scheduler-clock", "warning", [BY_STEP, scheduler(frequency=3), ACCUMULATES]),
    ("never-fires", "warning", [trainer(log_every_n_steps=500)]),
    ("never-fires", "warning", [trainer(log_every_n_steps=None, row_log_interval=500)]),
    ("never-fires", "warning", [VALIDATED, trainer(check_val_every_n_epoch=5)]),
    ("never-fires", "warning", [VALIDATED, steps_only(50)]),
    ("never-fires", "warning", [trainer(check_val_every_n_epoch=2)]),
    ("never-fires", "warning", [checkpoint(every_n_train_steps=500)]),
    ("never-fires", "warning", [checkpoint(period=5)]),
    ("never-fires", "warning", [BY_STEP, scheduler(frequency=61)]),
    ("never-fires", "warning", [swa(swa_epoch_start=9)]),
    ("uneven-cadence", "warning", [VALIDATED, trainer(val_check_interval=25)]),
    ("uneven-cadence", "warning", [GAN, checkpoint(every_n_train_steps=100)]),
    (
        "uneven-cadence",
        "warning",
        [GAN, {"optimizers": [{}, {"every": 7}]}, checkpoint(every_n_train_steps=7)],
    ),
    ("mid-window", "warning", [VALIDATED, ACCUMULATES, trainer(val_check_interval=10)]),
    ("mid-window", "warning", [VALIDATED, ACCUMULATES, trainer(val_check_interval=0.5)]),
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
    ("no-final-checkpoint", "warning", [checkpoint(every_n_train_steps=100)]),
    ("no-final-checkpoint", "warning", [VALIDATED, trainer(val_check_interval=25)]),
    ("save-without-validation", "note", [VALIDATED, checkpoint(every_n_train_steps=40)]),
    ("save-without-validation", "warning", [VALIDATED, SAVES_AT_LAST_BATCH, MONITORED]),
    ("save-without-validation", "warning", [VALIDATED, steps_only(100), MONITORED]),
]


@pytest.mark.parametrize(("code", "severity", "case"), PLAN_CASES)
def test_the_fix_for_a_plan_works(code, severity, case):
    finding = findings(plan_with(*case), code)[0]
    assert finding.severity == severity
    assert not findings(plan_with(*case, finding.changes), code)


@max_refusals(0.2)
@given(RANDOMS)
def test_the_fixes_for_any_plan_work(random):
    config = draw_config(random, ddp=0.3)
    with may_be_refused(sc.ConfigError):  # a longer run may reach something that Lightning refuses
        for finding in sc.check(lightning.plan(**config)):
            if not finding.changes:
                continue
            fixed = lightning.plan(**apply_changes(config, finding.changes))
            if finding.code == "empty-run":  # it now trains, though no optimizer may step yet
                assert fixed.end.batches
                continue
            left = {finding_kind(other.code, other.message) for other in sc.check(fixed)}
            assert finding_kind(finding.code, finding.message) not in left


FIRST_RUN_CASES = [
    ("resume-data", "warning", [SAVES_MID_EPOCH], {}),
    ("resume-data", "warning", [SAVES_MID_EPOCH, STREAM], {}),
    ("resume-data", "warning", [SAVES_AT_LAST_BATCH, STATEFUL], {}),
    ("resume-data", "warning", [steps_only(50)], {"max_steps": -1, "max_epochs": 4}),
    (
        "resume-data",
        "warning",
        [VALIDATED, STATEFUL, ACCUMULATES, trainer(val_check_interval=10)],
        {},
    ),
    ("resume-progress", "warning", [SAVES_AT_LAST_BATCH, STATEFUL], {}),
    ("resume-progress", "note", [SAVES_AT_LAST_BATCH, VALIDATED], {}),
    ("resume-lr", "warning", [SAVES_MID_EPOCH, BY_STEP, ON_PLATEAU], {}),
    ("resume-lr", "warning", [SAVES_MID_EPOCH, swa(swa_epoch_start=1)], {}),
    ("resume-lr", "warning", [BY_STEP, READS_ESTIMATE], {"max_epochs": 20}),
    ("resume-lr", "warning", [swa(swa_epoch_start=0.3)], {"max_epochs": 20}),
    (
        "resume-ignored",
        "warning",
        [checkpoint(every_n_train_steps=5), {"accumulation_scheduler": {0: 4}}],
        {},
    ),
    ("resume-ignored", "warning", [SAVES_MID_EPOCH, STATEFUL, READS_ESTIMATE], {}),
    ("no-final-checkpoint", "warning", [SAVES_MID_EPOCH], {}),
    ("dropped-samples", "note", [STATEFUL, loader(batch_size=7, drop_last=True)], {}),
]


@pytest.mark.parametrize(("code", "severity", "case", "new_trainer"), FIRST_RUN_CASES)
def test_a_fix_that_belongs_to_the_first_run_works(code, severity, case, new_trainer):
    finding = findings(resume_first_save(plan_with(*case), trainer=new_trainer), code)[0]
    assert finding.severity == severity
    assert not finding.changes  # those would be for the call that resumes
    fixed = plan_with(*case, fix_data(finding).changes)
    assert not findings(resume_first_save(fixed, trainer=new_trainer), code)


@pytest.mark.parametrize(
    ("code", "case"),
    [
        ("resume-progress", [trainer(max_steps=1000), VALIDATED]),
        ("resume-progress", [steps_only(200)]),
        ("resume-lr", [steps_only(200), BY_EPOCH]),
        ("empty-run", [trainer(max_epochs=1)]),
        ("empty-run", [steps_only(60)]),
        ("empty-run", [trainer(max_epochs=1, max_steps=60)]),
        ("dropped-samples", [loader(batch_size=50, drop_last=True)]),
    ],
)
def test_a_fix_that_belongs_to_the_resume_works(code, case):
    plan = plan_with(*case)
    finding = findings(resume_first_save(plan), code)[0]
    assert finding.severity == "warning"
    assert not findings(resume_first_save(plan, **apply_changes({}, finding.changes)), code)


@pytest.mark.parametrize(("code", "case"), [("scheduler-clock", [GAN]), ("resume-lr", [])])
def test_a_scheduler_that_the_module_should_step_itself(code, case):
    (finding,) = findings(resume_first_save(plan_with(*case, ON_PLATEAU)), code)
    assert not finding.changes  # it takes new code
    assert not findings(resume_first_save(plan_with(*case)), code)


@pytest.mark.parametrize(
    "case",
    [
        [],
        [VALIDATED, BY_STEP, READS_ESTIMATE, trainer(accumulate_grad_batches=7, devices=2)],
        [
            VALIDATED,
            STATEFUL,
            trainer(val_check_interval=0.25),
            MONITORED,
            checkpoint(save_top_k=2),
        ],
        [VALIDATED, STATEFUL, steps_only(200), checkpoint(every_n_train_steps=50)],
        [VALIDATED, GAN],
        [BY_STEP, swa(swa_epoch_start=3), {"module.batch_norm": True}],
    ],
)
def test_a_sound_run_and_its_resume_draw_no_warning(case):
    plan = plan_with(*case)
    for subject in (plan, resume_first_save(plan)):
        assert [finding for finding in sc.check(subject) if finding.severity == "warning"] == []


@pytest.mark.parametrize(
    ("code", "case", "sentence"),
    [
        (
            "short-window",
            [trainer(accumulate_grad_batches=64)],
            "use Trainer(accumulate_grad_batches=60), "
            "which changes the global batch from 128 to 120.",
        ),
        (
            "dropped-samples",
            [trainer(limit_train_batches=5), loader(batch_size=7, drop_last=True)],
            "use Trainer(limit_train_batches=1.0) and DataLoader(drop_last=False).",
        ),
    ],
)
def test_a_fix_reads_as_the_users_own_code(code, case, sentence):
    (finding,) = findings(plan_with(*case), code)
    assert finding.fix == sentence


def test_one_fix_mends_every_setting_that_leaves_no_batch():
    config = {
        "trainer": {"max_steps": 0, "limit_train_batches": 0},
        "dataloader": {"dataset_size": 3, "batch_size": 4, "drop_last": True},
    }
    (finding,) = sc.check(lightning.plan(**config))
    assert lightning.plan(**apply_changes(config, finding.changes)).end.updates == 1
