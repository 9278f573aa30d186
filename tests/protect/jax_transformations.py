"""Derivatives of one small model under JAX's transformations, inside `protect` and around it.

A case is a function of `protect`, or of the identity in its place, and a batch. With `protect` and
NaN in the masked row, it must give what it gives without either.
"""

from functools import partial

import jax
import jax.export
import jax.numpy as jnp
import nonan.jax
import numpy as np
from jax import P, grad, hessian, jacfwd, jacrev, jit, lax, vmap
from protect.jax_support import assert_close, normal, set_mesh, spoiled

KEEP = np.array([True, False, True, True])
WEIGHTS, CLEAN = normal(3, 3), normal(4, 3, seed=1)


def rows(w, x):
    return jnp.linalg.norm(jnp.tanh(x @ w), axis=-1) * jax.nn.softplus(x @ w).sum(-1)


def loss(w, x, keep=KEEP, rows=rows):
    return jnp.where(keep, rows(w, x), 0).sum()


def _with_own_vjp(w, x):
    op = jax.custom_vjp(rows)
    op.defvjp(lambda *it: (rows(*it), it), lambda kept, it: jax.vjp(rows, *kept)[1](it))
    return op(w, x)


def _with_own_jvp(w, x):
    op = jax.custom_jvp(rows)
    op.defjvp(partial(jax.jvp, rows))
    return op(w, x)


def _by_row(function):
    return vmap(function, (None, 0))


def _cubic_root(w, x):
    def newton(f, y):
        return lax.fori_loop(0, 30, lambda _, y: y - f(y) / grad(f)(y), y)

    return lax.custom_root(lambda y: y**3 + y - (w @ x)[0], 0.0, newton, lambda g, y: y / g(1.0))


def _conjugate_gradients(w, x):
    return jax.scipy.sparse.linalg.cg(w @ w.T + jnp.eye(3) + jnp.outer(x, x), x)[0].sum()


def _matrix_functions(w, x):
    return jnp.linalg.slogdet(w * x)[1] + jnp.linalg.det(w * x) + jnp.linalg.inv(w * x).sum()


def _convolution(w, x):
    return jnp.tanh(lax.conv(x[:, None], w[:, None], [1], "SAME")).sum((1, 2))


_SAVES_DOTS = jax.checkpoint_policies.dots_saveable

#: Other ways to compute the loss of each row.
INSIDE = {
    "jit": jit(rows),
    "checkpoint": jax.checkpoint(rows),
    "checkpoint with a policy": jax.checkpoint(rows, policy=_SAVES_DOTS),
    "scan": lambda w, x: lax.map(partial(rows, w), x),
    "scan of checkpoint": lambda w, x: lax.map(jax.checkpoint(partial(rows, w)), x),
    "fori_loop": lambda w, x: lax.fori_loop(0, 2, lambda _, it: it * rows(w, x), jnp.ones(4)),
    "cond": lambda w, x: lax.cond(w[0, 0] > 0, rows, lambda _, x: x[:, 0], w, x),
    "vmap of cond": _by_row(lambda w, x: lax.cond(x[0] > 0, rows, lambda w, x: w[0] @ x, w, x)),
    "custom_vjp": _with_own_vjp,
    "custom_jvp": _with_own_jvp,
    "custom_root": _by_row(_cubic_root),
    "conjugate gradients": _by_row(_conjugate_gradients),
    "matrix functions": _by_row(_matrix_functions),
    "convolution": _convolution,
    "complex": lambda w, x: abs((x * (1 + 1j)) @ (w + 2j * w.T)).sum(-1),
    "random keys": lambda w, x: rows(w, x + jax.random.normal(jax.random.key(0), x.shape)),
    "nonan's own functions": lambda w, x: nonan.jax.xlogy(x @ w, (x @ w) ** 2 + 1).sum(-1),
}


def _squared(function):
    return lambda *args: (function(*args) ** 2).sum()


def _in_a_scan(function):
    def turn(w, x, scale, _):
        return scale + 0.1 * function(w * scale, x), None

    return lambda w, x: lax.scan(partial(turn, w, x), 1.0, length=2)[0]


def _after_descent(function):
    def turn(x, w, _):
        return w - 0.1 * grad(function)(w, x), None

    return _squared(lambda w, x: lax.scan(partial(turn, x), w, length=2)[0])


def _in_a_while_loop(w, x):
    def turn(carry):
        return carry[0] + 1, carry[1] * loss(w, x)

    return lax.while_loop(lambda it: it[0] < 2, turn, (0, 1.0))[1]


def _of_two_batches(function):
    return lambda w, x: function(w, jnp.stack([x, CLEAN]))


def _averaged(w, x):
    return lax.pmean(loss(w, x), "i")


def _transposed(function):
    def gradient(w, x):
        return jax.linear_transpose(jax.linearize(lambda it: function(it, x), w)[1], w)(1.0)

    return gradient


def _exported(function):
    return lambda w, x: jax.export.export(jit(function))(w, x).call(w, x)


#: Each takes `protect`, and gives a function of the weights and a batch.
AROUND = {
    "grad of jit": lambda p: grad(jit(p(loss))),
    "grad of checkpoint": lambda p: grad(jax.checkpoint(p(loss))),
    "jacfwd": lambda p: jacfwd(p(loss)),
    "jacfwd of jacfwd": lambda p: jacfwd(jacfwd(p(loss))),
    "jacrev of jacfwd": lambda p: jacrev(jacfwd(p(loss))),
    "jacrev of jacrev": lambda p: jacrev(jacrev(p(loss))),
    "a third derivative": lambda p: grad(_squared(grad(_squared(grad(p(loss)))))),
    "linearize": lambda p: _transposed(p(loss)),
    "vmap of grad": lambda p: _of_two_batches(_by_row(grad(p(loss)))),
    "grad of vmap": lambda p: _of_two_batches(grad(_squared(_by_row(p(loss))))),
    "a named vmap": lambda p: _of_two_batches(vmap(grad(p(_averaged)), (None, 0), axis_name="i")),
    "a model, masked outside": lambda p: grad(partial(loss, rows=p(rows))),
    "a row, masked outside": lambda p: grad(partial(loss, rows=_by_row(p(rows)))),
    "grad of scan": lambda p: grad(_in_a_scan(p(loss))),
    "hessian of scan": lambda p: hessian(_in_a_scan(p(loss))),
    "grad of a scan of grads": lambda p: grad(_after_descent(p(loss))),
    "while_loop": lambda p: jacfwd(p(_in_a_while_loop)),
    "protected twice": lambda p: grad(p(p(loss))),
    "a protected loss on a gradient": lambda p: grad(p(_squared(grad(p(loss))))),
    "export": lambda p: _exported(grad(p(loss))),
}
CASES = AROUND | {
    f"{order.__name__} with {name}": lambda p, order=order, it=it: order(p(partial(loss, rows=it)))
    for name, it in INSIDE.items()
    for order in (grad, hessian)
}


def check(name):
    expected = jit(CASES[name](lambda it: it))(WEIGHTS, CLEAN)
    found = jit(CASES[name](nonan.jax.protect))(WEIGHTS, spoiled(CLEAN, KEEP))
    assert_close(found, expected, 1e-3, 1e-4)


def _mapped(function):
    return jax.shard_map(function, in_specs=(P(), P("i"), P("i")), out_specs=P())


def _summed(function):
    return lambda *args: lax.psum(function(*args), "i")


ON_DEVICES = {
    "sharded arrays": lambda p: grad(p(loss)),
    "around shard_map": lambda p: grad(p(_mapped(_summed(loss)))),
    "inside shard_map": lambda p: grad(_mapped(_summed(p(loss)))),
    "grad inside shard_map": lambda p: _mapped(grad(p(loss))),
    "psum inside protect": lambda p: _mapped(grad(p(_summed(loss)))),
    "a second derivative": lambda p: grad(_squared(grad(p(_mapped(_summed(loss)))))),
}
AXIS_TYPES = "Auto", "Explicit"


def check_on_devices(name, axis_type):
    """It needs a process that has two devices."""
    with set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType[axis_type],))):
        clean, dirty, keep = jax.device_put([CLEAN, spoiled(CLEAN, KEEP), KEEP], P("i"))
        expected = jit(ON_DEVICES[name](lambda it: it))(WEIGHTS, clean, keep)
        found = jit(ON_DEVICES[name](nonan.jax.protect))(WEIGHTS, dirty, keep)
        assert_close(found, expected, 1e-3, 1e-4)


def _masked_root(w, x, keep):
    return jnp.where(keep, x * w[2], 0).sum() + jnp.sqrt(w).sum()


def check_diagnose_on_devices(axis_type):
    with set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType[axis_type],))):
        dirty, keep = jax.device_put([spoiled(CLEAN[:, 0], KEEP), KEEP], P("i"))
        for function in _masked_root, _mapped(_summed(_masked_root)):
            found = nonan.jax.diagnose(function, np.float32([0, 0, 1]), dirty, keep).findings
            assert [(it.phase, it.count, it.cured) for it in found] == [
                ("argument", 1, True),
                ("backward", 2, False),
            ]
