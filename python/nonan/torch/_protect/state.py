"""What a function that `diagnose` runs does to its surroundings, other than through an op."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from nonan._frameworks.report import Place
from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import nodes
from nonan.torch._protect.origins import Origins
from nonan.torch._protect.products import tensors_in


class Effects(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Has `undo` bind each `.grad`, `.data`, buffer and parameter again to what it was."""

    def __init__(self, undo: contextlib.ExitStack, origins: Origins) -> None:
        super().__init__()
        self._undo, self._origins, self._thread = undo, origins, threading.get_ident()
        #: The nodes that the function's own calls of `backward` have run, and so have freed.
        self.spent: set[Node] = set()
        #: The places that reach the gradients of those calls.
        self.in_gradients: set[Place] = set()
        self._cleared: set[int] = set()
        undo.enter_context(modules.register_module_buffer_registration_hook(self._rebinds))
        undo.enter_context(modules.register_module_parameter_registration_hook(self._rebinds))

    def _rebinds(self, module: torch.nn.Module, name: str, _: object) -> None:
        for table in internals.tables_of(module) if threading.get_ident() == self._thread else ():
            if name in table:
                self._undo.callback(table.__setitem__, name, table[name])

    def _keep(self, tensor: Tensor, name: str) -> None:
        self._undo.callback(setattr, tensor, name, getattr(tensor, name))

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in (Tensor.backward, torch.autograd.backward):
            return self._backward(function, args, kwargs or {})
        for name in "grad", "data":
            if function == getattr(Tensor, name).__set__ and args[0].is_leaf:
                self._keep(args[0], name)
        return function(*args, **kwargs or {})

    def _backward(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> None:
        graph = nodes.behind(it.grad_fn for it in tensors_in(args[:1]) if it.grad_fn)
        self.spent.update(it for it in graph if nodes.kind_of(it).name != "AccumulateGrad")
        # A reentrant checkpoint hides its parameters from the graph.
        leaves = self._origins.leaves | {id(it): it for it in nodes.leaves_of(graph)}
        for key in leaves.keys() - self._cleared:  # An earlier step may have left a NaN.
            self._keep(leaves[key], "grad")
            leaves[key].grad = None
        self._cleared.update(leaves)
        function(*args, **kwargs)
        with internals.without_modes():
            for it in tensors_in(leaf.grad for leaf in leaves.values()):
                self.in_gradients.update(self._origins.places_of(it))
