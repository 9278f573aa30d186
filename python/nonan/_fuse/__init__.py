"""Fused formulas, and the reductions that are built on them.

A call goes: `function` runs the body on the values of `trace`, which record a `graph`; `rewrite`
simplifies that; `stages` cuts it at the reductions; and `cpu` or `gpu` runs the stages. All that
follows the trace depends only on the graph, and is cached by `plan`.
"""
