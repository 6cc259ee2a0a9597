"""What `plot` draws, read back from matplotlib and compared with the plan."""

import io
import subprocess
import sys
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import stepcalc as sc
from stepcalc import testing
from stepcalc.frameworks import accelerate, lightning, transformers
from tests.helpers.builders import drawn_plan, simple_plan, ticks

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
fewer_examples = settings(max_examples=settings().max_examples // 4)
EVENTS = {"log": "7 updates", "checkpoint": sc.times(4)}


@pytest.fixture(autouse=True)
def _no_screen():
    mpl.use("agg")
    yield
    pyplot.close("all")


class Plot(NamedTuple):
    """The three axes of a plot, and ways to read them."""

    lr: Axes
    batch: Axes
    events: Axes

    @property
    def row_names(self):
        return texts(self.events.get_yticklabels())

    def event_x(self, name):
        """The x of a row's strokes, for each run that is drawn. A stroke has three points."""
        lines = [line for line in self.events.lines if line.get_label() == name]
        return [line.get_xdata()[::3].tolist() for line in lines]

    def render(self):
        self.lr.figure.savefig(io.BytesIO(), format="png", dpi=30)


def draw(subject, **options):
    """Plot on a bare Figure, which is faster than pyplot's."""
    return Plot(*sc.plot(subject, axes=Figure().subplots(3, sharex=True), **options))


def guide_x(axes, label):
    """The x of the vertical lines that have this label."""
    guides = [lines for lines in axes.collections if lines.get_label() == label]
    return [bottom[0] for lines in guides for bottom, _ in lines.get_segments()]


def height_at(line, x):
    """The height of a step line just after x."""
    index = line.get_xdata().searchsorted(x, "right") - 1
    return line.get_ydata()[index]


def texts(artists):
    return [text.get_text() for text in artists]


def distinct_ticks(plan, name):
    return sorted(set(ticks(plan.events[name])))


def assert_drawn_exactly(plan, plot):
    """The run that is drawn last, with x in batches, has the plan's learning rates and events."""
    all_ticks = range(plan.start.batches, plan.end.batches + 1)
    last_lines = {line.get_label(): line for line in plot.lr.lines}
    for optimizer, line in last_lines.items():
        lrs = [plan.lr(sc.batches(tick), optimizer) for tick in all_ticks]
        assert [height_at(line, tick) for tick in all_ticks] == pytest.approx(lrs)
    for name in plot.row_names:
        assert plot.event_x(name)[-1] == distinct_ticks(plan, name)


@fewer_examples
@given(testing.runs())
def test_a_short_run_is_drawn_exactly(run):
    plan = drawn_plan(run)
    plot = draw(plan, x="batches", events=list(plan.events))
    assert_drawn_exactly(plan, plot)
    samples = [plan.at(sc.updates(update)).samples for update in range(plan.end.updates + 1)]
    assert all(np.diff(samples) <= plot.batch.lines[0].get_ydata().max())


@fewer_examples
@given(testing.runs(), st.sampled_from(["0%", "40%", "100%"]), st.integers(1, 3))
def test_a_resume_lies_over_the_whole_original(run, when, micro):
    plan = drawn_plan(run)
    try:
        resume = sc.resume(plan, when, batch=sc.Batch(micro))
    except sc.ConfigError:  # the new batch does not suit the run
        resume = sc.resume(plan, when)
    plot = draw(resume, x="batches")
    assert_drawn_exactly(resume.plan, plot)
    for name in plot.row_names:
        original, _ = plot.event_x(name)
        assert original == distinct_ticks(plan, name)
    assert guide_x(plot.lr, "resume") == [resume.plan.start.batches]


@pytest.mark.parametrize(
    "unit", ["batches", "updates", "steps", "samples", "tokens", "epochs", "model steps"]
)
def test_x_is_in_any_unit(unit):
    batch = sc.Batch(2, accumulation=3, sequence_length=16)
    plan = simple_plan(101, batch, "3 epochs", events=EVENTS)
    plot = draw(plan, x=unit)
    assert plot.event_x("log") == [plan.events["log"].to_numpy(unit).tolist()]
    for axes in plot:
        assert guide_x(axes, "epoch end") == plan.events["epoch_end"].to_numpy(unit).tolist()


def test_short_updates_are_dots_below_the_full_size():
    plan = simple_plan(100, sc.Batch(8, accumulation=4), "2 epochs")
    line, dots = draw(plan).batch.lines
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
    lr = sc.lr.cosine(1.0, warmup="20 updates")
    plan = simple_plan(10**6, phases, "1e12 updates", lr=lr, events=events)
    plot = draw(plan)
    assert [height_at(plot.lr.lines[0], x) for x in (0, 10, 20)] == [0, 0.5, 1]
    assert [height_at(plot.batch.lines[0], 10**9 + x) for x in (-1, 0, 2, 3)] == [2, 64, 64, 4]

    (burst,) = plot.event_x("burst")
    assert (burst[0], burst[-1]) == (5e11, 5.1e11)
    (logs,) = plot.event_x("log")
    assert (logs[0], logs[-1]) == (10, 1e12)
    assert all(x % 10 == 0 for x in logs)
    assert np.diff(logs).max() <= 1e12 / 1000

    assert max(len(line.get_xdata()) for axes in plot for line in axes.lines) < 15_000
    assert len(guide_x(plot.lr, "every 200,000 epochs")) == plan.end.epoch // 200_000


def test_many_cycles_fill_a_band_and_do_not_alias():
    plan = simple_plan(None, length="1e12 updates", lr=sc.lr.cosine(1.0, cycles=10**9))
    lrs = draw(plan).lr.lines[0].get_ydata()
    assert all(np.ptp(part) > 0.9 for part in np.array_split(lrs, 50))


def test_events_too_irregular_to_count_are_drawn():
    intervals = [1_000_003, 999_983, 777_767]
    in_samples = sc.samples(2 * intervals[0])  # a batch has two
    cadence = sc.every(in_samples) | sc.updates(intervals[1]) | sc.batches(intervals[2])
    plan = simple_plan(None, sc.Batch(2), "1e15 updates", events={"odd": cadence})
    with pytest.raises(sc.NotModelled):
        len(plan.events["odd"])

    (positions,) = draw(plan).event_x("odd")
    assert positions[0] == min(intervals)
    for x in positions:
        assert any(x % interval == 0 for interval in intervals)


def test_a_zoom_is_sampled_afresh():
    plan = simple_plan(None, length="1e12 updates", events=EVENTS)
    plot = draw(plan, start="7e11 updates", until="700000000020 updates")
    assert plot.event_x("log") == [[7e11, 7e11 + 7, 7e11 + 14]]
    assert texts(plot.events.texts) == ["none"]  # no checkpoint is in view
    plot.render()


def test_a_zoom_covers_both_runs_of_a_resume():
    resume = sc.resume(
        simple_plan(100, sc.Batch(2), events=EVENTS), "20 updates", batch=sc.Batch(1)
    )
    original, resumed = draw(resume, start="14 updates", until="60 updates").event_x("log")
    assert original == list(range(14, 51, 7))
    assert resumed == list(range(21, 61, 7))
    assert draw(resume, until="10 updates").event_x("log") == [[7]]


def test_each_optimizer_has_a_line_and_only_a_sparse_one_a_row():
    optimizers = [
        sc.Optimizer("critic", lr=0.4),
        sc.Optimizer("generator", lr=0.1, every="5 updates"),
    ]
    plot = draw(simple_plan(optimizers=optimizers))
    first_lrs = {line.get_label(): height_at(line, 0) for line in plot.lr.lines}
    assert first_lrs == {"critic": 0.4, "generator": 0.1}
    assert texts(plot.lr.get_legend().get_texts())[:2] == ["lr of critic", "lr of generator"]
    assert plot.row_names == ["optimizer/generator"]


def test_an_event_that_only_sounds_built_in_has_a_row_even_at_every_update():
    names = ["my_scheduler_probe", "swap", "scheduler"]
    plan = simple_plan(lr=sc.lr.linear(1.0), events=dict.fromkeys(names, "1 update"))
    assert draw(plan).row_names == names


def test_an_empty_run_with_nothing_to_show_says_so():
    plot = Plot(*sc.plot(simple_plan(None, length="1 sample")))
    assert texts(plot.lr.texts) == ["no learning rate is known"]
    assert texts(plot.batch.texts) == []
    assert texts(plot.events.texts) == ["no events"]
    plot.render()


def test_framework_plans_and_resumes_are_drawn():
    fit = lightning.plan(
        trainer={"max_epochs": 3},
        dataloader={"dataset_size": 200, "batch_size": 2},
        checkpoint={"every_n_train_steps": 30},
        accumulation_scheduler={1: 4},
    )
    args = {"save_steps": 10, "logging_steps": 4}
    trainer = transformers.plan(args=args, dataset_size=200, world_size=2)
    plans = [
        fit,
        trainer,
        accelerate.plan(args={}, dataset_size=200),
        sc.device_calls(trainer).plan,
    ]
    for plan in plans:
        assert_drawn_exactly(plan, draw(plan, x="batches"))

    batch_line = draw(fit, x="epochs").batch.lines[0]
    assert batch_line.get_xydata().tolist() == [[0, 2], [1, 8], [3, 8]]

    resumes = [
        lightning.resume(fit, fit.events["checkpoint"][1]),
        transformers.resume(trainer, trainer.events["checkpoint"][1], world_size=1),
    ]
    for resume in resumes:
        assert_drawn_exactly(resume.plan, draw(resume, x="batches"))


def test_names_are_shown_as_they_are():
    name = r"_$\nosuch$"  # matplotlib would hide it from a legend, and fail to typeset it
    optimizers = [sc.Optimizer(name, lr=0.1), sc.Optimizer("other", lr=0.2)]
    plan = simple_plan(length=sc.steps(9, name), optimizers=optimizers, events={name: "2 updates"})
    plot = Plot(*sc.plot(plan, x=f"{name} steps"))
    plot.render()
    assert name in plot.lr.get_title()
    assert name in plot.lr.get_legend().get_texts()[0].get_text()
    assert name in plot.events.get_xlabel()
    assert plot.row_names == [name]


def test_the_users_style_is_followed_and_left_alone():
    with mpl.style.context("dark_background"):
        style = dict(mpl.rcParams)
        plot = Plot(*sc.plot(simple_plan(lr=0.1)))
        first_color = style["axes.prop_cycle"].by_key()["color"][0]
        assert mpl.colors.same_color(plot.lr.lines[0].get_color(), first_color)
        guide_rgb = plot.lr.collections[0].get_color()[0][:3]
        assert mpl.colors.same_color(guide_rgb, "white")
        assert dict(mpl.rcParams) == style


@pytest.mark.parametrize(
    ("options", "message"),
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
def test_bad_input_names_the_fix_and_leaves_no_figure(options, message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.plot(simple_plan(events=EVENTS), **options)
    assert not pyplot.get_fignums()


def test_a_run_must_be_planned_first():
    with pytest.raises(sc.ConfigError, match=r"sc\.plan\(run\)"):
        sc.plot(simple_plan().run)


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        sc.plot(simple_plan())


def test_matplotlib_is_not_loaded_until_something_is_drawn():
    code = "import sys, stepcalc; stepcalc.plot; print('matplotlib' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "False"
