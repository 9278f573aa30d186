"""A sample of each long check of `nonan.jax.protect`. `make verify` runs them whole."""

import re
from pathlib import Path

import pytest
from processes import run_python

jax = pytest.importorskip("jax")

from protect import jax_primitives, jax_programs, jax_transformations  # noqa: E402

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((it, "reverse") for it in ["reduce_max", "triangular_solve", "swap"]),
        ("div", "second"),
        ("reduce_window", "forward"),
    ],
)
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
        "grad with cond",
        "grad with custom_vjp",
        "hessian with custom_jvp",
        "grad with convolution",
        "a row, masked outside",
        "while_loop",
    ],
)
def test_a_transformation(name):
    jax_transformations.check(name)


def test_on_two_devices():
    code = """
        import jax
        jax.config.update("jax_num_cpu_devices", 2)
        from protect.jax_transformations import check_on_devices
        check_on_devices("around shard_map", "Explicit")
    """
    run_python(f"\n        import sys; sys.path.append({str(TESTS)!r}){code}", JAX_PLATFORMS="cpu")


@pytest.mark.parametrize("name", ["force_field", "recurrent_network", "hidden_markov_model"])
def test_training_reaches_the_weights_of_a_run_on_cleaned_data(name):
    jax_programs.check(getattr(jax_programs, name))
