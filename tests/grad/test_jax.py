"""`nonan.jax`."""

import dataclasses

import nonan
import numpy as np
import pytest
from grad.support import enable_x64, uniform
from nonan._stats import STATISTICS
from ops_table import OPS
from processes import run_python

jax = pytest.importorskip("jax")
jnp = jax.numpy

COMPLEX = ("mul_no_nan", "xlogy", "complex_div", "complex_abs", "weighted_mean", "normalize")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((it, "float64") for it in (*OPS, *STATISTICS)), *((it, "complex128") for it in COMPLEX)],
)
@pytest.mark.sweep(14)
def test_check_grads(name, dtype):
    from jax.test_util import check_grads

    count = OPS[name].arity if name in OPS else 1 if name in ("norm", "normalize") else 2
    rng = np.random.default_rng(0)
    with enable_x64(True):
        arrays = [jnp.asarray(uniform(rng, it, dtype)) for it in [(2, 3), (1, 3), ()][:count]]
        check_grads(getattr(nonan.jax, name), arrays, order=2)


def test_a_complex_gradient_is_the_conjugate_of_the_steepest_ascent():
    def body(z):
        return abs(z) ** 2

    assert nonan.grad(body)(3 + 4j) == pytest.approx(6 + 8j)
    assert jax.grad(nonan.jax.fuse(body))(3 + 4j) == pytest.approx(6 - 8j)


def test_the_arrays_of_a_registered_class_are_inside_the_formula():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Batch:
        pred: jax.Array
        target: jax.Array

    loss = nonan.jax.fuse(lambda it, mask: nonan.weighted_mean((it.pred - it.target) ** 2, mask))
    batch = Batch(jnp.zeros(2), jnp.array([-1, jnp.nan]))
    assert jax.grad(loss)(batch, jnp.array([True, False])).pred.tolist() == [2, 0]


def test_float64_is_float32_unless_it_is_enabled():
    total = nonan.jax.fuse(lambda x: (x.astype(float) * 3).sum())
    found = jax.value_and_grad(total)(jnp.ones(()))
    assert [(it.item(), it.dtype) for it in found] == [(3, jnp.float32)] * 2


def test_a_weakly_typed_scalar_stays_weak():
    scalar, x = jnp.asarray(2.0), jnp.ones(2, "bfloat16")
    functions = [
        lambda it: nonan.jax.xlogy(it, 3),
        nonan.jax.weighted_mean,
        nonan.jax.fuse(lambda it: it),
        nonan.jax.fuse(lambda it: (np.exp(it) * 2)[None].copy()),
    ]
    for function in functions:
        for run in function, jax.jit(function):
            assert (run(scalar) * x).dtype == x.dtype
            assert not run(scalar.astype("float32")).weak_type
    assert nonan.jax.fuse(lambda it, x: it[None] * x)(scalar, x).dtype == x.dtype
    assert not nonan.jax.fuse(lambda it: it.astype("float32"))(scalar).weak_type
    assert jax.grad(functions[0])(scalar) == pytest.approx(np.log(3))


def test_xla_gets_the_whole_formula():
    compiled = jax.jit(jax.grad(lambda x: nonan.jax.weighted_mean(x, x > 0))).lower(jnp.ones(3))
    assert "custom_call" not in compiled.as_text()


def test_under_scan_checkpoint_and_strict_promotion():
    root = nonan.jax.fuse(lambda x, mask: nonan.weighted_sum(np.sqrt(x), mask))

    def total(rows):
        step = jax.checkpoint(lambda sum, row: (sum + root(row, row > 0), None))
        return jax.lax.scan(step, 0.0, rows)[0]

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.grad(total)(jnp.array([[0.0, 4], [-1, 1]]))
    assert found.tolist() == [[0, 0.25], [0, 0.5]]


def test_on_several_devices():
    code = """
        import jax, nonan.jax
        from jax.sharding import PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
        loss = nonan.jax.fuse(lambda w, x: nonan.weighted_sum(w * x, x == x))
        x = jax.numpy.array([1, float("nan"), 2, 4])
        for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
            with set_mesh(jax.make_mesh((2,), ("i",), (kind,))):
                spread = jax.device_put(x, P("i"))
                each = lambda w, x: jax.lax.psum(loss(w, x), "i")
                mapped = jax.shard_map(each, in_specs=(P(), P("i")), out_specs=P())
                print(*(jax.jit(jax.grad(it))(1.0, spread) for it in (loss, mapped)))
    """
    assert run_python(code, JAX_PLATFORMS="cpu").split() == ["7.0"] * 4


def test_a_plain_function_points_here():
    with pytest.raises(TypeError, match=r"nonan\.jax"):
        jax.grad(nonan.weighted_mean)(jnp.ones(2))
