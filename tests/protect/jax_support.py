"""What the tests of `nonan.jax.protect` share."""

import jax
import jax.experimental
import numpy as np

# Older versions of JAX have these under other names.
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
new_ref = getattr(jax, "new_ref", None) or jax._src.core.mutable_array


def assert_close(found, expected, rtol=1e-5, atol=1e-6):
    """For pytrees. A NaN is close to nothing."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol, atol, equal_nan=False)


def is_finite(tree):
    return all(np.isfinite(it).all() for it in jax.tree.leaves(tree))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def spoiled(array, keep, value=np.nan):
    """With the value in the rows that are not kept."""
    changed = np.array(array)
    changed[~np.asarray(keep)] = value
    return changed
