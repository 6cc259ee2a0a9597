"""The checks of single arguments, each of which returns its value in one standard form."""

from __future__ import annotations

import contextlib
import datetime
import enum
import numbers
import re
from collections.abc import Mapping

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Where
from stepcalc.frameworks.lightning._objects import class_names, lightning_bases
from stepcalc.model.fields import check_bool, check_int
from stepcalc.points import LIMIT

_MAX_WORKERS = 1024
_DEVICE_LIST = re.compile(r"\s*\d{1,9}\s*(,\s*\d+\s*)*,?\s*")  # "4", or ids such as "0,1"
_DURATION = re.compile(r"(\d{1,6}):(\d\d):(\d\d):(\d\d)")


class Explicit(enum.Enum):
    """To an ArgumentSpec None is "not given", but check_val_every_n_epoch=None is a setting."""

    NONE = enum.auto()

    def __repr__(self) -> str:
        return "None"


def check_count_or_share(value: object, where: Where) -> int | float:
    """The type is kept, because to Lightning 1 is one batch and 1.0 is the whole epoch."""
    if _is_integer(value, least=0):
        return check_int(value, where, 0)
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        number = float(value)
        if 0 <= number <= 1 or (number.is_integer() and 1 < number <= LIMIT):
            return number
    raise ConfigError(
        f"{where}: give a whole number of batches, or a share of the epoch from 0.0 to 1.0."
    )


def _is_integer(value: object, *, least: int) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        return False
    return least <= int(value) <= LIMIT


def check_val_interval(value: object, where: Where) -> int | float:
    is_time_text = isinstance(value, str) and ":" in value
    if is_time_text or isinstance(value, (datetime.timedelta, Mapping)):
        raise NotModelled(
            f"{where}: an interval in time depends on the machine's speed; give it in batches."
        )
    return check_count_or_share(value, where)


def check_val_epochs(value: object, where: Where) -> int | Explicit:
    if value is Explicit.NONE:
        return Explicit.NONE
    return check_int(value, where, 0)


def check_devices(value: object, where: Where) -> int | str:
    """The number of devices on a node, or "auto" if the machine decides."""
    if isinstance(value, str) and _DEVICE_LIST.fullmatch(value):
        value = re.findall(r"\d+", value) if "," in value else int(value)
    if isinstance(value, (list, tuple)):
        value = len(value)
    if isinstance(value, (str, int)) and value in ("auto", -1, "-1"):
        return "auto"
    if where.field == "gpus":
        return max(1, check_int(value, where, 0))  # gpus=0 meant one CPU
    return check_int(value, where, 1)


def check_plugin(value: object, where: Where) -> str:
    """A strategy or an accelerator, as text. A subclass is followed by Lightning's own class."""
    if isinstance(value, str):
        return value
    name = class_names(value)[0]
    bases = lightning_bases(value)
    if bases and bases[0] is not type(value):
        return f"{name}({bases[0].__name__})"
    return name


def check_max_time(value: object, where: Where) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return value
    match = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if match:
        value = dict(zip(["days", "hours", "minutes", "seconds"], map(int, match.groups())))
    if isinstance(value, Mapping):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return datetime.timedelta(**value)
    raise ConfigError(f"{where}: give 'DD:HH:MM:SS', a timedelta, or its arguments as a mapping.")


def check_fast_dev_run(value: object, where: Where) -> int:
    """The batches to run. True is one."""
    if isinstance(value, bool):
        return int(value)
    return check_int(value, where, 0)


def check_save_last(value: object, where: Where) -> bool | str:
    if value == "link":
        return "link"
    return check_bool(value, where)


def check_swa_start(value: object, where: Where) -> int | float:
    if isinstance(value, float) and 0 <= value <= 1:
        return float(value)
    if _is_integer(value, least=1):
        return check_int(value, where)
    raise ConfigError(
        f"{where}: give an epoch from 1 up, or a share of max_epochs from 0.0 to 1.0."
    )


def check_workers(value: object, where: Where) -> int:
    workers = check_int(value, where, 0)
    if workers > _MAX_WORKERS:
        raise ConfigError(f"{where}: give at most {_MAX_WORKERS:,}, the workers of one process.")
    return workers


def check_lr(value: object, where: Where) -> float | None:
    """It is only reported, so anything but a plain learning rate is passed over."""
    if isinstance(value, (int, float)) and 0 <= value <= LIMIT:
        return float(value)
    return None


def as_text(value: object, where: Where) -> str:
    return str(value)


def is_on(value: object, where: Where) -> bool:
    return bool(value)


def is_given(value: object, where: Where) -> bool:
    return True
