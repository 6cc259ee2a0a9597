"""The releases of TRL that are planned, and those that are refused."""

import pytest

import stepcalc as sc
from stepcalc.frameworks import trl


def plan(trainer, version, **args):
    return trl.plan(trainer=trainer, args=args, dataset_size=64, version=version)


@pytest.mark.parametrize(
    ("trainer", "refused", "planned", "words"),
    [
        ("sft", "0.21.0", "0.22.0", "only the releases 0.22 to 1.17, and 1.20"),
        ("grpo", "1.18.0", "1.17.1", "only the releases"),
        ("grpo", "1.20.0.dev0", "1.20.0", "only the releases"),
        ("reward", "0.23.1", "0.24.0", "modelled from 0.24"),
        ("kto", "1.5.1", "1.6.0", "modelled from 1.6"),
        ("rloo", "0.26.0", "0.25.1", "counts each batch twice"),
        ("rloo", "0.26.2", "0.27.0", "use TRL 0.27 or later"),
    ],
)
def test_a_release_next_to_a_modelled_one_is_refused(trainer, refused, planned, words):
    assert plan(trainer, planned).end.updates > 0
    with pytest.raises(sc.NotModelled, match=words):
        plan(trainer, refused)


@pytest.mark.parametrize(
    ("trainer", "args"), [("sft", {"shuffle_dataset": True}), ("grpo", {"num_generations_eval": 2})]
)
def test_an_argument_that_came_later_is_an_error(trainer, args):
    assert plan(trainer, "0.26.0", **args).end.updates > 0
    with pytest.raises(sc.ConfigError, match=r"came after TRL 0\.25\.1; use TRL 0\.26"):
        plan(trainer, "0.25.1", **args)
