"""Several named plans in one plot, and learning rates that are partly unknown."""

import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import stepcalc as sc
from stepcalc.frameworks import transformers
from stepcalc.planning.listed_lr import with_listed_lr
from tests.helpers.builders import simple_plan, stream_plan

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def draw(subject, **options):
    return sc.plot(subject, axes=Figure().subplots(3, sharex=True), **options)


def plan_with(micro):
    return simple_plan(48, sc.Batch(micro), "2 epochs", lr=0.1, events={"log": "4 updates"})


def colors(lines):
    return [mpl.colors.to_hex(line.get_color()) for line in lines]


def legend_labels(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


@pytest.mark.parametrize("count", [1, 3, 12])
def test_each_plan_has_its_name_and_one_colour_of_its_own_in_every_panel(count):
    panels = draw({f"plan {index}": plan_with(4) for index in range(count)})
    assert legend_labels(panels[0])[:count] == [f"plan {index}" for index in range(count)]
    key_colors = colors(panels[0].get_legend().get_lines()[:count])
    assert len(set(key_colors)) == count
    for axes in panels:
        assert colors(axes.lines) == key_colors

    widths = [line.get_linewidth() for line in panels[1].lines]
    assert widths == sorted(set(widths), reverse=True)  # equal lines do not hide each other


def test_plans_of_any_source_are_drawn_by_their_own_counters():
    trainer = transformers.plan(args={"logging_steps": 5, "max_steps": 10}, dataset_size=48)
    resume = sc.resume(plan_with(4), "10 updates")
    plans = {"trainer": trainer, "resumed": resume, "no log": stream_plan(5)}
    _, _, event_axes = draw(plans, x="samples", events=["log"])
    strokes = [line.get_xdata()[::3].tolist() for line in event_axes.lines]
    assert strokes == [[40, 80], [48, 64, 80, 96], []]


def test_a_plan_keeps_its_colour_in_a_zoom_that_leaves_another_out():
    plans = {"short": plan_with(8), "long": plan_with(2)}
    whole, _, _ = draw(plans)
    zoomed, _, _ = draw(plans, start="20 updates")
    assert colors(zoomed.lines) == colors(whole.lines)[1:]


def test_epoch_ends_are_drawn_only_where_the_plans_agree():
    plans = {"small": plan_with(2), "large": plan_with(8)}
    assert "epoch end" in legend_labels(draw(plans, x="samples")[0])
    assert "epoch end" not in legend_labels(draw(plans, x="updates")[0])


def test_dashes_tell_a_plans_optimizers_apart():
    optimizers = [sc.Optimizer("G", lr=0.1), sc.Optimizer("D", lr=0.2)]
    lr_axes, _, _ = draw({"plain": plan_with(2), "GAN": simple_plan(optimizers=optimizers)})
    assert [line.get_linestyle() for line in lr_axes.lines] == ["-", "-", "--"]
    assert legend_labels(lr_axes)[:4] == ["plain", "GAN", "lr of G", "lr of D"]


def test_any_name_is_shown_as_it_is():
    names = [r"_$\nosuch$", "epoch end"]
    lr_axes, _, _ = draw(dict.fromkeys(names, plan_with(2)))
    assert legend_labels(lr_axes) == [*names, "epoch end"]
    lr_axes.figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_an_error_names_the_plan_that_lacks_the_unit():
    with pytest.raises(sc.ConfigError, match=r"'endless'.*no epochs"):
        draw({"finite": plan_with(2), "endless": stream_plan()}, x="epochs")


def test_a_line_ends_where_the_learning_rate_is_unknown():
    plan = with_listed_lr(stream_plan(9, lr=sc.lr.linear(1.0)), "model", np.array([0.1, 0.5, 0.2]))
    lr_axes, _, _ = draw(plan)
    np.testing.assert_array_equal(lr_axes.lines[0].get_ydata()[:4], [0.1, 0.5, 0.2, np.nan])
    assert lr_axes.get_ylim()[1] == pytest.approx(0.55)

    lr_axes, _, _ = draw(plan, start="5 updates")
    assert [text.get_text() for text in lr_axes.texts] == ["no learning rate is known"]


@pytest.mark.parametrize("changes", [{}, {"batch": sc.Batch(3)}])
def test_a_title_says_resumed_once(changes):
    lr_axes, _, _ = draw(sc.resume(stream_plan(), "10 updates", **changes))
    assert lr_axes.get_title().count("resumed") == 1


def test_a_timing_is_progress_against_hours_with_the_lost_work_shaded():
    events = {"checkpoint": "3000 updates"}
    run = sc.Run(data=sc.Data(), batch=sc.Batch(2), length="7000 updates", events=events)
    timing = sc.timing(sc.plan(run), speed="1 s/update", job_limit="1 h")
    (axes,) = sc.plot(timing, x="samples")
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("hours", "samples")
    hours, samples = axes.lines[0].get_data()
    assert [value for hour, value in zip(hours, samples) if hour == 1][-2:] == [7200, 6000]
    assert samples[-1] == 14_000
    shaded = [path.get_extents().intervalx.tolist() for path in axes.collections[0].get_paths()]
    assert shaded == [pytest.approx([5 / 6, 1]), pytest.approx([11 / 6, 2])]
    with pytest.raises(sc.ConfigError, match="set_xlim"):
        sc.plot(timing, until="50%")
