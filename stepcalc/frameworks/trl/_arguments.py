"""The table of each trainer's arguments: the Trainer's, with TRL's defaults and additions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import attrs

from stepcalc.frameworks.kit import ArgumentSpec, Option, at_least
from stepcalc.frameworks.transformers._arguments import (
    SAMPLING,
    SPEC,
    number_option,
    plain_option,
)
from stepcalc.frameworks.transformers._values import check_label, check_non_negative
from stepcalc.frameworks.trl._ignored import TRL_IGNORED
from stepcalc.model.fields import FrozenMap, check_bool

TrainerName = Literal["sft", "dpo", "kto", "reward", "grpo", "rloo"]

TRAINER_TITLES: Mapping[TrainerName, str] = {
    "sft": "SFT",
    "dpo": "DPO",
    "kto": "KTO",
    "reward": "Reward",
    "grpo": "GRPO",
    "rloo": "RLOO",
}
ONLINE_TRAINERS = ("grpo", "rloo")

GROUP = "num_generations"
ITERATIONS = "num_iterations"
ROUND_STEPS = "steps_per_generation"
ROUND_SIZE = "generation_batch_size"
SKIP_PREPARATION = "skip_prepare_dataset"
NO_LIMIT = "None"  # stands for max_length=None, since a None in `args` means "not given"


def _check_dataset_kwargs(value: object, where: object) -> FrozenMap[str, bool]:
    """The one setting that SFT reads there."""
    is_skipped = isinstance(value, Mapping) and bool(value.get(SKIP_PREPARATION))
    return FrozenMap({SKIP_PREPARATION: is_skipped})


_SCRIPT_OPTIONS = {
    "max_train_samples": plain_option(None, check_label),
    "test_split_size": number_option(None, check_non_negative),
}

# These matter only with the rows' lengths, so they are checked where they are used.
_LENGTH_OPTIONS = {"max_length": plain_option(1024, check_label)}
_PACKING_OPTIONS = {
    "packing": plain_option(False, check_bool),
    "packing_strategy": plain_option("bfd", check_label),
    "dataset_num_proc": plain_option(None, check_label),
    "shuffle_dataset": plain_option(False, check_bool),
    "dataset_kwargs": plain_option(FrozenMap({SKIP_PREPARATION: False}), _check_dataset_kwargs),
}
DATASET_OPTIONS = (*_SCRIPT_OPTIONS, *_LENGTH_OPTIONS, *_PACKING_OPTIONS)


def round_options(num_generations: int) -> dict[str, Option]:
    """What GRPO and RLOO add to the Trainer's arguments, given the default size of a group."""
    compares = "the advantages compare the completions of one prompt, so give 2 or more"
    return {
        GROUP: number_option(num_generations, at_least(2, compares)),
        ITERATIONS: number_option(1, at_least(1)),
        ROUND_STEPS: number_option(None, at_least(1)),
        ROUND_SIZE: number_option(None, at_least(1)),
        "num_generations_eval": number_option(None, at_least(0)),
        "per_device_eval_batch_size": number_option(8, at_least(1)),
        "shuffle_dataset": plain_option(True, check_bool),
    }


def _build_spec(options: Mapping[str, Option], **defaults: object) -> ArgumentSpec:
    all_options = {**SPEC.options, **_SCRIPT_OPTIONS, **options}
    for name, default in {"logging_steps": 10, **defaults}.items():
        all_options[name] = attrs.evolve(all_options[name], default=default)
    return attrs.evolve(SPEC, options=all_options, ignored=TRL_IGNORED.union(SPEC.ignored))


SPECS: Mapping[TrainerName, ArgumentSpec] = {
    "sft": _build_spec({**_LENGTH_OPTIONS, **_PACKING_OPTIONS}, learning_rate=2e-5),
    "dpo": _build_spec(_LENGTH_OPTIONS, learning_rate=1e-6),
    "kto": _build_spec(
        {**_LENGTH_OPTIONS, "loss_type": plain_option("kto", check_label)},
        learning_rate=1e-6,
        **{SAMPLING: "sequential"},
    ),
    "reward": _build_spec(_LENGTH_OPTIONS, learning_rate=1e-4),
    "grpo": _build_spec(round_options(num_generations=8), learning_rate=1e-6),
    "rloo": _build_spec(round_options(num_generations=2), learning_rate=1e-6),
}
