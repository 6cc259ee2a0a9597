"""A chain of jobs, one batch and one event at a time. It shares no code with `sc.timing`."""

from fractions import Fraction
from typing import NamedTuple

from hypothesis import strategies as st

import stepcalc as sc


class Item(NamedTuple):
    """A batch, or an event with its pause, that ends at a tick."""

    name: str
    tick: int
    seconds: Fraction


class NaiveJob(NamedTuple):
    start: int
    saved: int
    seconds: Fraction
    ending: str


def list_items(plan, seconds_each, pauses):
    """`seconds_each(tick)` gives a counter's name and its cost, for the batch after that tick."""
    events = list(plan.timeline())
    items = []
    for tick in range(plan.start.batches, plan.end.batches + 1):
        if tick > plan.start.batches:
            unit, cost = seconds_each(tick - 1)
            before, after = (getattr(plan.at(sc.batches(n)), unit) for n in (tick - 1, tick))
            items.append(Item("batch", tick, cost * (after - before)))
        for event in events:
            if event.at == tick:
                items.append(Item(event.name, tick, Fraction(pauses.get(event.name, 0))))
    return items


def run_jobs(plan, items, *, startup, limit, exit_pause=None):
    """The jobs, or None if the run never finishes. `exit_pause` turns on a save on exit."""
    update_ticks = {event.at for event in plan.events["optimizer/model"]}
    first_tick = plan.start.batches

    def resume_tick(done):
        """Gradients are not saved, so training goes on from the last update."""
        tick = items[done - 1].tick if done else first_tick
        return max([first_tick, *(update for update in update_ticks if update <= tick)])

    jobs = []
    done = 0
    while True:
        start = resume_tick(done)
        redone = [item for item in items[:done] if item.name == "batch" and item.tick > start]
        clock = startup + sum(item.seconds for item in redone)
        saved = done
        exits = []  # the items done, and the job's length, for each way to stop in time
        saved_tick = None
        for index in range(done, len(items)):
            item = items[index]
            clock += item.seconds
            if clock > limit:
                break
            is_last_of_tick = index + 1 == len(items) or items[index + 1].tick > item.tick
            if item.name == "checkpoint":
                saved = index + 1
                saved_tick = item.tick
                if item.tick in update_ticks:
                    exits.append((saved, clock))
            has_time = exit_pause is not None and clock + exit_pause <= limit
            if has_time and is_last_of_tick and item.tick in update_ticks - {saved_tick}:
                exits.append((index + 1, clock + exit_pause))
        else:
            return [*jobs, NaiveJob(start, resume_tick(saved), clock, "finished")]

        exits = [(count, length) for count, length in exits if resume_tick(count) > start]
        if exit_pause is not None and exits:
            done, length = exits[-1]
            jobs.append(NaiveJob(start, resume_tick(done), length, "saved"))
        elif saved > done:
            done = saved
            jobs.append(NaiveJob(start, resume_tick(done), limit, "killed"))
        else:
            return None


def cadences(units):
    return st.builds(sc.Amount, st.integers(1, 9), st.sampled_from(units))


@st.composite
def small_plans(draw, checkpoint_units=("updates", "batches")):
    batch = sc.Batch(draw(st.integers(1, 3)), accumulation=draw(st.integers(1, 3)))
    batch = draw(st.sampled_from([batch, {"0 updates": batch, "4 updates": sc.Batch(5)}]))
    events = {
        "checkpoint": draw(cadences(checkpoint_units)),
        "validation": draw(cadences(["updates", "batches"])),
    }
    order = draw(st.permutations(list(events)))
    run = sc.Run(
        data=sc.Data(draw(st.none() | st.integers(7, 40))),
        batch=batch,
        length=sc.updates(draw(st.integers(1, 30))),
        events={name: events[name] for name in order},
    )
    plan = sc.plan(run)
    saves = plan.events["checkpoint"]
    if saves and draw(st.integers(0, 3)) == 0:
        return sc.resume(plan, saves[0]).plan
    return plan
