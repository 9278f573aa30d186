"""The points where an op has a finite operand and no finite slope, and the ties that lead to them.

Its value there is finite at the zero of a root and infinite at a pole. Both are treated alike, so
in this package "a root at its zero" stands for either.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import elements, host, nodes
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in

POLES_AT_0 = {
    *("log", "log2", "log10", "xlogy", "rsqrt", "reciprocal", "div", "addcdiv"),
    *("bessely0", "bessely1", "modifiedbesselk0", "modifiedbesselk1"),
}
#: A zero of these has underflowed, and is flat as it is computed.
UNDERFLOWING = {"exp", "softmax", "sigmoid"}
_RESHAPES = "Unsqueeze", "View"
_MOVES = *_RESHAPES, "Squeeze", "T", "Transpose", "Permute", "Select", "Slice", "Index", "Gather"
#: For each pointwise op, where it is at such a point, given its operand.
_POINTS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("sqrt", "pow", "entr", *POLES_AT_0), lambda x: x == 0),
    **dict.fromkeys(("log1p", "xlog1py"), lambda x: x == -1),
    **dict.fromkeys(("acos", "asin", "acosh", "atanh", "erfinv"), lambda x: (x == 1) | (x == -1)),
    **dict.fromkeys(("logit", "ndtri"), lambda x: (x == 0) | (x == 1)),
    **dict.fromkeys(
        ("lgamma", "digamma", "polygamma", "zeta"), lambda x: (x <= 0) & (x == x.floor())
    ),
    "mvlgamma": lambda x: 2 * x == (2 * x).floor(),
}
#: Which operand that is, if it is not the first.
_OPERANDS = {"div": 1, "xlogy": 1, "xlog1py": 1, "zeta": 1, "addcdiv": 2}
_SQUARE_ROOTS = {"sqrt", "acos", "asin", "acosh", "hypot"}
#: These have a pole at a singular matrix. With each is the name under which it saves its result.
SOLVERS = {
    **dict.fromkeys(("linalgsolveex", "linalgsolvetriangular", "linalglusolve"), "result"),
    **dict.fromkeys(("choleskysolve", "choleskyinverse"), "result"),
    "linalginvex": "inverse",
    "triangularsolve": "solution",
}


@functools.cache
def plain(name: str) -> str:
    """The name that an op and its node have in common: `xlog1py` for `SpecialXlog1Py`."""
    return name.lower().replace("_", "").removeprefix("special")


def is_even(exponent: object) -> bool:
    return isinstance(exponent, int | float) and exponent > 0 and exponent % 2 == 0


def _is_steep(exponent: Any) -> Any:
    """Whether that power of 0 lacks a finite derivative of some order."""
    return (exponent.real < 0) | (exponent.real % 1 != 0)


def operand_of(name: str, exponent: object = None) -> int | None:
    """The operand in which the pointwise op of that plain name can be at such a point, if any."""
    if name == "pow" and not (isinstance(exponent, Tensor) or _is_steep(exponent)):
        return None
    return _OPERANDS.get(name, 0) if name in _POINTS else None


def exponent_of(node: Node) -> Any:
    """That of a power, if it is a number."""
    kind = kind_of(node)
    is_number = kind.name == "Pow" and "exponent" not in kind.saves
    return saved(internals.inner(node), "exponent") if is_number else None


def is_root(node: Node) -> bool:
    kind = kind_of(node)
    name = plain(kind.name)
    if name not in _POINTS:
        return name in ("hypot", "linalgcholeskyex", "linalgslogdet") or name in SOLVERS
    if name == "pow":
        if "exponent" in kind.saves:
            return "self" in kind.saves and node.next_functions[0][0] is not None
        return bool(_is_steep(exponent_of(node)))
    # Over a constant 0 a quotient is infinite all around, and so what absorbs it is truly flat.
    is_number = _OPERANDS.get(name) == 1 and "other" not in kind.saves
    if not kind.multiplies or is_number or saved(node, "rounding_mode") is not None:
        return False
    operand = _operand(node, _steep_edge(node), _MOVES)
    # So is a value that has underflowed.
    is_saturated = name in POLES_AT_0 and plain(kind_of(operand).name) in UNDERFLOWING
    return operand is not None and not is_saturated


def has_epsilon(node: Node) -> bool:
    """Whether it is `rsqrt(x + constant)`, as in a normalisation."""
    if kind_of(node).name != "Rsqrt" or kind_of(total := _operand(node, 0)).name != "Add":
        return False
    return sum(it is not None for it, _ in total.next_functions) == 1


def before_poles(chosen: Iterable[Node]) -> set[Node]:
    """The nodes whose zeros may make the operands of those poles, as far as the first layers."""
    found, seen = [], set()
    for node in chosen:
        name, exponent = plain(kind_of(node).name), exponent_of(node)
        if name in _POINTS and name not in _SQUARE_ROOTS and not (exponent and exponent.real > 0):
            found.append(node.next_functions[_steep_edge(node)][0])
    for node in found:
        kind = kind_of(node)
        if node is not None and node not in seen:
            seen.add(node)
            if not kind.multiplies or kind.name in ("Mul", "Div", "Pow"):
                found += (it for it, _ in node.next_functions)
    return seen


def _steep_edge(node: Node) -> int:
    """An operand that is a number has no edge."""
    return min(_OPERANDS.get(plain(kind_of(node).name), 0), len(node.next_functions) - 1)


def at_zero(name: str, x: Tensor, exponent: object = None) -> Tensor:
    """Where the op of that plain name is at its zero or pole, given its operand."""
    found: Tensor = _POINTS[name](x)
    return found & _is_steep(exponent) if isinstance(exponent, Tensor) else found


def singular(node: Node) -> Tensor:
    """Where a root or a norm is at its zero, or a tangent is multiplied by an infinite slope."""
    kind, is_first_constant = kind_of(node), node.next_functions[0][0] is None
    name, node = plain(kind.name), internals.inner(node)
    if name == "mul":
        factors = tensors_in(saved(node, it) for it in ("self", "other"))
        return torch.as_tensor(host.either(it.isinf() for it in factors if it.requires_grad))
    if name == "linalgcholeskyex":
        return (saved(node, "L").diagonal(0, -2, -1) == 0)[..., None, :]
    if name == "linalgslogdet":
        return saved(node, "sign") == 0
    if name in SOLVERS:
        return ~saved(node, SOLVERS[name]).isfinite()
    if name in ("reciprocal", "rsqrt", "ndtri"):
        return saved(node, "result").isinf()
    if name == "sqrt" or name not in _POINTS:
        return saved(node, {"stdmean": "result0", "abs": "self"}.get(name, "result")) == 0
    x = saved(node, ("self", "other", "tensor2")[_OPERANDS.get(name, 0)])
    found = at_zero(name, x, saved(node, "exponent"))
    if name.startswith("xlog") and (is_first_constant or "self" not in kind.saves):
        return found & (saved(node, "self") != 0)  # A constant 0 is a weight.
    if name.endswith("div"):  # 0 / 0 is no pole: it is NaN, which only a discard can keep out.
        return found & (abs(saved(node, "self" if name == "div" else "tensor1")) > 0)
    return found


def steepness(node: Node) -> Tensor | float:
    """The order to which its operand must vanish for a finite slope: 3 for a cube root."""
    name = plain(kind_of(node).name)
    if name != "pow":
        return 2 if name in _SQUARE_ROOTS else math.inf
    exponent = saved(internals.inner(node), "exponent").real
    if not isinstance(exponent, Tensor):
        return 1 / exponent if exponent > 0 else math.inf
    return 1 / exponent.detach().clamp(min=0) if node is internals.inner(node) else math.inf


def hides_its_zero(node: Node, *, has_tangents: bool) -> bool:
    """Whether the graph of its derivative masks its zero in a way that looks like a discard."""
    name = kind_of(node).name
    if name in nodes.NORMS:
        order = saved(node, "ord" if name == "LinalgVectorNorm" else "p")
        return order not in (0, 1, torch.inf, -torch.inf) and (has_tangents or order != 2)
    return has_tangents and name in ("Hypot", "Std", "StdMean")


def is_modulus(node: Node) -> bool:
    """A complex modulus or a distance, whose second derivative at zero PyTorch may take for 0."""
    name = kind_of(node).name
    if name == "Abs" and (edge := node.next_functions[0])[0]:
        return bool(internals.input_dtype(*edge).is_complex)
    return name in ("Cdist", "Pdist", "EuclideanDist")


def run(
    node: Node, cotangent: Tensor, marks: Tensor, higher: Tensor, policy: Policy
) -> tuple[Cotangents, Tensor]:
    """Rule 1, but at the root's zero only for the elements that are discarded.

    It also returns where the root is at its zero and is not discarded. The `higher` marks are those
    of the elements that a higher derivative does not discard.
    """
    name = kind_of(node).name
    is_in_view = node is not internals.inner(node)
    if internals.hides_its_op(node) or (is_in_view and (_steep_edge(node) or name == "Hypot")):
        return _run_by_slopes(node, cotangent, marks, policy)
    # An op that was applied in place to a view gets the cotangent of the whole base.
    zeros = _has_no_slope(node, cotangent) if is_in_view else singular(node)
    zeros = zeros & (policy.zero == 0)
    used = zeros & marks
    if name in nodes.NORMS or name == "Mul":
        # This is a second derivative, whose terms would each be zero by itself.
        given = [torch.where(used, torch.nan, cotangent)]
        with ZeroWins(policy.without_factors(), given):
            return nodes.run(node, given), used
    # This `where` keeps a discarded element out of every higher derivative.
    given = [torch.where(zeros & ~higher, 0, cotangent)]
    with ZeroWins(policy, given):
        found = list(nodes.run(node, given))
    if name == "Hypot":
        # The slope of a norm at zero is 0, and has no derivative.
        nans = torch.zeros_like(cotangent).masked_fill(used, torch.nan)
        with ZeroWins(Policy(is_higher_order=True, zero=policy.zero_for_factors())):
            own: Cotangents = [
                torch.where(used, saved(node, it), 0) * nans for it in ("self", "other")
            ]
    else:
        own = nodes.run(node, [cotangent])
    for at, (it, other) in enumerate(zip(found, own, strict=True)):
        if it is None or other is None:
            continue
        is_steep = at == _steep_edge(node) or name == "Hypot"
        if is_in_view and at:
            found[at] = torch.where(host.any_of(used) & is_steep, other, it)
        else:
            # A zero that varies has won already. A `where` would hide its slope from `hvp`.
            it = torch.where(zeros & ~higher & ~used, 0, it)
            found[at] = torch.where(used, other, it) if is_steep else it
    return found, used


def _run_by_slopes(
    node: Node, cotangent: Tensor, marks: Tensor, policy: Policy
) -> tuple[Cotangents, Tensor]:
    """No zero wins in a gradient that a marked element reaches by a slope that is not finite."""

    def guarded(given: Tensor) -> Cotangents:
        with ZeroWins(policy.without_factors(), [given]):
            return nodes.run(node, [given])

    found, used = list(guarded(cotangent)), torch.tensor(False)
    slopes = guarded(marks.to(cotangent.dtype))
    for at, own in enumerate(nodes.run(node, [cotangent])):
        if own is not None and (slope := slopes[at]) is not None:
            is_steep = ~slope.isfinite()
            found[at], used = torch.where(is_steep, own, found[at]), used | is_steep.any()
    return found, used


def _has_no_slope(node: Node, cotangent: Tensor) -> Tensor:
    slope = nodes.run(node, [torch.ones_like(cotangent)])[0]
    return torch.zeros_like(cotangent, dtype=torch.bool) if slope is None else ~slope.isfinite()


def with_steep_tangents(node: Node, cotangent: Tensor) -> Tensor:
    """The same cotangent, with a NaN tangent where the node's operand moves away from a pole.

    A formula that divides by that infinity, as `atan`'s does, makes a zero that is no discard.
    """
    kind = kind_of(node)
    is_smooth = kind.multiplies and kind.name not in (*nodes.BOUNDS, *nodes.CUTS)
    if not (is_smooth and elements.is_pointwise(kind.name) and nodes.is_seen(node)):
        return cotangent
    for it in tensors_in(saved(node, name) for name in ("self", "other", "tensor2")):
        if it.is_floating_point() and is_dense(it) and internals.tangents(it):
            # This is 0, and so is its tangent unless that of the operand is not finite.
            zeros = torch.where(it.isinf() & (cotangent != 0), it, torch.inf).reciprocal()
            cotangent = cotangent + zeros.to(cotangent.dtype)
    return cotangent


def ties(node: Node) -> Any:
    """Where the operand of a `clamp` or the like equals a bound."""
    names = "other", "min", "max", "min_val", "max_val", "threshold"
    x, bounds = saved(node, "self"), (saved(node, it) for it in names)
    return host.either(x == it for it in bounds if it is not None)


def differentiated_norm(node: Node) -> tuple[Node, Node] | None:
    """The norm whose derivative this product is, and the quotient that it is the divisor of.

    PyTorch writes it as `cotangent * (x / norm).masked_fill(norm == 0, 0)`. That mask only stands
    for a convention at zero, and must not be taken to discard the second derivative.
    """
    if kind_of(mask := _operand(node, 1)).name != "MaskedFill":
        return None
    if kind_of(quotient := _operand(mask, 0)).name != "Div":
        return None
    name = kind_of(norm := _operand(quotient, 1)).name
    if name == "Dist" or (name in nodes.NORMS and _operand(quotient, 0) is _operand(norm, 0)):
        return norm, quotient
    return None


def differentiated_p_norms(mask: Node) -> list[Node]:
    """The norm of another order, if this is PyTorch's mask on `cotangent / norm ** (p - 1)`."""
    if kind_of(quotient := _operand(mask, 0)).name != "Div":
        return []
    if kind_of(power := _operand(quotient, 1)).name != "Pow":
        return []
    return [norm] if kind_of(norm := _operand(power, 0)).name in nodes.NORMS else []


def _operand(node: Node, index: int, skipped: tuple[str, ...] = _RESHAPES) -> Node:
    """The node of that operand before it was reshaped, or None."""
    edges = node.next_functions
    found: Node = edges[index][0] if index < len(edges) else None
    while kind_of(found).name in skipped:
        found = found.next_functions[0][0]
    return found
