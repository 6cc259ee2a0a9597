"""What `plot` draws, read back from matplotlib and held against the plan."""

import io
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure

import stepcalc as sc
from stepcalc import testing
from stepcalc.frameworks import accelerate, lightning, transformers
from stepcalc.planning.plan import internals
from tests.helpers.builders import drawn_plan, plan_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
FEWER = settings(max_examples=settings().max_examples // 4)
EVENTS = {"log": "7 updates", "checkpoint": sc.times(4)}


@pytest.fixture(autouse=True)
def _no_screen():
    mpl.use("agg")
    yield
    pyplot.close("all")


def drawn(subject, **more):
    return sc.plot(subject, axes=Figure().subplots(3, sharex=True), **more)


def render(axes):
    axes[0].figure.savefig(io.BytesIO(), format="png", dpi=30)


def marks(axes, name):
    """The x of a row's ticks, for each run that is drawn."""
    return [line.get_xdata()[::3].tolist() for line in axes.lines if line.get_label() == name]


def guides(axes, label):
    return [
        start[0]
        for lines in axes.collections
        if lines.get_label() == label
        for start, _ in lines.get_segments()
    ]


def shown(line, x):
    """The height of a step line just after x."""
    return line.get_ydata()[line.get_xdata().searchsorted(x, "right") - 1]


def texts(artists):
    return [text.get_text() for text in artists]


def assert_drawn_exactly(plan, panels, lane):
    rate, _, events = panels
    ticks = range(plan.start.batches, plan.end.batches + 1)
    for name, line in {line.get_label(): line for line in rate.lines}.items():
        assert [shown(line, tick) for tick in ticks] == pytest.approx(
            [plan.lr(sc.batches(t), name) for t in ticks]
        )
    for name in texts(events.get_yticklabels()):
        assert marks(events, name)[lane] == sorted({event.at for event in plan.events[name]})


@FEWER
@given(testing.runs())
def test_a_short_run_is_drawn_exactly(run):
    plan = drawn_plan(run)
    panels = drawn(plan, x="batches", events=list(plan.events))
    assert_drawn_exactly(plan, panels, 0)
    sizes = np.diff(
        internals(plan).clock.values_at(
            "samples", internals(plan).clock.updates.nth(np.arange(1, plan.end.updates + 1))
        )
    )
    assert all(sizes <= panels[1].lines[0].get_ydata().max())


@FEWER
@given(testing.runs(), st.sampled_from(["0%", "40%", "100%"]), st.integers(1, 3))
def test_a_resume_lies_over_the_whole_original(run, when, micro):
    plan = drawn_plan(run)
    try:
        again = sc.resume(plan, when, batch=sc.Batch(micro))
    except sc.StepcalcError:
        again = sc.resume(plan, when)
    panels = drawn(again, x="batches")
    assert_drawn_exactly(again.plan, panels, 1)
    for name in texts(panels[2].get_yticklabels()):
        assert marks(panels[2], name)[0] == sorted({event.at for event in plan.events[name]})
    assert guides(panels[0], "resume") == [again.plan.start.batches]


@pytest.mark.parametrize(
    "unit", ["batches", "updates", "steps", "samples", "tokens", "epochs", "model steps"]
)
def test_x_is_in_any_unit(unit):
    plan = plan_of(101, sc.Batch(2, accumulation=3, sequence_length=16), "3 epochs", events=EVENTS)
    panels = drawn(plan, x=unit)
    assert marks(panels[2], "log") == [plan.events["log"].to_numpy(unit).tolist()]
    assert all(
        guides(axes, "epoch end") == plan.events["epoch_end"].to_numpy(unit).tolist()
        for axes in panels
    )


def test_short_updates_are_dots_below_the_full_size():
    line, dots = drawn(plan_of(100, sc.Batch(8, accumulation=4), "2 epochs"))[1].lines
    assert set(line.get_ydata()) == {32}
    assert dots.get_xydata().tolist() == [[4, 4], [8, 4]]


def test_a_huge_run_keeps_its_corners_in_few_points():
    phases = {
        "0 updates": sc.Batch(2),
        "1e9 updates": sc.Batch(64),
        "1000000003 updates": sc.Batch(4),
    }
    events = {
        "log": "10 updates",
        "burst": sc.every("1 update", start="5e11 updates", until="5.1e11 updates"),
    }
    plan = plan_of(
        10**6, phases, "1e12 updates", lr=sc.lr.cosine(1.0, warmup="20 updates"), events=events
    )
    panels = rate, batch, rows = drawn(plan)
    assert [shown(rate.lines[0], n) for n in (0, 10, 20)] == [0, 0.5, 1]
    assert [shown(batch.lines[0], 10**9 + n) for n in (-1, 0, 2, 3)] == [2, 64, 64, 4]
    (logs,), (burst,) = marks(rows, "log"), marks(rows, "burst")
    assert (logs[0], logs[-1], burst[0], burst[-1]) == (10, 1e12, 5e11, 5.1e11)
    assert not any(np.array(logs) % 10)
    assert np.diff(logs).max() <= 1e12 / 1000
    assert max(len(line.get_xdata()) for axes in panels for line in axes.lines) < 15_000
    assert len(guides(rate, "every 200,000 epochs")) == plan.end.epoch // 200_000


def test_many_cycles_fill_a_band_and_do_not_alias():
    curve = sc.lr.cosine(1.0, cycles=10**9)
    heights = drawn(plan_of(sc.Data(), length="1e12 updates", lr=curve))[0].lines[0].get_ydata()
    assert all(np.ptp(part) > 0.9 for part in np.array_split(heights, 50))


def test_events_too_irregular_to_count_are_drawn():
    strides = 1_000_003, 999_983, 777_767
    cadence = sc.every(sc.samples(2 * strides[0])) | sc.updates(strides[1]) | sc.batches(strides[2])
    plan = plan_of(sc.Data(), length="1e15 updates", events={"odd": cadence})
    with pytest.raises(sc.NotModelled):
        len(plan.events["odd"])
    (found,) = marks(drawn(plan)[2], "odd")
    assert found[0] == min(strides)
    assert all(any(x % stride == 0 for stride in strides) for x in found)


def test_a_zoom_is_sampled_afresh():
    plan = plan_of(sc.Data(), length="1e12 updates", events=EVENTS)
    panels = drawn(plan, start="7e11 updates", until="700000000020 updates")
    assert marks(panels[2], "log") == [[7e11, 7e11 + 7, 7e11 + 14]]
    assert texts(panels[2].texts) == ["none"]
    render(panels)


def test_a_zoom_covers_both_runs_of_a_resume():
    again = sc.resume(plan_of(100, sc.Batch(2), events=EVENTS), "20 updates", batch=sc.Batch(1))
    assert marks(drawn(again, start="14 updates", until="60 updates")[2], "log") == [
        [*range(14, 51, 7)],
        [*range(21, 61, 7)],
    ]
    assert marks(drawn(again, until="10 updates")[2], "log") == [[7]]


def test_each_optimizer_has_a_line_and_only_a_sparse_one_a_row():
    optimizers = [
        sc.Optimizer("critic", lr=0.4),
        sc.Optimizer("generator", lr=0.1, every="5 updates"),
    ]
    rate, _, events = drawn(plan_of(optimizers=optimizers))
    assert {line.get_label(): shown(line, 0) for line in rate.lines} == {
        "critic": 0.4,
        "generator": 0.1,
    }
    assert texts(rate.get_legend().get_texts())[:2] == ["lr of critic", "lr of generator"]
    assert texts(events.get_yticklabels()) == ["optimizer/generator"]


def test_an_empty_run_with_nothing_to_show_says_so():
    panels = sc.plot(plan_of(sc.Data(), length="1 sample"))
    assert [texts(axes.texts) for axes in panels] == [["no learning rate is known"], [], ["no events"]]
    render(panels)


def test_framework_plans_and_resumes_are_drawn():
    loader = {"dataset_size": 200, "batch_size": 2}
    saves = {"every_n_train_steps": 30}
    fit = lightning.plan(
        trainer={"max_epochs": 3},
        dataloader=loader,
        checkpoint=saves,
        accumulation_scheduler={1: 4},
    )
    trainer = transformers.plan(
        args={"save_steps": 10, "logging_steps": 4}, dataset_size=200, world_size=2
    )
    for plan in (
        fit,
        trainer,
        accelerate.plan(args={}, dataset_size=200),
        sc.device_calls(trainer).plan,
    ):
        assert_drawn_exactly(plan, drawn(plan, x="batches"), 0)
    assert drawn(fit, x="epochs")[1].lines[0].get_xydata().tolist() == [[0, 2], [1, 8], [3, 8]]
    for again in (
        lightning.resume(fit, fit.events["checkpoint"][1]),
        transformers.resume(trainer, trainer.events["checkpoint"][1], world_size=1),
    ):
        assert_drawn_exactly(again.plan, drawn(again, x="batches"), 1)


def test_names_are_shown_as_they_are():
    odd = r"_$\nosuch$"
    optimizers = [sc.Optimizer(odd, lr=0.1), sc.Optimizer("other", lr=0.2)]
    plan = plan_of(length=sc.steps(9, odd), optimizers=optimizers, events={odd: "2 updates"})
    panels = rate, _, events = sc.plot(plan, x=f"{odd} steps")
    render(panels)
    for text in (
        rate.title,
        rate.get_legend().get_texts()[0],
        events.xaxis.label,
        *events.get_yticklabels(),
    ):
        assert odd in text.get_text()


def test_the_users_style_is_followed_and_left_alone():
    with mpl.style.context("dark_background"):
        style = dict(mpl.rcParams)
        rate, _, _ = sc.plot(plan_of(lr=0.1))
        assert mpl.colors.same_color(
            rate.lines[0].get_color(), style["axes.prop_cycle"].by_key()["color"][0]
        )
        assert rate.collections[0].get_color()[0][:3].tolist() == [1, 1, 1]
        assert dict(mpl.rcParams) == style


@pytest.mark.parametrize(
    ("more", "says"),
    [
        ({"x": "update count"}, "not a unit"),
        ({"x": "tokens"}, "does not count tokens"),
        ({"events": ["logs"]}, "did you mean 'log'"),
        ({"events": "log"}, "must be a list"),
        ({"until": "2 epochs"}, "outside the plan"),
        ({"start": "5 updates", "until": "4 updates"}, "widen it"),
        ({"axes": [1, 2, 3]}, "three axes"),
    ],
)
def test_bad_input_names_the_fix_and_leaves_no_figure(more, says):
    with pytest.raises(sc.ConfigError, match=says):
        sc.plot(plan_of(events=EVENTS), **more)
    assert not pyplot.get_fignums()


def test_a_run_must_be_planned_first():
    with pytest.raises(sc.ConfigError, match=r"sc\.plan\(run\)"):
        sc.plot(plan_of().run)


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        sc.plot(plan_of())


def test_importing_stepcalc_does_not_load_matplotlib():
    code = "import sys, stepcalc; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
