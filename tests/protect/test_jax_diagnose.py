"""`nonan.jax.diagnose`."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from nonan.jax import diagnose  # noqa: E402

jnp, lax, nan, inf = jax.numpy, jax.lax, np.nan, np.inf


def summary(report):
    return [
        (it.op, it.phase, it.count, it.reaches_result, it.reaches_gradient, it.cured)
        for it in report.findings
    ]


def vector(*values):
    return np.float32(values)


def test_the_nan_that_matters_is_told_from_one_that_came_first():
    def loss(x):
        harmless = jnp.where(x > 0, jnp.log(x), 0)
        return (harmless + jnp.where(x > 0, jnp.sqrt(x), 0)).sum()

    report = diagnose(loss, vector(-1, -4, 4))
    assert (summary(report), report.harmless) == ([("sqrt", "forward", 2, False, True, True)], 1)
    (finding,) = report.findings
    assert (finding.location.file, finding.operands) == (__file__, (-1,))
    assert "jnp.sqrt(x)" in finding.location.code
    assert f"test_jax_diagnose.py:{finding.location.line}" in str(report)


def test_the_report_is_false_if_none_matters():
    report = diagnose(lambda x: jnp.where(x > 0, jnp.log(x), 0).sum(), vector(-1, -4, 4))
    assert (bool(report), report.harmless) == (False, 1)


def test_a_pole_is_cured_only_where_it_is_masked():
    def loss(x):
        masked = jnp.where(x > 0, jnp.log(x), 0)
        return (masked + jnp.exp(jnp.log(4 - x))).sum()

    report = diagnose(loss, vector(0, 1, 4))
    masked, used = sorted(report.findings, key=lambda it: it.location.line)
    assert (masked.cured, used.cured, report.harmless) == (True, False, 0)
    assert ["mask it with `where`" in str(it) for it in (masked, used)] == [False, True]


def test_a_root_that_is_no_norm_is_not_said_to_be_cured():
    report = diagnose(lambda x: ((x**3) ** (1 / 3)).sum(), vector(0, 1, 4))
    assert [(it.op, it.cured) for it in report.findings] == [("pow", False), ("integer_pow", False)]


def test_an_argument_is_a_place_and_has_its_name():
    def loss(w, batch, *, mode):
        return jnp.where(batch["keep"], w * batch["x"] + batch["unused"][2], 0).sum()

    batch = {"x": vector(1, nan, 2), "keep": vector(1, 0, 1) > 0, "unused": vector(inf, 1, 1)}
    report = diagnose(loss, vector(1, 1, 1), batch, mode="train")
    assert summary(report) == [("batch['x']", "argument", 1, False, True, True)]
    assert report.harmless == 1


def test_one_that_reaches_the_result_is_not_cured_and_has_its_own_operands():
    def loss(x):
        return (jnp.where(x > -2, jnp.log(x), 0) + jnp.where(x > 0, jnp.log1p(x), 0)).sum()

    report = diagnose(loss, vector(-4, -0.5, 4))
    assert summary(report) == [("log", "forward", 1, True, False, False)]
    assert report.findings[0].operands == (-0.5,)
    assert "In 1 other place one arises and reaches neither" in str(report)


def test_two_that_reach_one_gradient_are_judged_apart():
    def loss(x):
        return (jnp.where(x > 9, x * vector(nan, 1, 1), 0) + jnp.sqrt(x)).sum()

    assert summary(diagnose(loss, vector(0, 1, 4))) == [
        ("a constant", "forward", 1, False, True, True),
        ("sqrt", "backward", 1, False, True, False),
    ]


def test_it_sees_into_loops_and_calls_and_adds_up_their_turns():
    @jax.checkpoint
    def turn(total, x):
        return total + jax.jit(jnp.exp)(x), None

    report = diagnose(lambda x: lax.scan(turn, 0.0, x)[0], vector(1, 100, 200))
    assert summary(report) == [("exp", "forward", 2, True, True, False)]
    assert "jnp.exp" in report.findings[0].location.code


def test_an_overflow_in_a_product_shows_its_largest_terms():
    (finding,) = diagnose(lambda x: x @ vector(1, 1e20, 2), vector(3, 1e30, 1)).findings
    assert (finding.op, finding.value) == ("dot_general", inf)
    assert finding.operands == pytest.approx((1e30, 1e20))


def test_an_op_that_protect_cannot_see_inside_is_named():
    @jax.custom_vjp
    def kernel(x):
        return x * x

    def backward(x, cotangent):
        return (jax.pure_callback(lambda *it: 2 * np.multiply(*it), x, x, cotangent),)

    kernel.defvjp(lambda x: (x * x, x), backward)
    report = diagnose(lambda x: jnp.where(x > 0, kernel(x), 0).sum(), vector(1, nan, 2))
    assert summary(report) == [("x", "argument", 1, False, True, False)]
    assert [it.op for it in report.opaque] == ["kernel"]


def test_an_op_with_integer_results_and_data_that_python_reads():
    def loss(w, x):
        return jnp.sqrt(lax.top_k(w, 3)[0])[~jnp.isnan(x)][lax.top_k(w, 1)[1] - 2].sum()

    report = diagnose(loss, vector(-1, 1, 4), jnp.array([1, 1, nan]))
    assert summary(report) == [("sqrt", "forward", 1, False, True, True)]


def test_errors_name_their_cause():
    with pytest.raises(TypeError, match=r"real floating scalar, not float32\[3\]"):
        diagnose(jnp.sin, vector(1, 2, 3))
    with pytest.raises(TypeError, match=r"not tuple.*\[0\]"):
        diagnose(lambda x: (x, x), 1.0)
    with pytest.raises(TypeError, match="takes a function"):
        diagnose(jnp.ones(()))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: diagnose(jnp.sin, x))(1.0)
