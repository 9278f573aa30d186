"""Fused formulas, and the reductions that are built on them.

A call goes: `call` runs the body on `traced` values, whose `trace` records a graph; `rewrite`
simplifies that, and `push_views` moves its views to where they cost nothing; `stages` cuts it at
the reductions; and `cpu` or `gpu` runs the stages. All that follows the trace depends only on the
graph, and is cached by `plan`. The record and that cache are in `src/python/recorder/`, which
comes here only for what it has not seen before.
"""
