"""A sample of each long check of `nonan.jax.protect`. `make verify` runs them whole."""

import re
from pathlib import Path

import pytest

jax = pytest.importorskip("jax")

from protect import jax_primitives, jax_programs, jax_transformations  # noqa: E402

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((it, "reverse") for it in ["cond", "shard_map"]),
        ("div", "second"),
        ("reduce_window", "forward"),
    ],
)
@pytest.mark.sweep(3)
def test_a_primitive_has_the_three_properties(name, mode):
    assert jax_primitives.check(name, mode) == []


def test_the_sweep_fails_for_plain_jax_and_for_nan_to_num():
    def hiding(loss):
        return lambda w, samples, keep: loss(w, jax.numpy.nan_to_num(samples, False, 1, 1, 1), keep)

    _, harmless, stays = jax_primitives.PROPERTIES
    assert jax_primitives.check("sin", "reverse", lambda it: it) == [harmless]
    assert stays in jax_primitives.check("sin", "reverse", hiding)


def test_the_manual_lists_the_primitives_that_do_not_hold():
    page = (TESTS.parent / "docs" / "protect-jax.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([\w-]+)` \| reverse", page, re.M)) == jax_primitives.KNOWN.keys()


@pytest.mark.parametrize(
    "name",
    [
        "grad with scan of checkpoint",
        "grad with custom_vjp",
        "grad with convolution",
        "while_loop",
    ],
)
@pytest.mark.sweep(2)
def test_a_transformation(name):
    jax_transformations.check(name)


def test_training_reaches_the_weights_of_a_run_on_cleaned_data():
    jax_programs.check(jax_programs.recurrent_network)
