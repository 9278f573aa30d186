"""Turns a graph into an executable, and runs that.

`lower` replaces the composites with what a back end has. `rewrite` simplifies the result, and
`push_views` moves its views to where they cost nothing. `stages` cuts it at the reductions and the
calls, and `cpu` or `gpu` makes a plan of the stages. `executables` keeps the plans.
"""
