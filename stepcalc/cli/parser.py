"""The command line's grammar."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from typing import NoReturn

import stepcalc
from stepcalc._config.launch import MEANINGS
from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError, short_repr

CURVES = ("constant", "linear", "cosine", "inverse_sqrt")

_SUMMARIES = {
    "plan": "show the totals, and when each event happens",
    "check": "look for likely mistakes, and show how to fix them",
    "resume": "show where a run picks up from a checkpoint, and what changes",
    "time": "work out how long the run takes, and in how many jobs",
    "compare": "compare a plan with the log of a real run",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[:300]}; see `{self.prog} --help`.")


def parse_count(text: str) -> int:
    """A whole number, written as in an amount: 52002, 52,002, 52_002, 1e6 or 1.2M."""
    error = argparse.ArgumentTypeError(f"{short_repr(text)} is not a whole number of 1 or more")
    try:
        amount = Amount.parse(f"{text} samples")
    except ConfigError:
        raise error from None
    if amount.share or amount.value.denominator > 1 or amount.value < 1:
        raise error
    return int(amount.value)


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{short_repr(text)} is not of the form NAME=VALUE")
    return key.strip(), value


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """stepcalc's own flags. A command after `--` becomes `words`."""
    own = list(arguments)
    words = None
    if "--" in own and own[0] != "compare":
        index = own.index("--")
        own, words = own[:index], own[index + 1 :]
    flags = build_parser(own[0] if own else None).parse_args(own)
    flags.words = words
    if words and len(words) == 1 and flags.config is None and os.path.isfile(words[0]):
        flags.config = words[0]  # as for any program, `--` may stand before a file's name
        flags.words = None
    return flags


def build_parser(verb: str | None = None) -> argparse.ArgumentParser:
    """Adding flags is slow, so given a verb, only that command gets its own."""
    parser = _Parser(
        prog="stepcalc",
        description="The arithmetic of a training run, from its config file or from flags.",
        epilog=(
            "The exit status is 0, 1 if check finds a warning or compare a difference, "
            "and 2 for bad input."
        ),
    )
    parser.add_argument("--version", action="version", version=f"stepcalc {stepcalc.__version__}")
    commands = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)
    for name, summary in _SUMMARIES.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if verb == name or verb not in _SUMMARIES:
            _add_flags(command, name)
    return parser


def _add_flags(command: argparse.ArgumentParser, verb: str) -> None:
    command.add_argument(
        "config",
        metavar="CONFIG",
        nargs=None if verb == "compare" else "?",
        help="a framework's config, a launch script or a stored Run",
    )
    command.add_argument("--json", action="store_true", help="print one JSON object")
    _add_launch_flags(command)
    if verb == "compare":
        command.add_argument(
            "state", metavar="STATE", help="the log, such as a trainer_state.json, or its folder"
        )
        return

    _add_run_flags(command)
    if verb == "plan":
        command.add_argument(
            "--explain", action="store_true", help="derive the totals, showing each rounding"
        )
        return
    if verb == "time":
        _add_time_flags(command)
    _add_resume_flags(command, required=verb == "resume")


def _add_count(group: argparse._ArgumentGroup, flag: str, meaning: str) -> None:
    group.add_argument(flag, type=parse_count, metavar="N", help=meaning)


def _add_pairs(group: argparse._ArgumentGroup, flag: str, metavar: str, meaning: str) -> None:
    group.add_argument(
        flag,
        type=_parse_pair,
        action="append",
        default=[],
        metavar=metavar,
        help=f"{meaning}; may be repeated",
    )


def _add_launch_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("what a file cannot say (these win over the file)")
    _add_count(group, "--samples", MEANINGS["samples"])
    _add_count(group, "--rows", MEANINGS["rows"])
    group.add_argument("--lengths", metavar="FILE", help=MEANINGS["lengths"])
    _add_count(group, "--devices", MEANINGS["devices"])
    _add_count(group, "--batch-size", MEANINGS["batch_size"])
    _add_count(group, "--optimizers", "above 1: manual optimization, each stepping on every batch")
    group.add_argument(
        "--drop-last", action="store_true", default=None, help="drop an epoch's short last batch"
    )
    group.add_argument(
        "--no-drop-last", action="store_false", dest="drop_last", default=None, help="keep it"
    )
    group.add_argument(
        "--framework", metavar="NAME", help="whose config it is, where its keys cannot tell"
    )
    group.add_argument(
        "--framework-version", metavar="VERSION", help="the release of that framework"
    )
    group.add_argument("--transformers", metavar="VERSION", help="the release of transformers")
    _add_pairs(
        group, "--set", "KEY=VALUE", "override a key of the file, as in trainer.max_epochs=3"
    )
    _add_pairs(group, "--env", "NAME=VALUE", "fix a script's variable, whatever it assigns")
    _add_count(group, "--command", "which of a script's training commands to plan")


def _add_run_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("a run from flags alone, with no CONFIG")
    group.add_argument(
        "--length", metavar="AMOUNT", help="such as '3 epochs', '10k updates' or '300B tokens'"
    )
    group.add_argument(
        "--rounding",
        choices=("down", "up"),
        help="whether a length between two updates stops short or overshoots (default: down)",
    )
    _add_count(group, "--accumulation", "the batches in one update")
    group.add_argument(
        "--leftover",
        choices=("flush", "carry", "drop"),
        help="what becomes of an epoch's last, short accumulation window (default: flush)",
    )
    group.add_argument(
        "--global-step",
        choices=("all", "updates"),
        help="with --optimizers, whether it counts all their steps (the default) or updates",
    )
    _add_count(group, "--sequence-length", "the tokens in a sample")
    group.add_argument("--lr", type=float, metavar="PEAK", help="the peak learning rate")
    group.add_argument(
        "--curve", choices=CURVES, help="the learning rate after its warm-up (default: constant)"
    )
    group.add_argument("--warmup", metavar="AMOUNT", help="such as '100 updates' or '3%%'")
    _add_pairs(group, "--every", "EVENT=AMOUNT", "as in checkpoint='500 updates'")
    _add_pairs(group, "--times", "EVENT=N", "spread evenly over the run, as in validation=10")


def _add_time_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("the cluster (a duration is such as 90s, 1h30m or 4:00:00)")
    group.add_argument(
        "--speed", required=True, help="of training alone, such as '4M tokens/s' or '1.2 s/update'"
    )
    _add_pairs(group, "--pause", "EVENT=DURATION", "how long each takes, as in checkpoint=90s")
    group.add_argument("--startup", metavar="DURATION", help="before each job trains")
    group.add_argument(
        "--job-limit",
        metavar="DURATION",
        help="a job is killed after this long (default: a script's #SBATCH --time)",
    )
    group.add_argument(
        "--save-on-exit", action="store_true", help="a job stops in time to save before its limit"
    )
    group.add_argument("--mtbf", metavar="DURATION", help="the mean time between failures")
    group.add_argument("--seed", type=int, default=0, help="seeds the failures (default: 0)")


def _add_resume_flags(command: argparse.ArgumentParser, *, required: bool) -> None:
    group = command.add_argument_group("the resume" if required else "for a resume instead")
    group.add_argument(
        "--from",
        dest="checkpoint",
        metavar="CHECKPOINT",
        required=required,
        help="a global step, an amount such as '2 epochs', 'last', or a real run's saved state",
    )
    _add_count(group, "--new-devices", "the devices after the resume")
    _add_count(group, "--new-batch-size", "the batch size after the resume")
    _add_count(group, "--new-accumulation", "the accumulation after the resume")
    _add_pairs(group, "--new-every", "EVENT=AMOUNT", "a Run's new cadence, as for --every")
    _add_pairs(group, "--new-times", "EVENT=N", "a Run's new cadence, as for --times")
    _add_pairs(
        group,
        "--new",
        "KEY=VALUE",
        "another change: a key as for --set, or a Run's length, keep, lr or replicas",
    )
