"""Tests of a tensor's values on the host, which are free on the CPU and a wait anywhere else."""

import cmath
import functools
import operator
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from nonan.torch import _internals as internals

#: For each element, or for all alike.
Mask: TypeAlias = Tensor | bool

#: Tests clear it, to take the path of other devices.
READS_CPU = True

_PLAIN = (Tensor, torch.nn.Parameter)


def is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def has_values(tensor: Tensor) -> bool:
    """A stand-in has none, and reading a distributed tensor might wait for other processes."""
    if type(tensor) not in _PLAIN or tensor.is_meta:
        return False
    return not (internals.is_legacy_batched(tensor) or internals.proxy_mode())


def is_free_to_read(tensor: Tensor) -> bool:
    return READS_CPU and tensor.is_cpu and has_values(tensor)


def total(tensor: Tensor) -> Tensor:
    """Not finite if an element is not. An overflow costs only a needless guard."""
    values = internals.stored_values(tensor)
    if values.itemsize == 1:
        return values.float().sum()
    return values.sum(dtype=torch.float32) if values.dtype is torch.float16 else values.sum()


def is_plain(tensor: Tensor) -> bool:
    return is_free_to_read(tensor) and not internals.is_transformed(tensor)


def known_finite(values: Iterable[Any]) -> bool:
    for it in values:
        if is_inexact(it) and not (
            is_free_to_read(it) and cmath.isfinite((total(it) if it.ndim else it).item())
        ):
            return False
    return True


def values_of(tensor: Tensor) -> Tensor:
    return internals.unbatched(internals.levels(tensor)[-1])


def either(masks: Iterable[Mask]) -> Mask:
    return functools.reduce(operator.or_, [*masks] or [False])


def any_flag(flags: Iterable[Mask]) -> Mask:
    found = list(flags)
    with internals.without_transforms():
        return either(found)


def any_of(mask: Tensor) -> Tensor:
    """Over the batches of `vmap` too."""
    with internals.without_transforms():
        return values_of(mask).any()


def largest(values: Tensor) -> Tensor:
    """Over the batches of `vmap` too. That of no numbers is 0."""
    with internals.without_transforms():
        found = values_of(values).detach()
        return found.amax() if found.numel() else found.sum()


class Questions:
    """Collects tests, so that the host waits for a device only once."""

    def __init__(self, *, may_wait: bool) -> None:
        self._may_wait = may_wait
        #: The keys of the tests that held.
        self.held: set[Hashable] = set()
        #: The keys of those that could not be read.
        self.unknown: set[Hashable] = set()
        self._pending: list[tuple[Hashable, Tensor]] = []

    def is_any(self, key: Hashable, mask: Tensor) -> None:
        with internals.without_transforms():
            flag = torch.where(any_of(mask), torch.nan, 0)
        self.is_not_finite(key, [flag])

    def is_not_finite(self, key: Hashable, tensors: Iterable[Tensor]) -> None:
        # A saved scalar would reach a dispatch mode as a number, which most ops refuse.
        with internals.without_transforms(), internals.without_modes():
            may_read = READS_CPU and not internals.proxy_mode()
            for it in tensors:
                if may_read and _is_ordinary(it) and cmath.isfinite(it.sum().item()):
                    continue
                values = internals.levels(it)[-1]
                if is_free_to_read(values):
                    if is_inexact(values) and not cmath.isfinite(total(values).item()):
                        self.held.add(key)
                        return
                elif not (self._may_wait and has_values(values)) or _is_capturing(values):
                    self.unknown.add(key)
                    return
                elif is_inexact(values):
                    self._pending.append((key, total(values)))

    def read(self) -> None:
        """The only place where the host waits."""
        if not self._pending:
            return
        keys, totals = zip(*self._pending, strict=True)
        with internals.without_transforms():
            moved = [it.to(totals[0].device, non_blocking=True) for it in totals]
            are_finite = torch.stack(moved).isfinite().tolist()
        self.held.update(key for key, it in zip(keys, are_finite, strict=True) if not it)

    def may_hold(self, key: Hashable) -> bool:
        return key in self.held or key in self.unknown


def _is_ordinary(tensor: Tensor) -> bool:
    """The common case, in few calls: on a tiny model these tests are most of the cost."""
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    is_plain = type(tensor) in _PLAIN and not internals.is_transformed(tensor)
    return is_dense and is_plain and tensor.is_cpu and tensor.dtype is torch.float32


def _is_capturing(tensor: Tensor) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())
