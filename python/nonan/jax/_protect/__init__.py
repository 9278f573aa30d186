"""`protect` and `diagnose`, which work on JAX's own jaxprs and need nothing from nonan's IR.

`transform` has JAX linearize the function, and `rewrite` replaces each product in the linear
program by one of `guards`, in which a zero wins. That alone would invent derivatives at the zero of
a root and at a pole. So `roots` finds the elements where a zero must not win, among the ops that
`facts` cannot clear and by the maps of `dependence`, and `gates` acts on them. For `diagnosis`,
`places` labels the ops of JAX's own gradient, and `blame` follows NaNs back along the same maps.
All of them `walk` jaxprs, and only `nonan.jax._internals` uses names that are private to JAX.
"""

from nonan.jax._internals import require_names_of_protect

require_names_of_protect()
