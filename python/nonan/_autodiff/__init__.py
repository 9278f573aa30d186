"""Derivatives and batches of graphs, which are graphs too.

The `rules` give each op's tangent in a few `linear` ops. `transforms` pushes tangents through a
graph, which is its JVP, and transposes the result, which gives its VJP. `batching` serves `vmap`.
Before that, `compositions` rewrites what has a finite derivative only as a whole. `singularities`
then keeps a zero from winning where it would invent one.
"""
