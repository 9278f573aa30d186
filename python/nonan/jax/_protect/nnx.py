"""Flax's NNX modules change in place, as a batch norm does, which no trace of JAX's may see."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

from nonan.jax._protect.walk import replaced


def call(
    run: Callable[[Callable[[], Any]], Any],
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Have `run` trace a call on copies of any modules, and then change the originals alike."""
    if not (nnx := sys.modules.get("flax.nnx")):
        return run(lambda: function(*args, **kwargs))
    kinds = nnx.Pytree, nnx.Variable
    leaves, tree = jax.tree.flatten((function, args, kwargs), lambda it: isinstance(it, kinds))
    places = [at for at, it in enumerate(leaves) if isinstance(it, kinds)]
    if not places:
        return run(lambda: function(*args, **kwargs))
    modules = [leaves[it] for it in places]
    graph, state = nnx.split(modules)
    before = dict(jax.tree.leaves_with_path(state))
    layouts: list[Any] = []

    def on_copies() -> Any:
        copies = nnx.merge(graph, state, copy=True)
        function, args, kwargs = tree.unflatten(replaced(leaves, places, copies))
        result = function(*args, **kwargs)
        after, layout = jax.tree.flatten_with_path(nnx.state(copies))
        layouts[:] = [(layout, [before.get(path) for path, _ in after])]
        return result, {at: it for at, (path, it) in enumerate(after) if it is not before.get(path)}

    result, changes = run(on_copies)
    if changes:
        layout, values = layouts[0]
        nnx.update(modules, layout.unflatten(replaced(values, list(changes), [*changes.values()])))
    return result
