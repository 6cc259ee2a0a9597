"""The strategy for runs that a plain, hand-written loop can follow."""

from __future__ import annotations

from hypothesis import strategies as st

from stepcalc import lr
from stepcalc.amounts import Amount, updates
from stepcalc.model.cadences import every
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Run
from stepcalc.testing._values import EVENT_NAMES, MAX_DATASET_SIZE, batches, cached

_LENGTH_LIMITS = {"updates": 40, "epochs": 4}
_INTERVAL_LIMITS = {"updates": 7, "epochs": 2}


@st.composite
def simple_runs(draw: st.DrawFn, scale: int) -> Run:
    batch = draw(batches())
    data_scale = draw(st.sampled_from([1, scale]))
    data = _draw_dataset(draw, batch, data_scale)

    length = _draw_whole_amount(draw, _LENGTH_LIMITS)
    already_scaled = length.unit == "epochs" and data_scale == scale
    if not already_scaled:
        length = Amount(length.value * scale, length.unit)

    event_names = EVENT_NAMES[: draw(st.integers(1, len(EVENT_NAMES)))]
    events = {name: every(_draw_whole_amount(draw, _INTERVAL_LIMITS)) for name in event_names}
    optimizer = Optimizer("model", lr=draw(_learning_rates()))
    return Run(data=data, batch=batch, length=length, optimizers=[optimizer], events=events)


def _draw_dataset(draw: st.DrawFn, batch: Batch, scale: int) -> Data:
    samples = draw(st.integers(scale, MAX_DATASET_SIZE * scale))
    has_a_full_batch = samples >= batch.micro * batch.replicas
    if has_a_full_batch and draw(st.booleans()):
        return Data(samples, last_batch="drop")
    return Data(samples)


def _draw_whole_amount(draw: st.DrawFn, limit_by_unit: dict[str, int]) -> Amount:
    unit = draw(st.sampled_from(list(limit_by_unit)))
    return Amount(draw(st.integers(1, limit_by_unit[unit])), unit)


@cached
def _learning_rates() -> st.SearchStrategy[Curve]:
    peak = st.just(1.0)
    warmup = st.none() | st.integers(1, _INTERVAL_LIMITS["updates"]).map(updates)
    return st.one_of(
        st.builds(lr.constant, peak, warmup=warmup),
        st.builds(lr.linear, peak, warmup=warmup),
        st.builds(lr.cosine, peak, warmup=warmup),
    )
