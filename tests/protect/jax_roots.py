"""Rule 3 for JAX: a first and a second derivative at the zero of a root, against their limits."""

import jax.numpy as jnp
import nonan.jax
import numpy as np
from jax import jacfwd, jacrev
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
