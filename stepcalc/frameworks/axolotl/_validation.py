"""The configs that axolotl itself refuses before it trains, and its releases."""

from __future__ import annotations

import re

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.axolotl._arguments import BATCH
from stepcalc.frameworks.kit import Arguments, Where
from stepcalc.frameworks.transformers._arguments import argument_error

TESTED_VERSION = "0.19.0"
TRANSFORMERS_VERSION = "5.16.1"  # which that release pins

_TESTED_SERIES = re.compile(r"v?0\.19(\.\d+)?([.+-]?[a-z].*)?")

# Each pair is refused if both are set.
_EXCLUSIVE = (
    ("batch_size", ACCUMULATION),
    ("warmup_ratio", "warmup_steps"),
    ("saves_per_epoch", "save_steps"),
    ("evals_per_epoch", "eval_steps"),
    ("val_set_size", "test_datasets"),
    ("val_set_size", "pretraining_dataset"),
    ("val_set_size", "streaming"),
    ("sample_packing", "rl"),
)
# Each interval is refused beside a strategy other than "steps".
_STRATEGIES = {
    "save_steps": "save_strategy",
    "eval_steps": "eval_strategy",
    "evals_per_epoch": "eval_strategy",
}


def validate_version(version: object) -> None:
    if version is None:
        return
    if not isinstance(version, str):
        raise ConfigError(
            f"the release {short_repr(version)} is not a version; "
            f"give text such as {TESTED_VERSION!r}."
        )
    if not _TESTED_SERIES.fullmatch(version.strip()):
        raise NotModelled(
            f"axolotl {short_repr(version)}: only the rules of {TESTED_VERSION} are modelled; "
            "leave the release out to plan by those."
        )


def validate_arguments(args: Arguments) -> None:
    if args["learning_rate"] is None:
        raise ConfigError("axolotl has no default learning_rate; give one, such as 2e-4.")
    if "batch_size" in args.given and BATCH not in args.given and ACCUMULATION not in args.given:
        raise argument_error(args, "batch_size", f"axolotl needs {BATCH} beside it; give both")
    if is_stream(args) and not args["max_steps"]:
        raise argument_error(args, "max_steps", "a stream has no epochs to count; give max_steps")
    _validate_pairs(args)
    _validate_evaluation(args)
    _validate_rl(args)


def is_stream(args: Arguments) -> bool:
    return bool(args["streaming"] or args["pretraining_dataset"]) and not args["rl"]


def has_eval_data(args: Arguments) -> bool:
    return bool(args["val_set_size"] or args["test_datasets"])


def _validate_pairs(args: Arguments) -> None:
    for first, second in _EXCLUSIVE:
        if all(key in args.given and args[key] for key in (first, second)):
            raise argument_error(args, first, f"axolotl refuses it beside {second}; keep only one")
    for interval, strategy in _STRATEGIES.items():
        if args[interval] and args[strategy] not in (None, "steps"):
            problem = f"axolotl refuses it beside {interval}; keep only one"
            raise argument_error(args, strategy, problem)
    for key in ("saves_per_epoch", "evals_per_epoch"):
        if args[key] and not args["num_epochs"]:
            raise argument_error(args, "num_epochs", f"{key} is divided by it; use more than 0")


def _validate_evaluation(args: Arguments) -> None:
    evaluates = (args["eval_steps"] or args["eval_strategy"]) and args["eval_strategy"] != "no"
    if evaluates and "val_set_size" in args.given and not has_eval_data(args):
        problem = "axolotl refuses eval_steps and eval_strategy then; leave those out, or use 0.05"
        raise argument_error(args, "val_set_size", problem)

    if args["early_stopping_patience"]:
        save_steps = args["save_steps"]
        eval_steps = args["eval_steps"]
        if not (save_steps and eval_steps) or save_steps % eval_steps:
            problem = "it needs eval_steps, and a save_steps that is a multiple of them; give both"
            raise argument_error(args, "early_stopping_patience", problem)

    if args["do_bench_eval"] and not has_eval_data(args):
        raise NotModelled(
            f"{Where('args', 'do_bench_eval', True)}: with no data to evaluate, axolotl adds an "
            "empty dataset, which is not modelled; leave it out, or give val_set_size."
        )


def _validate_rl(args: Arguments) -> None:
    rl = args["rl"]
    if rl and args["val_set_size"] >= 1:
        problem = "under rl it cannot be a count of rows; give a share below 1"
        raise argument_error(args, "val_set_size", problem)
    if rl == "simpo" and args["warmup_ratio"]:
        raise argument_error(args, "warmup_ratio", "axolotl refuses it for simpo; use warmup_steps")
    if rl == "kto" and args[BATCH] == 1:
        raise argument_error(args, BATCH, "KTO compares the rows of a batch; use 2 or more")


def data_parallel_size(args: Arguments, processes: int) -> int:
    """The processes that read batches of their own."""
    group = model_parallel_size(args)
    if processes % group:
        raise ConfigError(
            f"world_size={processes}: context_parallel_size x tensor_parallel_size is {group:,}, "
            "which must divide it; give the number of all processes."
        )
    if processes > 1 and args["ddp"] is False:
        raise NotModelled(
            f"{Where('args', 'ddp', False)}: axolotl may then estimate its steps for one process, "
            "which is not modelled; leave it out."
        )
    return processes // group


def model_parallel_size(args: Arguments) -> int:
    """The processes that share each batch."""
    return int((args["context_parallel_size"] or 1) * (args["tensor_parallel_size"] or 1))
