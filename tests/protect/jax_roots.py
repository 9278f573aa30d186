"""Rule 3 for JAX: a first and a second derivative at the zero of a root, against their limits."""

import jax
import jax.numpy as jnp
import nonan.jax
import numpy as np
from jax import jacfwd, jacrev
from protect import chains
from protect.jax_support import enable_x64
from protect.smooth import assert_true_or_not_finite

#: The modes of the first derivative and of the second.
MODES = [(jacfwd, jacrev), (jacrev, jacfwd), (jacrev, jacrev), (jacfwd, jacfwd)]


def check(case, first, second, stage):
    """`stage` is `jax.jit` or the identity."""
    gradient = first(nonan.jax.protect(lambda x: case.f(jnp, x)))
    with enable_x64(True):
        both = stage(lambda x: (gradient(x), second(gradient)(x)))
        slopes, curvatures = both(jnp.array(case.point))
    assert_true_or_not_finite(slopes, case.gradient)
    assert np.isfinite(slopes).all() or not case.is_norm
    assert_true_or_not_finite(curvatures, case.hessian)


OF_CHAINS = {it: getattr(jnp, it) for it in (*chains.COMMON, "logaddexp")} | {
    "one": 1.0,
    "rsqrt": jax.lax.rsqrt,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "softmax": lambda a, b: jax.nn.softmax(jnp.stack([a, b]))[0],
    "logsumexp": lambda a, b: jax.nn.logsumexp(jnp.stack([a, b])),
}


def by_columns(f):
    """Unlike `jacfwd`, this leaves a pole unmoved in the directions of the other variables."""
    return lambda x: jax.lax.map(lambda it: jax.jvp(f, (x,), (it,))[1], jnp.eye(len(x)))


CHAIN_MODES = [*MODES, (by_columns, jacrev), (jacrev, by_columns), (by_columns, by_columns)]


def check_chain(case, first, second):
    def derivatives(f):
        both = jax.jit(lambda x: (first(f)(x), second(first(f))(x)))
        return both(jnp.array(chains.POINT))

    f = case.function(OF_CHAINS)
    with enable_x64(True):
        for found, plain in zip(derivatives(nonan.jax.protect(f)), derivatives(f), strict=True):
            assert not case.wrong(found, plain), f"{found} for the limits {case.limits}"
