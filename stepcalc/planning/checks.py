"""`check`, and every check that suits any plan.

Each yields at most one finding. Its caller supplies the fix, in the names of its own arguments.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import stepcalc
from stepcalc._math.divisors import divisors
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.planning.findings import Checkable, Finding, Findings, Fix, Severity, build_finding
from stepcalc.planning.formatting import format_number
from stepcalc.planning.plan import Plan, event_ticks, internals, rules_named
from stepcalc.planning.results import Resume, all_findings
from stepcalc.points import Array, Number
from stepcalc.tables import join_truncated, pluralize

_EVENTS_SAMPLED = 64  # at each place where a check looks


def check(subject: Plan | Resume | stepcalc.Timing) -> Findings:
    """Check a plan for likely configuration mistakes.

    Args:
        subject: A Plan or a Resume. Or a Timing, which is checked for where its time goes.

    Returns:
        A tuple of findings, warnings first, that prints as a table. A sound run has no warning.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"checkpoint": "100 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="250 updates", events=events)
        >>> [finding.code for finding in sc.check(sc.plan(run))]
        ['no-final-checkpoint']
    """
    if not isinstance(subject, (Plan, Resume, Checkable)):
        raise ConfigError(
            f"check({short_repr(subject)}): that is not a Plan or a Resume, nor a Timing; "
            "pass sc.plan(run)."
        )
    findings = subject._findings() if isinstance(subject, Checkable) else all_findings(subject)
    return Findings(sorted(findings, key=lambda finding: finding.severity != "warning"))


def severity(serious: object) -> Severity:
    return "warning" if serious else "note"


def is_noticeable(part: int, whole: int) -> bool:
    """Whether losing this much of the data deserves a warning: more than 5%."""
    return 20 * part > whole


def sample_event_ticks(plan: Plan, name: str) -> Iterator[Array]:
    """The ticks of a few groups of neighbouring events.

    They are the first events, those around the first two epoch ends, and the last. Patterns
    show there, and looking costs the same for any length of run.
    """
    ticks = event_ticks(plan, name)
    clock = internals(plan).clock
    done = sum(rule.done for rule in rules_named(plan, name))
    yield from itertools.islice(ticks.chunks(done, clock.end), 1)

    places = []
    if clock.epochs:
        epoch_ends = [clock.epochs.ends.first_tick_at(plan.start.epoch + n) for n in (1, 2)]
        places = [tick for tick in epoch_ends if tick < clock.end]
    for tick in [*places, clock.end]:
        try:
            skipped = ticks.count(tick) - _EVENTS_SAMPLED // 2
        except NotModelled:  # a union of cadences that is too irregular to count that far
            return
        if skipped > done:
            yield from itertools.islice(ticks.chunks(skipped, clock.end), 1)


def nearby_divisor(batches: int, accumulation: int) -> int | None:
    """The nearest accumulation that divides `batches`, if it is within 25% of the present one.

    A larger change to the global batch would be another experiment, and no fix.
    """
    nearest = min(divisors(batches), key=lambda divisor: abs(divisor - accumulation))
    if 4 * abs(nearest - accumulation) <= accumulation:
        return nearest
    return None


def unread_settings(keys: Sequence[str]) -> Iterator[Finding]:
    """Warn of unknown keys that sound as if they changed a count, a cadence or a learning rate."""
    if keys:
        message = (
            f"The plan does not take {join_truncated(keys)} into account, "
            "which may change a count, a cadence or a learning rate."
        )
        note = "if your script reads such a key, give its effect in the framework's own settings"
        yield build_finding("unread-setting", message, Fix(note=f"{note}; if not, remove it"))


def empty_run(plan: Plan, fix: str | Fix) -> Iterator[Finding]:
    """Warn if the run makes no update."""
    if plan.end.updates == plan.start.updates:
        batches = pluralize(plan.end.batches - plan.start.batches, "batch")
        yield build_finding("empty-run", f"The run makes no update, in {batches}.", fix)


def short_window(batches: int, accumulation: int, fix: str | Fix) -> Iterator[Finding]:
    """Report a short last update, in epochs of `batches` whose last batch forces an update."""
    remainder = batches % accumulation
    if remainder:
        message = (
            f"An epoch has {pluralize(batches, 'batch')}, "
            f"so its last update has {remainder:,} where {accumulation:,} are meant."
        )
        yield build_finding("short-window", message, fix, serious=batches < accumulation)


def unfinished_window(plan: Plan, accumulation: int, fix: str | Fix) -> Iterator[Finding]:
    """Report the last batches of a run whose windows ignore epochs, if they get no update."""
    lost = plan.end.batches % accumulation
    if lost:
        message = f"The run ends {pluralize(lost, 'batch')} into a window, which gets no update."
        serious = is_noticeable(lost, plan.end.batches)
        yield build_finding("short-window", message, fix, serious=serious)


def dropped_samples(
    dropped: int,
    dataset_size: int,
    fix: str | Fix,
    *,
    cause: str = "The loader",
    epochs: int | None = None,
    intended: bool = False,
) -> Iterator[Finding]:
    """Report samples that are never read: `dropped` in each epoch, or in `epochs` together.

    A limit that the user set on purpose is `intended`, and draws only a note.
    """
    if not dropped:
        return
    samples = dataset_size * (epochs or 1)
    period = "each epoch" if epochs is None else pluralize(epochs, "epoch")
    message = (
        f"{cause} leaves {dropped:,} of {pluralize(samples, 'sample')} "
        f"({dropped / samples:.1%}) unread in {period}."
    )
    serious = is_noticeable(dropped, samples) and not intended
    yield build_finding("dropped-samples", message, fix, serious=serious)


def warmup_exceeds_run(
    warmup: Number,
    available: Number,
    fix: str | Fix,
    *,
    unit: str = "steps",
    optimizer: str | None = None,
) -> Iterator[Finding]:
    """Warn if a warm-up takes all that is `available` to its scheduler, or more."""
    if warmup >= available > 0:
        owner = "" if optimizer is None else f" of {optimizer!r}"
        message = (
            f"The warm-up{owner} lasts {format_number(warmup)} {unit} but the run has "
            f"{format_number(available)}, so the learning rate never reaches its peak."
        )
        yield build_finding("warmup-exceeds-run", message, fix)


def global_step_stride(
    plan: Plan, settings: Mapping[str, int | None], fix: str | Fix
) -> Iterator[Finding]:
    """Warn if `settings` count global steps, and those pass faster than updates.

    `settings` maps each name to its number of steps, or to None if it is not one number.
    """
    steps = plan.end.global_step
    updates = plan.end.updates
    if not settings or steps <= updates:
        return
    effects = []
    for name, count in settings.items():
        if count is None:
            effects.append(f"the steps of {name} pass faster than updates")
        else:
            effects.append(
                f"{name}={count} is about {pluralize(count * updates // steps, 'update')}"
            )
    message = (
        f"global_step counts optimizer steps, {steps:,} in {pluralize(updates, 'update')}, "
        f"so {' and '.join(effects)}."
    )
    yield build_finding("global-step-stride", message, fix)


def never_fires(plan: Plan, name: str, fix: str | Fix) -> Iterator[Finding]:
    """Warn if an event never happens. Silent for an empty run, which has its own finding."""
    updates = plan.end.updates - plan.start.updates
    fired_earlier = any(rule.done for rule in rules_named(plan, name))
    if updates and not fired_earlier and not plan.events[name]:
        message = f"{name!r} never happens in {pluralize(updates, 'update')}."
        yield build_finding("never-fires", message, fix)


def mid_window(plan: Plan, name: str, fix: str | Fix, *, serious: bool = True) -> Iterator[Finding]:
    """Report an event that happens between two updates."""
    updates = internals(plan).clock.updates
    for ticks in sample_event_ticks(plan, name):
        inside = ticks[~updates.has(ticks) & (ticks > plan.start.batches)]
        if len(inside):
            tick = int(inside[0])
            message = (
                f"{name!r} happens inside an accumulation window, as after batch {tick:,}: it "
                f"sees the weights of update {updates.count(tick):,}, without the gradients since."
            )
            yield build_finding("mid-window", message, fix, serious=serious)
            return


def uneven_cadence(
    plan: Plan, name: str, fix: str | Fix, *, unit: str = "updates"
) -> Iterator[Finding]:
    """Report uneven gaps between events that are meant to be evenly spaced in `unit`."""
    gaps: set[int] = set()
    for ticks in sample_event_ticks(plan, name):
        values = internals(plan).clock.values_at(unit, ticks)
        gaps.update((values[1:] - values[:-1]).tolist())
    gaps.discard(0)
    if not gaps:
        return
    shortest = min(gaps)
    longest = max(gaps)
    if longest - shortest > 1:  # a difference of one is only rounding
        message = (
            f"The gaps between {name!r} events vary from {shortest:,} to {longest:,} {unit}: "
            f"{plan.events[name]}."
        )
        yield build_finding("uneven-cadence", message, fix, serious=4 * longest > 5 * shortest)


def no_final_checkpoint(plan: Plan, fix: str | Fix) -> Iterator[Finding]:
    """Warn if the last update is not saved. Silent if nothing is, which `never_fires` reports."""
    saves = event_ticks(plan, "checkpoint")
    last_save = saves.latest(plan.end.batches)
    saves_anything = last_save > 0 or saves.count(0) > 0
    saved_update = internals(plan).clock.updates.count(last_save)
    if saves_anything and plan.end.updates > max(saved_update, plan.start.updates):
        message = (
            f"The last checkpoint is at update {saved_update:,} of {plan.end.updates:,}, "
            "so the final weights are never saved."
        )
        yield build_finding("no-final-checkpoint", message, fix)


def save_without_validation(plan: Plan, fix: str | Fix, *, serious: bool) -> Iterator[Finding]:
    """Report a checkpoint of weights that were not validated. `serious` if a metric picks one."""
    validations = event_ticks(plan, "validation")
    updates = internals(plan).clock.updates
    for ticks in sample_event_ticks(plan, "checkpoint"):
        saved = updates.count(ticks)
        validated = updates.count(validations.latest(ticks))
        stale = saved[validated < saved]
        if len(stale):
            message = (
                f"The checkpoint at update {stale[0]:,} has no validation of its weights; "
                f"validation: {plan.events.get('validation', 'never')}."
            )
            yield build_finding("save-without-validation", message, fix, serious=serious)
            return
