"""Follows a loss that is not finite past a `detach`, to the passes that go on from its own.

A pass that is given a gradient goes on from an earlier one if that has computed the gradient. A
copy or a sum cannot be traced, so then it goes on from each that began after its graph was made.
"""

import math
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._protect import host, nodes
from nonan.torch._protect.products import is_dense, tensors_in


class _Losses(threading.local):
    """Each thread has its own sequence numbers."""

    def __init__(self) -> None:
        #: The sequence number at which each pass began, and whether its loss was not finite.
        self.recent: deque[tuple[int, Tensor]] = deque(maxlen=256)


_LOSSES = _Losses()
#: By a gradient's storage, whether its latest loss was not finite, and whether it had no other.
_GRADIENTS = torch.utils.weak.WeakIdKeyDictionary()


class Continuation:
    """What one pass takes from those before it, and leaves for those after it."""

    def __init__(self, results: Sequence[Any], cotangents: Sequence[Any]) -> None:
        self._results = [it for it in _readable(results) if it.grad_fn]
        #: For each earlier loss that this pass goes on from, whether it was not finite.
        self.inherited: list[Tensor] = []
        #: The ids of the results that are known to be finite scalars.
        self.finite: set[int] = set()
        self._own: list[Tensor] = []
        given = _storages(cotangents) if _GRADIENTS else []
        known = [(_GRADIENTS[it], it.device) for it in given if it in _GRADIENTS]
        self.inherited += (flag.to(device) for (flag, _), device in known if flag is not False)
        is_traced = sum(is_only for (_, is_only), _ in known) == len(results)
        weights = {id(it): weight for it, weight in zip(results, cotangents, strict=False)}
        for it in self._results:
            if not is_dense(it) or it.numel() != 1:
                made = math.inf if is_traced else internals.sequence_number(it.grad_fn)
                self.inherited += (flag.to(it.device) for at, flag in _LOSSES.recent if at > made)
            elif host.known_finite([it]):
                self.finite.add(id(it))
            else:
                is_used = host.either(each != 0 for each in _plain([weights.get(id(it))]))
                self._own.append((~it.isfinite() & (is_used is False or is_used)).any())
                _LOSSES.recent.append((internals.next_sequence_number(), self._own[-1]))

    def note_gradients(self, returned: Sequence[Any]) -> None:
        """Those that the pass returns, or else has left in leaves that are no parameters."""
        flags = [*self.inherited, *self._own]
        if not (flags or _GRADIENTS or _LOSSES.recent):
            return
        if not returned:
            leaves = nodes.leaves_of(nodes.behind(it.grad_fn for it in self._results))
            returned = [it.grad for it in leaves if not isinstance(it, torch.nn.Parameter)]
        for it in _storages(returned):
            flag = host.either(flag.to(it.device) for flag in flags)
            _GRADIENTS[it] = flag, it not in _GRADIENTS


def _readable(values: Iterable[Any]) -> list[Tensor]:
    tensors = tensors_in(values)
    return [it for it in tensors if not internals.is_transformed(it) and host.has_values(it)]


def _plain(values: Iterable[Any]) -> list[Tensor]:
    return [it for it in _readable(values) if is_dense(it) and not internals.is_legacy_batched(it)]


def _storages(values: Iterable[Any]) -> list[torch.UntypedStorage]:
    return [it.untyped_storage() for it in _plain(values)]
