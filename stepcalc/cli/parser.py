"""The command line's grammar."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError, short_repr

CURVES = ("constant", "linear", "cosine", "inverse_sqrt")

# The frameworks' messages name the keywords of their functions, which here are flags.
_KEYWORDS = {
    "resume with world_size=": "resume with --new-devices ",
    "ask transformers.resume_options": "ask transformers.resume_options, in Python,",
    "pass version=": "pass --transformers",
    "dataset_size": "--samples",
    "world_size": "--devices",
    "pass sized=False": "pass --set streaming=true",
}
# Not in a path, a label or an assignment, unless the keyword takes in its equals sign.
_KEYWORD = rf"(?<![\w./-])({'|'.join(_KEYWORDS)})((?<==)|(?![\w=/'-]|\.\w|  ))"


def in_flags(text: str) -> str:
    """A message as a user of the command line can act on it."""
    return re.sub(_KEYWORD, lambda match: _KEYWORDS[match[0]], text)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[:300]}; see `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # slow to import

        print(
            "stepcalc",
            next(
                (each.version for each in metadata.distributions(name="stepcalc")),
                "(not installed)",
            ),
        )
        parser.exit()


def count(text: str, least: int = 1) -> int:
    """A whole number, written as in an amount: 52002, 52,002, 52_002, 1e6 or 1.2M."""
    try:
        number = Amount.parse(f"{text} samples")
    except ConfigError:
        number = None
    if number is None or number.share or number.value.denominator > 1 or number.value < least:
        raise argparse.ArgumentTypeError(
            f"{short_repr(text)} is not a whole number of {least} or more"
        )
    return int(number.value)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{short_repr(text)} is not of the form NAME=VALUE")
    return key.strip(), value


def _pairs(group: Any, flag: str, metavar: str, text: str) -> None:
    group.add_argument(
        flag,
        type=_pair,
        action="append",
        default=[],
        metavar=metavar,
        help=f"{text}; may be repeated",
    )


def _counts(group: Any, flags: Sequence[tuple[str, str]]) -> None:
    for flag, text in flags:
        group.add_argument(flag, type=count, metavar="N", help=text)


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="stepcalc",
        description="The arithmetic of a training run, from its config file or from flags.",
        epilog="The exit status is 0, 1 if check finds a warning or compare a difference, and 2 for bad input.",
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False
        )
        config = "a LightningCLI config, TrainingArguments as YAML or JSON, or a stored Run"
        own.add_argument(
            "config", metavar="CONFIG", nargs=None if name == "compare" else "?", help=config
        )
        own.add_argument("--json", action="store_true", help="print one JSON object")
        _add_launch(own.add_argument_group("what a file cannot say (these win over the file)"))
        if name != "compare":
            _add_run(own.add_argument_group("a run from flags alone, with no CONFIG"))
        return own

    plan = command("plan", "show the totals, and when each event happens")
    plan.add_argument(
        "--explain", action="store_true", help="show the working, with each rounding and its cause"
    )
    _add_resume(
        command("check", "show what will not go as its author thinks, with fixes"), required=False
    )
    _add_resume(
        command("resume", "show where a run picks up from a checkpoint, and what changes"),
        required=True,
    )
    compare = command("compare", "hold a plan against the log of a real Trainer run")
    compare.add_argument(
        "state", metavar="STATE", help="a trainer_state.json, or the folder that holds one"
    )
    return top


def _add_launch(group: Any) -> None:
    _counts(
        group,
        [
            ("--samples", "the training samples, after any cap, split and packing"),
            ("--devices", "the data-parallel devices, on all nodes"),
            ("--batch-size", "the samples in one batch on one device"),
            ("--optimizers", "above 1: manual optimization, with each stepping on every batch"),
        ],
    )
    group.add_argument(
        "--drop-last", action="store_true", default=None, help="drop an epoch's short last batch"
    )
    group.add_argument(
        "--transformers", metavar="VERSION", help="the release of transformers that the run uses"
    )
    _pairs(group, "--set", "KEY=VALUE", "override a key of the file, as in trainer.max_epochs=3")


def _add_run(group: Any) -> None:
    group.add_argument(
        "--length", metavar="AMOUNT", help="such as '3 epochs', '10k updates' or '300B tokens'"
    )
    _counts(
        group,
        [
            ("--accumulation", "the batches in one update"),
            ("--sequence-length", "the tokens in a sample"),
        ],
    )
    group.add_argument("--lr", type=float, metavar="RATE", help="the peak learning rate")
    group.add_argument(
        "--curve", choices=CURVES, help="the rate after its warm-up (default: constant)"
    )
    group.add_argument("--warmup", metavar="AMOUNT", help="such as '100 updates' or '3%%'")
    _pairs(group, "--every", "EVENT=AMOUNT", "as in checkpoint='500 updates'")
    _pairs(group, "--times", "EVENT=N", "spread evenly over the run, as in validation=10")


def _add_resume(command: argparse.ArgumentParser, *, required: bool) -> None:
    group = command.add_argument_group("the resume" if required else "to check a resume instead")
    text = (
        "a global step, an amount such as '2 epochs', 'last', or a trainer_state.json or its folder"
    )
    group.add_argument(
        "--from", dest="checkpoint", metavar="CHECKPOINT", required=required, help=text
    )
    changed = ("devices", "batch-size", "accumulation")
    _counts(
        group,
        [(f"--new-{name}", f"the {name.replace('-', ' ')} after the resume") for name in changed],
    )
    _pairs(
        group,
        "--new",
        "KEY=VALUE",
        "another change: a key as for --set, or a Run's length, keep or lr",
    )
