"""Guards forward mode, whose formulas run as each op of a protected function is called.

A `where` or an index drops a discarded tangent by itself. For rule 3 it is enough that a factor
which depends on a root at its zero never wins, nor a tangent that a flat step brings to a root.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nonan.torch._protect import host, internals, roots
from nonan.torch._protect.internals import Op
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in

_BOUNDS = {"clamp", "clip", "clamp_min", "clamp_max", "maximum", "minimum", "fmax", "fmin"}
_NORMS = {"hypot", "linalg_vector_norm", "norm", "dist", "std"}
_INVERSES = {"acos", "asin", "acosh"}


class _Known:
    """What is known of the values in some storages, within one call of a protected function."""

    def __init__(self) -> None:
        #: They depend on a root at its zero.
        self.from_root: weakref.WeakSet[Any] = weakref.WeakSet()
        #: A flat step may have made their tangents zero.
        self.flat: weakref.WeakSet[Any] = weakref.WeakSet()
        #: They are squares or moduli, whose powers are the terms of a norm.
        self.moduli: weakref.WeakSet[Any] = weakref.WeakSet()


class _Tangents(ZeroWins):
    """Guards one call of a function of PyTorch's."""

    def __init__(self, tangents: list[Tensor], known: _Known) -> None:
        super().__init__(Policy(may_have_roots=True), tangents)
        self._known = known
        self._is_off = False

    def _comes_from_root(self, value: Any) -> bool:
        return _is_in(self._known.from_root, value)

    def _group_of(self, name: str, args: Sequence[Any]) -> weakref.WeakSet[Any] | None:
        """Whether the op's result belongs with those that are flat, or with the moduli."""
        flat, moduli = self._known.flat, self._known.moduli
        exponent = args[1] if name == "pow" else None
        is_square = name == "mul" and args[0] is args[1]
        if name == "abs" or is_square or roots.is_even(exponent):
            return moduli
        may_be_flat = roots.is_flat_at_zero(name, exponent) and not _is_in(moduli, args[0])
        if may_be_flat and _may_hold(args[0] == 0):
            return flat
        is_kept = name not in _BOUNDS and any(_is_in(flat, it) for it in tensors_in(args))
        return flat if is_kept else None

    def zero_for(self, factor: Any) -> Tensor | float:
        is_flat = not self.is_derivative(factor) and self._comes_from_root(factor)
        return torch.nan if is_flat or self._is_off else 0

    def __torch_dispatch__(
        self, op: Op, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = internals.name_of(op).removesuffix("_") if internals.is_aten(op) else ""
        is_value = bool(args) and isinstance(args[0], Tensor) and not self.is_derivative(args[0])
        is_root = name in ("sqrt", *_INVERSES) or (
            name == "pow" and (isinstance(args[1], Tensor) or roots.is_fraction(args[1]))
        )
        is_at_zero = is_value and is_root and _may_hold(roots.at_zero(name, *args[:2]))
        self._is_off |= is_at_zero and _is_in(self._known.flat, args[0])
        group = self._group_of(name if is_value else "", args)
        results = super().__torch_dispatch__(op, types, args, kwargs)
        if group is not None:
            group.update(it.untyped_storage() for it in tensors_in([results]) if is_dense(it))
        if is_value and name == "linalg_cholesky_ex":
            is_at_zero = _may_hold(results[0].diagonal(0, -2, -1) == 0)
        is_at_zero |= is_value and name in _NORMS and _may_hold(results == 0)
        # The zero of a tangent is no proof at the second order, as in `sqrt(x ** 4)`.
        self._is_off |= is_at_zero and internals.forward_order() > 1
        if is_at_zero or any(map(self._comes_from_root, tensors_in(args))):
            for it in filter(is_dense, tensors_in([results])):
                self._known.from_root.add(it.untyped_storage())
        return results


def _is_in(storages: weakref.WeakSet[Any], value: Any) -> bool:
    is_tracked = bool(storages) and host.is_inexact(value) and is_dense(value)
    return is_tracked and value.untyped_storage() in storages


def _may_hold(mask: Tensor) -> bool:
    return not host.is_free_to_read(mask) or bool(mask.any())


class GuardTangents(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._known = _Known()
        #: For the result of a `clamp` or the like, where it is tied with a constant bound.
        self._ties = torch.utils.weak.WeakIdKeyDictionary()

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        operands = tensors_in([*args, *kwargs.values()])
        if name in ("grad", "backward", "__get__") or not (tangents := tangents_of(operands)):
            return function(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and args[0] in self._ties:
            args = [self._without_ties(name, *args[:2]), *args[1:]]
            tangents += internals.tangents(args[0])
        with _Tangents(tangents, self._known):
            results = function(*args, **kwargs)
        if name in _BOUNDS and len(varying := list(filter(internals.tangents, operands))) == 1:
            tied = False
            for it in [*args, *kwargs.values()]:
                if it is not None and it is not varying[0]:
                    tied = tied | (varying[0] == it)
            self._ties[results] = tied, internals.version(results)
        return results

    def _without_ties(self, name: str, x: Tensor, exponent: object = None) -> Tensor:
        """An infinite slope that meets a tie with a constant bound gives 0."""
        name = name.replace("__pow__", "pow").replace("arc", "a")
        is_steep = name == "pow" and isinstance(exponent, float) and 0 < exponent < 1
        tied, version = self._ties[x]
        if not (is_steep or name in ("sqrt", *_INVERSES)) or version != internals.version(x):
            return x
        return torch.where(tied & roots.at_zero(name, x), x.detach(), x)


def is_guarded() -> bool:
    return any(isinstance(it, GuardTangents) for it in internals.function_modes())


def tangents_of(operands: list[Tensor]) -> list[Tensor]:
    return [it for operand in operands for it in internals.tangents(operand)]
