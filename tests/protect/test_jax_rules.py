"""What `nonan.jax.protect` promises of a derivative, and how it takes and returns values."""

import runpy
import sys

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from nonan.jax import _internals, protect  # noqa: E402
from protect import jax_roots, smooth  # noqa: E402
from protect.jax_support import assert_close, is_finite, new_ref, normal, spoiled  # noqa: E402

jnp, lax, nan, inf = jax.numpy, jax.lax, np.nan, np.inf


def total_root(x):
    return jnp.where(x > 0, jnp.sqrt(x), 0).sum()


def potential(x, offset=0):
    distances = jnp.sqrt(((x[:, None] - x) ** 2).sum(-1) + offset)
    return jnp.where(jnp.eye(2) == 0, 1 / distances, 0).sum()


def nested_logsumexp(x):
    return jax.nn.logsumexp(jax.nn.logsumexp(x + np.array([[-inf, -inf], [0, 0]]), 1))


def masked_layer(w):
    return jnp.where(np.array([True, False]), np.array([[2, 3], [nan, nan]]) @ w, 0).sum()


CURED = {
    "where": (total_root, [-1, 0, 4], [0, 0, 0.25]),
    "index": (lambda x: (x / np.array([0, 1]))[1], [1, 1], [0, 1]),
    "ldexp": (lambda x: total_root(jnp.ldexp(x, 2)), [-1, 1], [0, 1]),
    "masked row": (masked_layer, [1, 1], [2, 3]),
    "logsumexp": (nested_logsumexp, [[1, 1], [1, 1]], [[0, 0], [0.5, 0.5]]),
    "self-distances": (potential, [[0, 0], [3, 4]], [[0.048, 0.064], [-0.048, -0.064]]),
    "norm": (lambda x: jnp.cos(jnp.linalg.norm(x)), [0, 0], [0, 0]),
    "zero weight": (lambda x: jnp.sqrt(x) @ np.array([0, 2.0]), [0, 1], [0, 1]),
    "clip": (lambda x: jnp.arccos(jnp.clip(x, -1, 1)).sum(), [1, 2, 0], [0, 0, -1]),
}


@pytest.mark.parametrize("name", CURED)
@pytest.mark.sweep(3)
def test_a_zero_wins_in_both_modes(name):
    function, x, expected = CURED[name]
    x, expected = np.float32(x), np.float32(expected)
    assert not is_finite(jax.jit(jax.grad(function))(x))
    ours = protect(function)
    assert_close(jax.jit(lambda x: [jax.grad(ours)(x), jax.jacfwd(ours)(x)])(x), [expected] * 2)


def test_a_masked_root_adds_nothing_to_a_hessian():
    x = np.float32([[0, 0], [3, 4]])
    expected = jax.jit(jax.hessian(potential))(x, np.eye(2))
    assert_close(jax.jit(jax.hessian(protect(potential)))(x), expected)


def test_a_root_of_data_does_not_spoil_a_hessian():
    def loss(w, weights):
        return (jnp.sqrt(weights) * jnp.where(w > 0, jnp.sqrt(w), 0)).sum()

    found = jax.jit(jax.hessian(protect(loss)))(np.float32([-1, 1, 1]), np.float32([1, 0, 4]))
    assert_close(found, np.diag([0, 0, -0.5]))


@pytest.mark.parametrize("is_norm", [False, True])
def test_rule_3_on_smooth_functions(is_norm):
    case = next(it for it in smooth.cases(20) if it.is_norm == is_norm)
    jax_roots.check(case, *jax_roots.MODES[is_norm], jax.jit)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.cos(jnp.sqrt(x)),
        lambda x: lax.scan(lambda it, _: (jnp.cos(jnp.sqrt(it)), None), x, length=1)[0],
        lambda x: jnp.cbrt(x) ** 3,
        lambda x: jnp.sqrt(x) * jnp.sqrt(x),
        lambda x: jnp.cos(jnp.clip(jnp.sqrt(x), 0, 1)),
    ],
)
@pytest.mark.sweep(2)
def test_a_flat_step_after_a_root_proves_nothing(function):
    ours = protect(function)
    assert not np.isfinite(jax.jit(lambda x: [jax.grad(ours)(x), jax.jacfwd(ours)(x)])(0.0)).any()


@pytest.mark.parametrize(
    ("step", "slope"),
    [
        (jnp.sinc, -(np.pi**2) / 6),
        (lambda it: jax.nn.relu(it) ** 2, 1),
        (lambda it: jnp.cos(lax.clamp(0.0, it, 1.0)), -0.5),
        (lambda it: jnp.sort(jnp.stack([it, 0.0]))[1] ** 2, 1),
    ],
)
def test_a_tie_or_a_series_after_a_root_discards_nothing(step, slope):
    found = jax.jit(jax.grad(protect(lambda x: step(jnp.sqrt(x)))))(0.0)
    assert not np.isfinite(found) or np.isclose(found, slope)


def test_a_tie_before_a_root_invents_no_curvature():
    ours = protect(lambda x: jnp.cos(jnp.sqrt(jnp.maximum(x * x, 0))))
    slope, curvature = jax.jit(jax.value_and_grad(jax.grad(ours)))(0.0)
    assert slope == 0
    assert not np.isfinite(curvature) or np.isclose(curvature, -1)


def test_a_root_outside_keeps_its_nan_going_forwards():
    assert np.isnan(jax.jit(jax.jacfwd(lambda x: protect(jnp.cos)(jnp.sqrt(x))))(0.0))


def test_an_op_that_is_new_to_us_may_hide_a_root():
    root = jax.extend.core.Primitive("a_root_of_the_future")
    jax.interpreters.mlir.register_lowering(root, jax.interpreters.mlir.lower_fun(jnp.sqrt, False))
    root.def_abstract_eval(lambda x: x)
    jax.interpreters.ad.defjvp(root, lambda tangent, x: tangent * (0.5 / jnp.sqrt(x)))
    ours = protect(lambda x: jnp.cos(root.bind(x)))
    assert np.isnan(jax.jit(jax.jacfwd(ours))(0.0))


def test_a_change_in_the_private_names_of_jax_breaks_only_protect(monkeypatch):
    for name in [it for it in sys.modules if it.startswith("nonan.jax._protect")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("jax._src.core.mapped_aval")
    monkeypatch.delattr("nonan.jax._protect", raising=False)
    internals = runpy.run_path(_internals.__file__)
    monkeypatch.setattr(_internals, "_LOST", internals["_LOST"])
    module = runpy.run_path(sys.modules["nonan.jax"].__file__)
    assert module["fuse"](lambda x: x + 1)(jnp.zeros(())) == 1
    for name in "protect", "diagnose":
        with pytest.raises(ImportError, match=f"do not work with JAX {jax.__version__}"):
            module[name](total_root)


def test_a_zero_wins_in_each_term_of_a_product():
    # The cotangent of the product is [inf, 1], and the infinity meets a zero in one term only.
    matrix = np.float32([[0, 1], [1, 0], [0, 2]])
    gradient = jax.grad(protect(lambda x: jnp.sqrt(x @ matrix).sum()))
    for dtype in "float32", "float16":
        matrix = matrix.astype(dtype)
        assert jax.jit(gradient)(np.array([0.25, 0, 0], dtype)).tolist() == [1, inf, 2]


def test_a_loss_that_is_not_finite_gets_the_gradient_of_jax():
    def loss(x):
        return total_root(x[:2]) + jnp.log(x[2])

    x = np.float32([[-1, 4, 0], [-1, 4, 2]])
    found = jax.jit(jax.vmap(jax.grad(protect(loss))))(x)
    np.testing.assert_array_equal(found, [[nan, 0.25, inf], [0, 0.25, 0.5]])


def test_examples_that_share_weights_keep_their_own_nans():
    def loss(w, x, keep):
        return jnp.where(keep, jnp.tanh(x @ w), 0).sum()

    keep, w, x = np.array([True, False]), normal(3), normal(2, 3)
    each = jax.jit(jax.vmap(jax.grad(protect(loss)), (None, None, 0)))
    found = each(w, spoiled(x, keep), np.stack([keep, ~keep]))
    assert_close(found[0], jax.jit(jax.grad(loss))(w, x, keep))
    assert np.isnan(found[1]).all()


def test_pytrees_and_static_arguments_pass_through():
    def function(params, mode, *, power):
        assert (mode, params["count"], type(power)) == ("train", 2, int)
        total = total_root(params["x"]) ** power
        return total, {"name": mode, "signs": params["x"] > 0, "none": None}

    def gradient(x):
        def run(x):
            total, extra = protect(function)({"x": x, "count": 2}, "train", power=2)
            assert (extra["name"], extra["none"]) == ("train", None)
            return total, extra["signs"]

        return jax.grad(run, has_aux=True)(x)

    assert_close(jax.jit(gradient)(np.float32([-1, 4])), (np.float32([0, 1]), np.arange(2) > 0))
    assert protect(function).__name__ == "function"


def test_values_keep_their_bits_and_types():
    def function(x):
        return x * inf, jnp.asarray(2.0) * 3, x.astype("bfloat16")

    x = jnp.array([0.0, -1.0])
    for found in protect(function)(x), jax.vjp(protect(function), x)[0]:
        assert list(map(jax.typeof, found)) == list(map(jax.typeof, function(x)))
        assert [it.tobytes() for it in found] == [it.tobytes() for it in function(x)]


def test_outside_jit_the_data_may_be_read():
    def loss(w, x):
        return jnp.sin(w * x)[~jnp.isnan(x)].sum() if len(x) and x[0] > 0 else 0.0

    assert_close(jax.grad(protect(loss))(0.0, jnp.array([2, nan])), 2.0)


def test_outside_jit_the_function_runs_once_and_its_effects_stay_in_their_loops():
    batches, kept, seen = iter(np.float32([[1, nan], [10, nan], [100, nan]])), [], []

    def loss(w):
        kept.append(x := jax.nn.relu(jnp.asarray(next(batches))))
        lax.fori_loop(0, 2, lambda *_: jax.debug.callback(lambda: seen.append(0)), None)
        return (w * x[~jnp.isnan(x)]).sum()

    assert protect(loss)(1.0) == 1
    jax.effects_barrier()
    assert (kept[0][0], len(seen)) == (1, 2)
    assert jax.value_and_grad(protect(loss))(1.0) == (10, 10)


def test_a_backward_rule_gets_its_constants_as_arrays_of_jax():
    op = jax.custom_vjp(lambda x, table: x * table[0])
    op.defvjp(lambda *it: (op(*it), it[1]), lambda table, it: (it * table.at[0].get(), None))
    assert jax.jit(jax.grad(protect(lambda x: op(x, jnp.array([2.0, 3.0])))))(1.0) == 2


def test_a_module_that_is_a_pytree_keeps_its_parameters():
    model = protect(jax.tree_util.Partial(lambda w, x: total_root(w * x), np.float32([-1, 4])))
    (found,) = jax.tree.leaves(jax.jit(jax.grad(lambda it: it(1.0)))(model))
    assert found.tolist() == [0, 0.25]


def test_a_callback_runs_in_each_turn_of_a_loop():
    seen = []

    def function(x):
        def turn(total, _):
            jax.debug.callback(seen.append, x)
            return jnp.sqrt(total * x), None

        return lax.scan(turn, x, length=3)[0]

    jax.block_until_ready(jax.jit(jax.grad(protect(function)))(2.0))
    jax.effects_barrier()
    assert len(seen) == 3


def test_a_mask_may_be_a_factor_of_a_matrix_product():
    assert_close(
        jax.jit(jax.grad(protect(lambda x: (x > 0) @ x**2)))(np.float32([-1, 2])),
        np.float32([0, 4]),
    )


def test_a_callback_runs_once():
    seen = []

    def function(x):
        jax.debug.callback(seen.append, x)
        return total_root(x)

    jax.block_until_ready(jax.jit(jax.grad(protect(function)))(np.float32([0, 4])))
    jax.effects_barrier()
    assert len(seen) == 1


def test_strict_promotion_is_no_obstacle():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        function = protect(lambda x: total_root(x @ x))
        found = jax.jit(jax.grad(function))(np.float32([[2, 0], [0, 0]]))
    assert found.tolist() == [[1, 0], [0, 0]]


def test_errors_name_their_cause():
    with pytest.raises(TypeError, match=r"takes a function.*jax\.grad\(protect"):
        protect(jnp.ones(()))
    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"jnp\.where or lax\.cond"):
        jax.grad(protect(lambda x: x if x > 0 else -x))(1.0)
    ref = new_ref(1.0)
    with pytest.raises(TypeError, match=r"jax\.Ref from outside"):
        protect(lambda x: x * ref[...])(1.0)
