"""Arguments of Keras's fit, and what a plan predicts in the form of a recorded run."""

from hypothesis import strategies as st


def _optional(strategy):
    return st.none() | strategy


fit_arguments = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 4),
        "epochs": st.integers(0, 7),
        "initial_epoch": st.sampled_from([0, 0, 0, 1, 3]),
        "steps_per_epoch": _optional(st.integers(1, 9)),
        "validation_freq": _optional(st.integers(1, 3) | st.lists(st.integers(1, 8), max_size=3)),
        "validation_split": st.sampled_from([0.0, 0.0, 0.3]),
        "gradient_accumulation_steps": _optional(st.integers(2, 5)),
        "save_freq": _optional(st.just("epoch") | st.integers(1, 12)),
        "steps_per_execution": st.sampled_from([1, 1, 2, 3, 4]),
    }
)
dataset_sizes = st.integers(2, 24)


def predicted_events(plan, name):
    return [[event.at, event.step] for event in plan.events[name]]
