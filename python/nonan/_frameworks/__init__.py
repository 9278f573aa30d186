"""What `nonan.torch` and `nonan.jax` share.

A `call` runs the body in a `trace` that follows the framework's promotion, and hands the formula to
the framework as one op, whose derivatives and `batching` are formulas too. Where nonan's kernels
cannot reach the arrays, the formula is made `portable`, and `replay` runs it with the framework's
own ops.
"""
