"""Unknown keys that sound as if they changed a count, a cadence or a learning rate.

A key is judged by its words, by those of the sections around it, and by its kind of value.
"""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Tuple

_Keys = Tuple[str, ...]

_MAX_KEY_LENGTH = 200
_MAX_DEPTH = 8  # arguments from Python may even contain themselves
_MAX_VALUES = 200_000

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # of snake_case, kebab-case and camelCase


def _any_of(*patterns: str) -> str:
    """Matches whole words in a key whose words are joined by spaces. Compiling waits for a use."""
    return rf"\b(?:{'|'.join(patterns)})\b"


# With a number, these count something of the training run.
_COUNT = _any_of(
    "n?steps?", "n?epochs?", "n?iters?", "iterations?", "updates", "batch(?:es|size)?", "m?bsz?",
    r"accum\w*", "grad acc", "gas", "warm ?up", "cool ?down", "patience", "milestones", "lr",
    "learning rate", "every", "interval", "(?:save|log|eval|val|checkpoint|ckpt)[a-z]* freq[a-z]*",
    "n?gpus", "n gpu", "devices", "n?nodes", "nproc", "world size", "replicas", "stop (?:after|at)",
    "(?:max|num|n|total|limit)(?: train[a-z]*)? (?:samples|examples|rows)",
    "(?:train[a-z]*|total) (?:samples|examples|tokens)", "token budget",
    "train[a-z]* (?:fraction|subset|percent[a-z]*|time|hours|duration)",
    "max (?:time|hours|minutes|duration|runtime)", "time limit", "keep last", "total limit",
)  # fmt: skip
# These do so whatever their value is.
_SWITCH = _any_of("drop last", "early stop[a-z]*", "lr schedul[a-z]*", "lr decay", "scheduler")
_LEARNING_RATE = _any_of(
    "lr", "learning rate", "warm ?up", "cool ?down", "milestones", "sched[a-z]*", "optim[a-z]*"
)

# The steps, intervals and schedulers of something other than the training loop.
_OTHER_SUBJECT = _any_of(
    "diffusion", "noise", "denois[a-z]*", "ddim", "sampling", "sampler", "solver", "ode",
    "inference", "generation", "decod[a-z]*", "rollout", "unroll", "forecast", "horizon",
    "time steps?", "hrs", "fp", "amp", "ema", "loss", "mask", "dropout", "profil[a-z]*", "print",
    "sanity", "cudagraph", "cache", "gc", "wandb", "hub", "vllm", "preprocess[a-z]*", "map",
    "writer", "batch norm",
)  # fmt: skip
_BATCH = _any_of("batch(?:es|size)?", "bsz?", "samples", "examples", "drop last")
_NOT_TRAINING = _any_of("eval[a-z]*", "val", "valid[a-z]*", "test", "predict[a-z]*")
_CADENCE = _any_of("every", "interval", "after")


def find_unread(
    section: Mapping[str, object], prefix: str = "", *, include_lr: bool = True
) -> list[str]:
    """The dotted keys of a section, at any depth, that sound as if they changed the run.

    A plan that has no learning rates turns `include_lr` off, since it cannot get them wrong.

    >>> find_unread({"stop_after_n_steps": 400, "model": {"layers": 4, "warmup": 10}})
    ['stop_after_n_steps', 'model.warmup']
    """
    values = itertools.islice(_values(section, keys=()), _MAX_VALUES)
    found = [keys for keys, value in values if _sounds_like_a_count(keys, value)]
    if not include_lr:
        found = [keys for keys in found if not re.search(_LEARNING_RATE, _words(" ".join(keys)))]
    return list(dict.fromkeys(prefix + ".".join(keys) for keys in found))


def _values(value: object, keys: _Keys) -> Iterator[tuple[_Keys, object]]:
    """Every plain value with the keys that lead to it. A list's items share their keys."""
    if len(keys) > _MAX_DEPTH:
        return
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _values(item, (*keys, str(key)[:_MAX_KEY_LENGTH]))
    elif isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (list, tuple)):
                yield from _values(item, keys)
    else:
        yield keys, value


def _sounds_like_a_count(keys: _Keys, value: object) -> bool:
    if _is_off(value):
        return False
    name = _words(keys[-1])
    if not (re.search(_SWITCH, name) or (re.search(_COUNT, name) and _is_quantity(value))):
        return False

    path = _words(" ".join(keys))
    if re.search(_OTHER_SUBJECT, path):
        return False
    sizes_an_evaluation = re.search(_BATCH, name) and re.search(_NOT_TRAINING, path)
    return not sizes_an_evaluation or bool(re.search(_CADENCE, name))


def _words(key: str) -> str:
    return " ".join(_WORD.findall(key)).lower()


def _is_off(value: object) -> bool:
    """None, False, 0 and -1 are how configs switch a setting off."""
    if isinstance(value, numbers.Real):
        return value in (0, -1)
    return value is None or (isinstance(value, str) and not value)


def _is_quantity(value: object) -> bool:
    """A number, or text such as "10k", "2ep" or "${steps}" that stands for one."""
    if isinstance(value, str):
        return bool(re.match(r"\d|\$|epoch$|step$", value))
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
