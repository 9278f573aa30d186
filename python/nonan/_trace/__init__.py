"""Turns a Python function into a graph, and a graph back into calls.

`call` runs a body on `traced` values, whose `trace` records what is done with them. `interpreter`
does the same with a graph's nodes, which is how every transformation of a graph is written. The
record itself is in `src/python/trace/`, which comes here only for what it has not seen before.
"""
