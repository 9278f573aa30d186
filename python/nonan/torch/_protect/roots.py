"""The points where an op has a finite value and no finite slope, and the ties that lead to them."""

import functools

import torch
from torch import Tensor

from nonan.torch._protect import internals, nodes
from nonan.torch._protect.internals import Node, saved
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, ZeroWins


def is_fraction(exponent: object) -> bool:
    return isinstance(exponent, float) and exponent > 0 and exponent % 1 != 0


def is_even(exponent: object) -> bool:
    return isinstance(exponent, int | float) and exponent > 0 and exponent % 2 == 0


def is_root(node: Node) -> bool:
    """Whether it can have a finite value and no finite slope, or none of a higher order."""
    kind = kind_of(node)
    if kind.name != "Pow":
        return kind.name in nodes.ROOTS and kind.multiplies
    if "exponent" in kind.saves:
        return "self" in kind.saves
    return is_fraction(saved(internals.inner(node), "exponent"))


def is_flat_at_zero(name: str, exponent: object = None) -> bool:
    """Whether that op has no slope at 0. An even power is left out, as a norm is made of those."""
    if name == "pow":
        return not isinstance(exponent, int | float) or (exponent > 1 and not is_even(exponent))
    return name in ("cos", "cosh", "sinc") or name.endswith(("i0", "j0"))  # Bessel functions.


def may_be_flat(node: Node) -> bool:
    kind = kind_of(node)
    is_number = kind.name == "Pow" and "exponent" not in kind.saves
    exponent = saved(internals.inner(node), "exponent") if is_number else None
    return is_flat_at_zero(kind.name.lower(), exponent)


def at_zero(name: str, x: Tensor, exponent: object = None) -> Tensor:
    """Where the root of that name is at its zero, given its operand."""
    if name in ("acos", "asin", "acosh"):
        return (x == 1) | (x == -1)
    if isinstance(exponent, Tensor) and not exponent.is_complex():
        return (x == 0) & (exponent > 0) & (exponent % 1 != 0)
    return x == 0


def singular(node: Node) -> Tensor:
    """Where a root or a norm is at its zero, or a tangent is multiplied by an infinite slope."""
    name, node = kind_of(node).name.lower(), internals.inner(node)
    if name == "mul":
        factors = [it for it in (saved(node, "self"), saved(node, "other")) if _varies(it)]
        return functools.reduce(torch.logical_or, map(torch.isinf, factors), torch.tensor(False))
    if name == "linalgcholeskyex":
        return (saved(node, "L").diagonal(0, -2, -1) == 0)[..., None, :]
    if name in ("pow", "acos", "asin", "acosh", "abs"):
        return at_zero(name, saved(node, "self"), saved(node, "exponent"))
    return at_zero(name, saved(node, "result0" if name == "stdmean" else "result"))


def _varies(factor: object) -> bool:
    return isinstance(factor, Tensor) and factor.requires_grad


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


def run(node: Node, cotangent: Tensor, marks: Tensor, policy: Policy) -> tuple[Cotangents, Tensor]:
    """Rule 1, but at the root's zero only for the elements that are discarded.

    It also returns where the root is at its zero and is not discarded.
    """
    name = kind_of(node).name
    is_in_view = node is not internals.inner(node)
    # An op that was applied in place to a view gets the cotangent of the whole base.
    zeros = _has_no_slope(node, cotangent) if is_in_view else singular(node)
    zeros = zeros & (policy.zero == 0)
    used = zeros & marks
    if name in nodes.NORMS or name == "Mul":
        # This is a second derivative, whose terms would each be zero by itself.
        given = [torch.where(used, torch.nan, cotangent)]
        with ZeroWins(policy.without_factors(), given):
            return nodes.run(node, given), used
    given = [torch.where(zeros, 0, cotangent)]
    with ZeroWins(policy, given):
        cured = nodes.run(node, given)
    # The `where` also keeps a discarded element out of every higher derivative.
    cured = [it if it is None else torch.where(zeros, 0, it) for it in cured]
    if is_in_view:
        return (*nodes.select(used, nodes.run(node, [cotangent])[:1], cured[:1]), *cured[1:]), used
    if name != "Hypot":
        return nodes.select(used, nodes.run(node, [cotangent]), cured), used
    # The slope of a norm at zero is 0, and has no derivative.
    nans = torch.zeros_like(cotangent).masked_fill(used, torch.nan)
    with ZeroWins(Policy(is_higher_order=True)):
        slopes = [torch.where(used, saved(node, it), 0) * nans for it in ("self", "other")]
    return nodes.select(used, slopes, cured), used


def _has_no_slope(node: Node, cotangent: Tensor) -> Tensor:
    slope = nodes.run(node, [torch.ones_like(cotangent)])[0]
    return torch.zeros_like(cotangent, dtype=torch.bool) if slope is None else slope.isinf()


def without_ties(node: Node, cotangents: Cotangents, policy: Policy) -> Cotangents:
    """An infinite slope that meets a tie with a constant bound gives 0."""
    if kind_of(node).name not in nodes.BOUNDS or node is not internals.inner(node):
        return cotangents
    if (cotangent := cotangents[0]) is None or sum(bool(it) for it, _ in node.next_functions) != 1:
        return cotangents
    x, *bounds = (saved(node, it) for it in ("self", "other", "min", "max"))
    tied = torch.zeros_like(cotangent, dtype=torch.bool)
    for bound in bounds:
        if bound is not None:
            tied = tied | (x == bound)
    return (torch.where(tied & ~cotangent.isfinite() & (policy.zero == 0), 0, cotangent),)


def of_used_matrices(gradients: Cotangents, cotangents: Cotangents, policy: Policy) -> Cotangents:
    """For a decomposition, in which a zero wins only if a whole matrix of the batch is unused."""
    if (gradient := gradients[0]) is None or not gradient.numel():
        return gradients
    batch = gradient.shape[:-2]
    unused = torch.ones((*batch, 1, 1), dtype=torch.bool, device=gradient.device)
    for it in cotangents:
        if it is not None and it.numel():
            unused = unused & (it == policy.zero).reshape(*batch, 1, -1).all(-1, keepdim=True)
    return (torch.where(unused & gradient.isnan(), 0, gradient),)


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


def _operand(node: Node, index: int) -> Node:
    """The node of that operand before it was reshaped, or None."""
    edges = node.next_functions
    found: Node = edges[index][0] if index < len(edges) else None
    while kind_of(found).name in ("Unsqueeze", "View"):
        found = found.next_functions[0][0]
    return found
