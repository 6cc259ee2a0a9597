"""How HfArgumentParser reads the Trainer's arguments from a command."""

from __future__ import annotations

from stepcalc.frameworks.kit import CommandLine
from stepcalc.frameworks.transformers._arguments import SPEC

_MODELLED_BOOLEANS = [
    name
    for name, option in SPEC.options.items()
    if isinstance(option.default, bool) and name != "deepspeed"  # which takes a path
]
_OTHER_BOOLEANS = ["auto_find_batch_size", "bf16", "do_train", "do_eval", "do_predict", "packing"]

COMMAND_LINE = CommandLine(
    names=frozenset([*SPEC.options, *SPEC.renamed, *SPEC.ignored, *SPEC.unsupported]),
    booleans=frozenset([*_MODELLED_BOOLEANS, *_OTHER_BOOLEANS]),
    any_value=("deepspeed", "metric_for_best_model", "seed", "data_seed", "bf16"),
)
