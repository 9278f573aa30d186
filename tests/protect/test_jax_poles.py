"""Rule 3 for `nonan.jax.protect` at poles and at roots that are no norms, and who is watched."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from jax.scipy import special  # noqa: E402
from nonan.jax import protect  # noqa: E402
from nonan.jax._protect import sites  # noqa: E402
from protect import chains, jax_roots, smooth  # noqa: E402
from protect.jax_support import assert_close  # noqa: E402

jnp, lax, inf = jax.numpy, jax.lax, np.inf
MASK, SCORES = np.float32([0, 1, 1]), np.float32([0.1, 0.5, -0.3])


def both_modes(function, x):
    ours = protect(function)
    return jax.jit(lambda x: [jax.grad(ours)(x), jax.jacfwd(ours)(x)])(np.float32(x))


def mixture(p):
    return jax.nn.logsumexp(jnp.log(p) + SCORES)


straight_sign = jax.custom_jvp(jnp.sign)
straight_sign.defjvps(lambda tangent, *_: tangent)


def kinds_of_sites(function):
    closed = jax.make_jaxpr(function)(SCORES)
    return [it.kind for it in jax.tree.leaves(sites.layout(closed, (True,)))]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.exp(jnp.log(x)),
        lambda x: 1 / (1 + 2 / x),
        lambda x: lax.rsqrt(x) ** -2,
        lambda x: jnp.exp(-lax.lgamma(x)),
        lambda x: jax.nn.sigmoid(special.logit(x)),
        lambda x: jnp.exp(jnp.linalg.slogdet(x * np.eye(4))[1] / 4),
        lambda x: (x**3) ** (1 / 3),
        lambda x: jnp.sqrt(1 - jnp.cos(x)),
        lambda x: jnp.sign(x) * jnp.exp(jnp.log(abs(x))),
        lambda x: (jnp.sign(x) * abs(x) ** (1 / 3)) ** 3,
        lambda x: 2 * jnp.sign(x) / (1 / abs(x)),
        lambda x: jnp.sqrt(jnp.sign(x) * x),
        lambda x: straight_sign(x) * jnp.sqrt(abs(x)) ** 2,
        lambda x: jnp.sign(x) * jnp.sqrt(x * x),
        lambda x: (1 + jnp.sign(x)) * (r := jnp.sqrt(x * x)) - r,
        lambda x: (jnp.sqrt(x * x) + jnp.sign(x)) ** 2 - jnp.sign(x) ** 2,
        lambda x: jnp.copysign(jnp.sqrt(x * x), x),
        lambda x: jnp.copysign(1.0, x) * jnp.sqrt(x * x),
        lambda x: jnp.where(x < 0, -(r := jnp.sqrt(x * x)), r),
        lambda x: jnp.where((r := jnp.sqrt(x * x)) > x, -r, r),
        lambda x: jnp.select([x < 0, x >= 0], [-(r := jnp.sqrt(x * x)), r]),
        lambda x: jnp.piecewise(x, [x < 0], [lambda x: -jnp.sqrt(x * x), lambda x: (x * x) ** 0.5]),
        lambda x: lax.cond(x < 0, jnp.negative, jnp.sin, jnp.sqrt(x * x)),
        lambda x: jnp.where(x < 0, x, jnp.sqrt(x * x)),
        lambda x: jnp.where(x < 0, jnp.exp(-(r := jnp.sqrt(x * x))), jnp.exp(r)),
        lambda x: lax.map(lambda r: jnp.where(x < 0, -r, r), jnp.sqrt(x * x)[None])[0],
        lambda x: jnp.ceil(x) * jnp.exp(jnp.log(x)),
        lambda x: lax.map(lambda it: (2 * jnp.floor(it) + 1) * jnp.sqrt(it * it), x[None])[0],
    ],
)
@pytest.mark.sweep(8)
def test_no_slope_is_invented(function):
    assert not np.isfinite(both_modes(function, 0)).any()


def modulus(x):
    return jnp.sqrt(x * x)


def unit(x, r):
    return jnp.where(r > 0, x / r, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: jnp.where(x < 0, -1, 1) * r,
        lambda x, r: unit(x, r) * jnp.sin(r),
        lambda x, r: ((x > 0) * 2 - 1) * r,
        lambda x, r: (1 - 2 * jnp.signbit(x)) * r,
        lambda x, r: (-1.0) ** (x**3 < 0).astype(int) * r,
        lambda x, r: jnp.where(x >= 0, r, 0) + jnp.where(x < 0, -r, 0),
        lambda x, r: jnp.stack([r, -r])[(x < 0).astype(int)],
        lambda x, r: lax.cond(x < 0, lambda: -1.0, lambda: 1.0) * r,
        lambda x, r: lax.map(lambda it: jnp.where(it, -1, 1) * r, x[None] < 0)[0],
        lambda x, r: lax.cond(r > 0, lambda: x / r, lambda: 0.0) * r,
        lambda x, r: jnp.nan_to_num(x / r) * r,
        lambda x, r: jnp.where(jnp.isfinite(x / r), x / r, 0) * r,
        lambda x, r: jnp.where(r > 0, 1 / r, 0) * x * r,
        lambda x, r: x * (jnp.tanh(r) / jnp.where(r == 0, 1, r)),
        lambda x, r: unit(x, r)[None] @ r[None],
        lambda x, r: jnp.tanh(r) * x / jnp.where(r == 0, 1, r),
        lambda x, r: x * r * jnp.where(r > 0, 1 / r, 0),
        lambda x, r: x / (r + (r == 0)) * jnp.sin(r),
        lambda x, r: x / jnp.maximum(r, r == 0) * jnp.sin(r),
        lambda x, r: x / (r + 1 - (r > 0)) * jnp.sin(r),
        lambda x, r: x / (r * (r > 0) + (r <= 0)) * jnp.sin(r),
        lambda x, r: unit(x, r) * jnp.arccos(jnp.clip(lax.rsqrt(1 + x * x), -1, 1)),
        lambda x, r: unit(x, r) * jnp.sqrt(jnp.maximum(x * x, 0)),
        lambda x, r: jnp.where(r > 1e-8, x / r, 0) * jnp.sin(r),
        lambda x, r: x / jnp.where(r < 1e-8, 1, r) * jnp.sin(r),
        lambda x, r: x / jnp.sqrt(jnp.where(x * x > 0, x * x, 1)) * r,
        lambda x, r: x * lax.rsqrt(x * x + (x * x == 0)) * r,
        lambda x, r: jnp.where(lax.stop_gradient(r) > 0, x / r, 0) * r,
    ],
)
@pytest.mark.sweep(8)
def test_a_norm_keeps_its_nan_beside_a_comparison_that_switches(function):
    assert np.isnan(both_modes(lambda x: function(x, modulus(x)), 0)).all()


TIED = [
    lambda x: jnp.sqrt(jnp.clip(x * x, 0)),
    lambda x: jnp.arccos(jnp.clip(jnp.cos(x), -1, 1)),
]


@pytest.mark.parametrize("tied", TIED)
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, r: jnp.sign(x) * r, np.nan),
        (lambda x, r: jnp.where(x < 0, -r, r), np.nan),
        (lambda x, r: jnp.where(x < 0, -1, 1) * r, np.nan),
        (lambda x, r: unit(x, r) * r, np.nan),
        (lambda x, r: x / jnp.where(r == 0, 1, r) * r, np.nan),
        (lambda x, r: x / (r + (r == 0)) * r, np.nan),
        (lambda x, r: unit(x, r) + jnp.sign(x) + r, 0),
        (lambda x, r: jnp.where(r < 1, r, r * r), 0),
        (lambda x, _: jnp.where(x >= 0, jnp.sqrt(jnp.maximum(x, 0)), 0), 0),
    ],
)
@pytest.mark.sweep(6)
def test_a_root_of_a_tie_is_judged_as_a_norm(function, expected, tied):
    np.testing.assert_array_equal(both_modes(lambda x: function(x, tied(x)), 0), [expected] * 2)


def test_the_diagonal_of_distances_from_a_gram_matrix_cannot_move():
    def function(x):
        d = jnp.sqrt(jnp.maximum(x[:, None] ** 2 + x**2 - 2 * jnp.outer(x, x), 0))
        return (unit(d * d, d) * d + jnp.where(np.eye(2, dtype=bool), d, -d)).sum()

    assert_close(both_modes(function, [0, 2]), [np.float32([-6, 6])] * 2)


def test_that_of_another_square_matrix_can():
    def function(x):
        return (jnp.sign(x) * TIED[0](x)).sum()

    assert np.isnan(np.array(both_modes(function, [[0, 1], [2, 3]]))[:, 0, 0]).all()


def test_a_complex_modulus_that_multiplies_a_patch_gets_jaxs_own_slopes():
    def function(x):
        return jnp.real(unit(x + 0j, abs(x + 0j)) * abs(x + 0j))

    own = [it(function)(np.float32(0)) for it in (jax.grad, jax.jacfwd)]
    assert np.isnan(own[0])
    np.testing.assert_array_equal(both_modes(function, 0), own)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, r: x * jnp.where(r > 0, jnp.sin(r) / r, 1), 1),
        (lambda x, r: jnp.where(r > 0, jnp.sin(r) / r, 1 - r * r / 6), 0),
        (lambda x, r: (r > 0) * r, 0),
        (lambda x, r: jnp.minimum(r, x), 0.5),
        (lambda x, r: jnp.where(r < 4, jnp.cos(r), 0) * r, 0),
        (lambda x, r: x / (r + 1e-8) * jnp.sin(r), 0),
        (lambda x, r: jnp.tanh(unit(x, r) + r), 0),
        (lambda x, r: unit(x, r) * r * (r > 0), 0),
        (lambda x, r: jnp.where(r > 0, r * r * jnp.log(r), 0), 0),
        (lambda x, r: jnp.where(x < 0, -1, 1) + r, 0),
        (lambda x, r: lax.stop_gradient(jnp.where(x < 0, -1.0, 1.0)) * r, 0),
        (lambda x, _: x * jnp.where(x > 0, jnp.log(x), 0), 0),
        (lambda x, r: jax.nn.softmax(jnp.stack([x, -1.0]))[0] * r, 0),
    ],
)
@pytest.mark.sweep(4)
def test_a_comparison_that_hides_no_slope_is_held_fixed(function, expected):
    assert_close(both_modes(lambda x: function(x, modulus(x)), 0), [np.float32(expected)] * 2)


@pytest.mark.parametrize(
    "differences",
    [
        lambda x: x[:, None] - x,
        lambda x: x[np.int32([0, 0, 1])] - x.take(np.int32([0, 1, 0])),
        lambda x: x[np.int32([0, 0, 1])] + np.zeros(3, "f4") - x[np.int32([0, 1, 0])],
    ],
)
@pytest.mark.sweep(3)
def test_a_distance_from_a_point_to_itself_cannot_move(differences):
    def function(x):
        r = modulus(d := differences(x))
        return (unit(d, r) * r * d + jnp.where(d >= 0, r * r, 0)).sum()

    ours = protect(function)
    found = jax.jit(lambda x: [jax.grad(ours)(x), jax.hessian(ours)(x)])(np.float32([0, 1]))
    assert_close(found, [np.float32([-6, 6]), np.float32([[6, -6], [-6, 6]])])


@pytest.mark.parametrize("seed", [1, 12])
def test_rule_3_on_sharp_functions(seed):
    jax_roots.check(smooth.sharp_case(seed), *jax_roots.MODES[seed % 2], jax.jit)


@pytest.mark.parametrize(("seed", "modes"), [(6, 0), (9, 1)])
def test_rule_3_beside_a_factor_that_jumps_or_passes_through_zero(seed, modes):
    jax_roots.check(smooth.factor_case(seed), *jax_roots.MODES[modes], jax.jit)


@pytest.mark.parametrize(("inner", "outer"), jax_roots.MODES)
@pytest.mark.sweep(2)
def test_a_mixed_partial_in_two_arguments(inner, outer):
    slope = inner(protect(lambda x, w: w * jnp.cos(jnp.sqrt(x))))
    assert jax.jit(slope)(0.0, 0.0) == 0
    smooth.assert_true_or_not_finite([jax.jit(outer(slope, 1))(0.0, 0.0)], np.array([-0.5]))


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_norm_meets_a_jump_in_a_while_loop(is_inside):
    def function(x):
        def turn(it):
            return 1 + (jnp.sign(it) if is_inside else sign) * jnp.sqrt(it * it)

        sign = jnp.sign(x)
        return lax.while_loop(lambda it: it < 0.5, turn, x)

    assert np.isnan(jax.jit(jax.jacfwd(protect(function)))(0.0))


def test_each_turn_of_a_scan_is_judged_alone_and_its_forward_pass_runs_once():
    def function(x):
        return MASK @ lax.map(lambda it: jnp.exp(jnp.log(it)), x)

    gradient = jax.jit(jax.value_and_grad(protect(function)))
    np.testing.assert_allclose(gradient(np.float32([0, 0, 2]))[1], [0, np.nan, 1])
    linearized = jax.make_jaxpr(lambda x: jax.vjp(protect(function), x))(SCORES)
    assert [it.primitive.name for it in linearized.eqns].count("scan") == 1


def test_no_slope_is_invented_in_a_while_loop():
    def function(x):
        return lax.while_loop(lambda it: it < 1, lambda it: (it**3) ** (1 / 3) + 1, x)

    assert np.isnan(jax.jit(jax.jacfwd(protect(function)))(0.0))


def test_a_flat_step_outside_keeps_its_nan_going_forwards():
    assert np.isnan(jax.jit(jax.jacfwd(lambda x: protect(lambda u: u ** (1 / 3))(x**3)))(0.0))


def test_a_unit_tangent_may_come_from_a_flat_step():
    def function(x):
        return protect(lambda v: v[0] ** (1 / 3) + v[1])(jnp.stack([x**3, x]))

    found = jax.jit(lambda x: [jax.jacfwd(function)(x), jax.jvp(function, [x], [1.0])[1]])(0.0)
    assert np.isnan(found).all()


def test_the_probabilities_beside_a_zero_keep_their_gradients():
    p = np.float32([0, 0.3, 0.7])
    for found in both_modes(mixture, p):
        assert np.isnan(found[0])
        assert_close(found[1:], np.exp(SCORES[1:]) / (p @ np.exp(SCORES)))
    # Without XLA, nothing tells the zero tangent of `p[0]` from that of a flat step outside.
    assert np.isnan(jax.jacfwd(protect(mixture))(p)).all()


@pytest.mark.parametrize(
    "probabilities",
    [
        lambda v: v * v * MASK,
        lambda v: jax.nn.relu(v),
        lambda v: jax.nn.softmax(jnp.where(MASK, v, -inf)),
        lambda v: jax.nn.softmax(v + (MASK - 1) * 1e9) * v,
    ],
)
@pytest.mark.sweep(2)
def test_a_true_zero_before_a_pole_wins(probabilities):
    def derivatives(function):
        return jax.jit(lambda v: [jax.grad(function)(v), jax.jacfwd(jax.jacfwd(function))(v)])(v)

    v = np.float32([-1, 0.3, 0.7])
    expected = derivatives(lambda v: jnp.log(probabilities(v) @ np.exp(SCORES)))
    assert_close(derivatives(protect(lambda v: mixture(probabilities(v)))), expected)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda p: MASK @ jnp.exp(jnp.log(p)), [0, 1, 2], [0, 1, 1]),
        (lambda p: jnp.maximum(jnp.log(p), -100).sum(), [0, 1, 2], [0, 1, 0.5]),
        (lambda p: jnp.exp(jnp.log(MASK) + p).sum(), [0, 0, 0], [0, 1, 1]),
        (lambda p: (MASK * jnp.sign(p) * jnp.sqrt(abs(p))).sum(), [0, -1, 4], [0, 0.5, 0.25]),
        (lambda p: (jnp.sign(p) * jnp.sqrt(abs(p)) * (p != 0)).sum(), [0, 4], [0, 0.25]),
        (lambda p: jnp.exp(jnp.log(jnp.clip(p, 0, 1))).sum(), [0, 0.5], [0, 1]),
        (lambda q: special.xlogy(MASK, jnp.where(MASK, q, 1)).sum(), [0, 1, 2], [0, 1, 0.5]),
        (lambda x: 1 / (1 + jnp.exp(-x)), -200, 0),
        (lambda x: (x > 0) * jnp.exp(jnp.log(x)), 0, 0),
        (lambda x: jnp.round(x) * jnp.sqrt(x), 0, 0),
        (lambda x: jnp.sign(x[0]) * jnp.sqrt(x[1] * x[1]) + x[0], [-2, 0], [1, 0]),
        (lambda x: (jnp.sign(x) * x + jnp.sqrt(x * x)).sum(), [0, 2], [0, 2]),
        (lambda x: jnp.cos(jnp.linalg.norm(jnp.sign(x) * x)), [0, 0], [0, 0]),
        (lambda x: jnp.linalg.norm(x, 3), [0, 0], [0, 0]),
        (lambda x: jnp.where((r := jnp.sqrt(x * x)) < 1, r, (r * r + 1) / 2).sum(), [0, 2], [0, 2]),
        (lambda x: lax.cond(x < 1, jnp.sin, jnp.cos, jnp.sqrt(x * x)), 0, 0),
        (lambda x: jnp.where(x > 0, jnp.sqrt(x * x), -x).sum(), [0, 2], [-1, 1]),
        (lambda x: jax.nn.leaky_relu(jax.nn.elu(2 * jnp.sqrt(x * x))).sum(), [0, 2], [0, 2]),
    ],
)
@pytest.mark.sweep(6)
def test_what_is_discarded_or_constant_or_a_norm_is_cured(function, x, expected):
    assert_close(both_modes(function, x), [np.float32(expected)] * 2)


@pytest.mark.parametrize("spectrum", [jnp.linalg.svdvals, jnp.linalg.eigvalsh])
def test_a_flat_step_after_equal_eigenvalues_invents_no_curvature(spectrum):
    hessian = jax.jit(jax.hessian(protect(lambda x: ((spectrum(x) - 1) ** 2).sum())))
    assert np.isnan(hessian(jnp.eye(2))[0, 1, 1, 0])  # It is 1.


def test_a_zero_weight_inside_a_function_with_its_own_rule_discards():
    # As `xlogy`, whose own rule in JAX 0.12 has the coefficient 0 / 0.
    op = jax.custom_jvp(lambda p: jnp.where(MASK, MASK * jnp.log(p), 0))
    op.defjvps(lambda tangent, _, p: tangent * MASK / p)
    gradient = jax.jit(jax.grad(protect(lambda p: op(p).sum())))
    assert_close(gradient(np.float32([0, 1, 2])), np.float32([0, 1, 0.5]))


def test_a_singular_metric_does_no_harm_to_the_loss():
    def function(x):
        found = jnp.sqrt(x)
        return MASK @ found, {"roots": found, "angle": jnp.arctan2(x[0], x[0])}

    ours, x = protect(function), np.float32([0, 1, 4])
    for differentiate in jax.grad, jax.jacfwd:
        assert_close(jax.jit(differentiate(ours, has_aux=True))(x)[0], np.float32([0, 0.5, 0.25]))
    assert np.isnan(jax.jit(jax.grad(lambda x: jnp.cos(ours(x)[1]["roots"]).sum()))(x)[0])


@pytest.mark.parametrize(
    "function",
    [
        jax.nn.softmax,
        jax.nn.log_softmax,
        jax.nn.logsumexp,
        # Before 0.9 JAX does not clip the variance, which can then cancel the epsilon.
        jax.nn.standardize
        if jax.__version_info__ >= (0, 9)
        else lambda x: jax.nn.standardize(x, variance=x.var()),
        lambda x: x / jnp.sqrt(x.var() + 1e-5),
        lambda x: x.mean(where=x > 0),
        lambda x: jnp.log(jax.nn.softplus(x)) + jnp.log(jax.nn.sigmoid(x)),
        lambda x: jnp.log(jnp.clip(x, 1e-7, 1)),
        lambda x: lax.scan(lambda it, v: (it + v * v, 1 / it), 1.0, x),
    ],
)
def test_what_cannot_be_singular_costs_no_search(function):
    assert kinds_of_sites(function) == []


NORMS = [
    jnp.std,
    lambda x: jnp.linalg.norm(x * 1j),
    lambda x: jnp.linalg.norm(x, 1.5),
    lambda x: (x**4).sum() ** 0.25,
    lambda x: jnp.sqrt(x @ np.eye(3, dtype="float32") @ x),
    lambda x: jnp.sqrt((jnp.exp(x[0]) * x * x).mean()),
    lambda x: jnp.sqrt(x[0] * x[0] + (x[1] - 1) * (x[1] - 1)),
    lambda x: jnp.sqrt(lax.scan(lambda it, v: (it + v * v, None), 0.0, x)[0]),
]
NOT_NORMS = [
    lambda x: (x * x * x) ** (1 / 3),
    lambda x: (x * x) ** 0.25,
    lambda x: (x * x * abs(x[0])) ** (1 / 3),
    lambda x: (x**4 - 1) ** 0.25,
    lambda x: (x**1.5) ** (2 / 3),
    lambda x: jnp.sqrt(x[0] * x[1]),
    lambda x: jnp.sqrt(x[0] ** 2 - x[1] ** 2),
    lambda x: jnp.sqrt(jnp.maximum(x, -x)),
    lambda x: jnp.sqrt(jnp.linalg.norm(x[1:]) * x[0] ** 2),
    lambda x: lax.scan(lambda it, _: (jnp.sin(it), jnp.sqrt(it * x)), x, length=2),
]


def test_a_root_counts_as_a_norm_only_if_it_is_one():
    assert [kinds_of_sites(it)[-1] for it in NORMS] == [sites.NORM] * len(NORMS)
    assert [kinds_of_sites(it)[-1] for it in NOT_NORMS] == [sites.WILD] * len(NOT_NORMS)


@pytest.mark.parametrize("function", [mixture, lambda p: jnp.sqrt(p) @ SCORES])
def test_the_columns_that_xla_keeps_finite_stay_so(function):
    point = np.float32([0, 0.5, 0.25])
    found, own = (jax.jit(jax.jacfwd(it))(point) for it in (protect(function), function))
    is_finite = np.isfinite(found)
    assert not is_finite[0]
    assert is_finite[np.isfinite(own)].all()
    assert_close(found[is_finite], jax.grad(function)(point)[is_finite])


def test_but_a_flat_step_before_the_function_is_no_unit_tangent():
    found = jax.jit(jax.jacfwd(lambda x: protect(lambda u: u ** (1 / 3))(x**3)))(np.zeros(2))
    assert np.isnan(np.diagonal(found)).all()


@pytest.mark.parametrize("seed", range(len(jax_roots.CHAIN_MODES)))
@pytest.mark.sweep(4)
def test_rule_3_with_a_second_variable_after_a_pole(seed):
    jax_roots.check_chain(chains.case(seed), *jax_roots.CHAIN_MODES[seed])


def test_a_negative_power_of_infinity_is_flat_in_its_exponent():
    def curve(p, doses):
        return ((1 + (p[0] / doses) ** p[1]) ** -p[2]).sum()

    p, doses = np.float32([0.5, 2, 1.5]), np.float32([0, 0.5, 2])
    for found in both_modes(lambda p: curve(p, doses), p):
        assert_close(found, jax.grad(curve)(p, doses[1:]))


def test_the_advice_for_a_pytree_beside_a_root():
    found = jax.jit(jax.jacrev(protect(lambda p: p[0] * jnp.cos(jnp.sqrt(p[1])))))((1.0, 0.0))
    assert found[0] == 1
    assert np.isnan(found[1])


def test_the_advice_for_an_infinite_time():
    def f(p, t):
        return jnp.where(t < inf, (1 + t / p[0]) ** -p[1], 0).sum()

    p, t = np.float32([0.7, 3]), np.float32([2, inf])
    assert_close(jax.jit(jax.hessian(protect(f)))(p, t), jax.hessian(f)(p, t[:1]))


def test_a_power_of_zero_is_flat_in_its_exponent_before_a_root():
    def pooled(p, x):
        return ((jax.nn.relu(x * p[0]) ** p[1]).mean(1) ** (1 / p[1])).sum()

    p, x = np.float32([0.7, 3]), np.float32([[-1, -2], [-1, 2]])
    for found in both_modes(lambda p: pooled(p, x), p):
        assert_close(found, jax.grad(pooled)(p, x[1:]))


@pytest.mark.parametrize("base", [lambda x: x, lambda x: x**3, lambda x: jnp.sin(x) - x])
def test_but_not_if_its_base_moves(base):
    found = both_modes(lambda p: (base(p[0]) ** (1 + p[1])) ** (1 / 3), [0, 0])
    assert not np.isfinite(np.array(found)[:, 0]).any()
