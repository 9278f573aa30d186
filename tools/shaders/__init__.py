"""Compiles every kind of shader with no GPU.

`cases` lists the kinds, `jobs` schedules each as the package would, and `compiler/` turns the WGSL
into other languages. `cost` counts a Radeon's instructions by running them in `radeon`.
"""
