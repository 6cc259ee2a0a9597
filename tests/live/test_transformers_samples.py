"""Which samples the installed Trainer reads when it resumes a shuffled run."""

import pytest

from stepcalc.frameworks import transformers
from tests.helpers.transformers_cases import ACCUMULATION, BATCH, order_warnings
from tests.live.transformers_recorder import USE_THREE_PROCESSES, record, train

SIZE = 240
GLOBAL_BATCH = 24
STEPS_PER_EPOCH = SIZE // GLOBAL_BATCH

GROUPED = {"train_sampling_strategy": "group_by_length"}
UNSEEDED = {"accelerator_config": {"use_seedable_sampler": False}}
SEQUENTIAL = {"train_sampling_strategy": "sequential"}
TWO_BATCHES = {BATCH: 12, ACCUMULATION: 2}

SAME_ORDER = [
    ({}, 14, {}, (1, 1)),
    ({}, 14, {}, (2, 2)),
    ({}, 14, TWO_BATCHES, (2, 1)),
    ({}, 14, {BATCH: 12}, (1, 2)),
    ({}, 10, {"seed": 7}, (1, 1)),
    ({"data_seed": 3}, 14, {"seed": 7}, (1, 1)),
    ({}, 14, {"data_seed": 42}, (1, 1)),
    (SEQUENTIAL, 14, {"seed": 7}, (1, 1)),
    (GROUPED, 4, {}, (2, 2)),
    (GROUPED, 4, {**TWO_BATCHES, "data_seed": 7}, (1, 1)),
    (GROUPED, 10, {}, (2, 2)),
    (UNSEEDED, 4, TWO_BATCHES, (1, 1)),
    (UNSEEDED, 4, {}, (2, 2)),
]
ANOTHER_ORDER = [
    ({}, 4, {"seed": 7}, (1, 1)),
    ({}, 14, {"data_seed": 7}, (2, 2)),
    ({}, 4, GROUPED, (1, 1)),
    (GROUPED, 14, {}, (1, 1)),
    (GROUPED, 14, {}, (2, 2)),
    (GROUPED, 4, TWO_BATCHES, (2, 1)),
    (GROUPED, 4, {"eval_on_start": True}, (1, 1)),
    (UNSEEDED, 14, {}, (1, 1)),
    (UNSEEDED, 14, {}, (2, 2)),
    (UNSEEDED, 4, TWO_BATCHES, (2, 1)),
]


def resume_for_real(root, *, args, step, changes, world_sizes):
    """The planned Resume, and the samples of its epoch that were read before and after it."""
    old_size, new_size = world_sizes
    args = {BATCH: GLOBAL_BATCH // old_size, "num_train_epochs": 2, "save_steps": step, **args}
    config = {"args": args, "dataset_size": SIZE, "world_size": old_size}
    first = record(train, config, folder=root / "0", crash=0, copy_to=root / "1", shuffled=True)
    epoch, steps_done = divmod(step, STEPS_PER_EPOCH)
    before = first["order"][epoch][: steps_done * GLOBAL_BATCH]

    changed = {**config, "args": {**args, **changes}, "world_size": new_size}
    checkpoint = root / "1" / f"checkpoint-{step}"
    second = record(train, changed, folder=root / "1", resume_from=checkpoint, shuffled=True)
    plan = transformers.plan(**config)
    resume = transformers.resume(plan, {"global_step": step}, args=changes, world_size=new_size)
    return resume, before, second["order"][0]


@pytest.mark.parametrize(("args", "step", "changes", "world_sizes"), SAME_ORDER)
def test_a_clean_resume_reads_each_sample_once(tmp_path, args, step, changes, world_sizes):
    resume, before, after = resume_for_real(
        tmp_path, args=args, step=step, changes=changes, world_sizes=world_sizes
    )
    assert sorted(before + after) == list(range(SIZE))
    assert "resume-data" not in [finding.code for finding in resume.defects]


@pytest.mark.parametrize(("args", "step", "changes", "world_sizes"), ANOTHER_ORDER)
def test_a_reshuffled_epoch_draws_a_warning(tmp_path, args, step, changes, world_sizes):
    resume, before, after = resume_for_real(
        tmp_path, args=args, step=step, changes=changes, world_sizes=world_sizes
    )
    (warning,) = order_warnings(resume)
    assert "depends on the seed" in warning.message
    assert set(before) & set(after)


@pytest.mark.skipif(not USE_THREE_PROCESSES, reason="starting a third process is slow")
def test_added_processes_group_by_length_in_their_own_order(tmp_path):
    resume, _, after = resume_for_real(
        tmp_path, args=GROUPED, step=10, changes={BATCH: 8}, world_sizes=(2, 3)
    )
    assert len(set(after)) < SIZE
    assert order_warnings(resume)
