"""Saving a Run, a Position or an Event as versioned JSON, and reading it back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from fractions import Fraction

import attrs

from stepcalc._run.format_1 import migrate
from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model import fields
from stepcalc.model.cadences import At, Doubling, Either, Every, Times
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data, Ramp
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.model.run import Change, Format1Run, Run
from stepcalc.planning.clock import Position
from stepcalc.planning.moments import Event

FORMAT = "stepcalc"
VERSION = 2

_TOP_LEVEL_CLASSES = (Run, Position, Event)
_OTHER_CLASSES = (
    Format1Run,
    Data,
    Batch,
    Ramp,
    Optimizer,
    Scheduler,
    SWA,
    Curve,
    Change,
    Every,
    Times,
    At,
    Doubling,
    Either,
)
# A file can name these classes and no others, so loading one runs no code of its choosing.
_CLASSES: dict[str, type] = {cls.__name__: cls for cls in _TOP_LEVEL_CLASSES + _OTHER_CLASSES}
_OMITTED_IF_EMPTY = {(Change, "done"), (Change, "replicas")}

_BYTE_ORDER_MARK = "\ufeff"
_USE_THE_ORIGINAL = "use the file as stepcalc wrote it"


def dumps(value: Run | Position | Event) -> str:
    """Write a Run, a Position or an Event as readable JSON.

    To rebuild a resumed plan later, save `plan.run` and the checkpoint's Event.

    Args:
        value: The value to store.

    Returns:
        JSON text, which `sc.loads` reads in this release and in every later one.

    Raises:
        ConfigError: If the value is of any other type, such as a Plan.

    Examples:
        >>> import stepcalc as sc
        >>> print(sc.dumps(sc.Event("checkpoint", at=40, step=10, index=0)))
        {
          "format": "stepcalc",
          "version": 2,
          "value": {
            "type": "Event",
            "name": "checkpoint",
            "at": 40,
            "step": 10,
            "index": 0
          }
        }
    """
    if not isinstance(value, _TOP_LEVEL_CLASSES):
        raise ConfigError(
            f"dumps({short_repr(value)}): only a Run, a Position or an Event is stored; "
            "try plan.run."
        )
    document = {"format": FORMAT, "version": VERSION, "value": _encode(value)}
    return json.dumps(document, indent=2)


def _encode(value: object) -> object:
    """A value as data that JSON can hold."""
    if isinstance(value, Amount):
        return str(value)
    if isinstance(value, Fraction):
        return {"type": "Fraction", "numerator": value.numerator, "denominator": value.denominator}
    cls = type(value)
    if attrs.has(cls):
        encoded: dict[str, object] = {"type": cls.__name__}
        for field in attrs.fields_dict(cls):
            item = getattr(value, field)
            if item or (cls, field) not in _OMITTED_IF_EMPTY:
                encoded[field] = _encode(item)
        return encoded
    if isinstance(value, Mapping):
        return {str(key): _encode(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [_encode(item) for item in value]
    return value


def loads(text: str | bytes) -> Run | Position | Event:
    """Read the JSON that `sc.dumps` wrote. Unlike unpickling, this runs no code from the file.

    Args:
        text: The JSON, as text or as the bytes of a file.

    Returns:
        A value equal to the one that was stored. The exception is a Run in format 1 whose batch
        phases today's rules would plan otherwise: it keeps the rules that it was trained under.

    Raises:
        ConfigError: If the text is damaged, or comes from a later version of the format.

    Examples:
        >>> import stepcalc as sc
        >>> run = sc.Run(data=sc.Data(100), batch=sc.Batch(8), length="1/3 epoch")
        >>> sc.loads(sc.dumps(run)) == run
        True
    """
    if not isinstance(text, (str, bytes)):
        raise ConfigError(
            f"loads({short_repr(text)}): that is not text; "
            "pass the file's contents, such as path.read_text()."
        )
    if isinstance(text, str):
        text = text.lstrip(_BYTE_ORDER_MARK)
    try:
        document = json.loads(text, object_pairs_hook=_dict_without_duplicates)
        version = _read_version(document)
        value = _decode(document.get("value"))
    except ConfigError:  # it is a ValueError too, but already says what is wrong
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"this is not whole JSON ({error}); was the file cut short?") from None
    if not isinstance(value, _TOP_LEVEL_CLASSES):
        raise ConfigError(
            f"the stored value is {short_repr(value)}, not a Run, a Position or an Event; "
            f"{_USE_THE_ORIGINAL}."
        )
    if version == 1 and isinstance(value, Run):
        return migrate(value)
    return value


def _dict_without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A JSON object. Left to itself, json would keep the last of two equal keys in silence."""
    items = {}
    for key, value in pairs:
        if key in items:
            raise ConfigError(
                f"the key {short_repr(key)} appears twice in one JSON object; remove one."
            )
        items[key] = value
    return items


def _read_version(document: object) -> int:
    """Check that a document is stepcalc's, in a version that this release reads."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ConfigError(f'this JSON has no "format": "{FORMAT}"; {_USE_THE_ORIGINAL}.')
    version = document.get("version")
    fix = _USE_THE_ORIGINAL
    if type(version) is int:  # true and 1.0 also equal 1
        if 1 <= version <= VERSION:
            return version
        if version > VERSION:
            fix = "upgrade stepcalc"
    raise ConfigError(
        f"the stored format's version is {short_repr(version)}, "
        f"and this release reads 1 to {VERSION}; {fix}."
    )


def _decode(value: object) -> object:
    """The reverse of `_encode`. Amounts stay text, which the constructors accept."""
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value

    items = {key: _decode(item) for key, item in value.items()}
    type_name = items.get("type")
    if not isinstance(type_name, str):  # a plain mapping, even one with an event named "type"
        return items
    if type_name == "Fraction":
        return _decode_fraction(value)
    del items["type"]
    return _decode_instance(type_name, items)


def _decode_fraction(stored: Mapping[str, object]) -> Fraction:
    numerator = stored.get("numerator")
    denominator = stored.get("denominator")
    if type(numerator) is not int or type(denominator) is not int or denominator < 1:
        raise ConfigError(
            f"the stored {short_repr(stored)} is not a fraction; "
            "give a whole numerator and denominator."
        )
    return Fraction(numerator, denominator)


def _decode_instance(type_name: str, arguments: Mapping[str, object]) -> object:
    cls = _CLASSES.get(type_name)
    if cls is None:
        raise ConfigError(
            f"the stored type {short_repr(type_name)} is unknown; {choices(type_name, _CLASSES)}"
        )
    _validate_field_names(cls, arguments)
    if cls in (Position, Event):
        # Plans make these by the million, so their constructors check nothing.
        arguments = {
            field: _check_plain_field(type_name, field, value) for field, value in arguments.items()
        }
    return cls(**arguments)


def _validate_field_names(cls: type, arguments: Mapping[str, object]) -> None:
    known = attrs.fields_dict(cls)
    problems = []
    for field in known:
        if field not in arguments and (cls, field) not in _OMITTED_IF_EMPTY:
            problems.append(f"lacks {field!r}")
    for field in arguments:
        if field not in known:
            problems.append(f"has an unknown {short_repr(field)}")
    if problems:
        raise ConfigError(
            f"the stored {cls.__name__} {' and '.join(problems)}; "
            f"its fields are {', '.join(known)}."
        )


def _check_plain_field(type_name: str, field: str, value: object) -> object:
    """Check one field of a Position or an Event. All but two of them are counts."""
    where = fields.Where(type_name, field, value)
    check_count = fields.at_least(0)
    if field == "name":
        return fields.name(value, where)
    if field == "steps":
        return fields.mapping_of(fields.name, check_count)(value, where)
    return check_count(value, where)
