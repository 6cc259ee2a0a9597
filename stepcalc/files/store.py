"""The stored form: versioned JSON for a Run, a Position or an Event."""

from __future__ import annotations

import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import attrs

from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model import fields
from stepcalc.model.cadences import At, Doubling, Either, Every, Times
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data, Ramp
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.model.run import Change, Run
from stepcalc.planning.clock import Position
from stepcalc.planning.events import Event

FORMAT, VERSION = "stepcalc", 1

_WHOLE = (Run, Position, Event)
_PARTS = (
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
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*_WHOLE, *_PARTS)}
_OPTIONAL = {"done"}  # fields that are left out when empty


def dumps(value: Run | Position | Event) -> str:
    """A Run, a Position or an Event as readable JSON. `plan.run` and one of the other two rebuild any resumed plan.

    >>> print(sc.dumps(sc.Event("checkpoint", at=40, step=10, index=0)))
    {
      "format": "stepcalc",
      "version": 1,
      "value": {
        "type": "Event",
        "name": "checkpoint",
        "at": 40,
        "step": 10,
        "index": 0
      }
    }
    """
    if not isinstance(value, _WHOLE):
        raise ConfigError(
            f"dumps({short_repr(value)}): only a Run, a Position or an Event is stored; try plan.run."
        )
    return json.dumps({"format": FORMAT, "version": VERSION, "value": _encode(value)}, indent=2)


def _encode(value: Any) -> Any:
    if isinstance(value, Amount):
        return str(value)
    if isinstance(value, Fraction):
        return {"type": "Fraction", "numerator": value.numerator, "denominator": value.denominator}
    if attrs.has(type(value)):
        own = attrs.asdict(
            value,
            recurse=False,
            filter=lambda field, item: bool(item) or field.name not in _OPTIONAL,
        )
        return {"type": type(value).__name__, **_encode(own)}
    if isinstance(value, Mapping):
        return {str(key): _encode(item) for key, item in value.items()}
    return [_encode(item) for item in value] if isinstance(value, (tuple, list)) else value


def loads(text: str | bytes) -> Any:
    """The Run, Position or Event that `dumps` wrote. Loading runs no code.

    >>> run = sc.Run(data=sc.Data(100), batch=sc.Batch(8), length="1/3 epoch")
    >>> sc.loads(sc.dumps(run)) == run
    True
    """
    if not isinstance(text, (str, bytes)):
        raise ConfigError(
            f"loads({short_repr(text)}): that is not text; pass the file's contents, such as path.read_text()."
        )
    try:
        document = json.loads(
            text.lstrip("\ufeff") if isinstance(text, str) else text, object_pairs_hook=_object
        )
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ConfigError(
                f'loads: this JSON has no "format": "{FORMAT}"; pass what sc.dumps wrote.'
            )
        version = document.get("version")
        if type(version) is not int or version != VERSION:
            fix = (
                "upgrade stepcalc"
                if type(version) is int and version > VERSION
                else "pass what sc.dumps wrote"
            )
            raise ConfigError(
                f"loads: the format version is {short_repr(version)}, and this release reads {VERSION}; {fix}."
            )
        value = _decode(document.get("value"))
    except ConfigError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"loads: this is not whole JSON ({error}); was the file cut short?"
        ) from None
    if not isinstance(value, _WHOLE):
        raise ConfigError(
            f"loads: the value is {short_repr(value)}, not a Run, a Position or an Event; pass what sc.dumps wrote."
        )
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ConfigError(
                f"loads: the key {short_repr(key)} appears twice in one object; remove one."
            )
        found[key] = value
    return found


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = {key: _decode(item) for key, item in value.items()}
    if not isinstance(
        given.get("type"), str
    ):  # a plain mapping, even if a user has named something "type"
        return given
    name = given.pop("type")
    if name == "Fraction":
        top, bottom = (given.get(key) for key in ("numerator", "denominator"))
        if type(top) is not int or type(bottom) is not int or bottom < 1:
            raise ConfigError(
                f"loads: {short_repr(value)} is not a fraction; give a whole numerator and denominator."
            )
        return Fraction(top, bottom)
    if name not in _TYPES:
        raise ConfigError(f"loads: the type {short_repr(name)} is unknown; {choices(name, _TYPES)}")
    known = list(attrs.fields_dict(_TYPES[name]))
    odd = [f"lacks {key!r}" for key in known if key not in given and key not in _OPTIONAL]
    odd += [f"has an unknown {short_repr(key)}" for key in given if key not in known]
    if odd:
        raise ConfigError(
            f"loads: the {name} {' and '.join(odd)}; its fields are {', '.join(known)}."
        )
    if name in (
        "Position",
        "Event",
    ):  # plans make these by the million, so they do not check themselves
        count = fields.at_least(0)
        checks: dict[str, Any] = {
            "name": fields.name,
            "steps": fields.mapping_of(fields.name, count),
        }
        given = {
            key: checks.get(key, count)(item, fields.Where(name, key, item))
            for key, item in given.items()
        }
    return _TYPES[name](**given)
