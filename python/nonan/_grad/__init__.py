"""Derivatives of formulas, which are formulas too.

A `formula` is a graph with its statistics whole. The `rules` give each op's tangent in a few
`linear` ops, and `transforms` pushes tangents through a formula and transposes the result, which
gives the gradient. `lowering` turns a formula into the steps that the back ends run. `functions`
has `grad`, and PyTorch and JAX use the same parts through `nonan._frameworks`.
"""
