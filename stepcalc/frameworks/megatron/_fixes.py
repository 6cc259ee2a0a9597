"""Fixes that Megatron would accept, in a first launch or in a resume."""

from __future__ import annotations

from collections.abc import Mapping

from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Fix
from stepcalc.frameworks.megatron._arguments import OVERRIDE, USE_CHECKPOINT
from stepcalc.frameworks.megatron._loop import PretrainCall, build_call


def build_fix(
    call: PretrainCall, changes: Mapping[str, object], *, otherwise: str, note: str = ""
) -> Fix:
    """The changes, with the override flag if a resume needs it to take them.

    If Megatron would refuse them even so, the fix is only the advice in `otherwise`.
    """
    args = call.settings.args
    with_override = {**changes, **override_flags(call)}
    attempts = [changes, with_override]
    if args[USE_CHECKPOINT] and call.loaded and any(map(_is_saved_with_scheduler, changes)):
        attempts = [with_override]  # they would be accepted, and then ignored
    for attempt in attempts:
        try:
            build_call(call.settings.changed(attempt), call.loaded)
        except ConfigError:
            continue
        needed = {
            name: value
            for name, value in attempt.items()
            if value is not None or name in args.given
        }
        return Fix(needed, note)
    return Fix(note=otherwise)


def override_flags(call: PretrainCall) -> dict[str, object]:
    """The changes that make a resume take its scheduler from the flags."""
    changes: dict[str, object] = {OVERRIDE: True}
    if call.settings.args[USE_CHECKPOINT]:
        changes[USE_CHECKPOINT] = None
    return changes


def _is_saved_with_scheduler(name: str) -> bool:
    return name.startswith(("lr_decay", "lr_warmup", "max_steps"))
