"""Each differentiable primitive of JAX in a small model, and the contract's three properties.

A case is a function of one sample, a 3 × 3 matrix with entries between 0.2 and 0.8. The model
scales three samples by shared weights, applies the case to each, and masks some out of its loss.
"""

from functools import partial

import jax
import jax.numpy as jnp
import nonan.jax
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.layout import Layout, with_layout_constraint
from jax.interpreters import ad
from jax.lax import linalg
from nonan.jax._internals import jaxprs_in_params
from protect.jax_support import enable_x64, new_ref

ROWS = np.array([2, 0])


def _positive(a):
    return a @ a.T + jnp.eye(3)


def _complex(a):
    return lax.complex(a, a.T * a)


def _windows(init, combine):
    return lambda a: lax.reduce_window(a, init, combine, (2, 2), (1, 1), "VALID")


def _mesh(kind):
    return jax.make_mesh((1,), ("i",), (kind,), devices=jax.devices()[:1])


def _on_devices(function, out=jax.P("i")):  # noqa: B008
    def mapped(a):
        mesh = _mesh(jax.sharding.AxisType.Auto)
        return jax.shard_map(function, mesh=mesh, in_specs=jax.P("i"), out_specs=out)(a)

    return mapped


def _placed(kind, move):
    return lambda a: move(a, jax.NamedSharding(_mesh(kind), jax.P()))


def _with_own_vjp(a):
    op = jax.custom_vjp(jnp.sin)
    op.defvjp(lambda x: (jnp.sin(x), x), lambda x, cotangent: (cotangent * jnp.cos(x),))
    return op(a)


def _with_own_vmap(a):
    op = jax.custom_batching.custom_vmap(jnp.sin)
    op.def_vmap(lambda _, batched, x: (jnp.sin(x), batched[0]))
    return op(a)


def _linear_call(a):
    def times(coefficient, x):
        return coefficient * x

    return jax.custom_derivatives.linear_call(times, times, lax.stop_gradient(a), a)


def _through_a_ref(a):
    ref = new_ref(a)
    ref[0] = ref[1] * ref[2]
    jax.ref.addupdate(ref, 1, a[0])
    return jax.freeze(ref)


def _pooled_tangent(a):
    return jax.jvp(_windows(-np.inf, lax.max), [a], [a * a])[1]


def _pooled_cotangent(a):
    return jax.vjp(_windows(-np.inf, lax.max), a)[1](a[1:, 1:] ** 2)[0]


_UNARY = """abs acos asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf
erf_inv erfc exp exp2 expm1 floor lgamma log log1p logistic neg round rsqrt sign sin sinh sqrt
square stop_gradient tan tanh optimization_barrier"""
_BINARY = "add atan2 div igamma igammac max min mul pow rem sub"

#: Those that run on all samples at once, under `vmap`.
BATCHED = {
    **{it: getattr(lax, it) for it in _UNARY.split()},
    **{it: lambda a, it=it: getattr(lax, it)(a, 1.1 * a.T) for it in _BINARY.split()},
    **{it: partial(getattr(lax, it), axis=1) for it in ["cumlogsumexp", "cumprod", "cumsum"]},
    **{it: partial(getattr(lax, it), axis=1) for it in ["cummax", "cummin"]},
    **{f"reduce_{it}": partial(getattr(jnp, it), axis=0) for it in ["max", "min", "prod", "sum"]},
    **{
        f"scatter-{name}": lambda a, it=it: getattr(a.at[ROWS], it)(a.T[1:], unique_indices=True)
        for name, it in [("add", "add"), ("sub", "subtract"), ("mul", "multiply")]
    },
    "scatter-max": lambda a: a.at[ROWS].max(1.1 * a.T[1:]),
    "scatter-min": lambda a: a.at[ROWS].min(1.1 * a.T[1:]),
    "scatter": lambda a: a.at[ROWS].set(a.T[1:]),
    "acosh": lambda a: lax.acosh(a + 1),
    "add_any": jax.grad(lambda a: (a * jnp.sin(a)).sum()),
    "approx_top_k": lambda a: lax.approx_max_k(a, 2)[0],
    "broadcast_in_dim": lambda a: lax.broadcast(a, (2,)),
    "cholesky": lambda a: linalg.cholesky(_positive(a)),
    "clamp": lambda a: lax.clamp(0.9 * a.T, a, a.T + 0.1),
    "complex": _complex,
    "concatenate": lambda a: jnp.concatenate([a, a.T]),
    "conj": lambda a: jnp.conj(_complex(a)),
    "convert_element_type": lambda a: a.astype(complex),
    "copy": jnp.copy,
    "custom_jvp_call": lambda a: jnp.logaddexp(a, a.T),
    "custom_linear_solve": lambda a: jnp.linalg.solve(_positive(a), a[0]),
    "custom_vjp_call": _with_own_vjp,
    "device_put": jax.device_put,
    "dot_general": lambda a: a @ a.T,
    "eig": lambda a: jnp.linalg.eigvals(_positive(a)),
    "eigh": lambda a: jnp.linalg.eigh(_positive(a))[1] ** 2 + jnp.linalg.eigh(_positive(a))[0],
    "fft": jnp.fft.fft,
    "gather": lambda a: a[ROWS],
    "imag": lambda a: _complex(a).imag,
    "integer_pow": lambda a: a**-3,
    "jit": jax.jit(lambda a: a * a.T),
    "lu": lambda a: linalg.lu(_positive(a))[0],
    "name": lambda a: checkpoint_name(a, "kept"),
    "pad": lambda a: lax.pad(a, a[0, 0], [(1, 0, 1), (0, 1, 0)]),
    "polygamma": lambda a: lax.polygamma(jnp.ones_like(a), a + 1),
    "qr": lambda a: sum(linalg.qr(_positive(a))),
    "random_gamma": lambda a: jax.random.gamma(jax.random.key(0), a + 1),
    "real": lambda a: _complex(a).real,
    "reduce": lambda a: lax.reduce(a, 0.0, lambda x, y: x + y + x * y, [0]),
    "reduce_precision": lambda a: lax.reduce_precision(a, 11, 50),
    "reduce_window": _windows(0.0, lambda x, y: x + y + x * y),
    "reduce_window_max": _windows(-np.inf, lax.max),
    "reduce_window_min": _windows(np.inf, lax.min),
    "reduce_window_sum": _windows(0.0, lax.add),
    "regularized_incomplete_beta": lambda a: lax.betainc(2.0, 3.0, a),
    "remat2": jax.checkpoint(lambda a: jnp.sin(a) * a.T),
    "reshape": jnp.ravel,
    "rev": jnp.flip,
    "scan": lambda a: lax.scan(lambda h, x: (jnp.tanh(h * x + x), h), a[0], a)[1],
    "select_and_gather_add": _pooled_tangent,
    "select_and_scatter_add": _pooled_cotangent,
    "select_n": lambda a: jnp.where(a > 0.5, a * a, a),
    "slice": lambda a: a[1:, :2],
    "sort": jnp.sort,
    "split": lambda a: jnp.split(a, 3)[1],
    "squeeze": lambda a: lax.squeeze(a[:1], [0]),
    "stack": lambda a: jnp.stack([a, a.T]),
    "svd": lambda a: jnp.linalg.svd(a)[0] ** 2 + jnp.linalg.svd(a)[1],
    "tile": lambda a: lax.tile(a, (2, 1)),
    "top_k": lambda a: lax.top_k(a, 2)[0],
    "transpose": jnp.transpose,
    "triangular_solve": lambda a: linalg.triangular_solve(_positive(a), a, left_side=True),
    "tridiagonal_solve": lambda a: linalg.tridiagonal_solve(
        a[0].at[0].set(0), a[1] + 2, a[2].at[2].set(0), a
    ),
    "unstack": lambda a: jnp.unstack(a)[1],
    "while": lambda a: lax.while_loop(
        lambda it: it[0] < 2, lambda it: (it[0] + 1, jnp.sin(it[1]) * a), (0, a)
    )[1],
}
#: Those that `vmap` would refuse, or turn into another primitive. They run on a sample at a time.
SINGLE = {
    "all_gather": _on_devices(lambda a: lax.all_gather(a, "i")),
    "all_gather_invariant": _on_devices(lambda a: lax.all_gather(a, "i", to="invarying"), jax.P()),
    "all_to_all": _on_devices(lambda a: lax.all_to_all(a, "i", 0, 1, tiled=True)),
    "composite": lax.composite(lambda a: jnp.sin(a) * a, "nonan.test"),
    "cond": lambda a: lax.cond(a[0, 0] > 0.5, jnp.sin, jnp.log, a),
    # Under `vmap` it has groups, and XLA's own forward pass then spreads a NaN across them.
    "conv_general_dilated": lambda a: lax.conv(a[None, None], a[None, None, 1:], (1, 1), "SAME"),
    "custom_vmap_call": _with_own_vmap,
    "dynamic_slice": lambda a: lax.dynamic_slice(a, (1, 0), (2, 2)),
    "dynamic_update_slice": lambda a: lax.dynamic_update_slice(a, a[1:, 1:], (0, 1)),
    "layout_constraint": lambda a: with_layout_constraint(a, Layout((0, 1))),
    "linear_call": _linear_call,
    "ppermute": _on_devices(lambda a: lax.ppermute(a, "i", [(0, 0)])),
    "psum_invariant": _on_devices(lambda a: lax.psum(a, "i"), jax.P()),
    "pvary": _on_devices(lambda a: a * lax.psum(a, "i")),
    "ragged_dot_general": lambda a: lax.ragged_dot(a, jnp.stack([a, a.T]), jnp.array([1, 2])),
    "reduce_scatter": _on_devices(lambda a: lax.psum_scatter(a, "i", tiled=True)),
    "shard_map": _on_devices(lambda a: jnp.sin(a) * a),
    "sharding_constraint": _placed(jax.sharding.AxisType.Auto, lax.with_sharding_constraint),
    **dict.fromkeys(["addupdate", "freeze", "get", "new_ref", "swap"], _through_a_ref),
}
_NEWER_UNARY = "acospi asinpi atanpi cospi exp2m1 log2 log2p1 one_minus_square sinpi tanpi"
#: Those that JAX 0.10 does not have, or cannot differentiate.
_NEWER = {
    **{it: getattr(lax, it, None) for it in _NEWER_UNARY.split()},
    "atan2pi": lambda a: lax.atan2pi(a, 1.1 * a.T),
    "fma": lambda a: lax.fma(a, a.T, a),
    "fmuladd": lambda a: lax.fmuladd(a, a.T, a),
    "nextafter": lambda a: lax.nextafter(a, jnp.ones_like(a)),
    "polynomial": lambda a: lax.polynomial(a, [a.T, a * a, a[0]]),
}
_DIFFERENTIABLE = {it.name for it in ad.primitive_jvps}
BATCHED |= {name: it for name, it in _NEWER.items() if name in _DIFFERENTIABLE}
CASES = BATCHED | SINGLE
#: Those that are known not to hold, with the modes in which they do not.
KNOWN = {"linear_call": ["reverse", "second"]}

#: The other primitives that have an entry among JAX's rules for derivatives.
NOT_SWEPT = {
    "have integer or boolean results": """and argmax argmin bitcast_convert_type eq eq_to
        from_edtype ge gt is_finite le le_to lt lt_to mulhi ne not or random_bits random_fold_in
        random_seed random_split random_unwrap random_wrap reduce_or random_poisson raw_bits
        shift_left
        shift_right_arithmetic shift_right_logical to_edtype xor""",
    "have no result, or a rule that only raises": """check dce_sink debug_callback debug_print
        empty_ref ffi_call free_ref inspect_sharding io_callback pure_callback random_gamma_grad""",
    "have no stable public function": """accum_grad_in_ref box_get box_set call_hi_primitive
        eval_jaxpr log_extend log_read new_box new_log remat_opt run_state stage tie
        relayout with_memory_space_constraint xla_metadata_call xla_metadata_value""",
    "only move or add data between devices, in other modes": """all_gather_reduced
        pbroadcast preduced psum ragged_all_to_all reduced_vary_cast_p reshard unreduced_psum
        unreduced_reduce_scatter vary_unreduced_cast_p pbroadcast_dynamic reduced_vary_cast
        vary_unreduced_cast""",
}


def unlisted():
    """The primitives with a derivative that are neither swept nor said not to be."""
    listed = {*CASES, *" ".join(NOT_SWEPT.values()).split()}
    return {it.name for it in ad.primitive_jvps if not it.name.startswith("nonan")} - listed


def _loss(name, weights, samples, keep):
    inputs = samples * weights
    if name in BATCHED:
        results = jax.vmap(CASES[name])(inputs)
    else:
        results = jnp.stack([CASES[name](it) for it in inputs])
    each = jnp.sin(results.real + results.imag).reshape(len(keep), -1).sum(1)
    return jnp.where(keep, each, 0).sum()


def _gradient(loss, weights, samples, keep):
    value, found = jax.value_and_grad(loss, (0, 1))(weights, samples, keep)
    return jnp.concatenate([value[None], *map(jnp.ravel, found)])


def _tangent(loss, weights, samples, keep):
    return jnp.stack(jax.jvp(lambda it: loss(it, samples, keep), [weights], [jnp.cos(weights)]))


def _curvature(loss, weights, samples, keep):
    return _tangent(partial(_gradient, loss), weights, samples, keep).ravel()


#: Each gives the loss first, and then derivatives.
MODES = {"reverse": _gradient, "forward": _tangent, "second": _curvature}
PROPERTIES = "finite derivatives are unchanged", "a masked sample is harmless", "a NaN stays"


def _primitives(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        for inner in jaxprs_in_params(eqn.params):
            yield from _primitives(inner)


def _is_close(found, expected):
    return np.allclose(found, expected, rtol=1e-9, atol=1e-11)


def _data():
    rng = np.random.default_rng(0)
    return rng.uniform(0.95, 1.05, (3, 3)), rng.uniform(0.25, 0.75, (3, 3, 3))


def _spoiled(samples):
    """The middle sample with NaN or an infinity, throughout or in one place."""
    for value in np.nan, np.inf, -np.inf:
        for where in np.s_[1], np.s_[1, 1, 1]:
            changed = samples.copy()
            changed[where] = value
            yield changed


def check(name, mode, protect=nonan.jax.protect):
    """The properties that fail, or `None` if JAX itself has no such derivative of the primitive."""
    loss, (weights, samples) = partial(_loss, name), _data()
    masked, every = np.array([True, False, True]), np.ones(3, bool)
    with enable_x64(True):
        assert name in _primitives(jax.make_jaxpr(loss)(weights, samples, masked).jaxpr)
        plain = partial(jax.jit(partial(MODES[mode], loss)), weights)
        ours = partial(jax.jit(partial(MODES[mode], protect(loss))), weights)
        try:
            clean = plain(samples, masked)
        except (NotImplementedError, TypeError, ValueError):
            return None
        assert np.isfinite(clean).all()
        unchanged = all(_is_close(ours(samples, it), plain(samples, it)) for it in (masked, every))
        harmless = stays = True
        for spoiled in _spoiled(samples):
            harmless &= _is_close(ours(spoiled, masked), clean)
            found, expected = (np.asarray(it(spoiled, every)) for it in (ours, plain))
            finite = np.isfinite(expected)
            unchanged &= _is_close(found[finite], expected[finite])
            stays &= finite[0] or not np.isfinite(found[~finite]).any()
    return [
        it for it, holds in zip(PROPERTIES, (unchanged, harmless, stays), strict=True) if not holds
    ]
