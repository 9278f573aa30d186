"""Rule 1: a dispatch mode in which each product of a derivative is zero if either factor is.

The mode lies beneath autograd and `torch.func`, so they record and batch the usual ops. It follows
which tensors come from a cotangent or a tangent, and leaves every other op alone.
"""

import functools
import itertools
import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Op
from nonan.torch._protect import host, slices

#: The ops that are sums of products, with the positions of the arguments that give each factor.
_SUMS_OF_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "convolution"), ((0,), (1,))),
    "_trilinear": ((0,), (1,), (2,)),
    "convolution_backward": ((0,), (1, 2)),
}
#: Besides these, every op with "backward" in its name is linear in its cotangent.
_OTHER_LINEAR = {
    *("addmm", "addmv", "addbmm", "baddbmm", "addr", "addcmul", "addcdiv", "lerp", "linalg_cross"),
    *("linalg_solve_triangular", "triangular_solve", "linalg_lu_solve", "cholesky_solve"),
    *("_linalg_solve_ex", "ormqr", "xlogy", "special_xlog1py"),
}
#: The decompositions of these only add and multiply. One that compares would lose a NaN.
_DECOMPOSED = re.compile(
    "b?add.*|lerp|linalg_cross|.*_norm_backward|.*softmax.*|(sigmoid|tanh|mse_loss)_.*"
)
#: These have the name, but only move their cotangent.
_MOVES = ("select_", "slice_", "diagonal_", "unfold_", "embedding_", "threshold_", "max_pool")
#: Each element of the result has one element of the cotangent as a factor.
_POINTWISE = {
    f"{name}_backward"
    for name in (
        *("elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "log_sigmoid", "logit", "mish"),
        *("sigmoid", "silu", "softplus", "tanh"),
    )
}


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else (results,)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    return [it for value in values for it in _listed(value) if isinstance(it, Tensor)]


def _zeroed(new: Tensor, mask: Tensor) -> Tensor:
    """Nothing else has seen `new` yet, so writing to it lowers the peak of memory."""
    is_plain = host.is_free_to_read(new) and mask.is_cpu
    return new.masked_fill_(mask, 0) if is_plain else torch.where(mask, 0, new)


def _mended(results: Any, others: Any) -> Any:
    """The results, with those of `others` in place of their NaNs."""
    if others is None:
        return results
    if isinstance(results, tuple | list):
        return type(results)(map(_mended, results, others))
    if not host.is_inexact(results) or others.numel() != results.numel():
        return results
    others = others.to(results.dtype).reshape(results.shape)
    return torch.where(results.isnan() & ~others.isnan(), others, results)


@dataclass(frozen=True)
class Policy:
    #: What a zero is compared with. A NaN here turns every guard off, with no test on the host.
    zero: Tensor | float = 0
    #: The same for a factor that is neither a derivative nor a mask, and may be a flat step.
    zero_of_factors: Tensor | float = 0
    #: The operands may be derivatives of a lower order, so every product is guarded.
    is_higher_order: bool = False
    #: Whether a derivative may be infinite though nothing has gone wrong.
    may_have_roots: bool = False
    #: If all saved tensors are known to be finite, a matrix product or a kernel needs no guard.
    guards_sums: bool = True
    #: A pole's infinite slope may come, so a guard for whole rows is not enough.
    is_thorough: bool = False

    def zero_for_factors(self) -> Tensor | float:
        with internals.without_transforms():
            return self.zero + self.zero_of_factors

    def without_factors(self, where: Tensor | bool = True) -> "Policy":
        """In which only the zeros of derivatives and of masks win."""
        if isinstance(where, Tensor):
            with internals.without_transforms():
                zero = torch.where(where, torch.nan, self.zero_of_factors)
            return replace(self, zero_of_factors=zero)
        return replace(self, zero_of_factors=torch.nan) if where else self


class ZeroWins(internals.DispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, policy: Policy, derivatives: Iterable[Tensor | None] = ()) -> None:
        super().__init__()
        self._policy = policy
        self._derivatives: dict[int, weakref.ref[Tensor]] = {}
        self._storages: list[Any] = []
        for it in derivatives:
            if it is not None:
                self.follow(it)
                for tangent in internals.tangents(it) if internals.is_in_forward_mode() else ():
                    self.follow(tangent)

    def follow(self, derivative: Tensor) -> None:
        values = internals.levels(derivative)[-1]
        self._derivatives[id(values)] = weakref.ref(values)
        # The tensor that a dispatch mode then sees cannot be had from Python, but its storage can.
        if internals.is_legacy_batched(values):
            self._storages.append(internals.unbatched(values).untyped_storage())

    def is_derivative(self, value: Any) -> bool:
        if (found := self._derivatives.get(id(value))) is not None and found() is value:
            return True
        is_batch = self._storages and isinstance(value, Tensor) and is_dense(value)
        return bool(is_batch) and value.untyped_storage() in self._storages

    def __torch_dispatch__(
        self, op: Op, _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = tensors_in([*args, *kwargs.values()])
        if not any(
            it.is_complex() or it.is_neg() or internals.is_zero_tensor(it) for it in operands
        ):
            return self.run(op, args, kwargs, operands)
        with internals.with_lazy_tensors():
            return self.run(op, args, kwargs, operands)

    def run(self, op: Op, args: Sequence[Any], kwargs: Any, operands: list[Tensor]) -> Any:
        is_derivative = any(map(self.is_derivative, operands))
        rule = _rule_of(op) if is_derivative or self._policy.is_higher_order else None
        if rule is None or not all(map(is_dense, operands)):
            results = op(*args, **kwargs)
        elif (pure := internals.out_of_place(op)) is op:
            results = rule(self, op, args, kwargs)
        else:
            results = args[0].copy_(rule(self, pure, args, kwargs))
        if is_derivative:
            made = tensors_in([results])
            if op is torch.ops.aten.broadcast_tensors.default:  # Each result has its own operand.
                made = list(itertools.compress(made, map(self.is_derivative, operands)))
            for it in filter(host.is_inexact, made):
                self.follow(it)
                if args and it is args[0] and (base := internals.base_of(it)) is not None:
                    self.follow(base)
        return results

    def wins(self, factor: Any, zero: Tensor | float) -> Any:
        return factor == zero

    def _is_zero(self, tensor: Tensor) -> Tensor:
        return self.wins(tensor, self._policy.zero)

    def zero_for(self, factor: Any) -> Tensor | float:
        """What that factor must equal to win."""
        is_mask = isinstance(factor, Tensor) and not host.is_inexact(factor)
        if is_mask or self.is_derivative(factor):
            return self._policy.zero
        return self._policy.zero_for_factors()

    def _wins(self, factor: Any) -> Any:
        return self.wins(factor, self.zero_for(factor))

    def multiply(self, op: Op, args: Sequence[Any], kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if host.known_finite([result]):
            return result
        x, y = args
        is_product = internals.name_of(op) == "mul"
        second = self._wins(y) if is_product else abs(y) == self.zero_for(y) + torch.inf
        return _zeroed(result, result.isnan() & (self._wins(x) | second))

    def _sum_products(self, op: Op, args: Sequence[Any], kwargs: Any) -> Any:
        """First the guard that is cheap, and the general one only if NaNs may be left."""
        name = internals.name_of(op)
        if not self._policy.guards_sums and name not in _POINTWISE:
            return op(*args, **kwargs)
        has_cheap_guard = name in ("mm", "bmm") or name in slices.RULES
        if name in ("mm", "bmm"):
            args = self._cleared_factors(*args[:2]) + list(args[2:])
        elif name in slices.RULES and not host.known_finite(args[1:]):
            given = dict(zip((it for it, _ in internals.parameters(op)), args, strict=False))
            defaults = {"is_causal": False} if "attention" in name else {}
            found = slices.RULES[name](defaults | given | kwargs, self._policy.zero)
            args = [found.get(key, it) for key, it in given.items()]
            kwargs = {key: found.get(key, it) for key, it in kwargs.items()}
        results = op(*args, **kwargs)
        if host.known_finite(_listed(results)):
            return results
        if name in _POINTWISE:
            results = _zeroed(results, self._is_zero(args[0]))
            if host.known_finite([results]):
                return results
            has_cheap_guard = not (self._policy.may_have_roots and _DECOMPOSED.fullmatch(name))
        has_cheap_guard &= not self._policy.is_thorough
        if has_cheap_guard and not all(map(host.is_free_to_read, tensors_in([results]))):
            return results
        if name in _SUMS_OF_PRODUCTS:
            return _mended(results, self._term_by_term(op, args, kwargs))
        if _DECOMPOSED.fullmatch(name) and (decomposition := internals.decompositions.get(op)):
            with self:
                others = decomposition(*args, **kwargs)
            return _mended(results, others)
        return _mended(results, self._zero_where_unreached(op, args, kwargs))

    def _cleared_factors(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """Clears each row of `y` whose column of `x` is all zero, and the other way round."""

        def clear(factor: Tensor, other: Tensor, axis: int) -> Tensor:
            may_help = self.is_derivative(other) or self._policy.is_higher_order
            if not (may_help or self._policy.may_have_roots) or host.known_finite([factor]):
                return factor
            found = slices.cleared(factor, slices.all_zero(other, axis, self.zero_for(other)).mT)
            if self.is_derivative(factor):
                self.follow(found)
            return found

        return [clear(x, y, -1), clear(y, x, -2)]

    def _term_by_term(self, op: Op, args: Sequence[Any], kwargs: Any) -> Any:
        """The sum of the finite terms, or NaN if a term is not finite and has no zero factor.

        The op itself counts such terms, when it is given zeros and ones.
        """
        factors = _SUMS_OF_PRODUCTS[internals.name_of(op)]
        positions = [at for factor in factors for at in factor]
        is_finite = {at: args[at].isfinite() for at in positions}
        is_nonzero = {at: ~self._wins(args[at]) for at in positions}
        if all(host.is_free_to_read(args[at]) for at in positions) and all(
            is_finite[at].all() or is_nonzero[other].all()
            for at, other in itertools.permutations(positions, 2)
        ):
            return None

        def count(factor: Sequence[int]) -> Sequence[Any]:
            given = [None if isinstance(it, Tensor) else it for it in args]  # No bias.
            for at in positions:
                given[at] = (~is_finite[at] if at in factor else is_nonzero[at]).to(args[at].dtype)
            return _listed(op(*given, **kwargs))

        finite = [
            slices.cleared(it, ~is_finite[at]) if at in positions else it
            for at, it in enumerate(args)
        ]
        sums = op(*finite, **kwargs)
        found = [
            None if it is None else torch.where(abs(sum(counts)) > 0.5, torch.nan, it)
            for it, *counts in zip(_listed(sums), *map(count, factors), strict=True)
        ]
        return found if isinstance(sums, tuple) else found[0]

    def _zero_where_unreached(self, op: Op, args: Sequence[Any], kwargs: Any) -> Any:
        """For any other kernel: 0 where only zeros of the cotangent lead.

        It is run with NaN for the rest of the cotangent, and with its other operands made harmless.
        """
        if not any(map(self.is_derivative, tensors_in(args))):
            return None

        def probe(it: Tensor) -> Tensor:
            if self.is_derivative(it):
                return torch.where(self._is_zero(it), it, torch.nan)
            if not host.is_inexact(it):
                return it
            is_divisor = "solve" in internals.name_of(op)
            return torch.where(it.isfinite() & ((it != 0) | (not is_divisor)), it, 0.5)

        found = op(*internals.map_tensors(probe, args), **internals.map_tensors(probe, kwargs))
        return internals.map_tensors(
            lambda it: torch.where(it == 0, it, torch.nan) if host.is_inexact(it) else it, found
        )


def has_rule(op: Op) -> bool:
    return _rule_of(op) is not None


@functools.cache
def _rule_of(op: Op) -> Callable[..., Any] | None:
    if getattr(op, "namespace", None) != "aten":
        return None
    op = internals.out_of_place(op)
    name, parameters = internals.name_of(op), internals.parameters(op)
    if any(is_written for _, is_written in parameters):
        return None
    if name in ("mul", "div") and len(parameters) == 2:
        return ZeroWins.multiply
    is_backward = "backward" in name and not name.startswith(_MOVES)
    if is_backward or name in _SUMS_OF_PRODUCTS or name in _OTHER_LINEAR:
        return ZeroWins._sum_products
    return None
