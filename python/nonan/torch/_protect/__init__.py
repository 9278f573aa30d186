"""`protect` and `diagnose`, which work on PyTorch's own graph and need nothing from our IR.

- `products` is a dispatch mode in which a zero wins, and `slices` helps it with fused kernels.
- `backward` runs the nodes of a graph in that mode, `forward` the formulas of forward mode, and
  `compiler` the graphs that `torch.compile` traces. `wrappers` is `protect` itself.
- Before a pass, `calls` finds what it begins from, with the help of `losses`, and `survey` what
  its graph holds. `derivatives` has what earlier passes left there. `unguarded` warns of
  what it cannot guard.
- `nodes` sorts the nodes, and `roots` knows the roots, poles and ties. After a root `marks` finds
  what is discarded, and before one `flats` says which zero slopes may win, and `ties`
  which infinite ones are stopped. `formulas` knows where PyTorch's own hold only at one point.
- `factors`, `choices` and `patches` find what hides the slope of a norm, the last with the help of
  `quotients`, `shifts`, `orders` and `divisors`.
- `views` sorts the ops in place on views, where PyTorch does not show their nodes.
- `origins` follows each NaN from where it arises, and `diagnosis` makes the report of that.
  `state` undoes what the function that it runs has rebound.
- `host` has the tests that may wait for a device. PyTorch's private names are in `_internals`.
"""

from nonan.torch._internals import require_names_of_protect

require_names_of_protect()
