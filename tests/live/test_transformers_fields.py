"""Every field of the installed argument classes is accounted for, on a live object too."""

import dataclasses
import pickle

import pytest
from accelerate.parallelism_config import ParallelismConfig
from accelerate.utils import GradientAccumulationPlugin
from transformers import Seq2SeqTrainingArguments, TrainingArguments
from transformers.trainer_pt_utils import AcceleratorConfig

import stepcalc as sc
from stepcalc.frameworks import transformers
from stepcalc.frameworks.transformers._arguments import SPEC
from stepcalc.frameworks.transformers._ignored import TRAINING_ARGUMENTS
from stepcalc.frameworks.transformers._sections import KNOWN_SECTION_KEYS, SECTIONS
from tests.helpers.transformers_cases import (
    BATCH,
    assert_matches,
    codes,
    only_finding,
)
from tests.live.transformers_recorder import FIXED_ARGUMENTS, record, train

ARGS = {BATCH: 4, "num_train_epochs": 1, "logging_steps": 2}


def field_names(*classes):
    return {field.name for dataclass in classes for field in dataclasses.fields(dataclass)}


def build_arguments(folder, arguments_class=TrainingArguments, **changes):
    return arguments_class(str(folder), **FIXED_ARGUMENTS, **ARGS, **changes)


def test_every_argument_is_in_one_list():
    fields = field_names(TrainingArguments, Seq2SeqTrainingArguments)
    read = {*SPEC.options, *SPEC.renamed, *SPEC.unsupported, *SECTIONS}
    assert fields - read - set(SPEC.ignored) == set()
    assert read & set(SPEC.ignored) == set()
    assert TRAINING_ARGUMENTS - fields == set()


def test_every_field_of_a_section_is_known():
    fields = field_names(AcceleratorConfig, ParallelismConfig, GradientAccumulationPlugin)
    assert fields - KNOWN_SECTION_KEYS == set()


@pytest.mark.parametrize("arguments_class", [TrainingArguments, Seq2SeqTrainingArguments])
def test_untouched_arguments_draw_no_finding(tmp_path, arguments_class):
    live = build_arguments(tmp_path, arguments_class, warmup_steps=0.2, eval_strategy="steps")
    for form in (live, live.to_dict()):
        assert codes(transformers.plan(args=form, dataset_size=16), "warning") == []


@pytest.mark.parametrize(
    "attributes",
    [
        {"warmup_ratio": 0.4},
        {"eval_strategy": "steps"},
        {"evaluation_strategy": "epoch"},
        {"per_gpu_train_batch_size": 2},
        {"group_by_length": True},
        {"deepspeed": "absent.json"},
        {"fp16": True},
    ],
    ids=str,
)
def test_an_attribute_set_in_vain_is_not_planned_but_reported(tmp_path, attributes):
    live = build_arguments(tmp_path)
    vars(live).update(attributes)
    plan = transformers.plan(args=live, dataset_size=20)
    config = {"args": ARGS, "dataset_size": 20, "sized": True, "world_size": 1}
    assert_matches(plan, record(train, config, folder=tmp_path, attributes=attributes))
    assert codes(plan) == codes(pickle.loads(pickle.dumps(plan))) == ["setting-overridden"]


def test_an_attribute_that_the_trainer_reads_may_be_set_later(tmp_path):
    live = build_arguments(tmp_path)
    live.max_steps = 4
    plan = transformers.plan(args=live, dataset_size=20)
    assert (plan.end.global_step, codes(plan, "warning")) == (4, ["limit-overridden"])


@dataclasses.dataclass
class ScriptArguments(TrainingArguments):
    stop_after_n_steps: int = 0
    num_epochs: int = 0
    warmup_ratio: float = 0.0
    lora_rank: int = 8


@pytest.mark.parametrize(
    "changes", [{"stop_after_n_steps": 3}, {"num_epochs": 2}, {"warmup_ratio": 0.5}]
)
def test_a_subclasss_own_field_is_unread(tmp_path, changes):
    plain = transformers.plan(args=build_arguments(tmp_path, ScriptArguments), dataset_size=20)
    live = build_arguments(tmp_path, ScriptArguments, **changes)
    plan = transformers.plan(args=live, dataset_size=20)
    assert plan == plain
    assert codes(plain) == []
    assert next(iter(changes)) in only_finding(plan, "unread-setting").message


def test_a_subclass_that_derives_its_own_warm_up_is_unread(tmp_path):
    class Derived(TrainingArguments):
        def get_warmup_steps(self, num_training_steps):
            return 3

    plan = transformers.plan(args=build_arguments(tmp_path, Derived), dataset_size=20)
    assert "Derived.get_warmup_steps" in only_finding(plan, "unread-setting").message


def test_live_sections_are_read(tmp_path):
    live = build_arguments(tmp_path, parallelism_config=ParallelismConfig(dp_shard_size=4))
    assert transformers.plan(args=live, dataset_size=64).end.global_step == 4
    live.parallelism_config = ParallelismConfig(tp_size=2)
    with pytest.raises(sc.NotModelled, match="tp_size"):
        transformers.plan(args=live, dataset_size=64)
