"""Guards forward mode, whose formulas run as each op of a protected function is called.

A `where` or an index drops a discarded tangent by itself. For rule 3, two kinds of zero must not
win: a factor that depends on a root at its zero, and a tangent that was *lost* to a flat step or
to cancellation, though its value varies. A lost tangent wins only in a norm, and that norm gets
its NaN back if it meets a jump, as in `sign(x) * sqrt(x * x)`, a choice of branches that meet, or
one of the `patches`.
"""

import itertools
import numbers
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nonan._frameworks.pairs import has_constant_diagonal, is_square
from nonan.torch import _internals as internals
from nonan.torch._internals import Op
from nonan.torch._protect import backward, flats, formulas, host, roots
from nonan.torch._protect.derivatives import Derivative, note_function
from nonan.torch._protect.elements import UNIT, view_of
from nonan.torch._protect.host import either
from nonan.torch._protect.products import Policy, ZeroWins, has_rule, is_dense, tensors_in

# These are plain names of functions, and of ops.
_BOUNDS = {"clamp", "clip", "clampmin", "clampmax", "maximum", "minimum", "fmax", "fmin"}
_PRODUCTS = re.compile(
    "[ri]?(mul|matmul|(true)?div)|multiply|(true)?divide|(add|badd)?b?mm|(add)?mv|v?dot|inner|outer"
    "|linear|einsum|tensordot|conv.*|addcmul|xlog(1p)?y"
)
#: Ops that only add or move their operands.
_SUMS = re.compile(
    "add|(nan)?sum|mean|where|maskedfill|index.*|gather|cat|stack|clone|tocopy|clamp.*"
)
_SQUARES = {"pow", "square", "floatpower", "linalgnorm", *flats.MODULI}
_CHOICES = {"where", "maskedfill", "maskedscatter", "indexput", "indexputimpl", "nantonum"}
_SHIFTS = {"add", "sub", "addcmul", "lerp", *_BOUNDS}
_QUOTIENTS = {"div", "addcdiv", "reciprocal", "rsqrt"}
_ORDERS = {"lt", "le", "gt", "ge", "less", "lessequal", "greater", "greaterequal", "signbit"}
_COMPARISONS = {*_ORDERS, "eq", "ne", "notequal", "isclose", "logicalnot", "bool"}
_BILINEAR = {"addcdiv", "addr", "lerp", "linalgcross"}
#: Where each op jumps, given its result and its operands.
_JUMPS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("sign", "sgn", "angle"), lambda _, x: x == 0),
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda result, x: result == x),
    "round": lambda result, x, decimals=0: abs(result - x) * 10**decimals > 0.5 / flats.SLACK,
    "div": lambda result, x, y, rounding_mode: result * y == x,
    "atan2": lambda _, y, x: (y == 0) & (x == 0),
    "copysign": lambda _, x, sign: torch.as_tensor(sign == 0),
}


@dataclass(frozen=True)
class _Value:
    """What is known of the elements of a storage that has tangents."""

    #: Whether one may depend on a root at its zero.
    from_root: Tensor | bool = False
    #: If they are sums of moduli, the order to which those that are zero vanish. Otherwise 0.
    order: float = 0
    #: If not, each whose tangent is zero is flat to the second order.
    may_have_kink: bool = False
    #: Whether each that is zero has underflowed, and so makes no pole.
    is_saturated: bool = False
    #: Whether one may jump at this point.
    jumps: Tensor | bool = False
    #: Whether one may follow a choice after a kink, a division by zero, and one of the `patches`.
    is_chosen: bool = False
    has_pole: Tensor | bool = False
    is_patched: Tensor | bool = False


class _Switch(NamedTuple):
    """What is known of a constant that is made from comparisons."""

    is_compared: bool = False
    #: Whether the order of their operands may change at just this point.
    crosses: Tensor | bool = False


class _Tie(NamedTuple):
    """What is known of the result of a `clamp` or the like, with a constant bound."""

    where: Tensor
    version: int
    #: Whether its operand may only touch the bound, so that a root of it is like a norm.
    may_touch: Tensor | bool


class _Masks:
    """For the storages of some tangents, masks with the same layout."""

    def __init__(self) -> None:
        self._masks: weakref.WeakKeyDictionary[Any, Tensor] = weakref.WeakKeyDictionary()

    def of(self, tangent: Any) -> Tensor | None:
        mask = self._masks.get(tangent.untyped_storage()) if _is_tracked(tangent) else None
        return None if mask is None else view_of(mask, tangent)[..., 0]

    def note(self, tangent: Tensor, mask: Tensor) -> None:
        if not _is_tracked(tangent) or not tangent.numel():
            return
        if (storage := tangent.untyped_storage()) not in self._masks:
            if not _may_hold(mask):
                return
            self._masks[storage] = mask.new_zeros(storage.nbytes() // UNIT)
        once = tuple(slice(1 if step == 0 else None) for step in tangent.stride())
        view_of(self._masks[storage], tangent)[..., 0][once] = mask[once]


class _Known:
    """What is known of some storages, within one call of a protected function."""

    def __init__(self) -> None:
        self.values: weakref.WeakKeyDictionary[Any, _Value] = weakref.WeakKeyDictionary()
        #: Whether a zero may have won over a NaN or an infinity.
        self.may_have_won: Tensor | bool = False
        #: Whether a zero that was squared has had a tangent, as that of `x[i] - x[i]` has not.
        self.has_moving_zero: Tensor | bool = False
        self.lost = _Masks()
        #: The tangents that are finite only by the rule for norms.
        self.of_norms = _Masks()

    def of(self, value: Any) -> _Value | None:
        return self.values.get(value.untyped_storage()) if _is_tracked(value) else None

    def meet(self, operand: Tensor) -> None:
        """One that was made out of sight may have come through a root, or through a flat step."""
        if not _is_tracked(value := host.values_of(operand)) or self.of(value):
            return
        note_function(internals.tangents(operand))
        is_seed, is_steep = internals.is_seed(operand), False
        tangents = list(filter(_is_tracked, map(host.values_of, internals.tangents(operand))))
        with internals.without_transforms(), torch.no_grad():
            for it in tangents:
                is_steep = is_steep | _flag(~it.isfinite())
                if not is_seed:
                    self.lost.note(it, it == 0)
        self.values[value.untyped_storage()] = _Value(is_steep, may_have_kink=not is_seed)

    def note_zeros(self, factors: list[Tensor]) -> None:
        """Those of a square, or of a product in which two factors have one."""
        each = [
            either(_flag((x == 0) & (it != 0)) for it in internals.tangents(x))
            for x in filter(is_dense, factors)
        ]
        with internals.without_transforms():
            self.has_moving_zero = self.has_moving_zero | (sum(each) >= min(len(factors), 2))

    def has_lost_tangent(self, operand: Tensor) -> Tensor | bool:
        tangents = internals.tangents(operand)
        with internals.without_transforms():
            masks = (self.lost.of(host.values_of(it)) for it in tangents)
            return either(_flag(it) for it in masks if it is not None)

    def has_passing_zero(self, operand: Tensor) -> Tensor | bool:
        """Whether an element may be zero at just this point."""
        found: Tensor | bool = False
        for it in internals.tangents(operand) if is_dense(operand) else ():
            is_zero, is_passing = _flag(operand == 0), _flag((operand == 0) & (it != 0))
            with internals.without_transforms():
                lost = self.lost.of(host.values_of(it))
                found = found | is_passing | (lost is not None and is_zero & _flag(lost))
        return found


def _is_tracked(value: Any) -> bool:
    is_wide = host.is_inexact(value) and is_dense(value) and value.itemsize >= UNIT
    return is_wide and not internals.is_zero_tensor(value)


def _flag(mask: Tensor) -> Tensor | bool:
    found = host.any_of(mask)
    return bool(found) if host.is_free_to_read(found) else found


def _may_hold(mask: Tensor) -> bool:
    return _flag(mask) is not False


def _may_switch(name: str, args: Sequence[Any]) -> Tensor | bool:
    """Whether a mask may choose between two branches where they meet."""
    if name == "where":
        _, x, y = args
        rounding = 16 * torch.finfo(torch.result_type(x, y)).eps
        return _flag(abs(x - y) <= rounding * abs(x))
    is_put = name in ("indexput", "indexputimpl") and not any(args[3:4])
    return is_put or name == "maskedscatter"


class _Tangents(ZeroWins):
    """Guards one call of a function of PyTorch's."""

    def __init__(
        self,
        tangents: list[Tensor],
        known: _Known,
        probing: Policy,
        switch: _Switch,
        is_tied: Tensor | bool = False,
    ) -> None:
        """Under `probing`, a factor wins only if it is zero all around.

        `switch` is that of the constant operands. A root `is_tied` if a tie has stopped its slope.
        """
        super().__init__(Policy(may_have_roots=True), tangents)
        self._known, self._probing, self._switch = known, probing, switch
        self._is_off: Tensor | bool = False
        self._is_norm = False
        #: Its own formula keeps a NaN that a tie or a patch has put aside.
        self._hides_nan = is_tied
        #: The function's formula masks its own zero, which discards nothing.
        self._masks_zero: Tensor | bool = False
        #: The function is at a jump, which is no mask and no flat step.
        self._jumps: Tensor | bool = False
        #: It is not linear, and it or one of its operands is at a jump.
        self._meets_jump: Tensor | bool = False
        #: Once it has, a `sign` is part of its slope, as for `abs`.
        self._has_value = False
        #: Its exponent varies, and the slope in that is a product, `result * log(base)`.
        self._is_power = False
        #: Whether its tangent may hold only at this point, as when a tie stops a root's slope.
        self.is_local: Tensor | bool = False

    def zero_for(self, factor: Any) -> Tensor | float:
        value = None if self.is_derivative(factor) else self._known.of(factor)
        policy = self._policy.without_factors(self._is_off)
        return policy.without_factors(value.from_root if value else False).zero_of_factors

    def wins(self, factor: Any, zero: Tensor | float) -> Any:
        lost = None if self._is_norm else self._known.lost.of(factor)
        return factor == zero if lost is None else (factor == zero) & ~lost

    def run(self, op: Op, args: Sequence[Any], kwargs: Any, operands: list[Tensor]) -> Any:
        if not internals.is_operator(op) or internals.is_view(op):
            return super().run(op, args, kwargs, operands)
        if any(map(self.is_derivative, operands)):
            return self._run_tangent(op, args, kwargs, operands)
        if not (known := [it for it in map(self._known.of, operands) if it]):
            return op(*args, **kwargs)
        name = roots.plain(internals.name_of(op))
        exponent = args[1] if name == "pow" else 0.5 if name == "sqrt" else None
        order = self._order(name, args, exponent, known)
        at, is_at_zero = roots.operand_of(name, exponent), False
        value = at is not None and self._known.of(x := args[at + (name == "polygamma")])
        if value and not (value.is_saturated and name in roots.POLES_AT_0):
            is_at_zero = _flag(roots.at_zero(name, x, exponent))
        jumps: Tensor | bool = False
        may_jump = name in _JUMPS and (name != "div" or kwargs.get("rounding_mode"))
        if may_jump and not self._has_value and (name != "copysign" or self._known.of(args[1])):
            result = internals.out_of_place(op)(*args, **kwargs)
            is_at_zero = jumps = _flag(_JUMPS[name](result, *args, **kwargs))
            self._jumps = name not in ("atan2", "copysign") and jumps
        if len(known) > 1:
            self._meets_jump = self._meets_jump | _may_switch(name, args)
        has_pole = either(it.has_pole for it in known)
        is_patched = either(it.is_patched for it in known)
        chooses = name in (*_CHOICES, "index", "indexselect", "maskedselect")
        is_chosen = any(it.is_chosen or (chooses and it.may_have_kink) for it in known)
        is_power = isinstance(exponent, int | float) and exponent < 0
        divisor = (is_power or name in _QUOTIENTS) and value
        if divisor:
            has_pole, is_patched = has_pole | is_at_zero, is_patched | divisor.is_chosen
        # A norm may be patched by a shift, as in `r + (r == 0)`, and before its root is taken.
        if name in _CHOICES or (name in _SHIFTS and self._switch.is_compared):
            is_chosen = is_chosen or any(it.may_have_kink or it.order > 1 for it in known)
        if name in _CHOICES:
            is_patched = is_patched | has_pole
            self._hides_nan = name == "nantonum" and has_pole is not False
        is_sum = name == "lerp" and not self._known.of(args[2])
        if len(known) > 1 and (_PRODUCTS.fullmatch(name) or name in _BILINEAR) and not is_sum:
            jumps = jumps | self._meets_patch(args, x if divisor and divisor.is_chosen else None)
        is_slope = name == "mul" and self._is_power
        results = self.multiply(op, args, kwargs) if is_slope else op(*args, **kwargs)
        if name == "pow" and self._known.of(exponent):
            self._is_power = True
            # At a zero base that slope is taken for a constant, which it is not in the base.
            if internals.forward_order() > 1 and self._known.of(args[0]):
                self._is_off = self._is_off | _flag(args[0] == 0)
        made = list(filter(_is_tracked, tensors_in([results])))
        is_modulus = flats.MODULI.get(name) == 1
        has_kink = is_modulus and _may_hold(made[0] == 0)
        if is_norm := is_modulus and name != "abs":
            is_at_zero = _flag(made[0] == 0)
        elif name == "linalgcholeskyex":
            is_at_zero = _flag(made[0].diagonal(0, -2, -1) == 0)
        elif name in ("linalgeig", "linalgeigh", "linalgsvd"):
            is_svd = name == "linalgsvd"
            is_at_zero = _flag(formulas.is_degenerate(made[is_svd], is_svd=is_svd))
        elif name == "linalgslogdet" or name in roots.SOLVERS:
            is_at_zero = _flag(~made[name == "linalgslogdet"].isfinite())
        self._has_value = True
        jumps = either([jumps, *(it.jumps for it in known)])
        is_weighted = _PRODUCTS.fullmatch(name) and len(known) == 1
        is_weighted = is_weighted and not (name == "div" and self._known.of(args[1]))
        if not (is_weighted or _SUMS.fullmatch(name) or name in ("sub", "rsub", "neg")):
            self._meets_jump = self._meets_jump | jumps
        self._masks_zero = self._masks_zero | (is_norm or name == "sinc")
        if name in (*_BOUNDS, "relu", "hardtanh", "threshold"):
            self._note_ties(args, either(it.from_root for it in known))
        if name in formulas.SPECIAL_AT_0 and self._known.of(args[0]):
            self.is_local = self.is_local | _flag(args[0] == 0)
        if is_norm or (at == 0 and order * flats.SLACK >= 1):
            self._is_norm, jumps = True, False
            if internals.forward_order() > 1:  # Then no zero is proof, as in `sqrt(x ** 4)`.
                self._is_off = self._is_off | is_at_zero
        from_root = either([is_at_zero, *(it.from_root for it in known)])
        has_kink = has_kink or is_at_zero is not False or any(it.may_have_kink for it in known)
        older = [it.untyped_storage() for it in operands if is_dense(it)]
        for it in made:
            # A new storage may have room to spare, as that of `mse_loss` has in PyTorch 2.8.
            storage = it.untyped_storage()
            is_whole = it.nbytes == storage.nbytes() or storage not in older
            is_saturated = is_whole and name in roots.UNDERFLOWING
            patches = is_chosen, has_pole, is_patched
            value = _Value(from_root, order * is_whole, has_kink, is_saturated, jumps, *patches)
            self._known.values[storage] = value
        return results

    def _note_ties(self, args: Sequence[Any], from_root: Tensor | bool) -> None:
        """A tie masks a tangent, which discards nothing from a higher derivative."""
        if (is_higher := internals.forward_order() > 1) or from_root is not False:
            bounds = [it for it in args[1:] if it is not None] or [0]
            is_tied = either(_flag(args[0] == it) for it in bounds)
            self._masks_zero = self._masks_zero | (is_higher and is_tied)
            self.is_local = self.is_local | from_root & is_tied

    def _meets_patch(self, factors: Sequence[Any], chosen_divisor: object) -> Tensor | bool:
        """Whether one factor follows a patch, and the other has a zero that follows a kink."""
        found: Tensor | bool = False
        for x, y in itertools.permutations(factors, 2):
            patch, other = self._known.of(x), self._known.of(y)
            if patch and other and other.may_have_kink:
                may_meet = (x is chosen_divisor or patch.is_patched) & self._known.has_moving_zero
                found = found | (may_meet is not False and may_meet & _flag(y == 0))
        return found

    def _order(self, name: str, args: Sequence[Any], exponent: Any, known: list[_Value]) -> float:
        """That of the op's result, given those of its operands that vary."""
        least = min(it.order for it in known)
        has_kink = any(it.may_have_kink for it in known)
        if name == "mul" and args[0] is args[1]:
            exponent = 2
        if isinstance(exponent, int | float):
            return max(exponent, 0) * (max(least, 1) if roots.is_even(exponent) else least)
        if name in flats.MODULI:
            return max(least, 1) if name == "abs" else flats.MODULI[name]
        is_product = _PRODUCTS.fullmatch(name) and not name.startswith(("add", "badd", "xlog"))
        if name == "div" and self._known.of(args[1]):
            return min(it.order, 2) if (it := self._known.of(args[0])) and not has_kink else 0
        if is_product and len(known) > 1:
            return min(it.order if it.may_have_kink else max(it.order, 2) for it in known)
        if not least or not (is_product or _SUMS.fullmatch(name)):
            return 0
        # Terms that cancel are zero though their moduli are not.
        constants = [it for it in args if host.is_inexact(it) and not self._known.of(it)]
        scalars = args[1:2] if name in ("add", "mul", "div") else ()
        if any(it.is_complex() or _may_hold(it < 0) for it in constants) or any(
            isinstance(it, int | float) and it < 0 for it in scalars
        ):
            return 0 if has_kink else min(least, 2)
        return least

    def _run_tangent(self, op: Op, args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        """Runs it again with NaN for each tangent that varies, to see which zeros were lost."""
        if not all(map(is_dense, operands)):
            return super().run(op, args, kwargs, operands)
        known, name = self._known, internals.name_of(op)
        for it in filter(host.is_inexact, operands) if has_rule(op) else ():
            known.may_have_won = known.may_have_won | _flag(~it.isfinite())

        def varies(it: Tensor) -> Tensor:
            return it != 0 if (lost := known.lost.of(it)) is None else (it != 0) | lost

        reached = self._probe(op, args, kwargs, varies)
        has_norm = any(known.of_norms.of(it) is not None for it in operands)
        by_norm = self._probe(op, args, kwargs, known.of_norms.of) if has_norm else None
        is_slope = (self._is_norm or self._hides_nan is not False) and name in ("mul", "div")
        plain = op(*args, **kwargs) if is_slope else None
        results = super().run(op, args, kwargs, operands)
        made = [it for it in tensors_in([results]) if _is_tracked(it)]
        zeros = [it == 0 for it in made]
        if self._jumps is not False:
            zeros = [it & self._jumps for it in zeros]
        elif name.lstrip("_").startswith("new_") or "_like" in str(op):
            return results
        elif self._masks_zero is not True and any(map(_may_hold, zeros)):
            pairs = zip(zeros, reached(self._probing), strict=True)
            zeros = [it & (other | self._masks_zero) for it, other in pairs]
        for it, lost in zip(made, zeros, strict=True):
            known.lost.note(it, lost)
        masks = by_norm(self._probing.without_factors(self._meets_jump)) if by_norm else []
        for it, mask in zip(made, masks, strict=False):
            known.of_norms.note(it, mask)
            if (meets := self._meets_jump | self._switch.crosses) is not False:
                it.masked_fill_(mask & meets, torch.nan)
        if plain is not None and made:
            is_zero = (made[0] == 0) & self._hides_nan | zeros[0] & self._is_norm
            known.of_norms.note(made[0], either([is_zero & plain.isnan(), *masks]))
        return results

    def _probe(
        self, op: Op, args: Any, kwargs: Any, chosen: Callable[[Tensor], Tensor | None]
    ) -> Callable[[Policy], list[Tensor]]:
        """A function that tells which elements of its results the `chosen` tangents reach."""
        is_in_place = any(is_written for _, is_written in internals.parameters(op))
        probes = []

        def probe(it: Tensor) -> Tensor:
            if not (self.is_derivative(it) and host.is_inexact(it)):
                return it.clone() if is_in_place else it
            mask = chosen(it)
            zeros = torch.zeros(it.shape, dtype=it.dtype, device=it.device)
            probes.append(zeros if mask is None else zeros.masked_fill(mask, torch.nan))
            return probes[-1]

        given = internals.map_tensors(probe, (args, kwargs))

        def reached(policy: Policy) -> list[Tensor]:
            mode = ZeroWins(policy)
            for it in probes:
                mode.follow(it)
            if internals.name_of(op) in ("mm", "bmm"):  # Counting the terms is cheaper.
                return [op(*((it != mode.zero_for(it)).to(it.dtype) for it in given[0][:2])) != 0]
            found = tensors_in([mode.__torch_dispatch__(op, (), *given)])
            return [it.isnan() for it in found if _is_tracked(it)]

        return reached


class GuardTangents(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._known = _Known()
        self._ties = torch.utils.weak.WeakIdKeyDictionary()
        self._switches = torch.utils.weak.WeakIdKeyDictionary()
        #: What each was detached from. A comparison of either is the same.
        self._attached = torch.utils.weak.WeakIdKeyDictionary()

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = roots.plain(getattr(function, "__name__", ""))
        if name in ("grad", "backward", "get"):
            return function(*args, **kwargs)
        operands = tensors_in([*args, *kwargs.values()])
        varying = list(filter(internals.tangents, operands))
        switches = [self._switches[it] for it in operands if it in self._switches]
        may_switch = name in _COMPARISONS and all(map(is_dense, operands))
        if may_switch and (varying or any(it in self._attached for it in operands)):
            given = [*args, *(it for key, it in kwargs.items() if key in ("input", "other"))]
            attached = internals.map_tensors(lambda it: self._attached.get(it, it), given)
            switches.append(_switch_of(name, *attached))
        with internals.without_transforms():
            switch = _Switch(*map(either, zip(*switches, strict=True)))
        if not (tangents := tangents_of(varying)) or name in _COMPARISONS:
            results = function(*args, **kwargs)
            changed = tensors_in([args[0] if name == "setitem" else results])
            for it in changed if switch.is_compared else ():
                self._switches[it] = switch
            return results
        for it in varying:
            self._known.meet(it)
        if name in _SQUARES or (_PRODUCTS.fullmatch(name) and len(varying) > 1):
            self._known.note_zeros(varying)
        is_tied: Tensor | bool = False
        if args and isinstance(x := args[0], Tensor) and x in self._ties:
            args = [self._without_ties(name, *args[:2]), *args[1:]]
            tangents += internals.tangents(args[0])
            tied, _, may_touch = self._ties[x]
            if args[0] is not x and is_square(tied.shape):
                are_pairs = has_constant_diagonal(x.detach(), torch.finfo(x.dtype).eps)
                tied = tied.triu(1) | tied.tril(-1) | tied & ~are_pairs
            is_tied = args[0] is not x and _flag(tied)
            with internals.without_transforms():
                self._known.has_moving_zero = self._known.has_moving_zero | is_tied & may_touch
        # Branches that do not meet may still be the same angle, as are -pi and pi.
        may_meet = bool(_PRODUCTS.fullmatch(name)) or (name == "where" and len(varying) > 1)
        with internals.without_transforms():
            is_met = may_meet and switch.crosses & self._known.has_moving_zero
        switch = switch._replace(crosses=is_met)
        run = _Tangents(tangents, self._known, self._probing(name, varying), switch, is_tied)
        try:
            with run:
                results = function(*args, **kwargs)
        except torch.linalg.LinAlgError:  # Under a mode, `det` refuses a singular matrix.
            return function(*args, **kwargs)
        if run.is_local is not False:  # The graph of the tangent shows only a `where`.
            stopped = Derivative(is_tangent=True, stops=[torch.as_tensor(run.is_local)])
            backward.protect_results(tangents_of(tensors_in([results])), stopped)
        if name == "pow" and len(varying) == 2 and internals.forward_order() > 1:
            results = _with_steep_base(results, varying[0])
        elif name == "detach" and results is not varying[0]:
            self._attached[results] = varying[0]
        elif name in _BOUNDS and len(varying) == 1:
            bounds = (it for it in [*args, *kwargs.values()] if it is not varying[0])
            tied = torch.as_tensor(either(varying[0] == it for it in bounds if it is not None))
            may_touch = self._known.has_lost_tangent(varying[0])
            self._ties[results] = _Tie(tied, internals.version(results), may_touch)
        return results

    def with_overflow(self, result: Any) -> Any:
        """A scalar that is not finite must not get a finite tangent from the guards."""
        if type(result) is tuple and result:  # As for `has_aux`.
            return self.with_overflow(result[0]), *result[1:]
        has_won = self._known.may_have_won
        if has_won is False or not isinstance(result, Tensor) or not result.is_floating_point():
            return result
        if not is_dense(result) or result.numel() != 1:
            return result
        if not _may_hold(is_spoiled := ~result.isfinite() & has_won):
            return result
        with torch.no_grad():  # Only tangents are spoiled: a backward pass is PyTorch's own.
            spoiler = torch.where(is_spoiled, result * torch.full_like(result, torch.inf), -0.0)
        return result + spoiler

    def _probing(self, name: str, varying: list[Tensor]) -> Policy:
        is_product = _PRODUCTS.fullmatch(name)
        if not (is_product or flats.SATURATING.fullmatch(name)):
            return Policy().without_factors()
        is_pair = is_product and len(varying) > 1
        flags = list(map(self._known.has_passing_zero, varying)) if is_pair else []
        # A higher derivative multiplies a pole's slope by the zeros that the pole itself has made.
        is_weighted = is_product and not is_pair and "div" not in name
        may_meet_slope = internals.forward_order() > 1 and not is_weighted
        known = map(self._known.of, map(host.values_of, varying if may_meet_slope else ()))
        from_root = host.any_flag(it.from_root for it in known if it)
        with internals.without_transforms():
            return Policy().without_factors((sum(flags) > 1) | from_root)

    def _without_ties(self, name: str, x: Tensor, exponent: object = None) -> Tensor:
        """An infinite slope that meets a tie with a constant bound gives 0, at the first order."""
        name = name.replace("arc", "a")
        is_steep = name != "pow" or (isinstance(exponent, float) and exponent < 1)
        tied, version, _ = self._ties[x]
        if not is_steep or roots.operand_of(name, 0.5) != 0 or version != internals.version(x):
            return x
        is_recorded = torch.is_grad_enabled() and any(
            it.requires_grad for it in internals.levels(x)
        )
        if is_recorded or internals.forward_order() > 1:
            return x
        with _Tangents(internals.tangents(x), self._known, Policy(), _Switch()):
            return torch.where(tied & roots.at_zero(name, x), x.detach(), x)


def _with_steep_base(power: Tensor, base: Tensor) -> Tensor:
    """PyTorch masks the slope in the exponent at a zero base, which would hide a pole before it."""
    if power is base or either(_flag(~it.isfinite()) for it in internals.tangents(base)) is False:
        return power
    # The factor is 1, with a NaN tangent where that of the base is not finite.
    return torch.where(base == 0, power * (1 + base * 0), power)


def _switch_of(name: str, x: Tensor, y: Tensor | float = 0, *_: object) -> _Switch:
    """A norm at zero has no tangent, so `norm > 0` ties but does not cross."""
    if not all(isinstance(it, Tensor | numbers.Number) for it in (x, y)):
        return _Switch()
    gap = x * 1 - y * 1  # Booleans cannot be subtracted.
    crosses = [_flag((gap == 0) & (it != 0)) for it in internals.tangents(gap) if name in _ORDERS]
    with internals.without_transforms():
        return _Switch(True, either(crosses))


def is_guarded() -> bool:
    return any(isinstance(it, GuardTangents) for it in internals.function_modes())


def tangents_of(operands: list[Tensor]) -> list[Tensor]:
    return [it for operand in operands for it in internals.tangents(operand)]
